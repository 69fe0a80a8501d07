"""The compiled loops of `sgd`. `targets` holds each row's class and step size; `coef` is overwritten."""

import numpy as np

from dsml_flower.trainers.jit import ANY_ORDER, compiled, inlined
from dsml_flower.trainers.strips import prefetch

_AHEAD = 12  # Rows between asking memory for a row and using it.
_CACHE_LINE = 64  # bytes
_LN_2 = np.log(2)
_LOG2_E = 1 / _LN_2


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
    """Prefetch a row that is soon to be visited.

    The hardware cannot guess a shuffled order, and would wait for memory at every row.
    """
    row = np.int64(order[min(visit + _AHEAD, len(order) - 1)])
    features = X.shape[1]
    values_per_line = _CACHE_LINE // X.itemsize
    prefetch(targets, 2 * row)
    for column in range(0, features + values_per_line - 1, values_per_line):
        prefetch(X, row * features + column)


@inlined(fastmath={"contract"})
def _sigmoid(margin: float) -> float:
    """Return 1 / (1 + exp(-margin)), to a few rounding errors.

    It takes half the time of exp and a division, which every step has to wait for.
    """
    if not abs(margin) < 700:
        return 1 / (1 + np.exp(-margin))
    # exp(margin) = 2^n exp(r), and exp(r) = (even + r odd) / (even - r odd), its Pade approximant of order 5.
    n = np.rint(margin * _LOG2_E)
    r = margin - n * _LN_2
    power = np.int64((np.int64(n) + 1023) << 52).view(np.float64)  # 2^n, written straight into the exponent's bits
    square = r * r
    even = (1 + square * (1 / 9)) + square * square * (1 / 1008)
    odd = (1 / 2 + square * (1 / 72)) + square * square * (1 / 30240)
    return (even * power + odd * (r * power)) / (even * (power + 1) + odd * (r * (power - 1)))


@inlined(fastmath=ANY_ORDER)
def _move_and_dot(
    X: np.ndarray, coef: np.ndarray, decay: float, step: float, before: int, row: int, after: int
) -> tuple[float, float]:
    """Take the step of the row before. Return coef . x and X[row] . x + 1, where x is the row after."""
    dot = 0.0
    overlap = 1.0
    for column in range(X.shape[1]):
        value = decay * coef[column] + step * X[before, column]
        coef[column] = value
        dot += value * X[after, column]
        overlap += np.float64(X[row, column]) * X[after, column]
    return dot, overlap


@compiled(fastmath={"contract"})
def binary_steps(X: np.ndarray, targets: np.ndarray, order: np.ndarray, decay: float, coef: np.ndarray) -> None:
    """Take a logistic step for each row in `order`.

    A step moves the next row's margin by step * overlap, so `coef` can lag a row behind and not wait for it.
    """
    before = order[0]
    row = order[0]
    step = 0.0
    intercept = coef[-1]
    margin = _move_and_dot(X, coef, 1.0, 0.0, row, row, row)[0] + intercept
    for visit in range(len(order)):
        _fetch_ahead(X, targets, order, visit)
        after = order[np.uint64(min(visit + 1, len(order) - 1))]
        dot, overlap = _move_and_dot(X, coef, decay if visit else 1.0, step, before, row, after)
        label = targets[row, 0]
        rate = targets[row, 1]
        probability = _sigmoid(margin)
        step = rate * (label - probability)
        margin_rate = rate * overlap
        margin = (decay * dot + intercept + margin_rate * label) - margin_rate * probability
        intercept += step
        before = row
        row = after
    _move_and_dot(X, coef, decay, step, before, before, before)
    coef[-1] = intercept


@compiled(fastmath=ANY_ORDER)
def softmax_steps(
    X: np.ndarray, targets: np.ndarray, order: np.ndarray, decay: float, scores: np.ndarray, coef: np.ndarray
) -> None:
    """Take a multinomial step for each row in `order`. `scores` is scratch space, with a place for each class."""
    n_features = X.shape[1]
    n_classes = len(coef)
    for visit in range(len(order)):
        _fetch_ahead(X, targets, order, visit)
        row = order[visit]
        max_margin = -np.inf
        total = 0.0
        for k in range(n_classes):
            margin = coef[k, n_features]
            for column in range(n_features):
                margin += coef[k, column] * X[row, column]
            scores[k] = margin
            max_margin = max(max_margin, margin)
        for k in range(n_classes):
            scores[k] = np.exp(scores[k] - max_margin)
            total += scores[k]
        for k in range(n_classes):
            step = targets[row, 1] * ((targets[row, 0] == k) - scores[k] / total)
            for column in range(n_features):
                coef[k, column] = decay * coef[k, column] + step * X[row, column]
            coef[k, n_features] += step
