"""A site whose file lacks a column takes part in a study that imputes it."""

import pytest
from kit.consortium import Members, done
from kit.gaps import hospitals


@pytest.mark.slow
def test_the_operator_approves_only_the_columns_that_the_site_has(tmp_path):
    tables = hospitals()
    tables["c"] = tables["c"].drop(columns=["bmi", "stage"])
    study = ("--formula", "died ~ age + log(bmi) + stage", "--impute", 2, "--auxiliary", "weight")
    with Members(tmp_path, tables) as members:
        members.edit("c", 'allowed-columns = "all"', 'allowed-columns = ["died", "age", "weight"]')
        assert "still waiting for approval" in members.fit(*study).err
        request = done("site", "status", tmp_path / "c")
        assert "'age', 'weight', 'died', of the table" in request
        assert "Your table has no values of 'bmi', 'stage'." in request and "would refuse" not in request
        members.approve()
        assert members.fit(*study).status == 0
        report = members.report()
    assert report["rows_flow"]["analysed"] == 320
    lacking = {column["column"]: column["patients"] for column in report["missing_values"]["columns"]}
    assert lacking["bmi"] == 320 - tables["a"]["bmi"].count() - tables["b"]["bmi"].count()
