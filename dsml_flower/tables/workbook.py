"""Excel and OpenDocument workbooks."""

from pathlib import Path
from typing import Any

import pandas as pd

from dsml_flower.errors import InputError
from dsml_flower.tables.columns import spelling
from dsml_flower.tables.layout import SAMPLE_ROWS, Row, find_layout, make_row
from dsml_flower.tables.options import FileFormat
from dsml_flower.tables.raw import RawTable, Wishes
from dsml_flower.text import listed, quoted


def read_workbook(path: Path, file_format: FileFormat, wishes: Wishes) -> RawTable:
    from python_calamine import CalamineError, CalamineWorkbook

    with path.open("rb") as file:
        try:
            book = CalamineWorkbook.from_filelike(file)
            if file_format.sheet not in (None, *book.sheet_names):
                raise InputError(
                    f"the workbook has no sheet {quoted(str(file_format.sheet))}. Correct --sheet.",
                    f"Its sheets are {listed(book.sheet_names)}.",
                )
            sheets = {name: book.get_sheet_by_name(name) for name in book.sheet_names if file_format.sheet in (None, name)}
        except CalamineError:
            raise InputError("the file is not a whole workbook, or has a password. Save it again.") from None
    heads = {name: _head(sheet) for name, sheet in sheets.items()}
    name = _choose_sheet(heads, wishes)
    layout = find_layout(heads[name], file_format, wishes.expected)
    rows = sheets[name].to_python(skip_empty_area=False)[layout.start :]
    frame = pd.DataFrame(rows, columns=range(len(heads[name][0].cells)), dtype=object)
    frame = frame.where(frame != "").dropna(how="all").infer_objects()
    names = layout.names + [""] * (frame.shape[1] - len(layout.names))
    return RawTable(
        names,
        [frame[at] for at in frame.columns],
        f"workbook, sheet {quoted(name)}",
        lambda row: f"row {row + layout.start + 1}",
        frozenset(filter(None, [file_format.decimal])),
        positional=file_format.no_header,
    )


def _head(sheet: Any) -> list[Row]:
    rows = sheet.to_python(skip_empty_area=False, nrows=SAMPLE_ROWS)
    return [make_row(index + 1, [spelling(cell) for cell in cells]) for index, cells in enumerate(rows)]


def _choose_sheet(heads: dict[str, list[Row]], wishes: Wishes) -> str:
    used = [name for name, rows in heads.items() if any(row.filled for row in rows)] or list(heads)[:1]
    fitting = [name for name in used if any(row.holds(wishes.expected) for row in heads[name][:30])] or used
    if len(fitting) != 1:
        raise InputError(
            f"the workbook has {len(fitting)} sheets that could be the table. Choose one with --sheet.",
            f"They are {listed(fitting)}.",
        )
    return fitting[0]
