"""Where whole sites are scored: which of them are too small for figures of their own, and the figures of the rest.

Whole sites are scored when a saved model is validated, or when each site is left out in turn. A large site then works
out its *own figures*, such as its AUC, from its exact scores, and sends only those.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, TypeVar

from dsml_flower.disclosure.dominance import NO_DOMINANT_PATIENT, spreads_of
from dsml_flower.disclosure.scores import MERGED_SCORES
from dsml_flower.disclosure.site_figures import SITE_FIGURES, ScoredPatients
from dsml_flower.evaluation.two_stage import summarise_measures
from dsml_flower.protocol.score_messages import CountSmallSites, OwnFigures, SmallSites
from dsml_flower.report.scores import Estimate, Measured, Scores, Validated, Validation
from dsml_flower.study.score_requests import ScoreRequests

AnyMeasured = TypeVar("AnyMeasured", bound=Measured)


class SmallSiteSurvey(NamedTuple):
    """The sites that may give no figures of their own."""

    n_sites: int
    are_left_out: bool  # of the total, since the total less the other sites' figures would give theirs away


def survey_small_sites(requests: ScoreRequests) -> SmallSiteSurvey:
    """Count the small sites, and judge whether they are large enough together. Stop if a patient stands out."""
    policy = requests.policy
    if not MERGED_SCORES.applies(policy):
        return SmallSiteSurvey(0, are_left_out=False)
    model, _ = requests.first_model
    total: SmallSites = requests.total(CountSmallSites)
    if not requests.sites.header.split.by_site:
        NO_DOMINANT_PATIENT.require_of_model(spreads_of(model._schema, total.magnitudes), policy)
    n_small_sites = round(total.sites.item())
    if n_small_sites in (0, len(requests.models_by_site)):  # Either way, no subtraction leaves the small sites.
        return SmallSiteSurvey(n_small_sites, are_left_out=False)

    together = ScoredPatients(round(total.patients.item()), total.patients_by_outcome, [])
    if SITE_FIGURES.may_be_shown(together, policy):  # They are enough, but one patient may still dominate them.
        magnitudes = requests.total(CountSmallSites, among="small").magnitudes
        together = together._replace(spreads=spreads_of(model._schema, magnitudes))
    return SmallSiteSurvey(n_small_sites, are_left_out=not SITE_FIGURES.may_be_shown(together, policy))


def with_own_figures(validation: Validation, replies: Mapping[str, OwnFigures]) -> Validation:
    """Return the validation with each site's measures as the site itself has given them."""
    scores_from_sums = {site.name: site.scores for site in validation.sites}
    sites = []
    for site, reply in replies.items():
        scores = scores_from_sums.get(site)
        if scores is None and reply.rows is not None:
            scores = Measured(rows=reply.rows, figures={})
        if scores is not None:
            given = reply.figures or {}
            figures = {name: Estimate(*given.get(name, ())) for name in validation.scores.figures}
            scores = with_figures(scores, figures)
        sites.append(Validated(site, scores, None))
    return validation._replace(scores=_with_mean_net_benefit(validation.scores, sites), sites=sites)


def with_two_stage_summaries(validation: Validation, replies: Mapping[str, OwnFigures], n_sites: int) -> Validation:
    """Return the validation with a meta-analysis of the figures that some of its `n_sites` have given."""
    by_site = {}
    for site, reply in replies.items():
        figures = {name: Estimate(*figure) for name, figure in (reply.figures or {}).items()}
        by_site[site] = Measured(rows=reply.rows or 0, figures=figures)
    return validation._replace(two_stage=summarise_measures(validation.scores, by_site, n_sites))


def _with_mean_net_benefit(overall: Measured, sites: list[Validated]) -> Measured:
    """Fill in the net benefit of models that share no threshold: the mean of the sites', each at its own."""
    if overall.of("net_benefit") is not None:
        return overall
    site_rows = []
    weighted_benefits = []
    for site in sites:
        if site.scores is None:
            continue
        benefit = site.scores.of("net_benefit")
        if benefit is not None:
            site_rows.append(site.scores.rows)
            weighted_benefits.append(site.scores.rows * benefit)
    if not site_rows or sum(site_rows) != overall.rows:
        return overall
    return with_figures(overall, {"net_benefit": Estimate(sum(weighted_benefits) / overall.rows)})


def with_figures(measured: AnyMeasured, figures: dict[str, Estimate]) -> AnyMeasured:
    """Return the measures with these figures in place of theirs, also in the fields that repeat a figure."""
    changes: dict = {"figures": measured.figures | figures}
    if isinstance(measured, Scores):
        if "auc" in figures:
            changes["auc"] = figures["auc"].value
        if "average_precision" in figures:  # A site's own is exact, so it is both bounds.
            value = figures["average_precision"].value
            changes["average_precision_bounds"] = None if value is None else [value, value]
    return replace(measured, **changes)
