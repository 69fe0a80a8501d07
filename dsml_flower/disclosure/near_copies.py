"""Two columns can mark nearly the same patients, as two that are missing together do. Their sums then differ by a few.

A *set* here is some neighbouring cells of one column. Two sets are *near copies* if a few patients are in just one of
them, or if that is so of one and the rows outside the other.
"""

import numpy as np

from dsml_flower.disclosure.rule import Rule
from dsml_flower.disclosure.small_counts import is_few

MAX_COMPARISONS = 250_000


class NoNearCopies(Rule):
    setting = "min-group-rows"
    promise = "No level or range of an additive model differs from another column's by fewer patients than this."

    def to_compare(self, columns: np.ndarray, sizes: np.ndarray, n_patients: float, min_cell: int) -> np.ndarray:
        """Return the sets whose sizes let them be near copies: two indices, and 1 for the rows outside the second.

        A very wide table has too many. Each set is then compared only with those nearest to it in size.
        """
        n_sets = len(sizes)
        sides = np.concatenate([sizes, n_patients - sizes])
        # Two sets differ by as many as the rows outside them do, so the larger sides need no comparing.
        order = np.argsort(sides, kind="stable")
        order = order[sides[order] < n_patients / 2 + min_cell]
        ordered = sides[order]
        n_alike = np.searchsorted(ordered, ordered + min_cell) - np.arange(1, len(order) + 1)
        most = int(n_alike.max(initial=0))
        while most > 1 and np.minimum(n_alike, most).sum() > MAX_COMPARISONS:
            most = most * 3 // 4
        n_alike = np.minimum(n_alike, most)
        places = np.repeat(np.arange(len(order)), n_alike)
        offsets = np.arange(len(places)) - np.repeat(np.cumsum(n_alike) - n_alike, n_alike) + 1
        first_is_outside, first = np.divmod(order[places], max(n_sets, 1))
        second_is_outside, second = np.divmod(order[places + offsets], max(n_sets, 1))
        compared = np.column_stack([first, second, first_is_outside != second_is_outside])
        return compared[columns[first] != columns[second]].astype(np.int32)

    def are_near(self, differing: np.ndarray, min_cell: int) -> np.ndarray:
        """Flag the comparisons in which a few patients differ."""
        return is_few(differing, min_cell)


NO_NEAR_COPIES = NoNearCopies()
