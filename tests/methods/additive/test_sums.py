"""The totals by cell are those of the pooled rows, masked and under the kit's policy, on sites of unequal size."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from kit.policies import MASKED_ON_TOTALS
from scipy.special import expit, softmax
from sklearn.metrics import log_loss, mean_gamma_deviance, mean_poisson_deviance

from dsml_flower import RunError, simulate
from dsml_flower.clients import Policy
from dsml_flower.extending import Method, Needs
from dsml_flower.families import Family
from dsml_flower.families.likelihoods.glm import GlmLikelihood
from dsml_flower.families.links import LogLink
from dsml_flower.methods.additive.grid import Cuts, Grid, Pair
from dsml_flower.methods.additive.sums.asking import find_max_share, starting_intercepts, sum_cells
from dsml_flower.methods.additive.sums.messages import CellSums, Shares

SIZES = {"a": 150, "b": 90, "c": 57, "tiny": 3}
N_ROWS = sum(SIZES.values())
EDGES = np.array([-0.5, 0.0, 0.5])
NO_SLOTS = np.empty(0, int)
COLUMNS = (Cuts("x", EDGES, NO_SLOTS, 0), Cuts("z", EDGES, NO_SLOTS, 0))
HALVES = np.array([0, 0, 1, 1])
GRID = Grid(COLUMNS, (Pair(0, 1, HALVES, HALVES, np.array([[0, 1], [2, 0]])),))
CANDIDATE = Pair(0, 1, np.array([0, 1, 1, 2]), HALVES, np.array([[0, 1], [2, 3], [4, 3]]))


class Summed(Exception):
    """It ends the study, which has no model to deliver."""


@dataclass(kw_only=True, eq=False)
class SumOnce(Method):
    spread: float = 0.3  # of the values
    found: SimpleNamespace = field(default_factory=SimpleNamespace)

    def needs(self):
        families = ("binomial", "gaussian", "poisson", "cox")
        return Needs(replies=(Shares, CellSums), families=families, takes_weights=True, is_scale_free=True)

    def train(self, sites):
        found = self.found
        found.intercepts = starting_intercepts(sites)
        found.values = self.spread * np.random.default_rng(1).normal(size=(GRID.n_cells, len(found.intercepts)))
        found.totals = sum_cells(sites, GRID, found.values, found.intercepts, [CANDIDATE], find_max_share(sites))
        raise Summed


def patients(seed=0):
    random = np.random.default_rng(seed)
    x, z = random.normal(size=(2, N_ROWS))
    return pd.DataFrame({"x": x, "z": z, "site": np.repeat(list(SIZES), list(SIZES.values()))}), random


def summed(table, spread=0.3, rules=MASKED_ON_TOTALS, **settings):
    method = SumOnce(spread=spread)
    with pytest.raises(Summed):
        simulate(method, table, label="y", site_column="site", jobs=1, **rules, **settings)
    found = method.found
    x, z = (np.searchsorted(EDGES, table[name]) for name in ("x", "z"))
    found.members = np.hstack([np.eye(4)[x], np.eye(4)[z], np.eye(3)[cells_in(GRID.pairs[0], x, z)]])
    found.candidate_members = np.eye(5)[cells_in(CANDIDATE, x, z)]
    found.scores = found.intercepts + found.members @ found.values
    return found


def cells_in(pair, x, z):
    return pair.cells[pair.first_bands[x], pair.second_bands[z]]


def assert_sums(found, loss, slopes, curvatures):
    totals = found.totals
    size = np.abs(slopes).max()
    assert totals.loss == pytest.approx(loss, rel=1e-10, abs=0)
    np.testing.assert_allclose(totals.gradient, found.members.T @ slopes, atol=1e-10 * size)
    np.testing.assert_allclose(totals.candidate_gradient, found.candidate_members.T @ slopes, atol=1e-10 * size)
    np.testing.assert_allclose(totals.curvature, found.members.T @ curvatures, rtol=1e-10)


def test_two_classes():
    table, random = patients()
    y = random.binomial(1, 0.3, (N_ROWS, 1))
    found = summed(table.assign(y=y))
    risks = expit(found.scores)
    assert expit(found.intercepts) == pytest.approx([y.mean()])
    assert_sums(found, log_loss(y, risks, normalize=False), risks - y, risks * (1 - risks))
    assert found.totals.squared_gradient == pytest.approx([np.sum((y - risks) ** 2)])
    assert found.totals.weight == N_ROWS


def test_three_classes_with_balanced_weights():
    table, random = patients()
    y = random.choice(3, N_ROWS, p=[0.5, 0.3, 0.2])
    found = summed(table.assign(y=y), class_weight="balanced")
    weights = (N_ROWS / 3 / np.bincount(y))[y, None]
    risks = softmax(found.scores, axis=1)
    errors = risks - np.eye(3)[y]
    assert found.intercepts == pytest.approx([0, 0, 0])
    loss = log_loss(y, risks, normalize=False, sample_weight=weights[:, 0])
    assert_sums(found, loss, weights * errors, weights * risks * (1 - risks))
    assert found.totals.squared_gradient == pytest.approx(np.sum((weights * errors) ** 2, axis=0))


@pytest.mark.parametrize(
    ("unit", "weight_unit"),
    [(1e-20, 1e-12), pytest.param(1e20, 1e12, marks=pytest.mark.slow), pytest.param(1, 1, marks=pytest.mark.slow)],
)
def test_a_measurement_under_sampling_weights_in_any_unit(unit, weight_unit):
    table, random = patients()
    y = unit * random.normal(50, 1, (N_ROWS, 1))
    weights = weight_unit * random.uniform(1, 2, (N_ROWS, 1))
    found = summed(table.assign(y=y, w=weights), spread=unit, family="gaussian", weights="w")
    errors = found.scores - y
    assert_sums(found, np.sum(weights * errors**2) / 2, weights * errors, weights)
    assert found.totals.squared_gradient[0] / np.sum((weights * errors) ** 2) == pytest.approx(1)
    assert found.totals.weight / weights.sum() == pytest.approx(1)


def test_counts_over_an_exposure_by_patient():
    table, random = patients()
    years = random.uniform(1, 3, (N_ROWS, 1))
    y = random.poisson(2 * years)
    patient = np.arange(N_ROWS) // 3
    found = summed(table.assign(y=y, years=years, id=patient), family="poisson", exposure="years", group="id")
    means = years * np.exp(found.scores)
    assert np.exp(found.intercepts) == pytest.approx([y.sum() / years.sum()])
    assert_sums(found, N_ROWS * mean_poisson_deviance(y, means) / 2, means - y, means)
    assert found.totals.squared_gradient == pytest.approx([np.sum(np.bincount(patient, (means - y)[:, 0]) ** 2)])


@pytest.mark.slow
@pytest.mark.parametrize("family", ["binomial", "poisson", "cox"])
def test_a_step_that_goes_much_too_far_still_gives_sums(family):
    table, random = patients()
    table["y"] = random.binomial(1, 0.4, N_ROWS)
    timed = {"time": "days"} if family == "cox" else {}
    if timed:
        table["days"] = random.integers(1, 50, N_ROWS)
    totals = summed(table, spread=1e4, family=family, **timed).totals
    assert all(np.isfinite(total).all() for total in totals)
    assert totals.loss > 1e4


def followed():
    table, random = patients()
    entries = random.integers(0, 5, N_ROWS)
    return table.assign(
        entry=entries, days=entries + random.integers(1, 20, N_ROWS), y=random.choice(3, N_ROWS)
    ), random


FOLLOWED = {"family": "cox", "time": "days", "entry": "entry", "competing": "2"}


def test_a_cause_specific_hazard_with_ties_and_late_entry():
    from statsmodels.duration.hazard_regression import PHReg

    table, _ = followed()
    found = summed(table, **FOLLOWED)
    columns = np.hstack([found.members, found.candidate_members])
    # For statsmodels a row is at risk at its time of entry.
    pooled = PHReg(table["days"], columns, table["y"] == 1, table["entry"] + 0.5, table["site"], ties="efron")
    coef = np.append(found.values, np.zeros(5))
    assert found.totals.loss == pytest.approx(-pooled.loglike(coef))
    gradient = np.append(found.totals.gradient, found.totals.candidate_gradient)
    np.testing.assert_allclose(gradient, -pooled.score(coef), atol=1e-9)
    assert found.totals.curvature[:4].sum() == pytest.approx(np.sum(table["y"] == 1))


@pytest.mark.slow
def test_whole_weights_are_copies_in_the_likelihood():
    table, random = followed()
    copies = random.integers(1, 4, N_ROWS)
    weighted = summed(table.assign(w=copies), weights="w", **FOLLOWED).totals
    expanded = summed(table.loc[table.index.repeat(copies)], rules={}, **FOLLOWED).totals
    for name in ("loss", "gradient", "curvature", "candidate_gradient", "weight"):
        np.testing.assert_allclose(getattr(weighted, name), getattr(expanded, name), atol=1e-9)


@pytest.mark.parametrize("own_rules", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_outlying_outcome_adds_no_more_than_a_few_others_do(own_rules):
    table, random = patients()
    y = random.normal(size=N_ROWS)
    y[0] = 25
    table = table.assign(y=y)[: N_ROWS - SIZES["tiny"] * own_rules]
    rules = {"policy": Policy(min_sites_in_total=1)} if own_rules else MASKED_ON_TOTALS
    found = summed(table, spread=0, rules=rules, family="gaussian")
    errors = found.scores - table[["y"]].to_numpy()
    of_the_outlier = found.totals.gradient[:4].sum() - errors[1:].sum()
    fifth_largest = np.sort(np.abs(errors[:, 0]))[-5]
    assert fifth_largest < -of_the_outlier < 3 * fifth_largest < 10


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_no_fraction_marks_the_cells_of_an_outlying_outcome(family):
    table, random = patients()
    y = random.poisson(6, N_ROWS)
    y[0] = 87
    found = summed(table.assign(y=y), spread=0, family=family)
    n_rows = found.members.sum(axis=0)
    assert found.totals.weight == pytest.approx(N_ROWS)
    assert found.totals.curvature[:, 0] / n_rows == pytest.approx(1 if family == "gaussian" else y.mean())
    outcomes = n_rows * y.mean() - found.totals.gradient[:, 0]
    assert outcomes == pytest.approx(np.rint(outcomes))
    assert np.sort(y)[-5] <= outcomes[:4].sum() - y[1:].sum() < 30


@pytest.mark.slow
def test_a_patient_of_many_rows_keeps_a_few_whole_ones():
    table, random = patients()
    y = random.binomial(1, 0.3, N_ROWS)
    found = summed(table.assign(y=y, id=np.maximum(np.arange(N_ROWS), 59)), spread=0, group="id")
    n_rows = found.totals.curvature[:, 0] / (y.mean() * (1 - y.mean()))
    events = n_rows * y.mean() - found.totals.gradient[:, 0]
    assert np.append(n_rows, events) == pytest.approx(np.rint(np.append(n_rows, events)))
    assert N_ROWS - 60 < found.totals.weight < N_ROWS - 50


def test_values_that_do_not_fit_the_grid_are_refused(monkeypatch):
    table, random = patients()
    monkeypatch.setattr(Grid, "arrays", lambda grid, arrays=Grid.arrays: arrays(Grid(grid.columns, grid.pairs[-1:])))
    with pytest.raises(RunError, match="cannot read the coordinator's request"):
        summed(table.assign(y=random.binomial(1, 0.3, N_ROWS)))


class Gamma(Family):
    name = "gamma"
    link = LogLink()

    def row_derivatives(self, y, linear_predictor):
        ratios = y * np.exp(-linear_predictor)
        return ratios - np.log(ratios) - 1, 1 - ratios, ratios

    def variance(self, mean):
        return mean**2


def test_a_family_of_ones_own_has_derivatives_at_any_scores():
    y, means, weights = np.random.default_rng(0).uniform(1, 3, (3, 20_000))
    likelihood = GlmLikelihood(None, y, weights, 1, Gamma(), np.zeros(len(y)))
    at_scores = likelihood.at_scores(np.log(means)[None])
    assert at_scores.loss == pytest.approx(mean_gamma_deviance(y, means, sample_weight=weights) * weights.sum() / 2)
    np.testing.assert_allclose(at_scores.slopes[0], weights * (1 - y / means), atol=1e-12)
