"""A survival model's baseline hazard, and the risks that `predict` gives from it."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kit.followed import CASES, NEW_PATIENTS, fit, followed
from kit.onnx_runtime import run_onnx
from kit.paths import STORED
from kit.running import command

from dsml_flower import InputError, load_model
from dsml_flower.clients import Policy

ANSWERS = json.loads(Path(__file__).with_name("baseline_answers.json").read_text())
QUICK = ("plain", "yearly", "entry", "fine-gray")
N_TIMES_WITH_ENOUGH_EVENTS = {"60 events": 2, "yearly": 3}  # Later ones lie within a long last step.
STORED_MODEL = STORED / "5" / "risks.npz"

pytestmark = pytest.mark.filterwarnings("ignore:The risks at")


def predicted(model, folder, *flags, rows=NEW_PATIENTS):
    rows.to_csv(folder / "new.csv", index=False)
    return command("predict", model, folder / "new.csv", *flags)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in CASES]
)
def test_risks_are_within_a_point_of_survfit(name):
    case = CASES[name]
    times = case.times[: N_TIMES_WITH_ENOUGH_EVENTS.get(name)]
    risks = case.fit().model.predict(NEW_PATIENTS, times=times)
    np.testing.assert_allclose(risks, np.array(ANSWERS[name]["risks"])[:, : len(times)], atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"policy": None, "masked": False}, {"policy": Policy()}, {"scaling": "none"}])
def test_other_policies_and_scalings_give_the_same_risks(settings):
    risks = CASES["plain"].fit(**settings).model.predict(NEW_PATIENTS, times=365)
    np.testing.assert_allclose(risks["risk_365"], np.array(ANSWERS["plain"]["risks"])[:, 1], atol=0.01)


def test_the_stored_model_gives_its_own_times_unless_others_are_asked_for(tmp_path):
    expected = pd.read_csv(STORED / "5" / "risks-predictions.csv")
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(predicted(STORED_MODEL, tmp_path).out)), expected)
    asked = pd.read_csv(io.StringIO(predicted(STORED_MODEL, tmp_path, "--times", "0,365.0").out))
    assert asked.columns[2:].tolist() == ["risk_0", "risk_365.0"]
    np.testing.assert_allclose(asked.iloc[:, 2:], np.outer(expected["risk_365"], [0, 1]))


def test_the_pages_recipe_gives_the_stored_models_risks():
    file = np.load(STORED_MODEL)
    expected = pd.read_csv(STORED / "5" / "risks-predictions.csv")
    assert file["hazard_tick"] == 0
    shares = np.clip((1000 - file["hazard_starts"]) / (file["hazard_ends"] - file["hazard_starts"]), 0, 1)
    by_stratum = np.bincount(file["hazard_strata"], file["hazard"] * shares)
    np.testing.assert_allclose(1 - np.exp(-by_stratum[[0, 1, 0]] * expected["prediction"]), expected["risk_1000"])


def test_a_time_within_a_long_step_gets_a_note(tmp_path):
    assert "risks at 1,000 are interpolated" in predicted(STORED_MODEL, tmp_path).err


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ("365,9000", "no risk at 9,000, since the model's follow-up ends at"),
        ("soon", "numbers of 0 or more"),
        ("-1", "numbers of 0 or more"),
    ],
)
def test_times_without_a_risk_are_refused(times, message, tmp_path):
    shown = predicted(STORED_MODEL, tmp_path, f"--times={times}")
    assert shown.status == 2 and message in shown.err and not shown.out


@pytest.mark.filterwarnings("ignore:Imputed")
def test_a_model_without_a_baseline_says_so(tmp_path):
    with pytest.raises(InputError, match="model of a time to an event"):
        load_model(STORED / "3" / "count.npz").predict(STORED / "1" / "rows.csv", times=[1])
    arrays = {name: array for name, array in np.load(STORED_MODEL).items() if not name.startswith("hazard")}
    np.savez(tmp_path / "old.npz", **arrays)
    assert "no baseline hazard" in predicted(tmp_path / "old.npz", tmp_path, "--times", 365).err
    unasked = predicted(tmp_path / "old.npz", tmp_path)
    assert unasked.status == 0 and "risk_" not in unasked.out and "no baseline hazard" in unasked.err


def test_a_damaged_baseline_is_refused(tmp_path):
    arrays = dict(np.load(STORED_MODEL))
    np.savez(tmp_path / "model.npz", **arrays | {"hazard_strata": arrays["hazard_strata"] + 5})
    with pytest.raises(InputError, match="steps of time are out of order"):
        load_model(tmp_path)


def test_a_stratum_with_few_events_or_none_of_the_models_gets_no_risk(tmp_path):
    rows = followed(300)
    rows.loc[[*rows.index[rows["status"] == 1][:3], *rows.index[rows["status"] == 0][:30]], "g"] = "w"
    run = fit(rows, "x + strata(g)", times=[365])
    assert any("no risks in 'g=w'" in warning for warning in run.report["warnings"])
    run.save(tmp_path)
    shown = predicted(tmp_path, tmp_path, rows=NEW_PATIENTS.assign(g=["u", "w", "other"]))
    assert pd.read_csv(io.StringIO(shown.out))["risk_365"].isna().tolist() == [False, True, True]
    assert "no risk in 'g=w'" in shown.err and "1 row got no risk" in shown.err


def test_cause_specific_hazards_give_no_risk():
    rows = followed(300, competing=True)
    with pytest.raises(InputError, match="fine-gray"):
        fit(rows, competing=[2], times=[365])
    with pytest.raises(InputError, match="fine-gray"):
        fit(rows, competing=[2]).model.predict(NEW_PATIENTS, times=[365])


@pytest.mark.slow
def test_a_reference_level_without_events_stops_no_fit():
    rows = followed(300)
    run = fit(rows.assign(z=np.where((rows["status"] == 0) & (rows["x"] > 0), "a", "b")))
    assert any("no baseline hazard" in note for note in run.report["notes"])
    assert "baseline_hazard" not in run.report


@pytest.mark.slow
def test_a_model_with_a_baseline_is_exported_without_it(tmp_path):
    pytest.importorskip("onnx")
    model = load_model(STORED_MODEL)
    with pytest.warns(UserWarning, match="no risks at a time"):
        model.to_onnx(tmp_path / "m.onnx")
    np.testing.assert_allclose(
        run_onnx(tmp_path, NEW_PATIENTS)["prediction"].ravel(), model.predict(NEW_PATIENTS), 1e-5
    )
