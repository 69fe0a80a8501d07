"""The sums of a weighted Table 1 over one site's rows, and the largest share that any of its patients has in them.

A column has a *line* for each level, and a last one for its gaps. Its withheld lines make one *pool*. The *places* are
the groups, then all rows, and then the hidden groups together. A *number* is a column that is described by a mean.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from dsml_flower.analyses.describe.grouped_rows import GroupedRows
from dsml_flower.analyses.describe.layout import GAP, OVERALL, described, numbers_of
from dsml_flower.analyses.describe.weighted.messages import OfCells, OfWeightedCells
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.weighted_cells import NO_DOMINATED_WEIGHTED_SUM, NO_WEIGHT_OF_A_FEW, Crossed

_CANCELLATION = 1e-13  # a variance below this share of the mean square is rounding error


class TableSums(NamedTuple):
    """The last axis is the places."""

    sizes: np.ndarray  # the weights, and the squares of each patient's
    cells: np.ndarray  # the weight of each column's lines, and then of its pool
    # For each number: some rows, their weights and squared weights, and its weighted standardised values and squares.
    moments: np.ndarray


class Dominated(NamedTuple):
    """Flags for the figures in which one patient has too large a share, in any place."""

    in_columns: np.ndarray
    in_means: np.ndarray


def slices_of(lengths: Sequence[int]) -> list[slice]:
    """Return where parts of these lengths lie, one after another."""
    ends = np.cumsum(lengths, dtype=int).tolist()
    return [slice(end - length, end) for end, length in zip(ends, lengths, strict=True)]


def means_and_squares(weight: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted means, and the weighted sums of squares about them. Both are 0 without any weight."""
    means = np.divide(sums, weight, out=np.zeros(np.shape(weight)), where=weight > 0)
    about_the_mean = squares - sums * means
    return means, np.where(about_the_mean > _CANCELLATION * squares, about_the_mean, 0)


def _places(grouped: GroupedRows, request: OfCells) -> list[np.ndarray]:
    return grouped.members_and_rest(_hidden_groups(grouped, request))


def _hidden_groups(grouped: GroupedRows, request: OfCells) -> np.ndarray:
    return np.isin(np.arange(len(grouped.members)), request.hidden_groups) | withheld_by_own_rules(grouped)


def withheld_by_own_rules(grouped: GroupedRows) -> np.ndarray:
    """Flag the groups in which the site's own rules withhold the mean weight, and so every weighted figure."""
    return grouped.withheld_numbers(grouped.schema.design.feature(grouped.schema.options.weights or ""))


def crossed(grouped: GroupedRows, request: OfCells) -> Crossed:
    """Count the patients whom each pair of the columns' lines shares."""
    features = described(grouped.schema)
    n_lines = request.n_lines(grouped.schema)
    columns = slices_of(n_lines)
    lines = [grouped.line_indices(features[column]).astype(np.int32) for column in request.columns]
    places = _places(grouped, request)
    patients = np.zeros((len(places), sum(n_lines), sum(n_lines)))
    for place, members in enumerate(places):
        if len(members) == 0:
            continue
        is_member = np.zeros(grouped.table.n_rows, bool)
        is_member[members] = True
        for first, second in combinations_with_replacement(range(len(lines)), 2):
            pairs = np.where(is_member, lines[first] * n_lines[second] + lines[second], -1)
            shared = grouped.table.patients_by(pairs, n_lines[first] * n_lines[second])
            patients[place, columns[first], columns[second]] = shared.reshape(n_lines[first], n_lines[second])
    return Crossed(patients, columns, grouped.has_repeats)


