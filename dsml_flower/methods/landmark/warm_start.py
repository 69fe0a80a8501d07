"""The landmark SVM's problem on synthetic rows. It gives a start and a preconditioner, and costs no trip."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import blas, cho_solve, cholesky, solve_triangular
from scipy.special import expit

from dsml_flower.methods.landmark.hinge import smoothed_hinge
from dsml_flower.methods.landmark.lbfgs import Descent
from dsml_flower.system.cores import checkpoint, parallel_map

_STEPS = 12
_AT_FIRST = 0.03  # the share of all rows' curvature that is assumed while the margin is unknown
_ELSEWHERE = 0.03  # the share of the margin's curvature that is assumed to lie anywhere
_SOFTNESS = 0.3  # a synthetic row stands for real ones on both sides of the margin
_NEGLIGIBLE = 0.03
_FACTOR_VALUES = 64_000_000  # of all problems' factors together

Operator = Callable[[np.ndarray], np.ndarray]


class SyntheticProblem:
    """Minimises |w|^2 / 2 + sum(costs * smoothed hinge), for each column of `signs`.

    Its results only guide the real descent, so float32 suffices for the products.
    """

    def __init__(self, features: np.ndarray, signs: np.ndarray, costs: np.ndarray, knee: np.ndarray) -> None:
        self._features, self._signs, self._costs, self._knee = features.astype(np.float32), signs, costs, knee
        self._curvature = blas.dsyrk(2, (features * np.sqrt(costs)[:, None]).T, lower=True)

    def start(self) -> np.ndarray:
        factor = _factor_with_identity(_AT_FIRST * self._curvature, 1e-12)
        zeros = np.zeros((len(factor), self._signs.shape[1]))
        descent = Descent(zeros, partial(cho_solve, (factor, True), check_finite=False))
        for _ in range(_STEPS):
            checkpoint()
            weights = descent.trials
            losses, pull = smoothed_hinge(self._signs, self._features @ weights.astype(np.float32), self._knee)
            descent.advance(
                np.square(weights).sum(axis=0) / 2 + self._costs @ losses,
                weights + ((self._costs * pull.T).astype(np.float32) @ self._features).T,
            )
        return descent.point

    def preconditioner(self, weights: np.ndarray) -> Operator:
        """Each problem's inverse Hessian near `weights`: a part that all share, and its own rows near the margin."""
        slack = 1 - self._signs * (self._features @ weights.astype(np.float32))
        activity = np.abs(self._signs) * (expit(slack / _SOFTNESS) - expit((slack - self._knee) / _SOFTNESS))
        share = _ELSEWHERE * np.average(activity.mean(axis=1), weights=self._costs)
        factor = _factor_with_identity(share * self._curvature, 1e-12)
        whitened = blas.strsm(1, factor.astype(np.float32), self._features.T, lower=True).T
        inverses = parallel_map(partial(self._inverse, whitened), activity.T)
        solve = partial(solve_triangular, factor, lower=True, check_finite=False)

        def apply(vectors: np.ndarray) -> np.ndarray:
            columns = zip(inverses, solve(vectors).T, strict=True)
            return solve(np.column_stack([inverse(column) for inverse, column in columns]), trans="T")

        return apply

    def _inverse(self, rows: np.ndarray, activity: np.ndarray) -> Operator:
        """Of I + U'U, where U holds the rows near the margin: by Woodbury's identity, if they are the fewer."""
        near, width = np.flatnonzero(activity >= min(_NEGLIGIBLE, activity.max())), rows.shape[1]
        if min(len(near), width) > (most := int(np.sqrt(_FACTOR_VALUES / self._signs.shape[1]))):
            near = np.argsort(-activity, kind="stable")[:most]
        roots = np.sqrt(2 * self._costs * np.maximum(activity, 0))[near].astype(np.float32)
        U = rows[near] * roots[:, None]
        factor = _factor_with_identity((U.T @ U if len(near) >= width else U @ U.T).astype(np.float64).T, 1e-5)
        solve = partial(cho_solve, (factor, True), check_finite=False)
        if len(near) >= width:
            return solve

        def woodbury(vector: np.ndarray) -> np.ndarray:
            own = rows[near]  # not kept, or memory would grow with the classes
            return vector - (roots * solve(roots * (own @ vector.astype(np.float32)))).astype(np.float32) @ own

        return woodbury


def _factor_with_identity(gram: np.ndarray, rounding: float) -> np.ndarray:
    """Of I + gram. The ridge that covers rounding errors grows in the rare case that it is too small."""
    diagonal = gram.diagonal().copy()
    while True:
        np.fill_diagonal(gram, 1 + (1 + rounding) * diagonal)
        try:
            return cholesky(gram, lower=True, check_finite=False)
        except np.linalg.LinAlgError:
            if (rounding := 100 * rounding) > 10:
                raise
