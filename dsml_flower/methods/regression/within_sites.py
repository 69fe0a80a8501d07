"""The same model with an intercept for each site, fitted beside the pooled one and in its trips.

Where sites differ both in a term and in the outcome, the pooled estimate mixes that difference with the term's effect.
Each site eliminates its own intercept from its sums, so none leaves. The fit takes at most one trip more than the
pooled one, and a line that has not settled by then is given no estimate.

A line is one estimate of the table of coefficients, such as `age` or `sex=male`. The disclosure rules may hide the
"thin" ones, in which too few patients differ from the others at their site. A fit is "costly" if its Hessians take long
to sum.

There are three ways to the adjusted fit. Least squares can be read off the first trip (`_least_squares`). A costly fit
over like sites is one step from the pooled one (`_step_from_pooled`). Any other takes its own Newton steps
(`_newton_beside_pooled`).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.within_sites import Thin
from dsml_flower.families.links import LogitLink
from dsml_flower.methods.regression.adjustment_rules import pose_if_allowed
from dsml_flower.methods.regression.estimates import Estimated, estimated, shares_of
from dsml_flower.methods.regression.fitting import Trial, refined_start, robust, solution_at, solve, solve_posed
from dsml_flower.methods.regression.levels.columns import holds_zero_and_one
from dsml_flower.methods.regression.messages import FitSettings, SummedDerivatives, SumPatients
from dsml_flower.methods.regression.newton import Minimum, NewtonStep, independent_columns, within_rounding_of
from dsml_flower.methods.regression.problem import Problem, Summed, pose
from dsml_flower.methods.regression.sandwich import with_sandwich
from dsml_flower.methods.regression.solution import Solution
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.errors import RunError
from dsml_flower.tables.schema import Schema

_FEWEST_ROWS_A_SITE = 5  # on average, for a logistic fit. In pairs, the sites' intercepts double a log odds ratio
_SETTLED = 1e-3  # the last step, in standard errors
_SETTLED_IF_COSTLY = 0.01  # its length. It is still taken, and leaves an error of about its square
_MIN_UNEXPLAINED = 1e-6  # share of a sum of squares. Below it, a difference of two loses too many digits
_LONG_FIRST_STEP = 0.5  # After a longer one, the start is refined no further by gradients alone.
_LONGEST_STEP = 5.0  # per SD or per level, unless a coefficient is larger already
_FAR = 3.0  # standard errors
_STRETCH = 2.0  # what a logistic fit's step is multiplied by from that far
_GROWING = 0.25  # A step that lengthens the coefficients by this share shows that they started too flat.
_CLEAR_OF_LAST_STEP = 10  # An estimate is clear if it is this many times its last step,
_CLEAR_OF_ZERO = 3  # and this many standard errors from 0.
_DRIFTING = 0.2  # a line's last step, per SD or per level. Separation moves it by about 1 in every step
_ALIKE = 0.5  # of `_sites_are_alike`: one step from the pooled fit then errs by about 0.1 standard errors or less


class Adjusted(NamedTuple):
    """The estimates adjusted for site, and why any are missing. `lines` is None if no line has an estimate."""

    lines: Estimated | None
    df: float | None = None
    withheld: tuple[str, ...] = ()  # the terms in which too few patients differ from their site's others
    obstacle: str | None = None  # why the adjustment was not made at all
    unsettled: tuple[str, ...] = ()  # the lines that were still moving at the last trip
    conditional_sites: int = 0  # how many sites gave the conditional likelihood


@dataclass
class _Progress:
    """How far the pooled fit has got. The two fits take turns, and the pooled one goes first after each trip."""

    problem: Problem | None = None
    solution: Solution | None = None


def fit_both(
    sites: Federation, rows_of: Callable[[Federation], Summed], settings: FitSettings
) -> tuple[Solution, Adjusted]:
    """Return the pooled fit, and its lines adjusted for site."""
    has_free_intercepts = sites.schema.family.small_sites_inflate and not settings.conditional_up_to
    if has_free_intercepts and _n_rows(sites, settings) < _FEWEST_ROWS_A_SITE * len(sites.names):
        obstacle = (
            f"with fewer than {_FEWEST_ROWS_A_SITE} rows to a site, an intercept for each inflates odds ratios. "
            "The conditional likelihood, which does not, is for two classes without sampling or class weights"
        )
        return solve(rows_of(sites), sites.schema, settings), Adjusted(None, obstacle=obstacle)
    pooled = _Progress()

    def fit_pooled(job: Federation) -> Solution:
        rows = rows_of(job)
        pooled.problem = pose(rows, job.schema, settings)
        pooled.solution = solve_posed(rows, pooled.problem)
        return pooled.solution

    def fit_within(job: Federation) -> Callable[[], Adjusted]:
        """Take the adjusted fit's trips. Return a function that finishes it once the pooled fit is known."""

        def pose_within(posing: Federation, hidden: tuple[int, ...]) -> Problem:
            own_intercepts = replace(settings, site_intercepts=True, firth=False, hidden=hidden)
            return pose(rows_of(posing), posing.schema, own_intercepts)

        thin, problem = pose_if_allowed(job, settings, pose_within)
        if problem is None:
            return lambda: Adjusted(None, obstacle=thin.obstacle)
        if not problem.columns:
            return lambda: Adjusted(None, withheld=thin.names)
        # Under rules for the total, `pose_if_allowed` has first spent a trip on counting patients.
        is_a_trip_behind = job.totals is not None and job.totals.policy.on_totals
        exact = _least_squares(rows_of(job), problem) if is_a_trip_behind else None
        if exact is not None:
            return lambda: _lines(exact, thin, pooled)
        if _sites_are_alike(problem, pooled):
            return lambda: _lines(_step_from_pooled(sites, rows_of, problem, pooled), thin, pooled)
        fit = _newton_beside_pooled(rows_of(job), problem, pooled)
        return lambda: _lines(fit, thin, pooled)

    solution, finish = sites.together([(sites.schema, fit_pooled), (sites.schema, fit_within)])
    adjusted = finish()
    if settings.firth:  # It is chosen for terms that separate, and the adjusted fit lacks its penalty.
        adjusted = adjusted._replace(unsettled=())
    return solution, adjusted


