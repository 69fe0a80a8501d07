"""What kind of weights a description has, and the unit in which the sites sum them."""

import math
from typing import NamedTuple

from dsml_flower.analyses.describe.weighted.messages import FindFractions
from dsml_flower.protocol.sites import Federation


class Scale(NamedTuple):
    unit: float  # a power of 2 near the mean weight, by which a whole number is divided exactly
    are_frequencies: bool


def scale_of(sites: Federation) -> Scale:
    """Find, in one trip, whether a column's weights are all whole numbers. Those of a score never count as such."""
    options = sites.schema.options
    if options.propensity is not None:
        return Scale(1.0, are_frequencies=False)
    mean = sites.design.feature(options.weights or "").mean
    unit = 2.0 ** round(math.log2(mean)) if mean > 0 else 1.0
    return Scale(unit, are_frequencies=not sites.total(FindFractions()).fractional[0])
