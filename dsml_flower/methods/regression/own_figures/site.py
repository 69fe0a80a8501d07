"""A site's own intercept and estimates, which leave only if its policy allows.

A line is one estimate of the table of coefficients, such as `age` or `sex=male`. A "function" is a linear predictor,
and a "place" is the function and the column of a line.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from dsml_flower.disclosure.own_results import OWN_ESTIMATES, OWN_INTERCEPT
from dsml_flower.methods.regression.estimates import entangled, estimated
from dsml_flower.methods.regression.fitting import MIN_FOR_A_SANDWICH
from dsml_flower.methods.regression.intercept_errors import intercept_variances
from dsml_flower.methods.regression.logistic import against_first_class, for_every_class
from dsml_flower.methods.regression.messages import (
    AskAboutIntercept,
    FitAlone,
    FitIntercept,
    FitSettings,
    InterceptSettings,
    InterceptSums,
    InterceptTerms,
    SiteEstimates,
    SiteIntercept,
    SumForIntercept,
    require_narrow,
)
from dsml_flower.methods.regression.mixed.messages import SumMarginalProducts
from dsml_flower.methods.regression.mixed.site import products_for_own_fit, without_site_term
from dsml_flower.methods.regression.mixed.solver import solve_any
from dsml_flower.methods.regression.own_rows.site import likelihood_of, score_products
from dsml_flower.methods.regression.problem import Summed
from dsml_flower.methods.regression.solution import Solution
from dsml_flower.methods.regression.terms import Line, Terms, functions_of, outcome_scaling
from dsml_flower.models.linear import Linear, Logistic
from dsml_flower.models.proportional_odds import with_extra_parameters
from dsml_flower.site.answers.leverage import (
    model_rows,
)
from dsml_flower.site.cohorts.guard import may_give_own_figures
from dsml_flower.site.handlers import handler_for, handles, trains_alone
from dsml_flower.site.site import Rows
from dsml_flower.support.errors import RunError
from dsml_flower.tables.schema import Schema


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