def _n_rows(sites: Federation, settings: FitSettings) -> float:
    """Count all sites' rows by their frequency weights."""
    name = sites.schema.options.weights
    return sites.rows * (1 if name is None or settings.weight_unit else sites.design.feature(name).mean)


def _sites_are_alike(within: Problem, pooled: _Progress) -> bool:
    """Whether a costly fit may be one Newton step from the pooled one, judged by the sites' quadratic models.

    That step's error grows with the mean square by which the rows' linear predictors move, which is the gain from
    the sites' intercepts over the information. A standard error is about the information's inverse root.
    """
    pooled_problem = pooled.problem
    if pooled_problem is None or pooled_problem.profiled:
        return False  # A shared baseline hazard takes longer to pose, and is no parameter that a site could eliminate.
    if not within.costly or pooled_problem.settings.firth or not pooled_problem.terms.schema.design.intercept:
        return False
    # At a quadratic model's minimum, moment @ point is twice the fall of its loss from zero coefficients. So the
    # gain is twice the loss of the pooled fit less that of the adjusted one.
    gain_of_intercepts = within.constants.intercept_gain
    gain = gain_of_intercepts + within.merged.moment[within.free] @ within.start
    gain -= pooled_problem.merged.moment[pooled_problem.free] @ pooled_problem.start
    information = pooled_problem.gram[-1, -1]  # That of the intercept is the sum of the rows' curvatures.
    return bool(gain < _ALIKE * math.sqrt(information))


class _Fit(NamedTuple):
    solution: Solution
    last_step: np.ndarray


def _least_squares(rows: Summed, problem: Problem) -> _Fit | None:
    """Return a least-squares fit from the first trip alone, since its loss is its quadratic model.

    Return None for another family, or if the fit is so nearly exact that its loss would be lost in rounding.
    """
    if not problem.terms.schema.family.is_least_squares:
        return None
    merged = problem.merged
    coef = problem.coef(problem.start)
    gradient = merged.hessian @ coef.ravel() - merged.moment
    loss_at_zero = problem.constants.loss_at_zero - problem.constants.intercept_gain / 2
    loss = float(loss_at_zero + (gradient - merged.moment) @ coef.ravel() / 2)
    if loss < _MIN_UNEXPLAINED * problem.constants.loss_at_zero:
        return None
    sums = SummedDerivatives(
        rows=merged.rows, loss=np.array([loss]), pearson=np.zeros(1), gradient=gradient, hessian=merged.hessian
    )
    step = NewtonStep(problem.start, problem.derivatives(problem.start, sums), problem.metric)
    solution = _solution(rows, problem, step, Trial(coef, loss, 0.0))
    if solution is not None and problem.settings.robust:
        solution = robust(rows, problem, solution, solution.coef)
    return None if solution is None else _Fit(solution, step.step)


