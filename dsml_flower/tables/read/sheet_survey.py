"""What calamine does not tell about a zipped workbook: how far its sheets reach, and which formulas have no value."""

import io
import posixpath
import re
import zipfile
from dataclasses import dataclass, field
from functools import cache
from typing import IO, BinaryIO, NamedTuple
from xml.etree import ElementTree
from xml.parsers import expat

# Group 1 is a cell's opening tag without its ">". Group 2 is its stored number, and is absent for blank inline text.
_TEXT_CELL = re.compile(rb"(<c [^>]*[^/>])>(?:<v>(\d+)</v>|<is><t[^>]*>\s*</t></is>)</c>")


class Merge(NamedTuple):
    """A range of merged cells. Its bounds count from 0, and are inclusive."""

    top: int
    left: int
    bottom: int
    right: int


@dataclass
class Survey:
    """The extent of a sheet's values, with its merged cells and its formulas that have no stored result."""

    n_rows: int = 0
    n_columns: int = 0
    n_values: int = 0
    merges: list[Merge] = field(default_factory=list)  # For OpenDocument only, since calamine has Excel's.
    uncomputed: dict[int, list[int]] = field(default_factory=dict)  # The rows of such formulas, by column.

    @property
    def n_cells(self) -> int:
        return self.n_rows * self.n_columns

    def corner(self) -> str:
        """Name the last column and row as a spreadsheet does."""
        letters = ""
        number = self.n_columns
        while number:
            number, letter = divmod(number - 1, 26)
            letters = chr(ord("A") + letter) + letters
        return f"column {letters} and row {self.n_rows:,}"


def survey_excel(archive: zipfile.ZipFile, sheets: list[str]) -> dict[str, Survey]:
    """Survey the named sheets of an .xlsx workbook."""
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    paths_by_link = {link.get("Id"): posixpath.join("/xl", link.get("Target", "")) for link in links}
    members_by_path = {f"/{name}".replace("\\", "/").lower(): name for name in archive.namelist()}
    never_computed = any(note.get("fullCalcOnLoad") in {"1", "true"} for note in book.iterfind("{*}calcPr"))
    surveys = {}
    for sheet in book.iterfind("{*}sheets/{*}sheet"):
        if sheet.get("name") not in sheets:
            continue
        link_id = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        path = posixpath.normpath(paths_by_link[link_id]).lower()
        with archive.open(members_by_path[path]) as xml:
            surveys[sheet.attrib["name"]] = _ExcelSurveyor().read(xml, never_computed)
    return surveys


@cache
def _column_index(letters: str) -> int:
    """Return 0 for column A, 26 for AA, and so on."""
    number = 0
    for letter in letters.upper():
        number = 26 * number + ord(letter) - ord("A") + 1
    return number - 1


class _ExcelSurveyor:
    """A streaming parser of one sheet's XML, in which `c` is a cell, `f` a formula, and `v` or `is` a value."""

    def __init__(self) -> None:
        self._survey = Survey()
        self._parser = expat.ParserCreate()
        self._row = -1
        self._column = -1
        self._cell_attributes: dict[str, str] = {}
        self._result: list[str] | None = None  # The text of the present formula's value, once that has opened.
        self._zero_results: dict[int, list[int]] = {}  # The rows of formulas that gave 0, by column.
        self._computed_columns: set[int] = set()

    def read(self, xml: IO[bytes], never_computed: bool) -> Survey:
        self._parser.StartElementHandler = self._start_element
        self._parser.ParseFile(xml)
        if never_computed:
            # XlsxWriter stores 0 for every formula, and asks that the workbook be computed when it is opened.
            for column in self._zero_results.keys() - self._computed_columns:
                self._survey.uncomputed.setdefault(column, []).extend(self._zero_results[column])
        return self._survey

    def _start_element(self, tag: str, attributes: dict[str, str]) -> None:
        """Track the position and count the values. It runs for every element, so it avoids further calls."""
        tag = tag.rpartition(":")[2]
        if tag == "c":
            self._cell_attributes = attributes
            reference = attributes.get("r")  # Such as "B12".
            if reference:
                letters = reference.rstrip("0123456789")
                self._row = int(reference[len(letters) :]) - 1
                self._column = _column_index(letters)
            else:
                self._column += 1
        elif tag == "v" or tag == "is":
            survey = self._survey
            survey.n_values += 1
            if self._row >= survey.n_rows:
                survey.n_rows = self._row + 1
            if self._column >= survey.n_columns:
                survey.n_columns = self._column + 1
            if self._parser.EndElementHandler:  # The value is a formula's result.
                self._result = []
                self._parser.CharacterDataHandler = self._result.append
        elif tag == "row":
            # A row without a number follows the one before. The file counts from 1.
            self._row = int(attributes.get("r", self._row + 2)) - 1
            self._column = -1
        elif tag == "f":  # Only within a formula's cell are the other events worth their time.
            self._result = None
            self._parser.EndElementHandler = self._end_formula

    def _end_formula(self, tag: str) -> None:
        """At the end of a formula's cell, note whether it has a stored result."""
        if tag.rpartition(":")[2] != "c":
            return
        self._parser.EndElementHandler = None
        self._parser.CharacterDataHandler = None
        result = "".join(self._result or ()).strip()
        has_text_result = self._result is not None and self._cell_attributes.get("t") == "str"  # Even "" is one.
        if result == "0":
            self._zero_results.setdefault(self._column, []).append(self._row)
        elif result or has_text_result:
            self._computed_columns.add(self._column)
        else:
            self._survey.uncomputed.setdefault(self._column, []).append(self._row)


