"""An approximate Hessian, from noisy sums: each cell's own curvature, and how the columns' curves overlap.

It sets the length of the steps and how far each noisy sum is trusted. The gradients decide where the steps end.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_SPREAD_OF_CURVATURE = 0.6  # between bands, as a share of the patients' mean
_MIN_CURVATURE = 0.15  # likewise
_MIN_EIGENVALUE = 0.3
_CAUTION = 0.3  # times the norm of the noise in the correlations, which is added to their diagonal
_SECOND_OVERLAP = 0.6


class Hessian(NamedTuple):
    """Each list is by column. The intercepts are kept apart, so a column's values count less their mean."""

    by_cell: list[np.ndarray]  # (cells, functions). Each column's add up to `total`.
    total: np.ndarray  # (functions,)
    blocks: list[np.ndarray]  # (functions, cells, cells)
    loadings: list[np.ndarray]  # (functions, cells): the block times the column's direction, of unit curvature
    # Whatever a column does off its direction may overlap with others too, so its block is multiplied by this.
    damping: np.ndarray
    coupling: np.ndarray  # (columns, columns): the directions' correlations, less the damping

    @classmethod
    def of(cls, by_cell: list[np.ndarray], directions: Sequence[np.ndarray], correlations: np.ndarray) -> "Hessian":
        total = by_cell[0].sum(axis=0)
        blocks = []
        loadings = []
        for curvature, direction in zip(by_cell, directions, strict=True):
            own = curvature.T[:, :, None]
            block = own * np.eye(len(curvature)) - own * own.swapaxes(1, 2) / total[:, None, None]
            pulled = block @ direction
            length = np.sqrt(np.maximum(pulled @ direction, np.finfo(float).eps * total))
            blocks.append(block)
            loadings.append(pulled / length[:, None])
        between = correlations - np.diag(correlations.diagonal())
        damping = 1 + _SECOND_OVERLAP * np.square(between).sum(axis=1)
        return cls(by_cell, total, blocks, loadings, damping, correlations - np.diag(damping))

    def times(self, values: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return by how much these values lower the gradient. Both are (cells, functions) for each column."""
        along = [np.einsum("fc,cf->f", loading, own) for loading, own in zip(self.loadings, values, strict=True)]
        coupled = self.coupling @ np.array(along)
        return [
            self.damping[term] * np.einsum("fcd,df->cf", self.blocks[term], own) + self.loadings[term].T * coupled[term]
            for term, own in enumerate(values)
        ]

    def mean_of(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """Return what the values add to the mean score, weighted by the curvature."""
        return sum((own * cells).sum(axis=0) for own, cells in zip(values, self.by_cell, strict=True)) / self.total


def spread_over_cells(
    patients: np.ndarray, bands: np.ndarray, sums: np.ndarray, noise_sd: float, total: np.ndarray
) -> np.ndarray:
    """Return a column's curvature by cell. A band whose noisy sum says little is taken to be like the average."""
    usual = total / patients.sum()
    has_band = bands >= 0
    in_band = np.bincount(bands[has_band], patients[has_band], len(sums))[:, None]
    expected = in_band * usual
    variance = np.square(_SPREAD_OF_CURVATURE * expected)
    by_band = expected + (sums - expected) * variance / (variance + noise_sd**2)
    # The cell without a band has what the others leave.
    left = (total - by_band.sum(axis=0)) / max(patients[~has_band].sum(), 1)
    of_a_patient = np.vstack([by_band / in_band, left])[bands]
    curvature = patients[:, None] * np.maximum(of_a_patient, _MIN_CURVATURE * usual)
    return curvature * total / curvature.sum(axis=0)


def directions_of(values: Sequence[np.ndarray], by_cell: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return each column's curve with a mean of 0 and a variance of 1. Of several functions, it is their main one."""
    directions = []
    for own, curvature in zip(values, by_cell, strict=True):
        shares = curvature.sum(axis=1) / curvature.sum()
        centred = own - shares @ own
        _, lengths, axes = np.linalg.svd(np.sqrt(shares)[:, None] * centred, full_matrices=False)
        is_flat = len(own) == 1 or lengths[0] == 0
        directions.append(np.zeros(len(own)) if is_flat else centred @ axes[0] / lengths[0])
    return directions


def correlations_from(products: np.ndarray, noise_sd: float) -> np.ndarray:
    """Return the directions' correlations, from their noisy products with each other and, last, with a constant.

    They err towards more curvature, and so towards shorter steps.
    """
    n_columns = len(products) - 1
    products = (products + products.T) / 2
    usual = max(products.diagonal().mean(), noise_sd)
    with_constant = products[-1, :-1]
    covariances = products[:-1, :-1] - np.outer(with_constant, with_constant) / max(products[-1, -1], usual)
    scales = np.sqrt(np.maximum(covariances.diagonal(), usual / 2 + noise_sd))
    correlations = np.clip(covariances / np.outer(scales, scales), -1, 1)

    error = noise_sd / np.sqrt(2) / usual
    squares = np.square(correlations)
    correlations *= np.maximum(squares - error**2, 0) / np.maximum(squares, np.finfo(float).tiny)
    np.fill_diagonal(correlations, 1 + _CAUTION * error * np.sqrt(n_columns))
    eigenvalues, axes = np.linalg.eigh(correlations)
    return (axes * np.maximum(eigenvalues, _MIN_EIGENVALUE)) @ axes.T
