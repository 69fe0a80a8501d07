from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, make_classification
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC

from dsml_flower.support.cores import using
from dsml_flower.trainers import OvoSVM, smo
from dsml_flower.trainers.kernel import KERNEL_NAMES, Kernel
from dsml_flower.trainers.ovo import fit_pairwise, fit_with_support
from dsml_flower.trainers.points import to_points

pytestmark = pytest.mark.filterwarnings("error:The SVM solver stopped")


def table(rows, classes=2, seed=0, flip=0.05):
    return make_classification(rows, 8, n_informative=5, n_classes=classes, flip_y=flip, random_state=seed)


def gram(X, kernel):
    options = {"gamma": kernel.gamma, "degree": kernel.degree, "coef0": kernel.coef0}
    return pairwise_kernels(X, metric=kernel.name, filter_params=True, **options)


def dual_objective(model, X, y):
    """At a model of two classes; it needs only the support rows."""
    if isinstance(model, SVC):
        beta = model.dual_coef_[0]
        kernel = Kernel(model.kernel, model.gamma, model.degree, model.coef0)
    else:
        beta, kernel = model.machine_.coef.to_dense()[:, 0], model.machine_.kernel
    return np.abs(beta).sum() - beta @ gram(X[model.support_], kernel) @ beta / 2


