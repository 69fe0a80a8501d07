"""A site's half of a regression. It needs NumPy only, so each deployed trip starts quickly.

A line is one estimate of the table of coefficients, such as `age` or `sex=male`. A "function" is a linear predictor,
and a "place" is the function and the column of a line.

In a `profiled` request, the site has its own intercept, and eliminates it from its sums. A request with `hidden`
belongs to the adjustment for site: the second fit, with such intercepts, that is made beside a pooled one. Its `hidden`
columns are left out of the sums. `rows.on_totals` means that the disclosure rules judge the masked total, and not this
site's rows alone.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from dsml_flower.disclosure.own_results import OWN_ESTIMATES, OWN_INTERCEPT
from dsml_flower.disclosure.sizes import NARROW_HESSIAN, Hessian
from dsml_flower.disclosure.within_sets import apart_within_sets
from dsml_flower.disclosure.within_sites import HIDDEN_MEANS, NO_THIN_LINES
from dsml_flower.families.likelihoods.base import Likelihood, SiteRows
from dsml_flower.families.likelihoods.matrix import Derivatives
from dsml_flower.families.likelihoods.negative_binomial import NegativeBinomialLikelihood
from dsml_flower.families.likelihoods.ordinal import OrdinalLikelihood
from dsml_flower.methods.regression.competing import site as _competing  # noqa: F401 (it registers a handler)
from dsml_flower.methods.regression.concentration import concentration_of
from dsml_flower.methods.regression.estimates import entangled, estimated
from dsml_flower.methods.regression.firth import penalty_sums
from dsml_flower.methods.regression.fitting import MIN_FOR_A_SANDWICH, Solution, Summed
from dsml_flower.methods.regression.hazards.stratified.site import require_enough_within_site
from dsml_flower.methods.regression.intercept_errors import intercept_variances
from dsml_flower.methods.regression.logistic import against_first_class, for_every_class
from dsml_flower.methods.regression.messages import (
    AskAboutIntercept,
    ColumnMoments,
    CountWithinSites,
    DerivativesWithTheta,
    Differentiate,
    DifferentiateWithTheta,
    ExamineWeights,
    FitAlone,
    FitIntercept,
    FitLocally,
    FitSettings,
    InterceptSettings,
    InterceptSums,
    InterceptTerms,
    Leverages,
    LogisticSettings,
    OfSlopes,
    ScoreProducts,
    SiteEstimates,
    SiteIntercept,
    Start,
    StartConstants,
    SumColumns,
    SumForIntercept,
    SumGradients,
    SumLeverages,
    SummedDerivatives,
    SummedGradient,
    SumPatients,
    WeightKind,
    WithinSiteCounts,
    require_narrow,
)
from dsml_flower.methods.regression.mixed.messages import SumMarginalProducts
from dsml_flower.methods.regression.mixed.site import products_for_own_fit, without_site_term
from dsml_flower.methods.regression.mixed.solver import solve_any
from dsml_flower.methods.regression.own_fit import fit_for_a_start, fit_penalised
from dsml_flower.methods.regression.profiling import Elimination
from dsml_flower.methods.regression.proportional_odds.messages import SumByThreshold, ThresholdSums
from dsml_flower.methods.regression.proportional_odds.sums import score_and_information, without_own_intercept
from dsml_flower.methods.regression.random_effects import site as random_effects_site  # noqa: F401 - for its handlers
from dsml_flower.methods.regression.terms import Line, Terms, functions_of, outcome_scaling
from dsml_flower.models.predictors import Linear, Logistic
from dsml_flower.models.proportional_odds import with_extra_parameters
from dsml_flower.site.answers.leverage import (
    among_others,
    matrix_of,
    may_add_within_sites,
    model_rows,
    outcome_varies,
    would_stand_out,
)
from dsml_flower.site.cohorts.guard import may_give_own_figures
from dsml_flower.site.handlers import handler_for, handles, trains_alone
from dsml_flower.site.site import Rows
from dsml_flower.site.workspace import Value
from dsml_flower.support.errors import RunError
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.spells import spells_of

_MAX_TO_KEEP = 500  # parameters of the Hessians that stay in memory, one for each trip
_WHOLE = 1e-9  # what rounding may add to a whole weight


# The site's likelihood


def quadratic_model(coef: np.ndarray, derivatives: Derivatives) -> tuple[np.ndarray, np.ndarray]:
    """Return H and m of the loss near `coef`, as t'Ht / 2 - m't. These add up over sites, wherever each was taken."""
    return derivatives.hessian, derivatives.hessian @ coef.ravel() - derivatives.gradient


def likelihood_of(rows: Rows, weight_unit: float | None = None) -> Likelihood:
    """Return the likelihood of the training rows. `weight_unit` is the mean of sampling weights, if they are such."""
    schema = rows.schema

    def column(role: str) -> np.ndarray:
        """Return the values of the column with a role, such as the exposure, or ones if the study has none."""
        name = schema.options.roles().get(role)
        if name is None:
            return np.ones(len(rows.y))
        return rows.table.column(name).values[rows.training_indices]

    y = rows.y
    if schema.family.is_least_squares:
        centre, scale = outcome_scaling(schema)
        y = (y - centre) / scale
    outcome = rows.design.feature(rows.outcome.column) if schema.family.outcome_is_number else None
    site_rows = SiteRows(
        X=matrix_of(rows),
        y=y,
        weights=rows.weights if weight_unit is None else rows.weights / weight_unit,
        has_sampling_weights=weight_unit is not None,
        n_classes=rows.outcome.count,
        outcome_mean=math.nan if outcome is None else outcome.mean,
        outcome_sd=math.nan if outcome is None else outcome.scale,
        column=column,
        spells=lambda: spells_of(rows.table, schema).take(rows.training_indices),
        remember=lambda name, compute: rows.remember((name, weight_unit), compute),
    )
    return schema.family.likelihood(site_rows)


def score_products(rows: Rows, likelihood: Likelihood, coef: np.ndarray, weight_unit: float | None) -> np.ndarray:
    """Return the summed outer products of each patient's score, which are the middle of a sandwich.

    A frequency weight w makes w copies of a row. Under `groups` they are all one patient's. Without groups each copy is
    a patient, so the row adds w times its product, and not w squared. A sampling weight, or a class's weight, makes no
    copies: it multiplies a patient's score. `weight_unit` is None unless the weights are sampling weights.
    """
    if rows.table.groups is not None:
        return likelihood.group_products(coef, likelihood.weights, rows.table.groups[rows.training_indices])
    if weight_unit is None:
        return likelihood.row_products(coef, likelihood.weights / np.sqrt(rows.frequency_weights))
    return likelihood.row_products(coef, likelihood.weights)


@trains_alone(LogisticSettings)
def fit_alone(settings: LogisticSettings, rows: Rows) -> Logistic:
    return Logistic(
        for_every_class(fit_penalised(matrix_of(rows), rows.y, rows.outcome.count, settings.C, rows.weights))
    )


# Sums, of which the coordinator takes the total


@handles(ExamineWeights)
def examine_weights(request: ExamineWeights, rows: Rows) -> WeightKind:
    """Send the weights' total, and whether any is fractional, which makes them sampling weights.

    The held-back rows are looked at too, so that every fold reads the weights alike.
    """
    name = rows.schema.options.weights or ""
    weights = rows.table.column(name).values
    fractional = np.any(np.abs(weights - np.rint(weights)) > _WHOLE * np.minimum(weights, 1))
    total = rows.frequency_weights.sum() / rows.design.feature(name).mean  # a masked sum has a fixed number of decimals
    return WeightKind(rows=len(rows.y), total=np.array([total]), fractional=np.array([float(fractional)]))


@handles(SumColumns)
def sum_columns(request: SumColumns, rows: Rows) -> ColumnMoments:
    """Send the weighted sums by which the lasso standardises each column of the matrix."""
    weights = rows.weights / (request.weight_unit or 1)
    products = matrix_of(rows).products(weights)  # Its last column is that of the ones.
    return ColumnMoments(
        rows=len(rows.y), weight=products[-1, -1:], sums=products[-1, :-1], squares=products.diagonal()[:-1].copy()
    )


@handles(CountWithinSites)
def count_within_sites(request: CountWithinSites, rows: Rows) -> WithinSiteCounts:
    """Count the patients who differ from the site's others in each column, and the patients of each class.

    No count goes beyond `enough`. The reply also says whether this site would add to the adjustment's sums, and whether
    it is too small to hide in them.
    """
    columns = np.zeros(rows.design.width, int)
    outcomes = np.zeros(max(rows.outcome.count, 1), int)
    # With one outcome, the site's intercept fits every row, so none of them counts.
    if outcome_varies(rows.y, rows.schema):
        if rows.outcome.kind == "survival":
            columns = apart_within_sets(matrix_of(rows), rows.training, rows.schema, request.enough)
        else:
            columns = NO_THIN_LINES.measure(matrix_of(rows), rows.training.patient_numbers, request.enough)
        for index in range(rows.outcome.count):
            outcomes[index] = min(rows.table.patients(rows.training_indices[rows.y == index]), request.enough)
    min_cell = min(rows.min_cell, request.enough)
    return WithinSiteCounts(
        rows=len(rows.y),
        columns=NO_THIN_LINES.without_few(columns, min_cell),
        outcomes=NO_THIN_LINES.without_few(outcomes, min_cell),
        sites=np.array([may_add_within_sites(rows), would_stand_out(rows)], int),
    )


def _unconditional_for(request: OfSlopes, rows: Rows) -> Likelihood:
    """Return the ordinary likelihood. Refuse an adjustment for site that would reveal this site's means."""
    is_adjustment = request.hidden is not None
    if is_adjustment and rows.on_totals:
        HIDDEN_MEANS.require(among_others(rows), rows.site.policy)
    if is_adjustment:
        require_enough_within_site(rows)
    return likelihood_of(rows, request.weight_unit)


