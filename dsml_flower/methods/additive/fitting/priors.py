"""The shapes that a term may take, as the covariances of a Gaussian prior on its cells' values.

A term's prior is a sum of *components*, such as a straight line, a smooth curve and a jump at any edge. Each is scaled
to a variance of 1 over the patients, and the data decide how much of each there is.
"""

from typing import NamedTuple

import numpy as np

from dsml_flower.methods.additive.grid import Cuts, Pair

_CURVE_LENGTH = 0.3  # A smooth curve forgets its value over about this share of a column's range of ranks.
_SPIKES_IN_A_PAIR = 0.15  # beside its jumps
_NO_VARIANCE = 1e-10


class Prior(NamedTuple):
    names: tuple[str, ...]  # Components of one name learn their sizes from each other, across the terms.
    components: np.ndarray  # (names, cells, cells)


class Side(NamedTuple):
    """One column as its pairs see it. Each array is (bands, bands)."""

    own_effect: np.ndarray  # The column's own curve, which the other column may strengthen or weaken.
    smooth: np.ndarray
    rough: np.ndarray


def column_prior(cuts: Cuts, patients: np.ndarray, centres: np.ndarray) -> Prior:
    """Return the components of a column's curve. `patients` and `centres` are by its cells."""
    shares = _shares(patients)
    if cuts.is_category or cuts.n_cells <= 2:
        return _prior({"level": _centred(np.eye(cuts.n_cells), shares)}, shares)

    n_values = cuts.n_value_cells
    positions = _positions(shares[:n_values])
    of_values = {
        "line": _line(centres[:n_values], shares[:n_values]),
        "rank": _line(positions, shares[:n_values]),
        "curve": _curve(positions),
        "jump": _jumps(positions),
        "spike": np.eye(n_values),
    }
    components = {
        name: _padded(_centred(matrix, shares[:n_values]), cuts.n_cells) for name, matrix in of_values.items()
    }
    if cuts.n_cells > n_values:
        is_gap = np.arange(cuts.n_cells) == cuts.gap_cell
        components["level"] = _centred(np.diag(is_gap.astype(float)), shares)
    return _prior(components, shares)


def side_of(cuts: Cuts, bands: np.ndarray, patients: np.ndarray, values: np.ndarray) -> Side:
    """Return the covariances between a column's bands. `patients` and its fitted `values` are by its cells."""
    n_bands = int(bands.max()) + 1
    in_band = (bands == np.arange(n_bands)[:, None]) * np.maximum(patients, 1)
    shares = _shares(in_band.sum(axis=1))
    band_values = in_band @ values / in_band.sum(axis=1, keepdims=True)
    own_effect = band_values @ band_values.T
    smooth = np.eye(n_bands)
    rough = np.eye(n_bands)
    if not cuts.is_category:
        n_ordered = int(bands[: cuts.n_value_cells].max()) + 1
        positions = _positions(shares[:n_ordered])
        smooth[:n_ordered, :n_ordered] = _curve(positions)
        rough[:n_ordered, :n_ordered] = _jumps(positions) + _SPIKES_IN_A_PAIR * np.eye(n_ordered)
    return Side(*(_centred(matrix, shares) for matrix in (own_effect, smooth, rough)))


def pair_prior(pair: Pair, crossings: np.ndarray, first: Side, second: Side) -> Prior:
    """Return the components of what a pair adds to its two columns. `crossings` has the patients at each."""
    n_first, n_second = pair.cells.shape
    in_cell = (pair.cells.ravel() == np.arange(pair.n_cells)[:, None]) * crossings.ravel()
    patients = np.maximum(in_cell.sum(axis=1), 1)
    shares = _shares(patients)
    cell_means = in_cell / patients[:, None]

    # Whatever either column can do alone is left to it. Its curve then means what it says, and the fit settles sooner.
    by_bands = cell_means.reshape(-1, n_first, n_second)
    alone = np.hstack([by_bands.sum(axis=2), by_bands.sum(axis=1)])
    weighted = alone.T * shares
    products = weighted @ alone + _NO_VARIANCE * np.eye(n_first + n_second)
    to_cells = cell_means - alone @ np.linalg.solve(products, weighted @ cell_means)

    components = {}
    for name, of_first, of_second in zip(Side._fields, first, second, strict=True):
        # This is to_cells times the Kronecker product of the two, which is never formed.
        spread = of_first @ to_cells.reshape(-1, n_first, n_second) @ of_second
        scale = max(np.trace(of_first) * np.trace(of_second), np.finfo(float).tiny)
        components[name] = spread.reshape(to_cells.shape) @ to_cells.T / scale
    return _prior(components, shares)


def _prior(components: dict[str, np.ndarray], shares: np.ndarray) -> Prior:
    """Scale each component to a variance of 1 over the patients, and leave out those that have none."""
    scaled = {}
    for name, matrix in components.items():
        variance = shares @ matrix.diagonal()
        if variance > _NO_VARIANCE:
            scaled[name] = matrix / variance
    shape = (len(scaled), len(shares), len(shares))
    return Prior(tuple(scaled), np.reshape(list(scaled.values()), shape))


def _shares(patients: np.ndarray) -> np.ndarray:
    patients = np.maximum(patients, 1)
    return patients / patients.sum()


def _positions(shares: np.ndarray) -> np.ndarray:
    """Place ordered cells between 0 and 1: half by their patients, and half evenly, so that a tail has room too."""
    spans = (shares / shares.sum() + 1 / len(shares)) / 2
    return np.cumsum(spans) - spans / 2


def _line(places: np.ndarray, shares: np.ndarray) -> np.ndarray:
    deviations = places - np.average(places, weights=shares)
    deviations /= max(np.abs(deviations).max(), np.finfo(float).tiny)
    return np.outer(deviations, deviations)


def _curve(positions: np.ndarray) -> np.ndarray:
    distances = (positions[:, None] - positions) / _CURVE_LENGTH
    return np.exp(-(distances**2) / 2)


def _jumps(positions: np.ndarray) -> np.ndarray:
    """Return the covariance of a random walk, whose prior is a penalty on the differences of neighbouring cells."""
    return 1 - np.abs(positions[:, None] - positions)


def _centred(matrix: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the covariance of the values less their mean over the patients."""
    shares = shares / shares.sum()
    with_mean = matrix @ shares
    return matrix - with_mean - with_mean[:, None] + shares @ with_mean


def _padded(matrix: np.ndarray, size: int) -> np.ndarray:
    return np.pad(matrix, (0, size - len(matrix)))
