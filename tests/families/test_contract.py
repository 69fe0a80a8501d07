"""What every registered family must do. A new one needs a sample outcome in kit.regression."""

import ast
import re
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from kit.paths import KIT_POLICY
from kit.regression import OUTCOMES, cohort, fit, table_of

import dsml_flower
from dsml_flower import InputError, load_model
from dsml_flower.families import family_named, family_names
from dsml_flower.support.serialisation.json import from_json, to_json
from dsml_flower.tables.options import ColumnOptions

PACKAGE = Path(dsml_flower.__file__).parent
TERMS = "age + sex"
ROWS = cohort().drop(columns="patient")
ROWS["visits"] = ROWS.falls * ROWS.copies
ROWS["grade"] = np.digitize(ROWS.weight, [2700, 3000, 3400])
ROWS["status"] = np.where(ROWS.event == 1, 1, 2 * ROWS.died)
# The outcomes and settings of the families that statsmodels is no reference for.
OTHER_OUTCOMES = {
    "fine-gray": ("status", {"time": "days", "competing": "2"}),
    "negative-binomial": ("visits", {"exposure": "years"}),
    "ordinal": ("grade", {}),
}
each_family = pytest.mark.parametrize("name", family_names())


@cache
def study(name, **settings):
    if name in OTHER_OUTCOMES:
        outcome, roles = OTHER_OUTCOMES[name]
        return fit(ROWS, f"{outcome} ~ {TERMS}", name, **roles, **settings)
    assert name in OUTCOMES, f"Give the family {name} a sample outcome in kit.regression."
    return fit(ROWS, TERMS, name, **settings)


def in_the_clear(name):
    return study(name, cv=3, masked=False)


def figures(run):
    return table_of(run.report)[["estimate", "std_error"]].astype(float)


@each_family
def test_masked_equals_clear_and_validation_gives_its_measures(name):
    clear = in_the_clear(name)
    masked = study(name, cv=3, masked=True)
    assert masked.report["masked"] and not clear.report["masked"]
    np.testing.assert_allclose(figures(masked), figures(clear), rtol=1e-6)
    for measure in family_named(name).measures:
        expected = clear.report["validation"]["overall"][measure]
        assert np.isfinite(expected)
        # Masked scores of classes are ranked in bins.
        assert masked.report["validation"]["overall"][measure] == pytest.approx(expected, rel=5e-3), measure


@each_family
def test_the_kits_policy_allows_it(name):
    run = study(name, policy=KIT_POLICY)
    assert run.report["masked"]
    np.testing.assert_allclose(figures(run), figures(in_the_clear(name)), rtol=1e-6)


@each_family
def test_a_saved_model_predicts_the_same(name, tmp_path):
    model = in_the_clear(name).model
    model.save(tmp_path / "model.npz")
    loaded = load_model(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.predict(ROWS), model.predict(ROWS))
    np.testing.assert_array_equal(loaded.decision_function(ROWS), model.decision_function(ROWS))


@each_family
@pytest.mark.filterwarnings("ignore:The pipeline predicts the rate")
def test_scikit_learn_predicts_the_same_or_is_refused_by_name(name):
    family = family_named(name)
    model = in_the_clear(name).model
    rows = ROWS.assign(years=1.0)
    if family.compares_classes:
        np.testing.assert_allclose(model.to_sklearn().predict_proba(rows), model.predict_proba(rows))
    elif family.sklearn_regressor:
        np.testing.assert_allclose(model.to_sklearn().predict(rows), model.predict(rows))
    else:
        with pytest.raises(InputError, match=f"no part for a {family.short_name} model"):
            model.to_sklearn()


@each_family
def test_onnx_predicts_the_same_or_is_refused_by_name(name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    family = family_named(name)
    model = in_the_clear(name).model
    if not family.predicts_classes and family.link.onnx_inverse is None:
        with pytest.raises(InputError, match=f"A {family.short_name} model cannot be written as ONNX"):
            model.to_onnx(tmp_path / "model.onnx")
        return
    model.to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    feed = {
        column.name: ROWS[[column.name]].to_numpy(float if column.type == "tensor(double)" else object)
        for column in session.get_inputs()
    }
    (predicted,) = session.run(["prediction"], feed)
    np.testing.assert_allclose(predicted.astype(float), model.predict(ROWS).astype(float))


def test_a_message_cannot_name_an_unknown_family_or_one_of_another_outcome():
    text = to_json(ColumnOptions, ColumnOptions(family="poisson")).replace("poisson", "weibull")
    with pytest.raises(ValueError, match="takes one of: binomial"):
        from_json(ColumnOptions, text.encode())
    schema = in_the_clear("gaussian").model._schema
    with pytest.raises(ValueError, match="does not suit the family poisson"):
        replace(schema, options=replace(schema.options, family="poisson"))


def test_no_file_outside_families_holds_a_familys_name_as_a_value():
    """A sentence may mention one. Without the bare name, nothing can be compared with it or looked up by it."""
    offences = []
    for path in PACKAGE.rglob("*.py"):
        source = path.read_text("utf-8")
        if PACKAGE / "families" in path.parents or not any(name in source for name in family_names()):
            continue
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Constant) and node.value in family_names():
                offences.append(f"{path}:{node.lineno}")
    quoted_name = re.compile(rf"""["']({"|".join(family_names())})["']""")
    offences += [str(path) for path in PACKAGE.rglob("*.jinja") if quoted_name.search(path.read_text("utf-8"))]
    assert offences == []


def test_the_descriptions_import_nothing_heavy():
    code = "import sys, dsml_flower.families; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "scipy", "pandas", "sklearn", "dsml_flower.tables"} & set(loaded)
