"""Weighting the sites' rows by a propensity score (Rosenbaum and Rubin, 1983; Li, Morgan and Zaslavsky, 2018).

The score is a logistic regression like any other. Its coefficients then travel in each request's header, and a site
derives its rows' weights from them.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from dsml_flower.methods.regression.fitting import solve
from dsml_flower.methods.regression.levels.counting import min_cell_of
from dsml_flower.methods.regression.messages import FitSettings
from dsml_flower.methods.regression.problem import Summed
from dsml_flower.methods.regression.propensity import overlap
from dsml_flower.methods.regression.propensity.balance import balance_of, balance_schema
from dsml_flower.methods.regression.propensity.contents import Diagnostics
from dsml_flower.methods.regression.propensity.messages import (
    CONTROL,
    FINAL,
    TREATED,
    ScoreSpread,
    SpreadScores,
)
from dsml_flower.methods.regression.propensity.refusals import treatment_in
from dsml_flower.methods.regression.propensity.verdicts import (
    judged_group_sizes,
    verdicts_on_the_score,
    verdicts_on_the_weights,
)
from dsml_flower.methods.regression.propensity.weighed import Weighed
from dsml_flower.methods.regression.report.contents import Coefficient
from dsml_flower.methods.regression.solution import Solution
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.errors import RunError
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.names import column_key
from dsml_flower.tables.weighting import WEIGHTS, Weighting

_MAX_TRIPS = 50  # A score that needs more is separated.

Result = TypeVar("Result")


class _Score(NamedTuple):
    recipe: Weighting
    coefficients: list[Coefficient]
    group_sizes: np.ndarray


def weigh(
    sites: Federation, analyse: Callable[[Federation], Result], of_the_model: FitSettings | None = None
) -> tuple[Weighed, Result]:
    """Fit the score, judge its weights, and analyse the weighted rows. Stop if the groups do not overlap.

    `analyse` gets the sites with a column of sampling weights, which their schema's options name. `of_the_model` are
    the settings of the regression that it fits, if it fits one.
    """
    recipe, coefficients, group_sizes = _fitted_score(sites, of_the_model)
    scored = sites.with_header(weighting=recipe).under(recipe.score_schema())
    usual_log_odds = math.log(group_sizes[TREATED] / group_sizes[CONTROL])
    spread = scored.evidence(SpreadScores(low=usual_log_odds - overlap.NEAR, high=usual_log_odds + overlap.NEAR))
    min_cell = min_cell_of(sites)
    beyond_overlap = overlap.share_beyond_overlap(spread, recipe, min_cell)

    weighted = recipe.weighted(sites.schema, _feature_of_weights(spread, sites.rows, recipe.base_weight_unit))
    has_site_intercepts = of_the_model is not None and of_the_model.site_intercepts
    within_sites = has_site_intercepts or sites.schema.is_stratified_by_site
    verdicts = verdicts_on_the_weights(scored, weighted, spread.weight_products, within_sites)
    comparing = partial(balance_of, spread=spread, estimand=recipe.estimand)
    *_, balance, result = scored.together([*verdicts, (balance_schema(scored.schema), comparing), (weighted, analyse)])

    ignores_site = not (recipe.score.has_site or within_sites)
    diagnostics = Diagnostics(
        coefficients=coefficients,
        groups=overlap.groups_of(spread, recipe),
        overlap=overlap.histogram_of(spread, min_cell),
        balance=balance,
        beyond_overlap=beyond_overlap,
        differs_by_site=ignores_site and overlap.differs_by_site(spread, len(sites.names)),
    )
    return Weighed(recipe, diagnostics), result


def _fitted_score(sites: Federation, of_the_model: FitSettings | None) -> _Score:
    from dsml_flower.methods.regression.table import Table  # SciPy is slow to import.

    recipe = Weighting(study=sites.schema, treatment=treatment_in(sites.schema))
    scoring = sites.with_header(weighting=recipe).under(recipe.score_schema())
    settings = _settings_of_the_score(scoring, recipe, of_the_model)
    verdicts = verdicts_on_the_score(scoring, recipe.score.has_site)
    fitting = partial(_fit, settings=settings, recipe=recipe)
    counting = partial(judged_group_sizes, study=sites.schema)
    *_, group_sizes, solution = scoring.together([*verdicts, (scoring.schema, counting), (scoring.schema, fitting)])
    coefficients = Table(solution, settings).estimates(None, {}).coefficients
    return _Score(replace(recipe, coef=tuple(solution.coef[0].tolist())), coefficients, group_sizes)


def _settings_of_the_score(sites: Federation, recipe: Weighting, of_the_model: FitSettings | None) -> FitSettings:
    """Return the settings of a plain logistic regression. Any ⟦weights⟧ are sampling weights."""
    options = sites.schema.options
    categories = [feature for feature in sites.design.predictors if feature.levels is not None]
    keys = {column_key(name) for feature in categories for name in (feature.name, *feature.columns)}
    reference = {} if of_the_model is None else of_the_model.reference
    return FitSettings(
        C=None,
        site_intercepts=recipe.score.has_site,
        reference={name: level for name, level in reference.items() if column_key(name) in keys},
        robust=options.weights is not None or options.group is not None,
        firth=False,
        rounds=_MAX_TRIPS,
        weight_unit=None if options.weights is None else recipe.base_weight_unit,
    )


def _fit(sites: Federation, settings: FitSettings, recipe: Weighting) -> Solution:
    n_clusters = sum(member.groups or 0 for member in sites.members.values())
    try:
        return solve(Summed(sites.total, len(sites.names), n_clusters), sites.schema, settings)
    except RunError as error:
        if type(error) is not RunError:  # A subclass means that a site has failed, and not the fit.
            raise
        raise overlap.no_finite_score(recipe) from None


def _feature_of_weights(spread: ScoreSpread, n_rows: int, unit: float) -> Feature:
    """Return the column of weights with its mean. Its scale only keeps sums of products near 1, so that does for it."""
    mean = unit * float(spread.weights[:, FINAL].sum()) / n_rows
    return Feature(name=WEIGHTS, mean=mean, scale=mean)
