"""The risk that is observed by a time, against the risk that was predicted, from counts on a grid.

The observed risk is Aalen and Johansen's estimate, which without competing events is 1 less Kaplan and Meier's. It is
set against the mean predicted risk (McLernon and others, 2023).

Under late entry, those who enter have survived so far, and the mean of their risks from time 0 would be too low. The
expected risk is then built as the observed one is: from the predicted hazard of those at risk in each interval.
"""

import math
from collections.abc import Sequence

import numpy as np

from dsml_flower.disclosure.observed_risks import ROUNDED_RISKS
from dsml_flower.disclosure.policy import Policy
from dsml_flower.evaluation.clinical import on_log_scale
from dsml_flower.evaluation.follow_up import FollowUpCounts, Layout
from dsml_flower.report.scores import Estimate, RiskAtTime, RiskGroup

_TINY = 1e-12  # It stands in for a divisor of 0.
_ALL = -1  # the line of all patients


class ObservedRisks:
    """Works out risks from counts that have been rounded to the steps of `policy`."""

    def __init__(self, counts: FollowUpCounts, layout: Layout, has_entry: bool, policy: Policy) -> None:
        self._counts = counts
        self._layout = layout
        self._has_entry = has_entry
        self._policy = policy
        self._groups = list(range(len(counts.patients) - 1))

        # These are by line and interval.
        ended = counts.events + counts.competing
        present = np.cumsum(counts.entered - counts.censored, axis=1)
        if not has_entry:
            present += counts.patients[:, None]
        ended_before = np.cumsum(ended, axis=1) - ended
        self._at_risk = np.maximum((present[:, ::2] + present[:, 1::2]) / 2 - ended_before, 0)

    def overall(self, time: float) -> RiskAtTime:
        """Return the figures of all patients."""
        if not self._counts.patients[_ALL]:
            return RiskAtTime()
        expected = self._expected([_ALL], time)
        estimate = self._observed([_ALL], time)
        if estimate is None or not expected > 0:
            return RiskAtTime(expected=expected)
        risk, variance = estimate
        return RiskAtTime(_with_interval(risk, variance), expected, on_log_scale(risk / expected, variance / risk**2))

    def by_group(self, time: float) -> list[RiskGroup]:
        """Return the points of a calibration plot. A group without an estimate joins a neighbour."""
        joined: list[list[int]] = []
        waiting: list[int] = []
        for group in self._groups:
            waiting.append(group)
            if self._observed(waiting, time) is not None:
                joined.append(waiting)
                waiting = []
        while waiting and joined:
            waiting = joined.pop() + waiting
            if self._observed(waiting, time) is not None:
                joined.append(waiting)
                waiting = []
        if len(joined) < 2:  # One would repeat the figures of all patients, from rougher counts.
            return []
        return [self._point(groups, time) for groups in joined]

    def _point(self, groups: list[int], time: float) -> RiskGroup:
        estimate = self._observed(groups, time)
        assert estimate is not None
        observed, low, high = _with_interval(*estimate)
        n_patients = round(self._counts.patients[groups].sum())
        return RiskGroup(self._expected(groups, time), observed or 0, low or 0, high or 0, n_patients)

    def _intervals_until(self, time: float) -> int:
        """Return the number of intervals up to the one that holds this time."""
        return max(int(np.searchsorted(self._layout.points, time)), 1)

    def _mean_risks(self, lines: Sequence[int], times: np.ndarray) -> np.ndarray:
        """Return the mean predicted risk of these lines together, at some of the layout's `risk_times`."""
        sums = np.interp(times, self._layout.risk_times, self._counts.predicted[lines].sum(axis=0))
        return sums / max(self._counts.patients[lines].sum(), 1)

    def _share_of_last_interval(self, lines: list[int], time: float) -> float:
        """Return the share of its interval's hazard that falls before this time.

        The counts do not say when in an interval its events came, so they are spread as the model spreads them.
        """
        n_intervals = self._intervals_until(time)
        start, end = self._layout.points[n_intervals - 1 : n_intervals + 1]
        at_start, at_time, at_end = self._mean_risks(lines, np.array([start, time, end]))
        if end > self._layout.risk_times[-1] or at_end - at_start < _TINY:  # The model does not reach so far.
            return float((time - start) / (end - start))
        return float((at_time - at_start) / (at_end - at_start))

    def _observed(self, lines: list[int], time: float) -> tuple[float, float] | None:
        """Return the risk in these lines together, and its variance; or None without an event, or anybody followed."""
        n_intervals = self._intervals_until(time)
        if n_intervals >= len(self._layout.points):
            return None
        events, competing, at_risk = (
            counts[lines, :n_intervals].sum(axis=0)
            for counts in (self._counts.events, self._counts.competing, self._at_risk)
        )
        remaining = at_risk - events - competing
        ends_in_the_interval = not ROUNDED_RISKS.are_followed(remaining[-1], self._policy)
        if ends_in_the_interval and n_intervals > 1 and time < self._layout.points[n_intervals]:
            # A study may close for everyone at one time between two points. Until then, all were at risk.
            at_risk[-1] = remaining[-2]
            remaining = at_risk - events - competing
        matters = events + competing > 0
        matters[-1] = True
        if not ROUNDED_RISKS.are_followed(remaining[matters], self._policy).all():
            return None

        at_risk = np.maximum(at_risk, _TINY)
        hazards = np.array([events, competing]) / at_risk
        hazards[:, -1] *= self._share_of_last_interval(lines, time)
        risk, variance, effects = _cumulative_incidence(hazards[0], hazards[1], at_risk)
        if not risk > 0:
            return None
        # Rounding moves a few events to another interval, or past the time. Each line was rounded by itself.
        effect_of_one_event = (effects / at_risk)[matters].max()
        return risk, variance + len(lines) * self._counts.rounding_variance.item() * effect_of_one_event**2

    def _expected(self, lines: list[int], time: float) -> float:
        """Return the risk that the model expects in these lines together."""
        if not self._has_entry:
            return float(self._mean_risks(lines, np.array([time]))[0])
        n_intervals = min(self._intervals_until(time), self._at_risk.shape[1])
        times = np.append(self._layout.points[:n_intervals], time)
        groups = self._groups if lines == [_ALL] else lines
        survival = 1 - np.array([self._mean_risks([group], times) for group in groups])
        survival[:, 0] = 1  # The first interval has any events at time 0.
        hazards = 1 - survival[:, 1:] / np.maximum(survival[:, :-1], _TINY)
        # Where rounding leaves no group with anybody at risk, their sizes decide.
        weights = self._at_risk[groups, :n_intervals] + _TINY * self._counts.patients[groups, None]
        is_observed = self._at_risk[lines, :n_intervals].sum(axis=0) > 0
        return float(1 - np.prod(1 - np.average(hazards, axis=0, weights=weights)[is_observed]))


