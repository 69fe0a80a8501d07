"""Weighted curves, from the mean weights of the events, censored times and entries that the unweighted curves show."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dsml_flower.analyses.describe.counts import Counts
from dsml_flower.analyses.describe.curves.kaplan_meier import CoarseGrid, Estimates, FineGrid
from dsml_flower.analyses.describe.weighted.messages import WeighStretches
from dsml_flower.analyses.describe.weighted.robust_variance import robust_variances
from dsml_flower.analyses.describe.weighted.scale import Scale
from dsml_flower.disclosure.curve_steps import Times
from dsml_flower.disclosure.weighted_steps import WEIGHTED_STEPS
from dsml_flower.protocol.sites import Federation


class GroupTimes(NamedTuple):
    """A group's counts by time over all sites."""

    counted: Times
    shown: Times  # after any rounding
    unfollowed: float  # its rows that are in no curve


class WeightedCurve(NamedTuple):
    estimates: Estimates  # Its numbers at risk and its events are weights.
    weight_of_an_event: float  # of a typical one among those that move the curve, in the same units


def weighted_curves(
    sites: Federation,
    counts: Counts,
    scale: Scale,
    grid: FineGrid | CoarseGrid,
    groups: Mapping[int, GroupTimes],
    step: int,
) -> dict[int, WeightedCurve]:
    """Return the curve of each group that no patient's weight dominates, in one trip."""
    if not groups:
        return {}
    stretches = [WEIGHTED_STEPS.stretches(times.counted, step) for times in groups.values()]
    request = WeighStretches(
        groups=tuple(groups),
        event_edges=grid.event_edges,
        censored_edges=grid.censored_edges,
        entry_edges=grid.entry_edges,
        gaps_join=counts.gaps_join,
        unit=scale.unit,
        mean_over=scale.mean_over,
        stretches=np.array([np.concatenate(numbers) for numbers in stretches]),
        with_unfollowed=tuple(
            group for group, times in groups.items() if WEIGHTED_STEPS.hides_unfollowed(times.unfollowed, step)
        ),
    )
    total = sites.evidence(request)

    curves = {}
    for index, (group, times) in enumerate(groups.items()):
        sums = np.column_stack([total.spells[index], total.weights[index], total.squares[index]])
        weighted = WEIGHTED_STEPS.weighted(times.shown, times.counted, stretches[index], sums, step, counts.policy)
        if weighted is not None and not total.withheld[index]:
            curves[group] = _curve(grid, *weighted, scale)
    return curves


def _curve(grid: FineGrid | CoarseGrid, weights: Times, squares: Times, scale: Scale) -> WeightedCurve:
    estimates = grid.estimates(weights)
    if scale.are_frequencies:  # Greenwood's variances are then right, but for the unit.
        variance = estimates.variance / scale.unit
        incidence_variance = estimates.incidence_variance / scale.unit
    else:
        of_survival, of_incidence = robust_variances(grid.exposure(weights), grid.exposure(squares))[:, grid.places]
        variance = np.divide(
            of_survival, estimates.survival**2, out=np.zeros(len(of_survival)), where=estimates.survival > 0
        )
        incidence_variance = of_incidence
    all_events = weights.events.sum()
    weight_of_an_event = squares.events.sum() / all_events if all_events else 0.0
    return WeightedCurve(
        estimates._replace(variance=variance, incidence_variance=incidence_variance), weight_of_an_event
    )
