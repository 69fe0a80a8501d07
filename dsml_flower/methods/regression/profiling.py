"""A site's own intercepts, eliminated from its sums: the profile likelihood of the slopes.

Left in, each would make a line of the summed Hessian that is one site's alone.
"""

import numpy as np

HALF_A_ROW = 0.5  # the usual correction for an empty cell
NEVER = 750.0  # log odds at which a probability is 0 in floating point


def best_intercepts(linear: np.ndarray, y: np.ndarray, weights: np.ndarray, guess: bool) -> np.ndarray:
    """For each class, the first included. One without rows is never predicted or, as a `guess`, for half a row."""
    scores = np.vstack([np.zeros(len(y)), linear.T]).T  # by columns, along which NumPy's sums are faster
    counts = np.bincount(y, weights, scores.shape[1])
    held, own = counts > 0, scores[:, counts > 0]

    def loss(at: np.ndarray) -> float:
        return float(weights @ _log_sum(own + at) - counts[held] @ at)

    at = np.log(counts[held]) - own.mean(axis=0)
    for _ in range(200):
        p = np.exp(own + at - _log_sum(own + at)[:, None])
        gradient = weights @ p - counts[held]
        if np.abs(gradient).max() < 1e-13 * counts.sum():
            break
        # Adding one number to all intercepts changes nothing, so that direction is given a curvature of its own.
        step = -np.linalg.solve(np.diag(weights @ p + 1e-12) - p.T * weights @ p + 1, gradient)
        before = loss(at)
        while np.abs(step).max() > 1e-3 and loss(at + step) > before:  # rounding hides the gain of a shorter one
            step /= 2
        at += step
        if np.abs(step).max() < 1e-9:
            break
    intercepts = np.empty(len(counts))
    intercepts[held] = at
    one_row = -_log_sum((scores[:, ~held] + (np.log(weights) - _log_sum(own + at))[:, None]).T)
    intercepts[~held] = one_row + (np.log(HALF_A_ROW) if guess else -NEVER)
    return intercepts - intercepts[0]


class Elimination:
    """Takes sums over all of a site's parameters to sums over the slopes, with the intercepts following them."""

    def __init__(self, hessian: np.ndarray, width: int) -> None:
        self.own = np.arange(len(hessian)) % (width + 1) == width
        self.inverse = np.linalg.pinv(hessian[np.ix_(self.own, self.own)], 1e-12, hermitian=True)
        self._response = hessian[np.ix_(~self.own, self.own)] @ self.inverse

    def left(self, sums: np.ndarray) -> np.ndarray:
        return sums[~self.own] - self._response @ sums[self.own]

    def both(self, matrix: np.ndarray) -> np.ndarray:
        return self.left(self.left(matrix).T)


def _log_sum(scores: np.ndarray) -> np.ndarray:
    top = scores.max(axis=1, initial=-np.inf)
    return top + np.log(np.exp(scores - top[:, None]).sum(axis=1))
