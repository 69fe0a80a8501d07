"""A reader of model.npz that follows the manual with NumPy alone, against `Model.predict`."""

import csv
import json
import re
import unicodedata
from itertools import combinations, product
from string import ascii_letters

import numpy as np
import pandas as pd
import pytest
from kit.common import hospitals, patients
from kit.paths import ROOT, STORED
from scipy.interpolate import CubicSpline

from dsml_flower import load_model, simulate
from dsml_flower.clients import Policy
from dsml_flower.strategies import DSVM, CascadeSVM, EnsembleSVM, LandmarkSVM, NewtonLogistic, OneShotSGD

SAMPLES = STORED / "1"
_SPELLINGS = (ROOT / "docs" / "data-files.md").read_text().split("### Missing values")[1]
USUAL = {"", *re.findall("`([^`]+)`", _SPELLINGS.split("###")[0]), *(f".{letter}" for letter in ascii_letters)}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def name_key(name):
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())


def by_value(text):
    return float(text) if re.fullmatch(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[+-]\d+)?", text) else text


def is_missing(cell, name, options):
    def spellings(option):
        entries = (re.fullmatch(r"(?:([^=]*[^=<>!][^=]*)=)?(.*)", entry) for entry in options.get(option, []))
        return {entry[2] for entry in entries if entry[1] is None or name_key(entry[1]) == name_key(name)}

    missing = (USUAL | spellings("missing")) - (spellings("not_missing") - {""}) | spellings("site_missing")
    return by_value(cell) in map(by_value, missing)


def encode(row, schema):
    cells = {name_key(name): " ".join(unicodedata.normalize("NFC", cell).split()) for name, cell in row.items()}
    x, options = [], schema["options"]
    for column in schema["columns"]:
        cell = cells[name_key(column["name"])]
        missing = is_missing(cell, column["name"], options)
        if column["levels"] is None:
            value = column["mean"] if missing else float(cell)
            x.append((value - column["mean"]) / column["scale"] if schema.get("scaled", True) else value)
            continue
        exact = name_key(column["name"]) in map(name_key, options["distinct_levels"])
        key = str if exact else lambda text: by_value(text.casefold().removesuffix("."))
        hits = [not missing and key(cell) == key(level) for level in column["levels"]]
        x += hits + [not missing and not any(hits)] * column["other_level"] + [missing] * column["missing_level"]
    return x


def kernel(arrays, X, V):
    code, gamma, degree, coef0 = arrays["kernel"]
    if code == 1:
        return np.exp(-gamma * ((X[:, None] - V) ** 2).sum(axis=2))
    if code == 2:
        return (gamma * X @ V.T + coef0) ** degree
    return np.tanh(gamma * X @ V.T + coef0) if code == 3 else X @ V.T


def logistic(arrays, X, site):
    coef = arrays["coef"]
    own = site is not None and "sites" in arrays
    z = X @ coef[:, :-1].T + (arrays["site_intercepts"][list(arrays["sites"]).index(site)] if own else coef[:, -1])
    odds = np.exp(np.hstack([np.zeros_like(z), z]) if len(coef) == 1 else z)
    return odds / odds.sum(axis=1, keepdims=True)


def pairwise(arrays, X, k):
    """The predicted indices, and the scores with 0 for an unknown class."""
    starts, classes = arrays["coef_starts"], arrays["classes"]
    W = np.zeros((len(starts) - 1, len(arrays["intercept"])))
    W[np.repeat(np.arange(len(W)), np.diff(starts)), arrays["coef_pairs"]] = arrays["coef_values"]
    decisions = (X if arrays["kernel"][0] == 0 else kernel(arrays, X, arrays["vectors"])) @ W + arrays["intercept"]
    votes, t = np.zeros((2, len(X), k))
    for decision, (first, second) in zip(decisions.T, combinations(classes, 2), strict=True):
        votes[:, first] += decision > 0
        votes[:, second] += decision <= 0
        t[:, first] += decision
        t[:, second] -= decision
    return classes[votes[:, classes].argmax(axis=1)], votes + t / (3 * (abs(t) + 1))


