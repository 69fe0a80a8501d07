"""Converting between rho and (epsilon, delta), by OpenDP's bound (Canonne, Kamath and Steinke, 2020)."""

import math
from functools import lru_cache
from typing import Any

from dsml_flower.disclosure.privacy.library import discrete_gaussian

_MAX_CONVERTED_RHO = 1e4  # OpenDP's conversion overflows not far above this.
_PRECISION = 1e-10  # of rho, relative


@lru_cache(maxsize=1024)
def epsilon_for(rho: float, delta: float) -> float:
    """Return the epsilon that a total cost of `rho` guarantees at this delta."""
    if rho > _MAX_CONVERTED_RHO:
        return rho + 2 * math.sqrt(rho * -math.log(delta))  # the looser bound of Bun and Steinke (2016)
    # OpenDP converts only a measurement's cost. At a scale of 1, a sensitivity of s costs s^2 / 2.
    return float(_converter().map(math.sqrt(2 * rho)).epsilon(delta))


@lru_cache(maxsize=1024)
def rho_for(epsilon: float, delta: float) -> float:
    """Return the greatest rho that guarantees (epsilon, delta), by bisection."""
    if not (0 < epsilon < math.inf and 0 < delta < 1):
        raise ValueError("epsilon must be above 0, and delta between 0 and 1")
    allowed = 0.0
    too_much = epsilon
    while epsilon_for(too_much, delta) <= epsilon:  # Only a large delta allows a rho above epsilon.
        too_much *= 2
    while too_much - allowed > _PRECISION * too_much:
        middle = (allowed + too_much) / 2
        if epsilon_for(middle, delta) <= epsilon:
            allowed = middle
        else:
            too_much = middle
    return allowed


@lru_cache(maxsize=1)
def _converter() -> Any:
    """Return a measurement of scale 1 whose map gives a curve of epsilon against delta."""
    measurement = discrete_gaussian(1.0)
    from opendp.combinators import make_zCDP_to_approxDP

    return make_zCDP_to_approxDP(measurement)
