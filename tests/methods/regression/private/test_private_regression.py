"""A regression with differential privacy. Rehearsed sites have seeded noise, so their results are fixed."""

import json

import numpy as np
import pandas as pd
import pytest
from kit.private_tables import table_and_schema
from kit.running import command
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor

from dsml_flower.methods.regression.private import site
from dsml_flower.methods.regression.private.messages import SumScores
from dsml_flower.methods.regression.private.server import private_estimates, train_privately
from dsml_flower.site.private.handlers import clipped_totals
from dsml_flower.site.private.rehearsed import RehearsedSites
from dsml_flower.site.private.rows import PrivateRows
from dsml_flower.support.errors import InputError

pytest.importorskip("opendp")

FAMILIES = ("binomial", "gaussian", "poisson")
TRUTH = np.array([-2.5, 0.03, 0.4, 0.6])  # the intercept, age, stage II and stage III


def patients(family, n_rows=5000, seed=0, stages=(0.5, 0.3, 0.2)):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"age": rng.normal(60, 10, n_rows), "stage": rng.choice(["I", "II", "III"], n_rows, p=stages)})
    rows["years"] = rng.uniform(0.5, 2, n_rows)
    linear_predictor = TRUTH[0] + design(rows) @ TRUTH[1:]
    outcomes = {
        "binomial": (rng.random(n_rows) < expit(linear_predictor)).astype(int),
        "gaussian": linear_predictor + rng.normal(size=n_rows),
        "poisson": rng.poisson(rows["years"] * np.exp(linear_predictor)),
    }
    return rows.assign(y=outcomes[family])


def design(rows):
    return np.column_stack([rows["age"], rows["stage"] == "II", rows["stage"] == "III"]).astype(float)


def read(rows, family, formula="y ~ age + stage", **bounds):
    settings = {"levels": {"stage": ["I", "II", "III"]}, "bounds": {"age": (0, 120)}}
    if family == "binomial":
        settings["levels"]["y"] = ["0", "1"]
    else:
        settings["bounds"]["y"] = (0, 60) if family == "poisson" else (-30, 30)
    if family == "poisson":
        settings["exposure"] = "years"
        settings["bounds"]["years"] = (0.01, 10)
    settings["bounds"] |= bounds
    return table_and_schema(rows, family=family, formula=formula, **settings)


def rehearsed(rows, family, epsilon=1.0, seed=0, **settings):
    return RehearsedSites(*read(rows, family, **settings), epsilon, 1e-6, 4, np.random.default_rng(seed))


def figures(sites):
    """Return the estimates and their standard errors, with NaN for none."""
    return np.array([(line.estimate, line.std_error) for line in private_estimates(sites).coefficients], float).T


def pooled(rows, family):
    """Return scikit-learn's estimates, and their sandwich standard errors."""
    X = design(rows)
    y = rows["y"].to_numpy()
    if family == "binomial":
        model = LogisticRegression(C=np.inf, solver="newton-cholesky").fit(X, y)
        means = model.predict_proba(X)[:, 1]
        variances = means * (1 - means)
    elif family == "poisson":
        years = rows["years"].to_numpy()
        model = PoissonRegressor(alpha=0, solver="newton-cholesky").fit(X, y / years, sample_weight=years)
        means = variances = years * model.predict(X)
    else:
        model = LinearRegression().fit(X, y)
        means = model.predict(X)
        variances = 1.0
    X = np.column_stack([np.ones(len(X)), X])
    influences = X * (y - means)[:, None] @ np.linalg.inv(X.T * variances @ X)
    return np.append(model.intercept_, model.coef_), np.linalg.norm(influences, axis=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_with_little_noise_it_is_the_pooled_regression(family):
    rows = patients(family)
    sites = rehearsed(rows, family, epsilon=1000)
    estimates, errors = figures(sites)
    pooled_estimates, pooled_errors = pooled(rows, family)
    assert np.all(np.abs(estimates - pooled_estimates) < 0.15 * pooled_errors)
    assert errors == pytest.approx(pooled_errors, rel=0.03)
    assert sites.share_spent == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "widest"), [("binomial", 1.25), ("gaussian", 1.5), ("poisson", 1.9)])
