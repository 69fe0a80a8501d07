"""A regression on one copy of the rows, weighted by that copy's propensity score."""

from dataclasses import replace

from dsml_flower.methods.regression.copies import Copy
from dsml_flower.methods.regression.messages import FitSettings
from dsml_flower.methods.regression.propensity.server import weigh
from dsml_flower.methods.regression.solving import further_models, solve_all
from dsml_flower.protocol.sites import Federation


def solve_weighted(sites: Federation, settings: FitSettings, *, unadjusted: bool, by_site: bool) -> Copy:
    """Fit the score, and then the model. `settings` are those of the model without the score's weights."""
    weighed = weigh(sites, settings)
    # Whoever asks for robust errors by name gets the plain sandwich, as R's svyglm and coxph give it. A shared baseline
    # hazard has no gradient by patient that the score's could be stacked on.
    is_stacked = settings.guard_few_patients and sites.schema.options.baseline is None
    weighted_settings = replace(
        settings, weight_unit=weighed.weights.mean, robust=True, conditional_up_to=0, allows_for_score=is_stacked
    )
    weighted = weighed.weighted(sites)
    further = further_models(weighted, unadjusted=unadjusted, by_site=by_site)._replace(without_score=settings)
    solved = solve_all(weighted, weighted_settings, further)
    return Copy(weighted, solved._replace(weighed=replace(weighed, errors="stacked" if is_stacked else "robust")))
