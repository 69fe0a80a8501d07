"""The parts of a linear function, a gradient and a Hessian that factors make, from their codes (factors, rows).

A factor is a category, and a row's code is the one-hot column of its level. A row's slope and curvature are the first
and second derivatives of its loss by its linear predictor. `load_part` and `store` move `LANES` floats at once.
"""

import numpy as np

from dsml_flower.trainers.jit import compiled
from dsml_flower.trainers.strips import PART_BYTES, load_part, store

LANES = PART_BYTES // 8


@compiled
def add_effects(codes: np.ndarray, start: int, coef: np.ndarray, linear_predictor: np.ndarray) -> None:
    """Add the coefficient of each row's levels to the linear predictor, for the rows from `start` on."""
    for factor in range(len(codes)):
        levels = codes[factor, start:]
        for row in range(len(linear_predictor)):
            linear_predictor[row] += coef[levels[row]]


@compiled
def add_slopes(codes: np.ndarray, start: int, slopes: np.ndarray, gradient: np.ndarray) -> None:
    """Add each row's slope to the gradient of each of its levels, for the rows from `start` on."""
    for row in range(len(slopes)):
        for factor in range(len(codes)):
            gradient[codes[factor, np.uint64(start + row)]] += slopes[row]


@compiled
def add_curvatures(
    codes: np.ndarray,
    start: int,
    block: np.ndarray,
    curvatures: np.ndarray,
    scratch: np.ndarray,
    across: np.ndarray,
    among: np.ndarray,
) -> None:
    """Add the factors' blocks of the Hessian, for the rows from `start` on.

    `across` (levels, width) is levels by numeric columns: each row's numbers, times its curvature, are added to the
    lines of its levels. `among` is levels by levels: the curvature is added for each pair of the row's levels. `block`
    is (numeric columns, rows). `scratch` (any rows, width) and `across` are a multiple of `LANES` wide.
    """
    width = scratch.shape[1]
    for begin in range(0, len(curvatures), len(scratch)):
        run_curvatures = curvatures[begin : begin + len(scratch)]
        for column in range(len(block)):
            values = block[column, begin:]
            for row in range(len(run_curvatures)):
                scratch[row, column] = values[row] * run_curvatures[row]
        for factor in range(len(codes)):
            levels = codes[factor, start + begin :]
            for row in range(len(run_curvatures)):
                line = np.int64(levels[row]) * width
                for lane in range(0, width, LANES):
                    store(across, line + lane, load_part(across, line + lane) + load_part(scratch, row * width + lane))
            for other in range(factor):
                others = codes[other, start + begin :]
                for row in range(len(run_curvatures)):
                    among[levels[row], others[row]] += run_curvatures[row]
