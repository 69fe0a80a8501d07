"""The cells of an additive model, which has one value for each.

A *term* is a column or a pair of columns, and divides the rows into *cells*. A pair sees each of its columns in a few
*bands*, which are unions of that column's cells. A *gap* is a missing value.
"""

from dataclasses import dataclass

import numpy as np

from dsml_flower.support.lazy import cached_property

MAX_CELLS = 256  # of one term, so that a row's cell takes one byte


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
