"""Mixed models equal lmer and glmer on the pooled rows: masked, at sites of unequal size, under the kit's policy."""

import json
from pathlib import Path

import numpy as np
import pytest
from kit.policies import MASKED_ON_TOTALS
from kit.regression import table_of
from kit.wards import fit_mixed, wards
from scipy import stats

ANSWERS = json.loads(Path(__file__).with_name("lme4_answers.json").read_text())
MAX_TRIPS = 19  # One is left for --effect.
QUICK = (
    "sbp ~ year + trt + arm + beds + (1 | site)",
    "sbp ~ dose + trt + (1 + trt | site) + (1 + dose | ward)",
    "relapse ~ year + trt + (1 | person)",
    "falls ~ year + trt + (1 + year | site)",
)


def cases(names, quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in names]


def assert_same(report, expected):
    ours = table_of(report).loc[expected["terms"]]
    assert np.abs((ours["estimate"] - expected["estimates"]) / expected["errors"]).max() < 1e-3
    np.testing.assert_allclose(ours["std_error"].astype(float), expected["errors"], rtol=1e-3)
    assert report["log_likelihood"] == pytest.approx(expected["log_likelihood"], abs=1e-4)
    for group, covariance in expected["covariances"].items():
        sds = [effect["sd"] for effect in report["random_effects"] if effect["group"] == group]
        np.testing.assert_allclose(sds, np.sqrt(np.diag(covariance)), rtol=1e-3, atol=1e-6)
    assert any(groups["is_singular"] for groups in report["mixed_model"]["groups"]) == expected["is_singular"]
    if "residual_sd" in expected:
        assert report["mixed_model"]["residual_sd"] == pytest.approx(expected["residual_sd"], rel=1e-5)


def df_of_intervals(report, terms):
    """Return the df that each line's interval has, from its width."""
    ours = table_of(report).loc[terms]
    margins = ((ours["ci_high"] - ours["estimate"]) / ours["std_error"]).to_numpy(float)
    grid = np.geomspace(1e4, 1, 4000)
    return np.interp(margins, stats.t.ppf(0.975, grid), grid)


@pytest.mark.parametrize("formula", cases(ANSWERS["models"], QUICK))
def test_a_fit_equals_that_of_lme4(formula):
    expected = ANSWERS["models"][formula]
    group = {"group": "person"} if "person" in formula else {}
    report = fit_mixed(wards(), formula, **MASKED_ON_TOTALS, **group).report
    assert_same(report, expected)
    assert report["trips"] <= MAX_TRIPS
    if "df" in expected and not expected["is_singular"]:
        np.testing.assert_allclose(df_of_intervals(report, expected["terms"]), expected["df"], rtol=5e-3)
        if "p_of_arm" in expected:
            assert report["wald_tests"][0]["p_value"] == pytest.approx(expected["p_of_arm"], rel=1e-3)


@pytest.mark.parametrize("formula", ANSWERS["weighted"])
def test_a_frequency_weight_is_so_many_rows_of_its_group(formula):
    assert_same(fit_mixed(wards(), formula, weights="copies").report, ANSWERS["weighted"][formula])


@pytest.mark.slow
@pytest.mark.parametrize("formula", [name for name, answer in ANSWERS["models"].items() if "first_site" in answer])
def test_a_sites_predicted_effects_equal_those_of_ranef(formula):
    expected = ANSWERS["models"][formula]["first_site"]
    effects = fit_mixed(wards(), formula, by_site=True).report["mixed_model"]["site_effects"]
    ours = [(effect["effect"], effect["sd"]) for effect in effects if effect["site"] == "s0"]
    sds = np.sqrt(np.diag(expected["covariance"]))
    np.testing.assert_allclose(ours, np.transpose([expected["effects"], sds]), rtol=1e-3, atol=1e-5)


def test_with_a_variance_of_zero_a_column_of_the_sites_still_has_few_df():
    report = fit_mixed(wards(), "level ~ year + trt + beds + (1 | site)").report
    assert report["random_effects"][0]["sd"] == 0
    of_year, of_beds = df_of_intervals(report, ["year", "beds"])
    assert of_year > 800
    assert of_beds < 15  # lmerTest gives it 846.


@pytest.mark.parametrize(
    ("case", "df", "is_on_boundary"),
    [("fixed", 2, False), ("variance", 1, True), ("of_classes", 1, True), ("slope", 2, True)],
)
def test_a_likelihood_ratio_is_that_of_anova(case, df, is_on_boundary):
    expected = ANSWERS["tests"][case]
    test = fit_mixed(wards(), expected["larger"], against=expected["smaller"]).report["likelihood_ratio"]
    p_value = stats.chi2.sf(expected["statistic"], df)
    if is_on_boundary:
        p_value = (p_value + (stats.chi2.sf(expected["statistic"], df - 1) if df > 1 else 0)) / 2
    assert (test["statistic"], test["df"], test["p_value"]) == pytest.approx((expected["statistic"], df, p_value), 1e-4)


def test_a_variance_that_is_estimated_as_zero_has_a_p_value_of_one():
    test = fit_mixed(wards(), "level ~ year + trt", against="level ~ year + trt + (1 | site)").report[
        "likelihood_ratio"
    ]
    assert (test["statistic"], test["df"], test["p_value"]) == (0, 1, 1)
