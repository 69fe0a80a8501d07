"""Survival tables whose meaning is in doubt, the flags that settle it, and what the reports say of the event."""

import json

import numpy as np
import pandas as pd
import pytest
from kit.consortium import Members
from kit.hospitals import write_sites
from kit.policies import ON_TOTALS
from kit.regression import cohort, pooled, sites_of, table_of
from kit.running import command, study_on
from statsmodels.duration.survfunc import SurvfuncRight

from dsml_flower import InputError, describe, evaluate, simulate
from dsml_flower.strategies import Regression

WAYS = [{}, {"masked": True}, {"policy": ON_TOTALS}]


def trial():
    return cohort()[["site", "age", "sex", "days", "event"]]


def cox(frame, status="event", terms="age + sex", time="days", **settings):
    return simulate(Regression(family="cox"), sites_of(frame), formula=f"{status} ~ {terms}", time=time, **settings)


def curves(frame, status="event", terms="age", time="days", **settings):
    return describe(sites_of(frame), formula=f"{status} ~ {terms}", time=time, **settings)


def at_real_sites(frame, folder, status="event", time="days", policy=None, **settings):
    """Each site reads its own file, so only public text reaches the coordinator."""
    files = {path.stem: path for path in write_sites(folder, sites_of(frame))}
    settings |= {"label": None, "formula": f"{status} ~ age", "time": time}
    return study_on(files, Regression(family="cox"), policy=policy, out=folder, **settings)


def assert_fit_is_that_of(frame, run):
    reference = pooled(frame.assign(patient=0), "age + sex", "cox")
    np.testing.assert_allclose(table_of(run.report).estimate[reference.model.exog_names], reference.params, 1e-6)


def survival_at(time, times, events):
    reference = SurvfuncRight(times, events)
    return reference.surv_prob[reference.surv_times <= time][-1]


@pytest.mark.parametrize("name", ["CNSR", "OS_CNSR", "censored", "isCensored", "cens", "oscens", "alive", "event_free"])
def test_a_flag_of_censoring_is_not_taken_for_the_event(name):
    frame = trial().assign(**{name: lambda rows: 1 - rows.event}).drop(columns="event")
    for study in (cox, curves):
        with pytest.raises(InputError, match=r"Say which value is the event.*positive=0"):
            study(frame, name)


@pytest.mark.parametrize("name", ["status", "license", "recent_death", "survival_status", "census_death"])
def test_other_names_are_taken_as_they_are(name):
    report = curves(trial().rename(columns={"event": name}), name).report
    assert report["follow_up"]["event"] == ["1"]


@pytest.mark.parametrize("way", WAYS)
def test_every_output_names_the_event_and_counts_it(way, tmp_path):
    frame, events = trial(), trial().event.sum()
    flagged = frame.assign(CNSR=1 - frame.event).drop(columns="event")
    run = cox(flagged, "CNSR", positive=0, cv=3, **way)
    assert_fit_is_that_of(frame, run)
    results = {
        "fit": run,
        "describe": curves(flagged, "CNSR", positive=0, by="sex", **way),
        "evaluate": evaluate(run.model, sites_of(flagged), **way),
    }
    for name, result in results.items():
        result.save(tmp_path / name)
        told = json.loads((tmp_path / name / "report.json").read_text())["follow_up"]
        assert [told[key] for key in ("event", "censored", "patients", "events")] == [["0"], ["1"], 500, events]
        assert f"The event is 'CNSR' = 0, and 1 is censored: 500 patients, {events} events." in str(result)
        assert (
            f"= 0, and 1 is censored: 500 patients, {events} events." in (tmp_path / name / "report.html").read_text()
        )
    assert "The event was CNSR = 0, and 1 counted as censored." in (tmp_path / "fit/report.html").read_text()
    row = pd.read_csv(tmp_path / "fit/coefficients.csv").iloc[0]
    assert row[["event", "patients", "events"]].tolist() == ["CNSR=0", 500, events]
    by_group = results["describe"].table.loc["CNSR=0"][["sex=F", "sex=M"]]
    assert by_group.loc["events"].tolist() == frame.groupby("sex").event.sum().tolist()
    assert by_group.loc["followed"].tolist() == frame.groupby("sex").size().tolist()


