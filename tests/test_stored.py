"""What users stored with any release still opens. Add a folder for each new format version; never change an old one."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from kit.onnx_runtime import run_onnx
from kit.paths import STORED
from kit.running import command

from dsml_flower import load_model
from dsml_flower.clients import Policy
from dsml_flower.engines.consortium.joining import read_invitation
from dsml_flower.engines.consortium.protocol import digest_of_token
from dsml_flower.engines.consortium.register import Register
from dsml_flower.models.storage import FORMAT_VERSION
from dsml_flower.protocol.masking import SiteKey
from dsml_flower.site.keys import secret_in
from dsml_flower.site.site_file import read_site_file
from dsml_flower.study.study_file import read_study

FIRST = STORED / "1"


@pytest.mark.parametrize("kind", ["logistic", "pairwise", "ensemble", "one-versus-rest"])
def test_a_model_scores_as_it_did(kind):
    model, expected = load_model(FIRST / f"{kind}.npz"), pd.read_csv(FIRST / "scores.csv").filter(like=f"{kind} ")
    assert model.classes.tolist() == ["a", "b", "c"]
    np.testing.assert_allclose(model.scores(FIRST / "rows.csv", site="oslo")[:10], expected, atol=2e-3)


def test_a_study_keeps_its_settings_and_runs(tmp_path):
    study = read_study(FIRST / "study.toml")
    assert (study.strategy, study.missing, study.sites, study.seed) == ("dsvm", ("dose=-999",), 2, 3)
    assert (study.method_settings["C"], study.method_settings["row_free"]) == (10, True)
    assert command("fit", "--study", FIRST / "study.toml", "--out", tmp_path).status == 0


def test_a_site_file_keeps_its_settings(tmp_path):
    site = read_site_file(FIRST / "site.toml")
    assert site.policy == Policy(
        allow_rows=True,
        allowed_columns=["age", "dose", "ward", "label"],
        min_rows=20,
        min_group_rows=6,
        max_hessian_columns_per_row=0.25,
    )
    assert (site.name, site.jobs, site.data.encoding, site.data.drop) == ("oslo", 2, "cp1252", ("ward",))
    assert command("check", shutil.copytree(FIRST, tmp_path / "site") / "site.toml", "--label", "label").status == 0


def test_an_audit_log_adds_up():
    shown = command("audit", FIRST / "audit.jsonl")
    assert "5 messages sent" in shown.out and "1 refused" in shown.out and not shown.err


def test_a_model_of_version_2_applies_its_recodes():
    second = FIRST.with_name("2")
    scores = load_model(second / "recoded.npz").scores(FIRST / "rows.csv", site="oslo")
    np.testing.assert_allclose(scores[:10], pd.read_csv(second / "scores.csv"), atol=1e-6)


def test_a_key_stays_the_same_key():
    """The sample is Alice's key in RFC 7748, section 6.1."""
    public = "8520f0098930a754748b7ddcb43ef75a0dbf3a0d26381af4eba4a98eaa9b4e6a"
    assert SiteKey(secret_in(FIRST.with_name("2"))).public == public


def test_a_consortium_still_knows_its_sites_and_a_site_its_approvals(tmp_path):
    """The keys in the sample were made for it, and guard nothing."""
    folder = shutil.copytree(FIRST.parent, tmp_path / "stored") / "2"
    register, site = Register(folder / "hub"), folder / "oslo"
    assert register.invited()["pisa"].token == digest_of_token(read_invitation(folder / "pisa.invite").token)
    status = json.loads(command("site", "status", site, "--json").out)
    assert (status["fingerprint"], status["tables"]) == (register.member("oslo").fingerprint, ["wards"])
    (approval,) = status["approved"]
    assert (approval["purpose"], approval["columns"]) == ("A sample", ["age", "dose", "ward", "label"])
    shown = command("audit", *site.glob("studies/*")).out
    assert approval["id"] in shown and "No line is changed or missing" in shown
    (site / "audit.head").unlink()
    assert "would not show" in command("audit", site).out


@pytest.mark.filterwarnings("ignore:Imputed")
def test_a_model_of_version_3_computes_its_terms():
    third = FIRST.with_name("3")
    expected = pd.read_csv(third / "predictions.csv").prediction
    np.testing.assert_allclose(load_model(third / "count.npz").predict(FIRST / "rows.csv")[:10], expected, rtol=1e-9)


@pytest.mark.filterwarnings("ignore:Imputed")
def test_a_model_of_version_4_keeps_its_probabilities_and_threshold():
    model, expected = (
        load_model(FIRST.with_name("4") / "adjusted.npz"),
        pd.read_csv(FIRST.with_name("4") / "predictions.csv"),
    )
    np.testing.assert_allclose(model.predict_proba(FIRST / "rows.csv")[:20, 1], expected["p"], atol=1e-4)
    assert model.predict(FIRST / "rows.csv")[:20].tolist() == expected["prediction"].tolist()


@pytest.mark.filterwarnings("ignore:Imputed")
def test_a_model_of_version_5_keeps_the_terms_of_its_dot():
    fifth = FIRST.with_name("5")
    expected = pd.read_csv(fifth / "predictions.csv").prediction
    np.testing.assert_allclose(load_model(fifth / "dot.npz").predict(FIRST / "rows.csv")[:10], expected, rtol=1e-9)


@pytest.mark.parametrize("kind", ["mixed-linear", "mixed-logistic", "proportional-odds"])
def test_mixed_and_ordinal_models_of_version_5_predict_as_they_did(kind):
    model = load_model(STORED / "5" / f"{kind}.npz")
    expected = pd.read_csv(STORED / "5" / "kinds-predictions.csv")
    if kind == "mixed-linear":
        predicted = model.predict(expected[["age"]], site="oslo")
    else:
        predicted = model.predict_proba(expected[["age"]], site="oslo")[:, -1]
    np.testing.assert_allclose(predicted, expected[kind], rtol=1e-9)


@pytest.mark.parametrize("sample", ["1/logistic", "1/one-versus-rest", "2/recoded", "3/count", "4/adjusted"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_old_model_is_saved_in_the_newest_format_and_predicts_alike(sample, tmp_path):
    old = load_model(STORED / f"{sample}.npz")
    old.save(tmp_path / "model.npz")
    assert json.loads(np.load(tmp_path / "model.npz")["about"].tobytes())["format_version"] == FORMAT_VERSION
    rows = FIRST / "rows.csv"
    np.testing.assert_array_equal(load_model(tmp_path).decision_function(rows), old.decision_function(rows))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_one_versus_rest_model_is_still_exported(tmp_path):
    pytest.importorskip("onnx")
    model = load_model(FIRST / "one-versus-rest.npz")
    rows = pd.read_csv(FIRST / "rows.csv")[:10]
    expected = pd.read_csv(FIRST / "scores.csv").filter(like="one-versus-rest ")
    np.testing.assert_allclose(model.to_sklearn().decision_function(rows), expected, atol=2e-3)
    model.to_onnx(tmp_path / "m.onnx")
    np.testing.assert_allclose(run_onnx(tmp_path, rows)["scores"], expected, atol=2e-3)


def test_a_model_with_a_threshold_says_what_it_is():
    assert repr(load_model(STORED / "4" / "adjusted.npz")).startswith("<Model: pairwise, ")
