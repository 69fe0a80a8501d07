"""Compiled loops that count rows by range, by crossing and by difference.

A row counts for its entry of `shares`, or for 1 if that array is empty. A value's *bin* is the number of edges below
it. The *guide* spares most of the search for it: the axis is cut into equal slots from `low`, `density` to a unit, and
`guide[slot]` is the number of edges in earlier slots.
"""

import numpy as np

from dsml_flower.trainers.jit import compiled, inlined

_BLOCK_ROWS = 256  # compared at a time, before the loop looks whether it may stop


@inlined
def _slot_of(value: float, low: float, density: float, n_slots: int) -> int:
    return int(min(max((value - low) * density, 0.0), n_slots - 1.0))


@inlined
def _bin_of(value: float, edges: np.ndarray, guide: np.ndarray, low: float, density: float) -> int:
    slot = _slot_of(value, low, density, len(guide) - 1)
    first = guide[np.uintp(slot)]
    last = guide[np.uintp(slot + 1)]
    while first < last:
        middle = (first + last) >> 1
        if edges[np.uintp(middle)] < value:
            first = middle + 1
        else:
            last = middle
    return first


@compiled
def fill_guide(edges: np.ndarray, guide: np.ndarray, low: float, density: float) -> None:
    """Overwrite `guide`, which starts as zeros. Edges get their slots as values do, so rounding misplaces none."""
    for edge in edges:
        guide[_slot_of(edge, low, density, len(guide) - 1) + 1] += 1
    for slot in range(1, len(guide)):
        guide[slot] += guide[slot - 1]


@compiled
def count_bins(
    values: np.ndarray,
    shares: np.ndarray,
    edges: np.ndarray,
    guide: np.ndarray,
    low: float,
    density: float,
    counts: np.ndarray,
) -> int:
    """Add each row to its bin of `counts`, or a NaN to the entry after them. Return those that lie on no edge."""
    between_edges = 0
    for row in range(len(values)):
        value = values[row]
        share = shares[row] if len(shares) else 1
        if np.isnan(value):
            counts[len(edges) + 1] += share
            continue
        index = _bin_of(value, edges, guide, low, density)
        counts[np.uintp(index)] += share
        if index == len(edges) or edges[np.uintp(index)] != value:
            between_edges += share
    return between_edges


@compiled
def code_bins(
    values: np.ndarray,
    edges: np.ndarray,
    guide: np.ndarray,
    low: float,
    density: float,
    gap_code: int,
    codes: np.ndarray,
) -> None:
    """Overwrite `codes` with each row's bin, or with `gap_code` for a NaN."""
    for row in range(len(values)):
        value = values[row]
        codes[row] = gap_code if np.isnan(value) else _bin_of(value, edges, guide, low, density)


@compiled
def count_triples(packed: np.ndarray, third: np.ndarray, shares: np.ndarray, counts: np.ndarray) -> None:
    """Add each row to `counts[16 * packed + third]`. `packed` holds two codes below 16, and `third` holds one."""
    if len(shares):
        for row in range(len(third)):
            counts[np.uintp(packed[row]) * np.uintp(16) + np.uintp(third[row])] += shares[row]
    else:
        for row in range(len(third)):
            counts[np.uintp(packed[row]) * np.uintp(16) + np.uintp(third[row])] += 1


@compiled
def count_differences(
    codes: np.ndarray, sets: np.ndarray, compared: np.ndarray, shares: np.ndarray, cap: int, counts: np.ndarray
) -> None:
    """Overwrite `counts` with the rows, up to `cap`, that are in just one of two sets.

    A line of `sets` is a line of `codes`, and the lowest and highest code of the set. A line of `compared` is two sets,
    and 1 if the second stands for the rows outside it.
    """
    n_rows = codes.shape[1]
    for index in range(len(compared)):
        first = sets[compared[index, 0]]
        second = sets[compared[index, 1]]
        is_reversed = compared[index, 2] == 1
        first_low, first_high = np.uint8(first[1]), np.uint8(first[2])
        second_low, second_high = np.uint8(second[1]), np.uint8(second[2])
        count = 0
        start = 0
        while start < n_rows and count < cap:
            first_codes = codes[first[0], start : start + _BLOCK_ROWS]
            second_codes = codes[second[0], start : start + _BLOCK_ROWS]
            for row in range(len(first_codes)):
                is_in_first = (first_codes[row] >= first_low) & (first_codes[row] <= first_high)
                is_in_second = (second_codes[row] >= second_low) & (second_codes[row] <= second_high)
                share = shares[start + row] if len(shares) else 1
                count += share if (is_in_first != is_in_second) != is_reversed else 0
            start += _BLOCK_ROWS
        counts[index] = min(count, cap)
