"""Where a step's budget goes: the bands in which each column is summed, and each column's weight.

Every band gets the same noise, so a weak curve is best measured in a few wide ones. Their edges move from step to
step, and the pooled steps tell neighbouring cells apart.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.additive.private.cells import Column

NO_BAND = -1
_DOMINANT = 0.6  # Such a share of the patients gets no band. Its sum is what the others leave of the total.
_FINENESS = 1.0
_MIN_BANDS = 2
_WEIGHT_POWER = 0.3
_SPARSE_POWER = 0.5
_MIN_SHARE_IN_BANDS = 0.1
_WEIGHT_OF_THE_TOTAL = 0.5  # squared, beside the columns' mean
_USUAL_SQUARED_NORM = 1.1  # of a row's weights. The site scales down whatever exceeds 1.
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread evenly over the unit interval.


class Allocation(NamedTuple):
    term_weights: np.ndarray  # of the columns, and then of the total
    n_bands: np.ndarray  # that each column is worth, if it is a number


def allocate(columns: Sequence[Column], amplitudes: np.ndarray, total_curvature: float, noise_sd: float) -> Allocation:
    """Share out the budget, given how far each column moves the score, and the noise in a total of weight 1.

    With m bands, a curve errs by its amplitude over m for want of detail, and by m times the noise over the curvature.
    The two are balanced where m is the root of the signal over the noise.
    """
    in_bands = np.array([column.patients @ _has_band(column) / column.patients.sum() for column in columns])
    noise_of_a_band = noise_sd * np.sqrt(len(columns))
    n_bands = _FINENESS * np.sqrt(amplitudes * np.sqrt(in_bands) * total_curvature / noise_of_a_band)
    n_bands = np.maximum(n_bands, _MIN_BANDS)

    n_cells = np.array([_effective_cells(column) for column in columns])
    worth = np.minimum(n_bands, n_cells) ** (2 * _WEIGHT_POWER)
    squares = worth / np.maximum(in_bands, _MIN_SHARE_IN_BANDS) ** _SPARSE_POWER
    of_total = _WEIGHT_OF_THE_TOTAL * max(squares @ in_bands / len(columns), squares.min())
    usual = squares @ in_bands + of_total
    return Allocation(np.sqrt(np.append(squares, of_total) * _USUAL_SQUARED_NORM / usual), n_bands)


def bands_of(column: Column, n_bands: float, step: int) -> np.ndarray:
    """Return the band of each of a column's cells at this step."""
    has_band = _has_band(column)
    labels = np.arange(len(has_band))
    n_values = column.cuts.n_value_cells
    if not column.cuts.is_category and has_band[:n_values].any():
        patients = (column.patients * has_band)[:n_values]
        ranks = (np.cumsum(patients) - patients / 2) / patients.sum()
        stretches = np.floor(ranks * n_bands + step * _GOLDEN % 1)
        is_new = (np.diff(stretches) > 0) | ~has_band[: n_values - 1]
        labels[:n_values] = np.append(0, np.cumsum(is_new))
    bands = np.full(len(has_band), NO_BAND)
    bands[has_band] = np.unique(labels[has_band], return_inverse=True)[1]
    return bands


def _has_band(column: Column) -> np.ndarray:
    return column.patients < _DOMINANT * column.patients.sum()


def _effective_cells(column: Column) -> float:
    """Return how many cells of even size would be as hard to measure."""
    roots = np.sqrt(column.patients[_has_band(column)])
    return float(roots.sum() ** 2 / np.square(roots).sum()) if len(roots) else 1.0
