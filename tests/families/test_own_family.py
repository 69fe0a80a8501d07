"""A gamma family with a log link, added from this file alone."""

import json
import math

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from kit.common import command
from kit.regression import cohort, sites_of, table_of
from sklearn.metrics import mean_gamma_deviance

from dsml_flower import InputError, evaluate, load_model, simulate
from dsml_flower.extending import Family, LogLink, OutcomeBound, register_family, unregister_family
from dsml_flower.models import matrix
from dsml_flower.strategies import Regression

FORMULA = "cost ~ age + sex"


class Gamma(Family):
    name = "gamma"
    link = LogLink()
    outcome_bounds = (OutcomeBound("zero or less", lambda y: y <= 0),)
    estimates_dispersion = True
    measures = ("mean_deviance", "observed_over_expected", "rmse", "mae")
    sklearn_regressor = "GammaRegressor"
    ratio_name = "mean ratio"

    def row_derivatives(self, y, linear_predictor):
        ratio = y * np.exp(-linear_predictor)
        return ratio - 1 - np.log(ratio), 1 - ratio, ratio

    def variance(self, mean):
        return mean**2

    def saturated(self, y):
        return -np.log(y)

    def log_likelihood(self, fit):
        shape = 1 / self.dispersion(fit)
        return fit.saturated - shape * fit.loss + fit.n_rows * (shape * math.log(shape) - shape - math.lgamma(shape))


@pytest.fixture
def gamma():
    register_family(Gamma)
    yield
    unregister_family("gamma")


@pytest.fixture
def frame():
    rows = cohort()[["site", "age", "sex"]]
    mean = np.exp(7 + rows.age / 50 + 0.3 * (rows.sex == "M") + 0.2 * (rows.site == "leeds"))
    return rows.assign(cost=np.random.default_rng(0).gamma(4, mean / 4))


def fit(frame, strategy=None, **settings):
    return simulate(strategy or Regression(family="gamma"), sites_of(frame), formula=FORMULA, **settings)


def pooled(frame, formula=FORMULA, **how):
    """Newton's method makes statsmodels use the observed information, as we do."""
    model = smf.glm(formula, frame, family=sm.families.Gamma(sm.families.links.Log()))
    return model.fit(start_params=model.fit(tol=1e-13).params, method="newton", **how)


def assert_slopes_equal(table, reference):
    ours = table.loc[["age", "sex=M"], ["estimate", "std_error"]].astype(float)
    names = ["age", "sex[T.M]"]
    np.testing.assert_allclose(ours, np.transpose([reference.params[names], reference.bse[names]]), rtol=1e-6)


@pytest.mark.parametrize("masked", [False, True])
def test_it_equals_the_pooled_glm(gamma, frame, masked):
    report = fit(frame, masked=masked).report
    reference = pooled(frame)
    table = table_of(report)
    assert report["masked"] == masked
    assert_slopes_equal(table, reference)
    intercept = table.loc["(intercept)", ["estimate", "std_error"]].astype(float)
    np.testing.assert_allclose(intercept, [reference.params["Intercept"], reference.bse["Intercept"]], rtol=1e-6)
    np.testing.assert_allclose(table.mean_ratio, np.exp(table.estimate))
    ours = [report["log_likelihood"], report["deviance"], report["dispersion"]]
    np.testing.assert_allclose(ours, [reference.llf, reference.deviance, reference.scale], rtol=1e-6)


def test_it_has_robust_errors_and_site_intercepts(gamma, frame):
    robust = fit(frame, Regression(family="gamma", se="robust")).report
    assert_slopes_equal(table_of(robust), pooled(frame, cov_type="HC0"))
    by_site = fit(frame, Regression(family="gamma", site_intercepts=True, by_site=True)).report
    assert_slopes_equal(table_of(by_site), pooled(frame, FORMULA + " + site"))


def test_it_is_saved_loaded_exported_and_evaluated(gamma, frame, tmp_path):
    fit(frame).model.save(tmp_path / "model.npz")
    model = load_model(tmp_path / "model.npz")
    expected = pooled(frame).fittedvalues
    np.testing.assert_allclose(model.predict(frame), expected, rtol=1e-6)
    np.testing.assert_allclose(model.to_sklearn().predict(frame), expected, rtol=1e-6)
    scores = evaluate(model, sites_of(frame)).report["validation"]["overall"]
    assert scores["mean_deviance"] == pytest.approx(mean_gamma_deviance(frame.cost, expected), rel=1e-6)


