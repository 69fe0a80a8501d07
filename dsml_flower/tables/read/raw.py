"""A table as a reader hands it over, before its columns are typed."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

from dsml_flower.support.errors import InputError
from dsml_flower.tables.options import ColumnOptions


@dataclass(frozen=True, kw_only=True)
class ReadRequest:
    """What the caller knows before reading."""

    options: ColumnOptions
    expected: frozenset[str]  # the keys of columns that should be in the header
    as_text: frozenset[str]  # the keys of columns that must keep their spelling
    spelled: frozenset[str] = frozenset()  # likewise in a text file, though they may be measurements
    numbering: Callable[[int], list[str]]  # returns names for a number of columns, where there is no header
    row_by_row: bool = False  # in a private study, where no row may raise an error or decide how others are read


@dataclass(frozen=True)
class RawTable:
    """A source's columns, with what the reader learned about how they were written."""

    names: list[str]
    cells: list[pd.Series]  # a column each, indexed by what `place` takes
    form: str  # the format, in words for the user
    # It turns a series' index into words for a message, such as "line 12".
    place: Callable[[int], str] = field(default=lambda row: f"row {row + 1}")
    marks: frozenset[str] = frozenset()  # the decimal marks shown by cells that the reader has turned into numbers
    witnesses: int = 0  # the number of columns that show those marks
    swallowed: frozenset[str] = frozenset()  # the user's words for missing that the reader may have met among numbers
    commas_separate: bool = False
    point_in_doubt: bool = False  # `1.234` may as well be a whole number
    last_is_blank: bool = False  # the first lines all end in a separator
    positional: bool = False  # there is no header, so the columns are numbered
    in_memory: bool = False
    faults: dict[int, InputError] = field(default_factory=dict)  # by position; raised only if that column is used
    codebooks: dict[str, dict[str, str]] = field(default_factory=dict)  # as in `Origin`, before any recode
    codes: dict[str, dict[str, str]] = field(default_factory=dict)  # by column, the code of each label that it shows
    # These two are filled in only for a reading `row_by_row`, whose cells keep their codes.
    value_labels: dict[str, dict[str, str]] = field(default_factory=dict)  # by column, the label of each code
    n_malformed_rows: int = 0  # They are left out.
