"""Full-memory L-BFGS for several problems at once, one in each column, where every evaluation costs a trip."""

from collections.abc import Callable

import numpy as np

# The loss changes its curvature along a step, so a lone trial often overshoots. Three share a trip's kernel values.
_LENGTHS = np.array([0.4, 1, 2.5])
_MOST_REACH = 20
_FIRST_SCALES = np.array([1 / 2, 1, 2])


class Descent:
    """Evaluate at `trials`, whose columns are one block for each length of step, then call `advance`.

    `point` holds the best place so far of each problem, and `loss` its loss.
    """

    def __init__(self, start: np.ndarray, precondition: Callable[[np.ndarray], np.ndarray]) -> None:
        self.point, self._gradient = start, np.zeros_like(start)
        self.loss = self.expected_gain = np.full(start.shape[1], np.inf)
        self.trials = np.hstack([scale * start for scale in _FIRST_SCALES])
        self._precondition = precondition
        self._pairs: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._scale, self._reach = np.ones((2, start.shape[1]))

    def advance(self, losses: np.ndarray, gradients: np.ndarray) -> None:
        """Take the best trial. If it raised the loss, keep only what it showed of the curvature."""
        problems = len(self.loss)
        best = losses.reshape(-1, problems).argmin(axis=0)
        chosen = best * problems + np.arange(problems)
        trial, loss, gradient = self.trials[:, chosen], losses[chosen], gradients[:, chosen]
        better = loss <= self.loss
        if np.isfinite(self.loss).all():
            self._learn(trial - self.point, gradient - self._gradient)
            self._reach = np.minimum(_MOST_REACH, self._reach * np.where(better, _LENGTHS[best], _LENGTHS[0] / 3))
        self.point, self._gradient = np.where(better, trial, self.point), np.where(better, gradient, self._gradient)
        self.loss = np.minimum(loss, self.loss)
        step = -self._inverse_hessian(self._gradient)
        self.expected_gain = -_dot(self._gradient, step) / 2
        self.trials = np.hstack([self.point + length * self._reach * step for length in _LENGTHS])

    def _learn(self, moved: np.ndarray, turned: np.ndarray) -> None:
        bend, assumed = _dot(moved, turned), _dot(turned, self._precondition(turned))
        usable = (bend > 1e-100) & (assumed > 1e-100)
        self._pairs.append((moved, turned, np.divide(1, bend, out=np.zeros_like(bend), where=usable)))
        # The root of the usual scale: one direction says only so much about the others.
        self._scale = np.sqrt(np.clip(np.divide(bend, assumed, out=self._scale**2, where=usable), 1e-4, 4))

    def _inverse_hessian(self, vectors: np.ndarray) -> np.ndarray:
        shares = []
        for moved, turned, weight in reversed(self._pairs):
            shares.append(weight * _dot(moved, vectors))
            vectors = vectors - shares[-1] * turned
        vectors = self._scale * self._precondition(vectors)
        for (moved, turned, weight), share in zip(self._pairs, reversed(shares), strict=True):
            vectors = vectors + (share - weight * _dot(turned, vectors)) * moved
        return vectors


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", first, second)
