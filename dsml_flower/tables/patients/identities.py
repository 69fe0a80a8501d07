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

_MAX_CHANCE_OF_A_TIE = 1e-3  # The chance that any two rows have the same key, once the file has grown.
_EXPECTED_GROWTH = 3
_MIN_GROWN_ROWS = 300  # A smaller file is expected to grow to this size at least.


def identities_of(cells: CellHashes, keys: Sequence[str], patient_key: str | None, site_key: str | None) -> Identities:
    """Return the identities of the rows and their patients. Rows with the same key are numbered in the file's order."""
    row_hashes = _hashes_of(cells, keys)
    site_hashes = within_sites(row_hashes, cells, site_key)
    if count_distinct(site_hashes) < cells.n_rows:
        occurrence = pd.Series(site_hashes).groupby(site_hashes, sort=False).cumcount().to_numpy(np.uint64)
        row_hashes = np.where(occurrence == 0, row_hashes, combined(row_hashes, occurrence))
    if patient_key is None:
        return Identities(rows=row_hashes, patients=row_hashes)
    patient_hashes = np.where(cells[patient_key] == MISSING, row_hashes, cells[patient_key])
    return Identities(rows=row_hashes, patients=patient_hashes)


def tell_rows_apart(cells: CellHashes, keys: Sequence[str], site_key: str | None) -> bool:
    """Return whether no two rows of a site agree in all of these columns."""
    hashes = within_sites(_hashes_of(cells, keys), cells, site_key)
    return count_distinct(hashes) == cells.n_rows


def choose_key_columns(cells: CellHashes, identifier: str | None, site_key: str | None) -> list[str]:
    """Add columns to the key until two rows are unlikely to tie, even after the file has grown."""
    if identifier is not None and tell_rows_apart(cells, [identifier], site_key):
        return [identifier]
    keys: list[str] = []
    hashes = np.zeros(cells.n_rows, np.uint64)
    tied_pairs = _tied_pairs(hashes)
    expected_ties = max(tied_pairs, 1.0)
    growth_of_pairs = max(_EXPECTED_GROWTH, _MIN_GROWN_ROWS / cells.n_rows) ** 2
    for key in _candidates(cells, identifier, site_key):
        refined = combined(hashes, cells[key])
        if tied_pairs:
            still_tied = _tied_pairs(refined)
            if still_tied == tied_pairs and key != identifier:
                continue  # The column adds nothing, like the date of the export.
            tied_pairs = still_tied
            expected_ties = max(tied_pairs, 1.0)
        else:
            # No two rows are tied, but a later row may be. So a margin is added, as if the columns were independent.
            chance_of_agreeing = (2 * _tied_pairs(cells[key]) + cells.n_rows) / cells.n_rows**2
            if chance_of_agreeing == 1 and cells.n_rows > 1:
                continue
            expected_ties *= chance_of_agreeing
        keys.append(key)
        hashes = refined
        if expected_ties * growth_of_pairs < _MAX_CHANCE_OF_A_TIE:
            break
    return keys


def _candidates(cells: CellHashes, identifier: str | None, site_key: str | None) -> Iterator[str]:
    """Yield the possible key columns, best first. Columns with gaps come last, since gaps get filled in."""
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
    """Return one hash for each row, of its cells in these columns."""
    if not keys:
        return np.zeros(cells.n_rows, np.uint64)
    hashes = cells[keys[0]]
    for key in keys[1:]:
        hashes = combined(hashes, cells[key])
    return hashes


def _tied_pairs(hashes: np.ndarray) -> float:
    """Return the number of pairs of rows that have the same hash."""
    _, counts = np.unique(hashes, return_counts=True)
    return float(counts @ (counts - 1.0) / 2)
