"""Finding the header among the first rows of a text file or a sheet."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from dsml_flower.support.errors import InputError
from dsml_flower.support.lazy import cached_property
from dsml_flower.support.text import listed
from dsml_flower.tables.limits import MAX_COLUMNS
from dsml_flower.tables.names import column_key, tidy
from dsml_flower.tables.options import FileFormat
from dsml_flower.tables.typing.numbers import is_number

SAMPLE_ROWS = 100
COMMENT_MARKS = ("#", "//")


@dataclass(frozen=True, eq=False)
class Row:
    line: int
    cells: list[str]

    @cached_property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @cached_property
    def reach(self) -> int:
        """Its length without empty cells at the end."""
        return next((at for at in range(len(self.cells), 0, -1) if self.cells[at - 1]), 0)

    def holds(self, keys: frozenset[str]) -> bool:
        return any(column_key(cell.lstrip("#")) in keys for cell in self.cells if not is_number(cell))


@dataclass(frozen=True)
class Layout:
    header: Row | None
    start: int  # the index of the first row of data

    def names(self, count: int) -> list[str]:
        """Empty where the header's cell is."""
        return [*(self.header.cells if self.header else ()), *[""] * count][:count]


def make_row(line: int, cells: Sequence[str]) -> Row:
    if any(cells[MAX_COLUMNS:]):
        raise InputError(f"line {line} has {len(cells):,} columns, and the limit is {MAX_COLUMNS:,}.")
    return Row(line, list(map(tidy, cells[:MAX_COLUMNS])))


def table_rows(rows: Sequence[Row]) -> list[Row]:
    """The rows that are neither empty nor, if there are others, comments."""
    filled = [row for row in rows if row.filled]
    return [row for row in filled if not row.cells[0].startswith(COMMENT_MARKS)] or filled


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
            raise InputError(f"line {file_format.header_line} holds no header. Correct ⟦header_line⟧.")
    else:
        first = _first_data(rows) if file_format.no_header else _header(rows, expected)
    index = rows.index(first)
    if file_format.no_header:
        return Layout(None, index)
    if file_format.header_line is None and _looks_like_data(first, rows[index + 1 :], expected):
        raise InputError(
            f"line {first.line} looks like data, not like column names. Use ⟦no_header=True⟧ if the file has no "
            f"header, or ⟦header_line={first.line}⟧ if this is the header.",
            f"It holds {listed(first.cells, 4)}.",
        )
    name = first.cells[0]
    if name.startswith("# ") or column_key(name.removeprefix("#")) in expected:
        name = name.removeprefix("#").strip()
    return Layout(Row(first.line, [name, *first.cells[1:]]), index + 1)


def _wide_rows(rows: Sequence[Row]) -> tuple[list[Row], Row]:
    """The rows that are too full for titles, and the first one that is shaped like the table's."""
    plain = table_rows(rows)
    reach, filled = usual([row.reach for row in plain]), usual([row.filled for row in plain])
    wide = [row for row in rows if row.filled >= min(2, filled) and 2 * row.filled > filled]
    width = usual([len(row.cells) for row in plain])
    fitting = (row for row in plain if row in wide and (row.reach >= reach or len(row.cells) == width))
    return wide, next(fitting, plain[0])


def _first_data(rows: Sequence[Row]) -> Row:
    """A row with numbers is no title, however short or empty it is."""
    first = _wide_rows(rows)[1]
    above = (row for row in rows[: rows.index(first)] if len(row.cells) > 1 and 2 * _numbers_in(row) >= row.filled > 0)
    return next((row for row in above if not row.cells[0].startswith("# ")), first)


def _header(rows: Sequence[Row], expected: frozenset[str]) -> Row:
    plain, (wide, first) = table_rows(rows), _wide_rows(rows)
    if first.holds(expected):
        return first
    for row in reversed([row for row in rows if row.line < first.line and row.filled > 1]):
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
    if not all(_recurs(row, at, below) for at in awaited):
        return False  # numbers may then name the other columns, as years and wavelengths do
    signs = _numbers_in(row) + sum(_recurs(row, at, below) for at in words)
    return 3 * signs >= len(named)


def _recurs(row: Row, at: int, below: Sequence[Row]) -> bool:
    return any(other.cells[at : at + 1] == [row.cells[at]] for other in below if other.cells != row.cells)
