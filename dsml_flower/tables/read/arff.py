"""Weka's ARFF. SciPy's reader has no strings, knows only ASCII, and ignores surplus cells."""

import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple
from urllib.parse import quote, unquote

import pandas as pd

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import counted, quoted
from dsml_flower.tables.limits import check_size
from dsml_flower.tables.read.decoding import Text, open_text
from dsml_flower.tables.read.frames import DATES, column_fault, wanted_as_text
from dsml_flower.tables.read.raw import RawTable, ReadRequest
from dsml_flower.tables.typing.columns import spelling

# Group 1 is an opening quote, group 2 the quoted text and group 3 a comment. Non-ASCII text and stray quotes match too.
_SPECIAL = re.compile(r"""(?<![^\s,{])(['"])((?:\\.|(?!\1)[^\\])*+)\1|(%.*)|[^\0-\x7f]+|['"]""")
_ATTRIBUTE = re.compile(r"@attribute\s+([^\s{]+)\s*(?:\{(.+)|(numeric|int|real|string|date|relational))", re.IGNORECASE)
_TEXT_KINDS = {"nominal", "string", "date"}  # The other kinds are numbers.
_COMMA = re.compile(r"\s*[,\t]\s*")


class _Attribute(NamedTuple):
    """A column, as its @attribute line declares it."""

    name: str
    kind: str
    levels: dict[str, None]  # An ordered set.

    def read(self, cell: str) -> str | float | None:
        """Return a cell's value, or None if it is missing. Raise ValueError if the declaration does not allow it."""
        if self.kind not in _TEXT_KINDS:
            return None if "?" in cell else float(cell)
        if self.kind != "nominal" or cell in self.levels:
            return unquote(cell)
        if cell != "?":
            raise ValueError(f"{cell} is no value of {self.name}")
        return None

    def dtype(self) -> pd.CategoricalDtype | type:
        if self.kind == "nominal":
            levels = dict.fromkeys(map(unquote, self.levels))
            return pd.CategoricalDtype(list(levels), ordered=True)
        return object if self.kind in _TEXT_KINDS else float


def read_arff(file: BinaryIO, encoding: str | None, request: ReadRequest) -> RawTable:
    """Read a dense ARFF file, giving each column the type that the header declares."""
    rows: list[list[str | float | None]] = []
    line_numbers = []
    n_malformed = 0
    with open_text(file, encoding, tolerant=request.row_by_row) as text:
        lines = _content_lines(text)
        attributes = list(_parse_header(lines, text))
        check_size(0, len(attributes))
        for line in lines:
            check_size(len(rows) + 1, len(attributes))
            try:
                rows.append(_parse_row(line, text.next_line - 1, attributes))
                line_numbers.append(text.next_line - 1)
            except InputError:
                if not request.row_by_row:
                    raise
                n_malformed += 1
    columns = []
    faults = {}
    for index, attribute in enumerate(attributes):
        columns.append(pd.Series([row[index] for row in rows], dtype=attribute.dtype()))
        if attribute.kind == "date" and not wanted_as_text(attribute.name, request):
            faults[index] = column_fault(attribute.name, DATES)
    names = [attribute.name for attribute in attributes]
    return RawTable(
        names, columns, "ARFF", lambda row: f"line {line_numbers[row]}", faults=faults, n_malformed_rows=n_malformed
    )


def _content_lines(text: Text) -> Iterator[str]:
    """Yield the lines that are not blank, with comments removed and quoted text percent-encoded."""
    while line := text.line():
        content = _SPECIAL.sub(_encode_special, line).strip()
        if content:
            yield content


def _parse_header(lines: Iterator[str], text: Text) -> Iterator[_Attribute]:
    """Yield the declared columns, consuming the lines up to and including @data."""
    for line in lines:
        if line.lower().startswith("@data"):
            return
        declaration = _ATTRIBUTE.match(line)
        if declaration:
            yield _parse_attribute(declaration)
        elif line.startswith("@") and not line.lower().startswith("@relation"):
            break
    raise InputError(f"the ARFF header is not valid, on or just before line {text.next_line - 1}. Correct it.")


def _parse_attribute(declaration: re.Match[str]) -> _Attribute:
    encoded_name, level_list, declared_kind = declaration.groups()
    name = spelling(unquote(encoded_name))
    kind = (declared_kind or "nominal").lower()
    if kind == "relational":
        raise column_fault(name, "holds tables of its own. Export one row for each case.")
    levels = _COMMA.split((level_list or "").strip("{} \t"))
    return _Attribute(name, kind, dict.fromkeys(levels))


def _parse_row(line: str, line_number: int, attributes: list[_Attribute]) -> list[str | float | None]:
    """Return the values of one line of data, or refuse a line that does not fit the header."""
    if line.startswith("{"):
        raise InputError(
            f"line {line_number} is a sparse ARFF row, which is not read. In Weka, apply the filter SparseToNonSparse "
            "and save the table again."
        )
    cells = _COMMA.split(line.removesuffix(","))
    if len(cells) != len(attributes):
        raise InputError(
            f"line {line_number} has {counted(len(cells), 'cell')}, but the table has {len(attributes)} columns. "
            "Correct or remove the line (rows cannot have weights)."
        )
    try:
        return list(map(_Attribute.read, attributes, cells))
    except ValueError as error:
        raise InputError(
            f"line {line_number} has a value that its @attribute line does not allow. Correct either.",
            f"The reader said: {quoted(unquote(str(error)), 200)}.",
        ) from None


def _encode_special(special: re.Match[str]) -> str:
    """Drop a comment, and percent-encode quoted or non-ASCII text so that it holds no comma or space."""
    opening_quote, quoted_text, comment = special.groups()
    if comment:
        return ""
    text = special[0]
    if opening_quote:  # An escaped line break or tab becomes a space, and any other escaped character is itself.
        text = re.sub(r"\\([^nrt])|\\.", lambda escape: escape[1] or " ", quoted_text)
    return quote(text or " ", safe="?+")
