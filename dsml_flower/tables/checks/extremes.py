"""Values of a numeric column that are probably no measurement: codes for missing, and wild values.

A value is judged by the gap between it and the rest, against the gaps within the rest's own tail. So a skewed
column may reach far, and a column of ages may not. docs/data-files.md gives the measured rates of error.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

_LONG_CODE = re.compile(r"-?(?:99+[5-9]|888+|777+|6666+|9+\.9+|9999+[0-4]0*|3276[78]|65535|214748364[78]|4294967295)")
_SHORT_CODE = re.compile(r"-[1-9]|-?(?:[789]|66|77|88|9[6-9])")
_FEWEST_ROWS = 8
_SAMPLE_ROWS = 5_000
_TAIL_ROWS = 40
# How unlikely a gap must be. A column seldom ends at exactly 999 by chance, and often at 9.
_CHANCE_OF_NINES, _CHANCE_OF_LONG, _CHANCE_OF_SHORT, _CHANCE_OF_WILD = 0.2, 0.02, 3e-4, 1e-4
_WILD_REACH = 3.5  # times as far from the median as the farthest of the rest
_MOST_WILD = 0.1


class Suspect(NamedTuple):
    kind: Literal["code", "zero", "wild"]
    values: list[float]


class _Counted(NamedTuple):
    values: np.ndarray  # distinct and rising
    rows: np.ndarray

    def mirrored(self) -> "_Counted":
        return _Counted(-self.values[::-1], self.rows[::-1])

    def part(self, which: slice | np.ndarray) -> "_Counted":
        return _Counted(self.values[which], self.rows[which])

    def quantile(self, share: float) -> float:
        ends = np.cumsum(self.rows)
        return float(self.values[np.searchsorted(ends, share * ends[-1])])


def suspects(values: np.ndarray, real: Sequence[float] = (), ends: Sequence[float] = ()) -> list[Suspect]:
    """NaN is missing. The `real` values are beyond suspicion. `ends` are the least and greatest, if known."""
    if real:
        values, ends = values[~np.isin(values, real)], ()
    if len(values) > 4 * _SAMPLE_ROWS:  # whatever stands out among all rows does so in a sample that holds the ends
        sample = np.append(values[_picked(len(values))], ends or [np.fmin.reduce(values), np.fmax.reduce(values)])
        if _is_smooth(sample) or (np.isnan(sample).mean() < 0.9 and not _suspects(sample)):
            return []
    return _suspects(values)


@lru_cache(maxsize=4)
def _picked(rows: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).integers(rows, size=_SAMPLE_ROWS))


def _is_smooth(sample: np.ndarray) -> bool:
    """Whether it has no gap, no code at an end, no heap and no jump, so that `_suspects` could find nothing."""
    low, high = (values := np.sort(sample))[[0, -1]].tolist()
    if np.isnan(high) or not low or is_code(low) or is_code(high) or np.any(values[7:] == values[:-7]):
        return False
    tail, median = int(_MOST_WILD * len(values)) + 9, values[len(values) // 2]
    distances = np.array([values[-tail:] - median, median - values[tail - 1 :: -1]])
    return not np.any(distances[:, 1:] > 0.9 * _WILD_REACH * distances[:, :-1])


def stray_code(values: np.ndarray) -> float | None:
    """A rare third value beside a yes or no: -1, or one that is not the next step of a scale."""
    if len(np.unique(values[:60])) > 4:  # which spares a measurement the sorting
        return None
    codes, rows = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(codes) != 3 or np.any(codes % 1):
        return None
    at = 0 if codes[0] < 0 else 2
    (no, yes), code, strays, fewer = np.delete(codes, at), float(codes[at]), rows[at], np.delete(rows, at).min()
    if (no, yes) not in ((0, 1), (1, 2)) or code == yes + 1 or fewer < _FEWEST_ROWS or 5 * strays > rows.sum():
        return None
    if code == -1 and no == 0:  # on a scale from -1 to 1, both ends are common
        return code if 2 * strays < fewer else None
    return code if code < 0 or strays >= 3 or 5 * fewer > rows.sum() else None  # a count's thin tail has gaps


def is_signed_scale(values: np.ndarray) -> bool:
    first = values[:500][~np.isnan(values[:500])]
    return set(first.tolist()) == {-1, 0, 1} and bool(np.mean(first == -1) > 0.25)


def is_long_code(value: float) -> bool:
    return bool(_LONG_CODE.fullmatch(written(value)))


def is_code(value: float) -> bool:
    return is_long_code(value) or bool(_SHORT_CODE.fullmatch(written(value)))


def written(value: float) -> str:
    """As --missing would take it."""
    return str(int(value)) if value % 1 == 0 and abs(value) < 1e16 else repr(float(value))


def _suspects(values: np.ndarray) -> list[Suspect]:
    column = _Counted(*np.unique(values[~np.isnan(values)], return_counts=True))
    if column.rows.sum() < _FEWEST_ROWS:
        return []
    found = []
    for kind, search in (("code", _codes), ("zero", _zero), ("wild", _wild)):
        if len(column.values) and (odd := sorted(set(search(column)))):
            found.append(Suspect(kind, odd))  # type: ignore[arg-type]
            column = column.part(~np.isin(column.values, odd))
    return found


def _codes(column: _Counted) -> Iterator[float]:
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
    rest, nearest = side.part(slice(-count)), float(side.values[-count])
    rows, reach = int(side.rows[-count:].sum()), _reach(rest, nearest)
    chance, gap = _chance(rest, nearest, rows), nearest - rest.values[-1]
    if code < 0 <= -rest.values[-1]:  # the only values below 0
        measured = len(rest.values) >= 15 and (gap >= 4 or np.mean(rest.values % 1 > 0) > 0.5)
        if chance < 0.02 or code <= -9 or (measured and rest.rows.sum() >= 25):
            return True
    if len(rest.values) <= 7 and gap >= 3 and np.all(np.diff(rest.values) == 1) and abs(code) >= 9:
        return bool(rest.rows[-1] >= (3 if len(rest.values) == 2 else 8) or abs(code) > 90)  # a scale of answers
    nines = set(written(abs(code))) <= set("9.")
    if is_long_code(code) and abs(code) > 100:
        return reach > 1.2 and chance < (_CHANCE_OF_NINES if nines else _CHANCE_OF_LONG)
    if nines and abs(code) > 90 and reach > 2.5:
        return chance < _CHANCE_OF_LONG
    return reach > (1.1 if rows >= 5 else 1.8) and chance < _CHANCE_OF_SHORT


def _below_counts(column: _Counted) -> Iterator[float]:
    """-1 lies right beside a count, which starts abruptly at 0, or a score from 0 to 100."""
    values, rows = column
    if len(values) >= 6 and values[:2].tolist() == [-1, 0] and (rows[1] >= max(12, 1.3 * rows[2]) or values[-1] == 100):
        yield -1.0


def _heaps(column: _Counted) -> Iterator[float]:
    """A code among the real values shows by being far commoner than its neighbours."""
    for code in (99.0, 999.0, 9999.0, 99999.0, -99.0, -999.0, -9999.0):
        at = int(np.searchsorted(column.values, code))
        if at < len(column.values) and column.values[at] == code and (code != 99 or column.values[-1] > 100):
            around = np.delete(column.rows[max(at - 10, 0) : at + 11], min(at, 10))
            if len(around) >= 10 and column.rows[at] >= max(8, 4 * around.max()):
                yield code


def _zero(column: _Counted) -> Iterator[float]:
    """0 where the real values keep well away from it, as cholesterol does and an income or a count does not."""
    values, rows = column
    if values[0] != 0 or len(values) < 12 or values[-1] == 100 or 2 * rows[0] > rows.sum():
        return
    rest = column.part(slice(1, None))
    median = rest.quantile(0.5)
    spread = (rest.quantile(0.84) - rest.quantile(0.16)) / 2
    if rows[0] > 0.1 * rows.sum() and not np.any(values % 1) and (median < 25 or spread**2 < 1.6 * median):
        return  # a count with many zeros
    apart = median > 3.3 * spread and values[1] > max(1.3 * spread, median / 4)
    if apart and _chance(rest.mirrored(), 0.0, int(rows[0])) < 1e-3:
        yield 0.0


def _wild(column: _Counted) -> Iterator[float]:
    for sign, side in ((1, column), (-1, column.mirrored())):
        ends = np.cumsum(side.rows)
        # Each place where the distance from the median jumps, with few rows or a single value beyond it.
        first = max(0, min(int(np.searchsorted(ends, ends[-1] - int(max(1, _MOST_WILD * ends[-1])))), len(ends) - 2))
        distances = np.maximum(side.values[first:] - side.values[np.searchsorted(ends, 0.5 * ends[-1])], 0)
        for at in np.flatnonzero(distances[1:] > _WILD_REACH * distances[:-1])[-8:] + first + 1:
            rest, nearest = side.part(slice(at)), float(side.values[at])
            if at < 2 or _reach(rest, nearest) < _WILD_REACH:
                continue
            if nearest - rest.values[-1] <= 2 * np.diff(rest.values).min():  # the next steps of a scale
                continue
            if _chance(rest, nearest, min(len(side.values) - at, 3)) < _CHANCE_OF_WILD:
                yield from (sign * side.values[at:]).tolist()
                break


def _reach(rest: _Counted, value: float) -> float:
    """How many times as far from the median as the farthest of the rest, on the same side."""
    centre = min(rest.quantile(0.5), float(rest.values[-2]))
    return (value - centre) / (float(rest.values[-1]) - centre)


def _chance(rest: _Counted, value: float, rows: int) -> float:
    """That so many rows would lie at `value` or above, if they had the upper tail of the rest.

    The tail is taken to be exponential on a scale that turns logarithmic, which allows for a power law. Then the gap
    below the top `rows`, over the mean excess of the next k, has a Pareto distribution.
    """
    values, counts = rest
    median = rest.quantile(0.5)
    k = min(_TAIL_ROWS, int(counts[values > median].sum()) or int(counts[-1]), int(counts.sum()) - 1)
    # Tied rows are spread over the interval that rounds to their value.
    top = rest.part(slice(-k - 2, None))
    steps = np.diff(top.values)
    edges = np.concatenate([top.values[:1] - steps[0] / 2, top.values[:-1] + steps / 2, top.values[-1:]])
    edges[-1] += (half_step := float(np.median(steps[-5:])) / 2)
    ends = np.append(0, np.cumsum(top.rows))
    tail = np.interp(ends[-1] - 0.5 - np.arange(k + 1), ends, edges)
    centre = min(median, float(tail[-1]))
    scale = float(tail[k // 3] - centre)
    if not scale > 0:
        return 1.0
    points = (np.append([value - half_step, edges[-1]], tail) - centre) / scale
    # Where a column shows no skew and no long tail, as most vital signs do, the logarithm begins much farther out.
    above, below = rest.quantile(0.9) - median, median - rest.quantile(0.1)
    short = counts.sum() >= 25 and 0 < above <= 1.5 * below and values[-1] - median < 3.5 * above
    points = np.arcsinh(points / (8 if short else 1))
    return float((1 + rows * max(points[0] - points[1], 0) / np.sum(points[2:] - points[-1])) ** -k)
