"""The rows of a typed table that a model can use: those with every value that it needs, and with a weight.

A gap is a missing value. A sheet has a `choice` if a policy applies. It then still holds the rows that the study has
not chosen, and all rows that are to be left out go at once, at the end.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.checks.findings import Finding
from dsml_flower.tables.checks.survival import check_rows_kept
from dsml_flower.tables.checks.survival_status import as_events
from dsml_flower.tables.formula.variables import with_variables
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.read.sheet import Sheet
from dsml_flower.tables.rows.required_values import rows_with_required_values
from dsml_flower.tables.table import Column, Table
from dsml_flower.tables.typing.columns import Marks

_MAX_BLAMED_COLUMNS = 3


def keep_usable_rows(table: Table, sheet: Sheet, marks: Marks) -> Table:
    """Compute the formula's variables, and leave out the rows that are incomplete or have a weight of 0."""
    options = sheet.options
    used = _used_columns(table, options)
    is_complete = _rows_with_values(table, _required_columns(used, options))
    if table.random_groups is not None and (options.has_terms or options.complete_cases):
        is_complete &= table.random_groups >= 0  # A group cannot be imputed.
        if table.n_rows and np.all(table.random_groups < 0):
            sheet.note_no_row_is_left(InputError(f"column {quoted(options.grouping_column or '')} names no group."))
    is_chosen = np.ones(table.n_rows, bool) if sheet.choice is None else sheet.choice.is_chosen(sheet.positions)
    if table.n_rows and not is_complete.any():
        sheet.note_no_row_is_left(_none_complete(replace(table, columns=used)))
    if options.complete_cases:
        table = replace(table, findings=(*table.findings, *_costly_gaps(used, is_complete, is_chosen, sheet)))
    is_complete &= rows_with_required_values(sheet, marks)
    if table.n_rows and options.required and not is_complete.any():
        sheet.note_no_row_is_left(InputError(f"no row has a value of each of {listed(options.required)}."))
    table = with_variables(table, sheet, marks, is_complete & is_chosen)
    _check_survival_outcome(table, options, is_complete, is_chosen)
    is_weightless = _weightless_rows(table, sheet, is_complete)
    if sheet.choice is None:
        return _without(table, {"incomplete_rows": ~is_complete, "weightless_rows": is_weightless}, options.site_column)
    for name in _needed_in_every_row(table, options):  # Under a policy, a few faulty values may have become gaps.
        is_complete &= ~table.column(name).missing()
    sheet.leave_out({"incomplete_rows": ~is_complete, "weightless_rows": is_weightless})
    return sheet.choice.applied_to(table, sheet.positions)


def _used_columns(table: Table, options: ColumnOptions) -> dict[str, Column]:
    """Return the columns that are variables, or that a formula computes with."""
    formula_keys = {column_key(name) for name in options.formulas().columns()}
    return {
        name: column
        for name, column in table.columns.items()
        if options.is_variable(name) or column_key(name) in formula_keys
    }


def _required_columns(used: Mapping[str, Column], options: ColumnOptions) -> list[str]:
    """Return the columns of the file in which a gap leaves its row out."""
    if options.complete_cases:
        return list(used)
    if not options.has_outcome:
        site_columns = [name for name in used if _is_site_column(name, options.site_column)]
        return site_columns + options.required_roles() + options.needed_for_the_score()
    if options.impute is not None:
        return [*options.required_roles(), *options.formulas().strata_columns()]
    return options.required_roles() + options.needed_for_the_score()


def _is_site_column(name: str, site_column: str | None) -> bool:
    return column_key(name) == column_key(site_column or "")


def _rows_with_values(table: Table, names: list[str]) -> np.ndarray:
    """Flag the rows that have a value in each of these columns."""
    has_gap = np.zeros(table.n_rows, bool)
    for name in names:
        column = table.column(name)
        if not column.complete:
            has_gap |= column.missing()
    return ~has_gap


def _check_survival_outcome(
    table: Table, options: ColumnOptions, is_complete: np.ndarray, is_chosen: np.ndarray
) -> None:
    """Check the times and the status, if the study has them."""
    if options.time is None:
        return
    chosen = table if is_chosen.all() else table.take(np.flatnonzero(is_chosen))
    check_rows_kept(chosen, options, is_complete[is_chosen])
    if options.time and options.label and not options.has_outcome:
        as_events(options.label, table.column(options.label), options)  # It refuses a status that it cannot read.


