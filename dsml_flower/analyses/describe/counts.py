"""The counts of Table 1, as the coordinator has them: what was counted, and what may be said of it.

A *group* is a value of the column ⟦by⟧, and so a column of the printed table. A *gap* is a missing value. The last
group is the rows with a gap in ⟦by⟧. Each column of the data has a *line* for each level, and a last one for its gaps.

A site's rules on small numbers are either *for the total*, which the coordinator then judges, or its *own rules*, which
it applies to its part before sending it. A count that a rule hides is known only as a range.
"""

import numpy as np

from dsml_flower.analyses.describe.layout import (
    OVERALL,
    described,
    groups_for_rules,
    groups_of,
    levels_for_rules,
    lines_of,
    numbers_of,
)
from dsml_flower.analyses.describe.messages import CellCounts, CountCells
from dsml_flower.disclosure.covering import Cells, Ranges
from dsml_flower.disclosure.policy import UNRESTRICTED
from dsml_flower.disclosure.table_cells import NO_SMALL_CELLS
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.errors import InputError
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.schema import Schema

MAX_GROUPS = 50
_SIZES = 0  # The line of `CellCounts` that holds the groups' sizes.


class Counts:
    """The counts over all sites. An array's last axis is the groups, and then all rows. `policy` is for the total."""

    def __init__(self, sites: Federation) -> None:
        """Ask the sites for their counts, and apply the rules to the total."""
        self.schema = sites.schema
        self.policy = sites.totals.policy if sites.totals else UNRESTRICTED
        self.groups = groups_of(sites.schema)
        if len(self.groups) - 1 > MAX_GROUPS:
            raise InputError(f"⟦by⟧ makes {len(self.groups) - 1:,} groups, and the limit is {MAX_GROUPS}.")

        total = sites.evidence(CountCells())
        self.sites_with_own_rules = int(total.own_rules[0])
        self.sites_have_own_rules = self.sites_with_own_rules > 0
        # If the rows without a group are too few to show, they join another group, and all is counted again.
        self.gaps_join = self._group_for_few_gaps(total)
        if self.gaps_join is not None:
            total = sites.evidence(CountCells(gaps_join=self.gaps_join))
            self.groups[self.gaps_join] += f" or {self.groups[-1]}"

        self.rows = total.counts[_SIZES]
        self.patients = total.patients[_SIZES]
        self.has_repeats = bool(self.patients[OVERALL] < self.rows[OVERALL])  # Some patient has several rows.
        # `repeats` says whether any patient has over 1, 2, 4... rows. So this is an upper bound, such as 4 for 3 rows.
        self.rows_of_a_patient = 2 ** np.count_nonzero(total.repeats, axis=0)
        cells = Cells(total.counts, total.patients, self.rows_of_a_patient[OVERALL])
        sizes = NO_SMALL_CELLS.sizes(cells.at(_SIZES), groups_for_rules(self.schema), self.policy)
        self.sizes = _with_sites_ranges(sizes, total, _SIZES)
        self.patients_hidden = self.sizes.hidden.copy()
        if total.patients_withheld[0] or NO_SMALL_CELLS.few_are_in_two_groups(self.patients, self.policy):
            self.patients_hidden[:OVERALL] = True

        lines = _lines_by_column(self.schema)
        self.tables = {feature: self._table(feature, lines[feature], cells, total) for feature in lines}
        self.patients_by_line = {feature: total.patients[lines[feature]] for feature in lines}  # only for the rules
        # For each number: the patients with a value, and those off its one or two commonest values.
        self.behind = []
        for feature, apart in zip(numbers_of(self.schema), total.apart, strict=True):
            with_a_value = total.patients[lines[feature].start]
            self.behind.append(np.vstack([with_a_value, apart]))

    def _group_for_few_gaps(self, total: CellCounts) -> int | None:
        """Return the group that takes in the rows without a value of `by`, if they are too few for their own."""
        if self.sites_have_own_rules:
            return None
        sizes = Cells(total.counts[_SIZES], total.patients[_SIZES])
        return NO_SMALL_CELLS.group_for_few_gaps(sizes, groups_for_rules(self.schema), self.policy)

    def _table(self, feature: Feature, lines: slice, cells: Cells, total: CellCounts) -> Ranges:
        """Return what may be said of one column's counts."""
        levels = levels_for_rules(feature, self.schema)
        groups = groups_for_rules(self.schema)
        unnamed = total.naming_sites[lines] == 0  # No site has enough patients of the level to name it.
        ranges = NO_SMALL_CELLS.total_cells(cells.at(lines), levels, unnamed, self.sizes, groups, self.policy)
        return _with_sites_ranges(ranges, total, lines)

    @property
    def overall(self) -> int:
        """Return the index of all rows together."""
        return len(self.groups)

    @property
    def shown(self) -> list[int]:
        """Return the indices of the table's columns, all rows first. A group of too few patients is not even named."""
        large_enough = NO_SMALL_CELLS.are_enough(self.patients[:OVERALL], self.policy)
        return [self.overall, *np.flatnonzero(large_enough).tolist()]

    @property
    def compared(self) -> list[int]:
        """Return the groups that are compared with each other: those shown, but for the rows without a group."""
        return [group for group in self.shown[1:] if group < len(self.groups) - 1]

    @property
    def omits_a_group(self) -> bool:
        """Return whether a group has rows, but too few patients for a column."""
        return bool(np.delete(self.sizes.hidden, self.shown).any())

    def name(self, group: int) -> str:
        """Return the heading of a group's column, as in `sex=F`."""
        return "overall" if group == self.overall else f"{self.schema.options.by}={self.groups[group]}"


def _lines_by_column(schema: Schema) -> dict[Feature, slice]:
    """Return where each column's lines lie in `CellCounts`."""
    lines = {}
    start = _SIZES + 1
    for feature in described(schema):
        stop = start + len(lines_of(feature, schema))
        lines[feature] = slice(start, stop)
        start = stop
    return lines


def _with_sites_ranges(ranges: Ranges, total: CellCounts, lines: int | slice) -> Ranges:
    """Widen the ranges by what the sites with rules of their own have left open."""
    at_sites = total.withheld[lines] > 0
    if not at_sites.any():
        return ranges
    if not ranges.hidden.any():
        return Ranges(total.counts[lines], total.most[lines], at_sites)
    # The ranges for the total were worked out from counts that are not all exact, so they may not hold.
    hidden = ranges.hidden | at_sites
    return Ranges(np.where(hidden, 0, ranges.low), np.where(hidden, total.counts[_SIZES, OVERALL], ranges.high), hidden)
