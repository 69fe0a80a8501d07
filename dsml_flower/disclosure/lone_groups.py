"""What the totals of a binomial or Poisson mixed model may not be solved for.

A group adds to them a function of the trial that depends on its outcomes only through their sum. A small group that is
unlike all the others adds a function that theirs cannot mimic, and that sum then follows from a few trips' totals. No
weight could hide it, as a band does in a linear model, since the function changes with the predictors too.

`simulations/lone_groups.py` measures where that happens, and the limits here are from it. A group's *pattern* is here
its size and its sum of each column.
"""

from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.group_sizes import HIDDEN_SIZES, SIZE_BINS, Band, Counts, size_bins
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal
from dsml_flower.support.text import printable, quoted
from dsml_flower.tables.formula.grouping_terms import RandomTerm

_FEW_SIZES = 3
_FEW_PATTERNS = 20  # of two classes. A count has too many possible sums for each pattern.


class Likeness(NamedTuple):
    """The groups of one random term, at one site or over all."""

    term: RandomTerm
    by_size: Counts
    by_pattern: Counts | None  # of a column's groups, if the outcome is two classes


class NoLoneGroups(Limit[Likeness]):
    setting = "min-group-rows"
    promise = "In a binomial or Poisson mixed model, a group with fewer patients than this has others like it."

    def judge(self, evidence: Likeness, policy: Policy) -> Refusal | None:
        term = evidence.term
        if term.column is None:
            if not _lacks_neighbours(evidence.by_size, SIZE_BINS, policy):
                return None
            return self.refusal(
                policy,
                "a site has fewer usable patients than that, and too few others are about as small, so the sums of "
                "this mixed model would reveal its outcomes. Use ⟦site_intercepts=True⟧ in place of the random term, "
                "or go on without every site that is so small.",
            )
        lacks_neighbours = _lacks_neighbours(evidence.by_size, policy.min_group_rows - 1, policy)
        if not (lacks_neighbours or _is_told_from_few_kinds(evidence, policy)):
            return None
        return self.refusal(
            policy,
            f"a group of {quoted(term.name)} has fewer patients than that, and too few others are like it in their "
            "number of rows and their terms, so the sums of this mixed model would reveal its outcomes. Use "
            f"⟦group={printable(term.column)}⟧ in place of the random term, or merge small groups "
            "(⟦recode=COL:OLD=NEW⟧).",
        )


NO_LONE_GROUPS = NoLoneGroups()


def _small_bins(counts: Counts) -> list[int]:
    return np.flatnonzero(np.rint(counts.small_groups)).tolist()


def _lacks_neighbours(counts: Counts, n_bins: int, policy: Policy) -> bool:
    """Return whether a small group in the first bins has too few groups of about half to twice its size."""
    for place in _small_bins(counts):
        size = counts.rows[place] / counts.groups[place] if counts.groups[place] else 1  # An empty site counts as 1.
        lowest, highest = size_bins(np.array([size // 2, 2 * size + 1])).tolist()
        if place < n_bins and not HIDDEN_SIZES.is_enough(Band.of(counts, lowest, highest + 1), policy):
            return True
    return False


def _is_told_from_few_kinds(evidence: Likeness, policy: Policy) -> bool:
    """Return whether the groups are of so few kinds that the totals count each kind's outcomes, and one is rare."""
    _, by_size, by_pattern = evidence
    sizes = [Band.of(by_size, place, place + 1) for place in _small_bins(by_size)]
    has_rare_size = not all(HIDDEN_SIZES.is_enough(size, policy) for size in sizes)
    if by_pattern is not None and by_pattern.n_occupied() <= _FEW_PATTERNS:
        is_alone = (np.rint(by_pattern.patients) == 1).any()
        return has_rare_size or bool(is_alone)
    return has_rare_size and by_size.n_occupied() <= _FEW_SIZES
