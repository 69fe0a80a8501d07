"""The lines of the model's terms: from the table, or from a chain's matrix if a term has an incomplete column."""

from collections.abc import Callable

import numpy as np

from dsml_flower.tables.chained.layout import Layout
from dsml_flower.tables.chained.plan import Source, indicators
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.formula.computing import computed
from dsml_flower.tables.formula.splines import basis
from dsml_flower.tables.formula.structure import Factor, Term
from dsml_flower.tables.names import column_key
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table

LinesOf = Callable[[Source], np.ndarray]


class DrawnTerms:
    """Computes the terms of incomplete columns, for values that a chain has drawn or is weighing."""

    def __init__(self, table: Table, layout: Layout) -> None:
        schema = layout.plan.schema
        self._design = schema.design
        incomplete = [equation.source for equation in layout.equations]
        self._incomplete = {column_key(source.feature.columns[0]): source for source in incomplete}
        self._complete_factors: dict[Factor, np.ndarray] = {}
        self._complete_numbers: dict[str, np.ndarray] = {}
        for factor in (factor for term in layout.drawn_terms for factor in term):
            columns = self._design.feature(factor.feature).columns
            complete = [name for name in columns if column_key(name) not in self._incomplete]
            if complete == columns:
                self._complete_factors[factor] = _factor_lines(factor, table, schema)
            else:
                for feature, column in self._design.paired_with(table, map(self._design.feature, complete)):
                    self._complete_numbers[column_key(feature.name)] = column.values

    def lines(self, term: Term, row_indices: np.ndarray, lines_of: LinesOf) -> np.ndarray:
        """Return the term's lines for these rows, in which `lines_of` gives each incomplete column."""
        lines = self._of_factor(term[0], row_indices, lines_of)
        for factor in term[1:]:
            lines = products(lines, self._of_factor(factor, row_indices, lines_of))
        return lines

    def _of_factor(self, factor: Factor, row_indices: np.ndarray, lines_of: LinesOf) -> np.ndarray:
        if factor in self._complete_factors:
            return self._complete_factors[factor].take(row_indices, axis=1)
        feature = self._design.feature(factor.feature)
        if feature.levels is not None:
            return lines_of(self._incomplete[column_key(feature.columns[0])])

        def numbers_in(name: str) -> np.ndarray:
            source = self._incomplete.get(column_key(name))
            if source is None:
                return self._complete_numbers[column_key(name)][row_indices]
            values = source.values_of(lines_of(source))
            levels = source.feature.levels
            return values if levels is None else np.array(levels, float)[values]

        if feature.source is None:
            return _number_lines(factor, feature, numbers_in(feature.name), self._design.knots)
        # A value that leaves the term undefined is refused when the table is completed, if the chain ends on it.
        numbers = computed(feature.source, numbers_in, lambda why, rows: None)
        return _number_lines(factor, feature, np.where(np.isnan(numbers), feature.mean, numbers), self._design.knots)


def products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return each line of the first times each line of the second."""
    return (first[:, None] * second[None]).reshape(len(first) * len(second), first.shape[1])


def complete_term_lines(term: Term, table: Table, schema: Schema) -> np.ndarray:
    lines = np.ones((1, table.n_rows))
    for factor in term:
        lines = products(lines, _factor_lines(factor, table, schema))
    return lines


def _factor_lines(factor: Factor, table: Table, schema: Schema) -> np.ndarray:
    design = schema.design
    feature, column = next(design.paired_with(table, [design.feature(factor.feature)]))
    cells = design.cells_of(feature, column)
    if feature.levels is not None:
        return indicators(cells, feature.width)
    return _number_lines(factor, feature, cells, design.knots)


def _number_lines(
    factor: Factor, feature: Feature, numbers: np.ndarray, knots: dict[str, tuple[float, ...]]
) -> np.ndarray:
    if factor.df:
        return basis(numbers, knots[factor.name]).T
    return ((numbers - feature.mean) / feature.scale)[None]