def _likelihood_for(request: OfSlopes, rows: Rows) -> Likelihood:
    """Return the likelihood for a request: at a small site, that conditional on its number of events."""
    likelihood = _unconditional_for(request, rows)
    if _is_conditional(request, rows):
        return likelihood.conditional()
    return likelihood


def _is_conditional(request: OfSlopes, rows: Rows) -> bool:
    """Return whether the site is small enough to give the conditional likelihood.

    All its rows count, so that its folds are fitted as the whole is.
    """
    if not (request.profiled and rows.schema.family.has_conditional_likelihood(rows.outcome.count)):
        return False
    weights = rows.schema.options.weights
    n_weighted_rows = rows.table.n_rows if weights is None else rows.table.column(weights).values.sum()
    return bool(n_weighted_rows <= request.conditional_up_to)


@handles(FitLocally)
def fit_locally(request: FitLocally, rows: Rows) -> Start:
    """Send the quadratic model of the loss at the site's own fit."""
    likelihood = _unconditional_for(request, rows)
    C = request.settings.C
    is_adjustment = request.hidden is not None
    coef, derivatives = _kept_for_adjustment(
        rows, ("own fit", C, request.weight_unit), lambda: fit_for_a_start(likelihood, C)
    )
    hessian, moment = quadratic_model(coef, _without(likelihood.idle_parameters(), derivatives))
    intercept_gain = 0.0
    if request.profiled:
        eliminate = _elimination(request, likelihood, hessian)
        if is_adjustment:
            intercept_gain = 2 * eliminate.gain(moment)
        # The intercept absorbs a column that is constant at this site, which would be left as rounding noise.
        varies = np.tile(np.append(likelihood.X.varies(), np.ones(likelihood.n_extra, bool)), len(coef))
        hessian = eliminate.both(hessian) * np.outer(varies, varies)
        moment = eliminate.left(moment) * varies
    constants = StartConstants(
        total_weight=likelihood.weights.sum(),
        saturated=likelihood.saturated(),
        intercept_gain=intercept_gain,
        free_sites=0 if _is_conditional(request, rows) else 1,
        loss_at_zero=derivatives.loss if is_adjustment and rows.schema.family.is_least_squares else 0.0,
    )
    return Start(rows=len(rows.y), hessian=hessian, moment=moment, constants=np.array(constants))


