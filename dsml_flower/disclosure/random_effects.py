"""What a model with random effects may not show.

Its totals hold the scatter of the groups' means, as the adjustment for site does of the sites', and of a few groups
that can be solved for each one's. They also hold the scatter within groups, in which a column is a sum over just the
patients who differ from the rest of their group.

A group is *small* if a few patients make all of it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.own_results import OWN_INTERCEPT, with_cover
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal, Rule, StudyRows
from dsml_flower.disclosure.sizes import Sizes
from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.disclosure.within_sites import HIDDEN_MEANS, sites_to_hide_among
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.design import Design
from dsml_flower.tables.formula.lines import patients_apart
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table

_FEWEST_WITHHELD = 3  # The effects add up to 0, and their squares to a sum that follows from their variance.


class Exposure(NamedTuple):
    """Of one site, or of any."""

    is_tiny: bool  # as `HiddenMeans` has it
    shows_few: bool  # A few patients or none make the site, one of its held-back parts, or one of its slopes.
    sites: int  # in the total
    schema: Schema


class HiddenSiteEffects(Limit[Exposure]):
    """`HiddenMeans`, for random effects of the sites. Those were asked for, so it stops the study."""

    setting = "min-rows"
    promise = (
        "The means of a few patients at a site cannot be worked out from a model with random effects of the sites."
    )

    def measure(self, rows: StudyRows, n_sites: int, policy: Policy) -> Exposure:
        """A held-back part's means follow from two fits, so each part counts."""
        table = rows.table
        shows_few = self.has_thin_part(rows, policy) or _has_thin_slope(table, rows.schema, policy)
        return Exposure(HIDDEN_MEANS.is_tiny(table.patients(), policy), shows_few, n_sites, rows.schema)

    def has_thin_part(self, rows: StudyRows, policy: Policy) -> bool:
        return bool(np.any(rows.table.patients_by(rows.parts, rows.split.part_count) < policy.min_group_rows))

    def judge(self, evidence: Exposure, policy: Policy) -> Refusal | None:
        needed = sites_to_hide_among(_with_named_levels_only(evidence.schema.design))
        is_among_few = evidence.sites < needed and (evidence.is_tiny or evidence.shows_few)
        is_told_by_size = evidence.shows_few and _tells_sites_apart(evidence.schema)
        if not (is_among_few or is_told_by_size):
            return None
        few = f"fewer than {policy.min_group_rows}"
        if evidence.sites < needed:
            cause = (
                f"a site has fewer usable patients than that, or {few} in a held-back part or behind a random slope. "
                f"Among fewer than {needed} sites, their random effects would reveal those patients' means."
            )
        else:
            cause = (
                f"a site has {few} usable patients in all, in a held-back part or behind a random slope. However many "
                "the sites are, a linear mixed model would reveal those patients' means, unless (1 | site) is its only "
                "random term."
            )
        return self.refusal(
            policy,
            f"{cause} Use ⟦site_intercepts=True⟧ in place of the random term, go on without every such site, or "
            "use fewer folds.",
        )


class GroupSizes(NamedTuple):
    """The groups of a column, at one site or over all."""

    column: str
    groups: int
    small_groups: int
    schema: Schema


class HiddenGroups(Limit[GroupSizes]):
    setting = "min-group-rows"
    promise = "A group with a random effect and fewer patients than this is one of many."

    def count_small(self, table: Table, groups: np.ndarray, policy: Policy) -> int:
        return int(self.are_small(table, groups, policy).sum())

    def are_small(self, table: Table, groups: np.ndarray, policy: Policy) -> np.ndarray:
        return is_few(table.patients_by(groups, int(groups.max(initial=-1)) + 1), policy.min_group_rows)

    def judge(self, evidence: GroupSizes, policy: Policy) -> Refusal | None:
        design = evidence.schema.design
        hide_among_others = evidence.groups >= sites_to_hide_among(design) and not _tells_groups_apart(evidence.schema)
        # Where the groups are patients, all are small. They hide each other as the rows of any Hessian do.
        hide_each_other = evidence.small_groups > max(2 * (design.width + 1), policy.min_group_rows)
        if not evidence.small_groups or hide_among_others or hide_each_other:
            return None
        return self.refusal(
            policy,
            f"a group of {quoted(evidence.column)} has fewer patients than that, and too few others hide it, so the "
            "random effects would reveal its means. Merge it with another (⟦recode=COL:OLD=NEW⟧), or use fewer terms.",
        )


class VariationWithin(NamedTuple):
    group: str
    terms: Sequence[str]  # the term of each column
    patients: np.ndarray  # for each column, those who differ in it from the rest of their group


