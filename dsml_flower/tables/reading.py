"""A source to a typed table, for a study.

The source is first read into a `Sheet` of untyped columns. Then its rows are chosen, the outcome is taken out, and the
other columns are typed and audited. There is a `guard` if a site reads the file for somebody else's study, and a
`choice` if a policy applies: rows are then only marked as left out until the end, so that no error depends on them.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dsml_flower.families import family_named
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed, nearest, quoted
from dsml_flower.tables.checks.audit import audit
from dsml_flower.tables.checks.findings import Finding
from dsml_flower.tables.checks.site_word import require_plain_meaning_of_site
from dsml_flower.tables.checks.study_settings import (
    findings_of_the_file,
    refuse_unfit_recodes,
    seldom_matched,
    without_places,
)
from dsml_flower.tables.checks.survival import check_entries, check_follow_up
from dsml_flower.tables.checks.survival_entries import with_findings_on_entries
from dsml_flower.tables.checks.survival_status import as_events
from dsml_flower.tables.file_format import FileFormat
from dsml_flower.tables.names import column_key, plain_event
from dsml_flower.tables.options import ColumnOptions, Guard
from dsml_flower.tables.patients.grouping import (
    Patients,
    patients_in,
    take_groups,
    take_random_groups,
    without_patient_column,
)
from dsml_flower.tables.patients.settings import PatientSettings
from dsml_flower.tables.patients.whole_file import blank_text_among_numbers, gaps_in_file, kinds_in_file
from dsml_flower.tables.private.reading import inspect_privately, read_privately
from dsml_flower.tables.read.label_column import take_labels
from dsml_flower.tables.read.sheet import Sheet
from dsml_flower.tables.rows.chosen_rows import ForASite, RowChoice
from dsml_flower.tables.rows.cohort_rows import find_cohort, mark_as_cohort
from dsml_flower.tables.rows.selection import Selection, select
from dsml_flower.tables.rows.usable_rows import keep_usable_rows
from dsml_flower.tables.table import Column, Origin, Table
from dsml_flower.tables.typing.columns import Cells, Marks
from dsml_flower.tables.typing.declared_levels import parse_levels
from dsml_flower.tables.typing.level_order import by_declared_codes
from dsml_flower.tables.typing.screening import looks_unfit, type_feature, type_label


def read_table(
    source: Any,
    options: ColumnOptions,
    file_format: FileFormat | None = None,
    guard: Guard | None = None,
    patient_settings: PatientSettings | None = None,
    for_a_site: ForASite | None = None,
) -> Table:
    """Return a source's typed table, or raise the problems of all its columns as one error."""
    if _is_private(options, guard):
        return read_privately(source, options, file_format, guard, patient_settings)
    table, problems = inspect_table(
        source,
        options,
        file_format or FileFormat(),
        guard=guard,
        patient_settings=patient_settings,
        for_a_site=for_a_site,
    )
    if problems:
        raise InputError.joined(problems)
    return table


def inspect_table(
    source: Any,
    options: ColumnOptions,
    file_format: FileFormat,
    *,
    labelled: bool = True,
    guard: Guard | None = None,
    patient_settings: PatientSettings | None = None,
    within: np.ndarray | None = None,
    for_a_site: ForASite | None = None,
) -> tuple[Table, list[InputError]]:
    """Return the table, and the problem of each column that could not be typed (it is then left empty).

    `within` are the positions in the file of the only rows to consider. The table then has its own rows' positions.
    """
    if _is_private(options, guard):
        return inspect_privately(source, options, file_format, guard, patient_settings), []
    patient_settings = patient_settings or PatientSettings()
    options = without_patient_column(options, patient_settings)
    sheet = Sheet(
        source,
        options,
        file_format,
        as_text=_with_implied_types(options).categorical,
        guard=guard,
        for_training=not options.applies_saved_model,
        may_be_emptied=for_a_site is not None,
    )
    if guard is not None:
        _require_own_columns(sheet, guard)
    labelled = labelled and options.has_outcome
    columns_read = sheet.admit(labelled)
    for setting, name in options.used_columns():
        sheet.find(name, setting)
    if not any(len(cells.series) for cells in sheet.cells.values()):
        raise InputError("the table has no rows. Export it again, or leave it out.")
    require_plain_meaning_of_site(sheet)
    patients = patients_in(sheet, patient_settings)
    choice = None
    if for_a_site is not None and for_a_site.are_few is not None:
        choice = _row_choice(sheet, patients, for_a_site.are_few)
    if options.cohort is not None:
        read_again = partial(_read_again, source, file_format, for_a_site)
        in_cohort, columns_read = find_cohort(
            sheet, patients.identities, patient_settings, guard, columns_read, read_again
        )
        _keep_only(in_cohort, sheet, choice)
    elif within is not None:
        _keep_only(within, sheet, choice)
    sheet.choice = choice
    try:
        table, problems = _typed(sheet, columns_read, labelled, guard, patients, patient_settings, within is not None)
    except InputError as error:
        raise error if choice is None else without_places(error, options) from None
    if choice is not None:
        problems = [without_places(problem, options) for problem in problems]
    return table, problems


