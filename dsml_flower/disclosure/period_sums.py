"""A term's sums over time are taken only where each of its cells has the events of enough patients.

A *cell* is a set of rows that the term's columns can single out, such as a level. The test of proportional hazards
weights each event by its time, so the sum over a level with one event would give that time away. Likewise, a level's
sum over a period would count its few events there.

At *depth* 0 the follow-up is one period, and each further depth halves the periods of the one before.
"""

from collections.abc import Sequence

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal
from dsml_flower.disclosure.small_counts import is_few


class EnoughEventsInCells(Limit[np.ndarray]):
    """The evidence flags the sums that were asked for and must be withheld.

    The coordinator asks for the counts first, and so meets no refusal.
    """

    setting = "min-group-rows"
    promise = "A term is tested or shown over time only if each level has this many events in a period, or none."

    def judge(self, evidence: np.ndarray, policy: Policy) -> Refusal | None:
        if not evidence.any():
            return None
        return self.refusal(policy, "in a period of time, a level has the events of fewer patients.")

    def withheld(self, by_term: Sequence[Sequence[np.ndarray]], min_cell: int) -> np.ndarray:
        """Flag the terms (lines) that may have no sums at each depth (columns).

        `by_term` has, for each term and depth, the patients with an event in each period and cell.
        """
        has_few = [[is_few(patients, min_cell).any() for patients in by_depth] for by_depth in by_term]
        return np.logical_or.accumulate(has_few, axis=1)


ENOUGH_EVENTS_IN_CELLS = EnoughEventsInCells()
