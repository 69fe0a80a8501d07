"""From a solved regression to its estimates and tests, with the notes and warnings that go with them."""

from collections.abc import Collection
from typing import NamedTuple

from dsml_flower.methods.regression import cautions, filled_gaps, site_intercepts
from dsml_flower.methods.regression.inference import likelihood_ratio
from dsml_flower.methods.regression.mixed import comparison
from dsml_flower.methods.regression.nested import design_effect
from dsml_flower.methods.regression.report.contents import Estimates
from dsml_flower.methods.regression.report.ratios import with_units
from dsml_flower.methods.regression.solving import Solved
from dsml_flower.methods.regression.table import Table
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.notices import Notice


class Inferred(NamedTuple):
    estimates: Estimates
    notes: list[Notice]
    warnings: list[Notice]


def infer(solved: Solved, sites: Federation, se: str | None, explained: Collection[str] = ()) -> Inferred:
    """Return what the solutions tell. It asks the sites nothing. `se` is the kind of errors that the user chose.

    The `explained` lines are not estimable for another reason than separation, which the caller gives.
    """
    table = Table(solved.solution, solved.settings)
    estimates = table.estimates(solved.intercepts, solved.unadjusted)
    is_within_sites = solved.settings.site_intercepts or sites.schema.is_stratified_by_site
    if sites.delivered and solved.solution.random is None and (solved.weighed is None or is_within_sites):
        estimates = table.with_adjustment(estimates, solved.adjusted, len(sites.names))
    separated = [name for name in estimates.not_estimable if name not in explained]
    notes = _notes(solved, table, estimates._replace(not_estimable=separated), se)

    if solved.nested is not None and solved.against is not None:
        inflation = 1.0
        if solved.joined is not None:
            inflation = design_effect(solved.joined, solved.nested.smaller)
            notes.append(
                Notice.general(
                    f"To agree with the robust standard errors, the likelihood ratio was divided by its design effect, "
                    f"{inflation:.3g} (Rao and Scott)."
                )
            )
        formula = sites.schema.options.against or ""
        if solved.tested.random is None and solved.against.random is None:
            test = likelihood_ratio(solved.tested, solved.against, formula, inflation)
        else:
            test = comparison.likelihood_ratio(solved.tested, solved.against, formula)
            notes += comparison.notes(solved.solution, solved.tested, solved.against)
        estimates = estimates._replace(likelihood_ratio=test)
    if solved.by_site is not None:
        estimates = table.with_sites(estimates, solved.by_site)
    if sites.delivered and sites.schema.family.has_ratios:
        estimates = with_units(estimates, sites.design)
    if sites.schema.fills_gaps:
        estimates = filled_gaps.without_errors(estimates)
    return Inferred(estimates, notes, _warnings(solved, sites, se))


def _notes(solved: Solved, table: Table, estimates: Estimates, se: str | None) -> list[Notice]:
    notes = list(table.notes(estimates, solved.intercepts))
    if table.is_lasso:
        notes += cautions.on_the_lasso(solved.solution, solved.settings)
    elif table.schema.fills_gaps:
        notes += [filled_gaps.NO_INTERVALS, *cautions.without_errors(solved.solution, solved.settings)]
    else:
        notes += cautions.notes(solved.solution, solved.settings, se, solved.n_clusters)
    if solved.adjusted is not None:
        notes += table.notes_on_adjustment(estimates, solved.adjusted)
    if solved.intercepts is not None:
        notes += site_intercepts.notes(solved.intercepts, solved.solution, solved.settings)
    return notes


def _warnings(solved: Solved, sites: Federation, se: str | None) -> list[Notice]:
    shown_intercepts = solved.intercepts.shown if solved.intercepts else {}
    warnings = site_intercepts.guess_warnings(shown_intercepts, sites.schema)
    if solved.adjusted is not None:
        warnings += cautions.on_adjustment(solved.adjusted, sites.schema.family.has_intercept)
    if sites.delivered and solved.settings.l1 is None and not sites.schema.fills_gaps:
        warnings += cautions.warnings(solved.solution, solved.settings, se, solved.n_clusters)
        warnings += cautions.on_whole_weights(solved.solution, solved.settings, sites.rows, len(sites.names))
    return warnings