def _is_private(options: ColumnOptions, guard: Guard | None) -> bool:
    """Return whether to read cell by cell. A user's own test file is read as usual, though its model is private."""
    return options.epsilon is not None and (guard is not None or not options.applies_saved_model)


def _keep_only(positions: np.ndarray, sheet: Sheet, choice: RowChoice | None) -> None:
    """Keep these rows. If they are of a few patients or none, type the whole file, lest the types show them."""
    if choice is not None and choice.are_few(positions):
        choice.pass_over(np.setdiff1d(sheet.positions, positions))
    else:
        sheet.keep_only(positions)


def _row_choice(sheet: Sheet, patients: Patients, are_few: Callable[[int], bool]) -> RowChoice:
    """Return what tells, under a policy, whether some of the file's rows are those of only a few patients."""
    numbers = patients.numbers
    if numbers is None and sheet.options.group is not None:
        numbers = sheet.find(sheet.options.group, "⟦group⟧").text.values
    sites = None if sheet.site_cells is None else sheet.site_cells.text
    return RowChoice(len(sheet.positions), numbers, sites, are_few)


def _typed(
    sheet: Sheet,
    columns_read: list[str],
    labelled: bool,
    guard: Guard | None,
    patients: Patients,
    patient_settings: PatientSettings,
    with_positions: bool,
) -> tuple[Table, list[InputError]]:
    """Choose the sheet's rows, type its columns and audit them. Return the table, and the problems of its columns."""
    options = sheet.options
    typing = _with_implied_types(options)
    selection, seldom = _select_rows(sheet, typing)
    of_entries = check_entries(sheet)
    labels = None
    origin = Origin(form=sheet.raw.form)
    if labelled:
        labels, origin = _take_outcome(sheet)
    random_groups = take_random_groups(sheet)
    groups = take_groups(sheet)
    features = _feature_cells(sheet)
    marks = sheet.marks(cells for cells in features.values() if not typing.lists("categorical", cells.name))
    columns, problems = _type_features(features, sheet, typing, marks)

    rows_left_out: dict[str, Any] = sheet.rows_left_out
    absent = [name for name in options.named_columns() if column_key(name) not in sheet.keys]
    origin = replace(
        origin,
        absent_columns=tuple(dict.fromkeys([*absent, *sheet.lacking])),
        group=options.group,
        condition=selection.columns,
        declared_levels=_declared_levels([*features.values(), sheet.label]),
        recodes_by_label=sheet.recodes_by_label,
        seldom_matched=seldom,
        has_episodes=any(finding.kind == "episodes" for finding in of_entries),
        **rows_left_out,
    )
    n_rows = len(next(iter(columns.values())).values)
    table = Table(n_rows, columns, labels, origin, groups, left_out=sheet.left_out, random_groups=random_groups)
    table = patients.added_to(table, sheet.positions)
    table = replace(table, positions=sheet.positions if with_positions else None)

    try:
        table = audit(table, sheet, marks, guard, patient_settings.column)
        table = replace(table, findings=_each_once([*patients.findings, *selection.findings, *table.findings]))
        table = replace(table, findings=with_findings_on_entries(table.findings, of_entries, options.entry))
        if sheet.choice is not None:
            origin = replace(table.origin, kinds_in_file=kinds_in_file(table, options))
            table = replace(table, origin=origin, findings=findings_of_the_file(table.findings, sheet))
            table = replace(table, gaps_in_file=gaps_in_file(table, options))
        if not problems:
            table = _analysed_rows(table, sheet, marks)
    except InputError as problem:
        problems.append(problem)

    origin = replace(table.origin, emptied=sheet.emptied)
    if options.used_columns() or not options.has_classes or options.cohort is not None:
        origin = replace(origin, read=tuple(columns_read), unmatched=origin.unmatched + selection.unmatched)
    return replace(table, origin=origin), problems


