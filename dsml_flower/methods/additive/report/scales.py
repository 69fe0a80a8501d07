"""The two scales of a curve: that of its column's values, and that of the shares, which all curves have in common."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.additive.report import words
from dsml_flower.methods.additive.report.contents import Curve
from dsml_flower.report.charts import Axis, axis, short_number

LINEAR = ""
LOGARITHMIC = "log scale"
BY_RANK = "uneven scale, by rank"

_MIN_SPREAD = 0.3  # of an axis. If the middle cells get less of it, they cannot be read.
_MIDDLE_CELLS = (0.1, 0.9)
_MIN_OPEN_END = 0.05  # of an axis, for each of the two outermost cells
_CHARACTERS_ACROSS = 46  # of a tick's label, along a whole axis
_CHARACTERS_APART = 2.5
_FINER = 0.7
_LEADING_DIGITS = ((1,), (5,), (2,), (3, 4, 6, 8, 7, 9), (1.5, 2.5))  # of ticks, the roundest first
_RATIO_DIGITS = ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,))
_MAX_RATIO_TICKS = 7
_NARROW_RATIOS = math.log(5)  # Within this span, ratios have evenly stepped ticks.
_LARGEST_LOG_RATIO = 300
_MARGIN = 0.04  # of the shares' span, at either end of their axis
_FLAT_MARGIN = 0.1


class ValueScale(NamedTuple):
    """Where a number's values lie along an axis that runs from 0 to 1."""

    borders: np.ndarray  # of the cells, from 0 to 1
    values: np.ndarray  # at the borders between cells
    kind: str  # what a reader must know of an axis that is not linear

    def place(self, value: float) -> float:
        if self.kind == LOGARITHMIC:
            return float(np.interp(math.log(value), np.log(self.values), self.borders[1:-1]))
        return float(np.interp(value, self.values, self.borders[1:-1]))


def value_scale(curve: Curve) -> ValueScale:
    """Return a linear scale, unless a skewed column needs another. The ends stand for no minimum or maximum."""
    borders = _borders(curve)
    kind, stretched = next((kind, values) for kind, values in _stretchings(borders) if _is_spread_out(values))
    open_end = max(_MIN_OPEN_END, 1 / (len(borders) + 1))
    places = np.interp(stretched, stretched[[0, -1]], (open_end, 1 - open_end))

    return ValueScale(np.array([0, *places, 1]), borders, kind)


def _borders(curve: Curve) -> np.ndarray:
    """Return the edges. That between two cells of one value each is drawn halfway, so that each has its tick."""
    borders = []
    for below, above in zip(curve.cells, curve.cells[1 : curve.n_value_cells], strict=False):
        if below.only is None or above.only is None:
            borders.append(below.up_to)
        else:
            borders.append((below.only + above.only) / 2)
    return np.array(borders, float)


def _stretchings(borders: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    yield LINEAR, borders
    if borders[0] > 0:
        yield LOGARITHMIC, np.log(borders)
    yield BY_RANK, np.arange(len(borders), dtype=float)


def _is_spread_out(borders: np.ndarray) -> bool:
    low, high = np.quantile(borders, _MIDDLE_CELLS)
    return high - low >= _MIN_SPREAD * (borders[-1] - borders[0])


def value_ticks(scale: ValueScale, wanted: Sequence[tuple[float, float]], are_whole: bool) -> list[tuple[float, str]]:
    """Return ticks for the `wanted` places and values, and for as many round values as fit between them."""
    low, high = scale.values[[0, -1]].tolist()
    round_values = _even_ticks(low, high) if scale.kind == LINEAR else _round_values(scale.values)
    candidates = list(wanted)
    for value in round_values:
        if low <= value <= high and (value.is_integer() or not are_whole):
            candidates.append((scale.place(value), value))
    ticks: list[tuple[float, str]] = []
    for place, value in candidates:
        tick = (place, _tick_label(value, high - low))
        if all(_are_apart(tick, other) for other in ticks):
            ticks.append(tick)
    return sorted(ticks)


def _even_ticks(low: float, high: float) -> list[float]:
    """Return round values in even steps. They are a little finer than a usual axis's, which goes beyond its data."""
    (first, _), (second, _), *_ = axis("", (0, _FINER * (high - low))).ticks
    step = second - first
    return [step * multiple for multiple in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _round_values(values: np.ndarray) -> Iterator[float]:
    """Yield 0, then the powers of ten, and so on to values of three digits."""
    yield 0.0
    sizes = np.abs(values[values != 0])
    powers = range(math.floor(math.log10(sizes.max())), math.floor(math.log10(sizes.min())) - 1, -1)
    for digits in _LEADING_DIGITS:
        for power in powers:
            for digit in digits:
                yield from (float(f"{sign}{digit}e{power}") for sign in "+-")
    for n_digits in (2, 3):
        yield from (float(f"{value:.{n_digits}g}") for value in values)


def _tick_label(value: float, span: float) -> str:
    short = short_number(value + 0.0)
    return short if abs(value) < 100 * span else words.number(value)  # A short one would lose the last digits.


def _are_apart(first: tuple[float, str], second: tuple[float, str]) -> bool:
    characters = (len(first[1]) + len(second[1])) / 2 + _CHARACTERS_APART
    return first[1] != second[1] and abs(first[0] - second[0]) >= characters / _CHARACTERS_ACROSS


def share_axis(title: str, lowest: float, highest: float, has_ratios: bool) -> Axis:
    """Return an axis that covers these shares and 0. With ratios, the ticks name the ratios of the logarithms drawn."""
    margin = _MARGIN * (highest - lowest) or _FLAT_MARGIN
    low = min(lowest, 0) - margin
    high = max(highest, 0) + margin
    if has_ratios:
        ratios = _round_ratios(max(low, -_LARGEST_LOG_RATIO), min(high, _LARGEST_LOG_RATIO))
        ticks = [(math.log(ratio), short_number(ratio)) for ratio in ratios if ratio > 0]
    else:
        ticks = [(value, short_number(value)) for value in _even_ticks(low, high)]
    return Axis(title, low, high, [(value, label) for value, label in ticks if low <= value <= high])


def _round_ratios(low: float, high: float) -> list[float]:
    if high - low < _NARROW_RATIOS:
        return _even_ticks(math.exp(low), math.exp(high))
    powers = range(math.floor(low / math.log(10)), math.ceil(high / math.log(10)) + 1)
    for digits in _RATIO_DIGITS:
        ratios = [digit * 10.0**power for power in powers for digit in digits]
        ratios = [ratio for ratio in ratios if low <= math.log(ratio) <= high]
        if len(ratios) <= _MAX_RATIO_TICKS:
            return ratios
    step = math.ceil(len(powers) / _MAX_RATIO_TICKS)
    return [10.0**power for power in powers if power % step == 0]


def spaced_ticks(scale: Axis, n_characters: float) -> list[tuple[float, str]]:
    """Return the ticks that fit side by side on an axis so long. That of no effect is always among them."""
    no_effect = min(range(len(scale.ticks)), key=lambda index: abs(scale.ticks[index][0]))
    room = (max(len(label) for _, label in scale.ticks) + 1) / n_characters
    for step in range(1, len(scale.ticks)):
        ticks = scale.ticks[no_effect % step :: step]
        if all(scale.share(right) - scale.share(left) >= room for (left, _), (right, _) in pairwise(ticks)):
            return ticks
    return [scale.ticks[no_effect]]
