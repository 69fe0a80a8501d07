"""No count or mean stands for only a few patients.

Throughout this package, *a few* patients are at least 1 and fewer than the policy's `min_group_rows`. As an argument,
that limit is called `min_cell`.
"""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal
from dsml_flower.support.errors import RunError

Key = TypeVar("Key")


class NoSmallCounts(Limit[np.ndarray]):
    """The evidence is the patients behind each count or mean of a reply, or of a total."""

    setting = "min-group-rows"
    promise = "No count or mean stands for fewer patients than this."

    def judge(self, evidence: np.ndarray, policy: Policy) -> Refusal | None:
        if not is_few(evidence, policy.min_group_rows).any():
            return None
        return self.refusal(policy, "a mean or a count stands for fewer patients. Ask the operator.")

    def require_of_total(self, evidence: np.ndarray, policy: Policy) -> None:
        """Raise at the coordinator if a count over all sites is a few."""
        if not self.allows(evidence, policy):
            raise RunError(f"A count over all sites is below their {policy.stated(self.setting)}.")

    def allows_mean(self, patients: int, min_cell: int) -> bool:
        """Whether a mean of so many patients may be told, or said to be unlike the other sites' means."""
        return patients >= min_cell

    def allows_share(self, count: int, total: int, min_cell: int) -> bool:
        """Whether a count may be told beside its total, which also tells how many the others are."""
        return not is_few(np.array([count, total - count]), min_cell).any()

    def counts_as_none(self, patients: int, min_cell: int) -> bool:
        """Whether so few exceptions to a statement are ignored, since it could otherwise single one out."""
        return patients < min_cell

    def without_few(self, counts: np.ndarray, min_cell: int) -> np.ndarray:
        """Return the counts with 0 in place of each that is a few."""
        return np.where(is_few(counts, min_cell), 0, counts)

    def enough_or_none(self, counts: np.ndarray, min_cell: int) -> np.ndarray:
        """Return the counts that a site may add to a total: `min_cell` for each that reaches it, and otherwise 0.

        The total then tells only how many sites have enough patients. A `min_cell` of 1 means that no rule binds the
        site's own part, as when only the masked total is judged. The counts are then returned as they are.
        """
        if min_cell == 1:
            return counts
        return np.where(counts >= min_cell, min_cell, 0)


def is_few(counts: np.ndarray, min_group_rows: int) -> np.ndarray:
    """Return whether each count is above 0 and below the minimum."""
    return (counts > 0) & (counts < min_group_rows)


def hidden_counts(counts: Mapping[Key, int], min_cell: int) -> set[Key]:
    """Return the keys of the small counts, and of the next smallest if the total would otherwise give them away."""
    hidden = {key for key, count in counts.items() if 0 < count < min_cell}
    others = [key for key, count in counts.items() if count >= min_cell]
    if others and 0 < sum(counts[key] for key in hidden) < min_cell:
        hidden.add(min(others, key=counts.__getitem__))
    return hidden


NO_SMALL_COUNTS = NoSmallCounts()
