"""`compare` chooses settings as `fit` does, and takes a method of one's own as an object."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd
import pytest
from flwr.serverapp.strategy import DifferentialPrivacyServerSideFixedClipping
from kit.hospitals import patients

from dsml_flower import InputError, compare, simulate
from dsml_flower.clients import Policy
from dsml_flower.engines.local.local_sites import read_sites
from dsml_flower.extending import (
    Discloses,
    Fit,
    Logistic,
    Method,
    Predictor,
    Sums,
    SumsRequest,
    checked,
    handles,
    register_predictor,
    unregister_predictor,
)
from dsml_flower.strategies import LandmarkSVM, OneShotSGD, Regression
from dsml_flower.study.settings import Study

PENALTIES = [0.003, 0.03, 0.3, 3]


def noisy_rows(n_rows, seed):
    """Two columns that matter among many that do not, so that the best penalty depends on the rows."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 8))
    return pd.DataFrame(X).add_prefix("x").assign(label=1 * (X[:, 0] + X[:, 1] + 2 * random.normal(size=n_rows) > 0))


SITES = {"bern": noisy_rows(50, 0), "oslo": noisy_rows(60, 1)}


@pytest.mark.parametrize(
    "scored_on",
    [
        pytest.param({"holdout": 0.3}, marks=pytest.mark.slow),
        {"cv": 3},
        pytest.param({"test": noisy_rows(40, 2)}, marks=pytest.mark.slow),
    ],
    ids="".join,
)
@pytest.mark.slow
def test_compare_and_fit_choose_alike(scored_on):
    choices = set()
    for seed in range(1 if "cv" in scored_on else 2):
        settings = {"label": "label", "metric": "log_loss", "seed": seed, **scored_on}
        table = compare(SITES, strategy="newton", C=PENALTIES, **settings)
        report = simulate(Regression(C=PENALTIES), SITES, **settings).report
        by_fold = [fold["C"] for fold in report["tuning"]["by_fold"]] or [report["tuning"]["chosen"]["C"]]
        scores = report["test"] if "test" in scored_on else report["validation"]["overall"]
        assert table.loc["newton", "C"] == table.loc["pooled logistic", "C"] == max(by_fold, key=by_fold.count)
        assert table.loc["newton", "log_loss"] == pytest.approx(scores["log_loss"], rel=1e-9)
        choices.update(by_fold)
    assert choices - {PENALTIES[0]}


@pytest.mark.slow
def test_a_masked_svm_chooses_alike_too():
    settings = {"label": "label", "metric": "auc", "holdout": 0.3, "masked": True}
    method = LandmarkSVM(gamma=[100, 0.01, 0.1], landmarks=10)
    chosen = simulate(method, SITES, **settings).report["tuning"]["chosen"]
    assert compare(SITES, strategy=method, **settings).loc["landmark-svm", "gamma"] == chosen["gamma"] != 100


@pytest.mark.slow
def test_the_held_back_rows_choose_nothing():
    study = Study(label="label", holdout=0.3)
    tables = read_sites(SITES, study)
    spoilt = {site: rows.copy() for site, rows in SITES.items()}
    for site, rows in spoilt.items():
        rows.loc[study.split().parts(tables[site]) == 0, ["x0", "x1"]] *= -1
    settings = {"label": "label", "holdout": 0.3, "strategy": "newton", "C": PENALTIES, "metric": "log_loss"}
    before = compare(SITES, **settings)
    after = compare(spoilt, **settings)
    assert before["C"].equals(after["C"]) and before["C"].nunique() > 1
    assert after.loc["newton", "auc"] < 0.5 < before.loc["newton", "auc"]


@pytest.mark.slow
def test_a_site_alone_chooses_without_the_other_sites():
    settings = {"label": "label", "strategy": "newton", "C": PENALTIES, "metric": "log_loss"}
    reversed_labels = SITES["oslo"].assign(label=1 - SITES["oslo"]["label"])
    choices = [compare(SITES | other, **settings)["C"] for other in ({}, {"oslo": reversed_labels})]
    assert choices[0]["bern alone, logistic"] == choices[1]["bern alone, logistic"] > PENALTIES[0]


@pytest.mark.slow
def test_a_tiny_site_needs_a_row_to_train_on_in_every_inner_fit():
    settings = {"label": "label", "strategy": "newton", "C": [0.1, 1], "cv": 3}
    assert compare(SITES | {"tiny": noisy_rows(3, 3)}, **settings)["accuracy"].notna().all()
    with pytest.raises(InputError, match="'tiny': it has too few rows"):
        compare(SITES | {"tiny": noisy_rows(2, 3)}, **settings)


