"""Series of real studies at sites that remember them."""

import numpy as np
import pandas as pd
import pytest
from kit.consortium import Members
from kit.policies import ON_TOTALS
from kit.running import study_on
from kit.series import OLDEST, Series, clinic, refusal

from dsml_flower import simulate
from dsml_flower.clients import Policy
from dsml_flower.strategies import Regression
from dsml_flower.support.errors import RunError


@pytest.fixture(params=[ON_TOTALS, Policy()], ids=["on the total", "own rules"])
def either(request, tmp_path):
    return Series(tmp_path, request.param)


@pytest.fixture
def series(tmp_path):
    return Series(tmp_path)


def test_one_patient_fewer_is_refused_each_time_and_leaves_no_trace(either):
    first = either.describe()
    memory = (either.folder / "b" / "cohorts.sqlite").read_bytes()
    for _ in range(2):
        assert first.report["cohort_id"] in refusal(either.describe, where="age < 97")
    assert (either.folder / "b" / "cohorts.sqlite").read_bytes() == memory
    assert either.describe(cohort=first).table.equals(first.table)


def test_three_studies_are_near_though_no_two_are(either):
    studies = either.describe(), either.describe(where="age < 60")
    message = refusal(either.describe, where="age >= 60 and age < 97")
    assert all(study.report["cohort_id"] in message for study in studies)
    assert either.describe(where="age >= 60").report["rows_flow"]["analysed"] == (either.frame["age"] >= 60).sum()


def test_a_refusal_on_the_total_points_to_no_site(series):
    series.describe()
    assert refusal(series.describe, where="age < 97").startswith("At each of the sites 'a', 'b', 'c':")


def test_five_patients_are_enough_wherever_they_are(series):
    ages = series.frame["age"].nlargest(5).tolist()
    series.describe()
    refusal(series.describe, where=f"age < {ages[3]}")
    assert series.describe(where=f"age < {ages[4]}").report["rows_flow"]["analysed"] == 355


def test_a_missing_value_makes_two_models_near(series):
    series.frame.loc[20, "bmi"] = np.nan
    series.fit("cd4 ~ age + hiv")
    assert "complete_cases=False" in refusal(series.fit, "cd4 ~ age + hiv + bmi")
    assert series.fit("cd4 ~ age + hiv + bmi", complete_cases=False).report["rows_flow"]["analysed"] == 360


@pytest.mark.parametrize("tiny_site_first", [False, True])
def test_a_further_site_of_one_patient(series, tiny_site_first):
    frames = [series.frame, pd.concat([series.frame, clinic(8, seed=1).head(1).assign(site="d")])]
    first, second = reversed(frames) if tiny_site_first else frames
    series.describe(first)
    refusal(series.describe, second)


@pytest.mark.slow
def test_lists_of_sites_that_no_site_is_on_all_of(series):
    frame = pd.concat([series.frame, clinic(8, seed=1).head(1).assign(site="d")])
    for absent in "abc":
        series.describe(frame[frame["site"] != absent])
    refusal(series.describe, frame[frame["site"] != "d"])  # the first three, less twice this, are thrice site d


def test_a_new_export_is_judged_like_any_other_change(series):
    series.describe()
    one_more, thirty_more = clinic(8, seed=1).head(1).assign(site="a"), clinic(38, seed=2).tail(30).assign(site="b")
    refusal(series.describe, pd.concat([one_more, series.frame]).sample(frac=1, random_state=0))
    report = series.describe(pd.concat([one_more, series.frame, thirty_more])).report
    assert report["rows_flow"]["analysed"] == 391


@pytest.mark.parametrize(
    ("first", "second"),
    [("cd4 ~ hiv", "cd4 ~ art"), ("cd4 ~ age + hiv", "cd4 ~ age + art"), ("I(cd4 * hiv) ~ sex", "I(cd4 * art) ~ sex")],
)
def test_two_models_of_the_same_rows(series, first, second):
    series.fit(first)
    refusal(series.fit, second)


