import json
import re
import shutil

import numpy as np
import pytest
from kit.hospitals import hospitals, patients, write_sites
from kit.paths import STORED
from kit.running import audit_lines, command, study_on

from dsml_flower import RunError, load_model
from dsml_flower.clients import Policy
from dsml_flower.strategies import DSVM, NewtonLogistic, OneShotSGD


@pytest.mark.parametrize(("strategy", "cv"), [(DSVM(), None), (DSVM(), 3), (NewtonLogistic(), None)])
def test_the_logs_totals_equal_the_reports_and_each_site_keeps_the_model(strategy, cv, tmp_path):
    run, new = study_on(hospitals(), strategy, out=tmp_path, cv=cv), patients(30, 9)
    assert len(run.report["sites"]) == 3
    for site in run.report["sites"]:
        lines = audit_lines(tmp_path / site["name"])
        assert len(lines) == run.report["trips"] == len({line["digest"] for line in lines})
        assert sum(line["bytes"] for line in lines) == site["bytes_sent"]
        assert sum(line["rows_disclosed"] for line in lines) == site["rows_disclosed"]
        assert np.array_equal(load_model(tmp_path / site["name"] / "model.npz").scores(new), run.model.scores(new))
        # The cohort's ID is of random letters, which can spell a word by chance.
        assert {line.pop("cohort") for line in lines} == {run.report["cohort_id"]}
        assert not any(word in json.dumps(lines) for word in ("east", "west", "yes"))


def test_a_site_keeps_its_own_baseline(tmp_path):
    run, new = study_on(hospitals(), NewtonLogistic(site_intercepts=True), out=tmp_path), patients(30, 9)
    assert np.array_equal(load_model(tmp_path / "oslo" / "model.npz").scores(new), run.model.scores(new, site="oslo"))


def test_a_refusal_is_logged_and_leaves_the_earlier_model(tmp_path):
    study_on(hospitals(), OneShotSGD(), out=tmp_path)
    earlier = (tmp_path / "bern" / "model.npz").read_bytes()
    with pytest.raises(RunError, match="allow-rows = false"):
        study_on(hospitals(), DSVM(), out=tmp_path, policy=Policy())
    last = audit_lines(tmp_path / "bern")[-1]
    assert (last["outcome"], last["type"], last["rule"]) == ("refused", "study.Describe", "allow-rows = false")
    assert (tmp_path / "bern" / "model.npz").read_bytes() == earlier
    assert "3 messages sent" in command("audit", tmp_path / "bern").out
    assert "allow-rows = false" in command("audit", tmp_path / "bern", "--run", last["run"]).out


def test_the_log_names_the_columns_what_was_withheld_and_the_sentence_that_left(tmp_path):
    sites = hospitals()
    sites["bern"].loc[:2, "ward"] = "leprosy"
    with pytest.raises(RunError) as refusal:
        study_on(sites, NewtonLogistic(), out=tmp_path, policy=Policy(max_hessian_columns_per_row=0))
    first, last = audit_lines(tmp_path / "bern")
    assert (first["columns"], first["withheld"]) == (["age", "dose", "ward", "label"], ["rare categories of 'ward'"])
    assert last["sentence"] in str(refusal.value)
    shown = command("audit", tmp_path / "bern", "--run", last["run"]).out
    assert all(
        words in shown
        for words in ("'dose', 'ward', 'label'", "rare categories", "Sent in place of", "newton.FitLocally")
    )


def test_nothing_goes_if_the_log_cannot_be_written(tmp_path):
    (tmp_path / "leeds" / "audit.jsonl").mkdir(parents=True)
    replies = {}

    def watch(message, context, call_next):
        return replies.setdefault(context.node_config["site"], call_next(message, context))

    with pytest.raises(RunError, match="site 'leeds': its audit log cannot be written"):
        study_on(hospitals(), OneShotSGD(), out=tmp_path, mods=[watch])
    assert replies["bern"].has_content() and not replies["leeds"].has_content()


def test_a_torn_line_spoils_no_other(tmp_path):
    (tmp_path / "bern").mkdir()
    (tmp_path / "bern" / "audit.jsonl").write_text('{"format_version": 1, "ti')
    study_on(hospitals(), OneShotSGD(), out=tmp_path)
    shown = command("audit", tmp_path / "bern", "--json")
    assert len(json.loads(shown.out)) == 3 and "damaged, and are not counted: 1." in shown.err


