"""What has left a site stays remembered, though its study was stopped; and the usual remedies still work."""

import re
from functools import cache
from threading import Lock

import numpy as np
import pytest
from kit.policies import ON_TOTALS
from kit.running import study_on
from kit.series import OLDEST, Series, clinic, refusal

from dsml_flower import simulate
from dsml_flower.strategies import Regression
from dsml_flower.support.errors import InputError, RunError


@pytest.fixture
def series(tmp_path):
    return Series(tmp_path)


def stopped(series, rule, formula, **settings):
    with pytest.raises((RunError, InputError), match=rule) as caught:
        series.fit(formula, **settings)
    assert "single out fewer" not in str(caught.value)


def analysed(run):
    return run.report["rows_flow"]["analysed"]


def with_a_rare_ward(series):
    series.frame.loc[[30, 31], "ward"] = "isolation"
    return {"levels": {"ward": ["east", "north", "west", "isolation"]}}


def test_the_rows_of_a_stopped_study_stay(series):
    stopped(series, "max-leverage", "cd4 ~ hiv + art")
    message = refusal(series.fit, "cd4 ~ hiv + art", where="age < 97")
    assert "a new `audit` folder starts afresh" in message
    assert analysed(series.fit("cd4 ~ age + hiv")) == 360


def test_a_stopped_studys_rows_are_taken_by_the_id_that_the_refusal_gives(series):
    series.frame.loc[20, "bmi"] = np.nan
    stopped(series, "max-leverage", "cd4 ~ age + hiv + art + bmi")
    cohort = re.search(r"Cohort (\w+) gave no result", refusal(series.fit, "cd4 ~ age + art"))[1]
    assert analysed(series.fit("cd4 ~ age + art", cohort=cohort)) == 359
    with pytest.raises(InputError, match="no memory"):
        series.fit("cd4 ~ age", cohort="a" * 12)
    with pytest.raises(InputError, match="only a memory"):
        simulate(Regression(), series.frame, formula="died ~ age", site_column="site", cohort=cohort)


@pytest.mark.parametrize(
    "remedy", [{"recode": ["age:1000000=85"]}, {"missing": ["age=1000000"], "complete_cases": False}]
)
def test_the_outlying_value_that_stopped_a_study_can_be_recoded_once(series, remedy):
    series.frame.loc[OLDEST, "age"] = 1_000_000
    stopped(series, "max-leverage", "cd4 ~ age")
    assert analysed(series.fit("cd4 ~ age", **remedy)) == 360
    assert "'age'" in refusal(series.fit, "cd4 ~ age", recode=["age:1000000=84"])


def test_a_recode_after_a_stop_does_not_open_the_column_both_ways(series):
    stopped(series, "min-group-rows", "cd4 ~ age + ward", **with_a_rare_ward(series))
    series.fit("cd4 ~ age", recode=["age:97=96"])
    assert "'age'" in refusal(series.fit, "cd4 ~ age")


def test_the_values_of_a_stopped_study_stay(series):
    levels = with_a_rare_ward(series)
    stopped(series, "min-group-rows", "I(cd4 * hiv) ~ bmi + ward", **levels)
    assert "'cd4'" in refusal(series.fit, "I(cd4 * art) ~ bmi", recode=["cd4:1=2"])
    series.frame.loc[OLDEST, "bmi"] += 1
    refusal(series.fit, "age ~ bmi")


@pytest.mark.parametrize("formula", ["cd4 ~ ward", "cd4 ~ age + ward"])
def test_levels_for_which_no_sum_was_sent_can_be_declared_and_merged(series, formula):
    series.frame.loc[30:35, "ward"] = "annex"  # two patients at each site, so none names it
    series.frame.loc[40:41, "ward"] = "isolation"
    stopped(series, "levels", formula)
    merged = {"levels": {"ward": ["east", "north", "west", "annex"]}}
    assert analysed(series.fit(formula, recode=["ward:isolation=east"], **merged)) == 360
    assert "'ward'" in refusal(series.fit, formula, recode=["ward:isolation=west"], **merged)


def test_a_study_that_broke_off_behind_a_verdict_without_objection_stays_whole(tmp_path):
    """Its first sums could be read."""
    sites = {name: frame.drop(columns="site") for name, frame in clinic().groupby("site")}
    settings = {"policy": ON_TOTALS, "out": tmp_path, "label": "cd4", "family": "gaussian"}

    def lost_after_the_verdict(message, context, call_next):
        if message.metadata.group_id == "4":
            call_next(message, context)
            raise OSError("the line is down")
        return call_next(message, context)

    with pytest.raises(RunError, match=r"OSError|the line is down"):
        study_on(sites, Regression(), formula="cd4 ~ age + hiv", mods=[lost_after_the_verdict], **settings)
    assert "leverage.JudgeColumns" in (tmp_path / "a" / "audit.jsonl").read_text().splitlines()[-1]
    refusal(study_on, sites, Regression(), formula="cd4 ~ age + art", **settings)
    refusal(study_on, sites, Regression(), formula="cd4 ~ age + hiv", recode=["age:97=96"], **settings)


@pytest.mark.parametrize(("trip", "error"), [("2", "another study meanwhile"), ("4", "took this one for stopped")])
def test_a_study_does_not_go_on_past_another_that_came_between(tmp_path, trip, error):
    sites = {name: frame.drop(columns="site") for name, frame in clinic().groupby("site")}
    settings = {"policy": ON_TOTALS, "out": tmp_path, "label": "cd4", "family": "gaussian"}
    lock, between = Lock(), cache(lambda: study_on(sites, Regression(), formula="cd4 ~ age + art", **settings))

    def interrupted(message, context, call_next):
        if message.metadata.group_id == trip:
            with lock:
                between()
        return call_next(message, context)

    with pytest.raises(RunError, match=error):
        study_on(sites, Regression(), formula="cd4 ~ age + hiv", mods=[interrupted], **settings)