def ensemble(arrays, X, k):
    members = [{} for _ in arrays["shapes/kernel"]]
    for name in ("kernel", "classes", "vectors", "intercept", "coef_starts", "coef_pairs", "coef_values"):
        values = arrays[f"each/{name}"]
        for member, shape in zip(members, arrays[f"shapes/{name}"], strict=True):
            member[name], values = values[: shape.prod()].reshape(shape), values[shape.prod() :]
    answers = [pairwise(member, X, k) for member in members]
    return sum(np.eye(k)[predicted] + scores / (2 * k * len(members)) for predicted, scores in answers)


def predict(model_file, rows_file, site):
    """The class names, and the scores or totals."""
    with np.load(model_file) as file, open(rows_file, encoding="utf-8") as rows:
        arrays = dict(file)
        schema = json.loads(arrays["about"].tobytes())["schema"]
        X = np.array([encode(row, schema) for row in csv.DictReader(rows)], float)
    names, kind = np.array(schema["classes"]), str(arrays["kind"])
    if kind == "pairwise":
        predicted, scores = pairwise(arrays, X, len(names))
        return names[predicted], scores
    if kind == "logistic":
        scores = logistic(arrays, X, site)
    elif kind == "ensemble":
        scores = ensemble(arrays, X, len(names))
    else:
        scores = kernel(arrays, X, arrays["landmarks"]) @ arrays["coef"][:-1] + arrays["coef"][-1]
    return names[scores.argmax(axis=1)], scores


def assert_read_alike(model_file, rows_file, kind, site=None):
    with np.load(model_file) as file:
        assert file["kind"] == kind
    model, (names, scores) = load_model(model_file), predict(model_file, rows_file, site)
    assert names.tolist() == list(map(str, model.predict(rows_file, site=site)))
    assert len(set(names)) > 1
    theirs = model.scores(rows_file, site=site)
    if kind in ("pairwise", "ensemble") and len(model.classes) == 2:  # these scores are margins
        return
    known = theirs != -1
    np.testing.assert_allclose(scores[known], theirs[known], atol=1e-9 if kind == "logistic" else 2e-3)


def assert_fit_is_read_alike(folder, strategy, sites, kind, rows=None, site=None, **settings):
    simulate(strategy, sites, label="label", **settings).model.save(folder / "model.npz")
    (patients(80, seed=9) if rows is None else rows).to_csv(folder / "rows.csv", index=False)
    assert_read_alike(folder / "model.npz", folder / "rows.csv", kind, site)


@pytest.mark.parametrize("kind", ["logistic", "pairwise", "ensemble", "one-versus-rest"])
def test_a_stored_model(kind):
    assert_read_alike(SAMPLES / f"{kind}.npz", SAMPLES / "rows.csv", kind, "oslo" if kind == "logistic" else None)


@pytest.mark.parametrize("classes", [("no", "yes"), ("a", "b", "c", "d")], ids=len)
@pytest.mark.parametrize(
    ("strategy", "kind", "site"),
    [
        (NewtonLogistic(C=1), "logistic", None),
        (NewtonLogistic(C=1, site_intercepts=True), "logistic", "leeds"),
        (OneShotSGD(), "logistic", None),
        (DSVM(kernel="linear"), "pairwise", None),
        (DSVM(kernel="poly", degree=2, coef0=1.5), "pairwise", None),
        (DSVM(kernel="sigmoid", coef0=-0.5), "pairwise", None),
        (CascadeSVM(rounds=1), "pairwise", None),
        (LandmarkSVM(rounds=2), "pairwise", None),
        (EnsembleSVM(), "ensemble", None),
    ],
)
def test_a_new_model(strategy, kind, site, classes, tmp_path):
    assert_fit_is_read_alike(tmp_path, strategy, hospitals(classes=classes), kind, site=site)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_an_ensemble_whose_members_lack_classes(kernel, tmp_path):
    sites = hospitals(classes=("a", "b", "c"))
    sites |= {"bern": sites["bern"].query("label != 'a'"), "leeds": sites["leeds"].query("label == 'c'")}
    assert_fit_is_read_alike(tmp_path, EnsembleSVM(kernel=kernel), sites, "ensemble")


