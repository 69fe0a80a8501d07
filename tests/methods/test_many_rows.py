"""The ways that SGD and DSVM take with large tables or many sites give the usual answers."""

import numpy as np
import pandas as pd
import pytest
from kit.hospitals import hospitals

from dsml_flower import simulate
from dsml_flower.methods.sgd import site as sgd_site
from dsml_flower.methods.svm.dsvm import site as dsvm_site
from dsml_flower.strategies import DSVM, OneShotSGD


def test_sgd_on_values_of_32_bits_gives_the_same_model(monkeypatch):
    exact = simulate(OneShotSGD(), hospitals(classes=("a", "b", "c")), label="label").model
    monkeypatch.setattr(sgd_site, "_LARGE", 0)
    model = simulate(OneShotSGD(), hospitals(classes=("a", "b", "c")), label="label").model
    assert model.coef_ == pytest.approx(exact.coef_, abs=1e-6)


class Alone(list):
    def accuracies(self, X, y, weights):
        return np.array([np.mean(machine.predict(X) == y) for machine in self])


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_models_that_are_scored_together_score_as_each_does_alone(kernel, monkeypatch):
    rows = pd.concat(hospitals(classes=("a", "b", "c")).values())
    how = {"label": "label", "sites": 18, "skew": 0.5}
    together = simulate(DSVM(kernel=kernel), rows, **how)
    monkeypatch.setattr(dsvm_site, "_MANY_MODELS", 99)
    monkeypatch.setattr(dsvm_site, "Panel", Alone)
    assert simulate(DSVM(kernel=kernel), rows, **how).report["accuracy_matrix"] == together.report["accuracy_matrix"]
