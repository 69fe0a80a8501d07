"""The audit of a file's values: what may be right, and would spoil the answer if it were not."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import counted, listed, printable, quoted
from dsml_flower.tables.checks.copies import doubled_row
from dsml_flower.tables.checks.extremes import is_signed_scale, stray_code, suspects, written
from dsml_flower.tables.checks.findings import Finding
from dsml_flower.tables.names import column_key, level_key, tidy
from dsml_flower.tables.options import USUAL_MISSING, ColumnOptions, Guard, split_scope
from dsml_flower.tables.patients.settings import PatientColumn
from dsml_flower.tables.read.sheet import Sheet
from dsml_flower.tables.read.total_row import summary_row
from dsml_flower.tables.table import Column, Table
from dsml_flower.tables.typing import numbers
from dsml_flower.tables.typing.columns import Cells, Marks
from dsml_flower.tables.typing.recodes import parse_recodes
from dsml_flower.tables.typing.screening import CODE_NAME, IDENTIFIER_NAME

_THREE_DECIMALS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_PATIENT_NAME = re.compile(
    r"(?:pt|person|subj|proband|child|individual|animal|household|family|member|respondent|customer)"
    r"[\W_]?(?:id|no|nr|num|number)?|(?:patient|participant|subject|person)[\W_]?(?:code|key|name|ref)",
    re.IGNORECASE,
)
_FEWEST_PATIENTS = 8
_MOST_VISITS = 100


def audit(table: Table, sheet: Sheet, marks: Marks, guard: Guard | None, patient: PatientColumn) -> Table:
    """The table with its findings. A row that is beyond doubt the total of the others is refused."""
    options, used = sheet.options, {name: sheet.cells[column_key(name)] for name in table.columns}
    findings: list[Finding] = []
    signed = any(column.levels is None and is_signed_scale(column.values) for column in table.columns.values())
    for name, column in table.columns.items():
        if column.levels is None:
            odd = list(odd_values(used[name], column.values, options, column.ends))
            findings += odd or _stray(used[name], column.values, options, signed)
            findings += doubtful_marks(used[name], column, marks, options)
        elif not any(options.lists(option, name) for option in ("merge_levels", "distinct_levels")):
            findings += _merged_codes(name, column)
    findings = _with_totals(table, used, findings)
    if options.group is None and patient is None:
        findings += _repeated_identifiers(sheet, guard)
    elif options.group is None and isinstance(patient, str) and table.patients() < table.rows:
        findings.append(_repeated_patients(patient, table, sheet))
    if (row := doubled_row(table)) is not None:
        findings.append(Finding("", "copied", f"{_place(used, row)} is one of the copies"))
    if idle := unmatched(sheet, used, own=True):
        findings.append(Finding("", "idle", printable(", ".join(idle))))
    codebooks = {name: book for name in (*used, table.origin.label) if (book := sheet.codebook(name))}
    origin = replace(table.origin, unmatched=unmatched(sheet, used), codebooks=codebooks)
    return replace(table, findings=tuple(findings), origin=origin)


def odd_values(
    cells: Cells, values: np.ndarray, options: ColumnOptions, ends: Sequence[float] = ()
) -> Iterator[Finding]:
    for kind, odd in suspects(values, real_numbers(cells.name, options), ends):
        yield Finding(cells.name, kind, cells_holding(cells, values, odd), tuple(map(written, odd[:6])))


def odd_values_among(chosen: np.ndarray, cells: Cells, values: np.ndarray, options: ColumnOptions) -> list[Finding]:
    """Those in the `chosen` rows. They are judged against all rows, where a code stands out more clearly."""
    findings = list(odd_values(cells, values, options)) or _stray(cells, values, options, is_signed_scale(values))
    return [one for one in findings if np.isin(values[chosen], list(map(float, one.values))).any()]


def _stray(cells: Cells, values: np.ndarray, options: ColumnOptions, signed: bool) -> list[Finding]:
    """If one of a table's questions is answered from -1 to 1, a rare -1 in another is an answer too."""
    code = None if options.lists("distinct_levels", cells.name) else stray_code(values)
    if code is None or (signed and code == -1) or code in real_numbers(cells.name, options):
        return []
    return [Finding(cells.name, "code", cells_holding(cells, values, [code]), (written(code),))]


