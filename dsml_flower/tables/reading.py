"""A source to a typed table, for training or for a model that already has its columns."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd

from dsml_flower.families import family_named
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed, nearest, quoted
from dsml_flower.tables.checks.audit import audit, unmatched
from dsml_flower.tables.checks.drift import departures
from dsml_flower.tables.checks.findings import Finding
from dsml_flower.tables.checks.study_settings import (
    findings_of_the_file,
    refuse_unfit_recodes,
    seldom_matched,
    without_places,
)
from dsml_flower.tables.checks.survival import check_follow_up
from dsml_flower.tables.checks.survival_status import as_events
from dsml_flower.tables.formula.parsing import Variable
from dsml_flower.tables.formula.variables import made_of
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import USUAL_MISSING, ColumnOptions, FileFormat, Guard
from dsml_flower.tables.outcome import plain_event
from dsml_flower.tables.patients.grouping import Patients, patients_in, without_patient_column
from dsml_flower.tables.patients.settings import PatientSettings
from dsml_flower.tables.patients.whole_file import blank_text_among_numbers, kinds_in_file
from dsml_flower.tables.read.sheet import Sheet, numbered
from dsml_flower.tables.rows.chosen_rows import ForASite, RowChoice
from dsml_flower.tables.rows.cohort_rows import as_of_a_cohort, find_cohort
from dsml_flower.tables.rows.selection import select
from dsml_flower.tables.rows.usable_rows import for_the_model
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Column, Origin, Table
from dsml_flower.tables.typing.columns import Cells, Marks, spelling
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
    """The table, and the problem of each column that could not be typed (it is then left empty).

    `within` are the positions in the file of the only rows to consider. The table then has its own rows' positions.
    """
    patient_settings = patient_settings or PatientSettings()
    options = without_patient_column(options, patient_settings)
    sheet = Sheet(
        source,
        options,
        file_format,
        as_text=_typing(options).categorical,
        guard=guard,
        for_training=not options.columns,
        may_be_emptied=for_a_site is not None,
    )
    if guard is not None:
        _require_own_columns(sheet, guard)
    labelled &= not options.describing
    read = sheet.admit(labelled)
    for setting, name in options.used_columns():
        sheet.find(name, setting)
    if not any(len(cells.series) for cells in sheet.cells.values()):
        raise InputError("the table has no rows. Export it again, or leave it out.")
    patients = patients_in(sheet, patient_settings)
    choice = None if for_a_site is None or for_a_site.are_few is None else _choice(sheet, patients, for_a_site.are_few)
    if options.cohort is not None:
        read_again = partial(_read_again, source, file_format, for_a_site)
        in_cohort, read = find_cohort(sheet, patients.identities, patient_settings, guard, read, read_again)
        _keep_only(in_cohort, sheet, choice)
    elif within is not None:
        _keep_only(within, sheet, choice)
    sheet.choice = choice
    try:
        table, problems = _typed(sheet, read, labelled, guard, patients, patient_settings, within is not None)
    except InputError as error:
        raise error if choice is None else without_places(error, options) from None
    return table, problems if choice is None else [without_places(problem, options) for problem in problems]


def _keep_only(positions: np.ndarray, sheet: Sheet, choice: RowChoice | None) -> None:
    """The rows of a few patients, or of none, would show in the columns' types. So the whole file is then typed."""
    if choice is not None and choice.are_few(positions):
        choice.pass_over(np.setdiff1d(sheet.positions, positions))
    else:
        sheet.keep_only(positions)


def _choice(sheet: Sheet, patients: Patients, are_few: Callable[[int], bool]) -> RowChoice:
    numbers = patients.numbers
    if numbers is None and sheet.options.group is not None:
        numbers = sheet.find(sheet.options.group, "⟦group⟧").text.values
    sites = None if sheet.site_cells is None else sheet.site_cells.text
    return RowChoice(len(sheet.positions), numbers, sites, are_few)


