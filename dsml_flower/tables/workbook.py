"""Excel and OpenDocument workbooks."""

import re
import zipfile
import zlib
from typing import Any, BinaryIO

import pandas as pd

from dsml_flower.errors import InputError
from dsml_flower.tables.columns import spelling
from dsml_flower.tables.decoding import check_packing
from dsml_flower.tables.layout import SAMPLE_ROWS, Row, find_layout, make_row
from dsml_flower.tables.limits import MAX_SHEET_CELLS
from dsml_flower.tables.options import FileFormat
from dsml_flower.tables.raw import RawTable, Wishes
from dsml_flower.text import listed, quoted

_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})([0-9]{1,7})"[^>/]*>')


def read_workbook(file: BinaryIO, file_format: FileFormat, wishes: Wishes) -> RawTable:
    sheets = _open_sheets(file, file_format.sheet)
    heads = {name: _head(sheet, file_format.header_line or 0) for name, sheet in sheets.items()}
    name = _choose_sheet(heads, wishes)
    layout = find_layout(heads[name], file_format, wishes.expected)
    width = len(heads[name][0].cells)
    frame = pd.DataFrame(sheets[name].to_python(skip_empty_area=False)[layout.start :], None, range(width), object)
    frame = frame.where((frame != "") & (frame != " ")).dropna(how="all").infer_objects()
    return RawTable(
        layout.names(width) if layout.header else wishes.numbering(width),
        [series for _, series in frame.items()],
        f"workbook, sheet {quoted(name)}",
        lambda row: f"row {row + layout.start + 1}",
        positional=layout.header is None,
    )


def _open_sheets(file: BinaryIO, wanted: str | None) -> dict[str, Any]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        if file.read(2) == b"PK":
            _check_size(zipfile.ZipFile(file))
        file.seek(0)
        book = CalamineWorkbook.from_filelike(file)
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        if wanted is not None:
            numbered = {str(at + 1): name for at, name in enumerate(names)}
            known = numbered | {name.casefold(): name for name in book.sheet_names}
            if wanted.casefold() not in known:
                raise InputError(
                    f"the workbook has no sheet {quoted(wanted)}. Correct --sheet.", f"Its sheets are {listed(names)}."
                )
            names = [known[wanted.casefold()]]
        return {name: book.get_sheet_by_name(name) for name in names}
    except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError, EOFError):
        raise InputError(
            "the file is not a whole workbook, or has a password. Save it again; if it is a zip archive, unpack it."
        ) from None


def _check_size(archive: zipfile.ZipFile) -> None:
    """calamine lays a sheet out in full, so that one stray cell in the far corner would take 500 GB."""
    for part in archive.infolist():
        check_packing(part.compress_size, part.file_size)
        if not part.filename.startswith("xl/worksheets/"):
            continue
        letters, rows = {b"A"}, 0
        with archive.open(part) as sheet:
            while block := sheet.read(1 << 20):
                if cells := _FILLED_CELL.findall(block):
                    letters.update(column for column, _ in cells)
                    rows = max(rows, int(cells[-1][1]))
        last = max(letters, key=lambda column: (len(column), column))
        columns = sum((letter - 64) * 26**at for at, letter in enumerate(reversed(last)))
        if rows * columns > MAX_SHEET_CELLS:
            raise InputError(
                f"a sheet reaches to column {last.decode()} and row {rows:,}, and the limit is {MAX_SHEET_CELLS:,} "
                "cells. Delete stray cells, or save the table as CSV."
            )


def _head(sheet: Any, header_line: int) -> list[Row]:
    rows = sheet.to_python(skip_empty_area=False, nrows=header_line + SAMPLE_ROWS)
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
