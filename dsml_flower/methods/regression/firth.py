"""Firth's (1993) penalised likelihood, whose estimates are finite under separation (Heinze and Schemper, 2002).

Its gradient needs each row's leverage, and so the information over all sites first. A step therefore takes two trips.
"""

from collections.abc import Callable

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


def minimise_firth(
    evaluate: Callable[[np.ndarray], Derivatives],
    penalty_gradient_at: Callable[[np.ndarray, np.ndarray], np.ndarray],
    start: np.ndarray,
    trips: int,
) -> Minimum:
    """Take Newton's steps on the information, plus the penalty's own curvature as its gradients reveal it."""
    point = np.zeros(len(start))
    step = start
    best_loss = np.inf
    losses: list[float] = []
    penalty_curvature = np.zeros((len(start), len(start)))
    previous_gradient = None
    while len(losses) < trips:
        trial = evaluate(point + step)
        eigenvalues, axes = np.linalg.eigh(trial.hessian)
        loss = trial.loss - np.log(np.maximum(eigenvalues, 1e-300)).sum() / 2
        losses.append(float(loss))
        if not loss <= within_rounding_of(best_loss) or eigenvalues.min(initial=1) <= 0:
            step = step / 2
            continue
        point = point + step
        best_loss = loss
        root = axes / np.sqrt(eigenvalues)
        penalty_gradient = penalty_gradient_at(point, root)
        if previous_gradient is not None:
            _update_rank_one(penalty_curvature, step, previous_gradient - penalty_gradient)
        previous_gradient = penalty_gradient
        # In the basis `root` the information is the identity. The curvature is kept within a factor of ten of that.
        curvatures, rotation = np.linalg.eigh(np.eye(len(start)) + root.T @ penalty_curvature @ root)
        rotated_gradient = rotation.T @ root.T @ (trial.gradient - penalty_gradient)
        step_in_errors = -rotation @ (rotated_gradient / np.clip(curvatures, *_CURVATURE_BOUNDS))
        step = root @ step_in_errors
        if np.linalg.norm(step_in_errors) < _SETTLED:
            return Minimum(point + step, root @ root.T, no_directions(point), losses, converged=True)
        step *= min(1, _LONGEST_STEP / np.abs(step).max())
    return unconverged(point, losses)


def _update_rank_one(curvature: np.ndarray, step: np.ndarray, gradient_change: np.ndarray) -> None:
    """Make the symmetric rank-one update in place, unless its divisor is too near 0."""
    unexplained = gradient_change - curvature @ step
    if abs(unexplained @ step) > 1e-6 * np.linalg.norm(unexplained) * np.linalg.norm(step):
        curvature += np.outer(unexplained, unexplained) / (unexplained @ step)
