"""The trip that counts a mixed model's groups before it is fitted, and what is refused on its totals."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dsml_flower.disclosure.group_sizes import HIDDEN_SIZES, Counts
from dsml_flower.disclosure.lone_groups import NO_LONE_GROUPS, Likeness
from dsml_flower.disclosure.policy import UNRESTRICTED, Policy
from dsml_flower.disclosure.random_effects import ENOUGH_WITHIN_GROUPS, HIDDEN_GROUPS, GroupSizes, VariationWithin
from dsml_flower.disclosure.rule import Limit
from dsml_flower.methods.regression.mixed.bands.messages import CountSizes
from dsml_flower.methods.regression.random_effects.messages import CountGroups, GroupCounts
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.text import counted, quoted
from dsml_flower.tables.formula.grouping_terms import RandomTerm
from dsml_flower.tables.formula.random_design import random_columns, terms_of_columns
from dsml_flower.tables.formula.specification import random_terms_of_both

MAX_EFFECTS = 6  # in one term
FEWEST_GROUPS = 3
_FEWEST_GROUPS_IN_A_FOLD = 2  # Its variances are not reported.


def policy_of_totals(sites: Federation) -> Policy:
    """Return the policy that the coordinator applies. A site whose rules are for its own rows applies them itself."""
    return UNRESTRICTED if sites.totals is None else sites.totals.policy


def count_groups(sites: Federation, terms: tuple[RandomTerm, ...]) -> GroupCounts:
    return sites.evidence(CountGroups(terms=terms, enough=policy_of_totals(sites).min_group_rows))


def require_suited_groups(sites: Federation) -> None:
    """Refuse groups whose effects cannot be estimated, or whose sums the rules forbid."""
    if sites.outcome.count > 2:
        raise InputError("A mixed model is for two classes. Name the cases with ⟦positive⟧.")
    terms = random_terms_of_both(sites.schema) if sites.delivered else sites.design.random
    for term in terms:
        if term.column is None:
            _require_enough_groups(term, len(sites.names), sites)
    policy = policy_of_totals(sites)
    has_only_site_intercepts = all(term.column is None and not term.slopes for term in terms)
    if has_only_site_intercepts and policy.min_group_rows == UNRESTRICTED.min_group_rows:
        return  # There is nothing to count, so the trip is saved.

    jobs: list[Callable[[Federation], Any]] = [partial(count_groups, terms=terms)]
    if sites.delivered and HIDDEN_SIZES.applies(policy) and not sites.schema.family.is_least_squares:
        jobs += [partial(_likeness, term) for term in terms]
    total, *likenesses = sites.together([(sites.schema, job) for job in jobs])
    n_groups, n_small = (round(float(count)) for count in total.groups)
    by_slope = iter(total.slopes)
    for term, by_column in zip(terms, total.columns, strict=True):
        if term.column is not None:
            _require(HIDDEN_GROUPS, GroupSizes(term.column, n_groups, n_small, sites.schema), policy)
            _require_enough_groups(term, n_groups, sites)
        _require(ENOUGH_WITHIN_GROUPS, VariationWithin(term.name, terms_of_columns(sites.design), by_column), policy)
        _require_varying_slopes(term, np.array([next(by_slope) for _ in term.slopes]))
    for likeness in likenesses:
        _require(NO_LONE_GROUPS, likeness, policy)


def _likeness(term: RandomTerm, sites: Federation) -> Likeness:
    """Count the term's groups by size, and in the same trip by pattern if the rule asks for that."""

    def count(by_pattern: bool, job: Federation) -> Counts:
        return Counts(*job.evidence(CountSizes(term=term, by_pattern=by_pattern)).counts[0])

    if term.column is None or not sites.schema.family.predicts_classes:
        return Likeness(term, count(False, sites), None)
    return Likeness(term, *sites.together([(sites.schema, partial(count, by_pattern)) for by_pattern in (False, True)]))


def _require(rule: Limit[Any], evidence: Any, policy: Policy) -> None:
    refusal = rule.judge(evidence, policy)
    if refusal is not None:
        raise RunError(f"The sites' policy refuses this ({refusal.rule}): {refusal.why}") from refusal


def _require_enough_groups(term: RandomTerm, n_groups: int, sites: Federation) -> None:
    """Refuse too few groups for the variances of their effects, or too few rows in them."""
    n_effects = len(random_columns(term, sites.design, {}))
    written = quoted(str(term), 100)
    if n_effects > MAX_EFFECTS:
        raise InputError(f"The term {written} gives each group {n_effects} effects, and the limit is {MAX_EFFECTS}.")
    fewest = max(FEWEST_GROUPS, n_effects + 1) if sites.delivered else _FEWEST_GROUPS_IN_A_FOLD
    if n_groups < fewest:
        noun = "site" if term.column is None else "group"
        when = "" if sites.delivered else " once some are held back"
        remedy = "Use ⟦site_intercepts=True⟧" if term.column is None else "Use the column as a plain term"
        if term.column is None and n_groups == 1:
            remedy = "If one file holds several sites, name their column with ⟦site_column⟧"
        raise InputError(
            f"The term {written} has too few groups{when}: {counted(n_groups, noun)} cannot show how {noun}s vary, and "
            f"it needs at least {fewest}. {remedy}."
        )
    _require_more_rows_than_effects(term, n_groups, n_effects, sites)


def _require_more_rows_than_effects(term: RandomTerm, n_groups: int, n_effects: int, sites: Federation) -> None:
    """Refuse effects that cannot be told from a row's own chance. A count's is known, so it may have one a row."""
    family = sites.schema.family
    weights = sites.schema.options.weights
    n_rows = sites.rows if weights is None else round(sites.rows * sites.design.feature(weights).mean)
    written = quoted(str(term), 100)
    if n_groups >= n_rows and family.outcome_kind != "count":
        raise InputError(
            f"The term {written} has a group for every row, so a group's effect cannot be told from the residual. "
            "Leave it out, or name a column whose values repeat."
        )
    if n_groups * n_effects >= n_rows and family.estimates_dispersion:
        raise InputError(
            f"The term {written} has as many effects as there are rows, or more, so they cannot be told from the "
            f"residual. Use fewer slopes, as in (1 | {term.name})."
        )


def _require_varying_slopes(term: RandomTerm, patients_apart: np.ndarray) -> None:
    if not term.has_intercept:
        return  # Such a slope only lets the variance differ between the groups.
    for slope, n_apart in zip(term.slopes, patients_apart, strict=True):
        if not n_apart:
            raise InputError(
                f"In the term {quoted(str(term), 100)}, {quoted(slope)} does not vary within any group of "
                f"{quoted(term.name)}, so a group can have no slope of its own. Keep it as a fixed term only."
            )
