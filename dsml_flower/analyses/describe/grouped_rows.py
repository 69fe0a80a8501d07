"""A site's rows in the groups of a description, and what its own rules make of them.

A *group* is a value of the column ⟦by⟧, and so a column of the printed table. A *gap* is a missing value. Each column
of the data has a *line* for each level, and a last one for its gaps. A *number* is a column that is described by a
mean. A *relation* is a set of columns of which one follows from the others, its *inputs*, as a change does from a first
and a last value.

A site's rules on small numbers are either *for the total*, which the coordinator then judges, or its *own rules*, which
it applies to its part before sending it.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np

from dsml_flower.analyses.describe.layout import (
    OVERALL,
    columns_in_file_order,
    groups_for_rules,
    groups_of,
    have_means,
    is_indicator,
    levels_for_rules,
    lines_of,
)
from dsml_flower.disclosure.covering import Cells, Ranges
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.related_columns import NO_FEW_BY_RELATED_COLUMNS, Relation
from dsml_flower.disclosure.table_cells import NO_SMALL_CELLS
from dsml_flower.disclosure.table_numbers import ENOUGH_BEHIND_A_MEAN, NO_DOMINATED_MEAN, Spread
from dsml_flower.support.lazy import cached_property
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table

_ROWS_SEARCHED = 3000  # for relations among the columns


def rounded_up_rows(patients: np.ndarray | None) -> int:
    """Return the most rows of any patient, rounded up to a power of 2 since the ranges show it."""
    max_rows = 1 if patients is None else np.bincount(patients).max(initial=1)
    return int(2 ** np.ceil(np.log2(max_rows)))


@dataclass(kw_only=True)
class GroupedRows:
    """A site's table, split by group. An array's last axis is the groups, and then all rows."""

    table: Table
    schema: Schema
    gaps_join: int | None  # the group of the rows without a value of `by`, if that is not one of their own
    policy: Policy  # for the site's own part of a total
    on_totals: bool  # The rules are for the total.
    remember: Callable[[Hashable, Callable[[], Any]], Any]  # It keeps a result under a key, for later requests.
    _columns: dict[Feature, np.ndarray] = field(default_factory=dict)

    @property
    def has_own_rules(self) -> bool:
        """Return whether the site applies the rules to its own counts, rather than leave them to the total."""
        return NO_SMALL_CELLS.applies(self.policy)

    @property
    def _patients(self) -> np.ndarray | None:
        return self.table.patient_numbers

    @cached_property
    def members(self) -> list[np.ndarray]:
        """Return the indices of each group's rows."""
        return self.remember(("groups", self.gaps_join), self._find_members)

    def _find_members(self) -> list[np.ndarray]:
        everyone = np.arange(self.table.n_rows)
        if self.schema.options.by is None:
            return [everyone]
        n_groups = len(groups_of(self.schema))
        groups = self.line_indices(self.schema.design.feature(self.schema.options.by))
        if self.gaps_join is not None:
            groups = np.where(groups == n_groups - 1, self.gaps_join, groups)
        return [np.flatnonzero(groups == group) for group in range(n_groups)] + [everyone]

    def members_and_rest(self, hidden: np.ndarray) -> list[np.ndarray]:
        """Return `members` with the hidden groups emptied, and one further entry for all those groups' rows.

        That entry must meet the rules too, since the overall figures less the shown groups' give it away.
        """
        nobody = np.empty(0, int)
        shown = [nobody if is_hidden else members for members, is_hidden in zip(self.members, hidden, strict=True)]
        rest = [self.members[group] for group in np.flatnonzero(hidden[:OVERALL])]
        return [*shown, np.concatenate([nobody, *rest])]

    @cached_property
    def rows_of_a_patient(self) -> np.ndarray:
        """Return the most rows of any patient in each group, rounded up."""
        if self._patients is None:
            return np.ones(len(self.members), int)
        return np.array([rounded_up_rows(self._patients[members]) for members in self.members])

    @property
    def has_repeats(self) -> bool:
        """Return whether any patient has several rows."""
        return bool(self.rows_of_a_patient[OVERALL] > 1)

    @cached_property
    def sizes(self) -> Cells:
        """Return the number of rows and of patients in each group."""
        rows = [len(members) for members in self.members]
        patients = [self.table.patients(members) for members in self.members]
        return Cells(np.array(rows), np.array(patients), self.rows_of_a_patient[OVERALL])

    @cached_property
    def size_ranges(self) -> Ranges:
        """Return what the site's own rules let it say of the groups' sizes."""
        return NO_SMALL_CELLS.sizes(self.sizes, groups_for_rules(self.schema), self.policy)

    def ranges(self, feature: Feature, cells: Cells) -> Ranges:
        """Return what the site's own rules let it say of a column's cells."""
        levels = levels_for_rules(feature, self.schema)
        groups = groups_for_rules(self.schema)
        return NO_SMALL_CELLS.cells(cells, levels, self.size_ranges, groups, self.policy)

    def cells(self, feature: Feature) -> Cells:
        """Count the rows and the patients in each of a column's lines, by group."""
        lines = self.line_indices(feature)
        n_lines = len(lines_of(feature, self.schema))
        rows = np.column_stack([np.bincount(lines[members], minlength=n_lines) for members in self.members])
        if self._patients is None:
            return Cells(rows, rows)
        # One code for each patient and line lets a patient count once in a line.
        codes = self._patients.astype(np.int64) * n_lines + lines
        patients = [np.bincount(np.unique(codes[members]) % n_lines, minlength=n_lines) for members in self.members]
        return Cells(rows, np.column_stack(patients), self.rows_of_a_patient[OVERALL])

    def values(self, feature: Feature) -> np.ndarray:
        """Return a column's numbers, or the indices of its levels."""
        if feature not in self._columns:
            _, column = next(self.schema.design.paired_with(self.table, [feature]))
            self._columns = {feature: self.schema.design.cells_of(feature, column)}  # one at a time, to spare memory
        return self._columns[feature]

    def _values_or_nan(self, feature: Feature) -> np.ndarray:
        """Return a column's numbers, or the indices of its levels, with NaN for a gap."""
        if feature.levels is None:
            return self.values(feature)
        lines = self.line_indices(feature)
        gap = len(lines_of(feature, self.schema)) - 1
        return np.where(lines == gap, np.nan, lines)

    def line_indices(self, feature: Feature) -> np.ndarray:
        """Return each row's index among the column's `lines_of`."""
        values = self.values(feature)
        gap = len(lines_of(feature, self.schema)) - 1
        if is_indicator(feature, self.schema):
            return np.where(np.isnan(values), gap, values == 1)
        if feature.levels is None:
            return np.where(np.isnan(values), gap, 0)
        return np.where(values < 0, gap, values)

    def present(self, feature: Feature, members: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return a number's values in these rows, without the gaps, and the patient of each."""
        values = self.values(feature)
        members = members[~np.isnan(values[members])]
        return values[members], None if self._patients is None else self._patients[members]

    def standardised(self, feature: Feature, members: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return what `present` does, in standard deviations from the pooled mean."""
        values, patients = self.present(feature, members)
        return (values - feature.mean) / feature.scale, patients

    def behind(self, feature: Feature) -> np.ndarray:
        """Count the patients behind a number's figures, with a column for each group.

        The three rows are the patients with a value, those without the commonest value, and those without the commonest
        two. If nearly all share one value, the mean gives the others away. If they share two, the SD does.
        """

        def count() -> np.ndarray:
            groups = (self.present(feature, members) for members in self.members)
            return np.array([ENOUGH_BEHIND_A_MEAN.count_behind(*group) for group in groups]).T

        return self.remember(("behind", feature.name, self.gaps_join), count)

    def _dominated(self, feature: Feature, hidden: np.ndarray) -> np.ndarray:
        """Return, for each entry of `members_and_rest`, whether an outlier dominates the site's own values."""
        flags = []
        for members in self.members_and_rest(hidden):
            values, patients = self.standardised(feature, members)
            outlying = NO_DOMINATED_MEAN.measure(values, patients, Spread.of(values), self.policy)
            flags.append(NO_DOMINATED_MEAN.is_dominated(outlying, self.policy))
        return np.array(flags)

    def inputs(self, columns: Sequence[int]) -> np.ndarray:
        """Return a matrix that marks, for each of these columns, the others from which it follows at this site.

        The columns are indices of `columns_in_file_order`.
        """

        def search() -> np.ndarray:
            features = columns_in_file_order(self.schema)
            # At random, since every nth row may be the same visit of each patient.
            row_indices = np.random.default_rng(0).permutation(self.table.n_rows)[:_ROWS_SEARCHED]
            values = np.empty((len(row_indices), len(columns)))
            for index, column in enumerate(columns):
                values[:, index] = self._values_or_nan(features[column])[row_indices]
            is_category = np.array([features[column].levels is not None for column in columns], bool)
            return NO_FEW_BY_RELATED_COLUMNS.inputs(values, is_category)

        return self.remember(("inputs", *columns), search)

    def partly_measured(self, relations: Sequence[Relation]) -> np.ndarray:
        """Count, for each relation and group, the patients who have some of its columns in a row, but not all."""
        features = columns_in_file_order(self.schema)
        patients = np.zeros((len(relations), len(self.members)))
        for index, relation in enumerate(relations):
            gaps = np.sum([np.isnan(self._values_or_nan(features[column])) for column in relation], axis=0)
            has_a_part = (gaps > 0) & (gaps < len(relation))
            patients[index] = [self.table.patients(members[has_a_part[members]]) for members in self.members]
        return patients

    @cached_property
    def _derived(self) -> list[Feature]:
        """Return the columns that the site's own rules withhold for their relation to others."""

        def find_disclosive(columns: list[int]) -> list[Relation]:
            relations = NO_FEW_BY_RELATED_COLUMNS.relations(columns, self.inputs(columns), have_means(self.schema))
            are_few = NO_FEW_BY_RELATED_COLUMNS.are_few_left(self.partly_measured(relations), self.policy)
            return list(compress(relations, are_few))

        features = columns_in_file_order(self.schema)
        withheld = NO_FEW_BY_RELATED_COLUMNS.withheld(range(len(features)), have_means(self.schema), find_disclosive)
        return [features[column] for column in withheld]

    def withheld_numbers(self, feature: Feature) -> np.ndarray:
        """Return a mask of the groups in which the site's own rules withhold this number's figures."""
        hidden = np.zeros(len(self.members), bool)
        if self.has_own_rules:
            behind = self.behind(feature)
            hidden = ENOUGH_BEHIND_A_MEAN.withheld(behind, self.size_ranges.hidden, self.has_repeats, self.policy)
            if self.schema.options.describing and feature in self._derived:
                return np.ones(len(self.members), bool)
        # A fit comes here too, for the quantiles that place a spline's knots. It has its own rule on leverage.
        if self.on_totals or not self.schema.options.describing or not NO_DOMINATED_MEAN.applies(self.policy):
            return hidden
        return self._hide_dominated(feature, hidden)

    def _hide_dominated(self, feature: Feature, hidden: np.ndarray) -> np.ndarray:
        """Hide further groups until an outlier dominates neither a shown group nor the hidden ones together."""
        while True:
            wider = NO_DOMINATED_MEAN.withheld(hidden, self._dominated(feature, hidden), self.behind(feature)[0])
            if np.array_equal(wider, hidden):
                return hidden
            hidden = wider
