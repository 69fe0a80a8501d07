"""Full-memory L-BFGS for several problems at once, where every evaluation costs a trip."""

from collections.abc import Callable

import numpy as np

from dsml_flower.methods.svm.landmark.hinge import LENGTHS

_MOST_REACH = 1.3  # the loss flattens along a step, as rows leave the margin
_ENOUGH = 0.3  # of the best length's gain, for the whole step to be taken
_LAST_STEP = 0.5

Operator = Callable[[np.ndarray], np.ndarray]


class Descent:
    """A vector holds all problems' parameters, each from its entry of `starts`.

    Evaluate the losses at `LENGTHS` of the way from `point` to `trial`, and the gradient at `trial`; then `advance`.
    """

    def __init__(self, start: np.ndarray, starts: np.ndarray) -> None:
        self._starts, self._sizes = starts[:-1], np.diff(starts)
        self.point, self.trial = start, start
        self._gradient = self._preconditioned = np.zeros_like(start)
        self.loss = self.expected_gain = np.full(len(self._sizes), np.inf)
        self._pairs: list[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]] = []
        self._scale, self._reach = np.ones((2, len(self._sizes)))
        self._trusted = np.zeros(len(self._sizes), bool)

    def dot(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Each problem's own."""
        return np.add.reduceat(first * second, self._starts, axis=-1)

    def _spread(self, by_problem: np.ndarray) -> np.ndarray:
        return np.repeat(by_problem, self._sizes)

    def advance(
        self, losses: np.ndarray, gradient: np.ndarray, precondition: Operator, redefined: bool = False
    ) -> None:
        """Both are without the penalty, |w|^2 / 2. Short of the whole step, the gradient is interpolated.

        If the loss was `redefined` since the last step, that of the shortest length stands for the start's.
        """
        step, problems = self.trial - self.point, np.arange(len(self.loss))
        places = self.point + np.outer(LENGTHS, step)
        losses, gradient = losses + self.dot(places, places) / 2, gradient + self.trial
        preconditioned = precondition(gradient)  # it is linear, so this one product serves the whole step
        changes = gradient - self._gradient, preconditioned - self._preconditioned
        best, taken = np.full(len(problems), -1), np.ones(len(problems))
        if np.isfinite(self.loss).all():
            if redefined:
                self.loss = losses[0]
            self._add_pair(step, *changes)
            self._trusted = self.loss - losses[-1] >= _ENOUGH * np.maximum(self.loss - losses.min(axis=0), 0)
            best = np.where(self._trusted, -1, losses.argmin(axis=0))
            taken = np.where(losses[best, problems] <= self.loss, LENGTHS[best], 0)
            self._reach = np.where(
                self._trusted,
                np.minimum(_MOST_REACH, 2 * self._reach),
                self._reach * np.sqrt(np.maximum(taken, LENGTHS[0])),
            )
        along, self.loss = self._spread(taken), np.minimum(self.loss, losses[best, problems])
        self.point = self.point + along * step
        self._gradient, self._preconditioned = (
            self._gradient + along * changes[0],
            self._preconditioned + along * changes[1],
        )
        step = self._step()
        self.expected_gain, self.trial = (
            -self.dot(self._gradient, step) / 2,
            self.point + self._spread(self._reach) * step,
        )

    def last(self) -> np.ndarray:
        """A problem whose last step held goes part of the next one unchecked, or that gradient would be wasted."""
        return self.point + self._spread(_LAST_STEP * self._trusted) * (self.trial - self.point)

    def _add_pair(self, s: np.ndarray, y: np.ndarray, preconditioned: np.ndarray) -> None:
        """`s` is the step and `y` the change of the gradient, as in Nocedal and Wright."""
        curvature, assumed = self.dot(s, y), self.dot(y, preconditioned)
        usable = (curvature > 1e-100) & (assumed > 1e-100)
        self._pairs.append((s, y, preconditioned, np.divide(1, curvature, out=np.zeros_like(curvature), where=usable)))
        self._scale = np.clip(np.divide(curvature, assumed, out=self._scale.copy(), where=usable), 1e-4, 4)

    def _step(self) -> np.ndarray:
        rest, step, alphas = self._gradient, self._preconditioned, []
        for s, y, preconditioned, rho in reversed(self._pairs):
            alphas.append(rho * self.dot(s, rest))
            alpha = self._spread(alphas[-1])
            rest, step = rest - alpha * y, step - alpha * preconditioned
        step = self._spread(self._scale) * step
        for (s, y, _, rho), alpha in zip(self._pairs, reversed(alphas), strict=True):
            step += self._spread(alpha - rho * self.dot(y, step)) * s
        return -step
