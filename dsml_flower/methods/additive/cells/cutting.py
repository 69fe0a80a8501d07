"""Choosing a number's edges from its histogram.

A *spike* is a bin with so many patients that it gets a cell of its own. As a rule they all have one value. The *runs*
of bins between spikes are cut at about equal counts, and more finely towards the column's two ends.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from dsml_flower.disclosure.model_cells import ENOUGH_IN_CELLS
from dsml_flower.methods.additive.cells.ladder import Ladder, joined, steps_within
from dsml_flower.support.lazy import cached_property

_FEWEST_CELLS = 16  # that are aimed at, as is the next
_MOST_CELLS = 128
_MAX_VALUE_CELLS = 254
_MAX_DISTINCT_BINS = 400  # in the first trip, of a column whose values may each get a cell
_DISCRETE_SHARE = 0.75  # of the patients outside spikes, whose values must be common for that
_TAIL_HALVINGS = 4
_SLACK = 0.25  # of a cell's patients, by which an edge may move to a rounder number
_SPIKE_RATIO = 10  # of a bin's patients to its two neighbours', from which they are taken to have one value
_GROWTH = 1.15  # of the cells, while there are too many
_STEPS_FOR_A_VALUE = 100  # in the second trip, for a bin that may hold several values that are each common
_STEPS_BY_SHARE = 20_000  # more, shared out by the bins' patients
_MAX_STEPS_FOR_A_PATIENT = 100


@dataclass(frozen=True, eq=False)
class Histogram:
    """A number's patients in the bins of a ladder: up to and including each edge, and beyond the last."""

    ladder: Ladder
    patients: np.ndarray
    gaps: float
    between_edges: float  # the patients whose value is no edge

    @cached_property
    def running(self) -> np.ndarray:
        """The patients up to each edge."""
        return np.cumsum(self.patients)[:-1]

    @cached_property
    def total(self) -> float:
        return float(self.patients.sum())

    def roundest(self, fewest: float, most: float, aim: float) -> int | None:
        """Return the roundest edge that has so many patients up to it, or of equals that nearest the `aim`."""
        first = int(np.searchsorted(self.running, fewest))
        last = int(np.searchsorted(self.running, most, "right"))
        if first >= last:
            return None
        roundness = self.ladder.roundness[first:last]
        roundest = first + np.flatnonzero(roundness == roundness.max())
        return int(roundest[np.abs(self.running[roundest] - aim).argmin()])

    def nearest(self, aim: float) -> float:
        """Return the number of patients up to some edge that is nearest the `aim`."""
        above = int(np.searchsorted(self.running, aim))
        choices = self.running[max(above - 1, 0) : above + 1]
        return float(choices[np.abs(choices - aim).argmin()])

    def by_cell(self, edges: np.ndarray) -> np.ndarray:
        """Return the patients between these edges of the ladder."""
        running = self.running[np.searchsorted(self.ladder.edges, edges)]
        return np.diff(running, prepend=0, append=self.total)


def _cell_size(n_patients: float, min_cell: int) -> float:
    """Return the patients of a usual cell, where so many are to be divided."""
    return max(n_patients / min(max(math.sqrt(n_patients), _FEWEST_CELLS), _MOST_CELLS), min_cell)


def _spikes(patients: np.ndarray, min_cell: int, growth: float = 1.0) -> tuple[np.ndarray, float]:
    """Flag the bins that fill most of a usual cell, and return its size. Both shrink with the patients who are left."""
    is_spike = np.zeros(len(patients), bool)
    while True:
        size = growth * _cell_size(float(patients[~is_spike].sum()), min_cell)
        is_large = is_spike | (ENOUGH_IN_CELLS.is_enough(patients, min_cell) & (patients >= (1 - _SLACK) * size))
        if np.array_equal(is_large, is_spike) or np.count_nonzero(is_large) > _MAX_VALUE_CELLS:
            return is_spike, size
        is_spike = is_large


def finer_ladder(histogram: Histogram, min_cell: int) -> Ladder | None:
    """Return the ladder of the second trip, or None if the first has told enough. A few patients get no finer bins."""
    edges = histogram.ladder.edges
    if not len(edges) or not ENOUGH_IN_CELLS.is_enough(histogram.between_edges, min_cell):
        return None
    patients = histogram.patients[1:-1]  # The two outermost bins have no width to divide.
    is_divided = ENOUGH_IN_CELLS.is_enough(patients / 2, min_cell)
    steps_for_each = _STEPS_FOR_A_VALUE
    if np.count_nonzero(is_divided) > _MAX_DISTINCT_BINS:
        is_divided &= patients > _SLACK * _cell_size(histogram.total, min_cell)
        steps_for_each = 1
    if not is_divided.any():
        return None
    divided = np.flatnonzero(is_divided)
    most_steps = steps_for_each + _STEPS_BY_SHARE * patients[divided] / histogram.total
    most_steps = np.minimum(most_steps, _MAX_STEPS_FOR_A_PATIENT * patients[divided])
    return joined(histogram.ladder, steps_within(edges[divided], edges[divided + 1], most_steps))


