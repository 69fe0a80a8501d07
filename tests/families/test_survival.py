"""Cox's and Fine and Gray's fits with entry times, strata and competing events, against R's on the pooled rows."""

import json
from pathlib import Path

import numpy as np
import pytest
from kit.follow_up import episodes, fit, followed
from kit.policies import MASKED_ON_TOTALS

from dsml_flower import InputError
from dsml_flower.evaluation.concordance import concordant_pairs
from dsml_flower.families.likelihoods.cox import CoxLikelihood
from dsml_flower.families.likelihoods.risk_sets import risk_sets
from dsml_flower.families.likelihoods.spells import Spells
from dsml_flower.families.likelihoods.subdistribution import observation_curve
from dsml_flower.models.matrix import Matrix

ANSWERS = json.loads((Path(__file__).parent / "r_answers" / "survival.json").read_text())
FROM_ZERO = {"time": "days", "entry": None}
FINE_GRAY = {"family": "fine-gray", "competing": "2"}
STUDIES = {
    "late entry": (followed, "event ~ age + arm", {}),
    "late entry, robust": (followed, "event ~ age + arm", {"se": "robust"}),
    "frequency weights": (followed, "event ~ age + arm", {"weights": "copies"}),
    "sampling weights": (followed, "event ~ age + arm", {"weights": "w"}),
    "episodes": (episodes, "event ~ age + treated", {"group": "id", "se": "model"}),
    "episodes, clustered": (episodes, "event ~ age + treated", {"group": "id"}),
    "cause-specific": (followed, "status ~ age + arm", {"competing": "2", **FROM_ZERO}),
    "strata": (followed, "event ~ age + arm + strata(stage)", FROM_ZERO),
    "strata and entry": (followed, "event ~ age + arm + strata(stage)", {"se": "robust"}),
    "fine-gray, strata": (followed, "status ~ age + arm + strata(stage)", FINE_GRAY | FROM_ZERO),
    "fine-gray": (followed, "status ~ age + arm", FINE_GRAY | FROM_ZERO),
    "fine-gray, frequency weights": (followed, "status ~ age + arm", {"weights": "copies", **FINE_GRAY, **FROM_ZERO}),
    "fine-gray, sampling weights": (followed, "status ~ age + arm", {"weights": "w", **FINE_GRAY, **FROM_ZERO}),
    "fine-gray, late entry": (followed, "status ~ age + arm", {"positive": "1", **FINE_GRAY}),
    "fine-gray, episodes": (episodes, "status ~ age + treated", {"group": "id", **FINE_GRAY}),
}


@pytest.mark.parametrize("name", STUDIES)
def test_a_masked_fit_equals_that_of_r(name):
    table, formula, settings = STUDIES[name]
    report = fit(table(), formula, **MASKED_ON_TOTALS, **settings).report
    for figure in ("estimate", "std_error"):
        np.testing.assert_allclose([row[figure] for row in report["coefficients"]], ANSWERS[name][figure], rtol=1e-6)
    assert report["log_likelihood"] == pytest.approx(ANSWERS[name]["log_likelihood"], abs=1e-6)


def by_definition(spells, X, coef, weight_at):
    """The loss, and each time's Schoenfeld residual and covariance, without ties and one risk set at a time."""
    loss, residuals, covariances = 0.0, [], []
    events = np.flatnonzero(spells.status == 1)
    for event in events[np.lexsort((spells.exit[events], spells.stratum[events]))]:
        risks = weight_at(event) * np.exp((X - X[event]) @ coef)
        loss += np.log(risks.sum())
        residuals.append(X[event] - risks @ X / risks.sum())
        covariances.append(np.cov(X.T, aweights=risks, bias=True))
    return loss, np.array(residuals), np.array(covariances)


def random_spells(n_strata, n_rows=300):
    random = np.random.default_rng(n_strata)
    entry = random.uniform(0, 10, n_rows) * (random.random(n_rows) < 0.8)
    status = random.integers(0, 3, n_rows)
    return Spells(entry, entry + random.exponential(2, n_rows), status, random.integers(0, n_strata, n_rows))


