"""A site's half of the test of proportional hazards. No residual and no time leaves it."""

import numpy as np

from dsml_flower.disclosure.period_sums import ENOUGH_EVENTS_IN_CELLS
from dsml_flower.disclosure.small_counts import NO_SMALL_COUNTS
from dsml_flower.families.likelihoods.cox import CoxLikelihood
from dsml_flower.families.likelihoods.spells import Spells
from dsml_flower.methods.regression.hazards.survival_curve import SurvivalCurve
from dsml_flower.methods.regression.messages import Weighted
from dsml_flower.methods.regression.own_rows.site import likelihood_of
from dsml_flower.methods.regression.proportional_hazards import cells
from dsml_flower.methods.regression.proportional_hazards.messages import (
    CountPeriods,
    PeriodCounts,
    SumTrends,
    TrendSums,
)
from dsml_flower.models.time_steps import count_before
from dsml_flower.site.cohorts.guard import hazards_are_one_apart, is_one_apart
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.support.errors import RunError


def _likelihood(request: Weighted, rows: Rows) -> CoxLikelihood:
    likelihood = likelihood_of(rows, request.weight_unit)
    if not isinstance(likelihood, CoxLikelihood):
        raise RunError("it was asked to test proportional hazards in a model that has no risk sets.")
    return likelihood


def _events_in_cells(rows: Rows, spells: Spells, cuts: np.ndarray) -> np.ndarray:
    event_rows = np.flatnonzero(rows.y == 1)
    strata = spells.stratum if rows.schema.is_stratified_by_site else None
    events = cells.Events(rows.training, event_rows, spells.exit[event_rows], strata)
    return cells.count_events(rows.design, events, cuts)


def _withheld(events: np.ndarray, rows: Rows) -> np.ndarray:
    return ENOUGH_EVENTS_IN_CELLS.withheld(cells.by_term_and_depth(events, rows.design), rows.min_cell)


def _one_apart(rows: Rows) -> np.ndarray:
    """Flag the terms whose sums by period, less an earlier study's, would show the period of one patient's event."""
    by_term = [any(is_one_apart(factor.feature, rows) for factor in term) for term in rows.design.model_terms]
    return np.array(by_term, bool) | hazards_are_one_apart(rows)


@handles(CountPeriods)
def count_periods(request: CountPeriods, rows: Rows) -> PeriodCounts:
    """Count each cell's events by period, and flag the sums that the site's own rules withhold."""
    events = _events_in_cells(rows, _likelihood(request, rows).spells, request.cuts)
    withheld = _withheld(events, rows)
    withheld[_one_apart(rows), 1:] = True
    return PeriodCounts(
        rows=len(rows.y),
        events=NO_SMALL_COUNTS.enough_or_none(events, rows.min_cell).astype(float),
        withheld=withheld.astype(float),
    )


@handles(SumTrends)
def sum_trends(request: SumTrends, rows: Rows) -> TrendSums:
    """Send the sums of the score test, and each term's score in the periods of its depth."""
    likelihood = _likelihood(request, rows)
    if rows.min_cell > 1:
        withheld = _withheld(_events_in_cells(rows, likelihood.spells, request.cuts), rows)
        asked = [withheld[term, depth] for term, depth in enumerate(request.depths) if depth is not None]
        ENOUGH_EVENTS_IN_CELLS.require(np.array(asked, bool), rows.site.policy)
    times = likelihood.sets.times
    if not len(times):
        return TrendSums(rows=len(rows.y), **{name: np.zeros(due) for name, due in request.shapes(rows.schema).items()})

    coef = np.pad(request.coef, ((0, 0), (0, 1)))
    residuals = likelihood.schoenfeld_sums(coef)
    transform = _transform(SurvivalCurve.from_array(request.curve), times, likelihood.spells.exit[rows.y == 1])
    is_tested = np.repeat([depth is not None for depth in request.depths], rows.design.widths)
    period_scores = np.zeros((len(request.cuts) + 1, rows.design.width))
    for columns, depth in zip(cells.columns_of_terms(rows.design), request.depths, strict=True):
        if depth:
            period_scores[:, columns] = _by_period(residuals[:, columns], times, request.cuts, depth)
    most_depth = max(depth or 0 for depth in request.depths)
    return TrendSums(
        rows=len(rows.y),
        score=residuals.sum(axis=0),
        trend_score=transform @ residuals * is_tested,
        cross_information=likelihood.information_over_time(coef, transform) * is_tested[:, None],
        trend_information=likelihood.information_over_time(coef, transform**2) * np.outer(is_tested, is_tested),
        period_scores=period_scores,
        period_weights=_by_period(likelihood.sets.events[:, None], times, request.cuts, most_depth)[:, 0],
    )


def _transform(curve: SurvivalCurve, times: np.ndarray, own_events: np.ndarray) -> np.ndarray:
    """Return 1 less the pooled survival just before each time.

    The curve is known only at the ends of its steps. Within one, the site knows the order of its own events, and takes
    the other sites' to be evenly spread.
    """
    steps = curve.steps
    own_events = np.sort(own_events)
    step = np.minimum(count_before(steps.ends, times), len(steps.ends) - 1)
    own_steps = np.minimum(count_before(steps.ends, own_events), len(steps.ends) - 1)
    n_own = np.bincount(own_steps, minlength=len(steps.ends))
    n_others = np.maximum(curve.events - n_own, 0)

    own_before = np.searchsorted(own_events, times) - (np.cumsum(n_own) - n_own)[step]
    position = steps.locate(times - steps.tick)
    others_before = n_others[step] * np.where(position.step == step, position.share, 0)
    share = (own_before + others_before) / (n_own + n_others)[step]
    return (np.cumsum(curve.falls) - curve.falls)[step] + share * curve.falls[step]


def _by_period(values: np.ndarray, times: np.ndarray, cuts: np.ndarray, depth: int) -> np.ndarray:
    """Sum each column over the periods of a depth. Each sum stands in the line of its first period of the deepest."""
    lines = cells.periods_at(depth, times, cuts) << (cells.deepest(cuts) - depth)
    return np.column_stack([np.bincount(lines, column, len(cuts) + 1) for column in values.T])
