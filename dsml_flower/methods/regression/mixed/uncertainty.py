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

    Any further parameters, which follow those entries in `information`, are free. A singular covariance can turn, and
    then gains variance at second order where it had none. The loss rises that way, which adds to the information.
    This is what the Hessian in a Cholesky factor gives.
    """
    orders = [len(root) for root in roots]
    tangents = []
    bends = []
    for root, slope in zip(roots, symmetric.unpacked(gradient, orders), strict=True):
        rank = symmetric.rank_of(root)
        axes, sds, _ = np.linalg.svd(root)
        onto_null = axes[:, rank:] @ axes[:, rank:].T
        inverse = (axes[:, :rank] / np.square(sds[:rank])) @ axes[:, :rank].T
        keeps_rank = np.tril_indices(len(root))[1] < rank
        tangents.append(symmetric.sandwiching(axes, axes)[:, keeps_rank])
        bends.append(2 * symmetric.sandwiching(onto_null @ slope @ onto_null, inverse))
    n_free = len(information) - len(gradient)
    tangent = symmetric.block_diagonal([*tangents, np.eye(n_free)])
    bend = symmetric.block_diagonal([*bends, np.zeros((n_free, n_free))])
    return tangent @ inverse_of(tangent.T @ (information + bend) @ tangent) @ tangent.T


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
