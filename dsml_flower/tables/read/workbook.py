"""Excel and OpenDocument workbooks.

The library calamine reads the cells. A `Survey` of a sheet's XML adds what it does not tell: how far the sheet reaches,
and which formulas have no stored result. A sheet's head is its first rows, and a fault is an error that is raised only
if its column is used.
"""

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
from dsml_flower.tables.file_format import FileFormat
from dsml_flower.tables.limits import FREELY_EMPTY_CELLS, MAX_CELLS_PER_VALUE, MAX_SHEET_CELLS
from dsml_flower.tables.read.decoding import check_packing
from dsml_flower.tables.read.frames import column_fault, is_label
from dsml_flower.tables.read.layout import HEADER_SEARCH_ROWS, SAMPLE_ROWS, Row, find_layout, make_row
from dsml_flower.tables.read.merges import fill_merged_cells, widen_header
from dsml_flower.tables.read.raw import RawTable, ReadRequest
from dsml_flower.tables.read.sheet_survey import Merge, Survey, survey_excel, survey_open_document, without_spaces
from dsml_flower.tables.typing.columns import spelling

_UNCOMPUTED = "formulas with no stored value, as on row {}. Open the workbook in Excel or LibreOffice, {}."
_RECALCULATE = "recalculate it and save it"
_DAMAGE = (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, ExpatError, ParseError, KeyError, ValueError)


def read_workbook(file: BinaryIO, file_format: FileFormat, request: ReadRequest) -> RawTable:
    """Read the sheet that holds the table, with its merged cells filled in."""
    sheets, surveys = open_sheets(file, file_format.sheet)
    heads = {name: _read_head(sheet, file_format.header_line or 0) for name, sheet in sheets.items()}
    name = _choose_sheet(heads, request)
    sheet = sheets[name]
    head = heads[name]
    survey = surveys.get(name, Survey())
    if survey.uncomputed and not any(row.n_filled for row in head):
        first_row = min(map(min, survey.uncomputed.values()))
        raise InputError("the sheet holds only " + _UNCOMPUTED.format(first_row + 1, _RECALCULATE))
    merges = excel_merges(sheet) or survey.merges
    layout = find_layout(head, file_format, request.expected)
    layout = widen_header(layout, head, merges)
    width = len(head[0].cells)
    row_indices, cells = read_body(sheet, layout.start, width)
    fill_merged_cells(cells, row_indices, layout.names(width), merges)
    frame = pd.DataFrame(cells, row_indices, dtype=object)
    names = layout.names(width) if layout.header else request.numbering(width)
    typed = frame.where(frame.notna()).infer_objects()  # None becomes NaN, so a column with gaps can be numeric.
    return RawTable(
        names,
        [series for _, series in typed.items()],
        f"workbook, sheet {quoted(name)}",
        lambda row: f"row {row + 1}",
        positional=layout.header is None,
        faults=_formula_faults(survey, frame, names, layout.start, request),
    )


def _no_merges_in_format() -> tuple[type[Exception], ...]:
    """Return the error by which calamine says that it knows no merged cells in a format. Older releases have none."""
    import python_calamine

    error = getattr(python_calamine, "MergedCellsNotSupported", None)
    return () if error is None else (error,)


def _load_sheet(book: Any, name: str) -> Any:
    """Return a sheet with its merged ranges, which newer releases of calamine will load only when asked."""
    try:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    except TypeError:  # Older releases lack the argument, and always load them.
        return book.get_sheet_by_name(name)
    except _no_merges_in_format():  # It is an OpenDocument file, whose merged cells the survey finds.
        return book.get_sheet_by_name(name, load_merged_cells=False)


def excel_merges(sheet: Any) -> list[Merge]:
    """Return the merged ranges that calamine knows. It has none for OpenDocument, nor in older releases for .xlsb.

    Any other error must surface, since merged cells that are not filled in would be read as missing values.
    """
    try:  # For those formats its older releases give None, and the newer ones raise.
        ranges = sheet.merged_cell_ranges or ()
    except _no_merges_in_format():
        return []
    return [Merge(top, left, bottom, right) for (top, left), (bottom, right) in ranges]


