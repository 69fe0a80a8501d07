"""Each row's residual, weighted so that the rows use their sensitivity evenly.

A weight that depends on the score and not on the outcome leaves the residual's mean at 0 under the true model. So it
biases nothing, as clipping would.
"""

from typing import NamedTuple

import numpy as np

from dsml_flower.families import Family
from dsml_flower.models.probabilities import class_probabilities, expit

MAX_CURVATURE_OF_CLASSES = 0.5
_MAX_LOG_MEAN = 50.0


class Residuals(NamedTuple):
    """Both are shaped (rows, functions)."""

    values: np.ndarray
    curvatures: np.ndarray  # How fast the clipped value falls as the score rises.


def residuals_of(family: Family, y: np.ndarray, scores: np.ndarray, radius: float) -> Residuals:
    """Return the residuals at these scores, which are (rows, functions). Those of classes have a norm of 1 at most."""
    if family.predicts_classes:
        return _of_two_classes(y, scores) if scores.shape[1] == 1 else _of_many_classes(y, scores)
    if family.is_least_squares:
        values = y[:, None] - scores
        slopes = np.ones_like(values)
    else:
        means = np.exp(np.minimum(scores, _MAX_LOG_MEAN))
        weights = 1 / np.sqrt(1 + means)  # A large count varies more.
        values = weights * (y[:, None] - means)
        slopes = weights * means
    return Residuals(values, slopes * (np.abs(values) <= radius))


def _of_two_classes(y: np.ndarray, scores: np.ndarray) -> Residuals:
    """Each is divided by the larger of the two that the row could have had. At even odds that doubles it."""
    risks = expit(scores)
    largest = np.maximum(risks, 1 - risks)
    return Residuals((y[:, None] - risks) / largest, 1 - largest)


def _of_many_classes(y: np.ndarray, scores: np.ndarray) -> Residuals:
    n_classes = scores.shape[1]
    risks = class_probabilities(scores)
    largest = np.sqrt(1 - 2 * risks.min(axis=1) + np.square(risks).sum(axis=1))[:, None]
    values = (y[:, None] == np.arange(n_classes)) - risks
    # A step that raises one class lowers the others, which the Hessian's diagonal alone would miss.
    curvatures = risks * (1 - risks) * n_classes / (n_classes - 1)
    return Residuals(values / largest, curvatures / largest)