def _newton_beside_pooled(rows: Summed, problem: Problem, pooled: _Progress) -> _Fit | None:
    """Newton's method on the profile likelihood: each site finds its best intercept for the slopes on trial.

    The steps end when they settle, or one trip after the pooled fit has finished.
    """
    point = problem.start
    best = None
    last = None
    if pooled.problem is not None and pooled.problem.starts_near:
        # The pooled fit then takes enough trips to leave two for gradients alone. Differences between the sites do
        # not spoil this fit's starting Hessian, so it may go on after a longer first step.
        point, _ = refined_start(rows, problem, max_first_step=_LONG_FIRST_STEP)
    while True:
        is_extra_trip = pooled.solution is not None
        if is_extra_trip and problem.settings.robust and best is not None:
            break  # the sandwich needs that trip
        sums = rows.total(problem.request(problem.differentiate, problem.coef(point)))
        derivatives = problem.derivatives(point, sums)
        if best is not None and derivatives.loss > within_rounding_of(best.loss):
            point = (best.origin + point) / 2  # The loss rose, so the step is halved.
        else:
            best = NewtonStep(point, derivatives, problem.metric)
            last = Trial.of(problem.coef(point), sums)
            length = float(np.linalg.norm(best.step))
            if best.in_errors < _SETTLED or (problem.costly and length < _SETTLED_IF_COSTLY):
                break
            point = point + best.step * _step_multiplier(best, problem)
        if is_extra_trip:
            break
    assert best is not None and last is not None
    solution = _solution(rows, problem, best, last)
    if solution is not None and problem.settings.robust:
        solution = robust(rows, problem, solution, solution.coef)
    return None if solution is None else _Fit(solution, best.step)


def _step_multiplier(step: NewtonStep, problem: Problem) -> float:
    """Return what the step is multiplied by.

    A logistic fit that starts too flat only grows by about half in each Newton step, which would take many trips.
    """
    if isinstance(problem.terms.schema.family.link, LogitLink) and step.in_errors > _FAR:
        # Lengths are in the metric of the starting Hessian.
        grows = step.origin @ problem.metric @ step.step > _GROWING * step.origin @ problem.metric @ step.origin
        if grows:
            return _STRETCH
    longest = max(_LONGEST_STEP, float(np.abs(step.origin).max()))
    return min(1, longest / float(np.abs(step.step).max()))


def _step_from_pooled(
    sites: Federation, rows_of: Callable[[Federation], Summed], problem: Problem, pooled: _Progress
) -> _Fit | None:
    """Take one Newton step from the pooled fit. The sites eliminate their intercepts from their last Hessians."""
    assert pooled.solution is not None
    coef = pooled.solution.last_trial
    rows = rows_of(sites)

    def asking(kind: type) -> Callable[[Federation], object]:
        return lambda job: job.total(problem.request(kind, coef))

    kinds = [problem.differentiate, SumPatients] if problem.settings.robust else [problem.differentiate]
    sums, *products = sites.together([(sites.schema, asking(kind)) for kind in kinds])
    # The slopes that this fit leaves out are taken back to 0 by the quadratic model.
    slopes = coef[:, :-1].ravel()
    point = slopes[problem.free]
    left_out = slopes - problem.coef(point).ravel()
    gradient_change = sums.hessian @ left_out
    loss = sums.loss - (sums.gradient - gradient_change / 2) @ left_out
    sums = replace(sums, loss=loss, gradient=sums.gradient - gradient_change)
    step = NewtonStep(point, problem.derivatives(point, sums), problem.metric)
    solution = _solution(rows, problem, step, Trial.of(problem.coef(point), sums))
    if solution is not None and products:
        solution = with_sandwich(solution, products[0], rows.patients, problem.free_intercepts(rows.sites))
    return None if solution is None else _Fit(solution, np.zeros(len(point)))


