import numpy as np
import pandas as pd
import pytest
from kit.hospitals import rare_patients
from kit.policies import ON_TOTALS
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.utils.class_weight import compute_sample_weight

from dsml_flower import FederatedClassifier, InputError, simulate
from dsml_flower.strategies import DSVM, CascadeSVM, EnsembleSVM, LandmarkSVM, NewtonLogistic, OneShotSGD

X = ["age", "dose"]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("how", [{}, {"skew": 0.3}, {"masked": True, "policy": ON_TOTALS}, {"weights": "w"}])
def test_a_balanced_newton_is_scikit_learns_pooled_fit(classes, how):
    rows = rare_patients(1500).dropna()[[*X, "label"]]
    if classes == 3:
        rows.loc[(rows["label"] == "no") & (rows.index % 4 == 0), "label"] = "maybe"
    copies = 1 + rows.index.to_numpy() % 3 if "weights" in how else None
    given = rows if copies is None else rows.assign(w=copies)
    model = simulate(
        NewtonLogistic(C=0.5), given, label="label", sites=3, class_weight="balanced", scaling="none", **how
    ).model
    peer = LogisticRegression(C=0.5, class_weight="balanced", solver="newton-cholesky", tol=1e-12)
    assert model.coef_ == pytest.approx(peer.fit(rows[X], rows["label"], sample_weight=copies).coef_, abs=1e-6)


@pytest.mark.parametrize(
    ("strategy", "close"), [(NewtonLogistic(C=1), 1e-7), (NewtonLogistic(), 1e-7), (CascadeSVM(), 0.02), (DSVM(), 0.02)]
)
def test_whole_weights_are_repeated_rows(strategy, close):
    sites = {f"site-{at}": rare_patients(200, at, 0.3).assign(w=np.arange(200) % 4) for at in range(3)}
    repeated = {site: rows.loc[rows.index.repeat(rows["w"])].drop(columns="w") for site, rows in sites.items()}
    weighed, plain = simulate(strategy, sites, label="label", weights="w"), simulate(strategy, repeated, label="label")
    new = rare_patients(100, 9).dropna()
    assert weighed.model.decision_function(new) == pytest.approx(plain.model.decision_function(new), abs=close)


@pytest.mark.parametrize(
    "strategy",
    [
        CascadeSVM(),
        LandmarkSVM(),
        EnsembleSVM(),
        DSVM(),
        DSVM(row_free=True),
        OneShotSGD(),
        OneShotSGD(merge="curvature"),
    ],
)
def test_every_strategy_finds_the_rare_class(strategy):
    rows, new = (rare_patients(3000, seed).dropna()[[*X, "label"]] for seed in (0, 1))
    peer = make_pipeline(StandardScaler(), SVC(class_weight="balanced")).fit(rows[X], rows["label"])
    test = simulate(strategy, rows, label="label", sites=3, class_weight="balanced", test=new).report["test"]
    assert test["balanced_accuracy"] > balanced_accuracy_score(new["label"], peer.predict(new[X])) - 0.04 > 0.7


def test_the_vote_is_by_the_weighted_accuracy():
    sites = {f"site-{at}": rare_patients(400, at, 0.1).dropna()[[*X, "label"]] for at in range(3)}
    run, pooled = simulate(DSVM(), sites, label="label", class_weight="balanced"), pd.concat(sites.values())
    weights = dict(zip(pooled["label"], compute_sample_weight("balanced", pooled["label"]), strict=True))
    winner = list(sites).index(run.report["winner"])
    for at, rows in enumerate(sites.values()):
        expected = accuracy_score(rows["label"], run.model.predict(rows), sample_weight=rows["label"].map(weights))
        assert at == winner or run.report["accuracy_matrix"][winner][at] == pytest.approx(expected)


@pytest.mark.parametrize("strategy", [CascadeSVM, pytest.param(LandmarkSVM, marks=pytest.mark.slow)])
def test_without_scaling_a_pipelines_own_stands(strategy):
    rows, y = load_digits(return_X_y=True)
    ours, peer = (
        make_pipeline(MinMaxScaler(), last).fit(rows[::2], y[::2]).score(rows[1::2], y[1::2])
        for last in (FederatedClassifier(strategy(scaling="none")), SVC())
    )
    assert ours > peer - 0.01


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"class_weight": "even"}, "balanced"),
        ({"scaling": "minmax"}, "none"),
        ({"class_weight": "balanced", "family": "gaussian"}, "for classes"),
        ({"weights": "dose"}, "negative"),
    ],
)
def test_what_cannot_be_weighed_is_refused(settings, named):
    with pytest.raises(InputError, match=named):
        simulate(NewtonLogistic(), rare_patients(200), label="label", sites=2, **settings)
