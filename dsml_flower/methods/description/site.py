"""A site's half of a description. Unless its rules are for the total, it withholds from its own part."""

from typing import NamedTuple

import numpy as np

from dsml_flower.methods.description.messages import (
    Bins,
    CellCounts,
    CountBins,
    CountCells,
    Moments,
    Series,
    SumMoments,
    described,
    groups_of,
    is_indicator,
    lines_of,
    numbers_of,
)
from dsml_flower.methods.description.small_cells import hidden_cells, hidden_groups, hidden_numbers
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.tables.design import Feature
from dsml_flower.tables.outcome import events_in


class _Cells(NamedTuple):
    counts: np.ndarray
    patients: np.ndarray


def _values(rows: Rows, feature: Feature) -> np.ndarray:
    return rows.design.cells_of(feature, next(rows.design.paired_with(rows.table, [feature]))[1])


def _lines(rows: Rows, feature: Feature) -> np.ndarray:
    values, last = _values(rows, feature), len(lines_of(feature, rows.schema)) - 1
    if is_indicator(feature, rows.schema):
        return np.where(np.isnan(values), last, values == 1)
    return np.isnan(values).astype(int) if feature.levels is None else np.where(values < 0, last, values)


def _members(rows: Rows) -> list[np.ndarray]:
    """Each group's rows, and then all."""

    def find() -> list[np.ndarray]:
        groups = _lines(rows, rows.design.feature(by)) if (by := rows.schema.options.by) else np.empty(0)
        return [
            *(np.flatnonzero(groups == at) for at in range(len(groups_of(rows.schema)))),
            np.arange(rows.table.rows),
        ]

    return rows.remember("groups", find)


def _cells(rows: Rows, lines: np.ndarray, width: int) -> _Cells:
    counts = np.column_stack([np.bincount(lines[own], minlength=width) for own in _members(rows)])
    if (patients := rows.table.patient_numbers) is None:
        return _Cells(counts, counts)
    pairs = (np.unique(patients[own].astype(np.int64) * width + lines[own]) for own in _members(rows))
    return _Cells(counts, np.column_stack([np.bincount(own % width, minlength=width) for own in pairs]))


def _behind(rows: Rows, feature: Feature) -> np.ndarray:
    """The patients with a value, and those off the commonest one and two: a mean and a variance would count them."""

    def count(values: np.ndarray, own: np.ndarray) -> list[int]:
        own = own[~np.isnan(values[own])]
        _, at, counts = np.unique(values[own], return_inverse=True, return_counts=True)
        places = np.argsort(np.argsort(-counts, kind="stable"))[at]
        return [rows.table.patients(own[places >= commonest]) for commonest in range(3)]

    return rows.remember(
        ("behind", feature.name), lambda: np.array([count(_values(rows, feature), own) for own in _members(rows)]).T
    )


def _small_groups(rows: Rows) -> np.ndarray:
    return hidden_groups(np.array([rows.table.patients(own) for own in _members(rows)]), rows.least)


def _hidden(rows: Rows, feature: Feature) -> np.ndarray:
    if rows.least == 1:
        return np.zeros(len(_members(rows)), bool)
    return hidden_numbers(_behind(rows, feature), rows.least, _small_groups(rows))


@handles(CountCells)
def count_cells(request: CountCells, rows: Rows) -> CellCounts:
    cells, small, least = [_cells(rows, np.zeros(rows.table.rows, int), 1)], _small_groups(rows), rows.least
    for feature in described(rows.schema):
        cells.append(_cells(rows, _lines(rows, feature), len(lines_of(feature, rows.schema))))
    hidden = np.vstack([small, *(hidden_cells(one.patients, least, small) for one in cells[1:])])
    counts, patients = (np.where(hidden, 0.0, np.vstack(parts)) for parts in zip(*cells, strict=True))
    apart = np.reshape(
        [_behind(rows, one)[1:] for one in numbers_of(rows.schema)], request.shapes(rows.schema)["apart"]
    )
    apart = apart if least == 1 else least * (apart >= least)
    return CellCounts(
        rows=rows.table.rows,
        counts=counts,
        patients=patients,
        apart=1.0 * apart,
        withheld=1.0 * hidden,
        own_rules=np.array([least > 1], float),
    )


@handles(SumMoments)
def sum_moments(request: SumMoments, rows: Rows) -> Moments:
    sums, withheld = (np.zeros(shape) for shape in request.shapes(rows.schema).values())
    for at, feature in enumerate(numbers_of(rows.schema)):
        values, withheld[at] = (_values(rows, feature) - feature.mean) / feature.scale, _hidden(rows, feature)
        for group in np.flatnonzero((request.wanted[at] > 0) & (withheld[at] == 0)):
            own = values[_members(rows)[group]]
            own = own[~np.isnan(own)]
            sums[:, at, group] = len(own), own.sum(), own @ own
    return Moments(rows=rows.table.rows, sums=sums, withheld=withheld)


@handles(CountBins)
def count_bins(request: CountBins, rows: Rows) -> Bins:
    counts, withheld = [np.empty(0)], []
    for series, edges in zip(request.series, np.split(request.edges, np.cumsum(request.sizes)[:-1]), strict=True):
        values = _told(rows, series)
        withheld.append(values is None)
        ordered = np.empty(0) if values is None else values
        counts.append(np.diff(np.searchsorted(ordered, edges, "right"), prepend=0, append=len(ordered)))
    return Bins(rows=rows.table.rows, counts=np.concatenate(counts), withheld=np.array(withheld, float))


def _told(rows: Rows, series: Series) -> np.ndarray | None:
    """In order. Under the site's own rules, neighbouring values go together as their mean, so that no bin is small."""
    feature, group, options = (
        rows.design.feature(series.column),
        -1 if series.group is None else series.group,
        rows.schema.options,
    )
    values, own = _values(rows, feature), _members(rows)[group]
    own = own[~np.isnan(values[own])]
    if series.event is not None:
        own = own[events_in(rows.table.column(options.label or ""), options)[own] == series.event]
    ordered = np.sort(values[own])
    least = rows.least
    if series.event is not None and rows.table.patients() < rows.table.rows:
        least = rows.site.policy.min_group_rows  # a total of rows would not show how few patients make a step
    if least == 1 or not len(own):
        return ordered
    hidden = _small_groups(rows) if series.event is not None else _hidden(rows, feature)
    if hidden[group] or rows.table.patients(own) < least:
        return None
    size = least * (1 if rows.table.patient_numbers is None else np.bincount(rows.table.patient_numbers[own]).max())
    lumps = np.arange(len(own)) * max(len(own) // size, 1) // len(own)
    first = ordered[np.searchsorted(lumps, lumps)]  # measured from it, equal values stay exactly what they are
    return first + (np.bincount(lumps, ordered - first) / np.bincount(lumps))[lumps]
