"""The search for the cells' values and their smoothness together, one step for each trip.

The loss is weighed against the priors by the *dispersion*: the variance of a patient's gradient, over their curvature.
That is the residual variance of a measurement, and allows for overdispersed counts, weights and repeated rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.additive.fitting.priors import Prior
from dsml_flower.methods.additive.fitting.quadratic import Quadratic, Secant, conjugate
from dsml_flower.methods.additive.fitting.screening import Candidate
from dsml_flower.methods.additive.fitting.smoothness import Smoothness
from dsml_flower.methods.additive.grid import Grid

_MAX_SECANTS = 20
_FIRST_RADIUS = 2.0  # The terms' changes add up to at most this, each as a root mean square of log odds or log rates.
_WHOLE_STEP = 0.8  # A step is taken whole if the least loss along it is at least so far.
_MIN_RESIDUAL_SHARE = 0.2  # of the rows, that the degrees of freedom are taken to leave
_MIN_RESIDUAL_VARIANCE = 1e-8  # as a share of the outcome's. A perfect fit would leave the priors no weight.
_BAD_LOSS = 0.05  # A loss that is this much above what was expected, as a share, says that the step went too far.
_NEGLIGIBLE_CHANGE = 1e-4  # as the mean square of the scores' change, in dispersions


@dataclass(frozen=True)
class Position:
    """What the sites found at one point. The arrays have a row for each cell, and then one for the intercepts."""

    point: np.ndarray
    loss: float
    gradient: np.ndarray
    curvature: np.ndarray
    dispersion: float


class Scale(NamedTuple):
    """What the descent must know of the outcome and the rows."""

    is_least_squares: bool
    n_rows: float
    min_dispersion: float  # of any other loss: the mean weight


class Proposal(NamedTuple):
    step: np.ndarray
    size: float  # as `_FIRST_RADIUS` measures it
    curvature: float  # along the step, as expected
    loss_change: float  # likewise

    def shortened(self, share: float) -> "Proposal":
        slope = self.loss_change - self.curvature / 2
        curvature = share**2 * self.curvature
        return Proposal(share * self.step, share * self.size, curvature, share * slope + curvature / 2)


class Descent:
    """The terms, their smoothness, and the best position so far."""

    def __init__(self, grid: Grid, priors: Sequence[Prior], start: Position, scale: Scale) -> None:
        self.grid = grid
        self.position = start
        self.scale = scale
        self.smoothness = Smoothness()
        for prior in priors:
            self.smoothness.add(prior, among=len(priors))
        self.losses = [start.loss]
        self._secants: list[Secant] = []
        self._radius = np.inf if scale.is_least_squares else _FIRST_RADIUS

    @property
    def dispersion(self) -> float:
        """The position's dispersion, corrected for the degrees of freedom that the model has used."""
        n_functions = self.position.point.shape[1]
        residual_share = 1 - sum(self.smoothness.freedom) / n_functions / self.scale.n_rows
        dispersion = self.position.dispersion / max(residual_share, _MIN_RESIDUAL_SHARE)
        return max(dispersion, _MIN_RESIDUAL_VARIANCE if self.scale.is_least_squares else self.scale.min_dispersion)

    def propose(self) -> Proposal:
        """Return the step to the minimum of the quadratic model, and learn the smoothness from that minimum."""
        here = self.position
        dispersion = self.dispersion
        secants = conjugate(self._secants[-_MAX_SECANTS:], are_exact=self.scale.is_least_squares)
        quadratic = Quadratic(self.grid.starts, here.gradient, here.curvature, secants)
        minimum = quadratic.minimum(here.point, self.smoothness.covariances(dispersion))
        self.smoothness.update(self.grid.by_term(minimum.pull[:-1]), minimum.marginal_precisions, dispersion)

        step = minimum.step
        squares = np.add.reduceat(here.curvature[:-1] * step[:-1] ** 2, self.grid.starts[:-1]).sum(axis=1)
        size = float(np.sqrt(squares / quadratic.total_curvature.sum()).sum())
        curvature = float(np.vdot(step, quadratic.change_over(step)))
        proposal = Proposal(step, size, curvature, float(np.vdot(step, here.gradient)) + curvature / 2)
        return proposal.shortened(self._radius / size) if size > self._radius else proposal

    def is_within(self, proposal: Proposal, share_of_noise: float) -> bool:
        """Return whether a step would change the model by less than this share of its sampling variance."""
        noise = 1 + sum(self.smoothness.freedom)
        negligible = _NEGLIGIBLE_CHANGE * self.position.curvature[-1].sum()
        return bool(proposal.curvature / self.dispersion <= max(share_of_noise * noise, negligible))

    def advance(self, proposal: Proposal, there: Position, whole: bool = False) -> None:
        """Learn from what the sites found after a step, and take as much of it as is good, or else the `whole`."""
        here = self.position
        change = there.gradient - here.gradient
        curvature = float(np.vdot(proposal.step, change))
        share = 1.0
        if curvature > 0:
            self._secants.append(Secant(proposal.step / np.sqrt(curvature), change / np.sqrt(curvature)))
            share = proposal.curvature / curvature

        surprise = there.loss - here.loss - proposal.loss_change
        is_far_off = surprise > max(2 * abs(proposal.loss_change), _BAD_LOSS * here.loss)
        if whole:
            self.position = there
        elif is_far_off and not self.scale.is_least_squares:
            self._radius = proposal.size / 2
        elif share > _WHOLE_STEP:
            self.position = there
        else:
            self.position = self._part_of_the_way(there, share)
        self.losses.append(self.position.loss)

    def _part_of_the_way(self, there: Position, share: float) -> Position:
        """Interpolate, which costs no trip, and is exact for least squares. Terms that overlap make a step too long."""
        here = self.position
        slope = float(np.vdot(there.point - here.point, here.gradient))
        loss = here.loss + share * slope + share**2 * (there.loss - here.loss - slope)
        dispersion = here.dispersion + share * (there.dispersion - here.dispersion)
        if self.scale.is_least_squares and here.loss > 0:
            dispersion = here.dispersion * loss / here.loss
        return Position(
            point=here.point + share * (there.point - here.point),
            loss=loss,
            gradient=here.gradient + share * (there.gradient - here.gradient),
            curvature=here.curvature + share * (there.curvature - here.curvature),
            dispersion=dispersion,
        )

    def add(self, candidates: Sequence[Candidate]) -> None:
        """Add pairs, whose gradients are those at the present position. Their values start at 0."""

        def with_rows(array: np.ndarray, rows: Sequence[np.ndarray]) -> np.ndarray:
            return np.vstack([array[:-1], *rows, array[-1:]])

        here = self.position
        zeros = [np.zeros_like(candidate.gradient) for candidate in candidates]
        self.grid = Grid(self.grid.columns, (*self.grid.pairs, *(candidate.pair for candidate in candidates)))
        self.position = replace(
            here,
            point=with_rows(here.point, zeros),
            gradient=with_rows(here.gradient, [candidate.gradient for candidate in candidates]),
            curvature=with_rows(here.curvature, [candidate.curvature for candidate in candidates]),
        )
        # A pair holds nothing that its columns could do alone, so their earlier steps barely moved its gradient.
        self._secants = [Secant(with_rows(step, zeros), with_rows(change, zeros)) for step, change in self._secants]
        for candidate in candidates:
            self.smoothness.add(candidate.prior)
