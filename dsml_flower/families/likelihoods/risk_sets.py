"""Who is at risk at each time of an event, in each stratum of a site, and the terms of Efron's rule for ties.

A row of frequency weight w is w tied copies of it. Under sampling weights a row is one event, and tied events share
their mean weight, as in R's `coxph`.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dsml_flower.families.likelihoods.matrix import DesignMatrix
from dsml_flower.families.likelihoods.spans import Spans, spans_of
from dsml_flower.families.likelihoods.spells import COMPETING, EVENT, Moments, Spells
from dsml_flower.families.likelihoods.subdistribution import observation_curve
from dsml_flower.support.errors import InputError

MAX_EVENTS = 20_000_000  # At one site, counting copies.


class Lingering(NamedTuple):
    """The times after a row's competing event. Its weight at one is that time's level over the row's own."""

    spans: Spans
    level_of_rows: np.ndarray
    level_of_times: np.ndarray


class RiskSets(NamedTuple):
    """A "time" is a distinct time of an event in a stratum. They are numbered by stratum, and within it in order.

    Efron's rule has a term for each event, and takes a share of the event's ties to have left the risk set.
    """

    strata: np.ndarray
    times: np.ndarray
    events: np.ndarray  # For each time, the sum of its events' weights.
    is_event: np.ndarray  # For each row. The time of its event is the last that it spans.
    spans: Spans
    lingering: Lingering | None
    term_time: np.ndarray
    term_share: np.ndarray
    term_weight: np.ndarray
    has_sampling_weights: bool

    def is_ever_at_risk(self) -> np.ndarray:
        at_risk = self.spans.first < self.spans.end
        if self.lingering is not None:
            at_risk |= self.lingering.spans.first < self.lingering.spans.end
        return at_risk

    def total(self, of_rows: np.ndarray) -> np.ndarray:
        """Return each risk set's sum of a number."""
        sums = self.spans.total(of_rows)
        if self.lingering is not None:
            spans, level_of_rows, level_of_times = self.lingering
            sums += level_of_times * spans.total(of_rows / level_of_rows)
        return sums

    def total_row(self, X: DesignMatrix, weights: np.ndarray) -> np.ndarray:
        """Return each risk set's weighted sum of its rows."""
        sums = self.spans.over_rows(partial(_sum_rows, X, weights), X.width)
        if self.lingering is not None:
            spans, level_of_rows, level_of_times = self.lingering
            sums += level_of_times[:, None] * spans.over_rows(partial(_sum_rows, X, weights / level_of_rows), X.width)
        return sums

    def while_at_risk(self, by_time: np.ndarray) -> Callable[[np.ndarray | slice], np.ndarray]:
        """Return a function that gives, for some rows, the sum of `by_time` over the times that each is at risk."""
        while_followed = self.spans.over_times(by_time)
        if self.lingering is None:
            return while_followed
        spans, level_of_rows, level_of_times = self.lingering
        afterwards = spans.over_times((by_time.T * level_of_times).T)
        return lambda rows: while_followed(rows) + (afterwards(rows).T / level_of_rows[rows]).T


def _sum_rows(X: DesignMatrix, weights: np.ndarray, cells: np.ndarray, n_cells: int) -> np.ndarray:
    return X.by_group(cells, weights, n_cells)


def risk_sets(spells: Spells, weights: np.ndarray, has_sampling_weights: bool, keeps_competing: bool) -> RiskSets:
    """Find the risk sets. If they keep a row after its competing event, they are Fine and Gray's."""
    is_event = (spells.status == EVENT) & (spells.entry < spells.exit)
    moments = Moments.among(spells.stratum[is_event], spells.exit[is_event])
    n_times = len(moments.times)
    bounds = moments.bounds_of(spells.stratum)
    has_entries = np.isfinite(spells.entry).any()
    first = moments.count_up_to(spells.stratum, spells.entry) if has_entries else bounds[0]
    end = moments.count_up_to(spells.stratum, spells.exit)
    lingering = None
    if keeps_competing:
        copies = np.ones(len(weights)) if has_sampling_weights else weights
        lingering = _lingering(spells, copies, moments, end)

    event_times = end[is_event] - 1
    events = np.bincount(event_times, weights[is_event], n_times)
    if has_sampling_weights:
        n_ties = np.bincount(event_times, minlength=n_times)
    elif events.sum() > MAX_EVENTS:
        raise InputError(f"its ⟦weights⟧ make more than {MAX_EVENTS:,} events, which is the limit of a Cox model.")
    else:
        n_ties = np.rint(events).astype(np.int64)
    term_time = np.repeat(np.arange(n_times), n_ties)
    first_terms = np.cumsum(n_ties) - n_ties
    n_gone = np.arange(len(term_time)) - first_terms[term_time]
    return RiskSets(
        strata=moments.strata,
        times=moments.times,
        events=events,
        is_event=is_event,
        spans=spans_of(first, end, bounds, n_times),
        lingering=lingering,
        term_time=term_time,
        term_share=n_gone / n_ties[term_time],
        term_weight=(events / n_ties)[term_time],
        has_sampling_weights=has_sampling_weights,
    )


def _lingering(spells: Spells, copies: np.ndarray, moments: Moments, after_exit: np.ndarray) -> Lingering:
    """Return the spans that begin `after_exit`, and last for as long as anyone in the stratum is observed."""
    curve = observation_curve(spells, copies)
    level_of_rows, stretch_of_rows = curve.before(spells.stratum, spells.exit)
    level_of_times, stretch_of_times = curve.before(moments.strata, moments.times)
    end_of_stretch = np.searchsorted(stretch_of_times, stretch_of_rows, "right")
    lingers = (spells.status == COMPETING) & (spells.entry < spells.exit)
    end = np.where(lingers, end_of_stretch, after_exit)
    spans = spans_of(after_exit, end, moments.bounds_of(spells.stratum), len(moments.times))
    return Lingering(spans, level_of_rows, level_of_times)
