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
from dsml_flower.tables.feature import Feature

_MAX_LEVELS = 250  # that have a cell of their own


@dataclass(frozen=True, eq=False)
class ColumnCells:
    """The cells of a job's columns. The arrays are by cell."""

    grid: Grid
    patients: np.ndarray  # who are trained on. One with rows in several cells is shared out among them.
    centres: np.ndarray  # a typical value of a number's cell; NaN for gaps and levels


@dataclass(frozen=True, eq=False)
class _Column:
    cuts: Cuts
    patients: np.ndarray  # by cell
    histogram: Histogram | None = None


def min_cell_of(sites: Federation) -> int:
    """Return the limit on totals. It is 1 without a policy, and where each site judges its own rows."""
    return 1 if sites.totals is None else sites.totals.min_cell


def find_cuts(sites: Federation) -> ColumnCells:
    """Return the cells of the job's predictors."""
    is_a_fold = sites.header.fold is not None
    whole = sites.under(sites.whole_schema) if is_a_fold else sites
    floor = ENOUGH_IN_CELLS.floor(min_cell_of(sites))
    columns = _checked(whole, _counted(whole, floor), sites)
    centres = [_centres(column, sites.design.feature(column.cuts.feature), floor) for column in columns]
    return ColumnCells(
        Grid(tuple(column.cuts for column in columns)),
        np.concatenate([column.patients for column in columns]),
        np.concatenate(centres),
    )


def _counted(sites: Federation, floor: int) -> list[_Column]:
    """Count all rows' values, and cut each column by itself."""
    features = sites.design.predictors
    ladders = {feature.name: first_ladder(feature) for feature in features}
    counts, between_edges = _count(sites, ladders)
    finer = {}
    for feature in features:
        if feature.levels is None:
            histogram = _histogram(ladders[feature.name], counts[feature.name])
            ladder = finer_ladder(histogram, between_edges[feature.name], floor)
            if ladder is not None:
                finer[feature.name] = ladder
    if finer:
        ladders |= finer
        counts |= _count(sites, finer)[0]
    return [
        _number(feature, _histogram(ladders[feature.name], counts[feature.name]), floor)
        if feature.levels is None
        else _category(feature, counts[feature.name], floor)
        for feature in features
    ]


def _count(sites: Federation, ladders: Mapping[str, Ladder]) -> tuple[dict[str, np.ndarray], dict[str, float]]:
    """Return, by column, the counts of its bins or slots, and the patients whose value is no edge. It is one trip."""
    request = CountValues(
        columns=tuple(ladders),
        sizes=tuple(len(ladder.edges) for ladder in ladders.values()),
        edges=np.concatenate([ladder.edges for ladder in ladders.values()]),
    )
    total = sites.evidence(request)
    counts = np.split(total.patients, np.cumsum(request.lengths(sites.schema))[:-1])
    return dict(zip(ladders, counts, strict=True)), dict(zip(ladders, total.between_edges.tolist(), strict=True))


def _histogram(ladder: Ladder, counts: np.ndarray) -> Histogram:
    return Histogram(ladder, counts[:-1], float(counts[-1]))


def _number(feature: Feature, histogram: Histogram, floor: int) -> _Column:
    edges = edges_of(histogram, floor)
    cuts = Cuts(feature.name, edges, np.empty(0, np.int64), gap_cell=len(edges) + 1)
    patients = np.append(histogram.by_cell(edges), histogram.gaps)
    groups = ENOUGH_IN_CELLS.of_a_number(patients[:, None], cuts.n_value_cells, floor)
    return _Column(cuts.merged(groups), by_group(patients, groups), histogram)


def _category(feature: Feature, patients: np.ndarray, floor: int) -> _Column:
    gap_slot = feature.gap_slot if feature.missing_level else None
    cell_of_slot = ENOUGH_IN_CELLS.of_a_category(patients[:, None], floor, gap_slot, _MAX_LEVELS)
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

    is_bound = min_cell > 1 and total.bound_sites[0] > 0
    trained = {feature.name: feature for feature in sites.design.predictors}
    result = []
    for column, by_part, merging in zip(columns, grid.by_term(total.patients), groups, strict=True):
        cuts = column.cuts.merged(merging)
        if header.fold is None:
            result.append(_Column(cuts, by_group(column.patients, merging), column.histogram))
        elif cuts.feature in trained:
            by_part = by_group(by_part, merging)
            cuts, merging = in_slots_of(cuts, whole.design.feature(cuts.feature), trained[cuts.feature], by_part)
            by_part = by_group(by_part, merging)
            merging = groups_in_a_fold(cuts, by_part, header, is_bound, ENOUGH_IN_CELLS.floor(min_cell))
            in_training = np.delete(by_part, header.parts_held_back(), axis=1).sum(axis=1)
            result.append(_Column(cuts.merged(merging), by_group(in_training, merging), column.histogram))
    return result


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