@handles(DifferentiateWithTheta)
def differentiate_with_theta(request: DifferentiateWithTheta, rows: Rows) -> DerivativesWithTheta:
    """Send what `differentiate` does, with the observed Hessian as well as the expected one."""
    likelihood = _likelihood_for(request, rows)
    if not isinstance(likelihood, NegativeBinomialLikelihood):
        raise RunError("it was asked for theta in a family that has none.")
    coef = _with_intercepts(request.coef, likelihood)
    (loss, gradient, information), pearson = _derivatives(request, rows, likelihood, coef)
    hessian = likelihood.observed_hessian(coef, information)
    if request.profiled:
        eliminate = _elimination(request, likelihood, hessian)
        loss -= eliminate.gain(gradient)
        gradient = eliminate.left(gradient)
        hessian = eliminate.both(hessian)
        information = _elimination(request, likelihood, information).both(information)
    return DerivativesWithTheta(
        rows=len(rows.y),
        loss=np.array([loss]),
        pearson=np.array([pearson]),
        gradient=gradient,
        hessian=hessian,
        information=information,
        deviance=np.array([likelihood.deviance(coef)]),
    )


def _without(parameters: np.ndarray, derivatives: Derivatives) -> Derivatives:
    """Return the derivatives with zeros for these parameters."""
    if not parameters.size:
        return derivatives
    is_kept = ~np.isin(np.arange(len(derivatives.gradient)), parameters)
    return Derivatives(
        derivatives.loss, derivatives.gradient * is_kept, derivatives.hessian * np.outer(is_kept, is_kept)
    )