def without_spaces(archive: zipfile.ZipFile) -> BinaryIO:
    """Return a copy of an Excel workbook, with those cells emptied that hold nothing but spaces."""
    blank_string_ids = set()
    if "xl/sharedStrings.xml" in archive.namelist():
        strings = ElementTree.fromstring(archive.read("xl/sharedStrings.xml"))
        for index, string in enumerate(strings):
            if not "".join(string.itertext()).strip():
                blank_string_ids.add(b"%d" % index)

    def empty_if_blank(cell: re.Match[bytes]) -> bytes:
        opening_tag, stored = cell.groups()
        is_blank_shared_string = stored in blank_string_ids and b't="s"' in opening_tag
        if stored is None or is_blank_shared_string:
            return opening_tag + b"/>"
        return cell[0]

    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as copy:
        for name in archive.namelist():
            content = archive.read(name)
            if name.startswith("xl/worksheets/"):
                content = _TEXT_CELL.sub(empty_if_blank, content)
            copy.writestr(name, content)
    return file


def survey_open_document(archive: zipfile.ZipFile) -> dict[str, Survey]:
    """Survey every sheet of an .ods workbook."""
    surveyor = _OpenDocumentSurveyor()
    parser = expat.ParserCreate()
    parser.StartElementHandler = surveyor.start_element
    with archive.open("content.xml") as xml:
        parser.ParseFile(xml)
    return surveyor.surveys


class _OpenDocumentSurveyor:
    """A streaming parser of content.xml, in which one element may stand for many repeated rows or cells."""

    def __init__(self) -> None:
        self.surveys: dict[str, Survey] = {}
        self._survey = Survey()
        self._rows = range(0)  # The rows that the present row element stands for.
        self._next_column = 0

    def start_element(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "table:table":
            self._survey = self.surveys.setdefault(attributes.get("table:name", ""), Survey())
            self._rows = range(0)
        elif tag == "table:table-row":
            n_repeats = int(attributes.get("table:number-rows-repeated", 1))
            self._rows = range(self._rows.stop, self._rows.stop + n_repeats)
            self._next_column = 0
        elif tag in {"table:table-cell", "table:covered-table-cell"}:
            self._start_cell(attributes)
        elif tag == "text:p":
            uncomputed_rows = self._survey.uncomputed.get(self._next_column - 1)
            if uncomputed_rows and uncomputed_rows[-1] == self._rows.start:
                uncomputed_rows.pop()  # A result of "" has no type, but it has a paragraph.

    def _start_cell(self, attributes: dict[str, str]) -> None:
        """Count a cell's value and its repeats, and note a merge or a formula without a result."""
        survey = self._survey
        row = self._rows.start
        column = self._next_column
        n_repeats = int(attributes.get("table:number-columns-repeated", 1))
        self._next_column += n_repeats
        if "office:value-type" in attributes:
            survey.n_values += len(self._rows) * n_repeats
            survey.n_rows = self._rows.stop
            survey.n_columns = max(survey.n_columns, self._next_column)
        elif "table:formula" in attributes:
            survey.uncomputed.setdefault(column, []).append(row)
        height = int(attributes.get("table:number-rows-spanned", 1))
        width = int(attributes.get("table:number-columns-spanned", 1))
        if height != 1 or width != 1:
            survey.merges.append(Merge(row, column, row + height - 1, column + width - 1))
