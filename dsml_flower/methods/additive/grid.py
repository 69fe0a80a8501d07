"""The cells of an additive model, which has one value for each.

A *term* is a column or a pair of columns, and divides the rows into *cells*. A pair sees each of its columns in a few
*bands*, which are unions of that column's cells. A *gap* is a missing value.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from dsml_flower.support.lazy import cached_property
from dsml_flower.support.serialisation.arrays import Arrays, checked
from dsml_flower.tables.design import Design
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.table import Column

MAX_CELLS = 256  # of one term, so that a row's cell takes one byte
MAX_BANDS = 16  # of one column in a pair, so that a row's crossing does too


@dataclass(frozen=True, eq=False)
class Cuts:
    """The cells of one column. A number has `edges`, and a category has `cell_of_slot`."""

    feature: str
    edges: np.ndarray  # Ascending. Cell i holds the values above edge i - 1, up to and including edge i.
    cell_of_slot: np.ndarray  # By the slots of the `Feature`.
    gap_cell: int  # Gaps have the last cell to themselves, or else join another.

    @property
    def is_category(self) -> bool:
        return len(self.cell_of_slot) > 0

    @property
    def n_value_cells(self) -> int:
        """The cells that hold values, which come first."""
        if self.is_category:
            return int(self.cell_of_slot.max()) + 1
        return len(self.edges) + 1

    @property
    def n_cells(self) -> int:
        return max(self.n_value_cells, self.gap_cell + 1)

    def cells_of(self, design: Design, column: Column) -> np.ndarray:
        """Return each row's cell, or -1 for a level that has no slot."""
        values = design.cells_of(design.feature(self.feature), column)
        if self.is_category:
            cells = np.append(self.cell_of_slot, -1)[values]
        else:
            cells = np.searchsorted(self.edges, values)
        cells[column.missing()] = self.gap_cell
        return cells

    def merged(self, groups: np.ndarray) -> "Cuts":
        """Return the cuts in which each cell has become `groups[cell]`. A number's value cells must stay in order."""
        gap_cell = int(groups[self.gap_cell])
        if self.is_category:
            return replace(self, cell_of_slot=groups[self.cell_of_slot], gap_cell=gap_cell)
        stays = np.diff(groups[: self.n_value_cells]) > 0
        return replace(self, edges=self.edges[stays], gap_cell=gap_cell)


@dataclass(frozen=True, eq=False)
class Pair:
    """The cells of two columns together. Crossings of bands that have too few patients share a cell with others."""

    first: int  # Its position in `Grid.columns`, as is the next.
    second: int
    first_bands: np.ndarray  # The band of each of the column's cells, as is the next. A number's are in order.
    second_bands: np.ndarray
    cells: np.ndarray  # (first's bands, second's bands): the cell of each crossing.

    @property
    def n_cells(self) -> int:
        return int(self.cells.max()) + 1


@dataclass(frozen=True, eq=False)
class Grid:
    """All terms. An array that is *by cell* has the columns' cells in this order, and then the pairs'."""

    columns: tuple[Cuts, ...]
    pairs: tuple[Pair, ...] = ()

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each term's cells begin in an array by cell. The last entry is the number of all cells."""
        sizes = [cuts.n_cells for cuts in self.columns] + [pair.n_cells for pair in self.pairs]
        return np.cumsum([0, *sizes])

    @property
    def n_cells(self) -> int:
        return int(self.starts[-1])

    def by_term(self, by_cell: np.ndarray) -> list[np.ndarray]:
        """Split an array by cell into a view for each term."""
        return np.split(by_cell, self.starts[1:-1])

    def arrays(self) -> Arrays:
        """Return the grid as a few arrays, for a request or the model file. Those of all terms follow each other."""
        columns = [(len(cuts.edges), len(cuts.cell_of_slot), cuts.gap_cell) for cuts in self.columns]
        pairs = [(pair.first, pair.second, *pair.cells.shape) for pair in self.pairs]
        bands = (bands for pair in self.pairs for bands in (pair.first_bands, pair.second_bands))
        return {
            "features": np.array([cuts.feature for cuts in self.columns], str),
            "columns": np.array(columns, np.int64).reshape(-1, 3),
            "edges": _joined((cuts.edges for cuts in self.columns), np.float64),
            "cell_of_slot": _joined((cuts.cell_of_slot for cuts in self.columns), np.uint8),
            "pairs": np.array(pairs, np.int64).reshape(-1, 4),
            "bands": _joined(bands, np.uint8),
            "pair_cells": _joined((pair.cells.ravel() for pair in self.pairs), np.uint8),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays, design: Design) -> "Grid":
        """Undo `arrays`. Raise ValueError unless they fit the design, since compiled loops check no bounds."""
        columns = tuple(_columns_from(arrays, design))
        return cls(columns, tuple(_pairs_from(arrays, columns)))


