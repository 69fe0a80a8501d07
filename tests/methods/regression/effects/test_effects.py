"""Standardised risks and means, against R's on the pooled rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from kit.effects import effects_of, trial
from kit.policies import MASKED_ON_TOTALS
from kit.regression import fit, sites_of, table_of
from scipy import stats
from scipy.special import expit, logit

from dsml_flower import InputError, simulate
from dsml_flower.clients import Policy
from dsml_flower.extending import Family, Link, register_family, unregister_family
from dsml_flower.strategies import Regression

ANSWERS = json.loads(Path(__file__).with_name("answers.json").read_text())
TERMS = "age * arm + sex"
CASES = {
    "binomial": (TERMS, "binomial", {}),
    "zero or one": ("age * smokes + arm", "binomial", {"effect": "smokes"}),
    "gaussian": (TERMS, "gaussian", {}),
    "poisson": ("age + arm * sex", "poisson", {}),
    "frequencies": (TERMS, "binomial", {"weights": "copies"}),
    "sampled": (TERMS, "binomial", {"weights": "sampled"}),
    "clustered": (TERMS, "binomial", {"group": "patient"}),
    "binomial by site": (TERMS, "binomial", {"site_intercepts": True}),
    "gaussian by site": (TERMS, "gaussian", {"site_intercepts": True}),
    "poisson by site": ("age + arm * sex", "poisson", {"site_intercepts": True}),
}
SCALES = {"binomial": logit, "poisson": np.log, "gaussian": lambda mean: mean}
SLOPES = {"binomial": lambda p: 1 / (p * (1 - p)), "poisson": lambda rate: 1 / rate, "gaussian": lambda mean: 1}
FIGURES = ["estimate", "ci_low", "ci_high"]


def around(estimates, errors, critical):
    return np.array(estimates)[:, None] + critical * np.array(errors)[:, None] * [0, -1, 1]


@pytest.mark.parametrize("name", CASES)
def test_effects_equal_those_of_the_pooled_rows(name):
    terms, family, settings = CASES[name]
    run = fit(trial(), terms, family, **{"effect": "arm", **settings}, **MASKED_ON_TOTALS)
    answer = ANSWERS[name]
    residual_df = len(trial()) - run.report["parameters"] if family == "gaussian" else np.inf
    critical = stats.t.ppf(0.975, residual_df)
    means = np.array(answer["mean"])
    expected = around(SCALES[family](means), np.array(answer["mean_error"]) * SLOPES[family](means), critical)
    np.testing.assert_allclose(SCALES[family](effects_of(run)[FIGURES]), expected, rtol=1e-6, atol=1e-6)
    expected = around(answer["difference"], answer["difference_error"], critical)
    np.testing.assert_allclose(effects_of(run, "difference")[FIGURES], expected, rtol=1e-6, atol=1e-6)
    expected = around(answer["log_ratio"], answer["log_ratio_error"], critical)
    np.testing.assert_allclose(np.log(effects_of(run, "ratio")[FIGURES]), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "formula", "family", "settings"),
    [
        ("ordinal", "grade ~ age + arm", "ordinal", {"levels": {"grade": [1, 2, 3]}}),
        ("negative binomial", "falls ~ age + arm", "negative-binomial", {"exposure": "years"}),
        ("linear mixed", "weight ~ age + arm + (1 | patient)", "gaussian", {"group": "patient"}),
        ("random intercept", "relapsed ~ bmi_sd + arm + (1 | ward)", "binomial", {}),
        ("random slope", "visits ~ bmi_sd + arm + (1 + bmi_sd | ward)", "poisson", {}),
    ],
)
@pytest.mark.slow
def test_effects_with_thresholds_or_random_effects_equal_those_of_the_pooled_rows(name, formula, family, settings):
    run = simulate(Regression(family=family), sites_of(trial()), formula=formula, effect="arm", masked=True, **settings)
    chosen = {"class": "2"} if family == "ordinal" else {}
    answer = ANSWERS[name]
    np.testing.assert_allclose(effects_of(run, **chosen).estimate, answer["mean"], rtol=1e-3)
    differences = effects_of(run, "difference", **chosen)
    errors = (differences.ci_high - differences.ci_low) / 2 / stats.norm.ppf(0.975)
    np.testing.assert_allclose(errors, answer["difference_error"], rtol=0.005)
    means = effects_of(run, **chosen)
    scale = {"gaussian": "gaussian", "ordinal": "binomial", "binomial": "binomial"}.get(family, "poisson")
    errors = (SCALES[scale](means.ci_high) - SCALES[scale](means.ci_low)) / 2 / stats.norm.ppf(0.975)
    np.testing.assert_allclose(errors / SLOPES[scale](means.estimate), answer["mean_error"], rtol=0.005)


def mean_prediction(run, rows, **level):
    return run.model.predict_proba(rows.assign(**level)).mean(axis=0)


@pytest.mark.parametrize("settings", [{"C": 0.05}, {"C": 0.05, "scaling": "none"}, {"firth": True}])
@pytest.mark.slow
def test_a_penalised_fits_risks_are_the_means_of_its_predictions(settings):
    run = fit(trial(), "age + arm", effect="arm", reference={"arm": "B"}, **settings)
    expected = [mean_prediction(run, trial(), arm=level)[1] for level in "ABC"]
    np.testing.assert_allclose(effects_of(run).estimate, expected)
    assert list(effects_of(run, "ratio").index) == ["A", "C"]


@pytest.mark.slow
def test_each_class_has_its_risks_and_their_errors_are_the_delta_methods():
    rows = trial()
    run = fit(rows, "arm ~ age + smokes", effect="smokes")
    pooled = smf.mnlogit("code ~ age + smokes", rows.assign(code=rows.arm.map({"A": 0, "B": 1, "C": 2}))).fit(disp=0)

    def differences(parameters):
        """Of each patient's risk of each class."""
        by_level = [np.column_stack([np.ones(len(rows)), rows.age, np.full(len(rows), level)]) for level in (0, 1)]
        risks = [pooled.model.predict(parameters.reshape(2, 3).T, X) for X in by_level]
        return risks[1] - risks[0]

    fitted = pooled.params.to_numpy().T.ravel()
    gradient = (
        np.array([(differences(fitted + step) - differences(fitted - step)).mean(0) for step in 1e-6 * np.eye(6)])
        / 2e-6
    )
    variances = np.diag(gradient.T @ pooled.cov_params().to_numpy() @ gradient) + differences(fitted).var(0) / len(rows)
    expected = around(differences(fitted).mean(0), np.sqrt(variances), stats.norm.ppf(0.975))
    ours = effects_of(run, "difference")
    assert list(ours["class"]) == ["A", "B", "C"]
    np.testing.assert_allclose(ours[FIGURES], expected, atol=1e-6)


