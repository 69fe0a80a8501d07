"""A model with an intercept for each site: their lines of its table, and the intercepts that it predicts with.

A site may withhold its intercept under the disclosure rules. The model then predicts there, as at a new site, with a
typical one. Every array of intercepts starts with a fixed 0, which is the first class's if there are classes, and the
fitted intercepts follow it.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.own_results import OWN_INTERCEPT
from dsml_flower.disclosure.policy import UNRESTRICTED
from dsml_flower.methods.regression.messages import (
    AskAboutIntercept,
    FitIntercept,
    FitSettings,
    SiteIntercept,
    SumForIntercept,
)
from dsml_flower.methods.regression.solution import Solution
from dsml_flower.methods.regression.terms import outcome_scaling
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import counted, listed, quoted, sites_named
from dsml_flower.tables.schema import Schema

# Free intercepts inflate a log odds ratio by about sites / rows of itself, and its standard error is about 2 / √rows.
SMALL_SITE = 80  # rows
_SMALL_AMONG_MANY = 500  # rows: the limit where there are `_MANY_SITES`
_MANY_SITES = 0.3  # times √rows. A log odds ratio of 1 is then off by 0.15 standard errors


class Intercepts(NamedTuple):
    sites: list[str]  # all of them, in order
    shown: dict[str, SiteIntercept]
    typical: np.ndarray  # of every class, for a site that is new or whose own is withheld

    @property
    def withheld(self) -> tuple[str, ...]:
        return tuple(site for site in self.sites if site not in self.shown)


def conditional_up_to(sites: Federation, weight_unit: float | None) -> int:
    """Return the size in rows up to which a site uses the conditional likelihood. 0 means that none does.

    That likelihood takes frequency weights, but neither sampling weights nor class weights.
    """
    if not sites.schema.family.has_conditional_likelihood(sites.outcome.count):
        return 0
    has_sampling_weights = bool(weight_unit)
    if has_sampling_weights or sites.outcome.weights:
        return 0
    return _SMALL_AMONG_MANY if len(sites.names) > _MANY_SITES * math.sqrt(sites.rows) else SMALL_SITE


def sites_that_withhold(sites: Federation) -> set[str]:
    """Return the sites whose intercepts are not shown.

    It shares the fit's first trip, so that a site which is withheld to hide another is never asked for its own.
    """
    asking = {site for site, reply in sites.ask(AskAboutIntercept()).items() if reply.withheld}
    rows = {site: member.n_rows for site, member in sites.members.items()}
    return OWN_INTERCEPT.withheld(asking, rows, sites.schema, sites.totals.policy if sites.totals else UNRESTRICTED)


def fit(sites: Federation, solution: Solution, weight_unit: float | None, withheld: set[str]) -> Intercepts:
    """Have each site fit its own intercept to the slopes, in one trip.

    The typical intercept is the median of those shown. Where some are withheld, that would be too high, because the
    sites that may show theirs have many events. One common intercept is then fitted to all sites' rows instead, if the
    sums are masked or if no site shows its own.
    """
    request = _request_for(solution, weight_unit)
    asked = {site: request for site in sites.names if site not in withheld}

    def ask_each(job: Federation) -> dict[str, SiteIntercept]:
        return job.ask(asked)

    def fit_common(job: Federation) -> np.ndarray:
        total = job.total(SumForIntercept(coef=solution.coef, weight_unit=weight_unit))
        return _common(total.sums, sites.schema)

    is_masked = bool(sites.header.peers)
    needs_common = withheld and (is_masked or not asked)
    if needs_common and asked:
        shown, typical = sites.together([(sites.schema, ask_each), (sites.schema, fit_common)])
    elif needs_common:
        shown = {}
        (typical,) = sites.together([(sites.schema, fit_common)])
    else:
        (shown,) = sites.together([(sites.schema, ask_each)])
        typical = _median(shown)
    return Intercepts(sites.names, shown, typical)


def _request_for(solution: Solution, weight_unit: float | None) -> FitIntercept:
    """Return the request for a site's intercepts, with what it needs of the slopes to find their variances."""
    minimum = solution.minimum
    among_all = np.eye(solution.coef.size)[:, solution.free]  # It takes the fitted parameters to all parameters.
    model_covariance = among_all @ solution.by_model @ among_all.T
    sandwich_covariance = np.empty(0)
    if solution.has_sandwich:
        sandwich_covariance = among_all @ minimum.covariance @ among_all.T
    return FitIntercept(
        coef=solution.coef,
        contrasts=solution.terms.contrasts,
        centre=solution.terms.centre,
        covariance=model_covariance,
        unbounded=among_all @ minimum.unbounded,  # Separation leaves these directions without an estimate.
        clustered=sandwich_covariance,
        correction=solution.correction,
        weight_unit=weight_unit,
    )


