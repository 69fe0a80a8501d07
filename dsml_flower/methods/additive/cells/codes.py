"""The cells of a site's rows, as *codes* of one byte.

A site that judges its own rows does not trust a request's cells. It moves the rows of those that are too small here
into others, so that each has enough of its patients or none. Every count and sum goes through these functions.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dsml_flower.disclosure.crossings import NO_CROSSING_BY_MARGINS
from dsml_flower.disclosure.lumps import LUMPED_VALUES, NumberLumps
from dsml_flower.disclosure.model_cells import ENOUGH_IN_CELLS, by_group
from dsml_flower.methods.additive.cells.copies import comparisons_of, without_near_copies
from dsml_flower.methods.additive.cells.counting import (
    SiteRows,
    code_values,
    count_crossings,
    count_differing,
    shares_of,
)
from dsml_flower.methods.additive.cells.folds import groups_in_a_fold, held_back_folds
from dsml_flower.methods.additive.cells.nearness import tables_of
from dsml_flower.methods.additive.grid import Cuts, Grid, Pair
from dsml_flower.support.serialisation.arrays import digest_of
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.table import Column


def own_min_cell(rows: SiteRows) -> int:
    """Return the fewest of the site's own patients in a cell. Sites that are left out in turn show their own sums."""
    return rows.site.policy.min_group_rows if rows.split.by_site else rows.min_cell


def protects_held_back(rows: SiteRows) -> bool:
    return bool(rows.site.held_back_policy.min_group_rows > 1)


def is_too_small(rows: SiteRows) -> bool:
    """Whether the site cannot fill one cell. It then counts nobody, and its rows are all in the first."""
    n_patients = shares_of(rows).by_cell(np.zeros(rows.table.n_rows, np.uint8), 1)[0]
    return not ENOUGH_IN_CELLS.is_enough(n_patients, own_min_cell(rows))


def codes_of(rows: SiteRows, grid: Grid) -> np.ndarray:
    """Return the codes by column and training row."""
    codes = codes_of_table(rows, grid)
    if len(rows.training_indices) == rows.table.n_rows:
        return codes
    return rows.remember(("training codes", _digest(grid)), lambda: np.take(codes, rows.training_indices, axis=1))


def pairs_of(rows: SiteRows, grid: Grid) -> Sequence[Pair]:
    """Return the grid's pairs, each with the cells to which this site adds the rows of each crossing."""
    if own_min_cell(rows) == 1 or not grid.pairs:
        return grid.pairs

    def move() -> list[np.ndarray]:
        by_pair = zip(grid.pairs, moved_crossings(rows, grid)[1], strict=True)
        return [pair.cells.ravel()[moves].reshape(pair.cells.shape) for pair, moves in by_pair]

    cells = rows.remember(("own pairs", digest_of(grid.arrays())), move)
    return [replace(pair, cells=own_cells) for pair, own_cells in zip(grid.pairs, cells, strict=True)]


def crossings_of(rows: SiteRows, grid: Grid, with_held_back: bool) -> list[np.ndarray]:
    """Return each pair's patients by crossing: in training and, if wanted, in each fold that is held back."""
    row_sets = [rows.training_indices]
    if with_held_back:
        row_sets += [np.flatnonzero(np.isin(rows.parts, fold)) for fold in held_back_folds(rows.header)]
    return count_crossings(codes_of_table(rows, grid), shares_of(rows), grid.pairs, row_sets)


def moved_crossings(rows: SiteRows, grid: Grid) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return each pair's `crossings_of`, and the crossing to which the site moves each one's rows."""
    min_cell = own_min_cell(rows)
    counts = crossings_of(rows, grid, protects_held_back(rows))
    if is_too_small(rows):
        return counts, [np.zeros(len(by_crossing), int) for by_crossing in counts]
    is_filled = counts[0].sum(axis=0) > 0  # A fold may hold back nobody here.
    is_filled[0] = True
    tables = tables_of(grid, [by_crossing[:, is_filled] for by_crossing in counts])
    merged = NO_CROSSING_BY_MARGINS.cells_of(tables, min_cell, min_cell)
    moves = [_largest_of(cells.ravel(), by_crossing[:, 0]) for cells, by_crossing in zip(merged, counts, strict=True)]
    return counts, moves


def _largest_of(groups: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """Return, for each cell, the largest of its group. Of equals, it is the one nearest the group's middle."""
    cells = np.arange(len(groups))
    middles = np.bincount(groups, cells) / np.bincount(groups)
    order = np.lexsort((np.abs(cells - middles[groups]), -patients, groups))
    return order[np.searchsorted(groups[order], groups)]


def _digest(grid: Grid) -> bytes:
    return digest_of(Grid(grid.columns).arrays())


