"""The settings that a private study takes. Any other is refused, and so is one that is added later."""

from collections.abc import Iterator
from typing import Any

from dsml_flower.families import Binomial, Gaussian, Poisson, family_named
from dsml_flower.methods import catalogue
from dsml_flower.methods.base import Method
from dsml_flower.methods.settings import inner_of, settings_with_values
from dsml_flower.study.prediction_settings import Target, threshold_of
from dsml_flower.study.setting_list import OF_THE_STUDY, all_settings, names_in
from dsml_flower.study.settings import Study
from dsml_flower.support.declared_settings import values_of
from dsml_flower.support.errors import InputError
from dsml_flower.tables.formula.parsing import parse_formulas

_OF_THE_GUARANTEE = ("epsilon", "delta", "bounds", "levels", "group", "masked")
_OF_THE_MODEL = ("strategy", "label", "formula", "family", "exposure", "by", "scaling", "threshold", "seed")
_OF_THE_ROWS = ("where", "required", "positive", "negative", "complete_cases")
_OF_THE_COLUMNS = ("drop", "categorical", "numeric")
_OF_THE_CELLS = ("missing", "not_missing", "recode", "merge_levels", "distinct_levels")
_OF_THE_SITES = ("files", "sites", "skew", "skew_by", "site_column")
_OF_A_SIMULATION = ("test", "policy", "audit", "engine", "jobs", "device")
_OF_THE_RUN = ("out", "consortium", "table", "purpose", "expected_sites", "wait", "timeout")
_ALLOWED = frozenset(
    (
        *_OF_THE_GUARANTEE,
        *_OF_THE_MODEL,
        *_OF_THE_ROWS,
        *_OF_THE_COLUMNS,
        *_OF_THE_CELLS,
        *_OF_THE_SITES,
        *_OF_A_SIMULATION,
        *_OF_THE_RUN,
        *names_in("format"),
    )
)
# The package's methods that have a private form, each with the settings of its own that this takes.
_ALLOWED_BY_STRATEGY = {catalogue.DEFAULT_FOR_FORMULAS: ("reference",), catalogue.ADDITIVE: ()}
_FAMILIES = (Binomial.name, Gaussian.name, Poisson.name)  # of those methods

_NO_PRIVATE_FORM = "it has no private form"
_OF_ONE_SITE = "it needs one site's own figures, and the noise is sized for the total"
_SCORED_AT_THE_SITES = "the sites would have to score held-back rows exactly"
_REASONS = {
    **dict.fromkeys(("cv", "holdout", "metric", "probability"), _SCORED_AT_THE_SITES),
    **dict.fromkeys(("by_site", "site_intercepts"), _OF_ONE_SITE),
    "min_sites": "a site that is lost takes its share of the noise with it",
    "cohort": "it needs an earlier result's exact rows. Choose the rows with ⟦where⟧",
    "strict": "no warning about the data leaves a site. Run dsml-flower check on each file",
}

_Refused = tuple[str, str]  # What cannot be had, and why.


def require_private_form(study: Study, method: Method | None = None) -> None:
    """Refuse, all at once, whatever would break the guarantee or has no private form. A description has no `method`."""
    refused = [*_settings_of_the_study(study), *_values_of_allowed_settings(study)]
    if method is not None:
        refused += _of_the_method(study, method)
    refused += _settings_of_other_methods(study, method)
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in dict(refused).items():
        names_by_reason.setdefault(reason, []).append(name)
    lines = [f"{', '.join(names)}: {reason}." for reason, names in names_by_reason.items()]
    if len(lines) == 1:
        raise InputError(f"⟦epsilon⟧ cannot be combined with {lines[0]}")
    if lines:
        raise InputError("\n  ".join(["⟦epsilon⟧ cannot be combined with:", *lines]))


def _named(setting: str) -> _Refused:
    return f"⟦{setting}⟧", _REASONS.get(setting, _NO_PRIVATE_FORM)


def _settings_of_the_study(study: Study) -> Iterator[_Refused]:
    for setting in all_settings():
        if setting.name in OF_THE_STUDY - _ALLOWED and getattr(study, setting.name) != setting.default:
            yield _named(setting.name)


def _values_of_allowed_settings(study: Study) -> Iterator[_Refused]:
    if study.scaling == "none":
        yield "⟦scaling=none⟧", "each number is scaled by its bounds"
    if study.threshold is not None and isinstance(threshold_of(study.threshold), Target):
        yield "a ⟦threshold⟧ that is to be found", _SCORED_AT_THE_SITES
    formulas = parse_formulas(study.formula, site_column=study.site_column)
    if formulas.all_random():
        yield "a random term in ⟦formula⟧", _NO_PRIVATE_FORM
    if formulas.has_strata:
        yield "strata() in ⟦formula⟧", _NO_PRIVATE_FORM


def _of_the_method(study: Study, method: Method) -> Iterator[_Refused]:
    if not method.trains_privately():
        yield _without_a_private_form(method)
        return
    for name in method.tuning_lists():
        yield f"a list of values for ⟦{name}⟧", _SCORED_AT_THE_SITES
    layer: Method | None = method
    while layer is not None:  # A method of one's own may inherit from one of ours, or be built around one.
        yield from _of_our_methods(study, layer)
        layer = inner_of(layer)


def _without_a_private_form(method: Method) -> _Refused:
    name = method.strategy_name()
    if name in catalogue.STRATEGIES and not method.wraps_a_method:
        suitable = " and ".join(f"⟦strategy={strategy}⟧" for strategy in _ALLOWED_BY_STRATEGY)
        return f"⟦strategy={name}⟧", f"only {suitable} have a private form"
    if method.wraps_a_method and type(method).__module__.startswith("dsml_flower."):
        return "a wrapper of Flower's, or a strategy with hooks of its own", _NO_PRIVATE_FORM
    return type(method).__name__, "it does not define train_privately(self, sites)"


def _of_our_methods(study: Study, method: Method) -> Iterator[_Refused]:
    """Yield the settings and the family that the private form of one of the package's methods would not heed."""
    for strategy, allowed in _ALLOWED_BY_STRATEGY.items():
        entry = catalogue.entry_named(strategy)
        if not isinstance(method, entry.settings_class):
            continue
        for name, setting in entry.settings.items():
            if name not in (*allowed, *method.tuning_lists()) and _differs(getattr(method, name), setting.default):
                yield _named(name)
        if family_named(study.family).name not in _FAMILIES:
            yield f"⟦family={study.family}⟧", f"the private families are {', '.join(_FAMILIES)}"


def _differs(value: Any, default: Any) -> bool:
    return values_of(value) != values_of(default)


def _settings_of_other_methods(study: Study, method: Method | None) -> Iterator[_Refused]:
    """Yield the given settings that the method lacks. An exact study says so afterwards, when here it would be paid."""
    its_own = [setting.name for setting, _ in settings_with_values(method)]
    for name in study.method_settings:
        if name not in its_own:
            yield _named(name)
