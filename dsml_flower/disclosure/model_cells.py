"""An additive model sums the outcome over each of its cells, so each needs enough patients.

`counts` has a line for each cell, and a column for each set of rows in which it needs them. The last column is the
cell's size. Cells are merged into *groups*, which are numbered from 0.
"""

import numpy as np

from dsml_flower.disclosure.rule import Rule

SMALLEST_CELL = 5  # also without a policy


class EnoughInCells(Rule):
    setting = "min-group-rows"
    promise = "Every cell of an additive model has at least this many patients, in each held-back part too."

    def floor(self, min_cell: int) -> int:
        """Return the fewest patients of a cell over all sites."""
        return max(min_cell, SMALLEST_CELL)

    def is_enough(self, patients: np.ndarray | float, min_cell: int) -> np.ndarray:
        return np.asarray(patients) >= min_cell

    def behind_differences(self, held_back: np.ndarray, in_all: np.ndarray) -> np.ndarray:
        """Return the fewest patients of each cell who are left when a fold's sums are set against those of all rows.

        A fold's cell is a union of these. Whichever of them are subtracted leave their held-back patients, and the
        others their training patients. `held_back` has a column for each fold.
        """
        return np.minimum(held_back, in_all[:, None] - held_back)

    def in_order(self, counts: np.ndarray, min_cell: int) -> np.ndarray:
        """Return groups of neighbouring cells, each just large enough. Too few patients in all make one group."""
        from dsml_flower.trainers.merging_loops import group_in_order

        groups = np.empty(len(counts), np.int64)
        group_in_order(np.array(counts, float, order="C"), float(min_cell), np.zeros(counts.shape[1]), groups)
        return groups

    def of_a_number(self, counts: np.ndarray, n_value_cells: int, min_cell: int) -> np.ndarray:
        """Return the groups of a number's cells. Any further cell is the gaps', which may have to join the middle."""
        values, gaps = counts[:n_value_cells], counts[n_value_cells:]
        groups = self.in_order(values, min_cell)
        if not len(gaps):
            return groups
        if np.all(gaps >= min_cell) and np.all(values.sum(axis=0) >= min_cell):
            return np.append(groups, groups[-1] + 1)
        return np.append(groups, groups[middle_of(values[:, -1])])

    def of_a_category(self, counts: np.ndarray, min_cell: int, gap: int | None = None, most: int = 0) -> np.ndarray:
        """Return the groups of a category's cells. The rare ones, and all but the `most` commonest, share one.

        If they are too few even together they join the commonest, as too few gaps do. The cell `gap` stays the last.
        """
        is_gap = np.arange(len(counts)) == gap
        by_size = np.argsort(np.where(is_gap, np.inf, -counts[:, -1]), kind="stable")
        is_kept = np.all(counts >= min_cell, axis=1)
        if most:
            is_kept[by_size[most:]] &= is_gap[by_size[most:]]
        kept_levels = by_size[(is_kept & ~is_gap)[by_size]]
        is_rare = ~is_kept & ~is_gap
        groups = np.zeros(len(counts), np.int64)
        groups[np.sort(kept_levels)] = np.arange(len(kept_levels))
        if np.all(counts[is_rare].sum(axis=0) >= min_cell):
            groups[is_rare] = len(kept_levels)
        elif len(kept_levels):
            groups[is_rare] = groups[kept_levels[0]]
        else:
            return groups
        groups[is_gap & ~is_kept] = groups[kept_levels[0]] if len(kept_levels) else 0
        groups[is_gap & is_kept] = groups.max() + 1
        return groups


def middle_of(patients: np.ndarray) -> int:
    """Return the cell of the median patient."""
    running = np.cumsum(patients)
    return int(np.searchsorted(running, running[-1] / 2))


def by_group(counts: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Add up the lines of each group."""
    totals = np.zeros((groups.max() + 1, *counts.shape[1:]))
    np.add.at(totals, groups, counts)
    return totals


ENOUGH_IN_CELLS = EnoughInCells()