@handles(Differentiate)
def differentiate(request: Differentiate, rows: Rows) -> SummedDerivatives:
    """Send the loss, gradient and Hessian. If `profiled`, the site's own intercepts are eliminated from them."""
    likelihood = _likelihood_for(request, rows)
    coef = _with_intercepts(request.coef, likelihood)
    derivatives, pearson = _derivatives(request, rows, likelihood, coef)
    loss, gradient, hessian = derivatives
    if request.profiled:
        eliminate = _elimination(request, likelihood, hessian)
        loss -= eliminate.gain(gradient)
        gradient = eliminate.left(gradient)
        hessian = eliminate.both(hessian)
    return SummedDerivatives(
        rows=len(rows.y), loss=np.array([loss]), pearson=np.array([pearson]), gradient=gradient, hessian=hessian
    )


@handles(SumGradients)
def sum_gradients(request: SumGradients, rows: Rows) -> SummedGradient:
    """Send the loss and gradient. At a site's best intercepts their gradient is 0, so nothing is eliminated."""
    likelihood = _likelihood_for(request, rows)
    coef = _with_intercepts(request.coef, likelihood)
    loss, gradient, _ = likelihood.derivatives(coef, curved=False)
    gradient = gradient.reshape(coef.shape)[:, : request.coef.shape[1]]
    gradient[:, _hidden_columns(request, likelihood)] = 0
    return SummedGradient(rows=len(rows.y), loss=np.array([loss]), gradient=gradient.ravel())


@handles(SumLeverages)
def sum_leverages(request: SumLeverages, rows: Rows) -> Leverages:
    """Send this site's part of the gradient of Firth's penalty."""
    if not rows.schema.family.takes_firth:
        raise RunError("it was asked for Firth's penalty in a family that has none.")
    likelihood = likelihood_of(rows, request.weight_unit)
    return Leverages(
        rows=len(rows.y),
        penalty_gradient=penalty_sums(likelihood.X.dense(), *likelihood.skews(request.coef), request.root),
    )


@handles(SumPatients)
def sum_patients(request: SumPatients, rows: Rows) -> ScoreProducts:
    """Send the middle of a sandwich, and how many patients each line rests on."""
    likelihood = _likelihood_for(request, rows)
    coef = _with_intercepts(request.coef, likelihood)
    key = "score products", type(likelihood), coef.tobytes(), request.weight_unit
    products = _kept_for_adjustment(rows, key, lambda: score_products(rows, likelihood, coef, request.weight_unit))
    if request.profiled:
        derivatives, _ = _derivatives(request, rows, likelihood, coef)
        products = _elimination(request, likelihood, derivatives.hessian).both(products)
    concentration = np.zeros((2, len(request.directions)))
    if request.directions.size:
        frequency_weights = rows.frequency_weights if request.weight_unit is None else np.ones(len(rows.y))
        groups = None if rows.table.groups is None else rows.table.groups[rows.training_indices]
        directions = request.directions.copy()
        directions[:, _hidden_columns(request, likelihood)] = 0
        directions = np.delete(directions, range(likelihood.X.width, likelihood.width), axis=1)
        concentration = concentration_of(
            likelihood.X, likelihood.curvatures(coef), directions, likelihood.weights, frequency_weights, groups
        )
    return ScoreProducts(rows=len(rows.y), score_products=products, concentration=concentration)


