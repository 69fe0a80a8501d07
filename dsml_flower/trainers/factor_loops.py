"""The parts of a linear function, a gradient and a Hessian that factors make, from their codes (factors, rows)."""

import numpy as np

from .jit import compiled
from .strips import PART_BYTES, load_part, store

LANES = PART_BYTES // 8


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
def add_curvatures(
    codes: np.ndarray,
    start: int,
    block: np.ndarray,
    curvatures: np.ndarray,
    room: np.ndarray,
    across: np.ndarray,
    among: np.ndarray,
) -> None:
    """Add each row's numbers, times its curvature, to its levels' lines of `across`, and that to each pair of levels.

    `block` is (numbers, rows). `room` (any rows, width) and `across` (levels, width) are a multiple of `LANES` wide.
    """
    width = room.shape[1]
    for begin in range(0, len(curvatures), len(room)):
        own = curvatures[begin : begin + len(room)]
        for column in range(len(block)):
            values = block[column, begin:]
            for row in range(len(own)):
                room[row, column] = values[row] * own[row]
        for factor in range(len(codes)):
            levels = codes[factor, start + begin :]
            for row in range(len(own)):
                line = np.int64(levels[row]) * width
                for at in range(0, width, LANES):
                    store(across, line + at, load_part(across, line + at) + load_part(room, row * width + at))
            for other in range(factor):
                others = codes[other, start + begin :]
                for row in range(len(own)):
                    among[levels[row], others[row]] += own[row]
