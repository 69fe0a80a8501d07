"""Excel and OpenDocument workbooks."""

import zipfile
import zlib
from collections.abc import Collection
from typing import Any, BinaryIO
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError

import numpy as np
import pandas as pd

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.limits import FREELY_EMPTY_CELLS, MAX_CELLS_PER_VALUE, MAX_SHEET_CELLS
from dsml_flower.tables.options import FileFormat
from dsml_flower.tables.read.decoding import check_packing
from dsml_flower.tables.read.frames import column_fault, is_label
from dsml_flower.tables.read.layout import SAMPLE_ROWS, Row, find_layout, make_row
from dsml_flower.tables.read.merges import fill, widen_header
from dsml_flower.tables.read.raw import RawTable, ReadRequest
from dsml_flower.tables.read.sheet_survey import Survey, survey_excel, survey_open_document, without_spaces
from dsml_flower.tables.typing.columns import spelling

_UNCOMPUTED = "formulas with no stored value, as on row {}. Open the workbook in Excel or LibreOffice, {}."
_RECALCULATE = "recalculate it and save it"
_DAMAGE = (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, ExpatError, ParseError, KeyError, ValueError)


def read_workbook(file: BinaryIO, file_format: FileFormat, request: ReadRequest) -> RawTable:
    sheets, surveys = _open_sheets(file, file_format.sheet)
    heads = {name: _head(sheet, file_format.header_line or 0) for name, sheet in sheets.items()}
    name = _choose_sheet(heads, request)
    sheet, head, survey = sheets[name], heads[name], surveys.get(name, Survey())
    if survey.uncomputed and not any(row.filled for row in head):
        first = min(map(min, survey.uncomputed.values()))
        raise InputError("the sheet holds only " + _UNCOMPUTED.format(first + 1, _RECALCULATE))
    merges = _merges(sheet) or survey.merges
    layout = widen_header(find_layout(head, file_format, request.expected), head, merges)
    width = len(head[0].cells)
    rows, cells = _body(sheet, layout.start, width)
    fill(cells, rows, layout.names(width), merges)
    frame = pd.DataFrame(cells, rows, dtype=object)
    names = layout.names(width) if layout.header else request.numbering(width)
    return RawTable(
        names,
        [series for _, series in frame.where(frame.notna()).infer_objects().items()],
        f"workbook, sheet {quoted(name)}",
        lambda row: f"row {row + 1}",
        positional=layout.header is None,
        faults=_formula_faults(survey, frame, names, layout.start, request),
    )


def _merges(sheet: Any) -> Any:
    """For OpenDocument and .xlsb, calamine has none. Its older releases give None, and the newer ones raise."""
    from python_calamine import CalamineError

    try:
        return sheet.merged_cell_ranges
    except CalamineError:
        return None


