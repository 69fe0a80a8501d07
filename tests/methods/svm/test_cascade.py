import numpy as np
import pytest
from kit.methods import halves, points, pooled_points, pooled_predictions, run
from sklearn.datasets import load_digits, make_classification

from dsml_flower.strategies import CascadeSVM


def digits():
    return halves(*load_digits(return_X_y=True))


@pytest.mark.parametrize("skew", [None, 0.1])
def test_the_default_rounds_are_near_pooled_training(skew):
    train, test = digits()
    result = run(CascadeSVM(C=10), train, skew=skew)
    assert points(result.model, test) >= pooled_points(train, test, C=10) - 0.3
    assert not result.report["warnings"]
    assert result.report["rows_disclosed"] == sum(result.report["convergence"]["values"])


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_run_to_the_end_it_is_the_pooled_svm_though_each_site_has_one_class(kernel):
    train, test = halves(*make_classification(3_000, 8, n_informative=5, n_classes=4, flip_y=0.1, random_state=0))
    result = run(CascadeSVM(kernel=kernel, rounds=50), dict(list(train.groupby("label"))))
    assert result.report["convergence"]["settled"]
    assert np.mean(result.model.predict(test) == pooled_predictions(train, test, kernel=kernel)) >= 0.998


def test_two_rounds_over_sites_of_one_class_are_reported_as_too_few():
    train, _ = halves(*make_classification(2_000, 8, n_informative=5, random_state=0))
    assert "Raise `rounds`" in run(CascadeSVM(rounds=2), dict(list(train.groupby("label")))).report["warnings"][-1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pendigits", "letter"])
def test_public_tables(public, name):
    train, test = public(name)
    pooled = pooled_predictions(train, test, C=10)
    for skew in (None, 0.1):
        assert (
            points(run(CascadeSVM(C=10), train, skew=skew).model, test) >= 100 * np.mean(pooled == test["label"]) - 0.3
        )
        assert np.mean(run(CascadeSVM(C=10, rounds=50), train, skew=skew).model.predict(test) == pooled) >= 0.998
