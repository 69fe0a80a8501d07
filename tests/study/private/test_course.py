"""A private study from its first trip to its report. The noise in a count has an SD under 13, and 100 is allowed."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from kit.policies import ON_TOTALS
from kit.private_method import STATED, PrivateMeans, wards
from kit.running import audit_lines, study_on

from dsml_flower import InputError, RunError, load_model, simulate
from dsml_flower.clients import Policy
from dsml_flower.protocol import wire

NOISE = 100


def fit(tables, **settings):
    return simulate(PrivateMeans(), tables, **{"label": "died", **STATED, **settings})


def noisy_requests(folder):
    return [line for line in audit_lines(folder) if line.get("budget")]


@pytest.fixture(scope="module")
def run():
    return fit(wards(), policy=ON_TOTALS, test=wards((500,), seed=1)["bern"])


def test_it_learns_at_unequal_sites_and_states_its_guarantee(run):
    privacy = run.report["privacy"]
    assert (privacy["epsilon"], privacy["delta"], privacy["n_sites"], privacy["is_repeat"]) == (1, 1e-6, 4, False)
    assert abs(privacy["noisy_patients"] - 1334) < NOISE
    assert run.report["test"]["auc"] > 0.7
    assert (run.report["masked"], run.report["trips"]) == (True, 3)
    for words in ("(a noisy count)", "at most 2.72", "together with any one site", "does not cover the patients in it"):
        assert words in str(run)


def test_its_files_open_and_hold_the_guarantee(run, tmp_path):
    run.save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "discrete Gaussian noise" in page and "Who holds" not in page
    rows = wards()["leeds"]
    np.testing.assert_array_equal(load_model(tmp_path / "model.npz").scores(rows), run.model.scores(rows))


def test_nothing_but_noisy_figures_tells_two_tables_apart(tmp_path, caplog):
    """The second has other sizes, gaps, a new level, extreme values and a third class."""
    odd = wards((5, 2000, 0, 77), seed=3)
    odd["bern"] = pd.DataFrame({"age": ["1e9", "", "old"], "ward": ["z", None, "a"], "died": ["yes", "no", "maybe"]})
    told = []
    for tables in (wards(), odd):
        run = fit(tables)
        run.save(tmp_path)
        report = run.report
        report["privacy"]["noisy_patients"] = None
        for site in report["sites"]:
            site["key_fingerprint"] = None
        with np.load(tmp_path / "model.npz") as model:
            about = model["about"].tobytes()
        told.append((json.dumps(report), about, (tmp_path / "study.toml").read_text()))
    assert told[0] == told[1]
    assert "seconds" not in report
    for_the_owner = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert "'bern', 'oslo' is in doubt" in for_the_owner[-1] and not re.search(r"\d|'z'", "".join(for_the_owner))


@pytest.mark.parametrize(
    ("sizes", "masked", "words"),
    [((400,), False, "The site added the whole noise"), ((400, 0), True, "each added the whole noise")],
)
def test_few_sites_add_the_whole_noise(sizes, masked, words):
    run = fit(wards(sizes))
    assert run.report["masked"] is masked and words in str(run) and not run.report["warnings"]
    assert abs(run.report["privacy"]["noisy_patients"] - 400) < NOISE


def test_one_file_is_split_without_dividing_a_patient_or_naming_a_site_from_the_rows():
    table = wards((3000,))["bern"].assign(person=np.arange(3000) // 3, place=["x", "y", "unlisted"] * 1000)
    for skew in (None, 0.3):
        dealt = fit(table, sites=4, skew=skew, group="person", drop=["place"])
        assert abs(dealt.report["privacy"]["noisy_patients"] - 1000) < NOISE

    with pytest.raises(InputError, match="names cannot be taken from the rows"):
        fit(table, site_column="place", drop=["person"])
    split = fit(table, site_column="place", drop=["person"], levels=STATED["levels"] | {"place": ["x", "y", "z"]})
    assert [site["name"] for site in split.report["sites"]] == ["x", "y", "z"]
    assert abs(split.report["privacy"]["noisy_patients"] - 2000) < NOISE
    assert split.model.columns == ["age", "ward"]


@pytest.mark.slow
def test_a_stored_study_is_repeated_at_no_cost_only_if_every_site_has_it(tmp_path):
    tables = wards((300, 200, 100))
    settings = {"policy": Policy(max_epsilon=1.5), "audit": tmp_path}
    first, again = fit(tables, **settings), fit(tables, **settings)
    assert again.report["privacy"] == first.report["privacy"] | {"is_repeat": True}
    np.testing.assert_array_equal(again.model.coef_, first.model.coef_)
    assert "nothing more was spent" in str(again)

    tables["oslo"] = tables["oslo"].iloc[1:]
    changed = fit(tables, **settings)
    assert not changed.report["privacy"]["is_repeat"]
    n_lines = len(noisy_requests(tmp_path / "bern"))
    with pytest.raises(RunError, match="max-epsilon"):  # Even the unchanged sites have now paid twice.
        fit(tables, seed=1, **settings)
    assert len(noisy_requests(tmp_path / "bern")) == n_lines == 3


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"bounds": None, "levels": None}, InputError, "lacking for 3 columns"),
        ({"policy": Policy(min_sites_in_total=5)}, RunError, "masked among 5 sites"),
        ({"policy": Policy(mask_with=("0" * 32,))}, RunError, "does not know the key"),
        ({"policy": Policy(allowed_columns=["age", "died"])}, RunError, "the study uses 'ward'"),
        ({"policy": Policy(max_epsilon=0.5)}, RunError, "max-epsilon"),
        ({"threshold": 2.0}, InputError, "between 0 and 1"),
        ({"test": pd.DataFrame({"age": [50], "died": ["no"]})}, InputError, "The test file"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_spent(tmp_path, settings, error, words):
    with pytest.raises(error, match=words):
        fit(wards((30, 20)), audit=tmp_path, **settings)
    assert not any(noisy_requests(folder) for folder in tmp_path.iterdir())


def test_sites_need_the_same_columns_and_a_test_file_of_others():
    tables = wards((30, 20))
    with pytest.raises(InputError, match="cannot be a site's own"):
        fit(tables, test=tables["bern"])
    tables["leeds"]["dose"] = 1
    with pytest.raises(InputError, match="no column 'dose' at site 'bern'"):
        fit(tables)


def test_a_threshold_is_kept_and_a_weak_guarantee_is_warned_of():
    run = fit(wards((300,)), threshold=0.3, epsilon=50, delta=0.009)
    assert run.report["threshold"] == 0.3
    assert ["next to nothing" in warning for warning in run.report["warnings"]] == [True, False]


def test_run_study_delivers_the_model_and_a_site_without_a_folder_refuses(tmp_path):
    tables = wards((300, 200))
    run = study_on(tables, PrivateMeans(), out=tmp_path, label="died", **STATED)
    np.testing.assert_array_equal(load_model(tmp_path / "leeds" / "model.npz").coef_, run.model.coef_)
    with pytest.raises(RunError, match="no folder to keep a privacy budget"):
        study_on(tables, PrivateMeans(), label="died", **STATED)


def test_a_private_result_cannot_be_a_cohort(run):
    with pytest.raises(InputError, match="exact rows are not known"):
        simulate("newton", wards(), label="died", cohort=run)


def failing(site, request):
    """Return a mod under which that site's reply to that request is lost, after the site has made it."""

    def mod(message, context, call_next):
        reply = call_next(message, context)
        if context.node_config["site"] == site and wire.type_of(wire.unbundle(message.content)[0]) == request:
            raise ConnectionError
        return reply

    return mod


def test_a_paid_model_outlives_its_delivery(tmp_path):
    mods = [failing("leeds", "private.Deliver")]
    run = study_on(wards((30, 20)), PrivateMeans(), mods=mods, out=tmp_path, label="died", **STATED)
    assert "Site 'leeds' took part, but did not get the model" in run.report["warnings"][0]


def test_a_study_that_loses_a_reply_says_that_it_was_charged(tmp_path):
    mods = [failing("leeds", "kit.SumClassesPrivately")]
    with pytest.raises(RunError, match="has charged the whole study"):
        study_on(wards((30, 20)), PrivateMeans(), mods=mods, out=tmp_path, label="died", **STATED)
    assert len(noisy_requests(tmp_path / "bern")) == 1


def test_a_site_that_the_study_does_not_name_is_left_alone(tmp_path):
    named = {"expected_sites": ["bern", "oslo"], "label": "died", **STATED}
    run = study_on(wards((30, 20, 10)), PrivateMeans(), out=tmp_path, **named)
    assert run.report["privacy"]["n_sites"] == 2 and not noisy_requests(tmp_path / "leeds")
