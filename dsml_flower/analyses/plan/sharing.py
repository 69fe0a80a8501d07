"""Which of the settings at the top of a plan an analysis takes, and how its own change them.

A shared setting is passed on only where it has a use. An analysis's own is never dropped: if it has no use, the study
refuses it.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from dsml_flower.analyses.plan.layout import Settings
from dsml_flower.analyses.validate.settings import evaluation_settings
from dsml_flower.families import family_named
from dsml_flower.methods import catalogue
from dsml_flower.study.setting_list import all_settings, names_in
from dsml_flower.study.settings import DESCRIBE, EVALUATE, FIT, settings_of_models
from dsml_flower.tables.formula.parsing import parse_formulas
from dsml_flower.tables.names import column_key

# An analysis's entries are added to the shared ones. In the second kind, they replace those for the same column.
_LISTS = (
    "missing",
    "not_missing",
    "recode",
    "drop",
    "required",
    "may_lack",
    "auxiliary",
    "categorical",
    "numeric",
    "merge_levels",
    "distinct_levels",
)
_BY_COLUMN = ("levels", "reference")
# An analysis's own setting takes the place of these shared ones.
_SUPPLANTS = {"holdout": ("cv",), "cv": ("holdout",), "formula": ("against",), "positive": ("negative",)}
_OPPOSITE_LISTS = {
    "categorical": "numeric",
    "numeric": "categorical",
    "merge_levels": "distinct_levels",
    "distinct_levels": "merge_levels",
    "missing": "not_missing",
    "not_missing": "missing",
}
_OF_THE_LABEL = ("label", "positive", "negative", "competing")
_ROLES = ("label", "by", "time", "entry", "exposure", "weights")
_OF_SURVIVAL = ("entry", "competing", "baseline", "times")
_OF_CLASSES = ("class_weight", "probability", "threshold")
_OF_THE_OUTCOME = (*_OF_THE_LABEL, "time", "entry", "exposure")


def names_for(kind: str) -> set[str]:
    """Return the settings that an analysis of this kind can have."""
    if kind == EVALUATE:
        return {"model", *evaluation_settings()}
    names = {setting.name for setting in all_settings()}.difference(names_in("evaluation"))
    if kind == DESCRIBE:
        return names.difference(names_in("method"), settings_of_models())
    return names.difference(names_in("description"))


def inherited(kind: str, shared: Settings, own: Settings, of_its_model: Mapping[str, Any]) -> Settings:
    """Return the shared settings that the analysis takes.

    An evaluation is given the formula, the family and the label `of_its_model`, which count here as its own.
    """
    own = {**of_its_model, **own}
    allowed = names_for(kind)
    taken = {name: value for name, value in shared.items() if name in allowed}
    for name in _supplanted(shared, own):
        taken.pop(name, None)
    if kind == EVALUATE and of_its_model.get("formula"):  # Such a model knows its outcome.
        taken = {name: value for name, value in taken.items() if name not in _OF_THE_OUTCOME}
    if kind == DESCRIBE:  # Its gaps are shown, and cost no row.
        taken.pop("complete_cases", None)
        if "label" not in taken and not _has_another_label(shared, own):
            taken["label"] = _label_in(shared) if shared.get("time") else None

    # One setting's going can leave another without a use.
    while True:
        useless = set(_useless(kind, taken | own)) & taken.keys()
        if not useless:
            break
        taken = {name: value for name, value in taken.items() if name not in useless}
    taken = _for_its_columns(kind, taken, own)
    return {name: value for name, value in taken.items() if value not in (None, ())}


def combined(taken: Settings, own: Settings) -> Settings:
    """Return all of an analysis's settings, from the shared ones that it takes and its own."""
    settings = dict(taken)
    for name, value in own.items():
        if value is None:
            settings.pop(name, None)
        elif name in _LISTS:
            settings[name] = tuple(dict.fromkeys([*taken.get(name, ()), *value]))
        elif name in _BY_COLUMN:
            columns = set(map(_column_of, value))
            settings[name] = (*(entry for entry in taken.get(name, ()) if _column_of(entry) not in columns), *value)
        elif name == "where" and "where" in taken:
            settings[name] = f"({taken[name]}) and ({value})"
        else:
            settings[name] = value
    return settings


