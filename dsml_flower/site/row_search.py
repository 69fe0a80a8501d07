"""Searching a reply for the site's training rows, since a declaration can be wrong.

It finds encoded rows in the usual layouts, and a whole column, encoded or raw, in any. It finds no transformed row.

To be fast it looks at one *key column*, the one that best tells rows apart. Only the lines of an array that match in
that column are compared in full, and a few of its values (a *probe*) stand for the whole column.

A *round* value is a multiple of 1/64, such as 3 or 2.5. Counts and sums take those by chance, so a column of round
values is found only by a *run*: its first cells, in the order of their rows.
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
from dsml_flower.trainers.row_keys import is_row_of

_PROBES = 16  # the values of a column that are looked for
_MAX_MISSES = 4  # of those, in an array that still counts as holding it
_SAMPLE_ROWS = 200  # from which the key column is chosen
_FEWEST_COARSE_ROWS = 10  # lines that must all match, where the values are too coarse for one match to prove anything
_CACHED_CELLS = 2**15  # compared at a time, so that they stay in the processor's cache
_FINEST_ROUND_STEP = 2.0**-6  # halves and quarters are round too
_ROWS_IN_A_RUN = 64  # at least
_MAX_EXTRA_COLUMNS = 2  # beside a row: an intercept and a label


class _Probe(NamedTuple):
    """What tells that an array holds a column."""

    values: np.ndarray  # some of its distinct ones
    run: np.ndarray | None  # its first cells, if its values are round


class _KeyColumn(NamedTuple):
    """The column of the design matrix that best tells rows apart."""

    position: int
    distinct_values: np.ndarray  # sorted
    probes: list[_Probe]  # for it as encoded and as read; none if it has few values


def rows_in(reply: Reply, rows: Rows) -> np.ndarray:
    """Return, for each training row, whether the reply holds it."""
    n_rows = len(rows.y)
    width = rows.design.width
    is_held = np.zeros(n_rows, bool)
    if not width:
        return is_held
    arrays = _arrays_to_search(reply, rows)

    # Arrays that are declared as rows or as means are compared whole. A mean of one row is that row.
    points = [array for kind, array in arrays if kind in ("rows", "means") and array.shape[1:] == (width,)]
    if points:
        is_held = is_row_of(rows.X, np.vstack(points))
        if "rows" in kinds_of(type(reply)):
            return is_held

    # The other arrays are searched for the whole key column, and then for single rows.
    for kind, array in arrays:
        if array.dtype.kind != "f" or array.size < width or any(array is searched for searched in points):
            continue
        key_column = rows.keep("search", lambda: _key_column(rows))
        # Counts are searched only for the column as it is encoded, which is the first probe.
        probes = key_column.probes[:1] if kind == "counts" else key_column.probes
        if kind != "means" and any(_holds_column(array, probe, n_rows) for probe in probes):
            return np.ones(n_rows, bool)
        for candidates in _candidate_rows(array, kind, key_column, width):
            X = rows.X.astype(array.dtype).astype(float)  # rounded as the array is
            is_held |= is_row_of(X, candidates.astype(float))
    return is_held


def _arrays_to_search(reply: Reply, rows: Rows) -> list[tuple[str, np.ndarray]]:
    """Return the reply's arrays, each with the kind that it declares."""
    arrays: list[tuple[str, np.ndarray]] = [(declared.kind, array) for declared, array in numbers_disclosed(reply)]
    if not (rows.on_totals and isinstance(reply, Sums)):
        return arrays
    # In X'X or a Hessian, the line for a level that only one patient has here is that patient's row. But this reply is
    # seen only in a masked total, in which the patients with each level have been counted and found enough.
    if isinstance(reply, Products):
        return []
    hessians = {id(array) for kind, array in arrays if kind == "hessians"}  # One can declare other kinds too.
    return [(kind, array) for kind, array in arrays if id(array) not in hessians]


def _candidate_rows(array: np.ndarray, kind: str, key_column: _KeyColumn, width: int) -> Iterator[np.ndarray]:
    """Yield, for each layout of the array, the lines that may be training rows, going by their key column."""
    if width == 1:
        return
    distinct = key_column.distinct_values.astype(array.dtype, copy=False)
    for layout in _layouts(array, width):
        keys = layout[:, key_column.position]
        nearest = distinct[np.searchsorted(distinct, keys) % len(distinct)]
        candidates = layout[nearest == keys]
        # Where no column is varied, as in a factorial design, a sum can equal a row by chance, but not every time.
        every_line_matches = len(candidates) == len(layout) >= _FEWEST_COARSE_ROWS and candidates.any(axis=1).all()
        if not every_line_matches and kind != "rows":
            if not key_column.probes:
                continue
            candidates = candidates[~_is_round(candidates).all(axis=1)]
        if len(candidates):
            yield candidates


