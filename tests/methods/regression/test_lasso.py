"""The lasso keeps the terms that glmnet keeps on the pooled rows, with the same estimates."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kit.policies import MASKED_ON_TOTALS
from kit.regression import cohort_without_ids, fit, pooled, sites_of, table_of
from kit.running import command
from sklearn.linear_model import ElasticNet, Lasso

from dsml_flower import InputError, simulate
from dsml_flower.strategies import Regression

TERMS = "age + sex*arm + crp + bmi + n1 + n2 + n3 + n4"
ANSWERS = Path(__file__).with_name("lasso_answers.json")


def noisy():
    """The cohort with four columns of noise. Its times are untied, since glmnet knows only Breslow's rule."""
    frame = cohort_without_ids().drop(columns="seen")
    random = np.random.default_rng(1)
    for name in ("n1", "n2", "n3", "n4"):
        frame[name] = random.normal(size=len(frame))
    frame["days"] += random.uniform(size=len(frame))
    frame["cause"] = frame.event * np.where(random.uniform(size=len(frame)) < 0.3, 2, 1)
    return frame


@pytest.mark.parametrize(
    ("case", "family", "settings"),
    [
        ("binomial", "binomial", {"l1": 0.02}),
        ("gaussian", "gaussian", {"l1": 20}),
        ("poisson", "poisson", {"l1": 0.1}),
        ("weighted", "binomial", {"l1": 0.02, "weights": "years"}),
        ("unscaled", "binomial", {"l1": 0.02, "scaling": "none"}),
        ("site_intercepts", "poisson", {"l1": 0.1, "site_intercepts": True}),
    ],
)
def test_it_equals_glmnet(case, family, settings):
    expected = pd.Series(json.loads(ANSWERS.read_text())[case])
    report = fit(noisy(), TERMS, family, **settings, **MASKED_ON_TOTALS).report
    ours = table_of(report).loc[expected.index]
    assert 0 < (expected == 0).sum() < len(expected) - 1
    assert list(ours.estimate == 0) == list(expected == 0)
    np.testing.assert_allclose(ours.estimate, expected, rtol=1e-4, atol=1e-6)
    assert ours[["std_error", "ci_low", "ci_high", "p_value"]].isna().all(axis=None)
    assert (report["intervals"], report["aic"], report["covariance"], report["wald_tests"]) == ("none", None, None, [])


def test_cox_at_one_site_equals_glmnet():
    expected = pd.Series(json.loads(ANSWERS.read_text())["cox"])
    ours = table_of(fit(noisy().assign(site="all"), TERMS, "cox", l1=0.03).report).estimate[expected.index]
    assert list(ours == 0) == list(expected == 0)
    np.testing.assert_allclose(ours, expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "outcome", "family", "l1", "settings", "tolerance"),
    [
        ("cox", "event", "cox", 0.03, {"time": "days", "baseline": "shared"}, 5e-3),  # Its baseline is on a grid.
        ("fine_gray", "cause", "fine-gray", 0.03, {"time": "days", "competing": [2]}, 1e-5),
        ("negative_binomial", "falls", "negative-binomial", 0.05, {"exposure": "years"}, 1e-5),
    ],
)
def test_further_families_equal_r(case, outcome, family, l1, settings, tolerance):
    expected = pd.Series(json.loads(ANSWERS.read_text())[case])
    strategy = Regression(family=family, l1=l1)
    run = simulate(strategy, sites_of(noisy()), formula=f"{outcome} ~ {TERMS}", **settings, **MASKED_ON_TOTALS)
    ours = table_of(run.report).estimate[expected.index]
    assert list(ours == 0) == list(expected == 0)
    np.testing.assert_allclose(ours, expected, atol=tolerance)


def test_an_ordinal_fit_meets_the_conditions_for_a_minimum():
    frame = noisy().assign(grade=lambda rows: pd.qcut(rows.weight, 3, labels=False))
    X = frame[["age", "crp", "n1", "n2", "n3"]]
    run = fit(frame, f"grade ~ {' + '.join(X)}", "ordinal", l1=0.02, **MASKED_ON_TOTALS)
    estimates = table_of(run.report).estimate[X.columns]
    up_to = np.pad(run.model.predict_proba(frame).cumsum(axis=1), ((0, 0), (1, 0)))
    rows = np.arange(len(frame))
    residuals = up_to[rows, frame.grade] + up_to[rows, frame.grade + 1] - 1
    pulls = residuals @ X / (0.02 * len(frame) * X.std(ddof=0))
    is_kept = estimates != 0
    np.testing.assert_allclose(pulls[is_kept], np.sign(estimates[is_kept]), atol=1e-5)
    assert 0 < pulls[~is_kept].abs().max() < 1


