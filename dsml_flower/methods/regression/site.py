"""A site's half of a regression. It needs NumPy only, so each deployed trip starts quickly.

A line is one estimate of the table of coefficients, such as `age` or `sex=male`. A "function" is a linear predictor.

In a `profiled` request, the site has its own intercept, and eliminates it from its sums. A request with `hidden`
belongs to the adjustment for site: the second fit, with such intercepts, that is made beside a pooled one. Its `hidden`
columns are left out of the sums. `rows.on_totals` means that the disclosure rules judge the masked total, and not this
site's rows alone.
"""

from collections.abc import Callable, Hashable

import numpy as np

from dsml_flower.disclosure.sizes import NARROW_HESSIAN, Hessian
from dsml_flower.disclosure.within_sets import apart_within_sets
from dsml_flower.disclosure.within_sites import HIDDEN_MEANS, NO_THIN_LINES
from dsml_flower.families.likelihoods.base import Likelihood
from dsml_flower.families.likelihoods.matrix import Derivatives
from dsml_flower.families.likelihoods.negative_binomial import NegativeBinomialLikelihood
from dsml_flower.families.likelihoods.ordinal import OrdinalLikelihood
from dsml_flower.methods.regression.competing import site as _competing  # noqa: F401 (it registers a handler)
from dsml_flower.methods.regression.concentration import concentration_of
from dsml_flower.methods.regression.firth import penalty_sums
from dsml_flower.methods.regression.hazards.stratified.site import require_enough_within_site
from dsml_flower.methods.regression.logistic import for_every_class
from dsml_flower.methods.regression.messages import (
    ColumnMoments,
    CountWithinSites,
    DerivativesWithTheta,
    Differentiate,
    DifferentiateWithTheta,
    ExamineWeights,
    FitLocally,
    Leverages,
    LogisticSettings,
    OfSlopes,
    ScoreProducts,
    Start,
    StartConstants,
    SumColumns,
    SumGradients,
    SumLeverages,
    SummedDerivatives,
    SummedGradient,
    SumPatients,
    WeightKind,
    WithinSiteCounts,
)
from dsml_flower.methods.regression.own_figures import site as _own_figures  # noqa: F401
from dsml_flower.methods.regression.own_fit import fit_for_a_start, fit_penalised
from dsml_flower.methods.regression.own_rows.site import likelihood_of, quadratic_model, score_products
from dsml_flower.methods.regression.profiling import Elimination
from dsml_flower.methods.regression.proportional_odds.messages import SumByThreshold, ThresholdSums
from dsml_flower.methods.regression.proportional_odds.sums import score_and_information, without_own_intercept
from dsml_flower.methods.regression.random_effects import site as random_effects_site  # noqa: F401 - for its handlers
from dsml_flower.models.linear import Logistic
from dsml_flower.site.answers.leverage import (
    among_others,
    matrix_of,
    may_add_within_sites,
    outcome_varies,
    would_stand_out,
)
from dsml_flower.site.handlers import handles, trains_alone
from dsml_flower.site.site import Rows
from dsml_flower.site.workspace import Value
from dsml_flower.support.errors import RunError
from dsml_flower.tables.whole_weights import has_a_fraction

_MAX_TO_KEEP = 500  # parameters of the Hessians that stay in memory, one for each trip


@trains_alone(LogisticSettings)
def fit_alone(settings: LogisticSettings, rows: Rows) -> Logistic:
    return Logistic(
        for_every_class(fit_penalised(matrix_of(rows), rows.y, rows.outcome.count, settings.C, rows.weights))
    )


@handles(ExamineWeights)
def examine_weights(request: ExamineWeights, rows: Rows) -> WeightKind:
    """Send the weights' total, and whether any is fractional, which makes them sampling weights.

    The held-back rows are looked at too, so that every fold reads the weights alike.
    """
    name = rows.schema.options.weights or ""
    weights = rows.table.column(name).values
    fractional = has_a_fraction(weights)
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
