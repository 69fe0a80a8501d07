"""Standard errors that do not trust the model's variance, and that allow for weights or for a patient's rows.

A sandwich takes a line's variance from its rows' residuals. A few rows fit themselves, so theirs are far too small.
By default, a line that rests on a few patients therefore has no less than the variance that the model expects of it.

A line is one estimate of the table of coefficients, such as `age` or `sex=male`.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dsml_flower.methods.regression.messages import ScoreProducts, SumPatients
from dsml_flower.methods.regression.terms import Line
from dsml_flower.tables.design import Design
from dsml_flower.tables.feature import Feature

if TYPE_CHECKING:
    from dsml_flower.methods.regression.problem import Problem
    from dsml_flower.methods.regression.solution import Solution

# The effective patients below which a line is few patients'. A skewed measurement has few, and still a fair sandwich.
_FEW_IN_A_LEVEL = 12
_FEW_IN_A_MEASUREMENT = 4
_SMALL_SITES = 10  # Below this mean of rows, the residuals that the sites' intercepts take up are allowed for.


def request_for(problem: "Problem", solution: "Solution", coef: np.ndarray) -> SumPatients:
    """Return the request for a sandwich's middle, and for how many patients each line rests on if that is guarded."""
    request = problem.request(SumPatients, coef)
    if not problem.settings.guard_few_patients or solution.terms.schema.outcome.count > 2:
        return request
    lines, contrasts = solution.fitted_lines()
    responses = contrasts @ solution.by_model  # A row's score, times these, is how far it moves each line.
    standard_errors = np.sqrt(np.maximum(np.einsum("ij,ij->i", responses, contrasts), 1e-300))
    directions = np.zeros((len(lines), solution.terms.width))
    directions[:, solution.columns] = responses / standard_errors[:, None]
    return replace(request, directions=directions)


def with_sandwich(solution: "Solution", sums: ScoreProducts, patients: int, sites_with_intercepts: int) -> "Solution":
    """Return the solution with a sandwich for its covariance. `patients` is 0 unless the errors are clustered."""
    correction = _small_sample_correction(solution, patients, sites_with_intercepts)
    score_products = sums.score_products[np.ix_(solution.free, solution.free)]
    covariance = correction * solution.by_model @ score_products @ solution.by_model
    raised_lines: list[str] = []
    if sums.concentration.size:
        covariance, raised_lines = _guard_few_patients(solution, covariance, sums, clustered=bool(patients))
    minimum = replace(solution.minimum, covariance=covariance)
    return replace(solution, minimum=minimum, correction=correction, of_few_patients=tuple(raised_lines))


def _small_sample_correction(solution: "Solution", patients: int, sites_with_intercepts: int) -> float:
    """Return the factor that makes up for the residuals that the fitted parameters have taken up."""
    n_rows = solution.n_rows
    if patients and solution.terms.schema.family.corrects_clustered_errors:  # Liang and Zeger's, as in statsmodels.
        return patients / max(patients - 1, 1) * (n_rows - 1) / max(n_rows - solution.parameters, 1)
    if n_rows < _SMALL_SITES * sites_with_intercepts:
        return n_rows / max(n_rows - sites_with_intercepts, 1)
    return 1.0


def _guard_few_patients(
    solution: "Solution", covariance: np.ndarray, sums: ScoreProducts, clustered: bool
) -> tuple[np.ndarray, list[str]]:
    """Raise the variances of the lines that rest on few patients, and no others. Also return those lines' names.

    A line's summed squared shares are one over its effective number of patients. The variance that is expected of it is
    the model's, raised for sampling or class weights, and then for overdispersion or clustering.
    """
    schema = solution.terms.schema
    lines, contrasts = solution.fitted_lines()
    squared_shares, extra_weight = sums.concentration
    limits = np.array([_FEW_IN_A_LEVEL if _is_level(line, schema.design) else _FEW_IN_A_MEASUREMENT for line in lines])
    is_estimable = solution.minimum.estimable(contrasts)
    is_few = (squared_shares * limits > 1) & is_estimable
    if not is_few.any():
        return covariance, []
    by_sandwich = np.einsum("ij,ij->i", contrasts @ covariance, contrasts)
    by_model = np.einsum("ij,ij->i", contrasts @ solution.model_covariance, contrasts)
    expected = by_model * np.maximum(1 + extra_weight, 0)
    inflation = 1.0
    if not schema.family.estimates_dispersion:  # Otherwise the model's variance has the dispersion in it already.
        inflation = max(solution.dispersion or 1, 1)
    is_sound = is_estimable & ~is_few & (expected > 0)
    if clustered and is_sound.any():  # The sound lines show how much a patient's rows agree.
        inflation = max(inflation, float(np.max(by_sandwich[is_sound] / expected[is_sound])))
    shortfalls = np.maximum(inflation * expected - by_sandwich, 0) * is_few
    line_directions = np.linalg.pinv(contrasts)  # Each column moves one line, and no other.
    raised = covariance + line_directions * shortfalls @ line_directions.T
    return raised, [line.name for line, shortfall in zip(lines, shortfalls, strict=True) if shortfall > 0]


def _is_level(line: Line, design: Design) -> bool:
    """Return whether a line is of a category or a 0/1 column, alone or in an interaction."""
    features = (design.feature(factor.feature) for factor in line.term)
    return any(feature.levels is not None or is_zero_or_one(feature) for feature in features)


def is_zero_or_one(feature: Feature) -> bool:
    """Return whether a column holds only 0 and 1, as far as its mean and variance tell."""
    return math.isclose(feature.scale**2, feature.mean * (1 - feature.mean), rel_tol=0.01)
