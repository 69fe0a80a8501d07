"""The baseline hazard that a survival model is saved with: that of all sites' rows together, at its coefficients.

It is Breslow's estimate, with Efron's rule for ties, on the grid of `timeline.py`. It takes one trip after the fit,
and `calibration.py` takes another if the sites have baselines of their own.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from dsml_flower.disclosure.event_steps import ENOUGH_EVENTS
from dsml_flower.families import family_named
from dsml_flower.methods.needs import Replies
from dsml_flower.methods.regression.hazards.calibration import calibrated_hazards
from dsml_flower.methods.regression.hazards.messages import (
    ExpectedSums,
    FlowSums,
    RiskSums,
    StratifiedObjections,
    Survivors,
    TimeTallies,
)
from dsml_flower.methods.regression.hazards.risk_sets import LogRisks, RiskSets
from dsml_flower.methods.regression.hazards.section import BaselineSection
from dsml_flower.methods.regression.hazards.timeline import MAX_STRATA, Timeline, needs_timeline
from dsml_flower.methods.regression.levels.counting import WAYS_OUT, hazards_are_withheld
from dsml_flower.methods.regression.levels.messages import HazardsApart
from dsml_flower.methods.regression.solving import Solved, predictor_of
from dsml_flower.methods.regression.step import Addition, Step
from dsml_flower.models.baseline_hazard import BaselineHazard
from dsml_flower.models.risks import CAUSE_SPECIFIC, in_full
from dsml_flower.models.time_steps import StratifiedSteps
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed
from dsml_flower.tables.formula.strata import stratum_names
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.schema import Schema

_MAX_SHARE_IN_A_STEP = 0.15  # Of a stratum's events.


class NoBaseline(InputError):
    """Its text says why a model can have none."""


class EstimateBaseline(Step):
    runs_in_folds = True

    def applies(self, options: ColumnOptions) -> bool:
        return options.has_status

    def require_suited(self, options: ColumnOptions) -> None:
        family = family_named(options.family)
        if not family.has_baseline_hazard and (options.times or options.baseline is not None):
            raise InputError(f"⟦times⟧ and ⟦baseline⟧ need a baseline hazard, and ⟦family={family.name}⟧ has none.")
        if options.times and options.has_cause_specific_hazards:
            raise InputError(CAUSE_SPECIFIC)

    def replies(self, options: ColumnOptions) -> Replies:
        if not family_named(options.family).has_baseline_hazard:
            return ()
        if options.baseline is not None:
            return (TimeTallies, FlowSums, RiskSums, HazardsApart, ExpectedSums, StratifiedObjections)
        return (
            (TimeTallies,) if options.has_cause_specific_hazards else (TimeTallies, RiskSums, HazardsApart, Survivors)
        )

    def run(self, sites: Federation, solved: Solved) -> Addition:
        options = sites.schema.options
        if not needs_timeline(sites.schema, sites.delivered):
            return Addition()
        hazard, addition = estimate_baseline(sites, solved.timeline, _log_risks_of(solved), solved.settings.weight_unit)
        if hazard is not None:
            predictor = replace(predictor_of(solved, sites), hazard=hazard)
            addition.predictor = predictor.unscaled(sites.design) if options.scaling == "none" else predictor
        return addition


def estimate_baseline(
    sites: Federation, timeline: Timeline | None, log_risks: LogRisks, weight_unit: float | None
) -> tuple[BaselineHazard | None, Addition]:
    """Return the baseline hazard, if the model can have one, and what the report is to say of it."""
    options = sites.schema.options
    hazard = None
    notices: list[Notice] = []
    if not options.has_cause_specific_hazards:
        try:
            risk_sets = _risk_sets(sites, timeline, log_risks, weight_unit)
            hazard = _estimate(sites, risk_sets)
            notices = _on_gaps(hazard, risk_sets.timeline, sites.schema)
        except NoBaseline as reason:
            notices = [Notice.general(reason.text)]
    addition = Addition()
    if not sites.delivered:
        return hazard, addition
    # Whoever names no time may want only the hazard ratios.
    (addition.warnings if options.times else addition.notes).extend(notices)
    if timeline is not None and (hazard is not None or options.baseline is not None):
        addition.sections.append(BaselineSection.of(timeline, hazard, sites.schema))
        addition.warnings += _on_a_coarse_grid(timeline, options)
    return hazard, addition


def _estimate(sites: Federation, risk_sets: RiskSets) -> BaselineHazard:
    has_several = sites.schema.is_stratified_by_site and len(sites.names) > 1
    return stored_hazard(risk_sets.timeline, calibrated_hazards(sites, risk_sets) if has_several else risk_sets.hazards)


def _log_risks_of(solved: Solved) -> LogRisks:
    return LogRisks(centred_coef(solved), {})


def centred_coef(solved: Solved) -> np.ndarray:
    """Return the coefficients, with the intercept that scores 0 at the means and reference levels."""
    solution = solved.solution
    return np.column_stack([solution.coef, -solution.coef @ solution.terms.row_of({})])


def risk_sets_of(sites: Federation, solved: Solved) -> RiskSets:
    """Return the totals at the model's coefficients, against a patient at the means and reference levels."""
    return _risk_sets(sites, solved.timeline, _log_risks_of(solved), solved.settings.weight_unit)


