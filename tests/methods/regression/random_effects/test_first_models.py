"""The empty model, the intervals of the SDs, and what is said of a model that does not suit its rows."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from kit.policies import MASKED_ON_TOTALS
from kit.wards import fit_mixed, wards
from scipy import optimize, stats

from dsml_flower import load_model
from dsml_flower.methods.regression.mixed.scatter import Scatter
from dsml_flower.support.errors import InputError

ANSWERS = json.loads(Path(__file__).with_name("confint_answers.json").read_text())
FIRST, *OTHERS = ANSWERS


@pytest.mark.parametrize("formula", [FIRST, *(pytest.param(formula, marks=pytest.mark.slow) for formula in OTHERS)])
def test_the_empty_model_and_the_interval_of_its_sd_are_lme4s(formula):
    report, answer = fit_mixed(wards(), formula, **MASKED_ON_TOTALS).report, ANSWERS[formula]
    (intercept,), (spread,) = report["coefficients"], report["random_effects"]
    assert intercept["estimate"] == pytest.approx(answer["intercept"], abs=1e-3)
    assert spread["sd"] == pytest.approx(answer["sd"], rel=1e-3, abs=1e-4)
    # For a measurement, confint profiles the likelihood and not REML's, which is a little wider.
    tolerance = 0.15 if report["mixed_model"]["reml"] else 0.05
    assert [spread["ci_low"], spread["ci_high"]] == pytest.approx(answer["interval"], rel=tolerance)


@pytest.mark.slow
def test_the_empty_model_is_tested_saved_and_predicts_for_a_site(tmp_path):
    rows = wards()
    run = fit_mixed(rows, FIRST, against="died ~ 1", by_site=True)
    assert "baseline odds" in str(run)
    run.save(tmp_path)
    assert "A mixed-effects logistic regression" in (tmp_path / "report.html").read_text()
    model = load_model(tmp_path / "model.npz")
    observed = rows.died[rows.site == "s0"].mean()
    assert model.predict_proba(rows, site="s0")[:, 1] == pytest.approx(np.full(len(rows), observed), abs=0.01)
    with pytest.warns(UserWarning, match="random effects were set to 0"):
        model.predict(rows)
    with pytest.raises(InputError, match="has no predictor"):
        model.to_sklearn()


def test_the_interval_of_like_groups_is_their_profile_likelihoods():
    means = np.array([-3.0, -1.0, 0.5, 1.5, 2.0])
    variance = np.mean(means**2)

    def excess(sd):
        fall = stats.norm.logpdf(means, 0, math.sqrt(variance)) - stats.norm.logpdf(means, 0, math.hypot(sd, 0.5))
        return 2 * fall.sum() - stats.chi2.ppf(0.95, 1)

    expected = optimize.brentq(excess, 0, 1.7), optimize.brentq(excess, 1.7, 50)
    assert Scatter(variance, noise=0.25, df=5).interval_of_sd() == pytest.approx(expected)
    assert Scatter(variance, noise=0.25, df=0).interval_of_sd() == (None, None)


@pytest.mark.slow
def test_an_effect_for_each_level_gives_the_figures_of_an_intercept_and_slopes():
    formulas = ("sbp ~ arm + (1 + arm | site)", "sbp ~ arm + (0 + arm | site)")
    one, other = (fit_mixed(wards(), formula, reference={"arm": "B"}).report["mixed_model"] for formula in formulas)
    assert other["groups"][0]["icc"] == pytest.approx(one["groups"][0]["icc"], rel=1e-3)
    expected, found = ([line["high"] - line["low"] for line in model["prediction_intervals"]] for model in (one, other))
    assert len(found) == 2
    assert found == pytest.approx(expected, rel=1e-3)


def overdispersed():
    rows = wards()
    random = np.random.default_rng(1)
    return rows.assign(falls=random.poisson(2 * rows.years * random.gamma(1, 1, len(rows))), row=rows.index)


def test_overdispersed_counts_are_pointed_out():
    (warning,) = fit_mixed(overdispersed(), "falls ~ trt + (1 | site)").report["warnings"][1:]
    assert "standard errors and p-values are too small" in warning
    assert "negative-binomial" in str(fit_mixed(overdispersed(), "falls ~ trt"))


@pytest.mark.slow
def test_an_effect_for_each_row_takes_up_the_overdispersion_and_has_no_intraclass_correlation():
    run = fit_mixed(overdispersed(), "falls ~ trt + (1 | row)")
    assert run.report["warnings"] == []
    assert run.report["mixed_model"]["groups"][0]["icc"] is None
    assert "intraclass" not in str(run)
