"""Weighted regressions equal R's on the pooled rows, and their errors equal the stacked sandwich."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kit.confounded import SCORE, confounded, line_of, weighted_fit
from kit.running import command

from dsml_flower import load_model

ANSWERS = json.loads(Path(__file__).with_name("answers.json").read_text())
COX = {"family": "cox", "time": "days"}
SPLINE = "treated ~ spline(age, knots=[45, 60, 75]) + sex * stage + site"
CASES = {
    "gaussian ate": ("sbp ~ treated", {"family": "gaussian"}),
    "gaussian att": ("sbp ~ treated", {"family": "gaussian", "estimand": "att"}),
    "binomial ato": ("died ~ treated * sex + age", {"estimand": "ato"}),
    "binomial by site": (
        "died ~ treated + age",
        {"estimand": "att", "propensity": f"{SCORE} + site", "site_intercepts": True},
    ),
    "poisson survey": ("falls ~ treated", {"family": "poisson", "weights": "w", "group": "patient"}),
    "cox ate": ("event ~ treated", COX | {"times": [400]}),
    "cox by site": ("event ~ treated", COX | {"times": [400], "estimand": "ato", "propensity": SPLINE}),
}
QUICK = ("binomial ato",)
UNMASKED = {"policy": None, "masked": None}


def difference_in(run):
    """Return the standardised difference and its standard error."""
    difference = next(effect for effect in run.report["effects"] if effect["measure"] == "difference")
    return difference["estimate"], (difference["ci_high"] - difference["ci_low"]) / (2 * 1.959964)


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in CASES]
)
def test_estimates_and_stacked_errors_are_those_of_r(name):
    formula, settings = CASES[name]
    table = confounded()
    if "group" in settings:
        table["patient"] = table.index // 2
    run = weighted_fit(table, formula, effect="treated", **settings)

    line = line_of(run)
    difference, error_of_difference = difference_in(run)
    estimates, errors = ANSWERS[name]["estimates"], np.array(ANSWERS[name]["errors"])
    if "group" in settings:  # Liang and Zeger's factor for 140 patients, 280 rows and 2 parameters
        errors = errors * np.sqrt(140 / 139 * 279 / 278)
    on_a_grid = "time" in settings  # Under the policy, day 400 lies within a step, and its risk is interpolated.
    assert line["estimate"] == pytest.approx(estimates[0], abs=1e-8)
    assert line["std_error"] == pytest.approx(errors[0], rel=1e-5)
    assert difference == pytest.approx(estimates[1], rel=0.02 if on_a_grid else 1e-7)
    assert error_of_difference == pytest.approx(errors[1], rel=0.02 if on_a_grid else 1e-5)
    assert run.report["propensity"]["errors"] == "stacked"


def test_robust_errors_by_name_are_svyglms_and_the_unadjusted_line_is_unweighted():
    run = weighted_fit(confounded(), "died ~ treated", se="robust", unadjusted=True, policy=None, masked=None)

    line = line_of(run)
    age = next(line for line in run.report["propensity"]["coefficients"] if line["term"] == "age")
    assert [line["estimate"], line["std_error"]] == pytest.approx(ANSWERS["robust"]["binomial"], rel=1e-7)
    assert [line["unadjusted"]["estimate"], line["unadjusted"]["std_error"]] == pytest.approx(ANSWERS["crude"], 1e-5)
    assert [age["estimate"], age["std_error"]] == pytest.approx(ANSWERS["score"], rel=1e-5)
    assert run.report["propensity"]["errors"] == "robust"
    assert line.get("within_sites") is None
    assert run.report["trips"] <= 13


@pytest.mark.slow
def test_robust_errors_by_name_are_coxphs():
    line = line_of(weighted_fit(confounded(), "event ~ treated", se="robust", **COX))

    assert [line["estimate"], line["std_error"]] == pytest.approx(ANSWERS["robust"]["cox"], rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings", "tolerance"),
    [
        ("cox ate", UNMASKED, 1e-6),
        ("cox shared", UNMASKED | {"baseline": "shared"}, 0.003),
        ("cox shared", {"baseline": "shared", "unadjusted": True}, 0.02),
    ],
)
def test_only_the_grid_keeps_a_weighted_risk_from_rs_under_either_baseline(name, settings, tolerance):
    run = weighted_fit(confounded(), "event ~ treated", effect="treated", times=[400], **COX, **settings)

    line = line_of(run)
    difference, error_of_difference = difference_in(run)
    assert [line["estimate"], difference] == pytest.approx(ANSWERS[name]["estimates"], rel=tolerance)
    assert [line["std_error"], error_of_difference] == pytest.approx(ANSWERS[name]["errors"], rel=tolerance)
    assert run.report["propensity"]["errors"] == "stacked"


@pytest.mark.slow
def test_the_treated_are_set_against_the_controls_unless_a_reference_is_chosen():
    named = confounded().assign(treated=lambda rows: rows["treated"].map({0: "placebo", 1: "aspirin"}))

    run = weighted_fit(named, "sbp ~ treated", family="gaussian", effect="treated", **UNMASKED)
    turned = weighted_fit(named, "sbp ~ treated", family="gaussian", reference={"treated": "aspirin"}, **UNMASKED)

    estimates = [line_of(run, "treated=aspirin")["estimate"], difference_in(run)[0]]
    assert estimates == pytest.approx(ANSWERS["gaussian ate"]["estimates"])
    assert line_of(turned, "treated=placebo")["estimate"] == pytest.approx(-estimates[0])


@pytest.mark.slow
def test_notes_say_that_the_sites_own_figures_take_the_weights_as_known():
    run = weighted_fit(confounded(), "died ~ treated", by_site=True, site_intercepts=True, **UNMASKED)

    assert "own estimates have the weights of the shared score" in str(run)
    assert "own intercepts take the propensity weights as known" in str(run)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "settings"),
    [
        ("falls ~ treated", {"family": "negative-binomial", "against": "falls ~ 1"}),
        ("grade ~ treated", {"family": "ordinal", "levels": {"grade": ["1", "2", "3"]}, "effect": "treated"}),
        ("status ~ treated", {"family": "fine-gray", "time": "days", "competing": "2"}),
    ],
)
def test_other_families_equal_a_fit_under_the_same_weights_with_smaller_errors(formula, settings):
    table = confounded(sizes=(130, 70, 77, 3))
    table["status"] = table["event"] * np.where(table.index % 4, 1, 2)
    run = weighted_fit(table, formula, **settings)
    score = weighted_fit(table, SCORE, propensity=None, policy=None, masked=None).model.predict_proba(table)
    own = np.asarray(score)[np.arange(len(table)), table["treated"]]
    known = weighted_fit(table.assign(ipw=1 / own), formula, propensity=None, weights="ipw", **settings)

    assert line_of(run)["estimate"] == pytest.approx(line_of(known)["estimate"], abs=1e-6)
    assert 0.8 < line_of(run)["std_error"] / line_of(known)["std_error"] < 1


@pytest.mark.slow
def test_the_command_leaves_out_incomplete_rows_and_its_model_needs_no_confounder(tmp_path):
    table = confounded()
    table.loc[:9, "crp"] = np.nan
    table["treated"] = table["treated"].map({0: "untreated", 1: "aspirin"})
    table.to_csv(tmp_path / "cohort.csv", index=False)
    out = tmp_path / "out"
    flags = ["--formula", "died ~ treated", "--propensity", SCORE, "--site-column", "site", "--out", out]

    result = command("fit", tmp_path / "cohort.csv", *flags)

    assert result.status == 0, result.err
    report = json.loads((out / "report.json").read_text())
    assert report["propensity"]["treatment"] == {"column": "treated", "control": "untreated", "treated": "aspirin"}
    assert sum(group["patients"] for group in report["propensity"]["groups"]) == len(table) - 10
    assert list(pd.read_csv(out / "balance.csv")["term"])[:2] == ["age", "sex=m"]
    assert "Balance before and after weighting" in (out / "report.html").read_text()
    assert len(load_model(out).predict(table[["treated"]])) == len(table)
