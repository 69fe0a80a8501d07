"""A plan on files: one cohort, shared trips, checks before anything is asked, and going on."""

import json

import pytest
from kit.paths import ROOT
from kit.plans import SHARED, report_of, write_plan, write_tables
from kit.running import audit_lines, command

from dsml_flower import InputError, RunError, run_plan
from dsml_flower.analyses.fit.analysis import Fitting
from dsml_flower.analyses.plan import record
from dsml_flower.analyses.plan.manuscript import writing
from dsml_flower.engines.local.plan_engine import LocalEngine
from dsml_flower.report.json_view import as_json
from dsml_flower.site.cohorts.memory import Memory
from dsml_flower.study.analysis import jobs_for_the_first_trip

POLICY = ROOT / "clients" / "site.toml"
TWO_FITS = SHARED + '[fit.one]\nformula = "died ~ arm + bmi"\n[fit.two]\nformula = "died ~ bmi"\n'


@pytest.fixture(autouse=True)
def papers(monkeypatch):
    """The papers that were written. Drawing them is slow, and has its own tests."""
    written = []

    def write_paper(paper, folder):
        written.append(paper)
        (folder / "manuscript.docx").write_text(f"{paper.title}")
        return ["manuscript.docx"]

    monkeypatch.setattr(writing, "write_paper", write_paper)
    return written


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_tables(tmp_path)


def test_all_analyses_have_one_cohort_and_one_flow_in_the_trips_of_the_longest(rows, tmp_path, papers):
    results = run_plan(write_plan(tmp_path), out="out")
    reports = results.reports
    cohort = rows[rows.age >= 45].dropna(subset=["bmi", "readmitted"])
    flow = reports["table1"]["rows_flow"]
    assert (flow["read"], flow["analysed"], flow["without_outcome"]) == (len(rows), len(cohort), 0)
    assert reports["main"]["rows_flow"] == reports["score"]["rows_flow"] == flow
    assert reports["men"]["rows_flow"]["analysed"] == sum(cohort.sex == "M")
    assert reports["women"]["rows_flow"]["analysed"] == sum(cohort.sex == "F")
    trips = {name: report["trips"] for name, report in reports.items()}
    assert results.trips == max(*trips.values(), trips["score"] + trips["women"])
    assert [part.name for part in papers[0].parts] == list(reports)

    assert command("fit", "--study", "out/main/study.toml", "--out", "alone").status == 0
    assert report_of(tmp_path / "alone")["coefficients"] == reports["main"]["coefficients"]
    for name, stored in record.records_in(tmp_path / "out").items():
        assert as_json(record.report_in(stored)) == reports[name]


@pytest.mark.slow
def test_under_the_kits_policy_the_memories_accept_it_and_it_equals_each_run_alone(rows, tmp_path):
    results = run_plan(write_plan(tmp_path), out="out", policy=POLICY, masked=True, audit="audit")
    reports = results.reports
    assert results.trips < 0.65 * sum(report["trips"] for report in reports.values())
    assert reports["table1"]["rows_flow"] == reports["main"]["rows_flow"] == reports["score"]["rows_flow"]
    assert {line["outcome"] for line in audit_lines(tmp_path / "audit" / "oslo")} == {"sent"}
    assert command("fit", "--study", "out/main/study.toml", "--out", "alone").status == 0
    assert report_of(tmp_path / "alone")["coefficients"] == reports["main"]["coefficients"]


@pytest.mark.slow
@pytest.mark.parametrize("sites_in_total", [3, 1])
def test_the_sites_judge_each_analysis_against_those_beside_it(rows, tmp_path, monkeypatch, sites_in_total):
    """Unchecked, the second is two patients short of the first. The third still runs."""
    monkeypatch.setattr(LocalEngine, "check", lambda self, entries: {})
    policy = tmp_path / "site.toml"
    policy.write_text(POLICY.read_text().replace("min-sites-in-total = 3", f"min-sites-in-total = {sites_in_total}"))
    analyses = '[fit.one]\n[fit.near]\nwhere = "!is.na(readmitted)"\n[fit.other]\nformula = "died ~ arm"'
    path = write_plan(tmp_path, SHARED + 'formula = "died ~ age"\n' + analyses)
    with pytest.raises(RunError, match=r"(?s)\[fit.near\]: .*single out.*is this plan's \[fit.one\].*2 of 3 are saved"):
        run_plan(path, out="out", policy=policy, masked=True, audit="audit")


@pytest.mark.slow
def test_a_study_that_fails_beside_another_keeps_its_groups_in_the_memory(rows, tmp_path, monkeypatch):
    """The second analysis was let through by the first one's sets, so they must outlast its failure."""
    run = Fitting.run

    def fail_the_first(self, session, warnings):
        if self.study.out.endswith("one"):
            session.run(jobs_for_the_first_trip(session, warnings))
            raise RunError("It broke.")
        return run(self, session, warnings)

    monkeypatch.setattr(LocalEngine, "check", lambda self, entries: {})
    monkeypatch.setattr(Fitting, "run", fail_the_first)
    same_terms = SHARED + 'formula = "died ~ arm + bmi"\n[fit.one]\n[fit.two]\n'
    place = {"out": "out", "policy": POLICY, "masked": True, "audit": "audit"}
    with pytest.raises(RunError, match="It broke"):
        run_plan(write_plan(tmp_path, same_terms), **place)
    later = ("--formula", "died ~ age", "--where", "age > 60", "--out", "later")
    assert command("fit", "--study", "out/two/study.toml", *later).status == 0
    with Memory(tmp_path / "audit" / "leeds").opened() as ledger:
        assert "stopped" in [study.progress for study in ledger.studies().values()]
        assert not any(each.has_lapsed for each in ledger.sets())


