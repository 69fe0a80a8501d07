"""Draws that the outcome's likelihood weighs. The estimates are those of the rows before any value went missing."""

import numpy as np
import pandas as pd
import pytest
from kit.policies import MASKED_ON_TOTALS

from dsml_flower import simulate
from dsml_flower.families.likelihoods.risk_sets import risk_sets
from dsml_flower.families.likelihoods.spells import Spells
from dsml_flower.methods.regression.imputation.chains import mixing
from dsml_flower.methods.regression.imputation.chains.messages import SumSweep
from dsml_flower.protocol.sites import Federation
from dsml_flower.site import workspace
from dsml_flower.strategies import Regression
from dsml_flower.tables.chained.compatible import _candidates, _drawn_indices
from dsml_flower.tables.chained.layout import Layout
from dsml_flower.tables.chained.outcome_model import _cumulative_hazards, _partial_information

COX = {"family": "cox", "time": "time"}


def cohort(n_rows):
    """Return complete rows. The marker acts strongly on each outcome, and on the time of censoring."""
    random = np.random.default_rng(0)
    age, noise = random.normal(size=(2, n_rows))
    site = random.choice(3, n_rows, p=[0.2, 0.3, 0.5])
    ward = random.integers(2, size=n_rows)
    marker = 0.5 * age + 0.3 * site + 1.5 * ward + noise - 1
    smoker = 1.0 * (0.6 * marker + random.logistic(size=n_rows) > 0.5)
    risk = 0.4 * age + 0.7 * marker + 0.5 * smoker
    crossed = risk + 0.5 * age * marker
    times = random.exponential([2 * np.exp(-0.4 * marker), np.exp(ward - risk), 4 * np.exp(0.5 * marker)])
    columns = {
        "site": np.char.add("s", site.astype(str)),
        "ward": np.array(["east", "west"])[ward],
        "age": age,
        "marker": marker,
        "smoker": smoker,
        "time": times.min(axis=0),
        "status": times.argmin(axis=0),
        "event": 1 * (times.argmin(axis=0) == 1),
        "score": crossed + 0.3 * marker**2 + random.normal(size=n_rows),
        "died": 1 * (risk + 0.3 * marker**2 + random.logistic(size=n_rows) > 1),
        "falls": random.poisson(np.exp(crossed / 2) * random.gamma(2, 0.5, n_rows)),
    }
    return pd.DataFrame(columns)


def with_gaps(table, outcome):
    random = np.random.default_rng(1)
    log_odds = np.where(table[outcome] > table[outcome].mean(), 1, -1) * (0.3 + table["age"]) - 0.5
    gaps = {name: table[name].mask(log_odds + random.logistic(size=len(table)) > 0) for name in ("marker", "smoker")}
    return table.assign(**gaps)


def fit(table, formula, **settings):
    return simulate(Regression(), table, site_column="site", formula=formula, **settings)


