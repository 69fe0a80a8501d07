"""What the adjustment for site may not ask for, where a policy's rules are for the total.

With the sites' intercepts eliminated, a column's line of the Hessian is a sum over just the patients who differ from
the others at their site, however many rows stand behind it in the pooled fit. The sites leave a thin line out.

The pooled Hessian less that one is the scatter of the sites' means. Of a few sites it can be solved for those means,
and a tiny site's are nearly its rows. That site cannot stay out alone, since its sums would follow by subtraction.
"""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.regression.matrix import Matrix
from dsml_flower.methods.regression.messages import WithinSiteCounts
from dsml_flower.methods.regression.terms import Terms
from dsml_flower.tables.design import Design
from dsml_flower.tables.formula import name_of
from dsml_flower.wording.text import counted, quoted

_FEWEST_TO_HIDE_AMONG = 20
_FIRST_ROWS = 500  # most columns show in these that plenty of patients differ


class Thin(NamedTuple):
    hidden: tuple[int, ...] = ()  # the columns that the sites are to leave out of their sums
    changed: tuple[int, ...] = ()  # those whose lines would then not mean what their names say
    names: tuple[str, ...] = ()  # of the terms
    obstacle: str | None = None  # why there can be no adjustment at all, and what would allow one


def sites_to_hide_among(design: Design) -> int:
    """So many have over twice as many means, of the columns and the outcome, as their scatter has entries."""
    return max(2 * (design.width + 1) + 1, _FEWEST_TO_HIDE_AMONG)


def patients_apart(X: Matrix, groups: np.ndarray | None, enough: int) -> np.ndarray:
    """At one site, for each column: the patients who stand off its commonest value, counted up to `enough`."""

    def patients(chosen: np.ndarray) -> int:
        return int(np.count_nonzero(chosen)) if groups is None else len(np.unique(groups[: len(chosen)][chosen]))

    counts = np.zeros(X.width + 2, int)
    for place, values in zip(X.places, X.numbers, strict=True):
        for looked_at in (values[:_FIRST_ROWS], values):
            distinct, positions, rows = np.unique(looked_at, return_inverse=True, return_counts=True)
            commonest = positions == rows.argmax()
            counts[place] = patients(~commonest) if len(distinct) > 2 else min(map(patients, (commonest, ~commonest)))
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


def thin_columns(terms: Terms, counts: WithinSiteCounts, least: int, sites_needed: int) -> Thin:
    """From the total of the sites' counts."""
    design, outcome = terms.schema.design, terms.schema.outcome
    contributing, exposed = counts.sites
    if exposed:
        return Thin(
            obstacle=f"it would reveal the means of a site with fewer patients than its min-rows. Leave that site out, "
            f"or have {counted(sites_to_hide_among(design), 'site')} or more"
        )
    if contributing < sites_needed:
        return Thin(
            obstacle=f"{quoted(outcome.column)} differs within fewer than {sites_needed} sites (min-sites-in-total), "
            "whose own sums it would reveal. More sites would allow it"
        )
    if np.any((counts.outcomes > 0) & (counts.outcomes < least)):
        return _too_thin(outcome.column, least)
    few = (counts.columns > 0) & (counts.columns < least)
    crossed = {factor.feature for term in design.model_terms if len(term) > 1 for factor in term}
    hidden, changed, names = list[int](), list[int](), list[str]()
    for term, start, width in zip(
        design.model_terms, accumulate(design.widths, initial=0), design.widths, strict=False
    ):
        columns = np.arange(start, start + width)
        if not few[columns].any():
            continue
        names.append(name_of(term))
        if term[0].df or term[0].feature in crossed:  # other columns add up to the thin one
            return _too_thin(name_of(term), least)
        hidden += columns[few[columns]].tolist()
        if term[0].feature not in terms.bases:
            continue
        # A category's levels add up to a constant, so a large level must be left out with the thin ones.
        large, reference = columns[counts.columns[columns] >= least].tolist(), start + terms.bases[term[0].feature]
        if reference in large:
            hidden.append(reference)
        elif large:
            hidden.append(large[0])
            changed += columns.tolist()
    return Thin(tuple(hidden), tuple(changed), tuple(names))


def _too_thin(name: str, least: int) -> Thin:
    return Thin(
        obstacle=f"in {quoted(name)}, fewer than {least} patients (min-group-rows) differ from the others at their "
        "site. Merge a rare level (⟦recode⟧), or use simpler terms"
    )