class WeightedRows:
    """A site's rows with their weights, divided as a request says, and as the site's own rules ask."""

    def __init__(self, grouped: GroupedRows, weights: np.ndarray, request: OfWeightedCells) -> None:
        self._grouped = grouped
        self._weights = weights / request.unit
        self._request = request
        self._places = _places(grouped, request)
        self._n_lines = request.n_lines(grouped.schema)
        self._numbers = numbers_of(grouped.schema)
        self.cells_of_columns = slices_of([n_lines + 1 for n_lines in self._n_lines])

    def sums(self) -> TableSums:
        n_places = len(self._places)
        sizes = np.zeros((2, n_places))
        for place, members in enumerate(self._places):
            by_patient = self._by_patient(self._weights[members], members)
            sizes[:, place] = by_patient.sum(), by_patient @ by_patient

        cells = np.zeros((sum(self._n_lines) + len(self._n_lines), n_places))
        for column, lines in enumerate(self.cells_of_columns):
            line_indices = self._line_indices(column)
            for place, members in enumerate(self._places):
                cells[lines, place] = np.bincount(line_indices[members], self._weights[members], len(cells[lines]))

        moments = np.zeros((5, len(self._numbers), n_places))
        for number in range(len(self._numbers)):
            for place, (members, values) in enumerate(self._values(number)):
                weights = self._weights[members]
                moments[:, number, place] = (
                    len(members),
                    weights.sum(),
                    weights @ weights,
                    weights @ values,
                    weights @ values**2,
                )
        return TableSums(sizes, cells, moments)

    def dominated(self, cells: np.ndarray, moments: np.ndarray, policy: Policy) -> Dominated:
        """Judge each patient's share in these sums, which are over this site's rows or over all sites'."""
        flags = Dominated(*(np.zeros(size, bool) for size in (len(self._n_lines), len(self._numbers))))
        for column, lines in enumerate(self.cells_of_columns):
            line_indices = self._line_indices(column)
            for place, members in enumerate(self._places):
                shares = _shares(self._weights[members], cells[lines, place][line_indices[members]])
                by_patient = self._by_patient(shares, members, line_indices[members])
                flags.in_columns[column] |= NO_DOMINATED_WEIGHTED_SUM.dominates(by_patient, policy)

        n_rows, weight, squared_weights, sums, squares = moments
        means, squares = means_and_squares(weight, sums, squares)
        mean_weights, scatter = means_and_squares(n_rows, weight, squared_weights)
        for number in range(len(self._numbers)):
            for place, (members, values) in enumerate(self._values(number)):
                weights = self._weights[members]
                # These are the leverages in a weighted model of a constant and the column.
                leverages = _shares(weights, weight[number, place])
                leverages += _shares(weights * (values - means[number, place]) ** 2, squares[number, place])
                # Gaps can leave one patient whose weight is unlike those of all the others with a value.
                apart = _shares((weights - mean_weights[number, place]) ** 2, scatter[number, place])
                largest = np.maximum(self._by_patient(leverages, members), self._by_patient(apart, members))
                flags.in_means[number] |= NO_DOMINATED_WEIGHTED_SUM.dominates(largest, policy)
        return flags

    def columns_with_a_few(self) -> np.ndarray:
        """Flag the columns of which the site's own rules would pool more lines than the request does."""
        asked = [
            np.isin(np.arange(n_lines), pool) for n_lines, pool in zip(self._n_lines, self._request.pools, strict=True)
        ]
        needed = NO_WEIGHT_OF_A_FEW.pools(crossed(self._grouped, self._request), asked, self._grouped.policy)
        return np.array([np.any(own != pool) for own, pool in zip(needed, asked, strict=True)], bool)

    def _line_indices(self, column: int) -> np.ndarray:
        """Return each row's line, or the place after the last line for one that is pooled."""
        lines = self._grouped.line_indices(described(self._grouped.schema)[self._request.columns[column]])
        return np.where(np.isin(lines, self._request.pools[column]), self._n_lines[column], lines)

    def _values(self, number: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each place's rows with a value, and their standardised values. A few gaps stay among them, as 0."""
        grouped = self._grouped
        feature = self._numbers[number]
        values = (grouped.values(feature) - feature.mean) / feature.scale
        is_counted = ~np.isnan(values)
        has_few_gaps = self._request.few_gaps[number] > 0
        has_few_gaps |= NO_WEIGHT_OF_A_FEW.have_few_gaps(grouped.cells(feature).patients[GAP], grouped.policy)
        for group in np.flatnonzero(has_few_gaps):
            is_counted[grouped.members[group]] = True

        hidden = (self._request.hidden_means[number] > 0) | grouped.withheld_numbers(feature)
        hidden |= _hidden_groups(grouped, self._request)
        *places, rest = grouped.members_and_rest(hidden)
        for members in (*places, rest[:0] if hidden[OVERALL] else rest):
            counted = members[is_counted[members]]
            yield counted, np.nan_to_num(values[counted])

    def _by_patient(self, parts: np.ndarray, members: np.ndarray, lines: np.ndarray | None = None) -> np.ndarray:
        """Add up the parts of each patient's rows, or of their rows in each line."""
        patients = self._grouped.table.patient_numbers
        if patients is None:
            return parts
        codes = patients[members].astype(np.int64)
        if lines is not None:
            codes = codes * (lines.max(initial=0) + 1) + lines
        return np.bincount(np.unique(codes, return_inverse=True)[1], parts)


def _shares(parts: np.ndarray, totals: np.ndarray | float) -> np.ndarray:
    """Return the parts' shares of their totals. A total of 0 is one that was withheld, and nobody has a share in it."""
    return np.divide(parts, totals, out=np.zeros(len(parts)), where=np.asarray(totals) > 0)
