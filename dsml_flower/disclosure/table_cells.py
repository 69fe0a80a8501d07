"""The counts of Table 1: which are withheld, and how closely the others may then be given.

A table has a line for each level of a column. Its columns are the groups, and the last of them is all patients.

A withheld count is given as a range. A large count *covers* for a small one by being withheld with it, so that the
small one does not follow from a total (`covering.py`). A gap is a missing value.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.covering import Cells, Ranges, covering_rank, first_blocks, in_blocks, one_way, two_way
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Rule
from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.tables.feature import MISSING_LEVEL, OTHER_LEVEL


class Lines(NamedTuple):
    """The levels of a column, or the groups. The last is of the rows without a value."""

    names: Sequence[str]
    are_declared: bool = False  # the study itself has listed them

    def covering_order(self, rows: np.ndarray) -> np.ndarray:
        """Return the order in which the lines are called on to cover for a small count."""
        gap = len(self.names) - 1
        places = sorted(
            range(len(rows)), key=lambda index: covering_rank(int(rows[index]), self.names[index], index == gap)
        )
        return np.array(places, int)


class NoSmallCells(Rule):
    setting = "min-group-rows"
    promise = "A table gives no count of fewer patients than this, and none follows from its other figures."

    def applies(self, policy: Policy) -> bool:
        return policy.min_group_rows > 1

    def sizes(self, sizes: Cells, groups: Lines, policy: Policy) -> Ranges:
        """Return the groups' sizes. A small one is withheld, and another is a range, since their total is known."""
        return _joined(_totals(sizes.at(np.s_[:-1]), groups, policy), Ranges.exactly(sizes.rows[-1:]))

    def cells(self, table: Cells, levels: Lines, sizes: Ranges, groups: Lines, policy: Policy) -> Ranges:
        """Return what may be told of each cell.

        The column of all patients comes out the same whatever the groups, so a second table adds nothing to it.
        """
        if not self.applies(policy):
            return Ranges.exactly(table.rows)
        overall = _totals(table.at(np.s_[:, -1]), levels, policy)
        level_order = levels.covering_order(table.rows[:, -1])
        group_order = groups.covering_order(table.rows[:, :-1].sum(axis=0))
        in_order = table.at(np.ix_(level_order, group_order))
        by_group = two_way(in_order, overall.at(level_order), sizes.at(group_order), policy.min_group_rows)
        by_group = by_group.at(np.ix_(np.argsort(level_order), np.argsort(group_order)))
        return _joined(by_group, overall.at(np.s_[:, None]))

    def total_cells(
        self, table: Cells, levels: Lines, unnamed: np.ndarray, sizes: Ranges, groups: Lines, policy: Policy
    ) -> Ranges:
        """Return what `cells` does, where a study may have declared levels that are too rare for any site to name.

        Without the declaration these would share one line. So that the two tables together show no more than one,
        that line is judged first, and is then divided as a table of its own.

        `unnamed` flags the levels that no site could name.
        """
        rare = np.flatnonzero(unnamed[:-1])
        if not levels.are_declared or len(rare) == 0 or not self.applies(policy):
            return self.cells(table, levels, sizes, groups, policy)
        blocks = first_blocks(np.isin(np.arange(len(unnamed)), rare))
        merged = in_blocks(table, blocks, np.arange(table.rows.shape[1]))
        names = [OTHER_LEVEL if index in rare else name for index, name in enumerate(levels.names)]
        counts = self.cells(merged, Lines(names), sizes, groups, policy).at(blocks)
        if len(rare) == 1:
            return counts

        together = counts.at(rare[0])
        if together.hidden[-1]:  # Even their sum over all patients is hidden, so each may be anything up to it.
            parts = Ranges(np.zeros(1), together.high, np.ones(1, bool))
        else:
            # A last line of no rows stands for the gaps.
            rare_table = table.at(np.append(rare, 0))
            rare_table.rows[-1] = 0
            rare_table.patients[-1] = 0
            rare_levels = Lines([*(levels.names[index] for index in rare.tolist()), MISSING_LEVEL], are_declared=True)
            parts = self.cells(rare_table, rare_levels, together, groups, policy).at(np.s_[:-1])
        counts.low[rare], counts.high[rare], counts.hidden[rare] = parts
        return counts

    def printable(self, counts: Ranges, policy: Policy) -> Ranges:
        """Return the ranges widened for print, so that neither end is a small count.

        With a min-group-rows of 5, the range 1 to 4 becomes 0 to 5, and 3 to 12 becomes 0 to 12.
        """
        min_cell = policy.min_group_rows
        low = np.where(counts.hidden & (counts.low < min_cell), 0, counts.low)
        high = np.where(counts.hidden, np.maximum(counts.high, min_cell), counts.high)
        return Ranges(low, high, counts.hidden)

    def are_enough(self, patients: np.ndarray, policy: Policy) -> np.ndarray:
        return patients >= policy.min_group_rows

    def enough_or_none(self, patients: np.ndarray, policy: Policy) -> np.ndarray:
        """Return min-group-rows for each count that reaches it, and 0 for the others."""
        return np.where(self.are_enough(patients, policy), policy.min_group_rows, 0)

    def few_are_in_two_groups(self, patients: np.ndarray, policy: Policy) -> bool:
        """Whether a few patients are in two groups, whom the groups' sizes less that of all would count."""
        return len(patients) > 1 and bool(is_few(patients[:-1].sum() - patients[-1], policy.min_group_rows))

    def group_for_few_gaps(self, sizes: Cells, groups: Lines, policy: Policy) -> int | None:
        """Return the group with which the patients without a group are counted, if they are only a few.

        They are the last group. To withhold them would cost the group that covers for them all its figures.
        """
        if not groups.names or not is_few(sizes.patients[-2], policy.min_group_rows):
            return None
        order = groups.covering_order(sizes.rows[:-1])
        large = order[self.are_enough(sizes.patients[order], policy)]
        return int(large[0]) if len(large) else None


NO_SMALL_CELLS = NoSmallCells()


def _joined(left: Ranges, right: Ranges) -> Ranges:
    """Return two tables of ranges side by side."""
    return Ranges(*(np.concatenate(pair, axis=-1) for pair in zip(left, right, strict=True)))


def _totals(cells: Cells, lines: Lines, policy: Policy) -> Ranges:
    """Return what may be told of one margin of the table."""
    order = lines.covering_order(cells.rows)
    is_declared = (order < len(order) - 1) & lines.are_declared
    return one_way(cells.at(order), is_declared, policy.min_group_rows).at(np.argsort(order))
