"""One model's maximum-likelihood fit from sums (GLORE: Wu and others, 2012): over all sites, or at one site alone.

`pose` takes the first trip and gives a `Problem`. `solve_posed` takes Newton's steps from there, and gives a
`Solution`, whose module explains the words "function", "point" and "free".
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.families import FitTotals
from dsml_flower.families.likelihoods.matrix import Derivatives
from dsml_flower.methods.regression import sandwich
from dsml_flower.methods.regression.firth import minimise_firth
from dsml_flower.methods.regression.lasso import minimise_lasso
from dsml_flower.methods.regression.messages import (
    DerivativesWithTheta,
    FitSettings,
    SumGradients,
    SummedDerivatives,
)
from dsml_flower.methods.regression.newton import Minimum, minimise
from dsml_flower.methods.regression.problem import Problem, Summed, firth_path, pose
from dsml_flower.methods.regression.solution import Solution
from dsml_flower.methods.regression.terms import functions_of, outcome_scaling
from dsml_flower.support.errors import RunError
from dsml_flower.support.text import counted
from dsml_flower.tables.schema import Schema

MIN_FOR_A_SANDWICH = 10  # independent rows beyond the parameters. With none, a sandwich is 0
_SEPARATED_LOSS = 0.69  # Below log 2, every row's own class is the likeliest, and a steeper model would do better.
_MAX_TRUSTED_STEP = 0.5  # beyond this, the start's Hessian is too far off to use
_STEP_OF_ALIKE_SITES = 0.05  # A longer first step from the start is taken to show that the sites differ.
_VANISHED_LOSS = 1e-3  # Only separated classes let the loss end below this, whatever their weights.
_EXACT_FIT = 1e-22  # A smaller loss for each residual df is rounding error.


class Trial(NamedTuple):
    """How badly some coefficients fit, with no penalty."""

    coef: np.ndarray
    loss: float
    pearson: float  # Pearson's chi-squared
    with_theta: DerivativesWithTheta | None = None  # its sums, if they have the deviance and the information

    @classmethod
    def of(cls, coef: np.ndarray, sums: SummedDerivatives | DerivativesWithTheta) -> "Trial":
        with_theta = sums if isinstance(sums, DerivativesWithTheta) else None
        return cls(coef, float(sums.loss[0]), float(sums.pearson[0]), with_theta)


def solve(rows: Summed, schema: Schema, settings: FitSettings) -> Solution:
    """Fit one model from start to finish."""
    return solve_posed(rows, pose(rows, schema, settings))


def solve_posed(rows: Summed, problem: Problem) -> Solution:
    """Minimise the loss. Each trip sums it and its derivatives at one point."""
    schema = problem.terms.schema
    settings = problem.settings
    unweighted = schema.options.weights is None and schema.options.class_weight is None
    trials: list[Trial] = []
    _require_rows(problem)

    def total(request: Any) -> Any:
        """Take a trip, and note how badly any trial model fits."""
        sums = rows.total(request)
        if isinstance(sums, SummedDerivatives | DerivativesWithTheta):
            trials.append(Trial.of(request.coef, sums))
            if unweighted and trials[-1].loss < _SEPARATED_LOSS:
                _refuse_separation(schema, settings)
        return sums

    def evaluate(point: np.ndarray) -> Derivatives:
        return problem.derivatives(point, total(problem.request(problem.differentiate, problem.coef(point))))

    if settings.firth:
        path = firth_path(total, problem.terms, problem.columns, settings)
        minimum = minimise_firth(path, problem.start, settings.rounds)
    elif problem.lasso_strengths is not None:
        strengths = np.zeros(len(problem.merged.moment))  # Whatever follows the design's columns is not penalised.
        strengths[: schema.design.width] = problem.lasso_strengths
        near_zero = Derivatives(0.0, -problem.merged.moment[problem.free], problem.metric)
        minimum = minimise_lasso(evaluate, near_zero, strengths[problem.free], settings.rounds, rows.tolerance)
    else:
        start, early_losses = refined_start(rows, problem)
        at_zero = schema.family.loss_at_zero(problem.constants.total_weight, functions_of(schema))
        trips = settings.rounds - len(early_losses)
        penalised = settings.C is not None
        minimum = minimise(evaluate, start, problem.metric, at_zero, trips, penalised, problem.costly, rows.tolerance)
        minimum = replace(minimum, losses=early_losses + minimum.losses)
    solution = solution_at(rows, problem, minimum, trials[-1])
    if not settings.robust or settings.l1 is not None:
        return solution
    # A costly sandwich is taken at the last trial, one step before the estimate. That step is too short to change a
    # sum, and the fit that adjusts for site asks for the same sums there, which the sites have then kept.
    coef = solution.last_trial if problem.costly else solution.coef
    return robust(rows, problem, solution, coef)


def robust(rows: Summed, problem: Problem, solution: Solution, coef: np.ndarray) -> Solution:
    """Return the solution with sandwich standard errors, taken at `coef` in one trip."""
    sums = rows.total(sandwich.request_for(problem, solution, coef))
    return sandwich.with_sandwich(solution, sums, rows.patients, problem.free_intercepts(rows.sites))


def refined_start(
    rows: Summed, problem: Problem, max_first_step: float = _STEP_OF_ALIKE_SITES
) -> tuple[np.ndarray, list[float]]:
    """Return the start after up to two steps with its own Hessian, and the losses on the way.

    Many rows put the start so near that this Hessian serves, and the sites are spared computing theirs.
    After a first step that is longer than `max_first_step`, there is no second.
    """
    start = problem.start
    losses: list[float] = []
    if not problem.starts_near:
        return start, losses
    for _ in range(2):
        sums = rows.total(problem.request(SumGradients, problem.coef(start)))
        flat = Derivatives(float(sums.loss[0]), sums.gradient[problem.free], np.empty(0))
        loss, gradient, _ = problem.penalty.applied(start, flat)
        losses.append(loss)
        step = np.linalg.solve(problem.metric, gradient)
        if np.linalg.norm(step) < _MAX_TRUSTED_STEP:
            start = start - step
        if np.linalg.norm(step) > max_first_step:
            break
    return start, losses


def solution_at(rows: Summed, problem: Problem, minimum: Minimum, last: Trial) -> Solution:
    """Return the solution at a minimum, with the model's own standard errors."""
    schema = problem.terms.schema
    n_rows = problem.n_rows
    n_fitted = len(problem.free)
    if problem.lasso_strengths is not None:  # Its df are the coefficients that are not 0 (Zou and others, 2007).
        n_fitted = int(np.count_nonzero(minimum.point))
    parameters = n_fitted + problem.free_intercepts(rows.sites) * functions_of(schema)
    residual_df = n_rows - parameters
    _require_estimates(minimum, schema, problem.settings, last.loss, residual_df)
    totals = FitTotals(
        loss=last.loss,
        pearson=last.pearson,
        saturated=float(problem.constants.saturated),
        n_rows=n_rows,
        n_parameters=parameters,
        outcome_scale=outcome_scaling(schema)[1],
    )
    deviance = schema.family.deviance(totals)
    if last.with_theta is not None:
        deviance = float(last.with_theta.deviance[0])
        if problem.lasso_strengths is None:
            minimum = replace(minimum, covariance=problem.expected_covariance(minimum.point, last.with_theta))
    solution = Solution(
        terms=problem.terms,
        columns=problem.columns,
        gram=problem.gram,
        minimum=minimum,
        by_model=minimum.covariance,
        correction=0.0,
        n_rows=n_rows,
        units=rows.patients or n_rows,
        parameters=parameters,
        conditional_sites=problem.conditional_sites(rows.sites),
        log_likelihood=schema.family.log_likelihood(totals),
        deviance=deviance,
        dispersion=schema.family.dispersion(totals),
        last_trial=last.coef,
    )
    return replace(solution, minimum=replace(minimum, covariance=solution.model_covariance))


