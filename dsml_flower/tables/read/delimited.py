"""CSV and its relatives: the first rows show the separator, the header and the columns that may hold numbers."""

import re
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

from dsml_flower.support.errors import InputError
from dsml_flower.tables.file_format import SEPARATORS, FileFormat
from dsml_flower.tables.names import column_key
from dsml_flower.tables.read.decoding import Text, open_text
from dsml_flower.tables.read.layout import (
    COMMENT_MARKS,
    HEADER_SEARCH_ROWS,
    SAMPLE_ROWS,
    Row,
    find_layout,
    make_row,
    most_common,
    table_rows,
)
from dsml_flower.tables.read.raw import RawTable, ReadRequest
from dsml_flower.tables.read.records import Records, RowWidths, split_lines
from dsml_flower.tables.typing.numbers import are_lists, is_number, marks_shown

_HEAD_CHARACTERS = 1_000_000
_TYPING_ROWS = 60
_HEAD_LINES = 20_000
_SEPARATOR_NAMES = {mark: name for name, mark in SEPARATORS.items()}


class _NumericColumn(NamedTuple):
    """A column whose first cells are all numbers or missing."""

    decimal_marks: set[str]
    missing_words: frozenset[str]


class _SeparatorScore(NamedTuple):
    """How well a separator splits the first lines. Scores are compared field by field."""

    is_plausible: bool
    finds_expected_name: bool
    splits_rows: bool
    share_of_usual_width: float
    is_not_comma: bool  # Decimal commas split rows evenly too, so a comma loses every tie.
    usual_width: int


def read_delimited(file: BinaryIO, file_format: FileFormat, request: ReadRequest) -> RawTable:
    """Work out the dialect from the first lines, and then read the whole file in it."""
    with open_text(file, file_format.encoding) as text:
        head = _read_head(text, file_format.header_line or 0)
    separator, rows = _find_separator(head, file_format.separator, request.expected)
    layout = find_layout(rows, file_format, request.expected)
    sample = [row for row in rows[layout.start :] if row.n_filled]
    widths = _row_widths(layout.header, sample)
    names = request.numbering(widths.usual) if layout.header is None else layout.names(widths.usual)

    numeric = _numeric_columns(names, sample, request)
    marks = frozenset(file_format.decimal or set().union(*(column.decimal_marks for column in numeric.values())))
    decimal = "," if marks == {","} else "."
    ambiguous = set()
    if len(marks) != 1:
        ambiguous = {index for index, column in numeric.items() if not column.decimal_marks}
    missing_words = {index: column.missing_words for index, column in numeric.items()}
    records = Records(separator, widths, decimal, missing_words, ambiguous)

    n_skipped_lines = rows[layout.start].line - 1 if layout.start < len(rows) else len(head)
    while True:  # Numbers forget their spelling, so a column that turns out to be text has to be read again.
        n_numeric = len(records.numeric)
        with open_text(file, file_format.encoding) as text:
            for _ in range(n_skipped_lines):
                text.line()
            columns, line_numbers = records.read(text)
        if len(records.numeric) == n_numeric:
            break
    return RawTable(
        names,
        columns,
        _describe_dialect(separator, decimal, layout.header),
        lambda row: f"line {line_numbers[row]}",
        marks,
        witnesses=sum(bool(numeric[index].decimal_marks) for index in records.numeric),
        swallowed=frozenset(records.missing_words_seen),
        commas_separate=separator == ",",
        point_in_doubt=separator != ",",
        last_is_blank=widths.required < widths.usual,
        positional=layout.header is None,
    )


def _numeric_columns(names: Sequence[str], sample: list[Row], request: ReadRequest) -> dict[int, _NumericColumn]:
    """Return, by index, the columns that begin with numbers and need not keep their spelling."""
    keep_spelling = request.as_text | request.spelled
    columns = {}
    for index, name in enumerate(names):
        missing_words = request.options.missing_in(name)
        cells = {row.cells[index] for row in sample[:_TYPING_ROWS] if index < len(row.cells)} - missing_words
        if column_key(name) in keep_spelling or are_lists(cells):
            continue
        if all(map(is_number, cells)):
            columns[index] = _NumericColumn(marks_shown(cells), missing_words)
    return columns


