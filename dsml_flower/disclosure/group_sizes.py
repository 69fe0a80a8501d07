"""What the totals of a linear mixed model may not be solved for.

At a relative variance v, a group of n rows weighs n / (1 + n v). So the totals of a few trips are linear equations for
the products of the groups' means, summed over the groups of each size. With random slopes, a group has a *pattern* in
place of a size: the products of its slopes' columns.

A *band* is a run of neighbouring sizes whose groups all weigh n / (1 + m v), for their mean size m. The totals then
give only the band's sum, and at v = 0 they are the plain sums, so that nothing follows by difference from those. It is
the likelihood of a model in which a group's effect has m / n of the variance. A band of one size changes nothing.

A band's sum is that of a regression of its groups' means, so their leverages in it must be low too. If one patient of
a size is the only woman, or the only one to have left early, that size is no cover for her.

A group is *small* if a few patients make all of it. Only small groups need a band.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal
from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.support.text import printable, quoted
from dsml_flower.tables.formula.grouping_terms import RandomTerm

_EXACT_SIZES = 128  # Each size up to this has a bin of its own.
_BINS_TO_DOUBLE = 8
SIZE_BINS = _EXACT_SIZES + 16 * _BINS_TO_DOUBLE
_TELLING_TRIPS = 5  # A fit's later trials are too near each other to tell more.
_SUMS_OF_TWO_VARIANCES = 6  # in one trip: the products, with their first and second derivatives
# Visits near their planned times make nearly one pattern for each size. Among more sizes, those this near hide it.
_FEW_SIZES_WITH_SLOPES = 12
_NEAR_IN_SIZE = 1.25


class Counts(NamedTuple):
    """A histogram of the groups by size or by pattern, at one site or over all."""

    groups: np.ndarray
    small_groups: np.ndarray
    patients: np.ndarray
    rows: np.ndarray  # by their frequency weights

    def n_occupied(self) -> int:
        """Return how many sizes or patterns there are."""
        return int(np.count_nonzero(np.rint(self.groups)))


class Band(NamedTuple):
    """The bins from `start` to before `stop`, with their totals."""

    start: int
    stop: int
    groups: int
    patients: int
    rows: int

    @classmethod
    def of(cls, counts: Counts, start: int, stop: int) -> "Band":
        totals = (round(float(values[start:stop].sum())) for values in (counts.groups, counts.patients, counts.rows))
        return cls(start, stop, *totals)

    @property
    def mean_size(self) -> float:
        return self.rows / self.groups

    def holds(self, bins: np.ndarray) -> np.ndarray:
        return (bins >= self.start) & (bins < self.stop)


def size_bins(sizes: np.ndarray) -> np.ndarray:
    """Return each size's bin. A size of 1 has the first."""
    beyond = np.ceil(_BINS_TO_DOUBLE * np.log2(np.maximum(sizes / _EXACT_SIZES, 1)))
    return np.clip(np.minimum(np.rint(sizes), _EXACT_SIZES) + beyond - 1, 0, SIZE_BINS - 1).astype(np.intp)


class Cover(NamedTuple):
    """Whether the small groups of a random term are hidden."""

    term: RandomTerm
    is_hidden: bool


