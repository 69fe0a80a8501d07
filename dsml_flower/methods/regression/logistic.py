"""The logistic model's forms and its loss.

`coef` has a row for each class but the first, whose scores are 0, and the intercept in its last column.
"""

import numpy as np

from dsml_flower.families.likelihoods.binomial import log_probabilities

FLOOR = 1e-4  # the least curvature of a row in a quadratic model


def against_first_class(coef: np.ndarray) -> np.ndarray:
    """Return our form of the coefficients from SGD's, which has a row for every class when there are more than two."""
    return coef if len(coef) == 1 else coef[1:] - coef[0]


def for_every_class(coef: np.ndarray) -> np.ndarray:
    """Return SGD's form of the coefficients, which with more than two classes has a row of zeros for the first."""
    return coef if len(coef) == 1 else np.vstack([np.zeros(coef.shape[1]), coef])


def log_loss(X: np.ndarray, y: np.ndarray, coef: np.ndarray, weights: np.ndarray) -> float:
    """Return the weighted sum of the rows' negative log-likelihoods."""
    return float(-weights @ log_probabilities(coef[:, :-1] @ X.T + coef[:, -1:])[y, np.arange(len(y))])
