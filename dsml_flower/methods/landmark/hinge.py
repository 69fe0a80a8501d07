"""The smoothed hinge loss of the landmark SVM, with one column for each binary problem.

With the slack s = max(0, 1 - y f), a row's loss is s^2 up to s = `knee`, and goes straight on from there.
"""

import numpy as np

from dsml_flower.trainers.kernel import Kernel
from dsml_flower.trainers.products import kernel_product

_VALUES_PER_BLOCK = 2_000_000
_MOST_CLASSES_IN_PAIRS = 20  # traffic and the server's work grow with the square of the classes


def in_pairs(classes: int) -> bool:
    """Pairs are better: a middle class, such as a stage of a disease, is hard to set against all the rest."""
    return classes <= _MOST_CLASSES_IN_PAIRS


def signs_of(y: np.ndarray, classes: int) -> np.ndarray:
    """Each row's side in each problem, or 0 where it takes no part. Pairs are in the order of `PairwiseMachine`."""
    if not in_pairs(classes):
        return np.where(y[:, None] == np.arange(classes), 1.0, -1.0)
    first, second = np.triu_indices(classes, 1)
    return (y[:, None] == first).astype(float) - (y[:, None] == second)


def smoothed_hinge(signs: np.ndarray, decisions: np.ndarray, knee: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each decision's loss and its derivative. `decisions` may hold several blocks of the columns of `signs`."""
    signs = np.tile(signs, decisions.shape[1] // signs.shape[1])
    slack = np.maximum(0, np.abs(signs) - signs * decisions)
    capped = np.minimum(slack, knee)
    return capped * (2 * slack - capped), -2 * signs * capped


def weighted(weights: np.ndarray, knee: float) -> tuple[np.ndarray, np.ndarray]:
    """The factor of each row's loss, and its knee. A weight multiplies C, on which the study's own `knee` depends."""
    knees = 1 + weights * (knee - 1)
    return weights * knee / knees, knees


def hinge_sums(
    kernel: Kernel,
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    classes: int,
    landmarks: np.ndarray,
    coef: np.ndarray,
    knee: float,
) -> dict[str, np.ndarray]:
    """For f = K(X, landmarks) @ coef[:-1] + coef[-1]: each column's summed loss, and its gradient."""
    loss, gradient = np.zeros(coef.shape[1]), np.zeros(coef.shape)
    step = max(1_000, _VALUES_PER_BLOCK // coef.shape[1])
    for start in range(0, len(X), step):
        rows, signs = X[start : start + step], signs_of(y[start : start + step], classes)
        decisions = kernel_product(kernel, rows, landmarks, coef[:-1], precise=True) + coef[-1]
        factors, knees = weighted(weights[start : start + step, None], knee)
        losses, pull = (factors * one for one in smoothed_hinge(signs, decisions, knees))
        active = np.flatnonzero(pull.any(axis=1))
        loss += losses.sum(axis=0)
        gradient[:-1] += kernel_product(kernel, landmarks, rows[active], pull[active], precise=True)
        gradient[-1] += pull.sum(axis=0)
    return {"loss": loss, "gradient": gradient}
