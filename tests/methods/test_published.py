"""The two sources' own experiments."""

import numpy as np
import pytest
from kit.methods import encoded, frame_of, points, run
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC

from dsml_flower.strategies import DSVM, vote


def assert_matrix_is_svcs(train, sizes):
    parts = np.split(np.arange(len(train)), np.cumsum(sizes)[:-1])
    result = run(DSVM(C=10), {f"site-{at}": train.iloc[rows] for at, rows in enumerate(parts)})
    X, y = encoded(train)[0], train["label"].to_numpy()
    models = [SVC(C=10, gamma=1 / (X.shape[1] * X.var())).fit(X[rows], y[rows]) for rows in parts]
    expected = np.array([[model.score(X[rows], y[rows]) for rows in parts] for model in models])
    np.fill_diagonal(expected, np.nan)
    np.testing.assert_allclose(np.array(result.report["accuracy_matrix"], float), expected, atol=0.003)
    return result.model


def test_dsvm_on_digits():
    assert_matrix_is_svcs(frame_of(*load_digits(return_X_y=True)), [500, 797, 500])


def test_dsvm_on_pendigits_in_the_papers_four_parts(public):
    train, test = public("pendigits")
    assert points(assert_matrix_is_svcs(train, [1_800, 2_000, 1_494, 2_200]), test) >= 96.5


def test_the_papers_matrices_give_the_papers_winners():
    from paper import PUBLISHED

    assert [vote(np.array(table.matrix, float)) + 1 for table in PUBLISHED.values()] == [2, 1, 4]


def test_unscaled_pendigits_is_at_chance_as_in_the_paper(data_dir):
    from paper import divide, measure

    sites, test = divide("pendigits", data_dir)
    assert measure([(X[:300], y[:300]) for X, y in sites], test, False, 10).comparison[2][0] == pytest.approx(
        10.4, abs=1
    )


def test_parallel_sgd_is_as_good_as_serial():
    from post import trial

    aucs = np.mean([[roc_auc_score(truth, p) for p in both] for truth, *both in map(trial, range(10))], axis=0)
    assert aucs[0] > 0.9
    assert aucs[1] == pytest.approx(aucs[0], abs=0.005)
