"""What is ambiguous is refused with its column, its line and its option, and no cell leaves with the refusal."""

import gzip

import pytest
from kit.tables import HEADER, as_text, patients, read, refusal, settings, with_column

from dsml_flower.support.errors import InputError
from dsml_flower.tables.file_format import FileFormat
from dsml_flower.tables.read import decoding
from dsml_flower.tables.reading import inspect_table

pytestmark = pytest.mark.usefixtures("as_on_the_command_line")

ROWS = patients()
CLEAN = as_text(ROWS)


def assert_says(error, *parts, cell=None):
    assert [part for part in parts if part not in error.public] == []
    assert cell is None or cell not in error.public


@pytest.mark.parametrize(
    ("separator", "cell", "comma", "point"),
    [(";", "1,234", 1.234, 1234), (",", '"1,234"', 1.234, 1234), (";", "1.234", 1234, 1.234)],
)
def test_unsettled_decimal_mark(separator, cell, comma, point, write):
    path = write("dose;outcome\n7;a\n".replace(";", separator) + f"{cell}{separator}b\n")
    assert_says(refusal(path), "'dose'", "line 3", "--decimal", cell="234")
    assert [read(path, decimal=mark).columns["dose"].values[1] for mark in ("comma", "point")] == [comma, point]


def test_both_marks_in_one_column(write):
    path = write("dose;outcome\n7.5;a\n8,25;b\n")
    assert_says(refusal(path), "'dose'", "line 3", "--decimal", cell="25")
    assert_says(refusal(path, decimal="comma"), "'dose'", "line 2", "decimal comma")


def test_lists_of_answers_are_not_decimals(write):
    path = write('mass,symptoms,outcome\n70.5,"1,2",a\n80.5,3,b\n')
    assert_says(refusal(path), "'symptoms'", "line 2")
    assert read(path, categorical=("symptoms",)).columns["symptoms"].levels == ("1,2", "3")


@pytest.mark.parametrize("cell", ["<5", "12 kg", "haemolysed", "TRUE", "#ERR", "1.2.3", "0x1F", "1_000"])
@pytest.mark.parametrize("row", [2, 280])
def test_text_among_numbers(cell, row, write, monkeypatch):
    monkeypatch.setattr(decoding, "_BLOCK_CHARACTERS", 500)
    rows = patients(300)
    rows[row][1] = cell
    path = write("Title\n\n" + as_text(rows[:2]).replace("Zürich", '"two\nlines"') + "\n" + as_text(rows[2:]))
    error = refusal(path)
    assert_says(error, "'body mass'", f"line {row + 5} ", "--missing", "--categorical", cell=cell)
    assert cell in str(error)
    assert read(path, missing=(cell,)).columns["body mass"].missing().sum() == 3


UNFIT = {
    "units": ("x", "{} kg", "--missing"),
    "percent": ("x", "{}%", "--missing"),
    "currency": ("x", "$1,0{}.50", "--missing"),
    "currency code": ("x", "CHF {}", "--missing"),
    "accounting": ("x", "({})", "--missing"),
    "pressure": ("x", "1{}/80", "--missing"),
    "formula": ("x", '="{}"', "--missing"),
    "iso date": ("x", "2024-01-{}", "--drop"),
    "timestamp": ("x", "2024-01-{}T10:00:00Z", "--drop"),
    "dotted date": ("x", "{}.01.2024", "--drop"),
    "american date": ("x", "1/{}/24 9:30 AM", "--drop"),
    "sas date": ("x", "{}JAN2024:00:00:00", "--drop"),
    "long date": ("x", "Monday, January {}, 2024", "--drop"),
    "month": ("x", "Jan-{}", "--drop"),
    "time": ("x", "09:{}", "--drop"),
    "compact date": ("x", "202401{}", "--drop"),
    "serial date": ("admission_date", "453{}", "--drop"),
    "number by its name": ("PatientID", "7{}3", "--drop"),
    "code by its name": ("case_no", "K-{}", "--drop"),
    "free text": ("x", "seen by Dr Who in room {} today", "--drop"),
}


@pytest.mark.parametrize("kind", UNFIT)
def test_unfit_columns(kind, write):
    name, pattern, option = UNFIT[kind]
    path = write(as_text(with_column(ROWS, name, lambda at: pattern.format(11 + at * 5 % 17))))
    assert_says(refusal(path), f"'{name}'", "line 2", option, cell=pattern.format(11))
    assert list(read(path, drop=(name,)).columns) == HEADER[:-1]


@pytest.mark.parametrize(("pattern", "option"), [("Smith{}", "categorical"), ("90{:02}", "numeric")])
def test_identifiers_by_their_values(pattern, option, write):
    path = write(as_text(with_column(ROWS, "who", pattern.format)))
    assert_says(refusal(path), "'who'", "identifier", "line 2", "--drop", f"--{option}", cell=pattern[:2])
    assert "who" in read(path, **{option: ("who",)}).columns


@pytest.mark.parametrize("levels", [["20-29", "30-39"], ["5 mg", "10 mg"], ["T1", "T2a"], ["May", "June"], ["+", "-"]])
def test_categories_that_resemble_other_things(levels, write):
    path = write(as_text(with_column(ROWS, "x", lambda at: levels[at % 2])))
    assert read(path).columns["x"].levels == tuple(levels)


