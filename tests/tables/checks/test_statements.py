"""What is said of a model, and of the rows that it is applied to."""

import json

import numpy as np
import pandas as pd
import pytest
from kit.hospitals import write_sites
from kit.policies import ON_TOTALS
from kit.running import command
from kit.values import cohort, cohorts, fit, warned
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from dsml_flower import FederatedClassifier, InputError, simulate
from dsml_flower.clients import Policy
from dsml_flower.flower_adapters.stock_dsvm import MeasuredDSVM
from dsml_flower.methods.regression.report import charts
from dsml_flower.strategies import DSVM, CascadeSVM, NewtonLogistic, OneShotSGD

NEW = cohort(7)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    fit(cohorts()).save(folder := tmp_path_factory.mktemp("fitted"))
    return folder / "model.npz"


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"creat": NEW["creat"] * 88.4}, "'creat' is unlike the training data"),
        ({"age": NEW["age"] / 7.5}, "'age' is unlike the training data"),
        ({"age": np.nan}, "'age' is wholly missing"),
        ({"age": [1e100, *NEW["age"][1:]]}, "1e+100 on line 2"),
        ({"sex": NEW["sex"] + 1}, "'sex' is coded unlike"),
    ],
)
def test_predict_compares_its_file_with_the_training_rows(change, told, saved, tmp_path):
    (file,) = write_sites(tmp_path, {"new": NEW.assign(**change)})
    shown = command("predict", saved, file)
    assert shown.status == 0 and told in shown.err and len(shown.out.splitlines()) == 151
    assert command("predict", saved, file, "--strict").status == 2
    assert told.split(" on ")[-1].replace("line 2", "wild") in warned(fit(cohorts(), test=file))


def test_like_rows_get_no_warning_but_imputation_is_said(saved, tmp_path):
    (file,) = write_sites(tmp_path, {"new": NEW.assign(age=NEW["age"].mask(NEW.index < 3))})
    shown = command("predict", saved, file, "--strict")
    assert shown.status == 0 and "3 of 'age' as the training mean" in shown.err
    assert fit(cohorts(), test=file, complete_cases=True).report["test"]["rows"] == 147


def test_a_model_that_guesses_says_so():
    sites = cohorts(shift=-3)
    run, events = fit(sites, MeasuredDSVM(), cv=2), pd.concat(sites)["event"].mean()
    overall = run.report["validation"]["overall"]
    assert overall["baseline_accuracy"] == pytest.approx(1 - events) and overall["measure"] == "balanced_accuracy"
    assert "no better than always guessing" in warned(run) and "Balanced accuracy on 300" in str(run)
    assert "no better than always guessing" in warned(fit(sites, MeasuredDSVM()))
    assert warned(fit(cohorts(rows=400), cv=2)) == ""


def test_sites_of_one_class_each_get_the_warning_about_skew():
    rows = cohort(1, 300)
    assert "Regression()" in warned(fit(dict(list(rows.groupby(rows["event"].map(str)))), OneShotSGD()))


def test_the_auc_within_sites_earns_nothing_for_knowing_the_site():
    random = np.random.default_rng(0)
    sites = {s: cohort(at, 300).assign(event=1 * (random.random(300) < 0.15 + 0.6 * at)) for at, s in enumerate("ab")}
    run = fit(sites, NewtonLogistic(site_intercepts=True), cv=3)
    overall = run.report["validation"]["overall"]
    assert overall["auc"] > 0.7 and abs(overall["auc_within_sites"] - 0.5) < 0.08
    with pytest.warns(UserWarning, match="median baseline"):
        run.model.predict(NEW)


def test_a_policys_bins_keep_the_auc_and_few_events_keep_the_report(tmp_path):
    sites = cohorts(rows=250, shift=-2.5)
    free, bound = (fit(sites, cv=3, policy=policy).report["validation"]["overall"] for policy in (None, Policy()))
    assert bound["auc"] == pytest.approx(free["auc"], abs=0.01)
    sites["b"]["event"] = 1 * (np.arange(250) < 3)
    sites["c"] = cohort(3)
    fit(sites, NewtonLogistic(site_intercepts=True), policy=ON_TOTALS).save(tmp_path)
    assert "withheld" in (tmp_path / "report.html").read_text()


