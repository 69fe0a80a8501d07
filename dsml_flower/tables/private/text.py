"""CSV and its relatives, in a private study. The header line gives the separator, and every cell stays text."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import BinaryIO

import pandas as pd
import pyarrow as pa

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import counted
from dsml_flower.tables.file_format import SEPARATORS, FileFormat
from dsml_flower.tables.limits import MAX_COLUMNS
from dsml_flower.tables.names import tidy
from dsml_flower.tables.private.header import find_header
from dsml_flower.tables.private.source import Naming, Source
from dsml_flower.tables.read.decoding import open_text
from dsml_flower.tables.read.layout import COMMENT_MARKS, Row

_BLANK = " \t\u00a0\x1a"  # DOS programs end a file with Ctrl-Z
_UNDECODED = "\ufffd"
_ROWS_PER_BLOCK = 2_000
_EXCEL_HINT = re.compile(r"sep=([,;|\t])\n")
_SEPARATOR_NAMES = {mark: name for name, mark in SEPARATORS.items()}
_UP_TO_A_CLOSING_QUOTE = re.compile(r'((?:[^"]++|"")*+)"')


def read_text(file: BinaryIO, file_format: FileFormat, naming: Naming) -> Source:
    with open_text(file, file_format.encoding, tolerant=True) as text:
        lines = list(iter(text.line, ""))
    separator = file_format.separator
    hint = _EXCEL_HINT.fullmatch(lines[0]) if lines else None
    if hint:
        separator = separator or hint[1]
        lines[0] = "\n"

    header = None
    if file_format.no_header:
        start = (file_format.header_line or 1) - 1
        first = next((line for line in lines[start:] if line.strip() and not line.startswith(COMMENT_MARKS)), "")
        separator = separator or _separator_of(first, frozenset())
        names = naming.numbered_columns()
    else:
        header = _find_header(lines, separator, file_format, naming)
        separator = separator or _separator_of(lines[header.line - 1], naming.expected)
        start = header.line
        names = header.cells[: header.reach]
    reader = _Rows(lines, separator, len(names), header)
    columns = _as_columns(reader.from_line(start), len(names))
    where = f"header on line {header.line}" if header else "no header"
    return Source(
        names=names,
        cells=columns,
        form=f"text, {_SEPARATOR_NAMES[separator]}-separated, {where}",
        commas_separate=separator == ",",
        point_in_doubt=separator != ",",
        doubts=(*reader.doubts(), *_doubts_on_encoding(lines, file_format)),
    )


def _find_header(lines: list[str], separator: str | None, file_format: FileFormat, naming: Naming) -> Row:
    def rows() -> Iterator[Row]:
        for number, line in enumerate(lines, start=1):
            if "\0" in line:  # UTF-16 passes for UTF-8 otherwise.
                raise _wrong_encoding(file_format)
            yield _row_of(number, line, separator or _separator_of(line, naming.expected))

    header = find_header(rows(), file_format.header_line, naming.expected, naming.used)
    if _UNDECODED in lines[header.line - 1]:
        raise _wrong_encoding(file_format)
    if header.reach > MAX_COLUMNS:
        raise InputError(f"the table has {header.reach:,} columns, and the limit is {MAX_COLUMNS:,}.")
    return header


def _wrong_encoding(file_format: FileFormat) -> InputError:
    return InputError(
        f"the file is not {file_format.encoding or 'UTF-8'} text. Save it as UTF-8, or name its encoding with "
        "⟦encoding⟧ (cp1252 is usual on Windows, and Excel's 'Unicode text' is utf-16)."
    )


def _doubts_on_encoding(lines: list[str], file_format: FileFormat) -> list[str]:
    n_lines = sum(_UNDECODED in line for line in lines)
    if not n_lines:
        return []
    return [
        f"The file has bytes that are not {file_format.encoding or 'UTF-8'} text on {counted(n_lines, 'line')}, so "
        "those cells match no level. Name its encoding with ⟦encoding⟧ (cp1252 is usual on Windows)."
    ]


def _row_of(number: int, line: str, separator: str) -> Row:
    return Row(number, list(map(tidy, _cells_of([line], 0, separator)[0])))


def _separator_of(line: str, expected: frozenset[str]) -> str:
    """Return the separator that makes the most cells of a line. Decimal commas do so too, so a comma loses a tie."""

    def score(separator: str) -> tuple[bool, int, int, bool]:
        row = _row_of(0, line, separator)
        return row.n_filled > 1 and row.names_any(expected), row.n_filled, len(row.cells), separator != ","

    return max(SEPARATORS.values(), key=score)


def _cells_of(lines: Sequence[str], first: int, separator: str) -> tuple[list[str], int]:
    """Return the cells of the row that begins on a line, and the index of the next line.

    A quote that is not closed just before a separator or a line's end is an ordinary character.
    """
    cells = []
    index = first
    position = 0
    while position < len(lines[index]):
        quoted = _quoted_cell(lines, index, position, separator)
        if quoted is None:
            end = lines[index].find(separator, position)
            end = len(lines[index]) - 1 if end < 0 else end
            cell = lines[index][position:end]
        else:
            cell, index, end = quoted
        cells.append(cell)
        position = end + 1
    return cells, index + 1


def _quoted_cell(lines: Sequence[str], index: int, position: int, separator: str) -> tuple[str, int, int] | None:
    """Return a cell in quotes, its last line's index and the place of what ends it. None means there is none here."""
    position = _after_spaces(lines[index], position)
    if lines[index][position] != '"':
        return None
    position += 1
    pieces: list[str] = []
    for last in range(index, len(lines)):
        line = lines[last]
        closed = _UP_TO_A_CLOSING_QUOTE.match(line, position)
        if closed is not None:
            end = _after_spaces(line, closed.end())
            cell = "".join([*pieces, closed[1]]).replace('""', '"')
            return (cell, last, end) if line[end] in (separator, "\n") else None
        pieces.append(line[position:])
        position = 0
    return None


