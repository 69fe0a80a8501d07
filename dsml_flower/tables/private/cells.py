"""One column in a private study. What a cell means follows from that cell and the `Rules`, and from no other cell.

Nothing here raises on a value. The work is done once for each distinct value, which changes no result.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa

from dsml_flower.support.lazy import cached_property
from dsml_flower.tables.names import SAS_ZERO, tidy, without_leading_zeros
from dsml_flower.tables.private.rules import Rules
from dsml_flower.tables.read.precision import as_decimals
from dsml_flower.tables.typing import numbers
from dsml_flower.tables.typing.columns import spelling
from dsml_flower.tables.typing.recodes import Recode, recode_key

GAP = -1
UNLISTED = -2
Value = str | float  # tidy text, or a number that was stored as one; an empty cell is ""

_UNREADABLE = "\ufffd"  # stands for a cell that is neither text nor a number, such as a list or a time
_LARGEST_EXACT_INTEGER = 2**53
_SAS_ZERO_TOLERANCE = 1e-3  # relative


@dataclass(frozen=True)
class Cells:
    name: str
    values: Sequence[Value] | np.ndarray  # an array if all are stored numbers, with NaN for an empty cell
    index: np.ndarray  # each row's place among the values
    rules: Rules

    @classmethod
    def of(cls, name: str, series: pd.Series, rules: Rules) -> "Cells":
        if _holds_exact_floats(series):
            index, floats = pd.factorize(series.to_numpy(np.float64, na_value=np.nan), use_na_sentinel=False)
            return cls(name, floats, index, rules)
        if series.dtype.kind in "mM":
            return cls(name, [_UNREADABLE, ""], series.isna().to_numpy(np.int64), rules)
        if series.dtype == pd.ArrowDtype(pa.large_string()):
            index, texts = pd.factorize(series, use_na_sentinel=False)
            return cls(name, list(map(_value_of, texts.to_numpy(object))), index, rules)
        if isinstance(series.dtype, pd.CategoricalDtype):
            values = [*map(_value_of, series.cat.categories), ""]
            return cls(name, values, series.cat.codes.to_numpy(np.int64) % len(values), rules)
        # pandas would take True for 1, and cut a text at a null character, according to which came first.
        places: dict[Value, int] = {}
        index = np.array([places.setdefault(_value_of(cell), len(places)) for cell in series.tolist()], np.int64)
        return cls(name, list(places), index, rules)

    @cached_property
    def _texts(self) -> list[str]:
        return [_text_of(value) for value in self.values]

    @cached_property
    def _numbers(self) -> np.ndarray:
        """The number that each value is, or NaN."""
        if isinstance(self.values, np.ndarray):
            return _as_written(self.values)
        code_of = {label: code for code, label in self.rules.labels.items()}
        read = [self._number_of(value, code_of) for value in self.values]
        return _as_written(np.array(read, np.float64))

    def _number_of(self, value: Value, code_of: Mapping[str, str]) -> float:
        if not isinstance(value, str):
            return value
        number = self.rules.number(value)
        if math.isnan(number) and value in code_of:
            return _number_in_a_setting(code_of[value])
        return number

    @cached_property
    def _is_blank(self) -> np.ndarray:
        """Flag the values that are empty, or that a setting declares missing."""
        missing = self.rules.missing
        words = [*missing, *(code for code, label in self.rules.labels.items() if label in missing)]
        is_code = np.isin(self._numbers, _as_written(np.array([_number_in_a_setting(word) for word in words])))
        if isinstance(self.values, np.ndarray):
            return is_code | np.isnan(self.values)
        blanks = {"", *words}
        return is_code | np.array([value in blanks for value in self.values], bool)

    def blank(self) -> np.ndarray:
        """Flag the rows whose cell is empty, or declared missing."""
        return self._is_blank[self.index]

    def numbers(self) -> np.ndarray:
        """Return each row's number, or NaN if its cell is missing, infinite or no number."""
        return np.where(self._is_blank | np.isinf(self._numbers), np.nan, self._numbers)[self.index]

    def places_among(self, levels: Sequence[str]) -> np.ndarray:
        """Return the place of each row's cell among these levels, or `GAP` or `UNLISTED`. The closest spelling wins."""
        by_spelling: dict[tuple[int, str], int] = {}
        for place, level in enumerate(levels):
            for key in self._keys(level):
                by_spelling.setdefault(key, place)
        places = [self._place_of(position, by_spelling) for position in range(len(self.values))]
        return np.where(self._is_blank, GAP, np.array(places, np.int32))[self.index]

    def _place_of(self, position: int, by_spelling: Mapping[tuple[int, str], int]) -> int:
        text = self._texts[position]
        spellings = [self.rules.labels[text], text] if text in self.rules.labels else [text]
        if "," in text and numbers.is_number(text):  # With decimal commas, 1,0 is the level 1.
            spellings.append(_text_of(float(self._numbers[position])))
        keys = (key for name in spellings for key in self._keys(name))
        return next((by_spelling[key] for key in keys if key in by_spelling), UNLISTED)

    def _keys(self, text: str) -> list[tuple[int, str]]:
        """Return the forms in which a cell can equal a level, each with its rank, from the strictest on."""
        forms = [text, self.rules.key(text)]
        if self.rules.ignores_leading_zeros:
            forms.append(without_leading_zeros(text))
        return list(enumerate(forms))

    def matching(self, words: re.Pattern[str]) -> np.ndarray:
        """Flag the rows whose cell is text that matches."""
        is_match = [isinstance(value, str) and bool(words.fullmatch(value)) for value in self.values]
        return np.array(is_match, bool)[self.index]

    def spelled(self, position: int) -> str:
        return _text_of(self.values[position])

    def names(self) -> tuple[list[str], np.ndarray]:
        """Return the cells' spellings, and each row's place among them or `GAP`. A spelling may come twice."""
        names = [self.rules.labels.get(text, text) for text in self._texts]
        return names, np.where(self.blank(), GAP, self.index)

    def recoded(self, recodes: Sequence[Recode], rows_of: Callable[[str], np.ndarray | bool]) -> "Cells":
        """Return the cells after recodes, which all apply at once. `rows_of` flags a site's rows."""
        if not recodes:
            return self
        key = str if self.rules.is_distinct else recode_key
        keys = np.array([key(text) for text in self._texts], object)
        keys_of_labels = np.array([key(self.rules.labels.get(text, text)) for text in self._texts], object)
        values = [_value_of(value) for value in self.values]
        index = self.index.copy()
        for recode in sorted(recodes, key=lambda recode: recode.site is not None):  # A site's own has the last word.
            is_match = ((keys == key(recode.old)) | (keys_of_labels == key(recode.old)))[self.index]
            if recode.site is not None:
                is_match &= rows_of(recode.site)
            index[is_match] = len(values)
            values.append(_new_value(recode.new))
        return replace(self, values=values, index=index)


