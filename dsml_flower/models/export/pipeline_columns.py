"""Raw columns to a predictor's matrix, as a fitted `ColumnTransformer`.

It takes an array if the model was fitted to one, and else a data frame.
"""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from dsml_flower.models.export.forms import Lookup
from dsml_flower.models.export.pipeline_numbers import number_steps
from dsml_flower.models.export.pipeline_steps import applying, looking_up
from dsml_flower.models.export.portable import Portable, RawColumn
from dsml_flower.tables.design import Design
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.formula.structure import Term
from dsml_flower.tables.names import column_key
from dsml_flower.tables.table import Column

_EMPTY = ("", "nan", "None", "<NA>")  # What an empty cell of a data frame becomes as text.


class _Part(NamedTuple):
    """One transformer, and the raw columns that it takes."""

    name: str
    steps: list[Any]
    columns: list[str]


def encoding_transformer(model: Portable) -> ColumnTransformer:
    """Return the transformer that gives the design matrix, in which each term must be one feature."""
    design = model.schema.design
    parts = []
    numeric_terms = {}
    for number, terms in enumerate(_groups_of_terms(model), start=1):
        feature = _feature_of(design, terms[0])
        if feature.levels is None:
            name = f"numbers-{number}"
            numeric_terms[name] = terms
            steps = number_steps(model, feature) if _needs_steps_of_its_own(model, terms[0]) else []
            steps += [SimpleImputer(keep_empty_features=True), StandardScaler()]
        else:
            name = f"category-{number}"
            steps = _one_hot_steps(model, feature)
        columns = [column for term in terms for column in _feature_of(design, term).columns]
        parts.append(_Part(name, steps, columns))
    fitted = _fitted(model, parts)
    for name, terms in numeric_terms.items():
        _set_means_and_scales(fitted.named_transformers_[name], design, terms)
    return fitted


def lookup_transformer(model: Portable, lookups: Sequence[Lookup]) -> ColumnTransformer:
    """Return the transformer that gives each row's entry in each lookup."""
    parts = []
    for number, lookup in enumerate(lookups, start=1):
        feature = model.schema.design.feature(lookup.feature)
        if feature.levels is None:
            parts.append(_Part(f"number-{number}", _interval_steps(model, feature, lookup), feature.columns))
        else:
            parts.append(_Part(f"category-{number}", _category_steps(model, feature, lookup), feature.columns))
    return _fitted(model, parts)


def _fitted(model: Portable, parts: list[_Part]) -> ColumnTransformer:
    names = [column.name for column in model.columns.values()]
    takes_array = names == [str(number) for number in range(1, len(names) + 1)]
    transformers = []
    for part in parts:
        inputs: list[Any] = [model.columns[column_key(name)].name for name in part.columns]
        if takes_array:
            inputs = [int(name) - 1 for name in inputs]
        transformers.append((part.name, make_pipeline(*part.steps), inputs))
    # Fitting to two rows of gaps sets each part up. No term of a formula refuses a gap.
    gaps = np.full((2, len(names)), np.nan)
    return ColumnTransformer(transformers).fit(gaps if takes_array else pd.DataFrame(gaps, columns=names))


def _feature_of(design: Design, term: Term) -> Feature:
    return design.feature(term[0].feature)


def _column_of(model: Portable, feature: Feature) -> RawColumn:
    return model.columns[column_key(feature.columns[0])]


# Numbers


def _needs_steps_of_its_own(model: Portable, term: Term) -> bool:
    """Return whether a term is more than a column of numbers that is taken as it is."""
    feature = _feature_of(model.schema.design, term)
    if feature.levels is not None or feature.source is not None or feature.bounds is not None:
        return True
    return bool(_column_of(model, feature).named_cells())


def _groups_of_terms(model: Portable) -> list[list[Term]]:
    """Return the terms in order, in groups that each get one transformer. Neighbouring plain numbers share theirs."""
    groups = []
    for stands_alone, terms in groupby(model.schema.design.model_terms, partial(_needs_steps_of_its_own, model)):
        if stands_alone:
            groups += [[term] for term in terms]
        else:
            groups.append(list(terms))
    return groups


def _set_means_and_scales(steps: Pipeline, design: Design, terms: list[Term]) -> None:
    imputer = steps[-2]
    imputer.statistics_ = np.array([_feature_of(design, term).mean for term in terms])
    centres, scales = np.array([design.scaling_of(term) for term in terms]).T
    scaler = steps[-1]
    scaler.mean_ = centres
    scaler.scale_ = scales
    scaler.var_ = scales**2


def _interval_steps(model: Portable, feature: Feature, lookup: Lookup) -> list[Any]:
    """Return the steps that give a number's entry. NumPy sorts NaN after infinity, so a gap gets the last index."""
    upper_ends = np.append(lookup.edges, np.inf)
    return [
        *number_steps(model, feature),
        applying(partial(np.searchsorted, upper_ends)),
        looking_up(np.append(lookup.entries, lookup.gap_entry)),
    ]


# Categories


def _one_hot_steps(model: Portable, feature: Feature) -> list[Any]:
    one_hot = OneHotEncoder(categories=[list(range(feature.width))], handle_unknown="ignore", sparse_output=False)
    return [*_category_steps(model, feature, Lookup.of_slots(feature)), one_hot]


def _category_steps(model: Portable, feature: Feature, lookup: Lookup) -> list[Any]:
    """Return the steps that look up each usual spelling of a value, and give it the entry that `predict` would."""
    column = _column_of(model, feature)
    values = [*(feature.levels or ()), *column.named_cells()]
    spellings = sorted(_usual_spellings(values) | column.missing | set(_EMPTY))
    empty_spellings = set(_EMPTY)
    if "None" in values:  # It is a real level here.
        empty_spellings.remove("None")
    cells = [column.read("" if spelling in empty_spellings else spelling) for spelling in spellings]
    slots = model.schema.design.slots_of(feature, Column(np.arange(len(cells)), tuple(cell or "" for cell in cells)))
    entries = np.where([cell is None for cell in cells], lookup.gap_entry, lookup.entries[slots])
    return [
        applying(np.asarray, dtype=str),
        OrdinalEncoder(categories=[spellings], dtype=int, handle_unknown="use_encoded_value", unknown_value=-1),
        # An unknown spelling has the index -1, and so the last entry.
        looking_up(np.append(entries, lookup.entries[feature.unknown_slot])),
    ]


def _usual_spellings(values: list[str]) -> set[str]:
    """Return each value in the usual letter cases, each also with a final `.` or `.0`."""
    spellings = set()
    for value in values:
        for cased in (value, value.lower(), value.upper(), value.capitalize(), value.title()):
            spellings |= {cased, cased + ".", cased + ".0"}
    return spellings
