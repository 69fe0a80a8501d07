"""Compiled loops that merge neighbouring cells. A cell is *full* if each of its counts reaches `floor`.

A *crossing* is a place in a table, which lies here row after row. `cells` has each crossing's cell, named by one of its
crossings, and `totals` the counts of each cell, by that name.
"""

import numpy as np

from dsml_flower.trainers.jit import compiled, inlined

_TIE_BREAK = 1e-12  # of the distance, for each patient: of two cells that are equally near, the smaller is taken


@inlined
def _is_full(counts: np.ndarray, floor: float) -> bool:
    lowest = np.inf
    for count in counts:
        lowest = min(lowest, count)
    return lowest >= floor


@compiled
def group_in_order(counts: np.ndarray, floor: float, running: np.ndarray, groups: np.ndarray) -> None:
    """Overwrite `groups` with runs of the lines of `counts`, each as short as is full. The rest joins the last."""
    group = 0
    for line in range(len(counts)):
        groups[line] = group
        for kind in range(len(running)):
            running[kind] += counts[line, kind]
        if _is_full(running, floor):
            group += 1
            for kind in range(len(running)):
                running[kind] = 0.0
    for line in range(len(counts)):
        groups[line] = min(groups[line], max(group - 1, 0))


@inlined
def _merge(cells: np.ndarray, totals: np.ndarray, crossing: int, other: int) -> None:
    """Put the cell of `other` into that of `crossing`."""
    kept, lost = cells[crossing], cells[other]
    if kept == lost:
        return
    for kind in range(totals.shape[1]):
        totals[kept, kind] += totals[lost, kind]
    for place in range(len(cells)):
        if cells[place] == lost:
            cells[place] = kept


@inlined
def _nearest(
    crossing: int, is_used: np.ndarray, down: np.ndarray, across: np.ndarray, cells: np.ndarray, totals: np.ndarray
) -> int:
    """Return the nearest used crossing of another cell, or -1. `down` and `across` hold squared distances."""
    width = len(across)
    own_row, own_column = crossing // width, crossing % width
    nearest = -1
    shortest = np.inf
    for row in range(len(down)):
        for column in range(width):
            other = row * width + column
            if is_used[other] and cells[other] != cells[crossing]:
                distance = down[own_row, row] + across[own_column, column] + _TIE_BREAK * totals[cells[other], 0]
                if distance < shortest:
                    nearest, shortest = other, distance
    return nearest


@compiled
def fill_cells(
    order: np.ndarray,
    is_used: np.ndarray,
    down: np.ndarray,
    across: np.ndarray,
    floor: float,
    cells: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Take the crossings in this order, and merge each one's cell with the nearest until it is full."""
    for crossing in order:
        while not _is_full(totals[cells[crossing]], floor):
            other = _nearest(crossing, is_used, down, across, cells, totals)
            if other < 0:
                break
            _merge(cells, totals, other, crossing)


@inlined
def _opposite_corner(
    crossing: int, is_used: np.ndarray, down: np.ndarray, across: np.ndarray, cells: np.ndarray, totals: np.ndarray
) -> int:
    """Return the far corner of the smallest rectangle of used crossings that are not all in one cell, or -1."""
    width = len(across)
    own_row, own_column = crossing // width, crossing % width
    opposite = -1
    shortest = np.inf
    for row in range(len(down)):
        for column in range(width):
            is_usable = row != own_row and column != own_column
            added = 0.0
            for corner in (own_row * width + column, row * width + own_column, row * width + column):
                is_usable &= is_used[corner]
                if cells[corner] != cells[crossing]:
                    added += totals[cells[corner], 0]
            distance = down[own_row, row] + across[own_column, column] + _TIE_BREAK * added
            if is_usable and added > 0 and distance < shortest:
                opposite, shortest = row * width + column, distance
    return opposite


@compiled
def merge_rectangles(
    crossings: np.ndarray,
    is_used: np.ndarray,
    down: np.ndarray,
    across: np.ndarray,
    cells: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Merge each of these crossings with the other corners of its nearest rectangle, or else with its nearest cell.

    One that is in the same cell as an earlier one is passed over, since that cell has just grown.
    """
    width = len(across)
    for index in range(len(crossings)):
        crossing = crossings[index]
        is_passed_over = False
        for earlier in range(index):
            is_passed_over |= cells[crossings[earlier]] == cells[crossing]
        if is_passed_over:
            continue
        opposite = _opposite_corner(crossing, is_used, down, across, cells, totals)
        if opposite >= 0:
            in_its_row = crossing - crossing % width + opposite % width
            for corner in (in_its_row, crossing + opposite - in_its_row, opposite):
                _merge(cells, totals, crossing, corner)
            continue
        nearest = _nearest(crossing, is_used, down, across, cells, totals)
        if nearest >= 0:
            _merge(cells, totals, crossing, nearest)
