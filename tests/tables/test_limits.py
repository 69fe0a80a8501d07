"""Past a limit, the refusal comes within seconds and takes little memory."""

import gzip
import time

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.sparse
from kit.tables import agreement, peak_bytes_in_reading, read, refusal

from dsml_flower.tables import limits

pytestmark = pytest.mark.usefixtures("as_on_the_command_line")


def bomb(head, filler):
    """Two gigabytes, as gzip members that repeat."""
    return gzip.compress(head) + gzip.compress(filler * (2_000_000 // len(filler))) * 1000


def header(columns):
    return ("".join(f"c{at}," for at in range(columns - 1)) + "outcome\n").encode()


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (lambda: bomb(b"", b"x"), "line 1 is longer"),
        (lambda: bomb(header(2) + b"1,a\n" * 500, b"1,"), "line 502 is longer"),
        (lambda: bomb(header(2), b"1.000000,a\n"), "unpacks"),
        (lambda: bomb(header(2) + b"1,a\n", b"\n"), "unpacks"),
        (lambda: bomb(header(2) + b"1,a\n", b",\n"), "unpacks"),
        (lambda: bomb(header(2) + b'1,"', b"a\n"), "line 2 has a quote"),
        (lambda: bomb(b"", b"\n"), "empty"),
        (lambda: b"x," * 5_000_000, "line 1 is longer"),
        (lambda: header(limits.MAX_COLUMNS + 1), "10,001 columns"),
        (lambda: header(2000) + b"1," * 1999 + b"a\n" + b"1\n" * 1_000_000, "line 3 has 1 cell"),
    ],
)
def test_huge_text(content, said, write):
    path = write(content())
    start = time.process_time()
    assert said in refusal(path).public
    assert time.process_time() - start < 5


@pytest.mark.parametrize("filler", [b"x", b"1.000000,a\n"])
def test_bombs_take_little_memory(filler, write):
    path = write(bomb(header(2), filler))
    refusal(path)
    assert peak_bytes_in_reading(path) < 50e6


def test_the_widest_table_is_read(write):
    row = b"0.12345678901234," * (limits.MAX_COLUMNS - 1)
    assert len(read(write(header(limits.MAX_COLUMNS) + row + b"a\n" + row + b"b|c\n")).columns) == 9_999


def test_a_stray_cell_in_the_corner_of_a_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "outcome"
    book.save(tmp_path / "corner.xlsx")
    assert "column XFD and row 1,048,576" in refusal(tmp_path / "corner.xlsx").public


def test_arrays_past_the_limits():
    assert "10,001 columns" in refusal((np.zeros((2, 10_001)), [0, 1])).public
    assert "cells" in refusal((scipy.sparse.coo_matrix((10**7, 1000)), [0, 1])).public


def levels(count, prefix="v", repeats=1):
    return [f"{prefix}{at}" for at in range(count)] * repeats


def test_categories_and_classes_at_one_site():
    frame = pd.DataFrame({"x": levels(2001), "outcome": 1})
    assert "2,001 categories" in refusal(frame, categorical=("x",)).public
    assert "limit is 256" in refusal(pd.DataFrame({"x": 1, "outcome": levels(257, repeats=5)})).public


def test_categories_and_classes_over_all_sites():
    sites = {name: pd.DataFrame({"x": levels(1500, name), "outcome": levels(150, name, 10)}) for name in "ab"}
    categories, classes = agreement(sites, categorical=("x",)).problems
    assert "3,000 values" in categories.text and "300 values" in classes.text


def test_the_width_of_the_matrix():
    frame = pd.DataFrame({name: levels(2000) for name in "abcdefghijk"}).assign(outcome=[0, 1] * 1000)
    assert "22,000 columns" in agreement({"a": frame}, categorical=tuple("abcdefghijk")).problems[0].text
