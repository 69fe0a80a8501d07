import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kit.hospitals import rare_patients
from kit.policies import ON_TOTALS
from kit.running import command
from sklearn.datasets import make_circles
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from dsml_flower import compare, simulate
from dsml_flower.clients import Policy
from dsml_flower.engines.local.local_sites import read_sites, split_sites
from dsml_flower.evaluation.clinical import under
from dsml_flower.evaluation.measures import guessing_warnings, measures
from dsml_flower.models.tally import tally
from dsml_flower.report.comparison import Contender, Costs
from dsml_flower.strategies import DSVM
from dsml_flower.study.settings import Study


def results(at=0):
    return {one["name"]: one for one in json.loads(Path("out/comparison.json").read_text())["splits"][at]["results"]}


@pytest.fixture
def rings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = make_circles(900, noise=0.15, factor=0.5, random_state=0)
    table = pd.DataFrame(X, columns=["u", "v"]).assign(label=y)
    table[:600].to_csv("train.csv", index=False)
    table[600:].to_csv("test.csv", index=False)
    return ("compare", "train.csv", "--sites", "3", "--label", "label", "--test", "test.csv", "--out", "out")


def test_every_contender_is_in_one_table_and_equals_its_own_run(files):
    shown = command("compare", *files, "--label", "label", "--cv", "2", "--out", "out")
    found = results()
    assert shown.status == 0 and len(found) == 21 and "auto" not in found and all(name in shown.out for name in found)
    guess = found.pop("commonest class")
    assert guess["accuracy"] == guess["baseline_accuracy"] and guess["auc"] == 0.5
    assert "Precision and recall" in Path("out/report.html").read_text()
    assert pd.read_csv("out/comparison.csv", index_col="method")["auc"]["dsvm"] == pytest.approx(found["dsvm"]["auc"])
    assert all(one["rows"] == 360 and one["accuracy"] > 0.65 for one in found.values())
    assert (
        found["dsvm"]["accuracy"]
        == simulate(DSVM(), files, label="label", cv=2).report["validation"]["overall"]["accuracy"]
    )
    assert found["newton"]["log_loss"] == pytest.approx(found["pooled logistic"]["log_loss"], abs=1e-3)
    assert found["pooled SVM"]["rows_disclosed"] == 180 > found["dsvm"]["rows_disclosed"] > 0
    assert found["Flower's FedAvg"]["trips"] == 12 and found["dsvm --row-free"]["rows_disclosed"] == 0


@pytest.mark.slow
def test_the_search_finds_the_good_setting_without_the_test_rows(rings):
    search = ("--strategy", "landmark-svm", "--C", "0.001,10", "--gamma", "1e-6,1")
    command(*rings, *search)
    found, train, test = results(), pd.read_csv("train.csv"), pd.read_csv("test.csv")
    assert found["pooled SVM"]["settings"] == {"C": 10, "gamma": 1} and found["landmark-svm"]["accuracy"] > 0.9
    peer = make_pipeline(StandardScaler(), SVC(C=10, gamma=1)).fit(train[["u", "v"]], train["label"])
    assert found["pooled SVM"]["accuracy"] == peer.score(test[["u", "v"]], test["label"])
    test.assign(label=np.random.default_rng(0).permutation(test["label"])).to_csv("test.csv", index=False)
    command(*rings, *search)
    assert [one["settings"] for one in results().values()] == [one["settings"] for one in found.values()]


def test_several_skews_are_drawn(rings):
    shown = command(*rings, "--strategy", "dsvm,landmark-svm", "--skew", "even,0.02")
    assert "accuracy at skew" in shown.out and "Accuracy against skew" in Path("out/report.html").read_text()
    assert (
        results(1)["landmark-svm"]["accuracy"] > 0.9 and results(0)["dsvm"]["accuracy"] > results(1)["dsvm"]["accuracy"]
    )


@pytest.mark.slow
def test_a_rare_outcome_is_tuned_by_its_metric_over_seeds():
    rows = rare_patients(900, 0, 0.08).dropna().drop(columns="ward")
    how = {"label": "label", "sites": 2, "strategy": "newton", "C": [0.1, 1], "class_weight": "balanced"}
    table = compare(rows, seeds=2, metric="average_precision", **how)
    each = pd.concat([compare(rows, seed=seed, metric="average_precision", **how) for seed in (0, 1)]).groupby("method")
    assert table["auc"].to_dict() == pytest.approx(each["auc"].mean().to_dict())
    assert table["auc_sd"].to_dict() == pytest.approx(each["auc"].std().to_dict())
    assert table.loc["commonest class", "balanced_accuracy"] == 0.5 and table["C"].notna().sum() == len(table) - 2
    assert (table.loc[["newton", "pooled logistic", "pooled SVM", "Flower's FedAvg"], "balanced_accuracy"] > 0.7).all()


@pytest.mark.parametrize("by", ["quantity", "ward", "age"])
def test_sites_can_differ_in_size_or_in_a_column(by, tmp_path):
    rare_patients(3000, 0, 0.5).to_csv(tmp_path / "all.csv", index=False)
    study = Study(label="label", sites=3, skew=0.3, skew_by=by)
    sites = split_sites(read_sites({"all": tmp_path / "all.csv"}, study), study).values()
    spread = {name: np.ptp([one.columns[name].values.mean() for one in sites]) for name in ("ward", "age")}
    assert sum(one.n_rows for one in sites) == 3000
    assert (
        np.ptp([one.n_rows for one in sites]) > 1000 if by == "quantity" else spread[by] > {"ward": 0.5, "age": 4}[by]
    )


@pytest.mark.parametrize("how", [{"policy": ON_TOTALS}, {"policy": Policy()}, {"masked": True}])
def test_neither_a_policy_nor_masking_blurs_the_scores(how):
    x = np.random.default_rng(0).normal(size=300)
    rows = pd.DataFrame({"x": x + np.sign(x), "y": x > 0})
    table = compare(rows, label="y", sites=3, strategy="newton", metric="accuracy", **how)
    assert table.loc["newton", "accuracy"] == table.loc["pooled logistic", "accuracy"] == 1
    assert table.loc["newton", "brier"] == pytest.approx(table.loc["pooled logistic", "brier"], rel=1e-3)


def test_a_bound_is_neither_ranked_nor_worded_as_an_estimate():
    y = np.arange(100) % 2
    exact = measures([tally(y, np.zeros(100, int), np.zeros((100, 2)), probabilities=False)])
    bounded = replace(exact, figures=exact.figures | {"balanced_accuracy": under(0.5)})
    assert Contender("newton", "strategy", [bounded], Costs(0, 0, 0, 0), {}).mean("balanced_accuracy") is None
    assert "balanced accuracy under 50.0%" in guessing_warnings(bounded, "these rows")[0].text


def test_a_refused_strategy_is_shown_as_such(rings):
    Path("site.toml").write_text("[policy]\n")
    shown = command(*rings, "--strategy", "dsvm", "--policy", "site.toml")
    assert shown.status == 0 and "allow-rows" in results()["dsvm"]["failure"] and "Failed: dsvm" in shown.out


@pytest.mark.parametrize(
    "flags",
    [
        "--C 1,ten",
        "--C -1",
        "--gamma wide",
        "--strategy best",
        "--cv 3",
        "--skew 0",
        "--seeds 0",
        "--metric rmse",
        "--skew-by nothing",
        "--test gone.csv",
        "--strategy newton --reference zz=1",
    ],
)
def test_a_bad_option_is_refused(rings, flags):
    assert command(*rings, *flags.split()).status == 2 and not Path("out").exists()
