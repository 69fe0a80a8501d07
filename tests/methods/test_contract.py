"""What every method in the catalogue must do, with the predictor that it fits. A new one joins by itself."""

from functools import cache

import numpy as np
import pytest
from kit.hospitals import hospitals, patients
from kit.paths import KIT_POLICY

from dsml_flower import InputError, RunError, evaluate, load_model, simulate
from dsml_flower.families import family_named, family_names
from dsml_flower.methods.catalogue import STRATEGIES, variants
from dsml_flower.study.keywords import study_from_settings
from dsml_flower.study.settings import Study

SITES = hospitals()
NEW_ROWS = patients(80, seed=9).dropna()
SETTINGS = {title: {"strategy": name, **settings} for name in STRATEGIES for title, settings in variants(name)}
each_method = pytest.mark.parametrize("title", SETTINGS)


def method_of(title):
    return Study().having(**SETTINGS[title]).make_method()


@cache
def run_of(title, **settings):
    return simulate(method_of(title), SITES, label="label", **settings)


def in_the_clear(title):
    return run_of(title, cv=3)


def decisions(run):
    return run.model.decision_function(NEW_ROWS)


@each_method
def test_masked_equals_clear(title):
    clear = in_the_clear(title)
    masked = run_of(title, cv=3, masked=True)
    assert masked.report["masked"] and not clear.report["masked"]
    np.testing.assert_allclose(decisions(masked), decisions(clear), atol=1e-4)
    assert masked.report["validation"]["overall"]["accuracy"] == clear.report["validation"]["overall"]["accuracy"]


@each_method
def test_validation_scores_every_row_and_beats_guessing(title):
    overall = in_the_clear(title).report["validation"]["overall"]
    assert overall["rows"] == sum(map(len, SITES.values()))
    assert overall["accuracy"] > overall["baseline_accuracy"] + 0.1


@each_method
def test_it_is_saved_and_loaded_with_its_settings(title, tmp_path):
    run = in_the_clear(title)
    run.save(tmp_path)
    loaded = load_model(tmp_path)
    np.testing.assert_array_equal(loaded.decision_function(NEW_ROWS), decisions(run))
    assert study_from_settings(run.report["settings"], "report").make_method().settings() == method_of(title).settings()
    accuracy = np.mean(loaded.predict(NEW_ROWS) == NEW_ROWS["label"])
    assert evaluate(loaded, {"new": NEW_ROWS}).report["validation"]["overall"]["accuracy"] == pytest.approx(accuracy)


@each_method
def test_it_gives_probabilities_as_it_says_or_when_asked(title):
    assert in_the_clear(title).model._predictor.gives_probabilities == method_of(title).needs().gives_probabilities
    probabilities = run_of(title, probability=True).model.predict_proba(NEW_ROWS)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


@each_method
def test_the_kits_policy_masks_it_or_refuses_its_rows(title):
    if "rows" in method_of(title).needs().kinds:
        with pytest.raises(RunError, match="allow-rows"):
            run_of(title, policy=KIT_POLICY)
        return
    run = run_of(title, policy=KIT_POLICY)
    assert run.report["masked"] and run.report["rows_disclosed"] == 0
    assert np.mean(run.model.predict(NEW_ROWS) == in_the_clear(title).model.predict(NEW_ROWS)) > 0.9


@each_method
def test_a_family_that_it_does_not_fit_is_refused_by_name(title):
    method = method_of(title)
    for name in family_names():
        family = family_named(name)
        competing = ("2",) if family.keeps_competing_at_risk else ()
        study = Study(label="label", family=name, time="time" if family.needs_time else None, competing=competing)
        if method.needs().suits(family):
            assert study.resolved(method).family == name
        else:
            with pytest.raises(InputError, match=f"{name}.* cannot be combined with {SETTINGS[title]['strategy']}"):
                study.resolved(method)


@each_method
@pytest.mark.filterwarnings("ignore:The model holds training rows")
def test_onnx_predicts_the_same(title, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = in_the_clear(title).model
    model.to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    feed = {
        column.name: NEW_ROWS[[column.name]].to_numpy(float if column.type == "tensor(double)" else object)
        for column in session.get_inputs()
    }
    (predicted,) = session.run(["prediction"], feed)
    assert predicted.tolist() == model.predict(NEW_ROWS).tolist()


@each_method
@pytest.mark.filterwarnings("ignore:The model holds training rows")
def test_scikit_learn_predicts_the_same_or_is_refused_by_name(title):
    model = in_the_clear(title).model
    if SETTINGS[title]["strategy"] == "ensemble-svm":
        with pytest.raises(InputError, match="scikit-learn has no part for the vote of ensemble-svm"):
            model.to_sklearn()
    else:
        assert model.to_sklearn().predict(NEW_ROWS).tolist() == model.predict(NEW_ROWS).tolist()