def test_groups_and_values_that_differ_for_one_patient(either):
    either.describe(formula="~ cd4 + age", by="hiv")
    assert "'art'" in refusal(either.describe, by="art")
    assert "'age'" in refusal(either.describe, formula="~ age", recode=["age:97=96"])
    assert "'age'" in refusal(either.describe, formula="~ age", missing=["age=97"])


@pytest.mark.slow
def test_a_wide_difference_may_hold_one_value_or_one_of_a_group(series):
    oldest = series.frame["age"].nlargest(20)
    series.frame.loc[oldest.index[1:], ["bmi", "hiv"]] = np.nan, 0
    series.describe(formula="~ bmi + cd4", by="hiv")
    younger = f"age < {oldest.min()}"
    assert "'bmi'" in refusal(series.describe, formula="~ bmi", where=younger)
    assert "'hiv'" in refusal(series.fit, "cd4 ~ hiv", where=younger)
    assert "'hiv'" in refusal(series.fit, "cd4 ~ age + hiv", where=younger)
    assert series.fit("cd4 ~ age + sex", where=younger).report["rows_flow"]["analysed"] == 340


@pytest.mark.slow
def test_a_group_that_was_withheld_cannot_be_asked_for_alone(series):
    series.frame.loc[OLDEST, "ward"] = "isolation"
    for _ in range(2):
        series.describe(by="ward")
    refusal(series.describe, where="ward != 'isolation'")


