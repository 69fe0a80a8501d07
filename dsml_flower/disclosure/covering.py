"""Complementary suppression: other counts are hidden with a small one, so that it does not follow from the totals.

Such a count *covers* for the small one. A hidden count is shown as a range. Wherever one count has to cover for
another, it is the first that can, so callers pass them sorted by `covering_rank`.

A table has a line for each level of a variable, and a column for each group of patients that Table 1 compares. Levels
or groups that have to be counted as one form a *block*.
"""

from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.small_counts import is_few


class Cells(NamedTuple):
    """The same cells, counted in two ways. The two differ only where a patient has several rows."""

    rows: np.ndarray
    patients: np.ndarray
    rows_of_a_patient: int = 1  # at most

    def at(self, place: object) -> "Cells":
        """Return the cells at this NumPy index."""
        return self._replace(rows=self.rows[place], patients=self.patients[place])  # type: ignore[call-overload]


class Ranges(NamedTuple):
    """All that may be known of some counts. Where one is not `hidden`, both ends are the count itself."""

    low: np.ndarray
    high: np.ndarray
    hidden: np.ndarray

    @classmethod
    def exactly(cls, counts: np.ndarray) -> "Ranges":
        return cls(counts.astype(float), counts.astype(float), np.zeros(counts.shape, bool))

    def at(self, place: object) -> "Ranges":
        """Return the ranges at this NumPy index."""
        return Ranges(self.low[place], self.high[place], self.hidden[place])  # type: ignore[call-overload]


def covering_rank(rows: int, name: str, is_gap: bool) -> tuple[int, bool, str]:
    """Return a count's sort key. The lowest covers first for a small count: the most digits, and then by name.

    An order by exact size would say something about the small count. The table's own order is the study's to choose,
    and each of two tables would show the count that covers in the other.
    """
    return -len(str(rows)), is_gap, name


def one_way(cells: Cells, is_declared: np.ndarray, min_cell: int) -> Ranges:
    """Return what may be told of counts whose total is known. `is_declared` flags the levels that the study listed.

    The hidden counts form a pool, whose sum follows from the total. Its *slack* is the patients that it has beyond the
    fewest that each member could have. Large counts join the pool until the slack would let a small count take every
    value below `min_cell`. The ranges are then the same whichever of those values it has.

    With a `min_cell` of 5, a small count is 1 to 4, which takes a slack of 3. Of the counts 6, 30 and 2, the 2 has a
    slack of 1, and the 6 adds only 1. So the 30 joins too, and they are told as 5 to 7, 27 to 32, and 1 to 4.
    """
    counts = Ranges.exactly(cells.rows)
    fewest = np.ones(len(cells.rows), int)
    if np.any(is_few(cells.patients, min_cell) & is_declared):
        # An empty level is then hidden like a rare one, or a list of guesses would find the rare level's name.
        fewest[is_declared] = 0
    small = (cells.patients >= fewest) & (cells.patients < min_cell)
    if not small.any():
        return counts

    counts.hidden[small] = True
    counts.low[small] = fewest[small]
    counts.high[small] = (min_cell - 1) * cells.rows_of_a_patient
    slack_needed = min_cell - 1 - fewest[small].min()  # for a small count to run through all its values
    slack = (cells.patients - fewest)[small].sum()
    last_to_join = None
    for level in np.flatnonzero(cells.patients >= min_cell):
        counts.hidden[level] = True
        slack += cells.patients[level] - min_cell
        if slack >= slack_needed:
            last_to_join = level
            break
        # This count was too small to give the slack, and that is all that its range tells.
        counts.low[level] = min_cell
        counts.high[level] = (min_cell + slack_needed - 1) * cells.rows_of_a_patient

    pool = counts.hidden
    pooled_rows = cells.rows[pool].sum()
    if last_to_join is None:  # All counts together have too little slack, so only their sum is told.
        counts.low[pool] = 0
        counts.high[pool] = pooled_rows
        return counts
    # The last to join has whatever the others leave of the pool.
    others = pool & (np.arange(len(pool)) != last_to_join)
    counts.low[last_to_join] = max(pooled_rows - counts.high[others].sum(), min_cell)
    counts.high[last_to_join] = pooled_rows - counts.low[others].sum()
    return counts


def two_way(table: Cells, level_totals: Ranges, group_sizes: Ranges, min_cell: int) -> Ranges:
    """Return what may be told of a table of levels by groups, whose margins are known.

    Each small cell gets a rectangle of hidden cells. Where one finds none, two levels or two groups count as one, and
    all try again. Levels whose totals are hidden count as one from the start, and so do such groups. No table then
    says in which group the few patients with a rare level are.
    """
    level_blocks = first_blocks(level_totals.hidden)
    group_blocks = first_blocks(group_sizes.hidden)
    while True:
        merged = in_blocks(table, level_blocks, group_blocks)
        counts, uncovered = _with_rectangles(merged, min_cell)
        if not uncovered:
            return _taken_apart(counts, level_blocks, group_blocks, level_totals, group_sizes)
        _merge_further(merged.rows, uncovered, level_blocks, group_blocks)


