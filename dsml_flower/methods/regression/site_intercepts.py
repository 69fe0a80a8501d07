"""A model with an intercept for each site: their lines of its table, and the intercepts that it predicts with."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.disclosure.own_results import OWN_INTERCEPT
from dsml_flower.disclosure.policy import UNRESTRICTED
from dsml_flower.methods.regression.fitting import Solution
from dsml_flower.methods.regression.messages import (
    AskAboutIntercept,
    FitIntercept,
    FitSettings,
    SiteIntercept,
    SumForIntercept,
)
from dsml_flower.methods.regression.terms import outcome_scaling
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.text import counted, listed, quoted, sites_named
from dsml_flower.tables.schema import Schema

# Free intercepts inflate a log odds ratio by about sites / rows of itself, and its standard error is about 2 / √rows.
SMALL_SITE, _SMALL_AMONG_MANY = 80, 500  # rows
_MANY_SITES = 0.3  # times √rows. A log odds ratio of 1 is then off by 0.15 standard errors


class Intercepts(NamedTuple):
    sites: list[str]  # all of them, in order
    shown: dict[str, SiteIntercept]
    typical: np.ndarray  # of every class, for a site that is new or whose own is withheld

    @property
    def withheld(self) -> tuple[str, ...]:
        return tuple(site for site in self.sites if site not in self.shown)


def conditional_up_to(sites: Federation, weight_unit: float | None) -> int:
    """The most rows of a site that gives the conditional likelihood, which takes two classes and only frequencies."""
    if not sites.schema.family.has_conditional_likelihood(sites.outcome.count) or weight_unit or sites.outcome.weights:
        return 0
    return _SMALL_AMONG_MANY if len(sites.names) > _MANY_SITES * math.sqrt(sites.rows) else SMALL_SITE


def sites_that_withhold(sites: Federation) -> set[str]:
    """It shares the fit's first trip, so that a site which is withheld to hide another is never asked for its own."""
    asking = {site for site, reply in sites.ask(AskAboutIntercept()).items() if reply.withheld}
    rows = {site: member.rows for site, member in sites.members.items()}
    return OWN_INTERCEPT.withheld(asking, rows, sites.schema, sites.totals.policy if sites.totals else UNRESTRICTED)


def fit(sites: Federation, solution: Solution, weight_unit: float | None, withheld: set[str]) -> Intercepts:
    """One trip, in which each site fits its own intercept to the slopes."""
    asked = dict.fromkeys((site for site in sites.names if site not in withheld), _request_for(solution, weight_unit))
    jobs: dict[str, Callable[[Federation], Any]] = {}
    if asked:
        jobs["shown"] = lambda job: job.ask(asked)
    # The sites that may show theirs have many events, so their median would be too high. Unmasked, it has to serve.
    if withheld and (sites.header.peers or not asked):
        jobs["common"] = lambda job: job.total(SumForIntercept(coef=solution.coef, weight_unit=weight_unit))
    done = dict(zip(jobs, sites.together([(sites.schema, job) for job in jobs.values()]), strict=True))
    shown = done.get("shown", {})
    typical = _common(done["common"].sums, sites.schema) if "common" in done else _median(shown)
    return Intercepts(sites.names, shown, typical)


def _request_for(solution: Solution, weight_unit: float | None) -> FitIntercept:
    among_all, minimum = np.eye(solution.coef.size)[:, solution.free], solution.minimum
    return FitIntercept(
        coef=solution.coef,
        contrasts=solution.terms.contrasts,
        centre=solution.terms.centre,
        covariance=among_all @ solution.by_model @ among_all.T,
        unbounded=among_all @ minimum.unbounded,
        clustered=among_all @ minimum.covariance @ among_all.T if solution.correction else np.empty(0),
        correction=solution.correction,
        weight_unit=weight_unit,
    )


def _median(shown: Mapping[str, SiteIntercept]) -> np.ndarray:
    """Of the sites that had every class."""
    whole = [reply.intercepts for reply in shown.values() if not reply.lacking]
    return np.median(whole or [reply.intercepts for reply in shown.values()], axis=0)


def _common(sums: np.ndarray, schema: Schema) -> np.ndarray:
    """Return the intercepts of all sites together, from the total of `Likelihood.sums_for_intercepts`."""
    return np.append(0, schema.family.link.intercept_from(sums))


def own_estimates(solution: Solution, reply: SiteIntercept) -> list[tuple[float, float]]:
    """A site's intercepts and their errors, in the order of the contrasts. An error of 0 is not estimable."""
    terms, (centre, scale) = solution.terms, outcome_scaling(solution.terms.schema)
    estimates = centre + scale * terms.contrasts @ (reply.intercepts[1:] - solution.coef @ terms.centre)
    unit = scale**2 if solution.freedom is None else solution.dispersion or 0
    return [
        (one, np.sqrt(unit * max(variance or 0, 0))) for one, variance in zip(estimates, reply.variances, strict=True)
    ]


def notes(intercepts: Intercepts, solution: Solution, settings: FitSettings) -> Iterator[str]:
    if intercepts.withheld:
        yield (
            f"The intercept is withheld at {sites_named(intercepts.withheld)}: it would show a few patients, alone or "
            "by difference from other figures. All their patients are in the other estimates, and each site keeps its "
            "own intercept in its copy of the model."
        )
    if solution.conditional_sites:
        yield (
            f"At {counted(solution.conditional_sites, 'small site')} the likelihood is conditional on the number of "
            "events, since free intercepts would inflate the odds ratios."
        )
    rows_to_a_site = solution.copies / len(intercepts.sites)
    if (
        solution.terms.schema.family.small_sites_inflate
        and not settings.conditional_up_to
        and rows_to_a_site < SMALL_SITE
    ):
        yield (
            f"With sites this small, their intercepts inflate each log odds ratio by about {1 / rows_to_a_site:.0%}. "
            "The conditional likelihood, which does not, is for two classes without sampling or class weights."
        )


def guess_warnings(own: Mapping[str, SiteIntercept], classes: tuple[str, ...]) -> list[str]:
    def lack(one: SiteIntercept) -> tuple[str, str]:
        return (
            (f"row of {listed(classes[at] for at in one.lacking)}", "a row of that class")
            if classes
            else ("event", "one")
        )

    return [
        f"Site {quoted(site)} has no {lack(one)[0]}, so its intercept is not estimable. The model predicts there as if "
        f"it had half {lack(one)[1]}, which is a guess."
        for site, one in own.items()
        if one.lacking
    ]
