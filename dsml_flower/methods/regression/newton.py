"""Newton's method on summed derivatives, where each evaluation costs a trip and a finite minimum may not exist."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.models.matrix import Derivatives

_COLLINEAR = 1e-10  # the share of a column's weighted variance that the earlier columns leave unexplained
_FLAT = 1e-9  # curvature, relative to the start's, at which a direction's rows are fitted perfectly
_FADING = 0.5  # separated rows lose a factor e of their curvature at every Newton step; other rows settle
_STRETCH = 25.0
_UNMOVED = 3e-6  # about the change of a row's linear function. A standard error moves by far less than half of it
_WIDE = 200  # parameters
_SETTLED = 1e-7  # the last step, in standard errors

Evaluate = Callable[[np.ndarray], Derivatives]


@dataclass(frozen=True)
class Minimum:
    point: np.ndarray
    covariance: np.ndarray  # valid for the contrasts that are estimable
    unbounded: np.ndarray  # orthonormal columns: the directions in which the loss falls for ever
    losses: list[float]
    converged: bool

    def estimable(self, contrasts: np.ndarray) -> np.ndarray:
        return np.linalg.norm(contrasts @ self.unbounded, axis=1) <= 1e-4 * np.linalg.norm(contrasts, axis=1)


def independent_columns(gram: np.ndarray, order: list[int]) -> list[int]:
    """Cholesky in the given order, passing over each column that the earlier ones determine."""
    factor = np.zeros((len(gram), len(order)))
    kept: list[int] = []
    for column in order:
        residual = gram[:, column] - factor[:, : len(kept)] @ factor[column, : len(kept)]
        if residual[column] > _COLLINEAR * gram[column, column]:
            factor[:, len(kept)] = residual / np.sqrt(residual[column])
            kept.append(column)
    return sorted(kept)


class Penalty(NamedTuple):
    """scikit-learn's L2 penalty, which treats more than two classes alike, in our parameters."""

    classes: int
    strengths: np.ndarray  # of one function's parameters

    def times(self, point: np.ndarray) -> np.ndarray:
        coef = point.reshape(self.classes - 1, -1)
        return (self.strengths * (coef - coef.sum(axis=0) * (self.classes > 2) / self.classes)).ravel()

    def add_to(self, hessian: np.ndarray) -> np.ndarray:
        functions, each = self.classes - 1, np.arange(len(self.strengths))
        mixing = np.eye(functions) - (self.classes > 2) / self.classes
        places = np.arange(functions)[:, None] * len(each) + each
        hessian[places[:, None], places[None]] += mixing[:, :, None] * self.strengths
        return hessian

    def applied(self, point: np.ndarray, sums: Derivatives) -> Derivatives:
        """It changes the Hessian in place."""
        pull = self.times(point)
        hessian = self.add_to(sums.hessian) if sums.hessian.size else sums.hessian
        return Derivatives(sums.loss + float(point.ravel() @ pull) / 2, sums.gradient + pull, hessian)


def _downhill(
    evaluate: Evaluate, penalty: Penalty, coef: np.ndarray, loss: float, step: np.ndarray
) -> tuple[np.ndarray, Derivatives]:
    while (
        not (found := penalty.applied(coef + step, evaluate(coef + step))).loss <= loss and np.abs(step).max() > 1e-12
    ):
        step = step / 2
    return coef + step, found


