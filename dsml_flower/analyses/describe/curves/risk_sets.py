"""A site's risk sets by group, and the sums of the log-rank test over them (Mantel, 1966).

A *moment* is a distinct time of an event in one stratum. No risk set spans two sites, so no time need leave.
"""

from collections.abc import Iterator
from typing import NamedTuple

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

    def log_rank_sums(self, copies: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return each group's events less those expected, and the hypergeometric covariance of that.

        Each row counts as often as its whole number of `copies`, or else once.
        """
        if copies is None:
            copies = np.ones(len(self._groups))
        excess = np.bincount(self._groups[self._is_event], copies[self._is_event], self._n_groups).astype(float)
        covariance = np.zeros((self._n_groups, self._n_groups))
        all_events = self._events_by_moment(copies)
        for moments, at_risk in self._weights_at_risk(copies):
            events = all_events[moments]
            n_at_risk = at_risk.sum(axis=0)
            shares = at_risk / n_at_risk
            excess -= shares @ events
            covariance -= (shares * events * (n_at_risk - events) / np.maximum(n_at_risk - 1, 1)) @ shares.T
        # Each line adds up to 0. A diagonal that is found from this is exactly 0 for a group that meets no other.
        np.fill_diagonal(covariance, 0)
        np.fill_diagonal(covariance, -covariance.sum(axis=1))
        return excess, covariance

    def robust_sums(self, weights: np.ndarray, patients: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return each group's weighted events less those expected, and the sandwich covariance of that.

        They make the robust score test of a weighted Cox model with Breslow's ties (Lin and Wei, 1989; Binder, 1992).
        """
        blocks = [at_risk for _, at_risk in self._weights_at_risk(weights)]
        at_risk = np.hstack([np.empty((self._n_groups, 0)), *blocks]).T
        all_at_risk = at_risk.sum(axis=1, keepdims=True)
        shares = at_risk / all_at_risk
        hazards = self._events_by_moment(weights)[:, None] / all_at_risk

        def while_at_risk(by_moment: np.ndarray) -> np.ndarray:
            running = np.vstack([np.zeros((1, by_moment.shape[1])), np.cumsum(by_moment, axis=0)])
            return running[self._end] - running[self._first]

        is_member = self._groups[:, None] == np.arange(self._n_groups)
        residuals = while_at_risk(hazards * shares) - is_member * while_at_risk(hazards)
        residuals[self._is_event] += is_member[self._is_event] - shares[self._end[self._is_event] - 1]
        residuals *= np.where(self._groups >= 0, weights, 0)[:, None]
        meets = self.log_rank_sums()[1].diagonal() > 0
        residuals[:, ~meets] = 0  # They would be rounding errors.
        if patients is not None:
            residuals = np.column_stack([np.bincount(patients, column) for column in residuals.T])
        return residuals.sum(axis=0), residuals.T @ residuals

    def _events_by_moment(self, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self._end[self._is_event] - 1, weights[self._is_event], self._n_moments)

    def _weights_at_risk(self, weights: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield a block of moments, and each group's weight at risk at them."""
        members = [self._groups == group for group in range(self._n_groups)]
        entries = [_Running.of(self._first[rows], weights[rows]) for rows in members]
        exits = [_Running.of(self._end[rows], weights[rows]) for rows in members]
        for start in range(0, self._n_moments, _MOMENTS_PER_BLOCK):
            checkpoint()
            moments = np.arange(start, min(start + _MOMENTS_PER_BLOCK, self._n_moments))
            yield moments, np.array([_between(*pair, moments) for pair in zip(entries, exits, strict=True)])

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


class _Running(NamedTuple):
    """Some rows' moments in order, and the running sum of their weights, from 0."""

    moments: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, moments: np.ndarray, weights: np.ndarray) -> "_Running":
        order = np.argsort(moments, kind="stable")
        return cls(moments[order], np.append(0, np.cumsum(weights[order])))


def _between(entries: _Running, exits: _Running, moments: np.ndarray) -> np.ndarray:
    """Return the weight that has entered and not left at each moment. It is exactly 0 where no row has."""
    entered = np.searchsorted(entries.moments, moments, "right")
    left = np.searchsorted(exits.moments, moments, "right")
    return np.where(entered > left, entries.weights[entered] - exits.weights[left], 0)