def test_duplicate_headers(write):
    path = write(as_text(with_column(ROWS, "AGE ", lambda at: 1)))
    assert_says(refusal(path), "'age' twice", "line 1", "column 2", "--drop")
    assert "age" not in read(path, drop=("age",)).columns
    assert_says(refusal(write("outcome,x,outcome\n1,2,3\n")), "'outcome' twice")


@pytest.mark.parametrize("cell_of", [lambda at: at * 1.37, lambda at: "mf"[at % 2], lambda at: 40 + at * 7 % 30])
def test_an_unnamed_measurement_is_no_index(cell_of, write):
    path = write(as_text(with_column(ROWS, "", cell_of)))
    assert_says(refusal(path), "column 1", "line 2", "--drop 'column 1'")
    assert read(path, drop=("column 1",)).origin.absent_columns == ()


@pytest.mark.parametrize("cells", [1, 5, 7, 6 + 256])
@pytest.mark.parametrize("row", [1, 250, 300])
def test_rows_of_the_wrong_length(cells, row, write):
    rows = patients(300)
    rows[row] = ["777"] * cells
    assert_says(refusal(write(as_text(rows))), f"line {row + 1} has {cells} cell", "--separator", cell="777")


@pytest.mark.parametrize(
    ("content", "given", "said"),
    [
        ("x,y,outcome\n1,2,a\n1,b\n1,2,3,a\n", {}, "line 3 has 2 cells"),
        ('x,y,outcome\n1,2,a\n"1,2",b\n', {}, "line 3 has 2 cells"),
        ("x,outcome\n1,5,a\n2,5,b\n", {}, "line 2 has 3 cells"),
        ("1,2\n1,2,a\n1,2,b\n", {"no_header": True, "label": "3"}, "line 1 has 2 cells"),
        ('x,y,outcome\n1,u,a\n2,"v,b\n3,u,a\n4,"v,b\n', {}, "line 3 has a quote"),
        ('x,y,outcome\n1,u,a\n2,v,"b\n', {}, "line 3 has a quote"),
        ("x,outcome\nu,a\nv,b\n\ufeffx,outcome\nu,a\n", {}, "line 4 repeats the header"),
        ("x,outcome\n1,a\ninf,b\n", {}, "line 3"),
        ("", {}, "empty"),
        ("\n \n", {}, "empty"),
        ("x,outcome\n", {}, "no rows"),
        ("x,outcome\n1,\n", {}, "no rows with a label"),
        ("outcome\na\nb\n", {}, "no column but its label"),
        ("x y outcome\n1 2 a\n", {}, "separator"),
        (CLEAN, {"header_line": 99}, "--header-line"),
        (CLEAN, {"no_header": True}, "number from 1 to 6"),
        (CLEAN, {"encoding": "klingon"}, "--encoding"),
        (CLEAN.encode("cp1252"), {}, "--encoding"),
        (CLEAN.encode("utf-16"), {}, "--encoding"),
        ("x,outcome\n1,a\n".encode("utf-16-le"), {}, "--encoding"),
        (b"x,outcome\n" + b"1,a\n" * 9000 + b"1,\xe9\n", {}, "--encoding"),
        (gzip.compress(CLEAN.encode())[:-30], {}, "gzip"),
        (b"PK\x03\x04 cut short", {}, "workbook"),
        (b"PAR1\x15 cut short", {}, "Parquet"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_broken_files(content, given, said, write):
    assert_says(refusal(write(content), **given), said)


def test_a_first_row_that_looks_like_data(write):
    assert_says(refusal(write(as_text(ROWS[1:]))), "line 1", "--no-header", "--header-line", cell="Zürich")
    assert_says(refusal(write("Ann,Ann,left\nBob,Cy,right\n")), "--label", cell="Ann")


def test_a_misspelt_label_gets_a_hint_only_at_the_site(write):
    error = refusal(write(CLEAN), label="outcom")
    assert_says(error, "--label", cell="ward")
    assert "Did you mean 'outcome'" in str(error)


def test_a_label_that_is_not_a_class(write):
    assert_says(refusal(write(CLEAN), label="größe"), "'größe'", "not a class", "--family gaussian", cell=ROWS[1][2])
    assert len(read(write(CLEAN), label="größe", categorical=("größe",)).labels.levels) == 40


def test_every_column_is_reported_at_once(write):
    rows = with_column(with_column(with_column(ROWS, "seen", lambda at: "2024-01-31"), "id", str), "age", str)
    table, problems = inspect_table(write(as_text(rows)), *settings())
    assert (table.n_rows, len(problems)) == (40, 3)


def test_a_path_stays_at_the_site(tmp_path):
    assert_says(refusal(tmp_path / "secret.csv"), "cannot be read", cell="secret")


@pytest.mark.parametrize("given", [{"separator": ":"}, {"decimal": "dot"}, {"header_line": 0}])
def test_bad_options(given):
    with pytest.raises(InputError, match=next(iter(given)).replace("_", "-")):
        FileFormat(**given)


def test_numbers_among_much_text_are_no_categories(write):
    path = write("crp,outcome\n" + "not done,a\n" * 9 + "22.1,b\n")
    assert_says(refusal(path), "'crp'", "line 2", "--missing", cell="not done")
