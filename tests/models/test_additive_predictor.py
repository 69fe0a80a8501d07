"""An additive model on new rows, and in a file."""

import json

import numpy as np
import pandas as pd
import pytest
from kit.hospitals import hospitals, patients, write_sites
from kit.made_up_additive import AGE, AGE_WITH_WARD, DOSE, INTERCEPT, WARD, made_up_model
from kit.paths import STORED
from kit.running import command
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

from dsml_flower import InputError, evaluate, load_model
from dsml_flower.support.serialisation.arrays import stack, unstack

MODEL = made_up_model()


def rows(**columns):
    return pd.DataFrame({"age": 55.0, "dose": 1.0, "ward": "east"} | columns)


@pytest.fixture
def saved(tmp_path):
    MODEL.save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def test_a_score_is_the_sum_of_its_cells_values(saved):
    new = rows(age=[40, 55, 70], dose=[-1, np.nan, 1], ward=["north", "west", "east"])
    expected = INTERCEPT + np.array(AGE) + np.take(DOSE, [0, 2, 1]) + np.take(WARD, [0, 1, 0]) + AGE_WITH_WARD
    model = load_model(saved)
    np.testing.assert_array_equal(model.decision_function(new), expected)
    np.testing.assert_allclose(model.predict_proba(new)[:, 1], expit(expected))
    assert model.predict(new).tolist() == ["no", "no", "yes"]


def test_more_classes_take_the_softmax():
    model, new = made_up_model(("a", "b", "c")), patients(30)
    np.testing.assert_allclose(model.predict_proba(new), softmax(model.decision_function(new), axis=1))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("n_others", [0, 2000])
def test_a_value_on_an_edge_is_in_the_cell_below_however_it_was_stored(dtype, n_others):
    assert float(np.float32(50.2)) > 50.2 and float(np.float32(60.9)) > 60.9
    ages = np.array([55, 50.2, 50.21, 60.9, 60.91, *[55] * n_others], dtype)
    scores = MODEL.decision_function(rows(age=ages))[1:5]
    np.testing.assert_array_equal(scores, MODEL.decision_function(rows(age=[45, 55, 55, 65])))


@pytest.mark.slow
def test_the_compiled_search_of_many_rows_finds_the_same_cells(monkeypatch):
    new = patients(500)
    new.loc[:2, "age"] = 50.2, float(np.float32(50.2)), 60.9
    expected = MODEL.decision_function(new)
    monkeypatch.setattr("dsml_flower.methods.additive.predictor._WORTH_COMPILING", 0)
    np.testing.assert_array_equal(MODEL.decision_function(new), expected)


def test_an_unseen_level_adds_nothing_alone_or_in_a_pair():
    with pytest.warns(UserWarning) as said:
        score = MODEL.decision_function(rows(ward=["south"]))
    assert score == INTERCEPT + AGE[1] + DOSE[1]
    assert "unseen category" in str(said[0].message) and "the column's average" in str(said[1].message)


def test_a_gap_is_said_to_be_what_it_is_taken_for(saved, tmp_path):
    new = rows(age=[np.nan, 55, 55], ward=["east", None, "east"])
    (file,) = write_sites(tmp_path, {"new": new})
    shown = command("predict", saved, file, "--scores")
    assert "1 of 'age' as a value above 50.2 and up to 60.9; 1 of 'ward' as the levels 'east', 'north'" in shown.err
    assert len(set(shown.out.splitlines()[1:])) == 1


def test_sites_score_it_as_it_predicts(saved):
    sites = hospitals()
    pooled = pd.concat(sites.values())
    expected = roc_auc_score(pooled["label"], MODEL.decision_function(pooled))
    assert evaluate(saved, sites).report["validation"]["overall"]["auc"] == pytest.approx(expected)


def test_models_of_different_kinds_are_stacked_in_their_order():
    additive = MODEL._predictor.to_arrays()
    models = [additive, {"kind": np.array("other"), "values": np.arange(3)}, additive | {"threshold": np.array(0.2)}]
    models.append(models[1])
    stacked = stack(models)
    np.testing.assert_equal(unstack(stacked), models)
    with pytest.raises(ValueError, match="do not add up"):
        unstack(stacked | {"forms": np.array([0, 0, 1, 2])})


def spoilt(array):
    yield np.zeros((2, 2, 2))
    yield array[:-1]
    yield array.astype(str)
    yield np.full_like(array, np.nan if array.dtype.kind == "f" else 99)
    if array.dtype.kind == "i":
        yield np.full_like(array, -2)


def test_every_array_of_a_file_is_checked(saved, tmp_path):
    arrays = dict(np.load(saved))
    for name in arrays.keys() - {"about", "kind"}:
        for replacement in spoilt(arrays[name]) if arrays[name].dtype.kind != "U" else [arrays[name][:-1]]:
            np.savez(tmp_path / "bad.npz", **(arrays | {name: replacement}))
            with pytest.raises(InputError, match="damaged"):
                load_model(tmp_path / "bad.npz")


def test_no_earlier_release_takes_the_file_for_its_own(saved):
    assert json.loads(np.load(saved)["about"].tobytes())["format_version"] >= 5


def test_the_stored_model_predicts_as_it_did():
    expected = pd.read_csv(STORED / "5" / "additive-predictions.csv")
    np.testing.assert_allclose(load_model(STORED / "5" / "additive.npz").decision_function(expected), expected["score"])


def test_the_manual_is_enough_to_predict():
    file, new = np.load(STORED / "5" / "additive.npz"), pd.read_csv(STORED / "5" / "additive-predictions.csv")
    levels = {column["name"]: column["levels"] for column in json.loads(file["about"].tobytes())["schema"]["columns"]}
    left = {name: file[name] for name in ("edges", "cell_of_slot", "bands", "pair_cells", "values")}

    def take(name, count):
        part, left[name] = np.split(left[name], [count])
        return part

    z = file["intercepts"]
    cells, sizes = [], []
    for name, (n_edges, n_entries, gap_cell) in zip(file["features"], file["columns"], strict=True):
        edges, by_entry = take("edges", n_edges), take("cell_of_slot", n_entries)
        found = by_entry[new[name].map(levels[name].index)] if n_entries else np.searchsorted(edges, new[name])
        cells.append(np.where(new[name].isna(), gap_cell, found))
        sizes.append(max(n_edges, by_entry.max(initial=0), gap_cell) + 1)
        z = z + take("values", sizes[-1])[cells[-1]]
    for first, second, n_first, n_second in file["pairs"]:
        bands = [take("bands", sizes[column])[cells[column]] for column in (first, second)]
        by_crossing = take("pair_cells", n_first * n_second).reshape(n_first, n_second)
        z = z + take("values", int(by_crossing.max()) + 1)[by_crossing[*bands]]
    assert len(file["pairs"]) and not len(left["values"])
    np.testing.assert_allclose(z[:, 0], new["score"])
