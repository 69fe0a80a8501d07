"""What a reader of a private study is told, and what it hands over."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from dsml_flower.support.errors import InputError
from dsml_flower.tables.limits import MAX_COLUMNS


@dataclass(frozen=True)
class Naming:
    """The keys of the columns that settings name."""

    expected: frozenset[str]  # by the file's owner, so they may help to find the header
    used: frozenset[str]  # by the study or the owner

    def numbered_columns(self, first: int = 1) -> list[str]:
        """Return names for the columns of a file without a header, up to the last that a setting names.

        The file's own number of columns is that of its rows, which one patient could change.
        """
        last = max((int(key) for key in self.used if key.isdecimal() and len(key) < 10), default=1)
        if last > MAX_COLUMNS:
            raise InputError(f"a setting names column {last:,}, and the limit is {MAX_COLUMNS:,} columns.")
        return [str(number) for number in range(first, max(last, first) + 1)]


@dataclass(frozen=True, kw_only=True)
class Source:
    """A table's columns, before any cell has a meaning."""

    names: list[str]
    cells: list[pd.Series]
    form: str  # the format, in words
    commas_separate: bool = False  # so the comma of 1,234 more likely groups thousands
    point_in_doubt: bool = False  # 1.234 may as well be a whole number
    labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by column, the value label of each code
    doubts: tuple[str, ...] = ()  # for the owner alone
