"""What a workbook or a Parquet file knows about its cells is used."""

import zipfile
from decimal import Decimal
from functools import partial
from types import SimpleNamespace

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import python_calamine
from kit.tables import assert_same, learnt, peak_bytes_in_reading, read, refusal

from dsml_flower.tables.read import workbook as workbook_reader

pytestmark = pytest.mark.usefixtures("as_on_the_command_line")

HEADER = ["age", "sex", "outcome"]
ROWS = [[50, "F", 0], [61, "F", 1], [47, "F", 1], [70, "M", 0], [58, "M", 0], [66, None, 1]]
FRAME = pd.DataFrame(ROWS, columns=HEADER)


@pytest.fixture
def workbook(tmp_path):
    def workbook(rows=(HEADER, *ROWS), merged=(), stored=(b"", b""), **cells):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for place, value in cells.items():
            book.active[place] = value
        for span in merged:
            book.active.merge_cells(span)
        book.save(tmp_path / "written.xlsx")
        with zipfile.ZipFile(tmp_path / "written.xlsx") as old, zipfile.ZipFile(tmp_path / "book.xlsx", "w") as new:
            for name in old.namelist():
                new.writestr(name, old.read(name).replace(b"<v></v>", b"<v/>").replace(b" />", b"/>").replace(*stored))
        return tmp_path / "book.xlsx"

    return workbook


@pytest.fixture
def open_document(tmp_path):
    def open_document(*rows):
        body = "".join(
            row if row.startswith("<table:table-row") else f"<table:table-row>{row}</table:table-row>" for row in rows
        )
        with zipfile.ZipFile(tmp_path / "book.ods", "w") as book:
            book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            book.writestr("META-INF/manifest.xml", "<manifest/>")
            book.writestr("content.xml", f'<office:body><table:table table:name="a">{body}</table:table></office:body>')
        return tmp_path / "book.ods"

    return open_document


def ods(*texts, extra=""):
    cell = '<table:table-cell office:value-type="string"{}><text:p>{}</text:p></table:table-cell>'
    return "".join(cell.format(extra, text) for text in texts)


@pytest.mark.parametrize(
    ("rows", "merged"),
    [
        ([HEADER, *ROWS], ["B2:B4", "B5:B6", "C3:C4"]),
        ([["Title"], HEADER, *ROWS, ["A footnote"]], ["A1:C1", "B3:B5", "A9:C10"]),
        ([HEADER, ROWS[0], [], *ROWS[1:]], ["A2:A3", "B2:B5", "C2:C3"]),
        ([["Patient", None, "outcome"], HEADER[:2], *ROWS], ["A1:B1", "C1:C2"]),
        ([[row[0], None, *row[1:]] for row in (HEADER, *ROWS)], [f"A{row}:B{row}" for row in range(1, 8)]),
    ],
    ids=["runs", "title and footnote", "tall row", "two header rows", "wide column"],
)
def test_merged_cells(rows, merged, workbook):
    assert_same(learnt(workbook(rows, merged)), learnt(FRAME))


def test_a_value_merged_across_columns(workbook):
    table = read(workbook([["left", "right", "outcome"], [1, 2, 0], [3, None, 1]], ["A3:B3"]))
    assert table.columns["right"].values.tolist() == [2, 3]


@pytest.mark.parametrize("stored", [(b"", b""), (b"<v/>", b"<v>0</v>")], ids=["nothing", "zero"])
@pytest.mark.parametrize(("place", "name"), [("A3", "age"), ("C3", "outcome")])
def test_formulas_without_a_value(place, name, stored, workbook):
    error = refusal(workbook(stored=stored, **{place: "=1+0"}))
    assert f"'{name}' holds formulas with no stored value, as on row 3" in error.public


def test_formulas_that_do_no_harm(workbook):
    assert_same(learnt(workbook(A3="=60+1", stored=(b"<v/>", b"<v>61</v>"))), learnt(FRAME))
    assert_same(learnt(workbook(B7='=""', stored=(b'"B7"', b'"B7" t="str"'))), learnt(FRAME))
    assert_same(learnt(workbook(A8="=SUM(A2:A7)")), learnt(FRAME))
    assert_same(learnt(workbook(D1="twice", D2="=2*A2"), drop=("twice",)), learnt(FRAME))


def test_open_document(open_document):
    head = ods("sex", "outcome"), ods("F", extra=' table:number-rows-spanned="2"') + ods("a")
    table = read(open_document(*head, "<table:covered-table-cell/>" + ods("b")))
    assert table.columns["sex"].counts() == {"F": 2}
    formula = '<table:table-cell table:formula="of:=1"/>' + ods("b")
    assert "no stored value, as on row 3" in refusal(open_document(ods("x", "outcome"), ods("1", "a"), formula)).public
    gap = '<table:table-row table:number-rows-repeated="999997"><table:table-cell/></table:table-row>'
    stray = '<table:table-cell table:number-columns-repeated="78"/>' + ods("x")
    assert "column CA and row 1,000,000" in refusal(open_document(*head, gap, stray)).public


