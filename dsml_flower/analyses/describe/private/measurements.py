"""A number's mean, SD and quartiles in one group, from its noisy moments and its noisy histogram."""

import math
from typing import NamedTuple

import numpy as np

from dsml_flower.analyses.describe.private.noisy import (
    Estimate,
    Noisy,
    combined,
    critical_value,
    fieller,
    has_enough_patients,
    stands_out,
)
from dsml_flower.analyses.describe.private.windows import at_the_anchor, quantiles
from dsml_flower.tables.private.settings import Bounds

_QUARTILES = np.array([0.5, 0.25, 0.75])
_MAX_NOISE_IN_A_RANK = 0.125  # With more, the median could as well be a quartile.
_MAX_ERROR_OF_A_VARIANCE = 0.3  # as a part of it. With more, the SDs that are shown would be those that came out high.
# A value beyond a histogram's cuts is taken to lie so many times as far from the median as the last cut, and further
# by a power of the skew. What such values add to the variance is the less certain, the greater the skew.
_INTO_THE_TAIL = 1.2
_POWER_OF_SKEW = 0.15
_ERROR_IN_A_TAIL = 0.25
_MILD_SKEW = 2.5  # Up to this, that error does not grow.
_ERROR_OF_BINNING = 0.1  # of a histogram's variance


class Totals(NamedTuple):
    """What is known of one number. Each total has the groups on its first axis, unless it is of one group."""

    bounds: Bounds
    window: Bounds
    cuts: np.ndarray
    bins: Noisy  # below, between and above the cuts, and then the gaps
    moments: Noisy  # as `SumMoments` defines them

    def of_groups(self, groups: list[int]) -> "Totals":
        return self._replace(bins=self.bins.of_groups(groups), moments=self.moments.of_groups(groups))


class Measurement(NamedTuple):
    """A figure that the noise swamps is NaN."""

    mean: Estimate
    gaps: float
    count_sd: float  # of the noise in the gaps
    sd: float = math.nan
    median: float = math.nan
    q1: float = math.nan
    q3: float = math.nan


def measurement_by_group(totals: list[Totals], sizes: list[Noisy]) -> list[Measurement]:
    """Return a number's figures in each group, of which the first is all patients."""
    groups = list(map(_in_a_group, totals, sizes))
    if stands_out(groups[0].gaps, groups[0].count_sd):
        return groups
    return [group._replace(gaps=0.0) for group in groups]


def _in_a_group(totals: Totals, size: Noisy) -> Measurement:
    gaps = combined([totals.bins.at(-1), totals.moments.at(-1)])
    patients = Noisy(size.values - gaps.values, size.variance + gaps.variance)
    if not has_enough_patients(float(patients.values), patients.variance):
        return Measurement(Estimate(math.nan, *totals.bounds), float(gaps.values), gaps.sd)
    variance = _variance_from_moments(totals.moments, patients)
    mean = _mean(totals, patients, variance)
    sd = _sd(totals, patients, variance)
    return Measurement(mean, float(gaps.values), gaps.sd, sd, *_quartiles(totals, float(patients.values)))


def _variance_from_moments(moments: Noisy, patients: Noisy) -> Noisy:
    """Return the variance of z, which noise can take below 0."""
    n = float(patients.values)
    mean = np.clip(moments.values[0] / n, -1, 1)
    squares = n - moments.values[1] - n * mean**2
    noise = moments.variance * (1 + 4 * mean**2) + patients.variance * (1 + mean**2) ** 2
    df = max(n - 1, 1)
    return Noisy(squares / df, float(noise) / df**2)


def _mean(totals: Totals, patients: Noisy, variance: Noisy) -> Estimate:
    """Return the mean. A patient with several rows adds the mean of theirs, which varies no more than one row does."""
    n = float(patients.values)
    z = float(np.clip(totals.moments.values[0] / n, -1, 1))
    sampling = n * min(max(float(variance.values), 0) + variance.sd, 1)  # The variance is itself noisy.
    noise = totals.moments.variance + z**2 * patients.variance
    covariance = np.diag([sampling + totals.moments.variance, patients.variance])
    low, high = fieller(n * z, n, covariance, critical_value(n, sampling, noise))
    window = totals.window
    mean, low, high = np.clip(window.centre + window.half_width * np.array([z, low, high]), *totals.bounds).tolist()
    return Estimate(mean, low, high, noise_sd=window.half_width * math.sqrt(noise) / n)


def _sd(totals: Totals, patients: Noisy, from_moments: Noisy) -> float:
    """Return the SD. The moments give it without bias, but in a small group the histogram has far less noise."""
    estimates = [from_moments]
    bins = totals.bins.at(slice(None, -1))
    if has_enough_patients(bins.values.sum(), len(bins.values) * bins.variance):
        from_bins = _variance_from_bins(totals, bins)
        if abs(from_bins.values - from_moments.values) < 3 * math.hypot(from_bins.sd, from_moments.sd):
            estimates.append(from_bins)
    variance = combined(estimates)
    if variance.sd > _MAX_ERROR_OF_A_VARIANCE * variance.values:
        return math.nan
    return totals.window.half_width * math.sqrt(min(float(variance.values), 1))


def _variance_from_bins(totals: Totals, bins: Noisy) -> Noisy:
    """Return the variance of z, with that of its error: the noise, and what the bins do not show."""
    cuts = np.clip((totals.cuts - totals.window.centre) / totals.window.half_width, -1, 1)
    outer, skew = _tails(cuts, bins.values)
    middles = np.concatenate([outer[:1], (cuts[:-1] + cuts[1:]) / 2, outer[1:]])
    shares = bins.values / bins.values.sum()
    squares = (middles - shares @ middles) ** 2
    variance = shares @ squares
    noise = bins.variance * np.sum((squares - variance) ** 2) / bins.values.sum() ** 2
    of_the_tails = np.abs(shares[[0, -1]]) @ (squares[[0, -1]] * np.maximum(skew / _MILD_SKEW, 1))
    within_bins = np.abs(shares[1:-1]) @ np.diff(cuts) ** 2 / 12
    unseen = _ERROR_OF_BINNING * abs(variance) + _ERROR_IN_A_TAIL * of_the_tails + within_bins
    return Noisy(variance, max(float(noise + unseen**2), np.finfo(float).eps))


def _tails(cuts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, below the cuts and above them, the z that stands for the values there, and the skew to that side."""
    (median,) = quantiles(np.concatenate([cuts[:1], cuts, cuts[-1:]]), counts, np.array([0.5]))
    reach = cuts[[0, -1]] - median
    skew = np.maximum(np.abs(reach) / np.maximum(np.abs(reach[::-1]), np.finfo(float).eps), 1)
    return np.clip(median + _INTO_THE_TAIL * skew**_POWER_OF_SKEW * reach, -1, 1), skew


def _quartiles(totals: Totals, patients: float) -> list[float]:
    """Return the median and the quartiles. One that lies beyond the cuts cannot be placed."""
    bins = totals.bins.at(slice(None, -1))
    noise_in_a_rank = math.sqrt(len(bins.values) * bins.variance) / 2 / patients
    if noise_in_a_rank > _MAX_NOISE_IN_A_RANK or bins.values.sum() <= 0:
        return [math.nan] * len(_QUARTILES)
    low, high = totals.bounds
    found = quantiles(np.concatenate([[low], totals.cuts, [high]]), bins.values, _QUARTILES)
    is_placed = (totals.cuts[0] <= found) & (found <= totals.cuts[-1])
    return np.where(is_placed, at_the_anchor(found, totals.bounds), math.nan).tolist()
