"""Kaplan and Meier's estimates from counts of events and of censored times on a grid.

A time that is on the grid, but for rounding, counts exactly.
"""

import math
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.curve_steps import Times
from dsml_flower.tables.design import ROUNDING_NOISE

USUAL_INTERVALS = 20
_FINER = 20  # The exact curves' grid has so many intervals in each usual one.
_TIED = math.sqrt(np.finfo(float).eps)  # of the mean time, as in the survival package of R
_Z_95 = 1.959963984540054
_TINY = 1e-300  # It stands in for a divisor of 0.


class Estimates(NamedTuple):
    """The state of a curve at each of some times."""

    survival: np.ndarray
    variance: np.ndarray  # Greenwood's, of its logarithm
    at_risk: np.ndarray
    events: np.ndarray  # so far

    def at(self, indices: np.ndarray) -> "Estimates":
        return Estimates(*(part[indices] for part in self))

    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the 95% confidence limits, by way of log(-log S), so that they stay between 0 and 1."""
        with np.errstate(all="ignore"):
            power = np.nan_to_num(np.exp(_Z_95 * np.sqrt(self.variance) / -np.log(self.survival)), nan=1.0)
            return self.survival**power, self.survival ** (1 / power)


def round_times(end: float, intervals: float = USUAL_INTERVALS) -> np.ndarray:
    """Return times from 0 to the end, in at least so many intervals of 1, 2 or 5 times a power of ten.

    An end of 1,000 gives 0, 50, 100 and so on.
    """
    longest_step = end / intervals or 1.0
    decimals = -math.floor(math.log10(longest_step))
    mantissa = longest_step * 10.0**decimals * 1.001  # The excess allows for rounding.
    step = max(size for size in (1, 2, 5) if size <= mantissa) / 10.0**decimals
    n_steps = math.ceil(longest_step * intervals / step)
    return np.round(step * np.arange(n_steps + 1), decimals)


class FineGrid:
    """The grid of exact curves. Its bins are, in turn, before a point of the grid and at it."""

    def __init__(self, times: np.ndarray, usual: np.ndarray, mean_time: float) -> None:
        """Divide the `usual` round times further, and add the `times` at which the curves are shown."""
        self.times = times
        usual_step = usual[1]
        decimals = 3 - math.floor(math.log10(usual_step))
        fine = np.round(usual_step / _FINER * np.arange(_FINER * len(usual)), decimals)
        is_shown = np.isclose(fine[:, None], times, rtol=2 * ROUNDING_NOISE, atol=0).any(axis=1)
        self._points = np.union1d(fine[(fine < times[-1]) & ~is_shown], times)
        margins = _margins(self._points, mean_time)
        self.event_edges = np.column_stack([self._points - margins, self._points + margins]).ravel()
        self.censored_edges = self.event_edges

    def estimates(self, counts: Times) -> Estimates:
        """Return the curve at `times`. Between two points, the censored count as at risk for half the way."""
        at_risk = np.cumsum((counts.events + counts.censored)[::-1])[::-1]
        exposed = at_risk.astype(float)
        # The even bins lie between two points, and the odd ones at a point.
        exposed[::2] -= counts.censored[::2] / 2
        at_points = 2 * np.searchsorted(self._points, self.times) + 1
        return _product_limit(counts.events, exposed, at_risk).at(at_points)


class CoarseGrid:
    """The grid of curves under a policy. No bin is of one moment, so none can give a patient's time.

    An interval has one bin of events and two of censored times. Those censored in its second half count as at risk
    throughout, which is right on average, and exact for times that lie on the grid.
    """

    def __init__(self, points: np.ndarray, times: np.ndarray, mean_time: float) -> None:
        """The `times` are among the `points`."""
        self.times = times
        self._points = points
        margins = _margins(points, mean_time)[1:]
        middles = (points[:-1] + points[1:]) / 2
        self.event_edges = points[1:] + margins
        self.censored_edges = np.column_stack([middles + margins, points[1:] - margins]).ravel()

    def estimates(self, counts: Times) -> Estimates:
        """Return the curve at `times`.

        The events at a time are not told apart from those before it, so they are no longer at risk then.
        """
        n_rows = counts.events.sum() + counts.censored.sum()
        events = np.append(0, counts.events[:-1])
        censored = np.cumsum(counts.censored[:-1])
        without_event = n_rows - np.cumsum(events)
        # `censored` is a running count. Its even places are the middles of the intervals, and its odd places the ends.
        exposed = without_event + events - np.append(0, censored[::2])
        at_risk = without_event - np.append(0, censored[1::2])
        return _product_limit(events, exposed, at_risk).at(np.searchsorted(self._points, self.times))


def _margins(points: np.ndarray, mean_time: float) -> np.ndarray:
    """Return how near to each point a time counts as on it. Subtraction and 32-bit storage blur its last digits."""
    margins = np.maximum(ROUNDING_NOISE * points, _TIED * (mean_time or 1.0))
    spacings = np.diff(points, prepend=-np.inf, append=np.inf)
    return np.minimum(margins, np.minimum(spacings[:-1], spacings[1:]) / 3)  # No two margins may meet.


def _product_limit(events: np.ndarray, exposed: np.ndarray, at_risk: np.ndarray) -> Estimates:
    """Return the Kaplan-Meier estimate and Greenwood's variance, from each bin's events and those exposed to them."""
    hazard = events / np.maximum(exposed, _TINY)
    variance = np.cumsum(hazard / np.maximum(exposed - events, _TINY))
    return Estimates(np.cumprod(1 - hazard), variance, at_risk, np.cumsum(events))