def weights_at_risk(spells, keeps_competing):
    curve = observation_curve(spells, np.ones(len(spells.exit)))

    def weight_at(event):
        time = spells.exit[event]
        weights = 1.0 * ((spells.entry < time) & (time <= spells.exit))
        if keeps_competing:
            lingers = (spells.status == 2) & (spells.exit < time)
            weights += lingers * curve.weight(spells.stratum, spells.exit, np.full(len(weights), time))
        return weights * (spells.stratum == spells.stratum[event])

    return weight_at


@pytest.mark.parametrize("keeps_competing", [False, True])
@pytest.mark.parametrize("n_strata", [1, 3, 60])
def test_risk_sets_keep_their_digits_after_far_greater_risks_have_left(n_strata, keeps_competing):
    spells = random_spells(n_strata)
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(size=300), -spells.exit])
    coef = np.array([[0.5, 8.0, 0.0]])  # The risks span e^100, and the greatest leave first.
    ones = np.ones(300)
    sets = risk_sets(spells, ones, False, keeps_competing)
    likelihood = CoxLikelihood(Matrix.of_array(X), spells.status == 1, ones, 1, spells, sets)
    loss, residuals, covariances = by_definition(spells, X, coef[0, :-1], weights_at_risk(spells, keeps_competing))
    derivatives = likelihood.derivatives(coef)
    assert derivatives.loss == pytest.approx(loss, rel=1e-10)
    np.testing.assert_allclose(derivatives.gradient[:-1], -residuals.sum(axis=0), rtol=1e-8)
    np.testing.assert_allclose(likelihood.schoenfeld_sums(coef), residuals, atol=1e-9)
    np.testing.assert_allclose(likelihood.scores(coef)(np.arange(300)).sum(axis=0), derivatives.gradient, rtol=1e-8)
    multipliers = random.normal(size=len(residuals))
    expected = np.tensordot(multipliers, covariances, 1)
    np.testing.assert_allclose(likelihood.information_over_time(coef, multipliers), expected, atol=1e-8)


@pytest.mark.parametrize("keeps_competing", [False, True])
@pytest.mark.parametrize("n_strata", [1, 4])
def test_concordance_compares_each_event_with_its_risk_set(n_strata, keeps_competing):
    spells = random_spells(n_strata)
    spells = spells._replace(entry=np.floor(spells.entry), exit=np.ceil(spells.exit))
    risks = np.random.default_rng(0).integers(0, 20, 300)
    weight_at = weights_at_risk(spells, keeps_competing)
    expected = np.zeros((2, 300))
    for event in np.flatnonzero(spells.status == 1):
        pairs = weight_at(event) * ~((spells.status == 1) & (spells.exit == spells.exit[event]))
        both = np.array([pairs * (np.sign(risks[event] - risks) + 1) / 2, pairs])
        expected += both
        expected[:, event] += both.sum(axis=1)
    np.testing.assert_allclose(concordant_pairs(spells, risks, keeps_competing), expected, atol=1e-9)


def test_a_term_that_is_the_same_within_each_stratum_is_dropped():
    notes = fit(followed(), "event ~ age + stage + strata(stage)").report["notes"]
    assert any("collinear" in note and "'stage=II', 'stage=III'" in note for note in notes)


@pytest.mark.parametrize("strata", ["pair", "site:code"])
def test_matched_sets_stay_at_their_sites(strata):
    table = followed().assign(pair=lambda rows: rows.id // 2, code=lambda rows: rows.id // 2)
    report = fit(table, f"event ~ age + arm + strata({strata})", cv=3, **FROM_ZERO, **MASKED_ON_TOTALS).report
    estimates = [row["estimate"] for row in report["coefficients"]]
    np.testing.assert_allclose(estimates, ANSWERS["matched sets"]["estimate"], rtol=1e-6)
    with pytest.raises(InputError, match=r"matched sets of .* have none"):
        fit(table, f"event ~ age + strata({strata})", times=[30], **FROM_ZERO)
