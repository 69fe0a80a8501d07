"""Refusing random terms and strata that clash with the rest of a study's formulas, or with its other columns."""

from collections.abc import Mapping

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.formula.structure import Formulas
from dsml_flower.tables.names import column_key


def check_groups_and_strata(formulas: Formulas, roles: Mapping[str, str | None], site_column: str | None) -> None:
    """Refuse a column of groups or strata that has another part too. `roles` has the columns that settings name."""
    role_of = {column_key(name): role for role, name in roles.items() if name is not None}
    _check_strata(formulas, role_of)
    _check_grouping_column(formulas, role_of)
    if formulas.has_random_sites and site_column is not None:
        main_effects = [term[0].feature for term in formulas.terms() if len(term) == 1]
        columns = [formulas.variables[name].source.value for name in main_effects if name in formulas.variables]
        if column_key(site_column) in (column_key(str(name)) for name in columns):
            raise InputError(
                f"⟦formula⟧ gives the sites both fixed effects, by {quoted(site_column)}, and random ones. Use one."
            )


def _check_strata(formulas: Formulas, role_of: Mapping[str, str]) -> None:
    against = formulas.against
    if against and (set(against.strata) != set(formulas.strata) or against.matched_sets != formulas.matched_sets):
        raise InputError("⟦against⟧ needs the same strata() as ⟦formula⟧, or their likelihoods cannot be compared.")
    matched_sets = [] if formulas.matched_sets is None else [formulas.matched_sets]
    for column in matched_sets:
        if column_key(column) in map(column_key, formulas.columns()):
            raise InputError(f"{quoted(column)} names matched sets, and its values go nowhere, so no term can use it.")
    for column in [*formulas.strata_columns(), *matched_sets]:
        if column_key(column) in role_of:
            raise InputError(f"{quoted(column)} is the ⟦{role_of[column_key(column)]}⟧, so strata() cannot use it.")


def _check_grouping_column(formulas: Formulas, role_of: Mapping[str, str]) -> None:
    columns = list(dict.fromkeys(term.column for term in formulas.all_random() if term.column is not None))
    if len(columns) > 1:
        raise InputError(f"⟦formula⟧ and ⟦against⟧ have random effects for {listed(columns)}. Use one column in both.")
    for column in columns:
        if column_key(column) in role_of:
            raise InputError(f"{quoted(column)} is the ⟦{role_of[column_key(column)]}⟧, so it cannot name groups.")
        if column_key(column) in map(column_key, formulas.columns()):
            raise InputError(
                f"{quoted(column)} names the groups of a random term, and its values go nowhere, so no other term "
                "can use it."
            )
