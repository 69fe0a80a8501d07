"""Finding the cells of two columns that differ by only a few patients, and merging one of them away.

The *sets* that are compared are each level, each column's gaps, and a number's values below or above each edge.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.model_cells import middle_of
from dsml_flower.disclosure.near_copies import NO_NEAR_COPIES
from dsml_flower.methods.additive.grid import Cuts

_MAX_CODES = 8  # cells of a number whose values may stand for levels, and so are each a set too


class Comparisons(NamedTuple):
    sets: np.ndarray  # a line for each: its column, and its lowest and highest cell
    compared: np.ndarray  # a line for each two sets: their positions, and 1 for the rows outside the second


def comparisons_of(columns: Sequence[Cuts], patients: Sequence[np.ndarray], min_cell: int) -> Comparisons:
    """Return the sets that may be near copies, going by the `patients` in each column's cells."""
    sets = [np.empty((0, 3), int)]
    sizes = [np.empty(0)]
    for position, (cuts, by_cell) in enumerate(zip(columns, patients, strict=True)):
        if min_cell == 1 or cuts.n_cells == 1:
            continue
        lowest, highest = np.array(_ranges(cuts)).T
        running = np.concatenate([[0], np.cumsum(by_cell)])
        sets.append(np.column_stack([np.full(len(lowest), position), lowest, highest]))
        sizes.append(running[highest + 1] - running[lowest])
    all_sets = np.concatenate(sets).astype(np.int32)
    n_patients = max((float(by_cell.sum()) for by_cell in patients), default=0.0)
    return Comparisons(all_sets, NO_NEAR_COPIES.to_compare(all_sets[:, 0], np.concatenate(sizes), n_patients, min_cell))


def _ranges(cuts: Cuts) -> list[tuple[int, int]]:
    """Return the lowest and highest cell of each of a column's sets."""
    if cuts.is_category:
        return [(cell, cell) for cell in range(cuts.n_cells)]
    top = cuts.n_value_cells - 1
    ranges = [(0, cell) for cell in range(top)]
    if cuts.gap_cell > top:  # Otherwise the values above an edge are just the rows outside those below it.
        ranges += [(cell + 1, top) for cell in range(top)]
        ranges.append((cuts.gap_cell, cuts.gap_cell))
    if cuts.n_value_cells <= _MAX_CODES:
        ranges += [(cell, cell) for cell in range(1, top)]
    return ranges


def without_near_copies(
    columns: Sequence[Cuts],
    patients: Sequence[np.ndarray],
    comparisons: Comparisons,
    differing: np.ndarray,
    min_cell: int,
) -> list[np.ndarray]:
    """Return the groups of each column's cells, in which one of each two near copies is no longer a set.

    It is that of the column with more cells, which loses less by it, or else of the later column.
    """
    lost: list[set[int]] = [set() for _ in columns]
    for first, second, _ in comparisons.compared[NO_NEAR_COPIES.are_near(differing, min_cell)]:
        choices = []
        for position, lowest, highest in comparisons.sets[[first, second]].tolist():
            cuts = columns[position]
            is_above_an_edge = not cuts.is_category and highest == cuts.n_value_cells - 1
            choices.append((cuts.n_cells, position, lowest - 1 if is_above_an_edge else highest))
        if not any(cell in lost[position] for _, position, cell in choices):
            _, position, cell = max(choices)
            lost[position].add(cell)
    return [_groups(cuts, by_cell, cells) for cuts, by_cell, cells in zip(columns, patients, lost, strict=True)]


def _groups(cuts: Cuts, patients: np.ndarray, lost: set[int]) -> np.ndarray:
    """Merge each lost cell: a level with the commonest other, a range with the next, and the gaps with the middle."""
    groups = np.arange(cuts.n_cells)
    for cell in sorted(lost):
        if cuts.is_category:
            other = int(np.where(groups == groups[cell], -1, patients).argmax())
        elif cell < cuts.n_value_cells:
            other = cell + 1
        else:
            other = middle_of(patients[: cuts.n_value_cells])
        low, high = sorted((groups[cell], groups[other]))
        groups[groups == high] = low
    return np.unique(groups, return_inverse=True)[1]
