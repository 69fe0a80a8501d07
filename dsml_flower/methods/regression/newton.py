"""Newton's method on summed derivatives, where each evaluation costs a trip and a finite minimum may not exist.

Under separation the loss falls for ever along some direction. Its curvature there shrinks at every step ("fading")
until none is left ("flat"). The part of a step that lies in fading directions is multiplied ("stretched"), which gets
there in fewer trips. The flat directions are reported as unbounded, and the rest of the model is still estimated.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.families.likelihoods.matrix import Derivatives

_COLLINEAR = 1e-10  # The share of a column's weighted variance that the earlier columns leave unexplained.
_FLAT = 1e-9  # The curvature, relative to the start's, at which a direction's rows are fitted perfectly.
_FADING = 0.5  # Separated rows lose a factor e of their curvature at every Newton step, while other rows settle.
STRETCH = 25.0  # What the fading part of a step is multiplied by.
_PAUSE_AFTER_A_BAD_STRETCH = 3  # Accepted steps.
_UNMOVED = 3e-6  # About the change of a row's linear predictor. A standard error moves by far less than half of it.
_WIDE = 200  # Beyond so many parameters, a fit avoids eigenvectors where it can.
_SETTLED = 1e-7  # The last step, in standard errors.
_NEARLY_SETTLED = 1e-3  # The same, where Hessians are costly and the step is also below `_UNMOVED`.
_MAX_LAST_MOVE = 1e-3  # Of any coefficient. Under separation a long step is still tiny in standard errors.
_FLAT_SLOPE = 1e-6  # A direction without curvature counts as flat only if the loss has no more slope along it.
_MAX_UNBOUNDED_SHARE = 1e-4  # Of an estimable contrast's length.
_MIN_SHORTENING = 0.05  # A step that overshot is cut to a share between this and the next.
_MAX_SHORTENING = 0.5
_SETTLED_REST = 0.3  # A step is stretched once the rest of it is below this share of its fading part.

Evaluate = Callable[[np.ndarray], Derivatives]


@dataclass(frozen=True)
class Minimum:
    point: np.ndarray
    covariance: np.ndarray  # It is valid for the contrasts that are estimable.
    unbounded: np.ndarray  # Orthonormal columns: the directions in which the loss falls for ever.
    losses: list[float]
    converged: bool

    def estimable(self, contrasts: np.ndarray) -> np.ndarray:
        """Return whether each contrast is free of the unbounded directions."""
        limits = _MAX_UNBOUNDED_SHARE * np.linalg.norm(contrasts, axis=1)
        return np.linalg.norm(contrasts @ self.unbounded, axis=1) <= limits


def no_directions(point: np.ndarray) -> np.ndarray:
    """Return the `Minimum.unbounded` of a fit in which everything is estimable."""
    return np.empty((len(point), 0))


def unconverged(point: np.ndarray, losses: list[float]) -> Minimum:
    return Minimum(point, np.empty((0, 0)), no_directions(point), losses, converged=False)


def within_rounding_of(loss: float) -> float:
    """Return the highest loss that is no worse than this one but for rounding."""
    return loss + 1e-11 * (1 + abs(loss))


def independent_columns(gram: np.ndarray, order: list[int]) -> list[int]:
    """Return the columns that the earlier ones in `order` do not determine, by a Cholesky factor that skips others."""
    factor = np.zeros((len(gram), len(order)))
    kept: list[int] = []
    for column in order:
        residual = gram[:, column] - factor[:, : len(kept)] @ factor[column, : len(kept)]
        if residual[column] > _COLLINEAR * gram[column, column]:
            factor[:, len(kept)] = residual / np.sqrt(residual[column])
            kept.append(column)
    return sorted(kept)


class Penalty(NamedTuple):
    """scikit-learn's L2 penalty, in our parameters.

    It treats more than two classes alike, so it is on each class's distance from the mean of all, the first included.
    """

    classes: int
    strengths: np.ndarray  # Of one function's parameters.

    def times(self, point: np.ndarray) -> np.ndarray:
        """Return the penalty's gradient, which is its Hessian times the point."""
        coef = point.reshape(self.classes - 1, -1)
        if self.classes > 2:
            coef = coef - coef.sum(axis=0) / self.classes
        return (self.strengths * coef).ravel()

    def add_to(self, hessian: np.ndarray) -> np.ndarray:
        """Add the penalty's Hessian in place, and return the sum."""
        n_functions = self.classes - 1
        width = len(self.strengths)
        between_functions = np.eye(n_functions)
        if self.classes > 2:
            between_functions -= 1 / self.classes
        positions = np.arange(n_functions)[:, None] * width + np.arange(width)
        hessian[positions[:, None], positions[None]] += between_functions[:, :, None] * self.strengths
        return hessian

    def applied(self, point: np.ndarray, sums: Derivatives) -> Derivatives:
        """Return the penalised derivatives. The Hessian of `sums` is changed in place."""
        penalty_gradient = self.times(point)
        loss = sums.loss + float(point.ravel() @ penalty_gradient) / 2
        hessian = self.add_to(sums.hessian) if sums.hessian.size else sums.hessian
        return Derivatives(loss, sums.gradient + penalty_gradient, hessian)


