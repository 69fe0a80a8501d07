"""The patients behind each part of an interaction or a spline: a sum of its columns can single that part out."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from dsml_flower.tables.design import Design
from dsml_flower.tables.formula import Factor, Term
from dsml_flower.tables.table import Table

_INTERVALS = 3  # a spline can be 0 outside so many neighbouring ones between its knots


def compound_terms(design: Design) -> list[Term]:
    return [term for term in design.model_terms if len(term) > 1 or term[0].df]


def parts_of(design: Design, term: Term) -> int:
    """As many as `patients_behind` counts."""
    windows, numbers = sum(factor.df + 3 - _INTERVALS for factor in term if factor.df), len(design.numbers_in(term))
    return _cells_in(design, term) * (2**numbers + 1 + windows)


def _cells_in(design: Design, term: Term) -> int:
    return math.prod(design.feature(factor.feature).width for factor in term)


def patients_behind(design: Design, term: Term, table: Table, chosen: list[np.ndarray]) -> np.ndarray:
    """A row for each mask of `chosen` rows. Each combination of the term's levels has the parts of `_parts`."""
    features = [design.feature(factor.feature) for factor in term]
    values = [design.cells_of(*pair) for pair in design.paired_with(table, features)]
    cells, known, width = np.zeros(table.rows, np.int64), np.ones(table.rows, bool), _cells_in(design, term)
    for feature, own in zip(features, values, strict=True):
        if feature.levels is not None:
            cells, known = cells * feature.width + own, known & (own >= 0)

    def count(rows: np.ndarray) -> np.ndarray:
        own = (
            cells[rows]
            if table.patient_numbers is None
            else np.unique(table.patient_numbers[rows].astype(np.int64) * width + cells[rows])
        )
        return np.bincount(own % width, minlength=width)

    numbers = {
        factor: np.nan_to_num(own, nan=feature.mean)
        for factor, feature, own in zip(term, features, values, strict=True)
        if feature.levels is None
    }
    parts = list(_parts(design, numbers, cells))
    return np.array([np.concatenate([count(part & known & rows) for part in parts]) for rows in chosen])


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
