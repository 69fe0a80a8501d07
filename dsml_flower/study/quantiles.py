"""Quantiles from totals of counts, in two trips: by coarse bins, and then within the few that hold one.

A value is known to the nearest step: the power of ten that is at most a hundredth of the standard deviation.
Where a long tail makes that too coarse to tell the quantiles apart, a further trip divides the step by 100.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dsml_flower.protocol.quantile_messages import CountBins, Series
from dsml_flower.protocol.sites import Federation

_STEPS_IN_A_BIN = 50  # in the first trip
_FINER_DECIMALS = 2  # that each further trip adds
_FINER = 10**_FINER_DECIMALS
_MAX_TRIPS = 4
_MAX_STEPS = 1e11  # Beyond this, a hundredth of a step is lost to rounding.
_MIN_STEPS_APART = 10  # between two neighbouring quantiles
_MIN_STEPS_IN_ALL = 3 * _MIN_STEPS_APART  # from the lowest quantile to the highest
MIN_MARGIN = 2  # The second value from an end is the nearest to it that is given, so no minimum or maximum is.


class Query(NamedTuple):
    """The quantiles that are wanted of one series, with its mean and SD, which say where to look."""

    series: Series
    mean: float
    sd: float
    shares: Sequence[float]
    window: int = 1  # Each quantile is the mean of so many neighbouring values, unless so many are equal to it.

    @property
    def decimals(self) -> int:
        """Return the decimal places of a step."""
        return -math.floor(math.log10(self.sd / 100))


class Quantiles(NamedTuple):
    values: np.ndarray
    decimals: int  # The decimal places to which they are known.


class Histogram(NamedTuple):
    """A series, and the edges of the bins in which to count it."""

    series: Series
    edges: np.ndarray


def quantiles(
    sites: Federation, queries: Sequence[Query], margin: int = MIN_MARGIN, gaps_join: int | None = None
) -> list[Quantiles | None]:
    """Return each query's quantiles over all sites, or None if it has too few values.

    They are NumPy's and R's default, but come from no value nearer than the `margin`-th to either end.
    `gaps_join` is the group of Table 1 that takes in the rows without a group, if any does.
    """
    return search_for_quantiles(queries, partial(bin_counts, sites, gaps_join=gaps_join), margin)


def search_for_quantiles(
    queries: Sequence[Query], count: Callable[[Sequence[Histogram]], list[np.ndarray]], margin: int = MIN_MARGIN
) -> list[Quantiles | None]:
    """Return what `quantiles` does, where `count` makes each trip. It may count a row several times."""
    searches = [_Search(query, margin) for query in queries]
    unfinished = searches
    while unfinished:
        answers = count([search.histogram() for search in unfinished])
        for search, counts in zip(unfinished, answers, strict=True):
            search.update(counts)
        unfinished = [search for search in unfinished if not search.is_finished]
    return [search.result for search in searches]


def bin_counts(sites: Federation, histograms: Sequence[Histogram], gaps_join: int | None = None) -> list[np.ndarray]:
    """Return the counts of each histogram over all sites, in one trip."""
    if not histograms:
        return []
    request = CountBins(
        series=tuple(histogram.series for histogram in histograms),
        sizes=tuple(len(histogram.edges) for histogram in histograms),
        edges=np.concatenate([histogram.edges for histogram in histograms]),
        gaps_join=gaps_join,
    )
    total = sites.evidence(request)
    n_bins = [len(histogram.edges) + 1 for histogram in histograms]
    return np.split(total.counts, np.cumsum(n_bins)[:-1])


class _Search:
    """The search for one query's quantiles. Values are held as whole numbers of steps."""

    def __init__(self, query: Query, margin: int) -> None:
        self.is_finished = False
        self.result: Quantiles | None = None
        self._query = query
        self._margin = margin
        self._decimals = query.decimals
        self._grid = _coarse_grid(query)  # The highest value of each bin.
        self._trips = 0

    def histogram(self) -> Histogram:
        """Return the bins to count next."""
        return Histogram(self._query.series, (self._grid + 0.5) / 10.0**self._decimals)

    def update(self, counts: np.ndarray) -> None:
        """Take in the counts of `histogram`, and either narrow the bins or finish."""
        self._trips += 1
        cumulative = np.cumsum(counts)
        n_values = cumulative[-1]
        ranks = 1 + (n_values - 1) * np.array(self._query.shares)
        ranks = np.clip(ranks, self._margin, n_values + 1 - self._margin)
        bins = self._bins_holding(ranks, cumulative)
        if self._trips == 1:  # Each coarse bin that holds a rank is cut into bins of one step.
            bin_tops = self._grid[np.maximum(bins, 1)]
            self._grid = np.unique(bin_tops[..., None] - np.arange(_STEPS_IN_A_BIN + 1))
            return

        low, high, *neighbours = self._grid[bins]
        interpolated = low + (high - low) * (ranks % 1)
        # A value that a whole window of rows share is nobody's own, so it needs no smoothing.
        is_shared = np.all(counts[bins[:2]] >= self._query.window, axis=0)
        estimates = np.where(is_shared, interpolated, np.mean(neighbours, axis=0))
        if n_values <= 2 * self._margin:
            self.is_finished = True
        elif self._needs_finer_steps(estimates, neighbours):
            # The new bins cover half of a step on each side of each value.
            offsets = np.arange(-_FINER // 2 - 1, _FINER // 2 + 1)
            self._grid = np.unique(_FINER * self._grid[bins][..., None] + offsets)
            self._decimals += _FINER_DECIMALS
        else:
            values = np.round(estimates / 10.0**self._decimals, self._decimals + 2)
            self.result = Quantiles(values, self._decimals)
            self.is_finished = True

    def _bins_holding(self, ranks: np.ndarray, cumulative: np.ndarray) -> np.ndarray:
        """Return a column of bins for each rank: those of the value below it, the value above it, and its window."""
        window = np.arange(self._query.window) - self._query.window // 2
        whole_ranks = np.vstack([np.floor(ranks), np.ceil(ranks), np.round(ranks) + window[:, None]])
        return np.minimum(np.searchsorted(cumulative, whole_ranks), len(self._grid) - 1)

    def _needs_finer_steps(self, estimates: np.ndarray, neighbours: list[np.ndarray]) -> bool:
        """Return whether the steps are too coarse to tell the quantiles apart, and can still be divided."""
        if self._trips >= _MAX_TRIPS or np.abs(estimates).max() > _MAX_STEPS:
            return False
        # A lone quantile is judged by the two ends of its window.
        distances = np.diff(estimates) if len(estimates) > 1 else neighbours[-1] - neighbours[0]
        return bool(distances.sum() < _MIN_STEPS_IN_ALL or distances.min() < _MIN_STEPS_APART)


def _coarse_grid(query: Query) -> np.ndarray:
    """Return the first trip's bins, in steps. Cantelli's inequality says how far from the mean a quantile can be."""
    tail = min(query.shares[0], 1 - query.shares[-1])
    if query.window > 1:
        tail /= 2  # A window reaches at most halfway to the end.
    reach = query.sd * math.sqrt(1 / tail)
    bins_in_a_unit = 10.0**query.decimals / _STEPS_IN_A_BIN
    first = math.floor((query.mean - reach) * bins_in_a_unit)
    last = math.ceil((query.mean + reach) * bins_in_a_unit)
    return _STEPS_IN_A_BIN * np.arange(first, last + 1.0)
