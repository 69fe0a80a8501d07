"""The additive model as a predictor: an intercept, and for each term the value of the row's cell."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from dsml_flower.methods.additive import exports
from dsml_flower.methods.additive.cells.counting import code_values
from dsml_flower.methods.additive.gaps import GapsInCells
from dsml_flower.methods.additive.grid import Cuts, Grid, Pair
from dsml_flower.models.baseline_hazard import BaselineHazard
from dsml_flower.models.export.forms import Lookup, OnnxForm, SklearnForm
from dsml_flower.models.predictors import Predictor, register_predictor
from dsml_flower.models.probabilities import class_probabilities
from dsml_flower.models.shares import Shares
from dsml_flower.support.lazy import cached_property
from dsml_flower.support.serialisation.arrays import Arrays, checked
from dsml_flower.tables.design import Design
from dsml_flower.tables.formula.strata import count_strata
from dsml_flower.tables.read.precision import as_decimals
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Column, Table

if TYPE_CHECKING:
    from dsml_flower.models.export.onnx_graph import Value

NO_CELL = -1  # Of a level that training never saw. As an index it picks the 0 that ends each table of values.
_WORTH_COMPILING = 10_000_000  # Values. For fewer, loading the sites' loop takes longer than it saves.
_BLOCK_ROWS = 2**15  # Their sums stay in the cache while all terms are added.


@register_predictor
@dataclass(frozen=True, eq=False)
class AdditivePredictor(Predictor):
    """Its matrix `X` has each row's cell in each of the grid's columns.

    Each term averages 0 over the training rows, so a row that has no cell in a term gets that term's average.
    """

    kind = "additive"
    outcomes = ("classes", "measurement", "count", "survival")
    noun = "additive model"
    reference_patient = "a patient with the training rows' mean score"

    grid: Grid
    values: np.ndarray  # (cells, functions)
    intercepts: np.ndarray  # (functions,)
    hazard: BaselineHazard | None = field(default=None, kw_only=True)

    def arrays(self) -> Arrays:
        arrays = {**self.grid.arrays(), "values": self.values, "intercepts": self.intercepts}
        if self.hazard is not None:
            arrays |= self.hazard.arrays()
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays, schema: Schema) -> Self:
        grid = Grid.from_arrays(arrays, schema.design)
        n_functions = schema.outcome.n_linear_predictors
        values = checked(arrays, "values", (grid.n_cells, n_functions))
        intercepts = checked(arrays, "intercepts", (n_functions,))
        if schema.outcome.kind != "survival":
            return cls(grid, values, intercepts)
        return cls(grid, values, intercepts, hazard=BaselineHazard.among(arrays, count_strata(schema)))

    def matrix_of(self, design: Design, table: Table) -> np.ndarray:
        features = [design.feature(cuts.feature) for cuts in self.grid.columns]
        X = np.empty((table.n_rows, len(features)), np.int16, order="F")
        for position, (_, column) in enumerate(design.paired_with(table, features)):
            X[:, position] = _cells_of(self.grid.columns[position], design, column)
        return X

    def average_row(self, design: Design) -> np.ndarray:
        return np.full((1, len(self.grid.columns)), NO_CELL, np.int16)

    @property
    def gap_filling(self) -> GapsInCells:
        return GapsInCells(self.grid)

    @property
    def gives_probabilities(self) -> bool:
        return True

    def scores(self, X: np.ndarray) -> np.ndarray:
        return class_probabilities(self.decision(X))

    def decision(self, X: np.ndarray) -> np.ndarray:
        sums = np.empty((len(X), len(self.intercepts)))
        sums[:] = self.intercepts
        for start in range(0, len(X), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            for values in self._values_of_terms(X[block]):
                sums[block] += values
        return sums[:, 0] if len(self.intercepts) == 1 else sums

    def column_shares(self, design: Design, X: np.ndarray) -> Shares:
        features = [design.feature(cuts.feature) for cuts in self.grid.columns]
        terms = [[feature] for feature in features]
        terms += [[features[pair.first], features[pair.second]] for pair in self.grid.pairs]
        return Shares.of_terms(terms, self._values_of_terms(X), self.intercepts, len(X))

    def lookups(self) -> list[Lookup]:
        return [exports.lookup_of(cuts, NO_CELL) for cuts in self.grid.columns]

    def onnx_form(self, X: "Value") -> OnnxForm:
        return exports.in_onnx(self.grid, self.values, self.intercepts, X)

    def sklearn_form(self) -> SklearnForm:
        return exports.in_sklearn(self.grid, self.values, self.intercepts)

    def _values_of_terms(self, X: np.ndarray) -> Iterator[np.ndarray]:
        """Yield each term's values for these rows, shaped (rows, functions)."""
        for cells, values in zip(self._cells_of_terms(X), self._values_by_term, strict=True):
            yield values.take(cells, axis=0)

    def _cells_of_terms(self, X: np.ndarray) -> Iterator[np.ndarray]:
        yield from X.T
        for pair, crossings in zip(self.grid.pairs, self._crossings, strict=True):
            yield crossings.cells.take(
                crossings.first.take(X[:, pair.first]) + crossings.second.take(X[:, pair.second])
            )

    @cached_property
    def _values_by_term(self) -> list[np.ndarray]:
        """Each term's values, and then zeros for `NO_CELL`."""
        return [np.pad(values, ((0, 1), (0, 0))) for values in self.grid.by_term(self.values)]

    @cached_property
    def _crossings(self) -> list["_Crossings"]:
        return [_Crossings.of(pair) for pair in self.grid.pairs]


class _Crossings(NamedTuple):
    """A pair's crossings, numbered row by row. In each column, `NO_CELL` has a last band of its own."""

    first: np.ndarray  # What each of the column's cells adds to the number of a crossing, as is the next.
    second: np.ndarray
    cells: np.ndarray  # The pair's cell at each crossing.

    @classmethod
    def of(cls, pair: Pair) -> Self:
        n_first, n_second = pair.cells.shape
        first_bands = np.append(pair.first_bands.astype(np.intp), n_first)
        second_bands = np.append(pair.second_bands.astype(np.intp), n_second)
        cells = np.pad(pair.cells.astype(np.intp), (0, 1), constant_values=NO_CELL)
        return cls(first_bands * (n_second + 1), second_bands, cells.ravel())


def _cells_of(cuts: Cuts, design: Design, column: Column) -> np.ndarray:
    """Return each row's cell in one column, as a site finds it."""
    if cuts.is_category or column.levels is not None:
        return cuts.cells_of(design, column)
    if len(column.values) * len(design.features) < _WORTH_COMPILING:
        cells = cuts.cells_of(design, column)
    else:
        cells = np.empty(len(column.values), np.uint8)
        code_values(column.values, cuts.edges, cuts.gap_cell, design.feature(cuts.feature), cells)
    _put_back_on_edges(cells, column.values, cuts)
    return cells


def _put_back_on_edges(cells: np.ndarray, values: np.ndarray, cuts: Cuts) -> None:
    """Overwrite the cell of each value that 32-bit storage has lifted off an edge, as it makes 6.3000002 of 6.3.

    The reader restores a column of such values, but cannot tell a few among others.
    """
    with np.errstate(over="ignore"):
        stored = cuts.edges.astype(np.float32)
        lifted = np.where(stored > cuts.edges, stored, np.nan)
        lower_edge_by_cell = np.pad(lifted, 1, constant_values=np.nan)
        near = np.flatnonzero(values.astype(np.float32) == lower_edge_by_cell.take(cells))
    cells[near] = np.searchsorted(cuts.edges, np.minimum(values[near], as_decimals(values[near])))
