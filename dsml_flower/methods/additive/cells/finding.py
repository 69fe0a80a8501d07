"""The coordinator's part in cutting the columns into cells.

Up to two trips count the values. One more is made in a fold, or if two columns may be near copies under a policy. Every
job first finds the cells of all rows, and a fold then merges them, so that subtraction leaves only whole cells' parts.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dsml_flower.disclosure.model_cells import ENOUGH_IN_CELLS, by_group
from dsml_flower.methods.additive.cells.copies import comparisons_of, without_near_copies
from dsml_flower.methods.additive.cells.cutting import Histogram, centres_of, edges_of, finer_ladder
from dsml_flower.methods.additive.cells.folds import groups_in_a_fold, in_slots_of
from dsml_flower.methods.additive.cells.ladder import Ladder, first_ladder
from dsml_flower.methods.additive.cells.messages import CheckCells, CountValues
from dsml_flower.methods.additive.grid import Cuts, Grid
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed
from dsml_flower.tables.feature import Feature

MAX_LEVELS = 250  # that have a cell of their own


@dataclass(frozen=True, eq=False)
class ColumnCells:
    """The cells of a job's columns. The arrays are by cell."""

    grid: Grid
    patients: np.ndarray  # who are trained on. One with rows in several cells is shared out among them.
    centres: np.ndarray  # a typical value of a number's cell; NaN for gaps and levels
    notes: tuple[Notice, ...] = ()


@dataclass(frozen=True, eq=False)
class _Column:
    cuts: Cuts
    patients: np.ndarray  # by cell
    histogram: Histogram | None = None

    def merged(self, groups: np.ndarray) -> "_Column":
        return _Column(self.cuts.merged(groups), by_group(self.patients, groups), self.histogram)


def min_cell_of(sites: Federation) -> int:
    """Return the limit on totals. It is 1 without a policy, and where each site judges its own rows."""
    return 1 if sites.totals is None else sites.totals.min_cell


def find_cuts(sites: Federation) -> ColumnCells:
    """Return the cells of the job's predictors."""
    is_a_fold = sites.header.fold is not None
    whole = sites.under(sites.whole_schema) if is_a_fold else sites
    floor = ENOUGH_IN_CELLS.floor(min_cell_of(sites))
    counted = _counted(whole, floor)
    columns = _checked(whole, counted, sites)
    centres = [_centres(column, sites.design.feature(column.cuts.feature), floor) for column in columns]
    return ColumnCells(
        Grid(tuple(column.cuts for column in columns)),
        np.concatenate([column.patients for column in columns]),
        np.concatenate(centres),
        () if is_a_fold else _notes_on_copies(counted, columns),
    )


def _notes_on_copies(before: Sequence[_Column], after: Sequence[_Column]) -> tuple[Notice, ...]:
    """Name the columns that have lost all their cells but one to near copies."""
    lost = [
        old.cuts.feature for old, new in zip(before, after, strict=True) if old.cuts.n_cells > new.cuts.n_cells == 1
    ]
    if not lost:
        return ()
    text = (
        f"The model makes no use of {listed(lost)}, as another column marks the same patients but for a few "
        "(min-group-rows). That column has the effect of both. ⟦drop⟧ chooses which stays."
    )
    return (Notice.general(text),)


def _counted(sites: Federation, floor: int) -> list[_Column]:
    """Count all rows' values, and cut each column by itself."""
    features = sites.design.predictors
    by_slot, histograms = _count(sites, {feature.name: first_ladder(feature) for feature in features})
    ladders = {name: finer_ladder(histogram, floor) for name, histogram in histograms.items()}
    finer = {name: ladder for name, ladder in ladders.items() if ladder is not None}
    if finer:
        histograms |= _count(sites, finer)[1]
    columns = []
    for feature in features:
        if feature.levels is None:
            columns.append(_number(feature, histograms[feature.name], floor))
        else:
            columns.append(_category(feature, by_slot[feature.name], floor))
    return columns


