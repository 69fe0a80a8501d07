"""The checks of a survival table that need its rows, made while a site reads its file.

A gap is a missing value, and the condition is the setting `where`.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.checks.findings import Finding
from dsml_flower.tables.checks.survival_entries import check_spells, require_entries
from dsml_flower.tables.checks.survival_episodes import Followed, refuse_episodes
from dsml_flower.tables.checks.survival_losses import (
    Statuses,
    require_both_statuses,
    require_censored_rows,
    require_times,
)
from dsml_flower.tables.checks.survival_status import is_settled, refuse_third_status
from dsml_flower.tables.formula.expressions import Expression
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.outcome import EVENT, NO_STATUS, events_in
from dsml_flower.tables.read.sheet import Sheet
from dsml_flower.tables.table import Column, Table
from dsml_flower.tables.typing.columns import Cells, Marks


class _Outcome(NamedTuple):
    """The status column and the times of some rows."""

    name: str  # of the status column
    values: Column  # as the file spells them
    times: np.ndarray
    statuses: Statuses


def check_follow_up(sheet: Sheet, unselected: Mapping[str, Cells]) -> None:
    """Refuse times and statuses that would mislead a survival analysis.

    These are a third status, censored rows that seem to have been lost, times or a condition whose gaps fall on one
    status, and rows that are episodes or visits of one patient. `sheet` has the rows that the condition chose, and
    `unselected` has the columns as they were before it, with all rows.
    """
    options = sheet.options
    if options.time is None:
        return
    outcome = _outcome_in(sheet.cells, sheet.label, sheet)
    if outcome is None:
        return
    # This is only for a file that its owner reads without a policy. The coordinator judges a real site's values, so
    # that it can name them.
    if not sheet.guarded and sheet.choice is None:
        refuse_third_status(outcome.name, outcome.values.counts(), options)
    require_censored_rows(outcome.statuses, outcome.name, outcome.values.missing(), options)
    condition = options.condition()
    gaps_are_meant = condition is not None and _asks_if_missing(condition, options.time)
    require_times(outcome.statuses, options.time, outcome.times, gaps_are_meant)
    if condition is not None:
        whole = _outcome_in(unselected, None, sheet)
        if whole is not None:
            _check_condition(condition, whole, unselected, options)
    row_indices = np.flatnonzero((outcome.statuses.by_row != NO_STATUS) & ~np.isnan(outcome.times))
    if len(row_indices):
        is_event = outcome.statuses.by_row[row_indices] == EVENT
        refuse_episodes(sheet, Followed(row_indices, outcome.times[row_indices], is_event))


def check_entries(sheet: Sheet) -> list[Finding]:
    """Refuse entry times that would mislead, and return the findings on them. Under a policy, `sheet` has all rows."""
    options = sheet.options
    outcome = None if options.entry is None else _outcome_in(sheet.cells, sheet.label, sheet)
    if options.entry is None or outcome is None:
        return []
    entries = sheet.as_numbers(options.entry, "⟦entry⟧").values
    condition = options.condition()
    if condition is None or not _asks_if_missing(condition, options.entry):
        require_entries(sheet, entries)
    return check_spells(sheet, entries, outcome.times, outcome.statuses.by_row)


def _outcome_in(cells: Mapping[str, Cells], label: Cells | None, sheet: Sheet) -> _Outcome | None:
    """Return the statuses and times, or None if they cannot be read. Typing the columns later says why."""
    options = sheet.options
    label = label or cells.get(column_key(options.label or ""))
    if label is None:
        return None
    with suppress(InputError):
        marks = sheet.marks(sheet.cells_read())
        values = label.as_levels(marks)
        if is_settled(label.name, values, options):
            times = cells[column_key(options.time or "")].as_numbers(marks).values
            sites = cells.get(column_key(options.site_column or ""))
            statuses = Statuses(events_in(values, options), {} if sites is None else _rows_by_site(sites.text))
            return _Outcome(label.name, values, times, statuses)
    return None


def _rows_by_site(sites: Column) -> dict[str, np.ndarray]:
    """Return the indices of each site's rows."""
    order = np.argsort(sites.values, kind="stable")
    names = sites.levels or ()
    # The first part holds the rows that name no site, whose code is -1.
    _, *parts = np.split(order, np.searchsorted(sites.values[order], np.arange(len(names))))
    return dict(zip(names, parts, strict=True))


def _asks_if_missing(condition: Expression, name: str) -> bool:
    """Return whether the condition has an is.na() of this column."""
    if condition.op == "missing":
        return column_key(name) in map(column_key, condition.columns())
    return any(_asks_if_missing(part, name) for part in condition.of)


def _check_condition(
    condition: Expression, whole: _Outcome, unselected: Mapping[str, Cells], options: ColumnOptions
) -> None:
    """Refuse a condition whose gaps fall on one status: `time > 0` also leaves out the rows without a time."""
    if _has_alternatives(condition):  # another part of it may keep them
        return
    for name in condition.columns():
        cells = unselected[column_key(name)]
        if column_key(name) == column_key(options.time or ""):
            require_times(whole.statuses, name, whole.times, _asks_if_missing(condition, name))
        elif not _asks_if_missing(condition, name):
            is_empty = cells.as_numbers(Marks()).missing() if cells.stored_as_numbers else cells.text.missing()
            remedy = f"To keep them, write the condition as is.na(...) or ..., or take {quoted(name)} out of ⟦where⟧."
            require_both_statuses(
                whole.statuses, is_empty, f"column {quoted(name)} of ⟦where⟧ is empty", remedy, columns=[name]
            )


def _has_alternatives(condition: Expression) -> bool:
    """Return whether the condition has an `or` between different columns, which `stage in [1, 2]` has not."""
    if condition.op == "or" and len(condition.columns()) > 1:
        return True
    return any(map(_has_alternatives, condition.of))


def check_rows_kept(table: Table, options: ColumnOptions, complete: np.ndarray) -> None:
    """Refuse a gap or a weight of 0 that would leave out nearly all rows of one status."""
    if options.time is None or options.label is None or (complete.all() and options.weights is None):
        return
    labels = table.labels if options.has_outcome else table.column(options.label)
    if labels is None or not is_settled(options.label, labels, options):
        return
    site_key = column_key(options.site_column or "")
    sites = [column for name, column in table.columns.items() if column_key(name) == site_key]
    statuses = Statuses(events_in(labels, options), _rows_by_site(sites[0]) if sites else {})
    for name, column in table.columns.items():
        if not (column.complete or column_key(name) == site_key):
            remedy = "If it is recorded only for one status, leave it out of the ⟦formula⟧, or use ⟦drop⟧."
            require_both_statuses(
                statuses, column.missing() & ~complete, f"column {quoted(name)} is empty", remedy, columns=[name]
            )
    if options.weights is not None:
        weightless = table.column(options.weights).values == 0
        require_both_statuses(statuses, weightless, "⟦weights⟧ are 0", "Give each of them its weight.")
