"""Columns whose cells have types of their own, as in a data frame, a Parquet file or a workbook."""

from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from numbers import Number

import numpy as np
import pandas as pd

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.limits import check_size
from dsml_flower.tables.names import column_key, level_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.read.raw import RawTable, ReadRequest
from dsml_flower.tables.typing.columns import spelling

DATES = "holds dates or times. Leave it out with ⟦drop⟧, or turn it into a number such as an age."


def from_frame(frame: pd.DataFrame, form: str, request: ReadRequest, *, in_memory: bool = False) -> RawTable:
    """Return a data frame's columns. A level of its index becomes a column only if the study asks for it."""
    check_size(*frame.shape)
    wanted = request.expected | request.as_text
    index_levels = [
        name for name in frame.index.names if name and column_key(str(name)) in wanted and name not in frame
    ]
    if index_levels:
        frame = frame.reset_index(index_levels)
    # pandas would copy a whole frame twice, the second time to join its columns of one type.
    columns = [series.reset_index(drop=True) for _, series in frame.items()]
    return RawTable(list(map(spelling, frame.columns)), columns, form, in_memory=in_memory)


def column_fault(name: str, predicate: str) -> InputError:
    """Return an error that reads `column NAME <predicate>`, to be raised only if the study uses that column."""
    return InputError(f"column {quoted(name)} {predicate}")


def is_label(name: str, options: ColumnOptions) -> bool:
    return options.label is not None and column_key(name) == column_key(options.label)


def wanted_as_text(name: str, request: ReadRequest) -> bool:
    """Return whether --categorical, --keep or a model asks for a column, other than the outcome, as text."""
    return column_key(name) in request.as_text and not is_label(name, request.options)


def settle_types(raw: RawTable, options: ColumnOptions) -> RawTable:
    """Rewrite the cells that Python would misread: it takes True for 1, and spells a decimal zero `0E-18`."""
    columns = list(raw.cells)
    faults: dict[int, InputError] = {}
    for index, (name, series) in enumerate(zip(raw.names, raw.cells, strict=True)):
        if series.dtype.kind != "O":
            continue
        kind = pd.api.types.infer_dtype(series)
        if kind == "decimal":
            columns[index] = _normalise_decimals(series)
        elif kind.startswith("mixed"):
            columns[index], fault = _spell_booleans(name, series, options, raw.place)
            if fault:
                faults[index] = fault
    return replace(raw, cells=columns, faults=faults | raw.faults)


def _normalise_decimals(series: pd.Series) -> pd.Series:
    """Return decimals without the trailing zeros that their fixed scale gives them."""
    codes, distinct = pd.factorize(series)
    normalised = [Decimal(level_key(format(value, "f"))) for value in distinct]
    lookup = np.array([*normalised, None], object)  # A missing cell has the code -1.
    return pd.Series(lookup[codes], series.index)


def _spell_booleans(
    name: str, series: pd.Series, options: ColumnOptions, place: Callable[[int], str]
) -> tuple[pd.Series, InputError | None]:
    """Write booleans that stand among numbers as TRUE and FALSE. Return the column, and its fault if it has one."""
    is_boolean = np.array([isinstance(cell, bool | np.bool_) for cell in series])
    if not is_boolean.any() or not any(isinstance(cell, Number) for cell in series[~is_boolean].dropna()):
        return series, None
    series = series.copy()
    series[is_boolean] = ["TRUE" if cell else "FALSE" for cell in series[is_boolean]]
    missing_words = options.missing_in(name)
    is_present = np.array([spelling(cell) not in missing_words for cell in series]) & series.notna().to_numpy()
    is_other = is_present & ~is_boolean
    is_boolean &= is_present
    if options.is_categorical(name) or not is_boolean.any() or not is_other.any():
        return series, None
    is_of_rarer_kind = min(is_boolean, is_other, key=np.count_nonzero)
    example_row = int(series.index[np.argmax(is_of_rarer_kind)])
    return series, column_fault(
        name,
        f"mixes truth values (TRUE, FALSE) with numbers, as on {place(example_row)}. "
        "Write them all one way, or declare the stray ones with ⟦missing⟧.",
    )