def minimise(
    evaluate: Evaluate,
    start: np.ndarray,
    metric: np.ndarray,
    loss_at_zero: float,
    trips: int,
    penalised: bool,
    costly: bool = False,
    tolerance: float = 0.0,
) -> Minimum:
    """Minimise the loss in at most `trips` evaluations, and find the directions in which it has no minimum.

    `metric` is a positive definite Hessian near `start`, and curvature is judged relative to it. If Hessians are
    `costly`, none is spent on the standard errors' seventh digit. It also ends at
    a step of under `tolerance` standard errors.
    """
    settled = max(_SETTLED, tolerance)
    unwhitening = cache(lambda: _unwhitening(metric))
    point = np.zeros(len(start))
    loss = loss_at_zero
    step = start
    plain_step: np.ndarray | None = None  # It is kept while a stretched step is on trial.
    previous_hessian: np.ndarray | None = None  # At the last accepted point.
    pause = 0  # No step is stretched while this is above 0.
    losses = []
    for _ in range(trips):
        trial = evaluate(point + step)
        losses.append(trial.loss)
        if trial.loss > within_rounding_of(loss):
            if plain_step is None:
                step = step * _shortening(loss, trial.loss, trial.gradient @ step)
            else:
                step = plain_step
                plain_step = None
                pause = _PAUSE_AFTER_A_BAD_STRETCH
            continue
        point = point + step
        loss = trial.loss
        plain_step = None
        pause -= 1
        earlier_hessian = previous_hessian if pause <= 0 else None
        previous_hessian = trial.hessian

        factored_step = _step_by_factor(trial, metric, None if penalised else earlier_hessian)
        if factored_step is not None:
            step = factored_step
            if _is_last(step, abs(trial.gradient @ step) ** 0.5, settled, costly):
                return Minimum(point + step, _inverse(trial.hessian), no_directions(point), losses, converged=True)
            continue

        basis, flat_axes = _split_by_curvature(trial, unwhitening())
        step_in_basis = -basis.T @ trial.gradient
        step = basis @ step_in_basis
        if _is_last(step, np.linalg.norm(step_in_basis), settled, costly):
            return Minimum(point + step, basis @ basis.T, np.linalg.qr(flat_axes)[0], losses, converged=True)
        if earlier_hessian is not None:
            fading = fading_part(step_in_basis, basis.T @ earlier_hessian @ basis)
            if fading.any():
                plain_step = step
                step = step + STRETCH * basis @ fading
    return unconverged(point, losses)


def _step_by_factor(trial: Derivatives, metric: np.ndarray, earlier_hessian: np.ndarray | None) -> np.ndarray | None:
    """Return a wide fit's Newton step without eigenvectors, which cost twenty times as much as a Cholesky factor.

    Return None if the fit is narrow, or if some direction is flat or fading.
    """
    if len(metric) <= _WIDE:
        return None
    factor = _factor(trial.hessian, _FLAT, metric)
    if factor is None:
        return None
    if earlier_hessian is not None and _factor(trial.hessian, _FADING, earlier_hessian) is None:
        return None
    from scipy.linalg import cho_solve  # SciPy is slow to import.

    # The factor is of a matrix so near the Hessian that it serves for the step.
    return -cho_solve((factor, True), trial.gradient, check_finite=False)


def _inverse(hessian: np.ndarray) -> np.ndarray:
    """Return the inverse of a positive definite Hessian, from its Cholesky factor."""
    from scipy.linalg import lapack

    lower_half = lapack.dpotri(_factor(hessian, 0, hessian), lower=True, overwrite_c=True)[0]
    inverse = lower_half + lower_half.T
    np.fill_diagonal(inverse, lower_half.diagonal())
    return inverse


