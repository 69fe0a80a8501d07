"""Sums over rows that each span some consecutive event times, and over those times, without any subtraction.

The usual sum over a risk set is that of the rows that have entered, less those that have left. It loses every digit
once a row of a far greater risk has left, and so does a cumulative hazard less that at entry. So each span is cut in
two at its roundest number, in binary, as in a disjoint sparse table. One piece runs forward from the cut and the other
backward, and the pieces at one cut share a running sum. That takes O(n + T log T) steps for n rows and T times. A span
from its stratum's first time, or to its last, is one piece, so a table without entry times takes O(n + T).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Given each row's cell and the number of cells, it returns each cell's sum, shaped (cells, ...).
SumByCell = Callable[[np.ndarray, int], np.ndarray]

_NO_CELL = 0  # Where a row has no piece.


class _Runs(NamedTuple):
    """Runs of times that share no time, and are padded to one length. Each place in a run is a cell."""

    cells: slice
    shape: tuple[int, int]  # Runs, and places in each.
    places: np.ndarray | slice  # The places that are no padding, among these cells.
    times: np.ndarray | slice  # Their times.


class _Pieces(NamedTuple):
    """The pieces that run in one direction."""

    last_cells: np.ndarray  # For each row, the cell in which its piece ends.
    n_cells: int
    runs: list[_Runs]

    def add_to_times(self, sum_by_cell: SumByCell, by_time: np.ndarray) -> None:
        by_cell = sum_by_cell(self.last_cells, self.n_cells)
        for runs in self.runs:
            ending = by_cell[runs.cells].reshape(*runs.shape, *by_cell.shape[1:])
            passing = np.empty_like(ending)
            np.cumsum(ending[:, ::-1], axis=1, out=passing[:, ::-1])
            by_time[runs.times] += passing.reshape(by_cell[runs.cells].shape)[runs.places]

    def running_sums(self, by_time: np.ndarray) -> np.ndarray:
        """Return, for each cell, the sum over its run's times up to it."""
        by_cell = np.zeros((self.n_cells, *by_time.shape[1:]))
        for runs in self.runs:
            by_cell[runs.cells][runs.places] = by_time[runs.times]
            by_run = by_cell[runs.cells].reshape(*runs.shape, *by_time.shape[1:])  # It is a view.
            np.cumsum(by_run, axis=1, out=by_run)
        return by_cell


class Spans(NamedTuple):
    """Each row spans the times numbered from its `first` to before its `end`, which may be none."""

    first: np.ndarray
    end: np.ndarray
    n_times: int
    pieces: list[_Pieces]

    def over_rows(self, sum_by_cell: SumByCell, *shape: int) -> np.ndarray:
        """Return, for each time, a sum of this shape over the rows that span it."""
        by_time = np.zeros((*shape, self.n_times)).T  # Each column is contiguous, as in a matrix's sums by group.
        for pieces in self.pieces:
            pieces.add_to_times(sum_by_cell, by_time)
        return by_time

    def total(self, of_rows: np.ndarray) -> np.ndarray:
        """Return, for each time, the sum of a number over the rows that span it."""
        return self.over_rows(lambda cells, n_cells: np.bincount(cells, of_rows, n_cells))

    def over_times(self, by_time: np.ndarray) -> Callable[[np.ndarray | slice], np.ndarray]:
        """Return a function that gives, for some rows, the sum of `by_time` over each one's span."""
        running = [(pieces.running_sums(by_time), pieces.last_cells) for pieces in self.pieces]

        def of_rows(rows: np.ndarray | slice) -> np.ndarray:
            sums = np.zeros((len(self.first[rows]), *by_time.shape[1:]))
            for by_cell, last_cells in running:
                sums += by_cell[last_cells[rows]]
            return sums

        return of_rows


def spans_of(first: np.ndarray, end: np.ndarray, bounds: tuple[np.ndarray, np.ndarray], n_times: int) -> Spans:
    """Cut each row's span. `bounds` are the `first` and `end` of the whole of the row's stratum."""
    stratum_first, stratum_end = bounds
    end = np.maximum(first, end)
    from_the_start = first == stratum_first
    cuts = np.where(from_the_start, first, end)
    # Runs of one class share no time, and have lengths within a factor of two, or are short for their strata.
    classes = -_bit_length(stratum_end - stratum_first)
    inner = np.flatnonzero(~from_the_start & (end < stratum_end) & (first < end))
    before = first[inner] - stratum_first[inner] - 1
    last = end[inner] - stratum_first[inner] - 1
    levels = _bit_length(before ^ last) - 1
    cuts[inner] = stratum_first[inner] + (last >> levels << levels)
    classes[inner] = levels
    forward = _pieces(cuts, end - cuts, classes, step=1)
    backward = _pieces(cuts - 1, cuts - first, classes, step=-1)
    return Spans(first, end, n_times, [pieces for pieces in (forward, backward) if pieces.runs])


def _bit_length(numbers: np.ndarray) -> np.ndarray:
    return np.frexp(numbers)[1].astype(np.int64)


def _pieces(origins: np.ndarray, lengths: np.ndarray, classes: np.ndarray, step: int) -> _Pieces:
    """Lay out the pieces that have `lengths` times, from their `origins` on in the direction of `step`."""
    last_cells = np.full(len(origins), _NO_CELL)
    n_cells = _NO_CELL + 1
    runs = []
    has_piece = lengths > 0
    for number in np.unique(classes[has_piece]):
        rows = np.flatnonzero(has_piece & (classes == number))
        longest = np.zeros(origins[rows].max() + 1, np.int64)
        np.maximum.at(longest, origins[rows], lengths[rows])
        run_origins = np.flatnonzero(longest)
        run_of_origin = np.cumsum(longest > 0) - 1
        width = int(longest.max())
        last_cells[rows] = n_cells + run_of_origin[origins[rows]] * width + lengths[rows] - 1
        runs.append(_padded(run_origins, longest[run_origins], step, first_cell=n_cells))
        n_cells += len(run_origins) * width
    return _Pieces(last_cells, n_cells, runs)


def _padded(origins: np.ndarray, lengths: np.ndarray, step: int, first_cell: int) -> _Runs:
    width = int(lengths.max())
    shape = len(origins), width
    cells = slice(first_cell, first_cell + len(origins) * width)
    if len(origins) == 1 and step == 1:  # Slices spare a table without strata two copies of its sums.
        return _Runs(cells, shape, slice(None), slice(origins[0], origins[0] + width))
    offsets = np.arange(width)
    is_place = offsets < lengths[:, None]
    times = origins[:, None] + step * offsets
    return _Runs(cells, shape, np.flatnonzero(is_place), times[is_place])