def _median(shown: Mapping[str, SiteIntercept]) -> np.ndarray:
    """Return the median intercepts of the sites that had every class, if any did."""
    whole = [reply.intercepts for reply in shown.values() if not reply.lacking]
    return np.median(whole or [reply.intercepts for reply in shown.values()], axis=0)


def _common(sums: np.ndarray, schema: Schema) -> np.ndarray:
    """Return the intercepts of all sites together, from the total of `Likelihood.sums_for_intercepts`."""
    return np.append(0, schema.family.link.intercept_from(sums))


def own_estimates(solution: Solution, reply: SiteIntercept) -> list[tuple[float, float]]:
    """Return a site's intercepts with their standard errors, by class. A standard error of 0 is not estimable."""
    terms = solution.terms
    centre, scale = outcome_scaling(terms.schema)
    # The site's intercepts are those of standardised columns. The table's are at zeros and reference levels.
    at_zeros = reply.intercepts[1:] - solution.coef @ terms.centre
    scaled_class_contrasts = scale * terms.contrasts  # They give the outcome's units, against the reference class.
    estimates = centre + scaled_class_contrasts @ at_zeros

    # A variance by the model lacks the estimated dispersion, which a sandwich has in it.
    needs_dispersion = terms.schema.family.estimates_dispersion and not solution.has_sandwich
    variance_unit = (solution.dispersion or 0) if needs_dispersion else scale**2
    standard_errors = [np.sqrt(variance_unit * max(variance or 0, 0)) for variance in reply.variances]
    return list(zip(estimates, standard_errors, strict=True))


def notes(intercepts: Intercepts, solution: Solution, settings: FitSettings) -> Iterator[Notice]:
    """Say which intercepts are withheld, and what small sites do to the estimates."""
    if intercepts.withheld:
        yield (
            Notice.about(
                intercepts.withheld,
                f"The intercept is withheld at {sites_named(intercepts.withheld)}: it would show a few patients, "
                "alone or by difference from other figures. All their patients are in the other estimates, and each "
                "site keeps its own intercept in its copy of the model.",
            )
        )
    if solution.conditional_sites:
        yield (
            Notice.general(
                f"At {counted(solution.conditional_sites, 'small site')} the likelihood is conditional on the number "
                "of events, since free intercepts would inflate the odds ratios."
            )
        )
    rows_to_a_site = solution.n_rows / len(intercepts.sites)
    if (
        solution.terms.schema.family.small_sites_inflate
        and not settings.conditional_up_to
        and rows_to_a_site < SMALL_SITE
    ):
        yield (
            Notice.general(
                "With sites this small, their intercepts inflate each log odds ratio by about "
                f"{1 / rows_to_a_site:.0%}. The conditional likelihood, which does not, is for two classes without "
                "sampling or class weights."
            )
        )


def guess_warnings(shown: Mapping[str, SiteIntercept], schema: Schema) -> list[Notice]:
    """Warn of each site that lacks a class, or has no event."""
    warnings = []
    for site, reply in shown.items():
        if not reply.lacking:
            continue
        lacks = "event"
        half_of = "one"
        classes = schema.outcome.names
        if schema.family.is_ordered:
            lacks = f"row below {quoted(classes[-1])}" if reply.lacking == (0,) else f"row above {quoted(classes[0])}"
        elif classes:
            lacks = f"row of {listed(classes[index] for index in reply.lacking)}"
            half_of = "a row of that class"
        warnings.append(
            Notice.about(
                [site],
                f"Site {quoted(site)} has no {lacks}, so its intercept is not estimable. The model predicts there as "
                f"if it had half {half_of}, which is a guess.",
            )
        )
    return warnings