def _holds_exact_floats(series: pd.Series) -> bool:
    """Return whether a column is stored as numbers that floats can hold. Either way, each cell is read the same."""
    if series.dtype.kind == "f":
        return True
    if series.dtype.kind not in "iu":
        return False
    return not (np.abs(series.to_numpy(np.float64, na_value=0.0)) >= _LARGEST_EXACT_INTEGER).any()


def _value_of(cell: object) -> Value:
    if isinstance(cell, str):
        return tidy(cell)
    if isinstance(cell, bool | np.bool_):
        return "TRUE" if cell else "FALSE"
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return ""
    if isinstance(cell, datetime | timedelta):
        return _UNREADABLE
    try:
        if isinstance(cell, int | np.integer) and abs(int(cell)) >= _LARGEST_EXACT_INTEGER:
            return str(cell)  # It may be a patient's number, of which every digit counts.
        if isinstance(cell, int | float | np.integer | np.floating | Decimal):
            number = float(cell)
            return "" if math.isnan(number) else number
        return spelling(cell)
    except (ValueError, TypeError, ArithmeticError):
        return _UNREADABLE


def _text_of(value: Value) -> str:
    if isinstance(value, str):
        return value
    return "" if math.isnan(value) else spelling(float(value))


def _as_written(values: np.ndarray) -> np.ndarray:
    """Undo what 32-bit storage does to a short decimal, and what a SAS transport file does to 0."""
    is_sas_zero = np.abs(values - SAS_ZERO) < _SAS_ZERO_TOLERANCE * SAS_ZERO
    return as_decimals(np.where(is_sas_zero, 0.0, values) + 0.0)  # Adding 0.0 turns -0.0 into 0.0.


def _number_in_a_setting(text: str) -> float:
    number = numbers.parse(text, "," if "," in text else ".")
    return math.nan if number is None else number


def _new_value(text: str) -> Value:
    """Return a recode's new value. A number is stored as one, so that the file's decimal mark does not apply to it."""
    number = numbers.parse(text, ".")
    return number if number is not None and "." in text else text