def test_a_fault_in_the_page_does_not_lose_the_model(tmp_path, monkeypatch):
    run = fit(cohorts())
    monkeypatch.setattr(charts, "forest", None)
    run.save(tmp_path)
    assert "could not be drawn" in (tmp_path / "report.html").read_text()
    assert json.loads((tmp_path / "report.json").read_text())["trips"] and (tmp_path / "model.npz").exists()


def test_a_site_without_events_has_no_estimate_and_no_risk_of_nothing():
    run = fit(cohorts() | {"c": cohort(3).assign(event=0)}, NewtonLogistic(site_intercepts=True))
    assert "'c' has no row of '1'" in warned(run)
    with pytest.warns(UserWarning, match="not estimable"):
        assert run.model.predict_proba(cohort(3), site="c")[:, 1].mean() == pytest.approx(0.5 / 150, rel=0.5)


def test_the_calibration_is_of_the_class_that_the_odds_are_of():
    sites = cohorts(shift=-1)
    for reference, event in (("0", 1), ("1", 0)):
        bins = fit(sites, NewtonLogistic(reference={"event": reference}), cv=2).report["validation"]["overall"][
            "calibration"
        ]
        assert sum(one["observed"] * one["rows"] for one in bins) == pytest.approx(
            sum(pd.concat(sites)["event"] == event)
        )


def test_predict_takes_the_flag_that_it_advises(saved, tmp_path):
    (file,) = write_sites(tmp_path, {"new": NEW.assign(age=[999, *NEW["age"][1:]])})
    assert "--not-missing age=999" in command("predict", saved, file).err
    assert command("predict", saved, file, "--strict", "--not-missing", "age=999").status == 0


def test_the_seed_of_a_call_seeds_the_training_and_the_saved_study(tmp_path):
    files = write_sites(tmp_path, cohorts())
    runs = [fit(files, OneShotSGD(), seed=seed) for seed in (0, 1)]
    assert not np.array_equal(*(run.model.scores(NEW) for run in runs))
    np.testing.assert_array_equal(runs[1].model.scores(NEW), fit(files, OneShotSGD(seed=1)).model.scores(NEW))


def test_decisions_are_margins_and_log_odds():
    rows = cohort(1, 300)
    X, y = rows.drop(columns="event").rename(columns={"age": "Label"}), rows["event"].map({0: "ill", 1: "well"})
    svm, Z = FederatedClassifier(CascadeSVM(), sites=2).fit(X, y), StandardScaler().fit_transform(X)
    np.testing.assert_allclose(svm.decision_function(X), SVC().fit(Z, y).decision_function(Z), atol=0.01)
    assert svm.run_.report["classes"] == ["ill", "well"] and "Label" in simulate(DSVM(), (X, y), sites=2).model.columns
    logistic = FederatedClassifier(NewtonLogistic(), sites=2).fit(X, y)
    np.testing.assert_allclose(expit(logistic.decision_function(X)), logistic.predict_proba(X)[:, 1])
    assert roc_auc_score(y == "well", logistic.decision_function(X)) > 0.6


def test_rows_and_labels_must_have_one_index():
    with pytest.raises(InputError, match="index"):
        simulate(NewtonLogistic(), (NEW.drop(columns="event").sort_values("age"), NEW["event"]), sites=2)


def test_no_run_loses_what_another_left_in_the_folder(tmp_path):
    given = [
        *write_sites(tmp_path, cohorts()),
        "--label",
        "event",
        "--strategy",
        "newton",
        "--out",
        tmp_path / "out",
    ]
    for edit in ("# first\n", "# second\n", ""):
        assert command("fit", *given).status == 0
        with open(tmp_path / "out" / "study.toml", "a") as study:
            study.write(edit)
    kept = sorted(path.read_text().splitlines()[-1] for path in (tmp_path / "out").glob("study.previous*"))
    page = (tmp_path / "out" / "report.html").read_text()
    assert kept == ["# first", "# second"] and command("compare", *given).status == 0
    assert (tmp_path / "out" / "report.html").read_text() == page and (tmp_path / "out" / "comparison.html").exists()