def _typed(
    sheet: Sheet,
    read: list[str],
    labelled: bool,
    guard: Guard | None,
    patients: Patients,
    patient_settings: PatientSettings,
    with_positions: bool,
) -> tuple[Table, list[InputError]]:
    options, typing, choice = sheet.options, _typing(sheet.options), sheet.choice
    unselected = dict(sheet.cells)
    if choice is not None:
        refuse_unfit_recodes(sheet, typing)
    selection = select(sheet)
    seldom = selection.seldom_matched
    if choice is not None:
        seldom += seldom_matched(sheet, choice, unselected.values())
        blank_text_among_numbers(sheet, choice, typing)
    if options.time is not None:
        check_follow_up(sheet.of_chosen_rows(), unselected)
    labels, origin = _take_outcome(sheet) if labelled else (None, Origin(form=sheet.raw.form))
    groups = sheet.take_groups()
    features = {key: cells for key, cells in sheet.cells.items() if _is_typed(cells, sheet)}
    if sheet.raw.positional and not sheet.raw.in_memory:  # separators at the end of each line make no columns
        for key in takewhile(lambda key: key in features and not features[key].spellings, reversed(sheet.raw.names)):
            del features[key]
    marks = sheet.marks(cells for cells in features.values() if not typing.lists("categorical", cells.name))
    columns, problems = {}, []
    for key, cells in features.items():
        try:
            if key in sheet.faults:
                raise sheet.faults[key]
            column = type_feature(cells, typing, marks, named=not sheet.raw.positional)
            columns[cells.name] = by_declared_codes(column, cells, options)
        except InputError as problem:
            problems.append(problem)
            columns[cells.name] = Column(np.full(len(cells.series), np.nan))
    if not columns:
        raise InputError("the table has no column but its label. Check ⟦drop⟧ and ⟦separator⟧.")
    absent = tuple(name for name in options.named_columns() if column_key(name) not in sheet.keys)
    counts: dict[str, Any] = sheet.rows_left_out
    origin = replace(origin, absent_columns=absent, group=options.group, condition=selection.columns, **counts)
    declared = _declared_levels([*features.values(), *filter(None, [sheet.label])])
    origin = replace(origin, declared_levels=declared, recodes_by_label=sheet.recodes_by_label, seldom_matched=seldom)
    table = Table(len(next(iter(columns.values())).values), columns, labels, origin, groups, left_out=sheet.left_out)
    table = replace(patients.added_to(table, sheet.positions), positions=sheet.positions if with_positions else None)
    try:
        table = audit(table, sheet, marks, guard, patient_settings.column)
        table = replace(table, findings=_each_once([*patients.findings, *selection.findings, *table.findings]))
        if choice is not None:
            origin = replace(table.origin, kinds_in_file=kinds_in_file(table, options))
            table = replace(table, origin=origin, findings=findings_of_the_file(table.findings, sheet))
        if not problems:
            analysed = for_the_model(table, sheet, marks)
            table = analysed if options.cohort is None else as_of_a_cohort(table, analysed, options)
            if choice is not None and options.where is not None and _has_one_row_each(table, choice):
                table = replace(table, findings=tuple(found for found in table.findings if found.kind != "visits"))
    except InputError as problem:
        problems.append(problem)
    if options.used_columns() or not options.has_classes or options.cohort is not None:
        idle = table.origin.unmatched + selection.unmatched
        table = replace(table, origin=replace(table.origin, read=tuple(read), unmatched=idle))
    return replace(table, origin=replace(table.origin, emptied=sheet.emptied)), problems


def _has_one_row_each(table: Table, choice: RowChoice) -> bool:
    """But for a few patients, who must look like none. If the others are few as well, it is left in doubt."""
    if table.patient_numbers is None:
        return False
    rows_of_each = np.bincount(table.patient_numbers)
    with_one, with_several = int(np.sum(rows_of_each == 1)), int(np.sum(rows_of_each > 1))
    return choice.are_few_patients(with_several) and not choice.are_few_patients(with_one)


