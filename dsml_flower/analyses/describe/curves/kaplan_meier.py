"""Kaplan and Meier's estimates, and Aalen and Johansen's (1978), from counts on a grid of times.

A time that is on the grid, but for rounding, counts exactly. A *failure* is an event or a competing event.
"""

import math
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.curve_steps import Times
from dsml_flower.tables.design import ROUNDING_NOISE

USUAL_INTERVALS = 20
_FINER = 20  # The exact curves' grid has so many intervals in each usual one.
_FINER_WITH_ENTRY = 100  # The first risk sets are then small, and an error in them stays in the whole curve.
_LONGEST = 3  # times the usual reach, if later times are asked for
_TIED = math.sqrt(np.finfo(float).eps)  # of the mean time, as in the survival package of R
Z_95 = 1.959963984540054
_TINY = 1e-300  # It stands in for a divisor of 0.


class Estimates(NamedTuple):
    """The state of a curve at each of some times."""

    survival: np.ndarray  # without a failure
    variance: np.ndarray  # Greenwood's, of its logarithm
    incidence: np.ndarray
    incidence_variance: np.ndarray
    at_risk: np.ndarray
    events: np.ndarray  # so far
    competing: np.ndarray  # so far
    fewest_exposed: np.ndarray  # to any failure so far
    # How far the two estimates may lie from the pooled ones, since the order of times within a bin is not known.
    survival_doubt: np.ndarray
    incidence_doubt: np.ndarray

    def at(self, indices: np.ndarray) -> "Estimates":
        return Estimates(*(part[indices] for part in self))

    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        return _log_log_interval(self.survival, self.variance)

    def incidence_interval(self) -> tuple[np.ndarray, np.ndarray]:
        return _log_log_interval(self.incidence, self.incidence_variance / np.maximum(self.incidence**2, _TINY))


class Exposure(NamedTuple):
    """Who was exposed to the failures of each bin."""

    events: np.ndarray
    competing: np.ndarray
    survivors: np.ndarray  # They were exposed to the bin's failures, and outlived them.
    at_risk: np.ndarray
    unordered: np.ndarray  # the bin's entries and censored times that may lie on either side of a failure
    entered: np.ndarray  # so far, in time to be exposed


