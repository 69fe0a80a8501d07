"""Values of a numeric column that are probably no measurement: codes for missing, false zeros and wild values.

A value is judged by the jump between it and the rest, against the steps within the rest's own tail. So a skewed
column may reach far, and a column of ages may not. The limits are empirical, and docs/audit-of-values.md gives the
measured rates of error.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from dsml_flower.tables.checks.missing_codes import FEWEST_ROWS, FULL_PERCENTAGE, codes_in, is_code
from dsml_flower.tables.checks.tails import ValueCounts, chance_of, reach_of

SuspectKind = Literal["code", "zero", "wild"]

# A long column is first judged by a sample.
_SAMPLE_ROWS = 5_000
_LONG_COLUMN = 4 * _SAMPLE_ROWS
_MAX_MISSING_IN_SAMPLE = 0.9
# The quick test of the sample looks a little deeper into the tails than the search does, and at smaller jumps.
_MARGIN_ROWS = 9
_MARGIN_OF_REACH = 0.9

# Zeros that stand for missing. The spread is that of the other values.
_FEWEST_VALUES_BESIDE_ZERO = 12
_SPREADS_TO_MEDIAN = 3.3
_SPREADS_TO_LOWEST = 1.3
_LOWEST_OVER_MEDIAN = 0.25
_CHANCE_OF_ZERO = 1e-3
# Counts, whose zeros are real.
_MANY_ZEROS = 0.1  # as a share of the rows
_SMALL_COUNT = 25
_MAX_DISPERSION = 1.6  # the variance over the median, which is near 1 in a Poisson count

# Wild values.
_WILD_REACH = 3.5  # times as far from the median as the farthest of the rest
_MAX_WILD = 0.1  # as a share of the rows
_MAX_JUMPS_TRIED = 8
_STEPS_ON_A_SCALE = 2  # A value within so many of the column's smallest steps just continues its scale.
_MAX_WILD_COUNTED = 3  # More distinct wild values than this add no evidence.
_CHANCE_OF_WILD = 1e-4


class Suspect(NamedTuple):
    kind: SuspectKind
    values: list[float]


def suspects(values: np.ndarray, real: Sequence[float] = (), ends: Sequence[float] = ()) -> list[Suspect]:
    """Return the suspect values by kind.

    NaN is missing, and the `real` values are beyond suspicion. `ends` are the minimum and the maximum, if known.
    """
    if real:
        values = values[~np.isin(values, real)]
        ends = ()
    if len(values) > _LONG_COLUMN:  # Whatever stands out among all rows does so in a sample that holds the ends.
        ends = ends or [np.fmin.reduce(values), np.fmax.reduce(values)]
        sample = np.append(values[_sample_indices(len(values))], ends)
        if _is_smooth(sample):
            return []
        if np.isnan(sample).mean() < _MAX_MISSING_IN_SAMPLE and not _suspects(sample):
            return []
    return _suspects(values)


@lru_cache(maxsize=4)
def _sample_indices(n_rows: int) -> np.ndarray:
    """Return the indices of a fixed random sample of so many rows."""
    return np.sort(np.random.default_rng(0).integers(n_rows, size=_SAMPLE_ROWS))


def _is_smooth(sample: np.ndarray) -> bool:
    """Return whether a quick test shows that `_suspects` could find nothing. It rules out each search in turn."""
    values = np.sort(sample)
    low = float(values[0])
    high = float(values[-1])
    if np.isnan(high):  # Missing values are sorted last, and hide the maximum.
        return False
    if low == 0 or is_code(low) or is_code(high):
        return False
    lag = FEWEST_ROWS - 1
    may_have_a_heap = np.any(values[lag:] == values[:-lag])  # Some value has FEWEST_ROWS rows.
    if may_have_a_heap:
        return False
    n_tail = int(_MAX_WILD * len(values)) + _MARGIN_ROWS
    median = values[len(values) // 2]
    # Each tail's distances from the median, from the inside outwards.
    distances = np.array([values[-n_tail:] - median, median - values[n_tail - 1 :: -1]])
    return not np.any(distances[:, 1:] > _MARGIN_OF_REACH * _WILD_REACH * distances[:, :-1])


def _suspects(values: np.ndarray) -> list[Suspect]:
    """Search for codes, then for zeros, then for wild values, each time without those found before."""
    column = ValueCounts(*np.unique(values[~np.isnan(values)], return_counts=True))
    if column.counts.sum() < FEWEST_ROWS:
        return []
    searches: dict[SuspectKind, Callable[[ValueCounts], Iterator[float]]] = {
        "code": codes_in,
        "zero": _zero,
        "wild": _wild,
    }
    suspected = []
    for kind, search in searches.items():
        if not len(column.values):
            break
        odd = sorted(set(search(column)))
        if odd:
            suspected.append(Suspect(kind, odd))
            column = column.part(~np.isin(column.values, odd))
    return suspected


def _zero(column: ValueCounts) -> Iterator[float]:
    """Yield 0 where the real values keep well away from it, as cholesterol does and an income or a count does not."""
    values, counts = column
    if values[0] != 0 or len(values) < _FEWEST_VALUES_BESIDE_ZERO:
        return
    n_zeros = int(counts[0])
    may_be_a_percentage = values[-1] == FULL_PERCENTAGE
    if may_be_a_percentage or n_zeros > counts.sum() / 2:
        return
    rest = column.part(slice(1, None))
    median = rest.quantile(0.5)
    spread = (rest.quantile(0.84) - rest.quantile(0.16)) / 2  # In a normal distribution, this is one SD.
    is_a_count = not np.any(values % 1) and (median < _SMALL_COUNT or spread**2 < _MAX_DISPERSION * median)
    if is_a_count and n_zeros > _MANY_ZEROS * counts.sum():
        return
    median_is_far = median > _SPREADS_TO_MEDIAN * spread
    lowest_is_far = rest.values[0] > max(_SPREADS_TO_LOWEST * spread, _LOWEST_OVER_MEDIAN * median)
    if median_is_far and lowest_is_far and chance_of(rest.mirrored(), 0.0, n_zeros) < _CHANCE_OF_ZERO:
        yield 0.0


def _wild(column: ValueCounts) -> Iterator[float]:
    """Yield the values at either end that lie far beyond all the others."""
    yield from _wild_above(column).tolist()
    yield from (-_wild_above(column.mirrored())).tolist()


def _wild_above(column: ValueCounts) -> np.ndarray:
    """Return the values beyond the first jump in the upper tail that is too wide to be chance."""
    for first_wild in _jumps_in_tail(column)[-_MAX_JUMPS_TRIED:]:
        rest = column.part(slice(first_wild))
        nearest = float(column.values[first_wild])
        if len(rest.values) < 2 or reach_of(rest, nearest) < _WILD_REACH:
            continue
        if nearest - rest.values[-1] <= _STEPS_ON_A_SCALE * np.diff(rest.values).min():
            continue
        n_wild = min(len(column.values) - first_wild, _MAX_WILD_COUNTED)
        if chance_of(rest, nearest, n_wild) < _CHANCE_OF_WILD:
            return column.values[first_wild:]
    return column.values[:0]


def _jumps_in_tail(column: ValueCounts) -> np.ndarray:
    """Return the index of each value that is `_WILD_REACH` times as far above the median as the one before it.

    Only a jump with few rows or a single value beyond it is looked at.
    """
    cumulative = np.cumsum(column.counts)
    n_rows = cumulative[-1]
    max_wild_rows = int(max(1, _MAX_WILD * n_rows))
    tail_start = int(np.searchsorted(cumulative, n_rows - max_wild_rows))
    tail_start = max(0, min(tail_start, len(cumulative) - 2))
    median = column.values[np.searchsorted(cumulative, 0.5 * n_rows)]
    distances = np.maximum(column.values[tail_start:] - median, 0)
    return np.flatnonzero(distances[1:] > _WILD_REACH * distances[:-1]) + tail_start + 1
