"""The sites, as the descent sees them. A measurement is taken in units of its standard deviation."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from dsml_flower.methods.additive.cells.finding import ColumnCells
from dsml_flower.methods.additive.cells.pairing import CountedPair, find_pairs
from dsml_flower.methods.additive.fitting.descent import Position, Scale
from dsml_flower.methods.additive.grid import Grid, Pair
from dsml_flower.methods.additive.sums.asking import CellTotals, starting_intercepts, sum_cells
from dsml_flower.protocol.sites import Federation


class Asker:
    """Each method is one trip."""

    def __init__(self, sites: Federation, cells: ColumnCells, max_share: float | None) -> None:
        self.sites = sites
        self.cells = cells
        self.max_share = max_share
        self.unit = 1.0  # what a point's numbers are multiples of

    def start(self, grid: Grid) -> tuple[Position, Scale]:
        """Return the position at which every term is 0, and settle the unit."""
        intercepts = starting_intercepts(self.sites)
        values = np.zeros((grid.n_cells, len(intercepts)))
        totals = sum_cells(self.sites, grid, values, intercepts, max_share=self.max_share)
        is_least_squares = self.sites.schema.family.is_least_squares
        if is_least_squares and totals.loss > 0:
            self.unit = math.sqrt(2 * totals.loss / totals.weight)
        scale = Scale(
            is_least_squares=is_least_squares,
            n_rows=self.sites.rows,
            min_dispersion=totals.weight / self.sites.rows,
        )
        return self._position(grid, np.vstack([values, intercepts]) / self.unit, totals), scale

    def at(self, grid: Grid, point: np.ndarray, candidates: Sequence[Pair] = ()) -> tuple[Position, list[np.ndarray]]:
        """Return the position at a point, and the gradient by the cells of each candidate."""
        totals = sum_cells(self.sites, grid, self.unit * point[:-1], self.unit * point[-1], candidates, self.max_share)
        ends = np.cumsum([pair.n_cells for pair in candidates], dtype=int)
        gradients = np.split(totals.candidate_gradient / self.unit, ends)[:-1]
        return self._position(grid, point, totals), gradients

    def count_pairs(self, bands: Mapping[int, np.ndarray]) -> list[CountedPair]:
        """Return the pairs of these columns that have patients enough for more than one cell."""
        return [counted for counted in find_pairs(self.sites, self.cells, bands) if counted.pair.n_cells > 1]

    def _position(self, grid: Grid, point: np.ndarray, totals: CellTotals) -> Position:
        # Every row is in one cell of the first column, so those cells add up to the intercepts' sums.
        first_column = slice(grid.starts[1])
        gradient = np.vstack([totals.gradient, totals.gradient[first_column].sum(axis=0)])
        curvature = np.vstack([totals.curvature, totals.curvature[first_column].sum(axis=0)])
        dispersion = totals.squared_gradient.sum() / max(curvature[-1].sum(), np.finfo(float).tiny)
        return Position(point, totals.loss / self.unit**2, gradient / self.unit, curvature, dispersion / self.unit**2)
