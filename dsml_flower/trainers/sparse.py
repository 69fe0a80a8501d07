"""Compressed sparse rows, without the cost of importing scipy."""

from typing import NamedTuple

import numpy as np


class SparseRows(NamedTuple):
    """Row i holds `values[starts[i]:starts[i + 1]]` in the same slice of `columns`."""

    starts: np.ndarray  # int64 (rows + 1,)
    columns: np.ndarray  # int32
    values: np.ndarray  # float64
    width: int

    @classmethod
    def from_entries(
        cls, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]
    ) -> "SparseRows":
        """Return the matrix that has `values[k]` at (`rows[k]`, `columns[k]`)."""
        order = np.argsort(rows, kind="stable")
        starts = np.zeros(shape[0] + 1, np.int64)
        np.cumsum(np.bincount(rows, minlength=shape[0]), out=starts[1:])
        return cls(starts, columns[order].astype(np.int32), values[order].astype(np.float64), shape[1])

    @classmethod
    def from_dense(cls, matrix: np.ndarray) -> "SparseRows":
        rows, columns = np.nonzero(matrix)
        return cls.from_entries(rows, columns, matrix[rows, columns], (matrix.shape[0], matrix.shape[1]))

    @property
    def height(self) -> int:
        return len(self.starts) - 1

    def entry_rows(self) -> np.ndarray:
        """The row of each of `values`."""
        return np.repeat(np.arange(self.height), np.diff(self.starts))

    def row_slice(self, rows: slice) -> "SparseRows":
        starts = self.starts[rows.start : rows.stop + 1]
        entries = slice(starts[0], starts[-1])
        return SparseRows(starts - starts[0], self.columns[entries], self.values[entries], self.width)

    def to_dense(self) -> np.ndarray:
        matrix = np.zeros((self.height, self.width))
        np.add.at(matrix, (self.entry_rows(), self.columns), self.values)
        return matrix
