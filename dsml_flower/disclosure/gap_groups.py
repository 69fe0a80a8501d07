"""The groups of patients that an imputed value can move between, in the order in which they are counted.

First come the classes of each imputable column: a category's levels, or the 0 and the 1 of a number. Then come the
cells of the interactions and the stretches of the splines. Last come the patients, and those who lack a column, in each
combination of the levels that an interaction crosses it with.
"""

from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.hidden_gaps import Cell, ColumnGaps
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.formula.cells import cell_of_each_row, count_cells, has_few_values
from dsml_flower.tables.formula.structure import Term, name_of
from dsml_flower.tables.formula.support import compound_terms, patients_behind_terms, term_lines
from dsml_flower.tables.gaps import gaps_in, imputable, values_of
from dsml_flower.tables.names import column_key
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table

_INTERCEPT_AND_OUTCOME = 2  # columns


class Groups(NamedTuple):
    by_class: dict[str, np.ndarray]  # by column. A measurement has no classes.
    by_part: np.ndarray  # of the interactions and splines
    by_cell: dict[str, np.ndarray]  # by column: the patients and the gaps in each cell of its `_crossings`

    @classmethod
    def in_rows(cls, table: Table, schema: Schema) -> "Groups":
        """Count the patients of a table by their observed values."""
        by_class = {}
        for name, values in values_of(table, schema).items():
            n_classes = _classes_of(schema.design.feature(name))
            classes = np.where(np.isin(values, range(n_classes)), values, -1).astype(np.int64)
            by_class[name] = table.patients_by(classes, n_classes) if n_classes else np.zeros(0, int)
        by_part = patients_behind_terms(schema.design, table, [np.ones(table.n_rows, bool)])[0]
        by_cell = {
            name: _patients_by_cell(name, is_gap, table, schema) for name, is_gap in gaps_in(table, schema).items()
        }
        return cls(by_class, by_part, by_cell)

    @classmethod
    def from_array(cls, counts: np.ndarray, schema: Schema) -> "Groups":
        features = imputable(schema)
        parts = iter(np.split(counts, np.cumsum(_lengths(schema))))
        by_class = {feature.name: next(parts) for feature in features}
        by_part = next(parts)
        return cls(by_class, by_part, {feature.name: next(parts).reshape(-1, 2) for feature in features})

    def to_array(self) -> np.ndarray:
        return np.concatenate([*self.by_class.values(), self.by_part, *map(np.ravel, self.by_cell.values())])

    def gaps_of(self, feature: Feature, schema: Schema, patients: int, lacking: int) -> ColumnGaps:
        """Return what the rules ask about one column."""
        terms = set(map(name_of, _terms_with(feature, schema)))
        in_its_terms = np.array([line.name in terms for line in term_lines(schema.design)], bool)
        sizes = np.concatenate([self.by_class[feature.name], self.by_part[in_its_terms]])
        smallest = int(sizes[sizes > 0].min(initial=patients))
        cells = tuple(Cell(*counts) for counts in self.by_cell[feature.name].astype(int).tolist() if counts[0])
        return ColumnGaps(feature.name, patients, lacking, smallest, width_of(schema), cells)


def count_groups(schema: Schema) -> int:
    return sum(_lengths(schema))


def _lengths(schema: Schema) -> list[int]:
    """Return the length of each part of `Groups.to_array`."""
    features = imputable(schema)
    by_cell = [2 * sum(map(count_cells, _crossings(feature, schema))) for feature in features]
    return [*map(_classes_of, features), len(term_lines(schema.design)), *by_cell]


def width_of(schema: Schema) -> int:
    """Return the columns of the widest X'X that is summed over imputed rows: the chains', or the model's."""
    return max(sum(feature.width for feature in imputable(schema)), schema.design.width) + _INTERCEPT_AND_OUTCOME


def _classes_of(feature: Feature) -> int:
    if feature.levels is not None:
        return feature.width
    return 2 if feature.codes == (0, 1) else 0


def _shares_a_column(feature: Feature, other: Feature) -> bool:
    return not set(map(column_key, feature.columns)).isdisjoint(map(column_key, other.columns))


def _features_in(term: Term, schema: Schema) -> list[Feature]:
    return [schema.design.feature(factor.feature) for factor in term]


def _terms_with(feature: Feature, schema: Schema) -> list[Term]:
    """Return the interactions and splines that are made of this column."""
    terms = compound_terms(schema.design)
    return [term for term in terms if any(_shares_a_column(feature, one) for one in _features_in(term, schema))]


def _crossings(feature: Feature, schema: Schema) -> list[list[Feature]]:
    """Return, for each of a column's interactions that has any, the other columns that divide the patients."""
    crossings = [
        [
            other
            for other in _features_in(term, schema)
            if has_few_values(other) and not _shares_a_column(feature, other)
        ]
        for term in _terms_with(feature, schema)
    ]
    return [others for others in crossings if others]


def _patients_by_cell(name: str, is_gap: np.ndarray, table: Table, schema: Schema) -> np.ndarray:
    """Count the patients, and those who lack this column, in each cell of its crossings. The shape is (cells, 2)."""
    counts = [np.zeros((0, 2), int)]
    for others in _crossings(schema.design.feature(name), schema):
        cells = cell_of_each_row(others, schema.design, table)
        of_all = table.patients_by(cells, count_cells(others))
        of_gaps = table.patients_by(np.where(is_gap, cells, -1), count_cells(others))
        counts.append(np.column_stack([of_all, of_gaps]))
    return np.vstack(counts)
