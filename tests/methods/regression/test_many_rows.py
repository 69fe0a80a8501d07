"""The ways that only large tables take, at sizes where an independent fit is still quick."""

import numpy as np
import pandas as pd
import pytest
from kit.policies import ON_TOTALS
from kit.regression import assert_same, cohort, fit, pooled
from kit.running import audit_lines
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from dsml_flower import RunError, simulate
from dsml_flower.families.likelihoods import risk_sets
from dsml_flower.methods.regression import newton, own_fit, problem
from dsml_flower.models import matrix
from dsml_flower.strategies import NewtonLogistic, Regression


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(matrix, "_WORTH_COMPILING", 0)
    monkeypatch.setattr(matrix, "_MAX_BLOCK_ROWS", 700)
    monkeypatch.setattr(own_fit, "_MIN_SAMPLE", 0)
    monkeypatch.setattr(problem, "_WORTH_SPARING", 0)
    monkeypatch.setattr(problem, "_ROWS_FOR_A_PARAMETER", 0)


@pytest.mark.parametrize("how", [{}, {"policy": ON_TOTALS, "se": "robust"}], ids=["plain", "masked and robust"])
@pytest.mark.parametrize("family", ["binomial", "gaussian", "poisson", "cox"])
def test_codes_samples_and_spared_hessians_give_the_pooled_fit(as_if_large, family, how):
    frame, terms = cohort((1_500, 200, 1_100)), "age + sex + arm + log(crp) + sex:bmi"
    assert_same(fit(frame, terms, family, **how).report, pooled(frame, terms, family, how.get("se")))


@pytest.mark.parametrize(("unit", "collinear"), [(1, []), (1e-25, []), (1, ["sum"])])
def test_a_start_of_32_bits_hides_no_collinear_column_and_costs_no_digit(as_if_large, unit, collinear):
    frame = cohort((1_500, 200, 1_100)).assign(
        years=lambda rows: rows.years * unit, sum=lambda rows: rows.age + rows.bmi
    )
    report = fit(frame, " + ".join(["age", "bmi", "years", *collinear])).report
    assert report["collinear"] == collinear
    assert_same(report, pooled(frame.assign(years=frame.years / unit), "age + bmi + years"), ["age", "bmi"])


@pytest.mark.parametrize("odd", ["a rare level", "a far value"])
@pytest.mark.parametrize("family", ["binomial", "poisson", "cox"])
def test_what_a_sites_sample_misses_costs_no_trips(family, odd, monkeypatch):
    random, rows = np.random.default_rng(2), 100_000
    frame = pd.DataFrame({"x": random.normal(size=rows), "arm": random.choice(list("abc"), rows)})
    if odd == "a rare level":
        frame.loc[1:19:2, "arm"] = "rare"
    risk = 0.3 * frame["x"] + 2 * (frame["arm"] == "rare")
    frame.loc[1, "x"] += 999 * (odd == "a far value")
    frame["y"] = random.poisson(np.exp(risk)) if family == "poisson" else 1 * (random.logistic(size=rows) < risk - 1)
    frame["time"], sites = random.exponential(np.exp(-risk)), (slice(80_000), slice(80_000, None))
    how = {"formula": "y ~ x + arm", "family": family, **({"time": "time"} if family == "cox" else {})}
    sampled = simulate(Regression(), [frame[own] for own in sites], **how).report
    monkeypatch.setattr(own_fit, "_MIN_SAMPLE", rows)
    whole = simulate(Regression(), [frame[own] for own in sites], **how).report
    assert sampled["trips"] <= whole["trips"] + 1
    assert sampled["log_likelihood"] == pytest.approx(whole["log_likelihood"], abs=1e-6)


def test_a_heavy_row_in_a_sites_sample_counts_once_towards_the_limit(as_if_large, monkeypatch):
    monkeypatch.setattr(risk_sets, "MAX_EVENTS", 5_000)
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=2_000), "time": random.exponential(size=2_000), "copies": 1})
    frame["y"], frame.loc[0, "copies"] = 1 * (frame.index % 3 < 2), 2_000
    how = {"formula": "y ~ x", "family": "cox", "time": "time"}
    weighted = simulate(Regression(), [frame[:1_500], frame[1_500:]], weights="copies", **how).report
    repeated = simulate(Regression(), [frame.loc[frame.index.repeat(frame["copies"])][:-500], frame[1_500:]], **how)
    assert weighted["log_likelihood"] == pytest.approx(repeated.report["log_likelihood"])


def test_a_transport_files_zeros_are_found_far_down_a_measurement():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"chol": random.normal(200, 30, 12_000), "y": random.integers(2, size=12_000)})
    frame.loc[11_000:, "chol"] = 16.0**-65
    report = simulate(Regression(), [frame[:6_000], frame[6_000:]], formula="y ~ chol", missing="chol=0").report
    assert report["rows_flow"]["incomplete"] == 1_000


def test_site_intercepts_of_many_rows_are_the_pooled_fits(as_if_large):
    frame = cohort((1_500, 200, 1_100))
    report = fit(frame, "age + arm", site_intercepts=True).report
    found = {row["term"]: row["std_error"] for row in report["coefficients"]}
    assert found["arm=B"] == pytest.approx(pooled(frame, "age + arm + site").bse["arm=B"], rel=1e-6)


def test_a_wide_fit_is_scikit_learns():
    X, y = make_classification(400, 110, n_informative=20, n_classes=4, random_state=0)
    model = simulate(NewtonLogistic(C=0.3), (X, y), sites=3, scaling="none").model
    peer = LogisticRegression(C=0.3, solver="newton-cholesky", tol=1e-12).fit(X, y)
    assert model.coef_ == pytest.approx(peer.coef_, abs=1e-6)


@pytest.mark.parametrize("C", [None, 1])
def test_wide_blocks_and_factored_steps_give_the_same_errors(C, monkeypatch):
    X, y = make_classification(1_500, 8, n_informative=5, n_redundant=0, n_classes=4, flip_y=0.2, random_state=0)
    plain = simulate(NewtonLogistic(C=C), (X, y), sites=2).report["coefficients"]
    monkeypatch.setattr(matrix, "_WIDE_BLOCK", 0)
    monkeypatch.setattr(matrix, "_MAX_BLOCK_ROWS", 300)
    monkeypatch.setattr(newton, "_WIDE", 0)
    wide = simulate(NewtonLogistic(C=C), (X, y), sites=2).report["coefficients"]
    for name in ("estimate", "std_error"):
        assert [one[name] for one in wide] == pytest.approx([one[name] for one in plain], abs=1e-8)


def test_plain_separation_stops_the_fit_at_once(tmp_path):
    X = np.random.default_rng(0).normal(size=(600, 5))
    with pytest.raises(RunError, match="separate the classes"):
        simulate(NewtonLogistic(), (X + np.sign(X), X[:, 0] > 0), sites=2, audit=tmp_path)
    assert len(audit_lines(tmp_path / "site-1")) <= 6
