"""A model with probabilities is judged by its ranking and its calibration, and its advice can be followed."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from kit.hospitals import write_sites
from kit.paths import KIT_POLICY
from kit.running import command
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss

from dsml_flower import simulate
from dsml_flower.evaluation.measures import guessing_warnings, measures
from dsml_flower.models.tally import tally
from dsml_flower.strategies import LandmarkSVM, NewtonLogistic, OneShotSGD
from dsml_flower.tables.rows.splitting import Split

POLICY_FLAGS = ("--policy", KIT_POLICY)


def cohort(rows, seed, slope=0.8, baseline=-3.0):
    """With the defaults, about 6% have the event, and hardly any risk reaches one half."""
    random = np.random.default_rng(seed)
    x, z = random.normal(size=(2, rows))
    died = baseline + slope * x + random.logistic(size=rows) > 0
    return pd.DataFrame({"x": x, "z": z, "died": died.astype(int)})


def cohorts(rows=500, **how):
    return {name: cohort(rows, seed, **how) for seed, name in enumerate("abc")}


@pytest.mark.parametrize(
    ("strategy", "settings"),
    [
        (NewtonLogistic(), {}),
        (NewtonLogistic(), {"masked": True}),
        (OneShotSGD(), {}),
        (LandmarkSVM(kernel="linear", class_weight="balanced", landmarks=8), {"probability": True}),
    ],
)
def test_a_risk_model_leads_with_auc_and_calibration(strategy, settings):
    run = simulate(strategy, cohorts(), label="died", cv=3, **settings)
    overall, shown = run.report["validation"]["overall"], str(run)
    first, second, *_ = shown.splitlines()
    assert first.startswith(f"AUC on 1,500 held-back rows: {overall['auc']:.3f} (95% CI")
    assert second.startswith(f"Calibration: observed / expected {overall['observed_over_expected']:.2f} (")
    assert f"slope {overall['calibration_slope']:.2f} (" in second
    assert not re.search("guessing|accuracy|class_weight", shown, re.IGNORECASE)
    assert first in run._page("") and first in run._repr_html_()


def test_an_unvalidated_risk_model_is_not_called_a_guess():
    for strategy in (NewtonLogistic(), OneShotSGD()):
        report = simulate(strategy, cohorts(slope=0.4), label="died").report
        assert "guessing" not in " ".join([*report["warnings"], *report["notes"]])


def test_a_risk_model_of_noise_is_warned_of():
    report = simulate(NewtonLogistic(), cohorts(slope=0), label="died", cv=3).report
    assert "hardly better than chance" in " ".join(report["warnings"])


def test_probabilities_that_rank_well_but_are_far_off_are_warned_of():
    rows = cohort(2000, 0)
    y = rows["died"].to_numpy()

    def warnings(baseline):
        risk = 1 / (1 + np.exp(-baseline - 0.8 * rows["x"].to_numpy()))
        counted = tally(y, 1 * (risk > 0.5), np.column_stack([1 - risk, risk]), probabilities=True)
        return guessing_warnings(measures([counted]), "these rows")

    assert warnings(-3) == []
    (warning,) = warnings(0)
    assert f"against {brier_score_loss(y, np.full(len(y), y.mean())):.4f}" in warning.text


def test_tuning_keeps_a_risk_model_calibrated():
    """With one column, every penalty gives the same AUC and the same accuracy."""
    run = simulate(NewtonLogistic(C=[1e-4, 1]), cohorts(), formula="died ~ x", cv=3)
    assert (run.report["tuning"]["metric"], run.report["tuning"]["chosen"]) == ("log_loss", {"C": 1})
    assert run.report["validation"]["overall"]["calibration_slope"] == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("masked", [False, True])
def test_the_brier_score_decides_whether_a_risk_model_helps_a_site(masked):
    sites = {"contrary": cohort(1500, 0, slope=-1.2), "large": cohort(6000, 1), "larger": cohort(7000, 2)}
    validation = simulate(NewtonLogistic(), sites, label="died", cv=3, masked=masked).report["validation"]
    assert validation["overall"]["measure"] == "brier"
    assert validation["overall"]["own_brier"] + validation["overall"]["brier_difference"] == pytest.approx(
        validation["overall"]["brier"]
    )
    assert validation["sites"][0]["verdict"] == "worse"


def test_the_difference_in_brier_scores_is_scikit_learns(monkeypatch):
    monkeypatch.setattr(Split, "parts", lambda split, table: np.arange(table.n_rows) % 2)
    sites = cohorts(400)
    found = simulate(NewtonLogistic(C=1, scaling="none"), sites, label="died", cv=2).report["validation"]["sites"][0]
    differences = []
    for fold in (0, 1):
        held, errors = sites["a"][fold::2], []
        for training in (pd.concat([rows[1 - fold :: 2] for rows in sites.values()]), sites["a"][1 - fold :: 2]):
            model = LogisticRegression(C=1, tol=1e-10).fit(training[["x", "z"]], training["died"])
            errors.append((model.predict_proba(held[["x", "z"]])[:, 1] - held["died"]) ** 2)
        differences += list(errors[0] - errors[1])
    margin = 1.96 * np.std(differences) / np.sqrt(len(differences))
    assert found["brier_difference"] == pytest.approx(np.mean(differences), abs=1e-5)
    assert found["brier_difference_high"] == pytest.approx(np.mean(differences) + margin, abs=1e-5)


@pytest.mark.parametrize("baseline", [0, -3])
def test_a_large_site_is_not_said_to_have_too_few_rows(baseline):
    sites = {name: cohort(rows, rows, baseline=baseline) for name, rows in (("a", 6739), ("b", 5000))}
    run = simulate(NewtonLogistic(), sites, label="died", cv=3, masked=True)
    verdicts = [site["verdict"] for site in run.report["validation"]["sites"]]
    assert verdicts == ["about the same", "about the same"]


@pytest.fixture
def cases(tmp_path, monkeypatch):
    """Three sites' files, in which the cases sort before the controls."""
    monkeypatch.chdir(tmp_path)
    sites = cohorts(200, baseline=-1.7)
    names = {1: "case", 0: "control"}
    return write_sites(tmp_path, {site: rows.assign(died=rows["died"].map(names)) for site, rows in sites.items()})


def advice_in(text, about):
    """The last flag, with its value, in the line that holds `about`."""
    line = next(line for line in text.splitlines() if about in line)
    return shlex.split(re.findall(r"--[a-z-]+ [\w=]+", line)[-1])


@pytest.mark.parametrize("strategy", ["newton", "one-shot-sgd"])
def test_the_advice_on_naming_the_cases_can_be_followed_under_a_threshold(cases, strategy):
    fit = ("fit", *cases, "--label", "died", "--strategy", strategy, "--threshold", "sensitivity=0.9", "--cv", 3)
    first = command(*fit, "--out", "first")
    assert first.out.count("because it sorts") == 1
    followed = command(*fit, *advice_in(first.out, "because it sorts"), "--out", "second")
    assert followed.status == 0 and "because it sorts" not in followed.out
    for flags in ((), ("--positive", "case")):
        scored = command("evaluate", "first", *cases, *flags, "--out", "scored")
        assert "--event" not in scored.out + scored.err
        assert "again with --positive case" in scored.out + scored.err


def test_sites_are_left_out_in_turn_under_the_kits_policy(cases):
    shown = command("fit", *cases, "--formula", "died ~ x", *POLICY_FLAGS, "--cv", "sites", "--out", "out")
    assert shown.status == 0 and "leaving out one site at a time" in shown.out and "by difference" in shown.out
