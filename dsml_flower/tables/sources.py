"""Everything that can be a table: a file of any supported kind, a data frame, or arrays."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dsml_flower.errors import InputError
from dsml_flower.tables.delimited import read_delimited
from dsml_flower.tables.limits import MAX_COLUMNS
from dsml_flower.tables.names import tidy
from dsml_flower.tables.options import FileFormat
from dsml_flower.tables.raw import RawTable, Wishes
from dsml_flower.tables.workbook import read_workbook

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}


def read_raw(source: Any, file_format: FileFormat, wishes: Wishes) -> RawTable:
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source), file_format, wishes)
    if hasattr(source, "to_pandas"):  # flwr-datasets, pyarrow and Polars
        source = source.to_pandas()
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, "data frame", file_format, positional=isinstance(source.columns, pd.RangeIndex))
    try:
        array = np.asarray(source.toarray() if hasattr(source, "toarray") else source)
    except ValueError:
        array = np.empty(0)
    if array.ndim != 2:
        raise InputError("the data must be a path, a data frame, or (X, y) where X has rows and columns.")
    return _from_frame(pd.DataFrame(array), "array", file_format, positional=True)


def _read_file(path: Path, file_format: FileFormat, wishes: Wishes) -> RawTable:
    try:
        if path.suffix.lower() in _WORKBOOKS:
            return read_workbook(path, file_format, wishes)
        if path.suffix.lower() in {".parquet", ".pq"}:
            return _from_frame(_read_parquet(path), "Parquet", file_format)
        return read_delimited(path, file_format, wishes)
    except OSError as error:
        raise unreadable(path, error) from None


def unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"the data file cannot be read ({error.strerror}).", f"Check the path {path}.")


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    with path.open("rb") as file:
        try:
            parquet = pyarrow.parquet.ParquetFile(file)
            _check_width(parquet.metadata.num_columns)
            return parquet.read().to_pandas()
        except (pyarrow.ArrowException, OSError):
            raise InputError("the file is not a whole Parquet file. Copy or export it again.") from None


def _check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"the table has {columns:,} columns, and the limit is {MAX_COLUMNS:,}.")


def _from_frame(frame: pd.DataFrame, form: str, file_format: FileFormat, positional: bool = False) -> RawTable:
    _check_width(frame.shape[1])
    frame = frame.reset_index(drop=True)
    names = [tidy(str(name)) for name in frame.columns]
    cells = [frame.iloc[:, at] for at in range(len(names))]
    marks = frozenset(filter(None, [file_format.decimal]))
    return RawTable(names, cells, form, marks=marks, positional=positional, in_memory=form != "Parquet")
