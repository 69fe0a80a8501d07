"""Quantiles from totals of counts, in two trips: by coarse bins, and then within the few that hold one.

A value is known to the nearest step: the power of ten that is at most a hundredth of the standard deviation.
Where a long tail makes that too coarse to tell the quantiles apart, a further trip divides the step by 100.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.federation.sites import Federation
from dsml_flower.methods.description.messages import CountBins, Series
from dsml_flower.tables.formula import Factor
from dsml_flower.tables.splines import Tie, knot_quantiles, quantiles_counting_once
from dsml_flower.wording.errors import InputError
from dsml_flower.wording.text import quoted

_STEPS_IN_A_BIN = 50
_MOST_TRIPS = 4
_MOST_TIED_VALUES = 30


class Wanted(NamedTuple):
    series: Series
    mean: float
    sd: float
    shares: Sequence[float]

    @property
    def digits(self) -> int:
        return -math.floor(math.log10(self.sd / 100))


def bin_counts(sites: Federation, edges: Sequence[tuple[Series, np.ndarray]]) -> tuple[list[np.ndarray], np.ndarray]:
    """One trip. Each series' counts, and whether a site withheld its part."""
    if not edges:
        return [], np.empty(0, bool)
    series, own = zip(*edges, strict=True)
    total = sites.total(CountBins(series=series, sizes=tuple(map(len, own)), edges=np.concatenate(own)))
    return np.split(total.counts, np.cumsum([len(one) + 1 for one in own])[:-1]), total.withheld > 0


class _Search:
    """For the values at some ranks of one series. They are held as whole numbers of steps."""

    def __init__(self, wanted: Wanted, margin: int) -> None:
        self.wanted, self.margin, self.digits = wanted, margin, wanted.digits
        self.steps, self.rounds, self.rows = _coarse_steps(wanted), 0, 0.0

    @property
    def edges(self) -> tuple[Series, np.ndarray]:
        return self.wanted.series, (self.steps + 0.5) / 10.0**self.digits

    def learn(self, counts: np.ndarray) -> bool:
        """Return whether it needs another trip."""
        below, self.rounds = np.cumsum(counts), self.rounds + 1
        self.rows = below[-1]
        places = np.clip(1 + (self.rows - 1) * np.array(self.wanted.shares), self.margin, self.rows + 1 - self.margin)
        bins = np.minimum(np.searchsorted(below, [np.floor(places), np.ceil(places)]), len(self.steps) - 1)
        if self.rounds == 1:
            self.steps = np.unique(self.steps[np.maximum(bins, 1)][..., None] - np.arange(_STEPS_IN_A_BIN))
            return True
        low, high = self.steps[bins]
        found = low + (high - low) * (places % 1)
        self.values = np.round(found / 10.0**self.digits, self.digits + 2)
        crowded = np.ptp(found) < 30 or np.diff(found).min() < 10
        if not crowded or self.rounds == _MOST_TRIPS or np.abs(found).max() > 1e11 or self.rows <= 2 * self.margin:
            return False
        self.steps, self.digits = np.unique(100 * self.steps[bins][..., None] + np.arange(-50, 51)), self.digits + 2
        return True


def quantiles(sites: Federation, wanted: Sequence[Wanted], margin: int = 2) -> list[tuple[np.ndarray, int] | None]:
    """As NumPy's and R's default, but from no value nearer than the `margin`-th to either end. None is too few.

    Each comes with the decimals to which it is known.
    """
    open_ones = searches = [_Search(one, margin) for one in wanted]
    while open_ones:
        counts = bin_counts(sites, [one.edges for one in open_ones])[0]
        open_ones = [one for one, own in zip(open_ones, counts, strict=True) if one.learn(own)]
    return [(one.values, one.digits) if one.rows > 2 * margin else None for one in searches]


def _coarse_steps(one: Wanted) -> np.ndarray:
    """Cantelli's inequality says how far from the mean a quantile can be."""
    reach, size = one.sd * math.sqrt(1 / min(one.shares[0], 1 - one.shares[-1])), 10.0**one.digits / _STEPS_IN_A_BIN
    return _STEPS_IN_A_BIN * np.arange(
        math.floor((one.mean - reach) * size), math.ceil((one.mean + reach) * size) + 1.0
    )


def knots_of(sites: Federation, splines: Sequence[Factor]) -> Mapping[str, tuple[float, ...]]:
    """For those whose formula gives none."""
    splines, wanted = [one for one in splines if not one.knots], []
    for spline in splines:
        feature = sites.design.feature(spline.feature)
        wanted.append(Wanted(Series(feature.name), feature.mean, feature.scale, knot_quantiles(spline.df).tolist()))
    knots = {}
    margin = max(2, sites.totals.least if sites.totals else 1)
    for spline, column, found in zip(splines, wanted, quantiles(sites, wanted, margin), strict=True):
        knots[spline.name] = _among_different_values(sites, spline, column, found, margin)
    return knots


def _among_different_values(
    sites: Federation, spline: Factor, column: Wanted, found: tuple[np.ndarray, int] | None, margin: int
) -> tuple[float, ...]:
    """A value on which two knots fall is counted as one row, and the quantiles are taken again until they differ."""
    ties: dict[float, Tie] = {}
    while found is not None and len(ties) <= _MOST_TIED_VALUES:
        places, half_step = np.round(*found), 0.5 / 10.0 ** found[1]
        if np.all(np.diff(places) > 0):
            return tuple(places.tolist())
        tied = sorted(set(places[1:][np.diff(places) <= 0].tolist()))
        around = [(column.series, np.array([value - half_step, value + half_step])) for value in tied]
        counts = bin_counts(sites, around)[0]
        # A tie is known by its rank, since a further search may give its value to other decimals.
        new = {below: Tie(below, at) for below, at, _ in counts if at > 1 and below not in ties}
        ties |= new
        shares = quantiles_counting_once(ties.values(), counts[0].sum(), spline.df)
        if not new or shares is None:
            break
        found = quantiles(sites, [column._replace(shares=shares.tolist())], margin)[0]
    raise InputError(
        f"The term {quoted(spline.name)} needs {spline.df + 1} different knots, and {quoted(spline.feature)} has too "
        "few different values, or too few rows that differ. Use it without a spline."
    )
