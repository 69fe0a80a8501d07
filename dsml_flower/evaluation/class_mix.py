"""How far the sites' mixes of classes differ. It is a sum over the sites, so a masked study can know it too."""

import numpy as np

_UNEVEN_SHARE = 0.2
_MEAN_ABSOLUTE_NORMAL = 0.8  # The mean distance of a normal variable from its mean, in standard deviations.


def excess(counts: np.ndarray, totals: np.ndarray) -> float:
    """Return how many of a site's rows would have to change class to give it the common mix, beyond chance.

    `counts` are its rows by class, and `totals` all sites'. If it has 80 and 20 where the mix is even, 30 would have to
    change, of which chance explains up to 4.
    """
    n_rows = counts.sum()
    n_all_rows = max(totals.sum(), 1)
    expected = n_rows * totals / n_all_rows
    variance = expected * (1 - expected / max(n_rows, 1)) * max(1 - n_rows / n_all_rows, 0)  # hypergeometric
    by_chance = _MEAN_ABSOLUTE_NORMAL * np.sqrt(variance)
    # A row that changes class mends two counts, so the sum is halved.
    return float((np.abs(counts - expected) - by_chance).sum() / 2)


def is_uneven(summed_excess: float, totals: np.ndarray) -> bool:
    """Return whether the sites' summed `excess` is over a fifth of the rows.

    With a rare class no share can be so large, so 40% of the largest possible share is enough.
    """
    # The share is largest if each site has only one class.
    largest_possible = 1 - np.square(totals / max(totals.sum(), 1)).sum()
    limit = min(_UNEVEN_SHARE, 2 * _UNEVEN_SHARE * largest_possible)
    return bool(summed_excess > limit * totals.sum())