@handles(SumByThreshold)
def sum_by_threshold(request: SumByThreshold, rows: Rows) -> ThresholdSums:
    """Send the sums that test proportional odds. Nobody asked for that test, so it is declined rather than refused.

    In a masked study, the coordinator has every site's limit, and does not ask beyond it.
    """
    likelihood = likelihood_of(rows, request.weight_unit)
    if not isinstance(likelihood, OrdinalLikelihood):
        raise RunError("it was asked to test proportional odds in a family that has none.")
    size = request.size(rows.schema)
    if not rows.header.peers and not NARROW_HESSIAN.allows(Hessian(size, rows.sizes), rows.site.policy):
        zeros = np.zeros((size, size))
        return ThresholdSums(rows=len(rows.y), score=np.zeros(size), information=zeros, declined=np.ones(1))
    coef = _with_intercepts(request.coef, likelihood)
    score, information = score_and_information(likelihood, matrix_of(rows), coef, list(request.columns))
    if coef.size > request.coef.size:
        score, information = without_own_intercept(score, information, rows.outcome.count - 1)
    return ThresholdSums(rows=len(rows.y), score=score, information=information, declined=np.zeros(1))


def _with_intercepts(coef: np.ndarray, likelihood: Likelihood) -> np.ndarray:
    """Return the coefficients, with the site's best intercepts if they are slopes alone."""
    return likelihood.with_intercepts(coef) if coef.shape[1] == likelihood.width else coef


def _kept_for_adjustment(rows: Rows, key: Hashable, compute: Callable[[], Value]) -> Value:
    """Compute a value, and keep it for the fit that adjusts for site. A fold has no such fit."""
    return rows.remember(key, compute) if rows.header.fold is None else compute()


def _derivatives(request: OfSlopes, rows: Rows, likelihood: Likelihood, coef: np.ndarray) -> tuple[Derivatives, float]:
    """Return the derivatives and Pearson's statistic. They are kept for reuse unless the Hessian is large."""
    if coef.size > _MAX_TO_KEEP:
        return likelihood.with_pearson(coef)
    return _kept_for_adjustment(
        rows,
        ("derivatives", type(likelihood), coef.tobytes(), request.weight_unit),
        lambda: likelihood.with_pearson(coef),
    )


def _hidden_columns(request: OfSlopes, likelihood: Likelihood) -> list[int]:
    """Return the columns that this site leaves out of its sums.

    In an adjustment for site, a site whose rows all have one outcome leaves out every column. Its own intercept fits
    those rows, so they say nothing of the slopes.
    """
    if request.hidden is not None and likelihood.has_one_outcome():
        return list(range(likelihood.width))
    return list(request.hidden or ())


def _elimination(request: OfSlopes, likelihood: Likelihood, hessian: np.ndarray) -> Elimination:
    return Elimination(hessian, likelihood.width, _hidden_columns(request, likelihood))


# The site's own intercept and estimates, which leave only if its policy allows


@handles(AskAboutIntercept)
def tell_about_intercept(request: AskAboutIntercept, rows: Rows) -> InterceptTerms:
    """Say whether this site will withhold its intercept."""
    return InterceptTerms(withheld=_withholds_intercept(rows))


def _withholds_intercept(rows: Rows) -> bool:
    """Return whether the rule on intercepts, or the site's record of earlier studies, forbids showing it."""
    is_allowed = OWN_INTERCEPT.allows_own(rows.training, rows.schema, rows.sizes, rows.site.policy)
    return not (is_allowed and may_give_own_figures(rows))


@handles(SumForIntercept)
def sum_for_intercept(request: SumForIntercept, rows: Rows) -> InterceptSums:
    """Send the sums from whose total the coordinator finds one intercept for all sites."""
    if not rows.schema.family.has_intercept:
        raise RunError("it was asked for an intercept in a family that has none.")
    return InterceptSums(
        rows=len(rows.y), sums=likelihood_of(rows, request.weight_unit).sums_for_intercepts(request.coef)
    )


