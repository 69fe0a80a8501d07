"""A site's rows as the matrix that `Layout` describes."""

import numpy as np

from dsml_flower.tables.chained.layout import INTERCEPT, Equation, Layout
from dsml_flower.tables.chained.outcome import kind_of_outcome, outcome_lines, standardised
from dsml_flower.tables.chained.plan import Plan, indicators
from dsml_flower.tables.formula.splines import basis
from dsml_flower.tables.formula.structure import Factor, Term
from dsml_flower.tables.gaps import values_of
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table


class Frame:
    """What all chains share at a site. A gap is 0 in `matrix`, and each chain fills a copy."""

    def __init__(self, table: Table, plan: Plan) -> None:
        self.layout = Layout(plan)
        self.n_rows = table.n_rows
        self.clusters = cluster_numbers(table)
        self.cluster_sizes = np.bincount(self.clusters)
        matrix = self._matrix_of(table)
        self.is_gap = {name: np.isnan(matrix[lines]).any(axis=0) for name, lines in self.layout.columns.items()}
        self.matrix = np.nan_to_num(matrix, copy=False)

    def _matrix_of(self, table: Table) -> np.ndarray:
        layout = self.layout
        schema = layout.plan.schema
        matrix = np.empty((layout.width, table.n_rows))
        matrix[INTERCEPT] = 1
        matrix[layout.outcome] = outcome_lines(table, layout.plan)
        if layout.plan.has_clusters:
            # A patient's episodes add up to their event and hazard. Any other outcome is averaged.
            over_cluster = self.cluster_sums if kind_of_outcome(schema) == "survival" else self.cluster_means
            matrix[layout.cluster_outcome] = over_cluster(matrix[layout.outcome])[:, self.clusters]
        if schema.options.weights is not None:
            matrix[layout.weights] = standardised(table, schema, schema.options.weights)
        for name, values in values_of(table, schema).items():
            matrix[layout.columns[name]] = layout.sources[name].lines_of(values)
        for term, lines in layout.terms.items():
            matrix[lines] = _term_lines(term, table, schema)
        for name, lines in layout.products.items():
            matrix[lines] = _products(matrix[layout.outcome], matrix[layout.columns[name]])
        return matrix

    def fill(self, matrix: np.ndarray, equation: Equation, row_indices: np.ndarray, lines: np.ndarray) -> None:
        """Write a column's lines for these rows into a chain's matrix, with their products."""
        matrix[equation.lines, row_indices] = lines
        products = self.layout.products.get(equation.source.name)
        if products is not None:
            matrix[products, row_indices] = _products(matrix[self.layout.outcome, row_indices], lines)

    def units(self, matrix: np.ndarray, equation: Equation) -> np.ndarray:
        """Return the matrix with a column for each of the equation's units."""
        return self.cluster_means(matrix) if equation.is_per_cluster else matrix

    def cluster_sums(self, lines: np.ndarray) -> np.ndarray:
        return sums_by(self.clusters, lines, len(self.cluster_sizes))

    def cluster_means(self, lines: np.ndarray) -> np.ndarray:
        return self.cluster_sums(lines) / self.cluster_sizes


def cluster_numbers(table: Table) -> np.ndarray:
    """Return each row's cluster, numbered from 0 in the order of the rows. Without any, each row is its own."""
    if table.clusters is None:
        return np.arange(table.n_rows)
    _, first_rows, numbers = np.unique(table.clusters, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_rows))[numbers]


def sums_by(groups: np.ndarray, lines: np.ndarray, n_groups: int) -> np.ndarray:
    """Return each line's sum over the rows of each group."""
    return np.array([np.bincount(groups, line, n_groups) for line in lines]).reshape(len(lines), n_groups)


def _products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return each line of the first times each line of the second."""
    return (first[:, None] * second[None]).reshape(len(first) * len(second), first.shape[1])


def _term_lines(term: Term, table: Table, schema: Schema) -> np.ndarray:
    lines = np.ones((1, table.n_rows))
    for factor in term:
        lines = _products(lines, _factor_lines(factor, table, schema))
    return lines


def _factor_lines(factor: Factor, table: Table, schema: Schema) -> np.ndarray:
    design = schema.design
    feature, column = next(design.paired_with(table, [design.feature(factor.feature)]))
    cells = design.cells_of(feature, column)
    if feature.levels is not None:
        return indicators(cells, feature.width)
    if factor.df:
        return basis(cells, design.knots[factor.name]).T
    return ((cells - feature.mean) / feature.scale)[None]
