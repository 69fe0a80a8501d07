"""The landmark SVM's problem on made-up rows. It gives a start and a preconditioner, and costs no trip."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import blas, cho_solve, cholesky, solve_triangular
from scipy.special import expit

from dsml_flower.solvers.hinge import smoothed_hinge
from dsml_flower.solvers.lbfgs import Descent
from dsml_flower.trainers.cores import checkpoint, parallel_map

_STEPS = 14
_EVERYWHERE = 0.005  # the share of every row's curvature that counts, wherever the margin lies
_SOFTNESS = 0.3  # a made-up row stands for real ones on both sides of the margin
_NEGLIGIBLE = 0.05
_FACTOR_VALUES = 64_000_000  # of all classes' factors together

Operator = Callable[[np.ndarray], np.ndarray]


class Rehearsal:
    """Minimises |w|^2 / 2 + sum(costs * smoothed hinge), for each column of `signs`.

    It works in coordinates where the curvature that all classes share is the identity, and float32 suffices.
    """

    def __init__(self, features: np.ndarray, signs: np.ndarray, costs: np.ndarray, knee: float) -> None:
        self._signs, self._costs, self._knee = signs, costs, knee
        shared = blas.dsyrk(2 * _EVERYWHERE, (features * np.sqrt(costs)[:, None]).T, lower=True)
        self._root = _factor_with_identity(shared, 1e-12)
        checkpoint()
        self._rows = blas.strsm(1, self._root.astype(np.float32), features.astype(np.float32).T, lower=True).T

    def start(self) -> np.ndarray:
        descent = Descent(np.zeros((len(self._root), self._signs.shape[1])), lambda vectors: vectors)
        costs = self._costs[:, None]
        for _ in range(_STEPS):
            checkpoint()
            weights = self._solve(descent.trials, "T")
            losses, pull = smoothed_hinge(self._signs, self._rows @ descent.trials.astype(np.float32), self._knee)
            descent.advance(
                np.square(weights).sum(axis=0) / 2 + self._costs @ losses,
                self._solve(weights, "N") + ((costs * pull).astype(np.float32).T @ self._rows).T,
            )
        return self._solve(descent.point, "T")

    def preconditioner(self, weights: np.ndarray) -> Operator:
        """Each class's inverse Hessian near `weights`."""
        slack = 1 - self._signs * (self._rows @ (self._root.T @ weights).astype(np.float32))
        activity = expit(slack / _SOFTNESS) - expit((slack - self._knee) / _SOFTNESS)
        inverses = parallel_map(self._inverse, activity.T)

        def apply(vectors: np.ndarray) -> np.ndarray:
            columns = zip(inverses, self._solve(vectors, "N").T, strict=True)
            return self._solve(np.column_stack([inverse(column) for inverse, column in columns]), "T")

        return apply

    def _inverse(self, activity: np.ndarray) -> Operator:
        """Of I + U'U, where U holds the rows near the margin: by Woodbury's identity, if they are the fewer."""
        curvature, width = 2 * self._costs * activity, len(self._root)
        near = np.flatnonzero(activity >= min(_NEGLIGIBLE, activity.max()))
        if min(len(near), width) > (most := int(np.sqrt(_FACTOR_VALUES / self._signs.shape[1]))):
            near = np.argsort(-activity, kind="stable")[:most]
        roots = np.sqrt(curvature[near]).astype(np.float32)
        U = self._rows[near] * roots[:, None]
        factor = _factor_with_identity((U.T @ U if len(near) >= width else U @ U.T).astype(np.float64).T, 1e-5)
        solve = partial(cho_solve, (factor, True), check_finite=False)
        if len(near) >= width:
            return solve

        def woodbury(vector: np.ndarray) -> np.ndarray:
            rows = self._rows[near]  # not kept, or memory would grow with the classes
            return vector - (roots * solve(roots * (rows @ vector.astype(np.float32)))).astype(np.float32) @ rows

        return woodbury

    def _solve(self, right: np.ndarray, trans: str) -> np.ndarray:
        return solve_triangular(self._root, right, lower=True, trans=trans, check_finite=False)


def _factor_with_identity(gram: np.ndarray, rounding: float) -> np.ndarray:
    np.fill_diagonal(gram, 1 + (1 + rounding) * gram.diagonal())
    return cholesky(gram, lower=True, overwrite_a=True, check_finite=False)