def test_check_names_the_event_or_the_doubt(tmp_path):
    frame = trial().assign(alive=lambda rows: 1 - rows.event)
    flags = (*write_sites(tmp_path, sites_of(frame)), "--family", "cox", "--time", "days", "--formula", "alive ~ age")
    shown = command("check", *flags)
    assert shown.status == 2 and "--positive" in shown.out
    shown, events = command("check", *flags, "--positive", 0), frame.event[frame.site == "leeds"].sum()
    assert shown.status == 0 and f"'alive' = 0, and 1 is censored: 90 patients, {events} events" in shown.out


def test_a_model_is_scored_on_files_that_flag_censoring():
    frame = trial()
    model = simulate(Regression(family="cox"), sites_of(frame), label="event", time="days").model
    flagged = sites_of(frame.assign(CNSR=1 - frame.event).drop(columns="event"))
    with pytest.raises(InputError, match="flag for censoring"):
        evaluate(model, flagged, label="CNSR")
    assert evaluate(model, flagged, label="CNSR", positive=0).table.equals(evaluate(model, sites_of(frame)).table)


def test_words_for_the_status_need_positive_and_the_wrong_one_is_questioned():
    frame = trial().assign(vital=lambda rows: rows.event.map({0: "Alive", 1: "Dead"}))
    with pytest.raises(InputError, match="not coded 0/1"):
        cox(frame, "vital")
    assert_fit_is_that_of(frame, cox(frame, "vital", positive="Dead"))
    assert "time to censoring" in curves(frame, "vital", positive="Alive").report["warnings"][0]


def blanked(frame, column, rows, value=np.nan):
    return frame.assign(**{column: frame[column].mask(rows, value)})


LIVING, THIRD = trial().event == 0, trial().index % 3 == 0
LOSSES = {
    "no time for the living": (blanked(trial(), "days", LIVING), {}, "empty or 0 in nearly all censored rows"),
    "a time of 0 for them": (blanked(trial(), "days", LIVING, 0), {}, "empty or 0 in nearly all censored rows"),
    "behind a condition": (blanked(trial(), "days", LIVING), {"where": "days > 0"}, "nearly all censored rows"),
    "asked for": (blanked(trial(), "days", LIVING), {"where": "!is.na(days)"}, "nearly all censored rows"),
    "at one site": (blanked(trial(), "days", LIVING & (trial().site == "leeds")), {}, "'leeds'"),
    "for a third of them": (blanked(trial(), "days", LIVING & THIRD), {}, "far more often in the censored rows"),
    "no time for the dead": (blanked(trial(), "days", ~LIVING), {}, "nearly all rows with the event"),
    "no status for the living": (blanked(trial(), "event", LIVING), {}, 'no censored row is left.*recode="event:=0"'),
    "no age for them": (blanked(trial(), "age", LIVING), {"complete_cases": True}, "'age' is empty in nearly all"),
    "nor one to compare": (blanked(trial(), "age", LIVING), {"where": "age > 0"}, "of `where` is empty in nearly all"),
    "only the dead chosen": (trial(), {"where": "event == 1"}, "No censored row is left"),
    "controls misspelt": (trial(), {"positive": 1, "negative": 2}, "`negative` does not list"),
}


@pytest.mark.parametrize(("frame", "settings", "cause"), LOSSES.values(), ids=LOSSES)
def test_rows_are_not_left_out_for_their_status(frame, settings, cause):
    with pytest.raises(InputError, match=cause):
        cox(frame, policy=ON_TOTALS, **settings)
    with pytest.raises(InputError, match=cause):
        describe(frame, site_column="site", formula="event ~ age", time="days", **settings)


def test_the_advice_for_lost_rows_works():
    frame = trial()
    assert_fit_is_that_of(frame, cox(blanked(frame, "event", LIVING), recode=["event:=0"]))
    followed = frame[~(LIVING & THIRD)]
    assert_fit_is_that_of(followed, cox(blanked(frame, "days", LIVING & THIRD), where="!is.na(days)"))
    assert_fit_is_that_of(frame[~LIVING], cox(frame, where="event == 1", positive=1, negative=0))


def test_gaps_at_random_and_a_table_without_censoring_are_analysed():
    frame = blanked(trial(), "days", THIRD)
    assert_fit_is_that_of(frame.dropna(), cox(frame))
    told = curves(frame).report["follow_up"]
    assert (told["patients"], told["events"]) == (len(frame.dropna()), frame.dropna().event.sum())
    assert cox(trial()[~LIVING]).report["warnings"][0].startswith("No row is censored: ")
    one_site = trial()[~(LIVING & (trial().site == "leeds"))]
    assert cox(one_site, masked=True).report["warnings"][0].startswith("No row is censored at site 'leeds'")