def _after_spaces(line: str, position: int) -> int:
    while line[position] == " ":  # Every line ends in a line feed.
        position += 1
    return position


class _Rows:
    """The rows below the header. One with the wrong number of cells is left out, since its cells may be shifted."""

    def __init__(self, lines: list[str], separator: str, width: int, header: Row | None) -> None:
        self._lines = lines
        self._separator = separator
        self._width = width
        self._n_fillable = width if header is None else len(header.cells)  # The last columns may have no name.
        self._header_line = None if header is None else lines[header.line - 1]
        self._misshapen: list[int] = []  # the numbers of their lines
        self._swallowing: list[int] = []
        self._n_wider = 0  # of the rows without a header

    def from_line(self, index: int) -> Iterator[list[str]]:
        blank = f'{_BLANK}{self._separator}"\n'
        while index < len(self._lines):
            line = self._lines[index]
            number = index + 1
            cells, index = self._split(index)
            is_empty = index == number and not line.strip(blank)
            if is_empty or line == self._header_line:  # Exports that were joined repeat their header.
                continue
            if len(cells) == self._width:
                yield cells
            elif line.startswith(COMMENT_MARKS) and len(cells) < self._width:
                continue
            elif self._fits(cells):
                yield (cells + [""] * self._width)[: self._width]
            else:
                self._misshapen.append(number)

    def _split(self, index: int) -> tuple[list[str], int]:
        """Return a row's cells, and the index of the line after it."""
        line = self._lines[index]
        if '"' not in line:
            return line[:-1].split(self._separator), index + 1
        try:  # It is many times faster, and reads the same wherever it does not fail.
            return next(csv.reader([line], delimiter=self._separator, skipinitialspace=True, strict=True)), index + 1
        except csv.Error:
            cells, end = _cells_of(self._lines, index, self._separator)
        if end == index + 1:
            return cells, end
        if not self._fits(cells):  # A stray quote must not take in the rows below it.
            return _cells_of([line], 0, self._separator)[0], index + 1
        if all(part.count(self._separator) >= self._width - 1 for part in self._lines[index:end]):
            self._swallowing.append(index + 1)
        return cells, end

    def _fits(self, cells: list[str]) -> bool:
        """Return whether a row has the header's cells, and beyond those only empty ones."""
        has_more = bool("".join(cells[self._n_fillable :]).strip(_BLANK))
        if self._header_line is None:
            self._n_wider += has_more
            return True
        return len(cells) >= self._width and not has_more

    def doubts(self) -> list[str]:
        doubts = []
        if self._misshapen:
            doubts.append(
                f"Left out {counted(len(self._misshapen), 'line')} without the header's {self._width} cells, such as "
                f"line {self._misshapen[0]}. A cell that holds the separator needs quotes. If the file was misread, "
                "use ⟦separator⟧ or ⟦header_line⟧."
            )
        if self._swallowing:
            doubts.append(
                f"A cell in quotes on line {self._swallowing[0]} runs over lines that look like rows of their own. "
                "If they are, remove the quotes: the guarantee needs each patient's rows to be read apart."
            )
        if self._n_wider:
            doubts.append(f"The columns after column {self._width} are not read, since no setting names them.")
        return doubts


def _as_columns(rows: Iterator[list[str]], width: int) -> list[pd.Series]:
    """Return the rows as columns in Arrow's form, which takes a fraction of the memory of Python's strings."""
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    for block in iter(lambda: list(islice(rows, _ROWS_PER_BLOCK)), []):
        for column, cells in zip(chunks, zip(*block, strict=True), strict=True):
            column.append(pa.array(cells, pa.large_string()))
    return [pd.Series(pd.arrays.ArrowExtensionArray(pa.chunked_array(column, pa.large_string()))) for column in chunks]
