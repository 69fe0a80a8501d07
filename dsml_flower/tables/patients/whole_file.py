"""What is settled on all rows of a file under a policy, before any row is left out.

Otherwise a study could choose one patient with its condition, and learn of that patient's cells from an error or
from a column's type. `typing` are the study's options, with the types that each column's use implies.
"""

import numpy as np

from dsml_flower.support.log import site_log
from dsml_flower.support.text import quoted
from dsml_flower.tables.agreement.summary import small_codes
from dsml_flower.tables.checks.study_settings import changes_cells, holds_numbers
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.read.sheet import Sheet
from dsml_flower.tables.rows.chosen_rows import RowChoice
from dsml_flower.tables.table import Column, KindInFile, Table
from dsml_flower.tables.typing import numbers


def blank_text_among_numbers(sheet: Sheet, choice: RowChoice, typing: ColumnOptions) -> None:
    """Make text in numeric columns missing, if the condition leaves out all such cells, or all but a few patients'."""
    if typing.where is None:
        return
    condition_keys = set(map(column_key, typing.condition_columns()))
    for key, cells in list(sheet.cells.items()):
        # The kinds are durations, dates, complex numbers and booleans.
        is_text = not cells.stored_as_numbers and cells.series.dtype.kind not in "mMcb"
        if not is_text or not sheet.is_read(cells.name) or key in sheet.faults or not holds_numbers(cells, typing):
            continue
        spelling_is_faulty = [not numbers.is_number(cell) for cell in cells.spellings]
        is_faulty = np.array([*spelling_is_faulty, False])[cells.text.values]  # A missing cell has the code -1.
        faulty = sheet.positions[is_faulty]
        faulty_and_chosen = faulty[choice.is_chosen(faulty)]
        if len(faulty) and choice.tolerates(faulty, faulty_and_chosen, may_be_meant=key in condition_keys):
            sheet.blank(key, is_faulty)
            if len(faulty_and_chosen):
                site_log.info("A few cells of %s are no numbers, and count as missing.", quoted(cells.name))


def kinds_in_file(table: Table, options: ColumnOptions) -> dict[str, KindInFile]:
    """Return the kind of each column in the whole file.

    A computed term is always `other`, since the study could make one patient decide its kind.
    """
    kinds: dict[str, KindInFile] = dict.fromkeys(options.variables(), "other")
    for name, column in table.columns.items():
        kinds[name] = _kind_of(name, column, options)
    return kinds


def gaps_in_file(table: Table, options: ColumnOptions) -> tuple[str, ...]:
    """Return the columns that may have a missing value in some row of the whole file.

    One that the study computes or changes always may, since the study could make one patient decide it.
    """
    computed = {name for name, variable in options.variables().items() if variable.source.op != "column"}
    return tuple(
        name
        for name, column in table.columns.items()
        if not column.complete or name in computed or changes_cells(options, name)
    )


def _kind_of(name: str, column: Column, options: ColumnOptions) -> KindInFile:
    """Return whether a column is empty, holds only zeros and ones, holds a few small codes, or is anything else.

    A column that the study's own settings may have emptied does not count as empty.
    """
    values = column.values if column.complete else column.values[~column.missing()]
    if not len(values):
        return "other" if changes_cells(options, name) else "empty"
    codes = small_codes(values) if column.levels is None else None
    if codes is None:
        return "other"
    return "zero or one" if set(codes) <= {"0", "1"} else "codes"
