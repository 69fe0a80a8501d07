"""No count or mean stands for only a few patients."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal
from dsml_flower.wording.errors import RunError

Key = TypeVar("Key")


class NoSmallCounts(Limit[np.ndarray]):
    """The evidence is the patients behind each count or mean of a reply, or of a total."""

    setting = "min-group-rows"
    promise = "No count or mean stands for fewer patients than this."

    def judge(self, evidence: np.ndarray, policy: Policy) -> Refusal | None:
        if not is_few(evidence, policy.min_group_rows).any():
            return None
        return self.refusal(policy, "a mean or a count stands for fewer rows. Ask the operator.")

    def require_of_total(self, evidence: np.ndarray, policy: Policy) -> None:
        if not self.allows(evidence, policy):
            raise RunError(f"A count over all sites is below their {policy.stated(self.setting)}.")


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
