import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from kit.common import command, hospitals, patients
from kit.onnx_runtime import run_onnx
from kit.varied_models import MODELS, THREE, TWO, model_of, widened
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.svm import SVC

from dsml_flower import InputError, simulate
from dsml_flower.strategies import CascadeSVM, NewtonLogistic, Regression

NO_PART = {
    "newton, formula": "spline",
    "ensemble": "ensemble-svm",
    "ensemble, 3": "ensemble-svm",
    "cox": "Cox",
}


@pytest.fixture
def new():
    warnings.simplefilter("ignore")
    rows = widened(patients(1000, 9), 9).drop(columns="label")
    rows.loc[::7, "ward"] = np.resize(["south", None, "EAST", "west.", "?"], len(rows[::7]))
    rows.loc[::11, ["age", "weight"]] = np.nan
    rows["stage"] = rows["stage"].where(rows.index % 13 > 0, np.resize([np.nan, 7], len(rows)))
    return rows


def precision(name):
    return 1e-4 if hasattr(MODELS[name][0], "kernel") else 1e-9  # `predict` takes kernel values in 32 bits


def exported(model, folder, *flags):
    pytest.importorskip("onnx")
    model.save(folder / "model.npz")
    return command("export", folder / "model.npz", "--out", folder / "m.onnx", *flags)


@pytest.mark.parametrize("name", MODELS)
def test_onnx_runtime_gives_what_predict_gives(name, new, tmp_path):
    shown = exported(model := model_of(name), tmp_path)
    assert shown.status == 0
    assert ("holds training rows" in shown.err) == (name.startswith(("cascade", "ensemble")) or name == "dsvm")
    pytest.importorskip("onnx").checker.check_model(tmp_path / "m.onnx", full_check=True)
    found, expected = run_onnx(tmp_path, new), model.predict(new)
    assert found["prediction"] == pytest.approx(expected, nan_ok=True)
    assert found["scores"] == pytest.approx(model.decision_function(new), abs=precision(name))
    if "probabilities" in found or "probability" in name or name.startswith("newton"):
        assert found["probabilities"] == pytest.approx(model.predict_proba(new), abs=precision(name))


@pytest.mark.parametrize("name", MODELS)
def test_a_pipeline_gives_what_predict_gives_or_is_refused_by_name(name, new):
    model = model_of(name)
    if name in NO_PART:
        with pytest.raises(InputError, match=f"no part for .*{NO_PART[name]}"):
            model.to_sklearn()
        return
    kept = pickle.dumps(model.to_sklearn())
    assert b"dsml_flower" not in kept
    pipeline, over = pickle.loads(kept), new["weight"].to_numpy() if name == "poisson" else 1
    assert pipeline.predict(new) * over == pytest.approx(model.predict(new), nan_ok=True)
    if hasattr(pipeline, "predict_proba") or "probability" in name or name.startswith("newton"):
        assert pipeline.predict_proba(new) == pytest.approx(model.predict_proba(new), abs=precision(name))


def test_onnx_runs_without_this_package(new, tmp_path):
    exported(model := model_of("landmark"), tmp_path)
    pytest.importorskip("onnxruntime")
    new.to_csv(tmp_path / "new.csv", index=False)
    code = """
import csv, sys
sys.modules["dsml_flower"] = None
import numpy as np, onnxruntime
rows, session = list(csv.DictReader(open("new.csv"))), onnxruntime.InferenceSession("m.onnx")
cell = lambda one, text: text if one.type == "tensor(string)" else float(text or "nan")
feed = {one.name: np.array([[cell(one, row[one.name])] for row in rows]) for one in session.get_inputs()}
print(*session.run(["prediction"], feed)[0])
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == model.predict(tmp_path / "new.csv").tolist()


def test_a_sites_baseline_and_recodes_and_worded_numbers_are_built_in(tmp_path):
    warnings.simplefilter("ignore")
    sites = {site: rows.rename(columns={"dose": "prediction"}) for site, rows in hospitals().items()}
    sites["oslo"] = sites["oslo"].replace({"ward": {"east": "Øst (2)"}})
    sites["oslo"]["age"] = sites["oslo"]["age"].astype(object).where(sites["oslo"]["age"] < 75, ">74")
    recode = ["oslo:ward:Øst (2)=east", "age:>74=78"]
    model = simulate(NewtonLogistic(site_intercepts=True), sites, label="label", recode=recode).model
    assert (
        "median baseline" in exported(model, tmp_path).err
        and "'oslo'" in exported(model, tmp_path, "--site", "olso").err
    )
    assert "prediction_" in exported(model, tmp_path, "--site", "oslo").out
    expected = model.predict_proba(sites["oslo"], site="oslo")
    assert run_onnx(tmp_path, sites["oslo"])["probabilities"] == pytest.approx(expected)
    assert model.to_sklearn(site="oslo").predict_proba(sites["oslo"]) == pytest.approx(expected)


def test_a_row_whose_term_has_no_value_gets_no_prediction(new, tmp_path):
    exported(model_of("newton, formula"), tmp_path)
    found = run_onnx(tmp_path, new[:3].assign(weight=[0, -1, 70]))
    assert list(map(bool, found["prediction"])) == [False, False, True] and np.isnan(found["probabilities"][:2]).all()


@pytest.mark.parametrize("classes", [TWO, THREE])
def test_coefficients_are_scikit_learns_in_the_columns_own_units(classes):
    rows = patients(300, classes=classes).dropna()
    X, y = rows[["age", "dose"]].to_numpy(), rows["label"].to_numpy()
    model = simulate(NewtonLogistic(C=0.1), (X, y), sites=3, scaling="none").model
    peer = LogisticRegression(C=0.1, solver="newton-cholesky", tol=1e-12).fit(X, y)
    assert model.coef_ == pytest.approx(peer.coef_, abs=1e-6) and model.intercept_ == pytest.approx(
        peer.intercept_, abs=1e-5
    )
    assert model.to_sklearn().predict_proba(X) == pytest.approx(peer.predict_proba(X), abs=1e-6)
    svm = simulate(CascadeSVM(kernel="linear"), (X, y), sites=3, scaling="none").model
    assert svm.coef_ == pytest.approx(SVC(kernel="linear").fit(X, y).coef_, abs=0.02)
    assert not hasattr(model_of("landmark"), "coef_")


def test_a_regressions_coefficients_are_named():
    rows = widened(patients(300)).dropna()
    model = simulate(Regression(family="gaussian"), rows, sites=3, formula="visits ~ age * dose + ward").model
    terms = pd.get_dummies(rows[["age", "dose", "ward"]], prefix_sep="=", drop_first=True).assign(
        **{"age:dose": rows["age"] * rows["dose"]}
    )
    peer, found = LinearRegression().fit(terms, rows["visits"]), dict(zip(model.coef_names, model.coef_, strict=True))
    assert found == pytest.approx(dict(zip(terms, peer.coef_, strict=True)) | {"ward=east": 0}, abs=1e-7)
    assert model.intercept_ == pytest.approx(peer.intercept_)