class EnoughWithinGroups(Limit[VariationWithin]):
    setting = "min-group-rows"
    promise = "Under random effects, a term differs within groups for this many patients, or for none."

    def measure(self, values: np.ndarray, groups: np.ndarray, patients: np.ndarray | None, enough: int) -> int:
        """Count, up to `enough`, the patients who have a row off their group's commonest value."""
        one_of_each_group = np.empty(int(groups.max(initial=-1)) + 1)
        one_of_each_group[groups] = values
        varying_groups = np.unique(groups[values != one_of_each_group[groups]])
        n_apart = 0
        for group in varying_groups[:enough]:  # Each has at least one such patient.
            n_apart += patients_apart(values, patients, np.flatnonzero(groups == group), enough)
        return min(n_apart, enough)

    def judge(self, evidence: VariationWithin, policy: Policy) -> Refusal | None:
        is_thin = is_few(evidence.patients, policy.min_group_rows)
        names = dict.fromkeys(term for term, thin in zip(evidence.terms, is_thin, strict=True) if thin)
        if not names:
            return None
        return self.refusal(
            policy,
            f"in {listed(names)}, fewer patients than that differ within the groups of {quoted(evidence.group)}, and "
            "the sums within groups would reveal their rows. Correct values that should not differ there, merge a rare "
            "level (⟦recode=COL:OLD=NEW⟧), or leave the term out.",
        )


class OwnEffects(Rule):
    setting = "min-rows"
    promise = "A site's predicted effects leave only if they are asked for, and if its own intercept and slopes could."

    def allows_own(self, table: Table, schema: Schema, sizes: Sizes, policy: Policy) -> bool:
        return OWN_INTERCEPT.allows_own(table, schema, sizes, policy) and not _has_thin_slope(table, schema, policy)

    def withheld(
        self, asking: set[str], rows: Mapping[str, int], has_column_of_sites: bool, policy: Policy
    ) -> set[str]:
        """Return the sites whose effects are withheld: those `asking`, and enough of the smallest others.

        The effects also add up to 0 along a column that is constant within each site, such as the kind of hospital.
        Nobody here knows which sites share its values, so then all are withheld.
        """
        if not asking:
            return set()
        if has_column_of_sites:
            return set(rows)
        others = sorted(rows.keys() - asking, key=lambda name: (rows[name], name))
        return with_cover(asking, others, rows, _FEWEST_WITHHELD, policy)


HIDDEN_SITE_EFFECTS = HiddenSiteEffects()
HIDDEN_GROUPS = HiddenGroups()
ENOUGH_WITHIN_GROUPS = EnoughWithinGroups()
OWN_EFFECTS = OwnEffects()


def _tells_sites_apart(schema: Schema) -> bool:
    """Return whether larger sites are no cover for a small one.

    A linear model's totals can be solved for the groups of each size, unless the bands of `group_sizes` hide them.
    Those are for the finest groups, and for an intercept alone.
    """
    terms = schema.options.formulas().all_random()
    return schema.family.is_least_squares and any(term.slopes or term.column is not None for term in terms)


def _tells_groups_apart(schema: Schema) -> bool:
    """Return the same of a column's groups."""
    terms = schema.options.formulas().all_random()
    return schema.family.is_least_squares and any(term.slopes and term.column is not None for term in terms)


def _with_named_levels_only(design: Design) -> Design:
    """The census is judged on a draft, in which each category still has room for gaps and for unnamed values."""
    features = tuple(replace(feature, other_level=False, missing_level=False) for feature in design.features)
    return replace(design, features=features)


def _has_thin_slope(table: Table, schema: Schema, policy: Policy) -> bool:
    """Return whether a few of the site's patients, or nearly one alone, would make one of its random slopes."""
    design = schema.design
    names = [slope for term in schema.options.formulas().all_random() if term.column is None for slope in term.slopes]
    for feature, column in design.paired_with(table, map(design.feature, names)):
        cells = design.cells_of(feature, column)
        if feature.levels is not None:
            if is_few(table.patients_by(cells, feature.width), policy.min_group_rows).any():
                return True
            continue
        n_apart = patients_apart(cells, table.patient_numbers, np.arange(table.n_rows), policy.min_group_rows)
        if 0 < n_apart < policy.min_group_rows:
            return True
        if n_apart and _largest_leverage(cells, table) > policy.max_leverage:
            return True
    return False


def _largest_leverage(values: np.ndarray, table: Table) -> float:
    """Return the largest share that a patient has in a straight line through these values."""
    squares = np.nan_to_num(values - np.nanmean(values)) ** 2
    shares = 1 / table.n_rows + squares / (squares.sum() or 1.0)
    if table.patient_numbers is not None:
        shares = np.bincount(table.patient_numbers, shares)
    return min(float(shares.max()), 1.0)