@pytest.mark.parametrize("name", KERNEL_NAMES)
@pytest.mark.parametrize("rows", [150, 2400])  # One block, and working sets with shrinking.
@pytest.mark.parametrize("twist", ["duplicates", "sample weights", "class weights"])
def test_dual_objective_matches_svc(name, rows, twist):
    X, y = table(rows)
    weights = np.random.default_rng(0).uniform(0.1, 3, rows) if twist == "sample weights" else None
    if twist == "duplicates":
        X[: rows // 3] = X[-rows // 3 :]  # About half of them with the other label.
    options = {"kernel": name, "gamma": 0.01 if name == "sigmoid" else 0.1, "coef0": -0.5 if name == "sigmoid" else 1}
    options["class_weight"] = {0: 0.3, 1: 2} if twist == "class weights" else None
    ours, theirs = (make(C=0.5, **options).fit(X, y, weights) for make in (OvoSVM, SVC))
    if name == "linear":  # Only the weight vector is stored. The primal objective bounds the dual from above.
        costs = 0.5 * theirs.class_weight_[y] * (1 if weights is None else weights)
        hinge = np.maximum(0, 1 - (2 * y - 1) * ours.decision_function(X))
        objective = np.square(ours.machine_.coef.values).sum() / 2 + costs @ hinge
    else:
        objective = dual_objective(ours, X, y)
    assert objective == pytest.approx(dual_objective(theirs, X, y), rel=1e-3)
    assert np.quantile(np.abs(ours.decision_function(X) - theirs.decision_function(X)), 0.99) < 0.05


@pytest.mark.parametrize("seed", range(40))
def test_random_problems_meet_the_optimality_conditions(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    if seed % 2:
        monkeypatch.setattr(smo, "_MAX_WHOLE_ROWS", 128)
        monkeypatch.setattr(smo, "_WORKING_SET", 64)
    rows, features = rng.integers(2, 500), rng.integers(1, 12)
    X = rng.normal(size=(rows, features)).round(rng.integers(0, 3))
    signs = np.where(X[:, 0] + rng.normal(size=rows) * rng.random() > rng.normal(), 1.0, -1.0)
    signs[:2] = 1, -1
    costs = 10 ** rng.uniform(-2, 1.5) * rng.uniform(0.2, 1, rows)
    kernel = Kernel(rng.choice(KERNEL_NAMES), 10 ** rng.uniform(-1, 0.3) / features, rng.integers(0, 4), rng.random())
    points = to_points(kernel, X, np.zeros(features), np.float64)
    beta, intercept = smo.solve_dual(points, np.arange(rows), signs, costs, 1e-3)

    alpha, margins = signs * beta, signs * (gram(X, kernel) @ beta + intercept)
    assert beta.sum() == pytest.approx(0, abs=1e-9)
    assert ((alpha >= 0) & (alpha <= costs)).all()
    assert (margins[alpha < costs] > 1 - 1.1e-3).all()
    assert (margins[alpha > 0] < 1 + 1.1e-3).all()


@pytest.mark.parametrize("name", ["rbf", "linear", "poly"])
def test_many_classes_match_svc(name):
    X, y = load_digits(return_X_y=True)
    labels = np.array(list("jihgfedcba"))[y]
    ours, theirs = (make(kernel=name, class_weight="balanced").fit(X[:900], labels[:900]) for make in (OvoSVM, SVC))
    assert np.mean(ours.predict(X) == theirs.predict(X)) >= 0.998
    assert np.mean(np.abs(ours.decision_function(X) - theirs.decision_function(X)) < 0.01) > 0.998
    theirs.decision_function_shape = "ovo"
    assert_allclose(ours.machine_.decision(X), theirs.decision_function(X), atol=0.01)


def test_vectors_are_training_rows_stored_once():
    X, y = table(300, classes=4)
    machine, support = fit_with_support(X + 1e3, y, Kernel("rbf", 0.1), C=1)
    assert_array_equal(machine.vectors, X[support] + 1e3)
    assert len(set(support)) == len(support)
    for coef, (first, second) in zip(machine.coef.to_dense().T, combinations(range(4), 2), strict=True):
        assert set(y[support[coef > 0]]) == {first}
        assert set(y[support[coef < 0]]) == {second}


@pytest.mark.parametrize("name", ["rbf", "linear"])
def test_the_model_does_not_depend_on_jobs(name):
    X, y = table(2500, classes=4)
    serial = fit_pairwise(X, y, Kernel(name, 0.1), C=1).to_arrays()
    with using(jobs=3):
        threaded = fit_pairwise(X, y, Kernel(name, 0.1), C=1).to_arrays()
    for key, array in serial.items():
        assert_array_equal(threaded[key], array)


def test_rows_of_weight_zero_are_as_if_absent():
    X, y = table(200, classes=3)
    kept = (y != 1) & (np.arange(200) % 3 > 0)
    X[~kept] = 1e200
    weighted = fit_pairwise(X, y, Kernel("poly", 0.1), C=1, weights=kept)
    assert_array_equal(weighted.classes, [0, 2])
    assert_array_equal(
        weighted.decision(X[kept]), fit_pairwise(X[kept], y[kept], weighted.kernel, C=1).decision(X[kept])
    )


@pytest.mark.parametrize("name", KERNEL_NAMES)
def test_tiny_tables(name):
    assert OvoSVM(kernel=name).fit([[1.0]], ["only"]).predict([[0.0], [5.0]]).tolist() == ["only", "only"]
    assert OvoSVM(kernel=name).fit([[-1.0], [1.0]], [3, 7]).predict([[-2.0], [2.0]]).tolist() == [3, 7]
    assert OvoSVM(kernel=name).fit(np.ones((5, 2)), [0, 1, 1, 1, 0]).predict(np.ones((1, 2))).tolist() == [1]


@pytest.mark.parametrize("rows", [200, 1500])
@pytest.mark.parametrize(
    ("C", "gamma"), [(1e-30, 0.1), (1e-6, 0.1), (1e12, 0.1), (1e300, 0.1), (1, 1e-12), (1e4, 1e-4), (1, 1e12), (1, 0.0)]
)
def test_extreme_settings_match_svc(rows, C, gamma):
    X, y = table(rows)
    y[:20] = 1  # With equal classes and a flat kernel, the intercept could be anything.
    ours, theirs = (make(C=C, gamma=gamma).fit(X, y) for make in (OvoSVM, SVC))
    assert dual_objective(ours, X, y) == pytest.approx(dual_objective(theirs, X, y), rel=1e-3, abs=0)
    assert np.mean(ours.predict(X) == theirs.predict(X)) >= 0.995


@pytest.mark.parametrize("name", ["rbf", "linear"])
def test_a_large_offset_changes_nothing(name):
    X, y = table(400)
    near, far = (OvoSVM(kernel=name, gamma=0.1).fit(rows, y).decision_function(rows) for rows in (X, X + 1e8))
    assert_allclose(far, near, atol=0.01)


@pytest.mark.parametrize("scale", [1e-100, 1e100, 10.0 ** np.arange(-3, 5)], ids=["tiny", "huge", "uneven"])
def test_badly_scaled_columns_match_svc(scale):
    X, y = table(400)
    ours, theirs = (make().fit(X * scale, y).decision_function(X * scale) for make in (OvoSVM, SVC))
    assert_allclose(ours, theirs, atol=0.01)


def test_an_outlier_does_not_spoil_the_other_rows():
    X, y = table(400)
    X[0] = 1e7
    ours, theirs = (make(gamma=0.1).fit(X, y).decision_function(X[1:]) for make in (OvoSVM, SVC))
    assert_allclose(ours, theirs, atol=0.01)


def test_a_kernel_that_overflows_is_refused():
    X, y = table(50)
    with pytest.raises(ValueError, match="overflows"):
        OvoSVM(kernel="poly", gamma=1e3, degree=90).fit(X, y)


@pytest.mark.parametrize("rows", [300, 1500])
def test_giving_up_is_a_warning(rows, monkeypatch):
    monkeypatch.setattr(smo, "_MIN_STEPS", 1000)
    X, y = table(rows, flip=0.5)
    with pytest.warns(RuntimeWarning, match="before it converged"):
        model = OvoSVM(kernel="poly", degree=2, C=1e12).fit(X, y)
    assert np.isfinite(model.decision_function(X)).all()


@pytest.mark.parametrize(
    "bad",
    [{"C": 0}, {"C": np.inf}, {"gamma": -1}, {"gamma": "big"}, {"kernel": "cubic"}, {"degree": 1.5}, {"tol": 0}],
    ids=str,
)
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))} must"):
        OvoSVM(**bad).fit(*table(20))
