"""How few of a site's patients a line of the table rests on.

A row's share of a line is its part of that line's variance by the model, and the shares of all sites add up to 1.
The sum of the patients' squared shares is one over their effective number.

A line is one estimate of the table of coefficients, such as `age` or `sex=male`. If 4 patients have a quarter of it
each, the sum is 1/4. With 1,000 equal shares it is 1/1,000.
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
    frequency_weights: np.ndarray,
    groups: np.ndarray | None,
) -> np.ndarray:
    """Return two sums over this site's patients, each with an entry for every line.

    The first is of the squared shares. The second is the share by which sampling weights and class weights raise the
    line's variance above the model's. Frequency weights are copies of a row, and add nothing to it.

    directions: for each line, how a row's score moves its estimate, in standard errors. Without a column for the
        intercept, they are of a model in which the site has its own.
    weights: each row's whole weight, of which `frequency_weights` is one factor.
    groups: each row's patient, if a patient can have several rows.
    """
    sums = np.zeros((2, len(directions)))
    if not curvatures.any():
        return sums
    has_own_intercept = directions.shape[1] == X.width
    max_rows_of_a_patient = 1 if groups is None else np.bincount(groups).max()
    # A column's reach is its largest absolute value, which bounds every row's share without a pass.
    max_moves = np.abs(directions) @ X.reaches[: directions.shape[1]]
    max_shares = curvatures.max() * max_rows_of_a_patient * np.square(max_moves)
    lines = np.flatnonzero(max_shares > _NEGLIGIBLE_SHARE)
    lines_per_block = max(_VALUES_AT_ONCE // X.n_rows, 1)
    for start in range(0, len(lines), lines_per_block):
        block = lines[start : start + lines_per_block]
        moves = X.times(directions[block])
        if has_own_intercept:  # That intercept takes up the site's mean.
            moves -= np.average(moves, axis=1, weights=curvatures)[:, None]
        shares = curvatures * np.square(moves)
        if groups is None:
            sums[0, block] = np.square(shares) @ (1 / frequency_weights)
        else:
            sums[0, block] = [np.square(np.bincount(groups, of_line)).sum() for of_line in shares]
        sums[1, block] = shares @ (weights / frequency_weights - 1)
    return sums
