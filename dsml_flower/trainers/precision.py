"""Estimates of float32's error in sums of kernel values. It is twice as fast as float64, where it will do."""

import numpy as np

from dsml_flower.trainers.kernel import Kernel
from dsml_flower.trainers.kernel_loops import FAR

_ROUNDING = 2.0**-23  # float32's machine epsilon.
# Coefficients beyond these come too near the ends of float32's range.
FLOAT32_MIN_COEF = 1e-12
FLOAT32_MAX_COEF = 1e12


def float32_errors(kernel: Kernel, X: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Return the typical absolute error of each row's kernel values in float32.

    For the RBF kernel this holds against any other row; for the rest, against rows like those of X.
    """
    shifted = X - origin
    with np.errstate(over="ignore", invalid="ignore"):
        squares = np.einsum("ij,ij->i", shifted, shifted)
        if kernel.name == "rbf":
            # The error of the exponent grows with its size, until the loops compute a FAR point's distances directly.
            size = kernel.gamma * squares
            return _ROUNDING * (1 + np.minimum(size, FAR) + np.sqrt(size))
        dots = np.sqrt(squares * squares.max())  # By Cauchy and Schwarz, no dot product of the row is larger.
        if kernel.name == "linear":
            return _ROUNDING * dots
        argument = kernel.gamma * dots + abs(kernel.coef0)
        if kernel.name == "sigmoid":
            return _ROUNDING * (1 + argument)
        return _ROUNDING * (1 + kernel.degree) * argument**kernel.degree


def float32_suffices(errors: np.ndarray, coef: np.ndarray, allowed: float, sums: np.ndarray | None = None) -> bool:
    """Return whether float32's error in `sum(coef * K)` is within `allowed`.

    If there are several sums, `sums` says which one each term is in, and all must be within it.
    """
    if not (np.maximum.reduce(errors) < 1 and FLOAT32_MIN_COEF < np.maximum.reduce(np.abs(coef)) < FLOAT32_MAX_COEF):
        return False  # Too near the ends of float32's range.
    squares = np.square(errors * coef)  # Rounding errors are independent, so they add in squares.
    worst = np.add.reduce(squares) if sums is None else np.bincount(sums, squares).max()
    return bool(worst <= allowed**2)
