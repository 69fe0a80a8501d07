"""Telling which rows of a matrix are the same."""

import numpy as np

_VALUES_PER_BLOCK = 500_000
_SEVEN_DECIMALS = 1e7


def row_keys(X: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row. Seven decimals count, so a mean that lands on a row has that row's key."""
    draws = np.random.default_rng(0).integers(2**63, size=X.shape[1], dtype=np.uint64)
    weights = draws * np.uint64(2) + np.uint64(1)  # An odd multiplier loses no bits.
    keys = np.empty(len(X), np.uint64)
    step = max(1, _VALUES_PER_BLOCK // max(X.shape[1], 1))
    for start in range(0, len(X), step):
        bits = (np.rint(X[start : start + step] * _SEVEN_DECIMALS) + 0.0).view(np.uint64)  # adding 0 makes -0 into 0
        # Each shift brings high bits down, and each product carries them up again, so that all bits are mixed.
        bits = (bits ^ (bits >> np.uint64(32))) * weights
        keys[start : start + step] = ((bits ^ (bits >> np.uint64(29))) * weights).sum(axis=1)
    return keys


def is_row_of(X: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return whether each row of X is also a row of `others`."""
    if not len(X) or not len(others):
        return np.zeros(len(X), bool)
    return np.isin(row_keys(X), row_keys(others))
