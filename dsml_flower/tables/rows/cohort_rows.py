"""Under ⟦cohort⟧, a file is read as if it held only the rows of the earlier result.

A site with a memory, which is its record of earlier studies' patients, looks the rows up by the cohort's ID. Any
other chooses them again by the earlier study's settings. There is a `guard` if a site reads the file for somebody
else's study, and its `admit` refuses columns that the study may not read. A gap is a missing value.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dsml_flower.support.errors import InputError
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions, Guard
from dsml_flower.tables.patients.settings import Identities, PatientSettings
from dsml_flower.tables.read.sheet import Sheet
from dsml_flower.tables.rows.replay import options_of
from dsml_flower.tables.table import Table

# A function that reads the same file with other options, keeping to the rows at the given positions.
ReadAgain = Callable[[ColumnOptions, Guard | None, PatientSettings, np.ndarray], Table]


class CohortRows(NamedTuple):
    positions: np.ndarray  # in the file
    columns_read: list[str]  # the study's columns, and those that it took to find the rows


def find_cohort(
    sheet: Sheet,
    identities: Identities | None,
    settings: PatientSettings,
    guard: Guard | None,
    columns_read: list[str],
    read_again: ReadAgain,
) -> CohortRows:
    """Find the cohort's rows: from the site's memory if it can, and otherwise by choosing them again.

    Each of the cohort's `choices` is the settings by which one earlier study chose its rows. There are several if that
    study had a cohort itself, and each is applied to the rows that the one before it left.
    """
    cohort = sheet.options.cohort
    assert cohort is not None
    if cohort.id and identities is not None and settings.recall is not None:
        return CohortRows(np.flatnonzero(_remembered(cohort.id, sheet, identities, settings)), columns_read)
    if cohort.by_id_alone:
        raise InputError(
            f"⟦cohort={cohort.id}⟧ is no result's folder, and only a memory of earlier studies knows a cohort by its "
            "ID. In a rehearsal, give the same ⟦policy⟧ and ⟦audit⟧ as then."
        )
    positions = sheet.positions
    for choice in cohort.choices:
        options = options_of(choice, sheet.options, guard)
        try:
            table = read_again(options, _also_admitting(columns_read, guard), replace(settings, memory=None), positions)
        except InputError as error:
            raise error.at("the rows of ⟦cohort⟧ cannot be chosen as they were then") from None
        assert table.positions is not None
        positions = table.positions
        columns_read = list(dict.fromkeys([*columns_read, *table.columns_read()]))
    return CohortRows(positions, columns_read)


def _remembered(cohort_id: str, sheet: Sheet, identities: Identities, settings: PatientSettings) -> np.ndarray:
    """Flag the cohort's rows from memory. In a file of several sites, each remembers only its own rows."""
    assert settings.recall is not None
    if sheet.site_cells is None:
        return settings.recall(cohort_id, identities, None)
    return settings.recall(cohort_id, identities, (sheet.site_cells.spellings, sheet.site_cells.text.values))


def _also_admitting(columns_read: list[str], guard: Guard | None) -> Guard | None:
    """Return a guard that judges the columns of an earlier study together with those already read."""
    if guard is None:
        return None

    def admit(names: Sequence[str]) -> None:
        guard.admit(list(dict.fromkeys([*columns_read, *names])))

    return replace(guard, admit=admit)


def mark_as_cohort(typed: Table, analysed: Table, options: ColumnOptions) -> Table:
    """Mark `analysed` as a cohort's table, and name the columns whose gaps have cost it rows.

    `typed` is the same table while it still had its incomplete rows.
    """
    gap_columns = []
    if analysed.origin.unlabelled_rows:
        gap_columns.append(options.label or analysed.origin.label)
        if options.time:
            gap_columns.append(options.time)
    if analysed.origin.incomplete_rows:
        required = [name for name in typed.columns if _must_have_a_value(name, options)]
        incomplete = [name for name in required if not typed.columns[name].complete]
        if typed.random_groups is not None and np.any(typed.random_groups < 0):
            incomplete.append(options.grouping_column or "")
        gap_columns += incomplete or required
    origin = replace(analysed.origin, of_a_cohort=True)
    return replace(analysed, origin=origin, cohort_gaps=tuple(dict.fromkeys(gap_columns)))


def _must_have_a_value(column: str, options: ColumnOptions) -> bool:
    """Return whether a gap in this column leaves its row out of the study."""
    if not options.complete_cases:
        return column_key(column) in map(column_key, options.roles().values())
    return options.is_variable(column) or column_key(column) in map(column_key, options.formulas().columns())
