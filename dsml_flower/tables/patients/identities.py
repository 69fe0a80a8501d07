"""Knowing a file's rows again in another study, and after a new export.

A row is known by the cells of a few key columns: an identifier if the file has one, and otherwise as many columns from
the left as it takes to tell the rows apart. The other cells can then be corrected, and follow-up can be brought up to
date. The site keeps the names of those columns, so that it goes on using them when others are added or moved.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from dsml_flower.tables.patients.cell_hashes import MISSING, CellHashes, combined, count_distinct
from dsml_flower.tables.patients.identifiers import is_row_number, within_sites
from dsml_flower.tables.patients.settings import Identities

_CHANCE_OF_A_TIE = 1e-3  # that any two rows have the same key, once the file has grown
_GROWTH = 3
_SMALLEST_FILE = 300  # a smaller one is expected to grow to this size at least


def identities_of(cells: CellHashes, keys: Sequence[str], patient: str | None, site_key: str | None) -> Identities:
    """Rows with the same key are numbered in the file's order."""
    rows = _hashes_of(cells, keys)
    at_sites = within_sites(rows, cells, site_key)
    if count_distinct(at_sites) < cells.rows:
        number = pd.Series(at_sites).groupby(at_sites, sort=False).cumcount().to_numpy(np.uint64)
        rows = np.where(number == 0, rows, combined(rows, number))
    if patient is None:
        return Identities(rows, rows)
    return Identities(rows, np.where(cells[patient] == MISSING, rows, cells[patient]))


def tell_rows_apart(cells: CellHashes, keys: Sequence[str], site_key: str | None) -> bool:
    return count_distinct(within_sites(_hashes_of(cells, keys), cells, site_key)) == cells.rows


def choose_key_columns(cells: CellHashes, identifier: str | None, site_key: str | None) -> list[str]:
    if identifier is not None and tell_rows_apart(cells, [identifier], site_key):
        return [identifier]
    keys: list[str] = []
    hashes = np.zeros(cells.rows, np.uint64)
    pairs = _tied_pairs(hashes)
    growth = max(_GROWTH, _SMALLEST_FILE / cells.rows) ** 2
    expected_pairs = max(pairs, 1.0)
    for key in _candidates(cells, identifier, site_key):
        refined = combined(hashes, cells[key])
        if pairs:
            pairs_left = _tied_pairs(refined)
            if pairs_left == pairs and key != identifier:
                continue  # it says nothing new, as the date of the export does not
            pairs = pairs_left
            expected_pairs = max(pairs, 1.0)
        else:  # no two rows are tied now, but a later row may be, so a margin is reckoned as if by chance
            chance = (2 * _tied_pairs(cells[key]) + cells.rows) / cells.rows**2
            if chance == 1 and cells.rows > 1:
                continue
            expected_pairs *= chance
        keys.append(key)
        hashes = refined
        if expected_pairs * growth < _CHANCE_OF_A_TIE:
            break
    return keys


def _candidates(cells: CellHashes, identifier: str | None, site_key: str | None) -> Iterator[str]:
    """Columns with gaps come last, since gaps get filled in."""
    if identifier is not None:
        yield identifier
    with_gaps = []
    for key in cells:
        if key in (identifier, site_key) or is_row_number(cells, key):
            continue
        if np.any(cells[key] == MISSING):
            with_gaps.append(key)
        else:
            yield key
    yield from with_gaps


def _hashes_of(cells: CellHashes, keys: Sequence[str]) -> np.ndarray:
    hashes = cells[keys[0]] if keys else np.zeros(cells.rows, np.uint64)
    for key in keys[1:]:
        hashes = combined(hashes, cells[key])
    return hashes


def _tied_pairs(hashes: np.ndarray) -> float:
    rows = np.unique(hashes, return_counts=True)[1]
    return float(rows @ (rows - 1.0) / 2)
