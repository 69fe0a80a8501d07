"""For what share of each step a site's rows are at risk, in one stratum. messages.py has the words.

Nothing here is shaped (rows, steps): a row is at risk from one position to another, and sums follow by running totals.
"""

from typing import NamedTuple

import numpy as np

from dsml_flower.families.likelihoods.spells import COMPETING, EVENT, Spells
from dsml_flower.families.likelihoods.subdistribution import observation_curve
from dsml_flower.methods.regression.hazards.clock import Clock, Flow
from dsml_flower.models.time_steps import Position


class _Spans(NamedTuple):
    """Stretches of time in which some rows are at risk, with the weight `factors` x the step's `levels`."""

    rows: np.ndarray
    first: Position
    last: Position
    factors: np.ndarray
    levels: np.ndarray

    def sums(self, risks: np.ndarray) -> np.ndarray:
        amounts = risks[self.rows] * self.factors
        return self.levels * (self._up_to(self.last, amounts) - self._up_to(self.first, amounts))

    def hazards(self, by_step: np.ndarray) -> np.ndarray:
        by_step = by_step * self.levels
        return self.factors * (self.last.running_total(by_step) - self.first.running_total(by_step))

    def _up_to(self, position: Position, amounts: np.ndarray) -> np.ndarray:
        """Return each step's sum of the amounts, each times the share of that step which lies before its position."""
        n_steps = len(self.levels)
        in_step = np.bincount(position.step, amounts, n_steps)
        in_later_steps = np.append(np.cumsum(in_step[::-1])[::-1][1:], 0)
        return in_later_steps + np.bincount(position.step, amounts * position.share, n_steps)


class Shares(NamedTuple):
    spans: list[_Spans]
    events: np.ndarray  # The rows that end in the event,
    event_steps: np.ndarray  # their steps,
    tied_shares: np.ndarray  # and what the closing sum lacks of each, which is 0 outside a tied step.
    is_blurred: np.ndarray

    def sums(self, risks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each step's opening and closing sum."""
        opening = np.sum([spans.sums(risks) for spans in self.spans], axis=0)
        closing = opening - np.bincount(self.event_steps, risks[self.events] * self.tied_shares, len(opening))
        return opening, np.where(self.is_blurred, np.append(opening[1:], 0), closing)

    def flow(self, weights: np.ndarray, risks: np.ndarray) -> Flow:
        n_steps = len(self.is_blurred)
        events, event_risks = (np.bincount(self.event_steps, of[self.events], n_steps) for of in (weights, risks))
        return Flow(events, event_risks, self.sums(risks)[0])

    def lingering(self, risks: np.ndarray) -> np.ndarray:
        """Return the part of each opening sum that is of rows after their competing events."""
        return sum((spans.sums(risks) for spans in self.spans[1:]), np.zeros(len(self.is_blurred)))

    def hazards(self, opening: np.ndarray, closing: np.ndarray) -> np.ndarray:
        """Return each row's cumulative hazard, given each step's hazards for an opening and a closing share of 1."""
        passed_on = np.append(0, (closing * self.is_blurred)[:-1])
        closing = np.where(self.is_blurred, 0, closing)
        hazards = np.zeros(len(self.spans[0].rows))
        for spans in self.spans:
            hazards[spans.rows] += spans.hazards(opening + closing + passed_on)
        hazards[self.events] -= self.tied_shares * closing[self.event_steps]
        return hazards


def shares_of(
    spells: Spells, clock: Clock, is_tied: np.ndarray, is_blurred: np.ndarray, copies: np.ndarray | None
) -> Shares:
    """Return the shares. With `copies`, the rows' frequency weights, a competing event leaves its row at risk."""
    first = clock.locate(spells.entry)
    last = clock.locate(spells.exit)
    events = np.flatnonzero(spells.status == EVENT)
    event_steps = last.step[events]
    entry_shares = np.where(first.step[events] == event_steps, first.share[events], 0)
    is_at_a_tie = is_tied[event_steps]
    last.share[events] = np.where(is_at_a_tie, 1, np.maximum(clock.shares_at_events(spells.exit[events]), entry_shares))
    n_rows = len(spells.exit)
    spans = [_Spans(np.arange(n_rows), first, last, np.ones(n_rows), np.ones(len(is_tied)))]
    if copies is not None and (spells.status == COMPETING).any():
        spans.append(_after_competing_events(spells, clock, copies))
    return Shares(spans, events, event_steps, np.where(is_at_a_tie, 1 - entry_shares, 0), is_blurred)


def _after_competing_events(spells: Spells, clock: Clock, copies: np.ndarray) -> _Spans:
    """Return the spans in which Fine and Gray keep rows at risk, with the chance of still being observed as weight.

    That chance changes within a step. So these positions are shares of the step's integral of it, and not of its time.
    """
    observed = observation_curve(spells, copies)
    stratum = spells.stratum[0]
    steps = clock.steps
    times = np.union1d(observed.moments.times, np.append(steps.starts, steps.ends))
    levels, stretches = observed.before(np.full(len(times), stratum), times)
    positions = clock.locate(times)
    passed = positions.step + positions.share
    integrals = np.cumsum(levels * np.diff(passed, prepend=0))
    at_edges = np.interp(np.arange(len(steps.ends) + 1), np.append(0, passed), np.append(0, integrals))
    by_step = np.diff(at_edges)

    def position_at(indices: np.ndarray) -> Position:
        step = positions.step[indices]
        return Position(step, (integrals[indices] - at_edges[step]) / by_step[step])

    rows = np.flatnonzero(spells.status == COMPETING)
    exits = np.searchsorted(times, spells.exit[rows])
    last_observed = np.searchsorted(stretches, stretches[exits], "right") - 1
    return _Spans(rows, position_at(exits), position_at(last_observed), 1 / levels[exits], by_step)
