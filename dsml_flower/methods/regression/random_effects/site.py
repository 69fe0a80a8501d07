"""A site's counts of its groups, and its own predicted effects."""

from dataclasses import replace

import numpy as np

from dsml_flower.disclosure.leverage import LOW_LEVERAGE, Carried
from dsml_flower.disclosure.own_results import OWN_INTERCEPT
from dsml_flower.disclosure.random_effects import (
    ENOUGH_WITHIN_GROUPS,
    HIDDEN_GROUPS,
    OWN_EFFECTS,
    GroupSizes,
    VariationWithin,
)
from dsml_flower.disclosure.within_sites import NO_THIN_LINES
from dsml_flower.methods.regression.mixed.bands.site import require_no_lone_group
from dsml_flower.methods.regression.mixed.site import predicted_effects
from dsml_flower.methods.regression.random_effects.messages import (
    AskAboutEffects,
    CountGroups,
    EffectSettings,
    EffectTerms,
    GroupCounts,
    PredictEffects,
    SiteEffects,
)
from dsml_flower.methods.regression.random_effects.shifts import shift_of
from dsml_flower.methods.regression.terms import Terms, outcome_scaling
from dsml_flower.models.linear import Linear, Logistic
from dsml_flower.site.answers.leverage import matrix_of, model_rows, within_its_groups
from dsml_flower.site.cohorts.guard import may_give_own_figures
from dsml_flower.site.handlers import handles, trains_alone
from dsml_flower.site.site import Rows
from dsml_flower.tables.formula.grouping_terms import RandomTerm
from dsml_flower.tables.formula.random_design import group_numbers, terms_of_columns


@handles(CountGroups)
def count_groups(request: CountGroups, rows: Rows) -> GroupCounts:
    """Count the groups, and the patients who differ within them. Under its own rules, the site judges both itself."""
    table = rows.training
    policy = rows.site.policy
    enough = max(request.enough, rows.min_cell)
    sizes = np.zeros(2)
    by_column = []
    by_slope = []
    for term in request.terms:
        groups = group_numbers(term, table)
        by_column.append(_apart_in_columns(term, groups, rows, enough))
        for feature, column in rows.design.paired_with(table, map(rows.design.feature, term.slopes)):
            values = np.nan_to_num(rows.design.cells_of(feature, column), nan=feature.mean)
            by_slope.append(ENOUGH_WITHIN_GROUPS.measure(values, groups, table.patient_numbers, enough))
        if term.column is None:
            continue
        own = GroupSizes(
            term.column, len(np.unique(groups)), HIDDEN_GROUPS.count_small(table, groups, policy), rows.schema
        )
        sizes[:] = own.groups, own.small_groups
        if not rows.on_totals:
            _require_own_rules(own, VariationWithin(term.name, terms_of_columns(rows.design), by_column[-1]), rows)
            require_no_lone_group(term, rows)
    return GroupCounts(
        rows=len(rows.y),
        groups=sizes,
        columns=NO_THIN_LINES.without_few(np.array(by_column, float), rows.min_cell),
        slopes=NO_THIN_LINES.without_few(np.array(by_slope, float), rows.min_cell),
    )


def _require_own_rules(sizes: GroupSizes, variation: VariationWithin, rows: Rows) -> None:
    """Hold the site's groups to the rules that the coordinator would otherwise apply to the total."""
    policy = rows.site.policy
    HIDDEN_GROUPS.require(sizes, policy)
    ENOUGH_WITHIN_GROUPS.require(variation, policy)
    if LOW_LEVERAGE.applies(policy):
        carried = LOW_LEVERAGE.in_own_rows(within_its_groups(model_rows(rows), rows), rows.schema, policy)
        LOW_LEVERAGE.require(Carried(carried, in_fold=rows.header.fold is not None), policy)


def _apart_in_columns(term: RandomTerm, groups: np.ndarray, rows: Rows, enough: int) -> np.ndarray:
    """Count, for each column of the design, the patients who differ from the rest of their group."""
    patients = rows.training.patient_numbers
    if term.column is None:
        return NO_THIN_LINES.measure(matrix_of(rows), patients, enough)
    columns = matrix_of(rows).dense().T[:-1]
    return np.array([ENOUGH_WITHIN_GROUPS.measure(values, groups, patients, enough) for values in columns], int)


@handles(AskAboutEffects)
def tell_about_effects(request: AskAboutEffects, rows: Rows) -> EffectTerms:
    return EffectTerms(withheld=_withholds_effects(rows))


def _withholds_effects(rows: Rows) -> bool:
    if not len(rows.y):
        return True
    is_allowed = OWN_EFFECTS.allows_own(rows.training, rows.schema, rows.sizes, rows.site.policy)
    return not (is_allowed and may_give_own_figures(rows))


@handles(PredictEffects)
def predict_effects(request: PredictEffects, rows: Rows) -> SiteEffects:
    OWN_INTERCEPT.require(_withholds_effects(rows), rows.site.policy)
    effects, covariance = _own_effects(request.model, rows)
    return SiteEffects(effects=effects, sds=np.sqrt(np.maximum(covariance.diagonal(), 0)))


@trains_alone(EffectSettings)
def with_own_effects(model: EffectSettings, rows: Rows) -> Linear:
    """Return the model for this site's patients: the fixed effects, and its own predicted ones."""
    effects, _ = _own_effects(model, rows)
    coef = np.array([model.coef]) + shift_of(effects, rows.schema, model.reference)
    return Logistic(coef) if rows.schema.family.predicts_classes else Linear(coef)


def _own_effects(model: EffectSettings, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Return the conditional modes of the site's effects, given its training rows, and their covariance."""
    coef = np.array(model.coef)
    if not rows.design.scaled:  # The solver works on scaled columns, whatever the study's scaling is.
        schema = replace(rows.schema, design=replace(rows.design, scaled=True))
        rows = replace(rows, header=replace(rows.header, schema=schema))
        centres, scales = schema.design.scalings()
        coef = np.append(coef[:-1] * scales, coef[-1] + coef[:-1] @ centres)
    centre, scale = outcome_scaling(rows.schema)
    coef[-1] -= centre
    covariances = [np.array(matrix) for matrix in model.covariances]
    references = Terms(rows.schema, False, model.reference).bases
    return predicted_effects(rows, references, coef[None] / scale, covariances, model.residual_sd or 1.0)
