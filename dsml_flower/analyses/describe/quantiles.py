"""Quantiles from totals of counts, in two trips: by coarse bins, and then within the few that hold one.

A value is known to the nearest step: the power of ten that is at most a hundredth of the standard deviation.
Where a long tail makes that too coarse to tell the quantiles apart, a further trip divides the step by 100.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.analyses.describe.messages import CountBins, Series
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.formula.parsing import Factor
from dsml_flower.tables.formula.splines import Tie, knot_quantiles, quantiles_counting_once

_STEPS_IN_A_BIN = 50
_MOST_TRIPS = 4
_MOST_STEPS = 1e11  # beyond this, a hundredth of a step is lost to rounding
_FEWEST_STEPS_APART = 10
_MOST_TIED_VALUES = 30


class Wanted(NamedTuple):
    series: Series
    mean: float
    sd: float
    shares: Sequence[float]
    window: int = 1  # each quantile is the mean of so many neighbouring values, unless so many are equal to it

    @property
    def digits(self) -> int:
        return -math.floor(math.log10(self.sd / 100))


def bin_counts(
    sites: Federation, edges: Sequence[tuple[Series, np.ndarray]], gaps_join: int | None = None
) -> list[np.ndarray]:
    """One trip, which gives each series' counts."""
    if not edges:
        return []
    series, edges_of_each = zip(*edges, strict=True)
    sizes = tuple(map(len, edges_of_each))
    total = sites.evidence(
        CountBins(series=series, sizes=sizes, edges=np.concatenate(edges_of_each), gaps_join=gaps_join)
    )
    return np.split(total.counts, np.cumsum([size + 1 for size in sizes])[:-1])


class _Search:
    """For the values at some ranks of one series. They are held as whole numbers of steps."""

    def __init__(self, wanted: Wanted, margin: int) -> None:
        self.wanted = wanted
        self.margin = margin
        self.digits = wanted.digits
        self.steps = _coarse_steps(wanted)
        self.trips = 0
        self.rows = 0.0

    @property
    def edges(self) -> tuple[Series, np.ndarray]:
        return self.wanted.series, (self.steps + 0.5) / 10.0**self.digits

    def learn(self, counts: np.ndarray) -> bool:
        """Return whether it needs another trip."""
        self.trips += 1
        below = np.cumsum(counts)
        self.rows = below[-1]
        ranks = np.clip(1 + (self.rows - 1) * np.array(self.wanted.shares), self.margin, self.rows + 1 - self.margin)
        window = np.arange(self.wanted.window) - self.wanted.window // 2
        needed = np.vstack([np.floor(ranks), np.ceil(ranks), np.round(ranks) + window[:, None]])
        bins = np.minimum(np.searchsorted(below, needed), len(self.steps) - 1)
        if self.trips == 1:
            self.steps = np.unique(self.steps[np.maximum(bins, 1)][..., None] - np.arange(_STEPS_IN_A_BIN + 1))
            return True

        low, high, *neighbours = self.steps[bins]
        is_shared = np.all(counts[bins[:2]] >= self.wanted.window, axis=0)
        in_steps = np.where(is_shared, low + (high - low) * (ranks % 1), np.mean(neighbours, axis=0))
        self.values = np.round(in_steps / 10.0**self.digits, self.digits + 2)
        can_refine = self.trips < _MOST_TRIPS and np.abs(in_steps).max() <= _MOST_STEPS and self.rows > 2 * self.margin
        compared = in_steps if len(in_steps) > 1 else np.concatenate([neighbours[0], neighbours[-1]])
        if not can_refine or not _is_crowded(compared):
            return False
        self.steps = np.unique(100 * self.steps[bins][..., None] + np.arange(-51, 51))
        self.digits += 2
        return True


def _is_crowded(in_steps: np.ndarray) -> bool:
    """Whether the steps are too coarse to tell these values apart."""
    gaps = np.diff(in_steps)
    return bool(gaps.sum() < 3 * _FEWEST_STEPS_APART or gaps.min() < _FEWEST_STEPS_APART)


def quantiles(
    sites: Federation, wanted: Sequence[Wanted], margin: int = 2, gaps_join: int | None = None
) -> list[tuple[np.ndarray, int] | None]:
    """As NumPy's and R's default, but from no value nearer than the `margin`-th to either end. None is too few.

    Each comes with the decimals to which it is known.
    """
    searches = [_Search(series, margin) for series in wanted]
    unfinished = searches
    while unfinished:
        answers = bin_counts(sites, [search.edges for search in unfinished], gaps_join)
        unfinished = [search for search, counts in zip(unfinished, answers, strict=True) if search.learn(counts)]
    return [(search.values, search.digits) if search.rows > 2 * margin else None for search in searches]


def _coarse_steps(wanted: Wanted) -> np.ndarray:
    """Cantelli's inequality says how far from the mean a quantile can be."""
    tail = min(wanted.shares[0], 1 - wanted.shares[-1])
    if wanted.window > 1:
        tail /= 2  # a window reaches at most halfway to the end
    reach = wanted.sd * math.sqrt(1 / tail)
    bins_in_a_unit = 10.0**wanted.digits / _STEPS_IN_A_BIN
    first = math.floor((wanted.mean - reach) * bins_in_a_unit)
    last = math.ceil((wanted.mean + reach) * bins_in_a_unit)
    return _STEPS_IN_A_BIN * np.arange(first, last + 1.0)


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
        counts = bin_counts(sites, around)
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
