"""What each row adds to the totals of a private description."""

from collections.abc import Sequence

import numpy as np

from dsml_flower.analyses.describe.private.messages import (
    N_MOMENTS,
    CountBins,
    CountLevels,
    SumMoments,
    categories_of,
    column_weight,
    measurements_of,
    n_cells,
    n_groups,
)
from dsml_flower.disclosure.privacy.contributions import Contributions, InCells
from dsml_flower.site.private.handlers import handles_privately
from dsml_flower.site.private.rows import PrivateRows
from dsml_flower.tables.feature import Feature

_NO_CELL = -1


@handles_privately(CountLevels)
def count_levels(request: CountLevels, rows: PrivateRows) -> dict[str, Contributions]:
    categories = categories_of(rows.schema)
    slots = [_cells(feature, rows) for feature in categories]
    return {
        "sizes": InCells(_groups(rows)[None], [n_groups(rows.schema)]),
        "levels": _by_group(slots, [feature.width for feature in categories], rows),
        "survey": _weighted(_bins(request.cuts, rows), list(map(n_cells, request.cuts)), rows),
    }


@handles_privately(CountBins)
def count_bins(request: CountBins, rows: PrivateRows) -> dict[str, Contributions]:
    tails = _as_codes(_bins(request.tail_cuts, rows), rows)
    for cells, cuts in zip(tails, request.tail_cuts, strict=True):
        cells[cells == len(cuts) // 2] = _NO_CELL
    return {
        "bins": _by_group(_bins(request.cuts, rows), list(map(n_cells, request.cuts)), rows),
        "tails": InCells(tails, [len(cuts) + 1 for cuts in request.tail_cuts]),  # A gap's cell is out of range.
    }


@handles_privately(SumMoments)
def sum_moments(request: SumMoments, rows: PrivateRows) -> dict[str, Contributions]:
    numbers = measurements_of(rows.schema)
    moments = np.empty((rows.n_rows, len(numbers), N_MOMENTS))
    for index, (feature, (low, high)) in enumerate(zip(numbers, request.windows, strict=True)):
        values = _cells(feature, rows)
        z = np.clip(2 * (values - low) / (high - low) - 1, -1, 1)
        moments[:, index] = np.nan_to_num(np.column_stack([z, 1 - z**2, np.isnan(values)]))
    moments *= column_weight(len(numbers))
    return {"moments": InCells(_groups(rows)[None], [n_groups(rows.schema)], moments)}


def _cells(feature: Feature, rows: PrivateRows) -> np.ndarray:
    return rows.schema.design.cells_of(feature, rows.table.column(feature.name))


def _groups(rows: PrivateRows) -> np.ndarray:
    by = rows.schema.options.by
    if by is None:
        return np.zeros(rows.n_rows, np.intp)
    slots = _cells(rows.schema.design.feature(by), rows)
    return np.minimum(slots, n_groups(rows.schema) - 1).astype(np.intp)


def _bins(cuts_by_number: list[list[float]], rows: PrivateRows) -> list[np.ndarray]:
    """Return each row's cell for each number. A value on a cut is in the cell above."""
    bins = []
    for feature, cuts in zip(measurements_of(rows.schema), cuts_by_number, strict=True):
        values = _cells(feature, rows)
        # Among unsorted cuts, NumPy's search for one value would depend on the value before it.
        cells = np.searchsorted(np.sort(cuts), values, side="right")
        bins.append(np.where(np.isnan(values), len(cuts) + 1, cells))
    return bins


def _by_group(cells: Sequence[np.ndarray], sizes: Sequence[int], rows: PrivateRows) -> InCells:
    groups = _groups(rows)
    crossed = [groups * size + column for column, size in zip(cells, sizes, strict=True)]
    return _weighted(crossed, [n_groups(rows.schema) * size for size in sizes], rows)


def _weighted(cells: Sequence[np.ndarray], sizes: Sequence[int], rows: PrivateRows) -> InCells:
    return InCells(_as_codes(cells, rows), sizes, term_weights=np.full(len(sizes), column_weight(len(sizes))))


def _as_codes(cells: Sequence[np.ndarray], rows: PrivateRows) -> np.ndarray:
    return np.array(cells, np.intp).reshape(len(cells), rows.n_rows)
