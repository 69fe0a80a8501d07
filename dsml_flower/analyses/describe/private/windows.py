"""Where a number's values lie within its bounds, as far as noisy counts can tell.

The noise in a sum grows with the range of its terms, and stated bounds may be far too wide. So a *survey* finds the
*bulk* of the values. Counts of the *tails* beyond it then set a *window*, which reaches well past the last values that
can be seen, and the mean is summed in that. Wherever the counts leave a doubt, the window goes to the bound.
"""

from typing import NamedTuple

import numpy as np

from dsml_flower.analyses.describe.private.noisy import Noisy
from dsml_flower.tables.private.settings import Bounds

_EVEN_CELLS = 24  # No cell of a survey is wider than so many would be.
_CELL_RATIO = 2 ** (1 / 3)  # Towards 0, the cells shrink by this,
_FINEST_CELL = 2.0**-28  # down to this part of the bounds' range.
_SEEN = 3.5  # SDs of the noise. A survey has many empty cells, and hardly one may pass for full.
_LIKELY = 2.0  # SDs of the noise, for a cell within the bulk
_BULK_SHARE = 0.8  # of the values, at least
_THIN_END = 0.05  # of the bulk

_TAIL_STEPS = np.array([1, 1.5, 3, 8])  # the tails' cuts, in distances from the median to the end of the bulk
_SEEN_IN_A_TAIL = 2.5  # SDs of the noise
_MARGIN = 1.75  # A normal tail's window reaches so many times as far as its values are seen.
_NORMAL_SHAPE = 2.44  # how many times as far from the median a normal's 90th centile is as its 70th
_HEAVIEST_TAIL = 4.0  # times that
_UNSEEN_SHARE = 0.03  # Where so large a part of the patients could go unseen, a heavy tail counts twice over,
_MAX_CAUTION = 3.0  # and at most so many times.
_WORTH_NARROWING = 1.5  # A bound that is not so many times as far as the window's end is kept.
_CENTILES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])


class Bulk(NamedTuple):
    """The cells of a survey that hold most values."""

    edges: np.ndarray
    counts: np.ndarray  # all above 0

    @property
    def median(self) -> float:
        return float(quantiles(self.edges, self.counts, np.array([0.5]))[0])

    def cuts(self, n_bins: int) -> np.ndarray:
        """Return a histogram's cuts, from end to end. Bins are narrow where values are dense, but tails get some."""
        inner = quantiles(self.edges, np.sqrt(self.counts), np.arange(1, n_bins) / n_bins)
        return np.concatenate([self.edges[:1], inner, self.edges[-1:]])

    def tail_cuts(self) -> np.ndarray:
        below = self.median - (self.median - self.edges[0]) * _TAIL_STEPS[::-1]
        above = self.median + (self.edges[-1] - self.median) * _TAIL_STEPS
        return np.concatenate([below, above])

    def may_narrow(self, bounds: Bounds) -> bool:
        """Return whether any counts of the tails could make the window narrower than the bounds."""
        reach = _MARGIN * _WORTH_NARROWING * (self.edges[[0, -1]] - self.median)
        return bool(self.median + reach[0] > bounds.low or self.median + reach[1] < bounds.high)