def _weightless_rows(table: Table, sheet: Sheet, is_complete: np.ndarray) -> np.ndarray:
    """Flag the complete rows that have a weight of 0, and tell the sheet if all of them do."""
    if sheet.options.weights is None:
        return np.zeros_like(is_complete)
    is_weightless = is_complete & (table.column(sheet.options.weights).values == 0)
    if is_complete.any() and is_weightless.sum() == is_complete.sum():
        sheet.note_no_row_is_left(InputError("no row has ⟦weights⟧ above 0."))
    return is_weightless


def _needed_in_every_row(table: Table, options: ColumnOptions) -> list[str]:
    """Return the columns that may have no gap, once the formula's variables have been computed."""
    if options.complete_cases:
        return list(table.columns)
    names = options.required_roles()
    score = options.formulas().score
    if score is not None and options.impute is None:
        names += score.variables
    if options.has_outcome and table.labels is None:  # A numeric outcome is among the columns.
        names.append(table.origin.label)
    return names


def _costly_gaps(
    columns: Mapping[str, Column], is_complete: np.ndarray, is_chosen: np.ndarray, sheet: Sheet
) -> list[Finding]:
    """Return findings on the columns that are most to blame, if most of the chosen rows are incomplete."""
    n_chosen = int(is_chosen.sum())
    n_complete = int(is_complete[is_chosen].sum())
    if 2 * n_complete >= n_chosen:
        return []
    n_gaps = {}
    for name, column in columns.items():
        is_gap = column.missing() & is_chosen
        if not sheet.are_few(is_gap):
            n_gaps[name] = int(is_gap.sum())
    worst = sorted(n_gaps, key=lambda name: n_gaps[name], reverse=True)[:_MAX_BLAMED_COLUMNS]
    # A column is blamed if it has over half as many gaps as the worst.
    blamed = [name for name in worst if 2 * n_gaps[name] > n_gaps[worst[0]]]
    remainder = f"{n_complete:,} of {n_chosen:,} rows are complete"
    return [Finding(name, "gaps", f"it lacks {n_gaps[name]:,} values, and {remainder}") for name in blamed]


def complete_rows(table: Table) -> np.ndarray:
    """Flag the rows that have a value in every column."""
    return ~np.logical_or.reduce([column.missing() for column in table.columns.values()])


def complete_cases(table: Table) -> Table:
    """Return the table without its incomplete rows, or refuse if no row would be left."""
    is_complete = complete_rows(table)
    if not is_complete.any():
        raise _none_complete(table)
    return _without(table, {"incomplete_rows": ~is_complete})


def _none_complete(table: Table) -> InputError:
    """Return the error that no row is complete, which names the column with the most gaps."""
    worst = max(table.columns, key=lambda name: table.columns[name].missing().sum())
    return InputError(
        f"no row is complete; column {quoted(worst)} lacks the most. In a fit, impute it with ⟦impute=20⟧, or leave it "
        "out with ⟦drop⟧ or from the ⟦formula⟧. Otherwise keep such rows with ⟦complete_cases=False⟧.",
        columns=[worst],
    )


def _without(table: Table, flags_by_reason: Mapping[str, np.ndarray], site_column: str | None = None) -> Table:
    """Remove the flagged rows, and count them in all and by site. A reason names a count of `Origin`."""
    kept = ~np.logical_or.reduce(list(flags_by_reason.values()))
    if kept.all():
        return table
    left_out = dict(table.left_out)
    sites = next((column for name, column in table.columns.items() if _is_site_column(name, site_column)), None)
    if sites is not None:
        for reason, flags in flags_by_reason.items():
            left_out[reason] = dict(Counter(left_out.get(reason, {})) + Counter(sites.take(flags).counts()))
    counts: dict[str, Any] = {
        reason: getattr(table.origin, reason) + int(flags.sum()) for reason, flags in flags_by_reason.items()
    }
    origin = replace(table.origin, **counts)
    return replace(table.take(np.flatnonzero(kept)), origin=origin, findings=table.findings, left_out=left_out)
