"""A site's first reply is the same whether none or a few of the study's patients have a value, or lack one.

That reply summarises its columns, and a gap is a missing value. A site with *its own rules* tells counts and means in
the clear. A site with *rules for the total* tells only names and a rough size, and adds its figures to masked totals
later.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Rule
from dsml_flower.disclosure.sizes import Census
from dsml_flower.disclosure.small_sites import FEW_LOOK_LIKE_NONE
from dsml_flower.tables.agreement.summary import ColumnSummary, Summary
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.table import Column, Table


class NoFewGaps(Rule):
    setting = "min-group-rows"
    promise = "A site does not tell whether none or fewer than this many patients lack a value, or have one."

    def for_own_rules(self, summary: Summary, table: Table, options: ColumnOptions, policy: Policy) -> Summary:
        """Return the first reply of a site that has its own rules.

        A few gaps are told as none, and so count as values at the site's mean. A few values are not described.
        If the study fills gaps with means, it learns whether the whole file has any, which rests on no chosen row.
        """
        columns = []
        for column, cells in zip(summary.columns, table.columns.values(), strict=True):
            gaps = cells.missing()
            if policy.min_group_rows == 1:
                columns.append(column)
            elif table.patients(~gaps) < policy.min_group_rows:
                columns.append(_as_in_the_file(column.name, table))
            elif table.patients(gaps) < policy.min_group_rows:
                may_have_gaps = options.takes_stand_ins and column.name in table.gaps_in_file
                columns.append(replace(column, present=table.n_rows, may_have_gaps=may_have_gaps))
            else:
                columns.append(column)
        return replace(summary, columns=tuple(columns))

    def counts_as_present(self, gaps: np.ndarray, table: Table, min_cell: int) -> np.ndarray:
        """Flag the rows with a value. A few gaps count as values at the mean, or their weights would be told."""
        if not gaps.all() and table.patients(gaps) < min_cell:
            return np.ones(len(gaps), bool)
        return ~gaps

    def rows_to_note(self, policy: Policy, censuses: Iterable[Census]) -> int:
        """Return how many rows must lack a value before a model file may say that its column had gaps.

        A masked total counts the gaps by row, and all the rows that patients have beyond their first could be a few
        patients'. A model file travels, so the default limit holds even without a policy.
        """
        further_rows = sum(sum(census.rows) - sum(census.patients) for census in censuses)
        return max(policy.min_group_rows, Policy().min_group_rows) + further_rows

    def for_the_total(self, named: Summary, table: Table, options: ColumnOptions, policy: Policy) -> Summary:
        """Return the first reply of a site with rules for the total: a rough number of rows, and no gap at all.

        `named` holds only names already. A category of the file that no chosen patient has counts as withheld, like
        one that a few have.
        """
        is_small = FEW_LOOK_LIKE_NONE.is_small(table, policy)
        rows = 0 if is_small else FEW_LOOK_LIKE_NONE.rough(table.n_rows, policy)
        columns = []
        for column, cells in zip(named.columns, table.columns.values(), strict=True):
            if table.patients(~cells.missing()) < policy.min_group_rows:
                column = _perhaps_with_values(column.name, table)
            elif column.levels is not None and _may_lack_levels(column.name, cells, options):
                column = replace(column, withheld=True)
            columns.append(replace(column, present=0 if column.kind == "empty" else rows))
        rough = replace(named, rows=rows, groups=None, columns=tuple(columns))
        if not is_small:
            return rough
        return replace(rough, labels={}, unnamed_labels=table.labels is not None, withheld=())


def _may_lack_levels(name: str, cells: Column, options: ColumnOptions) -> bool:
    """Whether the file has levels of this column that no chosen row has.

    A status is left alone, since a withheld value of it counts as a third status and stops the study.

    The status is the outcome's column, which in survival tells an event from a censored time.
    """
    is_status = column_key(name) == column_key(options.label or "")
    return not is_status and len(cells.counts()) < len(cells.levels or ())


def _as_in_the_file(name: str, table: Table) -> ColumnSummary:
    """Return a summary with the column's type in the whole file, and nothing that rests on the chosen rows."""
    kind = table.origin.kinds_in_file.get(name)
    if kind == "empty":
        return ColumnSummary(name=name, kind="empty", present=0)
    if table.columns[name].levels is not None:
        return ColumnSummary(name=name, kind="category", present=0, levels={})
    return ColumnSummary(name=name, kind="number", present=0, zero_or_one=kind == "zero or one")


def _perhaps_with_values(name: str, table: Table) -> ColumnSummary:
    """Return the summary of a column with a few values or none. Any that it has will go into the totals."""
    column = _as_in_the_file(name, table)
    if column.kind == "number":
        return replace(column, mean=0.0)
    return replace(column, withheld=column.kind == "category")


NO_FEW_GAPS = NoFewGaps()
