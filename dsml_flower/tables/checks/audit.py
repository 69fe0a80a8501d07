"""The audit of a file's values: what may be right, and would spoil the answer if it were not.

A finding is one such doubt, and becomes a warning. A gap is a missing value. `marks` are the file's decimal marks.
There is a `guard` if a site reads the file for somebody else's study. The limits are empirical.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import counted, listed, printable, quoted
from dsml_flower.tables.checks.copies import doubled_row
from dsml_flower.tables.checks.extremes import suspects
from dsml_flower.tables.checks.findings import MAX_VALUES_SHOWN, Finding
from dsml_flower.tables.checks.missing_codes import is_signed_scale, stray_code, written
from dsml_flower.tables.missing_spellings import USUAL_MISSING
from dsml_flower.tables.names import column_key, level_key, tidy
from dsml_flower.tables.options import ColumnOptions, Guard, split_scope
from dsml_flower.tables.patients.settings import PatientColumn
from dsml_flower.tables.read.sheet import Sheet
from dsml_flower.tables.read.total_row import find_summary_row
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
_MIN_GROUPED_SHARE = 0.8  # of a column's cells that look like `1,234`, for its thousands mark to be doubted
# What a column of patients who have several rows looks like.
_FEWEST_PATIENTS = 8
_FEWEST_PATIENTS_PER_SITE = 2
_FEWEST_VISITS = 1.05  # on average
_MAX_VISITS = 100  # on average
# What such a column looks like if only its values tell. A run is the consecutive rows of one number.
_FEWEST_NUMBERED_ROWS = 40
_NUMBERED_ROWS_JUDGED = 2000
_FEWEST_RUNS = 18
_LONGEST_RUN = 4  # times the median
_MAX_TOTALS_NAMED = 4  # columns, in the refusal of a row of totals


def audit(table: Table, sheet: Sheet, marks: Marks, guard: Guard | None, patient: PatientColumn) -> Table:
    """Return the table with its findings. A row that is beyond doubt the total of the others is refused."""
    options = sheet.options
    used = {name: sheet.cells[column_key(name)] for name in table.columns}
    findings = _with_totals(table, used, _column_findings(table, used, marks, options))
    if options.group is None and patient is None:
        findings += _repeated_identifiers(sheet, guard)
    elif options.group is None and isinstance(patient, str) and table.patients() < table.n_rows:
        has_random_effect = options.has_terms and options.holds_labels_of_groups(patient)
        if not has_random_effect:
            findings.append(_repeated_patients(patient, table, sheet))
    copy = doubled_row(table)
    if copy is not None:
        findings.append(Finding("", "copied", f"{_place(used, copy)} is one of the copies"))
    idle_settings = unmatched(sheet, used, by_site=True)
    if idle_settings:
        findings.append(Finding("", "idle", printable(", ".join(idle_settings))))
    codebooks = {name: sheet.codebook(name) for name in (*used, table.origin.label)}
    codebooks = {name: codebook for name, codebook in codebooks.items() if codebook}
    origin = replace(table.origin, unmatched=unmatched(sheet, used), codebooks=codebooks)
    return replace(table, findings=tuple(findings), origin=origin)


def _column_findings(table: Table, used: Mapping[str, Cells], marks: Marks, options: ColumnOptions) -> list[Finding]:
    """Return what is doubtful in each column by itself."""
    findings: list[Finding] = []
    signed = any(column.levels is None and is_signed_scale(column.values) for column in table.columns.values())
    for name, column in table.columns.items():
        if column.levels is None:
            odd = list(odd_values(used[name], column.values, options, column.ends))
            findings += odd or _stray(used[name], column.values, options, signed)
            findings += doubtful_marks(used[name], column, marks, options)
        elif not (options.lists("merge_levels", name) or options.lists("distinct_levels", name)):
            findings += _merged_codes(name, column)
    return findings


def odd_values(
    cells: Cells, values: np.ndarray, options: ColumnOptions, ends: Sequence[float] = ()
) -> Iterator[Finding]:
    """Yield a finding for each kind of suspect value in a numeric column."""
    for kind, odd in suspects(values, numbers_declared_real(cells.name, options), ends):
        yield Finding(cells.name, kind, cells_holding(cells, values, odd), tuple(map(written, odd[:MAX_VALUES_SHOWN])))


def odd_values_among(chosen: np.ndarray, cells: Cells, values: np.ndarray, options: ColumnOptions) -> list[Finding]:
    """Return the odd values in the `chosen` rows. They are judged against all rows, where a code stands out more."""
    findings = list(odd_values(cells, values, options)) or _stray(cells, values, options, is_signed_scale(values))
    return [finding for finding in findings if np.isin(values[chosen], list(map(float, finding.values))).any()]


def _stray(cells: Cells, values: np.ndarray, options: ColumnOptions, signed: bool) -> list[Finding]:
    """Find a stray code beside a yes or no. If some column is `signed`, from -1 to 1, a rare -1 is an answer too."""
    code = None if options.lists("distinct_levels", cells.name) else stray_code(values)
    if code is None or (signed and code == -1) or code in numbers_declared_real(cells.name, options):
        return []
    return [Finding(cells.name, "code", cells_holding(cells, values, [code]), (written(code),))]


def numbers_declared_real(column: str, options: ColumnOptions) -> list[float]:
    """Return the numbers that `not_missing` declares to be real values of a column."""
    parsed = (numbers.parse(value.replace(",", "."), ".") for value in options.real_in(column))
    return [number for number in parsed if number is not None]


def cells_holding(cells: Cells, values: np.ndarray, odd: list[float]) -> str:
    """Say which rows hold the `odd` values, for the file's owner."""
    rows = np.isin(values, odd)
    shown = ", ".join(map(written, odd[:MAX_VALUES_SHOWN]))
    if len(odd) > MAX_VALUES_SHOWN:
        shown += ", ..."
    if rows.sum() == 1:
        return f"{shown} on {cells.where(rows)}"
    return f"{shown} in {counted(int(rows.sum()), 'row')}, first on {cells.where(rows)}"


