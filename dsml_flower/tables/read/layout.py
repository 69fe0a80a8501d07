"""Finding the header among the first rows of a text file or a sheet."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from dsml_flower.support.errors import InputError
from dsml_flower.support.lazy import cached_property
from dsml_flower.support.text import listed
from dsml_flower.tables.file_format import FileFormat
from dsml_flower.tables.limits import MAX_COLUMNS
from dsml_flower.tables.names import column_key, tidy
from dsml_flower.tables.typing.numbers import is_number

SAMPLE_ROWS = 100
HEADER_SEARCH_ROWS = 30  # When separators or sheets are compared, the header is sought among this many rows.
COMMENT_MARKS = ("#", "//")


@dataclass(frozen=True, eq=False)
class Row:
    """One of a file's first rows, with the number of the line that it starts on."""

    line: int
    cells: list[str]

    @cached_property
    def n_filled(self) -> int:
        return sum(map(bool, self.cells))

    @cached_property
    def reach(self) -> int:
        """The row's length without the empty cells at its end."""
        length = len(self.cells)
        while length and not self.cells[length - 1]:
            length -= 1
        return length

    def names_any(self, keys: frozenset[str]) -> bool:
        """Return whether a cell names one of the columns with these keys."""
        return any(column_key(cell.lstrip("#")) in keys for cell in self.cells if not is_number(cell))


@dataclass(frozen=True)
class Layout:
    """Where a table's header and data are."""

    header: Row | None
    start: int  # The index of the first row of data.

    def names(self, n_columns: int) -> list[str]:
        """Return a name for each column, which is empty where the header gives none."""
        names = self.header.cells[:n_columns] if self.header else []
        return names + [""] * (n_columns - len(names))


def make_row(line: int, cells: Sequence[str]) -> Row:
    """Return a row of tidied cells, or refuse one with too many columns."""
    if any(cells[MAX_COLUMNS:]):
        raise InputError(f"line {line} has {len(cells):,} columns, and the limit is {MAX_COLUMNS:,}.")
    return Row(line, list(map(tidy, cells[:MAX_COLUMNS])))


def table_rows(rows: Sequence[Row]) -> list[Row]:
    """Return the rows that are neither empty nor comments. If all look like comments, they are the table."""
    filled = [row for row in rows if row.n_filled]
    uncommented = [row for row in filled if not row.cells[0].startswith(COMMENT_MARKS)]
    return uncommented or filled


def most_common(values: Sequence[int]) -> int:
    """Return the mode of the values: the largest in a tie, and 0 if there are none."""
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value), default=0)


def find_layout(rows: Sequence[Row], file_format: FileFormat, expected: frozenset[str]) -> Layout:
    """Find the header and the first row of data, below any titles and comments.

    `expected` holds the keys of columns that the header should name. It tells a header from a wide title.
    """
    if not any(row.n_filled for row in rows):
        raise InputError("the file is empty. Export the table again.")
    first = _first_row_of_table(rows, file_format, expected)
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
        name = name.removeprefix("#").strip()  # The header was written as a comment, as NumPy does.
    return Layout(Row(first.line, [name, *first.cells[1:]]), index + 1)


def _first_row_of_table(rows: Sequence[Row], file_format: FileFormat, expected: frozenset[str]) -> Row:
    """Return the header or, if the file has none, the first row of data."""
    if file_format.header_line is not None:
        for row in rows:
            if row.line == file_format.header_line and row.n_filled:
                return row
        raise InputError(f"line {file_format.header_line} holds no header. Correct ⟦header_line⟧.")
    if file_format.no_header:
        return _first_data_row(rows)
    return _guess_header(rows, expected)


def _wide_rows(rows: Sequence[Row]) -> list[Row]:
    """Return the rows that are too full to be titles: they fill over half as many cells as most rows do."""
    usual_filled = most_common([row.n_filled for row in table_rows(rows)])
    return [row for row in rows if row.n_filled >= min(2, usual_filled) and 2 * row.n_filled > usual_filled]


def _first_regular_row(rows: Sequence[Row]) -> Row:
    """Return the first row that is shaped like most of the table's rows."""
    candidates = table_rows(rows)
    usual_reach = most_common([row.reach for row in candidates])
    usual_width = most_common([len(row.cells) for row in candidates])
    wide_rows = _wide_rows(rows)
    for row in candidates:
        if row in wide_rows and (row.reach >= usual_reach or len(row.cells) == usual_width):
            return row
    return candidates[0]


def _first_data_row(rows: Sequence[Row]) -> Row:
    """Return the first row of a table without a header. A row of numbers is no title, however short or empty it is."""
    first_regular = _first_regular_row(rows)
    for row in rows[: rows.index(first_regular)]:
        mostly_numbers = 2 * _count_numbers(row) >= row.n_filled > 0
        if len(row.cells) > 1 and mostly_numbers and not row.cells[0].startswith("# "):
            return row
    return first_regular


def _guess_header(rows: Sequence[Row], expected: frozenset[str]) -> Row:
    """Return the first regular row, unless only a row above or below it names an expected column."""
    first_regular = _first_regular_row(rows)
    if first_regular.names_any(expected):
        return first_regular
    uncommented = table_rows(rows)
    above = [row for row in rows if row.line < first_regular.line and row.n_filled > 1]
    for row in reversed(above):
        # NumPy writes its header as a comment, so a comment counts if numbers follow it.
        if row.names_any(expected) and (row in uncommented or _count_numbers(first_regular)):
            return row
    below = [row for row in _wide_rows(rows) if row.line >= first_regular.line]
    for row in below:
        if _count_numbers(row) > 1:
            break
        if row.names_any(expected) and not _looks_like_data(row, rows[rows.index(row) + 1 :], frozenset()):
            return row
    return first_regular


def _count_numbers(row: Row) -> int:
    return sum(map(is_number, row.cells))


def _looks_like_data(row: Row, below: Sequence[Row], expected: frozenset[str]) -> bool:
    """Return whether at least a third of a row's filled cells are numbers, or words that recur below."""
    filled = [cell for cell in row.cells if cell]
    if filled == [str(number) for number in range(len(filled))] and len(filled) > 2:
        return False  # This is how pandas numbers its columns.
    word_columns = [column for column, cell in enumerate(row.cells) if cell and not is_number(cell)]
    expected_columns = [column for column in word_columns if column_key(row.cells[column].lstrip("#")) in expected]
    if not all(_recurs(row, column, below) for column in expected_columns):
        return False  # Numbers may then name the other columns, as years and wavelengths do.
    n_data_cells = _count_numbers(row) + sum(_recurs(row, column, below) for column in word_columns)
    return 3 * n_data_cells >= len(filled)


def _recurs(row: Row, column: int, below: Sequence[Row]) -> bool:
    """Return whether a row's cell occurs again in its column, other than in a copy of the whole row."""
    return any(other.cells[column : column + 1] == [row.cells[column]] for other in below if other.cells != row.cells)