def _log_log_interval(estimate: np.ndarray, variance_of_log: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the 95% confidence limits, by way of log(-log p), so that they stay between 0 and 1."""
    with np.errstate(all="ignore"):
        power = np.nan_to_num(np.exp(Z_95 * np.sqrt(variance_of_log) / np.abs(np.log(estimate))), nan=1.0)
        return estimate**power, estimate ** (1 / power)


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

    def __init__(self, times: np.ndarray, usual: np.ndarray, mean_time: float, has_entry: bool) -> None:
        """Divide the `usual` round times further, and add the `times` at which the curves are shown."""
        self.times = times
        finer = _FINER_WITH_ENTRY if has_entry else _FINER
        usual_step = usual[1]
        decimals = 3 - math.floor(math.log10(usual_step))
        n_intervals = min(math.ceil(times[-1] / usual_step), _LONGEST * len(usual))
        fine = np.round(usual_step / finer * np.arange(finer * n_intervals), decimals)
        is_shown = np.isclose(fine[:, None], times, rtol=2 * ROUNDING_NOISE, atol=0).any(axis=1)
        self._points = np.union1d(fine[(fine < times[-1]) & ~is_shown], times)
        margins = _margins(self._points, mean_time)
        self.event_edges = np.column_stack([self._points - margins, self._points + margins]).ravel()
        self.censored_edges = self.event_edges
        self.entry_edges = self.event_edges
        self.places = 2 * np.searchsorted(self._points, times) + 1  # the bins of `times`

    def estimates(self, counts: Times) -> Estimates:
        """Return the curve at `times`."""
        return _product_limit(self.exposure(counts)).at(self.places)

    def exposure(self, counts: Times) -> Exposure:
        """Between two points, whoever enters or is censored is at risk half the way."""
        failures = counts.events + counts.competing
        at_end = np.cumsum(counts.entries - counts.censored - failures)
        at_risk = np.append(0, at_end[:-1])
        # The even bins lie between two points, and the odd ones at a point.
        survivors = (at_risk - failures).astype(float)
        survivors[::2] = (np.maximum(survivors, 0) + at_end)[::2] / 2
        unordered = counts.entries + counts.censored
        unordered[1::2] = 0
        at_risk[1] += counts.entries[1]  # Those who enter at time 0 are at risk from the start.
        entered = np.cumsum(counts.entries) - counts.entries
        entered[::2] += counts.entries[::2] / 2
        # Sums of weights can miss 0 by rounding.
        return Exposure(counts.events, counts.competing, np.maximum(survivors, 0), at_risk, unordered, entered)


class CoarseGrid:
    """The grid of curves under a policy. No bin is of one moment, so none can give a patient's time.

    An interval has one bin of events, and two of censored times and of entries. Those at risk at its middle count as at
    risk throughout, which is right on average, and exact for times that lie on the grid. A first bin of entries has
    those who are at risk from the start.
    """

    def __init__(self, times: np.ndarray, mean_time: float) -> None:
        self.times = times
        at_start, *margins = _margins(times, mean_time)
        middles = (times[:-1] + times[1:]) / 2
        self.event_edges = times[1:] + margins
        self.censored_edges = np.column_stack([middles + margins, times[1:] - margins]).ravel()
        self.entry_edges = np.append(at_start, self.censored_edges)
        self.places = np.arange(len(times))  # the bins of `times`

    def estimates(self, counts: Times) -> Estimates:
        """Return the curve at `times`."""
        return _product_limit(self.exposure(counts))

    def exposure(self, counts: Times) -> Exposure:
        """The events at a time are not told apart from those before it, so they are no longer at risk then."""
        events = np.append(0, counts.events[:-1])
        competing = np.append(0, counts.competing[:-1])
        failed = np.cumsum(events + competing)
        # These are running counts. Their even places are the ends of the intervals, and their odd places the middles.
        entered = np.cumsum(counts.entries[:-1])
        censored = np.append(0, np.cumsum(counts.censored[:-1]))
        observed = entered - censored
        # With late entry, rounding can take out more patients than it has let in.
        at_risk = np.maximum(observed[::2] - failed, 0)
        at_middle = np.append(0, observed[1::2]) - failed
        survivors = np.where(at_middle > 0, at_middle, at_risk / 2)
        unordered = np.append(0, np.diff((entered + censored)[::2]))
        return Exposure(events, competing, survivors, at_risk, unordered, np.append(0, entered[1::2]))


def _margins(points: np.ndarray, mean_time: float) -> np.ndarray:
    """Return how near to each point a time counts as on it. Subtraction and 32-bit storage blur its last digits."""
    margins = np.maximum(ROUNDING_NOISE * points, _TIED * (mean_time or 1.0))
    spacings = np.diff(points, prepend=-np.inf, append=np.inf)
    return np.minimum(margins, np.minimum(spacings[:-1], spacings[1:]) / 3)  # No two margins may meet.


def _product_limit(exposure: Exposure) -> Estimates:
    """Return the estimates after each bin."""
    events, competing, survivors, at_risk, unordered, _ = exposure
    failures = events + competing
    exposed = np.maximum(survivors + failures, _TINY)
    hazard = failures / exposed
    survival = np.cumprod(1 - hazard)
    greenwood = np.divide(hazard, survivors, out=np.zeros(len(hazard)), where=survivors > 0)
    rise_per_event = np.divide(np.append(1, survival[:-1]), exposed, out=np.zeros(len(hazard)), where=failures > 0)
    rises = rise_per_event * events
    incidence = np.minimum(np.cumsum(rises), 1)

    # By the delta method, the variance at t is a sum over the bins j up to it, which is quadratic in F(t) - F(j).
    own = rise_per_event * rises * (1 - events / exposed)
    cross = rises / exposed
    incidence_variance = (
        np.cumsum(own + 2 * cross * incidence + greenwood * incidence**2)
        - 2 * incidence * np.cumsum(cross + greenwood * incidence)
        + incidence**2 * np.cumsum(greenwood)
    )

    # A bin's exposure is off by at most half of its unordered rows, and the bins' errors add as squares.
    share_in_doubt = unordered / 2 / np.maximum(exposed, 1)
    return Estimates(
        survival=survival,
        variance=np.cumsum(greenwood),
        incidence=incidence,
        incidence_variance=np.maximum(incidence_variance, 0),
        at_risk=at_risk,
        events=np.cumsum(events),
        competing=np.cumsum(competing),
        fewest_exposed=np.minimum.accumulate(np.where(failures > 0, exposed, np.inf)),
        survival_doubt=survival * np.sqrt(np.cumsum(np.square(hazard * share_in_doubt))),
        incidence_doubt=np.sqrt(np.cumsum(np.square(rises * share_in_doubt))),
    )
