"""Symmetric matrices as vectors, and a quadratic's minimum among those that can be covariances.

A matrix is *packed* as its lower triangle, row by row, with the entries off the diagonal times the root of 2. Lengths
and inner products are then those of the matrices. Several matrices, one for each random term, are packed end to end.
"""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise

import numpy as np

_MAX_ROUNDS = 5_000
_SETTLED = 1e-11


def packed_size(order: int) -> int:
    return order * (order + 1) // 2


def spans(sizes: Sequence[int]) -> list[slice]:
    """Return where each of several parts lies, when they are put end to end."""
    return [slice(start, end) for start, end in pairwise(accumulate(sizes, initial=0))]


@cache
def units(order: int) -> np.ndarray:
    """Return the matrix that each packed entry stands for, shaped (entries, order, order)."""
    matrices = np.zeros((packed_size(order), order, order))
    for matrix, row, column in zip(matrices, *np.tril_indices(order), strict=True):
        matrix[row, column] = matrix[column, row] = 1 if row == column else 0.5**0.5
    return matrices


def packed(matrices: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.einsum("kab,ab->k", units(len(matrix)), matrix) for matrix in matrices])


def unpacked(vector: np.ndarray, orders: Sequence[int]) -> list[np.ndarray]:
    parts = spans([packed_size(order) for order in orders])
    return [np.einsum("k,kab->ab", vector[part], units(order)) for part, order in zip(parts, orders, strict=True)]


def block_diagonal(blocks: Sequence[np.ndarray]) -> np.ndarray:
    rows = spans([block.shape[0] for block in blocks])
    columns = spans([block.shape[1] for block in blocks])
    matrix = np.zeros((rows[-1].stop, columns[-1].stop))
    for block, block_rows, block_columns in zip(blocks, rows, columns, strict=True):
        matrix[block_rows, block_columns] = block
    return matrix


def sandwiching(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the matrix that takes a packed D to the packed symmetric part of left @ D @ right.T."""
    basis = units(len(left))
    return np.einsum("kab,lab->kl", basis, left @ basis @ right.T)


def root_of(matrix: np.ndarray, negligible: float = 0.0) -> np.ndarray:
    """Return a square R with RR' the nearest covariance. Its columns grow in length, and begin with any zeros."""
    variances, axes = np.linalg.eigh(matrix)
    return axes * np.sqrt(np.where(variances > negligible, variances, 0))


def rank_of(root: np.ndarray) -> int:
    return int(root.any(axis=0).sum())


def along_boundary(roots: Sequence[np.ndarray], gradients: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return as columns the packed changes that keep the covariances' ranks, and what a Hessian gains along them.

    A singular covariance can turn, and then gains variance at second order where it had none. A loss with these
    `gradients` rises that way.
    """
    tangents = []
    turnings = []
    for root, gradient in zip(roots, gradients, strict=True):
        rank = rank_of(root)
        axes, sds, _ = np.linalg.svd(root)
        onto_null = axes[:, rank:] @ axes[:, rank:].T
        inverse = (axes[:, :rank] / np.square(sds[:rank])) @ axes[:, :rank].T
        keeps_rank = np.tril_indices(len(root))[1] < rank
        tangents.append(sandwiching(axes, axes)[:, keeps_rank])
        turnings.append(2 * sandwiching(onto_null @ gradient @ onto_null, inverse))
    return block_diagonal(tangents), block_diagonal(turnings)


def lowest_covariances(gradient: np.ndarray, curvature: np.ndarray, now: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the roots of the covariances that minimise a convex quadratic in their packed change from `now`.

    This is the alternating direction method of multipliers. Its last projection puts a boundary's zeros in exactly.
    """
    orders = [len(matrix) for matrix in now]
    origin = packed(now)
    free = unpacked(origin - np.linalg.solve(curvature, gradient), orders)
    roots = [root_of(matrix) for matrix in free]
    if list(map(rank_of, roots)) == orders:
        return roots

    # Each term has a stiffness of its own, since one may have three groups and the other many thousands.
    stiffness = np.empty(len(origin))
    for part in spans([packed_size(order) for order in orders]):
        curvatures = np.linalg.eigvalsh(curvature[part, part])
        stiffness[part] = np.exp(np.log(curvatures).mean())
    inverse = np.linalg.inv(curvature + np.diag(stiffness))
    feasible = np.zeros(len(origin))
    excess = np.zeros(len(origin))
    for _ in range(_MAX_ROUNDS):
        change = inverse @ (stiffness * (feasible - excess) - gradient)
        roots = [root_of(matrix) for matrix in unpacked(origin + change + excess, orders)]
        previous = feasible
        feasible = packed([root @ root.T for root in roots]) - origin
        excess += change - feasible
        if np.abs(change - feasible).max() + np.abs(feasible - previous).max() < _SETTLED:
            break
    return roots
