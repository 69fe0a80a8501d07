"""A notice says which sites it is about, and its owner's wording stays on the owner's screen."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest
from kit.common import command, hospitals, patients, write_sites

import dsml_flower
from dsml_flower import describe, evaluate, simulate
from dsml_flower.disclosure.policy import Policy
from dsml_flower.extending import Fit, Logistic, Method, Notice
from dsml_flower.report.contents import Report
from dsml_flower.report.json_view import as_json
from dsml_flower.report.sharing import shared_with
from dsml_flower.strategies import DSVM, OneShotSGD, Regression
from dsml_flower.support.serialisation.json import from_json, to_json

CELL = "99999"  # A code for missing, which only a file's owner may see quoted.


def with_a_code(frame):
    frame = frame.copy()
    frame.loc[:2, "age"] = int(CELL)
    return frame


def untidy():
    """Return sites that differ in units, codes, spellings, gaps and labels."""
    sites = hospitals((120, 90, 150, 100))
    for name, frame in sites.items():
        frame["sex"] = np.arange(len(frame)) % 2 + (name == "oslo")
    sites["bern"] = with_a_code(sites["bern"])
    sites["leeds"]["dose"] = sites["leeds"]["dose"] * 1000 + 5000
    sites["leeds"]["ward"] = sites["leeds"]["ward"].str.upper()
    sites["oslo"].loc[:9, "label"] = None
    sites["pisa"]["dose"] = np.nan
    return sites


def one_without_cases():
    sites = hospitals()
    sites["leeds"]["label"] = "no"
    return sites


def one_with_a_rare_label():
    sites = hospitals()
    sites["oslo"].loc[:1, "label"] = "maybe"
    return sites


def one_without_censoring():
    sites = hospitals()
    for name, frame in sites.items():
        frame["days"] = np.arange(len(frame)) + 1
        frame["label"] = 1 if name == "leeds" else (frame["label"] == "yes").astype(int)
    return sites


def evaluated():
    model = simulate(Regression(site_intercepts=True), hospitals(), label="label").model
    sites = hospitals((120, 90, 150, 100))
    sites["leeds"]["age"] *= 12
    return evaluate(model, sites)


STUDIES = {
    "untidy": lambda: simulate(OneShotSGD(), untidy(), label="label"),
    "masked": lambda: simulate(Regression(), untidy(), formula="label ~ age + sex", masked=True, cv="sites"),
    "twins": lambda: simulate(Regression(), hospitals() | {"pisa": patients(120, 0)}, label="label"),
    "intercepts": lambda: simulate(Regression(site_intercepts=True), one_without_cases(), label="label"),
    "controls": lambda: simulate(Regression(), one_with_a_rare_label(), label="label", positive="yes"),
    "policy": lambda: simulate(OneShotSGD(), one_with_a_rare_label(), label="label", policy=Policy()),
    "recode": lambda: simulate(Regression(), hospitals(), label="label", recode=["oslo:ward:south=east"]),
    "vote": lambda: simulate(DSVM(), one_without_cases(), label="label"),
    "survival": lambda: simulate(Regression(family="cox"), one_without_censoring(), label="label", time="days"),
    "description": lambda: describe(untidy(), by="label"),
    "evaluation": evaluated,
}


@pytest.mark.parametrize("study", STUDIES)
def test_a_site_gets_every_notice_but_those_that_name_another(study):
    report = STUDIES[study]()._contents
    names = [site.name for site in report.sites]
    notices = report.notes + report.warnings
    assert notices
    for site in names:
        names_another = re.compile("|".join(rf"\b{name}\b" for name in names if name != site))
        received = from_json(Report, to_json(Report, shared_with(report, site)))
        expected = [notice.text for notice in notices if not names_another.search(notice.text)]
        assert [notice.text for notice in received.notes + received.warnings] == expected


class Remarking(Method):
    def advice(self, sites):
        return ["Plain advice."]

    def train(self, sites):
        notes = ["A plain note.", Notice.general("For all."), Notice.about(["bern"], "For one.")]
        return Fit(Logistic(np.ones((1, sites.design.width + 1))), notes=notes)

    def review(self, fit):
        fit.warnings.append("A plain warning.")


def test_a_plain_sentence_is_reported_and_sent_to_no_site():
    run = simulate(Remarking(), hospitals(), label="label")
    plain = {"Plain advice.", "A plain note.", "A plain warning."}
    assert plain <= {*run.report["notes"], *run.report["warnings"]}
    for site in ("bern", "oslo"):
        shared = as_json(shared_with(run._contents, site))
        assert not plain & {*shared["notes"], *shared["warnings"]}
        assert "For all." in shared["notes"]
        assert ("For one." in shared["notes"]) == (site == "bern")


def test_one_name_is_not_taken_for_a_list_of_sites():
    with pytest.raises(TypeError, match="list of sites"):
        Notice.about("bern", "For one.")


@pytest.mark.parametrize("place", ["site", "split file", "test file"])
def test_the_owners_wording_is_shown_but_never_saved_or_sent(place, tmp_path, caplog):
    if place == "site":
        run = simulate(Regression(), hospitals() | {"bern": with_a_code(patients())}, label="label")
    elif place == "split file":
        run = simulate(Regression(), with_a_code(patients(300)), label="label", sites=3)
    else:
        run = simulate(Regression(), hospitals(), label="label", test=with_a_code(patients(seed=9)))
    quoting = f"age={CELL}"
    assert quoting in str(run)
    assert quoting in run._repr_html_()
    assert quoting in caplog.text

    run.save(tmp_path)
    for path in tmp_path.iterdir():
        assert quoting.encode() not in path.read_bytes()
    report = run._contents
    for text in (repr(report), str(run.report), to_json(Report, report)):
        assert quoting not in text
    assert quoting not in to_json(Report, shared_with(report, report.sites[0].name))


def test_the_owners_wording_is_not_taken_from_a_message():
    assert from_json(Notice, '{"text": "Said.", "owner_text": "A cell."}').owner_text == ""


def test_the_owner_sees_the_cells_of_numbered_sites():
    sites = {"site2": with_a_code(patients(seed=1)), "site10": with_a_code(patients(seed=2))}
    assert f"age={CELL}" in str(simulate(Regression(), sites, label="label"))


def test_a_comparison_shows_the_owners_wording_and_saves_none(tmp_path):
    files = write_sites(tmp_path, hospitals() | {"bern": with_a_code(patients())})
    done = command("compare", *files, "--label", "label", "--strategy", "newton", "--out", tmp_path / "out")
    assert f"age={CELL}" in done.out
    for path in (tmp_path / "out").iterdir():
        assert f"age={CELL}" not in path.read_text()


def test_no_class_is_a_kind_of_text():
    """A sentence that carries more than its words is a `Notice`."""
    for path in Path(dsml_flower.__file__).parent.rglob("*.py"):
        for bases in re.findall(r"^\s*class \w+(\(.*\)):", path.read_text("utf-8"), re.MULTILINE):
            names = {ast.unparse(base).rpartition(".")[2] for base in ast.parse(f"f{bases}", mode="eval").body.args}
            assert not names & {"str", "StrEnum", "UserString"}, path
