"""A site's own intercepts, eliminated from its sums: the profile likelihood of the slopes.

Left in, each would make a row of the summed Hessian that is one site's alone.
"""

from collections.abc import Sequence

import numpy as np


class Elimination:
    """Takes sums over all of a site's parameters to sums over the slopes, with the intercepts following them.

    The entries of the `hidden` columns come out as 0.

    This is the Schur complement: with s for slopes and i for intercepts, a gradient becomes g_s - H_si inv(H_ii) g_i.
    The parameters are `width` slopes and then an intercept, for each linear predictor in turn.
    """

    def __init__(self, hessian: np.ndarray, width: int, hidden: Sequence[int] = ()) -> None:
        columns = np.arange(len(hessian)) % (width + 1)
        self.is_intercept = columns == width
        self._is_hidden = np.isin(columns[columns < width], hidden)
        self.inverse = np.linalg.pinv(hessian[np.ix_(self.is_intercept, self.is_intercept)], 1e-12, hermitian=True)
        self._response = hessian[np.ix_(~self.is_intercept, self.is_intercept)] @ self.inverse

    def gain(self, gradient: np.ndarray) -> float:
        """Return how far a quadratic loss falls if the intercepts alone move to their best."""
        of_intercepts = gradient[self.is_intercept]
        return float(of_intercepts @ self.inverse @ of_intercepts) / 2

    def left(self, sums: np.ndarray) -> np.ndarray:
        """Eliminate the intercepts from a vector, or from the rows of a matrix."""
        of_slopes = sums[~self.is_intercept] - self._response @ sums[self.is_intercept]
        of_slopes[self._is_hidden] = 0
        return of_slopes

    def both(self, matrix: np.ndarray) -> np.ndarray:
        """Eliminate the intercepts from the rows and the columns of a symmetric matrix."""
        return self.left(self.left(matrix).T)