def _read_again(
    source: Any,
    file_format: FileFormat,
    for_a_site: ForASite | None,
    options: ColumnOptions,
    guard: Guard | None,
    settings: PatientSettings,
    within: np.ndarray,
) -> Table:
    table, problems = inspect_table(
        source, options, file_format, guard=guard, patient_settings=settings, within=within, for_a_site=for_a_site
    )
    if problems:
        raise InputError.joined(problems)
    return table


def _declared_levels(columns: Iterable[Cells]) -> dict[str, dict[str, str | None]]:
    return {
        cells.name: {level: cells.codes.get(level) for level in cells.declared_order}
        for cells in columns
        if cells.declared_order
    }


def _each_once(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """A column of the condition is looked at before the rows are chosen, and after."""
    first: dict[Finding, Finding] = {}
    for finding in findings:
        first.setdefault(finding.public() if finding.column else finding, finding)
    return tuple(first.values())


def _typing(options: ColumnOptions) -> ColumnOptions:
    """With the type that a column's use implies."""
    variables = options.variables()
    categorical = [name for name, one in variables.items() if one.categorical and name == one.source.value]
    categorical += filter(
        None, [options.by, options.label if options.describing and (options.time or options.positive) else None]
    )
    categorical += parse_levels(options.levels)
    numeric = list(options.roles().values())
    if family_named(options.family).outcome_is_number:
        numeric.append(options.label or "label")
    for name in filter(options.is_categorical, numeric):
        raise InputError(f"{quoted(name)} must be a number here, so it cannot be ⟦categorical⟧ or have ⟦levels⟧.")
    return replace(options, categorical=(*options.categorical, *categorical), numeric=(*options.numeric, *numeric))


def _is_typed(cells: Cells, sheet: Sheet) -> bool:
    """A column that only a computed term or the condition needs is typed if it is plain numbers, for the audit."""
    options = sheet.options
    if options.is_variable(cells.name) or (sheet.label is not None and cells.name == sheet.label.name):
        return True
    if column_key(cells.name) in map(column_key, options.formulas().columns()):
        return True
    return sheet.is_read(cells.name) and cells.stored_as_numbers and not looks_unfit(cells)


def _take_outcome(sheet: Sheet) -> tuple[Column | None, Origin]:
    options = sheet.options
    if options.has_classes:
        typing = _typing(options) if options.levels else options
        labels, origin = sheet.take_labels(
            lambda cells, marks: by_declared_codes(type_label(cells, typing, marks), cells, options)
        )
        if not options.has_status:
            return labels, origin
        events = as_events(origin.label, labels, options)
        spellings = {} if options.positive else {str(plain_event(value)): value for value in sorted(labels.counts())}
        return events, replace(origin, status_spellings=spellings)

    def typed(cells: Cells, marks: Marks) -> Column:
        try:
            return cells.as_numbers(marks)
        except InputError as error:
            raise error.at(f"the outcome of ⟦family={options.family}⟧ must be a number") from None

    origin, outcome = sheet.take_labels(typed)[1], options.formulas().outcome
    computed = outcome is not None and options.variables()[outcome].source.op != "column"
    return None, replace(origin, label=str(outcome)) if computed else origin


def _require_own_columns(sheet: Sheet, guard: Guard) -> None:
    """A misspelt `drop` would let the real column leave."""
    if absent := [name for name in guard.own_columns if column_key(name) not in sheet.keys]:
        raise InputError(
            "its site.toml names a column that its file lacks. Its operator should correct that setting.",
            f"There is no {listed(absent)}.{nearest(absent[0], sheet.raw.names)}",
        )


def read_like(
    source: Any, schema: Schema, file_format: FileFormat, *, labelled: bool = False, keep: tuple[str, ...] = ()
) -> tuple[Table, dict[str, list[str]]]:
    """Read the columns that `schema` needs, as the types that it gave them, and the `keep` columns as text."""
    schema = schema.for_prediction()
    features, needed = schema.design.features, schema.design.columns
    categories = [feature.name for feature in features if feature.levels is not None]
    numbering = partial(_names_by_position, schema)
    # New rows need none of the columns that only the training did, and a test file only those of the condition.
    options = replace(keeping_levels(schema), formula=None, against=None, time=None, exposure=None, weights=None)
    options = options if labelled else replace(options, where=None)
    sheet = Sheet(source, options, file_format, expected=needed, as_text=[*categories, *keep], numbering=numbering)
    if lacking := [name for name in needed if column_key(name) not in sheet.cells]:
        raise InputError(f"the model needs {listed(lacking, 30)}, which the table lacks. Add or rename these columns.")
    if sheet.raw.positional and not labelled:
        _refuse_shifted(sheet, schema)
    shown = {name: sheet.as_written[column_key(sheet.find(name, "⟦keep⟧").name)] for name in keep}
    selection = select(sheet)

    def as_levels(cells: Cells, marks: Marks) -> Column:
        return by_declared_codes(cells.as_levels(marks), cells, options)

    labels, origin = sheet.take_labels(as_levels) if labelled else (None, Origin(form=sheet.raw.form))
    wanted = {name: sheet.find(name, "the model") for name in needed}
    marks = sheet.marks(cells for name, cells in wanted.items() if name not in categories)
    columns, problems = {}, []
    for feature in features:
        try:
            if feature.source is not None:
                variable = Variable(feature.source, feature.levels is not None)
                columns[feature.name] = made_of(feature.name, variable, sheet.cells, marks)
            elif feature.levels is None:
                columns[feature.name] = wanted[feature.name].as_numbers(marks)
            else:
                columns[feature.name] = as_levels(wanted[feature.name], marks)
        except InputError as problem:
            problems.append(problem)
    if problems:
        raise InputError.joined(problems)
    rows = wanted[needed[0]].series.index
    kept = {name: list(map(_as_written, series.loc[rows])) for name, series in shown.items()}
    idle = unmatched(sheet, wanted) + unmatched(sheet, wanted, own=True)
    counts: dict[str, Any] = sheet.rows_left_out
    origin = replace(origin, positional=False, unmatched=idle, by_site=sheet.site_cells is not None, **counts)
    table = Table(len(rows), columns, labels, replace(origin, condition=selection.columns))
    places = {one.name: sheet.find(one.columns[0], "the model") for one in features}
    return replace(table, findings=departures(schema, table, places, marks)), kept


def keeping_levels(schema: Schema) -> ColumnOptions:
    """A spelling that was a level when the model was trained stays one, though a later release takes it for missing."""
    levels = {feature.name: feature.levels or () for feature in schema.design.features} | {
        schema.outcome.column: schema.outcome.names
    }
    real = [f"{name}={level}" for name, own in levels.items() for level in USUAL_MISSING.intersection(own)]
    return replace(schema.model_options(), not_missing=(*schema.options.not_missing, *real))


def _as_written(cell: Any) -> str:
    return cell if isinstance(cell, str) else "" if pd.isna(cell) is True else spelling(cell)


def _names_by_position(schema: Schema, count: int) -> list[str]:
    """Columns without names are the model's own, or those of the training files with or without the label."""
    if count == len(schema.design.order):
        return list(schema.design.order)
    known = {*schema.design.order, *schema.options.drop, *[schema.outcome.column] * schema.outcome.column.isdecimal()}
    known |= set(filter(None, [schema.options.group]))
    if known == set(numbered(len(known))):
        if count == len(known) or (count > len(known) and schema.outcome.column == str(len(known))):
            return numbered(count)
        if count == len(known) - 1 and schema.outcome.column in known:
            return [name for name in numbered(len(known)) if name != schema.outcome.column]
    if not schema.design.order:
        raise InputError("the sites ordered their columns differently, so the model needs a table with column names.")
    raise InputError(f"the table has {count} columns without names, but the model takes {len(schema.design.order)}.")


def _refuse_shifted(sheet: Sheet, schema: Schema) -> None:
    """A separator at the end of each line makes a file without the label as wide as one with it."""
    names = sheet.raw.names
    if schema.outcome.column in names[:-1] and sheet.raw.last_is_blank:
        raise InputError(
            "the last column is empty, so it is unclear whether the file holds the label. Remove the separator at "
            "the end of each line, or write NA after it."
        )
