"""Steps of time, within each of which a baseline hazard is taken to be even.

A step runs from just after its start up to its end. Only steps that hold events are listed, so two can have a gap
between them. If every event lies on a multiple of some unit, such as a year, that unit is the *tick*: time then passes
only at its multiples.
"""

import math
from typing import NamedTuple

import numpy as np

from dsml_flower.tables.design import ROUNDING_NOISE


def round_down(length: float) -> float:
    """Return the largest of 1, 2 or 5 times a power of ten that is no greater than this length."""
    exponent = math.floor(math.log10(length * (1 + ROUNDING_NOISE)))
    lengths = (float(f"{digit}e{exponent}") for digit in (1, 2, 5))
    return max(rounded for rounded in lengths if rounded <= length * (1 + 2 * ROUNDING_NOISE))


def count_before(points: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Count the sorted points that lie before each time. A time that is on a point, but for rounding, is not after."""
    return np.searchsorted(points * (1 + ROUNDING_NOISE), times)


def elapsed(times: np.ndarray, tick: float) -> np.ndarray:
    """Return the time that has passed by each of these times: the whole ticks, if there is a tick."""
    if not tick:
        return times
    return np.floor(times * (1 + ROUNDING_NOISE) / tick)


class Position(NamedTuple):
    """Where some times lie. One in a gap is at the start of the next step, and one past the last step at its end."""

    step: np.ndarray
    share: np.ndarray  # Of that step, which has passed by then.

    def running_total(self, by_step: np.ndarray) -> np.ndarray:
        """Return what has built up by each time, of amounts that accrue evenly within the steps of the last axis."""
        before_step = np.cumsum(by_step, axis=-1) - by_step
        return before_step[..., self.step] + self.share * by_step[..., self.step]


class TimeSteps(NamedTuple):
    """One stratum's steps, in order."""

    starts: np.ndarray
    ends: np.ndarray
    tick: float  # 0 for continuous time.

    @property
    def lengths(self) -> np.ndarray:
        """In ticks, if there is a tick. A step of the events at time 0 has none."""
        return elapsed(self.ends, self.tick) - elapsed(self.starts, self.tick)

    def locate(self, times: np.ndarray) -> Position:
        step = np.minimum(count_before(self.ends, times), len(self.ends) - 1)
        passed = elapsed(times, self.tick) - elapsed(self.starts, self.tick)[step]
        lengths = self.lengths[step]
        share = np.divide(passed, lengths, out=(passed >= 0).astype(float), where=lengths > 0)
        return Position(step, np.clip(share, 0, 1))


class StratifiedSteps(NamedTuple):
    """The steps of all strata, in the order of the stratum and then of time."""

    strata: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    tick: float

    def by_stratum(self) -> list[tuple[int, slice, TimeSteps]]:
        """Return each stratum that has steps, with their place among all steps."""
        strata, firsts, counts = np.unique(self.strata, return_index=True, return_counts=True)
        places = [slice(first, first + count) for first, count in zip(firsts, counts, strict=True)]
        return [
            (int(stratum), place, TimeSteps(self.starts[place], self.ends[place], self.tick))
            for stratum, place in zip(strata, places, strict=True)
        ]

    def require_ordered(self, n_strata: int) -> None:
        """Raise ValueError unless these are steps of so many strata. They may come from a file or another machine."""
        is_same_stratum = np.diff(self.strata) == 0
        overlaps = is_same_stratum & (self.starts[1:] < self.ends[:-1])
        is_misplaced = (self.strata < 0) | (self.strata >= n_strata) | (self.starts < 0) | (self.ends < self.starts)
        if self.tick < 0 or overlaps.any() or is_misplaced.any() or (np.diff(self.strata) < 0).any():
            raise ValueError("its steps of time are out of order")
