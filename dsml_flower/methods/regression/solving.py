"""Solving a regression, and every further model that its tests need, in shared trips.

The further models are those of ⟦against⟧, ⟦unadjusted⟧ and ⟦by_site⟧. Only the final fit needs them. That is the one
whose sites are `delivered`, whereas the model of a fold is only scored.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.disclosure.group_sizes import Band
from dsml_flower.methods.regression import site_intercepts
from dsml_flower.methods.regression.estimates import OwnEstimates
from dsml_flower.methods.regression.firth_profile import with_profiles
from dsml_flower.methods.regression.hazards.shared import require_steps, shared_sums
from dsml_flower.methods.regression.hazards.timeline import Timeline, find_timeline, needs_timeline
from dsml_flower.methods.regression.logistic import for_every_class
from dsml_flower.methods.regression.messages import FitAlone, FitSettings
from dsml_flower.methods.regression.mixed.bands.server import find_bands, total_in_bands
from dsml_flower.methods.regression.mixed.site_differences import PLAIN_JOB, PlainFits, plain_jobs
from dsml_flower.methods.regression.mixed.solver import BEST, Criterion, comparable, needs_refit, solve_any
from dsml_flower.methods.regression.nested import Nested, nested_models
from dsml_flower.methods.regression.problem import Summed
from dsml_flower.methods.regression.propensity.stacking.server import total_for
from dsml_flower.methods.regression.propensity.weighed import Weighed
from dsml_flower.methods.regression.proportional_hazards.periods import Periods, timeline_and_periods
from dsml_flower.methods.regression.site_intercepts import Intercepts
from dsml_flower.methods.regression.solution import Solution
from dsml_flower.methods.regression.terms import outcome_scaling
from dsml_flower.methods.regression.within_sites import Adjusted, fit_both
from dsml_flower.models.linear import Linear, Logistic
from dsml_flower.models.proportional_odds import with_extra_parameters
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.tables.formula.specification import with_margins, with_terms
from dsml_flower.tables.formula.structure import Formula, Term
from dsml_flower.tables.schema import Schema

_MAX_UNADJUSTED_TERMS = 200
_Job = tuple[Schema, Callable[[Federation], Any]]


class FurtherModels(NamedTuple):
    """What is fitted beside the model, only to be set against it."""

    nested: Nested | None  # for a likelihood-ratio test
    unadjusted: dict[Term, Schema]
    by_site: bool
    without_score: FitSettings | None = None  # Under a propensity score, the unadjusted fits go without its weights.


class Solved(NamedTuple):
    """The solutions of a regression and of its further models."""

    settings: FitSettings
    n_clusters: int  # 0 unless the standard errors are clustered by patient
    solution: Solution
    adjusted: Adjusted | None  # the same model, adjusted for site
    intercepts: Intercepts | None  # each site's own
    nested: Nested | None
    against: Solution | None  # of `nested.other`
    tested: Solution  # what is set against that: the solution, or a mixed model's refit with a comparable likelihood
    joined: Solution | None  # of `nested.joined`, which only robust errors and imputations need
    unadjusted: dict[Term, Solution | None]  # None if that term has no fit alone
    by_site: dict[str, OwnEstimates] | None
    timeline: Timeline | None  # a survival model's grid of times
    periods: Periods | None  # for its test of proportional hazards
    plain: PlainFits | None  # which show whether a mixed model needs a term for the sites
    weighed: Weighed | None = None  # the propensity score, if the rows are weighted by one


def further_models(sites: Federation, *, unadjusted: bool, by_site: bool) -> FurtherModels:
    """Return the further models that were asked for. A fold needs none."""
    if not sites.delivered:
        return FurtherModels(None, {}, by_site=False)
    schema = _standardised(sites)
    return FurtherModels(nested_models(schema), _each_term_alone(schema) if unadjusted else {}, by_site)


def _standardised(sites: Federation) -> Schema:
    """Return the schema with scaled columns, on which the solver works whatever the study's scaling is."""
    return replace(sites.schema, design=replace(sites.design, scaled=True))


def _each_term_alone(schema: Schema) -> dict[Term, Schema]:
    """Return a model for each term. An interaction comes with its own main effects."""
    terms = schema.design.model_terms
    if len(terms) > _MAX_UNADJUSTED_TERMS:
        raise InputError(
            f"⟦unadjusted=True⟧ takes at most {_MAX_UNADJUSTED_TERMS} terms, and the model has {len(terms):,}."
        )
    return {term: with_terms(schema, Formula(with_margins(term, terms), schema.design.intercept)) for term in terms}


