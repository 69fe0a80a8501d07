"""What sums and differences of some sets of rows can make, found from the sets' overlaps alone.

A set is a vector of zeros and ones, so the rows that two sets share are their inner product, and the matrix of all
overlaps is their Gram matrix. A set that is a few rows from a sum or difference of others is as near to their span.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

ROUNDING = 1e-4  # a squared distance below this is none
_MULTIPLES = (1, 2, 3, 4)  # A + B - C can be twice a set
_SEARCH_WIDTH = 64  # the choices that the search for whole coefficients keeps at each step
_MAX_TIMES_LEFT = 2  # the search covers differences in which each patient who is left counts up to so many times
_MANY_SETS = 256  # from here on, the time to factor their overlaps counts


class Combination(NamedTuple):
    """A sum of sets, each taken a whole number of times."""

    sets: np.ndarray
    times: np.ndarray

    def squared_length(self, overlaps: np.ndarray) -> float:
        """Return the combination's squared norm, which is no less than the number of rows that are left."""
        return float(self.times @ overlaps[np.ix_(self.sets, self.sets)] @ self.times)


class Span:
    """The linear span of some sets, which are known by their places in `overlaps`."""

    def __init__(self, overlaps: np.ndarray, sets: Sequence[int] = ()) -> None:
        self.overlaps = overlaps
        self.basis: list[int] = []
        self._factor = np.eye(len(overlaps), order="F")  # Cholesky's, of the basis, with room to grow
        self.extend(sets)

    def copy(self) -> "Span":
        other = Span(self.overlaps)
        other.basis = list(self.basis)
        other._factor[:] = self._factor
        return other

    def extend(self, sets: Sequence[int]) -> None:
        """Add these sets to the basis, passing over those that the span holds already."""
        if not len(sets):
            return
        # A block step of Cholesky's method: `across` is the new sets' projections, `beyond` their residuals' overlaps.
        across = self._solve(self._between(self.basis, sets))
        beyond = self._between(sets, sets)
        if self.basis:
            beyond -= across.T @ across
        if beyond.diagonal().max() <= ROUNDING:
            return
        factor, chosen = _cholesky(beyond)
        rank = len(chosen)
        old = slice(len(self.basis))
        new = slice(len(self.basis), len(self.basis) + rank)
        self._factor[new, old] = across[:, chosen].T
        self._factor[new, new] = factor[:rank, :rank]  # only the lower triangle is ever read
        self.basis += [sets[place] for place in chosen]

    def holds(self, combination: Combination) -> bool:
        """Return whether the combination lies in the span."""
        products = self._between(self.basis, combination.sets.tolist()) @ combination.times
        projection = self._solve(products)
        return bool(combination.squared_length(self.overlaps) - projection @ projection <= ROUNDING)

    def project(self, target: int) -> "Projection":
        """Return the projection of the set at `target`. Its coordinates are in an orthonormal basis of the span."""
        coordinates = self._solve(self.overlaps[self.basis, target])
        return Projection(self, target, coordinates, float(self.overlaps[target, target] - coordinates @ coordinates))

    def coefficients_of(self, coordinates: np.ndarray) -> np.ndarray:
        """Return how many times each set of the basis is taken to reach these orthonormal coordinates."""
        return self._solve(coordinates, transposed=True)

    def whole_coefficients_near(self, coordinates: np.ndarray, reach: float) -> np.ndarray:
        """Return lines of whole coefficients within a squared distance `reach` of the point, the nearest first.

        It is Babai's nearest-plane method, with the best few choices kept at each step.
        """
        remainders = coordinates[None, :].copy()
        chosen = np.zeros_like(remainders)
        costs = np.zeros(1)
        for step in reversed(range(len(self.basis))):
            height = self._factor[step, step]
            below = np.floor(remainders[:, step] / height)
            options = np.concatenate([below, below + 1])
            parents = np.tile(np.arange(len(costs)), 2)
            costs = costs[parents] + (remainders[parents, step] - options * height) ** 2
            best = np.argsort(costs, kind="stable")[:_SEARCH_WIDTH]
            best = best[costs[best] <= reach + ROUNDING]
            costs = costs[best]
            chosen = chosen[parents[best]]
            if not len(best):
                break
            chosen[:, step] = options[best]
            remainders = remainders[parents[best], :step] - np.outer(options[best], self._factor[step, :step])
        return chosen

    def _between(self, first: Sequence[int], second: Sequence[int]) -> np.ndarray:
        """Return the overlaps of the `first` sets with the `second`."""
        return self.overlaps.take(np.array(first, int), axis=0).take(np.array(second, int), axis=1)

    def _solve(self, values: np.ndarray, transposed: bool = False) -> np.ndarray:
        """Solve a triangular system with the Cholesky factor of the basis, or with its transpose."""
        from scipy.linalg import solve_triangular  # only now, since stock Flower starts a process for each message

        if not self.basis:
            return values
        padded = np.zeros((len(self._factor), *values.shape[1:]))
        padded[: len(values)] = values
        solved = solve_triangular(self._factor, padded, trans=int(transposed), lower=True, check_finite=False)
        return solved[: len(values)]


