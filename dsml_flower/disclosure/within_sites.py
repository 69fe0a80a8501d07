"""What a model with an intercept for each site may not show.

With the sites' intercepts eliminated, a column's line of the Hessian is a sum over just the patients who differ from
the others at their site, however many rows stand behind it in the pooled fit. The sites leave a thin line out.

The pooled Hessian less that one is the scatter of the sites' means. Of a few sites it can be solved for those means,
and a tiny site's are nearly its rows. That site cannot stay out alone, since its sums would follow by subtraction.

Here a line is *thin* if only a few patients differ in its column from the others at their site, and a site is *tiny* if
it has fewer than min-rows patients. The *adjustment for site* is a second fit, with those intercepts, that is reported
beside a pooled one.
"""

from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.hat_matrix import ModelRows
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal, Rule
from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.models.matrix import Matrix
from dsml_flower.support.text import counted, listed, quoted
from dsml_flower.tables.design import Design
from dsml_flower.tables.formula.structure import name_of
from dsml_flower.tables.schema import Schema

_FEWEST_TO_HIDE_AMONG = 20
_FIRST_ROWS = 500  # most columns show in these that plenty of patients differ


class SiteAmongOthers(NamedTuple):
    patients: int
    sites: int  # in the total
    design: Design


class HiddenMeans(Limit[SiteAmongOthers]):
    """The rule on a pooled fit that is also adjusted for site. One of the two fits alone gives no scatter.

    The rule on near studies keeps the two from being asked for one after the other.
    """

    setting = "min-rows"
    promise = "The means of a site with fewer patients than this cannot be worked out from the adjustment for site."

    def is_tiny(self, patients: int, policy: Policy) -> bool:
        return patients < max(policy.min_rows, policy.min_group_rows)

    def judge(self, evidence: SiteAmongOthers, policy: Policy) -> Refusal | None:
        if not self.is_tiny(evidence.patients, policy) or evidence.sites >= sites_to_hide_among(evidence.design):
            return None
        return self.refusal(
            policy,
            "it has fewer usable patients than that, and among so few sites an adjustment for site would reveal their "
            "means. Use ⟦site_intercepts=True⟧, or ask the operator.",
        )

    def stands_out(self, rows: ModelRows, root_between_sites: np.ndarray, policy: Policy) -> bool:
        """Return whether this site is nearly alone in some direction of the sites' means, even among many.

        That is its leverage among the sites. `root_between_sites` is R, where RR' is the inverse of the part of X'WX
        that all the sites' means make.
        """
        sums = rows.sums()
        return bool(np.square(sums @ root_between_sites).sum() > policy.max_leverage * sums[-1])


class PatientsApart(NamedTuple):
    """Totals over the sites that have more than one outcome."""

    columns: np.ndarray  # the patients who differ from the others at their site
    outcomes: np.ndarray  # the patients of each class
    contributing_sites: int
    exposed_sites: int  # those that `HiddenMeans` does not allow


class Thin(NamedTuple):
    """What the rule on thin lines takes out of the adjustment for site."""

    hidden: tuple[int, ...] = ()  # the columns that the sites are to leave out of their sums
    changed: tuple[int, ...] = ()  # those whose lines would then not mean what their names say
    names: tuple[str, ...] = ()  # of the terms
    obstacle: str | None = None  # why there can be no adjustment at all, and what would allow one


class NoThinLines(Rule):
    setting = "min-group-rows"
    promise = "A term is adjusted for site only if this many patients differ in it from the others at their site."

    def measure(self, X: Matrix, groups: np.ndarray | None, enough: int) -> np.ndarray:
        """Count, up to `enough`, a site's patients who stand off each column's commonest value.

        `groups` has each row's patient, if a patient can have several rows.
        """
        n_slots = X.width + 2  # A code of `width + 1` stands for no level.
        counts = np.zeros(n_slots, int)
        if not X.n_rows:
            return counts[: X.width]
        for column, values in zip(X.places, X.numbers, strict=True):
            counts[column] = _apart_in_number(values[:_FIRST_ROWS], groups)
            if counts[column] < enough:
                counts[column] = _apart_in_number(values, groups)
        for codes in X.codes:
            level_rows = np.bincount(codes, minlength=n_slots)
            present = np.flatnonzero(level_rows)
            if groups is None:
                counts[present] = np.minimum(level_rows, X.n_rows - level_rows)[present]
            else:
                counts[present] = _apart_in_levels(codes, groups, len(level_rows))[present]
        return np.minimum(counts[: X.width], enough)

    def without_few(self, counts: np.ndarray, min_cell: int) -> np.ndarray:
        """Return the counts with the small ones as 0. A site whose rules are for its own rows tells no small count."""
        return np.where(is_few(counts, min_cell), 0, counts)

    def left_out(
        self, counts: PatientsApart, schema: Schema, references: Mapping[str, int], policy: Policy, sites_needed: int
    ) -> Thin:
        """Return what the adjustment leaves out. `references` has each category's reference level, by position.

        `sites_needed` is the fewest sites that must add to the adjustment's sums.
        """
        min_cell = policy.min_group_rows
        obstacle = _obstacle_of_sites(counts, schema, sites_needed)
        if obstacle is not None:
            return Thin(obstacle=obstacle)
        if is_few(counts.outcomes, min_cell).any():
            return _too_thin(schema.outcome.column, min_cell)
        return _thin_terms(counts.columns, schema.design, references, min_cell)


