"""Sums over a site's independent units, from which the variance of a standardised mean is made.

`messages.py` says what a unit and its part are.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dsml_flower.families.likelihoods.base import Scores
from dsml_flower.support.cores import checkpoint

_VALUES_PER_BLOCK = 2_000_000


class Units(NamedTuple):
    numbers: np.ndarray  # of each row's unit
    multipliers: np.ndarray  # what a row counts for within its unit

    @classmethod
    def of(cls, weights: np.ndarray, groups: np.ndarray | None, are_frequencies: bool) -> "Units":
        """Without groups, each of a row's w copies is a unit. They add w times its square, as would one of √w."""
        if groups is not None:
            return cls(np.unique(groups, return_inverse=True)[1], weights)
        return cls(np.arange(len(weights)), np.sqrt(weights) if are_frequencies else weights)

    def parts(self, by_row: np.ndarray) -> np.ndarray:
        """Add up values whose last axis is the rows, so that it is the units."""
        lines = by_row.reshape(-1, len(self.numbers))
        sums = [np.bincount(self.numbers, self.multipliers * line) for line in lines]
        return np.reshape(sums, (*by_row.shape[:-1], -1))

    def with_scores(self, parts: np.ndarray, scores: Scores, n_parameters: int) -> np.ndarray:
        """Return the sum of each unit's parts times its score."""
        total = np.zeros((*parts.shape[:-1], n_parameters))
        for row_indices in blocks_of_rows(len(self.numbers), n_parameters):
            total += parts[..., self.numbers[row_indices]] @ (scores(row_indices) * self.multipliers[row_indices, None])
        return total


def blocks_of_rows(n_rows: int, n_parameters: int) -> Iterator[np.ndarray]:
    """Yield the indices of as many rows at a time as have scores that fit in a few megabytes."""
    block_rows = max(1, _VALUES_PER_BLOCK // n_parameters)
    for start in range(0, n_rows, block_rows):
        checkpoint()
        yield np.arange(start, min(start + block_rows, n_rows))


def with_ones(means: np.ndarray) -> np.ndarray:
    """Put a row of ones before the levels of an array that is shaped (outputs, levels, rows)."""
    return np.pad(means, ((0, 0), (1, 0), (0, 0)), constant_values=1.0)


def outer_products(parts: np.ndarray) -> np.ndarray:
    return parts @ parts.swapaxes(1, 2)