def _unwhitening(metric: np.ndarray) -> np.ndarray:
    """Return the basis in which the metric is the identity."""
    return np.linalg.inv(np.linalg.cholesky(metric)).T


def _relative_curvatures(hessian: np.ndarray, unwhitening: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Hessian's eigenvalues relative to the metric, and their axes as columns."""
    curvatures, axes = np.linalg.eigh(unwhitening.T @ hessian @ unwhitening)
    return curvatures, unwhitening @ axes


def _split_by_curvature(trial: Derivatives, unwhitening: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a basis of the curved directions, in which the Hessian is the identity, and the flat directions."""
    return split_axes(*_relative_curvatures(trial.hessian, unwhitening), trial.gradient)


def split_axes(curvatures: np.ndarray, axes: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Do as `_split_by_curvature` does, given the Hessian's relative curvatures and their axes."""
    is_flat = (curvatures < _FLAT) & (np.abs(axes.T @ gradient) < _FLAT_SLOPE)
    basis = axes[:, ~is_flat] / np.sqrt(np.maximum(curvatures[~is_flat], _FLAT))
    return basis, axes[:, is_flat]


class NewtonStep:
    """One step from `origin`, in the directions that have curvature. `metric` is as in `minimise`."""

    def __init__(self, origin: np.ndarray, derivatives: Derivatives, metric: np.ndarray) -> None:
        self.origin = origin
        self.loss, gradient, self._hessian = derivatives
        self.unbounded = no_directions(origin)
        self._basis = None
        if is_positive_definite(self._hessian - _FLAT * metric):
            self.step = -np.linalg.solve(self._hessian, gradient)
        else:
            curvatures, axes = _relative_curvatures(self._hessian, _unwhitening(metric))
            is_flat = curvatures < _FLAT
            self.unbounded = np.linalg.qr(axes[:, is_flat])[0]
            self._basis = axes[:, ~is_flat] / np.sqrt(curvatures[~is_flat])
            self.step = -self._basis @ (self._basis.T @ gradient)
        self.in_errors = float(abs(gradient @ self.step)) ** 0.5  # The step's length, in standard errors.

    def covariance(self) -> np.ndarray:
        if self._basis is None:
            return np.linalg.inv(self._hessian)
        return self._basis @ self._basis.T


def is_positive_definite(matrix: np.ndarray) -> bool:
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


def _is_last(step: np.ndarray, length_in_errors: Any, settled: float, costly: bool) -> bool:
    """Return whether the fit ends with this step, which is still taken.

    A `costly` fit has many rows and so tiny standard errors. A step can then be longer in standard errors and still
    leave the Hessian as it is, so that another trip would change nothing.
    """
    if length_in_errors < settled:
        return bool(np.abs(step).max(initial=0) < max(_MAX_LAST_MOVE, settled / 3))
    return bool(costly and length_in_errors < _NEARLY_SETTLED and np.linalg.norm(step) < _UNMOVED)


def _factor(hessian: np.ndarray, share: float, other: np.ndarray) -> np.ndarray | None:
    """Return the lower Cholesky factor of hessian - share * other, or None if that is not positive definite."""
    from scipy.linalg import lapack

    difference = -share * other
    difference += hessian
    factor, has_failed = lapack.dpotrf(difference.T, lower=True, overwrite_a=True)
    return None if has_failed else factor


def _shortening(loss_before: float, loss_after: float, slope_after: float) -> float:
    """Return the share of a step that overshot at which the parabola through both of its ends is lowest."""
    curvature = loss_before - loss_after + slope_after
    if not curvature > 0:
        return _MIN_SHORTENING
    return float(np.clip(1 - slope_after / (2 * curvature), _MIN_SHORTENING, _MAX_SHORTENING))


def fading_part(step: np.ndarray, earlier_hessian: np.ndarray) -> np.ndarray:
    """Return the part of a step that chases separated rows, or zeros until the rest has nearly settled.

    Both arguments are in a basis in which the present Hessian is the identity. Newton's method gains one unit of log
    odds a trip on such rows, and a stretched step gets to the limit at once.
    """
    earlier_curvatures, axes = np.linalg.eigh(earlier_hessian)
    fading_axes = axes[:, earlier_curvatures > 1 / _FADING]
    part = fading_axes @ (fading_axes.T @ step)
    rest_has_settled = np.linalg.norm(step - part) < _SETTLED_REST * np.linalg.norm(part)
    return part if rest_has_settled else np.zeros_like(part)