def test_sites_too_small_to_tell_are_judged_together():
    frame = blanked(trial(), "days", LIVING)[:40].assign(site=lambda rows: [f"s{at // 5}" for at in rows.index])
    for study in (cox, curves):
        with pytest.raises(InputError, match="No censored row is left"):
            study(frame)


def episodes():
    """Half of the patients begin a treatment on the way, and have a row before it and a row after."""
    whole = trial().assign(id=lambda rows: rows.index + 1, tstart=0.0)
    split = whole[::2]
    before = split.assign(days=split.days / 2, event=0)
    return pd.concat([whole[1::2], before, split.assign(tstart=split.days / 2)]).sort_values(["id", "tstart"])


def recurrences():
    """A row for each event, and a last one that is censored."""
    whole = trial().assign(id=lambda rows: rows.index + 1, tstart=0.0)
    first = whole[whole.event == 1]
    rest = first.assign(tstart=first.days, days=first.days + 1 + first.index % 50, event=0)
    return pd.concat([whole, rest]).sort_values(["id", "tstart"])


VISITS = trial().assign(id=lambda rows: rows.index + 1).loc[np.arange(500).repeat(2)]
ENDPOINTS = VISITS.assign(PARAMCD=["OS", "PFS"] * 500, days=VISITS.days * ([1, 0.5] * 500))
EPISODES = {
    "start and stop": (episodes(), "several episodes"),
    "shuffled, with any name": (episodes().sample(frac=1, random_state=0).rename(columns={"tstart": "x"}), "episodes"),
    "no start": (episodes().drop(columns="tstart"), "look like episodes"),
    "lengths": (episodes().eval("days = days - 0.9 * tstart").drop(columns="tstart"), "look like episodes"),
    "recurrences": (recurrences().drop(columns="tstart"), "look like episodes"),
    "visits": (VISITS, "the same time and status"),
    "endpoints": (ENDPOINTS, "one for each endpoint"),
}


@pytest.mark.parametrize(("frame", "cause"), EPISODES.values(), ids=EPISODES)
def test_a_patients_episodes_are_not_taken_for_patients(frame, cause):
    for study in (cox, curves):
        for settings in ({}, {"group": "id"}, {"drop": ["id"]}):
            with pytest.raises(InputError, match=cause):
                study(frame, **settings)


def test_a_start_is_found_without_a_column_of_patients():
    with pytest.raises(InputError, match="several episodes"):
        cox(episodes().drop(columns="id").rename(columns={"tstart": "x"}))
    late = trial().assign(age_at_entry=lambda rows: rows.age, age_at_exit=lambda rows: rows.age + rows.days / 365)
    with pytest.raises(InputError, match="'age_at_entry' looks like the time at which each row entered"):
        cox(late, time="age_at_exit")
    assert_fit_is_that_of(late, cox(late))
    frame = trial().assign(start=lambda rows: rows.days * rows.age / 100)
    assert_fit_is_that_of(frame, cox(frame, numeric=["start"]))


def test_only_first_episodes_that_are_whole_are_advised():
    with pytest.raises(InputError, match="first event, add tstart == 0"):
        cox(recurrences(), group="id")
    assert_fit_is_that_of(trial(), cox(recurrences(), where="tstart == 0"))
    assert_fit_is_that_of(trial(), cox(ENDPOINTS, where="PARAMCD == 'OS'"))
    with pytest.raises(InputError) as refusal:
        cox(episodes(), group="id")
    assert "where" not in str(refusal.value)


@pytest.mark.parametrize(("way", "tolerance"), [({}, 1e-9), ({"policy": ON_TOTALS}, 0.015)])
def test_two_eyes_of_a_patient_are_analysed(way, tolerance):
    frame = cohort()
    run = cox(frame, group="patient", **way)
    assert_fit_is_that_of(frame, run)
    assert f"500 rows of 250 patients, {frame.event.sum()} events." in str(run)
    (curve,) = curves(frame, group="patient", times=[20], **way).report["survival"]
    assert curve["survival"][1] == pytest.approx(survival_at(20, frame.days, frame.event), abs=tolerance)
    assert curve["low"] == curve["high"] == []
    ungrouped = describe(frame, site_column="site", formula="event ~ age", time="days").report
    assert ungrouped["follow_up"]["patients"] is None


