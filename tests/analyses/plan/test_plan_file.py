"""What a plan's file means, before any data is read."""

import pytest
from kit.paths import STORED
from kit.plans import ANALYSES, SHARED, write_plan

from dsml_flower.analyses.plan.reading import read_plan
from dsml_flower.analyses.plan.record import records_in, report_in
from dsml_flower.report.json_view import as_json


def studies_of(folder, text, **flags):
    plan, problems = read_plan(write_plan(folder, text), flags)
    assert problems == []
    return {entry.name: entry.study for entry in plan.entries}


def test_the_analyses_keep_their_order_across_kinds_and_take_what_they_can_use(tmp_path):
    studies = studies_of(tmp_path, 'cv = 5\nby = "sex"\nreference = { arm = "drug" }' + SHARED + ANALYSES)
    assert list(studies) == ["table1", "main", "score", "women", "men"]
    table1, main, score, women, men = studies.values()
    assert (table1.family, table1.cv, table1.time, table1.by) == (None, None, "years", "arm")
    assert (main.time, main.cv, main.by, main.method_settings) == ("years", 5, None, {"reference": ("arm=drug",)})
    assert (score.label, score.time, score.method_settings) == ("readmitted", None, {})
    assert (women.label, women.cv) == (None, None)
    assert men.where == "(age >= 45) and (sex == 'M')"
    assert main.files[0] == f"leeds={tmp_path / 'leeds.csv'}"


def test_a_formula_can_run_over_several_lines(tmp_path):
    (study,) = studies_of(tmp_path, '[fit.main]\nformula = """y ~ a\n    + b"""').values()
    assert study.formula == "y ~ a + b"


def test_lists_add_up_and_false_switches_a_setting_off(tmp_path):
    top = 'formula = "y ~ a + b"\nimpute = 5\nauxiliary = ["c"]\nmissing = ["a=99"]\nlevels = ["a=1,2", "b=u,v"]\n'
    own = '[fit.one]\nmissing = "b=?"\nlevels = { b = ["v", "u"] }\n[fit.two]\nimpute = false\nmissing = false\n'
    one, two, three = studies_of(tmp_path, top + own + '[fit.three]\nformula = "y ~ c"').values()
    assert (one.missing, one.levels, one.auxiliary) == (("a=99", "b=?"), ("a=1,2", "b=v,u"), ("c",))
    assert (two.impute, two.auxiliary, two.missing) == (None, (), ())
    assert (three.impute, three.auxiliary) == (5, ())


def test_the_cohort_needs_every_models_columns_but_not_those_of_a_table_or_a_subgroup(tmp_path):
    women = '[fit.mothers]\nwhere = "sex == \'F\'"\nformula = "died ~ parity"\n[describe.labs]\nformula = "~ crp"'
    studies = studies_of(tmp_path, SHARED + ANALYSES + women)
    assert {study.required for study in studies.values()} == {
        ("age", "arm", "bmi", "died", "readmitted", "sex", "years")
    }


def test_an_imputed_plan_needs_only_outcomes_and_its_sensitivity_analyses_share_their_complete_cases(tmp_path):
    sensitivity = (
        '[fit.a]\ncomplete-cases = true\nformula = "died ~ bmi"\n[fit.b]\nimpute = false\nformula = "died ~ age"'
    )
    studies = studies_of(tmp_path, "impute = 5" + SHARED + ANALYSES + sensitivity)
    assert studies["table1"].required == studies["main"].required == ("died", "readmitted", "years")
    assert studies["a"].required == studies["b"].required == ("age", "bmi", "died", "readmitted", "years")


def test_flags_say_where_it_runs(tmp_path):
    text = 'consortium = "hub"\npolicy = "site.toml"\n[fit.main]\nformula = "y ~ x"'
    on_files = studies_of(tmp_path, text, files=("a.csv",))["main"]
    assert (on_files.consortium, on_files.policy) == (None, str(tmp_path / "site.toml"))
    for_real = studies_of(tmp_path, 'files = "a.csv"\n' + text, consortium="/other")["main"]
    assert (for_real.consortium, for_real.policy, for_real.files) == ("/other", None, ())


PROBLEMS = {
    '[fit.a]\nformla = "y ~ x"': "[fit.a]: 'formla' is not a setting. Did you mean 'formula'?",
    '[fit.b]\nformula = "y ~ x"\ncv = 1': "[fit.b]: ⟦cv⟧ takes a number of folds",
    '[fit.c]\nformula = "y ~ x"\ntime = "t"': "[fit.c]: ⟦time⟧ needs ⟦family=cox⟧",
    '[fit.d]\nformula = "y ~ x"\nmasked = true': "[fit.d]: ⟦masked⟧ holds for the whole plan",
    '[describe.e]\nfamily = "cox"': "[describe.e]: ⟦family⟧ is only for [fit.NAME]",
    '[fit."../f"]\nformula = "y ~ x"': "[fit.../f]: its name is that of its folder",
    "[describe.A]": "[describe.A]: it would share its folder with [fit.a]",
    "[describe.figures]": "[describe.figures]: no analysis's folder can be called",
    '[evaluate.g]\nmodel = "h"': "[evaluate.g]: ⟦model⟧ names [fit.h], which must stand above it",
    '[fit.h]\nformula = "y ~ ."': "[fit.h]: the plan's cohort is of the rows that have every model's columns",
    '[fit.i]\nformula = "y ~ x"\ntitle = 3': "[fit.i]: 'title' takes a text",
    "[describe.j]\n[fit.k]": "[fit.k]: it needs a ⟦formula⟧",
    "[names]\nseed = 3": "[names]: 'seed' takes its printed name",
}


def test_every_problem_is_found_at_once_with_its_analysis(tmp_path):
    _, problems = read_plan(write_plan(tmp_path, "\n".join(PROBLEMS)), {})
    assert len(problems) == len(PROBLEMS)
    assert [words for words in PROBLEMS.values() if not any(problem.startswith(words) for problem in problems)] == []


def test_a_shared_setting_without_any_use_is_reported(tmp_path):
    plan, _ = read_plan(write_plan(tmp_path, 'exposure = "t"\n[fit.main]\nformula = "y ~ x"'), {})
    assert plan.notes == ["No analysis has a use for ⟦exposure⟧, at the top of the plan."]


def test_a_stored_plan_and_its_record_still_open():
    plan, problems = read_plan(STORED / "plan-1" / "plan.toml", {})
    assert (problems, plan.title, plan.names["sex=F"]) == ([], "A sample", "Female")
    assert [entry.heading for entry in plan.entries] == ["[describe.table1]", "[fit.main]"]
    records = records_in(STORED / "plan-1" / "kept")
    assert as_json(report_in(records["table1"]))["table1"]
    assert as_json(report_in(records["main"]))["coefficients"][1]["odds_ratio"] == pytest.approx(1.0838, abs=1e-4)
