"""Scores and sums over rows that are held as *codes*: for each term, one byte with the row's cell.

A small job is done by NumPy, which takes less time than loading the compiled loops. Both add in the order of the rows
and of the terms, and threads share out whole sums. So neither the size of a job nor the threads change any digit.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.support.cores import parallel_map

N_CODES = 256
_AT_ONCE = 4  # The terms that a compiled loop takes.
_WORTH_COMPILING = 2_000_000  # Additions.
_BLOCK_ROWS = 65_536  # Their scores stay in the cache through all terms.


class Bands(NamedTuple):
    """Each row's band of one column."""

    codes: np.ndarray
    n_bands: int


def scores_of(
    codes: Sequence[np.ndarray], values: Sequence[np.ndarray], intercepts: np.ndarray, n_rows: int
) -> np.ndarray:
    """Return the scores, shaped (functions, rows). Each term's `values` are shaped (cells, functions)."""
    scores = np.repeat(intercepts.astype(float)[:, None], n_rows, axis=1)
    if not is_worth_compiling(scores.size * len(codes)):
        for term_codes, term_values in zip(codes, values, strict=True):
            scores += term_values.T.take(term_codes, axis=1)
        return scores
    from dsml_flower.trainers.cell_loops import add_values

    fours = _in_fours(codes)
    by_term = np.zeros((len(intercepts), len(fours) * _AT_ONCE, N_CODES))
    for term, term_values in enumerate(values):
        by_term[:, term, : len(term_values)] = term_values.T
    tables = by_term.reshape(len(intercepts), len(fours), _AT_ONCE, N_CODES)

    def add_to_block(start: int) -> None:
        block = slice(start, start + _BLOCK_ROWS)
        for position, four in enumerate(fours):
            block_codes = tuple(term_codes[block] for term_codes in four)
            for function, function_scores in enumerate(scores):
                add_values(block_codes, tables[function, position], function_scores[block])

    parallel_map(add_to_block, range(0, n_rows, _BLOCK_ROWS))
    return scores


def sums_by_cell(
    codes: Sequence[np.ndarray], slopes: np.ndarray, curvatures: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sum the rows' slopes and curvatures, both (functions, rows). Each result is shaped (terms, 256, functions)."""
    n_functions = len(slopes)
    if not is_worth_compiling(slopes.size * len(codes)):
        shape = len(codes), N_CODES, n_functions
        gradient = np.reshape([_counted(term_codes, slopes, N_CODES) for term_codes in codes], shape)
        curvature = np.reshape([_counted(term_codes, curvatures, N_CODES) for term_codes in codes], shape)
        return gradient, curvature
    from dsml_flower.trainers.cell_loops import add_by_cell

    slopes = _read_only(slopes)
    curvatures = _read_only(curvatures)

    def sum_four(four: Any) -> np.ndarray:
        sums = np.zeros((n_functions, _AT_ONCE, N_CODES, 2))
        for function in range(n_functions):
            add_by_cell(four, slopes[function], curvatures[function], sums[function])
        return sums.transpose(3, 1, 2, 0)

    gradient, curvature = np.concatenate(parallel_map(sum_four, _in_fours(codes)), axis=1)[:, : len(codes)]
    return gradient, curvature


def sums_by_crossing(first: Bands, seconds: Sequence[Bands], slopes: np.ndarray, is_large: bool) -> list[np.ndarray]:
    """Cross one column with each of some others, and sum the slopes: (first's bands, second's bands, functions)."""
    width = max(second.n_bands for second in seconds)
    n_crossings = first.n_bands * width
    n_functions = len(slopes)
    if is_large:
        from dsml_flower.trainers.cell_loops import add_by_crossing

        first_codes = _read_only(first.codes)
        slopes = _read_only(slopes)
        sums: list[np.ndarray] = []
        for four in _in_fours([second.codes for second in seconds]):
            of_four = np.zeros((n_functions, _AT_ONCE, n_crossings))
            for function in range(n_functions):
                add_by_crossing(first_codes, np.uint64(width), four, slopes[function], of_four[function])
            sums.extend(of_four.transpose(1, 2, 0))
    else:
        starts = first.codes.astype(np.intp) * width
        sums = [_counted(starts + second.codes, slopes, n_crossings) for second in seconds]
    shape = first.n_bands, width, n_functions
    return [flat.reshape(shape)[:, : second.n_bands] for flat, second in zip(sums, seconds, strict=False)]


def is_worth_compiling(n_additions: int) -> bool:
    return n_additions >= _WORTH_COMPILING


def _counted(codes: np.ndarray, by_row: np.ndarray, n_cells: int) -> np.ndarray:
    """Return the sums by cell, shaped (cells, functions)."""
    cells = codes.astype(np.intp, copy=False)
    return np.column_stack([np.bincount(cells, numbers, n_cells) for numbers in by_row])


def _in_fours(codes: Sequence[np.ndarray]) -> list[Any]:
    """Group the terms for the compiled loops. The last term is repeated to fill the last group."""
    padded = [_read_only(term_codes) for term_codes in codes]
    padded += padded[-1:] * (-len(padded) % _AT_ONCE)
    return [tuple(padded[start : start + _AT_ONCE]) for start in range(0, len(padded), _AT_ONCE)]


def _read_only(array: np.ndarray) -> np.ndarray:
    """Return a contiguous view that cannot be written. numba would compile again for any other kind of array."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