def test_a_newer_log_asks_for_an_upgrade(tmp_path):
    (tmp_path / "audit.jsonl").write_text('{"format_version": 2}\n')
    shown = command("audit", tmp_path)
    assert shown.status == 2 and "Upgrade" in shown.err


@pytest.fixture(scope="module")
def logs_of_a_study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    study_on(hospitals(), OneShotSGD(), out=folder)
    return folder


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda lines: [lines[0], lines[1].replace('"sent"', '"refused"'), *lines[2:]], "Line 2 was changed"),
        (lambda lines: [*lines[:-1], lines[-1].replace('"bern"', '"oslo"')], "Line 3 was changed"),
        (lambda lines: [lines[0], *lines[2:]], "Before line 2"),
        (lambda lines: lines[1:], "Before line 1"),
        (lambda lines: [lines[1], lines[0], lines[2]], "Before line 1"),
        (lambda lines: lines[:-1], "missing"),
        (lambda lines: [line.partition(', "previous"')[0] + "}" for line in lines], "missing"),
        (lambda lines: [*lines, lines[0].partition(', "previous"')[0] + "}"], "Line 4 has no seal"),
    ],
)
def test_an_edit_or_a_gap_is_found_and_later_lines_do_not_hide_it(spoil, words, logs_of_a_study, tmp_path):
    shutil.copytree(logs_of_a_study, tmp_path, dirs_exist_ok=True)
    log = tmp_path / "bern" / "audit.jsonl"
    log.write_text("\n".join(spoil(log.read_text().splitlines())) + "\n")
    at_once = command("audit", log)
    study_on(hospitals(), OneShotSGD(), out=tmp_path)
    for shown in (at_once, command("audit", log)):
        assert shown.status == 1 and words in shown.err


def test_the_chain_takes_in_an_older_log_and_outlives_a_stale_head(tmp_path):
    (folder := tmp_path / "bern").mkdir()
    older = (STORED / "1" / "audit.jsonl").read_text()
    (folder / "audit.jsonl").write_text(older)
    study_on(hospitals(), OneShotSGD(), out=tmp_path)
    head = (folder / "audit.head").read_text()
    for _ in range(2):
        study_on(hospitals(), OneShotSGD(), out=tmp_path)
        (folder / "audit.head").write_text(head)
    assert "No line is changed or missing" in command("audit", folder).out
    (folder / "audit.jsonl").write_text((folder / "audit.jsonl").read_text().replace("refused", "failed", 1))
    assert "Before line 7" in command("audit", folder).err


def test_a_torn_line_has_a_remedy_that_works(tmp_path):
    study_on(hospitals(), OneShotSGD(), out=tmp_path)
    log = tmp_path / "bern" / "audit.jsonl"
    whole = log.read_text()
    log.write_text(whole + whole[:50])
    shown = command("audit", log)
    assert shown.status == 0 and "never sent" in shown.err and "needs no repair" in shown.err

    log.write_text(whole[:-50])  # This line's message did go.
    shown = command("audit", log)
    assert shown.status == 1 and "never sent" not in shown.err and "move audit.jsonl and audit.head" in shown.err
    for name in ("audit.jsonl", "audit.head"):
        log.with_name(name).rename(tmp_path / name)
    study_on(hospitals(), OneShotSGD(), out=tmp_path)
    assert "No line is changed or missing" in command("audit", log).out


def test_a_rehearsal_without_a_model_is_not_called_interrupted(tmp_path):
    files = write_sites(tmp_path, hospitals())
    places = ("--audit", tmp_path / "logs", "--out")
    assert command("fit", *files, "--label", "label", "--strategy", "newton", *places, tmp_path / "fit").status == 0
    assert command("describe", *files, *places, tmp_path / "table").status == 0
    assert command("evaluate", tmp_path / "fit", *files, *places, tmp_path / "scores").status == 0
    shown = command("audit", tmp_path / "logs" / "bern").out
    assert re.findall(r"\+00:00 +(end not logged|\w+)", shown) == ["finished", "end not logged", "end not logged"]
