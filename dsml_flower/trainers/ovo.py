"""Fit one binary SVM for each pair of classes."""

from functools import cache, partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dsml_flower.support.cores import parallel_map

from .checks import as_class_indices, as_matrix, as_weights, require_positive
from .kernel import Kernel
from .pairwise import PairwiseMachine
from .points import origin_for, to_points, typical_row
from .precision import float32_errors, float32_suffices
from .smo import solve_dual
from .sparse import SparseRows

_ROUGH = 100  # Times `tol`: a float32 solution this near leaves float64 little to do.


class _PairFit(NamedTuple):
    support: np.ndarray
    beta: np.ndarray
    intercept: float


def fit_pairwise(
    X: ArrayLike, y: ArrayLike, kernel: Kernel, *, C: float, weights: ArrayLike | None = None, tol: float = 1e-3
) -> PairwiseMachine:
    """Fit to the class indices `y`. A row's weight multiplies its C; rows of weight 0 are as if absent."""
    return fit_with_support(X, y, kernel, C=C, weights=weights, tol=tol)[0]


def fit_with_support(
    X: ArrayLike, y: ArrayLike, kernel: Kernel, *, C: float, weights: ArrayLike | None = None, tol: float = 1e-3
) -> tuple[PairwiseMachine, np.ndarray]:
    """`fit_pairwise`, and the support rows' indices, by class and then by row: the order of the machine's vectors."""
    X = as_matrix(X, "X")
    if not X.size or not np.isfinite(X).all():
        raise ValueError("X must have at least one row and one column, and no NaN or infinite values.")
    y = as_class_indices(y, len(X))
    require_positive("C", C)
    require_positive("tol", tol)
    costs = C * as_weights(weights, len(X))
    kept = np.flatnonzero(costs)
    if len(kept) < len(X):
        X, y, costs = X[kept], y[kept], costs[kept]
    classes = np.unique(y)
    members = [np.flatnonzero(y == label) for label in classes]

    # A shift changes only the intercept of a linear SVM, because beta sums to 0.
    origin = typical_row(X) if kernel.name == "linear" else origin_for(kernel, X)
    fits = _fit_pairs(X, members, kernel, origin, costs, float(tol))

    entries = np.concatenate([np.empty(0, np.intp), *(fit.support for fit in fits)])
    support = np.flatnonzero(np.bincount(entries))
    support = support[np.argsort(y[support], kind="stable")]
    intercept = np.array([fit.intercept for fit in fits], np.float64)
    if kernel.name == "linear":
        normals = np.zeros((X.shape[1], len(fits)))
        for pair, fit in enumerate(fits):
            normals[:, pair] = np.einsum("i,ij->j", fit.beta, X[fit.support] - origin)
        intercept -= np.einsum("j,jp->p", origin, normals)
        vectors, coef = np.empty((0, X.shape[1])), SparseRows.from_dense(normals)
    else:
        position = np.zeros(len(X), np.intp)
        position[support] = np.arange(len(support))
        pairs = np.repeat(np.arange(len(fits)), [len(fit.support) for fit in fits])
        values = np.concatenate([np.empty(0), *(fit.beta for fit in fits)])
        vectors, coef = X[support], SparseRows.from_entries(position[entries], pairs, values, (len(support), len(fits)))
    return PairwiseMachine(kernel, classes, vectors, coef, intercept), kept[support]


def _fit_pairs(
    X: np.ndarray, members: list[np.ndarray], kernel: Kernel, origin: np.ndarray, costs: np.ndarray, tol: float
) -> list[_PairFit]:
    errors = float32_errors(kernel, X, origin)
    if not errors.max() < 1e140:
        raise ValueError(
            f"The {kernel.name} kernel overflows on these rows. Scale the columns, or lower gamma or degree."
        )
    points = cache(partial(to_points, kernel, X, origin))

    moderate = errors.max() < 1 and 1e-12 < costs.min() <= costs.max() < 1e12  # for float32's range
    worst = [float(np.square(errors[own] * costs[own]).sum()) if moderate else np.inf for own in members]

    def fit_pair(pair: tuple[int, int]) -> _PairFit:
        rows = np.concatenate([members[at] for at in pair])
        signs = np.ones(len(rows))
        signs[len(members[pair[0]]) :] = -1
        problem, beta, error = (rows, signs, costs[rows], tol), None, (worst[pair[0]] + worst[pair[1]]) ** 0.5
        # float32 goes first if even the largest beta would leave it near the solution; float64 finishes if need be.
        if error <= _ROUGH * tol:
            beta, intercept = solve_dual(points(np.float32), *problem)
        if beta is None or not (error <= tol or float32_suffices(errors[rows], beta, tol)):
            beta, intercept = solve_dual(points(np.float64), *problem, beta)
        used = beta.nonzero()[0]
        return _PairFit(rows[used], beta[used], intercept)

    return parallel_map(fit_pair, combinations(range(len(members)), 2))
