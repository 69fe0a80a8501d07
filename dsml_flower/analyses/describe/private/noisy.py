"""Noisy totals with the variance of their noise, and intervals for their ratios."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

_UPPER_TAIL = 0.975
Z_95 = float(ndtri(_UPPER_TAIL))
_FEWEST_PATIENTS = 1.5  # A variance takes two patients, and their noisy number is no whole one.
_CLEAR_OF_NOISE = 3.0  # SDs of its noise, by which a count must exceed 0 to be believed
_HALF_A_PATIENT = 0.5


class Noisy(NamedTuple):
    """Totals whose noises are independent, and all of one variance."""

    values: np.ndarray
    variance: float

    @property
    def sd(self) -> float:
        return math.sqrt(self.variance)

    def of_groups(self, groups: Sequence[int]) -> "Noisy":
        """Return the sum over these places on the first axis."""
        return Noisy(self.values[list(groups)].sum(axis=0), len(groups) * self.variance)

    def at(self, index: int | slice) -> "Noisy":
        """Return these places on the last axis."""
        return Noisy(self.values[..., index], self.variance)


def combined(estimates: Sequence[Noisy]) -> Noisy:
    """Return the mean of independent estimates of the same totals, weighted by their precision."""
    precision = sum(1 / estimate.variance for estimate in estimates)
    weighted = np.sum([estimate.values / estimate.variance for estimate in estimates], axis=0)
    return Noisy(weighted / precision, 1 / precision)


def has_enough_patients(patients: float, noise_variance: float) -> bool:
    """Return whether a noisy number of patients can be divided by."""
    return patients > max(_FEWEST_PATIENTS, _CLEAR_OF_NOISE * math.sqrt(noise_variance))


def stands_out(count: float, noise_sd: float) -> bool:
    """Return whether a count that is usually 0, as of gaps, is more than noise."""
    return count > max(_CLEAR_OF_NOISE * noise_sd, _HALF_A_PATIENT)


class Estimate(NamedTuple):
    """A mean or a proportion, with its 95% interval. Of too few patients it is NaN, in the whole possible range."""

    value: float
    low: float
    high: float
    noise_sd: float = math.inf


def critical_value(patients: float, sampling_variance: float, noise_variance: float) -> float:
    """Return Student's t with Satterthwaite's degrees of freedom, since the noise's variance is known."""
    estimated_part = max(sampling_variance / (sampling_variance + noise_variance), 1e-6)
    return float(stdtrit(max(patients - 1, 1) / estimated_part**2, _UPPER_TAIL))


def fieller(
    numerator: float, denominator: float, covariance: np.ndarray, critical: float = Z_95
) -> tuple[float, float]:
    """Return the ends of the ratios r for which numerator - r * denominator does not differ from 0 (Fieller, 1954)."""
    a = denominator**2 - critical**2 * covariance[1, 1]
    b = numerator * denominator - critical**2 * covariance[0, 1]
    c = numerator**2 - critical**2 * covariance[0, 0]
    if a <= 0:
        return -math.inf, math.inf
    root = math.sqrt(max(b**2 - a * c, 0))
    return float((b - root) / a), float((b + root) / a)
