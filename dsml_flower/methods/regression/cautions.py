"""What a reader must know about a regression's weights and standard errors."""

from collections.abc import Iterator

import numpy as np

from dsml_flower.methods.regression.estimates import Estimated
from dsml_flower.methods.regression.fitting import Solution
from dsml_flower.methods.regression.messages import FitSettings
from dsml_flower.methods.regression.within_sites import Adjusted
from dsml_flower.report.contents import Routine
from dsml_flower.wording.text import counted, listed, quoted

_FEW_PATIENTS = 30
_FEW_ROWS, _FEW_ROWS_FOR_A_PARAMETER = 100, 5
_SUSPECT_SHRINKAGE = 0.25  # of a line's variance by the sandwich, against the model's


def notes(solution: Solution, settings: FitSettings, se: str | None, patients: int) -> Iterator[str]:
    """`se` is what the user asked for."""
    options = solution.terms.schema.options
    if patients:
        yield Routine(f"The errors are clustered by {quoted(options.group or '')}: {counted(patients, 'patient')}.")
    elif options.group is not None:
        yield "⟦se=model⟧ takes a patient's rows as independent, so the standard errors may be far too small."
    elif options.family == "poisson" and settings.robust and se is None:
        yield Routine("The standard errors are robust (sandwich), so the counts need not vary as Poisson's do.")
    if options.weights is not None and settings.weight_unit is not None:
        kind = ", with robust (sandwich) standard errors" if settings.robust else ""
        yield f"{quoted(options.weights)} is not all whole numbers, so it is taken for sampling weights{kind}."
    elif options.weights is not None:
        yield (
            f"{quoted(options.weights)} is all whole numbers, so each row counts as so many patients, "
            f"{solution.copies:,.10g} in all. If these are sampling weights, the standard errors are too small: "
            "divide them by their mean."
        )
    if options.class_weight is not None:
        yield "The classes were weighted, so the intercept is that of equally common classes."
        if se == "model":
            yield "⟦se=model⟧ takes the classes' weights for copies, so the standard errors are far too small."
    if settings.C is not None:
        yield f"The fit is penalised (C = {settings.C:g}): estimates are shrunk, and intervals are approximate."
    if settings.firth:
        yield "The estimates are Firth's. Their intervals are Wald's, which are rough for a term that separates."


def warnings(
    solution: Solution, found: Estimated, settings: FitSettings, se: str | None, patients: int
) -> Iterator[str]:
    if settings.robust:
        yield from _on_a_sandwich(solution, found, patients)
        return
    if settings.weight_unit is not None:
        yield (
            "⟦se=model⟧ takes the weights for the rows' precisions. For sampling or propensity weights, its standard "
            "errors and tests are wrong."
        )
    if solution.terms.schema.outcome.kind == "count":
        yield from _on_poissons_variance(solution, settings, se)


def on_adjustment(adjusted: Adjusted) -> Iterator[str]:
    if adjusted.obstacle is not None:
        yield f"The estimates are not adjusted for site, and may reflect how the sites differ: {adjusted.obstacle}."
    if adjusted.unsettled:
        yield (
            f"Adjusted for site, {listed(adjusted.unsettled, 10)} moved far from the pooled estimate and did not "
            "settle, as under separation within sites. Do not rely on the pooled estimate before you have tried "
            "⟦site_intercepts=True⟧."
        )


def _on_a_sandwich(solution: Solution, found: Estimated, patients: int) -> Iterator[str]:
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
    elif solution.terms.schema.outcome.kind == "count":
        # A level of one or two rows fits them nearly exactly, and so leaves no residuals for its sandwich.
        by_model = np.einsum("ij,ij->i", found.contrasts @ solution.by_model, found.contrasts)
        expected = min(solution.dispersion or 1, 1) * by_model
        shrunk = (found.errors > 0) & (found.errors**2 < _SUSPECT_SHRINKAGE * expected)
        if names := [line.name for line, suspect in zip(found.lines, shrunk, strict=True) if suspect]:
            yield (
                f"The robust standard error of {listed(names)} is less than half of the model's. If only a few rows "
                "stand behind it, it is too small: merge a rare level with another (⟦recode⟧), or use ⟦se=model⟧."
            )


def _on_poissons_variance(solution: Solution, settings: FitSettings, se: str | None) -> Iterator[str]:
    dispersion, spare = solution.dispersion or 0, max(solution.copies - solution.parameters, 1)
    if se is None and not settings.firth:
        yield (
            f"{counted(round(solution.copies), 'row')} are too few for robust standard errors of "
            f"{counted(solution.parameters, 'parameter')}, so these are the model's. They are too small if the counts "
            "vary more than Poisson's do."
        )
    # With rare events over very unequal exposures, Pearson's is large for no fault of the model. The deviance is not.
    if dispersion > max(1.5, 1 + 4 * (2 / spare) ** 0.5) and solution.deviance > 1.2 * spare:
        remedy = " Leave out ⟦firth=True⟧." if settings.firth else " Leave out ⟦se=model⟧." if se else ""
        yield (
            f"The counts vary {dispersion:.3g} times as much as Poisson's do, so these standard errors and p-values "
            f"are too small.{remedy}"
        )
