"""Files as they are distributed, and well-known clean tables, which must raise no false alarm."""

import numpy as np
import pandas as pd
import pytest
from kit.tables import agreement, read, refusal
from sklearn import datasets

pytestmark = pytest.mark.usefixtures("as_on_the_command_line")

HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")
TWINS = {
    "adult/raw/adult.data": "adult/train.csv.gz",
    "adult/raw/adult.test": "adult/test.csv.gz",
    "pendigits/raw/pendigits.tra": "pendigits/train.csv",
    "pendigits/raw/pendigits.tes": "pendigits/test.csv",
    **{f"heart/raw/processed.{name}.data": f"heart/{name}.csv" for name in HOSPITALS},
}


@pytest.mark.parametrize("name", TWINS)
def test_raw_files_equal_their_twins(name, data_dir):
    twin = read(data_dir / TWINS[name], label="label")
    assert "--no-header" in refusal(data_dir / name, label="label").public
    raw = read(data_dir / name, no_header=True, label=str(len(twin.columns) + 1))
    assert raw.n_rows == (2000 if "adult" in name else twin.n_rows)
    twin = twin.take(np.arange(raw.n_rows))
    for got, wanted in zip([raw.labels, *raw.columns.values()], [twin.labels, *twin.columns.values()], strict=True):
        np.testing.assert_array_equal(cells(got), cells(wanted))


def cells(column):
    if column.levels is None:
        return column.values
    return np.array([*(level.removesuffix(".") for level in column.levels), ""])[column.values]


def test_the_skyserver_reply(data_dir):
    table = read(data_dir / "sdss/raw/skyserver_table1_xid_sp.csv", label="instrument")
    assert (table.n_rows, len(table.columns), table.columns["ra"].values[0]) == (1, 13, 2.02344596303)


def test_the_raw_heart_files_agree(data_dir):
    files = {name: data_dir / f"heart/raw/processed.{name}.data" for name in HOSPITALS}
    pressure, chol, unit = map(str, agreement(files, no_header=True, label="14").warnings)
    assert pressure.startswith("Column '4' at site 'va' holds zeros") and chol.startswith("Column '5' at site 'va'")
    assert "'5' averages 0 at site 'switzerland'" in unit
    given = {"categorical": ("3", "7", "11", "13"), "missing": ("5=0",), "positive": ("1", "2", "3", "4")}
    result = agreement(files, no_header=True, label="14", **given)
    assert result.schema.design.features[2].levels == ("1", "2", "3", "4")
    assert result.class_counts["cleveland"] == {"0": 164, "1": 139}
    assert "'5' is wholly missing at site 'switzerland'" in result.notes[0].text


def test_the_raw_adult_files_agree(data_dir):
    files = {name: data_dir / f"adult/raw/adult.{name}" for name in ("data", "test")}
    assert agreement(files, no_header=True, label="15").schema.outcome.names == ("<=50K", ">50K")


@pytest.mark.parametrize("folder", ["adult", "letter", "mfeat", "pendigits", "sdss"])
def test_clean_tables_raise_no_alarm(folder, data_dir):
    files = {path.name: path for path in (data_dir / folder).glob("*.csv*")}
    if len(files) == 1:
        frame = pd.read_csv(*files.values()).sample(frac=1, random_state=0)
        files |= {f"part {at}": frame[100 * at : 100 * at + 100] for at in range(3)}
    result = agreement(files, label="label")
    assert (result.problems, result.notes) == ([], [])
    if folder == "adult":
        assert [warning.text.split()[1] for warning in result.warnings] == ["'capital_gain'"]
    else:
        assert result.warnings == []


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits"])
@pytest.mark.parametrize("as_frame", [False, True])
def test_bundled_tables_raise_no_alarm(name, as_frame):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=as_frame)
    result = agreement({"all": (x, y), **{str(at): (x[at::3], y[at::3]) for at in range(3)}})
    assert (result.problems, result.notes + result.warnings, result.schema.design.width) == ([], [], x.shape[1])
