"""Firth's (1993) penalised likelihood, whose estimates are finite under separation (Heinze and Schemper, 2002).

Its gradient needs each row's leverage, and so the information over all sites first. A step therefore takes two trips.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dsml_flower.families.likelihoods.matrix import Derivatives
from dsml_flower.methods.regression.newton import Minimum, no_directions, unconverged, within_rounding_of

_SETTLED = 1e-8  # The last step, in standard errors.
_LONGEST_STEP = 5.0  # Of any one coefficient.
_CURVATURE_BOUNDS = (0.1, 10)  # Relative to the information.


def penalty_sums(X: np.ndarray, curvatures: np.ndarray, skews: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Return one site's part of the gradient of half the information's log determinant.

    root @ root.T is the inverse of the information over all sites. A row's skew is the slope of the logarithm of its
    curvature, by its linear predictor.
    """
    leverages = curvatures * np.square(X @ root).sum(axis=1)
    return leverages * skews @ X / 2


class Visit(NamedTuple):
    """What the first of a step's two trips tells of a point."""

    point: np.ndarray
    loss: float  # With the penalty. It is infinite where the information is singular.
    likelihood_gradient: np.ndarray  # Of the loss without the penalty.
    root: np.ndarray  # root @ root.T is the inverse information.


class Slope(NamedTuple):
    """The penalised loss's gradient at a point, and an estimate of the inverse of its Hessian."""

    gradient: np.ndarray
    inverse_hessian: np.ndarray


class Path:
    """A walk over the penalised loss, which learns the penalty's own curvature from its gradients on the way."""

    def __init__(
        self,
        evaluate: Callable[[np.ndarray], Derivatives],
        penalty_gradient_at: Callable[[np.ndarray, np.ndarray], np.ndarray],
    ) -> None:
        self._evaluate = evaluate
        self._penalty_gradient_at = penalty_gradient_at
        self._penalty_curvature: np.ndarray = np.empty((0, 0))
        self._previous: tuple[np.ndarray, np.ndarray] | None = None  # a point, and the penalty's gradient there

    def visit(self, point: np.ndarray) -> Visit:
        """Find the loss at a point, in one trip."""
        trial = self._evaluate(point)
        eigenvalues, axes = np.linalg.eigh(trial.hessian)
        if eigenvalues.min(initial=1) <= 0:
            return Visit(point, np.inf, trial.gradient, axes)
        loss = float(trial.loss - np.log(eigenvalues).sum() / 2)
        return Visit(point, loss, trial.gradient, axes / np.sqrt(eigenvalues))

    def slope_at(self, visit: Visit) -> Slope:
        """Find the gradient at a point that was visited, in one trip."""
        root = visit.root
        penalty_gradient = self._penalty_gradient_at(visit.point, root)
        if self._previous is None:
            self._penalty_curvature = np.zeros(root.shape)
        else:
            previous_point, previous_gradient = self._previous
            step = visit.point - previous_point
            _update_rank_one(self._penalty_curvature, step, previous_gradient - penalty_gradient)
        self._previous = visit.point, penalty_gradient
        # In the basis `root` the information is the identity. The curvature is kept within a factor of ten of that.
        curvatures, rotation = np.linalg.eigh(np.eye(len(root)) + root.T @ self._penalty_curvature @ root)
        axes = root @ rotation / np.sqrt(np.clip(curvatures, *_CURVATURE_BOUNDS))
        return Slope(visit.likelihood_gradient - penalty_gradient, axes @ axes.T)


def shortened(step: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Return the step, cut so that it stays where the information at the point means something."""
    limit = max(_LONGEST_STEP, np.abs(point).max(initial=0) / 2)  # Steep coefficients may grow in proportion.
    longest = np.abs(step).max(initial=0)
    if longest <= limit:
        return step
    return step * limit / longest


def minimise_firth(path: Path, start: np.ndarray, trips: int) -> Minimum:
    """Take Newton's steps on the information, plus the penalty's own curvature as its gradients reveal it."""
    point = np.zeros(len(start))
    step = start
    best_loss = np.inf
    losses: list[float] = []
    for _ in range(trips):
        visit = path.visit(point + step)
        if not np.isfinite(visit.loss):
            step = step / 2
            continue
        losses.append(visit.loss)
        if visit.loss > within_rounding_of(best_loss):
            step = step / 2
            continue
        point = visit.point
        best_loss = visit.loss
        slope = path.slope_at(visit)
        step = -slope.inverse_hessian @ slope.gradient
        if np.linalg.norm(np.linalg.solve(visit.root, step)) < _SETTLED:
            return Minimum(point + step, visit.root @ visit.root.T, no_directions(point), losses, converged=True)
        step = shortened(step, point)
    return unconverged(point, losses)


def _update_rank_one(curvature: np.ndarray, step: np.ndarray, gradient_change: np.ndarray) -> None:
    """Make the symmetric rank-one update in place, unless its divisor is too near 0."""
    unexplained = gradient_change - curvature @ step
    if abs(unexplained @ step) > 1e-6 * np.linalg.norm(unexplained) * np.linalg.norm(step):
        curvature += np.outer(unexplained, unexplained) / (unexplained @ step)
