"""The patients behind each part of an interaction or a spline: a sum of its columns can single that part out."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from dsml_flower.tables.design import Design
from dsml_flower.tables.formula.lines import Line, patients_by_slot
from dsml_flower.tables.formula.parsing import Factor, Term, name_of
from dsml_flower.tables.table import Table

_INTERVALS = 3  # a spline can be 0 outside so many neighbouring ones between its knots


def compound_terms(design: Design) -> list[Term]:
    return [term for term in design.model_terms if len(term) > 1 or term[0].df]


def term_lines(design: Design) -> list[Line]:
    """One for each cell and each stretch."""
    return [Line("term", name_of(term)) for term in compound_terms(design) for _ in range(_parts_of(design, term))]


def patients_behind_terms(design: Design, table: Table, chosen: Sequence[np.ndarray]) -> np.ndarray:
    """For each mask of `chosen` rows, a count for each of `term_lines`."""
    by_term = [_patients_behind(design, term, table, chosen) for term in compound_terms(design)]
    return np.hstack([np.zeros((len(chosen), 0), int), *by_term])


def _parts_of(design: Design, term: Term) -> int:
    """As many as `_patients_behind` counts."""
    windows, numbers = sum(factor.df + 3 - _INTERVALS for factor in term if factor.df), len(design.numbers_in(term))
    return _cells_in(design, term) * (2**numbers + 1 + windows)


def _cells_in(design: Design, term: Term) -> int:
    return math.prod(design.feature(factor.feature).width for factor in term)


def _patients_behind(design: Design, term: Term, table: Table, chosen: Sequence[np.ndarray]) -> np.ndarray:
    """A row for each mask of `chosen` rows. Each combination of the term's levels has the parts of `_parts`."""
    width = _cells_in(design, term)
    return np.hstack([patients_by_slot(table, cells, width, chosen) for cells in parts_of_term(design, term, table)])


def parts_of_term(design: Design, term: Term, table: Table) -> Iterator[np.ndarray]:
    """For each of `_parts`, each row's combination of the term's levels, or -1 if the row is outside the part."""
    features = [design.feature(factor.feature) for factor in term]
    values = [design.cells_of(*pair) for pair in design.paired_with(table, features)]
    cells, known = np.zeros(table.rows, np.int64), np.ones(table.rows, bool)
    for feature, own in zip(features, values, strict=True):
        if feature.levels is not None:
            cells, known = cells * feature.width + own, known & (own >= 0)

    numbers = {
        factor: np.nan_to_num(own, nan=feature.mean)
        for factor, feature, own in zip(term, features, values, strict=True)
        if feature.levels is None
    }
    for part in _parts(design, numbers, cells):
        yield np.where(part & known, cells, -1)


def _parts(design: Design, numbers: dict[Factor, np.ndarray], cells: np.ndarray) -> Iterator[np.ndarray]:
    """Each combination of the two-valued numbers, the rows off the commonest product, and a spline's stretches."""
    everywhere, halves = np.ones(len(cells), bool), []
    for factor, own in numbers.items():
        if not factor.df:
            above = own > design.feature(factor.feature).mean
            halves.append((above, ~above) if len(np.unique(own)) <= 2 else (everywhere, everywhere))
    yield from (np.logical_and.reduce([everywhere, *sides]) for sides in product(*halves))
    distinct, products = np.unique(math.prod(numbers.values(), start=1.0 * everywhere), return_inverse=True)
    pairs, at, counts = np.unique(cells * len(distinct) + products, return_inverse=True, return_counts=True)
    order = np.lexsort((-counts, pairs // len(distinct)))
    yield ~np.isin(at, order[np.unique((pairs // len(distinct))[order], return_index=True)[1]])
    for factor, own in numbers.items():
        edges = [-np.inf, *design.knots.get(factor.name, ()), np.inf]
        yield from ((own > low) & (own < high) for low, high in zip(edges, edges[_INTERVALS:], strict=False))
