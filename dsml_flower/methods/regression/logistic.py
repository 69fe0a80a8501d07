"""The logistic model's forms and its loss, and the sums behind robust errors.

`coef` has a row for each class but the first, whose scores are 0, and the intercept in its last column.
"""

from collections.abc import Callable

import numpy as np

from dsml_flower.support.cores import checkpoint

_VALUES_PER_BLOCK = 2_000_000
FLOOR = 1e-4  # the least curvature of a row in a quadratic model


def against_first_class(coef: np.ndarray) -> np.ndarray:
    """From SGD's form, which has a row for every class when there are more than two."""
    return coef if len(coef) == 1 else coef[1:] - coef[0]


def for_every_class(coef: np.ndarray) -> np.ndarray:
    return coef if len(coef) == 1 else np.vstack([np.zeros(coef.shape[1]), coef])


def log_probabilities(linear: np.ndarray) -> np.ndarray:
    """(classes, rows), from the functions of all classes but the first."""
    scores = np.vstack([np.zeros(linear.shape[1]), linear])
    scores -= scores.max(axis=0)
    return scores - np.log(np.exp(scores).sum(axis=0))


def log_loss(X: np.ndarray, y: np.ndarray, coef: np.ndarray, weights: np.ndarray) -> float:
    return float(-weights @ log_probabilities(coef[:, :-1] @ X.T + coef[:, -1:])[y, np.arange(len(y))])


def score_products(scores: Callable[[np.ndarray], np.ndarray], size: int, groups: np.ndarray) -> np.ndarray:
    """The sum over groups of the outer product of each group's gradient: the middle of a sandwich estimator.

    `scores` gives the gradients of some rows, each of that `size`.
    """
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    step = max(1, _VALUES_PER_BLOCK // size * len(starts) // len(order))
    products = np.zeros((size, size))
    for first in range(0, len(starts), step):
        checkpoint()
        own = starts[first : first + step]
        rows = order[own[0] : starts[first + step] if first + step < len(starts) else None]
        summed = np.add.reduceat(scores(rows), own - own[0])
        products += summed.T @ summed
    return products
