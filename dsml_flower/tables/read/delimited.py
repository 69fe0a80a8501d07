"""CSV and its relatives: the first rows show the separator, the header and the columns that may hold numbers."""

import re
from typing import BinaryIO

from dsml_flower.support.errors import InputError
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import SEPARATORS, FileFormat
from dsml_flower.tables.read.decoding import Text, open_text
from dsml_flower.tables.read.layout import COMMENT_MARKS, SAMPLE_ROWS, Row, find_layout, make_row, table_rows, usual
from dsml_flower.tables.read.raw import RawTable, ReadRequest
from dsml_flower.tables.read.records import Records, split_lines
from dsml_flower.tables.typing.numbers import are_lists, is_number, marks_shown

_HEAD_CHARACTERS = 1_000_000
_SAMPLED_ROWS = 60
_HEAD_LINES = 20_000
_SEPARATOR_NAMES = {mark: name for name, mark in SEPARATORS.items()}


def read_delimited(file: BinaryIO, file_format: FileFormat, request: ReadRequest) -> RawTable:
    with open_text(file, file_format.encoding) as text:
        head = _head(text, file_format.header_line or 0)
    separator, rows = _find_separator(head, file_format.separator, request.expected)
    layout = find_layout(rows, file_format, request.expected)
    sample = [row for row in rows[layout.start :] if row.filled]
    least, most, length = _widths(layout.header, sample)
    names = request.numbering(length) if layout.header is None else layout.names(length)
    shown, words = {}, {}  # for each column that begins with numbers, their decimal marks and its words for missing
    for at, name in enumerate(names):
        missing = request.options.missing_in(name)
        cells = {row.cells[at] for row in sample[:_SAMPLED_ROWS] if at < len(row.cells)} - missing
        spelled = column_key(name) in request.as_text | request.spelled or are_lists(cells)
        if not spelled and all(map(is_number, cells)):
            shown[at], words[at] = marks_shown(cells), missing
    marks = frozenset(file_format.decimal or set().union(*shown.values()))
    decimal, doubted = "," if marks == {","} else ".", {at for at in shown if len(marks) != 1 and not shown[at]}
    records = Records(separator, least, most, length, decimal, words, doubted)
    while True:  # numbers forget their spelling, so a column that turns out to be text has to be read again
        numeric = set(records.numeric)
        with open_text(file, file_format.encoding) as text:
            for _ in range(rows[layout.start].line - 1 if layout.start < len(rows) else len(head)):
                text.line()
            series, lines = records.read(text)
        if numeric == set(records.numeric):
            break
    form = f"text, {_SEPARATOR_NAMES[separator]}-separated" + ", decimal comma" * (decimal == ",")
    form += f", header on line {layout.header.line}" if layout.header else ", no header"
    return RawTable(
        names,
        series,
        form,
        lambda row: f"line {lines[row]}",
        marks,
        witnesses=sum(bool(shown[at]) for at in numeric),
        swallowed=frozenset(records.swallowed),
        commas_separate=separator == ",",
        point_in_doubt=separator != ",",
        last_is_blank=least < length,
        positional=layout.header is None,
    )


def _head(text: Text, header_line: int) -> list[str]:
    """The first lines: enough to hold the header and a sample of the rows, however many comments come first."""
    lines: list[str] = []
    rows = characters = 0
    while rows < SAMPLE_ROWS and characters < _HEAD_CHARACTERS and len(lines) < _HEAD_LINES and (line := text.line()):
        comment = line.startswith(COMMENT_MARKS)
        # A lone quote in a comment, or in a title that --header-line passes over, opens no cell.
        if (comment or len(lines) + 1 < header_line) and line.count('"') % 2:
            line = line.replace('"', "")
        lines.append(line)
        rows += len(lines) >= header_line and not comment and not line.isspace()
        characters += len(line)
    return lines


def _find_separator(lines: list[str], given: str | None, expected: frozenset[str]) -> tuple[str, list[Row]]:
    if lines and (hint := re.fullmatch(r"sep=([,;|\t])\n", lines[0])):  # Excel's way to say it
        given, lines = given or hint[1], ["\n", *lines[1:]]
    if given:
        return given, _rows(lines, given)
    splits, failures = {}, []
    for separator in SEPARATORS.values():
        if any(separator in line for line in lines):
            try:
                splits[separator] = _rows(lines, separator)
            except InputError as failure:  # the wrong separator makes one huge cell of a wide row
                failures.append(failure)
    merits = {separator: _merit(separator, rows, expected) for separator, rows in splits.items()}
    if fitting := [separator for separator in splits if merits[separator][0]]:
        best = max(fitting, key=merits.__getitem__)
        return best, splits[best]
    if failures:
        raise failures[0]
    return ";", _rows(lines, ";")  # a single column, whose commas are decimal ones


def _rows(lines: list[str], separator: str) -> list[Row]:
    return [make_row(span.start, cells) for span, cells in split_lines(lines, separator)]


def _merit(separator: str, rows: list[Row], expected: frozenset[str]) -> tuple[bool, bool, bool, float, bool, int]:
    widths = [len(row.cells) for row in table_rows(rows)]
    width = usual(widths)
    naming = [row for row in rows if row.filled][:30]
    named = any(row.holds(expected) for row in naming if len(row.cells) > 1)
    alone = any(row.holds(expected) for row in naming[:1] if len(row.cells) == 1)  # the header of a single column
    evenness = round(widths.count(width) / max(len(widths), 1), 1)
    # Decimal commas split rows evenly too, so a comma loses every tie.
    return named or (width > 1 and not alone), named, width > 1, evenness, separator != ",", width


def _widths(header: Row | None, sample: list[Row]) -> tuple[int, int, int]:
    """As `Records` takes them."""
    length = usual([len(row.cells) for row in table_rows(sample)])
    if header is None:
        return max(row.reach for row in sample if len(row.cells) == length), length, length
    length = max(length, header.reach)
    most = min(length, len(header.cells))
    return header.reach, most, most if any(row.reach > most for row in sample) else length  # such a row stands out
