"""Finding the header among the first rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from dsml_flower.errors import InputError
from dsml_flower.tables.limits import MAX_COLUMNS
from dsml_flower.tables.names import column_key, tidy
from dsml_flower.tables.numbers import is_number
from dsml_flower.tables.options import FileFormat
from dsml_flower.text import listed

SAMPLE_ROWS = 200
_COMMENT_MARKS = ("#", "//")


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def reach(self) -> int:
        """Its length without empty cells at the end."""
        return max((index + 1 for index, cell in enumerate(self.cells) if cell), default=0)

    def holds(self, keys: frozenset[str]) -> bool:
        return any(column_key(cell.lstrip("#")) in keys for cell in self.cells if not is_number(cell))


@dataclass(frozen=True)
class Layout:
    names: list[str]  # empty where the header's cell is
    start: int  # the index of the first row of data
    header_line: int | None


def make_row(line: int, cells: Sequence[str]) -> Row:
    if len(cells) > MAX_COLUMNS and any(cells[MAX_COLUMNS:]):
        raise InputError(f"line {line} has {len(cells):,} columns, and the limit is {MAX_COLUMNS:,}.")
    return Row(line, [tidy(cell) for cell in cells[:MAX_COLUMNS]])


def table_rows(rows: Sequence[Row]) -> list[Row]:
    """The rows that are neither empty nor comments."""
    return [row for row in rows if row.filled and not row.cells[0].startswith(_COMMENT_MARKS)]


def usual(values: Sequence[int]) -> int:
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value), default=0)


def find_layout(rows: Sequence[Row], file_format: FileFormat, expected: frozenset[str]) -> Layout:
    """`expected` holds the keys of columns that the header should name; it tells a header from a wide title."""
    if not any(row.filled for row in rows):
        raise InputError("the file is empty. Export the table again.")
    if file_format.header_line is not None:
        first = next((row for row in rows if row.line == file_format.header_line and row.filled), None)
        if first is None:
            raise InputError(f"line {file_format.header_line} holds no header. Correct --header-line.")
    else:
        first = _first_row(rows, frozenset() if file_format.no_header else expected)
    index = rows.index(first)
    if file_format.no_header:
        width = max(row.reach for row in rows[index:] if len(row.cells) == len(first.cells))
        return Layout([str(number + 1) for number in range(width)], index, None)
    if file_format.header_line is None and _looks_like_data(first, rows[index + 1 :], expected):
        raise InputError(
            f"line {first.line} looks like data, not like column names. Use --no-header if the file has no header, "
            f"or --header-line {first.line} if this is the header.",
            f"It holds {listed(first.cells, 4)}.",
        )
    names = first.cells[: first.reach]
    return Layout([re.sub(r"^# (?=\S)", "", names[0]), *names[1:]], index + 1, first.line)


def _first_row(rows: Sequence[Row], expected: frozenset[str]) -> Row:
    """The header, or the first row of data where there is none."""
    plain = table_rows(rows) or [row for row in rows if row.filled]
    reach, filled = usual([row.reach for row in plain]), usual([row.filled for row in plain])
    wide = [row for row in rows if row.filled >= min(2, filled) and 2 * row.filled > filled]
    width = usual([len(row.cells) for row in plain])
    fitting = [row for row in plain if row in wide and (row.reach >= reach or len(row.cells) == width)]
    first = (fitting or plain)[0]
    if first.holds(expected):
        return first
    for row in reversed([row for row in wide if row.line < first.line]):
        if row.holds(expected) and (row in plain or _numbers_in(first)):  # NumPy writes its header as a comment
            return row
    for row in (row for row in wide if row.line >= first.line):
        if _numbers_in(row) > 1:
            break
        if row.holds(expected) and not _looks_like_data(row, rows[rows.index(row) + 1 :], frozenset()):
            return row
    return first


def _numbers_in(row: Row) -> int:
    return sum(map(is_number, row.cells))


def _looks_like_data(row: Row, below: Sequence[Row], expected: frozenset[str]) -> bool:
    named = [cell for cell in row.cells if cell]
    if named == [str(number) for number in range(len(named))] and len(named) > 2:
        return False  # pandas' own numbering
    words = [at for at, cell in enumerate(row.cells) if cell and not is_number(cell)]
    awaited = [at for at in words if column_key(row.cells[at].lstrip("#")) in expected]
    if awaited:  # numbers may then name the other columns, as years and wavelengths do
        return all(_recurs(row, at, below) for at in awaited)
    signs = _numbers_in(row) + sum(_recurs(row, at, below) for at in words)
    return 3 * signs >= len(named)


def _recurs(row: Row, at: int, below: Sequence[Row]) -> bool:
    return any(other.cells[at : at + 1] == [row.cells[at]] for other in below if other.cells != row.cells)
