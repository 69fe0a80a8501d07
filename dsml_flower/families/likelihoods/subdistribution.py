"""The weight with which a row stays at risk after its competing event (Fine and Gray, 1999; Geskus, 2011).

It is the chance that the patient would still be observed: G(t-)H(t-) over its value at the competing event, where G is
the product-limit curve of censoring, and H that of entry. At a tie, events come first, then censoring, then entry, as
in R's `finegray`. Each time's factors of G and H make one ratio: the rows at risk just after it, over those that its
events left. So a follow-up that is split into episodes has the same curve.
"""

from typing import NamedTuple

import numpy as np

from dsml_flower.families.likelihoods.spells import CENSORED, Moments, Spells

_NOBODY = 0.5  # A count below this is 0 but for rounding.


class ObservationCurve(NamedTuple):
    """GH in each stratum, up to a factor for each stretch. A stretch ends wherever nobody is left under observation."""

    moments: Moments
    levels: np.ndarray  # Just before each moment, and after the last.
    stretches: np.ndarray  # Likewise. No two strata share one.

    def before(self, strata: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the curve's level and its stretch just before each time."""
        following = self.moments.count_up_to(strata, times, inclusive=False)
        return self.levels[following], self.stretches[following]

    def weight(self, strata: np.ndarray, exits: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the weight at later `times` of rows whose competing events were at `exits`."""
        level_at_exit, stretch_at_exit = self.before(strata, exits)
        level, stretch = self.before(strata, times)
        return np.where(stretch == stretch_at_exit, level / level_at_exit, 0.0)


def observation_curve(spells: Spells, copies: np.ndarray) -> ObservationCurve:
    """Return the curve of some rows, each of which stands for a whole number of `copies`."""
    strata = np.tile(spells.stratum, 2)
    times = np.concatenate([spells.entry, spells.exit])
    moments = Moments.among(strata, times)
    entries, exits = np.split(moments.count_up_to(strata, times, inclusive=False), 2)
    n_moments = len(moments.times)
    entering = np.bincount(entries, copies, n_moments)
    leaving = np.bincount(exits, copies, n_moments)
    censored = np.bincount(exits, copies * (spells.status == CENSORED), n_moments)
    after = np.cumsum(entering - leaving)  # It comes back to 0 at the end of each stratum.
    after_events = after - entering + censored
    is_break = np.minimum(after, after_events) < _NOBODY
    ratios = np.divide(after, after_events, out=np.ones(n_moments), where=~is_break)
    log_levels = np.append(0, np.cumsum(np.log(ratios)))
    stretches = np.append(0, np.cumsum(is_break))
    log_levels -= log_levels[np.searchsorted(stretches, stretches)]  # Each stretch starts at 1.
    return ObservationCurve(moments, np.exp(log_levels), stretches)
