"""`FederatedClassifier` among scikit-learn's tools."""

import pickle

import numpy as np
import pytest
from kit.hospitals import patients
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from dsml_flower import FederatedClassifier, InputError, simulate
from dsml_flower.strategies import DSVM, NewtonLogistic, OneShotSGD

X, y = load_iris(return_X_y=True)
OWNERS = np.array(["bern", "leeds", "oslo"])[np.arange(150) % 3]


def test_it_gives_the_model_of_the_same_study():
    fitted = FederatedClassifier(OneShotSGD()).fit(X, y, sites=OWNERS)
    run = simulate(OneShotSGD(), {site: (X[site == OWNERS], y[site == OWNERS]) for site in set(OWNERS.tolist())})
    np.testing.assert_array_equal(fitted.predict_proba(X), run.model.predict_proba(X))
    assert [site["name"] for site in fitted.run_.report["sites"]] == ["bern", "leeds", "oslo"]


def test_in_a_pipeline():
    pipeline = Pipeline([("pca", PCA(3)), ("model", FederatedClassifier(DSVM(C=10)))])
    assert pipeline.fit(X, y, model__sites=OWNERS).score(X, y) > 0.85
    assert not hasattr(pipeline, "predict_proba")


def test_cross_validation_splits_the_sites_with_the_rows():
    model = FederatedClassifier(OneShotSGD())
    scores = cross_val_score(model, X, y, cv=3, params={"sites": OWNERS}, scoring="roc_auc_ovr", error_score="raise")
    assert scores.min() > 0.9


def test_a_search_varies_the_strategys_settings_and_leaves_it_alone():
    strategy = DSVM()
    search = GridSearchCV(FederatedClassifier(strategy), {"strategy__gamma": [1e3, 0.2]}, cv=2, error_score="raise")
    search.fit(X, y, sites=OWNERS)
    assert search.best_estimator_.run_.report["settings"]["gamma"] == 0.2
    assert search.best_score_ > 0.85
    assert strategy.gamma == "scale"


def test_many_classes_keep_their_order_and_their_type():
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(12) * 5 - 7, 20)
    rows = random.normal(size=(12, 5)).repeat(20, axis=0) + random.normal(0, 0.5, (240, 5))
    fitted = FederatedClassifier(NewtonLogistic(C=1.0), sites=3).fit(rows, labels)
    pooled = LogisticRegression(tol=1e-10, max_iter=5000).fit(scaled := StandardScaler().fit_transform(rows), labels)
    np.testing.assert_allclose(fitted.predict_proba(rows), pooled.predict_proba(scaled), atol=1e-3)
    np.testing.assert_array_equal(fitted.predict(rows), fitted.classes_[fitted.decision_function(rows).argmax(axis=1)])


def test_a_frame_with_text_and_gaps_and_numbered_sites():
    frame = patients(200)
    features, labels = frame.drop(columns="label"), frame["label"]
    fitted = FederatedClassifier(DSVM()).fit(features, labels, sites=np.arange(200) % 2)
    assert fitted.score(features, labels) > 0.75
    assert fitted.feature_names_in_.tolist() == ["age", "dose", "ward"]
    np.testing.assert_array_equal(fitted.decision_function(features) > 0, fitted.predict(features) == "yes")


def test_it_survives_pickling_and_cloning():
    fitted = FederatedClassifier(OneShotSGD(epochs=3)).fit(X, y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(X), fitted.predict(X))
    assert clone(fitted).get_params()["strategy__epochs"] == 3
    with pytest.raises(NotFittedError):
        clone(fitted).predict(X)


def test_bad_input_is_refused():
    with pytest.raises(InputError, match="each of the 150 rows"):
        FederatedClassifier(DSVM()).fit(X, y, sites=OWNERS[:10])
    with pytest.raises(InputError, match="no site"):
        FederatedClassifier(DSVM()).fit(X, y, sites=np.where(y, y, np.nan))
    with pytest.raises(InputError, match="number of sites"):
        FederatedClassifier(DSVM()).fit(X, y, sites="hospital")
    with pytest.raises(ValueError, match="3 features"):
        FederatedClassifier(DSVM()).fit(X, y).predict(X[:, :3])