def _describe_dialect(separator: str, decimal: str, header: Row | None) -> str:
    phrases = ["text", f"{_SEPARATOR_NAMES[separator]}-separated"]
    if decimal == ",":
        phrases.append("decimal comma")
    phrases.append(f"header on line {header.line}" if header else "no header")
    return ", ".join(phrases)


def _read_head(text: Text, header_line: int) -> list[str]:
    """Return enough lines to hold the header and a sample of the rows, however many comments come first."""
    lines: list[str] = []
    n_rows = 0
    n_characters = 0
    while n_rows < SAMPLE_ROWS and n_characters < _HEAD_CHARACTERS and len(lines) < _HEAD_LINES:
        line = text.line()
        if not line:
            break
        is_above_header = len(lines) + 1 < header_line
        if line.startswith(COMMENT_MARKS) or is_above_header:
            if line.count('"') % 2:  # A lone quote in a comment or a title opens no cell.
                line = line.replace('"', "")
        elif not line.isspace():
            n_rows += 1
        lines.append(line)
        n_characters += len(line)
    return lines


def _find_separator(lines: list[str], given: str | None, expected: frozenset[str]) -> tuple[str, list[Row]]:
    """Return the separator, which is guessed unless the user or the file gives it, and the lines split by it."""
    excel_hint = re.fullmatch(r"sep=([,;|\t])\n", lines[0]) if lines else None
    if excel_hint:
        given = given or excel_hint[1]
        lines = ["\n", *lines[1:]]
    if given:
        return given, _split_rows(lines, given)
    splits = {}
    failures = []
    for separator in SEPARATORS.values():
        if any(separator in line for line in lines):
            try:
                splits[separator] = _split_rows(lines, separator)
            except InputError as failure:  # The wrong separator makes one huge cell of a wide row.
                failures.append(failure)
    scores = {separator: _score_separator(separator, rows, expected) for separator, rows in splits.items()}
    plausible = [separator for separator, score in scores.items() if score.is_plausible]
    if plausible:
        best = max(plausible, key=lambda separator: scores[separator])
        return best, splits[best]
    if failures:
        raise failures[0]
    return ";", _split_rows(lines, ";")  # The table has a single column, whose commas are decimal ones.


def _split_rows(lines: list[str], separator: str) -> list[Row]:
    return [make_row(span.start, cells) for span, cells in split_lines(lines, separator)]


def _score_separator(separator: str, rows: list[Row], expected: frozenset[str]) -> _SeparatorScore:
    widths = [len(row.cells) for row in table_rows(rows)]
    usual_width = most_common(widths)
    top_rows = [row for row in rows if row.n_filled][:HEADER_SEARCH_ROWS]
    finds_expected_name = any(row.names_any(expected) for row in top_rows if len(row.cells) > 1)
    is_single_column = any(row.names_any(expected) for row in top_rows[:1] if len(row.cells) == 1)
    return _SeparatorScore(
        is_plausible=finds_expected_name or (usual_width > 1 and not is_single_column),
        finds_expected_name=finds_expected_name,
        splits_rows=usual_width > 1,
        share_of_usual_width=round(widths.count(usual_width) / max(len(widths), 1), 1),
        is_not_comma=separator != ",",
        usual_width=usual_width,
    )


def _row_widths(header: Row | None, sample: list[Row]) -> RowWidths:
    """Work out from the header and the first rows how many cells every row should have."""
    usual = most_common([len(row.cells) for row in table_rows(sample)])
    if header is None:
        required = max(row.reach for row in sample if len(row.cells) == usual)
        return RowWidths(required=required, fillable=usual, usual=usual)
    usual = max(usual, header.reach)
    fillable = min(usual, len(header.cells))
    if any(row.reach > fillable for row in sample):
        usual = fillable  # A row that overruns the header then stands out, and is refused.
    return RowWidths(required=header.reach, fillable=fillable, usual=usual)
