"""No patient's error stands out in an additive model's sums by cell.

Each term has a sum for each of its cells. A patient whose error is far larger than all others would show in one cell of
every term, and those cells together are their row. So such a patient gets a smaller weight, which is fixed before the
fit: the loss then stays one function throughout. Only fewer than min-group-rows patients can be lightened.

A patient's *share* is the sum of the sizes of their rows' weighted errors, in the model without any term.
"""

import numpy as np

from dsml_flower.disclosure.dominance import magnitudes_of, square_at_rank
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Rule

_MAX_RATIO = 2.0  # of any patient's share to that of the patient whose rank is min-group-rows


class NoDominantShare(Rule):
    setting = "min-group-rows"
    promise = "In an additive model's first sums by cell, at least this many patients have a share like the largest."

    def applies(self, policy: Policy) -> bool:
        return policy.min_group_rows > 1

    def measure(self, shares: np.ndarray) -> np.ndarray:
        """Count the patients whose share has each magnitude. These counts can be added over the sites."""
        return magnitudes_of(np.square(shares), None)

    def max_share(self, magnitudes: np.ndarray, policy: Policy) -> float:
        """Return the largest share that these patients hide. It is 0 if they are only a few."""
        return _MAX_RATIO * square_at_rank(magnitudes, policy.min_group_rows) ** 0.5

    def factors(self, shares: np.ndarray, max_share: float) -> np.ndarray:
        """Return what each patient's weights are to be multiplied by."""
        return np.divide(max_share, shares, out=np.ones_like(shares), where=shares > max_share)


NO_DOMINANT_SHARE = NoDominantShare()


def shares_of(slopes: np.ndarray, patient_numbers: np.ndarray | None) -> np.ndarray:
    """Return each patient's share. `slopes` are the weighted errors, shaped (functions, rows)."""
    sizes = np.linalg.norm(slopes, axis=0)
    return sizes if patient_numbers is None else np.bincount(patient_numbers, sizes)