def test_two_folds_leave_none_to_choose_in():
    with pytest.raises(InputError, match="cv=3"):
        compare(SITES, label="label", strategy="newton", C=[0.1, 1], cv=2)


class ClassTotals(Sums):
    sums: Annotated[np.ndarray, Discloses("moments", "the sum of each class's rows")]
    counts: Annotated[np.ndarray, Discloses("counts", "the rows of each class")]


class TotalByClass(SumsRequest[ClassTotals], name="compared.TotalByClass"):
    def shapes(self, schema):
        return {"sums": (2, schema.design.width), "counts": (2,)}


@handles(TotalByClass)
def total_by_class(request, rows):
    members = np.eye(2)[rows.y]
    return ClassTotals(rows=len(rows.y), sums=members.T @ rows.X, counts=members.sum(axis=0))


@dataclass(kw_only=True)
class NearestMean(Method):
    shrink: float = 0.0

    def train(self, sites):
        total = sites.total(TotalByClass())
        means = (1 - self.shrink) * total.sums / total.counts[:, None]
        coef = np.column_stack([means, -np.square(means).sum(axis=1) / 2])
        return Fit(Logistic(coef[1:] - coef[0]))


@pytest.mark.parametrize("rules", [{}, {"policy": Policy()}], ids=["no policy", "a policy"])
def test_an_object_is_compared_with_its_own_settings_and_lists(rules):
    rows = patients(400, 0).dropna()
    settings = {"label": "label", "sites": 2, "holdout": 0.3, "metric": "auc"}
    strategies = ["newton", NearestMean(shrink=[1, 0]), NearestMean(shrink=1), Regression(C=0.01)]
    table = compare(rows, strategy=strategies, **settings, **rules)
    assert list(table.index[:4]) == ["newton", "NearestMean", "NearestMean (2)", "newton (2)"]
    assert table.loc[["NearestMean", "NearestMean (2)"], "shrink"].tolist() == [0, 1]
    assert table.loc[["newton", "newton (2)"], "C"].tolist() == [1, 0.01]
    assert table.loc["NearestMean (2)", "auc"] == 0.5 and table.loc["NearestMean", "trips"] == 3
    fitted = simulate(NearestMean(shrink=[1, 0]), rows, **settings).report["validation"]["overall"]
    assert table.loc["NearestMean", "auc"] == pytest.approx(fitted["auc"], abs=0.01 if rules else 1e-9)


@dataclass(frozen=True, eq=False)
class Centroids(Predictor):
    """The class whose mean is nearest."""

    kind = "centroids"
    outcomes = ("classes",)

    means: np.ndarray

    def arrays(self):
        return {"means": self.means}

    @classmethod
    def from_arrays(cls, arrays, schema):
        return cls(checked(arrays, "means", (2, schema.design.width)))

    def scores(self, X):
        return X @ self.means.T - np.square(self.means).sum(axis=1) / 2


@dataclass(kw_only=True)
class NearestCentroid(Method):
    def train(self, sites):
        total = sites.total(TotalByClass())
        return Fit(Centroids(total.sums / total.counts[:, None]))


@pytest.mark.parametrize("scored_on", [{"cv": 3}, {"test": noisy_rows(40, 2)}], ids=["cv", "test"])
def test_a_method_may_have_its_own_predictor(scored_on):
    register_predictor(Centroids)
    try:
        table = compare(SITES, label="label", strategy=NearestCentroid(), **scored_on)
        report = simulate(NearestCentroid(), SITES, label="label", **scored_on).report
    finally:
        unregister_predictor(Centroids.kind)
    scores = report["test"] if "test" in scored_on else report["validation"]["overall"]
    assert table.loc["NearestCentroid", "accuracy"] == scores["accuracy"]


def test_a_class_or_a_privacy_wrapper_is_refused():
    with pytest.raises(InputError, match=r"Write NearestMean\(\)"):
        compare(SITES, label="label", strategy=NearestMean)
    private = DifferentialPrivacyServerSideFixedClipping(OneShotSGD(), 1.0, 1.0, 2)
    with pytest.raises(InputError, match="privacy wrapper"):
        compare(SITES, label="label", strategy=[private])
