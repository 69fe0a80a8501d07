"""From a mixed model's covariances to the figures that a paper gives."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy import special

from dsml_flower.families.links import LogitLink
from dsml_flower.methods.regression.estimates import estimated
from dsml_flower.methods.regression.mixed.results import Component, RandomEffects
from dsml_flower.methods.regression.random_effects.contents import Correlation, Groups, PredictionInterval, Spread
from dsml_flower.methods.regression.solution import Solution
from dsml_flower.methods.regression.terms import Terms
from dsml_flower.tables.formula.random_design import RandomColumn, random_columns
from dsml_flower.tables.schema import Schema

_TAIL = 0.025
_LOGISTIC_VARIANCE = math.pi**2 / 3
_MAX_LOG_RATIO = 700.0


def spreads(random: RandomEffects, groups: list[Groups]) -> Iterator[Spread]:
    scatters = iter(random.scatters)
    for component, described in zip(random.components, groups, strict=True):
        for name, sd in zip(component.names, component.sds.tolist(), strict=True):
            yield Spread(described.group, name, sd, *next(scatters).interval_of_sd())


def correlations(random: RandomEffects, groups: list[Groups]) -> Iterator[Correlation]:
    for component, described in zip(random.components, groups, strict=True):
        for first, second in combinations(range(len(component.names)), 2):
            value = float(component.correlations[first, second])
            names = component.names[first], component.names[second]
            yield Correlation(described.group, names, None if math.isnan(value) else value)


def groups_of(solution: Solution, random: RandomEffects, n_sites: int) -> list[Groups]:
    """Return each term's groups. Two rows of one group share their site too, so its ICC includes the site's part."""
    schema = solution.terms.schema
    variances = []
    for term, component in zip(schema.design.random, random.components, strict=True):
        columns = random_columns(term, schema.design, solution.terms.bases)
        typical_row = np.array([_typical_value(column, solution.terms) for column in columns])
        variances.append(max(float(typical_row @ component.covariance @ typical_row), 0.0))
    total = sum(variances) + residual_variance(schema, random)[1]
    return [
        Groups(
            group=term.name,
            column=term.column,
            groups=n_sites if term.column is None else component.n_groups,
            is_singular=bool(component.is_singular),
            icc=float(shared / total) if component.n_groups < solution.n_rows else None,
        )
        for term, component, shared in zip(schema.design.random, random.components, np.cumsum(variances), strict=True)
    ]


def _typical_value(column: RandomColumn, terms: Terms) -> float:
    """Return a random column's value for a row at the means and the reference levels."""
    if column.feature is None or _is_reference(column, terms):
        return 1.0
    return terms.schema.design.feature(column.feature).mean if column.slot is None else 0.0


def _is_reference(column: RandomColumn, terms: Terms) -> bool:
    """Return whether the column is a reference level's, which only a term without an intercept has."""
    return column.slot == terms.bases.get(column.feature or "", 0)


def residual_variance(schema: Schema, random: RandomEffects) -> tuple[str, float]:
    """Return the scale on which an ICC is taken, and a row's own variance there.

    For a count it is the lognormal approximation at the mean count (Nakagawa, Johnson and Schielzeth, 2017).
    """
    if random.residual_sd is not None:
        return "outcome", random.residual_sd**2
    if isinstance(schema.family.link, LogitLink):
        return "latent", _LOGISTIC_VARIANCE
    return "log", math.log1p(1 / schema.design.feature(schema.outcome.column).mean)


def degrees_of_freedom(solution: Solution, random: RandomEffects) -> dict[str, float] | None:
    if random.df is None:
        return None
    estimates = estimated(solution)
    lines = zip(estimates.lines, estimates.contrasts, estimates.errors, strict=True)
    return {line.name: solution.df_of(contrast) or math.inf for line, contrast, error in lines if error > 0}


def prediction_intervals(
    solution: Solution, random: RandomEffects, groups: list[Groups]
) -> Iterator[PredictionInterval]:
    """Yield each random slope's 95% range in a new group (Higgins, Thompson and Spiegelhalter, 2009).

    A slope has none if its fixed effect is not one estimable line, as that of a spline is not.
    """
    estimates = estimated(solution)
    fixed = {
        line.name: (float(value), float(error))
        for line, value, error in zip(estimates.lines, estimates.values, estimates.errors, strict=True)
        if error > 0 and line.term
    }
    design = solution.terms.schema.design
    for term, component, described in zip(design.random, random.components, groups, strict=True):
        df = described.groups - 2
        columns = random_columns(term, design, solution.terms.bases)
        for name, variance in _slope_variances(component, columns, solution.terms):
            if name not in fixed:
                continue
            centre, error = fixed[name]
            reach = float(special.stdtrit(df, 1 - _TAIL)) * math.sqrt(variance + error**2)
            figures = [centre, centre - reach, centre + reach]
            if solution.terms.schema.family.has_ratios:
                figures = [math.exp(min(figure, _MAX_LOG_RATIO)) for figure in figures]
            yield PredictionInterval(described.group, name, figures[0], figures[1], figures[2], df)


def _slope_variances(component: Component, columns: list[RandomColumn], terms: Terms) -> Iterator[tuple[str, float]]:
    """Yield each slope's name and variance. If a category keeps all its levels, each is set against its reference."""
    references = {column.feature: place for place, column in enumerate(columns) if _is_reference(column, terms)}
    for place, column in enumerate(columns):
        if column.feature is None:
            continue
        contrast = np.eye(len(columns))[place]
        if column.feature in references:
            contrast[references[column.feature]] -= 1
        yield column.name, max(float(contrast @ component.covariance @ contrast), 0.0)
