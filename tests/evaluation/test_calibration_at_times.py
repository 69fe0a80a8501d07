import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from kit.consortium import Members, done
from kit.followed_patients import followed_patients
from kit.paths import KIT_POLICY
from kit.running import command
from statsmodels.duration.survfunc import SurvfuncRight

from dsml_flower import InputError, evaluate, simulate
from dsml_flower.clients import Policy
from dsml_flower.evaluation.clinical import Z
from dsml_flower.evaluation.meta_analysis import meta_analyse
from dsml_flower.models.model import Model
from dsml_flower.strategies import Regression

SURVFIT = json.loads(Path(__file__).with_name("survfit.json").read_text())
TIMES = [365, 1000]
UNDER_THE_KIT = {"policy": KIT_POLICY, "masked": True}
COX = {"formula": "died ~ age", "family": "cox"}
FINE_GRAY = {"formula": "status ~ age", "family": "fine-gray", "competing": [2]}
MODELS = {
    "plain": COX,
    "entry": COX | {"entry": "entry"},
    "competing": FINE_GRAY,
    "both": FINE_GRAY | {"entry": "entry"},
}

KINDS = ["both", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("plain", "entry", "competing"))]
KEYS = ("observed", "observed_over_expected", "observed_over_expected_high")


def rows_for(kind, seed):
    rows = followed_patients(seed)
    return rows.query("entry < days") if "entry" in MODELS[kind] else rows


def fit(kind="plain", **settings):
    return simulate(Regression(), rows_for(kind, 0), site_column="site", time="days", **MODELS[kind] | settings)


@cache
def model_of(kind):
    return fit(kind).model


def calibration(kind, **settings):
    result = evaluate(model_of(kind), rows_for(kind, 1), site_column="site", **{"times": TIMES} | settings)
    return result.report["calibration_at_times"]


def risks_and_errors(results, where):
    """Return the observed risk at each time, and its standard error, which the ratio's interval holds."""
    found = []
    for result in results:
        figures = {"all": result["overall"]} | {site["name"]: site for site in result["sites"]}
        risk, ratio, high = (figures[where][key] for key in KEYS)
        found.append((risk, risk * np.log(high / ratio) / Z))
    return np.transpose(found)


@pytest.mark.parametrize("kind", KINDS)
def test_without_a_policy_the_observed_risk_is_survfits(kind):
    results = calibration(kind, masked=kind == "plain")
    for where, answers in SURVFIT.items():
        risks, errors = risks_and_errors(results, where)
        assert risks == pytest.approx(answers[kind]["risk"], abs=5e-4)
        assert errors == pytest.approx(answers[kind]["error"], rel=0.01)


@pytest.mark.parametrize("kind", KINDS)
def test_under_the_kits_policy_it_is_near_and_the_sites_are_pooled(kind):
    results = calibration(kind, **UNDER_THE_KIT)
    assert risks_and_errors(results, "all")[0] == pytest.approx(SURVFIT["all"][kind]["risk"], abs=0.005)
    assert risks_and_errors(results, "a")[0] == pytest.approx(SURVFIT["a"][kind]["risk"], abs=0.01)
    late = results[1]
    assert [site["name"] for site in late["sites"]] == list("abcde") and late["two_stage"]["withheld"] == 3
    ratios, highs = np.log([[site[key] for site in late["sites"]] for key in KEYS[1:]])
    expected = meta_analyse(ratios, (highs - ratios) / Z)
    assert np.log(late["two_stage"]["prediction_high"]) == pytest.approx(expected.prediction_interval[1])
    assert sum(group["rows"] for group in late["calibration_curve"]) == late["overall"]["rows"]


def test_the_groups_are_tenths_of_the_predicted_risk():
    rows = followed_patients(1)
    model = model_of("plain")
    rows = rows.assign(risk=np.ravel(model.predict(rows, times=[1000]))).sort_values("risk")
    (result,) = calibration("plain", times=[1000])
    assert result["overall"]["expected"] == pytest.approx(rows["risk"].mean())
    ends = np.cumsum([group["rows"] for group in result["calibration_curve"]])
    assert len(ends) == 10
    for group, start, end in zip(result["calibration_curve"], [0, *ends], ends, strict=False):
        members = rows.iloc[start:end]
        curve = SurvfuncRight(members["days"], members["died"])
        assert group["observed"] == pytest.approx(1 - curve.surv_prob[curve.surv_times <= 1000][-1], abs=1e-3)
        assert group["predicted"] == pytest.approx(members["risk"].mean())


@pytest.mark.slow
def test_late_entry_leaves_a_true_model_calibrated():
    """Those who enter late have survived, and their mean risk from time 0 is well below the observed one."""
    rows = followed_patients(2, {"a": 20_000})
    rows = rows.assign(entry=1.5 * rows["entry"]).query("entry < days")
    model = simulate(Regression(), rows, sites=2, time="days", **MODELS["entry"]).model
    (result,) = evaluate(model, rows, sites=2, times=[1500]).report["calibration_at_times"]
    assert result["overall"]["observed_over_expected"] == pytest.approx(1, abs=0.01)
    assert result["overall"]["observed"] > 1.02 * np.mean(model.predict(rows, times=[1500]))


