"""New files are read as the model's schema says."""

import numpy as np
import pandas as pd
import pytest
from kit.tables import as_text, changed, learnt, patients, with_column

from dsml_flower.support.errors import InputError
from dsml_flower.tables.file_format import FileFormat
from dsml_flower.tables.new_rows import read_like

pytestmark = pytest.mark.usefixtures("as_on_the_command_line")

ROWS = changed(patients(), {4}, "00{}".format)


@pytest.fixture
def model(write):
    return learnt(write(as_text(ROWS)), categorical=("grade",))


def encoded(source, schema, **layout):
    return schema.design.encode(read_like(source, schema, FileFormat(**layout))[0])


def test_extra_columns_are_ignored_and_the_order_is_kept(model, write):
    rows = [row[-2::-1] for row in [ROWS[0], *ROWS[:0:-1]]]
    for name in ("note", "note", "", "seen"):
        rows = with_column(rows, name, "2024-01-{}".format)
    matrix, unseen = encoded(write(as_text(changed(rows, {6, 7}, lambda cell: cell.replace(".", ",")), ";")), model[0])
    np.testing.assert_array_equal(matrix, model[1][::-1])
    assert unseen == {}


def test_missing_columns_are_named(model, write):
    with pytest.raises(InputError, match="'age', 'body mass'"):
        encoded(write(as_text([row[2:] for row in ROWS])), model[0])


def test_unseen_categories_are_counted(model, write):
    matrix, unseen = encoded(write(as_text(ROWS).replace("Zürich", "Oslo").replace("day unit", "DAY UNIT")), model[0])
    assert unseen == {"ward": 10}
    assert not matrix[::4, -5:].any()
    np.testing.assert_array_equal(matrix[1::4], model[1][1::4])


def test_every_bad_column_is_named(model, write):
    with pytest.raises(InputError, match=r"'age'.*line 2.*\n.*'größe'"):
        encoded(write(as_text(changed(ROWS, {0, 2}, "{} kg".format))), model[0])


@pytest.mark.parametrize("count", [0, 1])
def test_very_few_rows(count, model, write):
    np.testing.assert_array_equal(encoded(write(as_text(ROWS[: count + 1])), model[0])[0], model[1][:count])


def test_unlabelled_rows_go_only_where_labels_are_wanted(model, write):
    names = ["007", "NA", "", "12345678901234567890", "1.50"] * 8
    rows = with_column(ROWS, "ID", names.__getitem__)
    rows[1][-1], rows[2][-1] = "", "9"
    path = write(as_text(rows))
    assert read_like(path, model[0], FileFormat(), keep=("id",))[1] == {"id": names}
    table, kept = read_like(path, model[0], FileFormat(), labelled=True, keep=("id", "outcome"))
    assert (kept["id"], kept["outcome"][0], table.origin.unlabelled_rows) == (names[1:], "9", 1)
    assert model[0].encode_outcome(table).tolist() == [-1, *model[2][2:]]
    with pytest.raises(InputError, match="--keep"):
        read_like(path, model[0], FileFormat(), keep=("name",))


def test_kept_numbers_keep_their_digits(tmp_path):
    frame = pd.DataFrame({"x": [1, 2], "outcome": [0, 1]})
    path, schema = tmp_path / "new.parquet", learnt(frame)[0]
    frame.assign(id=pd.array([2**60 + 1, None]), bed=[4, np.nan]).set_index("bed").to_parquet(path)
    assert read_like(path, schema, FileFormat(), keep=("id", "bed"))[1] == {
        "id": [str(2**60 + 1), ""],
        "bed": ["4", ""],
    }


def test_a_single_column(write):
    schema, matrix, _ = learnt(pd.DataFrame({"x": [1.5, np.nan, 2.5], "outcome": [0, 1, 0]}))
    for text in ("x\n1,5\nNA\n2,5\n", 'x\n1.5\n""\n2.5\n'):
        np.testing.assert_array_equal(encoded(write(text), schema)[0], matrix)


def test_a_named_model_takes_its_columns_in_order(model, write):
    features = [row[:-1] for row in ROWS[1:]]
    np.testing.assert_array_equal(encoded(write(as_text(features)), model[0], no_header=True)[0], model[1])
    np.testing.assert_array_equal(encoded(np.array(features), model[0])[0], model[1])
    with pytest.raises(InputError, match=r"3 columns.*takes 5"):
        encoded(np.zeros((2, 3)), model[0])


@pytest.mark.parametrize("columns", [slice(None), slice(1, None), slice(1, -1)])
def test_numbered_columns_do_not_shift_when_the_label_goes(columns, write):
    rows = [row[::-1] for row in ROWS[1:]]
    schema, matrix, _ = learnt(write(as_text(rows)), no_header=True, label="1", drop=("6",), categorical=("2",))
    path = write(as_text([row[columns] for row in rows]))
    np.testing.assert_array_equal(encoded(path, schema, no_header=True)[0], matrix)


def test_a_last_separator_is_not_taken_for_the_absent_label(write):
    schema = learnt(write("a,1,2\nb,3,5\n"), no_header=True, label="1")[0]
    with pytest.raises(InputError, match="last column is empty"):
        encoded(write("1,2,\n3,5,\n"), schema, no_header=True)
