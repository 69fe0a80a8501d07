"""SPSS, Stata and SAS files give what the clean text file gives, and what they declare is used."""

import datetime
import io
import struct

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from kit.tables import as_text, assert_same, learnt, patients, read, refusal

from dsml_flower.tables import limits

pytestmark = pytest.mark.usefixtures("as_on_the_command_line")

FRAME = pd.read_csv(io.StringIO(as_text(patients()))).rename(columns={"body mass": "mass", "größe": "size"})
FRAME["ward"] = FRAME.ward.str.replace("ü", "u").str.replace("|", "/").fillna("")
OUTCOME = [0, 1, 1, 0, 1, 0]


@pytest.fixture
def save(tmp_path):
    def save(columns, kind="sav", **declared):
        frame = columns if isinstance(columns, pd.DataFrame) else pd.DataFrame({"outcome": OUTCOME, **columns})
        getattr(pyreadstat, f"write_{kind}")(frame, tmp_path / "table.bin", **declared)
        return tmp_path / "table.bin"

    return save


def cells(column):
    if column.levels is None:
        return [None if np.isnan(value) else value for value in column.values]
    return [None if code < 0 else column.levels[code] for code in column.values]


@pytest.mark.parametrize(
    ("kind", "how"),
    [
        ("sav", {}),
        ("sav", {"compress": True}),
        ("sav", {"row_compress": True}),
        ("por", {}),
        ("dta", {"version": 15}),
        ("dta", {"version": 10}),
        ("xport", {"file_format_version": 5}),
        ("xport", {"file_format_version": 8}),
    ],
)
def test_a_plain_table(kind, how, save, write):
    path = save(FRAME, kind, **how)
    assert_same(learnt(path), learnt(FRAME))
    assert "not a whole" in refusal(write(path.read_bytes()[:-301])).public


def test_declared_missing_values_and_ranges(save):
    path = save(
        {"age": [50, -9, 61, 997, 999, 70], "ward": list("abXabX"), "outcome": [0, 1, 1, 0, 1, 9]},
        missing_ranges={"age": [{"lo": 990, "hi": 999}, -9], "ward": ["X"], "outcome": [9]},
    )
    table = read(path)
    assert cells(table.columns["age"]) == [50, None, 61, None, None]
    assert cells(table.columns["ward"]) == ["a", "b", None, "a", "b"]
    assert table.origin.unlabelled_rows == 1


def test_extended_missing_values(save):
    path = save(
        {"sex": [1, 2, "a", 1, "z", 2]},
        "dta",
        missing_user_values={"sex": ["a", "z"]},
        variable_value_labels={"sex": {1: "male", 2: "female", "a": "withheld"}},
    )
    assert cells(read(path).columns["sex"]) == ["male", "female", None, "male", None, "female"]


@pytest.mark.parametrize(
    ("codes", "labels", "given", "wanted"),
    [
        ([1, 2, 3, 1, 2, 3], {1: "a", 2: "b", 3: "c"}, {}, list("abcabc")),
        ([1, 2, 7, 1, 2, 1], {1: "a", 2: "b"}, {}, list("ab7aba")),
        ([1, 2, 9, 1, 2, 1], {1: "a", 2: "b", 9: "Unknown"}, {}, ["a", "b", "Unknown", "a", "b", "a"]),
        ([1, 2, 9, 1, 2, 1], {1: "a", 2: "b", 9: "c"}, {"missing": ("x=9",)}, ["a", "b", None, "a", "b", "a"]),
        ([1, 2, 3, 1, 2, 3], {1: "a", 2: "b", 3: "c"}, {"numeric": ("x",)}, [1, 2, 3, 1, 2, 3]),
        ([1, 2, 3, 4, 5, 3], {1: "never", 3: "at times", 5: "always"}, {}, [1, 2, 3, 4, 5, 3]),
        ([1, 2, 3, 4, 5, 3], {1: "a", 5: "e"}, {"categorical": ("x",)}, list("a234e3")),
        ([40, 89, 99, 51, 62, 73], {89: "89 or older", 99: "Refused"}, {}, [40, 89, None, 51, 62, 73]),
        ([40, 89, 99, 51, 62, 73], {99: "Refused"}, {"not_missing": ("x=99",)}, [40, 89, 99, 51, 62, 73]),
        (list("mfmfmf"), {"m": "male", "f": "female"}, {}, ["male", "female"] * 3),
    ],
)
def test_value_labels(codes, labels, given, wanted, save):
    assert cells(read(save({"x": codes}, variable_value_labels={"x": labels}), **given).columns["x"]) == wanted


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ({0: "No", 1: "Yes", 9: "Unknown"}, ("No", "Yes")),
        ({0: "alive", 1: "Dead"}, ("alive", "Dead")),
        ({0: "control", 1: "case"}, ("0 control", "1 case")),
        ({1: "Yes", 2: "No"}, ("1 Yes", "2 No")),
        ({-1: "well", 1: "ill"}, ("-1", "1")),
    ],
)
def test_the_odds_are_of_the_higher_code(labels, classes, save):
    codes = np.array(list(labels))[OUTCOME]
    schema, _, y = learnt(save({"x": range(6), "outcome": codes}, variable_value_labels={"outcome": labels}))
    assert schema.outcome.names == classes and y.tolist() == OUTCOME


