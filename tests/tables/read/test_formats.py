"""ARFF and LIBSVM text are read, and other known formats get advice that works."""

import bz2
import csv
import gzip
import io
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import scipy.io
from kit.tables import assert_same, learnt, read, refusal
from sklearn.datasets import dump_svmlight_file

from dsml_flower.tables.file_format import FileFormat
from dsml_flower.tables.new_rows import read_like

pytestmark = pytest.mark.usefixtures("as_on_the_command_line")

ARFF = r"""% Weka's own way of writing
@RELATION 'day cases'

@attribute 'body mass' REAL  % in kg
@attribute "ward" {plain, 'day unit', Zürich, "A, B", 'St John\'s', 50+}
@attribute note string
@attribute seen date
@attribute outcome{no,yes}
@DATA
70.5,plain,x,2024-01-31T08:00:00,no
% a comment
?, 'day unit', 'y, z', ?, yes
61,Zürich,?,?,no
80,"A, B",x,?,yes
55,'St John\'s',x,?,no
66,?,x,?,yes
67,50+,x,?,yes
"""
WARDS = ["plain", "day unit", "Zürich", "A, B", "St John's", "50+"]
FRAME = pd.DataFrame(
    {
        "body mass": [70.5, None, 61, 80, 55, 66, 67],
        "ward": [*WARDS[:5], None, "50+"],
        "note": ["x", "y, z", None, "x", "x", "x", "x"],
        "outcome": ["no", "yes", "no", "yes", "no", "yes", "yes"],
    }
)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")])
def test_arff(pack, write):
    limit = csv.field_size_limit()
    in_order = FRAME.astype({"ward": pd.CategoricalDtype(WARDS, ordered=True)})
    assert_same(learnt(write(pack(ARFF.encode())), drop=("seen",)), learnt(in_order))
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ("", "'seen' holds dates"),
        ("1,secret,x,?,no", "line 18 has a value"),
        ("secret,plain,x,?,no", "line 18 has a value"),
        ("1,plain,x,?,no,secret", "line 18 has 6 cells"),
        ("{0 1, 4 yes}", "SparseToNonSparse"),
    ],
)
def test_arff_refusals(row, said, write):
    error = refusal(write(ARFF + row))
    assert said in error.public and "secret" not in error.public


def test_arff_header_refusals(write):
    assert refusal(write(ARFF.replace("string", "relational"))).public.startswith("column 'note' holds tables")
    assert "header is not valid" in refusal(write(ARFF.replace("string", "word"))).public
    assert "--encoding" in refusal(write(ARFF.encode("cp1252"))).public


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm(zero_based, write):
    X, y, out = np.array([[0, 0, 0], [1.5, 0, 2], [0, -3, 1e-5]]), [-1, 1, 1], io.BytesIO()
    dump_svmlight_file(X, y, out, zero_based=zero_based, comment="made up")
    frame = pd.DataFrame(X, columns=np.arange(3) + (not zero_based)).assign(outcome=y)
    assert_same(learnt(write(gzip.compress(out.getvalue()))), learnt(frame))


def test_libsvm_columns_of_zeros_keep_their_place(write):
    schema, path = learnt(write("+1 1:5 2:1 3:2\n-1 2:4\n"))[0], write("+1 2:7\n-1 2:8\n")
    for table in (read_like(path, schema, FileFormat())[0], read(path, numeric=("3",))):
        assert {name: column.values.tolist() for name, column in table.columns.items()} == {
            "1": [0, 0],
            "2": [7, 8],
            "3": [0, 0],
        }


@pytest.mark.parametrize(
    ("line", "said"), [("1 1:secret", "line 4"), ("1 2:1 1:1", "line 4"), ("1 2000000000:1", "the limit is 10,000")]
)
def test_libsvm_refusals(line, said, write):
    error = refusal(write(f"1 1:1\n\n0 1:2\n{line}\n1 1:3\n"))
    assert said in error.public and "secret" not in error.public


def to_sqlite(path):
    with closing(sqlite3.connect(path)) as database:
        FRAME.to_sql("name", database, index=False)


@pytest.mark.parametrize(
    "save",
    [
        FRAME.to_json,
        lambda path: FRAME.to_json(path, orient="records", indent=2),
        lambda path: FRAME.to_json(path, orient="records", lines=True),
        lambda path: FRAME.to_json(path, orient="split"),
        lambda path: FRAME.to_json(path, orient="table"),
        FRAME.to_feather,
        to_sqlite,
    ],
)
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_the_advice_works(save, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("export")
    exec(refusal("export").public.partition("run: ")[2], {"pandas": pd, "sqlite3": sqlite3, "FILE": "export"})
    assert_same(learnt("table.csv"), learnt(FRAME))


def saved(save, *content):
    save(out := io.BytesIO(), *content)
    return out.getvalue()


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (gzip.compress(b"X\n\0\0\0\3\0\4"), "readRDS"),
        (gzip.compress(b"RDX3\nX\n\0\0\0\3"), "R workspace"),
        (b"\x89HDF\r\n\x1a\n\0", "HDF5"),
        (b"\x80\x04\x95\0", "pickle"),
        (saved(scipy.io.savemat, {"x": 1}), "MATLAB"),
        (saved(np.save, np.eye(2)), "NumPy array"),
        (saved(np.savez, np.eye(2)), "NumPy archive"),
        (FRAME.to_html().encode(), "HTML"),
        (bz2.compress(b"x,outcome\n"), "Unpack"),
        (gzip.compress(b"$FL2"), "Unpack"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_known_formats_are_named(content, said, write):
    assert said in refusal(write(content)).public


@pytest.mark.parametrize("name", ["[age]", "{age}", "ORC", "FEA1", "X", "<5 years", "% fat", "@home"])
def test_text_is_not_taken_for_another_format(name, write):
    assert list(read(write(f"{name}\toutcome\n1\ta\n2\tb\n")).columns) == [name]