HIDDEN_MEANS = HiddenMeans()
NO_THIN_LINES = NoThinLines()


def _apart_in_number(values: np.ndarray, groups: np.ndarray | None) -> int:
    """Count the patients whose value is not the commonest. Of just two values, count the rarer one's patients.

    `values` may be only the first rows of a column. `groups` has the patient of every row.
    """

    def count_patients(mask: np.ndarray) -> int:
        if groups is None:
            return int(np.count_nonzero(mask))
        return len(np.unique(groups[: len(mask)][mask]))

    distinct, positions, frequencies = np.unique(values, return_inverse=True, return_counts=True)
    is_commonest = positions == frequencies.argmax()
    n_apart = count_patients(~is_commonest)
    if len(distinct) <= 2:
        return min(n_apart, count_patients(is_commonest))
    return n_apart


def _apart_in_levels(codes: np.ndarray, groups: np.ndarray, n_levels: int) -> np.ndarray:
    """Count, for each level, the patients who have it or those who have another, whichever are fewer."""
    # Each distinct pair of a patient and a level is coded as one number.
    pairs = np.unique(groups.astype(np.int64) * n_levels + codes)
    patients, levels = np.divmod(pairs, n_levels)
    has_one_level = np.bincount(patients)[patients] == 1
    with_level = np.bincount(levels, minlength=n_levels)
    with_another = len(np.unique(patients)) - np.bincount(levels[has_one_level], minlength=n_levels)
    return np.minimum(with_level, with_another)


def _obstacle_of_sites(counts: PatientsApart, schema: Schema, sites_needed: int) -> str | None:
    """Say why these sites are too small or too few for any adjustment, if they are."""
    if counts.exposed_sites:
        more_sites = f"{counted(sites_to_hide_among(schema.design), 'site')} or more"
        way_out = f"Use ⟦site_intercepts=True⟧, or have {more_sites}"
        if schema.options.baseline is not None:
            way_out = f"Use ⟦baseline=site⟧, or have {more_sites}"
        if schema.outcome.kind == "measurement":  # A second study with intercepts would reveal as much.
            way_out = f"That takes {more_sites}"
        return f"it would reveal the means of a site with fewer patients than its min-rows. {way_out}"
    if counts.contributing_sites < sites_needed:
        return (
            f"{quoted(schema.outcome.column)} differs within fewer than {sites_needed} sites "
            "(min-sites-in-total), whose own sums it would reveal. More sites would allow it"
        )
    return None


def _thin_terms(patients_apart: np.ndarray, design: Design, references: Mapping[str, int], min_cell: int) -> Thin:
    """Hide each column in which few patients differ, and any other column that would give it away."""
    is_thin = is_few(patients_apart, min_cell)
    crossed = {factor.feature for term in design.model_terms if len(term) > 1 for factor in term}
    hidden: list[int] = []
    changed: list[int] = []
    names: list[str] = []
    starts = accumulate(design.widths, initial=0)
    for term, start, width in zip(design.model_terms, starts, design.widths, strict=False):
        columns = np.arange(start, start + width)
        if not is_thin[columns].any():
            continue
        names.append(name_of(term))
        factor = term[0]
        if factor.df or factor.feature in crossed:  # In a spline or an interaction, other columns add up to it.
            return _too_thin(name_of(term), min_cell)
        hidden += columns[is_thin[columns]].tolist()
        if factor.feature not in references:
            continue
        # A category's levels add up to a constant, so a large level must be left out with the thin ones.
        large = columns[patients_apart[columns] >= min_cell].tolist()
        reference = start + references[factor.feature]
        if reference in large:
            hidden.append(reference)
        elif large:
            hidden.append(large[0])
            changed += columns.tolist()
    return Thin(tuple(hidden), tuple(changed), tuple(names))


def obstacle_of_leverage(terms: list[str]) -> str:
    """Why there is no adjustment for site, if a site has objected to it. Without `terms`, a tiny one stands out."""
    if not terms:
        return "it would reveal the mean outcome of a site with few patients (max-leverage). Use ⟦site_intercepts=True⟧"
    return (
        f"within sites, one patient would nearly alone decide what the model makes of {listed(terms)} (max-leverage). "
        "Use simpler terms"
    )


def sites_to_hide_among(design: Design) -> int:
    """Return how many sites hide a tiny one's means.

    With p columns, the outcome among them, each site has p unknown means, and their scatter gives about p * p / 2
    equations. Over 2p sites make the unknowns far more than the equations.
    """
    return max(2 * (design.width + 1) + 1, _FEWEST_TO_HIDE_AMONG)


def _too_thin(name: str, min_cell: int) -> Thin:
    return Thin(
        obstacle=f"in {quoted(name)}, fewer than {min_cell} patients (min-group-rows) differ from the others at their "
        "site. Merge a rare level (⟦recode⟧), or use simpler terms"
    )