class Expit(Link):
    def inverse(self, linear_predictor):
        return expit(linear_predictor)

    def intercept_sums(self, y, linear_predictor, weights):
        return np.array([[weights @ y], [weights @ (1 - y)]])

    def intercept_from(self, totals):
        return np.log(totals[0] / totals[1])


class Fractional(Family):
    name = "fractional"
    link = Expit()

    def row_derivatives(self, y, linear_predictor):
        mean = expit(linear_predictor)
        return np.logaddexp(0, linear_predictor) - y * linear_predictor, mean - y, mean * (1 - mean)

    def variance(self, mean):
        return mean * (1 - mean)


@pytest.mark.slow
def test_a_link_of_ones_own_gives_what_the_same_link_of_ours_does():
    register_family(Fractional)
    try:
        report = fit(trial(), f"died ~ {TERMS}", "fractional", effect="arm").report
    finally:
        unregister_family("fractional")
    ours = fit(trial(), TERMS, effect="arm")
    np.testing.assert_allclose(
        pd.DataFrame(report["effects"])[FIGURES], pd.DataFrame(ours.report["effects"])[FIGURES], rtol=1e-6
    )


def test_without_an_interaction_a_difference_of_means_is_the_coefficient():
    run = fit(trial(), "age + sex", "gaussian", effect="sex", group="patient")
    np.testing.assert_allclose(
        effects_of(run, "difference").loc["M", FIGURES].astype(float),
        table_of(run.report).loc["sex=M", FIGURES].astype(float),
    )


