"""What a comparison varies, and what it refuses before any work.

A *skew* is the Dirichlet parameter by which one file's rows are dealt unevenly among simulated sites.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from dsml_flower.methods.base import Method, require_few_candidates
from dsml_flower.methods.catalogue import STRATEGIES, all_strategies
from dsml_flower.study.setting_list import tunable_names
from dsml_flower.study.settings import Study
from dsml_flower.support.declared_settings import values_of
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import nearest

MAX_SEEDS = 100
_ONLY_IF_NAMED = ("auto",)


@dataclass(frozen=True, kw_only=True)
class Choices:
    """What `compare` varies."""

    strategies: Sequence[str | Method]  # A name takes the study's settings and `lists`. An object has its own.
    lists: Mapping[str, Sequence[Any]]  # The values of each tunable setting, where None is its default.
    skews: Sequence[float | None]  # None is the even split.
    seeds: Sequence[int]

    @property
    def objects(self) -> list[Method]:
        """The strategies that were given as objects."""
        return [strategy for strategy in self.strategies if isinstance(strategy, Method)]

    def searched(self) -> dict[str, list[Any]]:
        """Return the values of each setting of which some method has several to choose from."""
        searched: dict[str, list[Any]] = {}
        for lists in (self.lists, *(method.tuning_lists() for method in self.objects)):
            for name, values in lists.items():
                if len(values) > 1:
                    searched[name] = _distinct([*searched.get(name, []), *values])
        return searched


def choices_of(study: Study, given: Mapping[str, Sequence[Any]], seeds: int) -> Choices:
    """Check the values that were `given` for each varied setting. One that was not given has the study's value."""
    if not (isinstance(seeds, Integral) and 1 <= seeds <= MAX_SEEDS):
        raise InputError(f"⟦seeds⟧ takes a whole number from 1 to {MAX_SEEDS}.")
    lists = {}
    for name in tunable_names():
        lists[name] = _distinct(given.get(name) or values_of(study.method_settings.get(name)))
    untuned = study.without(*tunable_names())
    _check_lists(untuned, lists)
    skews = _checked_skews(untuned, given.get("skew") or [study.skew_used])
    at_first_values = untuned.having(**{name: values[0] for name, values in lists.items()})
    strategies = _checked_strategies(at_first_values, given.get("strategy") or _usual_strategies(at_first_values))
    return Choices(strategies=strategies, lists=lists, skews=skews, seeds=list(range(study.seed, study.seed + seeds)))


def _distinct(values: Sequence[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


def _check_lists(study: Study, lists: Mapping[str, Sequence[Any]]) -> None:
    """Have each value checked by the first method that has its setting."""
    for name, values in lists.items():
        taker = next(strategy for strategy, entry in all_strategies().items() if name in entry.settings)
        for value in values:
            if value is not None:
                study.having(strategy=taker, **{name: value}).make_method()
    require_few_candidates(lists.values())


def _checked_skews(study: Study, given: Sequence[Any]) -> list[Any]:
    """Return the skews without repeats, with None for the word even. Refuse any other word."""
    skews = _distinct([None if skew == "even" else skew for skew in given])
    for skew in skews:
        if not isinstance(skew, Real | None):
            raise InputError(f"⟦skew⟧ takes numbers, or the word even, not {skew!r}.")
        study.having(skew=skew)  # A study checks the range.
    return skews


def _usual_strategies(study: Study) -> list[str]:
    """Return the strategies that can fit the study's model, but for one that only chooses among the others."""
    return [name for name in all_strategies() if name not in _ONLY_IF_NAMED and _can_fit(name, study)]


def _can_fit(strategy: str, study: Study) -> bool:
    """Return whether the strategy can be made from the study's settings, and suits its model."""
    try:
        method = study.having(strategy=strategy).make_method()
    except (InputError, TypeError):  # The second comes of a setting that has no default and was not given.
        if strategy in STRATEGIES:  # Ours need no setting, so a given one is wrong.
            raise
        return False
    try:
        method.require_suited(study.column_options())
    except InputError:
        return False
    return True


def _checked_strategies(study: Study, given: Sequence[Any]) -> list[str | Method]:
    """Return the strategies without repeats. Refuse an unknown name, and a method that cannot be scored."""
    known = list(all_strategies())
    strategies: list[str | Method] = []
    for strategy in given:
        if not isinstance(strategy, Method) and strategy not in known:
            raise InputError(f"⟦strategy⟧ takes names among: {', '.join(known)}.{nearest(str(strategy), known)}")
        if isinstance(strategy, Method) or strategy not in strategies:
            strategies.append(strategy)
    for strategy in strategies:
        method = strategy if isinstance(strategy, Method) else study.having(strategy=strategy).make_method()
        if method.needs().is_protected_by_flower:
            raise InputError(
                "compare scores each site's rows as they are, so it cannot take a strategy under a privacy wrapper or "
                "SecAgg+. Give the strategy without it."
            )
    return strategies
