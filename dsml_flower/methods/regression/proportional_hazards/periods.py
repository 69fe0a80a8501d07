"""The periods over which each term is shown, and which terms can be tested at all.

This takes one trip and no coefficients, so it is done beside the fit. cells.py has the words.
"""

from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.period_sums import ENOUGH_EVENTS_IN_CELLS
from dsml_flower.methods.regression.hazards.survival_curve import SurvivalCurve
from dsml_flower.methods.regression.hazards.timeline import Timeline, find_curve, find_timeline
from dsml_flower.methods.regression.messages import FitSettings
from dsml_flower.methods.regression.proportional_hazards.cells import by_term_and_depth
from dsml_flower.methods.regression.proportional_hazards.messages import CountPeriods
from dsml_flower.protocol.sites import Federation

MAX_COLUMNS = 1_000  # The test sends two more Hessians.
FEWEST_EVENTS = 5  # of a level in a period. With fewer, its estimate there is noise, whatever the policy.
_USUAL_DEPTH = 2
_EVENTS_FOR_A_FURTHER_DEPTH = 400


class Periods(NamedTuple):
    curve: SurvivalCurve
    cuts: np.ndarray
    depths: tuple[int | None, ...]  # For each term. At 0 it is only tested, and at None not even that.

    @property
    def edges(self) -> np.ndarray:
        """The start of the follow-up, the cuts, and its end."""
        steps = self.curve.steps
        return np.concatenate([steps.starts[:1], self.cuts, steps.ends[-1:]])


def timeline_and_periods(
    sites: Federation, timeline: Timeline | None, settings: FitSettings
) -> tuple[Timeline | None, Periods | None]:
    """Find the grid of times, unless it is given, and then the periods of a fit that can be tested."""
    if timeline is None:
        timeline = find_timeline(sites)
    if not sites.delivered or settings.is_penalised or not 0 < sites.design.width <= MAX_COLUMNS:
        return timeline, None
    curve = find_curve(sites) if timeline is None else timeline.curve
    if curve is None:
        return timeline, None
    periods = _find_periods(sites, curve, settings.weight_unit)
    if timeline is not None and not sites.schema.is_stratified_by_site:
        periods = periods._replace(depths=_under_a_shared_baseline(periods.depths, timeline))
    return timeline, periods


def _find_periods(sites: Federation, curve: SurvivalCurve, weight_unit: float | None) -> Periods:
    """Cut the follow-up into periods of about equally many events, and find how finely each term may be summed."""
    depth = _USUAL_DEPTH + 1 if curve.events.sum() >= _EVENTS_FOR_A_FURTHER_DEPTH else _USUAL_DEPTH
    so_far = np.cumsum(curve.events)
    wanted = so_far[-1] * np.arange(1, 2**depth) / 2**depth
    cuts = curve.steps.ends[np.abs(so_far - wanted[:, None]).argmin(axis=1)]

    total = sites.evidence(CountPeriods(cuts=cuts, weight_unit=weight_unit))
    by_term = by_term_and_depth(total.events, sites.design)
    withheld = ENOUGH_EVENTS_IN_CELLS.withheld(by_term, sites.totals.min_cell if sites.totals else 1)
    withheld |= total.withheld > 0
    depths = [_depth_of(by_depth, is_withheld) for by_depth, is_withheld in zip(by_term, withheld, strict=True)]
    return Periods(curve, cuts, tuple(depths))


def _under_a_shared_baseline(depths: tuple[int | None, ...], timeline: Timeline) -> tuple[int | None, ...]:
    """Return one depth for every term, since those sums are of all columns or of none."""
    if None in depths:
        return (None,) * len(depths)
    # They go by whole steps. Where strata have their own steps, they would not be of the events that were counted.
    if timeline.min_cell > 1 and len(timeline.steps.by_stratum()) > 1:
        return (0,) * len(depths)
    return (min(depth or 0 for depth in depths),) * len(depths)


def _depth_of(by_depth: list[np.ndarray], is_withheld: np.ndarray) -> int | None:
    """Return the greatest depth at which every cell that has events has enough in every period that has any."""
    if is_withheld[0]:
        return None
    has_events = by_depth[0][0] > 0
    for depth, events in enumerate(by_depth[1:], 1):
        is_filled = events[:, 0] > 0
        if is_withheld[depth] or np.any(events[np.ix_(is_filled, has_events)] < FEWEST_EVENTS):
            return depth - 1
    return len(by_depth) - 1
