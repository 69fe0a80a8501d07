"""Fit one binary SVM for each pair of classes."""

from functools import cache, partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dsml_flower.support.cores import parallel_map
from dsml_flower.trainers.checks import as_class_indices, as_matrix, as_weights, require_positive
from dsml_flower.trainers.kernel import Kernel
from dsml_flower.trainers.pairwise import PairwiseMachine
from dsml_flower.trainers.points import origin_for, to_points, typical_row
from dsml_flower.trainers.precision import FLOAT32_MAX_COEF, FLOAT32_MIN_COEF, float32_errors, float32_suffices
from dsml_flower.trainers.smo import solve_dual
from dsml_flower.trainers.sparse import SparseRows

_ROUGH = 100  # Times `tol`: a float32 solution this near leaves float64 little to do.
_MAX_ERROR = 1e140  # Beyond this, the squares of kernel values come near float64's overflow.


class _PairFit(NamedTuple):
    """One pair's SVM: its support rows' indices, their signed dual coefficients, and the intercept."""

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
        X = X[kept]
        y = y[kept]
        costs = costs[kept]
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
        normals = _weight_vectors(X, origin, fits)
        intercept -= np.einsum("j,jp->p", origin, normals)
        vectors = np.empty((0, X.shape[1]))
        coef = SparseRows.from_dense(normals)
    else:
        position = np.zeros(len(X), np.intp)
        position[support] = np.arange(len(support))
        pairs = np.repeat(np.arange(len(fits)), [len(fit.support) for fit in fits])
        values = np.concatenate([np.empty(0), *(fit.beta for fit in fits)])
        vectors = X[support]
        coef = SparseRows.from_entries(position[entries], pairs, values, (len(support), len(fits)))
    return PairwiseMachine(kernel, classes, vectors, coef, intercept), kept[support]


def _weight_vectors(X: np.ndarray, origin: np.ndarray, fits: list[_PairFit]) -> np.ndarray:
    """Return the weight vector of each pair's linear SVM, as (features, pairs)."""
    normals = np.zeros((X.shape[1], len(fits)))
    for pair, fit in enumerate(fits):
        normals[:, pair] = np.einsum("i,ij->j", fit.beta, X[fit.support] - origin)
    return normals


def _fit_pairs(
    X: np.ndarray, members: list[np.ndarray], kernel: Kernel, origin: np.ndarray, costs: np.ndarray, tol: float
) -> list[_PairFit]:
    """Solve the dual for each pair of classes. `members` has each class's row indices, and `costs` each row's C."""
    errors = float32_errors(kernel, X, origin)
    if not errors.max() < _MAX_ERROR:
        raise ValueError(
            f"The {kernel.name} kernel overflows on these rows. Scale the columns, or lower gamma or degree."
        )
    points_as = cache(partial(to_points, kernel, X, origin))

    # `errors` has float32's typical error in each row's kernel values, and beta is a signed dual coefficient.
    # The most that each class can add to float32's squared error, which is when every beta is at its bound.
    if errors.max() < 1 and FLOAT32_MIN_COEF < costs.min() <= costs.max() < FLOAT32_MAX_COEF:
        squared_errors = [float(np.square(errors[indices] * costs[indices]).sum()) for indices in members]
    else:
        squared_errors = [np.inf] * len(members)

    def fit_pair(pair: tuple[int, int]) -> _PairFit:
        first, second = pair
        row_indices = np.concatenate([members[first], members[second]])
        signs = np.ones(len(row_indices))
        signs[len(members[first]) :] = -1
        pair_costs = costs[row_indices]
        worst_error = (squared_errors[first] + squared_errors[second]) ** 0.5
        # float32 goes first if even the largest beta would leave it near the solution; float64 finishes if need be.
        beta = None
        if worst_error <= _ROUGH * tol:
            beta, intercept = solve_dual(points_as(np.float32), row_indices, signs, pair_costs, tol)
        if beta is None or not (worst_error <= tol or float32_suffices(errors[row_indices], beta, tol)):
            beta, intercept = solve_dual(points_as(np.float64), row_indices, signs, pair_costs, tol, beta)
        support = beta.nonzero()[0]
        return _PairFit(row_indices[support], beta[support], intercept)

    return parallel_map(fit_pair, combinations(range(len(members)), 2))
