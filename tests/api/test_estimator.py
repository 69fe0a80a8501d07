"""`FederatedClassifier` and `FederatedRegressor` among scikit-learn's tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
from kit.hospitals import patients
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator

from dsml_flower import FederatedClassifier, FederatedRegressor, InputError, simulate
from dsml_flower.strategies import DSVM, NewtonLogistic, OneShotSGD, Regression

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


@pytest.mark.parametrize("sites", [2, OWNERS], ids=["dealt", "named"])
def test_weights_of_rows_and_of_classes_mean_what_they_do_in_scikit_learn(sites):
    weights = np.random.default_rng(0).uniform(0, 3, 150) * (np.arange(150) % 7 > 0)
    weights /= weights[weights > 0].mean()  # as a regression scales sampling weights
    names = np.array(["a, b", "c=d", "e"])[y]
    by_class = {"a, b": 0.5, "c=d": 4}
    ours = FederatedClassifier(Regression(C=1.0, scaling="none"), class_weight=by_class).fit(X, names, sites, weights)
    theirs = LogisticRegression(class_weight=by_class, solver="newton-cholesky", tol=1e-10).fit(X, names, weights)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)


def test_a_class_without_weight_is_never_predicted():
    fitted = FederatedClassifier(Regression(C=1.0), sites=2).fit(X, y, sample_weight=y != 1)
    assert fitted.predict_proba(X)[:, 1].max() == 0
    np.testing.assert_array_equal(fitted.decision_function(X).argmax(axis=1), fitted.predict(X))


def test_the_regressor_equals_pooled_least_squares():
    weights = np.random.default_rng(0).uniform(0.5, 2, 150)
    ours = FederatedRegressor("newton").fit(X[:, 1:], X[:, 0], sites=OWNERS, sample_weight=weights)
    theirs = LinearRegression().fit(X[:, 1:], X[:, 0], weights)
    np.testing.assert_allclose(ours.predict(X[:, 1:]), theirs.predict(X[:, 1:]))


def test_the_regressor_predicts_counts_over_an_exposure():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"dose": random.normal(size=200), "years": random.uniform(0.5, 3, 200)})
    counts = random.poisson(rows["years"] * np.exp(rows["dose"] / 2))
    ours = FederatedRegressor("newton", family="poisson", exposure="years", sites=2).fit(rows, counts)
    theirs = PoissonRegressor(alpha=0, tol=1e-10).fit(rows[["dose"]], counts / rows["years"], rows["years"])
    np.testing.assert_allclose(ours.predict(rows), theirs.predict(rows[["dose"]]) * rows["years"], rtol=1e-5)


@pytest.mark.filterwarnings("error")
def test_a_fit_with_text_gaps_and_a_doubtful_code_is_silent(capfd, caplog):
    frame = patients(200).drop(columns="label")
    frame.loc[frame.index[:9], "age"] = -999
    target = np.random.default_rng(0).normal(size=200)
    fitted = FederatedRegressor("newton").fit(frame, target, sites=np.arange(200) % 2)
    assert np.isfinite(fitted.predict(frame)).all() and fitted.run_.report["rows_flow"]["analysed"] == 200
    assert any("code for a missing value" in warning for warning in fitted.run_.report["warnings"])
    assert capfd.readouterr() == ("", "") and not [line for line in caplog.records if line.levelname == "WARNING"]


@pytest.mark.parametrize(
    ("settings", "keywords", "message"),
    [
        ({"family": "cox"}, {}, "use simulate"),
        ({"family": "poisson", "exposure": "years"}, {}, "column of X"),
        ({"strategy": "dsvm"}, {}, "cannot be combined with dsvm"),
        ({}, {"sample_weight": -np.ones(150)}, "not be negative"),
        ({}, {"sample_weight": np.ones(3)}, "each of the 150 rows"),
    ],
)
def test_the_regressor_refuses_bad_input(settings, keywords, message):
    with pytest.raises(InputError, match=message):
        FederatedRegressor(**settings).fit(X, y, **keywords)


LEFT_OUT = (
    "check_array_api",  # It only skips, unless SciPy is started in a special mode.
    # These fit many times, and simulations/estimator_checks.py runs them.
    "check_estimator_sparse",
    "check_classifiers_train",
    "check_regressors_train",
)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [FederatedClassifier, FederatedRegressor])
def test_scikit_learns_checks(kind):
    left_out = LEFT_OUT
    if kind is FederatedRegressor:  # Its table has more columns than rows, which a linear regression refuses.
        left_out += ("check_sample_weight_equivalence",)
    checks = list(estimator_checks_generator(kind(Regression(C=1.0), sites=2)))
    assert len(checks) > 50
    for estimator, check in checks:
        if not check.func.__name__.startswith(left_out):
            check(estimator)
