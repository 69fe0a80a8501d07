"""No patient's error stands out in an additive model's sums by cell.

Each term has a sum for each of its cells. A patient whose error is far larger than all others would show in one cell of
every term, and those cells together are their row. So before the fit, such a patient is made ordinary: an outlying
outcome is drawn in, and rows that still add too much are left out. Only fewer than min-group-rows patients can be.

Both go by whole steps. The sums are exact, so one fraction among whole weights or outcomes would mark the same cells.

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

    def drawn_in(self, outcomes: np.ndarray, errors: np.ndarray, max_errors: np.ndarray, is_count: bool) -> np.ndarray:
        """Return the outcomes, moved by round steps until their `errors`, which are too large, are within the limits.

        An error is the mean less the outcome. An outcome keeps its last digits, and stays above the next largest.
        """
        steps = 10.0 ** np.floor(np.log10(max_errors / _MAX_RATIO))
        if is_count:
            steps = np.maximum(steps, 1)
        return outcomes + np.sign(errors) * steps * np.ceil((np.abs(errors) - max_errors) / steps)

    def kept_of_rows(self, slopes: np.ndarray, patient_numbers: np.ndarray | None, max_share: float) -> np.ndarray:
        """Return how much of each row is kept, from 0 to 1. A patient keeps their first rows, up to `max_share`."""
        sizes = np.linalg.norm(slopes, axis=0)
        patients = np.arange(len(sizes)) if patient_numbers is None else patient_numbers
        kept = np.ones(len(sizes))
        for patient in np.flatnonzero(np.bincount(patients, sizes) > max_share):
            own_rows = np.flatnonzero((patients == patient) & (sizes > 0))
            room = max_share - (np.cumsum(sizes[own_rows]) - sizes[own_rows])
            kept[own_rows] = np.clip(room / sizes[own_rows], 0, 1)
        return kept


NO_DOMINANT_SHARE = NoDominantShare()


def shares_of(slopes: np.ndarray, patient_numbers: np.ndarray | None) -> np.ndarray:
    """Return each patient's share. `slopes` are the weighted errors, shaped (functions, rows)."""
    sizes = np.linalg.norm(slopes, axis=0)
    return sizes if patient_numbers is None else np.bincount(patient_numbers, sizes)