def _joined(parts: Iterable[np.ndarray], dtype: type) -> np.ndarray:
    return np.concatenate([np.empty(0), *parts]).astype(dtype)


def _split(arrays: Arrays, name: str, lengths: np.ndarray, kinds: str) -> list[np.ndarray]:
    """Return the stretches of these lengths that make up an array."""
    joined = checked(arrays, name, (int(lengths.sum()),), kinds)
    if np.any(lengths < 0) or np.any(lengths > len(joined)):
        raise ValueError(f"the parts of '{name}' do not add up")
    joined = joined.astype(np.float64 if kinds == "f" else np.int64)
    if kinds != "f" and np.any((joined < 0) | (joined >= MAX_CELLS)):
        raise ValueError(f"'{name}' names a cell that cannot exist")
    ends = np.cumsum(lengths).tolist()
    return [joined[end - length : end] for end, length in zip(ends, lengths.tolist(), strict=True)]


def _columns_from(arrays: Arrays, design: Design) -> Iterator[Cuts]:
    names = checked(arrays, "features", (None,), "U").tolist()
    n_edges, n_slots, gap_cells = checked(arrays, "columns", (len(names), 3), "i").T
    edges = _split(arrays, "edges", n_edges, "f")
    cell_of_slot = _split(arrays, "cell_of_slot", n_slots, "u")
    predictors = {feature.name: feature for feature in design.predictors}
    if len(set(names)) < len(names) or not predictors.keys() >= set(names):
        raise ValueError("the cells are not those of the model's columns")
    for index, name in enumerate(names):
        cuts = Cuts(name, edges[index], cell_of_slot[index], int(gap_cells[index]))
        if not _fits(cuts, predictors[name]):
            raise ValueError(f"the cells of column {index + 1} do not fit it")
        yield cuts


def _fits(cuts: Cuts, feature: Feature) -> bool:
    if not 0 <= cuts.gap_cell <= cuts.n_value_cells or cuts.n_cells > MAX_CELLS:
        return False
    if feature.levels is not None:
        return len(cuts.cell_of_slot) == feature.width and not len(cuts.edges)
    return not cuts.is_category and bool(np.all(np.diff(cuts.edges) > 0))


def _pairs_from(arrays: Arrays, columns: tuple[Cuts, ...]) -> Iterator[Pair]:
    layouts = checked(arrays, "pairs", (None, 4), "i")
    positions, shapes = layouts[:, :2], layouts[:, 2:]
    if np.any((positions < 0) | (positions >= len(columns))) or np.any(positions[:, 0] == positions[:, 1]):
        raise ValueError("a pair is not of two of the model's columns")
    if np.any((shapes < 1) | (shapes > MAX_BANDS)):
        raise ValueError(f"a column of a pair must have 1 to {MAX_BANDS} bands")
    n_cells = np.array([cuts.n_cells for cuts in columns], np.int64)[positions.ravel()]
    bands = _split(arrays, "bands", n_cells, "u")
    if np.any(arrays["bands"] >= np.repeat(shapes.ravel(), n_cells)):
        raise ValueError("a pair lacks the cells of one of its bands")
    cells = _split(arrays, "pair_cells", shapes.prod(axis=1), "u")
    for index, (first, second, *shape) in enumerate(layouts.tolist()):
        yield Pair(first, second, bands[2 * index], bands[2 * index + 1], cells[index].reshape(shape))
