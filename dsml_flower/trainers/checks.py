"""Checks on the arrays and numbers that reach the trainers. Compiled loops check nothing themselves."""

from collections.abc import Mapping
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike, DTypeLike


def read_only(values: ArrayLike, dtype: DTypeLike = np.float64) -> np.ndarray:
    """A contiguous read-only view. numba compiles once for writable arrays and again for others, so pass one kind."""
    view = np.require(values, dtype, ["C", "A", "E"]).view()
    view.flags.writeable = False
    return view


def as_matrix(values: ArrayLike, name: str, columns: int | None = None) -> np.ndarray:
    matrix = read_only(values)
    if matrix.ndim != 2 or columns not in (None, matrix.shape[1]):
        expected = "a matrix" if columns is None else f"a matrix of {columns} columns"
        raise ValueError(f"{name} must be {expected}, but has shape {matrix.shape}.")
    return matrix


def as_class_indices(y: ArrayLike, rows: int) -> np.ndarray:
    labels = np.asarray(y)
    if labels.shape != (rows,) or labels.dtype.kind not in "iub" or (rows and labels.min() < 0):
        raise ValueError(f"y must hold one class index (0, 1, ...) for each of the {rows} rows.")
    return read_only(labels, np.int64)


def as_weights(weights: ArrayLike | None, rows: int) -> np.ndarray:
    if weights is None:
        return read_only(np.ones(rows))
    checked = read_only(weights)
    if checked.shape != (rows,):
        raise ValueError(f"Expected one weight for each of the {rows} rows, but the shape is {checked.shape}.")
    if not (np.isfinite(checked) & (checked >= 0)).all():
        raise ValueError("Weights must be finite and not negative.")
    if rows and not checked.any():
        raise ValueError("All weights are zero; at least one must be positive.")
    return checked


def require_positive(name: str, value: object, *, or_zero: bool = False) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) < np.inf or (value == 0 and not or_zero):
        raise ValueError(f"{name} must be a finite number {'of 0 or more' if or_zero else 'above 0'}, not {value!r}.")


def require_count(name: str, value: object) -> None:
    if not isinstance(value, Integral) or not 0 <= int(value) < 2**31:
        raise ValueError(f"{name} must be a whole number of 0 or more, not {value!r}.")


def stored_array(
    arrays: Mapping[str, np.ndarray], key: str, dtype: DTypeLike, shape: tuple[int | None, ...]
) -> np.ndarray:
    """`arrays[key]`, which came from a file or another machine. None in `shape` allows any length."""
    if key not in arrays:
        raise ValueError(f"The array {key!r} is missing.")
    array = np.asarray(arrays[key])
    if array.dtype != dtype:
        raise ValueError(f"The array {key!r} must be {np.dtype(dtype)}, but is {array.dtype}.")
    if array.ndim != len(shape) or any(want not in (None, got) for want, got in zip(shape, array.shape, strict=True)):
        raise ValueError(f"The array {key!r} must have shape {str(shape).replace('None', 'any')}, not {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"The array {key!r} holds NaN or infinite values.")
    return array
