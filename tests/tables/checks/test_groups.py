"""Rows that are not independent: a patient's visits, and copies."""

import numpy as np
import pandas as pd
import pytest
from kit.values import assert_pooled, cohort, cohorts, fit, visits, warned

from dsml_flower import RunError
from dsml_flower.clients import Policy
from dsml_flower.flower_adapters.stock_dsvm import MeasuredDSVM
from dsml_flower.strategies import NewtonLogistic, OneShotSGD

VISITS = {"a": visits(1), "b": visits(2)}


def test_folds_by_patient_end_the_false_accuracy():
    leaky, honest = (
        fit(VISITS, MeasuredDSVM(C=10), cv=3, **how) for how in ({"drop": ["record_id"]}, {"group": "record_id"})
    )
    assert 'group="record_id"' in warned(leaky) and leaky.report["validation"]["overall"]["accuracy"] > 0.68
    assert honest.report["validation"]["overall"]["accuracy"] < 0.6 and "record_id" not in honest.model.columns


def test_errors_are_clustered_by_a_value_at_one_site():
    run = fit(VISITS, group="record_id", policy=Policy(), strict=True)
    patients = np.concatenate([VISITS["a"]["record_id"], VISITS["b"]["record_id"] + 1000])
    sites = {site: rows.drop(columns="record_id") for site, rows in VISITS.items()}
    assert_pooled(run, sites, cov_type="cluster", cov_kwds={"groups": patients})
    assert [site["groups"] for site in run.report["sites"]] == [60, 60]


@pytest.mark.parametrize("skew", [None, 0.5])
def test_a_patient_stays_in_one_simulated_site(skew):
    run = fit(VISITS["a"], OneShotSGD(), group="record_id", sites=4, skew=skew)
    assert sum(site["groups"] for site in run.report["sites"]) == 60


def test_copied_rows_are_said():
    rows = cohort(1)
    assert "hold the same rows" in warned(fit({"a": rows, "b": rows.sample(frac=1, random_state=0)}))
    assert "50 rows in common" in warned(fit({"a": rows, "b": pd.concat([cohort(2), rows[:50]])}))
    assert "exactly twice" in warned(fit({"a": pd.concat([rows, rows]), "b": cohort(2)}))
    assert "are training rows too" in warned(fit(cohorts(), test=rows.copy()))


@pytest.mark.parametrize("strategy", [NewtonLogistic(C=1), OneShotSGD(merge="curvature")], ids=["newton", "curvature"])
@pytest.mark.parametrize(
    ("usual", "rare"), [("ward", "isolation"), ("ward", "annex"), (0.0, 1.0), (37.0, 37.2), ("ward", None)]
)
def test_a_hessian_with_a_line_of_few_rows_is_refused(usual, rare, strategy):
    """'annex' is the reference level. The other site has plenty of each, so the level is in the study."""
    sites = {
        site: rows.assign(odd=[rare] * count + [usual] * (150 - count))
        for (site, rows), count in zip(cohorts().items(), (4, 60), strict=True)
    }
    with pytest.raises(RunError, match=r"'a'.*min-group-rows = 5.*'odd'.*`drop`"):
        fit(sites, strategy, policy=Policy())
    assert fit(sites, strategy, policy=Policy(min_group_rows=4)).report["rows_disclosed"] == 0


def test_the_hessians_rule_counts_patients():
    sites = {site: rows.assign(flag=(rows["record_id"] < 7003) * 1) for site, rows in VISITS.items()}
    as_patients = {site: rows.drop(columns="record_id") for site, rows in sites.items()}
    assert fit(as_patients, NewtonLogistic(C=1), policy=Policy()).report["trips"]
    with pytest.raises(RunError, match="'flag', fewer patients"):
        fit(sites, NewtonLogistic(C=1), group="record_id", policy=Policy())


def test_a_verdict_counts_patients_and_a_test_file_must_not_share_them():
    once = {site: rows.drop_duplicates("record_id") for site, rows in VISITS.items()}
    found = [fit(sites, group="record_id", cv=3).report["validation"]["overall"] for sites in (VISITS, once)]
    by_visit, by_patient = (one["difference_high"] - one["difference_low"] for one in found)
    assert by_visit == pytest.approx(by_patient, rel=0.25)
    run = fit(VISITS["a"][::2], OneShotSGD(), sites=2, group="record_id", test=VISITS["a"][1::2])
    assert "values of 'record_id' are in the training rows too" in warned(run)