def real_numbers(column: str, options: ColumnOptions) -> list[float]:
    parsed = (numbers.parse(value.replace(",", "."), ".") for value in options.real_in(column))
    return [number for number in parsed if number is not None]


def cells_holding(cells: Cells, values: np.ndarray, odd: list[float]) -> str:
    rows = np.isin(values, odd)
    shown = ", ".join(map(written, odd[:6])) + ", ..." * (len(odd) > 6)
    if rows.sum() == 1:
        return f"{shown} on {cells.where(rows)}"
    return f"{shown} in {counted(int(rows.sum()), 'row')}, first on {cells.where(rows)}"


def doubtful_marks(cells: Cells, column: Column, marks: Marks, options: ColumnOptions) -> Iterator[Finding]:
    if cells.stored_as_numbers or marks.given or column.missing().all():
        return

    def example(cell: str) -> str:
        rows = cells.text.values == cells.spellings.index(cell)
        return f"{quoted(cell)} on {cells.where(rows)} was read as {written(column.values[np.argmax(rows)])}"

    if cells.holds_lists:
        if not options.lists("numeric", cells.name):
            yield Finding(cells.name, "lists", example(next(cell for cell in cells.spellings if "," in cell)))
    elif marks.witnesses == 1 and not cells.marks_shown and not (marks.commas_separate and marks.shown == {"."}):
        grouping = "." if marks.shown == {","} else ","
        if cells.share(lambda cell: grouping in cell and _THREE_DECIMALS.fullmatch(cell)) > 0.8:
            yield Finding(cells.name, "thousands", example(next(filter(_THREE_DECIMALS.fullmatch, cells.spellings))))


def _merged_codes(name: str, column: Column) -> Iterator[Finding]:
    """`250.1` and `250.10` are two diagnoses, where `1` and `1.0` are one answer."""
    spellings: dict[str, list[str]] = {}
    for level in column.levels or ():
        spellings.setdefault(level_key(level), []).append(level)
    if any("." in key and numbers.is_number(key) for key in spellings):
        for alike in spellings.values():
            if len(alike) > 1 and len({level.rstrip("0").rstrip(".") for level in alike}) == 1:
                yield Finding(name, "zeros", listed(alike))
                return


def _with_totals(table: Table, used: Mapping[str, Cells], findings: list[Finding]) -> list[Finding]:
    odd = {one.column: one for one in findings if one.kind in ("code", "wild")}
    if (found := summary_row(table, list(odd))) is None:
        return findings
    place = _place(used, found.row)
    if not found.certain:
        return [*findings, Finding(found.columns[0], "totals", place)]
    remedy = ""
    if table.labels is not None and np.sum(table.labels.values == table.labels.values[found.row]) == 1:
        label = (table.labels.levels or ())[table.labels.values[found.row]]
        remedy = f" This leaves it out: ⟦missing={printable(f'{table.origin.label}={label}')}⟧"
    raise InputError(
        f"one row holds the totals of the others in {listed(found.columns, 4)}. Remove that row.",
        f"It is {place}.{remedy}",
    )


def _place(used: Mapping[str, Cells], row: int) -> str:
    cells = next(iter(used.values()))
    return cells.place(int(cells.series.index[row]))


def _repeated_patients(column: str, table: Table, sheet: Sheet) -> Finding:
    """The rules count by the site's patient column, but standard errors still need ⟦group⟧."""
    sizes = f"{counted(table.patients(), 'value')} in {counted(table.rows, 'row')}"
    if sheet.is_dropped_by_site(column):
        return Finding("", "visits", f"{quoted(column)} has {sizes}")
    return Finding(column, "visits", sizes)


