"""Counting the patients in a sum or difference of sets, from a few numbers that are kept of each set.

The number of rows will not do, since twelve rows may be one patient's visits. So each row has a secret number r, and
each patient a secret number x. Checksum j of a set is the sum of r * x**j over its rows, modulo a prime. Checksums can
be added over sites, and those of a difference of sets are the difference of theirs. The rank of their Hankel matrix is
the number of patients who are left in it, as in Prony's method; it errs about once in 100,000, and then too low.

A Hankel matrix has checksum i + j in row i and column j. So 2n - 1 checksums make one of size n, which can count up to
n - 1 patients.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

PRIME = 2_097_143  # below 2^21
WEIGHT_BITS = 16  # of a row's weight, where the checksums are of a column's hashed values and not of a set
MAX_PATIENTS = 16  # that checksums are made to count. A policy that asks for more has rows counted beyond these
_BLOCK_ROWS = 2**15  # so that a block's sum stays below 2^53, and is exact


class RowSecrets(NamedTuple):
    """For each row, a salted digest of the row and one of its patient, as uint64. They give its r and its x."""

    rows: np.ndarray
    patients: np.ndarray


def checksums_needed(min_patients: int) -> int:
    """Return how many checksums it takes to tell whether a set has fewer than `min_patients`."""
    return 2 * min(min_patients, MAX_PATIENTS) - 1


def checksums_of(weights_in: Callable[[slice], np.ndarray], secrets: RowSecrets, length: int) -> np.ndarray:
    """Return `length` checksums for each line of weights, which `weights_in` gives for a block of rows at a time.

    A set's weights are 0 or 1.
    """
    total = np.zeros((len(weights_in(slice(0, 0))), length), np.int64)
    for start in range(0, len(secrets.rows), _BLOCK_ROWS):
        block = slice(start, min(start + _BLOCK_ROWS, len(secrets.rows)))
        term = _not_zero(secrets.rows[block])
        patient = _not_zero(secrets.patients[block])
        terms = np.empty((length, len(term)))
        for power in range(length):
            terms[power] = term
            term = term * patient
            term -= term // PRIME * PRIME  # NumPy divides several times faster than it takes a remainder
        total += (weights_in(block).astype(float) @ terms.T).astype(np.int64)
        total %= PRIME
    return total


def _not_zero(digests: np.ndarray) -> np.ndarray:
    """Map digests to 1 to PRIME - 1. A secret of 0 would drop its row from the checksums."""
    return digests % np.uint64(PRIME - 1) + np.uint64(1)


def patients_counted(checksums: np.ndarray) -> int | None:
    """Return the number of patients behind these checksums, or None if there are more than they can count."""
    size = (len(checksums) + 1) // 2
    values = [int(value) % PRIME for value in checksums]
    rank = _rank([values[start : start + size] for start in range(size)])
    return rank if rank < size else None


def few_apart(checksums: np.ndarray, others: np.ndarray, min_patients: int) -> list[int]:
    """Return the lines of `others` that differ from these checksums by 1 to `min_patients` - 1 patients."""
    differences = (others - checksums) % PRIME
    doubtful = np.flatnonzero(_may_be_singular(differences)).tolist()
    return [line for line in doubtful if 0 < (patients_counted(differences[line]) or 0) < min_patients]


def _may_be_singular(lines: np.ndarray) -> np.ndarray:
    """Return whether each line's Hankel matrix may be singular.

    Elimination without exchanging rows meets a zero pivot in any that is, and can be done for all at once.
    """
    size = (lines.shape[1] + 1) // 2
    matrices = lines[:, np.add.outer(np.arange(size), np.arange(size))]
    met_zero = np.zeros(len(lines), bool)
    for _ in range(size):
        pivots = matrices[:, :1, :1]
        met_zero |= pivots[:, 0, 0] == 0
        matrices = (matrices[:, 1:, 1:] * pivots - matrices[:, 1:, :1] * matrices[:, :1, 1:]) % PRIME
    return met_zero


def _rank(lines: list[list[int]]) -> int:
    """Return a matrix's rank, by Gaussian elimination modulo the prime."""
    rank = 0
    while lines:
        pivot_line = lines.pop()
        column = next((column for column, value in enumerate(pivot_line) if value), None)
        if column is not None:
            rank += 1
            lines = [_eliminated(line, pivot_line, column) for line in lines]
    return rank


def _eliminated(line: list[int], pivot_line: list[int], column: int) -> list[int]:
    """Return a multiple of the line less a multiple of the pivot's, such that this column becomes 0."""
    pivot = pivot_line[column]
    factor = line[column]
    return [(value * pivot - above * factor) % PRIME for value, above in zip(line, pivot_line, strict=True)]
