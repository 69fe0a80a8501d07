"""The means of columns of which one follows from the others, as a change does from a first and a last value.

In each row that has them all, the values cancel. So the columns' sums, put together in the same way, leave the values
of those who have only some of them.

A column's *inputs* are the columns of which it is a linear function, and with them it forms a *relation*. Each site
searches its own rows for relations by regression. A *measurement* is a column whose mean is shown, and a gap is a
missing value.
"""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Rule
from dsml_flower.disclosure.small_counts import is_few

_UNEXPLAINED = 1e-3  # of a column's variance; a derived column is often rounded
_NOISE = 1e-8  # of a column's variance, from 32-bit storage
_NEEDED = 4  # a column is needed if without it the residual sum of squares grows by so many times itself
_SPARE_ROWS = 5  # beyond the number of coefficients, so that no relation holds by chance
_MAX_ROWS = 300  # about so many are sampled for one regression
_MAX_INPUTS = 50  # candidates in one regression

# For a site with too few rows to try all columns at once.
_TRIED = {1: 30, 2: 30, 3: 12}  # for each number of inputs, the columns among which they are sought
_EXACT_SPARE_ROWS = 2  # an exact relation holds by chance far less often than a rounded one
_FEWEST_VALUES = 5  # so that a site of a few patients answers as an empty one does
_EXACT_ROWS = 16  # the most on which an exact relation is tested

Relation = tuple[int, ...]  # the places of its columns, in order


class NoFewByRelatedColumns(Rule):
    setting = "min-group-rows"
    promise = "Where one column follows from others, their means do not give the values of a few who lack one of them."

    def applies(self, policy: Policy) -> bool:
        return policy.min_group_rows > 1

    def inputs(self, values: np.ndarray, is_category: np.ndarray) -> np.ndarray:
        """Return a square mask whose line j marks the columns that column j follows from.

        `values` are a site's rows by columns, with NaN for a gap. The numbers are first searched alone, since a
        category's levels may use up the rows.
        """
        inputs = np.zeros((values.shape[1], values.shape[1]), bool)
        numbers = np.flatnonzero(~is_category)
        searches = [(values[:, numbers], numbers)]
        if is_category.any():
            searches.append(_with_indicators(values, is_category))
        for search in (_inputs_among_all, _exact_inputs_among_a_few):
            for terms, columns in searches:
                present = ~np.isnan(terms)
                for term, column in enumerate(columns.tolist()):
                    if not is_category[column] and not inputs[column].any():
                        inputs[column, columns[search(terms, present, term)]] = True
        return inputs

    def relations(self, columns: Sequence[int], sites_with_input: np.ndarray, has_mean: np.ndarray) -> list[Relation]:
        """Return the relations that the sites have found. `sites_with_input` is the sum of their masks of `inputs`.

        If all of a column's inputs were found by equally many sites, it forms one relation with them. Otherwise the
        sites disagree, and it forms one with each input.

        A relation's measurements also count as one by themselves. Patients who have only its categories add just a few
        known amounts to the sums, which may not hide a measurement.
        """
        relations = set()
        for column, sites in zip(columns, sites_with_input, strict=True):
            inputs = [columns[place] for place in np.flatnonzero(sites).tolist()]
            if len(set(sites[sites > 0])) == 1:
                relations.add(tuple(sorted([column, *inputs])))
            else:
                relations.update(tuple(sorted([column, other])) for other in inputs)
        for relation in list(relations):
            measurements = tuple(column for column in relation if has_mean[column])
            if len(measurements) > 1:
                relations.add(measurements)
        return sorted(relations)

    def are_few_left(self, patients_with_a_part: np.ndarray, policy: Policy) -> np.ndarray:
        """Return, for each relation, whether in any group only a few patients have some of its columns and not all."""
        return np.asarray(is_few(patients_with_a_part, policy.min_group_rows).any(axis=-1))

    def withheld(
        self, columns: Sequence[int], has_mean: np.ndarray, find_disclosive: Callable[[list[int]], list[Relation]]
    ) -> list[int]:
        """Return the columns whose means are withheld: the last measurement of each relation that leaves a few.

        The others are then searched again. A mean is withheld in every group and overall, since the overall mean less
        some groups' would give the rest.
        """
        withheld: list[int] = []
        while True:
            shown = [column for column in columns if column not in withheld]
            if len(shown) <= 1:
                return withheld
            further: list[int] = []
            for relation in find_disclosive(shown):
                measurements = [column for column in relation if has_mean[column]]
                if measurements and set(relation).isdisjoint(further):
                    further.append(measurements[-1])
            if not further:
                return withheld
            withheld += further


NO_FEW_BY_RELATED_COLUMNS = NoFewByRelatedColumns()