def _solution(rows: Summed, problem: Problem, step: NewtonStep, last: Trial) -> Solution | None:
    """Return the solution at the end of a Newton step, with the loss that the quadratic model predicts there."""
    minimum = Minimum(step.origin + step.step, step.covariance(), step.unbounded, [], converged=True)
    try:
        return solution_at(rows, problem, minimum, last._replace(loss=last.loss - step.in_errors**2 / 2))
    except RunError:  # with the sites, the terms fit the outcome exactly
        return None


def _lines(fit: _Fit | None, thin: Thin, pooled: _Progress) -> Adjusted:
    """Return the adjusted lines, without those that the sites confound, the rules hide, or that have not settled."""
    if fit is None:
        return Adjusted(None, withheld=thin.names)
    assert pooled.solution is not None
    estimates = estimated(fit.solution)
    n_functions = len(fit.solution.terms.contrasts)
    unknown_columns = _confounded(fit.solution, pooled.solution) | set(thin.changed)
    is_known = np.tile([line.column not in unknown_columns for line in estimates.lines], n_functions)
    is_settled = _is_settled(estimates, fit.last_step, fit.solution.terms.schema)
    names = np.tile([line.name for line in estimates.lines], n_functions)
    unsettled = names[is_known & ~is_settled & (estimates.errors > 0)].tolist()
    standard_errors = _no_less_than_pooled(estimates.errors, names, pooled.solution)
    return Adjusted(
        lines=estimates._replace(errors=np.where(is_known & is_settled, standard_errors, 0)),
        df=fit.solution.df,
        withheld=thin.names,
        unsettled=tuple(dict.fromkeys(unsettled)),
        conditional_sites=fit.solution.conditional_sites,
    )


def _is_settled(estimates: Estimated, last_step: np.ndarray, schema: Schema) -> np.ndarray:
    """Return whether each line's last step was short, either in itself or beside a clear estimate."""
    # A line's unit is how far it moves when its standardised coefficient moves by 1.
    units = np.abs(estimates.contrasts).max(axis=1, initial=0)
    # A column of 0 and 1 goes by level, like a category. A rare one's SD would hide its drift.
    flags = {feature.name for feature in schema.design.predictors if holds_zero_and_one(feature)}
    is_flag = np.resize([line.name in flags for line in estimates.lines], len(units))
    units = np.where(is_flag, 1, units)
    moves = np.abs(estimates.contrasts @ last_step)
    sizes = np.abs(estimates.values)
    # Under separation an estimate is far smaller than its standard error, and so it never passes this test.
    is_far_from_zero = (sizes > _CLEAR_OF_LAST_STEP * moves) & (sizes > _CLEAR_OF_ZERO * estimates.errors)
    is_clear = (moves < estimates.errors) & is_far_from_zero
    return (moves <= _DRIFTING * units) | is_clear


def _no_less_than_pooled(standard_errors: np.ndarray, names: np.ndarray, pooled: Solution) -> np.ndarray:
    """Raise the standard errors of lines that rest on few patients to at least the pooled fit's.

    The pooled sandwich has found those lines, and `_step_from_pooled` does not look for them itself.
    """
    if not pooled.of_few_patients:
        return standard_errors
    estimates = estimated(pooled)
    pooled_errors = {line.name: error for line, error in zip(estimates.lines, estimates.errors, strict=True)}
    floors = [pooled_errors[name] if name in pooled.of_few_patients else 0 for name in names]
    return np.where(standard_errors > 0, np.maximum(standard_errors, floors), 0)


def _confounded(within: Solution, pooled: Solution) -> set[int]:
    """Return the columns that the sites' intercepts determine, and those that would take over their part."""
    kept = independent_columns(within.gram, within.terms.order)  # a penalised fit has the others too
    lost = sorted(set(within.terms.order) - set(kept))
    if not lost:
        return set()
    # What is collinear in the pooled rows too has changed the pooled lines in the same way.
    independent = set(independent_columns(pooled.gram, pooled.terms.order))
    by_sites = [column for column in lost if column in independent]
    shares = shares_of(within.gram, kept, by_sites)
    constant = [column for column in lost if not within.gram[column, column]]
    return {*by_sites, *constant, *(column for column, share in zip(kept, shares, strict=True) if share.any())}
