"""Checks on the arrays and numbers that reach the trainers. Compiled loops check nothing themselves."""

from collections.abc import Mapping
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dsml_flower.support.serialisation.arrays import has_shape


def read_only(values: ArrayLike, dtype: DTypeLike = np.float64) -> np.ndarray:
    """A contiguous read-only view. numba compiles once for writable arrays and again for others, so pass one kind."""
    view = np.require(values, dtype, ["C", "A", "E"]).view()
    view.flags.writeable = False
    return view


def as_matrix(values: ArrayLike, name: str, columns: int | None = None) -> np.ndarray:
    """Return `values` as a read-only float64 matrix, of `columns` columns if that is given."""
    matrix = read_only(values)
    if matrix.ndim != 2 or columns not in (None, matrix.shape[1]):
        expected = "a matrix" if columns is None else f"a matrix of {columns} columns"
        raise ValueError(f"{name} must be {expected}, but has shape {matrix.shape}.")
    return matrix


def as_class_indices(y: ArrayLike, n_rows: int) -> np.ndarray:
    """Return `y` as read-only int64, after checking that it holds a class index for each row."""
    labels = np.asarray(y)
    if labels.shape != (n_rows,) or labels.dtype.kind not in "iub" or (n_rows and labels.min() < 0):
        raise ValueError(f"y must hold one class index (0, 1, ...) for each of the {n_rows} rows.")
    return read_only(labels, np.int64)


def as_weights(weights: ArrayLike | None, n_rows: int) -> np.ndarray:
    """Return a checked, read-only weight for each row. None gives every row the weight 1."""
    if weights is None:
        return read_only(np.ones(n_rows))
    checked = read_only(weights)
    if checked.shape != (n_rows,):
        raise ValueError(f"Expected one weight for each of the {n_rows} rows, but the shape is {checked.shape}.")
    if not (np.isfinite(checked) & (checked >= 0)).all():
        raise ValueError("Weights must be finite and not negative.")
    if n_rows and not checked.any():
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
    if not has_shape(array, shape):
        raise ValueError(f"The array {key!r} must have shape {str(shape).replace('None', 'any')}, not {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"The array {key!r} holds NaN or infinite values.")
    return array
