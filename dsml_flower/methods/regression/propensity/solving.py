"""A regression on one copy of the rows, weighted by that copy's propensity score."""

from dataclasses import replace
from functools import partial

from dsml_flower.methods.regression.copies import Copy
from dsml_flower.methods.regression.messages import FitSettings
from dsml_flower.methods.regression.propensity.section import Errors
from dsml_flower.methods.regression.propensity.server import weigh
from dsml_flower.methods.regression.solving import further_models, solve_all
from dsml_flower.protocol.sites import Federation
from dsml_flower.tables.weighting import WEIGHTS


def solve_weighted(sites: Federation, settings: FitSettings, *, unadjusted: bool, by_site: bool) -> Copy:
    """Fit the score, and then the model. `settings` are those of the model without the score's weights."""
    solving = partial(_solve_model, without_score=settings, unadjusted=unadjusted, by_site=by_site)
    weighed, (weighted, solved) = weigh(sites, solving, settings)
    errors: Errors = "stacked" if solved.settings.allows_for_score else "robust"
    return Copy(weighted, solved._replace(weighed=replace(weighed, errors=errors)))


def _solve_model(weighted: Federation, without_score: FitSettings, unadjusted: bool, by_site: bool) -> Copy:
    settings = replace(
        without_score,
        weight_unit=weighted.design.feature(WEIGHTS).mean,
        robust=True,
        conditional_up_to=0,
        # Whoever asks for robust errors by name gets the plain sandwich, as R's svyglm and coxph give it.
        allows_for_score=without_score.guard_few_patients,
    )
    further = further_models(weighted, unadjusted=unadjusted, by_site=by_site)._replace(without_score=without_score)
    return Copy(weighted, solve_all(weighted, settings, further))