def minimise_alone(
    evaluate: Evaluate, coef: np.ndarray, penalty: Penalty, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """At one site, where an evaluation is cheap and the penalty makes sure of a minimum. With the last Hessian."""
    found = penalty.applied(coef, evaluate(coef))
    for _ in range(100):
        step = -np.linalg.solve(found.hessian, found.gradient).reshape(coef.shape)
        if (gain := -found.gradient @ step.ravel()) < 1e-6:
            return coef + step, found.hessian
        coef, found = _downhill(evaluate, penalty, coef, found.loss, step)
        if gain < tolerance:
            break
    return coef, found.hessian


def descend_alone(
    evaluate: Evaluate,
    coef: np.ndarray,
    penalty: Penalty,
    precondition: Callable[[np.ndarray], np.ndarray],
    tolerance: float,
) -> np.ndarray:
    """The same without Hessians, by L-BFGS."""
    found, pairs = penalty.applied(coef, evaluate(coef)), deque[tuple[np.ndarray, np.ndarray]](maxlen=20)
    for _ in range(300):
        step, shares = -found.gradient, []
        for s, y in reversed(pairs):
            shares.append(s @ step / (s @ y))
            step = step - shares[-1] * y
        step = precondition(step) * (pairs[-1][0] @ (y := pairs[-1][1]) / (y @ precondition(y)) if pairs else 1)
        for (s, y), share in zip(pairs, reversed(shares), strict=True):
            step = step + (share - y @ step / (s @ y)) * s
        if -found.gradient @ step < tolerance:
            return coef + step.reshape(coef.shape)
        (earlier, before), (coef, found) = (
            (coef, found),
            _downhill(evaluate, penalty, coef, found.loss, step.reshape(coef.shape)),
        )
        if (s := (coef - earlier).ravel()) @ (y := found.gradient - before.gradient) <= 0:
            break
        pairs.append((s, y))
    return coef


def minimise(
    evaluate: Callable[[np.ndarray], Derivatives],
    start: np.ndarray,
    metric: np.ndarray,
    loss_at_zero: float,
    trips: int,
    penalised: bool,
    costly: bool = False,
) -> Minimum:
    """`metric` is a positive definite Hessian near `start`; curvature is judged relative to it.

    If Hessians are `costly`, none is spent on the errors' seventh digit.
    """
    unwhiten = None
    point, loss, step = np.zeros(len(start)), loss_at_zero, start
    fallback: np.ndarray | None = None  # the plain Newton step, while a stretched one is on trial
    before: np.ndarray | None = None  # the Hessian at the last accepted point
    patience, losses = 0, []
    for _ in range(trips):
        trial = evaluate(point + step)
        losses.append(trial.loss)
        if trial.loss > loss + 1e-11 * (1 + abs(loss)):
            if fallback is None:
                step = step * _shorter(loss, trial.loss, trial.gradient @ step)
            else:
                step, fallback, patience = fallback, None, 3
            continue
        point, loss, fallback, patience = point + step, trial.loss, None, patience - 1
        # Eigenvectors cost twenty times a factor. A wide fit goes without them while no direction is flat or fading.
        earlier = None if penalised or patience > 0 else before
        if (
            len(start) > _WIDE
            and (factor := _factor(trial.hessian, _FLAT, metric)) is not None
            and (earlier is None or _factor(trial.hessian, _FADING, earlier) is not None)
        ):
            from scipy.linalg import cho_solve, lapack  # SciPy is slow to import

            # That factor is of a matrix so near the Hessian that it serves for the step.
            step, before = -cho_solve((factor, True), trial.gradient, check_finite=False), trial.hessian
            if _is_last(step, abs(trial.gradient @ step) ** 0.5, costly):
                half = lapack.dpotri(_factor(trial.hessian, 0, metric), lower=True, overwrite_c=True)[0]
                covariance = half + half.T
                np.fill_diagonal(covariance, half.diagonal())
                return Minimum(point + step, covariance, np.empty((len(point), 0)), losses, True)
            continue
        unwhiten = np.linalg.inv(np.linalg.cholesky(metric)).T if unwhiten is None else unwhiten
        curvatures, axes = np.linalg.eigh(unwhiten.T @ trial.hessian @ unwhiten)
        axes = unwhiten @ axes
        flat = (curvatures < _FLAT) & (np.abs(axes.T @ trial.gradient) < 1e-6)
        basis = axes[:, ~flat] / np.sqrt(np.maximum(curvatures[~flat], _FLAT))  # the Hessian is the identity here
        newton = -basis.T @ trial.gradient
        step = basis @ newton
        if _is_last(step, np.linalg.norm(newton), costly):
            return Minimum(point + step, basis @ basis.T, np.linalg.qr(axes[:, flat])[0], losses, True)
        if before is not None and patience <= 0 and (fading := _fading_part(newton, basis.T @ before @ basis)).any():
            step, fallback = step + _STRETCH * basis @ fading, step
        before = trial.hessian
    return Minimum(point, np.empty((0, 0)), np.empty((len(point), 0)), losses, False)


class NewtonStep:
    """From `origin`, in the directions that have curvature. `metric` is as in `minimise`."""

    def __init__(self, origin: np.ndarray, there: Derivatives, metric: np.ndarray) -> None:
        self.origin, self.loss, self._hessian = origin, there.loss, there.hessian
        self.unbounded, self._basis = np.empty((len(origin), 0)), None
        if is_positive_definite(there.hessian - _FLAT * metric):
            self.step = -np.linalg.solve(there.hessian, there.gradient)
        else:
            unwhiten = np.linalg.inv(np.linalg.cholesky(metric)).T
            curvatures, axes = np.linalg.eigh(unwhiten.T @ there.hessian @ unwhiten)
            axes, flat = unwhiten @ axes, curvatures < _FLAT
            self.unbounded, self._basis = np.linalg.qr(axes[:, flat])[0], axes[:, ~flat] / np.sqrt(curvatures[~flat])
            self.step = -self._basis @ (self._basis.T @ there.gradient)
        self.in_errors = float(abs(there.gradient @ self.step)) ** 0.5  # its length, in standard errors

    def covariance(self) -> np.ndarray:
        return np.linalg.inv(self._hessian) if self._basis is None else self._basis @ self._basis.T


def is_positive_definite(matrix: np.ndarray) -> bool:
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


def _is_last(step: np.ndarray, errors: Any, costly: bool) -> bool:
    """It is still taken. With many rows, a step of more standard `errors` leaves the Hessian as it is too."""
    if errors < _SETTLED:
        return bool(np.abs(step).max(initial=0) < 1e-3)
    return bool(costly and errors < 1e-3 and np.linalg.norm(step) < _UNMOVED)


def _factor(hessian: np.ndarray, share: float, other: np.ndarray) -> np.ndarray | None:
    """Cholesky's lower one, of the Hessian less a `share` of the `other`, if that is positive definite."""
    from scipy.linalg import lapack

    difference = -share * other
    difference += hessian
    factor, fault = lapack.dpotrf(difference.T, lower=True, overwrite_a=True)
    return None if fault else factor


def _shorter(before: float, after: float, slope_after: float) -> float:
    """Where along a step that overshot the parabola through both ends is lowest."""
    curvature = before - after + slope_after
    return float(np.clip(1 - slope_after / (2 * curvature), 0.05, 0.5)) if curvature > 0 else 0.05


def _fading_part(newton: np.ndarray, earlier_hessian: np.ndarray) -> np.ndarray:
    """The part of a step that chases separated rows, once the rest has nearly settled.

    Newton's method gains one unit of log odds a trip on such rows. A stretched step gets to the limit at once.
    """
    growth, axes = np.linalg.eigh(earlier_hessian)
    fading = axes[:, growth > 1 / _FADING]
    part = fading @ (fading.T @ newton)
    return part if np.linalg.norm(newton - part) < 0.3 * np.linalg.norm(part) else np.zeros_like(part)
