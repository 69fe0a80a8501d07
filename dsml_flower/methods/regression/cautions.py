"""What a reader must know about a regression's weights and standard errors.

A `weight_unit` in the settings means that the weights are sampling weights, and not frequencies. In messages, ⟦name⟧
marks a setting, which is later spelled as the user would give it.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from dsml_flower.methods.regression.estimates import estimated
from dsml_flower.methods.regression.firth_profile import MAX_LINES
from dsml_flower.methods.regression.messages import FitSettings
from dsml_flower.methods.regression.sandwich import is_zero_or_one
from dsml_flower.methods.regression.solution import Solution
from dsml_flower.methods.regression.within_sites import Adjusted
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import counted, listed, quoted
from dsml_flower.tables.class_weights import BALANCED
from dsml_flower.tables.feature import Feature

# A sandwich comes out too small with fewer patients or rows than these.
_FEW_PATIENTS = 30
_FEW_PATIENTS_FOR_A_PARAMETER = 2
_FEW_ROWS = 100
_FEW_ROWS_FOR_A_PARAMETER = 5
_MANY_COPIES = 5  # a mean frequency weight from which the weights may be a survey's
_ROWS_FOR_A_CELL = 10  # in a table of counts whose outcome is a number


def notes(solution: Solution, settings: FitSettings, se: str | None, patients: int) -> Iterator[Notice]:
    """Yield the notes on how the weights, the penalty and the standard errors were taken.

    `se` is what the user asked for, and `patients` is 0 unless the errors are clustered.
    """
    schema = solution.terms.schema
    options = schema.options
    if patients:
        yield Notice.general(
            f"The errors are clustered by {quoted(options.group or '')}: {counted(patients, 'patient')}.",
            is_routine=True,
        )
    elif options.group is not None and not options.is_group(options.grouping_column or ""):
        yield Notice.general(
            "⟦se=model⟧ takes a patient's rows as independent, so the standard errors may be far too small."
        )
    elif schema.family.robust_by_default and settings.robust and se is None:
        yield Notice.general(schema.family.robust_note, is_routine=True)
    if settings.robust and _is_overdispersed(solution):
        yield Notice.general(
            f"The counts vary {solution.dispersion:.3g} times as much as the family's. The robust standard errors "
            "allow for that, but the AIC does not, and ⟦family=negative-binomial⟧ may fit better."
        )
    if options.weights is not None and options.propensity is None:  # The score's section tells of its weights.
        yield _note_on_weights(options.weights, solution, settings, se)
    if solution.of_few_patients:
        yield (
            Notice.general(
                f"Too few patients stand behind {listed(solution.of_few_patients, 10)} for a sandwich, so there the "
                "standard error is the larger one that the model expects."
            )
        )
    if options.class_weight is not None:
        yield _note_on_class_weights(options.class_weight)
        if se == "model":
            yield Notice.general(
                "⟦se=model⟧ takes the classes' weights for copies, so the standard errors are far too small."
            )
    yield from _on_the_penalty(solution, settings)


def _is_overdispersed(solution: Solution) -> bool:
    residual_df = max(solution.n_rows - solution.parameters, 1)
    family = solution.terms.schema.family
    is_count = family.outcome_kind == "count"
    return is_count and bool(family.dispersion_warnings(solution.dispersion or 0, solution.deviance, residual_df))


def _on_the_penalty(solution: Solution, settings: FitSettings) -> Iterator[Notice]:
    if settings.C is not None:
        yield Notice.general(
            f"The fit is penalised (C = {settings.C:g}): estimates are shrunk, and intervals are approximate."
        )
    if not settings.firth:
        return
    if not solution.profiles:
        yield Notice.general(
            f"The estimates are Firth's. A model of over {MAX_LINES} coefficients has no profile intervals, so these "
            "are Wald's, which are rough for a term that separates."
        )
        return
    yield Notice.general("The estimates are Firth's, with profile intervals and penalised likelihood-ratio tests.")
    lines = solution.fitted_lines()[0]
    unsettled = [line.name for line, profile in zip(lines, solution.profiles, strict=True) if None in profile]
    if unsettled:
        yield Notice.general(
            f"The profile of {listed(unsettled, 10)} did not settle within ⟦rounds⟧, so Wald's figures are given."
        )


def on_the_lasso(solution: Solution, settings: FitSettings) -> Iterator[Notice]:
    """Say what the lasso kept. The notes on standard errors do not apply to it."""
    estimates = estimated(solution)
    slopes = [value for line, value in zip(estimates.lines, estimates.values, strict=True) if line.term]
    n_kept = sum(value != 0 for value in slopes)
    kept = f"The lasso (l1 = {settings.l1:g}) kept {n_kept} of {counted(len(slopes), 'coefficient')}."
    if n_kept:
        yield Notice.general(
            f"{kept} They are shrunk, and were chosen on these rows, so they have no intervals or p-values."
        )
    else:
        yield Notice.general(f"{kept} The model uses no predictor. A smaller ⟦l1⟧ keeps more.")
    weights = solution.terms.schema.options.weights
    if weights is not None:
        yield _note_on_weights(weights, solution, replace(settings, robust=False), None)


def without_errors(solution: Solution, settings: FitSettings) -> Iterator[Notice]:
    """Yield the notes on the weights and the penalty of a fit that gives only estimates."""
    options = solution.terms.schema.options
    if options.weights is not None:
        yield _note_on_weights(options.weights, solution, replace(settings, robust=False), None)
    if options.class_weight is not None:
        yield _note_on_class_weights(options.class_weight)
    if settings.C is not None:
        yield Notice.general(f"The fit is penalised (C = {settings.C:g}), so the estimates are shrunk.")


def _note_on_class_weights(setting: str) -> Notice:
    mix = "equally common classes" if setting == BALANCED else "the weighted mix of classes"
    return Notice.general(f"The classes were weighted, so the intercept is that of {mix}.")


def _note_on_weights(column: str, solution: Solution, settings: FitSettings, se: str | None) -> Notice:
    if settings.weight_unit is None:
        return Notice.general(
            f"{quoted(column)} is all whole numbers, so each row counts as so many patients, "
            f"{solution.n_rows:,.10g} in all. For sampling weights, use ⟦se=sampling⟧."
        )
    kind = ", with robust (sandwich) standard errors" if settings.robust else ""
    reason = "" if se == "sampling" else " is not all whole numbers, so it"
    return Notice.general(f"{quoted(column)}{reason} is taken for sampling weights{kind}.")


def warnings(solution: Solution, settings: FitSettings, se: str | None, patients: int) -> Iterator[Notice]:
    """Warn where the standard errors are likely to be too small."""
    if settings.robust:
        yield from _on_a_sandwich(solution, patients)
        return
    if solution.terms.schema.options.formulas().all_random():
        return  # The random effects take up what a sandwich would.
    if settings.weight_unit is not None:
        yield (
            Notice.general(
                "⟦se=model⟧ takes the weights for the rows' precisions. For sampling or propensity weights, its "
                "standard errors and tests are wrong."
            )
        )
    yield from _on_the_assumed_variance(solution, settings, se)


def on_whole_weights(solution: Solution, settings: FitSettings, n_rows: int, n_sites: int) -> Iterator[Notice]:
    """Warn of large frequency weights, which may be a survey's rounded ones.

    A table of counts has large weights too, but no more rows than it has cells.
    """
    schema = solution.terms.schema
    if schema.options.weights is None or settings.weight_unit or solution.n_rows < _MANY_COPIES * n_rows:
        return
    n_cells = math.prod(_n_values(feature) for feature in schema.design.predictors) * n_sites
    if n_rows > n_cells * (schema.outcome.count or _ROWS_FOR_A_CELL):
        yield (
            Notice.general(
                f"As frequencies, the weights make {counted(n_rows, 'row')} stand for {solution.n_rows:,.0f} "
                "patients. If they are a survey's, these standard errors are far too small: use ⟦se=sampling⟧."
            )
        )


def _n_values(feature: Feature) -> int:
    """Return how many values a column takes, or 0 for a measurement, which no table of counts has."""
    if feature.slots:
        return len(feature.slots)
    if feature.codes:
        return len(feature.codes)
    return 2 if is_zero_or_one(feature) else 0


def on_adjustment(adjusted: Adjusted, has_intercept: bool) -> Iterator[Notice]:
    """Warn if the fit with an intercept for each site could not be made, or did not settle."""
    if adjusted.obstacle is not None:
        yield Notice.general(
            f"The estimates are not adjusted for site, and may reflect how the sites differ: {adjusted.obstacle}."
        )
    if adjusted.unsettled:
        within_sites = "⟦site_intercepts=True⟧" if has_intercept else "⟦baseline=site⟧"
        yield (
            Notice.general(
                f"Adjusted for site, {listed(adjusted.unsettled, 10)} moved far from the pooled estimate and did not "
                "settle, as under separation within sites. Do not rely on the pooled estimate before you have tried "
                f"{within_sites}."
            )
        )


def _on_a_sandwich(solution: Solution, patients: int) -> Iterator[Notice]:
    """Warn of a sandwich that rests on too few patients or rows for its parameters."""
    n_fitted = len(solution.free)
    if patients:
        if patients < max(_FEW_PATIENTS, _FEW_PATIENTS_FOR_A_PARAMETER * n_fitted):
            yield (
                Notice.general(
                    f"With {counted(patients, 'patient')} for {counted(n_fitted, 'parameter')}, clustered errors come "
                    "out too small, and so do the p-values."
                )
            )
        return
    if solution.units < max(_FEW_ROWS, _FEW_ROWS_FOR_A_PARAMETER * solution.parameters):
        yield (
            Notice.general(
                f"With {counted(round(solution.units), 'row')} for {counted(solution.parameters, 'parameter')}, robust "
                "standard errors come out too small, and so do the p-values."
            )
        )


def _on_the_assumed_variance(solution: Solution, settings: FitSettings, se: str | None) -> Iterator[Notice]:
    """Warn where the model's own standard errors rest on a variance that the outcome may well exceed."""
    family = solution.terms.schema.family
    if family.robust_by_default and se is None and not settings.firth:
        yield (
            Notice.general(
                f"{counted(round(solution.n_rows), 'row')} are too few for robust standard errors of "
                f"{counted(solution.parameters, 'parameter')}, so these are the model's. "
                f"{family.too_few_rows_for_robust_errors()}"
            )
        )
    remedy = ""
    if settings.firth:
        remedy = " Leave out ⟦firth=True⟧."
    elif se:
        remedy = " Leave out ⟦se=model⟧."
    residual_df = max(solution.n_rows - solution.parameters, 1)
    for warning in family.dispersion_warnings(solution.dispersion or 0, solution.deviance, residual_df):
        yield Notice.general(warning + remedy)
