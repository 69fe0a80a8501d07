"""A site's risk sets by group, and the sums of the log-rank test over them (Mantel, 1966).

A *moment* is a distinct time of an event in one stratum. No risk set spans two sites, so no time need leave.
"""

from collections.abc import Iterator

import numpy as np

from dsml_flower.disclosure.log_rank import Meetings
from dsml_flower.families.likelihoods.spells import EVENT, Moments, Spells
from dsml_flower.support.cores import checkpoint
from dsml_flower.tables.table import Table

_MOMENTS_PER_BLOCK = 20_000


class GroupsAtRisk:
    """`groups` has each row's group, numbered from 0, or -1 for a row that is left out."""

    def __init__(self, spells: Spells, groups: np.ndarray, n_groups: int) -> None:
        self._groups = groups
        self._n_groups = n_groups
        self._is_event = (spells.status == EVENT) & (groups >= 0)
        moments = Moments.among(spells.stratum[self._is_event], spells.exit[self._is_event])
        self._n_moments = len(moments.times)
        # A row is at risk from the moment `first`, and up to but not at the moment `end`.
        self._first = moments.count_up_to(spells.stratum, spells.entry)
        self._end = moments.count_up_to(spells.stratum, spells.exit)

    def log_rank_sums(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each group's events less those expected, and the hypergeometric covariance of that."""
        excess = np.bincount(self._groups[self._is_event], minlength=self._n_groups).astype(float)
        covariance = np.zeros((self._n_groups, self._n_groups))
        all_events = np.bincount(self._end[self._is_event] - 1, minlength=self._n_moments)
        for moments, at_risk in self._numbers_at_risk():
            events = all_events[moments]
            n_at_risk = at_risk.sum(axis=0)
            shares = at_risk / n_at_risk
            excess -= shares @ events
            covariance -= (shares * events * (n_at_risk - events) / np.maximum(n_at_risk - 1, 1)) @ shares.T
        # Each line adds up to 0. A diagonal that is found from this is exactly 0 for a group that meets no other.
        np.fill_diagonal(covariance, 0)
        np.fill_diagonal(covariance, -covariance.sum(axis=1))
        return excess, covariance

    def _numbers_at_risk(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield a block of moments, and each group's number at risk at them."""
        members = [self._groups == group for group in range(self._n_groups)]
        bounds = [(np.sort(self._first[rows]), np.sort(self._end[rows])) for rows in members]
        for start in range(0, self._n_moments, _MOMENTS_PER_BLOCK):
            checkpoint()
            moments = np.arange(start, min(start + _MOMENTS_PER_BLOCK, self._n_moments))
            entered = np.array([np.searchsorted(first, moments, "right") for first, _ in bounds])
            left = np.array([np.searchsorted(end, moments, "right") for _, end in bounds])
            yield moments, entered - left

    def meetings(self, table: Table) -> Meetings:
        """Count the patients by whom the groups meet. `table` has the same rows, and knows their patients."""
        meetings = Meetings(*np.zeros((2, self._n_groups, self._n_groups)))
        n_groups_present = np.zeros(self._n_moments, int)
        for group in range(self._n_groups):
            checkpoint()
            is_present = self._is_at_risk(group)
            n_groups_present += is_present
            meetings.events[:, group], meetings.at_risk[:, group] = self._patients_at(is_present, table)
        events, at_risk = self._patients_at(n_groups_present > 1, table)
        np.fill_diagonal(meetings.events, events)
        np.fill_diagonal(meetings.at_risk, at_risk)
        return meetings

    def _is_at_risk(self, group: int) -> np.ndarray:
        """Return whether the group has anyone at risk at each moment."""
        rows = self._groups == group
        entering = np.bincount(self._first[rows], minlength=self._n_moments + 1)
        leaving = np.bincount(self._end[rows], minlength=self._n_moments + 1)
        return np.cumsum(entering - leaving)[:-1] > 0

    def _patients_at(self, is_chosen: np.ndarray, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Count each group's patients who have an event at one of the chosen moments, and those at risk at one."""
        chosen_before = np.append(0, np.cumsum(is_chosen))
        has_event = self._is_event & (chosen_before[self._end] > chosen_before[self._end - 1])
        is_at_risk = chosen_before[self._end] > chosen_before[self._first]
        return (
            table.patients_by(np.where(has_event, self._groups, -1), self._n_groups),
            table.patients_by(np.where(is_at_risk, self._groups, -1), self._n_groups),
        )
