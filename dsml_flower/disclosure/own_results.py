"""A regression's results of one site alone. No total hides them, so the rules are for the site's own rows."""

from collections.abc import Iterable, Mapping

import numpy as np

from dsml_flower.disclosure.hat_matrix import ModelRows
from dsml_flower.disclosure.leverage import LOW_LEVERAGE, NO_DOMINANT_VALUE
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rare_values import disclosive_terms
from dsml_flower.disclosure.rule import Limit, Refusal, Rule
from dsml_flower.disclosure.sizes import ENOUGH_PATIENTS, NARROW_HESSIAN, Hessian, Sizes
from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table


class OwnEstimates(Rule):
    setting = "min-rows"
    promise = "A site gives estimates of its own only if its own rows meet every rule on a model."

    def may_leave(
        self, table: Table, rows: ModelRows, schema: Schema, sizes: Sizes, parameters: int, policy: Policy
    ) -> bool:
        """Return whether estimates from these rows alone, of so many `parameters`, meet every rule."""
        by_class = _patients_by_outcome(table, schema)  # For survival, the censored come first.
        if schema.outcome.kind == "survival":
            by_class = by_class[1:]  # a censored time is in no estimate by itself
        if schema.outcome.kind == "count":
            by_class = by_class[:0]  # `disclosive_terms` judges a count as it does a measurement
        of_all_rows = sizes._replace(held_back=None)
        return (
            ENOUGH_PATIENTS.allows(sizes, policy)
            and parameters < sizes.rows
            and NARROW_HESSIAN.allows(Hessian(parameters, of_all_rows), policy)
            and not is_few(by_class, policy.min_group_rows).any()
            and not disclosive_terms(table, policy.min_group_rows, schema)
            and not LOW_LEVERAGE.in_own_rows(rows, schema, policy)
            and not NO_DOMINANT_VALUE.in_own_outcome(table, schema, policy)
        )


class OwnIntercept(Limit[bool]):
    """A site whose intercept is withheld takes part all the same, since the slopes' sums do not hold it.

    The evidence is whether it is withheld. The coordinator asks for that first, and so meets no refusal.
    """

    setting = "min-rows"
    promise = "A site's intercept is withheld if it has fewer patients, or fewer than min-group-rows of an outcome."

    def judge(self, evidence: bool, policy: Policy) -> Refusal | None:
        return self.refusal(policy, "too few patients stand behind its intercept.") if evidence else None

    def allows_own(self, table: Table, schema: Schema, sizes: Sizes, policy: Policy) -> bool:
        """Return whether the site's own rows allow its intercept to be shown."""
        # A site at which no patient has an outcome must look like one at which a few have.
        lacks_outcomes = policy.min_group_rows > 1 and np.any(
            _patients_by_outcome(table, schema) < policy.min_group_rows
        )
        return (
            ENOUGH_PATIENTS.allows(sizes, policy)
            and not lacks_outcomes
            and not NO_DOMINANT_VALUE.in_own_outcome(table, schema, policy)
        )

    def withheld(self, asking: set[str], rows: Mapping[str, int], schema: Schema, policy: Policy) -> set[str]:
        """Return the sites whose intercepts are withheld: those `asking`, and enough of the smallest others.

        The totals, less the shown intercepts, give a sum over the withheld sites, so those must be two or more, with
        min-rows together. For a measurement, the standard errors also give the sum of their means' squares, so it takes
        three. `rows` has each site's number of rows.
        """
        if not asking:
            return set()
        min_sites = 3 if schema.outcome.kind == "measurement" else 2
        others = [site for site in rows if site not in asking]
        return with_cover(asking, sorted(others, key=lambda name: rows[name]), rows, min_sites, policy)


OWN_ESTIMATES = OwnEstimates()
OWN_INTERCEPT = OwnIntercept()


def with_cover(
    asking: Iterable[str], others: Iterable[str], rows: Mapping[str, int], min_sites: int, policy: Policy
) -> set[str]:
    """Return the sites that ask to withhold, and enough of the `others`, in order, that no difference gives theirs."""
    withheld = set(asking)
    for site in others:
        if len(withheld) >= min_sites and sum(rows[hidden] for hidden in withheld) >= policy.min_rows:
            break
        withheld.add(site)
    return withheld


def _patients_by_outcome(table: Table, schema: Schema) -> np.ndarray:
    """Count the patients of each class, or those with a count above 0. For a measurement the result is empty."""
    y = schema.encode_outcome(table)
    if schema.outcome.kind == "count":
        return np.array([table.patients(y > 0)])
    return np.array([table.patients(y == index) for index in range(schema.outcome.count)], int)
