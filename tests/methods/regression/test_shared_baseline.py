"""One baseline hazard for all sites, against R's `coxph` without strata."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kit.consortium import Members
from kit.followed import CASES, NEW_PATIENTS, fit, followed
from kit.regression import sites_of, table_of

from dsml_flower import InputError
from dsml_flower.clients import Policy

ANSWERS = json.loads(Path(__file__).with_name("baseline_answers.json").read_text())
QUICK = ("yearly", "strata", "trial", "60 events")

pytestmark = pytest.mark.filterwarnings("ignore:The risks at")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in CASES]
)
def test_estimates_and_risks_are_those_of_coxph_without_strata(name):
    case = CASES[name]
    answer = ANSWERS[name]
    run = case.fit(baseline="shared")
    table = table_of(run.report)
    assert np.abs((table["estimate"] - answer["estimates"]) / answer["errors"]).max() < 0.1
    np.testing.assert_allclose(table["std_error"], answer["errors"], rtol=0.02)
    risks = run.model.predict(NEW_PATIENTS, times=case.times[:2])
    np.testing.assert_allclose(risks, np.array(answer["shared_risks"])[:, :2], atol=0.01)


def test_a_trial_at_one_site_is_dropped_by_default_and_fitted_with_a_shared_baseline():
    rows = followed(300, trial=True)
    by_site = fit(rows).report
    assert by_site["collinear"] == ["z"] and any('baseline="shared"' in note for note in by_site["notes"])
    shared = fit(rows, baseline="shared").report
    within = table_of(shared, "within_sites")["estimate"]
    assert within["x"] == pytest.approx(by_site["coefficients"][0]["estimate"], rel=1e-4)
    assert np.isnan(within["z"]) and np.isfinite(table_of(shared)["estimate"]["z"])
    assert shared["trips"] <= 16


@pytest.mark.slow
def test_further_models_and_folds_share_the_baseline_too(tmp_path):
    rows = followed(trial=True)
    run = fit(rows, method={"unadjusted": True}, against="status ~ x", cv=3, times=[365], baseline="shared")
    alone = fit(rows, "z", baseline="shared").report
    crude = table_of(run.report, "unadjusted")["estimate"]["z"]
    assert crude == pytest.approx(alone["coefficients"][0]["estimate"], abs=1e-3)
    z = table_of(run.report).loc["z"]
    assert run.report["likelihood_ratio"]["statistic"] == pytest.approx((z["estimate"] / z["std_error"]) ** 2, rel=0.1)
    run.save(tmp_path)
    assert "baseline hazard was shared by all sites" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_tiny_sites_and_one_without_events_add_their_time_at_risk():
    rows = followed()
    whole = table_of(fit(rows, baseline="shared").report)
    rows.loc[:1, "site"] = "tiny"
    rows.loc[rows.index[rows["status"] == 0][-80:], "site"] = "healthy"
    rows = pd.concat([rows, rows[:1].assign(site="empty", x=np.nan)])
    split = table_of(fit(rows, baseline="shared").report)
    assert np.abs((split["estimate"] - whole["estimate"]) / whole["std_error"]).max() < 0.05


def test_what_cannot_share_a_baseline_is_refused_by_name():
    rows = followed(300)
    with pytest.raises(InputError, match="site_intercepts"):
        fit(rows, method={"site_intercepts": True}, baseline="shared")
    rows.loc[[*rows.index[rows["status"] == 1][:3], *rows.index[rows["status"] == 0][:30]], "g"] = "w"
    with pytest.raises(InputError, match="'g=w' has too few"):
        fit(rows, "x + strata(g)", baseline="shared")


@pytest.mark.slow
def test_a_consortium_shares_a_baseline_and_each_site_gets_it(tmp_path):
    rows = followed(400, trial=True)
    with Members(tmp_path, sites_of(rows[["site", "x", "z", "time", "status", "sampled"]])) as members:
        model = ("--family", "cox", "--time", "time", "--formula", "status ~ x + z", "--weights", "sampled")
        report = members.approved_fit(*model, "--baseline", "shared", "--times", 365, "--purpose", "controls")
        expected = fit(rows, weights="sampled", baseline="shared").report
        np.testing.assert_allclose(table_of(report)["estimate"], table_of(expected)["estimate"], rtol=1e-6)
        (study,) = (tmp_path / "b" / "studies").iterdir()
        assert json.loads((study / "report.json").read_text())["baseline_hazard"] == expected["baseline_hazard"]
        assert "hazard" in np.load(study / "model.npz")


@pytest.mark.slow
def test_a_rare_term_without_events_has_no_estimate_within_sites_either():
    rows = followed()
    rows["rare"] = 1 * rows.index.isin(rows.index[(rows["status"] == 0) & (rows["time"] > 500)][:8])
    report = fit(rows, "x + rare", baseline="shared").report
    for part in (table_of(report), table_of(report, "within_sites")):
        assert part["estimate"].isna().tolist() == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize("policy", [{}, {"policy": Policy()}])
def test_the_fits_within_sites_go_by_the_compared_sets(policy):
    rows = followed(600)
    rows["z"] = 1 * ((rows["g"] == "u") == (rows["site"] == "a"))  # At each site it follows the stratum,
    lone = rows.index[(rows["site"] == "a") & (rows["time"].between(300, 600)) & (rows["status"] == 1)][0]
    rows.loc[lone, "z"] = 1 - rows.loc[lone, "z"]  # but for one patient.
    report = fit(rows, "x + z + strata(g)", baseline="shared", method={"by_site": True}, **policy).report
    z = report["coefficients"][1]
    assert z["estimate"] is not None and (z.get("within_sites") or {}).get("estimate") is None
    assert any("min-group-rows" in text for text in report["notes"] + report["warnings"])
    assert all(row["estimate"] is None for row in report["by_site"] if row["site"] == "a")


@pytest.mark.slow
@pytest.mark.parametrize("penalty", [{"l1": 0.1}, {"C": 0.005}])
def test_a_penalised_fit_is_that_of_the_rows_at_one_site(penalty):
    rows = followed(500)
    shared = fit(rows, "x + z + g", baseline="shared", method=penalty).report
    alone = fit(rows.assign(site="a"), "x + z + g", method=penalty, policy=None, masked=False).report
    np.testing.assert_allclose(table_of(shared)["estimate"], table_of(alone)["estimate"], atol=0.005)
