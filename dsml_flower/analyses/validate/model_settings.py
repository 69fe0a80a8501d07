"""Reading the sites' files as a saved model's own files were read."""

from dataclasses import replace
from typing import Any

from dsml_flower.models.model import Model
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.names import column_key, folded_key
from dsml_flower.tables.options import ColumnOptions, split_scope
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.typing.declared_levels import as_entries, parse_levels
from dsml_flower.tables.typing.recodes import parse_recodes

# The study's own value replaces these.
_TAKEN_OVER = ("label", "positive", "negative", "competing", "where", "time", "entry", "exposure")


def for_model(study: Study, model: Model) -> Study:
    """Return the study with the settings by which the model's own files were read, wherever it has none of its own."""
    from dsml_flower.tables.new_rows import keeping_levels  # pandas is slow to import.

    schema = model._schema.for_prediction()
    stored = keeping_levels(schema)
    if stored.formula and study.label and column_key(study.label) != column_key(stored.label or ""):
        raise InputError(
            f"The model's formula names its outcome, so the column must be called {quoted(stored.label or '')}."
        )
    settings: dict[str, Any] = {}
    for name, entries in _stored_lists(schema, stored, study).items():
        settings[name] = tuple(dict.fromkeys([*entries, *getattr(study, name)]))
    for name in _TAKEN_OVER:
        settings[name] = getattr(study, name) or getattr(stored, name)
    if study.positive:
        _require_suited_positive(study, model, stored)
        settings["negative"] = study.negative  # The model's own controls went with its own cases.
    event_index(model, study.event)  # It refuses an event that the model does not have.
    settings["label"] = settings["label"] or schema.outcome.column
    settings["complete_cases"] = stored.complete_cases if study.complete_cases is None else study.complete_cases
    return replace(
        study, **settings, formula=stored.formula, family=stored.family, columns=tuple(schema.design.columns)
    )


def _stored_lists(schema: Schema, stored: ColumnOptions, study: Study) -> dict[str, list[str]]:
    """Return the model's entries of each setting that the study adds to, for just the columns that the model needs."""
    needed = {column_key(name) for name in (*schema.design.columns, stored.label or "", *stored.roles().values())}
    needed |= {column_key(name) for _, name in stored.used_columns()}
    features = [feature for feature in schema.design.features if feature.source is None]  # not computed by a formula
    levels = {name: levels for name, levels in parse_levels(stored.levels).items() if column_key(name) in needed}
    return {
        "categorical": [feature.name for feature in features if feature.levels is not None],
        "numeric": [feature.name for feature in features if feature.levels is None],
        "missing": [entry for entry in stored.missing if _applies_to_any(entry, needed)],
        "not_missing": [entry for entry in stored.not_missing if _applies_to_any(entry, needed)],
        "recode": [str(recode) for recode in parse_recodes(stored.recode) if column_key(recode.column) in needed],
        "levels": [] if study.levels else list(as_entries(levels)),
        "bounds": list(schema.model_bounds()),
        "merge_levels": [name for name in stored.merge_levels if column_key(name) in needed],
        "distinct_levels": [name for name in stored.distinct_levels if column_key(name) in needed],
    }


def _applies_to_any(entry: str, column_keys: set[str]) -> bool:
    """Return whether an entry of the form [COL=]VALUE is for every column, or for one of these."""
    column = split_scope(entry)[0]
    return not column or column_key(column) in column_keys


def _require_suited_positive(study: Study, model: Model, stored: ColumnOptions) -> None:
    """Refuse a ⟦positive⟧ that cannot stand for the model's second class."""
    outcome = model._schema.outcome
    if outcome.count != 2:
        raise InputError("⟦positive⟧ makes two classes, and the model does not have two.")
    if outcome.kind != "classes" or stored.positive:
        return
    first = outcome.names[0]
    if folded_key(first) not in map(folded_key, study.positive):
        return
    if getattr(model._predictor, "threshold", None) is None:
        remedy = f"Use ⟦event={first}⟧ in its place."
    else:
        remedy = f"Its threshold is for the second: leave ⟦positive⟧ out, or fit again with ⟦positive={first}⟧."
    raise InputError(
        f"⟦positive⟧ lists what the model's second class is called in these files, and {quoted(first)} is its "
        f"first. {remedy}"
    )


def event_index(model: Model, name: str | None) -> int:
    """Return which of the model's two classes is to be measured: the one that is named, or else the second."""
    if name is None:
        return 1
    outcome = model._schema.outcome
    keys = [folded_key(level) for level in outcome.names] if outcome.kind == "classes" else []
    if len(keys) != 2 or folded_key(name) not in keys:
        raise InputError(
            f"⟦event⟧ takes one of a model's two classes, and this one has {listed(outcome.names) or 'none'}."
        )
    if folded_key(name) == keys[1]:
        return 1
    if getattr(model._predictor, "threshold", None) is not None:
        raise InputError(f"The model's threshold is for {quoted(outcome.names[1])}, so that is its ⟦event⟧.")
    return 0
