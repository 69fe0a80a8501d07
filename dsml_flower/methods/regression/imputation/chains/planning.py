"""Settling the form of each column's equation, and refusing equations that are too wide."""

from dataclasses import replace

import numpy as np

from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.families.likelihoods.spells import CENSORED, COMPETING, EVENT
from dsml_flower.methods.regression.imputation.chains.messages import Structure, count_blocks, crossed_classes
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import counted, quoted
from dsml_flower.tables.chained.layout import Layout, crossed_columns, terms_of_columns
from dsml_flower.tables.chained.outcome import count_groups, kind_of_outcome
from dsml_flower.tables.chained.plan import Plan, sources_of

MAX_COEFFICIENTS = 500  # of one equation
MAX_SUMS = 4_000_000  # in a site's reply. Masked, they are 64 MB.
# With less, the outcome's model is so loose that the outcome does better as a predictor.
_MIN_OUTCOMES_PER_COEFFICIENT = 3
_MIN_ROWS_PER_BASELINE = 30  # on average, where the model itself lets the sites share one
_WAY_OUT = "Merge levels (⟦recode⟧), or use fewer columns or interactions"


def plan_for(sites: Federation, incomplete: list[str], structure: Structure) -> Plan:
    """Return the plan. No predictor is a line of a few patients, since its cross-products would be their sums."""
    schema = sites.schema
    sources = sources_of(schema)
    n_groups = count_groups(schema)
    patients = np.rint(structure.patients)
    min_cell = 1 if sites.totals is None else sites.totals.min_cell
    is_thin = is_few(patients, min_cell) | (np.rint(structure.withheld) > 0)
    is_usable = ~is_thin & (patients > 0)

    has_clusters = bool(is_usable[n_groups])
    constant = [name for name, n_sites in zip(sources, np.rint(structure.varying), strict=True) if not n_sites]
    crossed = {name for name, _ in crossed_columns(schema)}
    start = n_groups + 1
    for source in crossed_classes(schema):
        end = start + source.n_classes * n_groups
        if is_thin[start:end].any():
            crossed.discard(source.name)
        start = end

    are_withheld = bool(np.rint(structure.withheld[:n_groups]).any())
    outcome_groups = _outcome_groups(sites, is_usable[:n_groups], are_withheld)
    causes: tuple[int, ...] = ()
    if kind_of_outcome(schema) == "survival":
        causes = (EVENT, COMPETING) if COMPETING in outcome_groups else (EVENT,)
    plan = Plan(
        schema=schema,
        incomplete=tuple(incomplete),
        causes=causes,
        outcome_groups=outcome_groups,
        modifiers=tuple(name for name in sources if name in crossed),
        has_site_effects=len(sites.names) > 1,
        has_clusters=has_clusters,
        per_cluster=tuple(name for name in incomplete if has_clusters and name in constant),
    )
    if not _needs_outcome_model(sites, plan):
        return plan
    if causes and is_usable[CENSORED]:
        causes += (CENSORED,)
    compatible = replace(plan, models_outcome=True, causes=causes, outcome_groups=())
    n_outcomes = sites.rows
    if n_groups and not are_withheld:
        n_outcomes = patients[EVENT] if causes else patients[:n_groups].min()
    width = Layout(compatible).width
    is_narrow = n_outcomes >= _MIN_OUTCOMES_PER_COEFFICIENT * (width - 1) and _allows_hessian(sites, width)
    return compatible if is_narrow else plan


def _needs_outcome_model(sites: Federation, plan: Plan) -> bool:
    """Return whether the draws should be weighed by the outcome's likelihood, as no equation agrees with the model.

    That likelihood is of independent rows. It would overrate the outcomes of a patient who has several.
    """
    schema = plan.schema
    if plan.has_clusters or schema.options.formulas().matched_sets is not None:
        return False
    kind = schema.outcome.kind
    if kind == "survival":
        return schema.is_stratified_by_site or sites.rows >= _MIN_ROWS_PER_BASELINE * len(sites.names)
    has_one_function = kind in ("measurement", "count") or schema.outcome.count == 2
    return has_one_function and bool(terms_of_columns(schema, plan.incomplete))


def _allows_hessian(sites: Federation, width: int) -> bool:
    return sites.totals is None or sites.totals.allows_hessian(width)


def _outcome_groups(sites: Federation, is_usable: np.ndarray, are_withheld: bool) -> tuple[int, ...]:
    """Return the groups that have an indicator. The first with enough patients is the reference, with any thin ones.

    Where a site withholds its counts, they are those that the model itself sums over, and the rules have judged.
    """
    if are_withheld:
        return (EVENT,) if kind_of_outcome(sites.schema) == "survival" else tuple(range(1, sites.outcome.count))
    return tuple(np.flatnonzero(is_usable)[1:].tolist())


def require_narrow(layout: Layout, count: int, sites: Federation) -> None:
    """Refuse equations that the sites' policy, their messages or their rows could not bear."""
    widest = max(layout.equations, key=lambda equation: equation.n_parameters)
    n_coefficients = widest.source.width * len(widest.predictors)
    if n_coefficients > MAX_COEFFICIENTS:
        raise InputError(
            f"⟦impute⟧ would need {n_coefficients:,} coefficients for {quoted(widest.source.name)}, and the limit is "
            f"{MAX_COEFFICIENTS}. {_WAY_OUT}."
        )
    n_sums = count * count_blocks(layout) * layout.width**2
    if n_sums > MAX_SUMS:
        raise InputError(
            f"⟦impute⟧ would need {n_sums:,} sums from each site in each trip, and the limit is {MAX_SUMS:,}. The "
            f"widest model is that of {quoted(widest.source.name)}. {_WAY_OUT}, or fewer imputations."
        )
    is_allowed = _allows_hessian(sites, layout.width)
    if layout.width >= sites.rows or not is_allowed:
        limit = "" if is_allowed else " under the sites' policy (max-hessian-columns-per-row)"
        raise InputError(
            f"⟦impute⟧ would need {layout.width} columns with the outcome, which is too many for "
            f"{counted(sites.rows, 'row')}{limit}. {_WAY_OUT}."
        )
