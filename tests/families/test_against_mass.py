"""Negative binomial and ordinal fits, against MASS's fits of the pooled rows."""

import json
import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kit.families import clinic
from kit.paths import KIT_POLICY
from kit.regression import sites_of, table_of
from scipy.stats import nbinom

from dsml_flower import simulate
from dsml_flower.strategies import Regression

ANSWERS = json.loads((Path(__file__).parent / "r_answers" / "mass.json").read_text())
FAMILIES = {"visits": "negative-binomial", "cells": "negative-binomial", "score": "ordinal"}
SLOPES = ["age", "sex=M", "arm=B", "arm=C"]
CLOSE = 1e-3  # standard errors
each_outcome = pytest.mark.parametrize("outcome", ["visits", "score"])


@cache
def report_of(outcome, se=None, site_intercepts=False, further=False, **settings):
    method = Regression(
        family=FAMILIES[outcome], se=se, site_intercepts=site_intercepts, unadjusted=further, by_site=further
    )
    rows = clinic() if "group" in settings else clinic().drop(columns="ward")
    if outcome == "visits":
        settings["exposure"] = "years"
    return simulate(method, sites_of(rows), formula=f"{outcome} ~ age + sex + arm", **settings).report


def in_r(outcome, case):
    """Return R's table, with our names for its lines."""
    answer = ANSWERS[outcome][case]
    table = pd.DataFrame({name: answer[name] for name in ("estimate", "std_error")})
    names = [re.sub(r"^(sex|arm|site)", r"\1=", name).replace("Intercept", "intercept") for name in table.index]
    return table.set_axis([f"(intercept) {name}" if "|" in name else name for name in names])


def assert_close(ours, theirs, errors_within=CLOSE):
    ours = ours.loc[theirs.index]
    assert (abs(ours.estimate - theirs.estimate) / theirs.std_error).max(skipna=False) < CLOSE
    np.testing.assert_allclose(ours.std_error.astype(float), theirs.std_error, rtol=errors_within)


def assert_same_fit(report, outcome, case):
    answer = ANSWERS[outcome][case]
    for key in answer.keys() - {"estimate", "std_error"}:
        assert report[key] == pytest.approx(answer[key], rel=CLOSE if "theta" in key else 1e-6), key


@pytest.mark.parametrize("outcome", FAMILIES)
def test_the_fit_and_its_adjustment_for_site_are_rs_under_the_kits_policy(outcome):
    report = report_of(outcome, policy=KIT_POLICY)
    assert report["masked"]
    assert_close(table_of(report), in_r(outcome, "plain"))
    assert_same_fit(report, outcome, "plain")
    assert len(table_of(report)) == len(in_r(outcome, "plain"))


@each_outcome
def test_the_adjustment_is_rs_fit_with_a_term_for_site(outcome):
    within = table_of(report_of(outcome, masked=True), "within_sites")
    assert_close(within, in_r(outcome, "sites").loc[SLOPES])


@each_outcome
def test_site_intercepts_are_rs_term_for_site(outcome):
    report = report_of(outcome, site_intercepts=True, masked=True)
    ours = table_of(report)
    theirs = in_r(outcome, "sites")
    assert_close(ours, theirs.loc[SLOPES])
    assert_same_fit(report, outcome, "sites")
    bern = ours.loc["(intercept) site=bern"]
    for site in ("leeds", "oslo", "pisa"):
        shift = ours.estimate[f"(intercept) site={site}"] - bern.estimate
        assert shift == pytest.approx(theirs.estimate[f"site={site}"], abs=1e-4)
    first = theirs.loc["(intercept) 0|1" if outcome == "score" else "(intercept)"]
    assert (abs(bern.estimate), bern.std_error) == pytest.approx((abs(first.estimate), first.std_error), rel=CLOSE)


@each_outcome
def test_sandwiches_are_rs(outcome):
    assert_close(table_of(report_of(outcome, se="robust")), in_r(outcome, "robust"))
    # R's factor for few clusters does not count theta.
    assert_close(table_of(report_of(outcome, se="robust", group="ward")), in_r(outcome, "clustered"), 2e-3)


@pytest.mark.slow
@each_outcome
def test_whole_weights_are_repeated_rows(outcome):
    report = report_of(outcome, weights="copies")
    assert_close(table_of(report), in_r(outcome, "repeated"))
    assert_same_fit(report, outcome, "repeated")


@pytest.mark.slow
@each_outcome
def test_further_models_are_rs(outcome):
    report = report_of(outcome, further=True, against=f"{outcome} ~ age")
    assert_close(table_of(report, "unadjusted"), in_r(outcome, "age").loc[["age"]])
    gain = ANSWERS[outcome]["plain"]["log_likelihood"] - ANSWERS[outcome]["age"]["log_likelihood"]
    assert (report["likelihood_ratio"]["statistic"], report["likelihood_ratio"]["df"]) == pytest.approx((2 * gain, 3))
    by_site = pd.DataFrame(report["by_site"]).set_index(["site", "term"])
    assert_close(by_site.loc["oslo"], in_r(outcome, "oslo").loc[SLOPES])


def test_counts_without_overdispersion_give_poissons_fit_as_soon():
    sites = sites_of(clinic().drop(columns="ward"))
    settings = {"formula": "doses ~ age + sex + arm", "masked": True}
    run = simulate(Regression(family="negative-binomial"), sites, **settings)
    poisson = simulate(Regression(family="poisson", se="model"), sites, **settings).report
    assert_close(table_of(run.report), table_of(poisson), errors_within=1e-5)
    assert run.report["theta"] is None and "this is Poisson's fit" in " ".join(str(run).split())
    assert run.report["log_likelihood"] == pytest.approx(poisson["log_likelihood"])
    assert run.report["warnings"] == poisson["warnings"]
    assert run.report["trips"] <= poisson["trips"]


def test_a_few_wildly_overdispersed_counts_reach_the_maximum():
    """Steps by the expected information swing about such a maximum without end, and glm.nb fails."""
    random = np.random.default_rng(5)
    rows = pd.DataFrame({"site": random.integers(3, size=60), "x": random.lognormal(size=60)})
    rows["y"] = random.poisson(100 * random.gamma(0.1, 10, 60))
    report = simulate(Regression(family="negative-binomial"), rows, site_column="site", formula="y ~ x").report

    def loss(parameters):
        intercept, slope, theta = parameters
        return -nbinom.logpmf(rows.y, theta, theta / (theta + np.exp(intercept + slope * rows.x))).sum()

    found = np.array([*table_of(report).estimate, report["theta"]])
    assert loss(found) == pytest.approx(-report["log_likelihood"])
    assert all(loss(found * (1 + move)) > loss(found) for move in 1e-3 * np.vstack([np.eye(3), -np.eye(3)]))
    assert report["trips"] <= 15
