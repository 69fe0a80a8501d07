"""Every everyday form of a file gives what the clean file gives."""

import csv
import gzip
import os
import threading
import unicodedata

import numpy as np
import pytest
from kit.tables import HEADER, as_text, assert_same, changed, learnt, patients, read, with_column

from dsml_flower.tables.read import decoding

pytestmark = pytest.mark.usefixtures("as_on_the_command_line")

ROWS = patients()
CLEAN = as_text(ROWS)
COMMAS = changed(ROWS, {1, 2}, lambda cell: cell.replace(".", ","))
GROUPED = changed(ROWS, {2}, lambda cell: f"{float(cell):,.2f}")
BLANK = [""] * len(HEADER)


def renamed(change):
    return as_text([list(map(change, HEADER)), *ROWS[1:]])


def regrouped(group, decimal):
    return as_text(changed(GROUPED, {1, 2}, lambda cell: cell.translate({44: group, 46: decimal})), ";")


FORMS = {
    "semicolon": as_text(ROWS, ";"),
    "tab": as_text(ROWS, "\t"),
    "bar": as_text(ROWS, "|"),
    "decimal comma": as_text(COMMAS, ";"),
    "decimal comma with tabs": as_text(COMMAS, "\t"),
    "decimal comma in quotes": as_text(COMMAS),
    "thousands by comma": as_text(GROUPED),
    "thousands by point": regrouped(".", ","),
    "thousands by narrow space": regrouped("\u202f", ","),
    "thousands by apostrophe": regrouped("'", "."),
    "true minus": as_text(changed(ROWS, {2}, lambda cell: cell.replace("-", "\u2212"))),
    "exponents": as_text(changed(ROWS, {2}, lambda cell: f"{float(cell):.8E}")),
    "crlf": as_text(ROWS, lineterminator="\r\n"),
    "cr": as_text(ROWS, lineterminator="\r"),
    "cr cr lf": as_text(ROWS, lineterminator="\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "ctrl-z": CLEAN + "\x1a",
    "byte order mark": "\ufeff" + CLEAN,
    "byte order mark and quotes": "\ufeff" + as_text(ROWS, quoting=csv.QUOTE_ALL),
    "separator hint": "sep=;\n" + as_text(ROWS, ";"),
    "title": "Heart study, 2024; all wards\n\n" + CLEAN,
    "padded titles": as_text([["Heart study", *BLANK[1:]], ["Exported", "2024-01-31", *BLANK[2:]], BLANK, *ROWS]),
    "group names": as_text([["Patient", "Body", "Body", "Stay", "Stay", "Result"], *ROWS]),
    "comments": '# a, b, c, d, e, f\n# 5" disk\n' + CLEAN,
    "many comments": "# note\n" * 500 + CLEAN,
    "header as a comment": "# " + CLEAN,
    "comment among the rows": as_text(ROWS[:9]) + "# second batch\n" + as_text(ROWS[9:]),
    "empty rows": as_text([[], ROWS[0], [], *ROWS[1:9], BLANK, ["  "], *ROWS[9:], BLANK, []]),
    "empty last columns": as_text([[*row, "", ""] for row in ROWS]),
    "empty first column": as_text([["", *row] for row in ROWS]),
    "separator after rows": as_text([HEADER, *([*row, ""] for row in ROWS[1:])]),
    "separator after header": as_text([[*HEADER, ""], *ROWS[1:]]),
    "separator after some rows": as_text([row + [""] * (at % 3) for at, row in enumerate(ROWS)]),
    "padded": as_text([[f"  {cell} " for cell in row] for row in ROWS]),
    "padded outside quotes": as_text(ROWS, "\t", quoting=csv.QUOTE_ALL).replace("\t", " , "),
    "invisible padding": as_text([[f"\u200e{cell}\u00a0" for cell in row] for row in ROWS]),
    "quoted": as_text(ROWS, quoting=csv.QUOTE_ALL),
    "line break in cells": CLEAN.replace("day unit", '"day\nunit"').replace("body mass", '"body\nmass"'),
    "pandas index": as_text(with_column(ROWS, "", str)),
    "pandas index, saved twice": as_text(with_column(with_column(ROWS, "Unnamed: 0", str), "", str)),
    "shuffled index": as_text(with_column(ROWS, "", lambda at: at * 37 % 101)),
    "index of joined frames": as_text(with_column(ROWS, "", lambda at: at * 7 % 20)),
    "row names": as_text(with_column(ROWS, "", "P{}".format)),
    "other order": as_text([row[::-1] for row in ROWS]),
    "upper case": renamed(str.upper),
    "spaces in names": renamed(lambda name: f" {name.replace(' ', '  ')} "),
    "underscores in names": renamed(lambda name: name.replace(" ", "_")),
    "decomposed": unicodedata.normalize("NFD", CLEAN),
    "codes as floats": as_text(changed(ROWS, {4, 5}, "{}.0".format)),
    "codes with decimal comma": as_text(changed(COMMAS, {4, 5}, "{},0".format), ";"),
    "codes spelled both ways": as_text(ROWS[:20] + changed(ROWS, {4, 5}, " {}.0".format)[20:]),
    **{
        f"missing as {word}": as_text(changed(ROWS, {1, 3}, lambda cell, word=word: cell or word))
        for word in ("NA", "NaN", "NULL", "?", "N/A", "#N/A", " NA ")
    },
}


@pytest.fixture
def clean(write):
    return learnt(write(CLEAN), categorical=("grade",))


def test_the_clean_file_is_read_as_written(write):
    table = read(write(CLEAN))
    assert list(table.columns) == HEADER[:-1]
    for at in (0, 1, 2, 4):
        np.testing.assert_array_equal(table.columns[HEADER[at]].values, [float(row[at] or "nan") for row in ROWS[1:]])
    ward = table.columns["ward"]
    assert [(*ward.levels, "")[code] for code in ward.values] == [row[3] for row in ROWS[1:]]


@pytest.mark.parametrize("form", FORMS)
def test_form(form, write, clean, monkeypatch):
    path = write(FORMS[form])
    assert_same(learnt(path, categorical=("grade",)), clean)
    monkeypatch.setattr(decoding, "_BLOCK_CHARACTERS", 30)  # each row meets a block's edge
    assert_same(learnt(path, categorical=("grade",)), clean)


@pytest.mark.parametrize("suffix", [".csv.gz", ".GZ", ".csv"])
def test_gzip(suffix, write, clean):
    assert_same(learnt(write(gzip.compress(CLEAN.encode()), suffix), categorical=("grade",)), clean)


@pytest.mark.parametrize(
    ("content", "given"),
    [
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (as_text(ROWS, "\t").encode("utf-16"), {"encoding": "utf-16"}),
        (as_text(changed(ROWS, {1, 3}, lambda cell: cell or ".")), {"missing": (".",)}),
        (as_text(changed(ROWS, {1, 3}, lambda cell: cell or "<=5")), {"missing": ("<=5",)}),
        (as_text(changed(ROWS, {1, 3}, lambda cell: cell or "-99.0")), {"missing": ("-99",)}),
        (as_text(changed(COMMAS, {1, 3}, lambda cell: cell or "-99,0"), ";"), {"missing": ("-99",)}),
        (as_text(changed(ROWS, {1}, lambda cell: cell or "1")), {"missing": ("Body Mass=1",)}),
        ('"Unclosed title\n' + CLEAN, {"header_line": 2}),
        ("a,b,c,d,e,outcome\n" * 300 + CLEAN, {"header_line": 301}),
        (as_text(with_column(ROWS, "id", "P{}".format)), {"drop": ("ID",)}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_form_with_its_option(content, given, write, clean):
    assert_same(learnt(write(content), categorical=("grade",), **given), clean)


@pytest.mark.parametrize("rows", [ROWS[1:], [["A title"], *ROWS[1:]], [[*row, ""] for row in ROWS[1:]]])
def test_no_header_numbers_the_columns(rows, write):
    numbered = write(as_text([list("123456"), *ROWS[1:]]))
    assert_same(learnt(write(as_text(rows)), no_header=True, label="6"), learnt(numbered, header_line=1, label="6"))


def test_a_nearly_empty_first_row_is_no_title(write):
    assert read(write(as_text([["50", "", "", "", "", "1"], *ROWS[1:]])), no_header=True, label="6").n_rows == 41


def test_none_na_and_codes_can_be_kept(write):
    path = write("region,drug,code,outcome\nNA,None,007,a\nEU,x,7,b\n,x,1E5,a\n")
    table = read(path, not_missing=("region=NA",), categorical=("code",))
    assert [column.levels for column in table.columns.values()] == [("NA", "EU"), ("None", "x"), ("007", "7", "1E5")]
    assert read(path).columns["region"].levels == ("EU",)


def test_rows_without_a_label_are_counted(write, clean):
    units, total = ["years", "kg", "mm", "", "", ""], ["Total", "2800", "", "", "", "NA"]
    path = write(as_text([HEADER, units, *ROWS[1:], BLANK, total]))
    assert read(path).origin.unlabelled_rows == 2
    assert_same(learnt(path, categorical=("grade",)), clean)


def test_complete_cases(write):
    table = read(write(CLEAN), complete_cases=True)
    assert (table.n_rows, table.origin.incomplete_rows) == (37, 3)


def test_numbers_may_name_columns(write):
    assert list(read(write("400,410,420,outcome\n1,2,3,a\n4,5,6,b\n")).columns) == ["400", "410", "420"]


@pytest.mark.parametrize(("proof", "value"), [("0,5", 1234), ("0.5", 1.234)])
@pytest.mark.parametrize("first", ["7", "1.000"])
def test_a_late_row_settles_the_decimal_mark(first, proof, value, write):
    path = write("x;y;outcome\n" + f"{first};1;a\n" * 300 + f"1.234;1;b\n1;{proof};b\n")
    assert read(path).columns["x"].values[300] == value


def test_a_column_may_start_after_many_rows(write):
    rows = 300_000  # more than pandas takes at a time
    table = read(write("x,y,outcome\n" + "1,,a\n" * rows + "2,007,b\n2,TRUE,b\n2,x,b\n"))
    assert table.columns["y"].counts() == {"007": 1, "TRUE": 1, "x": 1}


def test_inch_marks_are_no_quotes(write):
    table = read(write('a,b,outcome\n5",6",x\n5",y,x\nz,6",y\n'))
    assert [column.counts() for column in table.columns.values()] == [{'5"': 2, "z": 1}, {'6"': 2, "y": 1}]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[CLEAN.encode()], daemon=True).start()
    assert read(pipe).n_rows == 40


def test_a_text_column_may_turn_to_codes(write):
    table = read(write("x,y,outcome\n1,x,a\n" + "2,007,b\n" * 300_000), categorical=("y",))
    assert table.columns["y"].counts() == {"x": 1, "007": 300_000}
