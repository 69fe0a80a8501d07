"""Frames, arrays, Parquet files and workbooks give what the clean text file gives."""

import datetime
import io
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from kit.tables import as_text, assert_same, learnt, patients, read, refusal

pytestmark = pytest.mark.usefixtures("as_on_the_command_line")

CLEAN = as_text(patients())
FRAME = pd.read_csv(io.StringIO(CLEAN))
CELLS = [list(FRAME), *FRAME.astype(object).where(FRAME.notna(), None).to_numpy().tolist()]
FRAMES = {
    "plain": FRAME,
    "objects": FRAME.astype(object),
    "strings": pd.read_csv(io.StringIO(CLEAN), dtype=str),
    "nullable": FRAME.convert_dtypes(),
    "arrow": FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": FRAME.astype({"ward": pd.CategoricalDtype([*FRAME.ward.dropna().unique(), "unused"])}),
    "categorical label": FRAME.astype({"outcome": "category"}),
    "narrow": FRAME.astype({"age": "uint8", "outcome": "float32"}),
    "decimals": FRAME.assign(größe=FRAME["größe"].map(lambda value: Decimal(f"{value:.3f}"))),
    "bytes": FRAME.assign(ward=FRAME.ward.map(str.encode, na_action="ignore")),
    "repeated index": FRAME.set_axis([7] * 40),
    "label in the index": FRAME.set_index("outcome"),
}


@pytest.fixture
def clean(write):
    return learnt(write(CLEAN))


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            sheet.sheet_state = "hidden" if name == "hidden" else "visible"
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return workbook


@pytest.mark.parametrize("kind", FRAMES)
def test_frames_and_parquet(kind, clean, tmp_path):
    before = FRAMES[kind].copy()
    assert_same(learnt(FRAMES[kind]), clean)
    pd.testing.assert_frame_equal(FRAMES[kind], before)
    FRAMES[kind].to_parquet(tmp_path / "table.parquet")
    assert_same(learnt(tmp_path / "table.parquet"), clean)


def test_other_containers(clean):
    assert_same(learnt(pa.Table.from_pandas(FRAME)), clean)
    assert_same(learnt((FRAME.drop(columns="outcome"), FRAME.outcome)), clean)
    assert_same(learnt(FRAME.astype({"grade": pd.SparseDtype(int, 1)})), clean)


@pytest.mark.parametrize("dtype", [bool, "boolean", "bool[pyarrow]", object])
def test_truth_values_are_categories(dtype, write):
    frame = pd.DataFrame({"x": [True, False, True], "outcome": [False, True, True]}).astype(dtype)
    assert_same(learnt(frame), learnt(write("x,outcome\nTrue,False\nFalse,True\nTrue,True\n")))


@pytest.mark.parametrize("dtype", ["category", pd.ArrowDtype(pa.dictionary(pa.int8(), pa.int64()))])
def test_numbers_stored_as_categories_stay_categories(dtype, write):
    grade = pd.Series(pa.array(FRAME.grade).dictionary_encode().to_pandas(), dtype=dtype)
    assert_same(learnt(FRAME.assign(grade=grade)), learnt(write(CLEAN), categorical=("grade",)))


@pytest.mark.parametrize(
    "cells",
    [
        pd.to_datetime(["2024-01-31", "2024-02-01"]),
        pd.to_datetime(["2024-01-31", "2024-02-01"], utc=True),
        pd.to_timedelta([1, 2], "D"),
        pd.period_range("2024-01", periods=2, freq="M"),
        [datetime.date(2024, 1, 31)] * 2,
        [[1, 2], [3]],
        [np.zeros(2), np.zeros(3)],
        pd.array([[1, 2], [3]], pd.ArrowDtype(pa.list_(pa.int8()))),
        [1 + 2j, 3j],
    ],
)
def test_columns_that_are_no_features(cells):
    error = refusal(pd.DataFrame({"x": cells, "outcome": [0, 1]}))
    assert "'x'" in error.public and "--drop" in error.public


@pytest.mark.parametrize("convert", [np.asarray, list, scipy.sparse.csr_matrix, pd.DataFrame, np.ma.masked_invalid])
def test_arrays(convert):
    table = read((convert(np.array([[1.5, 0], [np.nan, 4]])), ["a", "b"]))
    np.testing.assert_array_equal([column.values for column in table.columns.values()], [[1.5, np.nan], [0, 4]])
    assert table.origin.positional and table.origin.text_labels


def test_a_frame_numbered_by_pandas_keeps_its_numbers():
    table = read(pd.DataFrame([[5, 0, 7], [6, 1, 7]]), label="1")
    assert (table.labels.levels, list(table.columns)) == (("0", "1"), ["0", "2"])


def test_arrays_of_the_wrong_shape():
    assert "one label for each" in refusal((np.zeros((3, 2)), [0, 1])).public
    assert "rows and columns" in refusal(([1, 2], [0, 1])).public


@pytest.mark.parametrize(
    "rows",
    [
        CELLS,
        patients(),
        [["Heart study"], [], *([None, None, *row] for row in CELLS)],
        [*CELLS[:9], [], [" "], *CELLS[9:]],
        [[cell if cell is not None else "NA" for cell in row] for row in CELLS],
        [[None, *CELLS[0]], *([at, *row] for at, row in enumerate(CELLS[1:]))],
    ],
)
def test_workbooks(rows, workbook, clean):
    assert_same(learnt(workbook(notes=[["Read me"]], hidden=CELLS[:5], data=rows)), clean)


def test_the_sheet_is_chosen_where_several_fit(workbook, clean):
    path = workbook(Pilot=CELLS[:9], Main=CELLS)
    assert "--sheet" in refusal(path).public
    assert "'Main'" in str(refusal(path, sheet="Mian"))
    assert_same(learnt(path, sheet="main"), clean)
    assert_same(learnt(path, sheet="3"), clean)


def test_a_decimal_comma_leaves_true_numbers_alone(workbook):
    table = read(workbook(data=[["x", "outcome"], [1.234, "a"], ["2,5", "b"], [0.5, "a"]]))
    assert table.columns["x"].values.tolist() == [1.234, 2.5, 0.5]


def test_a_workbook_refusal_names_the_row(workbook):
    day = datetime.date(2024, 1, 31)
    error = refusal(workbook(data=[["Title"], ["x", "seen", "outcome"], [1, day, "a"], [], ["<5", day, "b"]]))
    assert "'x'" in error.public and "row 5" in error.public and "'seen' holds dates" in error.public


def test_the_content_counts_and_not_the_suffix(write, workbook, clean):
    assert_same(learnt(write(as_text(patients(), "\t"), ".xls")), clean)
    assert_same(learnt(write(workbook(data=CELLS).read_bytes(), ".csv")), clean)