def _with_indicators(values: np.ndarray, is_category: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values with an indicator for each level of a category, and the column that each came from."""
    blocks = []
    for column, cells in enumerate(values.T):
        block = cells[:, None]
        if is_category[column]:
            levels, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
            levels = levels[np.argsort(-counts, kind="stable")][:_MAX_INPUTS]
            if len(levels) <= 2:
                levels = levels[1:]  # the first one's column would say nothing more
            block = np.where(np.isnan(block), np.nan, block == levels)
        blocks.append(block)
    return np.hstack(blocks), np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])


def _inputs_among_all(values: np.ndarray, present: np.ndarray, column: int) -> np.ndarray:
    """Return the columns that this one follows from, by one regression on all those with similar gaps."""
    rows, candidates = _alike_in_gaps(present, column)
    return candidates[_needed_for(values[rows, column], values[np.ix_(rows, candidates)])]


def _exact_inputs_among_a_few(values: np.ndarray, present: np.ndarray, column: int) -> np.ndarray:
    """Return one, two or three columns that give this one exactly, where rows are too few to try all at once."""
    others = _likeliest_first(present, column)
    nothing = others[:0]
    complete_rows = np.count_nonzero(present[:, column] & present[:, others[:_MAX_INPUTS]].all(axis=1))
    rows_needed = min(len(others), _MAX_INPUTS) + 1 + _SPARE_ROWS
    # With so many rows, the search is left to the regression on all columns.
    if complete_rows >= rows_needed or np.count_nonzero(present[:, column]) > 2 * rows_needed:
        return nothing

    # Rows with the same value agree too easily to be evidence, so each value is taken once.
    rows = np.flatnonzero(present[:, column])
    rows = rows[np.sort(np.unique(values[rows, column], return_index=True)[1])][:_EXACT_ROWS]
    for size, tried in _TRIED.items():
        fewest_rows = max(size + 1 + _EXACT_SPARE_ROWS, _FEWEST_VALUES)
        if len(rows) < fewest_rows or len(others) < size:
            break
        sets = np.array([(*inputs, column) for inputs in combinations(others[:tried].tolist(), size)])
        is_exact = _is_last_exact(values[rows][:, sets], fewest_rows)
        if is_exact.any():
            return np.asarray(sets[is_exact.argmax(), :-1])
    return nothing


def _is_last_exact(values: np.ndarray, fewest_rows: int) -> np.ndarray:
    """Return whether each set's last column is a linear function of the rest. The axes are rows, sets and columns."""
    is_complete = ~np.isnan(values).any(axis=2, keepdims=True)
    n_rows = is_complete.sum(axis=0)
    means = np.where(is_complete, values, 0).sum(axis=0) / np.maximum(n_rows, 1)
    residuals = np.where(is_complete, values - means, 0)
    residuals /= np.maximum(np.linalg.norm(residuals, axis=0), np.finfo(float).tiny)

    # Gram-Schmidt takes from the later columns what each one explains.
    for place in range(values.shape[2] - 1):
        taken = residuals[..., [place]]
        squares = (taken**2).sum(axis=0)
        residuals -= taken * (taken * residuals).sum(axis=0) / np.where(squares > _NOISE, squares, np.inf)
    return np.asarray((n_rows[:, 0] >= fewest_rows) & ((residuals[..., -1] ** 2).sum(axis=0) < _NOISE))


def _likeliest_first(present: np.ndarray, column: int) -> np.ndarray:
    """Return the other columns, with those first whose gaps are most like this one's, and then the nearest."""
    differences = np.count_nonzero(present != present[:, [column]], axis=0)
    distances = np.abs(np.arange(present.shape[1]) - column)
    return np.lexsort((distances, differences))[1:]


def _alike_in_gaps(present: np.ndarray, column: int) -> tuple[np.ndarray, np.ndarray]:
    """Return some rows that have this column, and the other columns that all of them have.

    A wide table may have no complete row, but columns that leave only a few patients have nearly the same gaps.
    """
    rows = np.flatnonzero(present[:, column])
    candidates: list[int] = []
    for other in _likeliest_first(present, column).tolist():
        shared = rows[present[rows, other]]
        n_coefficients = len(candidates) + 2  # with this column and the intercept
        keeps_half_the_rows = 2 * len(shared) >= min(len(rows), _MAX_ROWS)
        if len(shared) >= n_coefficients + _SPARE_ROWS and keeps_half_the_rows:
            rows = shared
            candidates.append(other)
        if len(candidates) == _MAX_INPUTS:
            break
    return rows[:: max(len(rows) // _MAX_ROWS, 1)], np.array(candidates, int)


def _needed_for(target: np.ndarray, candidates: np.ndarray) -> list[int]:
    """Return the places of the earliest candidates of which the target is a linear function, or none."""
    if candidates.size == 0 or len(target) - np.unique(target, return_counts=True)[1].max() < _SPARE_ROWS:
        return []  # columns that are nearly constant agree by chance
    columns = np.column_stack([candidates, target])
    columns -= columns.mean(axis=0)
    columns /= np.maximum(np.linalg.norm(columns, axis=0), np.finfo(float).tiny)
    correlations = columns.T @ columns

    # Gaussian elimination leaves on the diagonal each column's share of variance that those taken do not explain.
    unexplained = correlations.copy()
    taken = []
    for place in range(candidates.shape[1]):
        if unexplained[place, place] > _UNEXPLAINED and unexplained[-1, -1] > _NOISE:
            unexplained -= np.outer(unexplained[place], unexplained[place]) / unexplained[place, place]
            taken.append(place)
    if unexplained[-1, -1] > _UNEXPLAINED:
        return []
    inverse = np.linalg.inv(correlations[np.ix_(taken, taken)])
    # Each loss is the rise in the residual sum of squares if that one candidate is dropped.
    losses = (inverse @ correlations[taken, -1]) ** 2 / np.diag(inverse)
    return [
        place for place, loss in zip(taken, losses, strict=True) if loss > max(_NEEDED * unexplained[-1, -1], _NOISE)
    ]