@pytest.mark.slow
@pytest.mark.parametrize("validation", [{"cv": 3}, {"cv": "sites"}, {"holdout": 0.4}])
def test_a_fit_with_times_is_calibrated_in_its_validation(validation):
    run = fit(times=TIMES, test=followed_patients(1), **validation, **UNDER_THE_KIT)
    held_back, tested = run.report["calibration_at_times"][1], run.report["test_calibration_at_times"]
    assert held_back["overall"]["observed_over_expected"] == pytest.approx(1, abs=0.15)
    assert bool(held_back["sites"]) == ("two_stage" in held_back) == (validation == {"cv": "sites"})
    assert risks_and_errors(tested, "all")[0] == pytest.approx(SURVFIT["all"]["plain"]["risk"], abs=5e-4)
    assert "Calibration at time 1,000" in str(run) and "we compared the observed risk at time 365" in run._page("")
    own_times = evaluate(run.model, followed_patients(1), site_column="site").report["calibration_at_times"]
    assert [result["time"] for result in own_times] == TIMES


def test_without_times_a_round_one_is_chosen():
    result = evaluate(model_of("plain"), followed_patients(1), site_column="site")
    assert [entry["time"] for entry in result.report["calibration_at_times"]] == [500]
    assert "Calibration at time 500, with 95% intervals" in result._page("")


def test_a_study_that_closes_for_everyone_at_once_has_a_risk_then():
    rows = followed_patients(1).query("site < 'f'")
    rows = rows.assign(died=rows["died"] * (rows["days"] <= 362), days=rows["days"].clip(upper=362))
    exact, rounded, own_rules = (
        evaluate(model_of("plain"), rows, site_column="site", times=[362, 500], **policy).report["calibration_at_times"]
        for policy in ({}, UNDER_THE_KIT, {"policy": Policy()})
    )
    for results in (rounded, own_rules):
        assert results[0]["overall"]["observed"] == pytest.approx(exact[0]["overall"]["observed"], abs=0.006)
    assert [results[1]["overall"]["observed"] for results in (exact, rounded, own_rules)] == [None] * 3


def test_what_has_no_risk_at_a_time_is_told():
    rows = followed_patients(1, {"a": 150, "b": 150})
    with pytest.raises(InputError, match="follow-up ends at"):
        evaluate(model_of("plain"), rows, site_column="site", times=[9000])
    logistic = simulate(Regression(), rows, site_column="site", formula="died ~ age").model
    with pytest.raises(InputError, match="time to an event"):
        evaluate(logistic, rows, site_column="site", times=[365])
    pairs = evaluate(model_of("plain"), rows.assign(pair=rows.index // 2), site_column="site", group="pair")
    assert "calibration_at_times" not in pairs.report and "a patient has several rows" in str(pairs)


def test_a_model_without_a_baseline_is_scored_by_its_concordance_alone():
    rows = followed_patients(1, {"a": 150, "b": 150})
    released = Model(model_of("plain")._schema, replace(model_of("plain")._predictor, hazard=None))
    report = evaluate(released, rows, site_column="site").report
    assert "calibration_at_times" not in report and report["trips"] == 2
    with pytest.raises(InputError, match="earlier release: fit it again"):
        evaluate(released, rows, site_column="site", times=[365])


@pytest.mark.slow
def test_sites_with_their_own_rules_round_their_parts_of_masked_folds():
    rows = followed_patients(0, {"a": 500, "b": 300, "c": 200})
    settings = COX | {"site_column": "site", "time": "days", "times": [1000], "cv": 3}
    exact, rounded = (
        simulate(Regression(), rows, **settings, **policy).report["calibration_at_times"][0]["overall"]
        for policy in ({}, {"policy": Policy(), "masked": True})
    )
    assert 0 < abs(rounded["observed"] - exact["observed"]) < 0.01


@pytest.mark.slow
def test_a_consortium_is_told_what_leaves_and_gives_the_same_figures(tmp_path):
    rows = followed_patients(1, {"a": 300, "b": 200, "c": 150})
    tables = {site: table[["age", "days", "died"]] for site, table in rows.groupby("site")}
    model_of("plain").save(tmp_path / "model.npz")
    with Members(tmp_path, tables) as members:
        study = ("evaluate", tmp_path / "model.npz", "--consortium", members.folder, "--wait", 0, "--times", 600)
        study += ("--out", tmp_path / "results")
        assert "waiting for approval" in command(*study).err
        assert "observed and predicted risk" in done("site", "status", tmp_path / "a")
        members.approve()
        done(*study)
        (found,) = members.report()["calibration_at_times"]
    (expected,) = evaluate(model_of("plain"), tables, times=[600], **UNDER_THE_KIT).report["calibration_at_times"]
    assert found["overall"] == pytest.approx(expected["overall"]) and found["two_stage"]["sites"] == 3
