"""What a reader must know about a regression's weights and standard errors."""

import math
from collections.abc import Iterator

from dsml_flower.methods.regression.fitting import Solution
from dsml_flower.methods.regression.messages import FitSettings
from dsml_flower.methods.regression.sandwich import is_zero_or_one
from dsml_flower.methods.regression.within_sites import Adjusted
from dsml_flower.report.contents import Routine
from dsml_flower.support.text import counted, listed, quoted

_FEW_PATIENTS = 30
_FEW_ROWS, _FEW_ROWS_FOR_A_PARAMETER = 100, 5
_MANY_COPIES = 5  # of a row, on average
_ROWS_FOR_A_CELL = 10  # in a table of counts whose outcome is a number


def notes(solution: Solution, settings: FitSettings, se: str | None, patients: int) -> Iterator[str]:
    """`se` is what the user asked for."""
    options = solution.terms.schema.options
    family = solution.terms.schema.family
    if patients:
        yield Routine(f"The errors are clustered by {quoted(options.group or '')}: {counted(patients, 'patient')}.")
    elif options.group is not None:
        yield "⟦se=model⟧ takes a patient's rows as independent, so the standard errors may be far too small."
    elif family.robust_by_default and settings.robust and se is None:
        yield Routine(family.robust_note)
    if options.weights is not None and settings.weight_unit is not None:
        kind = ", with robust (sandwich) standard errors" if settings.robust else ""
        reason = "" if se == "sampling" else " is not all whole numbers, so it"
        yield f"{quoted(options.weights)}{reason} is taken for sampling weights{kind}."
    elif options.weights is not None:
        yield (
            f"{quoted(options.weights)} is all whole numbers, so each row counts as so many patients, "
            f"{solution.copies:,.10g} in all. For sampling weights, use ⟦se=sampling⟧."
        )
    if solution.of_few_patients:
        yield (
            f"Too few patients stand behind {listed(solution.of_few_patients, 10)} for a sandwich, so there the "
            "standard error is the larger one that the model expects."
        )
    if options.class_weight is not None:
        yield "The classes were weighted, so the intercept is that of equally common classes."
        if se == "model":
            yield "⟦se=model⟧ takes the classes' weights for copies, so the standard errors are far too small."
    if settings.C is not None:
        yield f"The fit is penalised (C = {settings.C:g}): estimates are shrunk, and intervals are approximate."
    if settings.firth:
        yield "The estimates are Firth's. Their intervals are Wald's, which are rough for a term that separates."


def warnings(solution: Solution, settings: FitSettings, se: str | None, patients: int) -> Iterator[str]:
    if settings.robust:
        yield from _on_a_sandwich(solution, patients)
        return
    if settings.weight_unit is not None:
        yield (
            "⟦se=model⟧ takes the weights for the rows' precisions. For sampling or propensity weights, its standard "
            "errors and tests are wrong."
        )
    yield from _on_the_assumed_variance(solution, settings, se)


def on_whole_weights(solution: Solution, settings: FitSettings, rows: int, sites: int) -> Iterator[str]:
    """A survey's weights are often rounded. A table of counts has large weights too, and a row for each cell."""
    schema = solution.terms.schema
    if schema.options.weights is None or settings.weight_unit or solution.copies < _MANY_COPIES * rows:
        return
    values = [
        len(feature.slots) or len(feature.codes) or 2 * is_zero_or_one(feature) for feature in schema.design.predictors
    ]
    if rows > math.prod(values) * sites * (schema.outcome.count or _ROWS_FOR_A_CELL):
        yield (
            f"As frequencies, the weights make {counted(rows, 'row')} stand for {solution.copies:,.0f} patients. If "
            "they are a survey's, these standard errors are far too small: use ⟦se=sampling⟧."
        )


def on_adjustment(adjusted: Adjusted) -> Iterator[str]:
    if adjusted.obstacle is not None:
        yield f"The estimates are not adjusted for site, and may reflect how the sites differ: {adjusted.obstacle}."
    if adjusted.unsettled:
        yield (
            f"Adjusted for site, {listed(adjusted.unsettled, 10)} moved far from the pooled estimate and did not "
            "settle, as under separation within sites. Do not rely on the pooled estimate before you have tried "
            "⟦site_intercepts=True⟧."
        )


def _on_a_sandwich(solution: Solution, patients: int) -> Iterator[str]:
    fitted = len(solution.free)
    if patients:
        if patients < max(_FEW_PATIENTS, 2 * fitted):
            yield (
                f"With {counted(patients, 'patient')} for {counted(fitted, 'parameter')}, clustered errors come out "
                "too small, and so do the p-values."
            )
        return
    if solution.units < max(_FEW_ROWS, _FEW_ROWS_FOR_A_PARAMETER * solution.parameters):
        yield (
            f"With {counted(round(solution.units), 'row')} for {counted(solution.parameters, 'parameter')}, robust "
            "standard errors come out too small, and so do the p-values."
        )


def _on_the_assumed_variance(solution: Solution, settings: FitSettings, se: str | None) -> Iterator[str]:
    """Warn where the model's own standard errors rest on a variance that the outcome may well exceed."""
    family = solution.terms.schema.family
    if family.robust_by_default and se is None and not settings.firth:
        yield (
            f"{counted(round(solution.copies), 'row')} are too few for robust standard errors of "
            f"{counted(solution.parameters, 'parameter')}, so these are the model's. "
            f"{family.too_few_rows_for_robust_errors()}"
        )
    remedy = ""
    if settings.firth:
        remedy = " Leave out ⟦firth=True⟧."
    elif se:
        remedy = " Leave out ⟦se=model⟧."
    residual_df = max(solution.copies - solution.parameters, 1)
    for warning in family.dispersion_warnings(solution.dispersion or 0, solution.deviance, residual_df):
        yield warning + remedy
