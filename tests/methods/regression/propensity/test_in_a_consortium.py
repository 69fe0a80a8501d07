"""A weighted study at real sites, which approve it once."""

import json

import pytest
from kit.confounded import SCORE, confounded, line_of, weighted_fit
from kit.consortium import Members, done


@pytest.mark.slow
def test_one_approval_covers_the_score_and_the_model(tmp_path):
    table = confounded(sizes=(130, 80, 70))
    tables = {site: rows.drop(columns="site") for site, rows in table.groupby("site")}
    score = f"{SCORE} + site"
    flags = ("--formula", "died ~ treated", "--propensity", score, "--estimand", "att", "--effect", "treated")

    with Members(tmp_path, tables) as members:
        assert "still waiting for approval" in members.fit(*flags).err
        request = " ".join(done("site", "status", tmp_path / "a").split())
        members.approve()
        result = members.fit(*flags)

    assert result.status == 0, result.err
    assert f"rows weighted by the propensity score '{score}'" in request
    line = next(line for line in members.report()["coefficients"] if line["term"] == "treated")
    rehearsed = line_of(weighted_fit(table, "died ~ treated", propensity=score, estimand="att"))
    assert [line["estimate"], line["std_error"]] == pytest.approx([rehearsed["estimate"], rehearsed["std_error"]])
    (at_a_site,) = (tmp_path / "a").rglob("report.json")
    assert json.loads(at_a_site.read_text())["propensity"] == members.report()["propensity"]
