"""Standardised differences between groups. With more than two, the mean over all pairs, as in R's tableone."""

import math
from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np


def of_numbers(one: np.ndarray, other: np.ndarray) -> float:
    """Each is a mean and a standard deviation."""
    gap, spread = abs(one[0] - other[0]), math.hypot(one[1], other[1]) / math.sqrt(2)
    return gap / spread if spread else math.inf if gap else 0.0


def of_shares(one: np.ndarray, other: np.ndarray) -> float:
    """Yang and Dalton's (2012), over all of a category's levels."""
    if not np.any(one * other):
        return math.inf
    held = np.flatnonzero(one + other)[1:]
    one, other = one[held], other[held]
    spread = (np.diag(one + other) - np.outer(one, one) - np.outer(other, other)) / 2
    return math.sqrt(max((one - other) @ np.linalg.solve(spread, one - other), 0))


def averaged(between: Callable[[np.ndarray, np.ndarray], float], groups: Sequence[np.ndarray]) -> float | None:
    """None if any group's figures are unknown."""
    if len(groups) < 2 or np.isnan(groups).any():
        return None
    mean = float(np.mean([between(*pair) for pair in combinations(groups, 2)]))
    return mean if math.isfinite(mean) else None