def first_blocks(pooled: np.ndarray) -> np.ndarray:
    """Return the place at which each level or group is counted: its own, or that of the first `pooled` one."""
    blocks = np.arange(len(pooled))
    blocks[pooled] = blocks[pooled][:1]
    return blocks


def in_blocks(table: Cells, level_blocks: np.ndarray, group_blocks: np.ndarray) -> Cells:
    """Return the table with each cell's count moved to the place of its block."""
    merged = table._replace(rows=np.zeros(table.rows.shape), patients=np.zeros(table.rows.shape))
    places = np.ix_(level_blocks, group_blocks)
    np.add.at(merged.rows, places, table.rows)
    if table.rows_of_a_patient > 1:  # two cells may hold the same patients
        np.maximum.at(merged.patients, places, table.patients)
    else:
        np.add.at(merged.patients, places, table.patients)
    return merged


def _with_rectangles(table: Cells, min_cell: int) -> tuple[Ranges, list[tuple[int, int]]]:
    """Return the cells' ranges, and the small cells that found no rectangle to cover them.

    If a small cell and the opposite corner gain a patient while the other two corners lose one, every total stays
    the same. Each corner gets the range through which it moves as the small cell runs through all small counts.
    """
    counts = Ranges.exactly(table.rows)
    # A cell that equals its line's or its column's total is told or hidden with that total.
    is_a_total = (table.rows == table.rows.sum(axis=0)) | (table.rows == table.rows.sum(axis=1, keepdims=True))
    is_small = is_few(table.patients, min_cell) & ~is_a_total
    small_cells = [(level, group) for level, group in np.argwhere(is_small).tolist()]
    if table.rows_of_a_patient > 1:  # a patient is then no unit that could move round a rectangle
        return counts, small_cells

    uncovered = []
    for level, group in small_cells:
        gain = min_cell - 1 - table.rows[level, group]
        loss = table.rows[level, group] - 1
        # The other three corners must stay large throughout.
        levels = np.flatnonzero(counts.low[:, group] - gain >= min_cell)
        groups = np.flatnonzero(counts.low[level] - gain >= min_cell)
        opposites = np.argwhere(counts.low[np.ix_(levels, groups)] - loss >= min_cell)
        if len(opposites) == 0:
            uncovered.append((level, group))
            continue
        other_level = levels[opposites[0, 0]]
        other_group = groups[opposites[0, 1]]
        for corner in (level, group), (other_level, other_group):
            counts.low[corner] -= loss
            counts.high[corner] += gain
        for corner in (level, other_group), (other_level, group):
            counts.low[corner] -= gain
            counts.high[corner] += loss
        counts.hidden[np.ix_([level, other_level], [group, other_group])] = True
    return counts, uncovered


def _merge_further(
    rows: np.ndarray, uncovered: list[tuple[int, int]], level_blocks: np.ndarray, group_blocks: np.ndarray
) -> None:
    """Join each uncovered cell's level to another, or its group if that is smaller. The blocks are overwritten."""
    level_totals = rows.sum(axis=1)
    group_sizes = rows.sum(axis=0)
    moved_levels = set()
    moved_groups = set()
    for level, group in uncovered:
        if level in moved_levels or group in moved_groups:
            continue
        if level_totals[level] <= group_sizes[group]:
            moved_levels |= _join(level_blocks, level, rows[:, group])
        else:
            moved_groups |= _join(group_blocks, group, rows[level])


def _join(blocks: np.ndarray, place: int, neighbours: np.ndarray) -> set[int]:
    """Join the block at `place` to that of the first other place with a count in `neighbours`. Return both places."""
    other = next(int(index) for index in np.flatnonzero(neighbours) if index != place)
    blocks[blocks == blocks[place]] = blocks[other]
    return {place, other}


def _taken_apart(
    merged: Ranges, level_blocks: np.ndarray, group_blocks: np.ndarray, level_totals: Ranges, group_sizes: Ranges
) -> Ranges:
    """Return what anyone could work out about each cell from its block's count and the table's totals.

    A cell holds at least its block's count, less all that the block's other levels and groups could hold. It holds at
    most its block's count, its level's total and its group's size.
    """
    block = merged.at(np.ix_(level_blocks, group_blocks))
    in_other_levels = np.bincount(level_blocks, level_totals.high)[level_blocks] - level_totals.high
    in_other_groups = np.bincount(group_blocks, group_sizes.high)[group_blocks] - group_sizes.high
    low = np.maximum(block.low - np.add.outer(in_other_levels, in_other_groups), 0)
    high = np.minimum(block.high, np.minimum.outer(level_totals.high, group_sizes.high))

    levels_shared = level_totals.hidden | (np.bincount(level_blocks)[level_blocks] > 1)
    groups_shared = np.bincount(group_blocks)[group_blocks] > 1
    hidden = (block.hidden | np.logical_or.outer(levels_shared, groups_shared)) & (high > 0)
    hidden |= group_sizes.hidden
    return Ranges(np.where(hidden, low, high), high, hidden)
