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

_SPECIAL = re.compile(r"""(?<![^\s,{])(['"])((?:\\.|(?!\1)[^\\])*+)\1|(%.*)|[^\0-\x7f]+|['"]""")
_ATTRIBUTE = re.compile(r"@attribute\s+([^\s{]+)\s*(?:\{(.+)|(numeric|int|real|string|date|relational))", re.IGNORECASE)
_TYPES = {"nominal": "category", "string": object, "date": object}  # the other kinds are numbers
_COMMA = re.compile(r"\s*[,\t]\s*")


class _Attribute(NamedTuple):
    name: str
    kind: str
    levels: dict[str, None]  # in their order

    def read(self, cell: str) -> str | float | None:
        if self.kind not in _TYPES:
            return None if "?" in cell else float(cell)
        if self.kind != "nominal" or cell in self.levels:
            return unquote(cell)
        if cell != "?":
            raise ValueError(f"{cell} is no value of {self.name}")
        return None


def read_arff(file: BinaryIO, encoding: str | None, request: ReadRequest) -> RawTable:
    with open_text(file, encoding) as text:
        lines = filter(None, (_SPECIAL.sub(_plain, line).strip() for line in iter(text.line, "")))
        attributes, rows, places = list(_header(lines, text)), [], []
        check_size(0, len(attributes))
        for line in lines:
            places.append(text.next_line - 1)
            check_size(len(places), len(attributes))
            rows.append(_row(line, places[-1], attributes))
    cells, faults = [], {}
    for at, (name, kind, levels) in enumerate(attributes):
        ordered = pd.CategoricalDtype(list(dict.fromkeys(map(unquote, levels))), ordered=True)
        dtype = ordered if kind == "nominal" else _TYPES.get(kind, float)
        cells.append(pd.Series([row[at] for row in rows], dtype=dtype))
        if kind == "date" and not wanted_as_text(name, request):
            faults[at] = column_fault(name, DATES)
    return RawTable([one.name for one in attributes], cells, "ARFF", lambda row: f"line {places[row]}", faults=faults)


def _header(lines: Iterator[str], text: Text) -> Iterator[_Attribute]:
    for line in lines:
        if line.lower().startswith("@data"):
            return
        if found := _ATTRIBUTE.match(line):
            name, kind = spelling(unquote(found[1])), (found[3] or "nominal").lower()
            if kind == "relational":
                raise column_fault(name, "holds tables of its own. Export one row for each case.")
            yield _Attribute(name, kind, dict.fromkeys(_COMMA.split((found[2] or "").strip("{} \t"))))
        elif line.startswith("@") and not line.lower().startswith("@relation"):
            break
    raise InputError(f"the ARFF header is not valid, on or just before line {text.next_line - 1}. Correct it.")


def _row(line: str, number: int, attributes: list[_Attribute]) -> list[str | float | None]:
    if line.startswith("{"):
        raise InputError(
            f"line {number} is a sparse ARFF row, which is not read. In Weka, apply the filter SparseToNonSparse and "
            "save the table again."
        )
    cells = _COMMA.split(line.removesuffix(","))
    if len(cells) != len(attributes):
        raise InputError(
            f"line {number} has {counted(len(cells), 'cell')}, but the table has {len(attributes)} columns. Correct "
            "or remove the line (rows cannot have weights)."
        )
    try:
        return list(map(_Attribute.read, attributes, cells))
    except ValueError as error:
        raise InputError(
            f"line {number} has a value that its @attribute line does not allow. Correct either.",
            f"The reader said: {quoted(unquote(str(error)), 200)}.",
        ) from None


def _plain(special: re.Match[str]) -> str:
    """Quoted and foreign text is percent-encoded, so that it holds no comma or space."""
    if special[3]:  # a comment
        return ""
    text = re.sub(r"\\([^nrt])|\\.", lambda escape: escape[1] or " ", special[2]) if special[1] else special[0]
    return quote(text or " ", safe="?+")
