"""Which patient each row of a file belongs to.

The owner's settings decide that on the whole file, before a study leaves out any row or column. A study's own ⟦group⟧
is read later, from the rows that are left.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import nearest, quoted
from dsml_flower.tables.checks.findings import Finding
from dsml_flower.tables.names import column_key, level_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.patients.cell_hashes import MISSING, CellHashes, combined, count_distinct
from dsml_flower.tables.patients.identifiers import Identifier, find_identifier, may_name_the_patient, within_sites
from dsml_flower.tables.patients.identities import choose_key_columns, identities_of
from dsml_flower.tables.patients.key_columns import recognise
from dsml_flower.tables.patients.settings import Identities, PatientSettings
from dsml_flower.tables.read.sheet import Sheet
from dsml_flower.tables.table import Table
from dsml_flower.tables.typing.columns import Cells


class Patients(NamedTuple):
    """What a file shows of its patients. The arrays cover all rows of the file."""

    numbers: np.ndarray | None = None  # Each row's patient, by the column that the owner names.
    identities: Identities | None = None
    repeating: str | None = None  # The name of an identifier that repeats, though no setting groups its rows.
    findings: tuple[Finding, ...] = ()

    def added_to(self, table: Table, positions: np.ndarray) -> Table:
        """Return the table with its patients. `positions` are those of the table's rows in the file."""
        return replace(
            table,
            declared_patients=None if self.numbers is None else self.numbers[positions],
            identities=None if self.identities is None else self.identities.take(positions),
            repeating_identifier=self.repeating,
        )


def without_patient_column(options: ColumnOptions, settings: PatientSettings) -> ColumnOptions:
    """Return options that drop the patient column. It is no predictor, and only ⟦group⟧ may name it."""
    if settings.name is None or options.is_group(settings.name):
        return options
    uses = [("⟦label⟧", options.label), ("⟦site_column⟧", options.site_column), *options.used_columns()]
    for setting, name in uses:
        if name is not None and column_key(name) == column_key(settings.name):
            raise InputError(
                f"column {quoted(name)} names its patients, and its values go nowhere, so {setting} cannot use it."
            )
    return replace(options, drop=(*options.drop, settings.name))


def patients_in(sheet: Sheet, settings: PatientSettings) -> Patients:
    """Work out each row's patient, as far as the owner's settings need it."""
    if settings.name is None and not settings.protected and settings.memory is None:
        return Patients(identities=_identities_for_dealing(sheet, settings))
    cells = CellHashes(sheet.raw_without_study_settings())
    site_key = None if sheet.site_cells is None else column_key(sheet.site_cells.name)
    patient_key = None
    numbers = None
    repeating = None
    if settings.name is not None:
        patient_key = column_key(settings.name)
        numbers = _number_patients(settings.name, cells, sheet, site_key)
    else:
        identifier = _undeclared_identifier(cells, settings, site_key)
        if identifier is not None:
            patient_key = identifier.key
            if identifier.repeats and not _is_grouped(identifier, cells, sheet, site_key):
                repeating = cells.names[identifier.key]
        if settings.column is None and _random_groups_are_patients(identifier, cells, sheet, site_key):
            key = column_key(sheet.options.grouping_column or "")
            numbers = pd.factorize(within_sites(cells[key], cells, site_key))[0]
            if key == patient_key:
                repeating = None
    if settings.memory is None:
        return Patients(numbers, _identities_for_dealing(sheet, settings), repeating)
    identities, unmatched_on = recognise(cells, settings, patient_key, site_key)
    findings = () if unmatched_on is None else (Finding("", "unmatched", f"first seen on {unmatched_on}"),)
    return Patients(numbers, identities, repeating, findings)


def _identities_for_dealing(sheet: Sheet, settings: PatientSettings) -> Identities | None:
    """Return the identities that a new memory would give the rows, if they are to be dealt by them."""
    if not settings.dealt_by_identity:
        return None
    cells = CellHashes(sheet.raw_without_study_settings())
    identifier = _undeclared_identifier(cells, settings, None)
    patient_key = None if identifier is None else identifier.key
    if settings.name is not None:
        patient_key = column_key(settings.name)
    return identities_of(cells, choose_key_columns(cells, patient_key, None), patient_key, None)


