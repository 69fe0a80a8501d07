"""The parts of a linear function, a gradient and a Hessian that factors make, from their codes (factors, rows)."""

import numpy as np

from .jit import compiled


@compiled
def add_effects(codes: np.ndarray, start: int, coef: np.ndarray, linear: np.ndarray) -> None:
    for factor in range(len(codes)):
        own = codes[factor, start:]
        for row in range(len(linear)):
            linear[row] += coef[own[row]]


@compiled
def add_slopes(codes: np.ndarray, start: int, slopes: np.ndarray, gradient: np.ndarray) -> None:
    for row in range(len(slopes)):
        for factor in range(len(codes)):
            gradient[codes[factor, np.uint64(start + row)]] += slopes[row]


@compiled
def add_curvatures(codes: np.ndarray, start: int, weighted: np.ndarray, across: np.ndarray, among: np.ndarray) -> None:
    """Add each row's `weighted` numbers to its levels' lines of `across`, and the last to each pair of its levels."""
    for first in range(len(codes)):
        levels = codes[first, start:]
        for row in range(len(weighted)):
            line, values = across[levels[row]], weighted[row]
            for column in range(len(values)):
                line[column] += values[column]
    for row in range(len(weighted)):
        at, weight = np.uint64(start + row), weighted[row, weighted.shape[1] - 1]
        for first in range(len(codes)):
            pairs = among[codes[first, at]]
            for second in range(first):
                pairs[codes[second, at]] += weight
