"""The feature space of a pair of classes, and the choice of its basis."""

import numpy as np
from scipy.linalg import blas, lapack

from dsml_flower.methods.svm.landmark.pairs import Pairs
from dsml_flower.trainers.kernel import Kernel
from dsml_flower.trainers.products import kernel_matrix

_RANK_TOLERANCE = 1e-6  # a landmark that the others span this well adds little but cost
_CONSTANT = 3.0  # above 1, because an SVM's intercept is not penalised
BYTES_FOR_A_SQUARE = 24  # of a pair's basis size: its factor, its rows' features, and its inverse Hessian


def most_for_a_class(points: np.ndarray, most_bytes: float) -> int:
    """A class's points are in each of its pairs, so one large class among many would fill the memory."""
    kept = np.minimum(points, np.arange(1, points.max() + 1)[:, None])
    squares = (len(points) - 2) * np.square(kept).sum(axis=1) + np.square(kept.sum(axis=1))
    return max(1, int(np.count_nonzero(BYTES_FOR_A_SQUARE * squares <= most_bytes)))


def chosen_basis(
    kernel: Kernel, points: np.ndarray, labels: np.ndarray, classes: int, shared: bool
) -> tuple[np.ndarray, Pairs]:
    """Each pair takes its own classes' points, unless all are `shared` or the kernel tells fewer than those apart."""
    most = len(points) if shared else 2 * len(points) // classes
    sample = points[:: max(1, len(points) // (2 * most + 1))]  # if it has too many already, the rest need no look
    basis = _spanning(kernel, sample)
    if len(basis) <= most and len(sample) < len(points):
        basis = _spanning(kernel, points)
    if len(basis) <= most:
        return basis, Pairs((len(basis), *[0] * classes))
    own = [_spanning(kernel, points[labels == at]) for at in range(classes)]
    return np.vstack(own), Pairs((0, *map(len, own)))


def _spanning(kernel: Kernel, points: np.ndarray) -> np.ndarray:
    """The points that the others do not span."""
    if not len(points):
        return points
    gram = kernel_matrix(kernel, points, points)
    if not np.abs(gram).max() < 1e100:
        raise OverflowError
    tolerance = _RANK_TOLERANCE * np.median(gram.diagonal())
    _, pivots, rank, _ = lapack.dpstrf(gram.T, tol=tolerance, lower=True, overwrite_a=True)
    return points[pivots[: max(rank, 1)] - 1]


def factor_of(gram: np.ndarray, ridge: float | np.ndarray, rounding: float) -> np.ndarray:
    """Cholesky's, of gram + ridge. The part that covers rounding errors grows in the rare case that it is too small."""
    diagonal = gram.diagonal().copy()
    while rounding < 10:
        np.fill_diagonal(gram, ridge + (1 + rounding) * diagonal)
        factor, fault = lapack.dpotrf(gram, lower=True, clean=False)
        if not fault:
            return factor
        rounding *= 100
    raise OverflowError


class NystromSpace:
    """Weights w act on the features [inverse(L) K(basis, x), constant], where L L' is the basis's kernel matrix."""

    def __init__(self, kernel: Kernel, basis: np.ndarray) -> None:
        self.kernel, self.basis = kernel, basis
        self.factor = factor_of(kernel_matrix(kernel, basis, basis).T, 1e-30, _RANK_TOLERANCE / 100)

    def features(self, X: np.ndarray) -> np.ndarray:
        """They only guide the real descent, so float32 suffices."""
        features = np.full((len(X), len(self.basis) + 1), _CONSTANT, np.float32)
        values = kernel_matrix(self.kernel, X, self.basis).T
        features[:, :-1] = blas.dtrsm(1, self.factor, values, lower=True, overwrite_b=True).T
        return features

    def coefficients(self, weights: np.ndarray) -> np.ndarray:
        """Of K(x, basis), then the intercept: the form in which sites and the model use the weights."""
        return self._solved(weights, True)

    def gradient(self, of_coefficients: np.ndarray) -> np.ndarray:
        return self._solved(of_coefficients, False)

    def _solved(self, vector: np.ndarray, transposed: bool) -> np.ndarray:
        return np.append(blas.dtrsv(self.factor, vector[:-1], lower=True, trans=transposed), _CONSTANT * vector[-1])
