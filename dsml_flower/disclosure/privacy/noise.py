"""A site's part of the noise in one total, and what it costs.

Each of S masked sites adds 1/(S-1) of the variance that the total needs. The coordinator and one site together can take
away that site's part, and the whole variance is still left.
"""

import math
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.privacy.contributions import UNITS
from dsml_flower.disclosure.privacy.library import discrete_gaussian

# A sum of n discrete Gaussians is not quite one. Kairouz, Liu and Steinke (2021, theorem 11 and proposition 13) add
# tau * sqrt(entries) to sqrt(2 rho), where tau < 10 n exp(-pi^2 scale^2). At this scale, in units, that is below
# 10^-4000 for any n and size that a machine can hold.
MIN_SCALE = 32.0
# So much is added to every cost, relatively. It covers that term, and the rounding of one division.
_ALLOWANCE = 1e-12
# So much is added to every variance, relatively, so that shares whose sum is rounded to just over 1 stay within rho.
_SPARE_VARIANCE = 1e-8
FEWEST_SITES_TO_SHARE = 3  # With fewer, each adds the whole noise.
MIN_RHO = 1e-13  # With less, the noise could pass the range of a 64-bit integer.


class Noise(NamedTuple):
    """The noise that one site adds to each entry of one field."""

    scale: float  # its standard deviation, in units
    n_trusted: int  # the sites whose noise is counted on, this one among them

    @classmethod
    def costing(cls, rho: float, n_sites: int) -> "Noise":
        """Return each site's noise in a total over `n_sites` that is to cost no more than `rho`."""
        n_trusted = max(n_sites - 1, 1)
        variance = UNITS**2 / (2 * rho) * (1 + _SPARE_VARIANCE)
        return cls(max(math.sqrt(variance / n_trusted), MIN_SCALE), n_trusted)

    @property
    def rho(self) -> float:
        """What the total costs, by the privacy map of the measurement that draws the noise."""
        rho_if_alone = float(discrete_gaussian(self.scale).map(float(UNITS)))
        return rho_if_alone / self.n_trusted * (1 + _ALLOWANCE)

    def added_to(self, units: np.ndarray) -> np.ndarray:
        """Return the integers with fresh noise on each."""
        if not units.size:
            return units
        noisy = discrete_gaussian(self.scale)(units.ravel())
        return np.array(noisy, np.int64).reshape(units.shape)
