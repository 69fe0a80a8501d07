"""Grambsch and Therneau's (1994) test of proportional hazards, as the score test of R's `cox.zph`.

It sets the fitted model against one in which a term's coefficients, or every term's, are linear in a *transform* g of
time. The transform is 1 less the Kaplan-Meier curve of all rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.regression.estimates import estimated, references
from dsml_flower.methods.regression.proportional_hazards.cells import deepest
from dsml_flower.methods.regression.proportional_hazards.periods import Periods
from dsml_flower.methods.regression.proportional_hazards.section import (
    ALL_TERMS,
    EffectOverTime,
    HazardsTest,
    PeriodEffect,
)
from dsml_flower.methods.regression.solution import Solution
from dsml_flower.tables.formula.structure import Term, name_of

_NO_INFORMATION = 1e-8  # A trend with no more than this share of its information left is part of the model already.
Z_95 = 1.959963984540054


class Trends(NamedTuple):
    """Totals over all events, by column of the matrix. They are at the fit's last trial, where its Hessian is known."""

    score: np.ndarray
    trend_score: np.ndarray  # Each event's part is multiplied by g,
    cross_information: np.ndarray  # likewise,
    trend_information: np.ndarray  # and here by its square.
    period_scores: np.ndarray  # (periods, columns). A column's sum over joined periods stands in the first of them.
    period_weights: np.ndarray


class Departure(NamedTuple):
    """How far a term is from proportional hazards."""

    test: HazardsTest
    cautious_p_value: float  # With the statistic divided by the design effect of any robust errors,
    design_effect: float  # which is at least 1.
    drift: float  # The most that a log hazard ratio, by level or by SD, moves over the follow-up.


class Examined(NamedTuple):
    departures: list[Departure]  # of each term that has a test, and then of all
    effects: list[EffectOverTime]


def departures(trends: Trends, solution: Solution, periods: Periods) -> Iterator[Departure]:
    """Yield the test of each term that has one, and then that of all those together."""
    from scipy import special  # SciPy is slow to import.

    fitted = solution.columns
    cross = trends.cross_information[np.ix_(fitted, fitted)]
    plain = trends.trend_information[np.ix_(fitted, fitted)]
    # Both allow for the constant coefficients, which were estimated.
    on_constants = cross @ solution.by_model
    score = trends.trend_score[fitted] - on_constants @ trends.score[fitted]
    information = plain - on_constants @ cross.T

    by_term = {name_of(term): places for term, places in _tested_places(solution, periods).items()}
    if not by_term:
        return
    for name, places in [*by_term.items(), (ALL_TERMS, np.concatenate(list(by_term.values())))]:
        places = places[plain.diagonal()[places] > 0]
        scales = np.sqrt(plain.diagonal()[places])
        variances, axes = np.linalg.eigh(information[np.ix_(places, places)] / np.outer(scales, scales))
        is_informed = variances > _NO_INFORMATION
        if not is_informed.any():
            continue
        axes = axes[:, is_informed] / scales[:, None]
        slopes = axes @ (score[places] @ axes / variances[is_informed])
        statistic = max(float(slopes @ score[places]), 0.0)
        df = int(is_informed.sum())
        inflation = solution.minimum.covariance.diagonal()[places] / solution.by_model.diagonal()[places]
        design_effect = max(float(inflation.mean()), 1.0)
        yield Departure(
            HazardsTest(name, statistic, df, float(special.chdtrc(df, statistic))),
            cautious_p_value=float(special.chdtrc(df, statistic / design_effect)),
            design_effect=design_effect,
            drift=float(np.abs(slopes).max() * periods.curve.falls.sum()),
        )


def _tested_places(solution: Solution, periods: Periods) -> dict[Term, np.ndarray]:
    """Return, for each term that may be tested, the places among the fitted columns of its lines with an estimate."""
    estimates = estimated(solution)
    place_of = {column: place for place, column in enumerate(solution.columns)}
    depth_of = dict(zip(solution.terms.schema.design.model_terms, periods.depths, strict=True))
    places: dict[Term, list[int]] = {}
    for line, error in zip(estimates.lines, estimates.errors, strict=True):
        if error and depth_of[line.term] is not None:
            places.setdefault(line.term, []).append(place_of[line.column])
    return {term: np.array(of_term) for term, of_term in places.items()}


def effects_over_time(trends: Trends, solution: Solution, periods: Periods) -> Iterator[EffectOverTime]:
    """Yield each line's estimate in each of its periods: the mean of its scaled Schoenfeld residuals there."""
    estimates = estimated(solution)
    changed = references(solution)
    places = _tested_places(solution, periods)
    depth_of = dict(zip(solution.terms.schema.design.model_terms, periods.depths, strict=True))
    at_depth = {}
    for depth in set(filter(None, periods.depths)):
        free = [place for term in places if (depth_of[term] or 0) >= depth for place in places[term]]
        at_depth[depth] = _shifts(trends, solution, periods, depth, free)

    for line, contrast, value, error in zip(
        estimates.lines, estimates.contrasts, estimates.values, estimates.errors, strict=True
    ):
        if not (error and depth_of[line.term]):
            continue
        shown = []
        for start, end, share, shift in zip(*at_depth[depth_of[line.term] or 0], strict=True):
            estimate = float(value + contrast @ shift)
            margin = float(Z_95 * error / np.sqrt(share))
            shown.append(PeriodEffect(float(start), float(end), estimate, estimate - margin, estimate + margin))
        if len(shown) > 1:
            yield EffectOverTime(line.name, changed.get(line.column, line.reference), float(value), shown)


class _Shifts(NamedTuple):
    """The periods of one depth that have events."""

    starts: np.ndarray
    ends: np.ndarray
    shares: np.ndarray  # of the events
    shifts: np.ndarray  # (periods, fitted columns): how far each coefficient lies from the constant one


def _shifts(trends: Trends, solution: Solution, periods: Periods, depth: int, free: list[int]) -> _Shifts:
    """Take one Newton step in each period, for the `free` coefficients. Its information goes by its share of events."""
    n_joined = 2 ** (deepest(periods.cuts) - depth)
    firsts = np.arange(0, len(trends.period_weights), n_joined)
    shares = np.add.reduceat(trends.period_weights, firsts) / trends.period_weights.sum()
    has_events = shares > 0
    shares = shares[has_events]
    scores = np.add.reduceat(trends.period_scores, firsts)[has_events][:, solution.columns]
    mean_scores = scores / shares[:, None] - trends.score[solution.columns]

    # The inverse of the free coefficients' information is their covariance given the others.
    held = sorted(set(range(len(solution.columns))) - set(free))
    covariance = solution.by_model
    on_held = covariance[np.ix_(free, held)] @ np.linalg.pinv(covariance[np.ix_(held, held)], hermitian=True)
    inverse = covariance[np.ix_(free, free)] - on_held @ covariance[np.ix_(held, free)]
    shifts = np.zeros(mean_scores.shape)
    shifts[:, free] = mean_scores[:, free] @ inverse
    edges = periods.edges[::n_joined]
    return _Shifts(edges[:-1][has_events], edges[1:][has_events], shares, shifts)
