"""One column of cells to one typed column. Text is examined once for each different spelling, not for each cell.

A spelling is a cell as tidy text. A mark is a decimal mark, which a cell shows if it can be read in only one way.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal

import numpy as np
import pandas as pd

from dsml_flower.support.errors import InputError
from dsml_flower.support.lazy import cached_property
from dsml_flower.support.text import printable, quoted
from dsml_flower.tables.limits import LARGEST_NUMBER
from dsml_flower.tables.missing_spellings import USUAL_MISSING
from dsml_flower.tables.names import SAS_ZERO, level_key, tidy
from dsml_flower.tables.read.precision import are_blurred, as_decimals
from dsml_flower.tables.table import Column
from dsml_flower.tables.typing import numbers
from dsml_flower.tables.typing.recodes import Recode

UNDECLARED = "undeclared"  # in the `attrs` of a series that is categorical only to save time and memory
_JUDGED_CELLS = 5_000  # about as many are sampled from a column that has more spellings than this
_LARGEST_PLAIN_NUMBER = 1e16  # From here on, Python writes a float with an exponent.
_LARGEST_FRACTIONAL_CODE = 1e5  # up to which a code such as 99.9 is also sought as 32 bits store it
_BOUND = re.compile(r"(?:(?P<below>[<\u2264])|[>\u2265])=? ?(?P<limit>.{1,20})")


@dataclass(frozen=True)
class Marks:
    """What a whole file says about its decimal mark."""

    shown: frozenset[str] = frozenset()
    point_in_doubt: bool = False  # `1.234` may as well be a whole number
    witnesses: int = 0  # the columns that show a mark; none if the user gave it
    commas_separate: bool = False  # the file's separator is a comma

    @property
    def given(self) -> bool:
        """Whether the user named the decimal mark."""
        return bool(self.shown) and not self.witnesses


def spelling(value: object) -> str:
    """Return a cell as tidy text. A whole number has no fraction, however it is stored."""
    if isinstance(value, str):
        return tidy(value)
    if (
        isinstance(value, float | np.floating)
        and float(value).is_integer()
        and abs(float(value)) < _LARGEST_PLAIN_NUMBER
    ):
        return str(int(value))
    return tidy(value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value))


def _readings(spellings: Iterable[str]) -> list[float]:
    """Return the numbers that an option's values stand for, also as a 32-bit column stores a fraction."""
    parsed = (numbers.parse(cell, "," if "," in cell else ".") for cell in spellings)
    codes = [code for code in parsed if code is not None]
    return codes + [float(np.float32(code)) for code in codes if abs(code) < _LARGEST_FRACTIONAL_CODE and code % 1]


def _with_true_zeros(values: np.ndarray) -> np.ndarray:
    """Return the values with 0 for what pandas makes of a zero in a SAS transport file."""
    blurred = (values > 0.999 * SAS_ZERO) & (values < 1.001 * SAS_ZERO)
    return np.where(blurred, 0.0, values) if blurred.any() else values


