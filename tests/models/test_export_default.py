"""An SVM with sigmoids, which `auto` may deliver, exports in both ways with its probabilities."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from kit.common import patients
from kit.onnx_runtime import run_onnx
from kit.varied_models import THREE, model_of, widened

from dsml_flower import simulate
from dsml_flower.methods.svm.predictors import Pairwise
from dsml_flower.models.predictors import Adjusted

pytestmark = pytest.mark.filterwarnings("ignore")
KERNEL_PRECISION = 1e-3  # `predict` takes kernel values in 32 bits.


def assert_exports_agree(model, rows, folder):
    pytest.importorskip("onnx")
    model.to_onnx(folder / "m.onnx")
    outputs = run_onnx(folder, rows)
    pipeline = pickle.loads(pickle.dumps(model.to_sklearn()))
    for predicted in (outputs["prediction"], pipeline.predict(rows)):
        assert predicted.tolist() == model.predict(rows).tolist()
    for probabilities in (outputs["probabilities"], pipeline.predict_proba(rows)):
        np.testing.assert_allclose(probabilities, model.predict_proba(rows), atol=KERNEL_PRECISION)


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_svm_that_auto_delivers_exports(n_classes, tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 3)).round(2), columns=["x", "y", "z"])
    product = rows.prod(axis=1)  # No pair of columns can fit it.
    labels = np.take(THREE, np.searchsorted(np.linspace(-0.3, 0.3, n_classes + 1)[1:-1], product))
    model = simulate("auto", rows.assign(label=labels), label="label", sites=2).model
    assert model._predictor.plain.kind == "pairwise"
    assert_exports_agree(model, rows, tmp_path)


def test_an_svm_that_lacks_a_class_has_coupled_probabilities(tmp_path):
    model = model_of("ensemble, 3")
    members = model._predictor.members
    lacking = next(member for member in members if len(member.classes) == 2)
    svm = Pairwise(lacking, 3)
    sigmoids = np.array([[0.7, -1.0], [1.2, 0.3], [2.0, 0.1]])
    assert_exports_agree(replace(model, _predictor=Adjusted(svm, 3, sigmoids)), widened(patients(200, 9)), tmp_path)
