"""A site's own intercepts, eliminated from its sums: the profile likelihood of the slopes.

Left in, each would make a line of the summed Hessian that is one site's alone.
"""

from collections.abc import Sequence

import numpy as np

HALF_A_ROW = 0.5  # the usual correction for an empty cell
NEVER = 750.0  # log odds at which a probability is 0 in floating point


def best_intercept(linear: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    """The same as `best_intercepts`, several times faster, for two classes that both have rows."""
    total, events = weights.sum(), weights @ y
    log_odds = np.log(events / (weights @ (1 - y)))
    low, high = log_odds - linear.max(), log_odds - linear.min()  # the root lies between these
    at = log_odds - weights @ linear / total
    for _ in range(200):
        halves = np.tanh((linear + at) / 2)  # 2p - 1
        excess, curvature = (total + weights @ halves) / 2 - events, weights @ (1 - halves**2) / 4
        low, high = (low, at) if excess > 0 else (at, high)
        step = -excess / max(curvature, 1e-300)
        if abs(step) < 1e-7:  # Newton's method then leaves an error of its square
            return float(at + step)
        at = at + step if low < at + step < high else (low + high) / 2
        if high - low < 1e-12:
            break
    return float(at)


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
    """Takes sums over all of a site's parameters to sums over the slopes, with the intercepts following them.

    The lines of the `hidden` columns come out as 0.
    """

    def __init__(self, hessian: np.ndarray, width: int, hidden: Sequence[int] = ()) -> None:
        columns = np.arange(len(hessian)) % (width + 1)
        self.own, self._hidden = columns == width, np.isin(columns[columns < width], hidden)
        self.inverse = np.linalg.pinv(hessian[np.ix_(self.own, self.own)], 1e-12, hermitian=True)
        self._response = hessian[np.ix_(~self.own, self.own)] @ self.inverse

    def gain(self, gradient: np.ndarray) -> float:
        """How far a quadratic loss falls if the intercepts alone move to their best."""
        return float(gradient[self.own] @ self.inverse @ gradient[self.own]) / 2

    def left(self, sums: np.ndarray) -> np.ndarray:
        left = sums[~self.own] - self._response @ sums[self.own]
        left[self._hidden] = 0
        return left

    def both(self, matrix: np.ndarray) -> np.ndarray:
        return self.left(self.left(matrix).T)


def _log_sum(scores: np.ndarray) -> np.ndarray:
    top = scores.max(axis=1, initial=-np.inf)
    return top + np.log(np.exp(scores - top[:, None]).sum(axis=1))
