"""A site's sums of the model's predictions, with the column of ⟦effect⟧ set to each of its levels in turn."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.summaries import without_thin_columns
from dsml_flower.families.likelihoods.base import Likelihood, Scores
from dsml_flower.methods.regression.effects.column import effect_feature, levels_to_set, with_level
from dsml_flower.methods.regression.effects.messages import Standardise, StandardisedSums, Standardising
from dsml_flower.methods.regression.effects.predictions import (
    Predictions,
    marginal_predictions,
    predictions,
    variance_terms,
)
from dsml_flower.methods.regression.effects.units import Units, blocks_of_rows, outer_products, with_ones
from dsml_flower.methods.regression.own_rows.site import likelihood_of
from dsml_flower.methods.regression.profiling import Elimination
from dsml_flower.models.matrix import Matrix
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.tables.table import Table


def tables_by_level(rows: Rows) -> Iterator[Table]:
    """Yield the training rows as if everyone had each level in turn."""
    feature = effect_feature(rows.schema)
    table = without_thin_columns(rows.training, rows.min_cell)
    for level in levels_to_set(feature):
        yield with_level(table, rows.design, feature, level)


def units_of(rows: Rows, weights: np.ndarray, weight_unit: float | None) -> Units:
    """A mixed model's groups are units too, since their rows may be one patient's, or be alike in their covariates."""
    table = rows.training
    groups = table.groups if table.random_groups is None else table.random_groups
    return Units.of(weights, groups, are_frequencies=weight_unit is None)


def _predictions(
    request: Standardising, rows: Rows, table: Table, coef: np.ndarray, weights: np.ndarray
) -> Predictions:
    X = Matrix.of(rows.design, table)
    if not request.variances.size:
        return predictions(X, coef, weights, rows.schema.family)
    terms = variance_terms(table, rows.design, request.references)
    return marginal_predictions(X, coef, weights, rows.schema.family, terms, request.variances)


class PredictedRows(NamedTuple):
    coef: np.ndarray  # with the site's own intercept, if it has one
    by_row: np.ndarray  # (outputs, 1 + levels, rows): each row's part, for a weight of 1
    totals: np.ndarray
    gradients: np.ndarray
    own_covariance: np.ndarray
    eliminate: Elimination | None  # that intercept


def predicted_rows(request: Standardising, rows: Rows, likelihood: Likelihood) -> PredictedRows:
    """Return the predictions under each level. A site with an intercept of its own fits it again."""
    width = likelihood.width
    has_own_intercept = request.coef.shape[1] == width
    coef = likelihood.with_intercepts(request.coef) if has_own_intercept else request.coef
    outputs = list(request.outputs)

    by_level = [_predictions(request, rows, table, coef, likelihood.weights) for table in tables_by_level(rows)]
    by_row = with_ones(np.stack([level.means[outputs] for level in by_level], axis=1) / request.unit)
    gradients = np.stack([level.gradients[outputs] for level in by_level], axis=1) / request.unit
    totals = by_row @ likelihood.weights

    own_covariance = np.zeros((len(outputs), len(by_level), len(by_level)))
    eliminate = None
    if has_own_intercept:
        eliminate = Elimination(likelihood.derivatives(coef).hessian, width)
        by_intercepts = gradients[..., eliminate.is_intercept]
        responses = by_intercepts @ eliminate.inverse  # A row's score for the intercepts moves the totals so far back.
        if request.sandwich:
            by_row[:, 1:] -= responses @ _scores_in(eliminate.is_intercept, likelihood.scores(coef), len(rows.y))
        else:
            own_covariance = responses @ by_intercepts.swapaxes(1, 2)
    return PredictedRows(coef, by_row, totals, gradients, own_covariance, eliminate)


@handles(Standardise)
def standardise(request: Standardise, rows: Rows) -> StandardisedSums:
    """Send the sums, with any intercept of the site's own eliminated from them."""
    likelihood = likelihood_of(rows, request.weight_unit)
    coef, by_row, totals, gradients, own_covariance, eliminate = predicted_rows(request, rows, likelihood)
    units = units_of(rows, likelihood.weights, request.weight_unit)
    parts = units.parts(by_row)
    with_scores = np.zeros((*totals.shape, gradients.shape[-1]))
    if request.sandwich:
        with_scores = units.with_scores(parts, likelihood.scores(coef), coef.size)
    if eliminate is not None:
        gradients = np.apply_along_axis(eliminate.left, -1, gradients)
        with_scores = np.apply_along_axis(eliminate.left, -1, with_scores)
    return StandardisedSums(
        rows=len(rows.y),
        totals=totals,
        products=outer_products(parts),
        gradients=gradients,
        own_covariance=own_covariance,
        with_scores=with_scores,
    )


def _scores_in(is_wanted: np.ndarray, scores: Scores, n_rows: int) -> np.ndarray:
    """Return every row's score for some parameters, shaped (parameters, rows)."""
    return np.vstack([scores(row_indices)[:, is_wanted] for row_indices in blocks_of_rows(n_rows, len(is_wanted))]).T