def _require_rows(problem: Problem) -> None:
    """Refuse as few rows as columns. They are fitted exactly, which leaves no variance, or separates the classes."""
    schema = problem.terms.schema
    settings = problem.settings
    if settings.l1 is not None:  # It chooses no more columns than the rows can bear.
        return
    needs_spare_rows = schema.family.estimates_dispersion or (
        schema.family.predicts_classes and not settings.is_penalised
    )
    if not needs_spare_rows or problem.n_rows > len(problem.columns):
        return
    remedy = "Use fewer terms (⟦formula⟧, ⟦drop⟧)."
    if schema.options.complete_cases:
        remedy = (
            "Rows with a missing value are left out. Use fewer terms, above all those with many gaps (⟦formula⟧, "
            "⟦drop⟧), or impute such rows with ⟦impute=20⟧."
        )
    raise RunError(
        f"The model has {counted(len(problem.terms.lines), 'coefficient')} and only "
        f"{counted(round(problem.n_rows), 'row')} to estimate them from. {remedy}"
    )


def _refuse_separation(schema: Schema, settings: FitSettings) -> None:
    """Refuse a model of classes whose loss has shown complete separation, unless a penalty keeps it finite."""
    if schema.family.predicts_classes and not settings.is_penalised:
        firth = " or ⟦firth=True⟧" if schema.family.takes_firth and schema.outcome.count == 2 else ""
        raise RunError(
            "The columns separate the classes completely, so no finite estimate exists. Add a penalty with "
            f"⟦C=1⟧{firth}"
            ", or leave out a column that gives the label away with ⟦drop⟧."
        )


def _require_estimates(
    minimum: Minimum, schema: Schema, settings: FitSettings, loss: float, residual_df: float
) -> None:
    """Refuse a fit that is separated, has not converged, or leaves no residual variance."""
    if loss < _VANISHED_LOSS:
        _refuse_separation(schema, settings)
    if not minimum.converged:
        raise RunError(
            f"Newton's method did not converge in {counted(settings.rounds, 'trip')}, so there is no result. Raise "
            "⟦rounds⟧, or add a stronger penalty, such as ⟦C=1⟧."
        )
    if schema.family.estimates_dispersion and (residual_df <= 0 or loss <= _EXACT_FIT * residual_df):
        raise RunError(
            "The terms fit the outcome exactly, or are as many as the rows, so there are no errors to give. Leave out "
            "a term that the outcome was computed from, or use fewer."
        )
