"""A file, a data frame or an array as named columns of untyped cells, for a private study."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from dsml_flower.tables.file_format import FileFormat
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions, Guard
from dsml_flower.tables.read.raw import ReadRequest
from dsml_flower.tables.read.sheet import numbered
from dsml_flower.tables.read.sources import read_raw


@dataclass(frozen=True, kw_only=True)
class Source:
    names: list[str]
    cells: list[pd.Series]
    form: str = ""
    decimal: str = ","  # the mark by which 1,234 is read, unless the owner states one
    labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by column, the value label of each code
    positional: bool = False
    doubts: tuple[str, ...] = ()  # for the owner alone


def read_source(source: Any, options: ColumnOptions, file_format: FileFormat, guard: Guard | None) -> Source:
    expected = frozenset(column_key(name) for _, name in options.used_columns())
    request = ReadRequest(options=options, expected=expected, as_text=frozenset(), numbering=numbered)
    raw = read_raw(source, file_format, request)
    return Source(names=raw.names, cells=raw.cells, form=raw.form, positional=raw.positional)
