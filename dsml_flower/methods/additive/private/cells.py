"""The cells of each column, from two noisy histograms. The second is finer where the first found patients."""

from typing import NamedTuple

import numpy as np

from dsml_flower.methods.additive.grid import MAX_CELLS, Cuts, Grid
from dsml_flower.methods.additive.private import budget
from dsml_flower.methods.additive.private.edges import edges_between, first_edges
from dsml_flower.methods.additive.private.messages import CountNoisily, outcome_features
from dsml_flower.protocol.private_sites import PrivateSites
from dsml_flower.tables.feature import Feature

_MAX_VALUE_CELLS = 48  # of even size. A skewed column can have a few more.
_MIN_CELL_IN_SDS = 2.0  # of the noise in a count
_MIN_LEVEL_IN_SDS = 1.5
_LEFTOVER_IN_SDS = 5.0  # The noise in many empty cells can add up to about so much.
_MIN_CELL = 5  # patients, however little noise there is
_CROWDED = 0.5  # A cell with this share of the patients does not count when the others are sized.


class Histogram(NamedTuple):
    """Noisy counts of one feature, as they came. A number's last is of its gaps."""

    edges: np.ndarray
    counts: np.ndarray
    noise_sd: float


class Column(NamedTuple):
    cuts: Cuts
    patients: np.ndarray  # by cell, and above 0
    centres: np.ndarray  # a typical value of each cell


class Census(NamedTuple):
    noisy_patients: float  # It can be below 0.
    n_patients: float  # The same, but no less than its noise.
    sd_of_patients: float
    columns: list[Column]
    classes: np.ndarray  # The patients of each, if the outcome has any.
    outcome: list[Column]  # Otherwise, those of `outcome_features`.
    noise_sd: float  # of a count in `columns`

    @property
    def grid(self) -> Grid:
        return Grid(tuple(column.cuts for column in self.columns))


class _Counts(NamedTuple):
    patients: float
    by_feature: dict[str, Histogram]
    classes: np.ndarray


def take_census(sites: PrivateSites) -> Census:
    """Make two trips, and return each column's cells with their patients."""
    schema = sites.schema
    features = schema.design.features
    sd_of_patients = sites.noise_sd(budget.N_CENSUS_TRIPS * budget.CENSUS["patients"])

    edges = {
        feature.name: first_edges(*feature.bounds) for feature in features if feature.bounds and not feature.levels
    }
    first = _count(sites, edges, step=0)
    n_patients = max(first.patients, sd_of_patients, 1)
    edges = {name: _refined(first.by_feature[name], n_patients, sites.bounds[name].high) for name in edges}
    second = _count(sites, edges, step=1)
    noisy_patients = (first.patients + second.patients) / 2
    n_patients = max(noisy_patients, sd_of_patients, 1)

    def column_of(feature: Feature) -> Column:
        histogram = second.by_feature[feature.name]
        if not feature.levels:
            return _of_a_number(feature.name, histogram, n_patients, sites.bounds[feature.name].high)
        counts = (first.by_feature[feature.name].counts + histogram.counts) / 2
        return _of_a_category(feature, counts, histogram.noise_sd / np.sqrt(2), n_patients)

    classes = (first.classes + second.classes) / 2
    if len(classes):
        classes = np.maximum(classes, sites.noise_sd(budget.N_CENSUS_TRIPS * budget.CENSUS["outcome"]) + 0.5)
    columns = [column_of(feature) for feature in schema.design.predictors]
    outcome = [column_of(feature) for feature in outcome_features(schema)]
    noise_sd = second.by_feature[columns[0].cuts.feature].noise_sd
    return Census(noisy_patients, n_patients, sd_of_patients, columns, classes, outcome, noise_sd)


def _count(sites: PrivateSites, edges: dict[str, np.ndarray], step: int) -> _Counts:
    schema = sites.schema
    all_edges = {feature.name: edges.get(feature.name, np.empty(0)) for feature in schema.design.features}
    request = CountNoisily(shares=budget.CENSUS, step=step, edges=[edges.tolist() for edges in all_edges.values()])
    total = sites.total(request)

    by_feature = {}
    for field, features in (("columns", list(schema.design.predictors)), ("outcome", outcome_features(schema))):
        scale = np.sqrt(len(features))
        noise_sd = scale * sites.noise_sd(budget.CENSUS[field])
        parts = np.split(scale * getattr(total, field), np.cumsum(request.sizes(features, schema), dtype=int))
        for feature, counts in zip(features, parts, strict=False):
            by_feature[feature.name] = Histogram(all_edges[feature.name], counts, noise_sd)
    classes = total.outcome if schema.family.predicts_classes else np.empty(0)
    return _Counts(float(total.patients[0]), by_feature, classes)