def _repeated_identifiers(sheet: Sheet, guard: Guard | None) -> Iterator[Finding]:
    """Dropped columns count too: dropping a patient's number does not make the visits independent."""
    options, private = sheet.options, set(map(column_key, guard.own_columns if guard else ()))
    for key, cells in sheet.cells.items():
        if cells is sheet.site_cells or any(options.lists(option, cells.name) for option in ("numeric", "categorical")):
            continue
        if _names_no_patient(cells.name, options):
            continue
        named = IDENTIFIER_NAME.search(cells.name) or _PATIENT_NAME.fullmatch(cells.name)
        if key in sheet.faults or not (named or _numbers_visits(cells)):
            continue
        try:
            values = cells.text.values
        except InputError:  # it holds lists, and was dropped or refused
            continue
        sites = 0 if sheet.site_cells is None else sheet.site_cells.text.values.astype(np.int64)  # they reuse numbers
        rows = np.unique((values + sites * len(values))[values >= 0], return_counts=True)[1]
        site_count = 1 if sheet.site_cells is None else len(sheet.site_cells.spellings)
        # A study's or a ward's code is shared by a site's patients, and so has few values in all or at each site.
        varied = len(cells.spellings) >= _FEWEST_PATIENTS and len(rows) >= 2 * site_count
        if varied and 1.05 <= rows.mean() <= _MOST_VISITS:
            told = f"{counted(len(rows), 'value')} in {counted(int(rows.sum()), 'row')}"
            hidden = (key in private and options.lists("drop", cells.name)) or bool(
                guard and options.formula and not sheet.is_read(cells.name)
            )
            yield Finding(
                "" if hidden else cells.name, "patient", f"{quoted(cells.name)} has {told}" if hidden else told
            )


def _names_no_patient(name: str, options: ColumnOptions) -> bool:
    """By its name, or because the study takes it for a category."""
    categories = [one.source.value for one in options.formulas().variables.values() if one.categorical]
    as_category = column_key(name) in (column_key(str(column)) for column in (*categories, options.by or ""))
    return as_category or bool(CODE_NAME.search(name))


def _numbers_visits(cells: Cells) -> bool:
    """As in 1, 1, 1, 2, 2, 3, whatever the column is called."""
    if not cells.stored_as_numbers or len(cells.series) < 40 or str(cells.series.iloc[0]) not in ("1", "1.0"):
        return False
    steps = np.diff(cells.series.iloc[:2000].to_numpy(np.float64, na_value=np.nan))
    runs = np.diff(np.flatnonzero(steps))
    return bool(len(runs) >= 18 and np.isin(steps, (0, 1)).all() and runs.max() <= 4 * np.median(runs))


def unmatched(sheet: Sheet, used: Mapping[str, Cells], *, own: bool = False) -> tuple[str, ...]:
    """The study's settings, or the site's `own`, whose value is in no cell. No other column is searched."""
    options, columns = sheet.options, [*used.values(), *filter(None, [sheet.label])]

    def idle(entry: str) -> bool:
        scope, value = split_scope(entry)
        searched = [cells for cells in columns if not scope or column_key(cells.name) == column_key(scope)]
        if not searched or tidy(value) in USUAL_MISSING:
            return False
        return not any(_holds(cells, tidy(value), sheet.raw.swallowed) for cells in searched)

    entries = {"missing": options.missing, "not_missing": options.not_missing}
    entries = {"missing": options.site_missing} if own else entries
    keys = {column_key(cells.name) for cells in columns}
    recodes = [one for one in parse_recodes(options.site_recode if own else options.recode) if one not in sheet.matched]
    unmet = [f"⟦{name}={entry}⟧" for name, given in entries.items() for entry in given if idle(entry)]
    return *unmet, *(one.setting for one in recodes if column_key(one.column) in keys)


def _holds(cells: Cells, value: str, swallowed: frozenset[str]) -> bool:
    try:
        return cells.holds(value) or (value in swallowed and cells.stored_as_numbers and cells.series.hasnans)
    except InputError:  # the column is refused for that
        return True