@dataclass
class Cells:
    """One column of a file as it was read, before it has a type."""

    name: str
    series: pd.Series
    missing: frozenset[str]  # the spellings of a missing value
    place: Callable[[int], str]  # It says where a row is in the file, such as on which line.
    codes: Mapping[str, str] = field(default_factory=dict)  # the code of each of its value labels
    _stored: set[str] = field(default_factory=set)  # spellings of true numbers among text, which no mark can change
    _absent: set[str] = field(default_factory=set)  # the spellings of missing that it holds

    @property
    def stored_as_numbers(self) -> bool:
        return self.series.dtype.kind in "iuf"

    @property
    def declared(self) -> bool:
        """Whether its owner stored it as categories."""
        return str(self.series.dtype).startswith(("category", "dictionary")) and UNDECLARED not in self.series.attrs

    @property
    def declared_order(self) -> list[str]:
        """The column's levels, if its owner gave them an order."""
        kind = self.series.dtype
        return list(map(spelling, kind.categories)) if isinstance(kind, pd.CategoricalDtype) and kind.ordered else []

    def as_codes(self) -> np.ndarray | None:
        """Return the numbers behind its value labels, if it has them."""
        if not self.codes or self.stored_as_numbers:
            return None
        codes = [numbers.parse(self.codes.get(cell, cell), ".") for cell in self.spellings]
        return None if None in codes else np.array([*codes, np.nan])[self.text.values]

    @cached_property
    def factorised(self) -> tuple[np.ndarray, list[object]]:
        """Each row's index (-1 is empty) into the different values."""
        try:
            codes, values = pd.factorize(self.series)
        except (TypeError, NotImplementedError):
            raise self.refusal("holds lists or records, not single values. Leave it out with ⟦drop⟧.") from None
        return codes, list(np.asarray(values, dtype=None if self.stored_as_numbers else object))

    @cached_property
    def text(self) -> Column:
        """The cells as they are spelled."""
        codes, values = self.factorised
        del self.factorised  # It takes twice the memory of the result.
        spellings = list(map(spelling, values))
        pairs = zip(values, spellings, strict=True)
        self._stored = {cell for value, cell in pairs if isinstance(value, float | np.floating | Decimal)}
        missing_numbers = {level_key(value) for value in self.missing if numbers.is_number(value)}
        self._absent = set()
        levels: dict[str, int] = {}
        level_of_value = []
        for cell in spellings:
            if cell in self.missing or (missing_numbers and level_key(cell.replace(",", ".")) in missing_numbers):
                self._absent.add(cell)
                level_of_value.append(-1)
            else:
                level_of_value.append(levels.setdefault(cell, len(levels)))
        return Column(np.array([*level_of_value, -1], np.int32)[codes], tuple(levels))

    def holds(self, value: str) -> bool:
        """Return whether some cell is what an option spells so."""
        if self.stored_as_numbers:
            return bool(self.rows_with_number(value).any())
        cells = {*self.spellings, *self._absent}
        if value in cells:
            return True
        wanted = set(_readings([value]))
        if not wanted:
            return False
        return any(numbers.parse(cell, mark) in wanted for cell in cells for mark in ".,")

    def rows_with_number(self, value: str) -> np.ndarray:
        """Flag the rows that hold the number that `value` spells, in a column that is stored as numbers."""
        return np.isin(self._as_floats(), _readings([value]))

    @property
    def spellings(self) -> tuple[str, ...]:
        return self.text.levels or ()

    @cached_property
    def _counts(self) -> dict[str, int]:
        """The number of cells of each spelling. With very many spellings, only an evenly spread sample counts."""
        if len(self.spellings) <= _JUDGED_CELLS:
            return self.text.counts()
        present = self.text.values[self.text.values >= 0]
        return Counter(self.spellings[code] for code in present[:: len(present) // _JUDGED_CELLS])

    def share(self, test: Callable[[str], object]) -> float:
        """Return the share of the cells with a value whose spelling passes the test."""
        return sum(count for cell, count in self._counts.items() if test(cell)) / max(sum(self._counts.values()), 1)

    def share_of_spellings(self, test: Callable[[str], object]) -> float:
        """Return the share of the distinct spellings that pass the test."""
        return sum(1 for cell in self._counts if test(cell)) / max(len(self._counts), 1)

    @cached_property
    def holds_lists(self) -> bool:
        """Whether cells such as `1,2` are probably lists of answers."""
        return not self.stored_as_numbers and numbers.are_lists(self.spellings)

    @cached_property
    def marks_shown(self) -> set[str]:
        """The decimal marks that this column's own cells prove."""
        if self.stored_as_numbers or self.share(numbers.is_number) < 0.5 or self.holds_lists:
            return set()
        return numbers.marks_shown(cell for cell in self.spellings if cell not in self._stored)

    def as_levels(self, marks: Marks) -> Column:
        """Return the cells as a category. With decimal commas, `1,0` is the level that other sites call `1`."""
        if (marks.shown or self.marks_shown) != {","} or not all(map(numbers.is_number, self.spellings)):
            return self.text
        levels: dict[str, int] = {}
        recode = [levels.setdefault(cell.replace(",", "."), len(levels)) for cell in self.spellings]
        return Column(np.array([*recode, -1], np.int32)[self.text.values], tuple(levels))

    def _as_floats(self) -> np.ndarray:
        return _with_true_zeros(self.series.to_numpy(np.float64, na_value=np.nan))

    def as_numbers(self, marks: Marks) -> Column:
        """Return the cells as numbers, or refuse the column if one is no number or is too large."""
        if self.stored_as_numbers:
            values = self._as_floats()
        else:
            parsed = self._parse(self._decimal_mark(marks))
            values = _with_true_zeros(np.array([*parsed, np.nan]))[self.text.values]
        if are_blurred(values):
            values = as_decimals(values)
        missing_codes = _readings(self.missing - USUAL_MISSING)
        if missing_codes:
            values = np.where(np.isin(values, missing_codes), np.nan, values)
        column = Column(values)
        low, high = column.ends
        if low < high and level_key(repr(low)) == level_key(repr(high)):  # It is one value, with rounding noise.
            column = Column(np.where(np.isnan(values), np.nan, float(level_key(repr(low)))))
        if max(high, -low) > LARGEST_NUMBER:
            raise self.refusal(
                f"has an infinite or absurdly large value on {self.where(np.abs(values) > LARGEST_NUMBER)}. Correct "
                "it, or declare it with ⟦missing⟧ (as in ⟦missing=inf⟧)."
            )
        return column

    def _decimal_mark(self, marks: Marks) -> str:
        """Return the decimal mark to read this column with, or refuse a number that could be read both ways."""
        # `1.5` is one thing only, but among such numbers `1,5` may be a list of two answers.
        if self.marks_shown == {"."}:
            return "."
        if self.holds_lists and not marks.given:
            return ","
        if len(marks.shown) == 1:
            return next(iter(marks.shown))
        doubtful_marks = ",." if marks.shown or marks.point_in_doubt else ","
        for mark in doubtful_marks:
            for cell in self.spellings:
                if mark in cell.rstrip(".") and cell not in self._stored and numbers.is_number(cell):
                    raise self.refusal_of(
                        cell,
                        "has a number on {place} whose decimal mark the file does not settle. Use ⟦decimal=comma⟧ "
                        "or ⟦decimal=point⟧, or correct the cell if the column mixes both.",
                    )
        return "."

    def _parse(self, mark: str) -> list[float | None]:
        """Return the number of each spelling, or refuse the first that is none."""
        values = [numbers.parse(cell, "." if cell in self._stored else mark) for cell in self.spellings]
        if None in values:
            cell = self.spellings[values.index(None)]
            kind = "a number with a decimal comma" if mark == "," else "a plain number"
            raise self.refusal_of(
                cell,
                f"holds numbers, but the cell on {{place}} is not {kind}. Correct it, give it a value with ⟦recode⟧, "
                "declare it with ⟦missing⟧ or, in a fit, use ⟦categorical⟧ if the column holds codes.",
                self.advice_on_bound(cell),
            )
        return values

    def advice_on_bound(self, cell: str) -> str:
        """Say, for the owner alone, which setting makes a number of a cell such as `<0.5`; or return nothing."""
        bound = _BOUND.fullmatch(cell)
        mark = "," if self.marks_shown == {","} else "."
        limit = numbers.parse(bound["limit"], mark) if bound else None
        if bound is None or limit is None:
            return ""
        halved = bool(bound["below"]) and limit > 0
        value = f"{limit / 2 if halved else limit:.12g}".replace(".", mark)
        setting = printable(Recode(None, self.name, cell, value).setting)
        return f"To take {'half the limit' if halved else 'the limit'}, use {setting}."

    def where(self, flags: np.ndarray) -> str:
        """Return the place in the file, such as a line, of the first flagged row."""
        return self.place(int(self.series.index[np.argmax(flags)]))

    def refusal(self, predicate: str, private: str = "") -> InputError:
        """Return an error that reads `column NAME <predicate>`. Only the file's owner is shown `private`."""
        return InputError(f"column {quoted(self.name)} {predicate}", private, columns=[self.name])

    def refusal_of(self, cell: str, predicate: str, private: str = "") -> InputError:
        """Return an error about one cell, whose place fills `{place}`. Only the owner is shown its value."""
        place = self.where(self.text.values == self.spellings.index(cell))
        return self.refusal(predicate.format(place=place), f"The cell is {quoted(cell)}. {private}")
