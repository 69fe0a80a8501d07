"""A site knows its rows again, in any study and after a new export."""

import numpy as np
import pandas as pd
import pytest
from kit.paths import STORED

from dsml_flower.support.errors import InputError
from dsml_flower.support.serialisation.arrays import to_npz
from dsml_flower.tables.checks.findings import leaving
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.patients.settings import PatientSettings
from dsml_flower.tables.reading import read_table
from dsml_flower.tables.rows.splitting import split_by_column
from dsml_flower.tables.table import Table

ROWS = 200


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": random.integers(20, 90, ROWS),
            "sex": random.choice(["F", "M"], ROWS),
            "bmi": random.normal(26, 4, ROWS).round(1),
            "sbp": random.integers(90, 190, ROWS),
            "cd4": random.integers(100, 1200, ROWS),
            "ldl": random.normal(3, 1, ROWS).round(2),
            "days": random.integers(1, 900, ROWS),
            "died": random.integers(0, 2, ROWS),
        }
    )


@pytest.fixture
def read(tmp_path):
    def read(frame, suffix=".csv", patient=None, csv=None, **options):
        path = tmp_path / f"export{suffix}"
        if suffix == ".csv":
            frame.to_csv(path, index=False, **(csv or {}))
        elif suffix == ".parquet":
            frame.to_parquet(path, index=False)
        else:
            frame.to_excel(path, index=False)
        settings = PatientSettings(column=patient, protected=True, memory=tmp_path / "out")
        options = ColumnOptions(**{"label": "died", "formula": "died ~ age"} | options)
        return read_table(path, options, patient_settings=settings)

    return read


def test_identities_do_not_depend_on_the_study(frame, read):
    frame["sbp"] = frame.sbp.astype(object).mask(frame.index < 3, "unknown")
    whole = read(frame).identities.rows
    assert len(set(whole)) == ROWS
    other = read(
        frame,
        formula="died ~ sbp + C(sex) + bmi",
        drop=("cd4",),
        missing=("unknown", "50"),
        recode=("sex:F=woman",),
        categorical=("bmi",),
        where="days > 300",
        complete_cases=True,
    )
    chosen = (frame.days > 300) & (frame.index >= 3)
    assert other.identities.rows.tolist() == whole[chosen].tolist()


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
def test_identities_survive_a_new_export(frame, read, suffix):
    before = read(frame.iloc[:150].assign(row=range(150))).identities.rows
    export = frame.sample(frac=1, random_state=1)[frame.columns[::-1]]
    export = export.assign(days=export.days + 365, age=export.age.astype(float), ward="icu", row=range(ROWS))
    if suffix == ".parquet":
        export["bmi"] = export.bmi.astype(np.float32)
    after = read(export, suffix, csv={"sep": ";", "decimal": ","})
    assert after.identities.rows[np.argsort(export.index)][:150].tolist() == before.tolist()
    assert not after.findings


def test_an_identifier_lets_every_other_cell_be_corrected(frame, read):
    frame["mrn"] = [f"{number:06}" for number in range(5000, 5000 + 7 * ROWS, 7)]
    before = read(frame).identities
    after = read(frame.assign(age=frame.age + 1, mrn=frame.mrn.astype(int)), ".parquet").identities
    assert after.rows.tolist() == before.rows.tolist() == after.patients.tolist()


def test_a_row_number_is_no_identifier(frame, read):
    before = read(frame.assign(id=range(1, ROWS + 1))).identities.rows
    after = read(frame[::-1].assign(id=range(1, ROWS + 1))).identities.rows
    assert after[::-1].tolist() == before.tolist()


def test_equal_rows_are_numbered(frame, read):
    coarse = frame[["sex", "died"]].assign(age=frame.age // 30)
    rows = read(coarse).identities.rows
    assert len(set(rows)) == ROWS
    assert set(read(coarse[::-1]).identities.rows) == set(rows)


def test_visits_share_their_patients_identity_whatever_the_study_groups_by(frame, read):
    frame["patient"] = [f"P{row // 4}" for row in range(ROWS)]
    plain, grouped = read(frame).identities, read(frame, group="patient").identities
    assert (len(set(plain.rows)), len(set(plain.patients))) == (ROWS, ROWS // 4)
    assert grouped.patients.tolist() == plain.patients.tolist()
    assert grouped.rows.tolist() == plain.rows.tolist()


def test_identities_go_through_a_split_and_the_cache(frame, read, tmp_path):
    frame["site"] = np.repeat(["a", "b"], ROWS // 2)
    frame["who"] = np.arange(ROWS) // 2 % 50
    options = {"site_column": "site", "categorical": ("site",)}
    whole = read(frame, patient="who", **options)
    second = split_by_column(whole, "site", ColumnOptions(**options))["b"]
    (tmp_path / "cache.npz").write_bytes(to_npz(second.to_arrays()))
    with np.load(tmp_path / "cache.npz") as arrays:
        cached = Table.from_arrays(arrays)
    assert cached.identities.rows.tolist() == whole.identities.rows[ROWS // 2 :].tolist()
    assert (whole.patients(), cached.patients(), cached.groups) == (100, 50, None)


def test_only_the_operator_is_told_of_an_export_that_cannot_be_matched(frame, read):
    read(frame.assign(mrn=range(5000, 5000 + ROWS)))
    renumbered = frame.assign(mrn=range(9000, 9000 + ROWS))
    for _ in range(2):
        findings = read(renumbered).findings
        assert [finding.kind for finding in findings] == ["unmatched"]
        assert leaving(findings) == ()


def test_a_damaged_file_of_key_columns_is_not_replaced(frame, read, tmp_path):
    read(frame)
    (tmp_path / "out" / "key-columns.json").write_text("{")
    with pytest.raises(InputError, match="restore it from a backup"):
        read(frame)


def test_without_a_memory_there_are_no_identities(frame):
    table = read_table(frame, ColumnOptions(label="died"), patient_settings=PatientSettings(protected=True))
    assert table.identities is None


def test_stored_key_columns_still_find_their_patients():
    """Every site's memory rests on these hashes, so no release of this package or of pandas may change them."""
    stored = STORED
    settings = PatientSettings(memory=stored / "key-columns-1", table="data", read_only=True)
    export = pd.read_csv(stored / "1" / "rows.csv").iloc[:, ::-1]
    table = read_table(export, ColumnOptions(label="label"), patient_settings=settings)
    assert not table.findings
    assert table.identities.rows[:2].tolist() == [10384881032227261290, 14358996897230878600]