def _cumulative_incidence(
    hazards: np.ndarray, competing_hazards: np.ndarray, at_risk: np.ndarray
) -> tuple[float, float, np.ndarray]:
    """Return the risk by the last interval's end, its variance, and its derivative by each interval's hazard.

    The variance is by the delta method. Without competing events it is Greenwood's.
    """
    staying = 1 - hazards - competing_hazards
    survival_before = np.append(1, np.cumprod(staying)[:-1])
    risks = np.cumsum(survival_before * hazards)
    by_competing_hazard = -(risks[-1] - risks) / staying
    by_hazard = survival_before + by_competing_hazard
    mean = by_hazard * hazards + by_competing_hazard * competing_hazards
    mean_square = by_hazard**2 * hazards + by_competing_hazard**2 * competing_hazards
    return float(risks[-1]), float(np.sum((mean_square - mean**2) / at_risk)), by_hazard


def _with_interval(risk: float, variance: float) -> Estimate:
    """Return a risk with its interval by way of log(-log(1 - risk)), which stays between 0 and 1."""
    cumulative_hazard = -math.log1p(-risk)
    _, low, high = on_log_scale(cumulative_hazard, variance / ((1 - risk) * cumulative_hazard) ** 2)
    return Estimate(risk, -math.expm1(-(low or 0)), -math.expm1(-(high or 0)))
