"""Survival curves move only in steps of several patients, on a grid that no request can shift.

The rule coarsens the counts of events, competing events, censored times and entries. Every figure of a curve is
then worked out from those counts alone, so none can show more than they do. The one exception is a cumulative
incidence, which `incidence_at_steps` explains.

A *step* is a number of rows that is sure to hold min-group-rows patients. A curve is drawn beside Table 1, which may
state a group's rows and events only as ranges. The curve's totals are then the low ends of those ranges, so that it
tells no more than the table.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.covering import Ranges
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Rule

_FEWEST_INTERVALS = 4
_FEWEST_DECIMALS = 3  # of an incidence
_LOOSEST_SHARE = 0.1  # A stated range may be this share of its low end wide, or two steps if that is more.


class Times(NamedTuple):
    """A group's counts by bins of time. The last bin is of all later times."""

    events: np.ndarray
    censored: np.ndarray
    competing: np.ndarray
    entries: np.ndarray  # Without entry times, all are in the first bin.

    @property
    def n_rows(self) -> float:
        return self.events.sum() + self.censored.sum() + self.competing.sum()


class Stated(NamedTuple):
    """What Table 1 says of the rows behind each group's curve, and of their events."""

    rows: Ranges
    events: Ranges
    competing: Ranges

    def at(self, groups: Sequence[int]) -> "Stated":
        return Stated(*(counts.at(groups) for counts in self))


class WholeSteps(Rule):
    setting = "min-group-rows"
    promise = "A survival curve and its numbers at risk move only by this many patients at once, and at round times."

    def applies(self, policy: Policy) -> bool:
        return policy.min_group_rows > 1

    def intervals(self, events: float, policy: Policy) -> float:
        """Return the most intervals into which a grid may divide the follow-up: about a step of events in each."""
        return max(events / policy.min_group_rows, _FEWEST_INTERVALS)

    def step(self, rows_of_a_patient: np.ndarray, policy: Policy) -> int:
        """Return how many rows are sure to belong to enough patients, given the most that one has in each group."""
        return policy.min_group_rows * int(rows_of_a_patient.max(initial=1)) if self.applies(policy) else 1

    def may_have_curves(self, stated: Stated, step: int) -> np.ndarray:
        """Return whether each group may have a curve. It ends on the table's counts, so these must be nearly exact."""
        allowed = (stated.events.low >= step) | (stated.events.high == 0)
        for counts in stated:
            allowed &= counts.high - counts.low <= np.maximum(2 * step, _LOOSEST_SHARE * counts.low)
        return allowed & (stated.rows.low >= step)

    def has_all_events(self, stated: Stated, step: int) -> np.ndarray:
        """Return whether each curve has all its group's events, to within a step.

        A curve ends at the low end of the range that Table 1 states, so it can lack as many as that range is wide.
        """
        return stated.events.high - stated.events.low < step

    def may_tell_total(self, counted: float, stated: float, step: int) -> bool:
        """Return whether a curve's true total may stand beside the one that Table 1 states."""
        return step == 1 or _as_stated(counted, stated, step) == counted

    def rows_beyond(self, shown: Times, counted: float, stated: float, step: int) -> float:
        """Return how many of a group's `counted` rows may be said to lie in no bin of its curve."""
        beyond = _as_stated(counted, stated, step) - shown.n_rows
        return beyond if beyond >= step else 0

    def coarsened(self, groups: Sequence[Times], stated: Stated, step: int) -> list[Times]:
        """Return each group's counts, moved between bins so that each is 0 or a whole step."""
        if step == 1:
            return list(groups)
        coarse = []
        for index, group in enumerate(groups):
            all_events = _as_stated(group.events.sum(), stated.events.low[index], step)
            all_competing = _as_stated(group.competing.sum(), stated.competing.low[index], step)
            all_rows = _as_stated(group.n_rows, stated.rows.low[index], step)
            events = _in_steps(group.events, all_events, step)
            competing = _in_steps(group.competing, all_competing, step)
            # Competing events that are too few for a step count as censored.
            censored = _in_steps(group.censored, all_rows - all_events - competing.sum(), step)
            entries = _in_steps(group.entries, events.sum() + competing.sum() + censored.sum(), step)
            coarse.append(Times(events, censored, competing, entries))
        return coarse

    def whole(self, at_risk: np.ndarray, step: int) -> np.ndarray:
        """Return numbers at risk in whole steps. With late entry, those in less those out can be any number."""
        return step * np.round(at_risk / step)

    def incidence_at_steps(
        self, events_shown: np.ndarray, events: np.ndarray, incidence: np.ndarray, n_rows: float
    ) -> np.ndarray:
        """Return the incidence that the true curve had when its running `events` reached each of the rounded counts.

        So it too moves only by whole steps of events, but each event has its true weight. A weight depends on how many
        were censored before it, so the last digits are taken off: those below about one patient's share.
        """
        decimals = max(math.ceil(math.log10(max(n_rows, 1))), _FEWEST_DECIMALS)
        return np.round(np.interp(events_shown, events, incidence), decimals)

    def miscount(self, events_so_far: np.ndarray, all_events: float, step: int) -> np.ndarray:
        """Return by how much each of a curve's running counts of events can be off, which is half its step.

        The last step is longer than the others, since it also takes the remainder.
        """
        if step == 1:
            return np.zeros(len(events_so_far))
        last_step = step + all_events % step
        return np.where(events_so_far >= all_events - last_step, last_step, step) / 2


WHOLE_STEPS = WholeSteps()


def _as_stated(counted: float, stated: float, step: int) -> float:
    """Return a curve's total: the one that Table 1 states, unless the `counted` one is a step or more below it.

    A curve lacks the rows without a time or a status, and the table does not say whose times are missing. If the two
    totals differed by less than a step, the difference would count a few patients. A larger difference may show.
    """
    return stated if counted > stated - step else counted


def _in_steps(counts: np.ndarray, total: float, step: int) -> np.ndarray:
    """Return the counts by bin, changed so that each is 0 or whole steps, and so that they add up to `total`.

    The running count goes to the nearest multiple of the step, and what is left over joins the last step. No count on
    the way is exact. Otherwise two curves of nearly the same patients, such as all and the complete cases, or all and
    one group, would show between which times a few of the others had their events.
    """
    if total < step:
        return np.zeros(len(counts))
    allowed = np.append(np.arange(0, total - step + 1, step), total)
    # A stated total can lie above the true one. A curve that never got there would show by how much.
    halfway = np.minimum((allowed[:-1] + allowed[1:]) / 2, counts.sum() - 0.5)
    nearest = np.searchsorted(halfway, np.cumsum(counts[:-1]))
    return np.diff(allowed[nearest], prepend=0, append=total)