def denoised(counts: np.ndarray, n_patients: float) -> np.ndarray:
    """Return the nearest counts that are not negative and add up to `n_patients`. Most empty cells become 0."""
    descending = np.sort(counts)[::-1]
    shifts = (np.cumsum(descending) - n_patients) / np.arange(1, len(counts) + 1)
    shift = shifts[np.flatnonzero(descending > shifts)[-1]]
    if shift > 0:
        return np.maximum(counts - shift, 0)
    # The patients who are not accounted for are likelier to be beside others than in an empty cell.
    positive = np.maximum(counts, 0) if counts.max() > 0 else np.ones(len(counts))
    return positive * n_patients / positive.sum()


def _min_cell(counts: np.ndarray, noise_sd: float) -> float:
    uncrowded = counts[counts < _CROWDED * counts.sum()].sum()
    return max(_MIN_CELL_IN_SDS * noise_sd, uncrowded / _MAX_VALUE_CELLS, _MIN_CELL)


def _refined(histogram: Histogram, n_patients: float, high: float) -> np.ndarray:
    """Return edges that join the thin cells and divide the full ones."""
    counts = denoised(histogram.counts, n_patients)[:-1]
    size = _min_cell(counts, histogram.noise_sd)
    is_full = counts >= size
    is_kept = (np.diff(_runs_of_at_least(counts, size / 2)) > 0) | is_full[:-1] | is_full[1:]
    is_kept[0] = True  # The lower bound.
    parts = [histogram.edges[is_kept]]
    borders = np.append(histogram.edges, high)
    for cell in np.flatnonzero(is_full[1:]) + 1:
        n_parts = min(round(1.5 * counts[cell] / size), _MAX_VALUE_CELLS)
        parts.append(edges_between(borders[cell - 1], borders[cell], n_parts))
    return np.unique(np.concatenate(parts))


def _runs_of_at_least(counts: np.ndarray, size: float) -> np.ndarray:
    """Return the run of neighbours to which each cell belongs. A last run that is too small joins the one before."""
    runs = np.zeros(len(counts), int)
    run = 0
    filled = 0.0
    for cell, count in enumerate(counts):
        runs[cell] = run
        filled += count
        if filled >= size:
            run += 1
            filled = 0.0
    return np.minimum(runs, max(run - 1, 0))


def _of_a_number(name: str, histogram: Histogram, n_patients: float, high: float) -> Column:
    all_counts = denoised(histogram.counts, n_patients)
    counts, n_gaps = all_counts[:-1], all_counts[-1]
    runs = _runs_of_at_least(counts, _min_cell(counts, histogram.noise_sd))
    patients = np.bincount(runs, counts)

    borders = np.concatenate([histogram.edges[:1], histogram.edges, [high]])
    middles = borders[:-1] / 2 + borders[1:] / 2
    # Each run's median cell gives its centre, since the noise in a far cell would move a mean a long way.
    halfway = np.cumsum(patients) - patients / 2
    centres = middles[np.minimum(np.searchsorted(np.cumsum(counts), halfway), len(counts) - 1)]

    has_values = patients.sum() >= _LEFTOVER_IN_SDS * histogram.noise_sd
    if has_values and n_gaps >= max(_MIN_CELL_IN_SDS * histogram.noise_sd, _MIN_CELL):
        gap_cell = len(patients)
        patients = np.append(patients, n_gaps)
        centres = np.append(centres, np.nan)
    else:
        gap_cell = int(np.searchsorted(np.cumsum(patients), patients.sum() / 2))
        patients[gap_cell] += n_gaps
    cuts = Cuts(name, histogram.edges[np.diff(runs) > 0], np.empty(0, int), gap_cell)
    return Column(cuts, np.maximum(patients, 1), centres)


def _of_a_category(feature: Feature, noisy_counts: np.ndarray, noise_sd: float, n_patients: float) -> Column:
    """Give a cell to each level that stands out from the noise, and one to all the others."""
    counts = denoised(noisy_counts, n_patients)
    commonest = np.argsort(-counts, kind="stable")[: MAX_CELLS - 1]
    named = np.sort(commonest[counts[commonest] >= max(_MIN_LEVEL_IN_SDS * noise_sd, _MIN_CELL)])
    cell_of_slot = np.full(len(counts), len(named))
    cell_of_slot[named] = np.arange(len(named))
    patients = np.maximum(np.bincount(cell_of_slot, counts), 1)
    if len(patients) > len(named) and patients[-1] < _MIN_CELL_IN_SDS * noise_sd:
        patients[-1] = 1  # It may well be empty. Without curvature, its value stays near the average.
    gap_cell = cell_of_slot[-1] if feature.missing_level else patients.argmax()
    return Column(
        Cuts(feature.name, np.empty(0), cell_of_slot, int(gap_cell)), patients, np.full(len(patients), np.nan)
    )
