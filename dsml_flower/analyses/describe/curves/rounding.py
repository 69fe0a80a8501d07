"""The times at which a curve can be given, once a policy has rounded its counts to whole steps of patients.

A cumulative incidence is *held* close to the pooled one where the group is large enough for that. In a smaller group an
estimate so close would give the exact count of events, so its incidence has a *margin* for the rounding instead.
"""

import math
from typing import NamedTuple

import numpy as np

from dsml_flower.analyses.describe.curves.kaplan_meier import Estimates
from dsml_flower.disclosure.curve_steps import WHOLE_STEPS, Times
from dsml_flower.disclosure.policy import Policy

MAX_SHIFT = 0.05  # An estimate is not given if the rounding could move it further.
MAX_ERROR_OF_INCIDENCE = 0.005  # A risk is often small, so it is held closer.
_MARGINS_PER_UNIT = 1000  # A margin is rounded up to a tenth of a percentage point.
_LEAST_SHARE_HELD = 0.25  # of a curve's times. Fewer would make no plot.


class Rounded(NamedTuple):
    """A group's estimates at every time of the grid, and the times at which they may not be given."""

    estimates: Estimates
    is_followed: np.ndarray
    is_rough: np.ndarray  # The rounding could have moved the estimate too far.
    is_off: np.ndarray  # It did.
    margin: np.ndarray | None = None  # of an incidence that is not held

    @property
    def is_usable(self) -> np.ndarray:
        return self.is_followed & ~self.is_rough & ~self.is_off

    def incidence_interval(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.estimates.incidence_interval()
        if self.margin is None:
            return low, high
        return np.maximum(low - self.margin, 0), np.minimum(high + self.margin, 1)


class Rounding(NamedTuple):
    step: int  # of the total
    sites_with_own_rules: int  # Each has rounded its own part.
    has_entry: bool
    has_competing: bool
    is_weighted: bool = False  # Its incidence is then never held, and always has a margin.

    @property
    def knows_the_error(self) -> bool:
        """Whether only the total is rounded, so that a curve can be set against that of the true counts."""
        return self.step > 1 and not self.sites_with_own_rules

    def judge(self, estimates: Estimates, unrounded: Estimates, shown: Times, is_followed: np.ndarray) -> Rounded:
        """Return what may be given of the `estimates`, which come from the rounded counts `shown`."""
        miscount = self._miscount(estimates.events, shown.events)
        shift = miscount * self._weight_of_an_event(estimates)
        is_rough = np.round(shift, 12) > MAX_SHIFT
        if self.has_entry:
            # A group that is always small would otherwise have only the tail of a curve, where the survival is low.
            is_rough |= round(miscount.min() / max(estimates.at_risk.max(), 1), 12) > MAX_SHIFT
        else:
            is_rough = np.logical_or.accumulate(is_rough)

        is_off = np.zeros(len(shift), bool)
        if self.has_entry and self.knows_the_error:
            # A bound that held whatever the true counts would leave hardly any curve with late entry.
            is_off = np.abs(estimates.survival - unrounded.survival) + unrounded.survival_doubt > MAX_SHIFT
        rounded = Rounded(estimates, is_followed, is_followed & is_rough, is_followed & ~is_rough & is_off)
        if not self.has_competing or not miscount.any():
            return rounded
        return self._held(rounded, unrounded, shown) or self._with_margin(rounded, unrounded, shift)

    def weighted(self, rounded: Rounded, weighted: Estimates, weight_of_an_event: float, shown: Times) -> Rounded:
        """Return the weighted estimates at those times of the unweighted curve at which they are not too rough.

        The numbers at risk and of events stay those of rows.
        """
        miscount = self._miscount(rounded.estimates.events, shown.events)
        shift = miscount * weight_of_an_event * self._weight_of_an_event(weighted, least=weight_of_an_event or 1)
        is_rough = np.round(shift, 12) > MAX_SHIFT
        if not self.has_entry:
            is_rough = np.logical_or.accumulate(is_rough)
        estimates = weighted._replace(at_risk=rounded.estimates.at_risk, events=rounded.estimates.events)
        margin = None
        if self.has_competing and miscount.any():
            margin = _margin(shift + weighted.incidence_doubt)
        is_rough = rounded.is_rough | (rounded.is_followed & is_rough)
        return Rounded(estimates, rounded.is_followed, is_rough, rounded.is_off & ~is_rough, margin)

    def _miscount(self, so_far: np.ndarray, by_bin: np.ndarray) -> np.ndarray:
        """Sites with rules of their own round independently, so their errors add as squares."""
        at_each_site = Policy().min_group_rows - 1  # half of the longest step, as it may be any site's last
        of_total = WHOLE_STEPS.miscount(so_far, by_bin.sum(), self.step)
        return np.hypot(of_total, at_each_site * math.sqrt(self.sites_with_own_rules))

    def _weight_of_an_event(self, estimates: Estimates, least: float = 1) -> np.ndarray:
        """Return how far one event moves the curve. It is from the rounded counts alone, and so tells nothing more."""
        at_risk = np.maximum(estimates.at_risk, least)
        if self.has_entry and not self.knows_the_error:
            # An event that was missed while few were at risk stays in the whole curve.
            at_risk = np.minimum.accumulate(np.where(estimates.at_risk > 0, at_risk, np.inf))
        return estimates.survival / at_risk

    def _held(self, rounded: Rounded, unrounded: Estimates, shown: Times) -> Rounded | None:
        """Return the curve at the times when its incidence is close to the pooled one, if those are enough.

        The price is that a time which is left out tells that a count was not near a whole step.
        """
        estimates = rounded.estimates
        if self.is_weighted or not self.knows_the_error:
            return None
        if estimates.at_risk.max() * MAX_ERROR_OF_INCIDENCE < self.step / 2:
            return None
        incidence = WHOLE_STEPS.incidence_at_steps(
            estimates.events, unrounded.events, unrounded.incidence, shown.n_rows
        )
        is_off = np.abs(incidence - unrounded.incidence) + unrounded.incidence_doubt > MAX_ERROR_OF_INCIDENCE
        held = rounded._replace(
            estimates=estimates._replace(incidence=incidence), is_off=rounded.is_off | (rounded.is_usable & is_off)
        )
        return held if held.is_usable.sum() >= _LEAST_SHARE_HELD * rounded.is_usable.sum() else None

    def _with_margin(self, rounded: Rounded, unrounded: Estimates, shift: np.ndarray) -> Rounded:
        """Return the curve with a margin for its incidence, and without the rare times at which that is too small."""
        estimates = rounded.estimates
        margin = _margin(shift + estimates.incidence_doubt)
        is_off = rounded.is_off
        if self.knows_the_error:
            is_off = is_off | (rounded.is_usable & (np.abs(estimates.incidence - unrounded.incidence) > margin))
        return rounded._replace(is_off=is_off, margin=margin)


def _margin(error: np.ndarray) -> np.ndarray:
    margin = np.ceil(np.round(_MARGINS_PER_UNIT * error, 9)) / _MARGINS_PER_UNIT
    margin[0] = 0  # No event is counted at time 0.
    return margin