def _undeclared_identifier(cells: CellHashes, settings: PatientSettings, site_key: str | None) -> Identifier | None:
    """Guess the patient's column. One that repeats is ignored if the owner says that no column names the patient."""
    identifier = find_identifier(cells, site_key)
    if identifier is not None and identifier.repeats and settings.column is False:
        return None
    return identifier


def _random_groups_are_patients(
    identifier: Identifier | None, cells: CellHashes, sheet: Sheet, site_key: str | None
) -> bool:
    """Return whether the rules must count the groups of `(1 | COL)` as patients, where no setting names those."""
    column = sheet.options.grouping_column
    if column is None or column_key(column) not in cells or sheet.options.group is not None:
        return False
    if sheet.options.formulas().matched_sets is not None:  # A report would give its sets as the number of patients.
        return False
    return may_name_the_patient(cells, column_key(column), identifier, site_key)


def _number_patients(name: str, cells: CellHashes, sheet: Sheet, site_key: str | None) -> np.ndarray:
    """Return a number for each row's patient, from the column that the owner names. It may have no gap."""
    key = column_key(name)
    if key not in cells:
        raise InputError(
            "its patient setting names a column that its file lacks. Its operator should correct that setting.",
            f"There is no {quoted(name)}.{nearest(name, sheet.raw.names)}",
        )
    is_unnamed = cells[key] == MISSING
    if is_unnamed.any():
        place = sheet.raw.place(int(cells.series[key].index[np.argmax(is_unnamed)]))
        raise InputError(
            "the column that names its patients has a gap. Its operator should fill it in, also where it repeats the "
            "row above.",
            f"See {quoted(name)} on {place}.",
        )
    return pd.factorize(within_sites(cells[key], cells, site_key))[0]


def _is_grouped(identifier: Identifier, cells: CellHashes, sheet: Sheet, site_key: str | None) -> bool:
    """Return whether ⟦group⟧ keeps together the rows of each value of the identifier. A visit's number does not."""
    group = sheet.options.group
    if group is None:
        return False
    groups = sheet.find(group, "⟦group⟧").text.values.astype(np.uint64)  # after the study's recodes
    is_present = cells[identifier.key] != MISSING
    pairs = combined(within_sites(cells[identifier.key], cells, site_key), groups)
    return column_key(group) == identifier.key or count_distinct(pairs[is_present]) == identifier.n_values


def take_groups(sheet: Sheet) -> np.ndarray | None:
    """Remove the column of ⟦group⟧, and return a number for each row's patient. Its own values go no further."""
    if sheet.options.group is None:
        return None
    cells = sheet.pop_column(sheet.options.group, "⟦group⟧")
    is_unnamed = cells.text.values < 0
    if is_unnamed.any():
        raise cells.refusal(
            f"names no patient on {cells.where(is_unnamed)}, and ⟦group⟧ needs one in every row. Fill it in, also "
            "where it repeats the row above."
        )
    return _numbered(cells)


def take_random_groups(sheet: Sheet) -> np.ndarray | None:
    """Remove the column of `(1 | COL)`, unless ⟦group⟧ is yet to, and return a number for each row's label, or -1."""
    column = sheet.options.grouping_column
    if column is None:
        return None
    if sheet.options.is_group(column):
        return _numbered(sheet.find(column, "⟦formula⟧"))
    return _numbered(sheet.pop_column(column, "⟦formula⟧"))


def _numbered(cells: Cells) -> np.ndarray:
    """Return a number for each cell's label, or -1 for a gap."""
    keys = np.array([_patient_key(name) for name in cells.spellings], object)
    number_of_spelling, _ = pd.factorize(keys)
    return np.append(number_of_spelling, -1)[cells.text.values]


def _patient_key(name: str) -> str:
    """Spell `12.0` as `12`, and leave any other name of a patient as it is."""
    has_zero_fraction = "." in name and name.rstrip("0").endswith(".")
    return level_key(name) if has_zero_fraction else name
