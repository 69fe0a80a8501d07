"""No count or mean stands for only a few patients."""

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
        if not self.allows(evidence, policy):
            raise RunError(f"A count over all sites is below their {policy.stated(self.setting)}.")

    def allows_mean(self, patients: int, least: int) -> bool:
        """Of the patients who have a value. To say whether their mean is unlike other sites' needs as many."""
        return patients >= least

    def allows_share(self, count: int, total: int, least: int) -> bool:
        """Beside its total, a count also tells how many the others are."""
        return not is_few(np.array([count, total - count]), least).any()

    def counts_as_none(self, patients: int, least: int) -> bool:
        """Of the exceptions to a statement about a site's patients, which could otherwise single one out."""
        return patients < least

    def without_few(self, counts: np.ndarray, least: int) -> np.ndarray:
        return np.where(is_few(counts, least), 0, counts)

    def enough_or_none(self, counts: np.ndarray, least: int) -> np.ndarray:
        """A site whose rules are for its own rows adds no count of a few to a total, and no exact one."""
        return counts if least == 1 else least * (counts >= least)


def is_few(counts: np.ndarray, min_group_rows: int) -> np.ndarray:
    """Some, but not enough."""
    return (counts > 0) & (counts < min_group_rows)


def hidden_counts(counts: Mapping[Key, int], least: int) -> set[Key]:
    """The small counts; and the next smallest, if the total would otherwise give them away."""
    hidden = {key for key, count in counts.items() if 0 < count < least}
    others = [key for key, count in counts.items() if count >= least]
    if others and 0 < sum(counts[key] for key in hidden) < least:
        hidden.add(min(others, key=counts.__getitem__))
    return hidden


NO_SMALL_COUNTS = NoSmallCounts()
