"""The compiled loops that evaluate kernels, in the precision of the points that they are given."""

from typing import Any

import numpy as np

from .points import POLY, RBF, SIGMOID, Points
from .strips import WIDTH, compiled, exp2, full_like, if_greater, inlined, load, store

FAR = 16.0  # Beyond this |offset|, expanding |x - z|^2 into norms and a dot product cancels too many digits.
_TWO_LOG2_E = 2 / np.log(2)
_RUN = 64  # float32 sums of this many terms are moved into float64 before rounding errors build up.


@inlined
def kernel_strip(points: Points, row: int, panels: np.ndarray, panel: int) -> Any:
    """The kernel between one point and the WIDTH rows of a panel."""
    base = panel * (points.features + 1) * WIDTH
    entry, end = np.int64(points.starts[row]), np.int64(points.starts[row + 1])
    if points.kind == RBF and points.offsets[row] < -FAR:
        squares = full_like(panels, 0.0)
        for column in range(points.features):
            difference = load(panels, base + column * WIDTH)
            if entry < end and points.columns[entry] == column:
                difference = difference - points.values[entry]
                entry += 1
            squares = squares + difference * difference
        t = squares * -0.5
    else:
        t = load(panels, base + points.features * WIDTH) + points.offsets[row]
        for at in range(points.starts[row], points.starts[row + 1]):
            t = t + load(panels, base + np.int64(points.columns[at]) * WIDTH) * points.values[at]
    if points.kind == RBF:
        return exp2(t)
    if points.kind == SIGMOID:
        return 1.0 - 2.0 / (exp2(if_greater(t, 20.0, 20.0, t) * _TWO_LOG2_E) + 1.0)
    if points.kind == POLY:
        power, degree = full_like(panels, 1.0), points.degree
        while degree:
            if degree & 1:
                power = power * t
            t = t * t
            degree >>= 1
        return power
    return t


@compiled
def fill_matrix(points: Points, panels: np.ndarray, tail: np.ndarray, out: np.ndarray) -> None:
    """`out[i, j] = K(point i, panel row j)`. `tail` is scratch space for one strip."""
    rows, columns = out.shape
    for first in range(0, rows, _RUN):
        for panel in range(len(panels)):
            start = panel * WIDTH
            for row in range(first, min(first + _RUN, rows)):
                strip = kernel_strip(points, row, panels, panel)
                if start + WIDTH <= columns:
                    store(out, row * columns + start, strip)
                else:
                    store(tail, 0, strip)
                    for lane in range(columns - start):
                        out[row, start + lane] = tail[lane]


@compiled
def add_combination(points: Points, rows: np.ndarray, coef: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    """`out[j] += sum_i coef[i] K(point rows[i], panel row j)`. `out` is float64 and fills whole panels."""
    for panel in range(len(panels)):
        for first in range(0, len(rows), _RUN):
            total = full_like(panels, 0.0)
            for i in range(first, min(first + _RUN, len(rows))):
                total = total + kernel_strip(points, rows[i], panels, panel) * coef[i]
            store(out, panel * WIDTH, load(out, panel * WIDTH) + total)


@compiled
def add_products(
    points: Points,
    starts: np.ndarray,
    columns: np.ndarray,
    coef: np.ndarray,
    panels: np.ndarray,
    partial: np.ndarray,
    touched: np.ndarray,
    out: np.ndarray,
) -> None:
    """`out[k, j] += sum_i coef[i, k] K(point i, panel row j)`, with `coef` in compressed sparse rows.

    `partial` (k, WIDTH) and `touched` (k,) are scratch space that starts and ends as zeros.
    """
    count = len(points.offsets)
    for first in range(0, count, _RUN):
        last = min(first + _RUN, count)
        for entry in range(starts[first], starts[last]):
            touched[columns[entry]] = True
        for panel in range(len(panels)):
            for row in range(first, last):
                strip = kernel_strip(points, row, panels, panel)
                for entry in range(starts[row], starts[row + 1]):
                    at = np.int64(columns[entry]) * WIDTH
                    store(partial, at, load(partial, at) + strip * coef[entry])
            for column in range(len(touched)):
                if touched[column]:
                    at = column * out.shape[1] + panel * WIDTH
                    store(out, at, load(out, at) + load(partial, column * WIDTH))
                    store(partial, column * WIDTH, 0.0)
        for column in range(len(touched)):
            touched[column] = False
