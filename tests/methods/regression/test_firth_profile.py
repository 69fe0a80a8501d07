"""Firth's intervals and tests equal those that a general optimiser finds on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
from kit.regression import sites_of, table_of
from scipy import optimize, special, stats

from dsml_flower import simulate
from dsml_flower.strategies import Regression


def penalised_loss(beta, X, y, family):
    linear = X @ beta
    if family == "binomial":
        loss = np.logaddexp(0, linear).sum() - y @ linear
        curvatures = special.expit(linear) * special.expit(-linear)
    else:
        curvatures = np.exp(np.minimum(linear, 30))
        loss = curvatures.sum() - y @ linear
    return loss - np.linalg.slogdet(X.T * curvatures @ X)[1] / 2


def profile_loss(value, column, start, *data):
    def loss(others):
        return penalised_loss(np.insert(others, column, value), *data)

    return optimize.minimize(loss, np.delete(start, column), method="BFGS", options={"gtol": 1e-6}).fun


def sparse_rows(family, seed):
    """No exposed patient has the outcome, so the plain estimate is infinite."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": random.normal(1, 1, 70), "exposed": 1 * (np.arange(70) % 7 == 0)})
    mean = np.exp(0.6 * frame.x - 1.3)
    outcome = random.poisson(mean) if family == "poisson" else 1 * (random.uniform(size=70) < mean / (1 + mean))
    return frame.assign(y=outcome * (1 - frame.exposed), site=np.repeat(["a", "b", "c"], [35, 15, 20]))


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))])
def test_the_ends_lie_on_the_profile(family, seed):
    frame = sparse_rows(family, seed)
    run = simulate(Regression(family=family, firth=True), sites_of(frame), formula="y ~ x + exposed", masked=True)
    table = table_of(run.report)
    data = np.column_stack([np.ones(70), frame.x, frame.exposed]), frame.y.to_numpy(), family
    estimates = table.estimate.to_numpy()
    least = penalised_loss(estimates, *data)
    assert run.report["intervals"] == "profile"
    for column, line in enumerate(table.itertuples()):
        assert line.ci_low < np.exp(line.estimate) < line.ci_high
        for end in (line.ci_low, line.ci_high):
            assert 2 * (profile_loss(np.log(end), column, estimates, *data) - least) == pytest.approx(3.8415, abs=1e-3)
        statistic = 2 * (profile_loss(0, column, estimates, *data) - least)
        assert line.p_value == pytest.approx(stats.chi2.sf(statistic, 1), rel=1e-3)
    exposed = table.loc["exposed"]
    assert exposed.estimate - np.log(exposed.ci_low) > 1.5 * (np.log(exposed.ci_high) - exposed.estimate)


def test_the_other_reference_class_turns_the_interval_round():
    sites = sites_of(sparse_rows("binomial", 0))
    usual = table_of(simulate(Regression(firth=True), sites, formula="y ~ exposed").report)
    turned = simulate(Regression(firth=True, reference={"y": "1"}, unadjusted=True), sites, formula="y ~ exposed")
    np.testing.assert_allclose(table_of(turned.report).ci_low, 1 / usual.ci_high, rtol=1e-4)
    assert table_of(turned.report, "unadjusted").ci_low["exposed"] == pytest.approx(1 / usual.ci_high["exposed"], 1e-4)
