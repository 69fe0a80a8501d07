"""What a mixed model reports and predicts, against lme4 on the pooled rows."""

import json
import math
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from kit.clustered import TRIAL, clustered
from kit.onnx_runtime import run_onnx
from kit.policies import MASKED_ON_TOTALS
from scipy import stats

from dsml_flower import describe, evaluate, load_model, simulate
from dsml_flower.strategies import Regression

pytestmark = pytest.mark.filterwarnings("ignore:.*(baseline|random effects were set to 0)")

ANSWERS = json.loads(Path(__file__).with_name("lme4_answers.json").read_text())
MODELS = {
    "slope": {"formula": "y ~ arm + age + (1 + arm | centre)", "family": "gaussian"},
    "numeric_slope": {"formula": "y ~ arm + dose + (dose | site)", "family": "gaussian", "scaling": "none"},
    "binomial": {"formula": "ill ~ arm + age + (1 | site)"},
    "poisson": {"formula": "falls ~ arm + (1 | site)", "family": "poisson"},
}
FIRST_ROWS = TRIAL.head()


def fit(rows=TRIAL, by_site=False, **settings):
    return simulate(Regression(by_site=by_site), rows, site_column="centre", **settings)


@cache
def fitted(name):
    return fit(by_site=True, **MODELS[name], **MASKED_ON_TOTALS)


def predictions(model, rows, site=None):
    if len(model._schema.outcome.names):
        return model.predict_proba(rows, site=site)[:, 1]
    return model.predict(rows, site=site)


@pytest.mark.parametrize("name", ["slope", *(pytest.param(name, marks=pytest.mark.slow) for name in list(MODELS)[1:])])
def test_the_sds_and_the_sites_effects_are_lme4s(name):
    run, answer = fitted(name), ANSWERS[name]
    sds = np.sqrt(np.diag(answer["covariance"]))
    assert [line["sd"] for line in run.report["random_effects"]] == pytest.approx(sds, rel=0.01)
    assert run.report["random_effects"][0]["term"] == "(intercept)"
    effects = run.report["mixed_model"]["site_effects"]
    assert [line["effect"] for line in effects] == pytest.approx(np.ravel(answer["effects"]), abs=0.002 * sds.max())
    assert [line["sd"] for line in effects] == pytest.approx(np.ravel(answer["effect_sds"]), rel=0.01)
    assert predictions(run.model, FIRST_ROWS) == pytest.approx(answer["typical"], rel=1e-3)
    assert predictions(run.model, FIRST_ROWS, "c00") == pytest.approx(answer["at_first_site"], rel=1e-3)


def test_the_correlations_and_the_prediction_interval_follow_from_lme4s():
    model, answer = fitted("slope").report["mixed_model"], ANSWERS["slope"]
    (intercept, covariance), (_, slope) = answer["covariance"]
    assert model["correlations"][0]["correlation"] == pytest.approx(covariance / math.sqrt(intercept * slope), abs=1e-3)
    assert model["groups"][0]["icc"] == pytest.approx(intercept / (intercept + answer["residual_sd"] ** 2), abs=1e-3)
    reach = stats.t.ppf(0.975, 10 - 2) * math.sqrt(slope + answer["errors"][1] ** 2)
    (interval,) = model["prediction_intervals"]
    assert (interval["low"], interval["high"]) == pytest.approx(
        answer["fixed"][1] + np.array([-reach, reach]), abs=0.01
    )
    for line in fitted("slope").report["random_effects"]:
        assert line["ci_low"] < line["sd"] < line["ci_high"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "residual"), [("binomial", math.pi**2 / 3), ("poisson", math.log1p(1 / TRIAL.falls.mean()))]
)
def test_the_intraclass_correlation_is_on_the_scale_of_the_link(name, residual):
    ((variance,),) = ANSWERS[name]["covariance"]
    icc = fitted(name).report["mixed_model"]["groups"][0]["icc"]
    assert icc == pytest.approx(variance / (variance + residual), rel=0.01)
    assert fitted(name).report["errors"] == "model"


def test_the_page_says_what_was_done(tmp_path):
    fitted("slope").save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    for words in ("restricted maximum likelihood", "a random slope of arm=drug", "prediction interval", "effect at 0"):
        assert words in page
    assert "least squares" not in page


def test_a_variance_of_zero_is_a_plain_result():
    rows = clustered((30,) * 10, site_sd=0, slope_sd=0)
    rows["y"] -= rows.groupby("centre").y.transform("mean")
    run = fit(rows, formula="y ~ arm + (1 | site)", family="gaussian")
    (line,) = run.report["random_effects"]
    assert line["sd"] == line["ci_low"] == 0 < line["ci_high"]
    assert "so that SD is 0" in " ".join(str(run).split())
    assert run.report["warnings"] == []


