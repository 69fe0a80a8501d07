"""The columns that multiple imputation fills, and the table that results.

A *gap* is a missing value. Only the file's own columns are imputed, and a formula's variables are then computed afresh
from them, so that `x` and `I(x^2)` always agree. A category's *slot* is the place of a level among its one-hot columns.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.formula.computing import computed
from dsml_flower.tables.formula.expressions import Expression
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Column, Table


class Bound(NamedTuple):
    """The lower end of a column's values, beyond which a term of the formula has no value."""

    low: float
    is_strict: bool  # The end itself is excluded, as under a logarithm.


def imputable(schema: Schema) -> list[Feature]:
    """Return the agreed columns that the chains may fill and use, complete ones too. None is computed or has a role.

    Where a formula has both `x` and `C(x)`, the category is imputed and the number follows from it.
    """
    if schema.options.impute is None:
        return []
    sources = _sources(schema)
    needed = {column_key(name) for name in schema.options.never_imputed()}
    of_a_description = _predictors_of_a_description(schema.options)
    as_categories = {column_key(str(source.value)) for source in sources.values() if source.op == "column"}
    features = []
    for feature in schema.design.features:
        key = column_key(feature.name)
        is_arithmetic = key in sources and sources[key].op != "column"
        has_a_part = (key in needed or schema.has_role(feature.name)) and key not in of_a_description
        if not (is_arithmetic or key in as_categories or has_a_part):
            features.append(feature)
    return features


def _predictors_of_a_description(options: ColumnOptions) -> set[str]:
    """Return the keys of its treatment, and of a label without a time. Without them, the weights would not balance."""
    score = options.formulas().score
    if options.has_outcome or score is None:
        return set()
    label = options.label if options.time is None else None
    return {column_key(name) for name in (score.treatment, label) if name is not None}


def values_of(table: Table, schema: Schema) -> dict[str, np.ndarray]:
    """Return each imputable column by name: numbers with NaN for a gap, or a category's slots with -1."""
    values = {}
    for feature, column in schema.design.paired_with(table, imputable(schema)):
        cells = schema.design.cells_of(feature, column)
        values[feature.name] = cells if feature.levels is None else np.where(column.missing(), -1, cells)
    return values


def gaps_in(table: Table, schema: Schema) -> dict[str, np.ndarray]:
    """Flag the gaps of each imputable column."""
    return {feature.name: column.missing() for feature, column in schema.design.paired_with(table, imputable(schema))}


def with_values(table: Table, schema: Schema, values: Mapping[str, np.ndarray]) -> Table:
    """Return the table with these columns in place of its own, and with the variables that are computed from them.

    Each array has a cell for every row, in the form of `values_of`. A column that is not given stays as it is.
    """
    design = schema.design
    names = design.order if table.origin.positional else table.columns
    own_names = dict(zip(map(column_key, names), table.columns, strict=True))
    sources = _sources(schema)
    changed: dict[str, Column] = {}
    for name, cells in values.items():
        feature = design.feature(name)
        if feature.levels is None:
            changed[column_key(name)] = Column(np.asarray(cells, float))
            continue
        changed[column_key(name)] = Column(np.asarray(cells, np.int32), tuple(feature.slots))
        if column_key(name) in sources:
            numbers = np.array([*map(float, feature.levels), np.nan])
            changed[column_key(str(sources[column_key(name)].value))] = Column(numbers[cells])

    def numbers_in(name: str) -> np.ndarray:
        return changed.get(column_key(name), table.columns[own_names[column_key(name)]]).values

    for key, source in sources.items():
        if source.op != "column" and any(column_key(name) in changed for name in source.columns()):
            changed[key] = Column(computed(source, numbers_in, _refuse_undefined))
    return replace(table, columns=table.columns | {own_names[key]: column for key, column in changed.items()})


def with_first_levels(table: Table, schema: Schema) -> Table:
    """Return the table with each category's first level in its gaps, for sums that precede the imputation.

    A gap in no level would be a column of the matrix all the same: the intercept's, less those of the levels.
    """
    filled = {}
    for feature, column in schema.design.paired_with(table, imputable(schema)):
        if feature.levels is not None and not column.complete:
            filled[feature.name] = np.where(column.missing(), 0, schema.design.slots_of(feature, column))
    return with_values(table, schema, filled) if filled else table


def lower_bounds(schema: Schema) -> dict[str, Bound]:
    """Return the bound of each imputable number that stands under a logarithm or a root."""
    bounds: dict[str, Bound] = {}
    for source in _sources(schema).values():
        for inner, is_strict in _restricted_parts(source):
            for name, low in (_lower_ends(inner) or {}).items():
                bound = Bound(low, is_strict)
                bounds[column_key(name)] = max(bound, bounds.get(column_key(name), bound))
    numbers = [feature.name for feature in imputable(schema) if feature.levels is None]
    return {name: bounds[column_key(name)] for name in numbers if column_key(name) in bounds}


def require_terms_defined(schema: Schema, incomplete: list[Feature]) -> None:
    """Refuse a term that an imputed value could leave without a value, and that no lower bound keeps defined."""
    keys = {column_key(feature.name) for feature in incomplete}
    for key, source in _sources(schema).items():
        for inner, _ in _restricted_parts(source):
            imputed = [name for name in inner.columns() if column_key(name) in keys]
            if imputed and _lower_ends(inner) is None:
                raise InputError(
                    f"The term {quoted(schema.design.feature(key).name)} may have no value once {quoted(imputed[0])} "
                    "is imputed. Under ⟦impute⟧, a logarithm or a root takes a column, a column plus a number, or a "
                    "product or ratio of columns. Change the term, or make it a column of the files."
                )


def _sources(schema: Schema) -> dict[str, Expression]:
    """Return the expression of each computed variable but the outcome, by the key of its name."""
    agreed = {column_key(feature.name) for feature in schema.design.features}
    return {
        column_key(name): variable.source
        for name, variable in schema.options.variables().items()
        if name != variable.source.value and column_key(name) in agreed and not schema.has_role(name)
    }


def _restricted_parts(expression: Expression) -> list[tuple[Expression, bool]]:
    """Return each part that may not be negative, and whether it may not be 0 either."""
    parts = [restricted for part in expression.of for restricted in _restricted_parts(part)]
    if expression.op in ("log", "sqrt"):
        parts.append((expression.of[0], expression.op == "log"))
    if expression.op == "^":
        base, power = expression.of
        is_negative = power.op == "negative"
        size = power.of[0] if is_negative else power
        if size.op != "number" or float(size.value) % 1:
            parts.append((base, size.op != "number" or is_negative))
    return parts


def _lower_ends(expression: Expression) -> dict[str, float] | None:
    """Return the value by column above which the expression is positive, or None if that is not so simple."""
    if expression.op == "column":
        return {str(expression.value): 0.0}
    if expression.op == "number":
        return {}
    if expression.op in ("sqrt", "^"):
        return _lower_ends(expression.of[0])
    kinds = [part.op for part in expression.of]
    if expression.op == "+" and sorted(kinds) == ["column", "number"]:
        return {expression.columns()[0]: -expression.numbers()[0]}
    if expression.op == "-" and kinds == ["column", "number"]:
        return {expression.columns()[0]: expression.numbers()[0]}
    if expression.op not in ("*", "/"):
        return None
    left, right = map(_lower_ends, expression.of)
    return None if left is None or right is None else left | right


def _refuse_undefined(why: str, rows: np.ndarray) -> None:
    raise InputError("a term of ⟦formula⟧ has no value for an imputed row. Change the term.", f"It {why}.")
