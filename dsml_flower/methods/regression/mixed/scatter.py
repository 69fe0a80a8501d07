"""An interval for each random effect's SD, from what the fit's last trip has told already.

If all groups were alike, each would show its effect with one sampling variance, the *noise*. The effects that they show
would be a normal sample with the variance SD² + noise, whose profile likelihood has a closed form. For groups that are
not alike, that form is given the fit's own mean precision and information.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.regression.mixed import symmetric
from dsml_flower.methods.regression.mixed.descent import Descended
from dsml_flower.methods.regression.mixed.uncertainty import inverse_of

_CHI_SQUARED_95 = 3.841458820694124
_FEWEST_DF = 0.5  # With fewer, the upper limit is some 80 times the SD, or more.
_HALVINGS = 60
_REACH = 100.0  # of the search, in the logarithm of the variance


class Scatter(NamedTuple):
    """How far the groups' own estimates of one effect vary."""

    variance: float  # It is below the noise where the SD is estimated as 0.
    noise: float
    df: float

    def interval_of_sd(self) -> tuple[float, float] | tuple[None, None]:
        """Return the SDs that a likelihood-ratio test does not reject at 5%."""
        if not self.df >= _FEWEST_DF:
            return None, None
        best = math.log(max(self.variance, self.noise))
        limits = (self._limit(best, best + reach) for reach in (-_REACH, _REACH))
        low, high = (math.sqrt(max(math.exp(limit) - self.noise, 0)) for limit in limits)
        return low, high

    def _deviance(self, log_variance: float) -> float:
        return self.df * (self.variance * math.exp(-log_variance) + log_variance)

    def _limit(self, inside: float, outside: float) -> float:
        """Return the logarithm of SD² + noise at which the test begins to reject, by bisection from the best one."""
        critical = self._deviance(inside) + _CHI_SQUARED_95
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            if self._deviance(middle) < critical:
                inside = middle
            else:
                outside = middle
        return inside


def scatters(found: Descended, transforms: Sequence[np.ndarray], variances: Sequence[np.ndarray]) -> Iterator[Scatter]:
    """Yield the scatter of each effect of each term in turn.

    `transforms` take a term's effects from the basis of the derivatives to their own units, in which `variances` are.
    """
    orders = [len(transform) for transform in transforms]
    places = symmetric.spans([symmetric.packed_size(order) for order in orders])
    precisions = symmetric.unpacked(found.last.precisions, orders)
    uncertainty = inverse_of(_information(found))
    past_boundary = -uncertainty @ found.last.derivatives.gradient[-len(uncertainty) :]  # Newton's next step
    for transform, of_term, precision, place in zip(transforms, variances, precisions, places, strict=True):
        for effect, variance in zip(transform, of_term.tolist(), strict=True):
            entries = symmetric.packed([np.outer(effect, effect)])
            total = max(float(effect @ inverse_of(precision) @ effect), variance)
            squared_error = float(entries @ uncertainty[place, place] @ entries)
            df = 2 * total**2 / squared_error if squared_error > 0 else 0.0
            shortfall = 0.0 if variance else float(np.clip(-entries @ past_boundary[place], 0, total))
            yield Scatter(total - shortfall, total - variance, df)


def _information(found: Descended) -> np.ndarray:
    """Return the observed information on the covariances. On the boundary it may be negative, so it is the expected."""
    if any(symmetric.rank_of(root) < len(root) for root in found.position.roots):
        return found.last.information
    return found.observed_information()
