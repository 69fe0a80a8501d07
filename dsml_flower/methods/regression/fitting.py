"""One model's maximum-likelihood fit from sums (GLORE: Wu and others, 2012): over all sites, or at one site alone.

`pose` takes the first trip and gives a `Problem`. `solve_posed` takes Newton's steps from there, and gives a
`Solution`. A "function" is a linear predictor, and `coef` has a row for each. A "point" is the flat vector of the
parameters that are fitted, or "free": the others are reference levels or collinear, and stay 0. A line is one estimate
of the table of coefficients, such as `age` or `sex=male`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dsml_flower.families import FitTotals
from dsml_flower.families.likelihoods.matrix import Derivatives
from dsml_flower.methods.regression import sandwich
from dsml_flower.methods.regression.firth import Path, minimise_firth
from dsml_flower.methods.regression.lasso import minimise_lasso, strengths_of
from dsml_flower.methods.regression.messages import (
    DerivativesWithTheta,
    Differentiate,
    DifferentiateWithTheta,
    FitLocally,
    FitSettings,
    LogisticSettings,
    Start,
    StartConstants,
    SumColumns,
    SumGradients,
    SumLeverages,
    SummedDerivatives,
    require_narrow,
)
from dsml_flower.methods.regression.mixed.results import RandomEffects
from dsml_flower.methods.regression.newton import Minimum, NewtonStep, Penalty, independent_columns, minimise
from dsml_flower.methods.regression.terms import Line, Terms, functions_of, outcome_scaling
from dsml_flower.support.errors import RunError
from dsml_flower.support.lazy import cached_property
from dsml_flower.support.text import counted
from dsml_flower.tables.schema import Schema

Asked = TypeVar("Asked")
LOCAL_C = 1.0  # The inverse penalty of a site's own fit, unless the user gave a C.
MIN_FOR_A_SANDWICH = 10  # independent rows beyond the parameters. With none, a sandwich is 0
_ROWS_FOR_A_PARAMETER = 500  # With more, the sites' own fits give a start that is near the pooled one.
_WORTH_SPARING = 1e9  # multiplications in a Hessian
_SEPARATED_LOSS = 0.69  # Below log 2, every row's own class is the likeliest, and a steeper model would do better.
_MAX_TRUSTED_STEP = 0.5  # beyond this, the start's Hessian is too far off to use
_STEP_OF_ALIKE_SITES = 0.05  # A longer first step from the start is taken to show that the sites differ.
_FEW_ROUNDS = 10  # With no more trips than this, none is spent on a gradient alone.
_VANISHED_LOSS = 1e-3  # Only separated classes let the loss end below this, whatever their weights.
_EXACT_FIT = 1e-22  # A smaller loss for each residual df is rounding error.


class Summed(NamedTuple):
    """The rows of a fit, which are reached only through sums over them."""

    total: Callable[[Any], Any]  # a request to the sum of its replies
    sites: int
    patients: int  # 0, unless the errors are to be clustered by them
    tolerance: float = 0.0  # of the last step, in standard errors, where the sums are only approximate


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


class Profile(NamedTuple):
    """A line's 95% profile interval, and its likelihood-ratio test. None is a search that did not settle."""

    low: float | None
    high: float | None
    p_value: float | None


@dataclass(frozen=True)
class Solution:
    """A fitted model, in the encoded columns.

    A model has one linear predictor, or "function", for each class but the first, and otherwise just one.
    `minimum` is over the `columns` that are fitted, for each function in turn.
    """

    terms: Terms
    columns: list[int]
    gram: np.ndarray  # of all columns, by which the others were found collinear
    minimum: Minimum  # its covariance is that of the errors which were asked for
    by_model: np.ndarray  # the inverse of the Hessian
    correction: float  # of a sandwich for small samples; 0 without one
    n_rows: float  # the rows, by their frequency weights
    units: float  # those that are independent: the patients, or else `n_rows`
    parameters: int  # with the sites' intercepts, but for those that are conditioned out
    conditional_sites: int  # that gave the conditional likelihood
    log_likelihood: float
    deviance: float
    dispersion: float | None  # Pearson's, in the outcome's own unit
    last_trial: np.ndarray  # the coefficients at which the sites last gave a Hessian
    of_few_patients: tuple[str, ...] = ()  # the lines whose sandwich gave way to the model's variance
    profiles: tuple[Profile, ...] = ()  # of each fitted line, if they take the place of Wald's intervals
    random: RandomEffects | None = None  # of a mixed model

    @property
    def free(self) -> np.ndarray:
        return _free(self.terms, self.columns)

    @property
    def coef(self) -> np.ndarray:
        return _coef(self.terms, self.columns, self.minimum.point)

    def fitted_lines(self) -> tuple[list[Line], np.ndarray]:
        """Return the lines that were not dropped as collinear, and their contrasts among the fitted columns."""
        fitted = set(self.columns)
        lines = [line for line in self.terms.lines if line.column in fitted]
        contrasts = [line.contrast[self.columns] for line in lines]
        return lines, np.reshape(contrasts, (len(lines), len(fitted)))

    @property
    def has_sandwich(self) -> bool:
        return bool(self.correction)

    @property
    def spare_units(self) -> float:
        """The independent patients or rows beyond the number of parameters."""
        return self.units - self.parameters

    @property
    def model_covariance(self) -> np.ndarray:
        """What the covariance would be without a sandwich."""
        schema = self.terms.schema
        if not schema.family.estimates_dispersion:
            return self.by_model
        return self.by_model * (self.dispersion or 0) / outcome_scaling(schema)[1] ** 2

    @property
    def df(self) -> float | None:
        """The df of Student's t, where the standard errors rest on an estimated dispersion.

        Each line of a linear mixed model has its own, and this is the least of them.
        """
        if self.random is not None and self.random.df is not None:
            return min(map(self.random.df.of, self.fitted_lines()[1]), default=None)
        by_variance = self.terms.schema.family.estimates_dispersion and not self.has_sandwich
        return self.n_rows - self.parameters if by_variance else None

    def df_of(self, contrasts: np.ndarray) -> float | None:
        """Return the df of one contrast of the fitted parameters, or the denominator's df of several."""
        if self.random is not None and self.random.df is not None:
            return self.random.df.of(contrasts)
        return self.df