class HiddenSizes(Limit[Cover]):
    setting = "min-group-rows"
    promise = "In a linear mixed model, the sums cannot be solved for fewer patients than this by their group's size."

    def applies(self, policy: Policy) -> bool:
        return policy.min_group_rows > 1

    def first_bands(self, counts: Counts, policy: Policy) -> list[Band]:
        """Return narrow bands of all the groups, in which each small group has enough others beside it."""
        occupied = np.flatnonzero(np.rint(counts.groups)).tolist()
        edges = [0, *occupied[1:], SIZE_BINS]
        bands = [Band.of(counts, start, stop) for start, stop in pairwise(edges)]
        while len(bands) > 1:
            thin = [band for band in self.with_small_groups(bands, counts) if not self.is_enough(band, policy)]
            if not thin:
                break
            bands = _joined_to_a_neighbour(bands, thin[0], counts)
        return bands

    def widened(self, bands: list[Band], exposed: Sequence[Band], counts: Counts, more_groups: int) -> list[Band]:
        """Return the bands once each of those `exposed` has taken in at least so many more groups."""
        for narrow in exposed:
            while len(bands) > 1:
                band = next(band for band in bands if band.start <= narrow.start < band.stop)
                if band.groups >= narrow.groups + more_groups:
                    break
                bands = _joined_to_a_neighbour(bands, band, counts)
        return bands

    def with_small_groups(self, bands: Sequence[Band], counts: Counts) -> list[Band]:
        return [band for band in bands if round(float(counts.small_groups[band.start : band.stop].sum()))]

    def is_enough(self, band: Band, policy: Policy) -> bool:
        """One large group is no cover, since the products of two groups' means can be solved for both."""
        return min(band.groups, band.patients) >= policy.min_group_rows

    def stands_out(self, scaled_means: np.ndarray, root: np.ndarray, policy: Policy) -> bool:
        """Return whether one of these groups has a high leverage among its band's, whose products have this root."""
        leverages = np.minimum(np.square(scaled_means @ root).sum(axis=1), 1)
        return bool((leverages > policy.max_leverage).any())

    def shows_in_its_site(self, own: Band, n_sites: int, n_bands: int, policy: Policy) -> bool:
        """Return whether a site's part of a band is thin, and its own random effect could tell that part apart."""
        is_solvable = n_sites * n_bands <= _TELLING_TRIPS * _SUMS_OF_TWO_VARIANCES
        return n_bands > 1 and is_solvable and bool(is_few(np.array(own.patients), policy.min_group_rows))

    def covers(self, bands: Sequence[Band], own: Counts, policy: Policy) -> bool:
        """Return whether the bands that a site is sent could be the total's, and hide each of its small groups."""
        is_covered = own.small_groups == 0
        for band in bands:
            part = Band.of(own, band.start, band.stop)
            if part.groups > band.groups or part.patients > band.patients or part.rows > band.rows:
                return False
            is_covered[band.start : band.stop] |= self.is_enough(band, policy)
        return all(lower.stop <= upper.start for lower, upper in pairwise(bands)) and bool(is_covered.all())

    def judge(self, evidence: Cover, policy: Policy) -> Refusal | None:
        if evidence.is_hidden:
            return None
        term = evidence.term
        if term.column is None:
            return self.refusal(
                policy,
                "a site with fewer patients than that stands apart from all the others in the means of the terms, so "
                "the sums of a linear mixed model would reveal its mean outcome. Use ⟦site_intercepts=True⟧ in place "
                "of the random term, or use fewer terms.",
            )
        return self.refusal(
            policy,
            f"a group of {quoted(term.name)} with fewer patients than that stands apart from all the others in the "
            "means of the terms, as the only patient to miss a visit does. The sums of a linear mixed model would "
            f"reveal its mean outcome. Use fewer terms, or ⟦group={printable(term.column)}⟧ in place of the random "
            "term.",
        )


class HiddenPatterns(Limit[Cover]):
    """No band can hide a pattern: the slopes' own columns would tell its groups from the rest of the band."""

    setting = "min-group-rows"
    promise = (
        "Under random slopes, a linear model's sums cannot be solved for fewer patients than this by their visits."
    )

    def can_be_told_apart(self, counts: Counts, n_effects: int) -> bool:
        """Return whether the patterns are no more than the sums that a fit sends of each product."""
        n_variances = math.comb(n_effects + 1, 2)
        return counts.n_occupied() <= _TELLING_TRIPS * math.comb(n_variances + 2, 2)

    def hides_sizes(self, by_size: Counts, policy: Policy) -> bool:
        """Return whether each small group has enough of its size, or of about that, however its times differ."""
        ratio = _NEAR_IN_SIZE if by_size.n_occupied() > _FEW_SIZES_WITH_SLOPES else 1.0
        for size in self.of_small_groups(by_size):
            lowest, highest = size_bins(size.mean_size * np.array([1 / ratio, ratio])).tolist()
            if not HIDDEN_SIZES.is_enough(Band.of(by_size, lowest, highest + 1), policy):
                return False
        return True

    def of_small_groups(self, counts: Counts) -> list[Band]:
        """Return each bin that has a small group."""
        return [Band.of(counts, place, place + 1) for place in np.flatnonzero(np.rint(counts.small_groups)).tolist()]

    def judge(self, evidence: Cover, policy: Policy) -> Refusal | None:
        if evidence.is_hidden:
            return None
        term = evidence.term
        return self.refusal(
            policy,
            f"under the random slopes of {quoted(term.name)}, the sums of a linear mixed model can be solved for the "
            "groups with each number or pattern of visits. Fewer patients than that have one of those, in all or in a "
            "held-back part, or one of them stands apart from the rest in the terms, and their means would be "
            f"revealed. Use (1 | {printable(term.name)}), which hides rare numbers of visits, or fewer terms "
            "and folds.",
        )


HIDDEN_SIZES = HiddenSizes()
HIDDEN_PATTERNS = HiddenPatterns()


def _joined_to_a_neighbour(bands: list[Band], band: Band, counts: Counts) -> list[Band]:
    """Join the band to the neighbour with which the weights change least, by Ward's criterion on the log sizes."""

    def change(first: int) -> float:
        lower, upper = bands[first : first + 2]
        return math.log(upper.mean_size / lower.mean_size) ** 2 / (1 / lower.groups + 1 / upper.groups)

    place = bands.index(band)
    first = min((first for first in (place - 1, place) if 0 <= first < len(bands) - 1), key=change)
    return [*bands[:first], Band.of(counts, bands[first].start, bands[first + 1].stop), *bands[first + 2 :]]
