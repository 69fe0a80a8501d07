"""The column of ⟦effect⟧, and a table in which every patient has one of its levels."""

from dataclasses import replace

import numpy as np

from dsml_flower.methods.regression.levels.columns import has_levels
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed, nearest, printable, quoted
from dsml_flower.tables.design import Design
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.names import column_key
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Column, Table

MAX_LEVELS = 50


def effect_feature(schema: Schema) -> Feature:
    """Return the feature whose levels are compared. Refuse a column that cannot be set to each of them."""
    name = schema.options.effect or ""
    predictors = schema.design.predictors
    keys = (column_key(name), column_key(f"C({name})"))
    named = [feature for feature in predictors if column_key(feature.name) in keys]
    columns = set(map(column_key, named[0].columns if named else [name]))
    using_it = [feature for feature in predictors if columns.intersection(map(column_key, feature.columns))]
    if not using_it:
        hint = nearest(name, [feature.name for feature in predictors])
        if "=" in name:
            hint = " Name the column alone. Each of its levels is set against the ⟦reference⟧."
        raise InputError(f"⟦effect⟧ names {quoted(name)}, which is no predictor of the model.{hint}")
    computed = [feature.name for feature in using_it if feature not in named[:1]]
    if computed:
        raise InputError(
            f"⟦effect⟧ cannot set {quoted(name)} within {listed(computed)}. Use it in ⟦formula⟧ in one form only, "
            "and write any product with it as an interaction, such as a:b."
        )
    feature = named[0]
    if not has_levels(feature):
        raise InputError(
            f"⟦effect⟧ takes a category or a column of 0 and 1, and {quoted(name)} is neither. If its numbers are "
            f"codes, use ⟦categorical={printable(name)}⟧."
        )
    n_levels = len(levels_to_set(feature))
    if n_levels > MAX_LEVELS:
        raise InputError(f"⟦effect⟧ takes up to {MAX_LEVELS} levels, and {quoted(name)} has {n_levels:,}.")
    return feature


def levels_to_set(feature: Feature) -> list[str]:
    """Return the levels that a patient could be given, which a missing value is not."""
    return ["0", "1"] if feature.levels is None else list(feature.levels)


def with_level(table: Table, design: Design, feature: Feature, level: str) -> Table:
    """Return the table as if every row had this level."""
    if feature.levels is None:
        everyone = Column(np.full(table.n_rows, float(level)))
    else:
        everyone = Column(np.zeros(table.n_rows, np.int32), (level,))
    names = design.order if table.origin.positional else table.columns
    position = list(map(column_key, names)).index(column_key(feature.name))
    return replace(table, columns=table.columns | {list(table.columns)[position]: everyone})
