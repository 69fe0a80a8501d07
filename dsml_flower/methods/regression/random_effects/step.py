"""What is done before and after the solution of a mixed model."""

from collections.abc import Iterator, Sequence

from dsml_flower.methods.needs import Replies
from dsml_flower.methods.regression.copies import Copy, for_each_copy
from dsml_flower.methods.regression.imputation.pooling.random_effects import pool_site_effects
from dsml_flower.methods.regression.mixed.cautions import on_approximation, on_overdispersion
from dsml_flower.methods.regression.mixed.results import RandomEffects
from dsml_flower.methods.regression.mixed.site_differences import on_sites
from dsml_flower.methods.regression.random_effects.census import require_suited_groups
from dsml_flower.methods.regression.random_effects.contents import Groups, MixedModel, SiteEffect
from dsml_flower.methods.regression.random_effects.messages import GroupCounts, SiteEffects
from dsml_flower.methods.regression.random_effects.section import RandomEffectsSection, groups_in_words
from dsml_flower.methods.regression.random_effects.site_effects import are_asked_for, ask_for_effects, with_site_effects
from dsml_flower.methods.regression.solving import Solved
from dsml_flower.methods.regression.step import Addition, Step
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import sites_named
from dsml_flower.tables.options import ColumnOptions

_FEW_GROUPS = 10


class RandomEffectsStep(Step):
    runs_in_folds = True  # A site scores its held-back rows with the effects that it predicts from its other rows.

    def applies(self, options: ColumnOptions) -> bool:
        return bool(options.formulas().all_random())

    def require_suited_columns(self, sites: Federation) -> None:
        require_suited_groups(sites)

    def replies(self, options: ColumnOptions) -> Replies:
        return (GroupCounts,)  # The method adds those of ⟦by_site⟧, which is its own setting.

    def run(self, sites: Federation, solved: Solved) -> Addition:
        return _addition(sites, solved, ask_for_effects(sites, solved) if are_asked_for(sites, solved) else None)

    def pool(self, sites: Federation, solved: Solved, copies: Sequence[Copy]) -> Addition:
        shown = None
        if are_asked_for(sites, solved):
            shown = pool_site_effects(for_each_copy(sites, copies, ask_for_effects))
        return _addition(sites, solved, shown)


def _addition(sites: Federation, solved: Solved, shown: dict[str, SiteEffects] | None) -> Addition:
    """`shown` has the sites' own effects, or is None if they were not asked for."""
    random = solved.solution.random
    if random is None:  # Only ⟦against⟧ has random terms.
        return Addition()
    addition = Addition()
    if sites.design.random[0].column is None:
        addition.predictor = with_site_effects(sites, solved, shown)
    if not sites.delivered:
        return addition
    section = _section(sites, solved, random, shown)
    addition.sections = [section]
    addition.notes = list(_notes(section.model))
    addition.warnings = [_on_few_groups(groups) for groups in section.model.groups if groups.groups < _FEW_GROUPS]
    if len(sites.names) > 1 and sites.design.random[0].column is not None and not sites.schema.fills_gaps:
        notes, warnings = on_sites(solved.solution, solved.plain, len(sites.names))
        addition.notes += notes
        addition.warnings += warnings
    addition.warnings += on_approximation(solved.solution, random)
    addition.warnings += on_overdispersion(solved.solution, random)
    return addition


def _section(
    sites: Federation, solved: Solved, random: RandomEffects, shown: dict[str, SiteEffects] | None
) -> RandomEffectsSection:
    from dsml_flower.methods.regression.random_effects import measures  # SciPy is slow to import.

    groups = measures.groups_of(solved.solution, random, len(sites.names))
    model = MixedModel(
        approximation=random.approximation,
        nodes=random.nodes,
        reml=random.reml,
        residual_sd=random.residual_sd,
        df=measures.degrees_of_freedom(solved.solution, random),
        icc_scale=measures.residual_variance(sites.schema, random)[0],
        groups=groups,
        correlations=list(measures.correlations(random, groups)),
        prediction_intervals=list(measures.prediction_intervals(solved.solution, random, groups)),
        site_effects=None if shown is None else list(_site_effects(sites.names, random.components[0].names, shown)),
        sizes_banded=random.is_banded,
        compared_within_sites=solved.plain is not None,
    )
    spreads = list(measures.spreads(random, groups))
    if sites.schema.fills_gaps:
        spreads = [spread._replace(ci_low=None, ci_high=None) for spread in spreads]
        model = model._replace(df=None, prediction_intervals=[])
    return RandomEffectsSection(sites.schema.family.name, spreads, model)


def _site_effects(sites: list[str], terms: tuple[str, ...], shown: dict[str, SiteEffects]) -> Iterator[SiteEffect]:
    for site in sites:
        for index, term in enumerate(terms):
            if site in shown:
                yield SiteEffect(site, term, float(shown[site].effects[index]), float(shown[site].sds[index]))
            else:
                yield SiteEffect(site, term)


def _notes(model: MixedModel) -> Iterator[Notice]:
    if model.sizes_banded:
        yield Notice.general(
            "So that the sums single out no small group by its size, groups of neighbouring sizes were weighed as of "
            "their mean size. So the fit is not exactly that of the pooled rows."
        )
    withheld = list(dict.fromkeys(effect.site for effect in model.site_effects or () if effect.effect is None))
    if withheld:
        yield Notice.about(
            withheld,
            f"The predicted effects are withheld at {sites_named(withheld)}: they would show a few patients, alone or "
            "by difference from the others'. Each site keeps its own in its copy of the model.",
        )


def _on_few_groups(groups: Groups) -> Notice:
    return Notice.general(
        f"With {groups_in_words(groups)}, the SD of their effects is poorly known. The interval of a random slope, "
        "or of a column that is constant within them, may be too narrow."
    )