@pytest.mark.parametrize("positive", ["1", "ill"])
def test_positive_takes_a_code_or_a_label(positive, save):
    path = save({"x": range(6)}, variable_value_labels={"outcome": {0: "well", 1: "ill"}})
    assert learnt(path, positive=(positive,))[2].tolist() == OUTCOME


@pytest.mark.parametrize("given", [{}, {"positive": ("1",)}])
def test_a_label_that_a_site_calls_missing_stays_missing(given, save):
    labels = {0: "well", 1: "ill", 2: "rare"}
    columns = {"x": [0, 2, 1, 0, 1, 0], "outcome": [0, 1, 1, 0, 1, 2]}
    path = save(columns, variable_value_labels=dict.fromkeys(columns, labels))
    table = read(path, site_missing=("rare",), not_missing=("2",), numeric=("x",), **given)
    assert cells(table.columns["x"]) == [0, None, 1, 0, 1]


def test_sas_labels_come_from_the_catalog(save, tmp_path, monkeypatch):
    """No library writes a catalog, so its reader is replaced."""
    frame, about = pyreadstat.read_xport(path := save({"x": [1, 2] * 3}, "xport"))
    about.variable_to_label = {"x": "SEX"}
    monkeypatch.setattr(pyreadstat, "read_xport", lambda *_, **__: (frame, about))
    assert cells(read(path).columns["x"]) == [1, 2] * 3
    (tmp_path / "formats.sas7bcat").write_bytes(b"damaged")
    assert ".sas7bcat file beside it" in refusal(path).public
    catalog = pyreadstat.metadata_container(value_labels={"SEX": {1.0: "m", 2.0: "f"}})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda *_, **__: (None, catalog))
    assert cells(read(path).columns["x"]) == ["m", "f"] * 3


@pytest.mark.parametrize(
    ("kind", "shown"),
    [
        ("sav", "MOYR8"),
        ("sav", "TIME8"),
        ("dta", "%tdDD/NN/CCYY"),
        ("dta", "%tm"),
        ("xport", "MONYY7."),
        ("xport", "DATETIME20."),
    ],
)
def test_dates_are_no_numbers(kind, shown, save):
    path = save({"x": [700.0, 710, np.nan, 730, 99999999, 750], "age": range(6)}, kind, variable_format={"x": shown})
    assert "'x' holds dates or times" in refusal(path).public
    assert list(read(path, drop=("x",)).columns) == ["age"]


@pytest.mark.parametrize("kind", ["sav", "dta", "xport"])
@pytest.mark.parametrize("day", [datetime.date(2024, 1, 31), datetime.datetime(2024, 1, 31, 8, 30)])
def test_dates_keep_their_day(kind, day, save):
    assert read(save({"x": [day] * 6}, kind), categorical=("x",)).columns["x"].levels == (str(pd.Timestamp(day)),)


def test_an_encoding_that_the_file_does_not_state(save, write):
    path = write(save({"x": ["Z_rich", "Bern"] * 3}, "xport").read_bytes().replace(b"Z_rich", b"Z\xfcrich"))
    assert "--encoding" in refusal(path).public
    assert read(path, encoding="latin-1").columns["x"].levels == ("Zürich", "Bern")


def test_a_transport_file_of_two_tables(save, write):
    content = save(FRAME, "xport").read_bytes()
    assert "2 tables" in refusal(write(content + content[240:])).public


def test_a_wide_transport_file(save):
    frame = pd.DataFrame(np.arange(1260.0).reshape(6, 210)).add_prefix("x").assign(outcome=OUTCOME)
    assert_same(learnt(save(frame, "xport")), learnt(frame))


@pytest.mark.parametrize(("rows", "said"), [(limits.MAX_CELLS, "cells, and the limit"), (10**8, "unpacks")])
def test_the_size_is_judged_before_any_row_is_read(rows, said, save, write):
    content = save({"x": range(6)}, "dta", version=10).read_bytes()
    assert said in refusal(write(content[:6] + struct.pack("<i", rows) + content[10:])).public
