"""No result is given in which one patient nearly alone decides an estimate."""

import numpy as np
import pandas as pd
import pytest
from kit.consortium import Members
from kit.masking import recorded
from kit.policies import ON_TOTALS
from kit.regression import table_of

from dsml_flower import InputError, RunError, simulate
from dsml_flower.clients import Policy
from dsml_flower.protocol import ring, wire
from dsml_flower.strategies import LandmarkSVM, OneShotSGD, Regression

UNLIMITED = Policy(min_sites_in_total=3, max_leverage=1)
SITE_NAMES = {"a": "bern", "b": "leeds", "c": "oslo"}


def clinics(untreated=(0,), rows=180):
    """The first patient is the only one aged 97. Those `untreated` alone have HIV and no treatment."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"site": np.resize(["a", "b", "c"], rows), "age": random.integers(30, 80, rows)})
    frame["hiv"] = frame["art"] = 1 * (random.random(rows) < 0.4)
    frame["cd4"], frame["days"] = random.normal(700, 150, rows).round(), random.integers(1, 900, rows)
    frame["died"], frame["falls"] = 1 * (random.random(rows) < 0.4), random.poisson(2, rows)
    frame["years"] = random.uniform(1, 3, rows).round(2)
    frame.loc[0, ["age", "days"]] = 97, 800
    frame.loc[list(untreated), ["hiv", "art"]] = 1, 0
    return frame


def fit(formula, frame=None, strategy=None, policy=ON_TOTALS, **settings):
    frame = clinics() if frame is None else frame
    strategy = strategy or Regression(family="gaussian")
    return simulate(strategy, frame, site_column="site", formula=formula, policy=policy, **settings)


@pytest.mark.parametrize("policy", [ON_TOTALS, pytest.param(Policy(), marks=pytest.mark.slow)], ids=["total", "own"])
@pytest.mark.parametrize(
    ("formula", "strategy", "settings", "named"),
    [
        ("cd4 ~ age + hiv + art", None, {}, "'hiv', 'art',"),
        ("cd4 ~ hiv", None, {"against": "~ hiv + art"}, "'hiv', 'art',"),
        ("died ~ hiv + art", Regression(C=1), {}, "'hiv', 'art',"),
        ("died ~ hiv + art", Regression(family="cox"), {"time": "days"}, "'hiv', 'art',"),
        ("falls ~ hiv + art", Regression(family="poisson", site_intercepts=True), {}, "'hiv', 'art',"),
        ("died ~ hiv + art", OneShotSGD(), {}, "'hiv', 'art',"),
        ("died ~ hiv + art", OneShotSGD(merge="curvature"), {}, "'hiv', 'art',"),
        ("cd4 ~ I(1/(age - 97.01)^2)", None, {}, r"'I\(1/"),
        ("died ~ age", LandmarkSVM(), {"recode": "age:97=1e30"}, "'age'"),
        ("I(cd4/(age - 97.01)^2) ~ hiv", None, {}, r"'I\(cd4/"),
        ("I(cd4*hiv) ~ art", None, {}, r"'I\(cd4\*hiv"),
    ],
)
def test_a_model_that_one_patient_carries_is_refused(formula, strategy, settings, named, policy):
    with pytest.raises(RunError, match=rf"max-leverage = 0.9\).*of {named}") as refused:
        fit(formula, strategy=strategy, policy=policy, **settings)
    assert ("site 'a'" in str(refused.value)) == (policy is not ON_TOTALS)


def test_knots_can_set_a_patient_apart_and_fewer_knots_are_a_way_out():
    frame = clinics().assign(age=lambda rows: np.where(rows.index % 30 == 1, 79, rows.age))
    with pytest.raises(RunError, match=r"max-leverage.*'spline\(age.*fewer knots"):
        fit("cd4 ~ hiv + spline(age, knots=[40, 60, 78.9, 90, 97])", frame)
    assert fit("cd4 ~ hiv + spline(age, 2)", frame).report["coefficients"]


@pytest.mark.parametrize(
    ("role", "family", "outcome"), [("weights", "gaussian", "cd4"), ("exposure", "poisson", "falls")]
)
def test_a_weight_or_an_exposure_can_too(role, family, outcome):
    frame = clinics()
    frame.loc[[0, 4], "years"], frame.loc[[0, 4], "hiv"] = 5_000, [0, 1]  # neither is most of the column
    with pytest.raises(RunError, match=r"max-leverage.*makes of .*'years'"):
        fit(f"{outcome} ~ hiv", frame, Regression(family=family), **{role: "years"})


def test_a_patients_visits_count_together():
    frame = clinics(untreated=(0, 3, 6, 9, 12, 15))
    assert fit("cd4 ~ hiv + art", frame).report["coefficients"]
    frame["visitor"] = np.where(frame.hiv != frame.art, 0, frame.index)
    with pytest.raises(RunError, match="max-leverage"):
        fit("cd4 ~ hiv + art", frame, group="visitor")


def test_the_limit_is_that_of_the_pooled_hat_matrix():
    frame = clinics().assign(
        age=lambda rows: np.where(rows.index == 0, 400, rows.age), year=lambda rows: 2000 + rows.index % 7
    )
    X = np.column_stack([np.ones(len(frame)), frame.age, frame.year, frame.hiv, frame.age * frame.hiv])
    highest = np.square(np.linalg.qr(X)[0]).sum(axis=1).max()
    fit("cd4 ~ year + age*hiv", frame, policy=Policy(min_sites_in_total=3, max_leverage=highest + 1e-6))
    with pytest.raises(RunError, match="max-leverage"):
        fit("cd4 ~ year + age*hiv", frame, policy=Policy(min_sites_in_total=3, max_leverage=highest - 1e-6))


@pytest.mark.parametrize(
    ("formula", "settings"), [("age + hiv + art", {}), ("spline(age, 2) + hiv + art", {}), ("hiv + art", {"cv": 3})]
)
def test_patients_who_are_alone_at_their_sites_hide_among_each_other_at_no_cost_in_trips(formula, settings):
    frame = clinics(untreated=(0, 4, 8))  # one at each site, and in each fold
    judged, unlimited = (
        fit(f"cd4 ~ {formula}", frame, policy=policy, **settings).report for policy in (ON_TOTALS, UNLIMITED)
    )
    assert judged["trips"] == unlimited["trips"] and judged["coefficients"] == unlimited["coefficients"]


def test_a_fold_can_leave_a_patient_alone():
    frame = clinics(untreated=(0, 4))
    fit("cd4 ~ hiv + art", frame)
    with pytest.raises(RunError, match=r"max-leverage.*once a fold is held back"):
        fit("cd4 ~ hiv + art", frame, cv=3)


@pytest.mark.slow
def test_so_can_a_fold_within_a_fold():
    frame = clinics(untreated=(0, 4, 8))
    settings = {"frame": frame, "cv": 3}
    fit("cd4 ~ hiv + art", strategy=Regression(family="gaussian", C=1), **settings)
    with pytest.raises(RunError, match=r"max-leverage.*once a fold is held back"):
        fit("cd4 ~ hiv + art", strategy=Regression(family="gaussian", C=[1, 10]), **settings)


def test_an_objection_leaves_the_coordinator_no_sum_of_the_outcome(tmp_path):
    parts = {}

    def watch(message, context, call_next):
        reply = call_next(message, context)
        for request, part in zip(wire.unbundle(message.content), wire.unbundle(reply.content), strict=True):
            if wire.type_of(request) == "newton.FitLocally":
                parts[context.node_config["site"]] = part["arrays"]["moment"].numpy()
        return reply

    sites = {site: rows.drop(columns="site") for site, rows in clinics().groupby("site")}
    with pytest.raises(RunError, match="max-leverage"):
        recorded(sites, Regression(family="gaussian"), tmp_path, mods=[watch], label="cd4", formula="~ hiv + art")
    for some in ("a", "bc", "abc"):
        top = ring.carried(np.sum([parts[site] for site in some], axis=0, dtype=np.int64))[:, -1]
        assert np.all(np.minimum(top, ~top) > 2**9)  # beyond any number that fits


def test_a_sites_own_estimates_are_withheld():
    frame = clinics(untreated=(0, 1, 4, 7, 2, 5, 8))
    report = fit("cd4 ~ hiv + art", frame, Regression(family="gaussian", by_site=True)).report
    assert {row["site"] for row in report["by_site"] if row["withheld"]} == {"a"}


def test_if_only_the_adjustment_for_site_is_carried_the_pooled_fit_is_given():
    frame = clinics()
    frame["art"] += frame.site == "b"  # so art less hiv varies within a site for only one patient
    run = fit("cd4 ~ hiv + art", frame)
    assert table_of(run.report).estimate.equals(
        table_of(fit("cd4 ~ hiv + art", frame, policy=UNLIMITED).report).estimate
    )
    assert table_of(run.report).within_sites.isna().all()
    assert any(
        "not adjusted for site" in told and "'hiv', 'art' (max-leverage)" in told for told in run.report["warnings"]
    )
    with pytest.raises(RunError, match="max-leverage"):
        fit("cd4 ~ hiv + art", frame, Regression(family="gaussian", site_intercepts=True))


@pytest.mark.slow
def test_a_tiny_site_that_stands_out_among_many_is_not_adjusted_for():
    frame = clinics(rows=381).assign(site=lambda rows: np.where(rows.index == 0, 19, rows.index % 19).astype(str))
    frame.loc[0, "age"] = 400
    assert any("few patients (max-leverage)" in told for told in fit("cd4 ~ age", frame).report["warnings"])


@pytest.mark.parametrize("value", [0, 1.1, "high", np.nan])
def test_the_limit_is_a_share(value):
    with pytest.raises(InputError, match="max-leverage"):
        Policy(max_leverage=value)


@pytest.mark.slow
def test_an_approval_in_a_consortium_does_not_cover_it(tmp_path):
    tables = {site: rows.drop(columns="site") for site, rows in clinics().replace({"site": SITE_NAMES}).groupby("site")}
    with Members(tmp_path, tables) as members:
        model = "--family", "gaussian", "--purpose", "CD4", "--formula"
        members.approved_fit(*model, "cd4 ~ age + I(hiv + art)")
        refused = members.fit(*model, "cd4 ~ hiv + art")
        assert refused.status == 1 and "max-leverage" in refused.err and "bern" not in refused.err.splitlines()[-1]