@pytest.mark.parametrize("numbers", [[1, 0, True, 1, 0, 0], [2.5, 3, True, 1, 7, 8]])
def test_truth_values_among_numbers(numbers, workbook):
    frame = FRAME.assign(age=pd.Series(numbers, dtype=object))
    for source in (frame, workbook(**{f"A{at + 2}": cell for at, cell in enumerate(numbers)})):
        assert "'age' mixes truth values" in refusal(source).public
        assert read(source, missing=("TRUE",)).columns["age"].missing().tolist() == [0, 0, 1, 0, 0, 0]


@pytest.mark.parametrize("place", ["CA1048576", "H1048576", "XFD1048576"])
def test_a_stray_space_costs_nothing(place, workbook):
    path = workbook(**{place: " "})
    assert peak_bytes_in_reading(path) < 20e6
    assert read(path).digest() == read(workbook()).digest()


def test_a_stray_value_is_named(workbook):
    assert "column CA and row 1,048,576" in refusal(workbook(CA1048576="x")).public


@pytest.mark.parametrize("by_pandas", [False, True])
@pytest.mark.parametrize(
    ("cell", "kind", "said"),
    [
        (1, pa.time64("ns"), "dates or times"),
        (1, pa.time32("ms"), "dates or times"),
        (1, pa.duration("ns"), "dates or times"),
        (10**7, pa.date32(), "dates or times"),
        ([1], pa.list_(pa.time64("ns")), "lists or records"),
        ({"a": 1}, pa.struct({"a": pa.int8()}), "lists or records"),
        ([("a", 1)], pa.map_(pa.string(), pa.int8()), "lists or records"),
    ],
)
def test_parquet_columns_that_are_no_features(cell, kind, said, by_pandas, tmp_path):
    path, column = tmp_path / "table.parquet", pa.array([cell] * 6, kind)
    if by_pandas:  # which notes its own types in the file
        FRAME.assign(x=pd.arrays.ArrowExtensionArray(column)).to_parquet(path)
    else:
        pyarrow.parquet.write_table(pa.Table.from_pandas(FRAME).append_column("x", column), path)
    assert f"'x' holds {said}" in refusal(path).public
    assert_same(learnt(path, drop=("x",)), learnt(FRAME))


def test_decimals(tmp_path):
    kind = pd.ArrowDtype(pa.decimal128(38, 18))
    frame = FRAME.assign(**{name: pd.array(list(map(Decimal, FRAME[name])), kind) for name in ("age", "outcome")})
    pyarrow.parquet.write_table(pa.Table.from_pandas(frame).replace_schema_metadata(), tmp_path / "table.parquet")
    for source in (frame, tmp_path / "table.parquet"):
        assert_same(learnt(source), learnt(FRAME))


def calamine_with(get_sheet, monkeypatch):
    """Stand in for another release of calamine, whose `get_sheet_by_name` is `get_sheet(book, ...)`."""
    open_book = workbook_reader._open_book

    def open_other_release(file):
        book = open_book(file)
        return SimpleNamespace(
            sheets_metadata=book.sheets_metadata,
            sheet_names=book.sheet_names,
            get_sheet_by_name=partial(get_sheet, book),
        )

    monkeypatch.setattr(workbook_reader, "_open_book", open_other_release)


def loading_merges_when_asked(book, name, *, load_merged_cells=False):
    return book.get_sheet_by_name(name, load_merged_cells=load_merged_cells)


def always_loading_merges(book, name):
    return book.get_sheet_by_name(name, load_merged_cells=True)


can_skip_merges = pytest.mark.skipif(
    not hasattr(python_calamine, "MergedCellsNotLoaded"), reason="this calamine always loads merged cells"
)


@can_skip_merges
@pytest.mark.parametrize("get_sheet", [loading_merges_when_asked, always_loading_merges], ids=["future", "oldest"])
def test_merged_cells_are_filled_under_any_release_of_calamine(get_sheet, workbook, monkeypatch):
    calamine_with(get_sheet, monkeypatch)
    assert_same(learnt(workbook(merged=["B2:B4", "B5:B6"])), learnt(FRAME))


@can_skip_merges
def test_merged_cells_that_were_not_loaded_stop_the_reading(workbook, monkeypatch):
    calamine_with(lambda book, name, **_: book.get_sheet_by_name(name, load_merged_cells=False), monkeypatch)
    with pytest.raises(python_calamine.MergedCellsNotLoaded):
        read(workbook(merged=["B2:B4"]))
