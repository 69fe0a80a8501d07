"""Whatever a cell holds, an exported model gives what `predict` gives for it, or no number."""

import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from kit.onnx_runtime import run_onnx
from kit.varied_models import model_of

from dsml_flower import InputError, load_model, simulate
from dsml_flower.strategies import Regression

WARDS = ["male", "Straße", "Øst", "n.b.", "1", "2.1", "0", "100"]
USUAL = {"lab": "1.5", "x": 2.0, "ward": "male", "dose": 2.0}


@cache
def model():
    random, rows = np.random.default_rng(0), 400
    lab, x, dose = random.uniform(0.5, 9, (3, rows)).round(1)
    ward = random.integers(len(WARDS), size=rows)
    frame = pd.DataFrame({"lab": lab.astype(str), "x": x, "ward": np.take(WARDS, ward), "dose": dose})
    frame["y"] = lab + x + ward + dose + random.normal(size=rows)
    settings = {
        "formula": "y ~ lab + x + C(ward) + sqrt(dose - 0.1) + I(1/log(dose + 1))",
        "recode": ["lab:<0.5=0.25,77.7=7,100=10", "x:88.8=8", "ward:3=1"],
        "missing": ["x=99.9", "lab=99.9", "ward=9"],
    }
    return simulate(Regression(family="gaussian"), frame, sites=2, **settings).model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    pytest.importorskip("onnx")
    folder = tmp_path_factory.mktemp("exported")
    model().to_onnx(folder / "m.onnx")
    return folder


def rows_with(column, cells):
    return pd.DataFrame(USUAL | {column: cells})


def predicted(rows):
    """Each row by itself, with NaN for a refusal."""

    def of_row(at):
        try:
            return model().predict(rows.iloc[[at]])[0]
        except InputError:
            return np.nan

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return np.array([of_row(at) for at in range(len(rows))])


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("lab", ["<0.5", " <0.5 ", "4.7", " +4.70 ", "-.5", "1e1", "77.70", "77,7", "99.9", "9.99e1", "099.9"]),
        ("lab", ["", "NA", "[Not Available]", "99.9000015258789"]),
        ("x", np.array([99.9, 88.8, 6.1, 0, np.nan], np.float32)),
        ("x", np.array([99.9, 88.8], np.float32).astype(float)),
        ("dose", np.array([0.1, 0.2, np.nan], np.float32)),
        (
            "ward",
            ["MALE.", "\uff4d\uff41\uff4c\uff45", "\uff2d\uff21\uff2c\uff25", "STRASSE", "øst", "N.B", "\xa0male"],
        ),
        ("ward", ["1.0", "+1", "-0", "2.10", "3", "9.0", "[Unknown]", "7", "007", "never seen"]),
    ],
)
def test_a_usual_cell_gets_predicts_number(column, cells, folder):
    rows = rows_with(column, cells)
    np.testing.assert_allclose(run_onnx(folder, rows)["prediction"], predicted(rows), rtol=1e-7, equal_nan=False)


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("lab", ["4,7", "120/80", "<0.4", "4.7 mg", "1,234", "1 234", "0x10", "1_0", "high", "inf", "1e999", "1e+2"]),
        ("x", [np.inf, 1e300, 99.900001]),
        ("dose", [0.0, 0.05, -1.0]),
        ("ward", ["ma\u200ble", "2,1", "1e+2", "2.0999999046325684", "\uff11"]),
    ],
)
def test_a_cell_that_a_graph_cannot_read_for_sure_gets_no_number_and_spoils_no_other(column, cells, folder):
    found = run_onnx(folder, rows_with(column, [*cells, USUAL[column]]))
    for output in found.values():
        assert np.isnan(output[:-1]).all() and np.isfinite(output[-1])


@pytest.mark.parametrize("column", ["lab", "ward"])
def test_random_text_gets_predicts_number_or_none(column, folder, count=120):
    random = np.random.default_rng(0)
    pieces = [*"0011239+-..,eE /<", "00", "99.9", "77.7", "e+", "male", "\u2212", "\u200b", "\xa0", "\t", "NA", "ß"]
    rows = rows_with(column, ["".join(random.choice(pieces, random.integers(1, 5))) for _ in range(count)])
    found = run_onnx(folder, rows)["prediction"]
    answered = ~np.isnan(found)
    assert answered.sum() > count / 10
    np.testing.assert_allclose(found[answered], predicted(rows[answered]), rtol=1e-7)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["cascade, 3, probability", "ensemble", "ensemble, 3"])
def test_a_vote_makes_no_number_of_a_row_that_has_none(name, tmp_path):
    pytest.importorskip("onnx")
    model_of(name).save(tmp_path / "m.onnx")
    rows = pd.DataFrame(dict.fromkeys(model_of(name).columns, (1.0, 1.0)) | {"age": [np.inf, 60]})
    found = run_onnx(tmp_path, rows)
    assert list(map(bool, found.pop("prediction"))) == [False, True]
    assert all(np.isnan(output[0]).all() and np.isfinite(output[1]).all() for output in found.values())


@pytest.mark.filterwarnings("ignore")
def test_a_pipeline_knows_a_code_in_32_bits_and_in_any_spelling():
    frame = pd.DataFrame(np.random.default_rng(0).uniform(1, 9, (100, 3)), columns=["y", "x", "lab"])
    settings = {"formula": "y ~ x + lab", "missing": ["99.9"], "recode": ["lab:<0.5=1,1=2", "x:88.8=8"]}
    fitted = simulate(Regression(family="gaussian"), frame, sites=2, **settings).model
    rows = pd.DataFrame({"x": np.array([99.9, 88.8, 3], np.float32), "lab": ["<0.5", "1.0", "99.90"]})
    np.testing.assert_allclose(fitted.to_sklearn().predict(rows), fitted.predict(rows))


def test_a_files_name_says_what_it_holds(folder, tmp_path):
    model().save(tmp_path / "m.ONNX")
    assert (tmp_path / "m.ONNX").read_bytes() == (folder / "m.onnx").read_bytes()
    with pytest.raises(InputError, match=r"not as \.pkl"):
        model().save(tmp_path / "m.pkl")
    model().save(tmp_path / "m.npz")
    with pytest.raises(InputError, match=r"ends in \.onnx"):
        model().to_onnx(tmp_path / "m.npz")
    assert load_model(tmp_path / "m.npz").columns == model().columns


def test_levels_that_an_earlier_release_told_apart_stay_apart(tmp_path):
    pytest.importorskip("onnx")
    schema, wide = model()._schema, "\uff4d\uff41\uff4c\uff45"
    ward = schema.design.feature("ward")
    earlier = replace(ward, levels=tuple(wide if level == "Øst" else level for level in ward.levels))
    features = tuple(earlier if feature is ward else feature for feature in schema.design.features)
    stored = replace(model(), _schema=replace(schema, design=replace(schema.design, features=features)))
    stored.to_onnx(tmp_path / "m.onnx")
    found = run_onnx(tmp_path, rows_with("ward", ["male", wide]))["prediction"]
    np.testing.assert_allclose(found, predicted(rows_with("ward", ["male", "Øst"])))
