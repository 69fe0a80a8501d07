"""A private regression and a private additive model by every way in. The noise in their counts is far below 600."""

import json

import numpy as np
import pandas as pd
import pytest
from kit.consortium import Members, done
from kit.paths import ROOT, STORED
from kit.private_method import FLAGS, STATED, as_files, wards
from kit.processes import MARK, offline
from kit.running import audit_lines, command
from sklearn.base import clone

from dsml_flower import FederatedClassifier, FederatedRegressor, InputError, evaluate, load_model, simulate
from dsml_flower.strategies import Auto
from dsml_flower.study.study_file import read_study

TABLES = wards((3000, 1000, 4))
NEW = wards((500,), seed=1)["bern"]
FORMULA = ("--formula", "died ~ age + ward")
NOISE = 600


def report_in(folder):
    return json.loads((folder / "report.json").read_text())


def assert_private(report):
    assert abs(report["privacy"]["noisy_patients"] - 4004) < NOISE and report["masked"]
    assert [site["rows"] for site in report["sites"]] == [None] * 3 and report["rows_flow"] is None


@pytest.mark.slow
@pytest.mark.parametrize("model", [FORMULA, ("--label", "died")], ids=["newton", "additive"])
def test_a_saved_study_is_repeated_from_the_store_under_the_kits_policy(model, tmp_path):
    rehearsal = ("--policy", ROOT / "clients" / "site.toml", "--audit", tmp_path / "sites")
    shown = done("fit", *as_files(TABLES, tmp_path), *model, *FLAGS, *rehearsal, "--out", tmp_path / "first")
    assert "Differentially private, with epsilon 1 and delta 1e-06" in shown
    assert_private(report_in(tmp_path / "first"))
    assert "The analysis was differentially private" in (tmp_path / "first" / "report.html").read_text()

    shown = done("fit", "--study", tmp_path / "first" / "study.toml", "--out", tmp_path / "again")
    assert "nothing more was spent" in shown
    done("describe", "--study", tmp_path / "first" / "study.toml", "--out", tmp_path / "table")
    assert_private(report_in(tmp_path / "table"))
    first, again = (load_model(tmp_path / name) for name in ("first", "again"))
    np.testing.assert_array_equal(again.scores(NEW), first.scores(NEW))
    scored = evaluate(first, {"rome": NEW}).report
    assert scored["validation"]["overall"]["auc"] > 0.7 and "privacy" not in scored


@pytest.mark.slow
def test_a_consortium_approves_runs_shares_and_repeats_it(tmp_path):
    with Members(tmp_path, TABLES) as members:
        report = members.approved_fit(*FORMULA, *FLAGS)
        assert_private(report)
        (folder,) = (tmp_path / "oslo" / "studies").iterdir()
        assert report_in(folder)["privacy"] == report["privacy"]
        assert {path.name for path in folder.iterdir()} >= {"model.npz", "report.html", "study.toml"}
        assert {line["outcome"] for line in audit_lines(tmp_path / "oslo")} == {"sent"}

        assert members.fit(*FORMULA, *FLAGS).status == 0
        assert members.report()["privacy"]["is_repeat"]
        assert members.report()["coefficients"] == report["coefficients"]


@pytest.mark.slow
def test_on_ray(tmp_path, monkeypatch):
    pytest.importorskip("ray")
    with offline(tmp_path) as environment:
        for name in (MARK, "SPT_NOENV"):
            monkeypatch.setenv(name, environment[name])
        run = simulate(TABLES, formula=FORMULA[1], engine="ray", test=NEW, **STATED)
    assert_private(run.report)
    assert run.report["test"]["auc"] > 0.7 and "Differentially private" in str(run)


def test_new_writes_a_private_study_or_refuses_it(tmp_path):
    done("new", tmp_path / "study", "--label", "died", *FLAGS)
    study = read_study(tmp_path / "study" / "study.toml")
    assert (study.strategy, study.epsilon) == ("additive", 1)
    assert "cannot be combined with --cv" in command("new", tmp_path / "other", *FORMULA, *FLAGS, "--cv", 5).err


@pytest.mark.slow
def test_auto_as_an_object_is_the_additive_model_and_a_label_with_bounds_a_measurement():
    run = simulate(Auto(), TABLES, label="age", test=NEW, **STATED)
    assert (run.report["strategy"], run.report["settings"]["family"]) == ("additive", "gaussian")
    assert run.report["test"]["r_squared"] > 0


@pytest.mark.slow
def test_the_estimators():
    table = TABLES["bern"]
    stated = {"epsilon": 2, "bounds": (20, 90), "levels": {"ward": ["a", "b"]}}
    classifier = clone(FederatedClassifier("newton", classes=["no", "yes"], **stated))
    assert classifier.fit(table[["age", "ward"]], table["died"]).score(NEW[["age", "ward"]], NEW["died"]) > 0.7
    assert classifier.run_.report["privacy"]["epsilon"] == 2

    X = table[["age"]].to_numpy()
    regressor = FederatedRegressor(epsilon=2, bounds=(20, 90), y_bounds=(0, 200))
    assert regressor.fit(X, 2 * X[:, 0], sites=table["ward"]).score(X, 2 * X[:, 0]) > 0.8


@pytest.mark.parametrize(
    ("estimator", "words"),
    [
        (FederatedClassifier(epsilon=1, bounds=(0, 1)), "classes cannot be taken from y"),
        (FederatedRegressor(epsilon=1, bounds=(0, 1)), "range of y cannot be taken from y"),
        (FederatedClassifier(epsilon=1, classes=[0, 1]), "x0"),
        (FederatedClassifier(epsilon=1, classes=[0, 1], class_weight="balanced"), "class_weight"),
        (FederatedClassifier(bounds=(0, 1)), "Only a fit with epsilon takes bounds"),
    ],
)
def test_an_estimator_takes_nothing_from_its_rows(estimator, words):
    with pytest.raises(InputError, match=words):
        estimator.fit(np.eye(4), [0, 1, 0, 1])


@pytest.mark.parametrize("name", ["logistic", "additive"])
def test_a_stored_private_model_predicts_as_it_did(name):
    rows = pd.read_csv(STORED / "private-1" / "scores.csv")
    model = load_model(STORED / "private-1" / f"{name}.npz")
    np.testing.assert_allclose(model.predict_proba(rows[["age", "ward"]])[:, 1], rows[name], rtol=1e-9)
