"""The model with the sites' own predicted effects. Those leave a site only under ⟦by_site⟧, and if its rules allow."""

from dataclasses import replace

from dsml_flower.disclosure.random_effects import OWN_EFFECTS
from dsml_flower.methods.regression.random_effects.census import count_groups, policy_of_totals
from dsml_flower.methods.regression.random_effects.messages import (
    AskAboutEffects,
    EffectSettings,
    PredictEffects,
    SiteEffects,
)
from dsml_flower.methods.regression.random_effects.shifts import shift_of
from dsml_flower.methods.regression.solving import Solved, predictor_of
from dsml_flower.models.site_effects import MixedLinear, MixedLogistic
from dsml_flower.protocol.sites import Federation


def are_asked_for(sites: Federation, solved: Solved) -> bool:
    has_site_term = bool(sites.design.random) and sites.design.random[0].column is None
    return has_site_term and solved.by_site is not None


def with_site_effects(sites: Federation, solved: Solved, shown: dict[str, SiteEffects] | None) -> MixedLinear:
    """Return the predictor, with the effects of those sites that show them."""
    predictor = _for_a_typical_site(sites, solved)
    if shown is not None:
        predictor = _with_shown(predictor, shown, sites)
    return predictor.unscaled(sites.design) if sites.schema.options.scaling == "none" else predictor


def _for_a_typical_site(sites: Federation, solved: Solved) -> MixedLinear:
    random = solved.solution.random
    assert random is not None
    typical = predictor_of(solved, sites)
    kind = MixedLogistic if sites.schema.family.predicts_classes else MixedLinear
    return kind(
        typical.coef,
        site_intercepts=dict.fromkeys(sites.names, typical.intercepts),
        withheld=tuple(sites.names),
        covariances=tuple(component.covariance for component in random.components),
        residual_sd=random.residual_sd,
        reference=solved.settings.reference,
    )


def ask_for_effects(sites: Federation, solved: Solved) -> dict[str, SiteEffects]:
    """Return the effects of those sites that show them, in two trips.

    It finds who withholds first, so that a site which is withheld to hide another is never asked for its own.
    """
    site_term = sites.design.random[:1]
    total, answers = sites.together(
        [
            (sites.schema, lambda job: count_groups(job, site_term)),
            (sites.schema, lambda job: job.ask(AskAboutEffects())),
        ]
    )
    asking = {site for site, reply in answers.items() if reply.withheld}
    rows = {site: member.n_rows for site, member in sites.members.items()}
    has_column_of_sites = not total.columns.all()
    withheld = OWN_EFFECTS.withheld(asking, rows, has_column_of_sites, policy_of_totals(sites))
    _, fields = _for_a_typical_site(sites, solved).own_fit()
    request = PredictEffects(model=EffectSettings(**fields))
    requests = {site: request for site in sites.names if site not in withheld}
    return sites.ask(requests) if requests else {}


def _with_shown(predictor: MixedLinear, shown: dict[str, SiteEffects], sites: Federation) -> MixedLinear:
    coefs = dict.fromkeys(sites.names, predictor.coef)
    for site, reply in shown.items():
        coefs[site] = predictor.coef + shift_of(reply.effects, sites.schema, predictor.reference)
    has_slopes = bool(sites.design.random[0].slopes)
    return replace(
        predictor,
        site_intercepts={site: coef[:, -1] for site, coef in coefs.items()},
        site_slopes={site: coef[:, :-1] for site, coef in coefs.items()} if has_slopes else {},
        withheld=tuple(site for site in sites.names if site not in shown),
    )