def edges_of(histogram: Histogram, min_cell: int) -> np.ndarray:
    """Return the edges of cells that have enough patients."""
    if not len(histogram.ladder.edges):
        return np.empty(0)
    patients = histogram.patients[histogram.patients > 0]
    is_common = ENOUGH_IN_CELLS.is_enough(patients, min_cell)
    growth = 1.0
    is_spike, size = _spikes(patients, min_cell)
    # In a column of few values, each that has enough patients gets a cell.
    is_discrete = patients[is_common & ~is_spike].sum() >= _DISCRETE_SHARE * patients[~is_spike].sum()
    if is_discrete and np.count_nonzero(is_common) <= _MAX_VALUE_CELLS:
        is_spike = is_common
    while True:
        edges = _edges_about(histogram, patients, is_spike, size, min_cell)
        if len(edges) < _MAX_VALUE_CELLS:
            return edges
        growth *= _GROWTH
        is_spike, size = _spikes(patients, min_cell, growth)


def _edges_about(
    histogram: Histogram, patients: np.ndarray, is_spike: np.ndarray, size: float, min_cell: int
) -> np.ndarray:
    """Return the edges for these spikes and this size of cell. `patients` and `is_spike` are by bin that has any."""
    ends = np.cumsum(patients)[is_spike]
    run_starts = [0.0, *ends.tolist()]
    run_ends = [*(ends - patients[is_spike]).tolist(), histogram.total]
    chosen: list[int | None] = []
    for start, end in zip(run_starts, run_ends, strict=True):
        if ENOUGH_IN_CELLS.is_enough(end - start, min_cell):
            chosen += _cuts_of_run(histogram, start, end, size, min_cell)
            chosen += [histogram.roundest(bound, bound, bound) for bound in (start, end) if 0 < bound < histogram.total]
        elif start > 0 and end < histogram.total:
            # The edge between two spikes lies where it would without the few patients, or it could be their value.
            chosen.append(histogram.roundest(start, end, aim=start))
    edges = histogram.ladder.edges[sorted({index for index in chosen if index is not None})]
    groups = ENOUGH_IN_CELLS.in_order(histogram.by_cell(edges)[:, None], min_cell)
    return edges[np.diff(groups) > 0]


def _cuts_of_run(histogram: Histogram, start: float, end: float, size: float, min_cell: int) -> list[int | None]:
    """Return the edges within the run that lies between these running counts."""
    n_cells = max(round((end - start) / size), 1)
    size = (end - start) / n_cells
    aims = [(start + size * cell, size) for cell in range(1, n_cells)]
    for halving in range(1, _TAIL_HALVINGS + 1):
        tail = size / 2**halving
        if not ENOUGH_IN_CELLS.is_enough(tail / 2, min_cell):
            break
        if start == 0:
            aims.append((tail, tail))
        if end == histogram.total:
            aims.append((end - tail, tail))
    cuts: list[int | None] = []
    for aim, width in aims:
        slack = _SLACK * min(width, max(2 * (width - min_cell), 0))  # Two edges' slack must not make a cell too small.
        cut = histogram.roundest(aim - slack, aim + slack, aim)
        if cut is None:
            nearest = histogram.nearest(aim)
            cut = histogram.roundest(nearest, nearest, aim)
        if cut is not None and start < histogram.running[cut] < end:
            cuts.append(cut)
    return cuts


def centres_of(histogram: Histogram, edges: np.ndarray, min_cell: int) -> np.ndarray:
    """Return a typical value of each cell. It is the cell's edge only if all but a few of its patients have that."""
    starts = [0, *(np.searchsorted(histogram.ladder.edges, edges) + 1).tolist(), len(histogram.patients)]
    return np.array([_centre(histogram, first, last, min_cell) for first, last in pairwise(starts)])


def _centre(histogram: Histogram, first: int, last: int, min_cell: int) -> float:
    """Return the value that the bins from `first` to before `last` share, or else a round one near their median."""
    edges, patients = histogram.ladder.edges, histogram.patients
    size = float(patients[first:last].sum())
    largest = first + int(patients[first:last].argmax())
    top = min(largest, len(edges) - 1)
    neighbours = patients[max(largest - 1, 0) : largest + 2].sum() - patients[largest]
    is_exact = not ENOUGH_IN_CELLS.is_enough(histogram.between_edges, min_cell)
    is_one_value = is_exact or patients[largest] >= _SPIKE_RATIO * neighbours
    is_common, has_others = ENOUGH_IN_CELLS.is_enough(np.array([patients[largest], size - patients[largest]]), min_cell)
    if is_one_value and is_common and not has_others:
        return float(edges[top])
    median = float(patients[:first].sum()) + size / 2
    for reach in (size / 4, (size - 1) / 2):
        centre = histogram.roundest(median - reach, median + reach, median)
        if centre is not None:
            return float(edges[centre])
    return float(edges[max(top - 1, 0) : top + 1].mean())
