"""What a model predicts for each row, and how that moves with its parameters."""

from typing import NamedTuple

import numpy as np

from dsml_flower.families import Family
from dsml_flower.families.likelihoods.binomial import log_probabilities
from dsml_flower.families.links import Link
from dsml_flower.models.matrix import Matrix

_STEP = 1e-5  # of a central difference, relative to the linear predictor. It leaves about ten correct digits.


class Predictions(NamedTuple):
    means: np.ndarray  # (outputs, rows): each class's probability, or the mean for one unit of exposure
    gradients: np.ndarray  # (outputs, coef.size): of their weighted sum


def predictions(X: Matrix, coef: np.ndarray, weights: np.ndarray, family: Family) -> Predictions:
    linear_predictor = X.times(coef)
    if family.predicts_classes:
        means, slopes = _probabilities(linear_predictor)
    else:
        means, slopes = _means(linear_predictor, family.link)
    gradients = [np.concatenate([weighted_sum(X, weights * slope) for slope in by_function]) for by_function in slopes]
    return Predictions(means, np.array(gradients))


def weighted_sum(X: Matrix, weights: np.ndarray) -> np.ndarray:
    """Return the weighted sum of the rows, with that of the ones last."""
    one_group = np.zeros(X.n_rows, np.int64)
    return np.append(X.by_group(one_group, weights, 1), weights.sum())


def _probabilities(linear_predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's probability, and its slope in each function, shaped (classes, functions, rows)."""
    probabilities = np.exp(log_probabilities(linear_predictor))
    is_own_function = np.eye(len(probabilities))[:, 1:, None]
    return probabilities, probabilities[:, None] * (is_own_function - probabilities[1:])


def _means(linear_predictor: np.ndarray, link: Link) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and its slope. A link gives only its inverse, so the slope is a central difference."""
    step = _STEP * np.sqrt(1 + np.abs(linear_predictor))
    rise = link.finite_inverse(linear_predictor + step) - link.finite_inverse(linear_predictor - step)
    return link.finite_inverse(linear_predictor), (rise / (2 * step))[None]
