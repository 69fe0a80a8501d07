"""How far a value lies above the upper tail of a column, and how unlikely that is.

`rest` is the column without the values that are being judged. A lower tail is judged by mirroring the column.
The constants are empirical, and no theory fixes them.
"""

from typing import NamedTuple

import numpy as np

_TAIL_ROWS = 40  # the most rows from which a tail is estimated
_TOP_STEPS = 5  # the last steps between distinct values, whose median shows how the values were rounded
# What makes a tail short. See `_has_short_tail`.
_FEWEST_ROWS_FOR_SHAPE = 25
_MAX_SKEW = 1.5  # the distance from the median to the 90th percentile, over that to the 10th
_MAX_TAIL_LENGTH = 3.5  # the distance from the median to the maximum, over that to the 90th percentile
_SHORT_TAIL_STRETCH = 8  # how many times farther out the scale of a short tail turns logarithmic


class ValueCounts(NamedTuple):
    """A column's distinct values, and the number of rows of each."""

    values: np.ndarray  # distinct and rising
    counts: np.ndarray

    def mirrored(self) -> "ValueCounts":
        """Return the negated column, so that its lower tail can be judged as an upper one."""
        return ValueCounts(-self.values[::-1], self.counts[::-1])

    def part(self, which: slice | np.ndarray) -> "ValueCounts":
        return ValueCounts(self.values[which], self.counts[which])

    def quantile(self, share: float) -> float:
        cumulative = np.cumsum(self.counts)
        return float(self.values[np.searchsorted(cumulative, share * cumulative[-1])])


class _Tail(NamedTuple):
    """The highest rows of a column, as they might have been before they were rounded."""

    values: np.ndarray  # one for each row, falling and without ties
    upper_edge: float  # the highest number that would have been rounded to the column's maximum
    half_step: float  # the most that rounding has moved a value near the top


def reach_of(rest: ValueCounts, value: float) -> float:
    """Return how many times as far from the median a value is as the maximum of the rest.

    If the rest has the median 50 and the maximum 90, the reach of 130 is 2.
    """
    centre = min(rest.quantile(0.5), float(rest.values[-2]))  # The median may itself be the maximum.
    return (value - centre) / (float(rest.values[-1]) - centre)


def chance_of(rest: ValueCounts, value: float, n_rows: int) -> float:
    """Return the chance that `n_rows` would lie at `value` or above, if they had the upper tail of the rest.

    The tail is taken to be exponential on a scale that turns logarithmic, which allows for a power law. Then the jump
    below the top `n_rows`, over the mean excess of the next k rows, has a Pareto distribution.
    """
    median = rest.quantile(0.5)
    n_above_median = int(rest.counts[rest.values > median].sum()) or int(rest.counts[-1])
    k = min(_TAIL_ROWS, n_above_median, int(rest.counts.sum()) - 1)
    tail = _untied_tail(rest, k)

    # The unit of the scale is the distance from the centre to the row that is a third of the way down the tail.
    centre = min(median, float(tail.values[-1]))
    unit = float(tail.values[k // 3] - centre)
    if not unit > 0:
        return 1.0
    stretch = _SHORT_TAIL_STRETCH if _has_short_tail(rest, median) else 1
    # Rounding is given the benefit of the doubt on both sides of the jump.
    points = np.append([value - tail.half_step, tail.upper_edge], tail.values)
    points = np.arcsinh((points - centre) / unit / stretch)  # This is linear near 0, and logarithmic far from it.
    jump_top, jump_bottom = points[:2]
    tail_points = points[2:]

    jump = max(jump_top - jump_bottom, 0)
    total_excess = np.sum(tail_points - tail_points[-1])
    return float((1 + n_rows * jump / total_excess) ** -k)


def _untied_tail(column: ValueCounts, k: int) -> _Tail:
    """Return the top k + 1 rows. Tied rows are spread evenly over the interval that rounds to their value."""
    top = column.part(slice(-k - 2, None))
    steps = np.diff(top.values)
    half_step = float(np.median(steps[-_TOP_STEPS:])) / 2
    edges = np.concatenate([top.values[:1] - steps[0] / 2, top.values[:-1] + steps / 2, top.values[-1:]])
    edges[-1] += half_step
    rows_below_edge = np.append(0, np.cumsum(top.counts))
    mid_ranks = rows_below_edge[-1] - 0.5 - np.arange(k + 1)
    return _Tail(np.interp(mid_ranks, rows_below_edge, edges), edges[-1], half_step)


def _has_short_tail(column: ValueCounts, median: float) -> bool:
    """Return whether a column shows no skew and no long upper tail, as is so of most vital signs."""
    above = column.quantile(0.9) - median
    below = median - column.quantile(0.1)
    is_unskewed = 0 < above <= _MAX_SKEW * below
    ends_soon = column.values[-1] - median < _MAX_TAIL_LENGTH * above
    return bool(column.counts.sum() >= _FEWEST_ROWS_FOR_SHAPE and is_unskewed and ends_soon)
