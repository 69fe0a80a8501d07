"""Logistic regression by stochastic gradient descent, one row at a time.

For two classes each row does  theta += rate * weight * (y - sigmoid(theta . x)) * x,  the update that Zinkevich,
Weimer, Smola and Li (2010) run at each site; for more, softmax replaces the sigmoid. With `l2`, the same step also
multiplies the coefficients, but not the intercept, by 1 - rate * l2.

A weight above 1 is spent over several visits in a pass, as repeated rows would be: one long step could overshoot.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dsml_flower.support.cores import checkpoint
from dsml_flower.trainers.checks import (
    as_class_indices,
    as_matrix,
    as_weights,
    read_only,
    require_count,
    require_positive,
)
from dsml_flower.trainers.sgd_loops import binary_steps, shuffle_passes, softmax_steps

_ROWS_PER_SHUFFLE = 65_536  # Short passes are shuffled and run several to a call.
_WORK_PER_CALL = 50_000_000
_EXP_WORK = 20  # About what an exponential costs, in multiply-adds.
_MAX_MEAN_WEIGHT = 32  # Larger weights are scaled down together, so that time is bounded by the rows.


def row_order(n_rows: int, epochs: int, seed: int | Sequence[int]) -> Iterator[np.ndarray]:
    """The rows that `run_sgd` visits, in order: a fresh permutation for each pass, one or more passes to an array."""
    state = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    passes_per_array = max(1, _ROWS_PER_SHUFFLE // max(n_rows, 1))
    for done in range(0, epochs, passes_per_array):
        passes = np.empty((min(passes_per_array, epochs - done), n_rows), np.uint32)
        shuffle_passes(state, passes)
        yield passes.ravel()


def run_sgd(
    X: ArrayLike,
    y: ArrayLike,
    start: ArrayLike,
    *,
    learning_rate: float,
    epochs: int,
    l2: float = 0.0,
    weights: ArrayLike | None = None,
    seed: int | Sequence[int],
) -> np.ndarray:
    """Return the coefficients after `epochs` passes from `start`; they are not finite if the descent diverged.

    Both have shape (1, d + 1) for two classes and (k, d + 1) for more, with the intercept in the last column.
    """
    is_float32_matrix = isinstance(X, np.ndarray) and X.dtype == np.float32 and X.ndim == 2
    X = read_only(X, np.float32) if is_float32_matrix else as_matrix(X, "X")
    coef = as_matrix(start, "start", X.shape[1] + 1).copy()
    y = as_class_indices(y, len(X))
    n_classes = 2 if len(coef) == 1 else len(coef)
    if y.max(initial=0) >= n_classes:
        raise ValueError(f"start has coefficients for {n_classes} classes, but y holds the index {y.max(initial=0)}.")
    require_positive("learning_rate", learning_rate)
    require_positive("l2", l2, or_zero=True)
    require_count("epochs", epochs)
    visited, visit_weights, l2_share = _visits(as_weights(weights, len(X)))
    # Each row's label and step size lie side by side, so a shuffled visit fetches one more cache line, not two.
    targets = read_only(np.column_stack([y, learning_rate * visit_weights]))
    decay = float(1 - learning_rate * l2 * l2_share)
    chunk = max(1, _WORK_PER_CALL // (coef.size + _EXP_WORK * len(coef)))
    n_visits = len(X) if visited is None else len(visited)
    for order in row_order(n_visits, epochs, seed):
        if visited is not None:
            order = visited[order]
        for first in range(0, len(order), chunk):
            checkpoint()
            if len(coef) == 1:
                binary_steps(X, targets, order[first : first + chunk], decay, coef[0])
            else:
                softmax_steps(X, targets, order[first : first + chunk], decay, np.empty(n_classes), coef)
    return coef


class _Visits(NamedTuple):
    row_indices: np.ndarray | None  # the row of each visit in a pass, or None if each row is visited once
    weights: np.ndarray  # each row's weight in one visit
    l2_share: float  # the share of the penalty that one visit applies


def _visits(weights: np.ndarray) -> _Visits:
    """Spread each row's weight over as many visits as keep it at 1 or less in each."""
    if not len(weights) or 0 < weights.min() <= weights.max() <= 1:
        return _Visits(None, weights, 1.0)
    weights = weights / max(1, weights.mean() / _MAX_MEAN_WEIGHT)
    n_visits = np.ceil(weights).astype(np.int64)
    row_indices = np.repeat(np.arange(len(weights), dtype=np.uint32), n_visits)
    # A pass applies the penalty once for each unit of weight, but no less than once for each row that is visited.
    l2_share = max(weights.sum(), np.count_nonzero(n_visits)) / len(row_indices)
    return _Visits(row_indices, weights / np.maximum(n_visits, 1), l2_share)
