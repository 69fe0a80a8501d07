"""A site's rows as the terms of a grid see them, and the sums over each term's cells."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.additive.grid import MAX_CELLS, Grid, Pair
from dsml_flower.support.cores import parallel_map
from dsml_flower.trainers.cell_sums import Bands, is_worth_compiling, scores_of, sums_by_cell, sums_by_crossing


class Candidate(NamedTuple):
    """A pair that is no term yet."""

    pair: Pair  # As this site uses it, which may leave its last cells empty.
    n_cells: int


class CodedRows(NamedTuple):
    grid: Grid
    codes: list[np.ndarray]  # For each term, each row's cell.
    n_rows: int

    def scores(self, values: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        """Return the rows' scores, shaped (functions, rows)."""
        return scores_of(self.codes, self.grid.by_term(values), intercepts, self.n_rows)

    def by_cell(self, slopes: np.ndarray, curvatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the sums of the rows' slopes and of their curvatures, each shaped (cells, functions)."""
        gradient, curvature = sums_by_cell(self.codes, slopes, curvatures)
        is_cell = np.arange(gradient.shape[1]) < np.diff(self.grid.starts)[:, None]
        return gradient[is_cell], curvature[is_cell]

    def by_cell_of(self, candidates: Sequence[Candidate], slopes: np.ndarray) -> np.ndarray:
        """Sum the slopes over the cells of pairs that are not terms. They are too many to keep a code for each."""
        bands: dict[tuple[int, bytes], Bands] = {}

        def banded(column: int, band_of_cell: np.ndarray) -> tuple[int, bytes]:
            """Find the rows' bands, once for all the pairs that share them, and return their key."""
            table = band_of_cell.astype(np.uint8)
            key = column, table.tobytes()
            if key not in bands:
                bands[key] = Bands(looked_up(table, self.codes[column]), int(table.max()) + 1)
            return key

        seconds = [bands[banded(pair.second, pair.second_bands)] for pair, _ in candidates]
        positions_by_first: dict[tuple[int, bytes], list[int]] = {}
        for position, (pair, _) in enumerate(candidates):
            positions_by_first.setdefault(banded(pair.first, pair.first_bands), []).append(position)
        is_large = is_worth_compiling(slopes.size * len(candidates))

        def sum_beside(first: tuple[int, bytes]) -> list[np.ndarray]:
            its_seconds = [seconds[position] for position in positions_by_first[first]]
            return sums_by_crossing(bands[first], its_seconds, slopes, is_large)

        sums = [np.empty((0, len(slopes)))] * (len(candidates) + 1)
        for positions, tables in zip(
            positions_by_first.values(), parallel_map(sum_beside, positions_by_first), strict=True
        ):
            for position, by_crossing in zip(positions, tables, strict=True):
                sums[position] = _merged(candidates[position], by_crossing)
        return np.concatenate(sums)


def codes_of_pair(pair: Pair, column_codes: np.ndarray) -> np.ndarray:
    """Return each row's cell of the pair."""
    by_cells = np.zeros((len(pair.first_bands), MAX_CELLS), np.uint8)
    by_cells[:, : len(pair.second_bands)] = pair.cells[np.ix_(pair.first_bands, pair.second_bands)]
    both = column_codes[pair.first].astype(np.uint16) * MAX_CELLS + column_codes[pair.second]
    return by_cells.take(both)


def looked_up(table: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return `table[codes]` of bytes. NumPy would first widen each code to eight bytes."""
    return np.frombuffer(codes.tobytes().translate(table.tobytes().ljust(MAX_CELLS, b"\0")), np.uint8)


def _merged(candidate: Candidate, by_crossing: np.ndarray) -> np.ndarray:
    """Add the crossings' sums up by the pair's cell."""
    by_cell = np.zeros((candidate.n_cells, by_crossing.shape[2]))
    np.add.at(by_cell, candidate.pair.cells[: by_crossing.shape[0], : by_crossing.shape[1]], by_crossing)
    return by_cell
