"""Logistic fits of one score, from sums: Platt's sigmoids (Platt, 1999), and the calibration slope (Cox, 1958)."""

from collections.abc import Callable

import numpy as np

from dsml_flower.models.probabilities import expit

SUMS = 6  # a loss, its gradient, and the upper triangle of its Hessian
_MOST_STEPS = 40


def sigmoid_sums(
    scores: np.ndarray, targets: np.ndarray, line: np.ndarray, rows: np.ndarray | float = 1.0
) -> np.ndarray:
    """`line` is a slope and an intercept."""
    odds = line[0] * scores + line[1]
    risks = expit(odds)
    misses, curvatures = rows * (risks - targets), rows * risks * expit(-odds)
    loss = np.sum(rows * (np.logaddexp(0, odds) - targets * odds))
    return np.array([loss, misses @ scores, misses.sum(), *(curvatures @ scores**power for power in (2, 1, 0))])


def fit_lines(
    sums_at: Callable[[np.ndarray], np.ndarray], start: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Newton's method for several lines at once, to `tolerance` standard errors. Also each slope's variance.

    That is infinite where there is no estimate, because the scores are all alike or separate the classes.
    """
    lines, steps, best = start, np.zeros_like(start), np.full((len(start), SUMS), np.inf)
    for _ in range(_MOST_STEPS):
        sums = sums_at(lines + steps)
        better = (sums[:, 0] <= best[:, 0] + 1e-10 * (1 + np.abs(best[:, 0])))[:, None]
        lines, best = np.where(better, lines + steps, lines), np.where(better, sums, best)
        hessians = best[:, [3, 4, 4, 5]].reshape(-1, 2, 2)
        inverses = np.linalg.pinv(hessians, 1e-12, hermitian=True)
        newton = -np.einsum("pij,pj->pi", inverses, best[:, 1:3])
        if (settled := -np.einsum("pi,pi->p", newton, best[:, 1:3]) < tolerance**2).all():
            break
        steps = np.where(better, newton, steps / 3)
    full = np.linalg.det(hessians) > 1e-10 * best[:, 3] * best[:, 5]
    finite = settled & full & (np.abs(newton[:, 0]) < 0.01 * (1 + np.abs(lines[:, 0]))) & (best[:, 0] > 1e-6)
    return lines + newton * settled[:, None], np.where(finite, inverses[:, 0, 0], np.inf)