def _body(sheet: Any, start: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that hold anything, counted from 0, and their cells, of which the empty ones are None."""
    rows = sheet.to_python(skip_empty_area=False)[start:]
    cells = np.array(rows, object).reshape(len(rows), -1 if rows else width)[:, :width]
    empty = (cells == "") | (cells == " ")
    cells[empty] = None
    kept = np.flatnonzero(~empty.all(axis=1))
    return kept + start, cells[kept]


def _formula_faults(
    survey: Survey, frame: pd.DataFrame, names: list[str], start: int, request: ReadRequest
) -> dict[int, InputError]:
    """A program that writes formulas does not compute them, and calamine reads them as empty."""
    label = next((at for at, name in enumerate(names) if is_label(name, request.options)), None)
    used = frame.index if label is None else frame.index[frame[label].notna()]  # a row of totals has no label
    faults = {}
    for at, rows in survey.uncomputed.items():
        found = [row for row in rows if row >= start and (at == label or row in used)]
        if found and at < len(names):
            advice = _RECALCULATE + ", or leave the column out with ⟦drop⟧" * (at != label)
            faults[at] = column_fault(names[at], "holds " + _UNCOMPUTED.format(min(found) + 1, advice))
    return faults


def _open_sheets(file: BinaryIO, wanted: str | None) -> tuple[dict[str, Any], dict[str, Survey]]:
    from python_calamine import CalamineError, CalamineWorkbook

    def open_book(file: BinaryIO) -> Any:
        file.seek(0)
        return CalamineWorkbook.from_filelike(file)

    try:
        archive = zipfile.ZipFile(file) if file.read(2) == b"PK" else None
        surveys = {}
        for part in archive.infolist() if archive else ():
            check_packing(part.compress_size, part.file_size)
        if archive and "content.xml" in archive.namelist():  # calamine lays out all its sheets on opening it
            _check_size(surveys := survey_open_document(archive))
        book = open_book(file)
        names = _sheet_names(book, wanted)
        if archive and "xl/workbook.xml" in archive.namelist():
            surveys = survey_excel(archive, names)
            if _are_hollow(surveys.values()):  # most often because of a stray space, which nobody can see
                file = without_spaces(archive)
                book, surveys = open_book(file), survey_excel(zipfile.ZipFile(file), names)
            _check_size(surveys)
        return {name: book.get_sheet_by_name(name) for name in names}, surveys
    except InputError:
        raise
    except (CalamineError, *_DAMAGE):
        raise InputError(
            "the file is not a whole workbook, or has a password. Save it again; if it is a zip archive, unpack it."
        ) from None


def _sheet_names(book: Any, wanted: str | None) -> list[str]:
    from python_calamine import SheetVisibleEnum

    names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    if wanted is None:
        return names
    known = {str(at + 1): name for at, name in enumerate(names)} | {name.casefold(): name for name in book.sheet_names}
    if wanted.casefold() not in known:
        raise InputError(
            f"the workbook has no sheet {quoted(wanted)}. Correct ⟦sheet⟧.", f"Its sheets are {listed(names)}."
        )
    return [known[wanted.casefold()]]


def _are_hollow(surveys: Collection[Survey]) -> bool:
    cells, values = sum(one.rows * one.columns for one in surveys), sum(one.values for one in surveys)
    return cells > max(FREELY_EMPTY_CELLS, MAX_CELLS_PER_VALUE * values)


def _check_size(surveys: dict[str, Survey]) -> None:
    """calamine lays a sheet out in full, so that one stray cell in the far corner would take 500 GB."""
    for name, survey in sorted(surveys.items(), key=lambda item: -item[1].rows * item[1].columns)[:1]:
        if survey.rows * survey.columns > MAX_SHEET_CELLS:
            problem = f"and the limit is {MAX_SHEET_CELLS:,} cells"
        elif _are_hollow(surveys.values()):
            problem = f"but fewer than 1 in {MAX_CELLS_PER_VALUE} of those cells hold a value, which is the limit"
        else:
            continue
        raise InputError(
            f"a sheet reaches to {survey.corner()}, {problem}. Delete the stray cells in that column or row, or save "
            "the table as CSV.",
            f"The sheet is {quoted(name)}.",
        )


def _head(sheet: Any, header_line: int) -> list[Row]:
    rows = sheet.to_python(skip_empty_area=False, nrows=header_line + SAMPLE_ROWS)
    return [make_row(index + 1, [spelling(cell) for cell in cells]) for index, cells in enumerate(rows)]


def _choose_sheet(heads: dict[str, list[Row]], request: ReadRequest) -> str:
    used = [name for name, rows in heads.items() if any(row.filled for row in rows)] or list(heads)[:1]
    fitting = [name for name in used if any(row.holds(request.expected) for row in heads[name][:30])] or used
    if len(fitting) != 1:
        raise InputError(
            f"the workbook has {len(fitting)} sheets that could be the table. Choose one with ⟦sheet⟧.",
            f"They are {listed(fitting)}.",
        )
    return fitting[0]
