"""A table as a reader hands it over, before its columns are typed."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd


@dataclass(frozen=True)
class Wishes:
    """What the caller knows before reading, as column keys."""

    expected: frozenset[str] = frozenset()  # should be in the header
    as_text: frozenset[str] = frozenset()  # must keep their spelling
    plain_missing: bool = True  # the usual spellings of missing hold in every other column


@dataclass(frozen=True)
class RawTable:
    names: list[str]
    cells: list[pd.Series]  # a column each, indexed by the row's number among the data rows
    form: str
    place: Callable[[int], str] = field(default=lambda row: f"row {row + 1}")
    marks: frozenset[str] = frozenset()  # the decimal marks that the file shows, or the one that was given
    positional: bool = False
    in_memory: bool = False