def test_visits_count_as_their_patient(tmp_path):
    frame = clinic(720).assign(patient=np.arange(720) // 12, visit=np.arange(720) % 12)
    frame = frame.assign(site=np.resize(["a", "b", "c"], 60)[frame["patient"]], dose=frame["patient"] * 1.5)
    series = Series(tmp_path, frame=frame)
    series.describe(group="patient")
    refusal(series.describe, group="patient", where="dose > 5")  # the 48 visits of four patients
    refusal(series.describe, group="patient", where="age < 97")  # one visit
    report = series.describe(group="patient", where="dose > 7 or visit > 0").report  # one visit each of five
    assert report["rows_flow"]["analysed"] == 715


@pytest.mark.slow
@pytest.mark.parametrize("clear_first", [False, True])
def test_a_series_may_mix_masked_and_clear_studies(series, clear_first):
    first, second = (Policy(), ON_TOTALS) if clear_first else (ON_TOTALS, Policy())
    series.describe(policy=first)
    series.describe(policy=second, where="age < 60")
    refusal(series.describe, policy=second, where="age >= 60 and age < 97")


@pytest.mark.slow
def test_a_site_keeps_its_own_figures_back_if_its_rows_are_near(series):
    """In the total, the patients whom the other sites leave out hide the one that site a does."""
    series.frame["kept"] = np.where(series.frame["site"] == "a", series.frame.index != 0, series.frame["age"] < 70) * 1

    def sites_with_estimates(**settings):
        report = series.fit("cd4 ~ bmi", Regression(by_site=True), **settings).report
        return {line["site"] for line in report["by_site"] if line["estimate"] is not None}

    assert sites_with_estimates() == {"a", "b", "c"}
    assert "a" not in sites_with_estimates(where="kept == 1")


def test_an_ordinary_paper_passes(either):
    either.frame.loc[100:140, "bmi"] = np.nan
    model = {"formula": "died ~ age + sex + ward + bmi", "family": "binomial"}
    table = either.describe(formula="~ age + bmi + ward", by="sex")
    runs = [either.fit(**model, **more) for more in ({}, {"where": "age >= 55"}, {"cv": 3}, {})]
    assert runs[0].report["coefficients"] == runs[-1].report["coefficients"]
    assert len({study.report["cohort_id"] for study in (table, *runs)}) == 5


@pytest.mark.parametrize("skew", [{}, {"skew": 50, "skew_by": "sex"}])
def test_a_file_that_is_split_at_random_keeps_each_patient_at_one_site(tmp_path, skew):
    frame = clinic().drop(columns="site")
    frame.loc[20, "bmi"] = np.nan
    settings = {"sites": 3, "policy": ON_TOTALS, "audit": tmp_path, "family": "gaussian", **skew}
    first = simulate(Regression(), frame, formula="cd4 ~ sex", **settings)
    refusal(simulate, Regression(), frame, formula="cd4 ~ sex", where="age < 97", **settings)
    refusal(simulate, Regression(), frame, formula="age ~ sex + bmi", **settings)
    again = simulate(Regression(), frame, formula="age ~ sex", cohort=first, **settings)
    assert [site["rows"] for site in again.report["sites"]] == [site["rows"] for site in first.report["sites"]]


def test_a_group_that_was_shown_with_a_few_others_is_near_itself(tmp_path):
    frame = clinic()
    frame.loc[OLDEST, "sex"] = None
    series = Series(tmp_path, frame=frame)
    assert "sex=f or (missing)" in series.describe(by="sex").report["groups"]
    refusal(series.describe, where="sex == 'f'")
    assert series.describe(where="sex == 'm'").report["rows_flow"]["analysed"] == (frame["sex"] == "m").sum()


def test_a_group_that_covered_for_a_rare_one_is_near_the_others(either):
    either.frame.loc[OLDEST, "ward"] = "isolation"
    report = either.describe(by="ward").report
    means = next(line["values"] for line in report["table1"] if line["statistic"] == "mean")
    withheld = [group for group, mean in zip(report["groups"], means, strict=True) if mean is None]
    cover = next(ward for ward in ("east", "north", "west") if f"ward={ward}" in withheld)
    refusal(either.describe, where=f"ward == '{cover}'")


@pytest.mark.parametrize("hiv", [0, 1])
@pytest.mark.parametrize("formula", ["cd4 ~ hiv", "cd4 ~ hiv + age"])
def test_a_level_is_near_a_model_that_imputes_one_gap_in_it(formula, hiv, tmp_path):
    frame = clinic().astype({"hiv": float})
    frame.loc[OLDEST, "hiv"] = np.nan
    model_first, level_first = Series(tmp_path / "one", frame=frame), Series(tmp_path / "other", frame=frame)
    for _ in range(2):
        model_first.fit(formula, complete_cases=False)
    refusal(model_first.describe, where=f"hiv == {hiv}")
    level_first.describe(where=f"hiv == {hiv}")
    refusal(level_first.fit, formula, complete_cases=False)


def test_a_groups_values_may_not_differ_by_one_though_its_patients_differ_by_many(either):
    frame = either.frame
    unmeasured = frame.index[(frame["sex"] == "f") & (frame["ward"] == "west")]
    frame.loc[unmeasured[1:], "cd4"] = np.nan
    either.describe(by="sex")
    assert "values of 'cd4'" in refusal(either.describe, by="sex", where="ward != 'west'")
    either.describe(by="sex", where="ward != 'east'")


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0)])
def test_three_studies_may_not_leave_one_value_among_many_patients(order, either):
    frame = either.frame
    between = frame.index[(frame["age"] >= 55) & (frame["age"] <= 65)]
    frame.loc[between[1:], "cd4"] = np.nan
    first, second, third = ([None, "age > 65", "age < 55"][place] for place in order)
    either.describe(where=first)
    either.describe(where=second)
    assert "values of 'cd4'" in refusal(either.describe, where=third)
    either.describe(formula="~ bmi", where=third)


def test_a_mean_that_was_withheld_is_not_taken_for_known(series):
    frame = series.frame
    frame.loc[frame.index[frame["sex"] == "m"][1:], "cd4"] = np.nan
    series.describe(by="sex")
    refusal(series.describe, where="sex == 'f'")


@pytest.mark.parametrize("part", ["weights", "outcome"])
def test_a_models_weights_and_outcome_are_compared_under_any_name(part, series):
    frame = series.frame
    frame["trimmed"] = frame["bmi"].clip(upper=frame["bmi"].nlargest(2).min())
    for column in ("bmi", "trimmed"):
        formula, settings = ("cd4 ~ sex", {"weights": column}) if part == "weights" else (f"{column} ~ sex", {})
        if column == "bmi":
            series.fit(formula, **settings)
        else:
            assert f"values of the model's {part}" in refusal(series.fit, formula, **settings)