def _cholesky(overlaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Cholesky factor of a linearly independent choice of the sets, and their places."""
    from scipy.linalg import lapack

    if len(overlaps) >= _MANY_SETS:  # Remembered sets are mostly independent, and pivoting takes twice as long.
        factor, failure = lapack.dpotrf(overlaps.T, lower=True, clean=False)
        if not failure and factor.diagonal().min() ** 2 > ROUNDING:
            return factor, np.arange(len(overlaps))
    factor, pivots, rank, _ = lapack.dpstrf(overlaps.T, tol=ROUNDING, lower=True, overwrite_a=True)
    return factor, pivots[:rank] - 1  # LAPACK counts from 1.


def made_of(overlaps: np.ndarray, known: Sequence[int]) -> np.ndarray | None:
    """Return the whole coefficients that make each set of the `known` ones, or None if some set has none."""
    if not len(known):
        return None
    with_known = overlaps[known].astype(float)
    coefficients = np.rint(np.linalg.lstsq(with_known[:, known], with_known)[0].T).astype(np.int64)
    is_made = np.array_equal(coefficients @ overlaps[known], overlaps)
    return coefficients if is_made else None


class Projection(NamedTuple):
    """The least-squares projection of one set on a span."""

    span: Span
    target: int
    coordinates: np.ndarray
    squared_distance: float

    @property
    def is_exact(self) -> bool:
        return self.squared_distance <= ROUNDING

    def differences(self, most_rows: int) -> Iterator[Combination]:
        """Yield candidates for a small difference: a multiple of the set, less a whole combination of the basis.

        The cheap guesses come first: the rounded least-squares coefficients, and the one nearest set. Then comes a
        search that is thorough up to `most_rows` rows left, and last a wider one in which a row may count twice.
        """
        coefficients = self.span.coefficients_of(self.coordinates)
        for multiple in _MULTIPLES:
            yield self._less(np.rint(multiple * coefficients), multiple)
        if self.span.basis:  # a patient with many visits can pull the coefficients far from whole numbers
            overlaps = self.span.overlaps
            basis = self.span.basis
            rows_apart = overlaps.diagonal()[basis] - 2 * overlaps[basis, self.target]
            yield self._less(np.arange(len(basis)) == rows_apart.argmin())
        if self.squared_distance <= most_rows + ROUNDING:
            for whole in self.span.whole_coefficients_near(self.coordinates, most_rows - self.squared_distance):
                yield self._less(whole)
        if len(self.span.basis) >= _MANY_SETS:  # the wider search below would take too long
            return
        longest = most_rows * _MAX_TIMES_LEFT**2
        for multiple in _MULTIPLES:
            reach = longest - multiple**2 * self.squared_distance
            if reach > 0:
                for whole in self.span.whole_coefficients_near(multiple * self.coordinates, reach):
                    yield self._less(whole, multiple)

    def _less(self, coefficients: np.ndarray, multiple: int = 1) -> Combination:
        """Return `multiple` times the set, less this combination of the basis."""
        used = np.flatnonzero(coefficients)
        sets = np.append(np.array(self.span.basis, np.int64)[used], self.target)
        return Combination(sets, np.append(-coefficients[used].astype(np.int64), multiple))