def solve_all(sites: Federation, settings: FitSettings, further: FurtherModels) -> Solved:
    """Solve the model and the further ones side by side, and then find any sites' own intercepts."""
    schema = _standardised(sites)
    n_clusters = sum(member.groups or 0 for member in sites.members.values()) if settings.robust else 0
    shared_grid = None
    if schema.options.baseline is not None:  # The fit then rests on the grid. Otherwise it is found beside the fit.
        shared_grid = require_steps(find_timeline(sites), schema)
    bands = find_bands(sites.under(schema if further.nested is None else further.nested.joined))
    solver = _Solver(settings, n_clusters, shared_grid=shared_grid, bands=bands)

    jobs: dict[str | Term, _Job] = {}
    if needs_timeline(schema, sites.delivered):
        jobs["times"] = (schema, partial(timeline_and_periods, timeline=shared_grid, settings=settings))
    if settings.site_intercepts:
        jobs["withholding sites"] = (schema, site_intercepts.sites_that_withhold)
    jobs["model"] = (schema, partial(solver.pooled_and_adjusted, adjusts=_adjusts_for_site(sites, settings)))
    jobs.update(plain_jobs(sites.under(schema), solver.totals, settings))
    if further.nested is not None:
        jobs.update(_jobs_for_a_test(schema, further.nested, solver))
    crude = solver._replace(settings=replace(further.without_score or settings, l1=None))  # One term is no choice.
    for term, term_schema in further.unadjusted.items():
        jobs[term] = (term_schema, crude.unweighted_or_none)
    if further.by_site:
        jobs["each site alone"] = (schema, solver.at_each_site)
    results = dict(zip(jobs, sites.together(list(jobs.values())), strict=True))

    solution, adjusted = results["model"]
    timeline, periods = results.get("times", (shared_grid, None))
    intercepts = None
    if settings.site_intercepts:
        withheld = results["withholding sites"]
        intercepts = site_intercepts.fit(sites.under(schema), solution, settings.weight_unit, withheld)
    return Solved(
        settings=settings,
        n_clusters=n_clusters,
        solution=solution,
        adjusted=adjusted,
        intercepts=intercepts,
        nested=further.nested,
        against=results.get("comparison model"),
        tested=results.get("model refitted", solution),
        joined=results.get("larger model reordered"),
        unadjusted={term: results[term] for term in further.unadjusted},
        by_site=results.get("each site alone"),
        timeline=timeline,
        periods=periods,
        plain=results.get(PLAIN_JOB),
    )


def _jobs_for_a_test(schema: Schema, nested: Nested, solver: "_Solver") -> dict[str, _Job]:
    """Return the fits that the test of ⟦against⟧ needs."""
    reordered: dict[str, _Job] = {"larger model reordered": (nested.joined, solver.pooled)}
    if schema.options.impute is not None:  # The test is then Wald's, of the terms that only the larger model has.
        return reordered
    settings = solver.settings
    # The test takes only the other model's likelihood, so a trip for its sandwich would be wasted.
    criterion = comparable(schema, nested.other, settings)
    without_sandwich = solver._replace(settings=replace(settings, robust=False), criterion=criterion)
    jobs: dict[str, _Job] = {}
    if needs_refit(schema, settings, criterion):
        jobs["model refitted"] = (schema, without_sandwich.pooled)
    jobs["comparison model"] = (nested.other, without_sandwich.pooled)
    if settings.robust:  # The sandwich of those terms gives the test's design effect.
        jobs |= reordered
    return jobs


def _adjusts_for_site(sites: Federation, settings: FitSettings) -> bool:
    """Return whether the model is fitted a second time, adjusted for site."""
    if settings.site_intercepts or sites.schema.is_stratified_by_site or len(sites.names) == 1:
        return False  # The model compares patients only within a site already.
    if settings.l1 is not None or sites.schema.fills_gaps:
        return False  # Two fits without standard errors cannot be told apart from chance.
    if sites.header.weighting is not None:  # The weights balance the groups over all sites, and not within each.
        return False
    if sites.design.random:  # The fit within sites would lack the random terms, so `plain_jobs` stands in.
        return False
    is_final_fit = sites.delivered
    return is_final_fit and sites.design.width > 0


