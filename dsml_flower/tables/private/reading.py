"""A source to a typed table, for a private study.

Each row's values, and whether it is kept, follow from that row, the settings and the header. So a patient's rows change
no other row. Every error here is one of the settings or of the header.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from dsml_flower.support.errors import InputError
from dsml_flower.support.log import log, site_log
from dsml_flower.support.text import listed, nearest, quoted
from dsml_flower.tables.feature import OTHER_LEVEL
from dsml_flower.tables.file_format import FileFormat
from dsml_flower.tables.formula.computing import computed
from dsml_flower.tables.formula.source import require_clear_condition
from dsml_flower.tables.formula.structure import Variable
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions, Guard
from dsml_flower.tables.patients.settings import PatientSettings
from dsml_flower.tables.private.cells import GAP, UNLISTED
from dsml_flower.tables.private.columns import Columns
from dsml_flower.tables.private.condition import gaps_in, meeting_the_condition
from dsml_flower.tables.private.doubts import doubts_on_cells, doubts_on_patients, doubts_on_rows
from dsml_flower.tables.private.formats import naming_of
from dsml_flower.tables.private.patients import number_patients, patient_column, require_whole_patients
from dsml_flower.tables.private.schema import public_feature, require_readable
from dsml_flower.tables.private.variables import outcome_name, variables_of
from dsml_flower.tables.table import Column, Origin, Table

_CAPTION = re.compile(r"(?:grand |sub)?(?:totals?|totale|sum|summe|gesamt):?", re.IGNORECASE)
_UNNAMED_COLUMN = re.compile(r"column [0-9]+")  # as `drop` calls it. No such column is read here.
_THE_REST = "(the rest)"  # stands for every value of the label that --positive does not list


def read_privately(
    source: Any,
    options: ColumnOptions,
    file_format: FileFormat | None = None,
    guard: Guard | None = None,
    patient_settings: PatientSettings | None = None,
) -> Table:
    """Return the table of `inspect_privately`, and tell its owner of its doubts in a log that stays with them."""
    table = inspect_privately(source, options, file_format or FileFormat(), guard, patient_settings)
    place = "" if options.site is None else f"The table of {quoted(options.site)}: "
    owners_log = log if guard is None else site_log  # Whoever simulates a study holds its tables.
    for doubt in table.doubts:
        owners_log.warning("%s%s", place, doubt)
    return table


def inspect_privately(
    source: Any,
    options: ColumnOptions,
    file_format: FileFormat,
    guard: Guard | None,
    patient_settings: PatientSettings | None,
) -> Table:
    """Return the rows that the study uses, with each variable that has its bounds or levels."""
    patient_settings = patient_settings or PatientSettings()
    if guard is not None:
        options = replace(options, site_column=None)  # A real site has no such column, and might not allow it.
    require_readable(options)
    if options.where is not None:
        require_clear_condition(options.where)
    columns = Columns(source, options, file_format, naming_of(options, guard, patient_settings.name))
    patient = patient_column(columns.names, options, patient_settings)
    _require_own_columns(columns, patient, options, guard)
    if guard is not None:
        require_whole_patients(columns.names, options, patient_settings)
    offered = [name for name in columns.names if column_key(name) != column_key(patient or "")]
    if guard is not None:
        offered = [name for name in offered if column_key(name) not in map(column_key, guard.dropped)]
    variables = variables_of(options, offered)
    variables = {name: variable for name, variable in variables.items() if _is_stated(variable, options)}
    names_read = _names_read(columns, variables, patient, options)
    if guard is not None:
        guard.admit(names_read)

    typed = {name: _typed(name, variable, columns, options) for name, variable in variables.items()}
    labels = _classes(columns, options) if options.has_classes else None
    is_chosen = meeting_the_condition(columns, options) & ~_are_totals(columns, names_read, patient, options)
    kept = np.flatnonzero(is_chosen & _are_usable(typed, labels, columns, options))
    patients = None
    if patient is not None:
        is_the_studys_own = guard is None and patient_settings.name is None and options.group is not None
        patients = number_patients(columns[patient] if is_the_studys_own else columns.without_the_study(patient))
    doubts = [*columns.source.doubts, *doubts_on_cells(columns, names_read, options, is_chosen)]
    if labels is None or labels.levels:  # Otherwise the study is about to be told that its label lacks levels.
        doubts += doubts_on_rows(columns, options, is_chosen, len(kept))
    if patient_settings.column is None:
        doubts += doubts_on_patients(columns, patient, patients, options)
    if options.site_column is not None:
        typed[columns[options.site_column].name] = _site_names(columns, options)
    origin = Origin(
        form=columns.source.form,
        label=columns[options.label].name if labels is not None and options.label else outcome_name(options),
        read=tuple(names_read),
        group=options.group,
        offered=tuple(offered),
    )
    return Table(
        n_rows=len(kept),
        columns={name: column.take(kept) for name, column in typed.items()},
        labels=None if labels is None else labels.take(kept),
        origin=origin,
        groups=None if patients is None else patients[kept],
        doubts=tuple(doubts),
    )


def _require_own_columns(columns: Columns, patient: str | None, options: ColumnOptions, guard: Guard | None) -> None:
    """Refuse a file that lacks a column of the site's settings: a misspelt `drop` would let the real one leave."""
    own = [] if guard is None else list(guard.own_columns)
    if patient is not None and not options.is_group(patient):
        own.append(patient)
    absent = [name for name in own if not columns.has(name) and not _UNNAMED_COLUMN.fullmatch(name)]
    if absent:
        raise InputError(
            "its site.toml names a column that its file lacks. Its operator should correct that setting.",
            f"There is no {listed(absent)}.{nearest(absent[0], columns.names)}",
        )


