"""Standardised effects, counts by level and the equation give no marked patient's value, and travel in a consortium."""

import json

import pytest
from kit.consortium import Members
from kit.effects import trial_without_ids
from kit.marked_patient import OTHER_SECRET, SECRET, Study, marked_table, run_series
from kit.reader import sums_that_follow, texts_that_follow
from kit.regression import sites_of

SERIES = [
    Study("gaussian", "cd4 ~ age * hiv + sex", {"effect": "hiv"}),
    Study("gaussian", "sbp ~ cd4 + ward", {"effect": "ward", "weights": "weight"}),
    Study("binomial", "died ~ cd4 + sex", {"effect": "sex", "site_intercepts": True}),
    Study("poisson", "admissions ~ cd4 + hiv", {"effect": "hiv"}),
    Study("cox", "died ~ cd4 + sex", {"effect": "sex", "time": "days", "times": [200, 201]}),
]


@pytest.mark.slow
def test_no_figure_follows_the_marked_patient(tmp_path):
    twins = [
        run_series(marked_table("alone at a site", 0, secret, tiny_site=False), SERIES, tmp_path / name)
        for name, secret in {"first": SECRET, "twin": OTHER_SECRET}.items()
    ]
    assert [answer.printed for answer in twins[0] if answer.folder is None] == []
    assert not sums_that_follow(*twins, SECRET, OTHER_SECRET)
    assert not texts_that_follow(*twins, SECRET, OTHER_SECRET)


@pytest.mark.slow
def test_a_consortiums_site_is_told_of_the_effects_and_gets_them(tmp_path):
    tables = sites_of(trial_without_ids()[["site", "age", "arm", "days", "event"]])
    flags = ("--formula", "event ~ age + arm", "--family", "cox", "--time", "days", "--effect", "arm", "--times", "30")
    with Members(tmp_path, tables) as members:
        members.fit(*flags)
        request = json.dumps(members.status("bern")["pending"])
        assert "the patients and the events at each level" in request
        assert "if every patient had one level" in request
        report = members.approved_fit(*flags)
    (folder,) = (tmp_path / "bern/studies").iterdir()
    shared = json.loads((folder / "report.json").read_text())
    assert (shared["effects"], shared["level_counts"]) == (report["effects"], report["level_counts"])
    assert "S0(30) = " in (folder / "report.html").read_text()
