"""The test of proportional hazards, against the answers of hazards_answers.R."""

import json
from pathlib import Path

import numpy as np
import pytest
from kit.follow_ups import episodes, follow_ups
from kit.policies import MASKED_ON_TOTALS

from dsml_flower import simulate
from dsml_flower.strategies import Regression

ANSWERS = json.loads(Path(__file__).with_name("hazards_answers.json").read_text())
ROWS = follow_ups()
FEWER = follow_ups((200, 80, 120, 3))
SLOW = pytest.mark.slow


def fitted(rows, method=None, **settings):
    usual = {"site_column": "site", "formula": "event ~ age + sex + arm", "time": "days"}
    return simulate(method or Regression(family="cox"), rows, **usual | settings)


def assert_as_in_r(report, name, tolerance):
    """A statistic near 0 is held to the same tolerance as one of 0.2."""
    tests = report["proportional_hazards"]
    assert [test["df"] for test in tests] == ANSWERS[name]["df"] and tests[-1]["term"] == "global"
    statistics = [test["statistic"] for test in tests]
    assert statistics == pytest.approx(ANSWERS[name]["chisq"], rel=tolerance, abs=0.2 * tolerance)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("tied", {"time": "years"}),
        ("compound", {"formula": "event ~ spline(age, knots=[45, 55, 65, 75]) + sex * arm"}),
        pytest.param("strata", {"time": "months", "formula": "event ~ age + sex + strata(stage)"}, marks=SLOW),
        pytest.param("entry", {"entry": "joined"}, marks=SLOW),
        pytest.param("weights", {"weights": "weight"}, marks=SLOW),
        pytest.param("shared", {"baseline": "shared"}, marks=SLOW),
    ],
)
def test_the_statistics_are_those_of_cox_zph(name, settings):
    assert_as_in_r(fitted(ROWS, **settings, **MASKED_ON_TOTALS).report, name, 0.05)


@SLOW
def test_episodes_are_tested_as_in_r_and_the_assumption_is_stated():
    run = fitted(episodes(ROWS), formula="event ~ sex + treated", entry="begun", group="patient", **MASKED_ON_TOTALS)
    assert_as_in_r(run.report, "episodes", 0.05)
    assert "ignores clusters and sampling weights" in " ".join(str(run).split())


@SLOW
def test_strata_that_are_too_many_for_a_baseline_hazard_still_have_a_test():
    assert_as_in_r(fitted(ROWS, formula="event ~ sex + strata(age, arm)").report, "many_strata", 0.01)


def test_a_study_of_sixty_events_is_tested_as_in_r():
    assert_as_in_r(fitted(follow_ups((60, 20, 30)), masked=True).report, "small", 0.02)


def test_a_waning_effect_is_warned_of_and_drawn(tmp_path):
    run = fitted(ROWS, **MASKED_ON_TOTALS)
    assert_as_in_r(run.report, "plain", 0.02)
    (warning,) = run.report["warnings"]
    assert "'sex' changes with time" in warning and "strata()" in warning
    (effect,) = (effect for effect in run.report["effects_over_time"] if effect["term"] == "sex=M")
    first, *_, last = effect["periods"]
    assert first["estimate"] == pytest.approx(ANSWERS["running_mean"][int(first["end"]) - 1], abs=1e-4)
    assert first["low"] > effect["estimate"] > last["high"]
    run.save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert page.count("by period") == 4 and "Grambsch and Therneau" in page


def test_one_small_p_among_several_is_no_cause_for_a_warning():
    report = fitted(FEWER).report
    assert min(test["p_value"] for test in report["proportional_hazards"]) < 0.05
    assert report["warnings"] == []


@pytest.mark.parametrize(
    ("rows", "method", "reason"),
    [
        (FEWER, Regression(family="cox", C=1), "without a penalty"),
        (FEWER.assign(days=9 - 4 * FEWER.event), None, "could change with time"),
    ],
)
def test_a_fit_that_cannot_be_tested_says_why(rows, method, reason):
    report = fitted(rows, method).report
    assert "proportional_hazards" not in report and any(reason in note for note in report["notes"])


@SLOW
def test_lines_without_an_estimate_and_a_site_without_events_leave_the_rest_tested():
    rows = FEWER.assign(event=FEWER.event * (FEWER.arm != "C") * (FEWER.site != "b"), twice=2 * FEWER.age)
    report = fitted(rows, formula="event ~ age + twice + sex + arm").report
    without = fitted(rows[rows.arm != "C"]).report
    assert [test["term"] for test in report["proportional_hazards"]] == ["age", "sex", "arm", "global"]
    # The rows of arm C are in no risk set's sums, but they are in the pooled curve.
    ours, expected = ([test["statistic"] for test in each["proportional_hazards"]] for each in (report, without))
    np.testing.assert_allclose(np.sqrt(ours), np.sqrt(expected), atol=0.25)
