"""How near each other a pair's crossings are, which decides whom a small one joins."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from dsml_flower.disclosure.crossings import Crossings
from dsml_flower.methods.additive.grid import Cuts, Grid

_UNORDERED = 2.5  # bands: the distance between two levels, or between the gaps and any value


def tables_of(grid: Grid, counts: Sequence[np.ndarray]) -> list[Crossings]:
    """Return a table for each of the grid's pairs. `counts` has each one's patients by crossing and set of rows."""
    tables = []
    for pair, by_crossing in zip(grid.pairs, counts, strict=True):
        height, width = pair.cells.shape
        down = _squared_distances(height, _n_ordered(grid.columns[pair.first], pair.first_bands))
        across = _squared_distances(width, _n_ordered(grid.columns[pair.second], pair.second_bands))
        tables.append(Crossings(by_crossing.reshape(height, width, -1), down, across))
    return tables


def _n_ordered(cuts: Cuts, bands: np.ndarray) -> int:
    """Return how many of the bands hold a number's values. They come first."""
    return 0 if cuts.is_category else int(bands[cuts.n_value_cells - 1]) + 1


@cache
def _squared_distances(n_bands: int, n_ordered: int) -> np.ndarray:
    distances = _UNORDERED * (1 - np.eye(n_bands))
    ordered = np.arange(n_ordered)
    distances[:n_ordered, :n_ordered] = ordered[:, None] - ordered
    return np.square(distances)
