"""Survival curves move only in steps of several patients, on a grid that no request can shift.

The rule coarsens the counts of events and of censored times. Every figure of a curve is then worked out from those
counts alone, so none can show more than they do.
"""

import math
from bisect import bisect
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.covering import Ranges
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Rule

_FEWEST_INTERVALS = 4
_STRIDES = (4, 2, 1)  # every fourth time of the grid is the first to be given exactly, as a table shows those
_LOOSEST_SHARE = 0.1  # of a count, by which a curve may fall short of it


class Times(NamedTuple):
    """A group's counts by bins of time. The last bin is of all later times."""

    events: np.ndarray
    censored: np.ndarray


class Stated(NamedTuple):
    """What Table 1 says of the rows behind each group's curve, and of their events."""

    rows: Ranges
    events: Ranges


class WholeSteps(Rule):
    setting = "min-group-rows"
    promise = "A survival curve and its numbers at risk move only by this many patients at once, and at round times."

    def applies(self, policy: Policy) -> bool:
        return policy.min_group_rows > 1

    def intervals(self, events: float, policy: Policy) -> float:
        """The most into which a grid may divide the follow-up, so that each holds about a step of events."""
        return max(events / policy.min_group_rows, _FEWEST_INTERVALS)

    def step(self, rows_of_a_patient: np.ndarray, policy: Policy) -> int:
        """So many rows are sure to belong to enough patients, given the most that one has in each group."""
        return policy.min_group_rows * int(rows_of_a_patient.max(initial=1)) if self.applies(policy) else 1

    def may_have_curves(self, stated: Stated, step: int) -> np.ndarray:
        """A curve ends on the counts that the table states, so these must be near the true ones."""
        allowed = (stated.events.low >= step) | (stated.events.high == 0)
        for counts in stated:
            allowed &= counts.high - counts.low <= np.maximum(2 * step, _LOOSEST_SHARE * counts.low)
        return allowed & (stated.rows.low >= step)

    def has_all_events(self, stated: Stated, step: int) -> np.ndarray:
        """But for less than a step. A curve has no more than the fewest that the table allows."""
        return stated.events.high - stated.events.low < step

    def coarsened(self, groups: Sequence[Times], stated: Stated, step: int, are_all_rows: bool) -> list[Times]:
        """Counts of which each is 0 or a whole step. `are_all_rows` is whether the groups leave nobody out."""
        if step == 1 or not groups:
            return list(groups)
        events = np.array([group.events for group in groups])
        censored = np.array([group.censored for group in groups])
        all_events = _as_stated(events.sum(axis=1), stated.events.low, step)
        all_rows = _as_stated(events.sum(axis=1) + censored.sum(axis=1), stated.rows.low, step)
        all_censored = np.maximum(all_rows - all_events, 0)

        bins_to_a_time = math.ceil(censored.shape[1] / events.shape[1])
        finer_strides = [stride * bins_to_a_time for stride in _STRIDES] + [1]
        events = _in_steps(events, all_events, step, _STRIDES if are_all_rows else ())
        censored = _in_steps(censored, all_censored, step, finer_strides if are_all_rows else ())
        return [Times(*counts) for counts in zip(events, censored, strict=True)]


WHOLE_STEPS = WholeSteps()


def _as_stated(counted: np.ndarray, stated: np.ndarray, step: int) -> np.ndarray:
    """A curve's total is the table's, unless a whole step of rows is left out of it."""
    return np.where(counted > stated - step, stated, counted)


def _in_steps(counts: np.ndarray, totals: np.ndarray, step: int, strides: Sequence[int]) -> np.ndarray:
    """Each group's running count goes to the nearest value that it may take.

    It is exact only where every group's is, and that of all patients too. Otherwise the overall curve less some
    groups' curves would give the few patients of another.
    """
    running = np.cumsum(counts[:, :-1], axis=1)
    candidates = [at for stride in strides for at in range(stride - 1, running.shape[1], stride)]
    overall = _cuts(running.sum(axis=0, keepdims=True), totals.sum(keepdims=True), candidates, step)
    cuts = sorted(_cuts(running, totals, overall, step))

    coarse = np.zeros(counts.shape)
    for group, total in enumerate(totals):
        if total < step:
            continue
        exact = [0, *running[group, cuts], total]
        between = [np.arange(start, end - step + 1, step) for start, end in pairwise(exact)]
        allowed = np.concatenate([*between, [total]])
        # A stated total can lie above the true one. A curve that never got there would show by how much.
        halfway = np.minimum((allowed[:-1] + allowed[1:]) / 2, counts[group].sum() - 0.5)
        nearest = np.searchsorted(halfway, running[group])
        coarse[group] = np.diff(allowed[nearest], prepend=0, append=total)
    return coarse


def _cuts(running: np.ndarray, totals: np.ndarray, candidates: Sequence[int], step: int) -> list[int]:
    """Those of the candidates, in their order, that leave a whole step on either side in every group."""
    padded = np.column_stack([np.zeros(len(totals)), running, totals])
    taken = [0, padded.shape[1] - 1]
    cuts = []
    for candidate in candidates:
        place = bisect(taken, candidate + 1)
        before, here, after = padded[:, [taken[place - 1], candidate + 1, taken[place]]].T
        if np.all(here - before >= step) and np.all(after - here >= step):
            taken.insert(place, candidate + 1)
            cuts.append(candidate)
    return cuts
