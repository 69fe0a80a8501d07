"""The events in each cell of each term, by period.

A *cell* is a set of rows that a term's columns can single out. A *period* is a stretch of the follow-up. At *depth* 0
there is one, and each further depth halves them, so that 3 cuts make the depths 0, 1 and 2. Two cuts can be equal, and
the period between them is then empty.
"""

import math
from collections import Counter
from collections.abc import Callable
from itertools import accumulate

import numpy as np

from dsml_flower.models.time_steps import count_before
from dsml_flower.tables.design import Design
from dsml_flower.tables.formula.parsing import name_of
from dsml_flower.tables.formula.support import compound_terms, parts_of_term, term_lines
from dsml_flower.tables.table import Table

_SIDES_OF_A_NUMBER = 2


def deepest(cuts: np.ndarray) -> int:
    return len(cuts).bit_length()


def periods_at(depth: int, times: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Return the period of each time. A period includes its end."""
    return count_before(cuts, times) >> (deepest(cuts) - depth)


def columns_of_terms(design: Design) -> list[slice]:
    starts = accumulate(design.widths, initial=0)
    return [slice(start, start + width) for start, width in zip(starts, design.widths, strict=False)]


def cell_counts(design: Design) -> list[int]:
    """Return each term's number of cells. The first of them holds all rows."""
    of_compound = Counter(line.name for line in term_lines(design))
    counts = []
    for term in design.model_terms:
        feature = design.feature(term[0].feature)
        if name_of(term) in of_compound:
            counts.append(1 + of_compound[name_of(term)])
        else:
            counts.append(1 + (_SIDES_OF_A_NUMBER if feature.levels is None else feature.width))
    return counts


def by_term_and_depth(events: np.ndarray, design: Design) -> list[list[np.ndarray]]:
    """Divide the result of `count_events` into a block, shaped (periods, cells), for each term and depth."""
    first_periods = [2**depth - 1 for depth in range(1, len(events).bit_length())]
    blocks = np.split(events, np.cumsum(cell_counts(design))[:-1], axis=1)
    return [np.split(block, first_periods) for block in blocks]


def count_events(
    design: Design, table: Table, event_rows: np.ndarray, times: np.ndarray, cuts: np.ndarray
) -> list[np.ndarray]:
    """Count, for each term, the patients with an event in each period of each depth (lines) and in each cell.

    `times` are those of the `event_rows` of the table.
    """
    events = table.take(event_rows)
    periods = [periods_at(depth, times, cuts) for depth in range(deepest(cuts) + 1)]

    def count(cells: np.ndarray, n_cells: int) -> np.ndarray:
        """`cells` has each event's cell, or -1."""
        by_depth = []
        for depth, period in enumerate(periods):
            places = np.where(cells < 0, -1, period * n_cells + cells)
            by_depth.append(events.patients_by(places, 2**depth * n_cells).reshape(-1, n_cells))
        return np.vstack(by_depth)

    in_all = count(np.zeros(len(times), int), 1)
    compound = set(compound_terms(design))
    blocks = []
    for term in design.model_terms:
        n_cells = math.prod(design.feature(factor.feature).width for factor in term)
        if term in compound:
            counts = [count(cells, n_cells) for cells in parts_of_term(design, term, events)]
        else:
            feature, column = next(design.paired_with(table, [design.feature(term[0].feature)]))
            values = design.cells_of(feature, column)
            if feature.levels is None:
                counts = _of_a_number(np.nan_to_num(values, nan=feature.mean), feature.mean, event_rows, count)
            else:
                counts = [count(values[event_rows], n_cells)]
        blocks.append(np.hstack([in_all, *counts]))
    return blocks


def _of_a_number(
    values: np.ndarray, mean: float, event_rows: np.ndarray, count: Callable[[np.ndarray, int], np.ndarray]
) -> list[np.ndarray]:
    """Count the events at each value of a number that has two. Otherwise both cells have those off its median."""
    if np.all((values == values.min()) | (values == values.max())):
        return [count((values[event_rows] > mean).astype(int), _SIDES_OF_A_NUMBER)]
    is_off = values[event_rows] != np.median(values)  # If most rows share a value, it is the median.
    return [count(np.where(is_off, 0, -1), 1)] * _SIDES_OF_A_NUMBER
