"""The columns that have levels: the categories, and the numbers that are 0 or 1."""

import math

from dsml_flower.tables.design import Design
from dsml_flower.tables.feature import Feature

_ROUNDING = 1e-9


def holds_zero_and_one(feature: Feature) -> bool:
    """Return whether a number has just these two values.

    A small site names no values, so the moments decide too: of whole numbers, only 0 and 1 equal their squares.
    """
    if feature.levels is not None or feature.constant:
        return False
    variance_of_a_share = feature.mean * (1 - feature.mean)
    return feature.codes == (0, 1) or math.isclose(feature.scale**2, variance_of_a_share, rel_tol=_ROUNDING)


def has_levels(feature: Feature) -> bool:
    return feature.levels is not None or holds_zero_and_one(feature)


def features_with_levels(design: Design) -> list[Feature]:
    return [feature for feature in design.predictors if has_levels(feature)]


def levels_of(feature: Feature) -> list[str]:
    return ["0", "1"] if feature.levels is None else feature.slots
