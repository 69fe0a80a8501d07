"""A regression and its further models, pooled over the imputations."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dsml_flower.families.likelihoods.spells import EVENT
from dsml_flower.methods.advice import class_rows
from dsml_flower.methods.regression.estimates import Estimated, OwnEstimates
from dsml_flower.methods.regression.imputation.pooling.rules import PooledEstimate, pool_estimates
from dsml_flower.methods.regression.imputation.pooling.solution import pool_solutions
from dsml_flower.methods.regression.messages import SiteIntercept
from dsml_flower.methods.regression.mixed.site_differences import PlainFits
from dsml_flower.methods.regression.site_intercepts import Intercepts
from dsml_flower.methods.regression.solution import Solution
from dsml_flower.methods.regression.solving import Solved
from dsml_flower.methods.regression.within_sites import Adjusted
from dsml_flower.protocol.sites import Federation


def pool_solved(sites: Federation, copies: Sequence[Solved]) -> Solved:
    """Return the first imputation's `Solved`, with every estimate in it pooled. It asks the sites nothing."""
    event_share = _event_share(sites)

    def pool_if_all_fitted(solutions: Sequence[Solution | None]) -> Solution | None:
        fitted = [solution for solution in solutions if solution is not None]
        return pool_solutions(fitted, event_share) if len(fitted) == len(copies) else None

    first = copies[0]
    solution = pool_solutions([copy.solution for copy in copies], event_share)
    by_site = None
    if first.by_site is not None:
        of_copies = [copy.by_site or {} for copy in copies]
        by_site = {site: _pool_own_estimates([copy[site] for copy in of_copies]) for site in first.by_site}
    return first._replace(
        solution=solution,
        tested=solution,
        adjusted=_pool_adjusted([copy.adjusted for copy in copies if copy.adjusted], solution),
        intercepts=_pool_intercepts([copy.intercepts for copy in copies if copy.intercepts]),
        joined=pool_if_all_fitted([copy.joined for copy in copies]),
        unadjusted={term: pool_if_all_fitted([copy.unadjusted[term] for copy in copies]) for term in first.unadjusted},
        by_site=by_site,
        plain=_pool_plain_fits([copy.plain for copy in copies]),
    )


def _event_share(sites: Federation) -> float:
    """A survival model's information comes from its events, and any other's from all its rows."""
    if not sites.schema.family.needs_time:
        return 1.0
    return float(class_rows(sites)[EVENT]) / sites.rows


def _pool_lines(copies: Sequence[Estimated], complete_df: float) -> Estimated:
    """Pool each line by itself. It has an estimate only if it has one in every imputation."""
    first = copies[0]
    by_place = [dict(zip(_places(copy), zip(copy.values, copy.errors, strict=True), strict=True)) for copy in copies]
    pooled = []
    for place in _places(first):
        values, errors = zip(*(copy.get(place, (0.0, 0.0)) for copy in by_place), strict=True)
        pooled.append(pool_estimates(values, errors, complete_df) if all(errors) else None)
    return first._replace(
        values=np.array([line.estimate if line else 0.0 for line in pooled]),
        errors=np.array([line.std_error if line else 0.0 for line in pooled]),
        dfs=tuple(line.df if line else None for line in pooled),
    )


def _places(estimates: Estimated) -> list[tuple[int, int]]:
    """Return the function and the column of each estimate."""
    n_functions = len(estimates.values) // max(len(estimates.lines), 1)
    return [(function, line.column) for function in range(n_functions) for line in estimates.lines]


def _pool_adjusted(copies: Sequence[Adjusted], solution: Solution) -> Adjusted | None:
    if not copies:
        return None
    obstacles = [copy.obstacle for copy in copies if copy.obstacle is not None]
    if obstacles:
        return Adjusted(None, obstacle=obstacles[0])
    first = copies[0]
    lines = [copy.lines for copy in copies if copy.lines is not None]
    return first._replace(
        lines=_pool_lines(lines, first.df or solution.df or math.inf) if len(lines) == len(copies) else None,
        withheld=tuple(dict.fromkeys(name for copy in copies for name in copy.withheld)),
        unsettled=tuple(dict.fromkeys(name for copy in copies for name in copy.unsettled)),
    )


def _pool_plain_fits(copies: Sequence[PlainFits | None]) -> PlainFits | None:
    fitted = [copy for copy in copies if copy is not None]
    if len(fitted) < len(copies):
        return None
    return PlainFits(
        pooled=_pool_lines([copy.pooled for copy in fitted], math.inf),
        within_sites=_pool_lines([copy.within_sites for copy in fitted], math.inf),
    )


def _pool_intercepts(copies: Sequence[Intercepts]) -> Intercepts | None:
    """Return the mean intercepts. A site's is withheld if it is in any imputation."""
    if not copies:
        return None
    first = copies[0]
    always_shown = [site for site in first.shown if all(site in copy.shown for copy in copies)]
    shown = {site: _mean_intercept([copy.shown[site] for copy in copies]) for site in always_shown}
    return Intercepts(first.sites, shown, np.mean([copy.typical for copy in copies], axis=0))


def _mean_intercept(copies: Sequence[SiteIntercept]) -> SiteIntercept:
    """Its variances are those within the imputations. `table.py` adds those between them, in the table's units."""
    by_class = zip(*(copy.variances for copy in copies), strict=True)
    variances = tuple(None if None in of_class else float(np.mean(of_class)) for of_class in by_class)
    return replace(copies[0], intercepts=np.mean([copy.intercepts for copy in copies], axis=0), variances=variances)


def _pool_own_estimates(copies: Sequence[OwnEstimates]) -> OwnEstimates:
    """Pool one site's estimates. They are withheld if they are in any imputation."""
    if not all(copy.estimates for copy in copies):
        return OwnEstimates((), (), ())
    pooled = [_pool_own_line(copies, index) for index in range(len(copies[0].estimates))]
    return OwnEstimates(
        estimates=tuple(line.estimate if line else None for line in pooled),
        errors=tuple(line.std_error if line else None for line in pooled),
        dfs=tuple(line.df if line else None for line in pooled),
    )


def _pool_own_line(copies: Sequence[OwnEstimates], index: int) -> PooledEstimate | None:
    errors = [copy.errors[index] or 0.0 for copy in copies]
    if not all(errors):
        return None
    return pool_estimates([copy.estimates[index] or 0.0 for copy in copies], errors, copies[0].dfs[index] or math.inf)
