"""What follows for a model from the share of each column's rows that have a value."""

from collections.abc import Mapping
from dataclasses import replace

from dsml_flower.tables.agreement.result import Agreement
from dsml_flower.tables.formula.specification import formulas_of
from dsml_flower.tables.names import column_key
from dsml_flower.tables.schema import Schema


def scaled_by_observed_values(schema: Schema, observed: Mapping[str, float]) -> Schema:
    """Return the schema with the SD of each number's observed values, if its gaps are to be imputed.

    An agreed scale counts each gap as a value at the mean, which an imputed value is not.
    """
    if schema.options.impute is None:
        return schema
    features = []
    for feature in schema.design.features:
        share = observed.get(feature.name, 1.0)
        is_rescaled = feature.levels is None and not feature.constant and share > 0
        features.append(replace(feature, scale=feature.scale / share**0.5) if is_rescaled else feature)
    return replace(schema, design=replace(schema.design, features=tuple(features)))


def with_gaps_noted(schema: Schema, observed: Mapping[str, float], n_rows: int, min_gaps: int) -> Schema:
    """Return the schema, whose features say if at least `min_gaps` of the rows lack them."""
    features = []
    for feature in schema.design.features:
        n_gaps = round(n_rows * (1 - observed.get(feature.name, 1.0)))
        features.append(replace(feature, had_gaps=n_gaps >= min_gaps))
    return replace(schema, design=replace(schema.design, features=tuple(features)))


def with_filling_noted(schema: Schema, agreement: Agreement) -> Schema:
    """Return the schema, which says if a mean or a level may stand in for a missing value of its model."""
    options = schema.options
    if not options.takes_stand_ins or not schema.exact:
        return schema
    used = [feature.name for feature in schema.design.predictors]
    used += [*options.variables(), *(factor.feature for term in formulas_of(schema).terms() for factor in term)]
    with_told_gaps = [name for name, share in agreement.observed.items() if share < 1]
    incomplete = set(map(column_key, [*with_told_gaps, *agreement.may_have_gaps]))
    return replace(schema, fills_gaps=not incomplete.isdisjoint(map(column_key, used)))