def _is_stated(variable: Variable, options: ColumnOptions) -> bool:
    """Return whether a variable has its bounds or levels. If not, the coordinator names it with all the others."""
    stated = options.levels_of if variable.categorical else options.bounds_of
    return all(stated(name) for name in variable.source.columns())


def _names_read(
    columns: Columns, variables: dict[str, Variable], patient: str | None, options: ColumnOptions
) -> list[str]:
    """Return the file's columns that the study reads. Refuse one that is absent, or that names the patient."""
    uses = [("⟦bounds⟧ or ⟦levels⟧", name) for variable in variables.values() for name in variable.source.columns()]
    uses = [*options.used_columns(), *uses]
    if options.has_outcome and options.label is None:
        raise InputError("no label column was named. Use ⟦label⟧.")
    if options.label is not None:
        uses.append(("⟦label⟧", options.label))
    if options.site_column is not None:
        uses.append(("⟦site_column⟧", options.site_column))
    for setting, name in uses:
        if column_key(name) == column_key(patient or ""):
            raise InputError(
                f"column {quoted(name)} is taken to name its patients, and its values go nowhere, so {setting} cannot "
                "use it. If it does not, rename it, or set patient in site.toml."
            )
    if options.group is not None:
        if not options.is_group(patient or ""):
            raise InputError(
                "its site.toml names another column as the patient than ⟦group⟧ does, and the guarantee goes by that "
                "one. Leave out ⟦group⟧."
            )
        uses.append(("⟦group⟧", options.group))
    return list(dict.fromkeys(columns.require(name, setting) for setting, name in uses))


def _typed(name: str, variable: Variable, columns: Columns, options: ColumnOptions) -> Column:
    """Return a variable's column. A term is computed from its columns after they are clipped."""
    feature = public_feature(name, variable, options)
    if feature.levels is not None:
        places = columns[variable.source.columns()[0]].places_among(feature.levels)
        if not feature.other_level:
            return Column(np.maximum(places, GAP), feature.levels)
        return Column(np.where(places == UNLISTED, len(feature.levels), places), (*feature.levels, OTHER_LEVEL))

    def clipped(column: str) -> np.ndarray:
        bounds = options.bounds_of(column)
        assert bounds is not None
        return np.clip(columns[column].numbers(), *bounds)

    assert feature.bounds is not None
    values = computed(variable.source, clipped, lambda why, rows: None)
    return Column(np.clip(values, *feature.bounds))  # Rounding may carry a term just past its bounds.


def _classes(columns: Columns, options: ColumnOptions) -> Column:
    """Return each row's class, or a gap if the study lists none for it."""
    label = options.label or ""
    cells = columns[label]
    levels = options.levels_of(label)
    if not options.positive:
        return Column(np.maximum(cells.places_among(levels), GAP), levels)
    is_case = cells.places_among([value.strip() for value in options.positive]) >= 0
    controls = [value.strip() for value in options.negative] or levels
    is_control = cells.places_among(controls) >= 0 if controls else ~cells.blank()
    classes = np.select([is_case, is_control], [1, 0], GAP).astype(np.int32)
    return Column(classes, (_THE_REST, options.positive[0].strip()))


def _are_usable(
    typed: dict[str, Column], labels: Column | None, columns: Columns, options: ColumnOptions
) -> np.ndarray:
    """Flag the rows that have an outcome, an exposure and whatever else the study requires of them."""
    roles = [outcome_name(options), *options.required_roles()] if options.has_outcome else []
    role_keys = set(map(column_key, roles))
    needed = [column for name, column in typed.items() if options.complete_cases or column_key(name) in role_keys]
    if labels is not None:
        needed.append(labels)
    is_usable = np.ones(columns.n_rows, bool)
    for column in needed:
        is_usable &= ~column.missing()
    for name in options.required:
        is_usable &= ~gaps_in(name, columns, options)
    return is_usable


def _are_totals(columns: Columns, names_read: list[str], patient: str | None, options: ColumnOptions) -> np.ndarray:
    """Flag the rows that begin with a caption such as "Total", in a column that cannot hold that word."""
    first = next(iter(columns.names), "")
    if patient is not None and column_key(first) == column_key(patient):
        return columns.without_the_study(first).matching(_CAPTION)
    if first in names_read and options.bounds_of(first) is not None:
        return columns[first].matching(_CAPTION)
    if first in names_read and options.levels_of(first):
        return columns[first].matching(_CAPTION) & (columns[first].places_among(options.levels_of(first)) == UNLISTED)
    return np.zeros(columns.n_rows, bool)


def _site_names(columns: Columns, options: ColumnOptions) -> Column:
    """Return the column by which a simulation splits one file into sites. Without its levels, it names none."""
    levels = options.levels_of(options.site_column or "")
    return Column(np.maximum(columns[options.site_column or ""].places_among(levels), GAP), levels)
