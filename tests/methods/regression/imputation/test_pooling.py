"""Pooling against mice on the same completed rows: the sites fill their gaps from fixed completions, not by chains."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kit.completed import N_COPIES, STAGES, completion, with_gaps

from dsml_flower import simulate
from dsml_flower.methods.regression.imputation.chains.server import run_chains
from dsml_flower.methods.regression.imputation.pooling import server
from dsml_flower.site import imputing
from dsml_flower.strategies import Regression
from dsml_flower.support.errors import InputError
from dsml_flower.tables.gaps import values_of, with_values

R = json.loads(Path(__file__).with_name("pooling_answers.json").read_text())
TERMS = "age + bmi + stage + treated"
LINES = {"bmi": "bmi", "stageII": "stage=II"}
slow = pytest.mark.slow
completed = cache(completion)


@pytest.fixture(autouse=True)
def fixed_completions(monkeypatch):
    def fill(rows, imputation):
        own = completed(imputation.chain).query("site == @rows.site.name")
        values = {"bmi": own.bmi.to_numpy(), "stage": np.searchsorted(STAGES, own.stage.to_numpy(str))}
        agreed = values_of(rows.table, rows.schema)
        return with_values(rows.table, rows.schema, {name: values[name] for name in values if name in agreed})

    monkeypatch.setattr(imputing, "completed", fill)
    monkeypatch.setattr(server, "run_chains", lambda sites, count, **_: run_chains(sites, count, quick=True))


def fit(outcome, method=None, terms=TERMS, **settings):
    settings = {"site_column": "site", "impute": N_COPIES, "masked": True} | settings
    return simulate(Regression(**method or {}), with_gaps(), formula=f"{outcome} ~ {terms}", **settings)


def by_term(rows):
    return {row["term"]: row for row in rows}


def assert_same(ours, theirs, tolerance=1e-6):
    for name in theirs.keys() & ours.keys():
        assert ours[name] == pytest.approx(theirs[name], rel=tolerance, abs=1e-8), name


def assert_same_lines(report, theirs, tolerance=1e-6):
    lines = by_term(report["coefficients"])
    for name, term in LINES.items():
        assert {"fmi", "df"} <= lines[term].keys()
        assert_same(lines[term], theirs[name], tolerance)


def test_a_logistic_model_and_its_further_models_are_pooled_as_in_mice():
    run = fit("died", {"unadjusted": True}, against="died ~ age + treated", effect="treated")
    report = run.report
    assert_same_lines(report, R["models"]["binomial"])
    bmi = by_term(report["coefficients"])["bmi"]
    assert np.log(bmi["ci_low"]) == pytest.approx(R["models"]["binomial"]["bmi"]["low"])
    assert_same(bmi["unadjusted"], R["unadjusted"])
    assert_same(by_term(report["wald_tests"])["stage"], R["stage"])
    assert_same(report["likelihood_ratio"], R["against"])
    (difference,) = (effect for effect in report["effects"] if effect["measure"] == "difference")
    assert difference["estimate"] == pytest.approx(R["risk_difference"])
    assert (report["log_likelihood"], report["deviance"], report["aic"]) == (None, None, None)
    observed = with_gaps().stage.value_counts()
    assert {row["level"]: row["patients"] for row in report["level_counts"] if row["column"] == "stage"} == dict(
        observed
    )


@slow
@pytest.mark.parametrize(
    ("name", "outcome", "settings", "tolerance"),
    [
        ("poisson", "visits", {"family": "poisson"}, 1e-6),
        ("negative-binomial", "visits", {"family": "negative-binomial"}, 1e-5),
        ("ordinal", "grade", {"family": "ordinal"}, 1e-3),  # polr's Hessian is numerical.
        ("weighted", "died", {"weights": "w"}, 1e-6),
        ("clustered", "died", {"group": "patient"}, 1e-6),
    ],
)
def test_every_family_and_kind_of_errors_is_pooled_as_in_mice(name, outcome, settings, tolerance):
    assert_same_lines(fit(outcome, **settings).report, R["models"][name], tolerance)


@slow
def test_a_cox_model_counts_its_events_and_pools_its_test_by_d2():
    report = fit("event", family="cox", time="days").report
    assert_same_lines(report, R["models"]["cox"])
    assert_same(report["proportional_hazards"][-1], R["proportional_hazards"], tolerance=0.02)


@slow
def test_the_sites_own_figures_are_pooled():
    report = fit("score", {"by_site": True}, family="gaussian").report
    assert_same_lines(report, R["models"]["gaussian"])
    assert_same(by_term(report["coefficients"])["bmi"]["within_sites"], R["models"]["site intercepts"]["bmi"])
    north = by_term(row for row in report["by_site"] if row["site"] == "north")
    assert_same(north["bmi"], R["north_alone"]["bmi"])

    lines = by_term(fit("score", {"site_intercepts": True}, family="gaussian").report["coefficients"])
    assert_same(lines["(intercept) site=west"], R["site_intercept"]["west"])


@slow
def test_a_mixed_model_is_pooled():
    report = fit("score", terms=f"{TERMS} + (1 | site)", family="gaussian").report
    bmi = by_term(report["coefficients"])["bmi"]
    assert_same(bmi, {name: R["mixed"]["bmi"][name] for name in ("estimate", "std_error")}, tolerance=1e-5)
    assert bmi["df"] < 340  # R was given no complete df, and ours are Satterthwaite's.
    assert report["random_effects"][0]["sd"] == pytest.approx(R["mixed_sd"], rel=1e-4)


@pytest.mark.parametrize(
    ("method", "settings", "words"),
    [
        ({"firth": True}, {}, "firth=True cannot be combined"),
        ({}, {"against": f"died ~ {TERMS} + (1 | site)"}, "cannot test a variance"),
        ({}, {"weights": "age_in_years"}, "that are frequencies"),
    ],
)
def test_what_cannot_be_pooled_is_refused(method, settings, words):
    rows = with_gaps().assign(age_in_years=lambda rows: rows.age.round())
    with pytest.raises(InputError, match=words):
        simulate(Regression(**method), rows, formula=f"died ~ {TERMS}", site_column="site", impute=2, **settings)


def test_a_missing_category_is_predicted_as_the_average_and_complete_rows_as_the_table_says():
    run = fit("score", {"site_intercepts": True}, terms="bmi + stage", family="gaussian", impute=2, masked=False)
    lines = {row["term"]: row["estimate"] for row in run.report["coefficients"]}
    rows = pd.DataFrame({"bmi": 27.0, "stage": [*STAGES, None]})
    *by_level, lacking = run.model.predict(rows, site="west")
    at_stage_one = lines["(intercept) site=west"] + 27 * lines["bmi"]
    assert by_level == pytest.approx(at_stage_one + np.array([0, lines["stage=II"], lines["stage=III"]]))
    assert lacking == pytest.approx(np.average(by_level, weights=[6, 7, 7]))


def test_a_line_that_only_some_imputations_can_estimate_has_no_pooled_estimate(monkeypatch):
    def without_the_cell(rows):
        return rows.assign(stage=rows.stage.mask((rows.stage == "III") & (rows.treated == 1), "II"))

    observed = without_the_cell(with_gaps())
    copies = [observed.fillna(completion(0)), without_the_cell(completion(1))]
    monkeypatch.setitem(globals(), "completed", copies.__getitem__)
    formula = "score ~ stage * treated"
    report = simulate(Regression(family="gaussian"), observed, formula=formula, site_column="site", impute=2).report
    assert report["not_estimable"] == ["stage=III:treated"]
    assert any("Only some imputations" in note for note in report["notes"])
    assert not any("separation" in note for note in report["notes"])
    untreated = [copy[copy.treated == 0].groupby("stage").score.mean() for copy in copies]
    expected = np.mean([means["III"] - means["I"] for means in untreated])
    assert by_term(report["coefficients"])["stage=III"]["estimate"] == pytest.approx(expected)


@slow
def test_candidates_share_each_folds_few_imputations(monkeypatch):
    counts = {}

    def counting(sites, count, **_):
        held_back = sites.header.fold, sites.header.also
        assert held_back not in counts
        counts[held_back] = count
        return run_chains(sites, 2, quick=True)

    monkeypatch.setattr(server, "run_chains", counting)
    report = fit("died", {"C": [0.1, 1]}, impute=20, holdout=0.25, masked=False).report
    assert counts.pop((None, None)) == 20
    assert set(counts.values()) == {5}
    assert any("no use of their outcome" in note for note in report["notes"])
