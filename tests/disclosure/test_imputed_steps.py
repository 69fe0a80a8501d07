"""Under a policy, no step of time has a sum for each of several imputations."""

from dataclasses import replace

import numpy as np
import pytest
from kit.chained import cohort, with_gaps
from kit.policies import ON_TOTALS

from dsml_flower import InputError, RunError, describe, simulate
from dsml_flower.analyses.describe.weighted import propensity
from dsml_flower.analyses.describe.weighted.messages import WeighStretches
from dsml_flower.clients import Policy
from dsml_flower.methods.regression.effects import step
from dsml_flower.methods.regression.hazards.messages import SumFlow, SumRisks
from dsml_flower.methods.regression.imputation.chains import mixing
from dsml_flower.protocol.sites import Federation
from dsml_flower.strategies import Regression

COMPLETE = cohort(1, 360, [0.25, 0.33, 0.42])
ROWS = with_gaps(COMPLETE, ["sbp"], "event")
STUDY = {"site_column": "site", "time": "time", "times": [0.3, 0.8], "impute": 3, "masked": True}
COX = STUDY | {"formula": "event ~ smoker + sbp", "family": "cox"}
CURVES = STUDY | {"propensity": "smoker ~ sbp", "label": "event"}
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def short_chains(monkeypatch):
    monkeypatch.setattr(mixing, "sweeps_needed", lambda *_: 4)


@pytest.fixture
def by_step(monkeypatch):
    """The imputation and the request of each total by step of time."""
    asked = []

    def recording(ask):
        def record(sites, request):
            if isinstance(request, SumRisks | SumFlow | WeighStretches):
                asked.append((sites.header.imputation.chain, request))
            return ask(sites, request)

        return record

    for name in ("total", "evidence"):
        monkeypatch.setattr(Federation, name, recording(getattr(Federation, name)))
    return asked


def assert_agree(ours, expected, keys):
    """The keys are those of an estimate and of its limits."""
    (estimates, low, high), (due, due_low, due_high) = (
        [np.hstack([line[key] for line in lines]) for key in keys] for lines in (ours, expected)
    )
    assert np.all(np.abs(estimates - due) <= 0.1 * (due_high - due_low) / 3.92)
    np.testing.assert_allclose(high - low, due_high - due_low, rtol=0.1)


def test_standardised_risks_add_no_sum_to_those_of_the_saved_baseline(by_step):
    run = simulate(Regression(), ROWS, effect="smoker", policy=ON_TOTALS, **COX)
    assert all(effect["ci_low"] < effect["ci_high"] for effect in run.report["effects"])
    assert len({(chain, request.coef.tobytes()) for chain, request in by_step}) == 1


def test_weighted_curves_have_one_sum_for_each_stretch(by_step):
    assert len(describe(ROWS, policy=ON_TOTALS, **CURVES).report["survival"]) == 2
    assert [len(request.mean_over) for _, request in by_step] == [3]


@pytest.mark.parametrize("policy", [ON_TOTALS, Policy()])
def test_a_shared_baseline_is_refused_before_any_sum_by_step(policy, by_step):
    with pytest.raises(InputError, match=r'baseline="shared" cannot be combined with `impute`'):
        simulate(Regression(), ROWS, baseline="shared", policy=policy, **COX)
    assert not by_step


@slow
@pytest.mark.parametrize(("rows", "policy"), [(ROWS, None), (COMPLETE, ON_TOTALS)])
def test_a_shared_baseline_runs_without_a_policy_or_without_gaps(rows, policy):
    run = simulate(Regression(), rows, baseline="shared", effect="smoker", policy=policy, **COX)
    assert run.report["baseline_hazard"]["shared"] and run.report["effects"][0]["estimate"] > 0


@slow
@pytest.mark.parametrize("settings", [{}, {"propensity": "smoker ~ sbp"}])
def test_risks_are_those_of_each_imputations_own_sums(settings, monkeypatch):
    rows = ROWS[(ROWS.site != "s0") | (ROWS.time < 0.7)]  # That site borrows the others' hazard.
    ours = simulate(Regression(), rows, effect="smoker", **COX | settings).report["effects"]
    monkeypatch.setattr(step, "_way_for_imputations", lambda sites, _: step._way_for_one_copy(sites))
    expected = simulate(Regression(), rows, effect="smoker", **COX | settings).report["effects"]
    assert_agree(ours, expected, ("estimate", "ci_low", "ci_high"))


@slow
def test_mean_curves_are_the_pooled_ones(monkeypatch):
    expected = describe(ROWS, **CURVES | {"impute": 10}).report
    run_chains = propensity.run_chains
    monkeypatch.setattr(propensity, "run_chains", lambda *a, **k: replace(run_chains(*a, **k), is_protected=True))
    ours = describe(ROWS, **CURVES | {"impute": 10}).report
    assert_agree(ours["survival"], expected["survival"], ("survival", "low", "high"))
    assert ours["log_rank"] == expected["log_rank"] and ours["table1"] == expected["table1"]


@slow
def test_a_site_itself_refuses_sums_by_step_of_each_imputation(monkeypatch):
    monkeypatch.setattr(step, "_way_for_imputations", lambda sites, _: step._way_for_one_copy(sites))
    monkeypatch.setattr(propensity, "_with_mean_curves", propensity._each_alone)
    with pytest.raises(RunError, match="each imputation's sums by step of time"):
        simulate(Regression(), ROWS, effect="smoker", policy=ON_TOTALS, **COX)
    with pytest.raises(RunError, match="each imputation's sums by step of time"):
        describe(ROWS, policy=ON_TOTALS, **CURVES)
