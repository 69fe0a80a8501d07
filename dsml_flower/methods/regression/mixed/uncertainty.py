"""The covariance of a mixed model's estimates, from the observed information, inside the boundary or along it."""

from collections.abc import Sequence

import numpy as np

from dsml_flower.methods.regression.mixed import symmetric
from dsml_flower.methods.regression.mixed.levels import Covariance


def in_bases(roots: Sequence[np.ndarray], covariances: Sequence[Covariance]) -> list[np.ndarray]:
    """Return roots of covariances in the bases of the derivatives."""
    return [np.linalg.solve(covariance.basis, root) for root, covariance in zip(roots, covariances, strict=True)]


def variance_covariance(information: np.ndarray, gradient: np.ndarray, roots: Sequence[np.ndarray]) -> np.ndarray:
    """Return the inverse of the information in the packed covariances, among those of the same ranks as `roots`.

    Any further parameters, which follow those entries in `information`, are free. The result is what the Hessian in a
    Cholesky factor would give.
    """
    gradients = symmetric.unpacked(gradient, [len(root) for root in roots])
    tangent, turning = symmetric.along_boundary(roots, gradients)
    n_free = len(information) - len(gradient)
    tangent = symmetric.block_diagonal([tangent, np.eye(n_free)])
    return tangent @ inverse_of(tangent.T @ (information + np.pad(turning, (0, n_free))) @ tangent) @ tangent.T


def inverse_of(information: np.ndarray) -> np.ndarray:
    """Return the inverse in the directions that have information, whatever the parameters' units are."""
    scales = np.sqrt(np.abs(information.diagonal()))
    scales[scales == 0] = 1
    curvatures, axes = np.linalg.eigh(information / np.outer(scales, scales))
    is_informed = curvatures > np.finfo(float).eps * len(curvatures)
    axes = axes[:, is_informed] / scales[:, None]
    return (axes / curvatures[is_informed]) @ axes.T


def to_lower_triangles(transforms: Sequence[np.ndarray]) -> np.ndarray:
    """Return the matrix that takes each packed D to the plain lower triangle of transform @ D @ transform.T."""
    blocks = []
    for transform in transforms:
        rows, columns = np.tril_indices(len(transform))
        blocks.append((transform @ symmetric.units(len(transform)) @ transform.T)[:, rows, columns].T)
    return symmetric.block_diagonal(blocks)