def test_the_command_line_fits_and_validates_it(gamma, frame, tmp_path):
    frame.to_csv(tmp_path / "all.csv", index=False)
    flags = "--site-column", "site", "--formula", FORMULA, "--family", "gamma", "--cv", 3, "--out", tmp_path / "out"
    done = command("fit", tmp_path / "all.csv", *flags)
    assert done.status == 0, done.err
    assert "mean ratio" in done.out
    assert "We fitted a gamma regression" in (tmp_path / "out" / "report.html").read_text("utf-8")
    report = json.loads((tmp_path / "out" / "report.json").read_text("utf-8"))
    assert_slopes_equal(table_of(report), pooled(frame))
    in_training = pooled(frame).deviance / len(frame)
    assert in_training < report["validation"]["overall"]["mean_deviance"] < 1.1 * in_training


def test_a_site_refuses_an_outcome_beyond_its_bounds(gamma, frame):
    frame.loc[0, "cost"] = 0
    with pytest.raises(InputError, match="'cost', the outcome, holds zero or less"):
        fit(frame)


def test_once_unregistered_it_is_refused(frame, tmp_path):
    register_family(Gamma)
    try:
        fit(frame).model.save(tmp_path / "model.npz")
    finally:
        unregister_family("gamma")
    with pytest.raises(InputError, match="its family, 'gamma', is none of: binomial"):
        load_model(tmp_path / "model.npz")
    with pytest.raises(InputError, match="takes one of: binomial"):
        simulate(sites_of(frame), formula=FORMULA, family="gamma")


def test_an_incomplete_family_or_a_taken_name_is_refused(gamma):
    class Empty(Family):
        name = "empty"

    class WithoutLikelihood(Gamma):
        name = "other"
        log_likelihood = Family.log_likelihood

    with pytest.raises(TypeError, match="must define row_derivatives and variance"):
        register_family(Empty)
    with pytest.raises(TypeError, match="must define log_likelihood"):
        register_family(WithoutLikelihood)
    with pytest.raises(ValueError, match="named 'gamma' already"):
        register_family(Gamma)


class Exponential(Gamma):
    name = "exponential"
    estimates_dispersion = False
    saturated = Family.saturated
    log_likelihood = Family.log_likelihood


class InverseGaussian(Family):
    name = "inverse-gaussian"
    link = LogLink()
    estimates_dispersion = True

    def row_derivatives(self, y, linear_predictor):
        mean = np.exp(linear_predictor)
        return (y - mean) ** 2 / (2 * y * mean**2), (mean - y) / mean**2, (2 * y - mean) / mean**2

    def variance(self, mean):
        return mean**3

    def log_likelihood(self, fit):
        return math.nan


@pytest.fixture
def others():
    register_family(Exponential)
    register_family(InverseGaussian)
    yield
    unregister_family(Exponential.name)
    unregister_family(InverseGaussian.name)


@pytest.mark.parametrize("family", ["exponential", "inverse-gaussian"])
def test_a_log_likelihood_that_the_family_does_not_supply_is_null(others, frame, family, tmp_path):
    run = fit(frame, Regression(family=family), against="cost ~ age")
    report = run.report
    test = report["likelihood_ratio"]
    assert [report["log_likelihood"], report["aic"], test["log_likelihood"], test["aic"]] == [None] * 4
    run.save(tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Deviance" in page
    for view in (str(run), page):
        assert "AIC" not in view and "Log-likelihood" not in view
    smaller = simulate(Regression(family=family), sites_of(frame), formula="cost ~ age").report
    dispersion = 1 if family == "exponential" else report["dispersion"]
    assert test["statistic"] == pytest.approx((smaller["deviance"] - report["deviance"]) / dispersion)


@pytest.mark.parametrize(
    ("effect", "how"), [(0.3, "plain"), (3, "plain"), (1, "masked"), (1, "compiled"), (0.3, "sites"), (2, "sites")]
)
def test_negative_second_derivatives_are_fitted(others, frame, monkeypatch, effect, how):
    mean = np.exp(frame.age / 50 + effect * (frame.sex == "M"))
    frame["cost"] = np.random.default_rng(1).wald(mean, 10)
    assert (2 * frame.cost < mean).any()
    if how == "compiled":
        monkeypatch.setattr(matrix, "_WORTH_COMPILING", 0)
    strategy = Regression(family="inverse-gaussian", site_intercepts=how == "sites", by_site=how == "sites")
    report = fit(frame, strategy, masked=how == "masked").report
    formula = FORMULA + " + site" if how == "sites" else FORMULA
    model = smf.glm(formula, frame, family=sm.families.InverseGaussian(sm.families.links.Log()))
    assert_slopes_equal(table_of(report), model.fit(start_params=model.fit(tol=1e-13).params, method="newton"))


def test_an_unknown_family_is_named_and_the_help_lists_an_added_one(gamma):
    with pytest.raises(InputError, match="family 'tweedie' is not installed: install the package"):
        Regression(family="tweedie")
    assert "Also installed: gamma." in " ".join(command("fit", "--help").out.split())
