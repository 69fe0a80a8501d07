"""The sums of a weighted Table 1. None is the weight of a few patients, and none is dominated by one.

A weight is as telling as a measurement, and a propensity weight follows from its patient's covariates. These rules come
after those of the unweighted table, and only withhold more. They count patients, whatever their weights.

A column has a *line* for each level, and a last one for its missing values. A *place* is a group of the table, all
rows, or the hidden groups together. A column's withheld lines make one *pool*, whose weight follows from the margins.
"""

import math
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.log_rank import linked
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal, Rule
from dsml_flower.disclosure.small_counts import is_few

_EXACT_PARTS = 2.0**20  # Without a rule, a histogram counts weight in so many parts of the mean weight.


class Crossed(NamedTuple):
    """The patients whom each pair of lines shares, among the lines of some columns."""

    patients: np.ndarray  # by place, line and line. A count need be right only up to min-group-rows
    columns: list[slice]  # where each column's lines lie
    has_repeats: bool  # A patient can be in several lines of a column.


class NoWeightOfAFew(Rule):
    setting = "min-group-rows"
    promise = "No weighted count of a table, nor a difference of two columns' counts, is the weight of fewer patients."

    def applies(self, policy: Policy) -> bool:
        return policy.min_group_rows > 1

    def pools(self, crossed: Crossed, hidden: list[np.ndarray], policy: Policy) -> list[np.ndarray]:
        """Return a mask of each column's pooled lines, which takes in those that are `hidden` in some cell.

        A column is pooled whole if its cells are an earlier column's but for a few patients.
        """
        pools: list[np.ndarray] = []
        for lines, is_hidden in zip(crossed.columns, hidden, strict=True):
            sizes = crossed.patients[:, lines, lines].diagonal(axis1=1, axis2=2)
            pool = _with_enough_patients(is_hidden, sizes, crossed.has_repeats, policy.min_group_rows)
            is_near = any(
                _are_near(crossed.patients[:, earlier, lines], earlier_pool, pool, crossed.has_repeats, policy)
                for earlier, earlier_pool in zip(crossed.columns, pools, strict=False)
            )
            pools.append(pool | is_near)
        return pools

    def have_few_gaps(self, patients_with_a_gap: np.ndarray, policy: Policy) -> np.ndarray:
        """Flag the groups in which the weight of those with a value, less the group's, would be that of a few."""
        return is_few(patients_with_a_gap, policy.min_group_rows)

    def unit_of_histograms(self, mean_weight: float, are_whole: bool, policy: Policy) -> float:
        """Return the weight to whose multiples a site rounds its running sums, since a bin can hold one patient."""
        if not self.applies(policy):
            return 1.0 if are_whole else mean_weight / _EXACT_PARTS
        are_small_counts = are_whole and mean_weight < policy.min_group_rows
        return 1.0 if are_small_counts else mean_weight

    def units_of_a_patient(self, weight: float, squares: float, unit: float) -> int:
        """Return how many units of a histogram to allow for each patient. The heavy ones count for most."""
        return math.ceil(round(squares / weight / unit, 9))


def _with_enough_patients(hidden: np.ndarray, sizes: np.ndarray, has_repeats: bool, min_cell: int) -> np.ndarray:
    """Add lines to the hidden ones until they hold enough patients, or none, in every place."""
    pool = hidden | is_few(sizes, min_cell).any(axis=0)
    while True:
        is_thin = is_few(_together(sizes[:, pool], 1, has_repeats), min_cell)
        if not is_thin.any():
            return pool
        would_help = ~pool & sizes[is_thin].any(axis=0)
        if not would_help.any():
            return np.ones(len(pool), bool)
        pool[would_help.argmax()] = True


def _together(patients: np.ndarray, axis: int, has_repeats: bool) -> np.ndarray:
    """Return the fewest patients that some cells can hold between them."""
    return patients.max(axis=axis, initial=0) if has_repeats else patients.sum(axis=axis)


def _are_near(shared: np.ndarray, first: np.ndarray, second: np.ndarray, has_repeats: bool, policy: Policy) -> bool:
    """Return whether some lines of one column, less some of another, leave a few patients in any place."""
    if first.all() or second.all():
        return False
    for axis, pool in ((1, first), (2, second)):
        pooled = _together(shared.compress(pool, axis), axis, has_repeats)
        shared = np.concatenate([shared.compress(~pool, axis), np.expand_dims(pooled, axis)], axis)
    return any(_has_a_thin_cut(table, has_repeats, policy.min_group_rows) for table in shared)


def _has_a_thin_cut(table: np.ndarray, has_repeats: bool, min_cell: int) -> bool:
    """Return whether a block of a two-way table shares only a few patients with the rest.

    Lines that share enough patients belong to one block. Its weight by one margin, less that by the other, is of the
    patients who lie in it by only one of the two.
    """
    if not is_few(table, min_cell).any():
        return False
    is_ample = table >= min_cell
    for in_first in np.unique(linked(is_ample @ is_ample.T), axis=0):
        in_second = is_ample[in_first].any(axis=0)
        crossing = table[in_first[:, None] != in_second]
        if is_few(_together(crossing, 0, has_repeats), min_cell):
            return True
    return False


class NoDominatedWeightedSum(Limit[np.ndarray]):
    """The evidence flags the groups that a table compares, and then all rows, if their mean weight is withheld.

    A weighted sum less a multiple of the unweighted one is a sum over the patients whose weights stand apart.
    So a group is weighted only if its weights meet the rules on any column's mean (`table_numbers.py`).
    """

    setting = "max-leverage"
    promise = "No weighted figure is given that one patient dominates, alone or when set against the unweighted one."

    def applies(self, policy: Policy) -> bool:
        return policy.max_leverage < 1

    def judge(self, evidence: np.ndarray, policy: Policy) -> Refusal | None:
        groups = evidence[:-1]
        if not evidence[-1] and not (len(groups) and groups.all()):
            return None
        return self.refusal(
            policy,
            "the weights of one patient or a few stand apart from all others in their group, or the weights differ "
            "only between sites. Beside the unweighted figures, the weighted ones would then give those patients' "
            "values. Trim the weights or, with ⟦propensity⟧, use ⟦estimand=ato⟧.",
        )

    def dominates(self, shares: np.ndarray, policy: Policy) -> bool:
        """Return whether any patient's share of a sum is too large."""
        return self.applies(policy) and bool(shares.max(initial=0) > policy.max_leverage)


NO_WEIGHT_OF_A_FEW = NoWeightOfAFew()
NO_DOMINATED_WEIGHTED_SUM = NoDominatedWeightedSum()