def _select_rows(sheet: Sheet, typing: ColumnOptions) -> tuple[Selection, tuple[str, ...]]:
    """Apply the study's condition. Return its result, and the settings that match only a few patients."""
    unselected = dict(sheet.cells)
    choice = sheet.choice
    if choice is not None:
        refuse_unfit_recodes(sheet, typing)
    selection = select(sheet)
    seldom = selection.seldom_matched
    if choice is not None:
        seldom += seldom_matched(sheet, choice, unselected.values())
        blank_text_among_numbers(sheet, choice, typing)
    if sheet.options.time is not None:
        check_follow_up(sheet.of_chosen_rows(), unselected)
    return selection, seldom


def _feature_cells(sheet: Sheet) -> dict[str, Cells]:
    """Return the cells of the columns that are to be typed, by key."""
    features = {key: cells for key, cells in sheet.cells.items() if _is_typed(cells, sheet)}
    if sheet.raw.positional and not sheet.raw.in_memory:
        for key in reversed(sheet.raw.names):  # Separators at the end of each line make no columns.
            if key not in features or features[key].spellings:
                break
            del features[key]
    return features


def _type_features(
    features: dict[str, Cells], sheet: Sheet, typing: ColumnOptions, marks: Marks
) -> tuple[dict[str, Column], list[InputError]]:
    """Return the typed columns, and the problem of each that could not be typed and is left empty."""
    columns = {}
    problems = []
    for key, cells in features.items():
        try:
            if key in sheet.faults:
                raise sheet.faults[key]
            column = type_feature(cells, typing, marks, named=not sheet.raw.positional)
            columns[cells.name] = by_declared_codes(column, cells, sheet.options)
        except InputError as problem:
            problem.columns = (cells.name,)
            problems.append(problem)
            columns[cells.name] = Column(np.full(len(cells.series), np.nan))
    if not columns:
        raise InputError("the table has no column but its label. Check ⟦drop⟧ and ⟦separator⟧.")
    return columns, problems


def _analysed_rows(table: Table, sheet: Sheet, marks: Marks) -> Table:
    """Return the table with the variables and the rows that the study analyses."""
    options = sheet.options
    analysed = keep_usable_rows(table, sheet, marks)
    if options.cohort is not None:
        analysed = mark_as_cohort(table, analysed, options)
    if sheet.choice is not None and options.where is not None and _has_one_row_each(analysed, sheet.choice):
        findings = tuple(finding for finding in analysed.findings if finding.kind != "visits")
        return replace(analysed, findings=findings)
    return analysed


def _has_one_row_each(table: Table, choice: RowChoice) -> bool:
    """Return whether each patient has one row, but for a few, who must look like none.

    If the patients with one row are few as well, it is left in doubt, and the answer is no.
    """
    if table.patient_numbers is None:
        return False
    rows_per_patient = np.bincount(table.patient_numbers)
    n_with_one = int(np.sum(rows_per_patient == 1))
    n_with_several = int(np.sum(rows_per_patient > 1))
    return choice.are_few_patients(n_with_several) and not choice.are_few_patients(n_with_one)


def _read_again(
    source: Any,
    file_format: FileFormat,
    for_a_site: ForASite | None,
    options: ColumnOptions,
    guard: Guard | None,
    settings: PatientSettings,
    within: np.ndarray,
) -> Table:
    """Read the rows `within` the same source by an earlier study's options, to find its cohort."""
    table, problems = inspect_table(
        source, options, file_format, guard=guard, patient_settings=settings, within=within, for_a_site=for_a_site
    )
    if problems:
        raise InputError.joined(problems)
    return table


