"""The cells of a pair of columns: merged crossings of their bands, which the margins do not take apart again.

If a crossing of one patient only joined the next in its row, its column's margin less that column's other cells would
be that patient. So leverage is judged, in a model of the cells and both margins: any k patients whom sums and
differences isolate include one with a leverage of at least 1 / k.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.rule import Rule
from dsml_flower.disclosure.small_counts import is_few

_MAX_ROUNDS = 10  # of merging, after which a pair has one cell
_MAX_RISE = 0.1  # of a leverage that is near the limit from the margins alone, as in the smallest band
_RIDGE = 1e-6  # The margins' columns are collinear, with each other and with the cells'.
_ROUNDING = 1e-4  # of a leverage


class Crossings(NamedTuple):
    """The patients at the crossings of two columns' bands."""

    counts: np.ndarray  # (rows, columns, sets): of those who are trained on, and of each held-back part
    down: np.ndarray  # The squared distances between the rows, as the next has those between the columns.
    across: np.ndarray


class _Merging:
    """One table's cells as they grow. Each is named by one of its crossings."""

    def __init__(self, table: Crossings, min_cell: int) -> None:
        self.table = table
        self.min_cell = min_cell
        self.totals = np.array(table.counts.reshape(-1, table.counts.shape[2]), float, order="C")
        self.sizes = self.totals.sum(axis=1)
        self.is_used = self.sizes > 0
        self.cells = np.arange(len(self.sizes))

    def fill(self, is_chosen: np.ndarray) -> None:
        """Merge these crossings, the smallest first, until each is in a cell of enough patients."""
        from dsml_flower.trainers.merging_loops import fill_cells

        chosen = np.flatnonzero(is_chosen)
        order = chosen[np.argsort(self.sizes[chosen], kind="stable")]
        _, down, across = self.table
        fill_cells(order, self.is_used, down, across, float(self.min_cell), self.cells, self.totals)

    def cover(self, crossings: np.ndarray) -> None:
        """Merge each crossing with a rectangle, in which no margin can tell the corners apart."""
        from dsml_flower.trainers.merging_loops import merge_rectangles

        merge_rectangles(crossings, self.is_used, self.table.down, self.table.across, self.cells, self.totals)

    def finished(self) -> np.ndarray:
        """Let each empty crossing join its nearest, and return the cells, numbered from 0."""
        self.fill(~self.is_used)
        if not self.is_used.any():
            self.cells[:] = 0
        is_named = np.bincount(self.cells) > 0
        return (np.cumsum(is_named) - 1)[self.cells].reshape(self.table.counts.shape[:2])


class NoCrossingByMargins(Rule):
    setting = "min-group-rows"
    promise = "A pair's cells in an additive model, set against its two columns', leave no fewer patients than this."

    def cells_of(self, tables: Sequence[Crossings], floor: int, min_cell: int) -> list[np.ndarray]:
        """Return each table's cells, of at least `floor` patients. The margins count where `min_cell` is above 1."""
        mergings = [_Merging(table, floor) for table in tables]
        for merging in mergings:
            merging.fill(merging.is_used)
        # Only a patient of a small crossing can have a high leverage.
        in_doubt = [merging for merging in mergings if min_cell > 1 and _has_small_crossing(merging, min_cell)]
        if in_doubt:
            _cover_small_crossings(in_doubt, min_cell)
        return [merging.finished() for merging in mergings]


def _has_small_crossing(merging: _Merging, min_cell: int) -> bool:
    return bool(is_few(merging.table.counts[..., 0], min_cell).any())


def _cover_small_crossings(mergings: list[_Merging], min_cell: int) -> None:
    """Merge further, until no patient's leverage is high. The tables are padded to one shape, and judged together."""
    shapes = [merging.table.counts.shape[:2] for merging in mergings]
    patients = np.zeros((len(mergings), *np.max(shapes, axis=0)))
    for index, (height, width) in enumerate(shapes):
        patients[index, :height, :width] = mergings[index].table.counts[..., 0]
    cells = np.zeros(patients.shape, np.int64)
    is_small = is_few(patients, min_cell)
    by_margins = leverages(patients, cells, is_small)
    limits = np.where(by_margins < 1 / min_cell, 1 / (min_cell - 1) - _ROUNDING, by_margins + _MAX_RISE)

    unsettled = np.arange(len(mergings))
    for _ in range(_MAX_ROUNDS):
        for index in unsettled.tolist():
            height, width = shapes[index]
            cells[index, :height, :width] = mergings[index].cells.reshape(height, width)
        excess = leverages(patients[unsettled], cells[unsettled], is_small[unsettled]) - limits[unsettled]
        is_unsettled = excess.max(axis=(1, 2)) > 0
        unsettled = unsettled[is_unsettled]
        if not len(unsettled):
            return
        for index, table_excess in zip(unsettled, excess[is_unsettled], strict=True):
            height, width = shapes[index]
            mergings[index].cover(np.flatnonzero(table_excess[:height, :width] > 0))
    for index in unsettled.tolist():
        merging = mergings[index]
        merging.cells[:] = merging.cells[merging.sizes.argmax()]


def leverages(patients: np.ndarray, cells: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
    """Return the leverage of a patient at each wanted crossing, and 0 elsewhere. All are (tables, rows, columns).

    It is 1 / the cell's patients, plus the leverage on the margins' indicators once they are centred within cells.
    """
    n_tables, height, width = patients.shape
    n_bands = height + width
    tables, rows, columns = np.nonzero(patients)
    counts = patients[tables, rows, columns]
    names, cell_of = np.unique(tables * (height * width) + cells[tables, rows, columns], return_inverse=True)
    sizes = np.bincount(cell_of, counts)
    means = np.zeros((len(names), n_bands))
    for bands in (rows, height + columns):
        means += np.bincount(cell_of * n_bands + bands, counts / sizes[cell_of], means.size).reshape(means.shape)

    # A crossing that is a cell by itself is at its cell's mean, and adds nothing.
    shared = np.flatnonzero(counts < sizes[cell_of])
    centred = -means[cell_of[shared]]
    centred[np.arange(len(shared)), rows[shared]] += 1
    centred[np.arange(len(shared)), height + columns[shared]] += 1
    found = 1 / sizes[cell_of]
    starts = np.searchsorted(tables[shared], np.arange(n_tables + 1))
    ridge = _RIDGE * np.eye(n_bands)
    for start, end in pairwise(starts):
        block = centred[start:end]
        products = (block.T * counts[shared[start:end]]) @ block
        found[shared[start:end]] += np.sum(block @ np.linalg.inv(products + ridge) * block, axis=1)
    result = np.zeros(patients.shape)
    result[tables, rows, columns] = found
    return np.where(is_wanted, result, 0.0)


NO_CROSSING_BY_MARGINS = NoCrossingByMargins()
