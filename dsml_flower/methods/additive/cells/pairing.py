"""The coordinator's part in making the cells of pairs of columns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from dsml_flower.disclosure.crossings import NO_CROSSING_BY_MARGINS
from dsml_flower.disclosure.model_cells import ENOUGH_IN_CELLS
from dsml_flower.methods.additive.cells.finding import ColumnCells, min_cell_of
from dsml_flower.methods.additive.cells.folds import held_back_folds
from dsml_flower.methods.additive.cells.messages import CountCrossings
from dsml_flower.methods.additive.cells.nearness import tables_of
from dsml_flower.methods.additive.grid import Grid, Pair
from dsml_flower.protocol.sites import Federation


@dataclass(frozen=True, eq=False)
class CountedPair:
    """A pair with its training patients. One that has a single cell can add nothing to a model."""

    pair: Pair
    patients: np.ndarray  # by the pair's cell
    crossings: np.ndarray  # as `pair.cells`. These counts can be small, so no report or file may hold them.


def find_pairs(sites: Federation, column_cells: ColumnCells, bands: Mapping[int, np.ndarray]) -> list[CountedPair]:
    """Return every pair of the columns in `bands`, which has the band of each of their cells. It is one trip."""
    pairs = []
    for first, second in combinations(sorted(bands), 2):
        shape = (int(bands[first].max()) + 1, int(bands[second].max()) + 1)
        pairs.append(Pair(first, second, bands[first], bands[second], np.arange(shape[0] * shape[1]).reshape(shape)))
    if not pairs:
        return []
    grid = Grid(column_cells.grid.columns, tuple(pairs))
    min_cell = min_cell_of(sites)
    n_sets = 1 + len(held_back_folds(sites.header)) if min_cell > 1 else 1
    total = sites.evidence(CountCrossings(n_sets=n_sets, arrays=grid.arrays()))
    counts = total.patients if total.bound_sites[0] else total.patients[:, :1]
    by_pair = np.split(counts, np.cumsum([pair.cells.size for pair in pairs])[:-1])

    tables = tables_of(grid, by_pair)
    merged = NO_CROSSING_BY_MARGINS.cells_of(tables, ENOUGH_IN_CELLS.floor(min_cell), min_cell)
    counted = []
    for pair, table, cells in zip(pairs, tables, merged, strict=True):
        crossings = table.counts[..., 0]
        counted.append(
            CountedPair(replace(pair, cells=cells), np.bincount(cells.ravel(), crossings.ravel()), crossings)
        )
    return counted
