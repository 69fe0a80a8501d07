"""Both exports of an additive model give what `predict` gives. Most grids are made up, so that rows lie on edges."""

import pickle
from dataclasses import replace
from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kit.common import patients
from kit.onnx_runtime import run_onnx
from kit.varied_models import THREE, TWO, widened

from dsml_flower import InputError, simulate
from dsml_flower.methods.additive.grid import MAX_CELLS, Cuts, Grid, Pair
from dsml_flower.methods.additive.predictor import AdditivePredictor
from dsml_flower.models.model import Model
from dsml_flower.models.predictors import Adjusted
from dsml_flower.strategies import Additive, Regression

pytestmark = pytest.mark.filterwarnings("ignore")

KIT = Path(__file__).parents[3] / "clients" / "site.toml"
COLUMNS = "age + ward + dose + C(stage)"
COMPUTED = "ward + log(weight) + sqrt(age - 1) + I(weight / (age / 35)^2) + I(-dose^3 * 2 + 1)"
CODES = {"missing": ["age=60", "stage=3"], "recode": ["ward:east=west", "dose:<LOD=-2", "age:61=59"]}
STUDIES = {
    "two classes": (TWO, {"formula": f"label ~ {COLUMNS}"}),
    "three classes": (THREE, {"formula": f"label ~ {COLUMNS}"}),
    "codes": (TWO, {"formula": f"label ~ {COLUMNS}", **CODES}),
    "computed": (TWO, {"formula": f"visits ~ {COMPUTED}", "family": "gaussian"}),
    "numbers": (TWO, {"formula": "visits ~ age + dose", "family": "poisson", "exposure": "weight"}),
    "categories": (TWO, {"formula": "label ~ ward + C(stage)", "family": "cox", "time": "days", "positive": ["yes"]}),
}


@cache
def schema_of(name):
    classes, settings = STUDIES[name]
    return simulate(Regression(), widened(patients(150, classes=classes)), sites=1, **settings).model._schema


def with_feature(schema, name, **changes):
    features = [replace(feature, **changes) if feature.name == name else feature for feature in schema.design.features]
    return replace(schema, design=replace(schema.design, features=tuple(features)))


def made_up_cuts(feature, random, edges):
    """A category's slots share cells. Gaps have a cell of their own, or join another."""
    if feature.levels is None:
        cuts = Cuts(feature.name, np.array(edges, float), np.empty(0, np.uint8), 0)
    else:
        n_cells = min(max(feature.width - 1, 2), MAX_CELLS - 1)
        cuts = Cuts(
            feature.name, np.empty(0), random.permutation(np.arange(feature.width) % n_cells).astype(np.uint8), 0
        )
    return replace(cuts, gap_cell=int(random.choice([0, cuts.n_value_cells])))