def test_a_crude_hazard_ratio_shows_no_mean_of_its_level(series):
    frame = series.frame
    frame["days"] = np.random.default_rng(1).integers(1, 900, len(frame))
    gaps = [*frame.index[frame["sex"] == "f"][:2], *frame.index[frame["sex"] == "m"][:12]]
    frame.loc[gaps, "bmi"] = np.nan
    series.describe(by="sex")
    run = series.fit("died ~ sex + bmi", Regression(unadjusted=True), family="cox", time="days")
    assert run.report["rows_flow"]["analysed"] == len(frame) - len(gaps)


def test_the_advice_leads_from_table_1_to_a_model_with_one_gap_in_a_category(series):
    series.frame.loc[20, "ward"] = None
    series.describe(formula="~ age + ward", by="died")
    assert "complete_cases=False" in refusal(series.fit, "died ~ age + ward", family="binomial")
    with pytest.raises(RunError, match="ward:=LEVEL"):
        series.fit("died ~ age + ward", family="binomial", complete_cases=False)
    run = series.fit("died ~ age + ward", family="binomial", complete_cases=False, recode=["ward:=east"])
    assert run.report["rows_flow"]["analysed"] == len(series.frame)


def test_the_advice_names_no_setting_that_the_study_has(series):
    first = series.fit("cd4 ~ age")
    assert "cohort=" in refusal(series.fit, "cd4 ~ age", where="age < 97").split("In a rehearsal")[0]
    message = refusal(series.fit, "cd4 ~ age", where="age < 97", cohort=first, complete_cases=False)
    advice = message.split("What may help")[-1].split("To go on")[-1].split("In a rehearsal")[0]
    assert "cohort" not in advice and "complete_cases" not in advice


def test_the_memory_costs_no_trip(series):
    forgetful = simulate(
        Regression(), series.frame, formula="cd4 ~ age", family="gaussian", site_column="site", policy=ON_TOTALS
    ).report
    assert "cohort_id" not in forgetful
    assert series.fit("cd4 ~ age").report["trips"] == forgetful["trips"]


def test_sites_of_ones_own_app_remember_too(tmp_path):
    sites = {name: frame.drop(columns="site") for name, frame in clinic().groupby("site")}
    settings = {"policy": ON_TOTALS, "out": tmp_path, "label": "cd4", "family": "gaussian", "formula": "cd4 ~ sex"}
    study_on(sites, Regression(), **settings)
    refusal(study_on, sites, Regression(), where="age < 97", **settings)


@pytest.mark.slow
def test_a_rehearsal_on_ray_remembers(series):
    series.fit("cd4 ~ sex", engine="ray")
    refusal(series.fit, "cd4 ~ sex", where="age < 97")
    refusal(series.fit, "cd4 ~ sex", where="age < 97", engine="ray")


@pytest.mark.slow
def test_in_a_consortium_a_stopped_model_is_mended_and_a_near_one_waits(tmp_path):
    frame = clinic()
    frame.loc[20, "bmi"] = np.nan
    tables = {name: rows.drop(columns="site") for name, rows in frame.groupby("site")}
    with Members(tmp_path, tables) as members:
        model = "--family", "gaussian", "--formula"
        members.fit(*model, "cd4 ~ age + hiv + art + bmi")
        members.approve()
        assert "max-leverage" in members.fit(*model, "cd4 ~ age + hiv + art + bmi").err
        assert members.fit(*model, "cd4 ~ age + hiv + bmi").status == 0
        assert "waiting for approval" in members.fit(*model, "cd4 ~ age + hiv").err
        members.approve()
        assert members.fit(*model, "cd4 ~ age + hiv").status == 0
        assert members.fit(*model, "cd4 ~ age").status == 0  # the same rows, and no further column