def test_a_spline_that_is_left_out_is_drawn_flat(tmp_path):
    run = fit(noisy(), "age + spline(n1, 3)", l1=0.06)
    run.save(tmp_path)
    assert "<h2>Splines</h2>" in (tmp_path / "report.html").read_text()
    assert (table_of(run.report).estimate.filter(like="spline") == 0).all()


def test_stratified_cox_meets_the_conditions_for_a_minimum():
    frame = noisy()
    model = pooled(frame.assign(patient=0), TERMS, "cox").model
    estimates = table_of(fit(frame, TERMS, "cox", l1=0.03, **MASKED_ON_TOTALS).report).estimate[model.exog_names]
    pulls = model.score(estimates.to_numpy()) / (0.03 * len(frame) * model.exog.std(axis=0))
    is_kept = estimates.to_numpy() != 0
    np.testing.assert_allclose(pulls[is_kept], np.sign(estimates[is_kept]), atol=1e-6)
    assert 0 < np.abs(pulls[~is_kept]).max() < 1


def test_it_takes_more_columns_than_rows():
    random = np.random.default_rng(2)
    X = pd.DataFrame(random.normal(size=(45, 70))).add_prefix("x")
    y = 3 * X.x0 - 2 * X.x1 + random.normal(size=45)
    frame = X.assign(y=y, site=np.repeat(["a", "b", "c"], [20, 10, 15]))
    run = simulate(Regression(family="gaussian", l1=0.2), sites_of(frame), formula="y ~ .")
    expected = Lasso(0.2, tol=1e-12, max_iter=100_000).fit(X / X.std(ddof=0), y).coef_ / X.std(ddof=0)
    np.testing.assert_allclose(table_of(run.report).estimate[X.columns], expected, atol=1e-6)


def test_with_a_ridge_it_is_the_elastic_net():
    frame = noisy()
    X = frame[["age", "crp", "bmi", "n1", "n2"]]
    l1, ridge = 20, 1 / (0.01 * len(frame))
    net = ElasticNet(l1 + ridge, l1_ratio=l1 / (l1 + ridge), tol=1e-12).fit(X / X.std(ddof=0), frame.weight)
    ours = table_of(fit(frame, " + ".join(X), "gaussian", l1=l1, C=0.01).report).estimate[X.columns]
    np.testing.assert_allclose(ours, net.coef_ / X.std(ddof=0), rtol=1e-6)


def test_a_penalty_that_keeps_nothing_predicts_the_mean():
    frame = noisy()
    run = fit(frame, TERMS, l1=5)
    np.testing.assert_allclose(run.model.predict_proba(frame)[:, 1], frame.died.mean())


def test_it_is_tuned_and_shown_without_intervals(tmp_path):
    noisy().to_csv(tmp_path / "rows.csv", index=False)
    flags = ["--site-column", "site", "--formula", f"died ~ {TERMS}", "--l1", "0.02,1", "--unadjusted", "--cv", "3"]
    output = command("fit", tmp_path / "rows.csv", *flags, "--out", tmp_path / "out").out
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert report["tuning"]["chosen"] == {"l1": 0.02}
    assert "left out" in output
    assert "so a smaller one may do better" in output
    assert "a lasso penalty (λ = 0.02)" in (tmp_path / "out" / "report.html").read_text()
    crude = table_of(fit(noisy(), "n1").report).loc["n1"]
    assert table_of(report, "unadjusted").loc["n1"].p_value == pytest.approx(crude.p_value)


@pytest.mark.parametrize(
    "settings", [{"firth": True}, {"by_site": True}, {"se": "robust"}, {"against": "age"}, {"effect": "sex"}]
)
def test_what_needs_standard_errors_is_refused(settings):
    with pytest.raises(InputError, match=f"(?=.*l1).*{next(iter(settings))}"):
        fit(noisy(), TERMS, l1=0.02, **settings)


def test_three_classes_are_refused():
    with pytest.raises(InputError, match="`l1` is for two classes"):
        fit(noisy(), "arm ~ age + crp", l1=0.02)
