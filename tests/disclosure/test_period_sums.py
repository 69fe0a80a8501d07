"""What the test of proportional hazards may ask for and show under a policy."""

import numpy as np
import pandas as pd
import pytest
from kit.follow_ups import follow_ups
from kit.marked_patient import LONGEST_DAYS, marked_table
from kit.policies import ON_TOTALS

from dsml_flower import simulate
from dsml_flower.clients import Policy
from dsml_flower.protocol.sites import Federation
from dsml_flower.strategies import Regression


@pytest.fixture
def totals(monkeypatch):
    """The last total that the coordinator received for each kind of request."""
    received = {}
    ask = Federation.total_and_own

    def watched(self, request, weighted=False):
        answer = ask(self, request, weighted)
        received[request.wire_name] = answer[0]
        return answer

    monkeypatch.setattr(Federation, "total_and_own", watched)
    return received


def fitted(rows, **settings):
    usual = {"site_column": "site", "formula": "event ~ age + sex + arm", "time": "days", "policy": ON_TOTALS}
    return simulate(Regression(family="cox"), rows, **usual | settings).report


def with_events_of_arm_c(n_events):
    rows = follow_ups((200, 80, 120))
    rows.loc[rows.index[(rows.arm == "C") & (rows.event == 1)][n_events:], "event"] = 0
    return rows


@pytest.mark.parametrize("policy", [ON_TOTALS, pytest.param(Policy(), marks=pytest.mark.slow)], ids=["total", "own"])
def test_no_sum_over_time_leaves_for_a_term_with_a_level_of_one_event(policy, totals):
    report = fitted(with_events_of_arm_c(1), policy=policy)
    assert [test["term"] for test in report["proportional_hazards"]] == ["age", "sex", "global"]
    assert any("leaves out 'arm'" in note for note in report["notes"])
    sums = totals["trends.SumTrends"]
    arm = slice(-3, None)
    assert sums.trend_score[: arm.start].all()
    for values in (sums.trend_score, sums.cross_information, sums.trend_information, sums.period_scores.T):
        assert not values[arm].any()


@pytest.mark.slow
def test_under_a_shared_baseline_such_a_level_costs_the_whole_test():
    report = fitted(with_events_of_arm_c(1), baseline="shared")
    assert "proportional_hazards" not in report and any("were not tested" in note for note in report["notes"])


def test_events_in_strata_of_one_level_do_not_hide_its_only_other_event():
    rows = with_events_of_arm_c(1)
    alike = follow_ups((40,), seed=1).assign(arm="C", stage=4)
    report = fitted(pd.concat([rows, alike]), formula="event ~ age + arm + strata(stage)")
    assert [test["term"] for test in report["proportional_hazards"]] == ["age", "global"]


def test_each_period_holds_enough_events_of_each_level_and_no_finer_sums_leave(totals):
    rows = with_events_of_arm_c(16)
    effects = {effect["term"]: effect["periods"] for effect in fitted(rows)["effects_over_time"]}
    assert (len(effects["sex=M"]), len(effects["arm=C"])) == (4, 2)
    events = rows[rows.event == 1]
    for column, line in (("sex", "sex=M"), ("arm", "arm=C")):
        for period in effects[line]:
            within = events[(events.days > period["start"]) & (events.days <= period["end"])]
            assert within[column].value_counts().min() >= 5
    assert np.count_nonzero(totals["trends.SumTrends"].period_scores[:, -1]) == 2


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_the_last_survivors_time_is_in_no_figure(seed):
    rows = marked_table("survivor", seed)
    settings = {"formula": "died ~ cd4 + age + sex", "time": "days"}
    reports = [
        fitted(rows.assign(days=rows.days.mask(rows.marked, days)).drop(columns="marked"), **settings)
        for days in (LONGEST_DAYS, LONGEST_DAYS + 20)
    ]
    edges = [[period["end"] for period in report["effects_over_time"][0]["periods"]] for report in reports]
    assert edges[0] == edges[1] and LONGEST_DAYS not in edges[0]
    statistics = [[test["statistic"] for test in report["proportional_hazards"]] for report in reports]
    np.testing.assert_allclose(*statistics, rtol=1e-6)