class _Solver(NamedTuple):
    """The ways to solve one model. Each takes the sites under that model's schema."""

    settings: FitSettings
    n_clusters: int
    criterion: Criterion = BEST
    shared_grid: Timeline | None = None  # on which the sites share a baseline hazard
    bands: tuple[Band, ...] = ()  # of a linear mixed model's sizes of groups

    def totals(self, sites: Federation) -> Summed:
        with_any_score = partial(total_for, self.settings, sites)
        if self.shared_grid is not None:
            return shared_sums(sites, self.shared_grid, self.n_clusters, with_any_score)
        if self.settings.allows_for_score:
            return Summed(with_any_score, len(sites.names), self.n_clusters)
        return Summed(total_in_bands(sites, self.bands), len(sites.names), self.n_clusters)

    def pooled(self, sites: Federation) -> Solution:
        solution = solve_any(self.totals(sites), sites.schema, self.settings, self.criterion)
        return self._with_intervals(sites, solution)

    def _with_intervals(self, sites: Federation, solution: Solution) -> Solution:
        """Give Firth's fit its profile intervals. A fold needs none."""
        if self.settings.firth and sites.delivered:
            return with_profiles(sites, solution, self.settings)
        return solution

    def pooled_and_adjusted(self, sites: Federation, adjusts: bool) -> tuple[Solution, Adjusted | None]:
        if adjusts:
            solution, adjusted = fit_both(sites, self.totals, self.settings)
            return self._with_intervals(sites, solution), adjusted
        return self.pooled(sites), None

    def unweighted_or_none(self, sites: Federation) -> Solution | None:
        """Return the pooled fit without any propensity weights, or None if there is none, as under separation."""
        recipe = sites.header.weighting
        if recipe is not None:
            sites = sites.with_header(weighting=None).under(recipe.unweighted(sites.schema))
        try:
            return self.pooled(sites)
        except RunError as error:
            if type(error) is not RunError:  # A subclass means that a site has failed, and not just this model.
                raise
            return None

    def at_each_site(self, sites: Federation) -> dict[str, OwnEstimates]:
        if not sites.design.width:  # A mixed model may have only an intercept, which is not compared.
            return {}
        replies = sites.ask(FitAlone(settings=self.settings, clustered=self.n_clusters > 0))
        return {
            site: OwnEstimates(reply.estimates, reply.errors, (reply.df,) * len(reply.errors))
            for site, reply in replies.items()
        }


def predictor_of(solved: Solved, sites: Federation) -> Linear:
    """Return the fitted function of the columns as the study scales them."""
    predictor = standardised_predictor(solved.solution, solved.intercepts)
    return predictor if sites.design.scaled else predictor.unscaled(_standardised(sites).design)


def standardised_predictor(solution: Solution, intercepts: Intercepts | None) -> Linear:
    """Return the fitted function of the scaled columns, in the outcome's own units."""
    schema = solution.terms.schema
    coef = solution.coef
    if not schema.family.has_intercept:  # Such a model scores 0 at the means and the reference levels.
        return Linear(np.column_stack([coef, -coef @ solution.terms.row_of({})]))
    if intercepts is not None:
        return _with_site_baselines(coef, intercepts, schema)
    if schema.family.compares_classes:
        return Logistic(for_every_class(coef))
    return with_extra_parameters(Linear(_in_outcome_units(coef, schema)), schema)


def _with_site_baselines(slopes: np.ndarray, intercepts: Intercepts, schema: Schema) -> Linear:
    """Return the predictor of a model in which each site has its own intercept.

    In every family, an array of intercepts starts with a fixed 0, which is the first class's if there are classes.
    The fitted intercepts follow it.
    """
    coef = np.column_stack([slopes, intercepts.typical[1:]])
    by_site = dict.fromkeys(intercepts.sites, intercepts.typical)
    by_site |= {site: reply.intercepts for site, reply in intercepts.shown.items()}
    # A site that lacks a class, or has no event, has no finite intercept, so it has sent a guess.
    guessed = tuple(site for site, reply in intercepts.shown.items() if reply.lacking)

    if schema.family.compares_classes:
        has_two_classes = len(coef) == 1
        if has_two_classes:  # Their predictor has one linear function. With more, it has one for every class.
            by_site = {site: values[1:] for site, values in by_site.items()}
        return Logistic(for_every_class(coef), by_site, guessed, intercepts.withheld)
    centre, scale = outcome_scaling(schema)
    baselines = {site: centre + scale * values[1:] for site, values in by_site.items()}
    return with_extra_parameters(
        Linear(_in_outcome_units(coef, schema), baselines, guessed, intercepts.withheld), schema
    )


def _in_outcome_units(coef: np.ndarray, schema: Schema) -> np.ndarray:
    """Undo the outcome's standardisation in one linear function, whose last coefficient is the intercept."""
    centre, scale = outcome_scaling(schema)
    only_the_intercept = np.eye(1, coef.size, coef.size - 1)
    return scale * coef + centre * only_the_intercept