def slopes(run):
    lines = [line for line in run.report["coefficients"] if line["std_error"] and line["term"] != "(intercept)"]
    return np.array([line["estimate"] for line in lines])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "settings", "tolerance"),
    [
        ("status ~ age + marker + smoker + strata(ward)", COX | {"competing": ["2"]}, 0.04),
        ("score ~ age * marker + I(marker^2) + smoker", {"family": "gaussian", "auxiliary": ["ward"]}, 0.04),
        ("died ~ age + marker + I(marker^2) + smoker", {"auxiliary": ["ward"]}, 0.06),
        ("falls ~ age * marker + smoker", {"family": "negative-binomial", "auxiliary": ["ward"]}, 0.04),
    ],
)
def test_the_estimates_are_those_of_the_complete_rows(formula, settings, tolerance):
    table = cohort(20_000)
    outcome = formula.split()[0].replace("status", "event")
    imputed = fit(with_gaps(table, outcome), formula, impute=3, **settings)
    complete = fit(table, formula, **{key: value for key, value in settings.items() if key != "auxiliary"})
    assert slopes(imputed) == pytest.approx(slopes(complete), abs=tolerance)
    assert imputed.report["chains"]["models_outcome"]
    assert not any("too straight" in note for note in imputed.report["notes"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n_rows", "formula", "settings"),
    [
        (200, "died ~ age + marker", {}),
        (200, "event ~ age + marker", COX | {"group": "patient"}),
        (30, "event ~ spline(age, 5) + marker + smoker", COX),
    ],
)
def test_the_outcome_stays_a_predictor_without_need_or_means_to_model_it(n_rows, formula, settings, monkeypatch):
    monkeypatch.setattr(mixing, "MAX_SWEEPS", 2)
    table = with_gaps(cohort(n_rows), "event").sort_values("site").assign(patient=np.arange(n_rows) // 2)
    table["patient"] = table["site"] + table["patient"].astype(str)
    assert not fit(table, formula, impute=2, **settings).report["chains"]["models_outcome"]


def test_a_site_that_forgets_everything_draws_the_same_values(monkeypatch):
    table = with_gaps(cohort(150), "event")
    monkeypatch.setattr(mixing, "MAX_SWEEPS", 2)
    kept = fit(table, "event ~ age * marker + smoker", impute=2, **COX)
    monkeypatch.setattr(workspace, "MAX_BYTES", 0)
    assert np.array_equal(slopes(fit(table, "event ~ age * marker + smoker", impute=2, **COX)), slopes(kept))
    assert kept.report["chains"]["models_outcome"]


@pytest.mark.slow
def test_no_score_is_over_the_few_censored_patients_of_a_level(monkeypatch):
    table = with_gaps(cohort(400), "event")
    table.loc[table.index[(table["ward"] == "west") & (table["event"] == 0)][2:], "event"] = 1
    heard = []
    evidence = Federation.evidence

    def watched(sites, request):
        heard.append((request, evidence(sites, request)))
        return heard[-1][1]

    monkeypatch.setattr(Federation, "evidence", watched)
    monkeypatch.setattr(mixing, "MAX_SWEEPS", 2)
    fit(table, "event ~ marker * ward", impute=2, **COX, **MASKED_ON_TOTALS)
    request, total = [pair for pair in heard if isinstance(pair[0], SumSweep)][-1]
    (interaction,) = Layout(request.plan).drawn_terms.values()
    of_event, of_censoring = total.scores[0, -2:, interaction]
    assert of_event.all() and not of_censoring.any()


def test_the_hazards_allow_for_entry_and_ties_and_the_information_is_the_risk_sets_variance():
    entries, exits = np.array([[0.0, 0, 0, 2, 0], [2, 2, 3, 5, 6]])
    spells = Spells(entries, exits, np.array([1, 1, 0, 1, 0]), np.zeros(5, int))
    sets = risk_sets(spells, np.ones(5), True, keeps_competing=False)
    # Efron's rule counts 4 at risk and then 3, of whom each tied event is half of one.
    of_tied, of_others = 1 / 4 + 1 / 6, 1 / 4 + 1 / 3
    expected = [of_tied, of_tied, of_others, 1 / 2, of_others + 1 / 2]
    assert _cumulative_hazards(sets, np.ones(5), sets.term_weight) == pytest.approx(expected)
    line = np.array([1.0, 2, 4, 8, 3])
    information = _partial_information(sets, line[None], np.ones(5), np.ones(5))
    assert information[0, 0] == pytest.approx(2 * line[[0, 1, 2, 4]].var() + line[3:].var())


@pytest.mark.parametrize("spread", [1.0, 0.25])
def test_a_choice_among_candidates_keeps_the_distribution_given_the_outcome(spread):
    random = np.random.default_rng(0)
    values = random.normal(1, np.sqrt(0.5), 20_000)  # A standard normal, given that it plus another is 2.
    for _ in range(10):
        candidates = _candidates(values, 1.0, spread, 2, random)
        values = candidates[_drawn_indices(-((2 - candidates) ** 2) / 2, random), np.arange(len(values))]
    assert [values.mean(), values.var()] == pytest.approx([1, 0.5], abs=0.02)
