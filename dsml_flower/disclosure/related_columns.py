"""The means of columns of which one follows from the others, as a change does from a first and a last value.

In each row that has them all, the values cancel. So the columns' sums, put together in the same way, leave the values
of those who have only some of them.
"""

from collections.abc import Callable, Sequence

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Rule
from dsml_flower.disclosure.small_counts import is_few

_UNEXPLAINED = 1e-3  # of a column's variance; a derived column is often rounded
_NOISE = 1e-8  # of a column's variance, from 32-bit storage
_NEEDED = 4  # a column is needed if without it the residual sum of squares grows by so many times itself
_SPARE_ROWS = 5  # beyond the number of coefficients, so that no relation holds by chance
_MOST_ROWS = 300
_MOST_INPUTS = 50

Relation = tuple[int, ...]  # the places of its columns, in order


class NoFewByRelatedColumns(Rule):
    setting = "min-group-rows"
    promise = "Where one column follows from others, their means do not give the values of a few who lack one of them."

    def applies(self, policy: Policy) -> bool:
        return policy.min_group_rows > 1

    def inputs(self, values: np.ndarray) -> np.ndarray:
        """`values` are a site's rows by columns, with NaN for a gap. Line j marks the columns that j follows from."""
        present = ~np.isnan(values)
        inputs = np.zeros((values.shape[1], values.shape[1]), bool)
        for column in range(values.shape[1]):
            rows, candidates = _alike_in_gaps(present, column)
            needed = _needed_for(values[rows, column], values[np.ix_(rows, candidates)])
            inputs[column, candidates[needed]] = True
        return inputs

    def relations(self, columns: Sequence[int], sites_with_input: np.ndarray) -> list[Relation]:
        """From the sum of the sites' `inputs`. Where these differ for a column, each pair stands for a relation."""
        relations = set()
        for column, sites in zip(columns, sites_with_input, strict=True):
            inputs = [columns[place] for place in np.flatnonzero(sites).tolist()]
            if len(set(sites[sites > 0])) == 1:
                relations.add(tuple(sorted([column, *inputs])))
            else:
                relations.update(tuple(sorted([column, other])) for other in inputs)
        return sorted(relations)

    def are_few_left(self, patients_with_a_part: np.ndarray, policy: Policy) -> np.ndarray:
        """For each relation, from its patients in each group who have some of its columns and not all."""
        return np.asarray(is_few(patients_with_a_part, policy.min_group_rows).any(axis=-1))

    def withheld(
        self, columns: Sequence[int], has_mean: np.ndarray, find_telling: Callable[[list[int]], list[Relation]]
    ) -> list[int]:
        """The last measurement of each relation that leaves a few patients. The others are then searched again.

        It is withheld in every group and overall, since the overall mean less some groups' would give the rest.
        """
        withheld: list[int] = []
        while True:
            shown = [column for column in columns if column not in withheld]
            further: list[int] = []
            for relation in find_telling(shown) if len(shown) > 1 else ():
                measurements = [column for column in relation if has_mean[column]]
                if measurements and set(relation).isdisjoint(further):
                    further.append(measurements[-1])
            if not further:
                return withheld
            withheld += further


NO_FEW_BY_RELATED_COLUMNS = NoFewByRelatedColumns()


def _alike_in_gaps(present: np.ndarray, column: int) -> tuple[np.ndarray, np.ndarray]:
    """Some rows, and the other columns that all of them have: first those with the most similar gaps, or the nearest.

    A wide table may have no complete row, but columns that leave only a few patients have nearly the same gaps.
    """
    differences = np.count_nonzero(present != present[:, [column]], axis=0)
    distances = np.abs(np.arange(present.shape[1]) - column)
    rows = np.flatnonzero(present[:, column])
    candidates: list[int] = []
    for other in np.lexsort((distances, differences))[1:].tolist():
        shared = rows[present[rows, other]]
        if len(shared) >= len(candidates) + 2 + _SPARE_ROWS and 2 * len(shared) >= min(len(rows), _MOST_ROWS):
            rows = shared
            candidates.append(other)
        if len(candidates) == _MOST_INPUTS:
            break
    return rows[:: max(len(rows) // _MOST_ROWS, 1)], np.array(candidates, int)


def _needed_for(target: np.ndarray, candidates: np.ndarray) -> list[int]:
    """The places of the earliest candidates of which the target is a linear function. Empty if it is none."""
    if candidates.size == 0 or len(target) - np.unique(target, return_counts=True)[1].max() < _SPARE_ROWS:
        return []  # columns that are nearly constant agree by chance
    columns = np.column_stack([candidates, target])
    columns -= columns.mean(axis=0)
    columns /= np.maximum(np.linalg.norm(columns, axis=0), np.finfo(float).tiny)
    correlations = columns.T @ columns

    # Gaussian elimination leaves on the diagonal each column's share of variance that those taken do not explain.
    left, taken = correlations.copy(), []
    for place in range(candidates.shape[1]):
        if left[place, place] > _UNEXPLAINED and left[-1, -1] > _NOISE:
            left -= np.outer(left[place], left[place]) / left[place, place]
            taken.append(place)
    if left[-1, -1] > _UNEXPLAINED:
        return []
    inverse = np.linalg.inv(correlations[np.ix_(taken, taken)])
    losses = (inverse @ correlations[taken, -1]) ** 2 / np.diag(inverse)
    return [place for place, loss in zip(taken, losses, strict=True) if loss > max(_NEEDED * left[-1, -1], _NOISE)]
