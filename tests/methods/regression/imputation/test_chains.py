"""The chained equations, against mice on the pooled rows, and on tables that are hard for them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kit.chained import CASES, cohort, lacking, visits, with_gaps
from kit.policies import MASKED_ON_TOTALS

from dsml_flower import InputError, simulate
from dsml_flower.methods.regression.imputation.chains import mixing
from dsml_flower.methods.regression.imputation.chains.messages import SITES, SumSweep
from dsml_flower.protocol.sites import Federation
from dsml_flower.site import derived_rows, gate, workspace
from dsml_flower.strategies import Regression

ANSWERS = json.loads(Path(__file__).with_name("chains_answers.json").read_text())
THREE_SITES = np.array([0.2, 0.3, 0.5])


def fit(table, formula, impute=2, **settings):
    return simulate(Regression(), table, site_column="site", formula=formula, impute=impute, **settings)


def slopes(run):
    lines = [line for line in run.report["coefficients"] if line["std_error"] and line["term"] != "(intercept)"]
    return np.array([[line["estimate"], line["std_error"]] for line in lines]).T


def models(run):
    return {column["column"]: column for column in run.report["chains"]["columns"]}


@pytest.fixture
def completed(monkeypatch):
    """Each table that a site completes, by the site and the chain."""
    tables = {}

    def watched(rows):
        result = derived_rows.derived(rows)
        if rows.header.imputation is not None:
            tables[rows.site.name, rows.header.imputation.chain] = result.table
        return result

    monkeypatch.setattr(gate, "derived", watched)
    return tables


@pytest.mark.slow
@pytest.mark.parametrize("name", ["every kind of column", "a site lacks a measurement"])
def test_estimates_and_errors_are_those_of_mice(name):
    rows, settings = CASES[name]
    estimates, errors = slopes(fit(rows(), impute=40, **settings))
    expected = ANSWERS[name]
    assert np.abs((estimates - expected["estimates"]) / expected["errors"]).max() < 0.3
    assert errors == pytest.approx(expected["errors"], rel=0.1)


def test_each_column_gets_its_model_and_keeps_its_observed_values(completed):
    table = with_gaps(cohort(1, 300, THREE_SITES), ["sbp", "crp", "smoker", "stage"], "died")
    run = fit(table, "died ~ age + sbp + log(crp) + smoker + stage")
    assert {name: (column["model"], column["scale"]) for name, column in models(run).items()} == {
        "sbp": ("linear", ""),
        "crp": ("linear", "log"),
        "smoker": ("logistic", ""),
        "stage": ("multinomial", ""),
    }
    own = table[table["site"] == "s2"]
    first, second = (completed["s2", chain] for chain in (0, 1))
    is_observed = own["sbp"].notna().to_numpy()
    assert np.array_equal(first.column("sbp").values[is_observed], own["sbp"].dropna())
    assert np.all(first.column("sbp").values[~is_observed] != second.column("sbp").values[~is_observed])
    assert np.allclose(first.column("log(crp)").values, np.log(first.column("crp").values))
    assert set(first.column("smoker").values) == {0, 1} and first.column("stage").complete
    assert run.report["trips"] <= 80


def test_a_site_that_forgets_everything_draws_the_same_values(monkeypatch):
    table = with_gaps(cohort(1, 120, THREE_SITES), ["sbp", "smoker"], "died")
    monkeypatch.setattr(mixing, "MAX_SWEEPS", 3)
    kept = fit(table, "died ~ age + sbp + smoker")
    other_seed = fit(table, "died ~ age + sbp + smoker", seed=1)
    monkeypatch.setattr(workspace, "MAX_BYTES", 0)
    assert np.array_equal(slopes(fit(table, "died ~ age + sbp + smoker")), slopes(kept))
    assert not np.array_equal(slopes(other_seed), slopes(kept))


@pytest.mark.slow
def test_more_imputations_take_no_more_sweeps():
    table = with_gaps(cohort(1, 200, THREE_SITES), ["sbp", "crp"], "score", log_odds=0)
    few, many = (fit(table, "score ~ age + sbp + crp", count, family="gaussian") for count in (2, 6))
    assert few.report["trips"] == many.report["trips"]
    assert models(few)["sbp"]["means"] == models(many)["sbp"]["means"][:2]


@pytest.mark.slow
def test_a_column_of_the_patients_has_one_value_for_each(completed):
    table = with_gaps(visits(1, n_patients=90), ["bmi", "sbp"], "score", log_odds=0)
    run = fit(table, "score ~ age + bmi + sbp", family="gaussian", group="patient")
    assert {name: column["per_cluster"] for name, column in models(run).items()} == {"bmi": True, "sbp": False}
    own = table[table["site"] == "c"].assign(filled=completed["c", 0].column("bmi").values)
    assert np.ptp(own["filled"].to_numpy().reshape(-1, 4), axis=1).max() < 1e-9
    assert own.groupby("patient")["bmi"].count().min() == 0


@pytest.mark.slow
def test_a_site_that_lacks_a_column_gets_another_level_in_each_imputation(completed):
    table = lacking(cohort(2, 2000), "sbp")
    fit(table, "score ~ age + sbp", 8, family="gaussian")
    means = [completed["s5", chain].column("sbp").values.mean() for chain in range(8)]
    assert np.std(means) > 1.5  # Without a site effect it would be 0.7.


@pytest.mark.slow
def test_separation_and_collinearity_do_no_harm(completed):
    table = cohort(1, 300, THREE_SITES)
    table = table.assign(old=1.0 * (table["age"] > 60), months=12 * table["age"], copy=table["sbp"])
    gappy = with_gaps(table, ["old", "sbp"], "score")
    fit(gappy, "score ~ age + old + sbp", family="gaussian", auxiliary=["months", "copy"])
    own = table[table["site"] == "s2"]
    assert np.mean(completed["s2", 0].column("old").values == own["old"]) > 0.93
    assert np.abs(completed["s2", 0].column("sbp").values - own["sbp"]).max() < 2


def test_no_sum_has_the_effect_of_a_tiny_site_or_a_line_of_a_few_patients(monkeypatch):
    table = with_gaps(cohort(1, 300, THREE_SITES), ["sbp"], "died")
    table.loc[table["sbp"].dropna().index[:2], "site"] = "tiny"
    is_thin_cell = (table["stage"] == "I") & (table["died"] == 1)
    table.loc[table.index[is_thin_cell][4:], "died"] = 0
    heard = []
    evidence = Federation.evidence

    def watched(sites, request):
        total = evidence(sites, request)
        heard.append((request, total))
        return total

    monkeypatch.setattr(Federation, "evidence", watched)
    monkeypatch.setattr(mixing, "MAX_SWEEPS", 2)
    table.loc[table.index[table["died"] == 0][::2], "died"] = 2  # With three classes, the outcome is a predictor.
    run = fit(table, "died ~ sbp * stage", **MASKED_ON_TOTALS)
    request, total = [pair for pair in heard if isinstance(pair[0], SumSweep)][-1]
    assert np.all(total.sites == 3) and total.effects[:, SITES].all()
    assert np.all(np.rint(total.information[:, 0, 0]) == len(table))
    assert "stage" not in request.plan.modifiers
    assert any("without its interaction with 'stage'" in note for note in run.report["notes"])


def test_a_model_that_is_too_wide_is_refused_before_a_sweep():
    random = np.random.default_rng(0)
    wards = pd.Series(random.choice([f"w{number}" for number in range(30)], 900)).mask(random.random(900) < 0.2)
    table = cohort(1, 900, THREE_SITES).assign(ward=wards, town=random.choice(list("abcdefghijklmnopqrst"), 900))
    with pytest.raises(InputError, match="coefficients for 'ward', and the limit is 500"):
        fit(table, "score ~ age + ward + town", family="gaussian")


def test_only_chains_that_drift_or_stay_apart_have_not_mixed():
    random = np.random.default_rng(0)
    noise = random.normal(size=(100, 10, 21))
    correlated = (noise[:, :, 1:] + noise[:, :, :-1]) / np.sqrt(2)
    assert sum(map(mixing.has_mixed, correlated)) >= 99
    assert not mixing.has_mixed(noise[0] + 0.5 * np.arange(21))
    assert not mixing.has_mixed(noise[0] + np.arange(10)[:, None])
    assert mixing.r_hat(np.array([[0.0, 0, 1, 3], [0, 0, 3, 5]])) == pytest.approx(np.sqrt(0.5 + 2 / 2))
