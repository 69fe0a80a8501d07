"""Full-memory L-BFGS for several problems at once, where every evaluation costs a trip.

Each problem is to minimise |w|^2 / 2 + loss(w). The symbols are those of Nocedal and Wright: s is a step, y the
change of the gradient over it, rho = 1 / s'y, and H the preconditioner, a first guess at the inverse Hessian.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.svm.landmark.hinge import STEP_FRACTIONS

_MAX_STEP_SIZE = 1.3  # It is above 1 because the loss flattens along a step, as rows leave the margin.
_SUFFICIENT_GAIN = 0.3  # The whole step is taken if it gains this share of what the best length does.
_UNCHECKED_STEP = 0.5  # The share of a further step that is taken at the end.
_MIN_CURVATURE = 1e-100
_SCALE_BOUNDS = (1e-4, 4)  # Of the factor by which H is fitted to the curvature.
_WHOLE_STEP = -1  # Its index in `STEP_FRACTIONS`.

Operator = Callable[[np.ndarray], np.ndarray]


class _Correction(NamedTuple):
    s: np.ndarray
    y: np.ndarray
    Hy: np.ndarray
    rho: np.ndarray  # One for each problem. It is 0 where the curvature is unusable.


class Descent:
    """The state of the search. A vector holds all problems' parameters, each from its entry of `starts`.

    Evaluate the losses at `STEP_FRACTIONS` of the way from `point` to `trial`, and the gradient at `trial`;
    then `advance`.
    """

    def __init__(self, start: np.ndarray, starts: np.ndarray) -> None:
        self._starts = starts[:-1]
        self._sizes = np.diff(starts)
        n_problems = len(self._sizes)
        self.point = start
        self.trial = start
        self.loss = np.full(n_problems, np.inf)
        self.expected_gain = np.full(n_problems, np.inf)
        self._gradient = np.zeros_like(start)
        self._preconditioned = np.zeros_like(start)  # H times the gradient.
        self._corrections: list[_Correction] = []
        self._scale = np.ones(n_problems)  # It multiplies H.
        self._step_size = np.ones(n_problems)
        self._took_whole_step = np.zeros(n_problems, bool)

    def dot(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the inner product within each problem."""
        return np.add.reduceat(first * second, self._starts, axis=-1)

    def _per_parameter(self, by_problem: np.ndarray) -> np.ndarray:
        return np.repeat(by_problem, self._sizes)

    def advance(
        self, losses: np.ndarray, gradient: np.ndarray, precondition: Operator, redefined: bool = False
    ) -> None:
        """Move `point` towards `trial` as far as pays, and propose the next `trial`.

        `losses` and `gradient` are without the penalty. Short of the whole step, the gradient is interpolated.
        If the loss was `redefined` since the last step, that of the shortest length stands for the start's.
        """
        s = self.trial - self.point
        candidates = self.point + np.outer(STEP_FRACTIONS, s)
        losses = losses + self.dot(candidates, candidates) / 2
        gradient = gradient + self.trial
        y = gradient - self._gradient
        Hy = precondition(gradient) - self._preconditioned  # H is linear, so one product serves the whole step.

        if np.isfinite(self.loss).all():
            if redefined:
                self.loss = losses[0]
            self._add_correction(s, y, Hy)
            lengths = self._line_search(losses)
        else:  # The first evaluation is of the start itself.
            lengths = np.ones(len(self.loss))
            self.loss = np.minimum(self.loss, losses[_WHOLE_STEP])

        taken = self._per_parameter(lengths)
        self.point = self.point + taken * s
        self._gradient = self._gradient + taken * y
        self._preconditioned = self._preconditioned + taken * Hy

        direction = self._direction()
        self.expected_gain = -self.dot(self._gradient, direction) / 2
        self.trial = self.point + self._per_parameter(self._step_size) * direction

    def last(self) -> np.ndarray:
        """Return the solution.

        A problem that took its whole last step goes part of the next unchecked, or that gradient would be wasted.
        """
        lengths = np.where(self._took_whole_step, _UNCHECKED_STEP, 0.0)
        return self.point + self._per_parameter(lengths) * (self.trial - self.point)

    def _line_search(self, losses: np.ndarray) -> np.ndarray:
        """Return the share of the step that each problem takes. Update its loss and the size of its next step."""
        best_gain = np.maximum(self.loss - losses.min(axis=0), 0)
        self._took_whole_step = self.loss - losses[_WHOLE_STEP] >= _SUFFICIENT_GAIN * best_gain
        chosen = np.where(self._took_whole_step, _WHOLE_STEP, losses.argmin(axis=0))
        chosen_losses = losses[chosen, np.arange(len(self.loss))]
        lengths = np.where(chosen_losses <= self.loss, STEP_FRACTIONS[chosen], 0)
        self.loss = np.minimum(self.loss, chosen_losses)

        grown = np.minimum(_MAX_STEP_SIZE, 2 * self._step_size)
        # After a step that overshot, the next size is the geometric mean of the one tried and the one taken.
        shrunk = self._step_size * np.sqrt(np.maximum(lengths, STEP_FRACTIONS[0]))
        self._step_size = np.where(self._took_whole_step, grown, shrunk)
        return lengths

    def _add_correction(self, s: np.ndarray, y: np.ndarray, Hy: np.ndarray) -> None:
        """Remember a step, and scale H to the curvature that was met along it."""
        sy = self.dot(s, y)
        yHy = self.dot(y, Hy)
        usable = (sy > _MIN_CURVATURE) & (yHy > _MIN_CURVATURE)
        rho = np.divide(1, sy, out=np.zeros_like(sy), where=usable)
        self._corrections.append(_Correction(s, y, Hy, rho))
        scale = np.divide(sy, yHy, out=self._scale.copy(), where=usable)
        self._scale = np.clip(scale, *_SCALE_BOUNDS)

    def _direction(self) -> np.ndarray:
        """Return the quasi-Newton direction, by the two-loop recursion."""
        q = self._gradient
        Hq = self._preconditioned
        alphas = []
        for s, y, Hy, rho in reversed(self._corrections):
            alphas.append(rho * self.dot(s, q))
            alpha = self._per_parameter(alphas[-1])
            q = q - alpha * y
            Hq = Hq - alpha * Hy
        r = self._per_parameter(self._scale) * Hq
        for (s, y, _, rho), alpha in zip(self._corrections, reversed(alphas), strict=True):
            beta = rho * self.dot(y, r)
            r += self._per_parameter(alpha - beta) * s
        return -r
