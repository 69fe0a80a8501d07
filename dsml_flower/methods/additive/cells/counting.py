"""Counting a site's patients, with the compiled loops."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from dsml_flower.disclosure.rule import StudyRows
from dsml_flower.methods.additive.grid import MAX_BANDS, Pair
from dsml_flower.protocol.messages import Header
from dsml_flower.tables.feature import Feature

Value = TypeVar("Value")

_WHOLE_PATIENT = 2**20  # Shares are whole numbers of such parts, so that they add up exactly in any order.
_GUIDED_SCALES = 4  # on each side of the mean
_MAX_SLOTS = 2**15  # of a guide
_SLOTS_FOR_AN_EDGE = 32


class SiteRows(StudyRows, Protocol):
    """A site's `Rows`, which only a handler's own file may import."""

    @property
    def site(self) -> Any: ...

    @property
    def header(self) -> Header: ...

    @property
    def on_totals(self) -> bool: ...

    def remember(self, key: Hashable, compute: Callable[[], Value]) -> Value: ...


class Shares(NamedTuple):
    """What each row counts for, in units of which a patient has `whole`. If `by_row` is empty, each counts for 1."""

    by_row: np.ndarray
    whole: int

    def take(self, row_indices: np.ndarray) -> "Shares":
        return self._replace(by_row=self.by_row[row_indices]) if len(self.by_row) else self

    def by_cell(self, cells: np.ndarray, n_cells: int) -> np.ndarray:
        """Return the patients in each cell, given each row's."""
        return np.bincount(cells, self.by_row if len(self.by_row) else None, n_cells) / self.whole


def shares_of(rows: SiteRows) -> Shares:
    """Return the share of each of the table's rows in its patient. Without a policy, each row is a patient."""

    def share_out() -> Shares:
        table, schema = rows.table, rows.schema
        has_policy = rows.site.policy.min_group_rows > 1
        is_counted = schema.outcome.usable(schema.encode_outcome(table))
        if has_policy:  # A row that adds to no sum hides nobody.
            is_counted = is_counted & schema.contributing(table)
        if not has_policy or table.patient_numbers is None:
            return Shares(np.empty(0, np.int64) if is_counted.all() else is_counted.astype(np.int64), 1)
        n_rows = np.bincount(table.patient_numbers, is_counted)[table.patient_numbers]
        shares = np.ceil(_WHOLE_PATIENT / np.maximum(n_rows, 1)).astype(np.int64)
        return Shares(np.where(is_counted, shares, 0), _WHOLE_PATIENT)

    return rows.remember("shares of patients", share_out)


def _frozen(array: np.ndarray, dtype: type) -> np.ndarray:
    """Return a read-only view. The loops would otherwise be compiled again for each mix of writeable arguments."""
    view: np.ndarray = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def _search_for(edges: np.ndarray, feature: Feature) -> tuple[np.ndarray, np.ndarray, float, float]:
    """Return the edges with their guide, as the loops take them."""
    from dsml_flower.trainers.bin_loops import fill_guide

    edges = _frozen(edges, np.float64)
    n_slots = min(_SLOTS_FOR_AN_EDGE * (len(edges) + 1), _MAX_SLOTS)
    low = feature.mean - _GUIDED_SCALES * feature.scale
    density = n_slots / (2 * _GUIDED_SCALES * feature.scale)
    if not (np.isfinite(low) and 0 < density < np.inf):
        low, density = 0.0, 1.0
    guide = np.zeros(n_slots + 1, np.int32)
    fill_guide(edges, guide, low, density)
    return edges, guide, low, density


def count_values(values: np.ndarray, shares: Shares, edges: np.ndarray, feature: Feature) -> tuple[np.ndarray, float]:
    """Return the patients in each bin and then the gaps, and those whose value is no edge."""
    from dsml_flower.trainers.bin_loops import count_bins

    counts = np.zeros(len(edges) + 2, np.int64)
    by_row = _frozen(shares.by_row, np.int64)
    between_edges = count_bins(_frozen(values, np.float64), by_row, *_search_for(edges, feature), counts)
    return counts / shares.whole, between_edges / shares.whole


def code_values(values: np.ndarray, edges: np.ndarray, gap_code: int, feature: Feature, codes: np.ndarray) -> None:
    """Overwrite `codes` with each value's bin."""
    from dsml_flower.trainers.bin_loops import code_bins

    code_bins(_frozen(values, np.float64), *_search_for(edges, feature), gap_code, codes)


def count_differing(
    codes: np.ndarray, shares: Shares, sets: np.ndarray, compared: np.ndarray, enough: int
) -> np.ndarray:
    """Return the patients, up to `enough`, who are in just one of each two sets."""
    from dsml_flower.trainers.bin_loops import count_differences

    counts = np.zeros(len(compared), np.int64)
    if len(compared):
        lines = (_frozen(codes, np.uint8), _frozen(sets, np.int32), _frozen(compared, np.int32))
        count_differences(*lines, _frozen(shares.by_row, np.int64), enough * shares.whole, counts)
    return counts / shares.whole


def count_crossings(
    codes: np.ndarray, shares: Shares, pairs: Sequence[Pair], row_sets: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Return each pair's patients by crossing and set of rows."""
    lines: dict[tuple[int, bytes], int] = {}
    banded: list[np.ndarray] = []

    def line_of(column: int, bands: np.ndarray) -> int:
        key = (column, bands.tobytes())
        if key not in lines:
            lines[key] = len(banded)
            banded.append(np.take(bands.astype(np.uint8), codes[column]))
        return lines[key]

    places = [(line_of(pair.first, pair.first_bands), line_of(pair.second, pair.second_bands)) for pair in pairs]
    counts = np.empty((len(pairs), MAX_BANDS, MAX_BANDS, len(row_sets)))
    for index, row_indices in enumerate(row_sets):
        is_all = len(row_indices) == codes.shape[1]
        chosen = banded if is_all else [line[row_indices] for line in banded]
        counts[..., index] = _cross(chosen, shares.take(row_indices), places)
    return [
        by_crossing[: pair.cells.shape[0], : pair.cells.shape[1]].reshape(-1, len(row_sets))
        for pair, by_crossing in zip(pairs, counts, strict=True)
    ]


def _cross(banded: Sequence[np.ndarray], shares: Shares, places: Sequence[tuple[int, int]]) -> np.ndarray:
    """Count the crossings of each two lines. Two neighbouring lines share a byte, so one pass serves two pairs."""
    from dsml_flower.trainers.bin_loops import count_triples

    by_pass: dict[tuple[int, int], list[int]] = {}
    for index, (first, second) in enumerate(places):
        by_pass.setdefault((first - first % 2, second), []).append(index)
    by_row = _frozen(shares.by_row, np.int64)
    counts = np.empty((len(places), MAX_BANDS, MAX_BANDS))
    packed_from, packed = -1, np.empty(0, np.uint8)
    for (even, second), indices in sorted(by_pass.items()):
        if even != packed_from:
            packed_from, packed = even, banded[even] * np.uint8(MAX_BANDS) + banded[min(even + 1, len(banded) - 1)]
        triples = np.zeros((MAX_BANDS,) * 3, np.int64)
        count_triples(packed, banded[second], by_row, triples.ravel())
        for index in indices:
            counts[index] = triples.sum(axis=1 if places[index][0] == even else 0)
    return counts / shares.whole
