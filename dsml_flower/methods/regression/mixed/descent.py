"""Newton's method in the fixed effects and the covariances together, where each evaluation costs a trip.

The fixed effects are profiled out of the quadratic model, and `variance_step` moves the covariances. Separation is met
as in `newton`: a fading direction is stretched until it is flat, and is then reported as unbounded.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dsml_flower.families.likelihoods.matrix import Derivatives
from dsml_flower.methods.regression import newton
from dsml_flower.methods.regression.mixed import symmetric
from dsml_flower.methods.regression.mixed.levels import Covariance
from dsml_flower.methods.regression.mixed.variance_step import Slope, Whitened

_SETTLED = 1e-3  # The last step, in standard errors. It is still taken, and leaves an error of its square.
_MAX_LAST_MOVE = 1e-2  # Of a fixed effect, or as a share of T. Under separation a long step is tiny in standard errors.
_SURE = 1e-2  # A step of fewer standard errors is not judged by the loss, whose rounding may be larger than its gain.
_FIRST_REACH = 1.0  # In standard errors.
_REACH_GROWTH = 2.5
_STEADY = 0.1  # While T changes by a larger share, a fall in curvature is no sign of separation.
_UNIDENTIFIED = 1e-9  # The information on a variance that the data say nothing of, in the units of its basis.


class Position(NamedTuple):
    point: np.ndarray  # The fixed effects. It is empty if the loss has them profiled out already.
    roots: list[np.ndarray]  # Of each term's covariance.


class Evaluation(NamedTuple):
    """The loss at a position, with its derivatives in the fixed effects and then the packed covariances."""

    derivatives: Derivatives
    covariances: list[Covariance]
    information: np.ndarray  # This and the rest are as in `Slope`.
    precisions: np.ndarray
    residual_gradient: np.ndarray


class Limits(NamedTuple):
    trips: int
    growth: float  # The most that one step may multiply T by.
    variance: float  # Beyond this, a variance is taken to grow without bound.


class Descended(NamedTuple):
    position: Position
    last: Evaluation  # It is one negligible step before the position.
    fixed_axes: np.ndarray  # Of the fixed effects that have curvature, in which their own Hessian is the identity.
    unbounded: np.ndarray  # As in `newton.Minimum`.
    losses: list[float]

    def coupling(self) -> np.ndarray:
        """Return the Hessian's block between the fixed effects, along `fixed_axes`, and the covariances."""
        n_fixed = len(self.position.point)
        return self.fixed_axes.T @ self.last.derivatives.hessian[:n_fixed, n_fixed:]

    def observed_information(self) -> np.ndarray:
        """Return the information on the covariances, with the fixed effects following them."""
        n_fixed = len(self.position.point)
        coupling = self.coupling()
        return self.last.derivatives.hessian[n_fixed:, n_fixed:] - coupling.T @ coupling


class NotIdentified(ArithmeticError):
    """The loss is the same along some change of the covariances."""


class Diverged(ArithmeticError):
    """A variance grows without bound."""


class NotConverged(ArithmeticError):
    """The trips ran out."""


