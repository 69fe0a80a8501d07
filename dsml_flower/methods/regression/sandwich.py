"""Standard errors that do not trust the model's variance, and that allow for weights or for a patient's rows.

A sandwich takes a line's variance from its rows' residuals. A few rows fit themselves, so theirs are far too small.
By default, a line that rests on a few patients therefore has no less than the variance that the model expects of it.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dsml_flower.methods.regression.messages import ScoreProducts, SumPatients
from dsml_flower.methods.regression.terms import Line, functions_of
from dsml_flower.tables.design import Design, Feature

if TYPE_CHECKING:
    from dsml_flower.methods.regression.fitting import Problem, Solution

# The effective patients below which a line is few patients'. A skewed measurement has few, and still a fair sandwich.
_FEW_IN_A_LEVEL, _FEW_IN_A_MEASUREMENT = 12, 4
_SMALL_SITES = 10  # mean rows, below which the residuals that the sites' intercepts take up are allowed for


def _lines(solution: "Solution") -> tuple[list[Line], np.ndarray]:
    """Those that were fitted, and their contrasts."""
    fitted = set(solution.columns)
    lines = [line for line in solution.terms.lines if line.column in fitted]
    return lines, np.reshape([line.contrast[solution.columns] for line in lines], (len(lines), len(fitted)))


def request_for(problem: "Problem", solution: "Solution", coef: np.ndarray) -> SumPatients:
    request = problem.request(SumPatients, coef)
    if not problem.settings.guard_few_patients or functions_of(solution.terms.schema) > 1:
        return request
    lines, contrasts = _lines(solution)
    responses = contrasts @ solution.by_model
    spreads = np.sqrt(np.maximum(np.einsum("ij,ij->i", responses, contrasts), 1e-300))
    directions = np.zeros((len(lines), solution.terms.width))
    directions[:, solution.columns] = responses / spreads[:, None]
    return replace(request, directions=directions)


def with_sandwich(solution: "Solution", sums: ScoreProducts, patients: int, sites_with_intercepts: int) -> "Solution":
    copies, correction = solution.copies, 1.0
    if patients and solution.terms.schema.family.corrects_clustered_errors:  # Liang and Zeger's, as in statsmodels
        correction = patients / max(patients - 1, 1) * (copies - 1) / max(copies - solution.parameters, 1)
    elif copies < _SMALL_SITES * sites_with_intercepts:
        correction = copies / max(copies - sites_with_intercepts, 1)
    products = sums.score_products[np.ix_(solution.free, solution.free)]
    covariance, few = correction * solution.by_model @ products @ solution.by_model, list[str]()
    if sums.concentration.size:
        covariance, few = _guarded(solution, covariance, sums, clustered=bool(patients))
    minimum = replace(solution.minimum, covariance=covariance)
    return replace(solution, minimum=minimum, correction=correction, of_few_patients=tuple(few))


def _guarded(
    solution: "Solution", covariance: np.ndarray, sums: ScoreProducts, clustered: bool
) -> tuple[np.ndarray, list[str]]:
    """The covariance with such lines' variances raised and the other lines' as they were, and those lines' names."""
    (lines, contrasts), schema = _lines(solution), solution.terms.schema
    squared_shares, extra_weight = sums.concentration
    limits = np.array([_FEW_IN_A_LEVEL if _is_level(line, schema.design) else _FEW_IN_A_MEASUREMENT for line in lines])
    estimable = solution.minimum.estimable(contrasts)
    is_few = (squared_shares * limits > 1) & estimable
    if not is_few.any():
        return covariance, []
    by_sandwich, by_model = (
        np.einsum("ij,ij->i", contrasts @ matrix, contrasts) for matrix in (covariance, solution.model_covariance)
    )
    expected = by_model * np.maximum(1 + extra_weight, 0)
    inflation = 1 if schema.family.estimates_dispersion else max(solution.dispersion or 1, 1)
    if clustered and (sound := estimable & ~is_few & (expected > 0)).any():  # as much as a patient's rows agree
        inflation = max(inflation, float(np.max(by_sandwich[sound] / expected[sound])))
    shortfall = np.maximum(inflation * expected - by_sandwich, 0) * is_few
    own_directions = np.linalg.pinv(contrasts)  # each column moves one line, and no other
    raised = covariance + own_directions * shortfall @ own_directions.T
    return raised, [line.name for line, lack in zip(lines, shortfall, strict=True) if lack > 0]


def _is_level(line: Line, design: Design) -> bool:
    """Of a category or a 0/1 column, alone or in an interaction."""
    features = (design.feature(factor.feature) for factor in line.term)
    return any(feature.levels is not None or is_zero_or_one(feature) for feature in features)


def is_zero_or_one(feature: Feature) -> bool:
    """As far as its mean and variance tell."""
    return math.isclose(feature.scale**2, feature.mean * (1 - feature.mean), rel_tol=0.01)
