"""A site's rows as the matrix that `Layout` describes."""

from collections.abc import Iterator

import numpy as np

from dsml_flower.tables.chained.layout import INTERCEPT, Equation, Layout
from dsml_flower.tables.chained.outcome import kind_of_outcome, outcome_lines, standardised
from dsml_flower.tables.chained.outcome_model import outcome_model_of
from dsml_flower.tables.chained.plan import Plan, Source
from dsml_flower.tables.chained.terms import DrawnTerms, complete_term_lines, products
from dsml_flower.tables.gaps import values_of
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
        self.outcome_model = outcome_model_of(table, plan)
        self._drawn_terms = DrawnTerms(table, self.layout)
        for term, place in self.layout.drawn_terms.items():
            self.matrix[place] = self._drawn_terms.lines(
                term, np.arange(self.n_rows), lambda source: self.matrix[self.layout.columns[source.name]]
            )

    def _matrix_of(self, table: Table) -> np.ndarray:
        layout = self.layout
        schema = layout.plan.schema
        matrix = np.zeros((layout.width, table.n_rows))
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
            matrix[lines] = complete_term_lines(term, table, schema)
        for name, lines in layout.products.items():
            matrix[lines] = products(matrix[layout.outcome], matrix[layout.columns[name]])
        return matrix

    def fill(self, matrix: np.ndarray, equation: Equation, row_indices: np.ndarray, lines: np.ndarray) -> None:
        """Write a column's lines for these rows into a chain's matrix, with their products and terms."""
        matrix[equation.lines, row_indices] = lines
        with_outcome = self.layout.products.get(equation.source.name)
        if with_outcome is not None:
            matrix[with_outcome, row_indices] = products(matrix[self.layout.outcome, row_indices], lines)
        for place, term_lines in self.terms_with(matrix, equation, row_indices, lines):
            matrix[place, row_indices] = term_lines

    def terms_with(
        self, matrix: np.ndarray, equation: Equation, row_indices: np.ndarray, lines: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the place and the lines of each of a column's terms, if the column had these lines in these rows."""

        def lines_of(source: Source) -> np.ndarray:
            if source is equation.source:
                return lines
            return matrix[self.layout.columns[source.name]].take(row_indices, axis=1)

        for term in equation.terms:
            yield self.layout.drawn_terms[term], self._drawn_terms.lines(term, row_indices, lines_of)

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