class _Step:
    """The Newton step from one position, which can be taken in part."""

    def __init__(
        self, origin: Position, evaluation: Evaluation, unwhitening: np.ndarray, max_growth: float, reach: float
    ) -> None:
        self.origin = origin
        self.evaluation = evaluation
        self.loss, gradient, hessian = evaluation.derivatives
        fixed = slice(len(origin.point))
        variances = slice(len(origin.point), None)
        self.fixed_hessian = hessian[fixed, fixed]
        self.axes, self.flat_axes = _fixed_axes(gradient[fixed], self.fixed_hessian, unwhitening)
        self._fixed_step = -self.axes.T @ gradient[fixed]
        self._coupling = self.axes.T @ hessian[fixed, variances]
        slope = Slope(
            gradient=gradient[variances],
            correction=self._coupling.T @ self._fixed_step,
            fixed_gain=float(self._fixed_step @ self._fixed_step) / 2,
            hessian=hessian[variances, variances] - self._coupling.T @ self._coupling,
            information=evaluation.information,
            precisions=evaluation.precisions,
            residual_gradient=evaluation.residual_gradient,
        )
        self.whitened = Whitened(evaluation.covariances, slope)
        if not self.whitened.is_coupled:
            self._coupling = np.zeros(self._coupling.shape)
        self._direction = self.whitened.direction(max_growth, reach)
        # Along a flat valley, each step that succeeds lets the next go further.
        self.next_reach = _REACH_GROWTH * reach if self._direction.is_near else _FIRST_REACH
        self.variance_move = max(float(np.abs(change).max()) for change in self._direction.changes)
        self.stretch = np.zeros(len(self._fixed_step))
        change = symmetric.packed(self._direction.changes)
        self.in_errors = float(self._fixed_step @ self._fixed_step + abs(self.whitened.gradient @ change)) ** 0.5
        self._fixed_share = 1.0

    def position(self) -> Position:
        change = self.whitened.to_bases @ self._direction.as_felt()
        fixed_step = self._fixed_share * self._fixed_step - self._coupling @ change + self.stretch
        return Position(self.origin.point + self.axes @ fixed_step, self.whitened.roots_after(self._direction))

    def is_last(self) -> bool:
        if not self.whitened.keeps_ranks(self._direction):  # A step that the boundary stopped may be short for that.
            return False
        fixed_move = np.abs(self.position().point - self.origin.point).max(initial=0)
        return self.in_errors < _SETTLED and max(fixed_move, self.variance_move) < _MAX_LAST_MOVE

    def stretch_fading(self, earlier: "_Step") -> None:
        if earlier.variance_move < _STEADY and len(self._fixed_step):
            fading = newton.fading_part(self._fixed_step, self.axes.T @ earlier.fixed_hessian @ self.axes)
            self.stretch = newton.STRETCH * fading

    def accepts(self, loss: float) -> bool:
        is_sure = self.in_errors < _SURE and not self.stretch.any() and loss < self.loss + _SURE
        return is_sure or loss <= newton.within_rounding_of(self.loss)

    def shorten(self) -> None:
        self.next_reach = _FIRST_REACH
        if self.stretch.any():
            self.stretch = np.zeros(len(self.stretch))
        else:
            self._direction = self.whitened.shortened(self._direction)
            self._fixed_share /= 2


def descend(evaluate: Callable[[Position], Evaluation | None], start: Position, limits: Limits) -> Descended:
    """Minimise the loss. `evaluate` gives None where a site could not compute it."""
    evaluation = evaluate(start)
    if evaluation is None:
        raise NotConverged
    losses = [evaluation.derivatives.loss]
    n_fixed = len(start.point)
    unwhitening = _unwhitening(evaluation.derivatives.hessian[:n_fixed, :n_fixed])
    _require_identified(evaluation.information)
    step = _Step(start, evaluation, unwhitening, limits.growth, _FIRST_REACH)
    trips = 1
    while not step.is_last():
        if trips >= limits.trips:
            raise NotConverged
        trips += 1
        position = step.position()
        evaluation = evaluate(position)
        if evaluation is None or not step.accepts(evaluation.derivatives.loss):
            step.shorten()
            continue
        losses.append(evaluation.derivatives.loss)
        if max(np.square(root).sum() for root in position.roots) > limits.variance:
            raise Diverged
        earlier = step
        step = _Step(position, evaluation, unwhitening, limits.growth, earlier.next_reach)
        step.stretch_fading(earlier)
    if step.flat_axes.size:  # The separated rows now count for nothing, and may be all that a random slope has.
        _require_identified(step.evaluation.information)
    return Descended(step.position(), step.evaluation, step.axes, np.linalg.qr(step.flat_axes)[0], losses)


def _require_identified(information: np.ndarray) -> None:
    """Raise if some change of the covariances has no more information than rounding leaves."""
    curvatures = np.linalg.eigvalsh(information)
    if curvatures.min() < _UNIDENTIFIED * max(curvatures.max(), 1) ** 0.5:
        raise NotIdentified


def _unwhitening(hessian: np.ndarray) -> np.ndarray:
    """Return axes in which the first Hessian of the fixed effects is the identity, but for any signs."""
    curvatures, axes = np.linalg.eigh(hessian)
    sizes = np.abs(curvatures)
    return axes / np.sqrt(np.maximum(sizes, np.finfo(float).eps * sizes.max(initial=0)))


def _fixed_axes(gradient: np.ndarray, hessian: np.ndarray, unwhitening: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the curved axes and the flat ones. An approximate loss can bend down, which is taken for bending up."""
    curvatures, axes = np.linalg.eigh(unwhitening.T @ hessian @ unwhitening)
    return newton.split_axes(np.abs(curvatures), unwhitening @ axes, gradient)
