"""A private model clips new rows as its training rows were clipped, wherever it is applied."""

import json

import numpy as np
import pandas as pd
import pytest
from kit.onnx_runtime import run_onnx
from kit.private_tables import table_and_schema
from kit.running import command
from scipy.special import expit

from dsml_flower import load_model
from dsml_flower.models.linear import Logistic
from dsml_flower.models.model import Model

STATED = {"bounds": {"age": (18, 100), "crp": (1, 50)}, "levels": {"sex": ["M", "F"], "y": [0, 1]}}
ROWS = pd.DataFrame(
    {"age": [-5, 18, 40.5, 100, 999] * 4, "crp": [0, 3, 7, 80] * 5, "sex": ["F", "M"] * 10, "y": [0, 1, 1, 0] * 5}
)


def saved(folder, terms):
    """Return a saved model, and the risks that it should give `ROWS`."""
    table, schema = table_and_schema(ROWS, formula=f"y ~ {terms}", **STATED)
    X, _ = schema.design.encode(table)
    coef = np.linspace(-1, 1.5, X.shape[1] + 1)
    Model(schema, Logistic(coef[None])).save(folder / "model.npz")
    return load_model(folder / "model.npz"), expit(X @ coef[:-1] + coef[-1])


@pytest.mark.slow
def test_predict_and_the_pipeline_clip(tmp_path):
    model, risks = saved(tmp_path, "age + I(age^2) + log(crp) + sex")
    with pytest.warns(UserWarning, match="lies outside the model's bounds") as warnings:
        assert model.predict_proba(ROWS)[:, 1] == pytest.approx(risks)
    assert [str(warning.message).split(": ")[1].split(".")[0] for warning in warnings] == [
        "8 of 20 rows are taken as 18 or 100",
        "10 of 20 rows are taken as 1 or 50",
    ]
    assert model.to_sklearn().predict_proba(ROWS[model.columns])[:, 1] == pytest.approx(risks)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_onnx_clips(tmp_path):
    model, risks = saved(tmp_path, "spline(age, 3) + log(crp)*sex")
    model.to_onnx(tmp_path / "m.onnx")
    assert run_onnx(tmp_path, ROWS)["probabilities"][:, 1] == pytest.approx(risks)
    with_gaps = ROWS.assign(age=np.nan)
    assert run_onnx(tmp_path, with_gaps)["probabilities"] == pytest.approx(model.predict_proba(with_gaps))


@pytest.mark.slow
def test_an_evaluation_clips(tmp_path):
    _, risks = saved(tmp_path, "age + log(crp) + sex")
    ROWS.to_csv(tmp_path / "a.csv", index=False)
    done = command("evaluate", tmp_path / "model.npz", tmp_path / "a.csv", "--out", tmp_path / "out")
    assert done.status == 0, done.err
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert report["validation"]["overall"]["brier"] == pytest.approx(np.mean((risks - ROWS["y"]) ** 2))


@pytest.mark.slow
def test_a_test_file_is_clipped_and_no_result_tells_of_an_unlisted_value(tmp_path):
    rows = pd.concat([ROWS] * 100).assign(visits=lambda rows: rows["y"] + 1, sex=["F", "M", "F", "M", "unsure"] * 400)
    rows.to_csv(tmp_path / "a.csv", index=False)
    ROWS.assign(visits=1).to_csv(tmp_path / "b.csv", index=False)
    stated = ["--epsilon", 10, "--bounds", "crp=1:50,visits=0:3", "--levels", "sex=F,M"]
    model = ["--formula", "visits ~ log(crp) + sex", "--family", "poisson", "--test", tmp_path / "b.csv"]
    done = command("fit", tmp_path / "a.csv", "--sites", 3, *model, *stated, "--out", tmp_path / "out")
    assert done.status == 0, done.err
    assert not any(b"unsure'" in path.read_bytes() for path in (tmp_path / "out").iterdir())