def _count(sites: Federation, ladders: Mapping[str, Ladder]) -> tuple[dict[str, np.ndarray], dict[str, Histogram]]:
    """Return each category's patients by slot, and each number's histogram, in one trip."""
    request = CountValues(
        columns=tuple(ladders),
        sizes=tuple(len(ladder.edges) for ladder in ladders.values()),
        edges=np.concatenate([ladder.edges for ladder in ladders.values()]),
    )
    total = sites.evidence(request)
    by_column = np.split(total.patients, np.cumsum(request.lengths(sites.schema))[:-1])
    by_slot = {}
    histograms = {}
    for name, counts, between_edges in zip(ladders, by_column, total.between_edges.tolist(), strict=True):
        if sites.design.feature(name).levels is None:
            histograms[name] = Histogram(ladders[name], counts[:-1], float(counts[-1]), between_edges)
        else:
            by_slot[name] = counts
    return by_slot, histograms


def _number(feature: Feature, histogram: Histogram, floor: int) -> _Column:
    edges = edges_of(histogram, floor)
    cuts = Cuts(feature.name, edges, np.empty(0, np.int64), gap_cell=len(edges) + 1)
    patients = np.append(histogram.by_cell(edges), histogram.gaps)
    groups = ENOUGH_IN_CELLS.of_a_number(patients[:, None], cuts.n_value_cells, floor)
    return _Column(cuts, patients, histogram).merged(groups)


def _category(feature: Feature, patients: np.ndarray, floor: int) -> _Column:
    gap_slot = feature.gap_slot if feature.missing_level else None
    cell_of_slot = ENOUGH_IN_CELLS.of_a_category(patients[:, None], floor, gap_slot, MAX_LEVELS)
    # Gaps without a slot go where the design sends them, or else to the commonest level.
    gap_cell = cell_of_slot[feature.gap_slot if feature.gap_slot >= 0 else patients.argmax()]
    return _Column(Cuts(feature.name, np.empty(0), cell_of_slot, int(gap_cell)), by_group(patients, cell_of_slot))


def _checked(whole: Federation, columns: Sequence[_Column], sites: Federation) -> list[_Column]:
    """Return the columns of the job of `sites`, without near copies, and with enough patients in each part."""
    min_cell = min_cell_of(sites)
    header = sites.header
    grid = Grid(tuple(column.cuts for column in columns))
    patients = [column.patients for column in columns]
    comparisons = comparisons_of(grid.columns, patients, min_cell)
    if header.fold is None and not len(comparisons.compared):
        return list(columns)
    request = CheckCells(
        n_cells=grid.n_cells,
        n_parts=0 if header.fold is None else header.split.part_count,
        enough=min_cell,
        sets=comparisons.sets,
        compared=comparisons.compared,
        arrays=grid.arrays(),
    )
    total = whole.evidence(request)
    groups = without_near_copies(grid.columns, patients, comparisons, total.differing, min_cell)
    merged = [column.merged(merging) for column, merging in zip(columns, groups, strict=True)]
    if header.fold is None:
        return merged

    is_bound = min_cell > 1 and total.bound_sites[0] > 0
    in_the_fold = {feature.name for feature in sites.design.predictors}
    return [
        _for_the_fold(column, by_group(by_part, merging), sites, is_bound)
        for column, by_part, merging in zip(merged, grid.by_term(total.patients), groups, strict=True)
        if column.cuts.feature in in_the_fold
    ]


def _for_the_fold(column: _Column, by_part: np.ndarray, sites: Federation, is_bound: bool) -> _Column:
    """Merge a column's cells for a fold, and count only its training patients."""
    name = column.cuts.feature
    cuts, groups = in_slots_of(
        column.cuts, sites.whole_schema.design.feature(name), sites.design.feature(name), by_part
    )
    by_part = by_group(by_part, groups)
    in_training = np.delete(by_part, sites.header.parts_held_back(), axis=1).sum(axis=1)
    groups = groups_in_a_fold(cuts, by_part, sites.header, is_bound, ENOUGH_IN_CELLS.floor(min_cell_of(sites)))
    return _Column(cuts, in_training, column.histogram).merged(groups)


def _centres(column: _Column, feature: Feature, floor: int) -> np.ndarray:
    cuts = column.cuts
    centres = np.full(cuts.n_cells, np.nan)
    if column.histogram is None:
        return centres
    if len(column.histogram.ladder.edges):
        centres[: cuts.n_value_cells] = centres_of(column.histogram, cuts.edges, floor)
    else:
        centres[0] = feature.mean
    return centres