@trains_alone(InterceptSettings)
def with_own_intercept(settings: InterceptSettings, rows: Rows) -> Linear:
    """Return a predictor with the given slopes, and the intercepts that fit this site's rows best."""
    likelihood = likelihood_of(rows)
    slopes = np.array(settings.slopes)
    guessed = (rows.site.name,) if likelihood.lacking().any() else ()
    if rows.schema.family.compares_classes:
        coef = likelihood.with_intercepts(against_first_class(slopes), guess=True)
        return Logistic(for_every_class(coef), guessed=guessed)
    # A model of counts does not keep its overdispersion. Without it, the predictions add up to the site's counts.
    slopes = np.pad(slopes, ((0, 0), (0, likelihood.width - slopes.shape[1])))
    centre, scale = outcome_scaling(rows.schema)
    intercept = centre + scale * likelihood.intercepts(slopes / scale, guess=True)
    return with_extra_parameters(Linear(np.column_stack([slopes, intercept]), guessed=guessed), rows.schema)


@handles(FitIntercept)
def fit_intercept(request: FitIntercept, rows: Rows) -> SiteIntercept:
    """Send the site's best intercepts for the given slopes, and their variances."""
    OWN_INTERCEPT.require(_withholds_intercept(rows), rows.site.policy)
    likelihood = likelihood_of(rows, request.weight_unit)
    coef = likelihood.with_intercepts(request.coef)
    lacking = likelihood.lacking()
    hessian = likelihood.derivatives(coef).hessian
    products = score_products(rows, likelihood, coef, request.weight_unit) if request.clustered.size else None
    # The first intercept is a fixed 0. Where the site lacks an outcome, the guess counts half a row of it.
    return SiteIntercept(
        intercepts=np.append(0, likelihood.intercepts(request.coef, guess=True)),
        variances=intercept_variances(request, hessian, products, lacking),
        lacking=tuple(np.flatnonzero(lacking).tolist()),
    )


@handles(FitAlone)
def estimate_alone(request: FitAlone, rows: Rows) -> SiteEstimates:
    """Fit the model to this site's rows alone, if the policy lets such estimates leave."""
    settings = replace(request.settings, site_intercepts=False)
    schema = rows.schema.stratified_by_site()
    require_narrow(schema)
    terms = Terms(schema, profiled=not schema.family.has_intercept, references=settings.reference)
    n_parameters = len(terms.lines) * functions_of(schema)
    may_leave = OWN_ESTIMATES.may_leave(
        rows.training, model_rows(rows, schema), schema, rows.sizes, n_parameters, rows.site.policy
    )
    if not (may_leave and may_give_own_figures(rows)):
        return SiteEstimates(estimates=(), errors=(), df=None)
    try:
        solution = _solve_alone(rows, settings, request.clustered)
        figures = _trustworthy_figures(solution)
        df = solution.df
    except (RunError, np.linalg.LinAlgError):  # Nothing is estimable here.
        figures = {}
        df = None
    places = _places(schema, [line for line in terms.lines if line.term])
    estimates, errors = zip(*(figures.get(place, (None, None)) for place in places), strict=True)
    return SiteEstimates(estimates=estimates, errors=errors, df=df)


def _solve_alone(rows: Rows, settings: FitSettings, clustered: bool) -> Solution:
    """Run the coordinator's fit, with this site's handlers in the place of the total."""
    rows = without_site_term(rows)

    def answer(request: Any) -> Any:
        if isinstance(request, SumMarginalProducts):
            return products_for_own_fit(request, rows)
        _, handle = handler_for(request.wire_name)
        return handle(request, rows)

    groups = rows.training.groups
    patients = len(np.unique(groups)) if clustered and groups is not None else 0
    solution = solve_any(Summed(answer, sites=1, patients=patients), rows.schema, settings)
    if solution.has_sandwich and solution.spare_units < MIN_FOR_A_SANDWICH:
        raise RunError("A sandwich of so few rows would give this site far too much weight.")
    return solution


def _places(schema: Schema, lines: list[Line]) -> list[tuple[int, int]]:
    """Return the function and the column of each line, in the order of the table."""
    return [(function, line.column) for function in range(functions_of(schema)) for line in lines]


def _trustworthy_figures(solution: Solution) -> dict[tuple[int, int], tuple[float, float]]:
    """Return the estimate and standard error of each place that is estimable and means what its name says.

    A column is entangled if it has taken over the effect of one that is collinear with it at this site.
    """
    estimates = estimated(solution)
    entangled_columns = entangled(solution)
    places = _places(solution.terms.schema, estimates.lines)
    figures = {}
    for (function, column), value, error in zip(places, estimates.values, estimates.errors, strict=True):
        if error and column not in entangled_columns:
            figures[function, column] = float(value), float(error)
    return figures
