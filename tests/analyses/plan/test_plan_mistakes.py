"""The mistakes that a plan's author makes, and whether the way out that each message gives works."""

import json
import subprocess
import sys

import pandas as pd
import pytest
from kit.paths import KIT_POLICY, ROOT
from kit.plans import SHARED, report_of, write_plan, write_tables
from kit.running import command

from dsml_flower import run_plan
from dsml_flower.analyses.plan.manuscript import writing
from dsml_flower.analyses.plan.reading import read_plan

FILES = ["leeds.csv", "bern.csv", "oslo.csv"]
UNDER_THE_POLICY = ("--check", "--policy", KIT_POLICY, "--masked")
# Two patients lack `readmitted`.
FEW_GAPS = 'formula = "died ~ age + readmitted"\n'
IMPUTED = "impute = 2\n[fit.main]\n"
COMPLETE = "[fit.complete]\ncomplete-cases = true\n"


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "write_paper", lambda paper, folder: [])  # Drawing is slow, and has its own tests.
    monkeypatch.chdir(tmp_path)
    return write_tables(tmp_path)


def test_a_setting_that_lands_among_the_printed_names_is_refused(tmp_path):
    text = '[fit.main]\nformula = "y ~ x"\n[names]\ntime = "years"\nformula = "fed by bottle"\nwhere = "age > 50"'
    plan, problems = read_plan(write_plan(tmp_path, text), {})
    assert plan.names == {"time": "years", "formula": "fed by bottle"}
    assert len(problems) == 1 and problems[0].startswith("[names]: 'where' is a setting")


def test_a_file_in_the_wrong_place_says_where_it_belongs(rows, tmp_path):
    assert "Give the plan's file first" in command("plan", *FILES).err
    assert "Run it with: dsml-flower plan" in command("fit", "--study", write_plan(tmp_path)).err


def test_a_misspelt_column_is_said_once_for_all_sites(rows):
    shown = command("fit", *FILES, "--formula", "died ~ agee")
    assert shown.err.count("there is no column 'agee'") == 1
    assert "The same holds for sites 'leeds', 'oslo'." in shown.err


def test_a_skew_by_the_label_is_refused(tmp_path):
    path = write_plan(tmp_path, '[fit.one]\nformula = "y ~ x"\n[fit.two]\nformula = "z ~ x"\n')
    assert "other sites" in read_plan(path, {"sites": 3, "skew": 0.5})[1][0]
    assert not read_plan(path, {"sites": 3, "skew": 0.5, "skew_by": "quantity"})[1]


@pytest.mark.slow
def test_a_misspelt_column_of_the_complete_cases_is_named_under_a_policy(rows, tmp_path):
    text = SHARED + 'formula = "died ~ age"\n' + IMPUTED + COMPLETE + 'formula = "died ~ age + wieght"\n'
    shown = command("plan", write_plan(tmp_path, text), *UNDER_THE_POLICY)
    assert "1 problem" in shown.err and "[fit.complete]: There is no column 'wieght' at any site" in shown.err


@pytest.mark.slow
def test_a_near_analysis_is_told_ways_out_that_work(rows, tmp_path):
    def check(text):
        return command("plan", write_plan(tmp_path, SHARED + text), *UNDER_THE_POLICY)

    refusal = check(FEW_GAPS + IMPUTED + COMPLETE).err
    assert "[fit.complete]" in refusal and "is this plan's [fit.main]" in refusal
    assert "`impute` in all or in none" in refusal and "cohort =" not in refusal
    assert check(FEW_GAPS + "[fit.main]\n" + COMPLETE).status == 0


@pytest.mark.slow
def test_an_edit_that_costs_a_few_rows_can_impute_them(rows, tmp_path):
    def run(text):
        place = ("--policy", KIT_POLICY, "--masked", "--audit", "audit", "--out", "out")
        return command("plan", write_plan(tmp_path, SHARED + text), *place)

    first = '[fit.main]\nformula = "died ~ age"\n[fit.more]\n'
    assert run(first + 'formula = "died ~ age + arm"').status == 0
    assert "impute them in that model" in run(first + FEW_GAPS).err
    shown = run(first + FEW_GAPS + "impute = 2")
    assert shown.status == 0, shown.err


