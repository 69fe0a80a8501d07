"""Everything that can be a table: a file of any supported kind, a data frame, or arrays."""

import io
import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from dsml_flower.errors import InputError
from dsml_flower.tables.columns import spelling
from dsml_flower.tables.delimited import read_delimited
from dsml_flower.tables.limits import MAX_CELLS, MAX_COLUMNS
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import FileFormat
from dsml_flower.tables.raw import RawTable, Wishes
from dsml_flower.tables.workbook import read_workbook


def read_raw(source: Any, file_format: FileFormat, wishes: Wishes) -> RawTable:
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source), file_format, wishes)
    if hasattr(source, "to_pandas"):  # flwr-datasets, pyarrow and Polars
        source = source.to_pandas()
    if isinstance(source, pd.DataFrame):
        raw = _from_frame(source, "data frame", wishes)
        # pandas' own numbers are names only if the label is called by one.
        if not isinstance(source.columns, pd.RangeIndex) or wishes.options.label in raw.names:
            return raw
    else:
        raw = _from_frame(pd.DataFrame(_as_array(source)), "array", wishes)
    return replace(raw, names=wishes.numbering(len(raw.names)), positional=True)


def _as_array(source: Any) -> np.ndarray:
    if hasattr(source, "toarray"):
        _check_size(math.prod(source.shape[:-1]), source.shape[-1])
        source = source.toarray()
    if isinstance(source, np.ma.MaskedArray):
        source = np.ma.filled(source.astype(object), np.nan)
    try:
        array = np.asarray(source)
    except ValueError:
        array = np.empty(0)
    if array.ndim != 2:
        raise InputError("the data must be a path, a data frame, or (X, y) where X has rows and columns.")
    return array


def _read_file(path: Path, file_format: FileFormat, wishes: Wishes) -> RawTable:
    """A file's first bytes say what it is; many a `.xls` from a hospital's system is text."""
    try:
        with path.open("rb") as opened:
            file: BinaryIO = opened if opened.seekable() else io.BytesIO(opened.read())
            magic = file.read(5)
            file.seek(0)
            if magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                return read_workbook(file, file_format, wishes)
            if magic == b"PAR1\x15" or path.suffix.lower() in {".parquet", ".pq"}:
                return _from_frame(_read_parquet(file), "Parquet", wishes)
            return read_delimited(file, file_format, wishes)
    except OSError as error:
        raise unreadable(path, error) from None


def unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"the data file cannot be read ({error.strerror}).", f"Check the path {path}.")


def _read_parquet(file: BinaryIO) -> pd.DataFrame:
    import pyarrow.parquet

    try:
        parquet = pyarrow.parquet.ParquetFile(file)
        _check_size(parquet.metadata.num_rows, parquet.metadata.num_columns)
        return parquet.read(use_threads=False).to_pandas(
            integer_object_nulls=True
        )  # long identifiers keep their digits
    except (pyarrow.ArrowException, OSError):
        raise InputError("the file is not a whole Parquet file. Copy or export it again.") from None


def _check_size(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"the table has {columns:,} columns, and the limit is {MAX_COLUMNS:,}.")
    if rows * columns > MAX_CELLS:
        raise InputError(f"the table has {rows * columns:,} cells, and the limit is {MAX_CELLS:,}.")


def _from_frame(frame: pd.DataFrame, form: str, wishes: Wishes) -> RawTable:
    _check_size(*frame.shape)
    wanted = wishes.expected | wishes.as_text  # an index is a column only if it is asked for
    levels = [name for name in frame.index.names if name and column_key(str(name)) in wanted and name not in frame]
    frame = (frame.reset_index(levels) if levels else frame).reset_index(drop=True)
    cells = [series for _, series in frame.items()]
    return RawTable(list(map(spelling, frame.columns)), cells, form, in_memory=form != "Parquet")
