"""The coordinator's half of a method: a function `train`, and what a study may ask of it beforehand."""

import copy
import inspect
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import product
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self, cast

from dsml_flower.families import family_named
from dsml_flower.methods import catalogue
from dsml_flower.methods.checks import require_count, require_number
from dsml_flower.methods.keywords import require_known
from dsml_flower.methods.needs import Needs
from dsml_flower.methods.settings import require_dataclass, settings_of
from dsml_flower.models.predictors import Predictor
from dsml_flower.protocol.private_sites import PrivateSites
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.contents import Findings
from dsml_flower.report.section import Section
from dsml_flower.support.declared_settings import is_list, values_of
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import Notice
from dsml_flower.tables.options import ColumnOptions

MAX_CANDIDATES = 100


@dataclass
class Fit(Findings):
    """What `train` returns: the fitted function, and its `sections`, `figures`, `notes` and `warnings`."""

    predictor: Predictor
    flower_result: Any = field(default=None, kw_only=True)  # If Flower's own loop made the fit.

    def __post_init__(self) -> None:
        self.notes = as_list(self.notes)
        self.warnings = as_list(self.warnings)
        self.sections = as_list(self.sections)


def as_list(items: Any) -> list[Any]:
    """Return remarks or sections as a list. One of them may stand for a list, and is not taken letter by letter."""
    if isinstance(items, str | Notice | Section):
        return [items]
    return list(items or ())


