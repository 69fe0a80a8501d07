"""The logistic loss and its derivatives over one site's rows.

`coef` has a row for each class but the first, whose scores are 0, and the intercept in its last column.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from dsml_flower.methods.regression.newton import Derivatives, minimise_alone
from dsml_flower.system.cores import checkpoint

_VALUES_PER_BLOCK = 2_000_000
FLOOR = 1e-4  # the least curvature of a row in a quadratic model


def against_first_class(coef: np.ndarray) -> np.ndarray:
    """From SGD's form, which has a row for every class when there are more than two."""
    return coef if len(coef) == 1 else coef[1:] - coef[0]


def for_every_class(coef: np.ndarray) -> np.ndarray:
    return coef if len(coef) == 1 else np.vstack([np.zeros(coef.shape[1]), coef])


def log_probabilities(X: np.ndarray, coef: np.ndarray) -> np.ndarray:
    scores = np.zeros((len(X), len(coef) + 1))
    scores[:, 1:] = X @ coef[:, :-1].T + coef[:, -1]
    scores -= scores.max(axis=1, keepdims=True)
    return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))


def log_loss(X: np.ndarray, y: np.ndarray, coef: np.ndarray, weights: np.ndarray | float = 1.0) -> float:
    return float(-(weights * log_probabilities(X, coef)[np.arange(len(y)), y]).sum())


def derivatives(
    X: np.ndarray, y: np.ndarray, coef: np.ndarray, floor: float = 0.0, weights: np.ndarray | float = 1.0
) -> Derivatives:
    classes, width = coef.shape
    loss, gradient, hessian = 0.0, np.zeros(coef.shape), np.zeros((classes, width, classes, width))
    step = max(256, _VALUES_PER_BLOCK // coef.size)
    for start in range(0, len(X), step):
        checkpoint()
        rows, labels = X[start : start + step], y[start : start + step]
        Z = np.column_stack([rows, np.ones(len(rows))])
        logs, copies = log_probabilities(rows, coef), np.broadcast_to(weights, len(X))[start : start + step]
        loss -= (copies * logs[np.arange(len(labels)), labels]).sum()
        p = np.exp(logs)
        rest = p @ (1 - np.eye(classes + 1))  # 1 - p, with its digits kept where p is nearly 1
        gradient += (copies[:, None] * np.where(labels[:, None] == np.arange(classes + 1), -rest, p))[:, 1:].T @ Z
        block = np.zeros_like(hessian)
        if classes > 1:
            spread = ((np.sqrt(copies)[:, None] * p)[:, 1:, None] * Z[:, None, :]).reshape(len(Z), -1)
            block -= (spread.T @ spread).reshape(block.shape)
        for k in range(classes):
            weighted = Z * np.sqrt(copies * (p[:, k + 1] * rest[:, k + 1] + floor))[:, None]
            block[k, :, k, :] = weighted.T @ weighted
        hessian += block
    return Derivatives(float(loss), gradient.ravel(), hessian.reshape(coef.size, coef.size))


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


def penalty_matrix(classes: int, strengths: np.ndarray) -> np.ndarray:
    """The Hessian of scikit-learn's L2 penalty, which treats more than two classes alike, in our parameters."""
    mixing = np.eye(classes - 1) - (1 / classes if classes > 2 else 0)
    return np.kron(mixing, np.diag(strengths))


def own_penalty(classes: int, width: int, C: float) -> np.ndarray:
    """For one site's own fit. The intercept is penalised a little, so that it exists even with one class."""
    return penalty_matrix(classes, np.append(np.full(width, 1 / C), 0.01))


def fit_penalised(
    X: np.ndarray, y: np.ndarray, classes: int, C: float, weights: np.ndarray | float = 1.0
) -> np.ndarray:
    start, penalty = np.zeros((classes - 1, X.shape[1] + 1)), own_penalty(classes, X.shape[1], C)
    loss, slopes = partial(log_loss, X, y, weights=weights), partial(derivatives, X, y, weights=weights)
    return minimise_alone(loss, slopes, start, penalty, 1e-6)


def quadratic_model(X: np.ndarray, y: np.ndarray, coef: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    """The loss near `coef` as t'Ht / 2 - moment't. Such models add up over sites, wherever each was taken."""
    _, gradient, hessian = derivatives(X, y, coef, FLOOR, weights)
    return {"hessian": hessian, "moment": hessian @ coef.ravel() - gradient}
