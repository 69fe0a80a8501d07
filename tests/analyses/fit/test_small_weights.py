"""Weights that are shares of 1, as scikit-learn's users often give them, must not flatten an SVM."""

import numpy as np
import pytest

from dsml_flower import FederatedClassifier
from dsml_flower.analyses.fit.trials import layout
from dsml_flower.strategies import LandmarkSVM


def parity(n_rows, seed):
    """The class turns on three columns at once, so that only an SVM can learn it."""
    random = np.random.default_rng(seed)
    signs = random.choice([-1.0, 1.0], size=(n_rows, 3))
    return signs + random.normal(0, 0.4, (n_rows, 3)), signs.prod(axis=1) > 0


@pytest.mark.slow
def test_the_landmark_svm_heeds_only_the_product_of_a_weight_and_its_penalty():
    X, y = parity(160, seed=0)
    plain = FederatedClassifier(LandmarkSVM(C=10), sites=1).fit(X, y)
    weighted = FederatedClassifier(LandmarkSVM(C=1e5), sites=1).fit(X, y, sample_weight=np.full(160, 1e-4))
    assert weighted.decision_function(X) == pytest.approx(plain.decision_function(X), abs=0.01)


@pytest.mark.slow
def test_auto_finds_the_svm_whatever_the_unit_of_the_weights(monkeypatch):
    monkeypatch.setattr(layout, "SMALL_TABLE", 0)
    X, y = parity(240, seed=0)
    fitted = FederatedClassifier(sites=1).fit(X, y, sample_weight=np.full(240, 1e-4))
    assert fitted.score(*parity(1_000, seed=1)) > 0.9
