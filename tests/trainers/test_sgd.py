from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

from dsml_flower.trainers import SGDLogistic, sgd
from dsml_flower.trainers.sgd import row_order, run_sgd


def table(classes, rows=60, features=5):
    rng = np.random.default_rng(features)
    y = np.arange(rows) % classes
    return rng.normal(size=(rows, features)) + rng.normal(size=(classes, features))[y], y


def plain_loop(X, y, start, order, rate, l2, weights):
    coef = start.copy()
    for row in order:
        x = np.append(X[row], 1)
        error = y[row] - expit(coef @ x) if len(coef) == 1 else np.eye(len(coef))[y[row]] - softmax(coef @ x)
        coef[:, :-1] *= 1 - rate * l2
        coef += rate * weights[row] * np.outer(error, x)
    return coef


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("features", [1, 8, 37])
@pytest.mark.parametrize(("l2", "weighted"), [(0, False), (0.3, False), (0, True), (0.3, True)])
def test_equals_a_plain_loop(classes, features, l2, weighted):
    X, y = table(classes, features=features)
    rng = np.random.default_rng(1)
    start = rng.normal(size=(1 if classes == 2 else classes, features + 1))
    weights = rng.uniform(0.1, 1, len(X)) if weighted else np.ones(len(X))
    model = SGDLogistic(learning_rate=0.05, epochs=3, l2=l2, random_state=7, start=start)
    model.fit(X, y, weights if weighted else None)
    expected = plain_loop(X, y, start, np.concatenate(list(row_order(len(X), 3, 7))), 0.05, l2, weights)
    assert_allclose(np.column_stack([model.coef_, model.intercept_]), expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("classes", [2, 4])
def test_whole_weights_are_repeated_rows(classes):
    (X, y), copies = table(classes), np.arange(60) % 5
    weighed = SGDLogistic(l2=0.1, random_state=7).fit(X, y, copies)
    repeated = SGDLogistic(l2=0.1, random_state=7).fit(X.repeat(copies, axis=0), y.repeat(copies))
    assert_array_equal(weighed.coef_, repeated.coef_)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("rows", [1, 2, 61])
def test_equals_a_plain_loop_across_calls_and_at_huge_margins(classes, rows, monkeypatch):
    monkeypatch.setattr(sgd, "_WORK_PER_CALL", 200)
    monkeypatch.setattr(sgd, "_ROWS_PER_SHUFFLE", 130)
    X, y = table(classes, rows)
    X[::2] *= 1e3
    start = np.ones((1 if classes == 2 else classes, 6))
    expected = plain_loop(X, y, start, np.concatenate(list(row_order(rows, 5, 0))), 1e-4, 0, np.ones(rows))
    assert_allclose(run_sgd(X, y, start, learning_rate=1e-4, epochs=5, seed=0), expected, rtol=1e-7)


def test_each_pass_is_a_fresh_uniform_permutation():
    passes = np.concatenate(list(row_order(4, 24_000, 0))).reshape(-1, 4)
    assert_array_equal(np.sort(passes), np.tile(np.arange(4), (24_000, 1)))
    counts = Counter(map(tuple, passes.tolist()))
    assert len(counts) == 24
    assert 850 < min(counts.values()) <= max(counts.values()) < 1150


def test_the_seed_decides_the_result():
    X, y = table(2)
    first, again, other = (SGDLogistic(random_state=seed).fit(X, y).coef_ for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_no_rows_or_no_passes_leave_the_start():
    X, y = table(2)
    start = np.ones((1, 6))
    assert_array_equal(run_sgd(X[:0], y[:0], start, learning_rate=0.1, epochs=2, seed=0), start)
    assert_array_equal(run_sgd(X, y, start, learning_rate=0.1, epochs=0, seed=0), start)


def test_one_class_needs_the_class_list():
    X, y = table(2)[0], ["b"] * 60
    with pytest.raises(ValueError, match="one class"):
        SGDLogistic().fit(X, y)
    model = SGDLogistic(classes=["c", "b", "a"]).fit(X, y)
    assert model.predict_proba(X).shape == (60, 3)
    assert set(model.predict(X)) == {"b"}
    with pytest.raises(ValueError, match="not in classes"):
        SGDLogistic(classes=["a", "c"]).fit(X, y)


@pytest.mark.parametrize("classes", [2, 3])
def test_divergence_is_reported(classes):
    with pytest.raises(ValueError, match="diverged"):
        SGDLogistic(learning_rate=10, l2=10).fit(*table(classes))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("epochs", [0, 1])
def test_a_value_that_is_not_finite_is_reported(classes, value, epochs):
    X, y = table(classes)
    X[11, 2] = value
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        SGDLogistic(epochs=epochs).fit(X, y)


@pytest.mark.parametrize(
    "bad",
    [{"learning_rate": 0}, {"epochs": -1}, {"l2": np.nan}, {"weights": -np.ones(60)}, {"y": np.full(60, 2)}],
    ids=lambda bad: next(iter(bad)),
)
def test_bad_arguments_are_named(bad):
    X, y = table(2)
    good = {"y": y, "start": np.zeros((1, 6)), "learning_rate": 0.1, "epochs": 1, "seed": 0}
    with pytest.raises(ValueError, match=rf"(?i)\b{next(iter(bad))}\b"):
        run_sgd(X, **good | bad)