def codes_of_table(rows: SiteRows, grid: Grid) -> np.ndarray:
    """Return the codes by column and row of the table, held back or not."""

    def encode() -> np.ndarray:
        design = rows.schema.design
        codes = np.zeros((len(grid.columns), rows.table.n_rows), np.uint8)
        has_own_rules = own_min_cell(rows) > 1
        if has_own_rules and is_too_small(rows):
            return codes
        paired = design.paired_with(rows.table, [design.feature(cuts.feature) for cuts in grid.columns])
        for cuts, (feature, column), line in zip(grid.columns, paired, codes, strict=True):
            if cuts.is_category:
                cell_of_slot = np.append(cuts.cell_of_slot, cuts.gap_cell).astype(np.uint8)
                np.take(cell_of_slot, slots_of(rows, feature, column), out=line, mode="wrap")
            elif has_own_rules:
                _code_lumps(cuts, lumps_of(rows, feature, column), feature, numbers_of(column), line)
            else:
                code_values(numbers_of(column), cuts.edges, cuts.gap_cell, feature, line)
        if has_own_rules:
            _merge_own_cells(rows, grid, codes)
        return codes

    return rows.remember(("codes", _digest(grid)), encode)


def numbers_of(column: Column) -> np.ndarray:
    """Return a number's values. A column that is empty at this site may have been read as a category."""
    return column.values if column.levels is None else np.full(len(column.values), np.nan)


def slots_of(rows: SiteRows, feature: Feature, column: Column) -> np.ndarray:
    """Return the slot that each row counts as, or -1 for none, which goes where a gap does."""
    slots = rows.schema.design.slots_of(feature, column)
    min_cell = own_min_cell(rows)
    if min_cell == 1:
        return slots
    patients = shares_of(rows).by_cell(slots + 1, feature.width + 1)[1:]
    counted_as = LUMPED_VALUES.of_a_category(patients, min_cell)
    return np.append(counted_as, counted_as[patients.argmax()])[slots]


def lumps_of(rows: SiteRows, feature: Feature, column: Column) -> NumberLumps:
    def lump() -> NumberLumps:
        shares = shares_of(rows)
        values = numbers_of(column)
        is_gap = np.isnan(values)
        gaps = float(shares.by_cell(is_gap.view(np.uint8), 2)[1])
        if len(shares.by_row):
            present = np.flatnonzero(~is_gap & (shares.by_row > 0))
            distinct, index_of_row = np.unique(values[present], return_inverse=True)
            patients = shares.take(present).by_cell(index_of_row, len(distinct))
        else:
            distinct, patients = np.unique(values[~is_gap], return_counts=True)
        return LUMPED_VALUES.of_a_number(distinct.astype(float), patients.astype(float), gaps, own_min_cell(rows))

    return rows.remember(("lumps", feature.name), lump)


def _code_lumps(cuts: Cuts, lumps: NumberLumps, feature: Feature, values: np.ndarray, codes: np.ndarray) -> None:
    """Overwrite `codes` with the cell of each row's lump. That is to move each edge to the top of a lump."""
    if not len(lumps.values):
        codes[:] = cuts.gap_cell
        return
    tops = np.concatenate([[-np.inf], lumps.tops[:-1], [np.inf]])
    edges = tops[np.searchsorted(lumps.values, cuts.edges, "right")]
    gap_cell = cuts.gap_cell
    if lumps.gap_lump is not None:
        gap_cell = int(np.searchsorted(cuts.edges, lumps.values[lumps.gap_lump]))
    code_values(values, edges, gap_cell, feature, codes)


def patients_by_part(rows: SiteRows, grid: Grid, codes: np.ndarray) -> list[np.ndarray]:
    """Return each column's patients by cell and part of the split."""
    shares = shares_of(rows)
    n_parts = rows.split.part_count
    counts = []
    for cuts, line in zip(grid.columns, codes, strict=True):
        by_part = shares.by_cell(rows.parts * cuts.n_cells + line, n_parts * cuts.n_cells)
        counts.append(by_part.reshape(n_parts, cuts.n_cells).T)
    return counts


def _merge_own_cells(rows: SiteRows, grid: Grid, codes: np.ndarray) -> None:
    """Overwrite `codes` as the coordinator merges a total's cells: for near copies, and in a fold for its parts."""
    min_cell = own_min_cell(rows)
    by_part = patients_by_part(rows, grid, codes)
    # The cells that are empty here are merged away first, or a small one might join only those.
    filled = [_filled_cells(counts.sum(axis=1)) for counts in by_part]
    columns = [cuts.merged(groups) for cuts, groups in zip(grid.columns, filled, strict=True)]
    patients = [by_group(counts.sum(axis=1), groups) for counts, groups in zip(by_part, filled, strict=True)]
    for line, groups in zip(codes, filled, strict=True):
        np.take(groups.astype(np.uint8), line, out=line)
    comparisons = comparisons_of(columns, patients, min_cell)
    differing = count_differing(codes, shares_of(rows), *comparisons, min_cell)
    unlike = without_near_copies(columns, patients, comparisons, differing, min_cell)
    for position, line in enumerate(codes):
        groups = unlike[position]
        counts = by_part[position]
        if rows.header.fold is not None:
            cuts = columns[position].merged(groups)
            in_groups = by_group(counts, groups[filled[position]])
            groups = groups_in_a_fold(cuts, in_groups, rows.header, protects_held_back(rows), min_cell)[groups]
        cell_of_code = np.empty(len(groups), np.uint8)
        cell_of_code[filled[position]] = _largest_of(groups[filled[position]], counts.sum(axis=1))
        np.take(cell_of_code, line, out=line)


def _filled_cells(patients: np.ndarray) -> np.ndarray:
    """Return groups in which each cell without patients has joined one that has some."""
    return np.maximum(np.cumsum(patients > 0) - 1, 0)
