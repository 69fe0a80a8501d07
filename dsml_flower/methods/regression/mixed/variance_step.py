"""Newton's step in the covariances, in coordinates in which the loss is nearly quadratic and a boundary is a result.

A group tells of its effects with some sampling covariance C, so it varies by T = Σ + C. If all groups were alike, the
loss would be that of a sample of normal vectors with covariance T. Its Hessian in T is then negative wherever T is
twice too large, but its Hessian in T⁻¹ is Fisher's information, with which one step from anywhere is exact. So the true
Hessian is taken in T⁻¹, for the groups' mean precision. Everything here is *whitened*, so that T = I.

Far from the minimum, a step minimises a convex quadratic among all covariances. It can end on a variance of 0 or a
correlation of ±1, or leave one. Near the minimum it is Newton's among the covariances of the present ranks.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.regression.mixed import symmetric
from dsml_flower.methods.regression.mixed.levels import Covariance

_MIN_PRECISION = 1e-8  # Relative to a term's largest. Separated rows can leave an effect with none.
_MIN_CURVATURE = 1e-6  # Relative to the expected information.
_SURE_CURVATURE = 0.2  # Likewise. With less, the loss is nearly flat.
_MAX_DISAGREEMENT = 3.0  # A Hessian that is further from the expected information is no guide to a long step.
_MAX_CORRECTION = 0.5  # As a share of T.
_MAX_FALL = 0.97  # The share of T that one step may take away.
_NEAR = 0.6  # A step that changes T by a smaller share is near the minimum.
_DOMINANT = 0.6  # The share of T from which an axis of Σ leads a turn.
_MAX_NEAR_FALL = 0.8
_MAX_NEAR_RISE = 3.0
_SHORT_OF_BOUNDARY = 0.85  # The share of a step to the boundary that is tried if the whole one fails.
_MIN_RESIDUAL_SHARE = 1e-4  # Of the residual variance, after one step.
_NEGLIGIBLE = 1e-9  # A share of T that counts as no variance.


class Slope(NamedTuple):
    """The loss near some covariances, in the packed entries of their bases, with the fixed effects profiled out."""

    gradient: np.ndarray  # At the present fixed effects.
    correction: np.ndarray  # What the gradient gains in their own step, to first order.
    fixed_gain: float  # What the loss falls by in that step, which bounds the second order.
    hessian: np.ndarray
    information: np.ndarray  # The Hessian's expected value, or an approximation to it.
    precisions: np.ndarray  # The packed mean precision of each term's groups: T⁻¹.
    # For covariances that are relative to a residual variance: the share by which that changes with each entry.
    residual_gradient: np.ndarray


class Direction(NamedTuple):
    """A straight change of each term's covariance, split after some leading axes.

    The two blocks on a change's diagonal make T *rise* or *fall*. What lies beside them *turns* the leading axes
    towards the others, and leaves the variance that is independent of them as it is. So a turn adds to no rank.
    """

    changes: list[np.ndarray]
    splits: list[int]
    is_near: bool = False

    def extremes(self) -> tuple[float, float]:
        """Return the largest shares by which T falls and rises."""
        blocks = map(_on_diagonal, self.changes, self.splits)
        shares = np.concatenate([np.linalg.eigvalsh(block) for block in blocks])
        return -float(shares.min(initial=0)), float(shares.max(initial=0))

    def times(self, share: float) -> "Direction":
        return self._replace(changes=[share * change for change in self.changes])

    def within(self, max_fall: float, max_rise: float) -> "Direction":
        fall, rise = self.extremes()
        return self.times(1 / max(fall / max_fall, rise / max_rise, 1))

    def halved(self) -> "Direction":
        """Return half the step, by the logarithm of T where that changes most."""
        fall, rise = self.extremes()
        furthest = 1 + rise if (1 + rise) * (1 - fall) > 1 else 1 - fall
        return self.times(1 / (1 + furthest**0.5))

    def as_felt(self) -> np.ndarray:
        """Return the packed change as the fixed effects feel it. They follow weights, which can fall only to 0."""
        felt = []
        for change, split in zip(self.changes, self.splits, strict=True):
            blocks = _on_diagonal(change, split)
            shares, axes = np.linalg.eigh(blocks)
            felt.append(change - blocks + (axes * (shares / (1 + np.maximum(shares, 0)))) @ axes.T)
        return symmetric.packed(felt)


class Whitened:
    """Axes for each term in which T is the identity, and Σ is diagonal with any zeros last."""

    def __init__(self, covariances: Sequence[Covariance], slope: Slope) -> None:
        self._orders = [len(covariance.root) for covariance in covariances]
        self._ranks = [symmetric.rank_of(covariance.root) for covariance in covariances]
        self._now: list[np.ndarray] = []
        self._axes: list[np.ndarray] = []
        transforms = []
        for (root, basis), precision in zip(covariances, self._unpacked(slope.precisions), strict=True):
            precisions, axes = np.linalg.eigh(precision)
            axes = axes / np.sqrt(np.maximum(precisions, _MIN_PRECISION * precisions.max()))
            rotation, sds, _ = np.linalg.svd(np.linalg.solve(basis @ axes, root))
            sds[symmetric.rank_of(root) :] = 0
            axes = axes @ rotation
            self._now.append(np.diag(np.square(sds)))
            self._axes.append(basis @ axes)
            transforms.append(symmetric.sandwiching(axes, axes))
        self.to_bases = symmetric.block_diagonal(transforms)  # It takes a packed change to the entries of `Slope`.
        self._hessian = self.to_bases.T @ slope.hessian @ self.to_bases
        self._residual_gradient = self.to_bases.T @ slope.residual_gradient
        sizes, axes = np.linalg.eigh(self.to_bases.T @ slope.information @ self.to_bases)
        self._information = (axes * np.maximum(sizes, _MIN_PRECISION * sizes.max())) @ axes.T
        self.gradient = self.to_bases.T @ slope.gradient
        # While the fixed effects' step moves the groups by much of their spread, its first-order effect is no guide.
        correction = self.to_bases.T @ slope.correction
        is_large = np.abs(np.linalg.solve(self._information, correction)) > _MAX_CORRECTION
        is_in_doubt = slope.fixed_gain > _MAX_CORRECTION * self._information.diagonal()
        self.is_coupled = not (is_large & is_in_doubt).any()
        if self.is_coupled:
            self.gradient += correction

    def _unpacked(self, vector: np.ndarray) -> list[np.ndarray]:
        return symmetric.unpacked(vector, self._orders)

    def direction(self, max_rise: float, reach: float) -> Direction:
        """Return the step, which multiplies T by no more than 1 + `max_rise`. `reach` is as in `_near_step`."""
        far = Direction(self._far_step(), self._orders)
        splits = [_split_of(now.diagonal()) for now in self._now]
        if not self.keeps_ranks(far) or max(far._replace(splits=splits).extremes()) > _NEAR:
            return far.within(_MAX_FALL, max_rise)
        near = Direction(self._near_step(splits, reach), splits, is_near=True).within(_MAX_NEAR_FALL, _MAX_NEAR_RISE)
        overshoot = 1.0  # The step stops where it would take a variance below 0.
        for now, change, split, rank in zip(self._now, near.changes, splits, self._ranks, strict=True):
            sds = np.sqrt(now.diagonal()[:rank])
            relative = _on_diagonal(change, split)[:rank, :rank] / np.outer(sds, sds)
            overshoot = max(overshoot, -np.linalg.eigvalsh(relative).min(initial=0))
        return near.times(1 / overshoot)

    def shortened(self, direction: Direction) -> Direction:
        """Return what to try after a step that raised the loss."""
        loses_rank = np.less(self._ranks_after(direction), self._ranks).any()
        return direction.times(_SHORT_OF_BOUNDARY) if loses_rank else direction.halved()

    def keeps_ranks(self, direction: Direction) -> bool:
        return self._ranks_after(direction) == self._ranks

    def _ranks_after(self, direction: Direction) -> list[int]:
        return [symmetric.rank_of(root) for root in self.roots_after(direction)]

    def _far_step(self) -> list[np.ndarray]:
        """Add the step to T itself, as Fisher's scoring does. It is exact where all groups are alike.

        Any residual variance takes its step too, and so the step is that of the covariances in the outcome's units.
        """
        curvature = self._hessian + _bending(self._unpacked(self.gradient), self._orders)
        ratios = _relative_curvatures(curvature, self._information)[0]
        if ratios.min() < 1 / _MAX_DISAGREEMENT or ratios.max() > _MAX_DISAGREEMENT:
            curvature = self._information
        origin = symmetric.packed(self._now)
        to_relative = np.linalg.inv(np.eye(len(origin)) + np.outer(origin, self._residual_gradient))
        gradient = to_relative.T @ self.gradient
        roots = symmetric.lowest_covariances(gradient, to_relative.T @ curvature @ to_relative, self._now)
        change = symmetric.packed([root @ root.T for root in roots]) - origin
        residual = max(1 + self._residual_gradient @ to_relative @ change, _MIN_RESIDUAL_SHARE)
        return self._unpacked((origin + change) / residual - origin)

    def _near_step(self, splits: list[int], reach: float) -> list[np.ndarray]:
        """Take Newton's step among covariances of the present ranks, which converges quadratically on a boundary too.

        Where the loss is nearly flat, the step goes no further than `reach` standard errors.
        """
        gradients = self._unpacked(self.gradient)
        roots = [np.sqrt(now) for now in self._now]
        tangent, _ = symmetric.along_boundary(roots, gradients)
        if not tangent.size:
            return self._unpacked(np.zeros(len(tangent)))
        leading = [root * (np.arange(len(root)) < split) for root, split in zip(roots, splits, strict=True)]
        _, turning = symmetric.along_boundary(leading, gradients)
        curvature = tangent.T @ (self._hessian + _bending(gradients, splits) + turning) @ tangent
        ratios, axes = _relative_curvatures(curvature, tangent.T @ self._information @ tangent)
        axes = tangent @ axes
        slopes = axes.T @ self.gradient
        # Little curvature is believed only as the slope vanishes. A loss that bends down is taken to bend up.
        floors = np.clip(np.abs(slopes) / reach, _MIN_CURVATURE, _SURE_CURVATURE)
        return self._unpacked(-axes @ (slopes / np.maximum(np.abs(ratios), floors)))

    def roots_after(self, direction: Direction) -> list[np.ndarray]:
        """Return the roots of the changed covariances, no longer whitened."""
        roots = []
        for axes, now, change, split in zip(self._axes, self._now, direction.changes, direction.splits, strict=True):
            leading = slice(split)
            rest = slice(split, None)
            negligible = _NEGLIGIBLE * max(np.abs(change).max(), 1)
            blocks = [symmetric.root_of((now + change)[part, part], negligible) for part in (leading, rest)]
            root = symmetric.block_diagonal(blocks)
            turn = change[rest, leading] @ (np.eye(split) + change[leading, leading])  # as `_bending` has it
            root[rest, leading] = np.linalg.lstsq(blocks[0], turn.T, rcond=None)[0].T
            roots.append(axes @ root)
        return roots


def _split_of(shares: np.ndarray) -> int:
    """Return how many axes lead a near step: those with any variance, or else those that make most of their T.

    To a large site, a covariance with one dominant axis is nearly singular. Its valley curves as the boundary does.
    """
    if not shares.all():
        return int(np.count_nonzero(shares))
    return int(np.count_nonzero(shares > _DOMINANT)) or len(shares)


def _on_diagonal(matrix: np.ndarray, split: int) -> np.ndarray:
    """Return the matrix with zeros beside the two blocks on its diagonal."""
    return symmetric.block_diagonal([matrix[:split, :split], matrix[split:, split:]])


def _bending(gradients: Sequence[np.ndarray], splits: Sequence[int]) -> np.ndarray:
    """Return what the Hessian gains by being taken in T⁻¹, but for the square of a turn.

    As T⁻¹ falls by D, T rises by D + D² and so on.
    """
    blocks = []
    for gradient, split in zip(gradients, splits, strict=True):
        leading = np.diag(np.arange(len(gradient)) < split).astype(float)
        rest = np.eye(len(gradient)) - leading
        of_rest = rest @ gradient @ rest
        blocks.append(2 * (symmetric.sandwiching(gradient - of_rest, leading) + symmetric.sandwiching(of_rest, rest)))
    return symmetric.block_diagonal(blocks)


def _relative_curvatures(hessian: np.ndarray, metric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    unwhitening = np.linalg.inv(np.linalg.cholesky(metric)).T
    curvatures, axes = np.linalg.eigh(unwhitening.T @ hessian @ unwhitening)
    return curvatures, unwhitening @ axes
