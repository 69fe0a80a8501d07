"""The few bands in which a pair sees a column. They are narrowest where the column's own curve is steepest."""

import numpy as np

from dsml_flower.methods.additive.grid import MAX_BANDS, Cuts

_MIN_BANDS = 3
_PATIENTS_IN_A_CROSSING = 22  # on average. With fewer, the rules merge so many crossings that a pair gets coarser.
_FEW_FUNCTIONS = 3
_WEIGHT_OF_THE_CURVE = 0.25  # The rest goes to the cells' ranks.


def count_bands(n_patients: int, n_functions: int) -> int:
    """Return the bands of one column: 7 for 1,000 patients, and 16 from about 10,000. Many classes have fewer."""
    patients_behind_a_function = n_patients / max(1, n_functions / _FEW_FUNCTIONS) ** 2
    wanted = 5 + np.cbrt(patients_behind_a_function) / 2
    affordable = np.sqrt(n_patients / _PATIENTS_IN_A_CROSSING)
    return int(np.clip(round(min(wanted, affordable)), _MIN_BANDS, MAX_BANDS))


def bands_of(cuts: Cuts, patients: np.ndarray, values: np.ndarray, n_bands: int) -> np.ndarray:
    """Return the band of each of a column's cells. `patients` and the fitted `values` are by those cells."""
    if cuts.n_cells <= n_bands:
        return np.arange(cuts.n_cells)
    if cuts.is_category:
        in_order = np.argsort(_main_direction(values), kind="stable")
    else:
        in_order = np.arange(cuts.n_value_cells)
        n_bands -= cuts.n_cells - cuts.n_value_cells  # Gaps have the last band to themselves.

    shares = np.maximum(patients[in_order], 1)
    shares = shares / shares.sum()
    ranks = np.cumsum(shares + 1 / len(shares))[:, None]
    places = np.hstack(
        [
            np.sqrt(1 - _WEIGHT_OF_THE_CURVE) * _standardised(ranks, shares),
            np.sqrt(_WEIGHT_OF_THE_CURVE) * _standardised(values[in_order], shares),
        ]
    )
    bands = np.full(cuts.n_cells, n_bands)
    bands[in_order] = _join_neighbours(places, shares, n_bands)
    return bands


def _main_direction(values: np.ndarray) -> np.ndarray:
    """Return one number for each cell: with several functions, the first principal component of their values."""
    _, _, directions = np.linalg.svd(values, full_matrices=False)
    first = directions[0]
    return values @ first * np.sign(first[np.abs(first).argmax()])


def _standardised(places: np.ndarray, shares: np.ndarray) -> np.ndarray:
    deviations = places - shares @ places
    variance = shares @ np.square(deviations).sum(axis=1)
    return deviations / np.sqrt(variance) if variance > 0 else deviations


def _join_neighbours(places: np.ndarray, shares: np.ndarray, n_bands: int) -> np.ndarray:
    """Join the two most alike neighbours, by Ward's criterion, until so many bands are left."""
    n_cells = len(shares)
    places = places.copy()
    shares = shares.copy()
    firsts = np.arange(n_cells)  # of each band. A band's place and share are kept at its first cell.
    while len(firsts) > n_bands:
        lower, upper = firsts[:-1], firsts[1:]
        distances = np.square(places[upper] - places[lower]).sum(axis=1)
        cheapest = np.argmin(distances / (1 / shares[lower] + 1 / shares[upper]))
        kept, joined = lower[cheapest], upper[cheapest]
        shares[kept] += shares[joined]
        places[kept] += (places[joined] - places[kept]) * shares[joined] / shares[kept]
        firsts = firsts[firsts != joined]
    return np.searchsorted(firsts, np.arange(n_cells), side="right") - 1
