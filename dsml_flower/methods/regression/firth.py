"""Firth's (1993) penalised likelihood, whose estimates are finite under separation (Heinze and Schemper, 2002).

Its gradient needs each row's leverage, and so the information over all sites first. A step therefore takes two trips.
"""

from collections.abc import Callable

import numpy as np

from dsml_flower.methods.regression.newton import Minimum
from dsml_flower.models.matrix import Derivatives

_SETTLED = 1e-8  # the last step, in standard errors
_LONGEST_STEP = 5.0


def penalty_sums(Z: np.ndarray, curvatures: np.ndarray, skews: np.ndarray, root: np.ndarray) -> np.ndarray:
    """One site's part of the gradient of half the information's log determinant. root @ root.T is its inverse."""
    return curvatures * np.square(Z @ root).sum(axis=1) * skews @ Z / 2


def minimise_firth(
    evaluate: Callable[[np.ndarray], Derivatives],
    pull: Callable[[np.ndarray, np.ndarray], np.ndarray],
    start: np.ndarray,
    trips: int,
) -> Minimum:
    """Newton's steps on the information, plus the penalty's own curvature as its gradients reveal it (rank one)."""
    point, step, best, losses = np.zeros(len(start)), start, np.inf, list[float]()
    curvature, pulled = np.zeros((len(start), len(start))), None
    while len(losses) < trips:
        trial = evaluate(point + step)
        values, axes = np.linalg.eigh(trial.hessian)
        loss = trial.loss - np.log(np.maximum(values, 1e-300)).sum() / 2
        losses.append(float(loss))
        if not loss <= best + 1e-11 * (1 + abs(best)) or values.min(initial=1) <= 0:
            step = step / 2
            continue
        root = axes / np.sqrt(values)
        point, best, before, pulled = point + step, loss, pulled, pull(point + step, root)
        if before is not None:
            missed = before - pulled - curvature @ step
            if abs(missed @ step) > 1e-6 * np.linalg.norm(missed) * np.linalg.norm(step):
                curvature += np.outer(missed, missed) / (missed @ step)
        relative, turned = np.linalg.eigh(np.eye(len(start)) + root.T @ curvature @ root)
        newton = -turned @ (turned.T @ root.T @ (trial.gradient - pulled) / np.clip(relative, 0.1, 10))
        step = root @ newton
        if np.linalg.norm(newton) < _SETTLED:
            return Minimum(point + step, root @ root.T, np.empty((len(point), 0)), losses, True)
        step *= min(1, _LONGEST_STEP / np.abs(step).max())
    return Minimum(point, np.empty((0, 0)), np.empty((len(point), 0)), losses, False)