@pytest.mark.slow
def test_what_the_data_or_the_policy_would_stop_is_found_before_anything_is_written(rows, tmp_path):
    analyses = """
        [fit.fine]
        formula = "died ~ arm + age"
        [fit.misspelt]
        where = "sex == 'M'"
        formula = "died ~ arm + agee"
        [fit.near]
        where = "!is.na(readmitted) and !is.na(bmi) or is.na(bmi)"
        formula = "died ~ arm + age"
        [describe.table]
        bye = "arm"
    """
    write_plan(tmp_path, SHARED + analyses)
    shown = command("plan", "plan.toml", "--out", "out", "--policy", POLICY, "--masked", "--audit", "audit")
    assert shown.status == 2 and "3 problems, so no site was asked" in shown.err
    assert "[fit.misspelt]: " in shown.err and "'agee'" in shown.err and "[fit.fine]:" not in shown.err
    assert "is this plan's [fit.fine]." in shown.err
    assert "[fit.near]: " in shown.err and "[describe.table]: 'bye' is not a setting. Did you mean 'by'?" in shown.err
    assert not (tmp_path / "out").exists() and not (tmp_path / "audit").exists()


@pytest.mark.slow
def test_check_stops_before_the_run_and_finds_names_of_nothing(rows, tmp_path):
    names = '[names]\nbmi = "BMI"\nbim = "BMI"\n"arm=drug" = "Drug"\n"arm=drugs" = "Drug"\n"site=olso" = "Oslo"'
    write_plan(tmp_path, TWO_FITS + names)
    shown = command("plan", "plan.toml", "--check", "--out", "out")
    assert shown.status == 0 and "[fit.two] can run." in shown.out and not (tmp_path / "out").exists()
    assert shown.out.count("Warning") == 3 and "Did you mean 'oslo'?" in shown.out


@pytest.mark.slow
def test_it_goes_on_from_where_it_stopped_and_runs_only_what_has_changed(rows, tmp_path, monkeypatch, papers):
    path = write_plan(tmp_path, TWO_FITS)
    results_of = Fitting.results

    def end_the_second_with(error):
        def results(self, report, outcomes):
            if self.study.out.endswith("two"):
                raise error
            return results_of(self, report, outcomes)

        monkeypatch.setattr(Fitting, "results", results)

    end_the_second_with(RunError("A site was lost."))
    with pytest.raises(RunError, match=r"(?s)\[fit.two\]: A site was lost.*1 of 2 are saved"):
        run_plan(path, out="out")
    end_the_second_with(KeyboardInterrupt())
    assert "The same command goes on" in command("plan", path, "--out", "out").err
    assert not papers
    monkeypatch.setattr(Fitting, "results", results_of)
    assert run_plan(path, out="out").kept == ["one"]

    (tmp_path / "out" / "manuscript.docx").write_text("My own words.")
    renamed = run_plan(write_plan(tmp_path, 'title = "New"' + TWO_FITS + '[names]\nbmi = "BMI"'), out="out")
    assert (renamed.trips, papers[-1].title, papers[-1].names) == (0, "New", {"bmi": "BMI"})
    assert (tmp_path / "out" / "manuscript.edited-1.docx").read_text() == "My own words."
    assert run_plan(write_plan(tmp_path, TWO_FITS + 'se = "robust"'), out="out").kept == ["one"]

    (tmp_path / "oslo.csv").write_text("".join((tmp_path / "oslo.csv").read_text().splitlines(keepends=True)[:-9]))
    changed = run_plan(path, out="out")
    assert changed.kept == [] and "have changed" in changed.notes[0]


@pytest.mark.slow
def test_other_results_are_not_overwritten(rows, tmp_path):
    path = write_plan(tmp_path, TWO_FITS)
    for name, words in (("report.json", "holds other results"), ("one/notes.txt", r"\[fit.one\].*did not save")):
        theirs = tmp_path / name.replace("/", "-").replace(".", "-") / name
        theirs.parent.mkdir(parents=True)
        theirs.write_text(json.dumps({}))
        with pytest.raises(InputError, match=words):
            run_plan(path, out=tmp_path / name.replace("/", "-").replace(".", "-"))
        assert theirs.read_text() == "{}"


@pytest.mark.slow
def test_only_cases_and_controls_are_described(rows, tmp_path):
    text = 'label = "parity"\npositive = [2, 3]\nnegative = 0\n[describe.all]\n[fit.main]\nformula = "parity ~ age"'
    reports = run_plan(write_plan(tmp_path, text), ["leeds.csv", "bern.csv", "oslo.csv"], out="out").reports
    assert reports["all"]["rows_flow"] == reports["main"]["rows_flow"]
    assert reports["all"]["rows_flow"]["analysed"] == rows.parity.isin([0, 2, 3]).sum()
