"""The compiled loops of `sgd`. `targets` holds each row's class and step size; `coef` is overwritten."""

import numpy as np
from numba import njit

from .strips import compiled, inlined, prefetch

# Sums may be reordered so that they vectorise, but NaN and infinity must survive: they reveal divergence.
_vectorised = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"}, _nrt=False)
_AHEAD = 8  # Rows between asking memory for a row and using it.
_PER_CACHE_LINE = 8


@compiled
def shuffle_passes(state: np.ndarray, passes: np.ndarray) -> None:
    """Fill each row with a permutation (Fisher-Yates on SplitMix64): NumPy's takes nearly as long as the descent."""
    counter = state[0]
    for epoch in range(passes.shape[0]):
        for row in range(passes.shape[1]):
            counter += np.uint64(0x9E3779B97F4A7C15)
            bits = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            other = ((bits >> np.uint64(32)) * np.uint64(row + 1)) >> np.uint64(32)
            passes[epoch, row] = passes[epoch, other]
            passes[epoch, other] = row
    state[0] = counter


@inlined
def _fetch_ahead(X: np.ndarray, targets: np.ndarray, order: np.ndarray, visit: int) -> None:
    """The hardware cannot guess a shuffled order, and would wait for memory at every row."""
    row, features = np.int64(order[min(visit + _AHEAD, len(order) - 1)]), X.shape[1]
    prefetch(targets, 2 * row)
    for column in range(0, features + _PER_CACHE_LINE - 1, _PER_CACHE_LINE):
        prefetch(X, row * features + column)


@_vectorised
def binary_steps(X: np.ndarray, targets: np.ndarray, order: np.ndarray, decay: float, coef: np.ndarray) -> None:
    features = X.shape[1]
    for visit in range(len(order)):
        _fetch_ahead(X, targets, order, visit)
        row = order[visit]
        margin = coef[features]
        for column in range(features):
            margin += coef[column] * X[row, column]
        step = targets[row, 1] * (targets[row, 0] - 1 / (1 + np.exp(-margin)))
        for column in range(features):
            coef[column] = decay * coef[column] + step * X[row, column]
        coef[features] += step


@_vectorised
def softmax_steps(
    X: np.ndarray, targets: np.ndarray, order: np.ndarray, decay: float, scores: np.ndarray, coef: np.ndarray
) -> None:
    features, classes = X.shape[1], len(coef)
    for visit in range(len(order)):
        _fetch_ahead(X, targets, order, visit)
        row = order[visit]
        top, total = -np.inf, 0.0
        for k in range(classes):
            margin = coef[k, features]
            for column in range(features):
                margin += coef[k, column] * X[row, column]
            scores[k] = margin
            top = max(top, margin)
        for k in range(classes):
            scores[k] = np.exp(scores[k] - top)
            total += scores[k]
        for k in range(classes):
            step = targets[row, 1] * ((targets[row, 0] == k) - scores[k] / total)
            for column in range(features):
                coef[k, column] = decay * coef[k, column] + step * X[row, column]
            coef[k, features] += step
