"""A hash of each cell of a file, which is the same however the file was written or read."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.util import hash_array

from dsml_flower.tables.missing_spellings import USUAL_MISSING
from dsml_flower.tables.names import column_key
from dsml_flower.tables.read.raw import RawTable
from dsml_flower.tables.typing import numbers
from dsml_flower.tables.typing.columns import spelling

MISSING = np.uint64(0)
_LARGEST_EXACT = 2.0**53  # a longer whole number is hashed by its digits
_MAY_BE_NUMBER = "^[+\u2212-]?[.,]?[0-9][0-9.,' \u2019]*(?:e[+-]?[0-9]+)?$"
_DIGITS = r"^[0-9]{1,15}$"
_MIDNIGHT = r"[ t]00:00:00(?:\.0+)?$"  # a workbook adds it to a date
_DECIMAL_MARK_SAMPLE = 5_000  # The decimal mark is judged from this many cells.


class CellHashes(Mapping[str, np.ndarray]):
    """The hashes of a file's cells, by the key of each column. A column is hashed when first asked for."""

    def __init__(self, raw: RawTable) -> None:
        self.n_rows = len(raw.cells[0])
        self.names: dict[str, str] = {}
        self.series: dict[str, pd.Series] = {}
        for name, series in zip(raw.names, raw.cells, strict=True):
            self.names.setdefault(column_key(name), name)
            self.series.setdefault(column_key(name), series)
        self._marks = raw.marks
        self._hashes: dict[str, np.ndarray] = {}

    def __getitem__(self, key: str) -> np.ndarray:
        if key not in self._hashes:
            self._hashes[key] = _hash_column(self.series[key], self._marks)
        return self._hashes[key]

    def __contains__(self, key: object) -> bool:
        return key in self.series

    def __iter__(self) -> Iterator[str]:
        return iter(self.series)

    def __len__(self) -> int:
        return len(self.series)


def combined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a hash of each ordered pair of hashes."""
    return hash_array(hash_array(first) ^ second)


def count_distinct(hashes: np.ndarray) -> int:
    if not len(hashes):
        return 0
    n_changes = np.count_nonzero(np.diff(np.sort(hashes)))
    return int(n_changes) + 1


def _hash_column(series: pd.Series, marks: frozenset[str]) -> np.ndarray:
    """Hash a column's cells. A number has the same hash whether it is stored as a number or as text."""
    if series.dtype.kind in "iuf":
        values = series.to_numpy(np.float64, na_value=np.nan)
        if series.dtype.kind == "f" or not np.any(np.abs(values) > _LARGEST_EXACT):
            return _hash_numbers(values)
    try:
        codes, distinct = pd.factorize(series)
    except (TypeError, NotImplementedError):  # The cells are lists or records, which no study can use.
        return np.full(len(series), MISSING)
    cells = np.asarray(distinct, dtype=object)
    if pd.api.types.infer_dtype(cells) != "string":
        cells = np.array([spelling(cell) for cell in cells], object)
    hashes = _hash_texts(pa.array(cells, pa.string()), marks)
    return np.append(hashes, MISSING)[codes]  # A missing cell has the code -1.


def _hash_numbers(values: np.ndarray) -> np.ndarray:
    """Hash numbers. A fraction is first rounded to 32 bits, since that is all that some formats keep."""
    with np.errstate(over="ignore"):
        rounded = np.where(values == np.rint(values), values, values.astype(np.float32))
    # Adding 0 turns -0 into 0. The bits are inverted because those of 0 would hash to 0, which is MISSING.
    hashes = hash_array(~(rounded + 0.0).view(np.uint64))
    hashes[np.isnan(values)] = MISSING
    return hashes


def _hash_texts(cells: pa.Array, marks: frozenset[str]) -> np.ndarray:
    """Hash texts, ignoring case and padding. A text that spells a number is hashed as that number."""
    cells = pc.utf8_trim_whitespace(cells)
    is_missing = _flags(pc.is_in(cells, pa.array(sorted(USUAL_MISSING))))
    cells = pc.replace_substring_regex(pc.utf8_lower(cells), _MIDNIGHT, "")
    values = _as_numbers(cells, marks)
    hashes = _hash_numbers(values)
    is_text = np.isnan(values) & ~is_missing
    hashes[is_text] = hash_array(cells.filter(is_text).to_numpy(zero_copy_only=False), categorize=False)
    return hashes


def _as_numbers(cells: pa.Array, marks: frozenset[str]) -> np.ndarray:
    """Parse texts as floats, with NaN for a cell that is no number or is too long to be held exactly."""
    values = np.full(len(cells), np.nan)
    is_digits = _flags(pc.match_substring_regex(cells, _DIGITS))
    values[is_digits] = cells.filter(is_digits).cast(pa.float64()).to_numpy()
    is_formatted = _flags(pc.match_substring_regex(cells, _MAY_BE_NUMBER)) & ~is_digits
    formatted = cells.filter(is_formatted).to_pylist()
    shown = numbers.marks_shown(formatted[:_DECIMAL_MARK_SAMPLE]) or marks
    mark = "," if shown == {","} else "."
    values[is_formatted] = np.array([numbers.parse(cell, mark) for cell in formatted], float)
    values[is_formatted & (np.abs(values) >= _LARGEST_EXACT)] = np.nan
    return values


def _flags(booleans: pa.Array) -> np.ndarray:
    return booleans.to_numpy(zero_copy_only=False)
