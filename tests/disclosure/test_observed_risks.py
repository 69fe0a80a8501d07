"""Calibration at a time shows no event time and no few patients, whichever times are asked for."""

import json

import numpy as np
import pytest
from kit.followed_patients import followed_patients
from kit.marked_patient import LONGEST_DAYS, marked_table
from kit.policies import MASKED_ON_TOTALS

from dsml_flower import evaluate, simulate
from dsml_flower.clients import Policy
from dsml_flower.report.json_view import as_json
from dsml_flower.report.sharing import shared_with
from dsml_flower.strategies import Regression
from dsml_flower.study import calibrating

POLICIES = {"for the total": MASKED_ON_TOTALS, "own rules": {"policy": Policy()}}
SIZES = {"a": 300, "b": 200, "c": 150}


@pytest.fixture(scope="module")
def model():
    rows = followed_patients(0, {"a": 1500})
    return simulate(Regression(), rows, sites=2, formula="died ~ age", family="cox", time="days").model


@pytest.fixture
def used(monkeypatch):
    """The layout and the counts from which each study's figures over all sites are worked out."""
    seen = []
    count = calibrating._count

    def spy(requests, layout, *others):
        counts, by_site = count(requests, layout, *others)
        seen.append((layout, counts))
        return counts, by_site

    monkeypatch.setattr(calibrating, "_count", spy)
    return seen


@pytest.mark.parametrize("policy", POLICIES)
def test_neighbouring_times_rest_on_the_same_whole_steps(model, used, policy):
    rows = followed_patients(1, SIZES)
    for times in ([601], [602], [37, 1503.5]):
        evaluate(model, rows, site_column="site", times=times, **POLICIES[policy])
    *shorter, (longest_layout, longest) = used
    assert len(longest_layout.edges) > 0 and not (longest_layout.points % 10).any()
    assert longest.patients.min() >= 20
    for counts in (longest.events, longest.censored):
        assert not (counts % 5).any()
    for layout, counts in shorter:
        n_intervals = len(layout.points) - 1
        assert layout.edges.tolist() == longest_layout.edges.tolist()
        assert counts.events.tolist() == longest.events[:, :n_intervals].tolist()


@pytest.mark.parametrize("policy", POLICIES)
def test_moving_an_event_across_the_asked_time_changes_nothing(model, policy):
    rows = followed_patients(1, SIZES)
    first, second = rows.index[(rows["died"] == 1) & rows["days"].between(500, 700)][:2]
    reports = []
    for days in ([611, 619], [613, 617]):  # The mean is the same. By 612, one has had the event, or neither.
        rows.loc[[first, second], "days"] = days
        result = evaluate(model, rows, site_column="site", times=[612], **POLICIES[policy])
        reports.append(result.report["calibration_at_times"])
    assert reports[0] == reports[1] and reports[0][0]["overall"]["observed"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_the_longest_survivor_is_in_no_figure(model, seed):
    table = marked_table("survivor", seed, tiny_site=True).drop(columns="marked")
    result = evaluate(model, table, site_column="site", times=[400, 1200], **MASKED_ON_TOTALS)
    early, late = result.report["calibration_at_times"]
    assert early["overall"]["observed"] > 0 and late["overall"]["observed"] is None
    assert all(site["observed"] is None for site in late["sites"]) and not late["calibration_curve"]
    assert all(site["rows"] >= 10 for site in early["sites"])
    assert f"{LONGEST_DAYS}," not in json.dumps([early, late])


def test_a_site_of_a_consortium_gets_no_other_sites_risks(model):
    result = evaluate(model, followed_patients(1, SIZES), site_column="site", times=[600], **MASKED_ON_TOTALS)
    (shared,) = as_json(shared_with(result._contents, "b"))["calibration_at_times"]
    assert (
        [site["name"] for site in shared["sites"]] == [site["site"] for site in shared["two_stage"]["by_site"]] == ["b"]
    )
    assert shared["two_stage"]["estimate"] is None and np.isfinite(shared["overall"]["observed"])
