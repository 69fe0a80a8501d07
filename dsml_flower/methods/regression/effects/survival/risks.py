"""The coordinator's part in standardising the risks by each of ⟦times⟧: two trips, or three under a shared baseline.

They are those of the model that was fitted, in which each site has its own baseline hazard unless all share one. A time
is only ever a share of a step of the grid, and so can single out no event.
"""

from dataclasses import replace

import numpy as np

from dsml_flower.disclosure.event_steps import ENOUGH_EVENTS
from dsml_flower.methods.regression.effects.column import effect_feature, levels_to_set
from dsml_flower.methods.regression.effects.contents import Output
from dsml_flower.methods.regression.effects.intervals import RISKS, Result
from dsml_flower.methods.regression.effects.messages import StandardisedSums
from dsml_flower.methods.regression.effects.survival.messages import (
    StandardiseAtSites,
    StandardiseRisks,
    SumHazardSlopes,
)
from dsml_flower.methods.regression.effects.variance import Standardised, standardised
from dsml_flower.methods.regression.hazards.baseline import NoBaseline, centred_coef, risk_sets_of, stored_hazard
from dsml_flower.methods.regression.hazards.risk_sets import RiskSets
from dsml_flower.methods.regression.propensity.stacking.server import total_for
from dsml_flower.methods.regression.solving import Solved
from dsml_flower.protocol.sites import Federation

_MOST_BORROWED = 0.03  # Of a risk, by one site. Beyond that it rests too much on an assumption that the model lacks.


def risk_sets_or_none(sites: Federation, solved: Solved) -> RiskSets | None:
    try:
        return risk_sets_of(sites, solved)
    except NoBaseline:  # The step that estimates it says why.
        return None


def standardise_risks(sites: Federation, solved: Solved) -> list[Result]:
    return standardise_under(risk_sets_or_none(sites, solved), sites, solved)


def standardise_under(risk_sets: RiskSets | None, sites: Federation, solved: Solved) -> list[Result]:
    """Return the result of each time. One that some patients' baseline does not reach is not estimable.

    If each site has its own baseline, it only borrows the shape of the `risk_sets`, which may be another imputation's.
    """
    schema = sites.schema
    times = np.array(list(dict.fromkeys(map(float, schema.options.times))))
    n_levels = len(levels_to_set(effect_feature(schema)))
    unknown = Standardised(np.full(n_levels, np.nan), np.empty(0), np.empty(0))
    known = {} if risk_sets is None else _standardised_at(times, risk_sets, sites, solved)
    none_withheld = np.zeros(n_levels, bool)
    return [Result(Output(time=time), known.get(time, unknown), RISKS, none_withheld) for time in times.tolist()]


def _standardised_at(
    times: np.ndarray, risk_sets: RiskSets, sites: Federation, solved: Solved
) -> dict[float, Standardised]:
    cumulative = stored_hazard(risk_sets.timeline, risk_sets.hazards).cumulative(times)
    is_known = ~np.isnan(cumulative[risk_sets.timeline.has_rows]).any(axis=0)
    if sites.schema.is_stratified_by_site:
        at_sites = total_for(solved.settings, sites, _request_at_sites(times, risk_sets, solved))
        is_known &= at_sites.borrowing == 0
        sums: StandardisedSums = at_sites
    else:
        sums = _under_a_shared_baseline(times, np.nan_to_num(cumulative), sites, risk_sets, solved)
    return {float(times[time]): standardised(sums, int(time), solved.solution) for time in np.flatnonzero(is_known)}


def _request_at_sites(times: np.ndarray, risk_sets: RiskSets, solved: Solved) -> StandardiseAtSites:
    timeline = risk_sets.timeline
    step_of_times = np.zeros((len(times), len(timeline.horizons)), int)
    share_of_times = np.zeros(step_of_times.shape)
    for stratum, place, steps in timeline.steps.by_stratum():
        position = steps.locate(np.minimum(times, timeline.horizons[stratum]))
        step_of_times[:, stratum] = place.start + position.step
        share_of_times[:, stratum] = position.share
    return StandardiseAtSites(
        coef=centred_coef(solved),
        weight_unit=solved.settings.weight_unit,
        step_of_times=step_of_times,
        share_of_times=share_of_times,
        hazards=ENOUGH_EVENTS.as_stored(risk_sets.hazards, timeline.min_cell),
        most_borrowed=_MOST_BORROWED * solved.solution.n_rows,
        sandwich=solved.solution.has_sandwich,
        **timeline.request_fields(),
    )


def _under_a_shared_baseline(
    times: np.ndarray, cumulative: np.ndarray, sites: Federation, risk_sets: RiskSets, solved: Solved
) -> StandardisedSums:
    of_slopes = SumHazardSlopes(coef=risk_sets.coef, cumulative=cumulative, weight_unit=risk_sets.weight_unit)
    jobs = [(sites.schema, risk_sets.with_columns), (sites.schema, lambda job: job.total(of_slopes).slopes)]
    columns, slopes = sites.together(jobs)

    by_event = _added_by_an_event(risk_sets, times)
    waves = np.vstack([risk_sets.waves, by_event])
    request = StandardiseRisks(
        cumulative=cumulative,
        slopes=slopes,
        waves_at_events=risk_sets.by_step(waves) / risk_sets.sums.weights,
        means=columns.means,
        sandwich=solved.solution.has_sandwich,
        **risk_sets.request_fields(waves),
    )
    sums = total_for(solved.settings, sites, request)
    through_baseline = slopes @ _baseline_gradients(risk_sets, by_event, columns.means)
    return replace(sums, gradients=sums.gradients + through_baseline)


def _added_by_an_event(risk_sets: RiskSets, times: np.ndarray) -> np.ndarray:
    """Return what each term's event adds to its stratum's cumulative hazard by each time, shaped (times, terms)."""
    passed = np.zeros((len(times), len(risk_sets.sums.weights)))  # the share of each step
    for _, place, steps in risk_sets.timeline.steps.by_stratum():
        passed[:, place] = steps.locate(times).running_total(np.eye(len(steps.ends))).T
    return passed[:, risk_sets.terms.step] / risk_sets.terms.at_risk


def _baseline_gradients(risk_sets: RiskSets, by_event: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return the cumulative hazards' gradients in the coefficients, shaped (times, strata, width).

    Each step of hazard falls by the mean row of those at risk, which `means` has as multiples of the smooth waves.
    """
    hazards = by_event * risk_sets.terms.weight
    strata = risk_sets.timeline.steps.strata[risk_sets.terms.step]
    gradients = np.zeros((len(by_event), len(means), means.shape[-1]))
    for stratum in np.unique(strata):
        is_own = strata == stratum
        gradients[:, stratum] = -hazards[:, is_own] @ risk_sets.waves[:, is_own].T @ means[stratum]
    return gradients
