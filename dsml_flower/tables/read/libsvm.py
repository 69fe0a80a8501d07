"""LIBSVM (SVMlight) text: a label, then `index:value` for each value that is not zero."""

import io
from typing import BinaryIO

import pandas as pd

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.limits import check_size
from dsml_flower.tables.read.decoding import open_text
from dsml_flower.tables.read.raw import RawTable, ReadRequest


def read_libsvm(file: BinaryIO, encoding: str | None, request: ReadRequest) -> RawTable:
    from sklearn.datasets import load_svmlight_file

    label = request.options.label or "label"
    if label.isdecimal():
        raise InputError("a LIBSVM file's features are called by number, so its label needs a word: ⟦label=label⟧.")
    plain, lines = io.BytesIO(), []
    with open_text(file, encoding) as text:
        while line := text.line():
            if line.partition("#")[0].strip():
                plain.write(line.encode())
                lines.append(text.next_line - 1)
    plain.seek(0)
    try:
        # Left to guess where the indices start, it would shift the columns of a site whose first one is all zeros.
        matrix, labels = load_svmlight_file(plain, zero_based=True)
    except (ValueError, OverflowError) as error:
        line_number = lines[plain.getvalue().count(b"\n", 0, plain.tell()) - 1]
        raise InputError(
            f"line {line_number} is not LIBSVM text: one number as the label, then index:value with rising indices. "
            "Correct the line.",
            f"The reader said: {quoted(str(error), 200)}.",
        ) from None
    # A column of zeros leaves no trace in the file, so one that a model or --numeric asks for is there.
    asked = [int(name) for name in (*request.expected, *request.options.numeric) if name.isdecimal()]
    first, last = min([1, int(matrix.indices.min(initial=1)), *asked]), max([matrix.shape[1] - 1, *asked])
    check_size(len(labels), last - first + 2)
    matrix.resize(len(labels), last + 1)
    features = [pd.Series(column, copy=False) for column in matrix.toarray(order="F").T[first:]]
    names = [label, *map(str, range(first, last + 1))]
    return RawTable(names, [pd.Series(labels), *features], "LIBSVM", lambda row: f"line {lines[row]}")
