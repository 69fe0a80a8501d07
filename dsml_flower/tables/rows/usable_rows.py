"""The rows of a typed table that a model can use: those with every value that it needs, and with a weight."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.checks.findings import Finding
from dsml_flower.tables.checks.survival import check_rows_kept
from dsml_flower.tables.checks.survival_status import as_events
from dsml_flower.tables.formula.variables import with_variables
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.read.sheet import Sheet
from dsml_flower.tables.table import Column, Table
from dsml_flower.tables.typing.columns import Marks

_MOST_BLAMED = 3


def for_the_model(table: Table, sheet: Sheet, marks: Marks) -> Table:
    options = sheet.options
    needed = {column_key(name) for name in options.formulas().columns()}
    used = {name: one for name, one in table.columns.items() if options.is_variable(name) or column_key(name) in needed}
    sites = [name for name in used if column_key(name) == column_key(options.site_column or "")]
    required = used if options.complete_cases else sites if options.describing else options.roles().values()
    complete = ~np.logical_or.reduce(
        [np.zeros(table.rows, bool), *(one.missing() for one in map(table.column, required) if not one.complete)]
    )
    chosen = np.ones(table.rows, bool) if sheet.choice is None else sheet.choice.is_chosen(sheet.positions)
    if not complete.any() and table.rows:
        sheet.note_no_row_is_left(_none_complete(replace(table, columns=used)))
    if options.complete_cases:
        table = replace(table, findings=(*table.findings, *_costly_gaps(used, complete, chosen, sheet)))
    table = with_variables(table, sheet, marks, complete & chosen)
    if options.time is not None:
        check_rows_kept(table if chosen.all() else table.take(np.flatnonzero(chosen)), options, complete[chosen])
    if options.describing and options.time and options.label:
        as_events(options.label, table.column(options.label), options)
    weightless = complete & (options.weights is not None and table.column(options.weights).values == 0)
    if weightless.sum() == complete.sum() > 0:
        sheet.note_no_row_is_left(InputError("no row has ⟦weights⟧ above 0."))
    if sheet.choice is None:
        return _without(table, {"incomplete_rows": ~complete, "weightless_rows": weightless}, options.site_column)
    for name in _needed_in_every_row(table, options):  # a few values may have become gaps since
        complete &= ~table.column(name).missing()
    sheet.leave_out({"incomplete_rows": ~complete, "weightless_rows": weightless})
    return sheet.choice.applied_to(table, sheet.positions)


def _needed_in_every_row(table: Table, options: ColumnOptions) -> list[str]:
    if options.complete_cases:
        return list(table.columns)
    if options.describing:
        return []
    return [*options.roles().values(), *([] if table.labels is not None else [table.origin.label])]


def _costly_gaps(
    columns: Mapping[str, Column], complete: np.ndarray, chosen: np.ndarray, sheet: Sheet
) -> list[Finding]:
    """Where most of the chosen rows are left out as incomplete, the columns that are most to blame."""
    complete = complete[chosen]
    if 2 * complete.sum() >= len(complete):
        return []
    missing = {name: column.missing() & chosen for name, column in columns.items()}
    gaps = {name: int(rows.sum()) for name, rows in missing.items() if not sheet.are_few(rows)}
    worst = sorted(gaps, key=gaps.__getitem__, reverse=True)[:_MOST_BLAMED]
    left = f"{complete.sum():,} of {len(complete):,} rows are complete"
    blamed = [name for name in worst if 2 * gaps[name] > gaps[worst[0]]]
    return [Finding(name, "gaps", f"it lacks {gaps[name]:,} values, and {left}") for name in blamed]


def complete_rows(table: Table) -> np.ndarray:
    return ~np.logical_or.reduce([column.missing() for column in table.columns.values()])


def complete_cases(table: Table) -> Table:
    if not (complete := complete_rows(table)).any():
        raise _none_complete(table)
    return _without(table, {"incomplete_rows": ~complete})


def _none_complete(table: Table) -> InputError:
    worst = max(table.columns, key=lambda name: table.columns[name].missing().sum())
    return InputError(
        f"no row is complete; column {quoted(worst)} lacks the most. Impute with ⟦complete_cases=False⟧ or, in a "
        "fit, leave it out with ⟦drop⟧ or from the ⟦formula⟧."
    )


def _without(table: Table, rows: Mapping[str, np.ndarray], site_column: str | None = None) -> Table:
    """`rows` are by the name of `Origin`'s count."""
    if (kept := ~np.logical_or.reduce(list(rows.values()))).all():
        return table
    sites = [column for name, column in table.columns.items() if column_key(name) == column_key(site_column or "")]
    left_out = table.left_out | {why: sites[0].take(own).counts() for why, own in rows.items() if sites}
    counts: dict[str, Any] = {why: int(own.sum()) for why, own in rows.items()}
    origin = replace(table.origin, **counts)
    return replace(table.take(np.flatnonzero(kept)), origin=origin, findings=table.findings, left_out=left_out)