@pytest.mark.slow
def test_tiny_and_empty_sites_with_their_own_intercepts_count():
    rows = trial()
    rows.loc[:0, "site"] = "one"
    rows.loc[1:3, "site"] = "three"
    rows.loc[4:20, ["site", "age"]] = "none", np.nan
    for family, outcome in (("gaussian", "weight"), ("binomial", "died")):
        run = fit(rows, "age + sex", family, effect="sex", site_intercepts=True, **MASKED_ON_TOTALS)
        analysed = rows.dropna()
        overall = effects_of(run).estimate @ analysed.sex.value_counts(normalize=True).sort_index()
        assert overall == pytest.approx(analysed[outcome].mean(), rel=0.01)


@pytest.mark.parametrize(
    ("terms", "settings", "message"),
    [
        ("age + arm", {"effect": "age"}, "takes a category or a column of 0 and 1, and 'age' is neither"),
        ("age + grade", {"effect": "grade"}, "categorical"),
        ("age + arm", {"effect": "arms"}, "no predictor of the model. Did you mean 'arm'"),
        ("age + arm", {"effect": "died"}, "no predictor of the model"),
        ("smokes + I(smokes * age)", {"effect": "smokes"}, r"cannot set 'smokes' within 'I\(smokes\*age\)'"),
        ("age + arm", {"effect": "arm", "class_weight": "balanced"}, "class_weight"),
    ],
)
def test_what_cannot_be_standardised_is_refused_by_name(terms, settings, message):
    with pytest.raises(InputError, match=message):
        fit(trial(), terms, **settings)


def test_a_column_of_codes_needs_no_formula():
    sites = sites_of(trial()[["site", "age", "grade", "died"]])
    run = simulate(Regression(), sites, label="died", categorical=["grade"], effect="Grade")
    assert list(effects_of(run).index) == ["1", "2", "3"]


@pytest.mark.slow
def test_a_level_that_the_data_cannot_tell_of_is_not_estimable():
    rows = trial()
    separated = fit(rows.assign(died=rows.died * (rows.arm != "C")), "age + arm", effect="arm")
    empty_cell = fit(rows[(rows.arm != "C") | (rows.sex == "F")], "age + arm * sex", effect="arm")
    for run in (separated, empty_cell):
        assert list(effects_of(run).estimate.notna()) == [True, True, False]
        assert list(effects_of(run, "difference").estimate.notna()) == [True, False]
        assert any("is not estimable for 'C'" in note for note in run.report["notes"])
    by_site = fit(rows.assign(smokes=1 * (rows.site == "oslo")), "age + smokes", effect="smokes", site_intercepts=True)
    assert pd.DataFrame(by_site.report["effects"]).estimate.isna().all()


@pytest.mark.parametrize("policy", [MASKED_ON_TOTALS, {"policy": Policy()}])
def test_a_level_with_a_few_events_is_withheld_with_another(policy):
    rows = trial()
    rows.loc[rows.index[(rows.arm == "B") & (rows.died == 1)][3:], "died"] = 0
    run = fit(rows, "arm", effect="arm", **policy)
    assert list(effects_of(run).withheld.notna()) == [False, True, True]
    assert list(effects_of(run).estimate.notna()) == [True, False, False]
    assert effects_of(run, "ratio").estimate.isna().all()


def test_a_rate_that_is_one_patients_is_withheld():
    rows = trial()
    rows.loc[0, ["age", "years", "falls"]] = 400, 1e-8, 0
    run = fit(rows, "age + sex", "poisson", effect="sex", policy=Policy(min_sites_in_total=3, max_leverage=1))
    assert effects_of(run).withheld.all()


def test_the_effects_are_saved_and_a_later_fit_without_them_takes_their_file_away(tmp_path):
    run = fit(trial(), "age + arm", effect="arm", cv=3)
    run.save(tmp_path)
    saved = pd.read_csv(tmp_path / "effects.csv")
    assert list(saved.level[:2]) == ["arm=A", "arm=B"]
    np.testing.assert_allclose(saved.estimate, pd.DataFrame(run.report["effects"]).estimate)
    risk = f"{effects_of(run).estimate['B']:.1%}"
    assert risk in str(run)
    assert risk in (tmp_path / "report.html").read_text()
    plain = fit(trial(), "age + arm", cv=3)
    assert run.report["trips"] <= plain.report["trips"] + 1
    plain.save(tmp_path)
    assert not (tmp_path / "effects.csv").exists()
