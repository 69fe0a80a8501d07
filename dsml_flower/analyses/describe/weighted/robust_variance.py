"""The robust variance of a weighted curve, from the sums of the weights and of their squares in each bin of time.

It is the infinitesimal jackknife of R's `survfit(robust = TRUE)`: the sum of the squares of each patient's weight times
their *influence*, which is the curve's derivative in that weight. Without late entry, all who are at risk have had the
same influence, so the sums by bin are enough. With it, those who leave are taken to have had the mean influence.
"""

import numpy as np

from dsml_flower.analyses.describe.curves.kaplan_meier import Exposure

# What a survivor, an event and a competing event each add to the survival and to the incidence.
_MOVES = np.array([[0.0, 0.0], [-1.0, 1.0], [-1.0, 0.0]])


def robust_variances(weights: Exposure, squares: Exposure) -> np.ndarray:
    """Return the variance of the survival, and that of the incidence, after each bin."""
    variances = np.zeros((2, len(weights.events)))
    survival = 1.0
    covariance = np.zeros((2, 2))
    influence = np.zeros(2)  # the mean of those at risk
    stayed = entered = 0.0  # the squared weights at the last failure
    for index in np.flatnonzero(weights.events + weights.competing > 0):
        by_fate = np.array([weights.survivors[index], weights.events[index], weights.competing[index]])
        squares_by_fate = np.array([squares.survivors[index], squares.events[index], squares.competing[index]])
        newcomers = squares.entered[index] - entered
        if newcomers > 0:  # They have had no influence yet.
            influence *= stayed / (stayed + newcomers)

        exposed = by_fate.sum()
        mean_move = by_fate @ _MOVES / exposed
        transition = np.eye(2) + np.outer(mean_move, [1, 0])
        added = survival * (_MOVES - mean_move) / exposed  # to the influence, for each fate
        influence = transition @ influence
        cross = np.outer(influence, squares_by_fate @ added)
        covariance = transition @ covariance @ transition.T + cross + cross.T + added.T * squares_by_fate @ added

        variances[:, index:] = covariance.diagonal()[:, None]
        influence += added[0]
        survival *= transition[0, 0]
        stayed = squares.survivors[index]
        entered = squares.entered[index]
    return np.maximum(variances, 0)
