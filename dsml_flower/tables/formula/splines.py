"""Natural cubic splines."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np


def knot_quantiles(df: int) -> np.ndarray:
    """Return Harrell's quantiles for knots (Regression Modeling Strategies, section 2.4.6). None is 0 or 1."""
    if df == 2:
        outer = 0.1
    elif df < 6:
        outer = 0.05
    else:
        outer = 0.025
    return np.linspace(outer, 1 - outer, df + 1)


class Tie(NamedTuple):
    """A value that many rows share."""

    rows_below: float
    rows: float


def quantiles_counting_once(ties: Iterable[Tie], n_rows: float, df: int) -> np.ndarray | None:
    """Return the knots' quantiles among all rows if each tied value counts once, or None if too few are left."""
    ties = sorted(ties)
    n_counted = n_rows - sum(tie.rows - 1 for tie in ties)
    if n_counted <= df:
        return None
    ranks = (n_counted - 1) * knot_quantiles(df)
    for tie in ties:
        ranks = np.where(ranks > tie.rows_below, ranks + tie.rows - 1, ranks)
    return ranks / (n_rows - 1)


def basis(values: np.ndarray, knots: Sequence[float]) -> np.ndarray:
    """Return a column for each knot but the first, which is 1 at that knot and 0 at the others.

    So a coefficient is the curve at its knot, less the curve at the first. Beyond the outer knots it is a line.
    """
    return _truncated_powers(values, knots) @ from_powers(knots)


def from_powers(knots: Sequence[float]) -> np.ndarray:
    """Return the matrix that turns the truncated powers into the columns of `basis`."""
    return np.linalg.inv(_truncated_powers(np.array(knots[1:]), knots))


def _truncated_powers(values: np.ndarray, knots: Sequence[float]) -> np.ndarray:
    """Return the natural spline's truncated power basis, on a scale from 0 at the first knot to 1 at the last."""
    span = knots[-1] - knots[0]
    x = (values - knots[0]) / span
    scaled_knots = (np.array(knots[:-1]) - knots[0]) / span
    inside = np.minimum(x, 1)[:, None]
    beyond = np.maximum(x - 1, 0)[:, None]
    past_knot = np.maximum(inside - scaled_knots, 0)
    # Past the last knot each cube goes on as its tangent, which keeps the spline linear there.
    cubes = (past_knot**3 + 3 * past_knot**2 * beyond) / (1 - scaled_knots)
    return np.column_stack([x, cubes[:, :-1] - cubes[:, -1:]])