def read_body(sheet: Any, start: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the rows that hold anything, and their cells, of which the empty ones are None."""
    rows = sheet.to_python(skip_empty_area=False)[start:]
    cells = np.array(rows, object).reshape(len(rows), -1 if rows else width)[:, :width]
    is_empty = (cells == "") | (cells == " ")
    cells[is_empty] = None
    kept = np.flatnonzero(~is_empty.all(axis=1))
    return kept + start, cells[kept]


def _formula_faults(
    survey: Survey, frame: pd.DataFrame, names: list[str], start: int, request: ReadRequest
) -> dict[int, InputError]:
    """Return a fault for each column that has a formula without a result in a row of the table.

    A program that writes formulas does not compute them, and calamine reads them as empty.
    """
    label_column = next((index for index, name in enumerate(names) if is_label(name, request.options)), None)
    used_rows = frame.index
    if label_column is not None:
        used_rows = used_rows[frame[label_column].notna()]  # A row of totals has no label.
    faults = {}
    for column, rows in survey.uncomputed.items():
        faulty_rows = [row for row in rows if row >= start and (column == label_column or row in used_rows)]
        if not faulty_rows or column >= len(names):
            continue
        advice = _RECALCULATE
        if column != label_column:
            advice += ", or leave the column out with ⟦drop⟧"
        faults[column] = column_fault(names[column], "holds " + _UNCOMPUTED.format(min(faulty_rows) + 1, advice))
    return faults


def open_sheets(file: BinaryIO, wanted: str | None) -> tuple[dict[str, Any], dict[str, Survey]]:
    """Return the sheets that may hold the table, and their surveys. Refuse a damaged workbook."""
    from python_calamine import CalamineError

    try:
        if file.read(2) == b"PK":  # It is a zip archive, as .xlsx and .ods files are.
            book, names, surveys = _open_zipped_book(file, wanted)
        else:
            book = _open_book(file)
            names = _sheet_names(book, wanted)
            surveys = {}
        return {name: _load_sheet(book, name) for name in names}, surveys
    except InputError:
        raise
    except (CalamineError, *_DAMAGE):
        raise InputError(
            "the file is not a whole workbook, or has a password. Save it again; if it is a zip archive, unpack it."
        ) from None


def _open_book(file: BinaryIO) -> Any:
    from python_calamine import CalamineWorkbook

    file.seek(0)
    return CalamineWorkbook.from_filelike(file)


def _open_zipped_book(file: BinaryIO, wanted: str | None) -> tuple[Any, list[str], dict[str, Survey]]:
    """Return the workbook, the names of the sheets to try, and their surveys. Sizes are checked before any layout."""
    archive = zipfile.ZipFile(file)
    for member in archive.infolist():
        check_packing(member.compress_size, member.file_size)
    surveys = {}
    if "content.xml" in archive.namelist():  # calamine lays out all sheets of an OpenDocument file on opening it.
        surveys = survey_open_document(archive)
        _check_size(surveys)
    book = _open_book(file)
    names = _sheet_names(book, wanted)
    if "xl/workbook.xml" in archive.namelist():
        surveys = survey_excel(archive, names)
        if _are_mostly_empty(surveys.values()):  # The usual cause is a stray space, which nobody can see.
            file = without_spaces(archive)
            book = _open_book(file)
            surveys = survey_excel(zipfile.ZipFile(file), names)
        _check_size(surveys)
    return book, names, surveys


def _sheet_names(book: Any, wanted: str | None) -> list[str]:
    """Return the sheet that `wanted` gives by name or number or, without it, all visible sheets."""
    from python_calamine import SheetVisibleEnum

    visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    if wanted is None:
        return visible
    by_number = {str(number): name for number, name in enumerate(visible, start=1)}
    by_name = {name.casefold(): name for name in book.sheet_names}
    known = by_number | by_name
    if wanted.casefold() not in known:
        raise InputError(
            f"the workbook has no sheet {quoted(wanted)}. Correct ⟦sheet⟧.", f"Its sheets are {listed(visible)}."
        )
    return [known[wanted.casefold()]]


def _are_mostly_empty(surveys: Collection[Survey]) -> bool:
    """Return whether the sheets reach over far more cells than their values explain."""
    n_cells = sum(survey.n_cells for survey in surveys)
    n_values = sum(survey.n_values for survey in surveys)
    return n_cells > max(FREELY_EMPTY_CELLS, MAX_CELLS_PER_VALUE * n_values)


def _check_size(surveys: dict[str, Survey]) -> None:
    """Refuse sheets that reach too far: calamine lays them out in full, so one stray cell could take 500 GB."""
    if not surveys:
        return
    largest = max(surveys, key=lambda name: surveys[name].n_cells)
    if surveys[largest].n_cells > MAX_SHEET_CELLS:
        problem = f"and the limit is {MAX_SHEET_CELLS:,} cells"
    elif _are_mostly_empty(surveys.values()):
        problem = f"but fewer than 1 in {MAX_CELLS_PER_VALUE} of those cells hold a value, which is the limit"
    else:
        return
    raise InputError(
        f"a sheet reaches to {surveys[largest].corner()}, {problem}. Delete the stray cells in that column or row, or "
        "save the table as CSV.",
        f"The sheet is {quoted(largest)}.",
    )


def _read_head(sheet: Any, header_line: int) -> list[Row]:
    """Return a sheet's first rows as text, in which to look for the header."""
    rows = sheet.to_python(skip_empty_area=False, nrows=header_line + SAMPLE_ROWS)
    return [make_row(number, list(map(spelling, cells))) for number, cells in enumerate(rows, start=1)]


def _choose_sheet(heads: dict[str, list[Row]], request: ReadRequest) -> str:
    """Return the only sheet that names an expected column or, failing that, the only one that is not empty."""
    filled = [name for name, rows in heads.items() if any(row.n_filled for row in rows)]
    if not filled:
        filled = list(heads)[:1]
    naming = [
        name for name in filled if any(row.names_any(request.expected) for row in heads[name][:HEADER_SEARCH_ROWS])
    ]
    candidates = naming or filled
    if len(candidates) != 1:
        raise InputError(
            f"the workbook has {len(candidates)} sheets that could be the table. Choose one with ⟦sheet⟧.",
            f"They are {listed(candidates)}.",
        )
    return candidates[0]