def test_the_errors_allow_for_the_noise_and_no_more(family, widest):
    scores = []
    widths = []
    for seed in range(40):
        rows = patients(family, seed=seed)
        estimates, errors = figures(rehearsed(rows, family, seed=1000 + seed))
        scores.append((estimates - TRUTH) / errors)
        widths.append(errors / pooled(rows, family)[1])
    assert 0.8 < np.sqrt(np.mean(np.square(scores))) < 1.15
    assert np.median(widths) < widest


@pytest.mark.parametrize("epsilon", [30, 100])
def test_a_larger_epsilon_does_not_make_the_errors_erratic(epsilon):
    rows = patients("binomial")
    assert figures(rehearsed(rows, "binomial", epsilon))[1] == pytest.approx(pooled(rows, "binomial")[1], rel=0.05)


@pytest.mark.parametrize(("bounds", "units"), [((0, 120), 10), ((30, 90), 1), ((0, 1000), 100)])
def test_the_units_of_a_ratio_follow_from_the_bounds(bounds, units):
    sites = rehearsed(patients("binomial", 50), "binomial", age=bounds)
    assert [line.units for line in private_estimates(sites).coefficients] == [1, units, 1, 1]


def test_loose_bounds_cost_little():
    rows = patients("gaussian")
    errors = figures(rehearsed(rows, "gaussian"))[1]
    with_loose_bounds = figures(rehearsed(rows, "gaussian", age=(-500, 1000), y=(-100, 300)))[1]
    assert np.all(with_loose_bounds < 1.3 * errors)


def test_an_empty_level_has_no_estimate_and_spoils_no_other():
    fit = train_privately(rehearsed(patients("binomial", stages=(0.6, 0.4, 0)), "binomial"))
    estimates = fit.sections[0].estimates
    assert estimates.not_estimable == ["stage=III"]
    assert "The noise swamps 'stage=III'" in fit.warnings[0].text
    for line, truth in zip(estimates.coefficients[:3], TRUTH, strict=False):
        assert abs(line.estimate - truth) < 3 * line.std_error


def test_columns_that_determine_each_other_have_no_estimate():
    rows = patients("gaussian").assign(months=lambda rows: 12 * rows["age"])
    sites = rehearsed(rows, "gaussian", formula="y ~ age + months + stage", months=(0, 1440))
    assert private_estimates(sites).not_estimable == ["(intercept)", "age", "months"]


def test_a_level_keeps_its_estimate_in_an_interaction_with_a_number_far_from_zero():
    rows = patients("binomial").assign(age=lambda rows: rows["age"] / 3 + 1990)
    assert not private_estimates(rehearsed(rows, "binomial", formula="y ~ age * stage", age=(1980, 2040))).not_estimable


@pytest.mark.parametrize("share_of_outliers", [0.005, 0.05])
def test_an_outcome_that_is_mostly_zero_is_not_clipped_away(share_of_outliers):
    rng = np.random.default_rng(0)
    rows = patients("gaussian").assign(y=(rng.random(5000) < share_of_outliers) * rng.uniform(0, 30, 5000))
    means, errors = figures(rehearsed(rows, "gaussian", formula="y ~ 0 + stage", y=(0, 30)))
    assert np.all(np.abs(means - 15 * share_of_outliers) < 3 * errors)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("n_rows", "epsilon"), [(0, 1.0), (1, 1000.0), (40, 1.0), (300, 0.001)])
def test_a_study_that_is_all_noise_gives_a_finite_model_and_no_estimate(family, n_rows, epsilon):
    fit = train_privately(rehearsed(patients(family, n_rows), family, epsilon))
    assert np.isfinite(fit.predictor.coef).all()
    assert [line.estimate for line in fit.sections[0].estimates.coefficients] == [None] * 4


