"""Finding a table's header without a look at its rows.

Each line is judged by its own cells, from the top down, and the search ends at the header.
"""

import re
from collections.abc import Iterable

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed
from dsml_flower.tables.names import column_key
from dsml_flower.tables.read.layout import COMMENT_MARKS, Row
from dsml_flower.tables.typing.numbers import is_number

SEARCHED_LINES = 1000
_MIN_NAMES = 3  # A line with fewer cells may be a title.
_DATE = re.compile(r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}(?:[ T].*)?")


def find_header(rows: Iterable[Row], stated_line: int | None, expected: frozenset[str], used: frozenset[str]) -> Row:
    """Return the header, with a comment's mark taken off.

    `expected` are the keys of the columns that the file's owner names, and `used` those that the study names. A study
    has a say only in a table of one or two columns: one that named a cell could otherwise make a header of its row.
    """
    header = _guess(rows, expected, used) if stated_line is None else _on_line(rows, stated_line)
    if stated_line is None and not header.names_any(expected) and _looks_like_data(header):
        raise InputError(
            "its first row looks like data, not like column names. Use ⟦no_header=True⟧ if the file has no header, or "
            "give the header's line with ⟦header_line⟧.",
            f"Line {header.line} holds {listed(header.cells, 4)}.",
        )
    name = header.cells[0]
    if name.startswith("# ") or column_key(name.removeprefix("#")) in expected | used:
        name = name.removeprefix("#").strip()  # NumPy writes a header as a comment.
    return Row(header.line, [name, *header.cells[1:]])


def _on_line(rows: Iterable[Row], line: int) -> Row:
    header = next((row for row in rows if row.line >= line), None)
    if header is None or header.line != line or not header.n_filled:
        raise InputError(f"line {line} holds no header. Correct ⟦header_line⟧.")
    return header


def _guess(rows: Iterable[Row], expected: frozenset[str], used: frozenset[str]) -> Row:
    """Return the first line that names an expected column or is too full to be a title; or else the first of all."""
    titles: list[Row] = []
    for row in rows:
        if row.line > SEARCHED_LINES:
            break
        if not row.n_filled:
            continue
        if row.n_filled > 1 and row.names_any(expected):
            return row
        if _is_comment(row):
            continue
        is_full = row.n_filled >= _MIN_NAMES and 2 * row.n_filled > row.reach
        if is_full or (not titles and _is_narrow_header(row, used)):
            return row
        titles.append(row)
    if not titles:
        raise InputError("the file has no header. Export the table again.")
    return titles[0]


def _is_comment(row: Row) -> bool:
    """Return whether a line is a comment. A first column may be called # or #id."""
    first = row.cells[0]
    return first.startswith(COMMENT_MARKS) and (" " in first or row.n_filled < _MIN_NAMES)


def _is_narrow_header(row: Row, used: frozenset[str]) -> bool:
    return all(column_key(cell) in used for cell in row.cells if cell)


def _looks_like_data(row: Row) -> bool:
    filled = [cell for cell in row.cells if cell]
    if len(filled) >= _MIN_NAMES and filled == [str(number) for number in range(len(filled))]:
        return False  # This is how pandas numbers its columns.
    return any(is_number(cell) or _DATE.fullmatch(cell) for cell in filled)
