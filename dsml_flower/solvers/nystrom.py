"""The server's side of the landmark SVM: Nystrom features, a start, and a preconditioner, all from the landmarks."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack, solve_triangular
from scipy.special import expit

from dsml_flower.trainers.cores import checkpoint
from dsml_flower.trainers.kernel import Kernel
from dsml_flower.trainers.products import kernel_matrix

_RANK_TOLERANCE = 1e-7  # a landmark that the others span this well adds only rounding error
_SOFTNESS = 0.25


class NystromSpace:
    """Weights w act on the features [inverse(L) K(basis, x), 1], where L L' is the kernel matrix of the basis."""

    def __init__(self, kernel: Kernel, landmarks: np.ndarray) -> None:
        gram = kernel_matrix(kernel, landmarks, landmarks)
        factor, pivots, rank, _ = lapack.dpstrf(gram, tol=_RANK_TOLERANCE * np.median(gram.diagonal()), lower=True)
        factor = np.tril(factor[:, :rank])
        self.basis = landmarks[pivots[:rank] - 1]
        self._factor = np.asfortranarray(factor[:rank])
        self._features = np.ones((len(landmarks), rank + 1))
        self._features[pivots - 1, :rank] = factor
        self._gram = self._features @ self._features.T

    def coefficients(self, weights: np.ndarray) -> np.ndarray:
        """Of K(x, basis), then of the constant: the form in which sites and the model use the weights."""
        return np.vstack([solve_triangular(self._factor, weights[:-1], lower=True, trans="T"), weights[-1]])

    def gradient(self, of_coefficients: np.ndarray) -> np.ndarray:
        return np.vstack([solve_triangular(self._factor, of_coefficients[:-1], lower=True), of_coefficients[-1]])

    def start(self, signs: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """Minimise |w|^2 / 2 + sum(costs * max(0, 1 - signs * f)^2) over the landmarks, by active sets in the dual."""
        active = np.arange(len(signs))
        for _ in range(30):
            checkpoint()
            system = self._gram[np.ix_(active, active)]
            system.flat[:: len(active) + 1] += 1 / (2 * costs[active]) + 1e-12 * system.diagonal()
            dual = np.zeros(len(signs))
            dual[active] = cho_solve(cho_factor(system.T, overwrite_a=True, check_finite=False), signs[active])
            violating = np.flatnonzero(signs * (self._gram @ dual) < 1)
            if not len(violating) or np.array_equal(violating, active):
                break
            active = violating
        return self._features.T @ dual

    def preconditioner(
        self, signs: np.ndarray, costs: np.ndarray, weights: np.ndarray, keep: bool
    ) -> Callable[[np.ndarray], np.ndarray]:
        """The inverse Hessian of that loss at `weights`, by Woodbury's identity, with activity softened.

        A landmark stands for rows on both sides of the margin. Its factor takes 16 MB, so it is kept only if `keep`.
        """
        roots = np.sqrt(2 * costs * expit((1 - signs * (self._features @ weights)) / _SOFTNESS))

        def factorise() -> np.ndarray:
            system = self._gram * roots * roots[:, None]
            system.flat[:: len(roots) + 1] += 1 + 1e-12 * system.diagonal()
            return lapack.dtrttp(cho_factor(system.T, overwrite_a=True, check_finite=False)[0])[0]

        kept = factorise() if keep else None

        def apply(vector: np.ndarray) -> np.ndarray:
            right = (roots * (self._features @ vector))[:, None]
            solved = lapack.dpptrs(len(roots), factorise() if kept is None else kept, right)[0][:, 0]
            return vector - self._features.T @ (roots * solved)

        return apply
