"""Values of a numeric column that are probably no measurement: codes for missing, and wild values.

A value is judged by the gap between it and the rest, against the gaps within the rest's own tail. So a skewed
column may reach far, and a column of ages may not. docs/data-files.md gives the measured rates of error.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

SuspectKind = Literal["code", "zero", "wild"]

_LONG_CODE = re.compile(r"-?(?:99+[5-9]|888+|777+|6666+|9+\.9+|9999+[0-4]0*|3276[78]|65535|214748364[78]|4294967295)")
_SHORT_CODE = re.compile(r"-[1-9]|-?(?:[789]|66|77|88|9[6-9])")
_FEWEST_ROWS = 8
_SAMPLE_ROWS = 5_000
_TAIL_ROWS = 40
# How unlikely a gap must be. A column seldom ends at exactly 999 by chance, and often at 9.
_CHANCE_OF_NINES = 0.2
_CHANCE_OF_LONG = 0.02
_CHANCE_OF_SHORT = 3e-4
_CHANCE_OF_WILD = 1e-4
_WILD_REACH = 3.5  # times as far from the median as the farthest of the rest
_MAX_WILD = 0.1  # as a share of the rows
_LONGEST_SCALE = 7  # answers
_HEAPED_CODES = (99.0, 999.0, 9999.0, 99999.0, -99.0, -999.0, -9999.0)
_NEIGHBOURS = 10  # the values on each side that a heap is compared with


class Suspect(NamedTuple):
    kind: SuspectKind
    values: list[float]


class _Counted(NamedTuple):
    """A column's distinct values, and the number of rows of each."""

    values: np.ndarray  # distinct and rising
    counts: np.ndarray

    def mirrored(self) -> "_Counted":
        """Return the negated column, so that its lower tail can be judged as an upper one."""
        return _Counted(-self.values[::-1], self.counts[::-1])

    def part(self, which: slice | np.ndarray) -> "_Counted":
        return _Counted(self.values[which], self.counts[which])

    def quantile(self, share: float) -> float:
        ends = np.cumsum(self.counts)
        return float(self.values[np.searchsorted(ends, share * ends[-1])])


def suspects(values: np.ndarray, real: Sequence[float] = (), ends: Sequence[float] = ()) -> list[Suspect]:
    """Return the suspect values by kind. None that is `real` is one. `ends` are the least and greatest, if known."""
    if real:
        values = values[~np.isin(values, real)]
        ends = ()
    if len(values) > 4 * _SAMPLE_ROWS:  # whatever stands out among all rows does so in a sample that holds the ends
        sample = np.append(values[_picked(len(values))], ends or [np.fmin.reduce(values), np.fmax.reduce(values)])
        if _is_smooth(sample) or (np.isnan(sample).mean() < 0.9 and not _suspects(sample)):
            return []
    return _suspects(values)


@lru_cache(maxsize=4)
def _picked(n_rows: int) -> np.ndarray:
    """Return the indices of a fixed random sample of so many rows."""
    return np.sort(np.random.default_rng(0).integers(n_rows, size=_SAMPLE_ROWS))


