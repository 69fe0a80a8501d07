"""Weighted tables and curves, against the answers of weighted_answers.R and against repeated rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kit.consortium import Members, done
from kit.follow_ups import episodes
from kit.policies import ON_TOTALS
from kit.regression import sites_of
from kit.running import command
from kit.weighted_rows import weighted_rows

from dsml_flower import InputError, describe
from dsml_flower.clients import Policy

ANSWERS = json.loads(Path(__file__).with_name("weighted_answers.json").read_text())
ROWS = weighted_rows()
SCORE = "treated ~ age + log(stage) + sex"
TIMED = {"formula": "event ~ sex", "time": "days"}
COMPETING = {"formula": "status ~ sex", "competing": 2}
slow = pytest.mark.slow


def described(rows=ROWS, **settings):
    weights = {} if "propensity" in settings else {"weights": "ipw", "by": "treated"}
    return describe(rows, site_column="site", **weights | settings)


def assert_curves_are_rs(curves, name, tolerance, of_limits):
    keys = ("incidence", "incidence_low", "incidence_high") if "incidence" in curves[0] else ("survival", "low", "high")
    assert len(curves) == 2
    for curve in curves:
        ours = pd.DataFrame({key: curve[key] for key in keys}, index=curve["times"])
        expected = pd.DataFrame(ANSWERS[name][curve["group"]]).set_index("time")
        shared = expected.index.intersection(ours.index)
        errors = np.abs(ours.loc[shared].to_numpy() - expected.loc[shared].to_numpy())
        assert len(shared) >= 0.7 * len(expected)
        assert errors[:, 0].max() < tolerance and errors.max() < of_limits


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ipw", {"policy": ON_TOTALS}),
        pytest.param("ate", {"propensity": SCORE, "policy": ON_TOTALS}, marks=slow),
        pytest.param("att", {"propensity": SCORE, "estimand": "att"}, marks=slow),
    ],
)
def test_the_table_is_that_of_the_survey_package(name, settings):
    result = described(formula="~ age + bmi + arm", **settings)
    ours = result.table.set_axis([" ".join(line) for line in result.table.index])
    expected = pd.DataFrame(ANSWERS["table"][name])
    errors = (ours.loc[expected.index, expected.columns] - expected).abs().max(axis=1, skipna=False)
    is_quartile = errors.index.str.endswith(("median", "q1", "q3"))
    assert errors[~is_quartile].max(skipna=False) < 1e-6
    assert errors[is_quartile].max(skipna=False) < (0.11 if "policy" in settings else 1e-6)
    assert list(ours.loc["all rows"][1:3]) == list(ROWS.groupby("treated").size())
    assert {line.split()[0].partition("=")[0] for line in ours.index} == {"all", "age", "bmi", "arm"}


def test_whole_weights_give_the_description_of_the_repeated_rows():
    rows = ROWS[::4]
    settings = {"formula": "event ~ age + bmi + arm", "time": "months", "times": [6, 24]}
    weighted = described(rows, weights="copies", **settings)
    repeated = described(rows.loc[rows.index.repeat(rows.copies)], weights=None, **settings)
    pd.testing.assert_frame_equal(weighted.table, repeated.table, atol=1e-10)
    assert weighted.report["log_rank"] == pytest.approx(repeated.report["log_rank"])
    for ours, expected in zip(weighted.report["survival"], repeated.report["survival"], strict=True):
        assert ours == {name: pytest.approx(values) for name, values in expected.items()}
    assert weighted.report["weighting"]["at_risk"] == "weights"


@pytest.mark.parametrize(
    ("name", "settings", "tolerance", "of_limits"),
    [
        pytest.param("tied_competing", {"time": "months", **COMPETING}, 1e-8, 1e-8, marks=slow),
        ("tied", {"time": "months"}, 1e-8, 1e-8),
        pytest.param("ate", {"propensity": SCORE}, 0.001, 0.001, marks=slow),
        pytest.param("both", {"entry": "joined", **COMPETING}, 0.001, 0.004, marks=slow),
        ("plain", {"policy": ON_TOTALS}, 0.03, 0.03),
        pytest.param("entry", {"entry": "joined", "policy": ON_TOTALS}, 0.02, 0.02, marks=slow),
        pytest.param("competing", {"policy": ON_TOTALS, **COMPETING}, 0.015, 0.035, marks=slow),
    ],
)
def test_the_curves_and_their_robust_intervals_are_survfits(name, settings, tolerance, of_limits):
    report = described(times=ANSWERS[name]["treated=0"]["time"], **TIMED | settings).report
    assert_curves_are_rs(report["survival"], name, tolerance, of_limits)


@slow
@pytest.mark.parametrize(("name", "settings"), [("tied", {"time": "months"}), ("entry", {"entry": "joined"})])
def test_the_log_rank_test_is_the_robust_score_test_of_coxph(name, settings):
    report = described(by="arm", policy=ON_TOTALS, **TIMED | settings).report
    assert report["log_rank"]["statistic"] == pytest.approx(ANSWERS["log_rank"][name], abs=1e-6)
    assert "robust" in report["log_rank_note"]


@slow
def test_neither_the_scale_of_the_weights_nor_cutting_a_follow_up_changes_a_curve():
    cut = episodes(ROWS).drop(columns="treated").join(ROWS[["treated", "ipw"]], on="patient")
    settings = TIMED | {"times": [300, 900]}
    whole = described(**settings).report
    in_parts = described(cut.assign(ipw=cut.ipw * 1e-9), entry="begun", group="patient", **settings).report
    assert in_parts["log_rank"] == pytest.approx(whole["log_rank"])
    for ours, expected in zip(in_parts["survival"], whole["survival"], strict=True):
        np.testing.assert_allclose(ours["low"], expected["low"], atol=0.001)

    changing = described(cut.assign(ipw=cut.ipw + cut.begun), entry="begun", group="patient", **settings).report
    assert "differ in weight" in changing["log_rank_note"] and changing["survival"][0]["low"] == []


@slow
def test_sites_with_rules_of_their_own_give_the_same_table_and_nearly_the_same_curves():
    rows = ROWS[ROWS.site != "d"]
    exact, own = (described(rows, times=[300, 600], policy=policy, **TIMED) for policy in (None, Policy()))
    assert own.table.loc["sex=F", "count"].tolist()[:3] == pytest.approx(exact.table.loc["sex=F", "count"].tolist()[:3])
    assert own.report["log_rank"] == pytest.approx(exact.report["log_rank"])
    for rounded, curve in zip(own.report["survival"], exact.report["survival"], strict=True):
        np.testing.assert_allclose(rounded["survival"], curve["survival"], atol=0.025)


def test_every_view_says_how_it_is_weighted_and_rows_without_a_weight_are_counted(tmp_path):
    rows = ROWS[["site", "age", "event", "days", "ipw"]][::3].reset_index(drop=True)
    rows.loc[:5, "ipw"] = np.nan
    rows.loc[6:12, "ipw"] = 0
    rows.to_csv(tmp_path / "rows.csv", index=False)
    flags = ("--site-column", "site", "--weights", "ipw", "--label", "event", "--time", "days", "--out", tmp_path)
    shown = command("describe", tmp_path / "rows.csv", *flags).out
    for text in (shown, (tmp_path / "table1.csv").read_text(), (tmp_path / "report.html").read_text()):
        assert "weighted by the sampling weights in ipw" in text
    assert "effective number" in shown and "ipw, mean" not in shown and "actual, and not weighted" in shown
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["weighting"]["kind"], report["table1"][0]["values"][0]) == ("sampling", len(rows) - 13)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"impute": 5}, "only with"),
        ({"by": "ipw"}, "cannot be both"),
        ({"formula": "~ age + ipw"}, "cannot be described"),
    ],
)
def test_what_cannot_work_is_refused_by_name(settings, words):
    with pytest.raises(InputError, match=words):
        described(**settings)


@slow
def test_a_score_chooses_the_groups_the_columns_and_the_rows():
    result = described(propensity="treated ~ spline(age, 3) + bmi + sex", estimand="ato")
    assert {name.partition("=")[0] for name, _ in result.table.index} == {"all", "age", "bmi", "sex"}
    assert result.report["table1"][0]["values"][0] == ROWS.bmi.notna().sum()
    assert result.table.smd.max() < 1e-3  # Overlap weights balance the score's terms exactly.
    assert result.report["groups"] == ["overall", "treated=0", "treated=1"]


@slow
def test_imputations_are_pooled_and_the_table_counts_the_gaps():
    rows = ROWS.assign(age=ROWS.age.where(ROWS.index % 4 > 0), treated=ROWS.treated.where(ROWS.index % 200 > 0))
    settings = {"propensity": SCORE, "label": "event", "time": "days", "times": ANSWERS["ate"]["treated=0"]["time"]}
    result = described(rows, impute=2, policy=ON_TOTALS, **settings)
    rows = rows.dropna(subset="treated")
    assert result.report["table1"][0]["values"][0] == len(rows) and result.report["weighting"]["imputations"] == 2
    assert result.table.overall["age", "missing"] == rows.age.isna().sum()
    assert result.table.smd["age", "mean"] < 0.1 and 0 < result.report["log_rank"]["p_value"] <= 1
    assert_curves_are_rs(result.report["survival"], "ate", 0.035, 0.04)


@slow
def test_the_imputation_uses_the_treatment_and_the_outcome():
    rows = ROWS[::2].assign(age=ROWS.age + 20 * ROWS.event)
    settings = {"propensity": "treated ~ age", "formula": "event ~ treated"}
    complete = described(rows, **settings)
    imputed = described(rows.assign(age=rows.age.where(rows.index % 4 > 0)), impute=5, **settings)
    ours, expected = (result.report["propensity"]["balance"][0]["before"] for result in (imputed, complete))
    assert ours["difference"] == pytest.approx(expected["difference"], abs=0.12)
    np.testing.assert_allclose(
        imputed.table.loc["event=1", "percent"], complete.table.loc["event=1", "percent"], atol=2.5
    )


@slow
def test_a_consortiums_site_is_told_of_the_weights_and_gets_the_table(tmp_path):
    rows = ROWS.loc[ROWS.site != "d", ["site", "age", "stage", "sex", "treated", "event", "days"]]
    flags = ("--propensity", SCORE, "--label", "event", "--time", "days")
    with Members(tmp_path, sites_of(rows)) as members:
        asking = ("describe", "--consortium", members.folder, "--out", tmp_path / "results", "--wait", 0, *flags)
        assert "still waiting for approval" in command(*asking).err
        assert "the weight of each level in each group" in json.dumps(members.status("a")["pending"])
        members.approve()
        done(*asking)
        report = members.report()
    (folder,) = (tmp_path / "a/studies").iterdir()
    assert json.loads((folder / "report.json").read_text())["table1"] == report["table1"]
