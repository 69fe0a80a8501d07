import runpy

import numpy as np
import pytest
from kit.paths import ROOT
from sklearn.svm import SVC

from dsml_flower.trainers import OvoSVM


@pytest.mark.parametrize(
    "name", ["pendigits", "mfeat", *(pytest.param(name, marks=pytest.mark.slow) for name in ("letter", "shuttle"))]
)
def test_agreement_with_svc(name, data_dir):
    datasets = runpy.run_path(str(ROOT / "simulations" / "datasets.py"))
    X, y, test_X, _ = datasets["as_arrays"](*datasets["load"](name, data_dir))
    ours, theirs = (make(C=10).fit(X, y).predict(test_X) for make in (OvoSVM, SVC))
    assert np.mean(ours == theirs) >= 0.998
