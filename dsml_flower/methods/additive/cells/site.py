"""The site's half of finding the cells: it counts its patients by value, by cell and by crossing."""

import numpy as np

from dsml_flower.disclosure.small_counts import NO_SMALL_COUNTS
from dsml_flower.methods.additive.cells import codes, counting
from dsml_flower.methods.additive.cells.folds import held_back_folds
from dsml_flower.methods.additive.cells.messages import (
    CheckCells,
    CheckedCells,
    CountCrossings,
    CountValues,
    CrossingCounts,
    ValueCounts,
)
from dsml_flower.methods.additive.grid import MAX_CELLS, Grid
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.support.errors import RunError
from dsml_flower.support.serialisation.arrays import Arrays, checked
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.table import Column


def _unreadable(cause: object) -> RunError:
    return RunError(f"it cannot read the coordinator's request: {cause}.")


@handles(CountValues)
def count_values(request: CountValues, rows: Rows) -> ValueCounts:
    """Count each column's patients by bin or by slot."""
    predictors = {feature.name: feature for feature in rows.design.predictors}
    has_sizes = len(request.sizes) == len(request.columns) and request.edges.shape == (sum(request.sizes),)
    if not has_sizes or not predictors.keys() >= set(request.columns):
        raise _unreadable("its edges are not those of the model's columns")
    paired = rows.design.paired_with(rows.table, [predictors[name] for name in request.columns])
    edges_by_column = np.split(request.edges, np.cumsum(request.sizes)[:-1])
    patients = [np.empty(0)]
    between_edges = []
    for (feature, column), edges in zip(paired, edges_by_column, strict=False):
        if np.any(np.diff(edges) <= 0):
            raise _unreadable("its edges are not in order")
        counts, between = _count_column(rows, feature, column, edges)
        patients.append(counts)
        between_edges.append(between)
    return ValueCounts(
        rows=len(rows.y),
        patients=_told(np.concatenate(patients), rows),
        between_edges=np.array(between_edges, float),
    )


def _count_column(rows: Rows, feature: Feature, column: Column, edges: np.ndarray) -> tuple[np.ndarray, float]:
    shares = counting.shares_of(rows)
    if feature.levels is not None:
        counts = shares.by_cell(codes.slots_of(rows, feature, column) + 1, feature.width + 1)
        return counts[1:], 0.0
    if codes.own_min_cell(rows) == 1:
        return counting.count_values(codes.numbers_of(column), shares, edges, feature)
    lumps = codes.lumps_of(rows, feature, column)
    counts = np.bincount(np.searchsorted(edges, lumps.values), lumps.patients, len(edges) + 1)
    return np.append(counts, lumps.gaps), float(lumps.patients[~np.isin(lumps.values, edges)].sum())


def _grid_of(arrays: Arrays, rows: Rows) -> Grid:
    try:
        return Grid.from_arrays(arrays, rows.design)
    except ValueError as error:
        raise _unreadable(error) from None


def _bound_sites(rows: Rows) -> np.ndarray:
    return np.array([codes.protects_held_back(rows)], float)


def _told(counts: np.ndarray, rows: Rows) -> np.ndarray:
    """Return the counts without any of a few patients, if the site judges its own rows."""
    min_cell = codes.own_min_cell(rows)
    return counts if min_cell == 1 else NO_SMALL_COUNTS.without_few(counts, min_cell)


@handles(CheckCells)
def check_cells(request: CheckCells, rows: Rows) -> CheckedCells:
    """Count each cell's patients by part, and those in whom two sets differ."""
    grid = _grid_of(request.arrays, rows)
    _require_comparisons(request, grid)
    if request.n_cells != grid.n_cells or request.n_parts not in (0, rows.split.part_count):
        raise _unreadable("it does not fit the cells or the folds")
    row_codes = codes.codes_of_table(rows, grid)
    patients = np.zeros((grid.n_cells, request.n_parts))
    if request.n_parts and grid.columns:
        patients = np.concatenate(codes.patients_by_part(rows, grid, row_codes))
    if request.n_parts and codes.own_min_cell(rows) > 1:
        patients = _by_fold(patients, rows)
    shares = counting.shares_of(rows)
    differing = counting.count_differing(row_codes, shares, request.sets, request.compared, request.enough)
    return CheckedCells(
        rows=len(rows.y),
        patients=_told(patients, rows),
        differing=_told(differing, rows),
        bound_sites=_bound_sites(rows),
    )


def _by_fold(by_part: np.ndarray, rows: Rows) -> np.ndarray:
    """Count the patients of joined parts in the first of them, since only together are they sure to be enough."""
    counts = by_part.copy()
    for first, *others in rows.split.joined(rows.header.joins):
        counts[:, first] += by_part[:, others].sum(axis=1)
        counts[:, others] = 0
    return counts


def _require_comparisons(request: CheckCells, grid: Grid) -> None:
    """Check the indices, since the compiled loop does not."""
    try:
        sets = checked(vars(request), "sets", (None, 3), "i")
        compared = checked(vars(request), "compared", (None, 3), "i")
    except ValueError as error:
        raise _unreadable(error) from None
    sets_exist = np.all((sets >= 0) & (sets < [len(grid.columns), MAX_CELLS, MAX_CELLS]))
    if not sets_exist or not np.all((compared >= 0) & (compared < [len(sets), len(sets), 2])):
        raise _unreadable("it compares cells that do not exist")


@handles(CountCrossings)
def count_crossings(request: CountCrossings, rows: Rows) -> CrossingCounts:
    """Count each pair's patients by crossing."""
    grid = _grid_of(request.arrays, rows)
    if not grid.pairs or request.n_sets not in (1, 1 + len(held_back_folds(rows.header))):
        raise _unreadable("it does not fit the pairs or the folds")
    if codes.own_min_cell(rows) == 1:
        by_pair = codes.crossings_of(rows, grid, with_held_back=request.n_sets > 1)
    else:
        by_pair = []
        for counts, moves in zip(*codes.moved_crossings(rows, grid), strict=True):
            moved = np.zeros((len(counts), max(request.n_sets, counts.shape[1])))
            np.add.at(moved[:, : counts.shape[1]], moves, counts)
            by_pair.append(moved[:, : request.n_sets])
    return CrossingCounts(
        rows=len(rows.y), patients=_told(np.concatenate(by_pair), rows), bound_sites=_bound_sites(rows)
    )
