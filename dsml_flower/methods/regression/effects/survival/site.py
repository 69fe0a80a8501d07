"""A site's sums of its patients' risks by each time, with the column of ⟦effect⟧ set to each level in turn."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dsml_flower.families.likelihoods.base import Scores
from dsml_flower.methods.regression.effects.messages import StandardisedSums
from dsml_flower.methods.regression.effects.predictions import weighted_sum
from dsml_flower.methods.regression.effects.site import tables_by_level, units_of
from dsml_flower.methods.regression.effects.survival.messages import HazardSlopes, StandardiseRisks, SumHazardSlopes
from dsml_flower.methods.regression.effects.units import outer_products, with_ones
from dsml_flower.methods.regression.hazards.site import Residuals, residuals_by_wave
from dsml_flower.methods.regression.site import likelihood_of
from dsml_flower.models.matrix import Matrix
from dsml_flower.site.answers.leverage import matrix_of
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.tables.formula.strata import strata_of

_MAX_LOG_RATIO = 20.0  # A million such hazard ratios still fit in a masked sum.


class _UnderLevel(NamedTuple):
    X: Matrix
    hazard_ratios: np.ndarray
    hazards: np.ndarray  # (times, rows): the cumulative ones


def _by_level(request: SumHazardSlopes | StandardiseRisks, rows: Rows, strata: np.ndarray) -> Iterator[_UnderLevel]:
    for table in tables_by_level(rows):
        X = Matrix.of(rows.design, table)
        hazard_ratios = np.exp(np.minimum(X.times(request.coef)[0], _MAX_LOG_RATIO))
        yield _UnderLevel(X, hazard_ratios, request.cumulative[strata].T * hazard_ratios)


@handles(SumHazardSlopes)
def sum_hazard_slopes(request: SumHazardSlopes, rows: Rows) -> HazardSlopes:
    weights = rows.weights / (request.weight_unit or 1)
    strata = strata_of(rows.training, rows.schema)
    slopes = np.zeros(request.shapes(rows.schema)["slopes"])
    for level, (_, hazard_ratios, hazards) in enumerate(_by_level(request, rows, strata)):
        for time, survival in enumerate(np.exp(-hazards)):
            slopes[time, level] = np.bincount(strata, weights * hazard_ratios * survival, len(request.cumulative))
    return HazardSlopes(rows=len(rows.y), slopes=slopes)


@handles(StandardiseRisks)
def standardise_risks(request: StandardiseRisks, rows: Rows) -> StandardisedSums:
    """Send the sums. A unit's part has its share of the baseline's error, which is its martingale residual."""
    weights = rows.weights / (request.weight_unit or 1)
    strata = strata_of(rows.training, rows.schema)
    risks = []
    gradients = []
    for X, _, hazards in _by_level(request, rows, strata):
        risks.append(-np.expm1(-hazards))
        gradients.append([weighted_sum(X, weights * slope)[:-1] for slope in hazards * np.exp(-hazards)])
    by_row = with_ones(np.stack(risks, axis=1))
    totals = by_row @ weights

    smooth, by_time = np.vsplit(residuals_by_wave(request, request.waves_at_events, rows), [-len(totals)])
    by_row[:, 1:] -= request.slopes[:, :, strata] * by_time[:, None]
    units = units_of(rows, weights, request.weight_unit)
    parts = units.parts(by_row)
    shapes = request.shapes(rows.schema)
    with_scores = np.zeros(shapes["with_scores"])
    if request.sandwich:
        with_scores = units.with_scores(parts, _scores(request, rows, strata, smooth), rows.design.width)
    return StandardisedSums(
        rows=len(rows.y),
        totals=totals,
        products=outer_products(parts),
        gradients=np.stack(gradients, axis=1),
        own_covariance=np.zeros(shapes["own_covariance"]),
        with_scores=with_scores,
    )


def _scores(request: StandardiseRisks, rows: Rows, strata: np.ndarray, by_wave: np.ndarray) -> Scores:
    """Return the rows' scores in the likelihood that was fitted: the site's own, or that of a shared baseline."""
    if rows.schema.options.baseline is not None:
        shared = Residuals(matrix_of(rows), rows.y, rows.weights, 1, strata, by_wave, request.means)
        return shared.scores(request.coef)
    with_intercept = likelihood_of(rows, request.weight_unit).scores(request.coef)
    return lambda row_indices: with_intercept(row_indices)[:, : rows.design.width]
