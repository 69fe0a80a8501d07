"""What calamine does not tell about a zipped workbook: how far its sheets reach, and which formulas have no value."""

import io
import posixpath
import re
import zipfile
from dataclasses import dataclass, field
from functools import cache
from typing import IO, BinaryIO
from xml.etree import ElementTree
from xml.parsers import expat

Merge = tuple[tuple[int, int], tuple[int, int]]  # its first and last cell, as (row, column) from 0

_TEXT_CELL = re.compile(rb"(<c [^>]*[^/>])>(?:<v>(\d+)</v>|<is><t[^>]*>\s*</t></is>)</c>")


@dataclass
class Survey:
    rows: int = 0
    columns: int = 0
    values: int = 0
    merges: list[Merge] = field(default_factory=list)  # of OpenDocument only; calamine has Excel's
    uncomputed: dict[int, list[int]] = field(default_factory=dict)  # by column, the rows

    def corner(self) -> str:
        letters, number = "", self.columns
        while number:
            number, letter = divmod(number - 1, 26)
            letters = chr(65 + letter) + letters
        return f"column {letters} and row {self.rows:,}"


def survey_excel(archive: zipfile.ZipFile, sheets: list[str]) -> dict[str, Survey]:
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): posixpath.join("/xl", link.get("Target", "")) for link in links}
    parts = {f"/{name}".replace("\\", "/").lower(): name for name in archive.namelist()}
    never_computed = any(note.get("fullCalcOnLoad") in {"1", "true"} for note in book.iterfind("{*}calcPr"))
    surveys = {}
    for sheet in book.iterfind("{*}sheets/{*}sheet"):
        if sheet.get("name") in sheets:
            link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
            with archive.open(parts[posixpath.normpath(targets[link]).lower()]) as part:
                surveys[sheet.attrib["name"]] = _ExcelSheet().read(part, never_computed)
    return surveys


@cache
def _column(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**at for at, letter in enumerate(reversed(letters.upper()))) - 1


class _ExcelSheet:
    def __init__(self) -> None:
        self._survey, self._parser = Survey(), expat.ParserCreate()
        self._row = self._column = -1
        self._cell: dict[str, str] = {}
        self._result: list[str] | None = None  # of the formula at hand, once its value has opened
        self._zeros: dict[int, list[int]] = {}
        self._computed: set[int] = set()

    def read(self, part: IO[bytes], never_computed: bool) -> Survey:
        self._parser.StartElementHandler = self._start
        self._parser.ParseFile(part)
        # XlsxWriter stores 0 for every formula, and asks that the workbook be computed when it is opened.
        for column in self._zeros.keys() - self._computed if never_computed else ():
            self._survey.uncomputed.setdefault(column, []).extend(self._zeros[column])
        return self._survey

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        if tag == "c":
            self._cell = attributes
            if place := attributes.get("r"):
                letters = place.rstrip("0123456789")
                self._row, self._column = int(place[len(letters) :]) - 1, _column(letters)
            else:
                self._column += 1
        elif tag == "v" or tag == "is":
            survey = self._survey
            survey.values += 1
            if self._row >= survey.rows:
                survey.rows = self._row + 1
            if self._column >= survey.columns:
                survey.columns = self._column + 1
            if self._parser.EndElementHandler:
                self._result = []
                self._parser.CharacterDataHandler = self._result.append
        elif tag == "row":
            self._row, self._column = int(attributes.get("r", self._row + 2)) - 1, -1
        elif tag == "f":  # only here are the other events worth their time
            self._result, self._parser.EndElementHandler = None, self._end_formula

    def _end_formula(self, tag: str) -> None:
        if tag.rpartition(":")[2] != "c":
            return
        self._parser.EndElementHandler = self._parser.CharacterDataHandler = None
        result = "".join(self._result or ()).strip()
        if result == "0":
            self._zeros.setdefault(self._column, []).append(self._row)
        elif result or (self._result is not None and self._cell.get("t") == "str"):  # "" is a result too
            self._computed.add(self._column)
        else:
            self._survey.uncomputed.setdefault(self._column, []).append(self._row)


def without_spaces(archive: zipfile.ZipFile) -> BinaryIO:
    """An Excel workbook again, with those cells emptied that hold nothing but spaces."""
    blank = set()
    if "xl/sharedStrings.xml" in archive.namelist():
        strings = ElementTree.fromstring(archive.read("xl/sharedStrings.xml"))
        blank = {b"%d" % at for at, string in enumerate(strings) if not "".join(string.itertext()).strip()}

    def emptied(cell: re.Match[bytes]) -> bytes:
        return cell[1] + b"/>" if cell[2] is None or (cell[2] in blank and b't="s"' in cell[1]) else cell[0]

    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as copy:
        for name in archive.namelist():
            content = archive.read(name)
            copy.writestr(name, _TEXT_CELL.sub(emptied, content) if name.startswith("xl/worksheets/") else content)
    return out


def survey_open_document(archive: zipfile.ZipFile) -> dict[str, Survey]:
    surveys: dict[str, Survey] = {}
    survey, rows, column = Survey(), range(0), 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal survey, rows, column
        if tag == "table:table":
            survey, rows = surveys.setdefault(attributes.get("table:name", ""), Survey()), range(0)
        elif tag == "table:table-row":
            rows, column = range(rows.stop, rows.stop + int(attributes.get("table:number-rows-repeated", 1))), 0
        elif tag in {"table:table-cell", "table:covered-table-cell"}:
            first, column = column, column + int(attributes.get("table:number-columns-repeated", 1))
            if "office:value-type" in attributes:
                survey.values += len(rows) * (column - first)
                survey.rows, survey.columns = rows.stop, max(survey.columns, column)
            elif "table:formula" in attributes:
                survey.uncomputed.setdefault(first, []).append(rows.start)
            down, across = (int(attributes.get(f"table:number-{way}-spanned", 1)) - 1 for way in ("rows", "columns"))
            if down or across:
                survey.merges.append(((rows.start, first), (rows.start + down, first + across)))
        elif tag == "text:p" and survey.uncomputed.get(column - 1, [])[-1:] == [rows.start]:
            survey.uncomputed[column - 1].pop()  # a result of "" has no type, but it has a paragraph

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    with archive.open("content.xml") as part:
        parser.ParseFile(part)
    return surveys