def test_the_model_has_the_tables_estimates():
    rows = patients("gaussian")
    table, schema = read(rows, "gaussian")
    fit = train_privately(RehearsedSites(table, schema, 1.0, 1e-6, 4, np.random.default_rng(0)))
    intercept, *slopes = (line.estimate for line in fit.sections[0].estimates.coefficients)
    predictions = schema.design.encode(table)[0] @ fit.predictor.slopes[0] + fit.predictor.intercepts[0]
    assert predictions == pytest.approx(intercept + design(rows) @ slopes)


def test_more_than_two_classes_are_refused_before_anything_is_spent():
    settings = {"formula": "stage ~ age", "levels": {"stage": ["I", "II", "III"]}, "bounds": {"age": (0, 120)}}
    sites = RehearsedSites(*table_and_schema(patients("binomial", 10), **settings), 1.0, 1e-6, 4)
    with pytest.raises(InputError, match="is for two classes"):
        train_privately(sites)
    assert sites.share_spent == 0


def test_a_rows_scores_do_not_depend_on_its_place_even_if_the_coefficients_cancel():
    rows = patients("gaussian", 23).assign(twin=lambda rows: rows["age"] * (1 + 1e-15))
    table, schema = read(rows, "gaussian", formula="y ~ age + twin + stage", twin=(0, 120))
    coef = np.array([1e16, -1e16, 0.1, 0.2, 0.3, 1.0])
    whitening = np.column_stack([coef, coef[::-1], np.ones(6)])
    shares = dict.fromkeys(("gradient", "hessian", "sizes", "beyond", "products", "excess"), 0.1)
    request = SumScores(
        shares=shares, step=0, coef=coef, whitening=whitening, max_leverage=9, max_influence=3, radius=9
    )

    def totals(indices):
        return clipped_totals(request, PrivateRows(table.take(np.array(indices)), schema, lambda _, compute: compute()))

    one_by_one = [totals([index]) for index in range(len(rows))]
    for name, total in totals(range(len(rows))).items():
        assert np.array_equal(total, sum(own[name] for own in one_by_one))


def test_a_rows_bin_does_not_depend_on_the_row_before_it_even_if_the_edges_are_unsorted():
    edges = np.array([5.0, 1.0, 4.0, 0.0, 3.0, 2.0])
    values = np.random.default_rng(0).uniform(-1, 6, 50)
    assert site._bins_of(values, edges).tolist() == [site._bins_of(values[[row]], edges)[0] for row in range(50)]


@pytest.mark.slow
def test_the_command_reports_a_private_regression_from_unequal_sites(tmp_path):
    rows = patients("poisson", 6000)
    files = []
    for name, part in {"large": rows[:5000], "small": rows[5000:5997], "tiny": rows[5997:]}.items():
        files.append(tmp_path / f"{name}.csv")
        part.to_csv(files[-1], index=False)
    bounds = ["--bounds", "age=0:120", "--bounds", "y=0:60", "--bounds", "years=0.01:10"]
    model = ["--formula", "y ~ age + stage", "--family", "poisson", "--exposure", "years", "--reference", "stage=II"]
    out = tmp_path / "out"
    run = command("fit", *files, *model, *bounds, "--levels", "stage=I,II,III", "--epsilon", 5, "--out", out)
    assert run.status == 0, run.err
    assert "stage=I (vs II)" in run.out

    report = json.loads((out / "report.json").read_text())
    assert [report[key] for key in ("log_likelihood", "deviance", "aic")] == [None] * 3
    table = pd.read_csv(out / "coefficients.csv").set_index("term")
    assert table.loc[["age", "stage=I", "stage=III"], "estimate"].tolist() == pytest.approx([0.03, -0.4, 0.2], rel=2)
    page = (out / "report.html").read_text()
    assert "with the variance of the noise added" in page
    assert "pooled analysis" not in page


def test_a_model_that_is_all_noise_gives_no_extreme_risks():
    rows = patients("binomial", n_rows=150)
    for seed in range(5):
        sites = rehearsed(rows, "binomial", epsilon=0.3, seed=seed)
        table, schema = read(rows, "binomial")
        log_odds = train_privately(sites).predictor.decision(schema.design.encode(table)[0])
        assert np.ptp(log_odds) < 2
