"""Searching a reply for the site's training rows, since a declaration can be wrong.

It finds encoded rows in the usual layouts, and a whole column, encoded or raw, in any. It finds no transformed row.
Counts and sums take round values by chance, so a column of round values is found only in the order of its rows.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.summaries import without_thin_columns
from dsml_flower.protocol.declarations import kinds_of
from dsml_flower.protocol.leverage_messages import Products
from dsml_flower.protocol.messages import Reply, Sums, numbers_disclosed
from dsml_flower.site.site import Rows
from dsml_flower.trainers.row_keys import found_among

_PROBES, _MOST_MISSES = 16, 4
_FEWEST_COARSE_ROWS = 10
_CACHED_CELLS = 2**15
_FINEST_ROUND_STEP = 2.0**-6  # halves and quarters are round too
_ROWS_IN_A_RUN = 64


class _Probe(NamedTuple):
    """What tells that an array holds a column."""

    values: np.ndarray  # some of its distinct ones
    run: np.ndarray | None  # its first cells, if its values are round


def rows_in(reply: Reply, rows: Rows) -> np.ndarray:
    """For each training row, whether the reply holds it."""
    found, width = np.zeros(len(rows.y), bool), rows.design.width
    if not width:
        return found
    kinds, arrays = kinds_of(type(reply)), list(numbers_disclosed(reply))
    if rows.on_totals and isinstance(reply, Sums):
        # The line of a level that one patient has here is that row. The total, whose lines are counted, hides it.
        if isinstance(reply, Products):
            return found
        arrays = [(declared, array) for declared, array in arrays if declared.kind != "hessians"]
    if points := [array for one, array in arrays if one.kind in ("rows", "means") and array.shape[1:] == (width,)]:
        found = found_among(rows.X, np.vstack(points))
    for declared, array in () if "rows" in kinds and points else arrays:
        if array.dtype.kind != "f" or array.size < width or any(array is one for one in points):
            continue
        at, cells, probes = rows.keep("search", lambda: _varied_column(rows))
        sought = probes[:1] if declared.kind == "counts" else probes
        if declared.kind != "means" and any(_holds_column(array, probe, len(found)) for probe in sought):
            return ~np.zeros_like(found)
        cells = cells.astype(array.dtype, copy=False)
        for layout in _layouts(array, width) if width > 1 else ():
            alike = layout[cells[np.searchsorted(cells, layout[:, at]) % len(cells)] == layout[:, at]]
            # Where no column is varied, as in a factorial design, a sum can equal a row by chance, but not every time.
            always = len(alike) == len(layout) >= _FEWEST_COARSE_ROWS and alike.any(axis=1).all()
            if not (always or declared.kind == "rows"):
                alike = alike[~_is_round(alike).all(axis=1) & bool(probes)]
            if len(alike):
                found |= found_among(rows.X.astype(array.dtype).astype(float), alike.astype(float))
    return found


def _varied_column(rows: Rows) -> tuple[int, np.ndarray, list[_Probe]]:
    """The encoded column that best tells rows apart, its distinct cells, and probes for it as encoded and as read."""
    design, table = rows.design, without_thin_columns(rows.training, rows.least)
    first = design.encode(table.take(np.arange(min(table.rows, 200))))[0]
    at = int(np.count_nonzero(np.diff(np.sort(first, axis=0), axis=0), axis=0).argmax())
    place = int(np.searchsorted(np.cumsum(design.widths), at, "right"))
    term = design.model_terms[place]  # only this is encoded, since a regression never makes the whole matrix
    encoded = replace(design, terms=(term,)).encode(table)[0][:, at - sum(design.widths[:place])]
    cells = np.unique(encoded)
    if len(cells) < _PROBES:
        return at, cells, []
    raw = next(rows.design.paired_with(rows.table, [rows.design.feature(term[0].feature)]))[1].values[rows.kept]
    return at, cells, [probe for probe in map(_probe_for, (encoded, raw)) if probe is not None]


def _is_round(values: np.ndarray) -> np.ndarray:
    return values % _FINEST_ROUND_STEP == 0


def _probe_for(column: np.ndarray) -> _Probe | None:
    distinct = np.unique(column[~np.isnan(column)])
    if len(distinct) < _PROBES:
        return None
    values = distinct[np.linspace(0, len(distinct) - 1, _PROBES).astype(int)]
    if np.count_nonzero(~_is_round(values)) >= 2 * _MOST_MISSES:
        return _Probe(values, None)
    # As many rows as show that many distinct values, so that the run is not one of zeros.
    first_places = np.sort(np.unique(column, return_index=True)[1])
    last = int(first_places[_PROBES - 1])
    return _Probe(values, column[: max(last + 1, _ROWS_IN_A_RUN)].copy())


def _holds_column(array: np.ndarray, probe: _Probe, n_rows: int) -> bool:
    if not _holds(array, probe.values):
        return False
    if probe.run is None:
        return True
    # Along any axis, or as every nth cell of rows that lie one after another.
    if array.ndim == 1 and array.size % n_rows == 0:  # the rows may lie one after another
        array = array.reshape(n_rows, -1)
    lines = [np.moveaxis(array, axis, -1).ravel() for axis in range(array.ndim)]
    return any(_holds_run(cells, probe.run.astype(array.dtype)) for cells in lines)


def _holds_run(cells: np.ndarray, run: np.ndarray) -> bool:
    """A gap in the `run` stands for any value."""
    starts = np.arange(len(cells) - len(run) + 1)
    for offset in np.flatnonzero(~np.isnan(run)):
        starts = starts[cells[starts + offset] == run[offset]]
    return bool(len(starts))


def _holds(array: np.ndarray, probes: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        probes, cells = probes.astype(array.dtype), array.ravel("K")

    def misses(some: np.ndarray) -> int:
        found = np.zeros(len(some), bool)
        for start in range(0, len(cells), _CACHED_CELLS):
            found |= (cells[start : start + _CACHED_CELLS] == some[:, None]).any(axis=1)
        return int(np.count_nonzero(~found))

    return misses(probes[: _MOST_MISSES + 1]) <= _MOST_MISSES and misses(probes) <= _MOST_MISSES


def _layouts(array: np.ndarray, width: int) -> Iterator[np.ndarray]:
    """Rows one after another or side by side, perhaps with an intercept or a label at either end."""
    if array.size % width == 0:
        yield array.reshape(-1, width)
    for matrix in (array, array.T) if array.ndim == 2 else ():
        yield from (
            matrix[:, start : start + width] for start in range(3) if start + width <= matrix.shape[1] <= width + 2
        )
