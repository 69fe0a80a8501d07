"""A log-rank test compares only groups that enough patients stand behind.

The test is stratified, so an event counts only where groups *meet*: where two have a patient at risk at one site, in
one stratum. A large group can meet the others by a few patients alone, as at a tiny site. Its sums are then theirs.
"""

from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal
from dsml_flower.disclosure.small_counts import is_few


class Meetings(NamedTuple):
    """The patients of each group (line) who meet another (column). The diagonal has those who meet any other."""

    events: np.ndarray  # at their own event
    at_risk: np.ndarray  # at anybody's


class EnoughMeet(Limit[Meetings]):
    """The coordinator asks for the evidence first and leaves out the groups that fail, so it meets no refusal."""

    setting = "min-group-rows"
    promise = "A log-rank test compares a group only if this many of its patients were at risk beside the others."

    def applies(self, policy: Policy) -> bool:
        return policy.min_group_rows > 1

    def judge(self, evidence: Meetings, policy: Policy) -> Refusal | None:
        if not self.withheld(evidence, policy).any():
            return None
        return self.refusal(policy, "fewer patients than that were at risk beside those of another group.")

    def withheld(self, meetings: Meetings, policy: Policy) -> np.ndarray:
        """Flag the groups that the test must go without. The others are then to be counted and judged again."""
        min_cell = policy.min_group_rows
        is_thin = is_few(meetings.events.diagonal(), min_cell) | is_few(meetings.at_risk.diagonal(), min_cell)
        if is_thin.any():
            return is_thin
        # If only a few patients link two sets of groups, one set's sums together are those of the few.
        events = meetings.events + meetings.events.T
        is_ample = (events >= min_cell) & (np.minimum(meetings.at_risk, meetings.at_risk.T) >= min_cell)
        has_thin_link = np.any((events > 0) & ~linked(is_ample))
        return np.full(len(is_thin), has_thin_link)


ENOUGH_MEET = EnoughMeet()


def linked(links: np.ndarray) -> np.ndarray:
    """Return whether a chain of links joins each pair of groups."""
    reached = links | np.eye(len(links), dtype=bool)
    for group in range(len(links)):
        reached |= np.outer(reached[:, group], reached[group])
    return reached
