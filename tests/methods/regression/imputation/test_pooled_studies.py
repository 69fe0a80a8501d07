"""A study under `--impute`, from the operator's request to the exported model."""

import json

import numpy as np
import pytest
from kit.completed import with_gaps
from kit.consortium import Members, done

from dsml_flower import load_model

pytestmark = pytest.mark.slow


def test_a_consortium_approves_the_imputation_and_is_shared_its_report(tmp_path):
    rows = with_gaps().drop(columns="patient")
    tables = {site: table.drop(columns="site") for site, table in rows.groupby("site")}
    flags = ["--formula", "died ~ bmi + stage + treated", "--masked", "--effect", "treated", "--impute"]
    with Members(tmp_path, tables) as members:
        assert "still waiting for approval" in members.fit(*flags, 2).err
        shown = " ".join(done("site", "status", tmp_path / "west").split())
        assert "missing values imputed 2 times" in shown
        members.approve()
        assert members.fit(*flags, 2).status == 0
        report = members.report()
        assert "still waiting for approval" in members.fit(*flags, 3).err

    (at_the_site,) = (tmp_path / "west").rglob("report.json")
    assert json.loads(at_the_site.read_text())["coefficients"] == report["coefficients"]
    assert report["imputations"] == 2
    page = (at_the_site.parent / "report.html").read_text()
    assert "Missing information" in page
    assert "complete cases" not in page

    model = load_model(tmp_path / "results" / "model.npz")
    columns = rows[["bmi", "stage", "treated"]]
    risks = model.predict_proba(columns)
    np.testing.assert_allclose(model.to_sklearn().predict_proba(columns), risks)
