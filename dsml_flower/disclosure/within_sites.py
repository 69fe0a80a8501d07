"""What a model with an intercept for each site may not show.

With the sites' intercepts eliminated, a column's line of the Hessian is a sum over just the patients who differ from
the others at their site, however many rows stand behind it in the pooled fit. The sites leave a thin line out.

The pooled Hessian less that one is the scatter of the sites' means. Of a few sites it can be solved for those means,
and a tiny site's are nearly its rows. That site cannot stay out alone, since its sums would follow by subtraction.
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
from dsml_flower.tables.formula.parsing import name_of
from dsml_flower.tables.schema import Schema

_FEWEST_TO_HIDE_AMONG = 20
_FIRST_ROWS = 500  # most columns show in these that plenty of patients differ


class SiteAmongOthers(NamedTuple):
    patients: int
    sites: int  # in the total
    design: Design


class HiddenMeans(Limit[SiteAmongOthers]):
    """It is for a pooled fit that is also adjusted for site. One of the two alone gives no scatter.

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
        """Among many sites too, a tiny one can be nearly alone in some direction of the sites' means."""
        sums = rows.sums()
        return bool(np.square(sums @ root_between_sites).sum() > policy.max_leverage * sums[-1])


class PatientsApart(NamedTuple):
    """Totals over the sites that have more than one outcome."""

    columns: np.ndarray  # the patients who differ from the others at their site
    outcomes: np.ndarray  # the patients of each class
    contributing_sites: int
    exposed_sites: int  # those that `HiddenMeans` does not allow


class Thin(NamedTuple):
    hidden: tuple[int, ...] = ()  # the columns that the sites are to leave out of their sums
    changed: tuple[int, ...] = ()  # those whose lines would then not mean what their names say
    names: tuple[str, ...] = ()  # of the terms
    obstacle: str | None = None  # why there can be no adjustment at all, and what would allow one


class NoThinLines(Rule):
    setting = "min-group-rows"
    promise = "A term is adjusted for site only if this many patients differ in it from the others at their site."

    def measure(self, X: Matrix, groups: np.ndarray | None, enough: int) -> np.ndarray:
        """At one site, for each column: the patients who stand off its commonest value, counted up to `enough`."""

        def patients(chosen: np.ndarray) -> int:
            return int(np.count_nonzero(chosen)) if groups is None else len(np.unique(groups[: len(chosen)][chosen]))

        counts = np.zeros(X.width + 2, int)
        if not X.rows:
            return counts[: X.width]
        for place, values in zip(X.places, X.numbers, strict=True):
            for looked_at in (values[:_FIRST_ROWS], values):
                distinct, positions, rows = np.unique(looked_at, return_inverse=True, return_counts=True)
                commonest = positions == rows.argmax()
                counts[place] = patients(~commonest)
                if len(distinct) <= 2:
                    counts[place] = min(counts[place], patients(commonest))
                if counts[place] >= enough:
                    break
        for codes in X.codes:
            rows = np.bincount(codes, minlength=X.width + 2)
            held = np.flatnonzero(rows)
            if groups is None:
                counts[held] = np.minimum(rows, X.rows - rows)[held]
                continue
            pairs = np.unique(groups.astype(np.int64) * len(rows) + codes)
            owners, levels = np.divmod(pairs, len(rows))
            has_one_level = np.bincount(owners)[owners] == 1
            without = len(np.unique(owners)) - np.bincount(levels[has_one_level], minlength=len(rows))
            counts[held] = np.minimum(np.bincount(levels, minlength=len(rows)), without)[held]
        return np.minimum(counts[: X.width], enough)

    def without_few(self, counts: np.ndarray, least: int) -> np.ndarray:
        """A site whose rules are for its own rows tells no small count."""
        return np.where(is_few(counts, least), 0, counts)

    def left_out(
        self, counts: PatientsApart, schema: Schema, references: Mapping[str, int], policy: Policy, sites_needed: int
    ) -> Thin:
        """`references` has the position of each category's reference level."""
        design, outcome, least = schema.design, schema.outcome, policy.min_group_rows
        if counts.exposed_sites:
            more_sites = f"{counted(sites_to_hide_among(design), 'site')} or more"
            way_out = f"Use ⟦site_intercepts=True⟧, or have {more_sites}"
            if outcome.kind == "measurement":  # a second study with intercepts would reveal as much
                way_out = f"That takes {more_sites}"
            return Thin(
                obstacle=f"it would reveal the means of a site with fewer patients than its min-rows. {way_out}"
            )
        if counts.contributing_sites < sites_needed:
            return Thin(
                obstacle=f"{quoted(outcome.column)} differs within fewer than {sites_needed} sites "
                "(min-sites-in-total), whose own sums it would reveal. More sites would allow it"
            )
        if is_few(counts.outcomes, least).any():
            return _too_thin(outcome.column, least)
        few = is_few(counts.columns, least)
        crossed = {factor.feature for term in design.model_terms if len(term) > 1 for factor in term}
        hidden, changed, names = list[int](), list[int](), list[str]()
        starts = accumulate(design.widths, initial=0)
        for term, start, width in zip(design.model_terms, starts, design.widths, strict=False):
            columns = np.arange(start, start + width)
            if not few[columns].any():
                continue
            names.append(name_of(term))
            if term[0].df or term[0].feature in crossed:  # other columns add up to the thin one
                return _too_thin(name_of(term), least)
            hidden += columns[few[columns]].tolist()
            if term[0].feature not in references:
                continue
            # A category's levels add up to a constant, so a large level must be left out with the thin ones.
            large = columns[counts.columns[columns] >= least].tolist()
            reference = start + references[term[0].feature]
            if reference in large:
                hidden.append(reference)
            elif large:
                hidden.append(large[0])
                changed += columns.tolist()
        return Thin(tuple(hidden), tuple(changed), tuple(names))


HIDDEN_MEANS = HiddenMeans()
NO_THIN_LINES = NoThinLines()


def obstacle_of_leverage(terms: list[str]) -> str:
    """Why there is no adjustment for site, if a site has objected to it. Without `terms`, a tiny one stands out."""
    if not terms:
        return "it would reveal the mean outcome of a site with few patients (max-leverage). Use ⟦site_intercepts=True⟧"
    return (
        f"within sites, one patient would nearly alone decide what the model makes of {listed(terms)} (max-leverage). "
        "Use simpler terms"
    )


def sites_to_hide_among(design: Design) -> int:
    """So many have over twice as many means, of the columns and the outcome, as their scatter has entries."""
    return max(2 * (design.width + 1) + 1, _FEWEST_TO_HIDE_AMONG)


def _too_thin(name: str, least: int) -> Thin:
    return Thin(
        obstacle=f"in {quoted(name)}, fewer than {least} patients (min-group-rows) differ from the others at their "
        "site. Merge a rare level (⟦recode⟧), or use simpler terms"
    )
