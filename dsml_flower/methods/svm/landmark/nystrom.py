"""The feature space of a pair of classes, and the choice of its basis.

A landmark is a point at which the kernel is evaluated, in place of a support vector. Each pair of classes has its own
SVM, over a basis of landmarks.
"""

import numpy as np
from scipy.linalg import blas, lapack

from dsml_flower.methods.svm.landmark.pairs import Pairs
from dsml_flower.trainers.kernel import Kernel
from dsml_flower.trainers.products import kernel_matrix

_RANK_TOLERANCE = 1e-6  # a landmark that the others span this well adds little but cost
_CONSTANT = 3.0  # The intercept's feature. It is above 1, because an SVM's intercept is not penalised.
_MAX_KERNEL_VALUE = 1e100
# A pair's factor, its rows' features and its inverse Hessian take this many bytes, times its basis size squared.
BYTES_FOR_A_SQUARE = 24


def max_points_per_class(points_by_class: np.ndarray, max_bytes: float) -> int:
    """Return the highest cap on a class's basis points under which all pairs fit in `max_bytes`.

    A class's points are in each of its pairs, so one large class among many would fill the memory.
    """
    caps = np.arange(1, points_by_class.max() + 1)
    kept = np.minimum(points_by_class, caps[:, None])
    # For each cap, this is the sum over all pairs of (one class's points + the other's) squared.
    squares = (len(points_by_class) - 2) * np.square(kept).sum(axis=1) + np.square(kept.sum(axis=1))
    return max(1, int(np.count_nonzero(BYTES_FOR_A_SQUARE * squares <= max_bytes)))


def chosen_basis(
    kernel: Kernel, points: np.ndarray, labels: np.ndarray, n_classes: int, shared: bool
) -> tuple[np.ndarray, Pairs]:
    """Return the landmarks, and which of them each pair of classes uses.

    Each pair takes its own classes' points, unless all are `shared` or the kernel tells fewer than those apart.
    """
    # A pair's own points are about 2 / classes of all. A common basis that is no larger costs nothing more.
    max_shared = len(points) if shared else 2 * len(points) // n_classes
    # If a sample already spans too many directions, the other points need no look.
    stride = max(1, len(points) // (2 * max_shared + 1))
    sample = points[::stride]
    basis = _spanning(kernel, sample)
    if len(basis) <= max_shared and len(sample) < len(points):
        basis = _spanning(kernel, points)
    if len(basis) <= max_shared:
        class_sizes = (0,) * n_classes
        return basis, Pairs((len(basis), *class_sizes))
    by_class = [_spanning(kernel, points[labels == label]) for label in range(n_classes)]
    return np.vstack(by_class), Pairs((0, *map(len, by_class)))


def _spanning(kernel: Kernel, points: np.ndarray) -> np.ndarray:
    """Return a subset of the points that spans them all in the kernel's space, by pivoted Cholesky."""
    if not len(points):
        return points
    gram = kernel_matrix(kernel, points, points)
    if not np.abs(gram).max() < _MAX_KERNEL_VALUE:
        raise OverflowError
    tolerance = _RANK_TOLERANCE * np.median(gram.diagonal())
    _, pivots, rank, _ = lapack.dpstrf(gram.T, tol=tolerance, lower=True, overwrite_a=True)
    return points[pivots[: max(rank, 1)] - 1]  # LAPACK counts from 1.


def cholesky_factor(gram: np.ndarray, ridge: float | np.ndarray, rounding: float) -> np.ndarray:
    """Return the lower Cholesky factor of gram + ridge. The diagonal of `gram` is overwritten.

    The diagonal is also raised by the share `rounding`, which grows in the rare case that it is too small to cover
    the rounding errors.
    """
    diagonal = gram.diagonal().copy()
    while rounding < 10:
        np.fill_diagonal(gram, ridge + (1 + rounding) * diagonal)
        factor, failed = lapack.dpotrf(gram, lower=True, clean=False)
        if not failed:
            return factor
        rounding *= 100
    raise OverflowError


class NystromSpace:
    """Weights w act on the features [inverse(L) K(basis, x), constant], where L L' is the basis's kernel matrix."""

    def __init__(self, kernel: Kernel, basis: np.ndarray) -> None:
        self.kernel = kernel
        self.basis = basis
        self.factor = cholesky_factor(
            kernel_matrix(kernel, basis, basis).T, ridge=1e-30, rounding=_RANK_TOLERANCE / 100
        )

    def features(self, X: np.ndarray) -> np.ndarray:
        """Return the rows' features. They only guide the real descent, so float32 suffices."""
        features = np.full((len(X), len(self.basis) + 1), _CONSTANT, np.float32)
        values = kernel_matrix(self.kernel, X, self.basis).T
        features[:, :-1] = blas.dtrsm(1, self.factor, values, lower=True, overwrite_b=True).T
        return features

    def coefficients(self, weights: np.ndarray) -> np.ndarray:
        """Convert weights to the form that sites use: the coefficients of K(x, basis), then the intercept."""
        return self._solve_triangular(weights, transposed=True)

    def gradient(self, coefficient_gradient: np.ndarray) -> np.ndarray:
        """Convert a gradient by the coefficients to one by the weights."""
        return self._solve_triangular(coefficient_gradient, transposed=False)

    def _solve_triangular(self, vector: np.ndarray, transposed: bool) -> np.ndarray:
        solved = blas.dtrsv(self.factor, vector[:-1], lower=True, trans=transposed)
        return np.append(solved, _CONSTANT * vector[-1])