def _column_of(entry: str) -> str:
    """Return the key of the column in an entry such as COL=V,V."""
    return column_key(entry.partition("=")[0])


def _supplanted(shared: Settings, own: Settings) -> Iterator[str]:
    """Yield the shared settings that cannot stand beside one of the analysis's own."""
    for name, others in _SUPPLANTS.items():
        if name in own:
            yield from others
    if own.get("complete_cases"):
        yield "impute"
    if own.get("impute"):
        yield "complete_cases"
    if _has_another_label(shared, own):
        yield from _OF_THE_LABEL


def _label_in(settings: Settings) -> str | None:
    """Return the outcome's column, which the formula may be alone in naming."""
    named = parse_formulas(settings.get("formula")).outcome_columns()
    return named[0] if named else settings.get("label")


def _has_another_label(shared: Settings, own: Settings) -> bool:
    shared_label = _label_in(shared)
    own_label = _label_in(own)
    return bool(shared_label and own_label and column_key(shared_label) != column_key(own_label))


def _useless(kind: str, settings: Settings) -> Iterator[str]:
    """Yield the names of the settings that would have no use among these."""
    if not settings.get("impute"):
        yield "auxiliary"
    if not settings.get("propensity"):
        yield "estimand"
    if not settings.get("formula"):
        yield "against"
    if not settings.get("positive"):
        yield "negative"
    if not settings.get("time") and kind != EVALUATE:
        yield from _OF_SURVIVAL
    if kind == DESCRIBE:
        if not settings.get("propensity"):
            yield "impute"
        if not _label_in(settings):
            yield from ("time", "positive")
        return
    yield from _useless_to_the_family(settings.get("family"))
    if kind == FIT:
        yield from _useless_to_the_method(settings)


def _useless_to_the_family(name: str | None) -> Iterator[str]:
    family = family_named(name)
    if not family.needs_time:
        yield from ("time", *_OF_SURVIVAL)
    if not family.takes_exposure:
        yield "exposure"
    if family.outcome_is_number or family.is_ordered:
        yield "positive"
    if not family.predicts_classes:
        yield from _OF_CLASSES


def _useless_to_the_method(settings: Settings) -> Iterator[str]:
    # Of the settings that a plan shares, only an SVM's make an SVM of a fit that names no strategy.
    of_a_default = {*catalogue.entry_named(catalogue.DEFAULT).settings}
    if not settings.get("family"):
        of_a_default.update(catalogue.entry_named(catalogue.DEFAULT_SVM).settings)
    default = catalogue.default_for(settings, {name: settings.get(name) for name in of_a_default})
    taken_by_it = catalogue.entry_named(settings.get("strategy") or default).settings
    yield from (name for name in names_in("method") if name not in ("strategy", *taken_by_it))


def _for_its_columns(kind: str, taken: Settings, own: Settings) -> Settings:
    """Return the shared settings without what they say of columns that the analysis lacks, or treats otherwise."""
    taken = dict(taken)
    settings = taken | own
    formulas = parse_formulas(settings.get("formula"), settings.get("against"))
    in_the_model = set(map(column_key, formulas.columns()))
    named = [*parse_formulas(settings.get("propensity")).columns(), *(settings.get(name) or "" for name in _ROLES)]
    keys = in_the_model.union(map(column_key, named))
    unwanted = {name: set(map(column_key, own.get(opposite) or ())) for name, opposite in _OPPOSITE_LISTS.items()}
    unwanted["drop"] = keys
    unwanted["auxiliary"] = keys
    for name, entries in unwanted.items():
        taken[name] = tuple(entry for entry in taken.get(name, ()) if column_key(entry) not in entries)
    as_numbers = unwanted["categorical"]
    taken["levels"] = tuple(entry for entry in taken.get("levels", ()) if _column_of(entry) not in as_numbers)

    if kind == FIT and settings.get("formula") and not formulas.has_dot:
        taken["reference"] = tuple(entry for entry in taken.get("reference", ()) if _column_of(entry) in keys)
        if column_key(taken.get("effect", "")) not in in_the_model:
            taken.pop("effect", None)
    return taken
