"""What each row adds to a total, and the one place where that is bounded.

A row's contribution is scaled down to the sensitivity if it is longer, counts as zero if any of it is not finite, and
is divided by its patient's number of rows. It is then rounded towards zero to whole units, which can only shorten it.
Integers add up exactly and in any order, so one patient moves a total by their own contribution and by nothing more.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

_ROOT_OF_UNITS = 2**16
UNITS = _ROOT_OF_UNITS**2  # in one sensitivity. A 64-bit integer then holds the total of 2^30 patients and its noise.
# Clipping stops short of the bound by this factor, which is far more than floating point can err in a row's norm.
_SHORT_OF_BOUND = 1 - 2.0**-30
# Rows are taken in blocks, to bound the memory of their copies. A block's sum stays below 2^53, so floats hold it
# exactly, and BLAS may add it.
_BLOCK_ENTRIES = 2**18


class Contributions(ABC):
    """What each row of a site's table adds to one field of a reply."""

    @property
    @abstractmethod
    def n_rows(self) -> int: ...

    @abstractmethod
    def total(self, sensitivity: float, row_weights: np.ndarray) -> np.ndarray:
        """Return the sum of the clipped rows, in units. The `row_weights` of a patient add up to 1 at most."""


@dataclass(frozen=True, eq=False)
class Vectors(Contributions):
    """Each row adds its row of `matrix`, which may have any number of further axes."""

    matrix: np.ndarray

    @property
    def n_rows(self) -> int:
        return len(self.matrix)

    def total(self, sensitivity: float, row_weights: np.ndarray) -> np.ndarray:
        matrix = _as_matrix(self.matrix)
        total = np.zeros(matrix.shape[1], np.int64)
        for block in _blocks(*matrix.shape):
            units = _clipped(matrix[block], sensitivity, UNITS * row_weights[block])
            total += np.trunc(units, out=units).sum(axis=0).astype(np.int64)
        return total.reshape(self.matrix.shape[1:])


@dataclass(frozen=True, eq=False)
class Products(Contributions):
    """Each row x of `matrix` adds its outer product, whose norm is |x|^2. So it is x that is clipped and rounded."""

    matrix: np.ndarray

    @property
    def n_rows(self) -> int:
        return len(self.matrix)

    def total(self, sensitivity: float, row_weights: np.ndarray) -> np.ndarray:
        matrix = _as_matrix(self.matrix)
        width = matrix.shape[1]
        total = np.zeros((width, width), np.int64)
        for block in _blocks(*matrix.shape):
            roots = _clipped(matrix[block], np.sqrt(sensitivity), _ROOT_OF_UNITS * np.sqrt(row_weights[block]))
            np.trunc(roots, out=roots)
            total += (roots.T @ roots).astype(np.int64)
        return total


@dataclass(frozen=True, eq=False)
class InCells(Contributions):
    """Each row adds `term_weights[term] * values[row]` to one cell of each term. The terms' cells lie end to end."""

    codes: np.ndarray  # (terms, rows): each row's cell. One that is out of range, such as -1, is none
    sizes: Sequence[int] | np.ndarray  # the cells of each term
    values: np.ndarray | None = None  # (rows, functions). Without them each row adds 1, and the total has one axis
    term_weights: Sequence[float] | np.ndarray | None = None

    @property
    def n_rows(self) -> int:
        return self.codes.shape[1]

    def total(self, sensitivity: float, row_weights: np.ndarray) -> np.ndarray:
        values = np.ones((self.n_rows, 1)) if self.values is None else _as_matrix(self.values)
        weights = np.ones(len(self.sizes)) if self.term_weights is None else np.asarray(self.term_weights, float)
        if len(values) != self.n_rows or not len(self.codes) == len(self.sizes) == len(weights):
            raise ValueError("the codes, sizes, values and weights of InCells do not fit each other")
        edges = np.cumsum([0, *self.sizes])
        total = np.zeros((edges[-1], values.shape[1]), np.int64)
        for block in _blocks(*values.shape):
            codes = self.codes[:, block]
            spread = self._norm_of_weights(codes, weights)
            with np.errstate(divide="ignore", invalid="ignore"):  # A row in no cell becomes NaN, and so zero.
                units = _clipped(values[block], sensitivity / spread, UNITS * row_weights[block] / spread)
            for term, size in enumerate(self.sizes):
                total[edges[term] : edges[term + 1]] += _sums_by_cell(codes[term], size, weights[term] * units)
        return total[:, 0] if self.values is None else total

    def _norm_of_weights(self, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return, for each row, the norm of the weights of the terms in which it has a cell."""
        squares = np.zeros(codes.shape[1])
        for term_codes, size, weight in zip(codes, self.sizes, weights, strict=True):
            has_a_cell = (term_codes >= 0) & (term_codes < size)
            squares += np.where(has_a_cell, weight**2, 0.0)
        return np.sqrt(squares)


def weights_of_rows(patient_numbers: np.ndarray | None, n_rows: int) -> np.ndarray:
    """Return 1/m for each of a patient's m rows. Without `patient_numbers`, each row is a patient."""
    if patient_numbers is None:
        return np.ones(n_rows)
    _, patient_indices, rows_of_patient = np.unique(patient_numbers, return_inverse=True, return_counts=True)
    return 1 / rows_of_patient[patient_indices]


def _as_matrix(array: np.ndarray) -> np.ndarray:
    """Return the array with all axes after the first made into one."""
    return array.reshape(len(array), int(np.prod(array.shape[1:])))


def _blocks(n_rows: int, width: int) -> Iterator[slice]:
    step = max(_BLOCK_ENTRIES // max(width, 1), 1)
    return (slice(start, start + step) for start in range(0, n_rows, step))


def _clipped(matrix: np.ndarray, radius: float | np.ndarray, length_at_radius: np.ndarray) -> np.ndarray:
    """Return each row clipped to `radius`, and then rescaled so that the radius is its `length_at_radius`."""
    # In this layout each row's squares are added in one order, so its rounding cannot depend on the rows around it.
    matrix = np.ascontiguousarray(matrix, np.float64)
    with np.errstate(all="ignore"):
        relative = matrix / np.reshape(radius, (-1, 1))
        norms = np.linalg.norm(relative, axis=1)
        overflowed = np.flatnonzero(np.isinf(norms))
        relative[overflowed] = _directions(matrix[overflowed])
        norms[overflowed] = 1
        relative *= (length_at_radius * _SHORT_OF_BOUND / np.maximum(norms, 1))[:, None]
    relative[~np.isfinite(relative).all(axis=1)] = 0
    return relative


def _directions(matrix: np.ndarray) -> np.ndarray:
    """Return each row divided by its norm, without squaring a number that is too large for that."""
    shrunk = matrix / np.abs(matrix).max(axis=1, keepdims=True, initial=0)
    return shrunk / np.linalg.norm(shrunk, axis=1, keepdims=True)


def _sums_by_cell(codes: np.ndarray, size: int, units: np.ndarray) -> np.ndarray:
    """Round each row towards zero, and return the sums in each of `size` cells."""
    cells = np.where((codes >= 0) & (codes < size), codes.astype(np.intp), size)  # The last is for the rows in none.
    sums = np.empty((size, units.shape[1]), np.int64)
    for function in range(units.shape[1]):
        sums[:, function] = np.bincount(cells, np.trunc(units[:, function]), minlength=size + 1)[:size]
    return sums
