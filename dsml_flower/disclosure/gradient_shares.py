"""No gradient of an SVM is a few rows'.

The hinge loss has a gradient only for the rows on or past the margin, which can be one. So under a policy the rows on
the safe side are drawn towards the margin too, weakly. Every row then adds to every gradient, and to the difference
of any two. A tiny share would hide nothing, so the largest shares are also cut down to near the next ones.

A row's *pull* is the gradient of its loss in its score. A patient's *share* is the sum of their rows' absolute pulls.
To *level* is to cut the largest shares down. A pull is *hidden* if other sites' patients cover it in a total.
"""

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Rule

SAFE_SIDE_WEIGHT = 0.3  # of a row's loss, against that of a row as far on the wrong side of the margin
_MAX_PULL_RATIO = 2.0  # of any patient's to that of the patient whose rank is min-group-rows
FIRST_HIDDEN_PULL = 0.02  # before any total is known. Nearly every row reaches it, so all have the same share


class NoDominantRow(Rule):
    setting = "min-group-rows"
    promise = "In a landmark SVM's gradients and losses, at least this many patients have a share like the largest."

    def applies(self, policy: Policy) -> bool:
        return policy.min_group_rows > 1

    def levelled_pulls(
        self, pulls: np.ndarray, patient_numbers: np.ndarray | None, policy: Policy, allowed: np.ndarray
    ) -> np.ndarray:
        """Return the pulls with the largest cut down. A pull is the gradient of a row's loss in its score.

        `pulls` has a line for each row of one class, and a column for each of its pairs of classes. `allowed` is, for
        each pair, a pull that the other sites' patients hide. It is 0 under a site's own rules, so that a class of few
        patients then adds nothing.
        """
        return _levelled(pulls, patient_numbers, policy.min_group_rows, _MAX_PULL_RATIO, allowed)

    def levelled_losses(
        self, losses: np.ndarray, patient_numbers: np.ndarray | None, policy: Policy, allowed: np.ndarray
    ) -> np.ndarray:
        """Return the losses with the largest cut down likewise. A loss is the square of half a pull."""
        return _levelled(losses, patient_numbers, policy.min_group_rows, _MAX_PULL_RATIO**2, np.square(allowed / 2))

    def hidden_pulls(self, total_losses: np.ndarray, policy: Policy) -> np.ndarray:
        """Return, for each pair of classes, the pull of a patient with one part in min-group-rows of the total loss."""
        return 2 * np.sqrt(np.maximum(total_losses, 0) / policy.min_group_rows)


NO_DOMINANT_ROW = NoDominantRow()


def _levelled(
    terms: np.ndarray, patient_numbers: np.ndarray | None, rank: int, max_ratio: float, allowed: np.ndarray
) -> np.ndarray:
    """Scale down each patient's terms, column by column, until their share is within a limit.

    The limit is `max_ratio` times the share of the patient with this `rank` from the top, or `allowed` if that is more.
    """
    shares = np.abs(terms)
    patient_of = np.arange(len(terms))
    if patient_numbers is not None:
        patient_of = np.unique(patient_numbers, return_inverse=True)[1]
        shares = np.column_stack([np.bincount(patient_of, column) for column in shares.T])
    limits = allowed
    if len(shares) >= rank:
        limits = np.maximum(allowed, max_ratio * np.partition(shares, -rank, axis=0)[-rank])
    factors = np.divide(limits, shares, out=np.ones_like(shares), where=shares > limits)
    return terms * factors[patient_of]