def _declared_levels(columns: Iterable[Cells | None]) -> dict[str, dict[str, str | None]]:
    """Return, for each column whose file orders its levels, those levels and their codes."""
    return {
        cells.name: {level: cells.codes.get(level) for level in cells.declared_order}
        for cells in columns
        if cells is not None and cells.declared_order
    }


def _each_once(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Drop repeated findings: a column of the condition is audited before the rows are chosen, and after."""
    first: dict[Finding, Finding] = {}
    for finding in findings:
        first.setdefault(finding.public() if finding.column else finding, finding)
    return tuple(first.values())


def _with_implied_types(options: ColumnOptions) -> ColumnOptions:
    """Return the options with each column listed as categorical or numeric where its use implies that."""
    categorical = list(options.categorical)
    for name, variable in options.variables().items():
        if variable.categorical and name == variable.source.value:
            categorical.append(name)
    if options.by:
        categorical.append(options.by)
    label = options.label_among_columns()
    if label and (options.time or options.positive):
        categorical.append(label)
    categorical += parse_levels(options.levels)

    numeric = list(options.roles().values())
    if family_named(options.family).outcome_is_number:
        numeric.append(options.label or "label")
    for name in numeric:
        if options.is_categorical(name):
            raise InputError(f"{quoted(name)} must be a number here, so it cannot be ⟦categorical⟧ or have ⟦levels⟧.")
    return replace(options, categorical=tuple(categorical), numeric=(*options.numeric, *numeric))


def _is_typed(cells: Cells, sheet: Sheet) -> bool:
    """Return whether to type a column. One that only the condition needs is typed, for the audit, if numeric."""
    options = sheet.options
    if options.is_variable(cells.name) or (sheet.label is not None and cells.name == sheet.label.name):
        return True
    if column_key(cells.name) in map(column_key, options.formulas().columns()):
        return True
    return sheet.is_read(cells.name) and cells.stored_as_numbers and not looks_unfit(cells)


def _take_outcome(sheet: Sheet) -> tuple[Column | None, Origin]:
    """Return the classes, or None for a numeric outcome, which stays among the columns; and how it was read."""
    if sheet.options.has_classes:
        return _take_classes(sheet)
    return None, _take_numeric_outcome(sheet)


def _take_classes(sheet: Sheet) -> tuple[Column, Origin]:
    options = sheet.options
    typing = _with_implied_types(options) if options.levels else options

    def as_classes(cells: Cells, marks: Marks) -> Column:
        return by_declared_codes(type_label(cells, typing, marks), cells, options)

    labels, origin = take_labels(sheet, as_classes)
    if not options.has_status:
        return labels, origin
    events = as_events(origin.label, labels, options)
    if options.merges_labels:
        return events, origin
    spellings = {str(plain_event(value)): value for value in sorted(labels.counts())}
    return events, replace(origin, status_spellings=spellings)


def _take_numeric_outcome(sheet: Sheet) -> Origin:
    options = sheet.options

    def as_numbers(cells: Cells, marks: Marks) -> Column:
        try:
            return cells.as_numbers(marks)
        except InputError as error:
            raise error.at(f"the outcome of ⟦family={options.family}⟧ must be a number") from None

    _, origin = take_labels(sheet, as_numbers)
    outcome = options.formulas().outcome
    if outcome is not None and options.variables()[outcome].source.op != "column":
        return replace(origin, label=outcome)  # It is computed, as in log(cost).
    return origin


def _require_own_columns(sheet: Sheet, guard: Guard) -> None:
    """Refuse a file that lacks a column of the site's settings: a misspelt `drop` would let the real one leave."""
    absent = [name for name in guard.own_columns if column_key(name) not in sheet.keys]
    if absent:
        raise InputError(
            "its site.toml names a column that its file lacks. Its operator should correct that setting.",
            f"There is no {listed(absent)}.{nearest(absent[0], sheet.raw.names)}",
        )
