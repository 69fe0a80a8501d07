"""The pieces of the chained equations that have an exact answer."""

import numpy as np
import pytest

from dsml_flower.families.likelihoods.spells import EVENT, Spells
from dsml_flower.tables.chained.effects import Effects, Observed, drawn_effects
from dsml_flower.tables.chained.layout import Parameters
from dsml_flower.tables.chained.outcome import _nelson_aalen
from dsml_flower.tables.chained.plan import Source
from dsml_flower.tables.chained.responses import Multinomial, Normal
from dsml_flower.tables.feature import Feature


def test_the_cumulative_hazard_allows_for_entry_ties_and_competing_events():
    entries, exits = np.array([[0.0, 0, 0, 2, 0], [2, 2, 3, 5, 6]])
    spells = Spells(entries, exits, np.array([1, 1, 2, 1, 0]), np.zeros(5, int))
    at_entry, at_exit = _nelson_aalen(spells, EVENT)
    assert at_entry.tolist() == [0, 0, 0, 0.5, 0]
    assert at_exit.tolist() == [0.5, 0.5, 0.5, 1, 1]


@pytest.mark.parametrize("source", [{}, {"low": -1.0, "is_logged": True}, {"low": 0.0}])
def test_a_measurement_comes_back_from_its_scale(source):
    column = Source(Feature(name="x", mean=3.0, scale=2.0), **source)
    values = np.array([0.0, 1.5, 40.0])
    assert column.values_of(column.lines_of(values)) == pytest.approx(values)


def test_classes_are_drawn_with_their_probabilities_and_noise_has_their_covariance():
    random = np.random.default_rng(0)
    mean = np.tile([[0.2], [0.5]], 40_000)
    assert Multinomial().draw(mean, random).mean(axis=1) == pytest.approx([0.2, 0.5], abs=0.01)
    covariance = np.array([[0.16, -0.1], [-0.1, 0.25]])
    assert np.cov(Multinomial().noise(mean, random)) == pytest.approx(covariance, abs=0.005)
    assert Multinomial().variance(mean)[:, :, 0] == pytest.approx(covariance)


def test_nested_effects_have_their_conditional_distribution():
    clusters = np.array([0, 0, 0, 1])  # The third has no observed row.
    residuals = np.array([1.0, 2.0, 0.5, -1.0])
    parameters = Parameters(np.zeros((1, 1)), residual_sd=0.8, site_sd=0.5, cluster_sd=1.2)
    members = np.column_stack([np.ones(4), np.eye(3)[clusters]])
    covariance = np.linalg.inv(members.T @ members / 0.8**2 + np.diag([0.5**-2] + [1.2**-2] * 3))

    observed = Observed(residuals[None], np.zeros((1, 4)), clusters)
    start = Effects(np.zeros(1), np.ones((3, 1)))
    random = np.random.default_rng(0)
    draws = np.array([np.append(*drawn_effects(observed, Normal(0.8), parameters, start, random)) for _ in range(1000)])
    assert draws.mean(axis=0) == pytest.approx(covariance @ members.T @ residuals / 0.8**2, abs=0.1)
    assert np.cov(draws.T) == pytest.approx(covariance, abs=0.05, rel=0.15)
