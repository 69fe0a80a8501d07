"""A site's sums for the errors that allow for the estimated score. The rows are under the weighted schema.

A site's own intercept in the score moves only its own weights, so the site allows for that alone, and sends nothing of
it. Centring the score's columns then makes the shared coefficients independent of that intercept.
"""

from collections.abc import Iterable

import numpy as np

from dsml_flower.families.likelihoods.base import Likelihood
from dsml_flower.methods.regression.effects.site import predicted_rows
from dsml_flower.methods.regression.effects.survival.site import risks_at_site, shared_risks
from dsml_flower.methods.regression.effects.units import Units, with_ones
from dsml_flower.methods.regression.hazards.site import residuals_of, weights_of
from dsml_flower.methods.regression.own_rows.site import likelihood_of
from dsml_flower.methods.regression.profiling import Elimination
from dsml_flower.methods.regression.propensity.stacking.messages import (
    StackedSums,
    StackGradients,
    StackMeans,
    StackResiduals,
    StackRisks,
    StackSharedRisks,
)
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.site.weighted_rows import propensities_of, recipe_of, score_matrix


@handles(StackGradients)
def stack_gradients(request: StackGradients, rows: Rows) -> StackedSums:
    likelihood = likelihood_of(rows, request.weight_unit)
    return _stacked(rows, likelihood.weights, [_gradients(likelihood, request.coef, request.profiled)])


@handles(StackMeans)
def stack_means(request: StackMeans, rows: Rows) -> StackedSums:
    likelihood = likelihood_of(rows, request.weight_unit)
    gradients = _gradients(likelihood, request.coef, profiled=request.coef.shape[1] == likelihood.width)
    by_output = predicted_rows(request, rows, likelihood).by_row
    return _stacked(rows, likelihood.weights, (np.vstack([by_row, gradients]) for by_row in by_output))


@handles(StackRisks)
def stack_risks(request: StackRisks, rows: Rows) -> StackedSums:
    at_site = risks_at_site(request, rows)
    likelihood = at_site.likelihood
    gradients = _gradients(likelihood, request.coef, profiled=True)
    by_time = with_ones(at_site.risks + at_site.errors)
    return _stacked(rows, likelihood.weights, (np.vstack([by_row, gradients]) for by_row in by_time))


@handles(StackResiduals)
def stack_residuals(request: StackResiduals, rows: Rows) -> StackedSums:
    residuals = residuals_of(request, request.waves_at_events, request.means, rows)
    gradients = residuals.scores(request.coef)(np.arange(len(rows.y))).T
    return _stacked(rows, residuals.weights, [gradients])


@handles(StackSharedRisks)
def stack_shared_risks(request: StackSharedRisks, rows: Rows) -> StackedSums:
    shared = shared_risks(request, rows)
    gradients = shared.scores(np.arange(len(rows.y))).T
    by_time = with_ones(shared.risks + shared.errors)
    return _stacked(rows, weights_of(request, rows), (np.vstack([by_row, gradients]) for by_row in by_time))


def _gradients(likelihood: Likelihood, coef: np.ndarray, profiled: bool) -> np.ndarray:
    """Return each row's gradient without its weight, shaped (parameters, rows). An own intercept is eliminated."""
    if coef.shape[1] == likelihood.width:
        coef = likelihood.with_intercepts(coef)
    gradients = likelihood.scores(coef)(np.arange(len(likelihood.y))).T
    if not profiled:
        return gradients
    return Elimination(likelihood.derivatives(coef).hessian, likelihood.width).left(gradients)


def _stacked(rows: Rows, weights: np.ndarray, by_output: Iterable[np.ndarray]) -> StackedSums:
    """Return the sums for some totals. Each output has what each row adds to them for a weight of 1."""
    recipe = recipe_of(rows)
    propensities = propensities_of(rows)
    trained_on = rows.training_indices
    scores = propensities.scores[trained_on]
    base_weights = propensities.base_weights[trained_on] / recipe.base_weight_unit
    residuals = base_weights * (scores - propensities.is_treated[trained_on])
    curvatures = base_weights * scores * (1 - scores)
    log_weight_slopes = propensities.log_weight_slopes[trained_on]
    units = Units.of(np.ones(len(trained_on)), rows.training.groups, are_frequencies=False)

    Z = score_matrix(rows).take(trained_on).dense()
    intercept_moves = np.zeros_like(units.parts(residuals))  # by which each unit moves the site's own intercept
    if recipe.score.has_site:
        Z = Z[:, :-1]
        if curvatures.any():  # A site that gives only one treatment has no finite intercept.
            Z = Z - curvatures @ Z / curvatures.sum()
            intercept_moves = -units.parts(residuals) / curvatures.sum()
    score_gradients = units.parts(Z.T * residuals)

    products, with_score, slopes = [], [], []
    for by_row in by_output:
        weighted = by_row * weights
        by_log_odds = weighted * log_weight_slopes
        parts = units.parts(weighted) + np.outer(by_log_odds.sum(axis=1), intercept_moves)
        products.append(parts @ parts.T)
        with_score.append(parts @ score_gradients.T)
        slopes.append(by_log_odds @ Z)
    return StackedSums(
        rows=len(rows.y),
        products=np.array(products),
        with_score=np.array(with_score),
        slopes=np.array(slopes),
        of_score=np.array([Z.T * curvatures @ Z, score_gradients @ score_gradients.T]),
    )
