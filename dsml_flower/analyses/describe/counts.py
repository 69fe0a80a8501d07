"""The counts of Table 1, as the server has them: what was counted, and what may be said of it."""

import numpy as np

from dsml_flower.analyses.describe.layout import (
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
from dsml_flower.tables.design import Feature

MAX_GROUPS = 50


class Counts:
    """An array's last axis is the groups, and then all rows. `policy` is for the total."""

    def __init__(self, sites: Federation) -> None:
        self.schema = sites.schema
        self.policy = sites.totals.policy if sites.totals else UNRESTRICTED
        self.groups = groups_of(sites.schema)
        if len(self.groups) - 1 > MAX_GROUPS:
            raise InputError(f"⟦by⟧ makes {len(self.groups) - 1:,} groups, and the limit is {MAX_GROUPS}.")

        groups = groups_for_rules(self.schema)
        total = sites.evidence(CountCells())
        self.sites_with_own_rules = int(total.own_rules[0])
        self.sites_have_own_rules = self.sites_with_own_rules > 0
        self.gaps_join = None
        if not self.sites_have_own_rules:
            group_sizes = Cells(total.counts[0], total.patients[0])
            self.gaps_join = NO_SMALL_CELLS.group_for_few_gaps(group_sizes, groups, self.policy)
        if self.gaps_join is not None:
            total = sites.evidence(CountCells(gaps_join=self.gaps_join))
            self.groups[self.gaps_join] += f" or {self.groups[-1]}"

        self.rows, self.patients = total.counts[0], total.patients[0]
        self.has_repeats = bool(self.patients[-1] < self.rows[-1])
        self.rows_of_a_patient = 2 ** np.count_nonzero(total.repeats, axis=0)  # at most
        counted = Cells(total.counts, total.patients, self.rows_of_a_patient[-1])
        sizes = NO_SMALL_CELLS.sizes(counted.at(0), groups, self.policy)
        self.sizes = _with_sites_ranges(sizes, total, 0)
        self.patients_hidden = self.sizes.hidden.copy()
        if total.patients_withheld[0] or NO_SMALL_CELLS.few_are_in_two_groups(self.patients, self.policy):
            self.patients_hidden[:-1] = True

        self.tables: dict[Feature, Ranges] = {}
        with_a_value = {}
        start = 1
        for feature in described(self.schema):
            lines = slice(start, start + len(lines_of(feature, self.schema)))
            levels = levels_for_rules(feature, self.schema)
            unnamed = total.naming_sites[lines] == 0
            ranges = NO_SMALL_CELLS.total_cells(counted.at(lines), levels, unnamed, self.sizes, groups, self.policy)
            self.tables[feature] = _with_sites_ranges(ranges, total, lines)
            with_a_value[feature] = total.patients[start]
            start = lines.stop
        self.behind = [
            np.vstack([with_a_value[feature], apart])
            for feature, apart in zip(numbers_of(self.schema), total.apart, strict=True)
        ]

    @property
    def everyone(self) -> int:
        """The place of all rows."""
        return len(self.groups)

    @property
    def shown(self) -> list[int]:
        """The places of the table's columns, with all rows first. A group of too few patients is not even named."""
        return [self.everyone, *np.flatnonzero(NO_SMALL_CELLS.are_enough(self.patients[:-1], self.policy)).tolist()]

    @property
    def compared(self) -> list[int]:
        """A gap is no group to compare."""
        return [group for group in self.shown[1:] if group < len(self.groups) - 1]

    @property
    def omits_a_group(self) -> bool:
        return bool(np.delete(self.sizes.hidden, self.shown).any())

    def name(self, group: int) -> str:
        return "overall" if group == self.everyone else f"{self.schema.options.by}={self.groups[group]}"


def _with_sites_ranges(ranges: Ranges, total: CellCounts, lines: int | slice) -> Ranges:
    """Add what the sites with rules of their own have left open."""
    at_sites = total.withheld[lines] > 0
    if not at_sites.any():
        return ranges
    if not ranges.hidden.any():
        return Ranges(total.counts[lines], total.most[lines], at_sites)
    # The ranges for the total were worked out from counts that are not all exact, so they may not hold.
    hidden = ranges.hidden | at_sites
    return Ranges(np.where(hidden, 0, ranges.low), np.where(hidden, total.counts[0, -1], ranges.high), hidden)
