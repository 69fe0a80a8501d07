"""A site's sums of its patients' risks by each time, with the column of ⟦effect⟧ set to each level in turn."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.families.likelihoods.base import Likelihood, Scores
from dsml_flower.methods.regression.effects.messages import StandardisedSums
from dsml_flower.methods.regression.effects.predictions import weighted_sum
from dsml_flower.methods.regression.effects.site import tables_by_level, units_of
from dsml_flower.methods.regression.effects.survival.messages import (
    HazardSlopes,
    StandardiseAtSites,
    StandardisedAtSites,
    StandardiseRisks,
    StandardisingAtSites,
    StandardisingRisks,
    SumHazardSlopes,
)
from dsml_flower.methods.regression.effects.units import outer_products, with_ones
from dsml_flower.methods.regression.hazards.on_grid.site import MAX_LOG_RISK
from dsml_flower.methods.regression.hazards.own_baselines.site import OwnBaselines
from dsml_flower.methods.regression.hazards.site import Residuals, residuals_by_wave
from dsml_flower.models.matrix import Matrix
from dsml_flower.site.answers.leverage import matrix_of
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.tables.formula.strata import strata_of


class _UnderLevel(NamedTuple):
    X: Matrix
    hazard_ratios: np.ndarray


def _by_level(coef: np.ndarray, rows: Rows) -> Iterator[_UnderLevel]:
    for table in tables_by_level(rows):
        X = Matrix.of(rows.design, table)
        yield _UnderLevel(X, np.exp(np.minimum(X.times(coef)[0], MAX_LOG_RISK)))


def _sums(
    request: StandardiseAtSites | StandardiseRisks, rows: Rows, risks: np.ndarray, errors: np.ndarray, scores: Scores
) -> dict[str, Any]:
    """Return the fields of a reply but its gradients.

    `errors` has what each row adds to the total risk through the baseline. Both arrays are (times, levels, rows).
    """
    weights = rows.weights / (request.weight_unit or 1)
    units = units_of(rows, weights, request.weight_unit)
    parts = units.parts(with_ones(risks + errors))
    shapes = request.shapes(rows.schema)
    with_scores = np.zeros(shapes["with_scores"])
    if request.sandwich:
        with_scores = units.with_scores(parts, scores, rows.design.width)
    return {
        "rows": len(rows.y),
        "totals": with_ones(risks) @ weights,
        "products": outer_products(parts),
        "own_covariance": np.zeros(shapes["own_covariance"]),
        "with_scores": with_scores,
    }


# Under each site's own baseline hazards


class RisksAtSite(NamedTuple):
    likelihood: Likelihood
    risks: np.ndarray  # These two are as `_sums` takes them.
    errors: np.ndarray
    gradients: np.ndarray
    borrows_much: np.ndarray  # by time


def risks_at_site(request: StandardisingAtSites, rows: Rows) -> RisksAtSite:
    """Return the risks, each interpolated between those at the two ends of the step in which its time lies."""
    baselines = OwnBaselines(request, rows)
    likelihood = baselines.likelihood
    by_level = list(_by_level(request.coef, rows))
    weights = likelihood.weights
    strata = likelihood.spells.stratum
    n_times, n_levels = len(request.step_of_times), len(by_level)
    risks, errors = np.zeros((2, n_times, n_levels, len(weights)))
    gradients = np.zeros((n_times, n_levels, rows.design.width))
    borrows_much = np.zeros(n_times, bool)
    for time, next_steps, shares in _ends_of_steps(request):
        cumulative = baselines.before(next_steps)
        by_weight, by_log_risk = baselines.derivatives(cumulative)
        share = shares[strata]
        is_nearer = share >= 0.5  # Whether a site borrows too much thus changes only halfway through a step.
        for level, (X, hazard_ratios) in enumerate(by_level):
            hazards = hazard_ratios * (cumulative.own + cumulative.borrowed)[strata]
            survival = np.exp(-hazards)
            risks[time, level] -= share * np.expm1(-hazards)
            slopes = share * np.bincount(strata, weights * hazard_ratios * survival)[strata]
            errors[time, level] += slopes * by_weight
            gradients[time, level] += weighted_sum(X, share * weights * hazards * survival)[:-1]
            gradients[time, level] += weighted_sum(matrix_of(rows), slopes * by_log_risk)[:-1]
            without_borrowing = np.exp(-hazard_ratios * cumulative.own[strata])
            borrowed = np.where(is_nearer, weights, 0) @ (without_borrowing - survival)
            borrows_much[time] |= borrowed > request.most_borrowed
    return RisksAtSite(likelihood, risks, errors, gradients, borrows_much)


@handles(StandardiseAtSites)
def standardise_at_site(request: StandardiseAtSites, rows: Rows) -> StandardisedAtSites:
    likelihood, risks, errors, gradients, borrows_much = risks_at_site(request, rows)
    with_intercept = likelihood.scores(request.coef)
    return StandardisedAtSites(
        gradients=gradients,
        borrowing=borrows_much.astype(float),
        **_sums(request, rows, risks, errors, lambda row_indices: with_intercept(row_indices)[:, :-1]),
    )


def _ends_of_steps(request: StandardisingAtSites) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield for each time its step's start and then its end, as the step that follows and a weight for each stratum."""
    for time, (steps, shares) in enumerate(zip(request.step_of_times, request.share_of_times, strict=True)):
        yield time, steps, 1 - shares
        yield time, steps + 1, shares


# Under a shared baseline hazard


@handles(SumHazardSlopes)
def sum_hazard_slopes(request: SumHazardSlopes, rows: Rows) -> HazardSlopes:
    weights = rows.weights / (request.weight_unit or 1)
    strata = strata_of(rows.training, rows.schema)
    slopes = np.zeros(request.shapes(rows.schema)["slopes"])
    for level, (_, hazard_ratios) in enumerate(_by_level(request.coef, rows)):
        for time, survival in enumerate(np.exp(-request.cumulative[strata].T * hazard_ratios)):
            slopes[time, level] = np.bincount(strata, weights * hazard_ratios * survival, len(request.cumulative))
    return HazardSlopes(rows=len(rows.y), slopes=slopes)


class SharedRisks(NamedTuple):
    risks: np.ndarray  # These three are as `_sums` takes them.
    errors: np.ndarray
    scores: Scores
    gradients: np.ndarray


def shared_risks(request: StandardisingRisks, rows: Rows) -> SharedRisks:
    """Return the risks. A row's share of the baseline's error is its martingale residual."""
    weights = rows.weights / (request.weight_unit or 1)
    strata = strata_of(rows.training, rows.schema)
    risks = []
    gradients = []
    for X, hazard_ratios in _by_level(request.coef, rows):
        hazards = request.cumulative[strata].T * hazard_ratios
        risks.append(-np.expm1(-hazards))
        gradients.append([weighted_sum(X, weights * slope)[:-1] for slope in hazards * np.exp(-hazards)])
    smooth, by_time = np.vsplit(residuals_by_wave(request, request.waves_at_events, rows), [-len(request.slopes)])
    errors = -request.slopes[:, :, strata] * by_time[:, None]
    scores = Residuals(matrix_of(rows), rows.y, rows.weights, 1, strata, smooth, request.means).scores(request.coef)
    return SharedRisks(np.stack(risks, axis=1), errors, scores, np.stack(gradients, axis=1))


@handles(StandardiseRisks)
def standardise_risks(request: StandardiseRisks, rows: Rows) -> StandardisedSums:
    risks, errors, scores, gradients = shared_risks(request, rows)
    return StandardisedSums(gradients=gradients, **_sums(request, rows, risks, errors, scores))