def _risk_sets(
    sites: Federation, timeline: Timeline | None, log_risks: LogRisks, weight_unit: float | None
) -> RiskSets:
    opening = "The model has no baseline hazard, and so gives no risks"
    if sites.schema.options.formulas().matched_sets is not None:
        raise NoBaseline(f"{opening}: each matched set has its own.")
    if timeline is None:
        raise NoBaseline(f"{opening}: it has over {MAX_STRATA} strata.")
    if not len(timeline.steps.ends):
        where = " at a site with rules of its own" if timeline.has_own_rules else ""
        raise NoBaseline(f"{opening}: the events{where} are too few for a step of time (min-group-rows).")
    summing = partial(
        RiskSets.ask, timeline=timeline.for_a_stored_hazard(), weight_unit=weight_unit, **log_risks._asdict()
    )
    risk_sets, is_one_apart = sites.together([(sites.schema, summing), (sites.schema, hazards_are_withheld)])
    if is_one_apart:
        raise NoBaseline(
            f"{opening}: its patients with an event, or those of a stratum, are an earlier model's but for one "
            f"(min-group-rows). {WAYS_OUT}"
        )
    if risk_sets.is_out_of_range:
        raise NoBaseline(
            f"{opening}: some hazard ratios are beyond all measure, as when a reference level has no event. Choose "
            "another ⟦reference⟧, or add a penalty with ⟦C⟧."
        )
    return risk_sets


def stored_hazard(timeline: Timeline, hazards: np.ndarray) -> BaselineHazard:
    """Return the hazard up to each stratum's horizon. What lies beyond would tell of the last few patients."""
    steps = timeline.steps
    horizons = timeline.horizons[steps.strata]
    shortened = steps._replace(ends=np.minimum(steps.ends, horizons))
    hazards = hazards.copy()
    for stratum, place, of_stratum in steps.by_stratum():
        (last_step,), (share,) = of_stratum.locate(timeline.horizons[stratum, None])
        hazards[place.start + last_step] *= share
    is_kept = (steps.starts < horizons) | (steps.ends <= horizons)
    kept = StratifiedSteps(steps.strata[is_kept], steps.starts[is_kept], shortened.ends[is_kept], steps.tick)
    return BaselineHazard(kept, ENOUGH_EVENTS.as_stored(hazards[is_kept], timeline.min_cell), timeline.horizons)


def _on_gaps(hazard: BaselineHazard, timeline: Timeline, schema: Schema) -> list[Notice]:
    """Say in which strata, and at which of the study's times, the model gives no risk."""
    notices = []
    names = stratum_names(schema)
    lacking = [names[stratum] for stratum in timeline.with_few_events]
    if lacking:
        notices.append(
            Notice.general(
                f"The model gives no risks in {listed(lacking)}: the events there are too few for a step of time "
                "(min-group-rows)."
            )
        )
    times = np.array([float(text) for text in schema.options.times])
    is_late = ~hazard.reaches(times) & (hazard.horizons >= 0)[:, None]
    if is_late.any():
        short = [name for name, late in zip(names, is_late, strict=True) if late.any()]
        where = f" in {listed(short)}" if len(names) > 1 else ""
        ends = "ends as early as" if len(short) > 1 else "ends at"
        notices.append(
            Notice.general(
                f"Of ⟦times⟧, there is no risk at {', '.join(map(in_full, times[is_late.any(axis=0)]))}{where}, since "
                f"the follow-up {ends} {in_full(hazard.horizon)}."
            )
        )
    return notices


def _on_a_coarse_grid(timeline: Timeline, options: ColumnOptions) -> list[Notice]:
    """Warn where results rest on a grid that few events, or a small site's own rules, have left with long steps."""
    is_shared = options.baseline is not None
    is_relied_on = is_shared or bool(options.times)
    shares = timeline.n_events / np.bincount(timeline.steps.strata, timeline.n_events)[timeline.steps.strata]
    if not is_relied_on or timeline.min_cell == 1 or shares[~timeline.is_tied].max(initial=0) <= _MAX_SHARE_IN_A_STEP:
        return []
    whose = " of every site with rules of its own" if timeline.has_own_rules else ""
    errors = "estimates can be off by over a tenth of a standard error, and " if is_shared else ""
    remedy = " Policies with min-sites-in-total = 3 allow a finer grid." if timeline.has_own_rules else ""
    return [
        Notice.general(
            f"The baseline hazard has long steps, since each must hold enough events{whose} (min-group-rows). So "
            f"{errors}risks between the steps' ends can be off by over a point.{remedy}"
        )
    ]
