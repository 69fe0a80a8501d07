"""The coordinator's part: one trip for the loss and its derivatives by cell, in the outcome's own unit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.cell_shares import NO_DOMINANT_SHARE
from dsml_flower.families.likelihoods.base import HALF_A_ROW
from dsml_flower.methods.additive.grid import Grid, Pair
from dsml_flower.methods.additive.sums.messages import CountShares, SumCells
from dsml_flower.methods.additive.sums.units import Units
from dsml_flower.methods.advice import class_rows
from dsml_flower.protocol.sites import Federation


class CellTotals(NamedTuple):
    """Weighted sums over all sites. The derivatives are those of the loss in each cell's value."""

    loss: float  # Half the deviance.
    gradient: np.ndarray  # (cells, functions)
    curvature: np.ndarray  # (cells, functions): the Hessian's diagonal or, in a survival model, the expected events.
    candidate_gradient: np.ndarray  # (the candidates' cells, functions)
    weight: float
    squared_gradient: np.ndarray  # (functions,): of each patient, with all their rows and weights.


def sum_cells(
    sites: Federation,
    grid: Grid,
    values: np.ndarray,
    intercepts: np.ndarray,
    candidates: Sequence[Pair] = (),
    max_share: float | None = None,
) -> CellTotals:
    """Make one trip. The `candidates` are pairs that the model does not have, whose values thus count as 0.

    `max_share` is what `find_max_share` gave, and must be the same throughout a fit.
    """
    units = Units.of(sites.schema)
    request = SumCells(
        arrays=Grid(grid.columns, (*grid.pairs, *candidates)).arrays(),
        n_candidates=len(candidates),
        n_candidate_cells=sum(pair.n_cells for pair in candidates),
        values=np.ascontiguousarray(values / units.scale),
        intercepts=units.standardised(intercepts),
        start=units.standardised(starting_intercepts(sites)),
        max_share=max_share,
    )
    total = sites.total(request)
    of_gradients = units.of_sums * units.scale
    of_losses = of_gradients * units.scale
    return CellTotals(
        loss=float(total.loss[0] * of_losses),
        gradient=total.gradient * of_gradients,
        curvature=total.curvature * units.of_sums,
        candidate_gradient=total.candidate_gradient * of_gradients,
        weight=float(total.weight[0] * units.weight),
        squared_gradient=total.squared_gradient * of_gradients**2,
    )


def find_max_share(sites: Federation) -> float | None:
    """Return the largest share of the errors that one patient may have, if the sites' rules are for the total.

    It then takes a trip, which can go together with any other.
    """
    if sites.totals is None or not NO_DOMINANT_SHARE.applies(sites.totals.policy):
        return None
    start = Units.of(sites.schema).standardised(starting_intercepts(sites))
    magnitudes = sites.evidence(CountShares(start=start)).magnitudes
    return NO_DOMINANT_SHARE.max_share(magnitudes, sites.totals.policy)


def starting_intercepts(sites: Federation) -> np.ndarray:
    """Return nearly the best intercepts of a model without terms, from what is known already. It takes no trip."""
    schema = sites.schema
    family = schema.family
    if not family.has_intercept:
        return np.zeros(1)
    if family.predicts_classes:
        return _log_odds_of_classes(sites)
    outcome_mean = schema.design.feature(schema.outcome.column).mean
    exposure = schema.options.exposure
    exposure_mean = 1.0 if exposure is None else schema.design.feature(exposure).mean
    return family.link.intercept_from(np.array([[outcome_mean / exposure_mean], [1.0]]))


def _log_odds_of_classes(sites: Federation) -> np.ndarray:
    outcome = sites.outcome
    n_rows = class_rows(sites)
    if len(n_rows) != outcome.count:  # A fold's model lacks a class.
        return np.zeros(outcome.n_linear_predictors)
    log_sizes = np.log(np.maximum(n_rows, HALF_A_ROW) * (outcome.weights or 1.0))
    if outcome.n_linear_predictors == 1:
        return np.diff(log_sizes)
    return log_sizes - log_sizes.mean()
