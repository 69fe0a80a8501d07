"""LIBSVM (SVMlight) text: a label, then `index:value` for each value that is not zero."""

import io
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.limits import check_size
from dsml_flower.tables.read.decoding import open_text
from dsml_flower.tables.read.raw import RawTable, ReadRequest


def read_libsvm(file: BinaryIO, encoding: str | None, request: ReadRequest) -> RawTable:
    """Read a LIBSVM file as a dense table: the label, and then the features, named by their indices."""
    label = request.options.label or "label"
    if label.isdecimal():
        raise InputError("a LIBSVM file's features are called by number, so its label needs a word: ⟦label=label⟧.")
    matrix, labels, line_numbers = _parse(file, encoding)
    # A column of zeros leaves no trace in the file, so one that a model or --numeric asks for is there.
    requested = [int(name) for name in (*request.expected, *request.options.numeric) if name.isdecimal()]
    first = min([1, int(matrix.indices.min(initial=1)), *requested])
    last = max([matrix.shape[1] - 1, *requested])
    n_features = last - first + 1
    check_size(len(labels), n_features + 1)
    matrix.resize(len(labels), last + 1)
    features = [pd.Series(column, copy=False) for column in matrix.toarray(order="F").T[first:]]
    names = [label, *map(str, range(first, last + 1))]
    return RawTable(names, [pd.Series(labels), *features], "LIBSVM", lambda row: f"line {line_numbers[row]}")


def _parse(file: BinaryIO, encoding: str | None) -> tuple[Any, np.ndarray, list[int]]:
    """Return the sparse matrix of features, the labels, and each row's line number."""
    from sklearn.datasets import load_svmlight_file

    data_lines = io.BytesIO()
    line_numbers = []
    with open_text(file, encoding) as text:
        while line := text.line():
            if line.partition("#")[0].strip():
                data_lines.write(line.encode())
                line_numbers.append(text.next_line - 1)
    data_lines.seek(0)
    try:
        # Left to guess where the indices start, it would shift the columns of a site whose first one is all zeros.
        matrix, labels = load_svmlight_file(data_lines, zero_based=True)
    except (ValueError, OverflowError) as error:
        n_lines_read = data_lines.getvalue().count(b"\n", 0, data_lines.tell())
        line_number = line_numbers[n_lines_read - 1]
        raise InputError(
            f"line {line_number} is not LIBSVM text: one number as the label, then index:value with rising indices. "
            "Correct the line.",
            f"The reader said: {quoted(str(error), 200)}.",
        ) from None
    return matrix, labels, line_numbers