def _key_column(rows: Rows) -> _KeyColumn:
    """Choose the encoded column with the most distinct values in the first rows."""
    design = rows.design
    table = without_thin_columns(rows.training, rows.min_cell)
    sample = design.encode(table.take(np.arange(min(table.n_rows, _SAMPLE_ROWS))))[0]
    steps = np.diff(np.sort(sample, axis=0), axis=0)
    position = int(np.count_nonzero(steps, axis=0).argmax())

    # Only its term is encoded, since a regression never makes the whole matrix.
    term_index = int(np.searchsorted(np.cumsum(design.widths), position, "right"))
    term = design.model_terms[term_index]
    place_in_term = position - sum(design.widths[:term_index])
    feature, column = next(design.paired_with(table, [design.feature(term[0].feature)]))
    if len(term) == 1 and feature.levels is not None:  # A category may have thousands of columns.
        encoded = (design.slots_of(feature, column) == place_in_term).astype(float)
    else:
        encoded = replace(design, terms=(term,)).encode(table)[0][:, place_in_term]
    distinct = np.unique(encoded)
    if len(distinct) < _PROBES:
        return _KeyColumn(position, distinct, [])

    _, column = next(design.paired_with(rows.table, [feature]))
    probes = [_probe_for(encoded), _probe_for(column.values[rows.training_indices])]
    return _KeyColumn(position, distinct, [probe for probe in probes if probe is not None])


def _is_round(values: np.ndarray) -> np.ndarray:
    return values % _FINEST_ROUND_STEP == 0


def _probe_for(column: np.ndarray) -> _Probe | None:
    """Return a probe for the column, or None if it has too few distinct values to be recognised."""
    distinct = np.unique(column[~np.isnan(column)])
    if len(distinct) < _PROBES:
        return None
    values = distinct[np.linspace(0, len(distinct) - 1, _PROBES).astype(int)]
    if np.count_nonzero(~_is_round(values)) >= 2 * _MAX_MISSES:  # Despite misses, some unround ones must match.
        return _Probe(values, None)
    # As many rows as show that many distinct values, so that the run is not one of zeros.
    first_places = np.sort(np.unique(column, return_index=True)[1])
    last = int(first_places[_PROBES - 1])
    return _Probe(values, column[: max(last + 1, _ROWS_IN_A_RUN)].copy())


def _holds_column(array: np.ndarray, probe: _Probe, n_rows: int) -> bool:
    """Whether the array holds the probe's values and, if the probe has a run, that too."""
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
    """Whether `run` occurs in `cells`, in order. A missing value in the run stands for any value."""
    starts = np.arange(len(cells) - len(run) + 1)
    for offset in np.flatnonzero(~np.isnan(run)):
        starts = starts[cells[starts + offset] == run[offset]]
    return bool(len(starts))


def _holds(array: np.ndarray, probes: np.ndarray) -> bool:
    """Whether the array holds all but a few of the probe's values."""
    with np.errstate(over="ignore"):
        probes = probes.astype(array.dtype)
    cells = array.ravel("K")

    def misses(values: np.ndarray) -> int:
        is_present = np.zeros(len(values), bool)
        for start in range(0, len(cells), _CACHED_CELLS):
            is_present |= (cells[start : start + _CACHED_CELLS] == values[:, None]).any(axis=1)
        return int(np.count_nonzero(~is_present))

    # The first few probes settle nearly every array, at a third of the cost.
    return misses(probes[: _MAX_MISSES + 1]) <= _MAX_MISSES and misses(probes) <= _MAX_MISSES


def _layouts(array: np.ndarray, width: int) -> Iterator[np.ndarray]:
    """Yield the ways to read the array as rows of this width.

    They may lie one after another or side by side, perhaps with an intercept or a label at either end.
    """
    if array.size % width == 0:
        yield array.reshape(-1, width)
    if array.ndim != 2:
        return
    for matrix in (array, array.T):
        n_extra_columns = matrix.shape[1] - width
        if 0 <= n_extra_columns <= _MAX_EXTRA_COLUMNS:
            for start in range(n_extra_columns + 1):
                yield matrix[:, start : start + width]
