"""The risk that is observed by a time comes only from running counts that move in whole steps.

A *step* is min-group-rows patients. The counts are on a grid of round times, and in groups of predicted risk. Neither
depends on the times that a study asks for, so a neighbouring time is worked out from the same rounded counts. No
running count is exact, not even the last, so all patients less some groups leaves no count of a few.
"""

import numpy as np

from dsml_flower.disclosure.curve_steps import WHOLE_STEPS
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Rule
from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.disclosure.steps import even_steps, nearest_step

_FEWEST_EVENTS_IN_A_GROUP = 20
_STEPS_IN_A_GROUP = 4
_USUAL_INTERVALS = 20
_STEPS_IN_AN_INTERVAL = 4  # of a grid that has more than the usual intervals


class RoundedRisks(Rule):
    setting = "min-group-rows"
    promise = (
        "The risk that is observed by a time, in all or in a group, comes from counts that move only by this many "
        "patients at once, and at round times that no study chooses."
    )

    def applies(self, policy: Policy) -> bool:
        return policy.min_group_rows > 1

    def rounded(self, counts: np.ndarray, policy: Policy) -> np.ndarray:
        """Return counts by bins of time, on the last axis, with each running count moved to the nearest whole step."""
        step = policy.min_group_rows
        running = step * np.round(np.cumsum(counts, axis=-1) / step)
        return np.diff(running, axis=-1, prepend=0)

    def variance(self, policy: Policy) -> float:
        """Return the variance of the error that `rounded` leaves in a running count."""
        return (policy.min_group_rows**2 - 1) / 12

    def groups_of(self, risks: np.ndarray, edges: np.ndarray, policy: Policy) -> np.ndarray:
        """Return each row's group. Groups start at the `edges`, or at the nearest whole step of the ranked rows."""
        order = np.argsort(risks, kind="stable")
        starts = np.searchsorted(risks[order], edges)
        if self.applies(policy):
            steps = even_steps(len(risks), policy.min_group_rows)
            starts = np.array([nearest_step(start, steps) for start in starts], int)
        groups = np.empty(len(risks), int)
        groups[order] = np.searchsorted(starts, np.arange(len(risks)), "right")
        return groups

    def intervals(self, events: float, policy: Policy) -> float:
        """Return about how many intervals the grid may have. Groups share out their events, so they are kept long."""
        for_one_curve = WHOLE_STEPS.intervals(events, policy)
        return max(min(for_one_curve, _USUAL_INTERVALS), for_one_curve / _STEPS_IN_AN_INTERVAL)

    def events_in_a_group(self, policy: Policy, rounding_sites: int) -> int:
        """Return the events that a group must be expected to have. Each site that rounds its own part needs as many."""
        return max(_FEWEST_EVENTS_IN_A_GROUP, _STEPS_IN_A_GROUP * policy.min_group_rows) * max(rounding_sites, 1)

    def has_enough_events(self, events: float, policy: Policy) -> bool:
        return events > 0 and not is_few(np.array(events), policy.min_group_rows)

    def are_followed(self, at_risk: np.ndarray, policy: Policy) -> np.ndarray:
        """Return whether each number at risk is sure to be somebody. Less than a step may be left by rounding alone."""
        return at_risk >= policy.min_group_rows


ROUNDED_RISKS = RoundedRisks()