class Candidate(NamedTuple):
    """One combination from a method's lists of settings."""

    settings: dict[str, Any]  # Only those in which the candidates differ.
    method: "Method"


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

    takes_weights: ClassVar[bool] = False  # Its handlers heed `rows.weights`.
    wraps_a_method: ClassVar[bool] = False  # It is a `Wrapper`.
    tries_methods: ClassVar[bool] = False  # It is `Auto`, for which the study holds back rows unasked.
    # The fields that are settings of its study, which a caller from Python may give here instead.
    held_for_the_study: ClassVar[tuple[str, ...]] = ()

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        """Refuse an unknown keyword with advice, before Python does so without any."""
        require_dataclass(cls)
        _, *parameters = inspect.signature(cls.__init__).parameters.values()
        takes_anything = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        if not takes_anything:
            require_known(cls.__name__, keywords, [parameter.name for parameter in parameters])
        return super().__new__(cls)

    def __post_init__(self) -> None:
        require_count(self, "seed", minimum=0)
        require_number(self, "wait", may_be_zero=True)
        if self.min_sites is not None:
            require_count(self, "min_sites")
        for member in fields(self):
            value = getattr(self, member.name)
            if member.type in (bool, bool | None) and isinstance(value, str):  # The text "false" would count as true.
                raise InputError(f"{member.name} must be True or False, not the text {value!r}.")
        if isinstance(self.expected_sites, str | Real) or self.expected_sites in ([], ()):
            require_count(self, "expected_sites")
            self.expected_sites = int(cast(int, self.expected_sites))  # It may be one of NumPy's integers.

    def train(self, sites: Federation) -> Fit:
        raise InputError(f"{type(self).__name__} must define train(self, sites), which returns Fit(predictor).")

    def train_privately(self, sites: PrivateSites) -> Fit:
        """Train under ⟦epsilon⟧, from noisy totals alone. The fit's figure `patients` is their noisy number."""
        raise InputError(f"{type(self).__name__} must define train_privately(self, sites) to run with ⟦epsilon⟧.")

    def trains_privately(self) -> bool:
        """Return whether it has a private form. A subclass that changes only `train` does not inherit one."""
        for cls in type(self).__mro__:
            if "train_privately" in vars(cls):
                return cls is not Method
            if "train" in vars(cls):
                return False
        return False

    def needs(self) -> Needs:
        """Say what the sites will send, and which studies the method suits."""
        return Needs(takes_weights=self.takes_weights)

    def needs_in_full(self) -> Needs:
        """Return `needs()`, with the class's `takes_weights`, which a subclass need not state in both places."""
        needs = self.needs()
        return replace(needs, takes_weights=needs.takes_weights or self.takes_weights)

    def require_suited(self, options: ColumnOptions) -> None:
        """Refuse, before any site is asked, a study whose model the method would silently not be fitting."""
        unsuited = _beyond(self.needs_in_full(), options)
        if unsuited is not None:
            raise InputError(
                f"{unsuited} cannot be combined with {self.strategy_name()}. "
                f"Use ⟦strategy={catalogue.DEFAULT_FOR_FORMULAS}⟧."
            )

    def own_model(self) -> Any:
        """Return the settings with which a site would train alone, for validation to set against the shared model."""
        return catalogue.usual_own_model()

    def advice(self, sites: Federation) -> Sequence[Notice | str]:
        """Return the warnings that the sites' sizes and class counts justify before any training."""
        return []

    def unused_settings(self) -> Sequence[Notice | str]:
        """Return a warning for each setting that was given and will change nothing."""
        return []

    def notes_under_own_rules(self, sites: Federation) -> Sequence[Notice | str]:
        """Return what the report must say if some site applies the disclosure rules to its own rows alone."""
        return []

    def review(self, fit: Fit) -> None:
        """Refuse the fit that is about to be delivered, or add to it. Folds and candidates are not reviewed."""

    def sets_the_reference_class(self, label: str) -> bool:
        """Return whether a setting chooses the class that the others are compared with."""
        return False

    def for_a_quick_rehearsal(self) -> "Method":
        """Return a method that meets the same disclosure rules with less work."""
        return self

    def shared_by_candidates(self, sites: Federation) -> dict[str, Any]:
        """Under ⟦impute⟧, do once the work that all candidates need of these rows. Return attributes for each."""
        return {}

    def strategy_name(self) -> str:
        """Return what ⟦strategy⟧ calls it, or the name of its class if a study.toml could not make it again."""
        return catalogue.name_of(self)

    def settings(self) -> dict[str, Any]:
        """Return the values of its own settings, by name."""
        return {setting.name: getattr(self, setting.name) for setting in settings_of(type(self))}

    def tuning_lists(self) -> dict[str, list[Any]]:
        """Return the settings that were given as lists, each without repeats."""
        lists = {}
        for setting in settings_of(type(self)):
            value = getattr(self, setting.name)
            if setting.tunable and is_list(value):
                lists[setting.name] = list(dict.fromkeys(values_of(value)))
        return lists

    def settings_for_the_study(self) -> dict[str, Any]:
        """Return the settings of its study that were given to the method."""
        values = {name: getattr(self, name) for name in self.held_for_the_study}
        return {name: value for name, value in values.items() if value is not None}

    def having(self, **settings: Any) -> Self:
        """Return a copy with these settings. They are not checked again."""
        other = copy.copy(self)
        vars(other).update(settings)
        return other

    def with_seed(self, seed: int) -> Self:
        return self if seed == self.seed else self.having(seed=seed)

    def candidates(self) -> list[Candidate]:
        """Return a method for each combination from its lists of settings. Without a list it is the only one."""
        lists = self.tuning_lists()
        if not lists:
            return [Candidate({}, self)]
        require_few_candidates(lists.values())
        candidates = []
        for values in product(*lists.values()):
            settings = dict(zip(lists, values, strict=True))
            differing = {name: value for name, value in settings.items() if len(lists[name]) > 1}
            candidates.append(Candidate(differing, self.having(**settings)))
        return candidates

    def _changed(self, names: Iterable[str]) -> list[str]:
        """Return those of these fields that do not have their default."""
        defaults = {member.name: member.default for member in fields(self)}
        return [name for name in names if values_of(getattr(self, name)) != [defaults[name]]]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return all fields, as scikit-learn does, so that a search can vary `strategy__C`."""
        return {member.name: getattr(self, member.name) for member in fields(self)}

    def set_params(self, **params: Any) -> Self:
        checked = type(self)(**(self.get_params() | params))
        vars(self).update(checked.get_params())
        return self


@dataclass(kw_only=True, eq=False)
class StandardMethod(Method):
    """One of the package's methods. It can hold its study's settings for prediction."""

    class_weight: Mapping[Any, float] | str | None = None
    scaling: str | None = None
    probability: bool | None = None
    threshold: float | str | None = None

    held_for_the_study: ClassVar[tuple[str, ...]] = ("class_weight", "scaling", "probability", "threshold")


def require_few_candidates(lists: Iterable[Sequence[Any]]) -> None:
    count = math.prod(map(len, lists))
    if count > MAX_CANDIDATES:
        raise InputError(f"The lists make {count:,} combinations of settings, and the limit is {MAX_CANDIDATES}.")


def _beyond(needs: Needs, options: ColumnOptions) -> str | None:
    """Return the first setting of the study that a method with these needs cannot serve."""
    family = family_named(options.family)
    if not needs.suits(family):
        return f"⟦family={family.name}⟧"
    if options.weights is not None and not needs.takes_weights:
        return "⟦weights⟧"
    if options.class_weight is not None and not needs.takes_weights:
        return "⟦class_weight⟧"
    if options.impute is not None and not needs.imputes:
        return "⟦impute⟧"
    return None if needs.takes_any_formula else _beyond_a_plain_formula(options)


def _beyond_a_plain_formula(options: ColumnOptions) -> str | None:
    if options.against is not None:
        return "⟦against⟧"
    if options.effect is not None:
        return "⟦effect⟧"
    if options.propensity is not None:
        return "⟦propensity⟧"
    formula = options.formulas().model
    if formula is not None and not formula.intercept:
        return "A ⟦formula⟧ without an intercept"
    if formula is not None and formula.random:
        return "A ⟦formula⟧ with a random term"
    if formula is not None and (formula.strata or formula.has_site_strata or formula.matched_sets):
        return "A ⟦formula⟧ with strata()"
    return None