@pytest.mark.parametrize("name", ["slope", pytest.param("numeric_slope", marks=pytest.mark.slow)])
def test_unasked_a_sites_effects_are_only_in_its_own_copy(name, tmp_path):
    run = fit(**MODELS[name], **MASKED_ON_TOTALS, audit=tmp_path)
    assert run.report["mixed_model"]["site_effects"] is None
    assert "PredictEffects" not in (tmp_path / "c00" / "audit.jsonl").read_text()
    assert predictions(run.model, FIRST_ROWS, "c00") == pytest.approx(ANSWERS[name]["typical"], rel=1e-3)
    own_copy = load_model(tmp_path / "c00" / "model.npz")
    assert predictions(own_copy, FIRST_ROWS) == pytest.approx(ANSWERS[name]["at_first_site"], rel=1e-3)


def test_no_site_is_sent_anothers_effects():
    predictor = fitted("slope").model._predictor
    assert len({tuple(intercept) for intercept in predictor.site_intercepts.values()}) == 10
    sent = predictor.for_delivery()
    assert all(np.array_equal(sent.at_site(site).coef, predictor.coef) for site in TRIAL.centre.unique())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["slope", "binomial"])
@pytest.mark.parametrize("site", [None, "c00"])
def test_a_saved_or_exported_model_predicts_alike(name, site, tmp_path):
    fitted(name).model.save(tmp_path / "model.npz")
    model = load_model(tmp_path / "model.npz")
    expected = predictions(fitted(name).model, FIRST_ROWS, site)
    assert predictions(model, FIRST_ROWS, site) == pytest.approx(expected)
    pipeline = model.to_sklearn(site=site)
    exported = pipeline.predict_proba(FIRST_ROWS)[:, 1] if name == "binomial" else pipeline.predict(FIRST_ROWS)
    assert exported == pytest.approx(expected)
    model.to_onnx(tmp_path / "m.onnx", site=site)
    outputs = [np.asarray(values) for values in run_onnx(tmp_path, FIRST_ROWS).values()]
    assert any(np.allclose(values.reshape(5, -1)[:, -1], expected) for values in outputs if values.dtype.kind == "f")


@pytest.mark.slow
def test_a_random_slope_beside_a_spline_and_a_chosen_reference_shift_the_right_columns():
    formula = "y ~ arm + spline(age, 3) + (1 + arm + age | site)"
    method = Regression(by_site=True, reference={"arm": "drug"})
    run = simulate(method, TRIAL, site_column="centre", formula=formula, family="gaussian")
    effects = {line["term"]: line["effect"] for line in run.report["mixed_model"]["site_effects"][:3]}
    shift = effects["(intercept)"] + effects["arm=control"] * (TRIAL.arm == "control") + effects["age"] * TRIAL.age
    assert run.model.predict(TRIAL, site="c00") - run.model.predict(TRIAL) == pytest.approx(shift.to_numpy())


@pytest.mark.slow
def test_held_back_rows_are_scored_with_effects_from_their_sites_other_rows():
    rows = clustered((4,) * 30, site_sd=5, slope_sd=0)
    run = fit(rows, formula="y ~ age + (1 | site)", family="gaussian", cv=2)
    # The residual SD is 3.1. An effect from the site's other two rows gives 3.8, from all four 2.7, and none 15.
    assert 3.3 < run.report["validation"]["overall"]["rmse"] < 4.5


@pytest.mark.slow
def test_a_model_of_patients_within_named_sites_is_scored_and_described_elsewhere(tmp_path):
    rows = clustered((20, 25, 30), visits=3)
    rows.loc[:8, "patient_id"] = None
    rows.to_csv(tmp_path / "rows.csv", index=False)
    run = fit(str(tmp_path / "rows.csv"), formula="y ~ visit + (1 | centre/patient_id)", family="gaussian")
    assert run.report["rows_flow"]["incomplete"] == 9
    assert [groups["groups"] for groups in run.report["mixed_model"]["groups"]] == [3, 72]
    run.save(tmp_path / "fit")
    elsewhere = clustered((20, 20), seed=1, visits=3)[["y", "visit"]]
    assert len(run.model.predict(elsewhere, site="c00")) == 120
    scored = evaluate(load_model(tmp_path / "fit" / "model.npz"), {"a": elsewhere[:60], "b": elsewhere[60:]})
    assert scored.report["rows_flow"]["analysed"] == 120
    table = describe(str(tmp_path / "rows.csv"), site_column="centre", formula="~ age", cohort=str(tmp_path / "fit"))
    assert table.report["rows_flow"]["analysed"] == len(rows) - 9