def doubtful_marks(cells: Cells, column: Column, marks: Marks, options: ColumnOptions) -> Iterator[Finding]:
    """Yield a finding if a comma or a point in the column's numbers may have been misread."""
    if cells.stored_as_numbers or marks.given or column.missing().all():
        return

    def example(cell: str) -> str:
        """Say how one cell was read."""
        rows = cells.text.values == cells.spellings.index(cell)
        return f"{quoted(cell)} on {cells.where(rows)} was read as {written(column.values[np.argmax(rows)])}"

    if cells.holds_lists:
        if not options.lists("numeric", cells.name):
            yield Finding(cells.name, "lists", example(next(cell for cell in cells.spellings if "," in cell)))
    elif marks.witnesses == 1 and not cells.marks_shown and not (marks.commas_separate and marks.shown == {"."}):
        # Just one other column shows the decimal mark, and on its word `1,234` was read as more than a thousand.
        grouping = "." if marks.shown == {","} else ","
        if cells.share(lambda cell: grouping in cell and _THREE_DECIMALS.fullmatch(cell)) > _MIN_GROUPED_SHARE:
            yield Finding(cells.name, "thousands", example(next(filter(_THREE_DECIMALS.fullmatch, cells.spellings))))


def _merged_codes(name: str, column: Column) -> Iterator[Finding]:
    """Find codes that differ only in trailing zeros: `250.1` and `250.10` are two diagnoses, unlike `1` and `1.0`."""
    spellings: dict[str, list[str]] = {}
    for level in column.levels or ():
        spellings.setdefault(level_key(level), []).append(level)
    if any("." in key and numbers.is_number(key) for key in spellings):
        for alike in spellings.values():
            if len(alike) > 1 and len({level.rstrip("0").rstrip(".") for level in alike}) == 1:
                yield Finding(name, "zeros", listed(alike))
                return


def _with_totals(table: Table, used: Mapping[str, Cells], findings: list[Finding]) -> list[Finding]:
    """Add a finding for a row that may be the total of the others, or refuse one that surely is."""
    odd = {finding.column: finding for finding in findings if finding.kind in ("code", "wild")}
    total = find_summary_row(table, list(odd))
    if total is None:
        return findings
    place = _place(used, total.row)
    if not total.certain:
        return [*findings, Finding(total.columns[0], "totals", place)]
    remedy = ""
    # If no other row has this row's label, declaring that label missing leaves out just this row.
    if table.labels is not None and np.sum(table.labels.values == table.labels.values[total.row]) == 1:
        label = (table.labels.levels or ())[table.labels.values[total.row]]
        remedy = f" This leaves it out: ⟦missing={printable(f'{table.origin.label}={label}')}⟧"
    raise InputError(
        f"one row holds the totals of the others in {listed(total.columns, _MAX_TOTALS_NAMED)}. Remove that row.",
        f"It is {place}.{remedy}",
        columns=total.columns[:_MAX_TOTALS_NAMED],
    )


def _place(used: Mapping[str, Cells], row: int) -> str:
    """Return where a row of the table is in the file, such as its line."""
    cells = next(iter(used.values()))
    return cells.place(int(cells.series.index[row]))


def _repeated_patients(column: str, table: Table, sheet: Sheet) -> Finding:
    """Return the finding that patients repeat. The rules count by them, but standard errors still need ⟦group⟧."""
    sizes = f"{counted(table.patients(), 'value')} in {counted(table.n_rows, 'row')}"
    if sheet.is_dropped_by_site(column):
        return Finding("", "visits", f"{quoted(column)} has {sizes}")
    return Finding(column, "visits", sizes)


