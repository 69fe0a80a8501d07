"""A survival table's rows as spells: stretches of time in which a row is at risk, each with how it ended."""

from typing import Any, NamedTuple

import numpy as np

CENSORED = 0
EVENT = 1
COMPETING = 2
NO_STATUS = -1

ROUNDING = np.finfo(float).eps ** 0.5  # Relative to the mean time. It is the tolerance of R's `aeqSurv`.


class Spells(NamedTuple):
    """A row is at risk at time t if entry < t <= exit."""

    entry: np.ndarray  # Minus infinity, if the study has no entry times.
    exit: np.ndarray
    status: np.ndarray
    stratum: np.ndarray  # Numbered from 0.

    def take(self, rows: Any) -> "Spells":
        return Spells(*(values[rows] for values in self))


def without_rounding(times: np.ndarray) -> np.ndarray:
    """Give times that differ only by rounding, as 2019.3 - 2019.1 and 2020.3 - 2020.1 do, the smallest one's value."""
    is_finite = np.isfinite(times)
    if not is_finite.any():
        return times
    distinct, positions = np.unique(times[is_finite], return_inverse=True)
    begins_a_tie = np.diff(distinct, prepend=-np.inf) > ROUNDING * np.abs(distinct).mean()
    tie_numbers = np.cumsum(begins_a_tie) - 1
    tied = times.astype(float)
    tied[is_finite] = distinct[begins_a_tie][tie_numbers][positions]
    return tied


class Moments(NamedTuple):
    """Distinct pairs of a stratum and a time, numbered in the order of the stratum and then of the time."""

    strata: np.ndarray
    times: np.ndarray

    @classmethod
    def among(cls, strata: np.ndarray, times: np.ndarray) -> "Moments":
        if not strata.any():
            distinct = np.unique(times)
            return cls(np.zeros(len(distinct), np.int64), distinct)
        distinct, ranks = np.unique(times, return_inverse=True)
        pairs = np.unique(strata.astype(np.int64) * len(distinct) + ranks)
        return cls(pairs // len(distinct), distinct[pairs % len(distinct)])

    def count_up_to(self, strata: np.ndarray, times: np.ndarray, inclusive: bool = True) -> np.ndarray:
        """Count the moments that come no later than each given one or, unless `inclusive`, before it."""
        has_strata = self.strata.any() or strata.any()
        distinct = np.unique(self.times) if has_strata else self.times
        n_earlier = np.searchsorted(distinct, times, "right" if inclusive else "left")
        if not has_strata:
            return n_earlier
        pairs = self.strata * len(distinct) + np.searchsorted(distinct, self.times)
        return np.searchsorted(pairs, strata.astype(np.int64) * len(distinct) + n_earlier)

    def bounds_of(self, strata: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the number of each stratum's first moment, and the number that follows its last."""
        sizes = np.bincount(self.strata, minlength=strata.max(initial=0) + 1)
        ends = np.cumsum(sizes)
        return (ends - sizes)[strata], ends[strata]
