"""The round times at which a grid may be cut, and the units on whose multiples events may lie.

Bin 0 holds time 0, and bin i the times after point i - 1 up to point i. The first points follow from the time's mean
and SD alone. Bins with many events are then divided by further points.
"""

import math
from typing import NamedTuple

import numpy as np

from dsml_flower.models.time_steps import count_before, round_down
from dsml_flower.tables.design import ROUNDING_NOISE
from dsml_flower.tables.schema import Schema

_REACH_IN_SDS = 4  # Even points reach so far from the mean time,
_TAIL_DECADES = 3  # and ever wider ones so much further.
_POINTS_PER_SD = 2.5  # At least.
_YEARS = (365, 12)  # In days and in months. Risks are mostly wanted after whole years.
_MOST_YEARS = 40
_SIGNIFICANT_DIGITS = 12
_MOST_UNITS = 1e5
_DECIMAL_UNITS = [float(f"{digits}e{exponent}") for exponent in range(-3, 5) for digits in (1, 2, 2.5, 5)]
_CALENDAR_UNITS = [1 / 52, 1 / 12, 3, 4, 6, 7, 12, 14, 21, 24, 26, 28, 30, 52, 60, 90, 91, 180, 182, 360, 365]
_PARTS_OF_A_YEAR = [365.25 / parts for parts in (1, 2, 4, 12)]
UNITS = np.array(sorted(_DECIMAL_UNITS + _CALENDAR_UNITS + _PARTS_OF_A_YEAR))


class Points(NamedTuple):
    """A study's points. A cut is the number of bins before a point, as in `EnoughEvents`."""

    times: np.ndarray  # Sorted, from 0.
    preferred_cuts: np.ndarray  # The first points' come first, so that further points undo no cut.
    is_first: np.ndarray  # For each cut.

    @classmethod
    def of(cls, schema: Schema, further: np.ndarray) -> "Points":
        first = first_points(schema)
        in_order = np.append(first, further)
        times = np.sort(in_order)
        cuts = np.searchsorted(times, in_order) + 1
        is_first = np.isin(np.arange(len(times) + 1), cuts[: len(first)])
        return cls(times, cuts[cuts < len(times)], is_first)

    @property
    def starts(self) -> np.ndarray:
        """The time after which each bin begins."""
        return np.append(0, self.times[:-1])

    def bins_of(self, times: np.ndarray) -> np.ndarray:
        return np.minimum(count_before(self.times, times), len(self.times) - 1)

    def dividing(self, pieces: np.ndarray) -> np.ndarray:
        """Return round points that divide each bin into at least so many pieces, the roundest first."""
        further = [np.empty(0)]
        for start, end, n_pieces in zip(self.starts, self.times, pieces, strict=True):
            if n_pieces > 1 and end > start:
                multiples = _multiples(round_down((end - start) / n_pieces), start, end)
                further.append(multiples[(multiples > start) & (multiples < end)])
        return _roundest_first(np.concatenate(further))


def first_points(schema: Schema) -> np.ndarray:
    """Return the points at which events are first counted: whole years, and then the others from the roundest."""
    time = schema.design.feature(schema.options.time or "")
    spread = (time.mean or 1.0) if time.constant else time.scale
    low = max(time.mean - _REACH_IN_SDS * spread, 0)
    high = time.mean + _REACH_IN_SDS * spread
    even = _multiples(round_down(spread / _POINTS_PER_SD), low, high)
    exponent = math.floor(math.log10(high))
    tail = [float(f"{digit}e{exponent + decade}") for decade in range(_TAIL_DECADES + 1) for digit in (1, 2, 5)]
    usual = np.unique([0, *even, *(point for point in tail if point > high)])
    years = [_multiples(year, low, high) for year in _YEARS if high <= _MOST_YEARS * year]
    in_order = np.concatenate([*years, _roundest_first(usual)])
    return in_order[np.sort(np.unique(in_order, return_index=True)[1])]


def is_on_multiples(times: np.ndarray, unit: float) -> np.ndarray:
    """Return whether each time is a multiple of the unit, but for rounding. A unit can be too fine to tell."""
    in_units = times / unit
    return (np.abs(in_units - np.rint(in_units)) <= ROUNDING_NOISE * in_units) & (in_units < _MOST_UNITS)


def _multiples(unit: float, low: float, high: float) -> np.ndarray:
    """Return the unit's multiples from low to high, each as its decimal digits would be read."""
    counts = range(math.ceil(low / unit), math.floor(high / unit) + 1)
    return np.array([float(f"{count * unit:.{_SIGNIFICANT_DIGITS}g}") for count in counts])


def _roundest_first(points: np.ndarray) -> np.ndarray:
    """Order points by the largest of 1, 2 or 5 times a power of ten that divides them."""

    def roundness(point: float) -> float:
        if not point:
            return math.inf
        mantissa, exponent = f"{point:.{_SIGNIFICANT_DIGITS}e}".split("e")
        digits = mantissa.replace(".", "").rstrip("0")
        factor = next(factor for factor in (5, 2, 1) if int(digits) % factor == 0)
        return factor * 10.0 ** (int(exponent) - len(digits) + 1)

    return np.array(sorted(points, key=roundness, reverse=True))
