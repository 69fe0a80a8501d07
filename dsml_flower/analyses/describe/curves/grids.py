"""The grid on which a description's curves are counted, and the times at which they are shown."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.analyses.describe.counts import Counts
from dsml_flower.analyses.describe.curves.kaplan_meier import USUAL_INTERVALS, CoarseGrid, FineGrid, round_times
from dsml_flower.analyses.describe.layout import OVERALL
from dsml_flower.disclosure.curve_steps import WHOLE_STEPS, Stated
from dsml_flower.disclosure.policy import Policy
from dsml_flower.tables.design import ROUNDING_NOISE
from dsml_flower.tables.options import ColumnOptions

# A study with events enough to fill it has a grid that is so many times finer and longer than the usual one.
_FINER = 10
_LONGER = 2
_ROUND_PARTS = (2, 5, _FINER)
_REACH_IN_SDS = 3  # The usual grid ends so far above the mean time.


class Timing(NamedTuple):
    grid: FineGrid | CoarseGrid
    wanted: np.ndarray  # among the grid's times
    usual: np.ndarray  # likewise: those that are wanted if the user gives none
    moved_times: bool = False  # Some of the user's times were off the grid.


def choose_timing(counts: Counts, stated: Stated, times: Sequence[float]) -> Timing:
    """Return the grid of times. The longest time is not known, so it reaches to where few can be left."""
    options = counts.schema.options
    time = counts.schema.design.feature(options.time or "")
    end = time.mean if time.constant else time.mean + _REACH_IN_SDS * time.scale
    usual = round_times(end)
    if not WHOLE_STEPS.applies(counts.policy) and not counts.sites_have_own_rules:
        wanted = np.union1d(0.0, times) if times else usual
        is_wanted = np.isclose(usual[:, None], wanted, rtol=2 * ROUNDING_NOISE, atol=0).any(axis=1)
        all_times = np.union1d(wanted, usual[~is_wanted])
        return Timing(FineGrid(all_times, usual, time.mean, options.entry is not None), wanted, usual)

    # Sites with rules of their own make their steps themselves, whatever the grid, so the default will do.
    policy = counts.policy if WHOLE_STEPS.applies(counts.policy) else Policy()
    intervals = WHOLE_STEPS.intervals(stated.events.low[OVERALL] + stated.competing.low[OVERALL], policy)
    shown = round_times(end, min(intervals, USUAL_INTERVALS))
    points = shown  # The events are counted between these.
    n_filled = float(len(usual))
    if options.entry is not None and not time.constant:  # On a scale of age, the first intervals have no event.
        n_filled *= min(2 * _REACH_IN_SDS * time.scale / end, 1)
    finer = _times_finer(intervals / n_filled, options)
    if finer > 1:
        decimals = 1 - math.floor(math.log10(usual[1]))
        points = np.round(usual[1] / finer * np.arange(finer * _LONGER * len(usual)), decimals)
    shown = _nearest_points(points, shown)
    wanted = _nearest_points(points, np.array(times)) if times else shown
    return Timing(CoarseGrid(points, time.mean), wanted, shown, moved_times=not np.isin(times, wanted).all())


def _times_finer(room: float, options: ColumnOptions) -> int:
    """Return into how many parts the usual intervals are divided, where the events would fill `room` times as many."""
    if options.entry is None and not options.competing:
        return _FINER if room >= _FINER * _LONGER else 1
    # Entries change a risk set fast, and an incidence is held to a closer limit, so these take what room there is.
    return max((finer for finer in _ROUND_PARTS if finer <= room), default=1)


def _nearest_points(points: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return 0 and the point of an even grid that is nearest to each time. No time above 0 is moved to 0."""
    indices = np.round(times / points[1]).astype(int)
    indices = np.where(times > 0, np.maximum(indices, 1), 0)
    return points[np.union1d(0, indices[indices < len(points)])]
