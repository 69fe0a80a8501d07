"""How few of a site's patients a line of the table rests on.

A row's share of a line is its part of that line's variance by the model, and the shares of all sites add up to 1.
The sum of the patients' squared shares is one over their effective number.
"""

import numpy as np

from dsml_flower.families.likelihoods.matrix import DesignMatrix

_NEGLIGIBLE_SHARE = 0.02  # if no row can have more, a line needs no pass over the rows
_VALUES_AT_ONCE = 4_000_000


def concentration_of(
    X: DesignMatrix,
    curvatures: np.ndarray,
    directions: np.ndarray,
    weights: np.ndarray,
    copies: np.ndarray,
    groups: np.ndarray | None,
) -> np.ndarray:
    """(2, lines): the sum of squared shares, and what weights that are no copies add to a line's variance.

    `directions` without a column for the intercept are of a model in which the site has its own.
    """
    sums, own_intercept = np.zeros((2, len(directions))), directions.shape[1] == X.width
    if not curvatures.any():
        return sums
    most_rows = 1 if groups is None else np.bincount(groups).max()
    bounds = curvatures.max() * most_rows * np.square(np.abs(directions) @ X.reaches[: directions.shape[1]])
    lines, step = np.flatnonzero(bounds > _NEGLIGIBLE_SHARE), max(_VALUES_AT_ONCE // X.rows, 1)
    for start in range(0, len(lines), step):
        some = lines[start : start + step]
        moves = X.times(directions[some])
        if own_intercept:
            moves -= np.average(moves, axis=1, weights=curvatures)[:, None]
        shares = curvatures * np.square(moves)
        if groups is None:
            sums[0, some] = np.square(shares) @ (1 / copies)
        else:
            sums[0, some] = [np.square(np.bincount(groups, of_line)).sum() for of_line in shares]
        sums[1, some] = shares @ (weights / copies - 1)
    return sums