def test_awkward_cells(tmp_path):
    random = np.random.default_rng(0)
    choices = {"Blood Group": ["A", "a", "B"], "stage": ["1", "2", "007", ""], "region": ["NA", "EU", "Asia"]}
    sites = {
        name: frame.assign(**{column: random.choice(values, len(frame)) for column, values in choices.items()})
        for name, frame in hospitals().items()
    }
    sites["bern"].loc[0, "ward"] = "isolation"  # too rare to be named, so it is the other level
    awkward = {
        "AGE": ["-999", "-999.0", " 71 ", "?", "4.5e1"],
        "dose": ["-3", "0.5", "NULL"],
        "ward": ["EAST", " west. ", "isolation", "new", "", "NA", "<=5"],
        "blood_group": ["A", "a", "b", "B", ""],
        "stage": ["1.0", "+2", "007", "7", "n/a", "1E0"],
        "region": ["NA", "eu", "N/A", "Mars"],
    }
    rows = pd.DataFrame({column: random.choice(values, 80) for column, values in awkward.items()})
    settings = {"missing": ["age=-999", "<=5"], "not_missing": ["region=NA"], "distinct_levels": ["blood group"]}
    settings |= {"categorical": ["stage"], "positive": ["no"], "policy": Policy()}
    assert_fit_is_read_alike(tmp_path, OneShotSGD(), sites, "logistic", rows, **settings)
    columns = json.loads(np.load(tmp_path / "model.npz")["about"].tobytes())["schema"]["columns"]
    assert any(column["other_level"] for column in columns) and any(column["missing_level"] for column in columns)


def test_the_manual_is_enough_to_predict_from_terms():
    with np.load(SAMPLES.with_name("3") / "count.npz") as file:
        schema, coef = json.loads(file["about"].tobytes())["schema"], file["coef"][0]
    rows, columns = pd.read_csv(SAMPLES / "rows.csv")[:10], {column["name"]: column for column in schema["columns"]}

    def value(node):
        if node["op"] in ("column", "number"):
            return rows[node["value"]].to_numpy() if node["op"] == "column" else node["value"]
        return {"log": np.log, "+": np.add}[node["op"]](*map(value, node["of"]))

    def entries(factor):
        column = columns[factor["feature"]]
        if column["levels"] is not None:
            return np.array([rows[column["name"]] == level for level in column["levels"]])
        cells = value(column["source"] or {"op": "column", "value": column["name"]})
        cells = np.nan_to_num(cells, nan=column["mean"])
        if not factor["df"]:
            return cells[None]
        knots = schema["knots"][f"spline({column['name']}, {factor['df']})"]
        spline, inside = CubicSpline(knots, np.eye(len(knots)), bc_type="natural"), np.clip(cells, knots[0], knots[-1])
        return (spline(inside) + spline(inside, 1) * (cells - inside)[:, None]).T[1:]

    x = []
    for term in schema["terms"]:
        numbers = [columns[f["feature"]] for f in term if not f["df"] and columns[f["feature"]]["levels"] is None]
        r = np.prod([np.hypot(one["mean"], one["scale"]) for one in numbers])
        c = np.prod([one["mean"] for one in numbers]) * (schema["intercept"] and len(numbers) == len(term))
        x += [(np.prod(parts, axis=0) - c) / np.sqrt(r**2 - c**2) for parts in product(*map(entries, term))]
    predicted = np.exp(coef[:-1] @ np.array(x) + coef[-1]) * rows[schema["options"]["exposure"]]
    np.testing.assert_allclose(predicted, pd.read_csv(SAMPLES.with_name("3") / "predictions.csv").prediction, rtol=1e-9)


def test_the_manual_is_enough_for_sigmoids_and_a_threshold():
    arrays, expected = (
        dict(np.load(SAMPLES.with_name("4") / "adjusted.npz")),
        pd.read_csv(SAMPLES.with_name("4") / "predictions.csv"),
    )
    t = predict(SAMPLES.with_name("4") / "adjusted.npz", SAMPLES / "rows.csv", None)[1][:20, 1]
    third = 3 * (t - np.rint(t))  # a score holds the margin m as m / (3 * (abs(m) + 1))
    (a, b), m = arrays["sigmoids"][0], third / (1 - abs(third))
    np.testing.assert_allclose(p := 1 / (1 + np.exp(-a * m - b)), expected["p"], atol=1e-4)
    assert (p >= arrays["threshold"]).tolist() == expected["prediction"].astype(bool).tolist()