def _free(terms: Terms, columns: list[int]) -> np.ndarray:
    """Return the positions of the fitted parameters in `coef.ravel()`."""
    functions = functions_of(terms.schema)
    return np.arange(functions * terms.width).reshape(functions, terms.width)[:, columns].ravel()


def _coef(terms: Terms, columns: list[int], point: np.ndarray) -> np.ndarray:
    """Return all coefficients from the fitted parameters. The others are 0."""
    coef = np.zeros((functions_of(terms.schema), terms.width))
    coef[:, columns] = point.reshape(len(coef), len(columns))
    return coef


def _among(matrix: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Return a copy of the fitted parameters' rows and columns."""
    return matrix.copy() if len(free) == len(matrix) else matrix[np.ix_(free, free)]


@dataclass(frozen=True)
class Problem:
    """A model after its first trip, in which each site sent its loss's second-order expansion about its own fit.

    These quadratic models add up. The minimum of their sum is the start, and its Hessian finds the collinear columns.
    """

    terms: Terms
    settings: FitSettings
    profiled: bool  # only slopes are fitted: each site profiles out its intercept, or the family has none
    merged: Start  # the sum of those models
    gram: np.ndarray  # their Hessian over all columns, summed over the functions
    columns: list[int]  # those that are fitted
    lasso_strengths: np.ndarray | None = None  # of each column of the design

    @cached_property
    def constants(self) -> StartConstants:
        return StartConstants(*self.merged.constants)

    @cached_property
    def free(self) -> np.ndarray:
        return _free(self.terms, self.columns)

    @cached_property
    def penalty(self) -> Penalty:
        """The ridge penalty. The sums are always of scaled columns, so without scaling it is put in their own units."""
        schema = self.terms.schema
        units = schema.design.scalings()[1] if schema.options.scaling == "none" else np.ones(schema.design.width)
        strengths = np.pad(units**-2, (0, len(self.terms.extra) + 1))  # Only the slopes are penalised.
        return Penalty(functions_of(schema) + 1, strengths[self.columns] / (self.settings.C or np.inf))

    @cached_property
    def metric(self) -> np.ndarray:
        """The penalised Hessian of the sites' summed quadratic models."""
        return self.penalty.add_to(_among(self.merged.hessian, self.free))

    @cached_property
    def start(self) -> np.ndarray:
        """The minimum of those models."""
        start = np.linalg.solve(self.metric, self.merged.moment[self.free])
        for place in self.extra_places:
            if start[place] <= 0:
                start[place] = self.terms.schema.family.extra_at_fresh_start
        return start

    @cached_property
    def extra_places(self) -> list[int]:
        """The positions of the family's extra parameters in a point."""
        return [place for place, column in enumerate(self.columns) if column in self.terms.extra]

    @property
    def costly(self) -> bool:
        """Whether a Hessian takes long enough to be worth sparing."""
        return self.merged.rows * len(self.free) ** 2 > _WORTH_SPARING

    @property
    def starts_near(self) -> bool:
        """Whether the start is worth refining by gradients alone. That of least squares is exact already."""
        if self.terms.extra:  # A step without their own Hessian could take them out of bounds.
            return False
        large = self.costly and self.merged.rows > _ROWS_FOR_A_PARAMETER * len(self.free)
        return large and not self.terms.schema.family.is_least_squares and self.settings.rounds > _FEW_ROUNDS

    @property
    def n_rows(self) -> float:
        """The rows, by their frequency weights. A row with a sampling weight counts once."""
        return float(self.merged.rows if self.settings.weight_unit else self.constants.total_weight)

    def conditional_sites(self, sites: int) -> int:
        """Count the sites that gave the conditional likelihood. One without rows sends zeros, and so is counted."""
        if not (self.profiled and self.settings.conditional_up_to):
            return 0
        return sites - round(self.constants.free_sites)

    def free_intercepts(self, sites: int) -> int:
        """Count the sites that have an intercept in the likelihood."""
        return sites - self.conditional_sites(sites) if self.settings.site_intercepts else 0

    def coef(self, point: np.ndarray) -> np.ndarray:
        return _coef(self.terms, self.columns, point)

    @property
    def differentiate(self) -> type[Differentiate] | type[DifferentiateWithTheta]:
        """The kind of request for the sums that `derivatives` takes."""
        return DifferentiateWithTheta if self.terms.schema.family.has_theta else Differentiate

    def request(self, kind: Callable[..., Asked], coef: np.ndarray) -> Asked:
        """Return a request of this kind for sums at `coef`, with the fit's settings."""
        return kind(coef=coef, **_shared_fields(self.settings, self.profiled))

    def derivatives(self, point: np.ndarray, sums: SummedDerivatives | DerivativesWithTheta) -> Derivatives:
        """Return the derivatives in the fitted parameters. The penalty is added once, here."""
        fitted = Derivatives(float(sums.loss[0]), sums.gradient[self.free], _among(sums.hessian, self.free))
        penalised = self.penalty.applied(point, fitted)
        for place in self.extra_places:
            self.terms.schema.family.steer(penalised, place, point[place], self.metric[place, place])
        return penalised

    def expected_covariance(self, point: np.ndarray, sums: DerivativesWithTheta) -> np.ndarray:
        """Return the inverse of the expected information, in the directions that have any."""
        expected = self.derivatives(point, replace(sums, hessian=sums.information))
        return NewtonStep(point, expected, self.metric).covariance()


def _shared_fields(settings: FitSettings, profiled: bool) -> dict[str, Any]:
    """Return the fields that all requests of one fit share."""
    return {
        "profiled": profiled,
        "weight_unit": settings.weight_unit,
        "hidden": settings.hidden,
        "conditional_up_to": settings.conditional_up_to,
    }


def pose(rows: Summed, schema: Schema, settings: FitSettings) -> Problem:
    """Set up a fit in one trip. Sites send the quadratic models of their own lightly penalised fits."""
    require_narrow(schema)
    profiled = settings.site_intercepts or not schema.family.has_intercept
    functions = functions_of(schema)
    terms = Terms(schema, profiled, settings.reference, penalised=settings.C is not None)
    own_fit = LogisticSettings(C=settings.C or LOCAL_C)
    merged = rows.total(FitLocally(settings=own_fit, **_shared_fields(settings, profiled)))
    # Each function's own block of the Hessian is columns by columns. Their sum shows which columns are collinear.
    gram = np.einsum("kikj->ij", merged.hessian.reshape(functions, terms.width, functions, terms.width))
    idle = {column for column in terms.extra if not gram[column, column]}  # as is the gap of a class without rows
    if settings.l1 is not None:
        return _with_lasso(rows, Problem(terms, settings, profiled, merged, gram, sorted(set(terms.order) - idle)))
    if settings.C is None:
        columns = independent_columns(gram, terms.order)
    else:
        columns = sorted(set(terms.columns_to_fit_if_penalised()) - idle)
    return Problem(terms, settings, profiled, merged, gram, columns)


def _with_lasso(rows: Summed, problem: Problem) -> Problem:
    """Return the problem with the lasso's penalty, in one trip. It keeps collinear columns, and chooses among them."""
    assert problem.settings.l1 is not None
    moments = rows.total(SumColumns(weight_unit=problem.settings.weight_unit))
    strengths = strengths_of(moments, problem.terms.schema, problem.settings.l1)
    constant = set(np.flatnonzero(strengths.is_constant).tolist())
    columns = [column for column in problem.columns if column not in constant]
    return replace(problem, columns=columns, lasso_strengths=strengths.by_column)


def firth_path(total: Callable[[Any], Any], terms: Terms, columns: list[int], settings: FitSettings) -> Path:
    """Return a walk over Firth's penalised loss, in the fitted `columns`."""
    free = _free(terms, columns)

    def evaluate(point: np.ndarray) -> Derivatives:
        sums = total(Differentiate(coef=_coef(terms, columns, point), **_shared_fields(settings, profiled=False)))
        return Derivatives(float(sums.loss[0]), sums.gradient[free], _among(sums.hessian, free))

    def penalty_gradient_at(point: np.ndarray, root: np.ndarray) -> np.ndarray:
        among_all = np.eye(terms.width)[:, free] @ root
        request = SumLeverages(coef=_coef(terms, columns, point), root=among_all, weight_unit=settings.weight_unit)
        return total(request).penalty_gradient[free]

    return Path(evaluate, penalty_gradient_at)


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
            "⟦drop⟧), or keep such rows with ⟦complete_cases=False⟧."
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