def _is_smooth(sample: np.ndarray) -> bool:
    """Return whether it has no gap, no code at an end, no heap and no jump, so that `_suspects` could find nothing."""
    values = np.sort(sample)
    low = float(values[0])
    high = float(values[-1])
    if np.isnan(high) or not low or is_code(low) or is_code(high) or np.any(values[7:] == values[:-7]):
        return False
    n_tail = int(_MAX_WILD * len(values)) + 9
    median = values[len(values) // 2]
    distances = np.array([values[-n_tail:] - median, median - values[n_tail - 1 :: -1]])
    return not np.any(distances[:, 1:] > 0.9 * _WILD_REACH * distances[:, :-1])


def stray_code(values: np.ndarray) -> float | None:
    """Return a rare third value beside a yes or no: -1, or one that is not the next step of a scale."""
    if len(np.unique(values[:60])) > 4:  # This spares a measurement the sorting.
        return None
    codes, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(codes) != 3 or np.any(codes % 1):
        return None
    stray_index = 0 if codes[0] < 0 else 2
    code = float(codes[stray_index])
    no, yes = np.delete(codes, stray_index)
    n_stray = counts[stray_index]
    n_rarer_answer = np.delete(counts, stray_index).min()
    if (no, yes) not in ((0, 1), (1, 2)) or code == yes + 1:
        return None
    if n_rarer_answer < _FEWEST_ROWS or 5 * n_stray > counts.sum():
        return None
    if code == -1 and no == 0:  # On a scale from -1 to 1, both ends are common.
        return code if 2 * n_stray < n_rarer_answer else None
    # A count's thin tail has gaps, so one or two high values prove nothing beside a rare answer.
    return code if code < 0 or n_stray >= 3 or 5 * n_rarer_answer > counts.sum() else None


def is_signed_scale(values: np.ndarray) -> bool:
    """Return whether a column holds the answers -1, 0 and 1, of which -1 is common."""
    first = values[:500][~np.isnan(values[:500])]
    return set(first.tolist()) == {-1, 0, 1} and bool(np.mean(first == -1) > 0.25)


def is_long_code(value: float) -> bool:
    """Return whether a value is a usual code for missing that is seldom real, such as 999 or 32767."""
    return bool(_LONG_CODE.fullmatch(written(value)))


def is_code(value: float) -> bool:
    """Return whether a value is any usual code for missing, including short ones such as -1 or 9."""
    return is_long_code(value) or bool(_SHORT_CODE.fullmatch(written(value)))


def written(value: float) -> str:
    """Return a number as --missing would take it."""
    return str(int(value)) if value % 1 == 0 and abs(value) < 1e16 else repr(float(value))


def _suspects(values: np.ndarray) -> list[Suspect]:
    """Search for codes, then for zeros, then for wild values, each time without those found before."""
    column = _Counted(*np.unique(values[~np.isnan(values)], return_counts=True))
    if column.counts.sum() < _FEWEST_ROWS:
        return []
    searches: dict[SuspectKind, Callable[[_Counted], Iterator[float]]] = {"code": _codes, "zero": _zero, "wild": _wild}
    suspected = []
    for kind, search in searches.items():
        if not len(column.values):
            break
        odd = sorted(set(search(column)))
        if odd:
            suspected.append(Suspect(kind, odd))
            column = column.part(~np.isin(column.values, odd))
    return suspected


def _codes(column: _Counted) -> Iterator[float]:
    """Yield the values that look like codes for missing, and stand apart at either end or are heaped."""
    if len(column.values) <= 2:  # there is no tail to judge by, and any two values make a sound yes or no
        yield from (value for value in column.values.tolist() if is_long_code(value) and abs(value) > 100)
        yield from (value for value in column.values.tolist() if is_code(value) and value <= -9)
        return
    for sign, side in ((1, column), (-1, column.mirrored())):
        for count in range(1, min(6, len(side.values) - 1)):
            code = sign * float(side.values[-count])
            if not is_code(code) or (sign < 0 < code):
                break
            if _stands_apart(side, count, code):
                yield from (sign * side.values[-count:]).tolist()
    yield from _below_counts(column)
    yield from _heaps(column)


def _stands_apart(side: _Counted, count: int, code: float) -> bool:
    """Return whether the top `count` values, of which `code` is the nearest, lie too far above the rest."""
    rest = side.part(slice(-count))
    nearest = float(side.values[-count])
    n_rows = int(side.counts[-count:].sum())
    reach = _reach(rest, nearest)
    chance = _chance(rest, nearest, n_rows)
    gap = nearest - rest.values[-1]
    are_only_negatives = code < 0 and rest.values[-1] <= 0  # The side is mirrored, so the rest are truly 0 or more.
    if are_only_negatives:
        is_measurement = len(rest.values) >= 15 and (gap >= 4 or np.mean(rest.values % 1 > 0) > 0.5)
        if chance < _CHANCE_OF_LONG or code <= -9 or (is_measurement and rest.counts.sum() >= 25):
            return True
    rest_is_a_scale = len(rest.values) <= _LONGEST_SCALE and np.all(np.diff(rest.values) == 1)
    if rest_is_a_scale and gap >= 3 and abs(code) >= 9:
        # If the scale's last answer is common, the scale really ends there.
        min_rows_at_end = 3 if len(rest.values) == 2 else 8
        return bool(rest.counts[-1] >= min_rows_at_end or abs(code) > 90)
    is_all_nines = set(written(abs(code))) <= set("9.")
    if is_long_code(code) and abs(code) > 100:
        return reach > 1.2 and chance < (_CHANCE_OF_NINES if is_all_nines else _CHANCE_OF_LONG)
    if is_all_nines and abs(code) > 90 and reach > 2.5:
        return chance < _CHANCE_OF_LONG
    min_reach = 1.1 if n_rows >= 5 else 1.8
    return reach > min_reach and chance < _CHANCE_OF_SHORT


def _below_counts(column: _Counted) -> Iterator[float]:
    """Yield -1 where it lies right beside a count, which starts abruptly at 0, or a score from 0 to 100."""
    values, counts = column
    if len(values) < 6 or values[:2].tolist() != [-1, 0]:
        return
    starts_abruptly = counts[1] >= max(12, 1.3 * counts[2])
    if starts_abruptly or values[-1] == 100:
        yield -1.0


def _heaps(column: _Counted) -> Iterator[float]:
    """Yield the codes that lie among the real values, and show by being far commoner than their neighbours."""
    for code in _HEAPED_CODES:
        index = int(np.searchsorted(column.values, code))
        if index == len(column.values) or column.values[index] != code:
            continue
        if code == 99 and column.values[-1] <= 100:  # A percentage may really heap just below its limit.
            continue
        below = column.counts[max(index - _NEIGHBOURS, 0) : index]
        above = column.counts[index + 1 : index + 1 + _NEIGHBOURS]
        neighbours = np.concatenate([below, above])
        if len(neighbours) >= _NEIGHBOURS and column.counts[index] >= max(_FEWEST_ROWS, 4 * neighbours.max()):
            yield code


def _zero(column: _Counted) -> Iterator[float]:
    """Yield 0 where the real values keep well away from it, as cholesterol does and an income or a count does not."""
    values, counts = column
    if values[0] != 0 or len(values) < 12 or values[-1] == 100 or 2 * counts[0] > counts.sum():
        return
    rest = column.part(slice(1, None))
    median = rest.quantile(0.5)
    spread = (rest.quantile(0.84) - rest.quantile(0.16)) / 2
    if counts[0] > 0.1 * counts.sum() and not np.any(values % 1) and (median < 25 or spread**2 < 1.6 * median):
        return  # a count with many zeros
    apart = median > 3.3 * spread and values[1] > max(1.3 * spread, median / 4)
    if apart and _chance(rest.mirrored(), 0.0, int(counts[0])) < 1e-3:
        yield 0.0


def _wild(column: _Counted) -> Iterator[float]:
    """Yield the values at either end that lie far beyond all the others."""
    yield from _wild_above(column).tolist()
    yield from (-_wild_above(column.mirrored())).tolist()


def _wild_above(column: _Counted) -> np.ndarray:
    """Return the values beyond the first jump in the upper tail that is too wide to be chance."""
    cumulative = np.cumsum(column.counts)
    n_rows = cumulative[-1]
    # Only a jump with few rows or a single value beyond it is looked at.
    max_wild_rows = int(max(1, _MAX_WILD * n_rows))
    tail_start = int(np.searchsorted(cumulative, n_rows - max_wild_rows))
    tail_start = max(0, min(tail_start, len(cumulative) - 2))
    median = column.values[np.searchsorted(cumulative, 0.5 * n_rows)]
    distances = np.maximum(column.values[tail_start:] - median, 0)
    jumps = np.flatnonzero(distances[1:] > _WILD_REACH * distances[:-1]) + tail_start + 1
    for jump in jumps[-8:]:
        rest = column.part(slice(jump))
        nearest = float(column.values[jump])
        if jump < 2 or _reach(rest, nearest) < _WILD_REACH:
            continue
        if nearest - rest.values[-1] <= 2 * np.diff(rest.values).min():  # These are the next steps of a scale.
            continue
        if _chance(rest, nearest, min(len(column.values) - jump, 3)) < _CHANCE_OF_WILD:
            return column.values[jump:]
    return column.values[:0]


def _reach(rest: _Counted, value: float) -> float:
    """Return how many times as far from the median a value is as the farthest of the rest on its side."""
    centre = min(rest.quantile(0.5), float(rest.values[-2]))
    return (value - centre) / (float(rest.values[-1]) - centre)


def _chance(rest: _Counted, value: float, n_rows: int) -> float:
    """Return the chance that `n_rows` would lie at `value` or above, if they had the upper tail of the rest.

    The tail is taken to be exponential on a scale that turns logarithmic, which allows for a power law. Then the gap
    below the top `n_rows`, over the mean excess of the next k, has a Pareto distribution.
    """
    values, counts = rest
    median = rest.quantile(0.5)
    n_above_median = int(counts[values > median].sum()) or int(counts[-1])
    k = min(_TAIL_ROWS, n_above_median, int(counts.sum()) - 1)
    # Tied rows are spread over the interval that rounds to their value.
    top = rest.part(slice(-k - 2, None))
    steps = np.diff(top.values)
    edges = np.concatenate([top.values[:1] - steps[0] / 2, top.values[:-1] + steps / 2, top.values[-1:]])
    half_step = float(np.median(steps[-5:])) / 2
    edges[-1] += half_step
    cumulative = np.append(0, np.cumsum(top.counts))
    tail = np.interp(cumulative[-1] - 0.5 - np.arange(k + 1), cumulative, edges)
    centre = min(median, float(tail[-1]))
    scale = float(tail[k // 3] - centre)
    if not scale > 0:
        return 1.0
    points = (np.append([value - half_step, edges[-1]], tail) - centre) / scale
    # Where a column shows no skew and no long tail, as most vital signs do, the logarithm begins much farther out.
    above = rest.quantile(0.9) - median
    below = median - rest.quantile(0.1)
    has_short_tail = counts.sum() >= 25 and 0 < above <= 1.5 * below and values[-1] - median < 3.5 * above
    points = np.arcsinh(points / (8 if has_short_tail else 1))
    gap = max(points[0] - points[1], 0)
    total_excess = np.sum(points[2:] - points[-1])
    return float((1 + n_rows * gap / total_excess) ** -k)
