"""A dot in a formula stands for all other columns; and a saved model outlives the rules that read its formula."""

import io
import json

import numpy as np
import pytest
from kit.hospitals import write_sites
from kit.policies import ON_TOTALS
from kit.regression import OUTCOMES, ROLES, assert_same, cohort, fit, pooled, sites_of, table_of
from kit.running import command, study_on

from dsml_flower import InputError, describe, load_model, simulate
from dsml_flower.clients import Policy
from dsml_flower.strategies import LandmarkSVM, Regression


def narrow(family="binomial", *more):
    return cohort()[["site", "sex", "age", "bmi", OUTCOMES[family], *ROLES.get(family, {}).values(), *more]]


@pytest.mark.parametrize("family", OUTCOMES)
def test_a_dot_takes_no_column_that_has_another_part(family):
    frame = narrow(family, "copies", "patient", "seen")
    roles = {"weights": "copies", "group": "patient"}
    ours = fit(frame, ".", family, drop=["seen"], **roles).report
    assert ours["coefficients"] == fit(frame, "sex + age + bmi", family, **roles).report["coefficients"]


@pytest.mark.parametrize("how", [{}, {"masked": True, "policy": ON_TOTALS, "cv": 3}])
@pytest.mark.parametrize(
    ("terms", "written_out"),
    [
        (".^2", "(sex + age + bmi)**2"),
        (". - bmi + log(bmi)", "sex + age + log(bmi)"),
        ("(. - age)^2", "sex*bmi"),
        ("sex*.", "sex*age + sex*bmi"),
    ],
)
def test_a_dot_takes_part_in_the_algebra(terms, written_out, how):
    assert_same(fit(narrow(), terms, **how).report, pooled(cohort(), written_out))


def test_a_dot_leaves_out_the_site_and_a_computed_outcomes_column():
    run = simulate(Regression(family="gaussian"), narrow("gaussian"), site_column="site", formula="log(weight) ~ .")
    assert list(table_of(run.report).index) == ["(intercept)", "sex=M", "age", "bmi"]


def test_a_model_is_tested_against_another_with_a_dot():
    test = fit(narrow(), ".^2", against="~ . - bmi").report["likelihood_ratio"]
    wide, nested = pooled(cohort(), "(sex + age + bmi)**2"), pooled(cohort(), "sex + age")
    assert (test["df"], test["statistic"]) == (4, pytest.approx(2 * (wide.llf - nested.llf)))
    with pytest.raises(InputError, match="only if `formula` does"):
        fit(narrow(), "sex + age", against="~ . - age")


def test_an_identifier_is_refused_until_it_is_subtracted_and_is_then_never_read():
    frame = narrow().assign(mrn=range(500))
    with pytest.raises(InputError, match="'mrn' looks like an identifier"):
        fit(frame, ".")
    policy = Policy(allowed_columns=["died", "sex", "age", "bmi"])
    run = study_on(sites_of(frame), Regression(), label=None, formula="died ~ . - mrn", policy=policy)
    assert run.model.columns == ["sex", "age", "bmi"]
    with pytest.raises(InputError, match="'bmj', which no site has"):
        fit(frame, ". - mrn - bmj")


def test_a_description_and_an_svm_take_a_dot():
    sites = sites_of(narrow())
    assert describe(sites, formula="~ . - bmi").table.equals(describe(sites, drop=["bmi"]).table)
    dotted = simulate(LandmarkSVM(), sites, formula="died ~ . - bmi").model
    named = simulate(LandmarkSVM(), sites, formula="died ~ sex + age").model
    np.testing.assert_array_equal(dotted.scores(narrow()), named.scores(narrow()))


def test_a_saved_model_keeps_the_columns_that_its_dot_stood_for(tmp_path):
    model = fit(narrow("binomial", "crp"), ". - crp").model
    model.save(tmp_path / "model.npz")
    wider = cohort().drop(columns="crp")
    np.testing.assert_array_equal(load_model(tmp_path).scores(wider), model.scores(narrow()))
    files = write_sites(tmp_path, sites_of(wider))
    assert command("evaluate", tmp_path / "model.npz", *files, "--out", tmp_path / "scored").status == 0
    accuracy = json.loads((tmp_path / "scored" / "report.json").read_text())["validation"]["overall"]["accuracy"]
    assert accuracy == pytest.approx(np.mean(model.predict(wider) == wider.died))


@pytest.mark.filterwarnings("ignore:The model was fitted")
@pytest.mark.parametrize(
    ("fitted", "stored"),
    [
        ("`the age`*I(-bmi)", {"formula": "died ~ `the age`*-bmi"}),
        ("`the age`*bmi", {"formula": "died ~ `the age`*(bmi - 1)"}),
        ("0 + C(copies) + spline(bmi, 3)", {"formula": "~ 0 + C(copies) + spline(bmi, 3) + crp + -crp"}),
        ("bmi", {"formula": "died ~ bmi + I(bmi)", "against": "~ bmi*-crp", "where": "bmi in [crp, 27]"}),
    ],
)
def test_a_saved_model_predicts_as_before_though_its_formula_is_now_read_otherwise(fitted, stored, tmp_path):
    frame = cohort().rename(columns={"age": "the age"})
    model = fit(frame, fitted).model
    model.save(tmp_path / "model.npz")
    arrays = dict(np.load(tmp_path / "model.npz"))
    about = json.load(io.BytesIO(arrays["about"].tobytes()))
    about["schema"]["options"] |= stored
    np.savez(tmp_path / "model.npz", **arrays | {"about": np.frombuffer(json.dumps(about).encode(), np.uint8)})
    np.testing.assert_array_equal(load_model(tmp_path).scores(frame), model.scores(frame))
    files = write_sites(tmp_path, sites_of(frame))
    flags = ("--where", "bmi > 0", "--out", tmp_path / "scored")
    assert command("evaluate", tmp_path / "model.npz", *files, *flags).status == 0
