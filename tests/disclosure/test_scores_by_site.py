"""Leaving out one site at a time, where sums leave only masked."""

import numpy as np
import pandas as pd
import pytest
from kit.consortium import Members
from kit.policies import ON_TOTALS
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression

from dsml_flower import RunError, simulate
from dsml_flower.strategies import LandmarkSVM, OneShotSGD, Regression
from dsml_flower.study import session


def hospitals(*sizes):
    sites = {}
    for seed, (name, rows) in enumerate(zip("abcdefgh", sizes, strict=False)):
        random = np.random.default_rng(seed)
        age, treated = random.normal(60, 10, rows), np.arange(rows) % 2
        risk = (age - 60) / 10 - treated
        outcomes = {"died": 1 * (random.logistic(size=rows) < risk), "sbp": 130 + 5 * risk + random.normal(0, 8, rows)}
        sites[name] = pd.DataFrame({"age": age, "treated": treated, **outcomes})
    return sites


def validated(sites, formula="died ~ age + treated", **settings):
    family = "binomial" if formula.startswith("died") else "gaussian"
    run = simulate(Regression(family=family), sites, formula=formula, cv="sites", policy=ON_TOTALS, **settings)
    return run, {site["name"]: site for site in run.report["validation"]["sites"]}


def test_each_site_is_scored_as_in_a_loop_by_hand():
    sites, columns = hospitals(150, 120, 200), ["age", "treated"]
    (run, risks), (_, errors) = validated(sites), validated(sites, "sbp ~ age + treated")
    for name, own in sites.items():
        others = pd.concat(rows for other, rows in sites.items() if other != name)
        peer = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(others[columns], others["died"])
        predicted = peer.predict_proba(own[columns])[:, 1]
        assert risks[name]["auc"] == pytest.approx(metrics.roc_auc_score(own["died"], predicted))
        assert risks[name]["brier"] == pytest.approx(metrics.brier_score_loss(own["died"], predicted))
        predicted = LinearRegression().fit(others[columns], others["sbp"]).predict(own[columns])
        assert errors[name]["rmse"] == pytest.approx(metrics.root_mean_squared_error(own["sbp"], predicted))
    assert any("its own sums" in told for told in run.report["learnt"]["about_each_site"])


def test_a_tiny_site_stays_in_training_with_the_smallest_other():
    run, scored = validated(hospitals(150, 120, 200, 3))
    assert list(scored) == ["a", "c"] and run.report["validation"]["overall"]["rows"] == 350
    assert "Left out in turn: sites 'a', 'c'" in " ".join(run.report["notes"])
    assert [site["rows"] for site in run.report["sites"]] == [150, None, 200, None]


@pytest.mark.slow
def test_small_sites_that_are_enough_together_need_no_large_one():
    assert list(validated(hospitals(150, 120, 9, 9, 9, 9, 9))[1]) == ["a", "b"]


@pytest.mark.slow
def test_a_rare_value_keeps_its_site_in_training_and_is_hidden_among_the_rest():
    sites = hospitals(150, 120, 200, 250)
    sites["d"]["treated"] = 1 * (np.arange(250) < 2)
    sites["b"]["treated"] = 0  # so the smallest site cannot hide those two
    assert list(validated(sites)[1]) == ["c"]


@pytest.mark.slow
def test_a_patient_of_high_leverage_keeps_their_site_in_training():
    sites = hospitals(400, 300, 350, 20)
    sites["d"].loc[0, "age"] = 260
    assert list(validated(sites, "sbp ~ age + treated")[1]) == ["a", "c"]


@pytest.mark.slow
def test_it_is_refused_only_if_no_site_can_be_left_out():
    sites = hospitals(*[9] * 8)
    with pytest.raises(RunError, match="no site can be left out"):
        validated(sites, "sbp ~ age")
    assert simulate(Regression(family="gaussian"), sites, formula="sbp ~ age", cv=3, policy=ON_TOTALS).report[
        "validation"
    ]


def test_a_site_refuses_to_be_left_out_against_its_rules(monkeypatch):
    monkeypatch.setattr(session, "sites_in_turn", lambda *arguments: {"d": (3,)})
    with pytest.raises(RunError, match="would give its own sums by difference"):
        validated(hospitals(150, 120, 200, 3))


@pytest.mark.parametrize(
    ("strategy", "settings"),
    [
        pytest.param(OneShotSGD(), {}, marks=pytest.mark.slow),
        pytest.param(LandmarkSVM(), {"class_weight": "balanced"}, marks=pytest.mark.slow),
        pytest.param(Regression(site_intercepts=True), {}, marks=pytest.mark.slow),
        pytest.param(Regression(C=[0.1, 1]), {"threshold": "sensitivity=0.8"}, marks=pytest.mark.slow),
    ],
)
def test_other_methods_come_near_the_result_in_the_clear(strategy, settings):
    sites = {name: rows.drop(columns="sbp") for name, rows in hospitals(250, 200, 300).items()}
    masked, clear = (
        simulate(strategy, sites, label="died", cv="sites", policy=policy, **settings).report["validation"]["overall"]
        for policy in (ON_TOTALS, None)
    )
    assert masked["rows"] == 750 and masked["auc"] == pytest.approx(clear["auc"], abs=0.02)


@pytest.mark.slow
def test_a_consortium_asks_again_before_it_leaves_sites_out(tmp_path):
    model = ("--formula", "died ~ age + treated")
    with Members(tmp_path, hospitals(150, 120, 200, 3)) as members:
        members.approved_fit(*model)
        report = members.approved_fit(*model, "--cv", "sites")
    assert [site["name"] for site in report["validation"]["sites"]] == ["a", "c"] and report["masked"]
