"""The cost of noise, against Google's accountant."""

import json
from pathlib import Path

import pytest

from dsml_flower.disclosure.privacy.accounting import epsilon_for, rho_for
from dsml_flower.disclosure.privacy.contributions import UNITS
from dsml_flower.disclosure.privacy.noise import MIN_RHO, MIN_SCALE, Noise

CASES = json.loads(Path(__file__).with_name("independent_epsilons.json").read_text())["cases"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"epsilon {case['rdp']:.2f}")
def test_the_composed_epsilon_is_that_of_an_independent_accountant(case):
    # Each of four sites adds a third of the variance.
    rho = sum(count * Noise(multiplier * UNITS / 3**0.5, 3).rho for multiplier, count in case["totals"])
    epsilon = epsilon_for(rho, case["delta"])
    assert epsilon == pytest.approx(case["rdp"], rel=1e-5)
    assert case["pld"] < epsilon < 1.15 * case["pld"]  # The distribution of the loss gives the exact figure.


@pytest.mark.parametrize("epsilon, delta", [(1, 1e-6), (0.001, 1e-12), (1000, 1e-3)])
def test_a_studys_rho_is_the_most_that_its_epsilon_allows(epsilon, delta):
    rho = rho_for(epsilon, delta)
    assert epsilon_for(rho, delta) <= epsilon < epsilon_for(rho * (1 + 1e-6), delta)


def test_any_sum_of_rho_has_an_epsilon():
    epsilons = [epsilon_for(rho, 1e-6) for rho in (0, 1e-3, 1e4, 1.0001e4, 1e9)]
    assert epsilons[0] == 0 and epsilons == sorted(epsilons)


@pytest.mark.parametrize("n_sites, n_trusted", [(1, 1), (2, 1), (3, 2), (50, 49)])
@pytest.mark.parametrize("rho", [MIN_RHO, 0.02, 800])
def test_noise_costs_just_under_what_it_was_sized_for_without_one_site(rho, n_sites, n_trusted):
    noise = Noise.costing(rho, n_sites)
    assert rho * (1 - 1e-7) < noise.rho < rho * (1 - 2e-9)
    assert UNITS**2 / (2 * n_trusted * noise.scale**2) == pytest.approx(rho)
    assert MIN_SCALE < noise.scale < 2**63 / 500
