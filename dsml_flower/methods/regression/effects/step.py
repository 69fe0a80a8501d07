"""⟦effect⟧, as a step after a regression's solution."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from dsml_flower.families import family_named
from dsml_flower.methods.needs import Replies
from dsml_flower.methods.regression.copies import Copy, for_each_copy
from dsml_flower.methods.regression.effects.column import effect_feature, levels_to_set
from dsml_flower.methods.regression.effects.contents import Effect
from dsml_flower.methods.regression.effects.messages import StandardisedSums
from dsml_flower.methods.regression.effects.section import EffectsSection
from dsml_flower.methods.regression.effects.survival.messages import HazardSlopes, StandardisedAtSites
from dsml_flower.methods.regression.levels.counting import levels_of_few
from dsml_flower.methods.regression.levels.messages import LevelCounts
from dsml_flower.methods.regression.solving import Solved
from dsml_flower.methods.regression.step import Addition, Step
from dsml_flower.methods.regression.terms import Terms
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.options import ColumnOptions

if TYPE_CHECKING:
    from dsml_flower.methods.regression.effects.intervals import Result

_Standardising = Callable[[Federation, Solved], list["Result"]]


class Effects(Step):
    def applies(self, options: ColumnOptions) -> bool:
        return options.effect is not None

    def require_suited(self, options: ColumnOptions) -> None:
        if options.class_weight is not None:
            raise InputError("⟦effect⟧ cannot be combined with ⟦class_weight⟧, under which a model's risks are untrue.")
        if options.time is not None:
            _require_risks_by_a_time(options)

    def require_suited_columns(self, sites: Federation) -> None:
        effect_feature(sites.schema)

    def replies(self, options: ColumnOptions) -> Replies:
        if options.baseline is not None:  # The step that estimates the baseline hazard lists those for that.
            return StandardisedSums, LevelCounts, HazardSlopes
        if options.time is not None:
            return StandardisedAtSites, LevelCounts
        return StandardisedSums, LevelCounts

    def run(self, sites: Federation, solved: Solved) -> Addition:
        return _addition(sites, solved, _standardise(_way_for_one_copy(sites), sites, solved))

    def pool(self, sites: Federation, solved: Solved, copies: Sequence[Copy]) -> Addition:
        from dsml_flower.methods.regression.imputation.pooling.effects import pool_results  # SciPy is slow to import.

        standardising = partial(_standardise, _way_for_imputations(sites, solved))
        by_output = zip(*for_each_copy(sites, copies, standardising), strict=True)
        return _addition(sites, solved, [pool_results(results, solved.solution) for results in by_output])


def _way_for_one_copy(sites: Federation) -> _Standardising:
    from dsml_flower.methods.regression.effects.means import standardise_means  # SciPy is slow to import.
    from dsml_flower.methods.regression.effects.survival.risks import standardise_risks

    return standardise_risks if sites.schema.family.needs_time else standardise_means


def _way_for_imputations(sites: Federation, pooled: Solved) -> _Standardising:
    """Under the sites' own baselines, all imputations share the saved baseline's sums by step, which take a trip."""
    from dsml_flower.methods.regression.effects.survival.risks import risk_sets_or_none, standardise_under

    if sites.schema.family.needs_time and sites.schema.is_stratified_by_site:
        return partial(standardise_under, risk_sets_or_none(sites, pooled))
    return _way_for_one_copy(sites)


def _standardise(way: _Standardising, sites: Federation, solved: Solved) -> list["Result"]:
    """Return the result of each output, with the levels of a few patients withheld."""
    schema = sites.schema
    feature = effect_feature(schema)
    counting = partial(levels_of_few, feature=feature)
    has_few, results = sites.together([(schema, counting), (schema, lambda job: way(job, solved))])
    has_few = has_few[: len(levels_to_set(feature))]
    return [result._replace(is_withheld=result.is_withheld | has_few) for result in results]


def _addition(sites: Federation, solved: Solved, results: list["Result"]) -> Addition:
    from dsml_flower.methods.regression.effects.intervals import Comparison  # SciPy is slow to import.
    from dsml_flower.methods.regression.effects.means import quantity_of

    schema = sites.schema
    feature = effect_feature(schema)
    levels = levels_to_set(feature)
    reference = _reference_of(feature, solved.solution.terms)
    effects: list[Effect] = []
    for result in results:
        effects += Comparison(result, levels, reference, solved.solution).effects()
    section = EffectsSection(
        column=feature.name,
        reference=levels[reference],
        quantity=quantity_of(schema),
        effects=effects,
        has_sandwich=solved.solution.has_sandwich,
        has_random_effects=solved.solution.random is not None,
        has_own_baselines=schema.is_stratified_by_site,
    )
    return Addition(sections=[section], notes=_notes(section))


def _require_risks_by_a_time(options: ColumnOptions) -> None:
    if not family_named(options.family).has_baseline_hazard:
        raise InputError(f"⟦effect⟧ needs a baseline hazard, and ⟦family={options.family}⟧ has none.")
    if options.formulas().matched_sets is not None:
        raise InputError("⟦effect⟧ needs a baseline hazard, and matched sets each have their own, which is not kept.")
    if options.has_cause_specific_hazards:
        raise InputError(
            "⟦effect⟧ needs a model of risk. With ⟦competing⟧, Cox's model is of the cause-specific hazard, and one "
            "minus its survival overstates the risk. Fit ⟦family=fine-gray⟧."
        )
    if options.entry is not None and options.group is not None:
        raise InputError(
            "⟦effect⟧ cannot be combined with start-stop rows (⟦entry⟧ and ⟦group⟧): a risk by some time needs each "
            "patient's covariates at the start, and one event at most. Choose each patient's first row with ⟦where⟧."
        )
    if not options.times:
        raise InputError("In a survival model, ⟦effect⟧ gives the risks by some times. Name them with ⟦times⟧.")


def _reference_of(feature: Feature, terms: Terms) -> int:
    """Return the position of the reference level. If the user has chosen the missing values, it is the first."""
    position = terms.bases.get(feature.name, 0)
    return position if position < len(levels_to_set(feature)) else 0


def _notes(section: EffectsSection) -> list[Notice | str]:
    """Say why any level has no figure."""
    lacking = [effect for effect in section.effects if effect.measure == "mean" and effect.estimate is None]
    withheld = dict.fromkeys(effect.level for effect in lacking if effect.withheld)
    unknown = dict.fromkeys(effect.level for effect in lacking if not effect.withheld)
    about = f"The standardised {section.quantity} of {quoted(section.column)}"
    notes: list[Notice | str] = []
    if withheld:
        notes.append(
            Notice.general(
                f"{about} is withheld for {listed(withheld)}: it would show a few patients, alone or by difference "
                "from other figures (min-group-rows)."
            )
        )
    if unknown:
        cause = "Such a level has only one outcome, or is never seen in some kind of patient that the model tells apart"
        if lacking[0].output.time is not None:
            cause += (
                "; or the time is before the first event, or too far beyond the follow-up of a stratum or a site. "
                "Sites that share a baseline hazard (⟦baseline=shared⟧) need not all reach it"
            )
        notes.append(Notice.general(f"{about} is not estimable for {listed(unknown)}. {cause}."))
    return notes
