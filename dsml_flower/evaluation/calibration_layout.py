"""The groups of predicted risk and the grid of times on which a survival model's calibration is judged.

Under a policy, neither depends on the times that a study asks for. Those only decide where the grid stops.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.observed_risks import ROUNDED_RISKS
from dsml_flower.disclosure.policy import Policy
from dsml_flower.evaluation.follow_up import Layout
from dsml_flower.models.probabilities import expit
from dsml_flower.models.time_steps import round_down

_LOG_ODDS_OF_BINS = np.linspace(-12, 12, 481)
RISK_EDGES = expit(_LOG_ODDS_OF_BINS)
_MAX_GROUPS = 10
_MAX_INTERVALS = 200  # A round spacing can make up to 2.5 times as many.
_REACH_IN_SDS = 3  # Follow-up is taken to end so far above its mean.
_LONGEST = 3  # A policy's grid reaches at most so many times as far.


class FollowUpTimes(NamedTuple):
    """What is known of the times before any is counted."""

    mean: float
    sd: float
    horizon: float  # the last time at which every model that is scored has a risk
    has_entry: bool

    def usual_time(self) -> float:
        """Return a round time that is within the follow-up of many patients, and within the model's."""
        latest = min(self.mean, self.horizon)
        if not latest > 0:
            return 0.0
        unit = round_down(min(self.sd or latest, latest))
        return _multiple(math.floor(latest / unit), unit)


def layout_for(
    times: Sequence[float],
    known: FollowUpTimes,
    by_risk: np.ndarray,
    events: float,
    rounding_sites: int,
    policy: Policy,
) -> Layout:
    """Return the layout for these times. `by_risk` counts the patients between the `RISK_EDGES`, at the usual time."""
    if ROUNDED_RISKS.applies(policy):
        points = _coarse_grid(max(times), known, ROUNDED_RISKS.intervals(events, policy))
    else:
        points = _fine_grid(times)
    if known.has_entry:
        needed = points
    else:  # The points on either side of each time.
        after = np.searchsorted(points, times).clip(1, len(points) - 1)
        needed = points[np.append(after - 1, after)]
    risk_times = np.union1d(times, needed[needed <= known.horizon])
    edges = _group_edges(by_risk, ROUNDED_RISKS.events_in_a_group(policy, rounding_sites))
    return Layout(known.usual_time(), edges, points, risk_times)


def _coarse_grid(last_time: float, known: FollowUpTimes, intervals: float) -> np.ndarray:
    """Return round times that divide the follow-up into about so many intervals, as far as the `last_time` needs."""
    end = (known.mean + _REACH_IN_SDS * known.sd) or 1.0
    spacing = round_down(end / min(intervals, _MAX_INTERVALS))
    return _multiples(spacing, min(last_time, _LONGEST * end))


def _fine_grid(times: Sequence[float]) -> np.ndarray:
    """Return these times, among enough round ones for the estimates to be all but exact."""
    last_time = max(times) or 1.0
    points = _multiples(round_down(last_time / _MAX_INTERVALS), last_time)
    return np.union1d(points[points < last_time], [*times, last_time])


def _multiples(spacing: float, reach: float) -> np.ndarray:
    """Return the multiples of the spacing, from 0 to the first above 0 that is at or beyond `reach`."""
    points = np.array([_multiple(count, spacing) for count in range(math.ceil(reach / spacing) + 2)])
    return points[: max(int(np.searchsorted(points, reach)), 1) + 1]


def _multiple(count: int, unit: float) -> float:
    """Return the product as it would be typed: 3 times 0.1 is 0.3."""
    return float(f"{count * unit:.12g}")


def _group_edges(by_risk: np.ndarray, min_events: float) -> np.ndarray:
    """Return those of the `RISK_EDGES` that make tenths of the patients, or fewer groups with enough events each.

    The events are those that the model expects, so the groups tell nothing of any outcome.
    """
    patients_below = np.cumsum(by_risk)[:-1]
    expected = by_risk * np.append(0, RISK_EDGES)
    expected_below = np.cumsum(expected)[:-1]
    tenths = np.searchsorted(patients_below, by_risk.sum() * np.arange(1, _MAX_GROUPS) / _MAX_GROUPS)
    chosen = []
    in_earlier_groups = 0.0
    for edge in tenths[tenths < len(RISK_EDGES)]:
        if min(expected_below[edge] - in_earlier_groups, expected.sum() - expected_below[edge]) >= min_events:
            chosen.append(edge)
            in_earlier_groups = expected_below[edge]
    return RISK_EDGES[chosen]