def made_up_pair(columns, first, second, random):
    bands = [(np.arange(columns[position].n_cells) * 16 // MAX_CELLS).astype(np.uint8) for position in (first, second)]
    bands = [np.arange(len(band), dtype=np.uint8) if len(band) <= 16 else band for band in bands]
    shape = [int(band.max()) + 1 for band in bands]
    cells = random.permutation(np.arange(shape[0] * shape[1]) // 2).reshape(shape)
    return Pair(first, second, *bands, cells.astype(np.uint8))


def made_up_model(schema, edges=None, seed=0):
    """Every cell has a value of its own, so a row in the wrong cell shows."""
    random = np.random.default_rng(seed)
    edges = {"age": np.arange(30.0, 90), "dose": np.arange(-127, 127) / 100} | (edges or {})
    features = schema.for_prediction().design.predictors
    columns = tuple(
        made_up_cuts(feature, random, edges.get(feature.name, np.arange(-9, 400, 2) / 4)) for feature in features
    )
    pairs = tuple(made_up_pair(columns, *positions, random) for positions in combinations(range(len(columns)), 2))
    grid = Grid(columns, pairs)
    n_functions = schema.outcome.n_linear_predictors
    values = random.normal(0, 0.5, (grid.n_cells, n_functions))
    return Model(schema, AdditivePredictor(grid, values, random.normal(size=n_functions)))


def new_rows(n_rows=300):
    rows = widened(patients(n_rows, 9), 9).drop(columns="label")
    rows = rows.assign(dose=rows["dose"].round(2), weight=rows["weight"].round())
    rows.loc[::5, "dose"] = np.nextafter(rows["dose"][::5], np.resize([-9, 9], len(rows[::5])))
    rows.loc[::7, "ward"] = np.resize(["south", None, "EAST", "west.", "?"], len(rows[::7]))
    rows.loc[::11, ["age", "weight"]] = np.nan
    rows["stage"] = rows["stage"].where(rows.index % 13 > 0, np.resize([np.nan, 7], len(rows)))
    return rows


def assert_onnx_agrees(model, rows, folder):
    onnx = pytest.importorskip("onnx")
    model.save(folder / "m.onnx")
    onnx.checker.check_model(folder / "m.onnx", full_check=True)
    outputs = run_onnx(folder, rows)
    assert outputs["prediction"] == pytest.approx(model.predict(rows), nan_ok=True)
    np.testing.assert_allclose(outputs["scores"], model.decision_function(rows), atol=1e-9)
    if model._has_classes:
        np.testing.assert_allclose(outputs["probabilities"], model.predict_proba(rows), atol=1e-9)


def assert_pipeline_agrees(model, rows):
    stored = pickle.dumps(model.to_sklearn())
    assert b"dsml_flower" not in stored
    pipeline = pickle.loads(stored)
    if model._has_classes:
        assert pipeline.predict(rows).tolist() == model.predict(rows).tolist()
        np.testing.assert_allclose(pipeline.predict_proba(rows), model.predict_proba(rows), atol=1e-9)
    else:
        exposure = rows["weight"] if model._schema.options.exposure else 1
        np.testing.assert_allclose(pipeline.predict(rows) * exposure, model.predict(rows), atol=1e-9)


def assert_both_agree(model, rows, folder):
    assert_pipeline_agrees(model, rows)
    assert_onnx_agrees(model, rows, folder)


@pytest.mark.parametrize("name", ["two classes", "three classes", "computed", "numbers"])
def test_values_on_edges_gaps_and_unseen_levels(name, tmp_path):
    assert_both_agree(made_up_model(schema_of(name)), new_rows(), tmp_path)


def test_recodes_and_missing_codes_come_before_the_cells(tmp_path):
    rows = new_rows()
    rows["dose"] = rows["dose"].round(2).astype(object).where(rows.index % 9 > 0, "<LOD")
    assert_both_agree(made_up_model(schema_of("codes")), rows, tmp_path)


def test_a_cox_model_gives_hazard_ratios_in_onnx_alone(tmp_path):
    model = made_up_model(schema_of("categories"))
    assert_onnx_agrees(model, new_rows(), tmp_path)
    with pytest.raises(InputError, match=r"no part for a Cox model\. ONNX has"):
        model.to_sklearn()


@pytest.mark.parametrize(
    ("name", "sigmoids", "threshold"),
    [
        ("two classes", None, 0.3),
        ("two classes", [[0.7, -1.0]], 0.2),
        ("two classes", [[-0.1, 0.4]], None),
        ("three classes", [[0.7, -1.0], [1.2, 0.3], [30, 0]], None),
    ],
)
def test_thresholds_and_sigmoids(name, sigmoids, threshold, tmp_path):
    model = made_up_model(schema_of(name))
    adjusted = Adjusted(model._predictor, len(model.classes), sigmoids and np.array(sigmoids), threshold)
    assert_both_agree(replace(model, _predictor=adjusted), new_rows(), tmp_path)


@pytest.mark.parametrize("ward", [{"other_level": True, "missing_level": True}, {"stand_in": "north"}])
def test_other_levels_stand_ins_and_a_constant_column(ward, tmp_path):
    schema = with_feature(with_feature(schema_of("two classes"), "ward", **ward), "age", constant=True)
    assert_both_agree(made_up_model(schema, {"age": []}, seed=1), new_rows(), tmp_path)


def test_a_decimal_in_32_bits_stays_on_its_edge(tmp_path):
    model = made_up_model(schema_of("numbers"))
    rows = pd.DataFrame({"age": 60, "dose": np.arange(-130, 130) / 100, "weight": 1.0})
    assert_both_agree(model, rows.astype(np.float32), tmp_path)
    np.testing.assert_allclose(run_onnx(tmp_path, rows.astype(np.float32))["rate"], model.predict(rows))


@pytest.mark.parametrize("digits", [8, 9, 15])
def test_so_does_one_that_was_printed_from_32_bits(tmp_path, digits):
    model = made_up_model(schema_of("numbers"))
    rows = pd.DataFrame({"age": 60, "dose": np.arange(-130, 130) / 100, "weight": 1.0})
    printed = rows.assign(dose=[float(f"{dose:.{digits}g}") for dose in rows["dose"].astype(np.float32)])
    assert_both_agree(model, printed, tmp_path)
    np.testing.assert_allclose(run_onnx(tmp_path, printed)["rate"], model.predict(rows))


def test_a_row_whose_term_has_no_value_is_not_taken_for_a_gap(tmp_path):
    pytest.importorskip("onnx")
    model = made_up_model(schema_of("computed"))
    rows = new_rows(4).assign(age=[0, 60, 60, 60], weight=[70, 0, np.inf, 70])
    model.to_onnx(tmp_path / "m.onnx")
    assert np.isnan(run_onnx(tmp_path, rows)["prediction"]).tolist() == [True, True, True, False]
    pipeline = model.to_sklearn()
    for row in range(3):
        with pytest.raises(ValueError, match="infinity"):
            pipeline.predict(rows.iloc[[row]])


@pytest.mark.slow
def test_the_size_follows_the_levels_and_not_their_square(tmp_path):
    sizes = []
    for n_levels in (500, 2000):
        levels = tuple(f"Ward {number}" for number in range(n_levels))
        model = made_up_model(with_feature(schema_of("two classes"), "ward", levels=levels, stand_in=None))
        assert_both_agree(model, new_rows(2100).assign(ward=[f"WARD {number}" for number in range(2100)]), tmp_path)
        sizes.append([(tmp_path / "m.onnx").stat().st_size, len(pickle.dumps(model.to_sklearn()))])
    assert np.all(np.divide(sizes[1], sizes[0]) < 4.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("classes", "settings"),
    [
        (TWO, {"label": "label", "threshold": 0.3, **CODES}),
        (THREE, {"label": "label"}),
        (TWO, {"formula": f"visits ~ {COMPUTED} + constant", "family": "gaussian"}),
        (TWO, {"label": "visits", "family": "poisson", "exposure": "weight"}),
    ],
)
def test_a_model_that_was_fitted_under_the_kits_policy(classes, settings, tmp_path):
    rows = widened(patients(900, classes=classes)).assign(constant=1.0)
    rows.loc[:7, "ward"] = list("ABCDEFGH")  # These are too rare to name.
    run = simulate(Additive(), rows, sites=3, skew=1, masked=True, policy=KIT, **settings)
    new = new_rows().assign(constant=2.0, label=classes[0])
    new["dose"] = new["dose"].round(2)
    assert_both_agree(run.model, new, tmp_path)
