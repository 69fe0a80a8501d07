"""The additive model's mathematics, against dense algebra and against tables whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from dsml_flower import simulate
from dsml_flower.methods.additive.fitting.bands import bands_of
from dsml_flower.methods.additive.fitting.priors import Prior
from dsml_flower.methods.additive.fitting.quadratic import Quadratic, Secant, conjugate
from dsml_flower.methods.additive.fitting.smoothness import Smoothness
from dsml_flower.methods.additive.grid import Cuts


def overlapping_terms(seed):
    """Return the indicators of two related columns of four cells each, with the intercept last, and an outcome."""
    random = np.random.default_rng(seed)
    first = random.integers(0, 4, 300)
    second = np.where(random.random(300) < 0.7, first, random.integers(0, 4, 300))
    Z = np.column_stack([np.eye(4)[first], np.eye(4)[second], np.ones(300)])
    return Z, (first - second**2 + random.normal(size=300))[:, None]


@pytest.mark.parametrize("seed", range(3))
def test_once_the_steps_span_the_cells_the_minimum_is_that_of_ridge_regression(seed):
    Z, y = overlapping_terms(seed)
    hessian = Z.T @ Z
    steps = np.random.default_rng(seed).normal(size=(10, 9, 1))  # More than enough, so that some must be dropped.
    steps /= np.sqrt(steps.swapaxes(1, 2) @ hessian @ steps)
    secants = conjugate([Secant(step, hessian @ step) for step in steps], are_exact=True)
    quadratic = Quadratic(np.array([0, 4, 8]), -Z.T @ y, hessian.diagonal()[:, None], secants)

    minimum = quadratic.minimum(np.zeros((9, 1)), [0.1 * np.eye(4), 2 * np.eye(4)])

    penalty = np.diag([10] * 4 + [0.5] * 4 + [0])
    np.testing.assert_allclose(minimum.step, np.linalg.solve(hessian + penalty, Z.T @ y), atol=1e-8)


def test_a_category_s_variance_is_the_one_way_analysis_of_variance_s():
    random = np.random.default_rng(0)
    means = random.normal(size=(40, 1)) * 0.5 + random.normal(size=(40, 1)) / np.sqrt(10)
    sums = np.vstack([10 * means, 10 * means.sum(axis=0)])
    counts = np.array([[10.0]] * 40 + [[400.0]])
    quadratic = Quadratic(np.array([0, 40]), -sums, counts, [])
    smoothness = Smoothness()
    smoothness.add(Prior(("level",), np.eye(40)[None]))

    for _ in range(200):
        minimum = quadratic.minimum(np.zeros((41, 1)), smoothness.covariances(1.0))
        smoothness.update([minimum.pull[:-1]], minimum.marginal_precisions, 1.0)

    assert smoothness.variances[0][0] == pytest.approx(means.var(ddof=1) - 1 / 10)


def test_a_band_ends_where_the_curve_jumps():
    cuts = Cuts("x", np.arange(39.0), np.empty(0, int), gap_cell=40)
    values = (np.arange(41) > 12)[:, None] * 1.0

    bands = bands_of(cuts, np.full(41, 20), values, n_bands=5)

    assert bands[13] == bands[12] + 1
    assert bands.tolist().count(4) == 1  # the gaps'


def patients(n_rows, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.uniform(-2, 2, (n_rows, 5)).round(2), columns=["wave", "step", "a", "b", "noise"])
    return table, np.sin(2 * table["wave"]) + (table["step"] > 0.5) + 0.5 * table["a"] * table["b"]


def test_it_finds_a_curve_a_step_and_the_one_true_pair_and_leaves_noise_nearly_flat():
    table, truth = patients(3000, seed=0)
    table["y"] = truth + np.random.default_rng(1).normal(0, 0.5, 3000)
    new, new_truth = patients(2000, seed=2)

    run = simulate("additive", table, sites=3, label="y", family="gaussian")

    assert np.sqrt(np.mean((run.model.predict(new) - new_truth) ** 2)) < 0.22
    shares = run.model.shares(new)
    assert shares["noise"].std() < 0.1 * shares["wave"].std()
    assert shares["a"].std() == pytest.approx(0.5 * 4 / 3 / 2, rel=0.1)  # half of the pair's
    assert run.report["trips"] <= 25


@pytest.mark.slow
def test_its_probabilities_are_calibrated():
    table, log_odds = patients(4000, seed=0)
    table["died"] = (log_odds + np.random.default_rng(1).logistic(size=4000) > 1).astype(int)
    new, new_log_odds = patients(40_000, seed=2)
    died = new_log_odds + np.random.default_rng(3).logistic(size=40_000) > 1

    model = simulate("additive", table, sites=3, label="died").model

    recalibration = LogisticRegression(C=np.inf).fit(model.decision_function(new)[:, None], died)
    assert recalibration.coef_[0, 0] == pytest.approx(1, abs=0.1)
    assert recalibration.intercept_[0] == pytest.approx(0, abs=0.1)


@pytest.mark.slow
def test_near_copies_of_a_column_still_settle():
    random = np.random.default_rng(0)
    size = random.lognormal(size=5000)
    table = pd.DataFrame({f"size{number}": size * random.normal(1, 0.02, 5000) for number in range(8)})
    table["y"] = np.log(size) + random.normal(0, 0.1, 5000)

    run = simulate("additive", table[:4000], sites=2, label="y", family="gaussian")

    assert run.report["convergence"]["settled"]
    assert np.std(run.model.predict(table[4000:]) - table["y"][4000:]) < 0.125


@pytest.mark.slow
def test_a_survey_s_whole_weights_do_not_make_noise_look_real():
    table, _ = patients(500, seed=0)
    random = np.random.default_rng(1)
    weighted = table.assign(y=random.normal(size=500), w=random.integers(100, 300, 500))

    model = simulate("additive", weighted, sites=2, label="y", family="gaussian", weights="w").model

    assert model.predict(table).std() < 0.25
