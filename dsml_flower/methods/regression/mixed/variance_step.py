"""Newton's step in the covariances, in coordinates in which the loss is nearly quadratic and a boundary is a result.

A group tells of its effects with some sampling covariance C, so it varies by T = Σ + C. If all groups were alike, the
loss would be that of a sample of normal vectors with covariance T. Its Hessian in T is then negative wherever T is
twice too large, but its Hessian in T⁻¹ is Fisher's information, with which one step from anywhere is exact. So the true
Hessian is taken in T⁻¹, for the groups' mean precision. Everything here is *whitened*, so that T = I.

The step minimises that quadratic among covariances. It can end on a variance of 0 or a correlation of ±1, or leave one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.regression.mixed import symmetric
from dsml_flower.methods.regression.mixed.levels import Covariance

_MAX_SHARE = 0.999  # Of T that is taken for Σ, so that C keeps its digits.
_MIN_PRECISION = 1e-8  # Relative to a term's largest. Separated rows can leave an effect with none.
_MIN_CURVATURE = 1e-6  # Relative to the largest.
_NEAR = 0.3  # A step that changes T by a smaller share follows the boundary's curve.
_MIN_RESIDUAL_SHARE = 1e-4  # Of the residual variance, after one step.
_NEGLIGIBLE = 1e-9  # A share of T that counts as no variance.


class Slope(NamedTuple):
    """The loss near some covariances, in the packed entries of their bases, with the fixed effects profiled out."""

    gradient: np.ndarray
    hessian: np.ndarray
    precisions: np.ndarray  # The packed mean precision of each term's groups: T⁻¹.
    # For covariances that are relative to a residual variance: the share by which that changes with each entry.
    residual_gradient: np.ndarray


class Whitened:
    """Axes for each term in which T is the identity and Σ is diagonal."""

    def __init__(self, covariances: Sequence[Covariance], slope: Slope) -> None:
        self.orders = [len(covariance.root) for covariance in covariances]
        self.shares: list[np.ndarray] = []  # The diagonal of Σ.
        self._axes: list[np.ndarray] = []
        transforms = []
        for (root, basis), precision in zip(
            covariances, symmetric.unpacked(slope.precisions, self.orders), strict=True
        ):
            precisions, axes = np.linalg.eigh(precision)
            axes = axes / np.sqrt(np.maximum(precisions, _MIN_PRECISION * precisions.max()))
            rotation, sds, _ = np.linalg.svd(np.linalg.solve(basis @ axes, root))
            widening = np.maximum(np.square(sds) / _MAX_SHARE, 1)
            axes = axes @ rotation * np.sqrt(widening)
            self.shares.append(np.square(sds) / widening)
            self._axes.append(basis @ axes)
            transforms.append(symmetric.sandwiching(axes, axes))
        self.to_bases = symmetric.block_diagonal(transforms)  # It takes a packed change to the entries of `Slope`.
        self.gradient = self.to_bases.T @ slope.gradient
        self.hessian = self.to_bases.T @ slope.hessian @ self.to_bases
        self._residual_gradient = self.to_bases.T @ slope.residual_gradient
        self._now = [np.diag(shares) for shares in self.shares]
        self.curvature = self._in_precisions()

    def _in_precisions(self) -> np.ndarray:
        """Return the Hessian in T⁻¹, made positive definite. As T⁻¹ falls by D, T rises by D + D² and so on."""
        gradients = symmetric.unpacked(self.gradient, self.orders)
        bending = [2 * symmetric.sandwiching(gradient, np.eye(len(gradient))) for gradient in gradients]
        hessian = self.hessian + symmetric.block_diagonal(bending)
        # The terms can differ in size by the number of their groups, so each is judged by its own.
        scales = np.empty(len(hessian))
        for part in symmetric.spans([len(block) for block in bending]):
            scales[part] = np.sqrt(np.abs(hessian[part, part]).max())
        curvatures, axes = np.linalg.eigh(hessian / np.outer(scales, scales))
        axes = scales[:, None] * axes
        return (axes * np.maximum(np.abs(curvatures), _MIN_CURVATURE)) @ axes.T

    def step(self) -> list[np.ndarray]:
        """Return the change of each term's covariance."""
        changes = self._straight_step()
        if largest(changes) < _NEAR and self._ends_on_boundary(changes):
            curved = self._curved_step()
            if curved is not None:
                return curved
        return changes

    def _straight_step(self) -> list[np.ndarray]:
        """Add the step to T itself, as Fisher's scoring does. It is exact where all groups are alike.

        Any residual variance takes its step too, and so the step is that of the covariances in the outcome's units.
        """
        origin = symmetric.packed(self._now)
        to_relative = np.linalg.inv(np.eye(len(origin)) + np.outer(origin, self._residual_gradient))
        curvature = to_relative.T @ self.curvature @ to_relative
        roots = symmetric.lowest_covariances(to_relative.T @ self.gradient, curvature, self._now)
        absolute = symmetric.packed([root @ root.T for root in roots])
        residual = max(1 + self._residual_gradient @ to_relative @ (absolute - origin), _MIN_RESIDUAL_SHARE)
        return symmetric.unpacked(absolute / residual - origin, self.orders)

    def _curved_step(self) -> list[np.ndarray] | None:
        """Take the step from T⁻¹, which converges quadratically along the boundary too. Return None if it is long.

        Σ is a covariance just if C⁻¹ - T⁻¹ is one, and they have the same rank.
        """
        now = [np.diag(shares / (1 - shares)) for shares in self.shares]
        roots = symmetric.lowest_covariances(self.gradient, self.curvature, now)
        falls = [root @ root.T - before for root, before in zip(roots, now, strict=True)]
        if largest(falls) > 2 * _NEAR:
            return None
        return [np.linalg.solve(np.eye(len(fall)) - fall, fall) for fall in falls]

    def _ends_on_boundary(self, changes: Sequence[np.ndarray]) -> bool:
        return [symmetric.rank_of(root) for root in self.roots_after(changes)] != self.orders

    def roots_after(self, changes: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the roots of the changed covariances, no longer whitened."""
        return [
            axes @ symmetric.root_of(now + change, _NEGLIGIBLE * max(largest([change]), 1))
            for axes, now, change in zip(self._axes, self._now, changes, strict=True)
        ]


def largest(changes: Sequence[np.ndarray]) -> float:
    """Return the largest share by which T changes in any direction."""
    return max(float(np.abs(np.linalg.eigvalsh(change)).max()) for change in changes)


def felt(change: np.ndarray) -> np.ndarray:
    """Return a change as the fixed effects feel it. They follow the groups' weights, which can fall only to 0."""
    shares, axes = np.linalg.eigh(change)
    return (axes * (shares / (1 + np.maximum(shares, 0)))) @ axes.T
