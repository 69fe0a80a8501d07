"""What a likelihood needs of a design matrix. `models.matrix.Matrix` provides it."""

from collections.abc import Callable, Sized
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

# Some rows' total loss, its slopes in their linear predictors (functions, rows), and their curvatures. With several
# functions, the curvatures are a diagonal and a vector whose outer product is taken from it.
RowTerms = tuple[float, np.ndarray, Any]
ByRow = Callable[[np.ndarray, slice], RowTerms]  # It is given the rows' linear predictors, and which rows they are.


class Derivatives(NamedTuple):
    """Sums over rows, with no penalty. The parameters are in the order of `coef.ravel()`."""

    loss: float
    gradient: np.ndarray
    hessian: np.ndarray


class DesignMatrix(Protocol):
    """One site's encoded rows. The column of ones comes last, after the design's `width`."""

    @property
    def n_rows(self) -> int: ...

    @property
    def width(self) -> int: ...

    @property
    def large(self) -> bool: ...

    @property
    def codes(self) -> Sized:
        """The categories that are kept as codes."""

    @property
    def reaches(self) -> np.ndarray:
        """The largest absolute value of each column."""

    def varies(self) -> np.ndarray:
        """Return whether each column holds more than one value."""

    def times(self, coef: np.ndarray, /) -> np.ndarray:
        """Return the linear predictors, shaped (functions, rows)."""

    def take(self, rows: Any, /) -> Self: ...

    def dense(self) -> np.ndarray: ...

    def by_group(self, groups: np.ndarray, weights: np.ndarray, n_groups: int, /) -> np.ndarray:
        """Return the weighted sum of each group's rows."""

    def derivatives(self, coef: np.ndarray, by_row: ByRow, curved: bool = True, rough: bool = False) -> Derivatives:
        """Return the sums of `by_row`: with a Hessian if `curved`, in 32 bits if `rough`."""
