"""Rows laid out for the kernel loops.

A kernel value is a function of `offset(x) + offset(z) + x.z`, once the rows are shifted and scaled. One side is held
as sparse `Points`, so the zeros of one-hot columns cost nothing; the other as panels, transposed WIDTH rows at a
time, so one point meets a whole panel in a few vector instructions.
"""

import ctypes
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from dsml_flower.trainers.checks import read_only
from dsml_flower.trainers.jit import compiled
from dsml_flower.trainers.kernel import KERNEL_NAMES, Kernel
from dsml_flower.trainers.strips import WIDTH

LINEAR, RBF, POLY, SIGMOID = (KERNEL_NAMES.index(name) for name in ("linear", "rbf", "poly", "sigmoid"))
_CACHE_LINE = 64
_CENTRE_SAMPLE = 64
_DENSE_FROM = 0.5  # Above this share of non-zeros, the faster loop for dense rows pays for its multiplications by 0.


class Points(NamedTuple):
    """Shifted and scaled rows, as compressed sparse rows, with the kernel that they were scaled for."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    offsets: np.ndarray  # RBF: -|x|^2 / 2. Others: coef0 / 2.
    dense: bool  # Zeros are stored too.
    features: int
    kind: int
    degree: int


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array that starts on a cache line: a vector that straddles two takes twice as long to load."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))
    padding = -address % _CACHE_LINE
    return np.ndarray(shape, dtype, memory, padding)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    array = aligned_empty(shape, dtype)
    array.fill(0)
    return array


def panel_count(n_rows: int) -> int:
    """Return how many panels hold so many rows, rounding up."""
    return -(-n_rows // WIDTH)


def typical_row(X: np.ndarray) -> np.ndarray:
    """Medians of a sample. As an origin it ignores outliers and keeps one-hot columns sparse."""
    sample = np.sort(X[:: max(1, len(X) // _CENTRE_SAMPLE)], axis=0)
    return sample[len(sample) // 2].copy()


def origin_for(kernel: Kernel, X: np.ndarray) -> np.ndarray:
    """Return the point from which to measure the rows.

    Only the RBF kernel is unchanged by a shift, which saves the digits that a large offset would take.
    """
    return typical_row(X) if kernel.name == "rbf" else np.zeros(X.shape[1])


def to_points(kernel: Kernel, X: np.ndarray, origin: np.ndarray, dtype: DTypeLike) -> Points:
    """Return the rows of X, measured from `origin` and scaled so that their dot products include gamma."""
    kind = KERNEL_NAMES.index(kernel.name)
    if kind == LINEAR:
        scale = 1.0
    elif kind == RBF:
        scale = math.sqrt(2 * kernel.gamma / math.log(2))  # The loops compute powers of 2, not of e.
    else:
        scale = math.sqrt(kernel.gamma)
    non_zeros = np.count_nonzero(origin != X)
    dense = bool(non_zeros > _DENSE_FROM * X.size)
    capacity = X.size if dense else non_zeros + 1
    points = Points(
        starts=np.zeros(len(X) + 1, np.uint64),
        columns=np.empty(capacity, np.uint32),
        values=np.empty(capacity, dtype),
        offsets=np.full(len(X), 0.0 if kind == LINEAR else kernel.coef0 / 2, dtype),
        dense=dense,
        features=X.shape[1],
        kind=kind,
        degree=int(kernel.degree),
    )
    _fill_points(read_only(X), origin, scale, points)
    return points


def to_panels(points: Points, rows: np.ndarray) -> np.ndarray:
    """Return these points as (panels, features + 1, WIDTH). The offsets follow the features; spare lanes are 0."""
    panels = aligned_zeros((panel_count(len(rows)), points.features + 1, WIDTH), points.values.dtype)
    _fill_panels(points, rows, panels)
    return panels


@compiled
def add_points(points: Points, rows: np.ndarray, coef: np.ndarray, out: np.ndarray) -> None:
    """`out += sum_i coef[i] * point rows[i]`."""
    for i in range(len(rows)):
        for entry in range(points.starts[rows[i]], points.starts[rows[i] + 1]):
            out[points.columns[entry]] += coef[i] * points.values[entry]


@compiled
def _fill_points(X: np.ndarray, origin: np.ndarray, scale: float, points: Points) -> None:
    """Write `(X - origin) * scale` into `points`, with the offsets if the kernel is RBF."""
    used = 0
    for row in range(X.shape[0]):
        columns = points.columns[used:]
        values = points.values[used:]
        count = 0
        if points.dense:
            count = X.shape[1]
            for column in range(count):
                columns[column] = column
                values[column] = (X[row, column] - origin[column]) * scale
        else:
            for column in range(X.shape[1]):
                # Always writing, and advancing only past a non-zero, avoids a branch that cannot be predicted.
                columns[count] = column
                values[count] = (X[row, column] - origin[column]) * scale
                count += X[row, column] != origin[column]
        used += count
        points.starts[row + 1] = used
        if points.kind == RBF:
            squares = 0.0  # Summed in order, so that it is the same with and without the zeros.
            for entry in range(count):
                squares += np.float64(values[entry]) * values[entry]
            points.offsets[row] = -0.5 * squares


@compiled
def _fill_panels(points: Points, rows: np.ndarray, panels: np.ndarray) -> None:
    """Transpose these points into `panels`, which start as zeros."""
    features = np.uint64(points.features)
    for panel in range(len(panels)):
        members = rows[panel * WIDTH : (panel + 1) * WIDTH]
        if points.dense:
            for column in range(features):
                for lane in range(len(members)):
                    panels[panel, column, lane] = points.values[np.uint64(members[lane]) * features + column]
        for lane in range(len(members)):
            row = members[lane]
            panels[panel, features, lane] = points.offsets[row]
            if not points.dense:
                for entry in range(points.starts[row], points.starts[row + 1]):
                    panels[panel, points.columns[entry], lane] = points.values[entry]
