"""The times at which a curve can be given, once a policy has rounded its counts to whole steps of patients."""

import math
from typing import NamedTuple

import numpy as np

from dsml_flower.analyses.describe.curves.kaplan_meier import Estimates
from dsml_flower.disclosure.curve_steps import WHOLE_STEPS, Times
from dsml_flower.disclosure.policy import Policy

MAX_SHIFT = 0.05  # An estimate of survival is not given if the rounding could move it further.
MAX_ERROR_OF_INCIDENCE = 0.005  # A risk is often small, so it is held closer.


class Rounding(NamedTuple):
    step: int  # of the total
    sites_with_own_rules: int  # Each has rounded its own part.
    has_entry: bool
    has_competing: bool

    @property
    def knows_the_error(self) -> bool:
        """Whether only the total is rounded, so that a curve can be set against that of the true counts."""
        return self.step > 1 and not self.sites_with_own_rules

    def is_rough(self, estimates: Estimates, shown: Times) -> np.ndarray:
        """Flag the times at which the rounding could have moved the survival too far.

        This comes from the rounded counts alone, so that a curve's end tells nothing more.
        """
        miscount = self._miscount(estimates.events, shown.events)
        if self.has_competing:
            miscount = np.hypot(miscount, self._miscount(estimates.competing, shown.competing))
        at_risk = np.maximum(estimates.at_risk, 1)
        if self.has_entry and not self.knows_the_error:
            # An event that was missed while few were at risk stays in the whole curve.
            at_risk = np.minimum.accumulate(np.where(estimates.at_risk > 0, at_risk, np.inf))
        is_rough = np.round(miscount * estimates.survival / at_risk, 12) > MAX_SHIFT
        if not self.has_entry:
            return np.logical_or.accumulate(is_rough)
        # A group that is always small would otherwise have only the tail of a curve, where the survival is low.
        return is_rough | (round(miscount.min() / max(estimates.at_risk.max(), 1), 12) > MAX_SHIFT)

    def _miscount(self, so_far: np.ndarray, by_bin: np.ndarray) -> np.ndarray:
        """Sites with rules of their own round independently, so their errors add as squares."""
        at_each_site = Policy().min_group_rows - 1  # half of the longest step, as it may be any site's last
        of_total = WHOLE_STEPS.miscount(so_far, by_bin.sum(), self.step)
        return np.hypot(of_total, at_each_site * math.sqrt(self.sites_with_own_rules))

    def sharpened(self, estimates: Estimates, unrounded: Estimates, shown: Times) -> Estimates:
        """Return the estimates without the error that the rounding of other counts gives an incidence."""
        if not (self.has_competing and self.knows_the_error):
            return estimates
        incidence = WHOLE_STEPS.incidence_at_steps(
            estimates.events, unrounded.events, unrounded.incidence, shown.n_rows
        )
        return estimates._replace(incidence=incidence)

    def is_off(self, estimates: Estimates, unrounded: Estimates) -> np.ndarray:
        """Flag the times at which the rounding and the grid did move an estimate too far.

        A bound that held whatever the true counts would leave no incidence below 500 patients, and hardly any curve
        with late entry. The price is that a time which is left out tells that a count was not near a whole step.
        """
        is_off = np.zeros(len(estimates.survival), bool)
        if not self.knows_the_error:
            return is_off
        if self.has_entry:
            is_off |= np.abs(estimates.survival - unrounded.survival) + unrounded.survival_doubt > MAX_SHIFT
        if self.has_competing:
            error = np.abs(estimates.incidence - unrounded.incidence) + unrounded.incidence_doubt
            is_off |= error > MAX_ERROR_OF_INCIDENCE
        return is_off
