"""A site's rules for the fits that are stratified by site, in a study whose own model shares the baseline hazard.

Those are the adjustment for site and the site's own estimates. They compare fewer patients than the study's model, so
that model's rules do not vouch for them.
"""

from dsml_flower.disclosure.leverage import LOW_LEVERAGE, Carried
from dsml_flower.disclosure.rare_values import disclosive_terms
from dsml_flower.site.answers.leverage import model_rows
from dsml_flower.site.site import Rows


def terms_of_few_within_site(rows: Rows) -> list[str]:
    """Return the terms for which the site's own rules would refuse the stratified model."""
    if rows.schema.options.baseline is None or rows.on_totals:
        return []
    stratified = rows.schema.stratified_by_site()
    policy = rows.site.policy

    def find() -> list[str]:
        terms = disclosive_terms(rows.training, policy.min_group_rows, stratified)
        if terms or not LOW_LEVERAGE.applies(policy):
            return terms
        return LOW_LEVERAGE.in_own_rows(model_rows(rows, stratified), stratified, policy)

    return rows.keep("terms of few within the site", find)


def require_enough_within_site(rows: Rows) -> None:
    """Refuse the adjustment for site. The coordinator has asked first, and so meets no refusal."""
    LOW_LEVERAGE.require(Carried(terms_of_few_within_site(rows)), rows.site.policy)
