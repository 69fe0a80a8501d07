"""Standardised differences between groups. With more than two, the mean over all pairs, as in R's tableone."""

import math
from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np


def of_numbers(first: np.ndarray, second: np.ndarray) -> float:
    """Return the standardised mean difference of two groups, each given as a mean and a standard deviation."""
    first_mean, first_sd = first
    second_mean, second_sd = second
    difference = abs(first_mean - second_mean)
    pooled_sd = math.hypot(first_sd, second_sd) / math.sqrt(2)
    if pooled_sd == 0:
        return math.inf if difference else 0.0
    return difference / pooled_sd


def of_shares(first: np.ndarray, second: np.ndarray) -> float:
    """Return Yang and Dalton's (2012) difference between two groups' shares of a category's levels."""
    if not np.any(first * second):  # The groups have no level in common.
        return math.inf
    # The shares add up to 1, so one level is left out, or the covariance would be singular.
    levels = np.flatnonzero(first + second)[1:]
    p = first[levels]
    q = second[levels]
    covariance = (np.diag(p + q) - np.outer(p, p) - np.outer(q, q)) / 2
    squared_distance = (p - q) @ np.linalg.solve(covariance, p - q)
    return math.sqrt(max(squared_distance, 0))


def averaged(between: Callable[[np.ndarray, np.ndarray], float], groups: Sequence[np.ndarray]) -> float | None:
    """Return the mean difference over all pairs of groups, or None if it is unknown or infinite."""
    if len(groups) < 2 or np.isnan(groups).any():
        return None
    mean = float(np.mean([between(*pair) for pair in combinations(groups, 2)]))
    return mean if math.isfinite(mean) else None
