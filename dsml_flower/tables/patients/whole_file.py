"""What is settled on all rows of a file under a policy, before any row is left out."""

import numpy as np

from dsml_flower.support.log import site_log
from dsml_flower.support.text import quoted
from dsml_flower.tables.agreement.summary import small_codes
from dsml_flower.tables.checks.study_settings import changes_cells, holds_numbers
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.read.sheet import Sheet
from dsml_flower.tables.rows.chosen_rows import RowChoice
from dsml_flower.tables.table import KindInFile, Table
from dsml_flower.tables.typing import numbers


def blank_text_among_numbers(sheet: Sheet, choice: RowChoice, typing: ColumnOptions) -> None:
    """Where the condition leaves out the cells that are no numbers, or all but a few, they do not stop the study."""
    if typing.where is None:
        return
    in_condition = set(map(column_key, typing.condition_columns()))
    for key, cells in list(sheet.cells.items()):
        is_text = not cells.stored_as_numbers and cells.series.dtype.kind not in "mMcb"
        if not (is_text and sheet.is_read(cells.name)) or key in sheet.faults or not holds_numbers(cells, typing):
            continue
        is_faulty = np.array([*(not numbers.is_number(cell) for cell in cells.spellings), False])[cells.text.values]
        faulty = sheet.positions[is_faulty]
        chosen = faulty[choice.is_chosen(faulty)]
        if len(faulty) and choice.tolerates(faulty, chosen, may_be_meant=key in in_condition):
            sheet.blank(key, is_faulty)
            if len(chosen):
                site_log.info("A few cells of %s are no numbers, and count as missing.", quoted(cells.name))


def kinds_in_file(table: Table, options: ColumnOptions) -> dict[str, KindInFile]:
    """A computed term is always `other`, since the study could make one patient decide its kind."""
    kinds: dict[str, KindInFile] = dict.fromkeys(options.variables(), "other")
    for name, column in table.columns.items():
        values = column.values[~column.missing()] if not column.complete else column.values
        codes = small_codes(values) if len(values) and column.levels is None else None
        if not len(values) and not changes_cells(options, name):
            kinds[name] = "empty"
        elif codes is None:
            kinds[name] = "other"
        else:
            kinds[name] = "zero or one" if set(codes) <= {"0", "1"} else "codes"
    return kinds
