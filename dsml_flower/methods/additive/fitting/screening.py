"""Which pairs to add: those in whose cells the residuals follow a pattern, beyond chance.

Each component of a pair's prior gives a score test for a variance (Lin, 1997), whose distribution is matched to a
chi-squared by Satterthwaite's method. The pairs then pass by the rule of Benjamini and Hochberg, in two stages. So a
table with many real interactions gets its weak ones too, and a table of noise gets few or none.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.additive.cells.pairing import CountedPair
from dsml_flower.methods.additive.fitting.priors import Prior, Side, pair_prior
from dsml_flower.methods.additive.grid import Pair

_FALSE_DISCOVERY_RATE = 0.6  # It can be high, since a pair that is not borne out shrinks to nothing.
_TINY = np.finfo(float).tiny


class Candidate(NamedTuple):
    """A pair that the model does not have yet. The arrays are by its cells."""

    pair: Pair
    patients: np.ndarray
    prior: Prior
    gradient: np.ndarray
    curvature: np.ndarray  # an estimate, from its two columns' own


def candidate_of(
    counted: CountedPair, gradient: np.ndarray, sides: Mapping[int, Side], curvatures: Sequence[np.ndarray]
) -> Candidate:
    """Return a counted pair with its prior. `sides` and `curvatures` are by column."""
    pair = counted.pair
    prior = pair_prior(pair, counted.crossings, sides[pair.first], sides[pair.second])
    curvature = _added_by(pair.cells.ravel(), _curvature_by_crossing(counted, curvatures).reshape(pair.cells.size, -1))
    return Candidate(pair, counted.patients, prior, gradient, curvature)


def _curvature_by_crossing(counted: CountedPair, curvatures: Sequence[np.ndarray]) -> np.ndarray:
    """Share out the curvature as if a patient's were a product of one factor for each of their two bands."""
    pair = counted.pair
    crossings = counted.crossings
    first = _added_by(pair.first_bands, curvatures[pair.first]) / np.maximum(crossings.sum(axis=1), 1)[:, None]
    second = _added_by(pair.second_bands, curvatures[pair.second]) / np.maximum(crossings.sum(axis=0), 1)[:, None]
    by_crossing = crossings[..., None] * first[:, None] * second
    return by_crossing * curvatures[pair.first].sum(axis=0) / np.maximum(by_crossing.sum(axis=(0, 1)), _TINY)


def _added_by(groups: np.ndarray, rows: np.ndarray) -> np.ndarray:
    totals = np.zeros((int(groups.max()) + 1, rows.shape[1]))
    np.add.at(totals, groups, rows)
    return totals


def evidence_for(candidate: Candidate, dispersion: float) -> float:
    """Return the log-likelihood that the best of a pair's components would gain."""
    gradient = candidate.gradient
    curvature = candidate.curvature
    gains = [0.0]
    for component in candidate.prior.components:
        statistic = (gradient * (component @ gradient)).sum(axis=0)
        mean = component.diagonal() @ curvature
        half_variance = (curvature * (np.square(component) @ curvature)).sum(axis=0)
        gains.append(_gain(statistic / dispersion, mean, half_variance))
    return max(gains)


def rough_evidence_for(
    counted: CountedPair,
    gradient: np.ndarray,
    sides: Mapping[int, Side],
    curvatures: Sequence[np.ndarray],
    dispersion: float,
) -> float:
    """Return `evidence_for` as if the two columns were independent. It needs no prior, and is 20 times as quick."""
    pair = counted.pair
    # These two are (functions, bands, bands). A cell's gradient is shared out among its crossings.
    curvature = np.moveaxis(_curvature_by_crossing(counted, curvatures), -1, 0)
    gradient = (gradient.T / np.maximum(counted.patients, 1))[:, pair.cells] * counted.crossings
    gains = []
    for first, second in zip(sides[pair.first], sides[pair.second], strict=True):
        statistic = (gradient * (first @ gradient @ second)).sum(axis=(1, 2))
        mean = first.diagonal() @ curvature @ second.diagonal()
        half_variance = (curvature * (np.square(first) @ curvature @ np.square(second))).sum(axis=(1, 2))
        gains.append(_gain(statistic / dispersion, mean, half_variance))
    return max(gains)


def _gain(statistic: np.ndarray, mean: np.ndarray, half_variance: np.ndarray) -> float:
    """Each array is by function: the score statistic, and its mean and half its variance if there is no effect."""
    if not half_variance.all():
        return 0.0
    ratio = np.mean(statistic / mean)
    freedom = len(statistic) ** 2 / np.sum(half_variance / mean / mean)
    return float(freedom * (ratio - 1 - math.log(ratio)) / 2) if ratio > 1 else 0.0


def count_passing(evidence: Sequence[float], n_tests: int, n_passed_before: int) -> int:
    """Return how many candidates pass. Their `evidence` is in order, the strongest first."""
    p_values = np.array([math.erfc(math.sqrt(gain)) for gain in evidence])
    ranks = np.arange(1, len(evidence) + 1)
    n_found = n_passed_before + ranks
    n_passing = int(ranks[p_values * n_tests <= _FALSE_DISCOVERY_RATE * n_found].max(initial=0))
    # Those that have passed are taken for real, which leaves fewer tests in which chance could have been at work.
    n_in_doubt = n_tests - n_passed_before - n_passing
    return int(ranks[p_values * n_in_doubt <= _FALSE_DISCOVERY_RATE * n_found].max(initial=0))
