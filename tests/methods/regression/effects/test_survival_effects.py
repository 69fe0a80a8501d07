"""A survival model's standardised risks, against those of R's coxph and survfit on the pooled rows."""

import json
from pathlib import Path

import numpy as np
import pytest
from kit.effects import effects_of, trial
from kit.policies import MASKED_ON_TOTALS
from kit.regression import sites_of
from scipy.special import logit

from dsml_flower import InputError, simulate
from dsml_flower.strategies import Regression

ANSWERS = json.loads(Path(__file__).with_name("survival_answers.json").read_text())
TIMES = [20, 60]
SHARED = {"baseline": "shared", "se": "robust"}
CASES = {
    "by site": {},
    "shared": SHARED,
    # A policy's steps of five patients in each stratum are too coarse here: they cost 1.4 points.
    "strata and clusters": {"baseline": "shared", "group": "patient", "more": "+ strata(sex)", "policy": None},
    "sampled": {"baseline": "shared", "weights": "sampled"},
    "late entry": SHARED | {"entry": "entered"},
    "fine-gray": {"family": "fine-gray", "label": "status", "competing": [2], "se": "robust"},
    "sites and strata": {"group": "patient", "more": "+ strata(sex)", "policy": None},
    "sites and weights": {"weights": "sampled"},
    "sites and entry": {"entry": "entered", "se": "robust"},
}
WIDTH = 2 * 1.959964  # of an interval, in standard errors


def fit(rows, family="cox", label="event", se=None, more="", **settings):
    if "group" not in settings:
        rows = rows.drop(columns="patient")
    settings = {"time": "days", "effect": "smokes", "times": TIMES} | settings
    return simulate(
        Regression(family=family, se=se), sites_of(rows), formula=f"{label} ~ age * smokes {more}", **settings
    )


@pytest.mark.parametrize("name", ["by site", *(pytest.param(name, marks=pytest.mark.slow) for name in list(CASES)[1:])])
def test_risks_are_within_a_point_of_the_pooled_ones_and_have_their_errors(name):
    run = fit(trial(), **MASKED_ON_TOTALS | CASES[name])
    answer = ANSWERS[name]
    means = effects_of(run)
    assert list(means.time) == [20, 20, 60, 60]
    errors = (logit(means.ci_high) - logit(means.ci_low)) / WIDTH * means.estimate * (1 - means.estimate)
    differences = effects_of(run, "difference")
    np.testing.assert_allclose(means.estimate, answer["mean"], atol=0.01)
    np.testing.assert_allclose(errors, answer["mean_error"], rtol=0.02)
    np.testing.assert_allclose(
        (differences.ci_high - differences.ci_low) / WIDTH, answer["difference_error"], rtol=0.02
    )


def test_shared_risks_are_the_means_of_the_models_own_and_a_time_past_the_follow_up_has_none():
    rows = trial()
    run = fit(rows, times=[30, 5000], scaling="none", baseline="shared")
    predicted = [np.mean(run.model.predict(rows.assign(smokes=level), times=30)) for level in (0, 1)]
    np.testing.assert_allclose(effects_of(run, time=30).estimate, predicted)
    assert effects_of(run, time=5000).estimate.isna().all()
    assert any("no risk at 5,000" in warning for warning in run.report["warnings"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"times": []}, "Name them with `times`"),
        ({"label": "status", "competing": [2]}, "fine-gray"),
        ({"entry": "entered", "group": "patient"}, "start-stop rows"),
    ],
)
def test_a_model_that_gives_no_risk_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        fit(trial(), **settings)
