"""The patients behind each part of an interaction or a spline: a sum of its columns can single that part out.

A part is a set of rows, such as the smokers in `arm:smoker`, or a stretch of a spline between nearby knots. A cell is
one combination of the levels of the term's categories. Each part in each cell is a `Line`, whose patients are counted.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from dsml_flower.tables.design import Design
from dsml_flower.tables.formula.lines import Line, patients_by_slot
from dsml_flower.tables.formula.structure import Factor, Term, name_of
from dsml_flower.tables.table import Table

_INTERVALS = 3  # a spline can be 0 outside so many neighbouring ones between its knots


def compound_terms(design: Design) -> list[Term]:
    """Return the interactions and the splines."""
    return [term for term in design.model_terms if len(term) > 1 or term[0].df]


def term_lines(design: Design) -> list[Line]:
    """Return a line for each part of each compound term, within each combination of its levels."""
    return [Line("term", name_of(term)) for term in compound_terms(design) for _ in range(_parts_of(design, term))]


def patients_behind_terms(design: Design, table: Table, chosen: Sequence[np.ndarray]) -> np.ndarray:
    """Count the patients behind each of `term_lines`, for each mask of `chosen` rows."""
    by_term = [_patients_behind(design, term, table, chosen) for term in compound_terms(design)]
    return np.hstack([np.zeros((len(chosen), 0), int), *by_term])


def _parts_of(design: Design, term: Term) -> int:
    """Return the number of counts that `_patients_behind` gives for a term."""
    # A spline has df + 1 knots and two infinite ends, and a stretch spans _INTERVALS of the intervals between them.
    n_stretches = sum(factor.df + 3 - _INTERVALS for factor in term if factor.df)
    n_combinations = 2 ** len(design.numbers_in(term))
    return _cells_in(design, term) * (n_combinations + 1 + n_stretches)  # The 1 is for `_off_commonest`.


def _cells_in(design: Design, term: Term) -> int:
    """Return the number of combinations of the term's levels."""
    return math.prod(design.feature(factor.feature).width for factor in term)


def _patients_behind(design: Design, term: Term, table: Table, chosen: Sequence[np.ndarray]) -> np.ndarray:
    """Count the patients in each of `_parts` and each combination of levels, with a row for each mask."""
    width = _cells_in(design, term)
    return np.hstack([patients_by_slot(table, cells, width, chosen) for cells in parts_of_term(design, term, table)])


def parts_of_term(design: Design, term: Term, table: Table) -> Iterator[np.ndarray]:
    """Yield, for each of `_parts`, each row's combination of the term's levels, or -1 outside the part."""
    features = [design.feature(factor.feature) for factor in term]
    values = [design.cells_of(*pair) for pair in design.paired_with(table, features)]
    cells = np.zeros(table.n_rows, np.int64)
    known = np.ones(table.n_rows, bool)
    for feature, column in zip(features, values, strict=True):
        if feature.levels is not None:
            cells = cells * feature.width + column
            known &= column >= 0

    numbers = {
        factor: np.nan_to_num(column, nan=feature.mean)
        for factor, feature, column in zip(term, features, values, strict=True)
        if feature.levels is None
    }
    for part in _parts(design, numbers, cells):
        yield np.where(part & known, cells, -1)


def _parts(design: Design, numbers: dict[Factor, np.ndarray], cells: np.ndarray) -> Iterator[np.ndarray]:
    """Flag the rows of each combination of two-valued numbers, those off the commonest product, and each stretch."""
    everywhere = np.ones(len(cells), bool)
    halves = []
    for factor, values in numbers.items():
        if factor.df:
            continue
        if len(np.unique(values)) <= 2 or design.feature(factor.feature).codes == (0, 1):  # A gap is a third value.
            above = values > design.feature(factor.feature).mean
            halves.append((above, ~above))
        else:
            halves.append((everywhere, everywhere))  # The number of parts must not depend on the data.
    for sides in product(*halves):
        yield np.logical_and.reduce([everywhere, *sides])
    yield _off_commonest(math.prod(numbers.values(), start=np.ones(len(cells))), cells)
    for factor, values in numbers.items():
        edges = [-np.inf, *design.knots.get(factor.name, ()), np.inf]
        for low, high in zip(edges, edges[_INTERVALS:], strict=False):
            yield (values > low) & (values < high)


def _off_commonest(values: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Flag the rows whose value is not the commonest one in their cell."""
    distinct, value_of_row = np.unique(values, return_inverse=True)
    pairs, pair_of_row, counts = np.unique(
        cells * len(distinct) + value_of_row, return_inverse=True, return_counts=True
    )
    cell_of_pair = pairs // len(distinct)
    order = np.lexsort((-counts, cell_of_pair))  # by cell, and within it the commonest first
    _, first_of_each_cell = np.unique(cell_of_pair[order], return_index=True)
    return ~np.isin(pair_of_row, order[first_of_each_cell])
