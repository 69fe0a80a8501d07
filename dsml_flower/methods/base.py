"""What the server's half of every method has in common."""

import copy
import inspect
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from itertools import product
from numbers import Integral, Real
from typing import Any, ClassVar, Self, cast

from dsml_flower.families import family_named
from dsml_flower.methods.entry import SEARCHED
from dsml_flower.methods.keywords import require_known
from dsml_flower.methods.regression.messages import LogisticSettings
from dsml_flower.models.predictors import Predictor
from dsml_flower.protocol.messages import Reply
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.contents import Findings
from dsml_flower.support.errors import InputError
from dsml_flower.support.setting_names import STRATEGY_CLASSES
from dsml_flower.tables.options import ColumnOptions

MOST_CANDIDATES = 100


@dataclass
class Fit(Findings):
    predictor: Predictor


@dataclass(kw_only=True, eq=False)
class Method:
    """A method written as one function, `train`, over sites whose columns are agreed.

    expected_sites: a count or the names to wait for. Without it: at least two, once the count has held for 2 s.
    min_sites: go on without a site that fails, while so many remain. Without it, a failure stops the run.
    wait: the seconds that sites have to connect.
    """

    seed: int = 0
    expected_sites: int | Sequence[str] | None = None
    min_sites: int | None = None
    wait: float = 600.0
    takes_weights: ClassVar[bool] = False  # its handlers heed `rows.weights`

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        _, *taken = inspect.signature(cls.__init__).parameters.values()
        if not any(one.kind is one.VAR_KEYWORD for one in taken):  # a subclass's own __init__ may take anything
            require_known(cls.__name__, keywords, [one.name for one in taken])
        return super().__new__(cls)

    def __post_init__(self) -> None:
        require_count(self, "seed", least=0)
        require_number(self, "wait", zero=True)
        for name in ("rounds", "min_sites"):
            if getattr(self, name, None) is not None:
                require_count(self, name)
        for setting in fields(self):  # the text "false" would count as true
            if setting.type in (bool, bool | None) and isinstance(text := getattr(self, setting.name), str):
                raise InputError(f"{setting.name} must be True or False, not the text {text!r}.")
        if isinstance(self.expected_sites, str | Real) or self.expected_sites in ([], ()):
            require_count(self, "expected_sites")
            self.expected_sites = int(cast(int, self.expected_sites))  # it may be NumPy's

    def train(self, sites: Federation) -> Fit:
        raise NotImplementedError

    def require_suited(self, options: ColumnOptions) -> None:
        """Refuse, before any site is asked, a study whose model the method would silently not be fitting."""
        formula = options.formulas().model
        beyond = {
            f"⟦family={options.family}⟧": not family_named(options.family).suits_classifiers,
            "⟦weights⟧": options.weights is not None and not self.takes_weights,
            "⟦class_weight⟧": options.class_weight is not None and not self.takes_weights,
            "⟦against⟧": options.against is not None,
            "A ⟦formula⟧ without an intercept": formula is not None and not formula.intercept,
        }
        for what in (what for what, asked in beyond.items() if asked):
            raise InputError(f"{what} cannot be combined with {self._name}. Use ⟦strategy=newton⟧.")

    def replies(self) -> tuple[type[Reply], ...]:
        """What the sites will send, so that they can say beforehand whether their policies allow it."""
        return ()

    def own_model(self) -> Any:
        """The settings with which a site would train alone, for validation's verdict."""
        return LogisticSettings(C=1.0)

    def advice(self, sites: Federation) -> list[str]:
        """Warnings that the sites' sizes and class counts justify before any training."""
        return []

    def unused_settings(self) -> list[str]:
        """A warning for each setting that was given and will change nothing."""
        return []

    def _candidates(self) -> dict[tuple[tuple[str, Any], ...], Self]:
        """By the settings that they differ in, the methods of which a study is to choose one."""
        return {(): self}

    def _changed(self, names: Iterable[str]) -> list[str]:
        defaults = {setting.name: setting.default for setting in fields(self)}
        return [name for name in names if values_of(getattr(self, name)) != [defaults[name]]]

    @property
    def _name(self) -> str:
        known = {kind: name for name, kind in STRATEGY_CLASSES.items()}
        return next(
            (known[kind.__name__] for kind in type(self).__mro__ if kind.__name__ in known), type(self).__name__
        )

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """As in scikit-learn, so that a search can vary `strategy__C`."""
        return {setting.name: getattr(self, setting.name) for setting in fields(self)}

    def set_params(self, **params: Any) -> Self:
        vars(self).update(type(self)(**(self.get_params() | params)).get_params())
        return self


@dataclass(kw_only=True, eq=False)
class Tunable(Method):
    """One of our own methods. It can hold these settings of its study, and a list for each of `SEARCHED`."""

    class_weight: str | None = None
    scaling: str | None = None
    probability: bool | None = None
    threshold: float | str | None = None
    takes_weights = True

    def _candidates(self) -> dict[tuple[tuple[str, Any], ...], Self]:
        given = {name: getattr(self, name) for name in SEARCHED if _is_list(getattr(self, name, None))}
        lists = {name: list(dict.fromkeys(values_of(values))) for name, values in given.items()}
        if (count := math.prod(map(len, lists.values()))) > MOST_CANDIDATES:
            raise InputError(f"The lists make {count:,} combinations of settings, and the limit is {MOST_CANDIDATES}.")
        candidates = {}
        for values in product(*lists.values()):
            vars(one := copy.copy(self)).update(settings := dict(zip(lists, values, strict=True)))
            candidates[tuple(pair for pair in settings.items() if len(lists[pair[0]]) > 1)] = one
        return candidates


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1


def values_of(value: Any) -> list[Any]:
    """Of a setting that may be a list."""
    return [one.item() if hasattr(one, "item") else one for one in value] if _is_list(value) else [value]


def _each(strategy: Method, name: str) -> list[Any]:
    value = getattr(strategy, name)
    return (name in SEARCHED and values_of(value)) or [value]


def require_number(strategy: Method, name: str, *, zero: bool = False, words: Sequence[str] = ()) -> None:
    for value in _each(strategy, name):
        number = isinstance(value, Real) and 0 <= float(value) < math.inf and (zero or value != 0)
        if not (number or (isinstance(value, str) and value in words)):
            also = f"{', '.join(map(repr, words))} or " * bool(words)
            raise InputError(
                f"{name} must be {also}a finite number {'of 0 or more' if zero else 'above 0'}, not {value!r}."
            )


def require_count(strategy: Method, name: str, least: int = 1, most: int = 2**31 - 1) -> None:
    for value in _each(strategy, name):
        if not (isinstance(value, Integral) and least <= int(value) <= most):
            raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


def require_choice(strategy: Method, name: str, choices: Sequence[str]) -> None:
    if getattr(strategy, name) not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {getattr(strategy, name)!r}.")
