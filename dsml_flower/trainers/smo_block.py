"""Compiled SMO on a working set, with the second-order choice of Fan, Chen and Lin (2005).

It maximises y.beta - beta.K.beta / 2, with sum(beta) = 0 and lower <= beta <= upper. The residual is y - K beta, and
the gap is the largest residual of a variable that can rise, less the smallest of one that can fall. A strip is WIDTH
floats in vector registers, and a lane is one of them.
"""

from typing import Any

import numpy as np

from dsml_flower.trainers.jit import compiled, inlined
from dsml_flower.trainers.kernel_loops import fill_kernel
from dsml_flower.trainers.points import POLY, RBF, SIGMOID, Points
from dsml_flower.trainers.strips import WIDTH, full_like, if_greater, lane_numbers, largest, load, store

# The rows of the `state` array. A bar is 0 where a variable can move that way and infinite where it cannot.
RESIDUAL, RISE_BAR, FALL_BAR, DIAGONAL = range(4)
_MIN_CURVATURE = 1e-12  # Duplicate rows give 0, and the sigmoid kernel gives less.


@inlined
def _self_kernel(points: Points, row: int) -> float:
    """Return K(x, x) for one point."""
    if points.kind == RBF:
        return 1.0
    t = 2.0 * points.offsets[row]
    for entry in range(points.starts[row], points.starts[row + 1]):
        t += points.values[entry] * points.values[entry]
    if points.kind == POLY:
        return t ** float(points.degree)
    return np.tanh(t) if points.kind == SIGMOID else t


@inlined
def _position_of_largest(best: Any, starts: Any) -> int:
    """Return the index of the largest value. Each lane holds its best, and the start of the strip where it saw it."""
    return int(largest(if_greater(largest(best), best, -1.0, starts + lane_numbers(best))))


@compiled
def solve_block(  # noqa: C901
    points: Points,
    rows: np.ndarray,
    panels: np.ndarray,
    beta: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    state: np.ndarray,
    cache: np.ndarray,
    slots: np.ndarray,
    tol: float,
    max_steps: int,
) -> int:
    """Improve `beta` and `state[RESIDUAL]` in place until the gap is below `tol`; return the number of steps.

    Kernel rows are computed when first needed, into `cache`; `slots` says where each one is, or holds -1.
    """
    size = state.shape[1]
    filled = 0
    for k in range(size):
        is_row = k < len(rows)
        state[RISE_BAR, k] = 0.0 if is_row and beta[k] < upper[k] else np.inf
        state[FALL_BAR, k] = 0.0 if is_row and beta[k] > lower[k] else np.inf
        state[DIAGONAL, k] = _self_kernel(points, rows[k]) if is_row else 0.0
        filled += size if is_row and slots[k] >= 0 else 0
    zero = full_like(state, 0.0)
    row_i = 0
    row_j = 0
    step = 0.0

    for steps in range(max_steps + 1):
        # 1. Apply the last step, and find i, the variable that most wants to rise.
        best = zero - np.inf
        best_start = zero
        strip_start = zero
        for start in range(0, size, WIDTH):
            residual = load(state, start)
            if steps:
                residual = residual - (load(cache, row_i + start) - load(cache, row_j + start)) * step
                store(state, start, residual)
            rising = residual - load(state, RISE_BAR * size + start)
            best_start = if_greater(rising, best, strip_start, best_start)
            best = if_greater(rising, best, rising, best)
            strip_start = strip_start + WIDTH
        max_residual = largest(best)
        if steps == max_steps or max_residual == -np.inf:
            return steps
        i = _position_of_largest(best, best_start)
        if slots[i] < 0:
            fill_kernel(points, rows[i : i + 1], panels, cache[filled:])
            slots[i] = filled
            filled += size
        row_i = slots[i]

        # 2. Find j, whose fall gains the most: slope^2 / curvature.
        best = zero
        best_start = zero
        strip_start = zero
        gap = zero
        for start in range(0, size, WIDTH):
            slope = max_residual - load(state, start) - load(state, FALL_BAR * size + start)
            slope = if_greater(slope, 0.0, slope, 0.0)
            gap = if_greater(slope, gap, slope, gap)
            curvatures = load(state, DIAGONAL * size + start) + state[DIAGONAL, i] - load(cache, row_i + start) * 2.0
            gain = slope * slope / if_greater(curvatures, _MIN_CURVATURE, curvatures, _MIN_CURVATURE)
            best_start = if_greater(gain, best, strip_start, best_start)
            best = if_greater(gain, best, gain, best)
            strip_start = strip_start + WIDTH
        if not (largest(gap) >= tol and largest(best) > 0):
            return steps
        j = _position_of_largest(best, best_start)
        if slots[j] < 0:
            fill_kernel(points, rows[j : j + 1], panels, cache[filled:])
            slots[j] = filled
            filled = filled + size
        row_j = slots[j]

        # 3. Move both as far as the parabola's top, or a bound, which is then met exactly.
        curvature = max(state[DIAGONAL, i] + state[DIAGONAL, j] - 2.0 * cache[row_i + j], _MIN_CURVATURE)
        room_i = upper[i] - beta[i]
        room_j = beta[j] - lower[j]
        step = min((max_residual - state[RESIDUAL, j]) / curvature, room_i, room_j)
        beta[i] = upper[i] if step == room_i else beta[i] + step
        beta[j] = lower[j] if step == room_j else beta[j] - step
        for k in (i, j):
            state[RISE_BAR, k] = 0.0 if beta[k] < upper[k] else np.inf
            state[FALL_BAR, k] = 0.0 if beta[k] > lower[k] else np.inf
    return max_steps