COMPETING = trial().assign(status=lambda rows: rows.event.mask(LIVING & THIRD, 2))


def test_a_third_status_is_named_and_then_settled():
    for study in (cox, curves):
        with pytest.raises(InputError, match=r"has 3 values.*`positive`.*`negative`"):
            study(COMPETING, "status")
        with pytest.raises(InputError, match=r"third status.*'0', '2'"):
            study(COMPETING, "status", positive=1, policy=ON_TOTALS)
    for settings in ({"positive": 1, "negative": [0, 2]}, {"recode": ["status:2=0"]}):
        run = cox(COMPETING, "status", **settings)
        assert_fit_is_that_of(trial(), run)
        assert run.report["follow_up"]["may_censor_other_events"]
        assert "overstates the risk" in curves(COMPETING, "status", **settings).report["warnings"][0]
    either = curves(COMPETING, "status", positive=[1, 2], times=[30]).report
    assert either["survival"][0]["survival"][1] == pytest.approx(survival_at(30, COMPETING.days, COMPETING.status > 0))
    assert either["warnings"] == []
    for study in (cox, curves):
        warnings = study(COMPETING, "status", positive=1, negative=0, masked=True).report["warnings"]
        assert "neither `positive` nor `negative` lists" in warnings[0]


def test_cdiscs_reasons_for_censoring_are_no_third_status():
    frame = COMPETING.assign(CNSR=COMPETING.status.map({1: 0, 0: 1, 2: 2}))
    assert_fit_is_that_of(frame, cox(frame, "CNSR", positive=0))


def test_sites_that_code_the_status_differently_show_a_third_one():
    frame = trial().assign(status=lambda rows: rows.event + (rows.site == "oslo"))
    with pytest.raises(InputError, match="third status: beside the event it holds '0', '2'"):
        cox(frame, "status", positive=1, masked=True)
    assert_fit_is_that_of(frame, cox(frame, "status", recode=["oslo:status:1=0,2=1"]))


def test_a_real_site_tells_no_rare_status_no_count_and_no_unread_column(tmp_path):
    rare = trial().assign(status=lambda rows: rows.event.mask(rows.index == 7, 77))
    with pytest.raises(InputError, match="third status at site 'bern', too rare") as refusal:
        at_real_sites(rare, tmp_path, "status", policy=ON_TOTALS, positive=1)
    assert "77" not in str(refusal.value)
    with pytest.raises(InputError, match="several episodes") as refusal:
        at_real_sites(episodes(), tmp_path)
    assert "tstart" not in str(refusal.value)
    with pytest.raises(InputError, match="nearly all censored rows") as refusal:
        at_real_sites(blanked(trial(), "days", LIVING), tmp_path)
    assert "That is" not in str(refusal.value)


@pytest.mark.slow
def test_a_consortium_names_the_third_status_and_then_the_event(tmp_path):
    flags = ("--family", "cox", "--time", "days", "--formula", "status ~ age + sex", "--positive", 1)
    with Members(tmp_path, sites_of(COMPETING)) as members:
        members.fit(*flags)
        members.approve()
        shown = members.fit(*flags)
        assert shown.status == 2 and "beside the event it holds '0', '2'" in shown.err
        if members.fit(*flags, "--negative", "0,2").status:
            members.approve()
            assert members.fit(*flags, "--negative", "0,2").status == 0
        told = members.report()["follow_up"]
    assert (told["censored"], told["patients"], told["events"]) == (["0", "2"], 500, trial().event.sum())


@pytest.mark.parametrize("blur", [lambda years, entry: (entry + years) - entry, lambda years, _: np.float32(years)])
def test_times_that_differ_by_rounding_are_one_time_in_a_curve(blur):
    exact = trial().assign(years=lambda rows: np.ceil(rows.days / 10) / 10)
    blurred = exact.assign(years=blur(exact.years, exact.age + exact.index / 7).astype(float))
    assert (blurred.years != exact.years).any()
    (curve,) = curves(blurred, time="years", times=[0.1, 0.3, 0.6]).report["survival"]
    np.testing.assert_allclose(
        curve["survival"][1:], [survival_at(t, exact.years, exact.event) for t in (0.1, 0.3, 0.6)]
    )
    assert curve["at_risk"] == [(exact.years >= time).sum() for time in curve["times"]]