def _repeated_identifiers(sheet: Sheet, guard: Guard | None) -> Iterator[Finding]:
    """Yield a finding for each column that seems to name patients who have several rows.

    Dropped columns count too: dropping a patient's number does not make the visits independent.
    """
    for key, cells in sheet.cells.items():
        if key in sheet.faults or not _may_name_patients(cells, sheet):
            continue
        try:
            values = cells.text.values
        except InputError:  # It holds lists, and was dropped or refused.
            continue
        n_sites = 1
        patient_numbers = values
        if sheet.site_cells is not None:  # Sites reuse each other's numbers.
            n_sites = len(sheet.site_cells.spellings)
            patient_numbers = values + sheet.site_cells.text.values.astype(np.int64) * len(values)
        _, rows_per_patient = np.unique(patient_numbers[values >= 0], return_counts=True)
        # A study's or a ward's code is shared by a site's patients, and so has few values in all or at each site.
        is_varied = (
            len(cells.spellings) >= _FEWEST_PATIENTS and len(rows_per_patient) >= _FEWEST_PATIENTS_PER_SITE * n_sites
        )
        if not (is_varied and _FEWEST_VISITS <= rows_per_patient.mean() <= _MAX_VISITS):
            continue
        sizes = f"{counted(len(rows_per_patient), 'value')} in {counted(int(rows_per_patient.sum()), 'row')}"
        if _name_stays_at_site(key, cells.name, sheet, guard):
            yield Finding("", "patient", f"{quoted(cells.name)} has {sizes}")
        else:
            yield Finding(cells.name, "patient", sizes)


def _may_name_patients(cells: Cells, sheet: Sheet) -> bool:
    """Return whether a column's name or values suggest a patient's number, and no setting says otherwise."""
    options = sheet.options
    is_declared = options.lists("numeric", cells.name) or options.lists("categorical", cells.name)
    if cells is sheet.site_cells or is_declared or _names_no_patient(cells.name, options):
        return False
    return bool(IDENTIFIER_NAME.search(cells.name) or _PATIENT_NAME.fullmatch(cells.name) or _numbers_visits(cells))


def _name_stays_at_site(key: str, name: str, sheet: Sheet, guard: Guard | None) -> bool:
    """Return whether the site itself drops the column, or the study's formula does not read it."""
    if guard is None:
        return False
    if key in map(column_key, guard.own_columns) and sheet.options.lists("drop", name):
        return True
    return bool(sheet.options.formula) and not sheet.is_read(name)


def _names_no_patient(name: str, options: ColumnOptions) -> bool:
    """Return whether a column is a category, by its name or by the study's use of it."""
    categories = [variable.source.value for variable in options.formulas().variables.values() if variable.categorical]
    as_category = column_key(name) in (column_key(str(column)) for column in (*categories, options.by or ""))
    return as_category or bool(CODE_NAME.search(name))


def _numbers_visits(cells: Cells) -> bool:
    """Return whether a column runs as 1, 1, 1, 2, 2, 3 does, whatever it is called."""
    if not cells.stored_as_numbers or len(cells.series) < _FEWEST_NUMBERED_ROWS:
        return False
    if str(cells.series.iloc[0]) not in ("1", "1.0"):
        return False
    steps = np.diff(cells.series.iloc[:_NUMBERED_ROWS_JUDGED].to_numpy(np.float64, na_value=np.nan))
    run_lengths = np.diff(np.flatnonzero(steps))
    if len(run_lengths) < _FEWEST_RUNS or not np.isin(steps, (0, 1)).all():
        return False
    return bool(run_lengths.max() <= _LONGEST_RUN * np.median(run_lengths))


def unmatched(sheet: Sheet, used: Mapping[str, Cells], *, by_site: bool = False) -> tuple[str, ...]:
    """Return the settings whose value is in no cell of the label or a `used` column.

    They are the study's settings or, with `by_site`, those that the site has made itself.
    """
    options = sheet.options
    columns = list(used.values())
    if sheet.label is not None:
        columns.append(sheet.label)
    if by_site:
        entries_by_setting = {"missing": options.site_missing}
        recodes = parse_recodes(options.site_recode)
    else:
        entries_by_setting = {"missing": options.missing, "not_missing": options.not_missing}
        recodes = parse_recodes(options.recode)
    settings = []
    for setting, entries in entries_by_setting.items():
        settings += [f"⟦{setting}={entry}⟧" for entry in entries if _matches_no_cell(entry, columns, sheet)]
    keys = {column_key(cells.name) for cells in columns}
    for recode in recodes:
        if recode not in sheet.matched and column_key(recode.column) in keys:
            settings.append(recode.setting)
    return tuple(settings)


def _matches_no_cell(entry: str, columns: list[Cells], sheet: Sheet) -> bool:
    """Return whether the value of a setting's entry, `VALUE` or `COL=VALUE`, is in none of the columns it is for."""
    scope, value = split_scope(entry)
    searched = [cells for cells in columns if not scope or column_key(cells.name) == column_key(scope)]
    if not searched or tidy(value) in USUAL_MISSING:
        return False
    return not any(_holds(cells, tidy(value), sheet.raw.swallowed) for cells in searched)


def _holds(cells: Cells, value: str, swallowed: frozenset[str]) -> bool:
    """Return whether a column holds a value, or may have held it before the reader `swallowed` it as a gap."""
    try:
        return cells.holds(value) or (value in swallowed and cells.stored_as_numbers and cells.series.hasnans)
    except InputError:  # the column is refused for that
        return True
