"""A quadratic model of the loss, and its minimum under the priors.

The sites send only each cell's own curvature. How the terms overlap is learnt from the change in the gradient over each
step, by BFGS in the compact form of Byrd, Nocedal and Schnabel (1994). It is learnt of the loss alone, so the priors
can change at every step, and nothing that was learnt is lost.

A *point* has a row for each cell and then one for the intercepts, and a column for each function.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_TINY = np.finfo(float).tiny
# A secant is kept if so much of its curvature is not in the later ones. If the Hessian varies, a little is all error.
_NEW_IF_EXACT = 1e-6
_NEW_OTHERWISE = 0.1


class Secant(NamedTuple):
    """A step, scaled to a curvature of 1."""

    step: np.ndarray
    change: np.ndarray  # in the gradient


class Minimum(NamedTuple):
    step: np.ndarray
    pull: np.ndarray  # Minus the loss's gradient there. Each term's values are its prior covariance times this.
    # For each term: the precision of its cells' totals if its values are unknown, summed over the functions.
    marginal_precisions: list[np.ndarray]


class Quadratic:
    """The loss about one point."""

    def __init__(self, starts: np.ndarray, gradient: np.ndarray, curvature: np.ndarray, secants: Sequence[Secant]):
        self.starts = starts
        self.gradient = gradient
        self.curvature = curvature[:-1]
        self.total_curvature = np.maximum(curvature[-1], _TINY)
        # The Hessian is that of terms that do not overlap, less `directions` (`middle`)^-1 `directions`'.
        self.directions = np.zeros((*gradient.shape, 0))
        self.middle = np.zeros((0, 0))
        if secants:
            steps = np.stack([secant.step for secant in secants], axis=-1)
            changes = np.stack([secant.change for secant in secants], axis=-1)
            expected_changes = self._without_overlap(steps)
            products = _inner(steps, changes)
            earlier = np.tril(products, -1)
            self.directions = np.concatenate([expected_changes, changes], axis=-1)
            self.middle = np.block(
                [[_inner(steps, expected_changes), earlier], [earlier.T, -np.diag(products.diagonal())]]
            )

    def change_over(self, step: np.ndarray) -> np.ndarray:
        """Return the Hessian times a step."""
        steps = step[..., None]
        correction = self.directions @ np.linalg.solve(self.middle, _inner(self.directions, steps))
        return (self._without_overlap(steps) - correction)[..., 0]

    def minimum(self, point: np.ndarray, covariances: Sequence[np.ndarray]) -> Minimum:
        """Minimise the model plus the priors' penalty. No covariance is inverted, so any may be singular."""
        at_zero = self.gradient - self.change_over(point)
        targets = np.concatenate([-at_zero[..., None], self.directions], axis=-1)
        solved, marginal_precisions = self._solve_without_overlap(targets, covariances)

        # Woodbury's identity adds the overlap.
        plain, of_directions = solved[..., :1], solved[..., 1:]
        middle = self.middle - _inner(self.directions, of_directions)
        best = plain + of_directions @ np.linalg.solve(middle, _inner(self.directions, plain))
        step = best[..., 0] - point
        return Minimum(step, -self.gradient - self.change_over(step), marginal_precisions)

    def _without_overlap(self, steps: np.ndarray) -> np.ndarray:
        """Return the change in the gradient over each of some steps, if the terms were independent of each other."""
        curvature = self.curvature[..., None]
        total = self.total_curvature[..., None]
        term_means = np.add.reduceat(curvature * steps[:-1], self.starts[:-1]) / total
        mean_score = steps[-1] + term_means.sum(axis=0)
        centred = steps[:-1] - np.repeat(term_means, np.diff(self.starts), axis=0)
        return np.concatenate([curvature * (centred + mean_score), [total * mean_score]])

    def _solve_without_overlap(
        self, targets: np.ndarray, covariances: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Solve for each term alone, with the intercepts left free. Also return the terms' marginal precisions."""
        shares = self.curvature / self.total_curvature
        centred = targets[:-1] - shares[..., None] * targets[-1]
        solved = np.empty_like(targets)
        marginal_precisions = []
        for start, end, covariance in zip(self.starts, self.starts[1:], covariances, strict=False):
            curvature = self.curvature[start:end].T[..., None]  # (functions, cells, 1)
            share = shares[start:end].T[:, None]  # (functions, 1, cells)
            identity = np.eye(end - start)
            # The term's precision is diag(curvature) less curvature times share, which is quick to multiply by.
            inverse = np.linalg.inv(identity + curvature * (covariance - share @ covariance))
            solved[start:end] = (covariance @ (inverse @ centred[start:end].swapaxes(0, 1))).swapaxes(0, 1)
            marginal = inverse * curvature.swapaxes(1, 2) - (inverse @ curvature) * share
            marginal_precisions.append(marginal.sum(axis=0))
        solved[-1] = targets[-1] / self.total_curvature[:, None] - np.einsum("cf,cfk->fk", shares, solved[:-1])
        return solved, marginal_precisions


def conjugate(secants: Sequence[Secant], are_exact: bool) -> list[Secant]:
    """Take the later steps out of each earlier one. BFGS then agrees with them all, and not only with the last."""
    least_curvature = _NEW_IF_EXACT if are_exact else _NEW_OTHERWISE
    kept: list[Secant] = []
    for step, change in reversed(secants):
        for later in kept:
            overlap = np.vdot(step, later.change)
            step = step - overlap * later.step
            change = change - overlap * later.change
        curvature = np.vdot(step, change)
        if curvature > least_curvature:
            kept.append(Secant(step / np.sqrt(curvature), change / np.sqrt(curvature)))
    return kept[::-1]


def _inner(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the inner product of each point in one stack with each in another."""
    return np.tensordot(left, right, axes=((0, 1), (0, 1)))
