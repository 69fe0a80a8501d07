"""Reading the sites' files as a saved model's own files were read."""

from dataclasses import replace
from typing import Any

from dsml_flower.models.model import Model
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.names import column_key, folded_key
from dsml_flower.tables.options import split_scope
from dsml_flower.tables.typing.declared_levels import as_entries, parse_levels
from dsml_flower.tables.typing.recodes import parse_recodes


def for_model(study: Study, model: Model) -> Study:
    """The study, with the settings by which the model's own files were read, wherever it has none of its own."""
    from dsml_flower.tables.reading import keeping_levels  # pandas is slow to import

    schema = model._schema.for_prediction()
    stored, features = keeping_levels(schema), schema.design.features
    if stored.formula and study.label and column_key(study.label) != column_key(stored.label or ""):
        raise InputError(
            f"The model's formula names its outcome, so the column must be called {quoted(stored.label or '')}."
        )
    needed = {column_key(name) for name in (*schema.design.columns, stored.label or "", *stored.roles().values())}
    needed |= {column_key(name) for _, name in stored.used_columns()}
    plain = [one for one in features if one.source is None]
    recodes = [one for one in parse_recodes(stored.recode) if column_key(one.column) in needed]
    declared = {name: levels for name, levels in parse_levels(stored.levels).items() if column_key(name) in needed}
    lists: dict[str, Any] = {
        "categorical": [one.name for one in plain if one.levels is not None],
        "numeric": [one.name for one in plain if one.levels is None],
        "missing": [one for one in stored.missing if _looks_in(one, needed)],
        "not_missing": [one for one in stored.not_missing if _looks_in(one, needed)],
        "recode": map(str, recodes),
        "levels": [] if study.levels else as_entries(declared),
        **{name: [one for one in getattr(stored, name) if column_key(one) in needed] for name in _OF_LEVELS},
    }
    settings: dict[str, Any] = {
        name: tuple(dict.fromkeys([*own, *getattr(study, name)])) for name, own in lists.items()
    }
    settings |= {name: getattr(study, name) or getattr(stored, name) for name in _TAKEN_OVER}
    if study.positive and (schema.outcome.count != 2 or not study.negative):
        settings["negative"] = ()
    if study.positive and schema.outcome.count != 2:
        raise InputError("⟦positive⟧ makes two classes, and the model does not have two.")
    names_first_class = folded_key("".join(schema.outcome.names[:1])) in map(folded_key, study.positive)
    if schema.outcome.kind == "classes" and names_first_class and not stored.positive:
        first = schema.outcome.names[0]
        remedy = f"Use ⟦event={first}⟧ in its place."
        if getattr(model._predictor, "threshold", None) is not None:
            remedy = f"Its threshold is for the second: leave ⟦positive⟧ out, or fit again with ⟦positive={first}⟧."
        raise InputError(
            f"⟦positive⟧ lists what the model's second class is called in these files, and {quoted(first)} is its "
            f"first. {remedy}"
        )
    event_index(model, study.event)
    settings["label"] = settings["label"] or schema.outcome.column
    settings["complete_cases"] = stored.complete_cases if study.complete_cases is None else study.complete_cases
    return replace(
        study, **settings, formula=stored.formula, family=stored.family, columns=tuple(schema.design.columns)
    )


_OF_LEVELS = ("merge_levels", "distinct_levels")
_TAKEN_OVER = ("label", "positive", "negative", "where", "time", "exposure")


def _looks_in(entry: str, columns: set[str]) -> bool:
    return not (column := split_scope(entry)[0]) or column_key(column) in columns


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
