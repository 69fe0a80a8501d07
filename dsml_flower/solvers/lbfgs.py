"""Full-memory L-BFGS with no line search, since every evaluation costs a trip."""

from collections.abc import Callable

import numpy as np


class Descent:
    """Evaluate at `trial`, then call `advance`. `point` is the best place so far."""

    def __init__(self, start: np.ndarray, precondition: Callable[[np.ndarray], np.ndarray]) -> None:
        self.point = self.trial = start
        self.loss = self.expected_gain = np.inf
        self._gradient = np.zeros_like(start)
        self._precondition = precondition
        self._pairs: list[tuple[np.ndarray, np.ndarray]] = []

    def advance(self, loss: float, gradient: np.ndarray) -> None:
        """A step that raised the loss is not taken, but what it showed of the curvature is kept."""
        moved, turned = self.trial - self.point, gradient - self._gradient
        if moved @ turned > 0:
            self._pairs.append((moved, turned))
        if loss <= self.loss:
            self.point, self.loss, self._gradient = self.trial, loss, gradient
        step = -self._inverse_hessian(self._gradient)
        self.trial, self.expected_gain = self.point + step, float(-self._gradient @ step / 2)

    def _inverse_hessian(self, vector: np.ndarray) -> np.ndarray:
        shares = []
        for moved, turned in reversed(self._pairs):
            shares.append(moved @ vector / (moved @ turned))
            vector = vector - shares[-1] * turned
        vector = self._precondition(vector)
        for (moved, turned), share in zip(self._pairs, reversed(shares), strict=True):
            vector = vector + (share - turned @ vector / (moved @ turned)) * moved
        return vector
