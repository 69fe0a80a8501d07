"""The events in each cell of each term, by period.

A *cell* is a set of rows that a term's columns can single out. A *period* is a stretch of the follow-up. At *depth* 0
there is one, and each further depth halves them, so that 3 cuts make the depths 0, 1 and 2. Two cuts can be equal, and
the period between them is then empty.
"""

import math
from collections import Counter
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from dsml_flower.models.time_steps import count_before
from dsml_flower.tables.design import Design
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.formula.structure import name_of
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


class Events(NamedTuple):
    """A site's events."""

    table: Table  # of all its rows
    rows: np.ndarray  # that end in the event
    times: np.ndarray  # of those
    strata: np.ndarray | None  # of all rows, or None if risk sets span the sites


def count_events(design: Design, events: Events, cuts: np.ndarray) -> np.ndarray:
    """Count the patients with an event in each period of each depth (lines), and in each cell of each term."""
    table = events.table.take(events.rows)
    periods = [periods_at(depth, events.times, cuts) for depth in range(deepest(cuts) + 1)]

    def count(cells: np.ndarray, n_cells: int) -> np.ndarray:
        """`cells` has each event's cell, or -1."""
        by_depth = []
        for depth, period in enumerate(periods):
            places = np.where(cells < 0, -1, period * n_cells + cells)
            by_depth.append(table.patients_by(places, 2**depth * n_cells).reshape(-1, n_cells))
        return np.vstack(by_depth)

    in_all = count(np.zeros(table.n_rows, int), 1)
    compound = set(compound_terms(design))
    blocks = []
    for term in design.model_terms:
        features = [design.feature(factor.feature) for factor in term]
        columns = [_values(design, feature, events.table) for feature in features]
        # An event among rows that are all alike adds nothing to the term's sums, and so hides no other.
        is_compared = np.any([_varies_in_stratum(values, events) for values in columns], axis=0)
        n_cells = math.prod(feature.width for feature in features)
        if term in compound:
            parts = list(parts_of_term(design, term, table))
        elif features[0].levels is None:
            parts = _parts_of_a_number(columns[0], features[0].mean, events.rows)
        else:
            parts = [columns[0][events.rows]]
        blocks += [in_all, *(count(np.where(is_compared, cells, -1), n_cells) for cells in parts)]
    return np.hstack(blocks)


def _values(design: Design, feature: Feature, table: Table) -> np.ndarray:
    """Return a column's numbers with any gaps filled, or the indices of its levels."""
    values = design.cells_of(*next(design.paired_with(table, [feature])))
    return np.nan_to_num(values, nan=feature.mean) if feature.levels is None else values


def _varies_in_stratum(values: np.ndarray, events: Events) -> np.ndarray:
    """Return, for each event, whether its stratum has more than one of these values."""
    if events.strata is None:
        return np.ones(len(events.rows), bool)
    one_value = np.zeros(events.strata.max() + 1)
    one_value[events.strata] = values
    n_others = np.bincount(events.strata, values != one_value[events.strata])
    return n_others[events.strata[events.rows]] > 0


def _parts_of_a_number(values: np.ndarray, mean: float, event_rows: np.ndarray) -> list[np.ndarray]:
    """Return 0 or -1 for each event: in or out of each value of a number that has two, or else off its median."""
    if np.all((values == values.min()) | (values == values.max())):
        is_above = values[event_rows] > mean
        return [np.where(is_above, 0, -1), np.where(is_above, -1, 0)]
    is_off = values[event_rows] != np.median(values)  # If most rows share a value, it is the median.
    return [np.where(is_off, 0, -1)] * _SIDES_OF_A_NUMBER
