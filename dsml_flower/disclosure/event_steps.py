"""A survival model's sums over time are taken only in steps that each hold the events of several patients.

Time is first divided into *bins* at round points. A *cut* is the number of bins before a point, and a step is the bins
between two cuts. Patients are counted in fractions: one with three events adds a third to the bin of each.
"""

from bisect import bisect_left
from collections.abc import Iterable

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal
from dsml_flower.disclosure.steps import ROUNDING_NOISE

_FEWEST_TO_DIVIDE = 2  # Without a policy too, the search for a grid does not close in on a single event.
_MOST_PIECES = 20
_PIECES_WITHOUT_A_POLICY = 40
_MAX_SMOOTH_SUMS = 8
_MAX_SMOOTH_SUMS_WITHOUT_A_POLICY = 32
_FEW_TOTALS = 128  # Without a policy, so few have a sum each, since the means of small risk sets are not smooth.
_STORED_DIGITS = 3
_MOST_OVERHANG = 1.0  # of a last step past the horizon, as a share of its part before
_TOLD_DIGITS = 2


class EnoughEvents(Limit[np.ndarray]):
    """The evidence is the patients who have an event in each step."""

    setting = "min-group-rows"
    promise = "A baseline hazard rises only in steps between round times, each with the events of this many patients."

    def judge(self, evidence: np.ndarray, policy: Policy) -> Refusal | None:
        if not self.is_few(evidence, policy.min_group_rows).any():
            return None
        return self.refusal(policy, "a step of the grid of times holds the events of fewer patients.")

    def is_enough(self, patients: np.ndarray, min_cell: int) -> np.ndarray:
        return patients >= min_cell - ROUNDING_NOISE

    def is_few(self, patients: np.ndarray, min_cell: int) -> np.ndarray:
        return (patients > ROUNDING_NOISE) & ~self.is_enough(patients, min_cell)

    def cuts(
        self, events: np.ndarray, preferred: Iterable[int], may_bound_a_gap: np.ndarray, min_cell: int
    ) -> list[int]:
        """Return cuts, from the first bin to the last, that leave no step with the events of a few patients.

        events: the patients in each bin, with a row for each set of patients whose sums will be known.
        preferred: the cuts that may be made, the most wanted first.
        may_bound_a_gap: for each cut, whether it may part events from a stretch that has none. If every cut could,
            steps would shrink until they began and ended at one patient's time.
        """
        before = np.column_stack([np.zeros(len(events)), np.cumsum(events, axis=1)])
        cuts = [0, events.shape[1]]
        for cut in preferred:
            place = bisect_left(cuts, cut)
            sides = np.diff(before[:, [cuts[place - 1], cut, cuts[place]]], axis=1)
            bounds_a_gap = np.count_nonzero(sides[0] > ROUNDING_NOISE) == 1
            if not self.is_few(sides, min_cell).any() and (may_bound_a_gap[cut] or not bounds_a_gap):
                cuts.insert(place, cut)
        return cuts

    def pieces(self, events: np.ndarray, wanted_in_a_bin: float, min_cell: int, is_first_division: bool) -> np.ndarray:
        """Return into how many pieces each bin may be divided. The next counts are then about a step's each."""
        if min_cell == 1 and is_first_division:
            return np.where(events > ROUNDING_NOISE, _PIECES_WITHOUT_A_POLICY, 1)
        in_a_piece = wanted_in_a_bin if min_cell == 1 else max(min_cell, wanted_in_a_bin)
        pieces = np.clip(np.floor(events / max(in_a_piece, ROUNDING_NOISE) + ROUNDING_NOISE), 1, _MOST_PIECES)
        return np.where(self.is_enough(events, _FEWEST_TO_DIVIDE), pieces, 1)

    def is_crowded(self, events: np.ndarray, min_cell: int) -> np.ndarray:
        """Return whether each bin has the events of two steps, and so would have been divided if it could be."""
        return self.is_enough(events, 2 * min_cell) | (min_cell == 1)

    def last_followed(self, leaving: np.ndarray, min_cell: int) -> int:
        """Return the last bin that enough patients reach, given those whose follow-up ends in each; or -1."""
        reaching = np.cumsum(leaving[::-1])[::-1]
        return int(np.count_nonzero(self.is_enough(reaching, min_cell))) - 1

    def ends_in_reach(self, starts: np.ndarray, ends: np.ndarray, horizons: np.ndarray, min_cell: int) -> np.ndarray:
        """Return the steps' ends, with none far past the last time that enough patients reach.

        A step's hazard is its events over its time at risk. Most of a long last step's would be one patient's.
        """
        if min_cell == 1:
            return ends
        furthest = horizons + _MOST_OVERHANG * (horizons - starts)
        return np.where(starts < horizons, np.minimum(ends, furthest), ends)

    def in_whole_steps(self, counts: np.ndarray, step: int) -> np.ndarray:
        """Return counts by bin whose running total is rounded down to whole steps."""
        running = np.floor(np.cumsum(counts, axis=-1) / step + ROUNDING_NOISE) * step
        return np.diff(running, prepend=0, axis=-1)

    def rows_in_a_step(self, patients: np.ndarray | None, min_cell: int) -> int:
        """Return how many rows are sure to be of enough patients, given each row's patient."""
        return min_cell if patients is None else min_cell * int(np.bincount(patients).max(initial=1))

    def in_groups(self, times: np.ndarray, event_times: np.ndarray, size: int) -> np.ndarray:
        """Return times of censoring or entry, moved so that none stands alone in a step without events.

        Neighbours go to their mean in groups of `size`. Fewer than that go to the nearest event, or before all times.
        """
        if len(times) >= size:
            groups = np.minimum(np.argsort(np.argsort(times, kind="stable")) // size, len(times) // size - 1)
            return (np.bincount(groups, times) / np.bincount(groups))[groups]
        if not len(event_times):
            return np.full(len(times), -np.inf)
        return event_times[np.abs(times[:, None] - event_times).argmin(axis=1)]

    def steps_to_blur(self, is_tied: np.ndarray, others: np.ndarray, min_cell: int) -> np.ndarray:
        """Flag the steps of tied events that may have no sum over those whom the events leave at risk.

        Less the next step's sum, it would be that of the `others`, who are censored or enter in between. But a step
        whose events are not tied has part of them in its sum, and so hides the others.
        """
        next_is_tied = np.append(is_tied[1:], True)
        return is_tied & next_is_tied & ~self.is_enough(others, min_cell) & (min_cell > 1)

    def smooth_sums(self, n_totals: int, min_cell: int) -> int:
        """Return how many sums of covariates may be asked for, each with its own smooth weights over time.

        With as many as there are totals by step, they could be solved for each step's.
        """
        if min_cell == 1:
            return n_totals if n_totals <= _FEW_TOTALS else _MAX_SMOOTH_SUMS_WITHOUT_A_POLICY
        return min((n_totals + 1) // 2, _MAX_SMOOTH_SUMS)

    def require_smooth(self, n_sums: int, policy: Policy) -> None:
        if policy.min_group_rows > 1 and n_sums > _MAX_SMOOTH_SUMS:
            raise self.refusal(policy, "so many sums over time could be solved for those of a few patients.")

    def as_stored(self, hazards: np.ndarray, min_cell: int) -> np.ndarray:
        """Return the steps' hazards for a model file. In full, their digits could be solved for who was at risk."""
        return hazards if min_cell == 1 else _rounded(hazards, _STORED_DIGITS)

    def as_told_to_sites(self, event_risks: np.ndarray, min_cell: int) -> np.ndarray:
        """Return the summed risks of each step's events. Less a site's own, they can be one other patient's."""
        return event_risks if min_cell == 1 else _rounded(event_risks, _TOLD_DIGITS)


def _rounded(values: np.ndarray, digits: int) -> np.ndarray:
    return np.array([float(f"{value:.{digits}g}") for value in values])


ENOUGH_EVENTS = EnoughEvents()
