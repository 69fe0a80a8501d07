"""Searching a reply for the site's training rows, since a declaration can be wrong.

It finds encoded rows in the usual layouts, and a whole column, encoded or raw, in any. It finds no transformed row.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dsml_flower.disclosure.summaries import without_thin_columns
from dsml_flower.federation.declarations import kinds_of
from dsml_flower.federation.messages import Reply, Sums, numbers_disclosed
from dsml_flower.site.site import Rows
from dsml_flower.trainers.row_keys import found_among

_PROBES, _MOST_MISSES = 16, 4
_FEWEST_COARSE_ROWS = 10
_CACHED_CELLS = 2**15


def rows_in(reply: Reply, rows: Rows) -> np.ndarray:
    """For each training row, whether the reply holds it."""
    found, width = np.zeros(len(rows.y), bool), rows.design.width
    if not width:
        return found
    kinds, arrays = kinds_of(type(reply)), list(numbers_disclosed(reply))
    if rows.on_totals and isinstance(reply, Sums):
        # The line of a level that one patient has here is that row. The total, whose lines are counted, hides it.
        arrays = [(declared, array) for declared, array in arrays if declared.kind != "hessians"]
    if points := [array for one, array in arrays if one.kind in ("rows", "means") and array.shape[1:] == (width,)]:
        found = found_among(rows.X, np.vstack(points))
    for declared, array in () if "rows" in kinds and points else arrays:
        if array.dtype.kind != "f" or array.size < width or any(array is one for one in points):
            continue
        at, cells, probes = rows.keep("search", lambda: _varied_column(rows))
        if declared.kind != "means" and any(_holds(array, one) for one in probes[: 2 - (declared.kind == "counts")]):
            return ~np.zeros_like(found)
        cells = cells.astype(array.dtype, copy=False)
        for layout in _layouts(array, width) if width > 1 else ():
            alike = layout[cells[np.searchsorted(cells, layout[:, at]) % len(cells)] == layout[:, at]]
            # Where no column is varied, as in a factorial design, a sum can equal a row by chance, but not every time.
            always = len(alike) == len(layout) >= _FEWEST_COARSE_ROWS and alike.any(axis=1).all()
            if not (always or declared.kind == "rows"):
                alike = alike[np.any(alike % 1, axis=1) & bool(probes)]
            if len(alike):
                found |= found_among(rows.X.astype(array.dtype).astype(float), alike.astype(float))
    return found


def _varied_column(rows: Rows) -> tuple[int, np.ndarray, list[np.ndarray]]:
    """The encoded column that best tells rows apart, its distinct cells, and some of those as encoded and as read."""
    design, table = rows.design, without_thin_columns(rows.training, rows.least)
    first = design.encode(table.take(np.arange(min(table.rows, 200))))[0]
    at = int(np.count_nonzero(np.diff(np.sort(first, axis=0), axis=0), axis=0).argmax())
    place = int(np.searchsorted(np.cumsum(design.widths), at, "right"))
    term = design.model_terms[place]  # only this is encoded, since a regression never makes the whole matrix
    cells = np.unique(replace(design, terms=(term,)).encode(table)[0][:, at - sum(design.widths[:place])])
    if len(cells) < _PROBES:
        return at, cells, []
    raw = next(rows.design.paired_with(rows.table, [rows.design.feature(term[0].feature)]))[1].values[rows.kept]
    both = [one for one in (cells, np.unique(raw[~np.isnan(raw)])) if len(one) >= _PROBES]
    return at, cells, [one[np.linspace(0, len(one) - 1, _PROBES).astype(int)] for one in both]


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
