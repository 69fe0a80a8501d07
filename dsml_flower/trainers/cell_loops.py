"""The compiled loops of `cell_sums`. Each writes to its last argument, and checks no bounds.

A loop takes four terms at a time. That loads each row's numbers once for all four, and keeps an addition from waiting
for the last one where most rows share a cell. The four tables still fit in the fastest cache.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from dsml_flower.trainers.jit import compiled
from dsml_flower.trainers.strips import intrinsic

FourCodes = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@intrinsic
def _add_both(_: Any, sums: Any, cell: Any, slope: Any, curvature: Any) -> Any:
    """`sums[cell] += (slope, curvature)` as one vector. numba would store each by itself, and stores take the time."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), 2)
        both = ir.Constant(vector, ir.Undefined)
        for lane, value in enumerate(values[2:]):
            both = builder.insert_element(both, value, ir.IntType(32)(lane))
        first = builder.bitcast(context.make_array(sums)(context, builder, values[0]).data, vector.as_pointer())
        address = builder.gep(first, [context.cast(builder, values[1], cell, types.intp)])
        builder.store(builder.fadd(builder.load(address, align=8), both), address, align=8)

    return types.none(sums, cell, slope, curvature), generate


@compiled
def add_values(codes: FourCodes, values: np.ndarray, scores: np.ndarray) -> None:
    """Add to each row's score the values of its cells. `values` is (4, 256)."""
    a, b, c, d = codes
    of_a, of_b, of_c, of_d = values[0], values[1], values[2], values[3]
    for row in range(len(scores)):
        scores[row] = scores[row] + of_a[a[row]] + of_b[b[row]] + of_c[c[row]] + of_d[d[row]]


@compiled
def add_by_cell(codes: FourCodes, slopes: np.ndarray, curvatures: np.ndarray, sums: np.ndarray) -> None:
    """Add each row's slope and curvature to its cells. `sums` is (4, 256, 2)."""
    a, b, c, d = codes
    of_a, of_b, of_c, of_d = sums[0], sums[1], sums[2], sums[3]
    for row in range(len(slopes)):
        slope = slopes[row]
        curvature = curvatures[row]
        _add_both(of_a, a[row], slope, curvature)
        _add_both(of_b, b[row], slope, curvature)
        _add_both(of_c, c[row], slope, curvature)
        _add_both(of_d, d[row], slope, curvature)


@compiled
def add_by_crossing(
    first: np.ndarray, width: np.uint64, seconds: FourCodes, slopes: np.ndarray, sums: np.ndarray
) -> None:
    """Add each row's slope at `first * width + second`, in the line of `sums` for each of the seconds."""
    a, b, c, d = seconds
    of_a, of_b, of_c, of_d = sums[0], sums[1], sums[2], sums[3]
    for row in range(len(slopes)):
        slope = slopes[row]
        start = first[row] * width
        of_a[start + a[row]] += slope
        of_b[start + b[row]] += slope
        of_c[start + c[row]] += slope
        of_d[start + d[row]] += slope