def quantiles(edges: np.ndarray, counts: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return a noisy histogram's quantiles. Its total must be above 0.

    Negative counts are kept, since setting them to 0 would add patients to every empty bin.
    """
    below = np.concatenate([[0], np.cumsum(counts)]) / counts.sum()
    rising = (np.maximum.accumulate(below) + np.minimum.accumulate(below[::-1])[::-1]) / 2
    return np.interp(levels, rising, edges)


def at_the_anchor(values: np.ndarray, bounds: Bounds) -> np.ndarray:
    """Return the values, with those in a survey's finest cell taken for exactly 0, or the bound nearest to it."""
    is_near = np.abs(values - _anchor(bounds)) <= _FINEST_CELL * (bounds.high - bounds.low)
    return np.where(is_near, _anchor(bounds), values)


def _anchor(bounds: Bounds) -> float:
    return min(max(0.0, bounds.low), bounds.high)


def survey_edges(bounds: Bounds) -> np.ndarray:
    """Return cells that shrink towards 0, or the bound nearest to it, since loose bounds mostly err in magnitude."""
    anchor = _anchor(bounds)
    span = bounds.high - bounds.low
    distances = [_FINEST_CELL * span]
    while distances[-1] < span:
        distances.append(min(distances[-1] * _CELL_RATIO, distances[-1] + span / _EVEN_CELLS))
    edges = np.concatenate([anchor - np.array(distances), anchor + np.array(distances)])
    return np.unique(np.clip(edges, *bounds))


def bulk_of(edges: np.ndarray, counts: Noisy, patients: float) -> Bulk:
    """Return the run of cells that stand out from the noise. Neighbours are pooled until those hold most patients."""
    n_cells = len(counts.values)
    n_pooled = 1
    while n_pooled < n_cells:
        pools = np.arange(n_cells) // n_pooled
        pooled = np.bincount(pools, counts.values)[pools]  # for each cell, the count of its pool
        noise_sd = counts.sd * n_pooled**0.5
        seen = np.flatnonzero(pooled > _SEEN * noise_sd)
        if len(seen) and counts.values[seen].sum() >= _BULK_SHARE * patients:
            first, last = _without_thin_ends(counts.values, seen[0], seen[-1], n_pooled - 1)
            weights = np.where(pooled > _LIKELY * noise_sd, pooled, _FINEST_CELL * noise_sd)
            return Bulk(edges[first : last + 2], weights[first : last + 1])
        n_pooled *= 2
    return Bulk(edges[[0, -1]], np.ones(1))


def _without_thin_ends(counts: np.ndarray, first: int, last: int, most_cells: int) -> tuple[int, int]:
    """Take a few cells off each end of a run, if they hold little of it. A pool may reach far past its values."""
    run = counts[first : last + 1]
    little = _THIN_END * run.sum()
    from_below = min(int(np.argmax(np.cumsum(run) > little)), most_cells)
    from_above = min(int(np.argmax(np.cumsum(run[::-1]) > little)), most_cells)
    if from_below + from_above >= len(run):
        return first, last
    return first + from_below, last - from_above


def window_of(bounds: Bounds, bulk: Bulk, cuts: np.ndarray, bins: np.ndarray, tails: Noisy) -> Bounds:
    """Return the range in which to sum a number. `bins` has all patients below, between and above `cuts`."""
    if bins.sum() <= 0 or bins.max() > _BULK_SHARE * bins.sum():
        return bounds  # If most patients have one value, such as a cost of 0, the few others make the mean.
    centiles = quantiles(np.concatenate([cuts[:1], cuts, cuts[-1:]]), bins, _CENTILES)
    caution = min(1 + _SEEN_IN_A_TAIL * tails.sd / bins.sum() / _UNSEEN_SHARE, _MAX_CAUTION)
    down, up = bulk.edges[[0, -1]] - bulk.median
    n_steps = len(_TAIL_STEPS)
    below = _steps_seen(tails.at(slice(n_steps - 1, None, -1))) * _heaviness(centiles[2::-1], down, up) ** caution
    above = _steps_seen(tails.at(slice(n_steps + 1, None))) * _heaviness(centiles[2:], up, down) ** caution
    window = Bounds(_end(bounds.low, bulk.median, below * down), _end(bounds.high, bulk.median, above * up))
    return window if window.are_apart else bounds


def _steps_seen(tail: Noisy) -> float:
    """Return the first of `_TAIL_STEPS` beyond which no patients are seen, if any. The tail's cells run outwards."""
    beyond = np.cumsum(tail.values[::-1])[::-1]
    noise_sd = tail.sd * np.sqrt(np.arange(len(beyond), 0, -1))
    seen = np.flatnonzero(beyond > _SEEN_IN_A_TAIL * noise_sd)
    first_empty = seen[-1] + 1 if len(seen) else 0
    return float(np.append(_TAIL_STEPS, np.inf)[first_empty])


def _heaviness(centiles: np.ndarray, this_side: float, other_side: float) -> float:
    """Return how much further than a normal's this side may go on unseen, by its centiles and by the bulk's skew."""
    near, far = np.abs(centiles[1:] - centiles[0])
    if far >= _HEAVIEST_TAIL * _NORMAL_SHAPE * near or abs(this_side) >= _HEAVIEST_TAIL**2 * abs(other_side):
        return _HEAVIEST_TAIL
    return float(max(far / near / _NORMAL_SHAPE, abs(this_side / other_side) ** 0.5, 1.0))


def _end(bound: float, median: float, reach: float) -> float:
    is_worth_it = _WORTH_NARROWING * _MARGIN * abs(reach) < abs(bound - median)
    return float(median + _MARGIN * reach) if is_worth_it else bound
