"""Natural cubic splines."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np


def knot_quantiles(df: int) -> np.ndarray:
    """Harrell's (Regression Modeling Strategies, section 2.4.6). No knot is a minimum or a maximum."""
    outer = 0.1 if df == 2 else 0.05 if df < 6 else 0.025
    return np.linspace(outer, 1 - outer, df + 1)


class Tie(NamedTuple):
    """A value that many rows share."""

    rows_below: float
    rows: float


def quantiles_counting_once(ties: Iterable[Tie], n_rows: float, df: int) -> np.ndarray | None:
    """Where among all rows the knots lie if each tied value counts as one row. None if too few rows are then left."""
    ties = sorted(ties)
    n_counted = n_rows - sum(tie.rows - 1 for tie in ties)
    if n_counted <= df:
        return None
    ranks = (n_counted - 1) * knot_quantiles(df)
    for tie in ties:
        ranks = np.where(ranks > tie.rows_below, ranks + tie.rows - 1, ranks)
    return ranks / (n_rows - 1)


def basis(values: np.ndarray, knots: Sequence[float]) -> np.ndarray:
    """A column for each knot but the first, which is 1 at that knot and 0 at the others.

    So a coefficient is the curve at its knot, less the curve at the first. Beyond the outer knots it is a line.
    """
    return _truncated_powers(values, knots) @ from_powers(knots)


def from_powers(knots: Sequence[float]) -> np.ndarray:
    return np.linalg.inv(_truncated_powers(np.array(knots[1:]), knots))


def _truncated_powers(values: np.ndarray, knots: Sequence[float]) -> np.ndarray:
    at, places = ((one - knots[0]) / (knots[-1] - knots[0]) for one in (values, np.array(knots[:-1])))
    inside, beyond = np.minimum(at, 1)[:, None], np.maximum(at - 1, 0)[:, None]
    past = np.maximum(inside - places, 0)
    cubes = (past**3 + 3 * past**2 * beyond) / (1 - places)
    return np.column_stack([at, cubes[:, :-1] - cubes[:, -1:]])
