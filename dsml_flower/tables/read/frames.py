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
    check_size(*frame.shape)
    wanted = request.expected | request.as_text  # an index is a column only if it is asked for
    levels = [name for name in frame.index.names if name and column_key(str(name)) in wanted and name not in frame]
    frame = (frame.reset_index(levels) if levels else frame).reset_index(drop=True)
    cells = [series for _, series in frame.items()]
    return RawTable(list(map(spelling, frame.columns)), cells, form, in_memory=in_memory)


def column_fault(name: str, predicate: str) -> InputError:
    return InputError(f"column {quoted(name)} {predicate}")


def is_label(name: str, options: ColumnOptions) -> bool:
    return options.label is not None and column_key(name) == column_key(options.label)


def wanted_as_text(name: str, request: ReadRequest) -> bool:
    """By --categorical, --keep or a model."""
    return column_key(name) in request.as_text and not is_label(name, request.options)


def settle_types(raw: RawTable, options: ColumnOptions) -> RawTable:
    """Python takes True for 1, and spells a decimal zero `0E-18`."""
    cells = list(raw.cells)
    faults: dict[int, InputError] = {}
    for at, (name, series) in enumerate(zip(raw.names, raw.cells, strict=True)):
        kind = pd.api.types.infer_dtype(series) if series.dtype.kind == "O" else ""
        if kind == "decimal":
            codes, values = pd.factorize(series)
            plain = [Decimal(level_key(format(value, "f"))) for value in values]
            cells[at] = pd.Series(np.array([*plain, None], object)[codes], series.index)
        elif kind.startswith("mixed"):
            cells[at], fault = _spell_truths(name, series, options, raw.place)
            faults |= {at: fault} if fault else {}
    return replace(raw, cells=cells, faults=faults | raw.faults)


def _spell_truths(
    name: str, series: pd.Series, options: ColumnOptions, place: Callable[[int], str]
) -> tuple[pd.Series, InputError | None]:
    truths = np.array([isinstance(cell, bool | np.bool_) for cell in series])
    if not truths.any() or not any(isinstance(cell, Number) for cell in series[~truths].dropna()):
        return series, None
    series = series.copy()
    series[truths] = ["TRUE" if cell else "FALSE" for cell in series[truths]]
    missing = options.missing_in(name)
    present = np.array([spelling(cell) not in missing for cell in series]) & series.notna().to_numpy()
    others = present & ~truths
    truths &= present
    if options.is_categorical(name) or not truths.any() or not others.any():
        return series, None
    rarer = min(truths, others, key=np.count_nonzero)
    return series, column_fault(
        name,
        f"mixes truth values (TRUE, FALSE) with numbers, as on {place(int(series.index[np.argmax(rarer)]))}. "
        "Write them all one way, or declare the stray ones with ⟦missing⟧.",
    )