@pytest.mark.slow
def test_a_file_is_dealt_to_the_same_sites_for_every_analysis(rows, tmp_path):
    rows.to_csv("all.csv", index=False)
    text = """
        [describe.table]
        formula = "~ age"
        [fit.death]
        formula = "died ~ age"
        family = "cox"
        time = "years"
        [fit.return]
        formula = "readmitted ~ age"
        [fit.men]
        formula = "readmitted ~ age"
        where = "sex == 'M'"
        [fit.women]
        formula = "died ~ age"
        where = "sex == 'F'"
    """
    reports = run_plan(write_plan(tmp_path, text), "all.csv", sites=3, out="out").reports
    sizes = pd.DataFrame({name: [site["rows"] for site in report["sites"]] for name, report in reports.items()})
    assert list(sizes.table) == list(sizes.death) == list(sizes["return"]) == list(sizes.men + sizes.women)
    assert command("fit", "--study", "out/death/study.toml", "--out", "alone").status == 0
    assert report_of(tmp_path / "alone")["coefficients"] == reports["death"]["coefficients"]


@pytest.mark.slow
def test_it_says_why_an_analysis_runs_again(rows, tmp_path):
    text = SHARED + 'formula = "died ~ age"\n[fit.old]\n[fit.lost]\n[fit.kept]\n[fit.edited]\n'
    run_plan(write_plan(tmp_path, text), out="out")
    stored = tmp_path / "out" / ".plan" / "old.json"
    record = json.loads(stored.read_text())
    record["sections"][0][1].clear()
    stored.write_text(json.dumps(record))
    (tmp_path / "out" / "lost" / "model.npz").unlink()
    results = run_plan(write_plan(tmp_path, text + 'se = "robust"'), out="out")
    assert results.kept == ["kept"]
    for words in ("result of 'edited' is not kept", "'old' must run again, since another release", "lost 'model.npz'"):
        assert words in " ".join(results.notes)


@pytest.mark.slow
def test_a_new_process_can_read_every_section_that_a_plan_has_kept():
    """A section that is unknown until some fit has imported it would make that fit run again."""
    sources = "".join(path.read_text() for path in (ROOT / "dsml_flower").rglob("*.py"))
    names = [line.split('"')[1] for line in sources.splitlines() if line.startswith("class ") and "(Section, " in line]
    script = (
        "import sys; from dsml_flower.analyses.plan.record import section_named\n"
        "print(*(name for name in sys.argv[1:] if section_named(name) is None))"
    )
    unknown = subprocess.run(
        [sys.executable, "-c", script, *names], cwd=ROOT, capture_output=True, text=True, check=True
    )
    assert "regression.Pooling" in names and unknown.stdout.split() == []


@pytest.mark.slow
def test_required_and_may_lack_are_sound_alone(rows, tmp_path):
    pd.read_csv("oslo.csv").drop(columns="bmi").to_csv("oslo.csv", index=False)
    pd.read_csv("bern.csv").drop(columns="crp").to_csv("bern.csv", index=False)
    settings = ("--required", "bmi", "--may-lack", "bmi", "--out", "out")
    assert command("fit", *FILES, "--formula", "died ~ age", *settings).status == 0
    assert report_of(tmp_path / "out")["rows_flow"]["analysed"] == rows[:-70].bmi.notna().sum()
    assert command("predict", "out/model.npz", "oslo.csv", "--out", "risks.csv").status == 0
    assert len(pd.read_csv("risks.csv")) == 70

    every_column = command("fit", *FILES, "--label", "died", "--drop", "parity", *settings)
    assert every_column.status == 2 and "'crp' is at site 'leeds' but not at site 'bern'" in every_column.err
