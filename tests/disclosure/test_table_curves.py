"""Survival curves under a policy."""

import numpy as np
import pytest
from kit.policies import ON_TOTALS
from kit.regression import cohort, cohort_without_ids, sites_of
from statsmodels.duration.survfunc import SurvfuncRight

from dsml_flower import describe
from dsml_flower.clients import Policy
from dsml_flower.disclosure.covering import Ranges
from dsml_flower.disclosure.curve_steps import WHOLE_STEPS, Stated, Times

FEW = {1, 2, 3, 4}


def curves(frame, policy=ON_TOTALS, **settings):
    return describe(sites_of(frame), formula="event ~ sex", time="days", policy=policy, **settings).report["survival"]


def kaplan_meier(rows, times):
    reference = SurvfuncRight(rows.days, rows.event)
    return np.append(1, reference.surv_prob)[np.searchsorted(reference.surv_times, times, "right")]


def coarsened(events, censored):
    rows = events.sum(axis=1) + censored.sum(axis=1)
    stated = Stated(*map(Ranges.exactly, (rows, events.sum(axis=1), 0 * rows)))
    groups = [Times(*counts, 0 * counts[0], np.array([n])) for *counts, n in zip(events, censored, rows, strict=True)]
    return WHOLE_STEPS.coarsened(groups, stated, 5)


def test_every_step_is_whole_and_every_running_count_is_near_the_truth():
    random = np.random.default_rng(0)
    for _ in range(100):
        rates = random.choice([0.3, 1, 8], (random.integers(1, 4), 1))
        events, censored = (random.poisson(rates, (len(rates), bins)) for bins in (21, 41))
        for shown, *counted in zip(coarsened(events, censored), events, censored, strict=True):
            for steps, true in zip((shown.events, shown.censored), counted, strict=True):
                assert not FEW & set(steps) and steps.min() >= 0
                assert np.abs(np.cumsum(steps) - np.cumsum(true)).max() < 5


def test_the_overall_curve_less_one_group_does_not_give_the_others_few_events():
    events = np.array([[7, 9, 8, 6, 12, 0], [6, 1, 0, 2, 8, 0]])
    censored = np.zeros((2, 11))
    large, _ = coarsened(events, censored)
    (overall,) = coarsened(events.sum(axis=0, keepdims=True), censored[:1])
    assert not np.any(np.cumsum(overall.events - large.events)[:4] % 5)


def test_two_curves_of_nearly_the_same_patients_do_not_time_a_few_of_the_others_events():
    frame = cohort_without_ids()
    everyone, complete = (curves(rows, by="sex") for rows in (frame, frame[frame.index % 20 > 0]))
    for larger, smaller in zip(everyone, complete, strict=True):
        pairs = zip(larger["events"], smaller["events"], strict=False)
        assert not FEW & {more - fewer for more, fewer in pairs if more < larger["all_events"] - 10}


@pytest.mark.parametrize("policy", [ON_TOTALS, Policy()], ids=["for the total", "own rules"])
def test_a_curve_ends_before_rounding_can_move_it_far(policy):
    frame = cohort_without_ids()
    frame["arm"] = np.select([frame.index % 20 == 0, frame.index % 4 == 1], ["tiny", "small"], "large")
    drawn = curves(frame, policy, by="arm")
    assert [curve["group"] for curve in drawn] == (["arm=large", "arm=small"] if policy is ON_TOTALS else ["arm=large"])
    for curve in drawn:
        rows = frame[frame.arm == curve["group"].removeprefix("arm=")]
        np.testing.assert_allclose(curve["survival"], kaplan_meier(rows, curve["times"]), atol=0.05)


def test_the_patients_and_events_of_the_table_are_stated_though_a_group_has_no_curve():
    frame = cohort_without_ids()
    frame["arm"] = np.where(frame.index % 20 == 0, "tiny", "large")
    result = describe(sites_of(frame), formula="event ~ sex", time="days", by="arm", policy=ON_TOTALS)
    assert f"500 patients, {frame.event.sum()} events" in str(result)
    assert any("'arm=tiny': so few are at risk" in warning for warning in result.report["warnings"])


@pytest.mark.parametrize("policy", [ON_TOTALS, Policy()], ids=["for the total", "own rules"])
def test_no_choice_of_times_shows_more_than_the_usual_curves(policy):
    frame = cohort_without_ids()
    usual = curves(frame, policy, by="sex")
    for times in ([41, 42, 43, 44], [0.5, 17.2, 90, 4000]):
        for asked, whole in zip(curves(frame, policy, by="sex", times=times), usual, strict=True):
            places = [whole["times"].index(time) for time in asked["times"]]
            assert len(places) > 1
            for figure in ("survival", "low", "high", "at_risk", "events"):
                assert asked[figure] == [whole[figure][place] for place in places]
    for curve in usual:
        events = np.diff([*curve["events"], curve["all_events"]])
        censored = -np.diff([*curve["at_risk"], 0]) - events
        assert not FEW & {*events, *censored}


def test_moving_one_patient_within_an_interval_changes_nothing():
    frame = cohort_without_ids()
    patient = frame.index[(frame.event == 1) & (frame.days == 42)][0]
    settings = {"by": "sex", "times": [41, 42, 43, 44]}
    assert curves(frame.assign(days=frame.days.mask(frame.index == patient, 44)), **settings) == curves(
        frame, **settings
    )


def test_a_group_with_few_events_does_not_cost_another_its_times():
    frame = cohort_without_ids()
    frame["arm"] = np.where(frame.index % 6 == 0, "small", "large")
    for curve, (_, rows) in zip(curves(frame, by="arm"), frame.groupby("arm"), strict=True):
        assert curve["times"] == list(range(0, 5 * len(curve["times"]), 5)) and len(curve["times"]) > 10
        np.testing.assert_allclose(curve["survival"], kaplan_meier(rows, curve["times"]), atol=0.04)


def test_a_curve_does_not_count_a_few_missing_times_or_say_their_status():
    frame = cohort_without_ids()
    for status in (0, 1):
        gaps = frame.assign(
            days=frame.days.mask(frame.index.isin(frame.index[frame.event == status][: 1 + 2 * status]))
        )
        (curve,) = curves(gaps)
        assert (curve["rows"], curve["at_risk"][0], curve["all_events"]) == (496, 496, None)


def test_a_curve_does_not_give_away_another_groups_few_events():
    frame = cohort_without_ids()
    frame.loc[frame.sex == "M", "event"] = 0
    frame.loc[frame.index[frame.sex == "M"][:3], "event"] = 1
    (women,) = curves(frame, by="sex")
    assert women["all_events"] is None and women["events"][-1] <= frame.event.sum() - 4


def test_a_large_study_has_a_grid_that_is_fine_enough_for_a_year():
    frame = cohort_without_ids((9000, 4000, 4000)).assign(days=lambda rows: rows.days * 10 - rows.index % 10)
    (curve,) = curves(frame, times=[365, 730])
    assert curve["times"] == [0, 365, 730]
    np.testing.assert_allclose(curve["survival"], kaplan_meier(frame, curve["times"]), atol=5e-4)


def test_one_missing_time_does_not_stop_a_curve_of_two_eyes():
    frame = cohort()
    frame.loc[0, "days"] = np.nan
    (curve,) = curves(frame, group="patient", times=[20, 40])
    np.testing.assert_allclose(curve["survival"], kaplan_meier(frame.dropna(), [0, 20, 40]), atol=0.02)
