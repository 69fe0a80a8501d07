"""The compiled loops that evaluate kernels, in the precision of the points that they are given.

`t` is a kernel's argument, offset(x) + offset(z) + x.z, between one point and the WIDTH rows of a panel (see `points`).
`base` is where that panel starts in the flattened `panels`.
"""

from typing import Any

import numpy as np

from dsml_flower.trainers.jit import compiled, inlined
from dsml_flower.trainers.points import POLY, RBF, SIGMOID, Points
from dsml_flower.trainers.strips import PART_BYTES, WIDTH, exp2, full_like, if_greater, load, load_part, store

FAR = 16.0  # Beyond this |offset|, expanding |x - z|^2 into norms and a dot product cancels too many digits.
RUN = 64  # Points handled together: their values stay in the first-level cache, and their float32 sum stays accurate.
KERNEL_WORK = 20  # About what a kernel value costs beyond its dot product, in multiply-adds.
_TWO_LOG2_E = 2 / np.log(2)


@inlined
def _four_arguments(
    points: Points,
    rows: np.ndarray,
    i: int,
    panels: np.ndarray,
    base: int,
    out: np.ndarray,
    out_start: int,
    stride: int,
) -> None:
    """Store `t` for the dense points `rows[i : i + 4]` in `out`, `stride` apart.

    The four share each load from the panel, so that arithmetic sets the pace and not the cache.
    """
    features = np.uint64(points.features)
    values = points.values
    offsets = points.offsets
    row0 = np.uint64(rows[i])
    row1 = np.uint64(rows[i + 1])
    row2 = np.uint64(rows[i + 2])
    row3 = np.uint64(rows[i + 3])
    for lane in range(0, WIDTH, PART_BYTES // panels.itemsize):
        z = load_part(panels, base + points.features * WIDTH + lane)
        t0 = z + offsets[row0]
        t1 = z + offsets[row1]
        t2 = z + offsets[row2]
        t3 = z + offsets[row3]
        for column in range(features):
            z = load_part(panels, base + np.int64(column) * WIDTH + lane)
            t0 = t0 + z * values[row0 * features + column]
            t1 = t1 + z * values[row1 * features + column]
            t2 = t2 + z * values[row2 * features + column]
            t3 = t3 + z * values[row3 * features + column]
        store(out, out_start + lane, t0)
        store(out, out_start + lane + stride, t1)
        store(out, out_start + lane + 2 * stride, t2)
        store(out, out_start + lane + 3 * stride, t3)


@inlined
def _far_argument(points: Points, row: int, panels: np.ndarray, base: int) -> Any:
    """Return the RBF kernel's `t` as -|x - z|^2 / 2, which stays accurate for a point far from the origin."""
    entry = np.int64(points.starts[row])
    end = np.int64(points.starts[row + 1])
    squares = full_like(panels, 0.0)
    for column in range(points.features):
        difference = load(panels, base + column * WIDTH)
        if entry < end and points.columns[entry] == column:
            difference = difference - points.values[entry]
            entry += 1
        squares = squares + difference * difference
    return squares * -0.5


@inlined
def _kernel_of(points: Points, t: Any) -> Any:
    """Return the kernel's values from its arguments `t`."""
    if points.kind == RBF:
        return exp2(t)
    if points.kind == SIGMOID:
        # tanh(t) = 1 - 2 / (exp(2 t) + 1). The cap keeps exp from overflowing, where tanh is 1 anyway.
        return 1.0 - 2.0 / (exp2(if_greater(t, 20.0, 20.0, t) * _TWO_LOG2_E) + 1.0)
    if points.kind == POLY:
        # Exponentiation by squaring.
        power = full_like(t, 1.0)
        degree = points.degree
        while degree:
            if degree & 1:
                power = power * t
            t = t * t
            degree >>= 1
        return power
    return t


@compiled
def fill_kernel(points: Points, rows: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    """`out[i * len(panels) * WIDTH + j] = K(point rows[i], panel row j)`."""
    stride = len(panels) * WIDTH
    for first in range(0, len(rows), RUN):
        last = min(first + RUN, len(rows))
        end_of_fours = last - last % 4 if points.dense else first
        for panel in range(len(panels)):
            base = panel * (points.features + 1) * WIDTH
            for i in range(first, end_of_fours, 4):
                _four_arguments(points, rows, i, panels, base, out, i * stride + panel * WIDTH, stride)
            for i in range(first, last):
                row = np.uint64(rows[np.uint64(i)])
                out_start = i * stride + panel * WIDTH
                if points.kind == RBF and points.offsets[row] < -FAR:
                    t = _far_argument(points, np.int64(row), panels, base)
                elif i < end_of_fours:
                    t = load(out, out_start)
                else:
                    t = load(panels, base + points.features * WIDTH) + points.offsets[row]
                    for entry in range(points.starts[row], points.starts[row + np.uint64(1)]):
                        t = t + load(panels, base + np.int64(points.columns[entry]) * WIDTH) * points.values[entry]
                store(out, out_start, _kernel_of(points, t))


@compiled
def add_combination(
    points: Points, rows: np.ndarray, coef: np.ndarray, panels: np.ndarray, values: np.ndarray, out: np.ndarray
) -> None:
    """`out[j] += sum_i coef[i] K(point rows[i], panel row j)`.

    `out` is float64 and fills whole panels. `values` is scratch space for RUN strips.
    """
    for panel in range(len(panels)):
        for first in range(0, len(rows), RUN):
            run = rows[first : first + RUN]
            fill_kernel(points, run, panels[panel : panel + 1], values)
            total = full_like(panels, 0.0)
            for i in range(len(run)):
                total = total + load(values, i * WIDTH) * coef[np.uint64(first + i)]
            store(out, panel * WIDTH, load(out, panel * WIDTH) + total)


@compiled
def add_products(
    points: Points,
    rows: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    coef: np.ndarray,
    panels: np.ndarray,
    values: np.ndarray,
    partial: np.ndarray,
    touched: np.ndarray,
    out: np.ndarray,
) -> None:
    """`out[k, j] += sum_i coef[i, k] K(point rows[i], panel row j)`, with `coef` in compressed sparse rows.

    `values` is scratch space for RUN strips; so are `partial` (k, WIDTH) and `touched` (k,), which start as zeros.
    """
    for first in range(0, len(rows), RUN):
        last = min(first + RUN, len(rows))
        for entry in range(starts[first], starts[last]):
            touched[columns[entry]] = True
        for panel in range(len(panels)):
            fill_kernel(points, rows[first:last], panels[panel : panel + 1], values)
            for i in range(first, last):
                strip = load(values, (i - first) * WIDTH)
                for entry in range(starts[np.uint64(i)], starts[np.uint64(i + 1)]):
                    position = np.int64(columns[entry]) * WIDTH
                    store(partial, position, load(partial, position) + strip * coef[entry])
            for column in range(len(touched)):
                if touched[column]:
                    position = column * out.shape[1] + panel * WIDTH
                    store(out, position, load(out, position) + load(partial, column * WIDTH))
                    store(partial, column * WIDTH, 0.0)
        for column in range(len(touched)):
            touched[column] = False
