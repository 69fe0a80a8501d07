"""Everything that can be a table: a file of any supported kind, a data frame, or arrays."""

import io
import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from dsml_flower.support.errors import InputError
from dsml_flower.tables.file_format import FileFormat
from dsml_flower.tables.limits import check_size
from dsml_flower.tables.read.arff import read_arff
from dsml_flower.tables.read.delimited import read_delimited
from dsml_flower.tables.read.formats import find_format
from dsml_flower.tables.read.frames import from_frame, settle_types
from dsml_flower.tables.read.libsvm import read_libsvm
from dsml_flower.tables.read.parquet import read_parquet
from dsml_flower.tables.read.raw import RawTable, ReadRequest
from dsml_flower.tables.read.statistical import PACKAGES, read_statistical
from dsml_flower.tables.read.workbook import read_workbook

_TRANSPOSE_BLOCK_CELLS = 2**15
_MIN_TRANSPOSE_BLOCK_ROWS = 64


def read_raw(source: Any, file_format: FileFormat, request: ReadRequest) -> RawTable:
    """Read a path, a data frame or an array into untyped columns."""
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source), file_format, request)
    return settle_types(read_memory(source, request), request.options)


def read_memory(source: Any, request: ReadRequest) -> RawTable:
    """Read a data frame or an array. Columns without names of their own are numbered."""
    if hasattr(source, "to_pandas"):  # flwr-datasets, pyarrow and Polars
        source = source.to_pandas()
    if isinstance(source, pd.DataFrame):
        raw = from_frame(source, "data frame", request, in_memory=True)
        # pandas' own numbers are names only if the label is called by one.
        if not isinstance(source.columns, pd.RangeIndex) or request.options.label in raw.names:
            return raw
    else:
        raw = from_frame(_as_frame(_as_array(source)), "array", request, in_memory=True)
    return replace(raw, names=request.numbering(len(raw.names)), positional=True)


def _as_frame(array: np.ndarray) -> pd.DataFrame:
    """Copy an array into a frame with contiguous columns. Blocks that stay in the cache make this twice as fast."""
    n_rows, n_columns = array.shape
    check_size(n_rows, n_columns)
    columns = np.empty((n_columns, n_rows), array.dtype)
    block_rows = max(_MIN_TRANSPOSE_BLOCK_ROWS, _TRANSPOSE_BLOCK_CELLS // max(n_columns, 1))
    for start in range(0, n_rows, block_rows):
        columns[:, start : start + block_rows] = array[start : start + block_rows].T
    return pd.DataFrame(columns.T, copy=False)


def _as_array(source: Any) -> np.ndarray:
    """Return a sparse matrix, a masked array or nested lists as a dense array of two dimensions."""
    if hasattr(source, "toarray"):
        check_size(math.prod(source.shape[:-1]), source.shape[-1])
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


def _read_file(path: Path, file_format: FileFormat, request: ReadRequest) -> RawTable:
    """Read a file with the reader that its first bytes call for."""
    try:
        with path.open("rb") as opened:
            file: BinaryIO = opened if opened.seekable() else io.BytesIO(opened.read())
            kind = find_format(file)
            if kind in PACKAGES:
                return read_statistical(file, path, kind, file_format.encoding, request)
            if kind == "arff":
                return read_arff(file, file_format.encoding, request)
            if kind == "libsvm":
                return read_libsvm(file, file_format.encoding, request)
            if kind == "workbook":
                return settle_types(read_workbook(file, file_format, request), request.options)
            if kind == "parquet" or path.suffix.lower() in {".parquet", ".pq"}:
                return settle_types(read_parquet(file, request), request.options)
            return read_delimited(file, file_format, request)
    except OSError as error:
        raise unreadable(path, error) from None


def unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"the data file cannot be read ({error.strerror}).", f"Check the path {path}.")
