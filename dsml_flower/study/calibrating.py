"""A survival model's calibration at some times, from two trips to the sites or from a test file."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.observed_risks import ROUNDED_RISKS
from dsml_flower.disclosure.policy import UNRESTRICTED, Policy
from dsml_flower.evaluation.calibration_layout import RISK_EDGES, FollowUpTimes, layout_for
from dsml_flower.evaluation.follow_up import FollowUpCounts, Layout, Predicted, hazard_in
from dsml_flower.evaluation.observed_risks import ObservedRisks
from dsml_flower.evaluation.two_stage import summarise_measure
from dsml_flower.models.model import Model
from dsml_flower.models.predictors import Predictor
from dsml_flower.protocol.calibration_messages import CountFollowUp, CountRisks, FollowUpSums, JudgeRisks, OwnRisks
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.calibration_at_times import AtTime, CalibrationAtTimes, SiteRisk
from dsml_flower.report.formats import joined, time_in_words
from dsml_flower.report.scores import Measured
from dsml_flower.report.two_stage import MIN_SITES, TwoStage
from dsml_flower.study.score_requests import ALL_SITES, ScoreRequests
from dsml_flower.support.notices import Notice
from dsml_flower.tables.table import Table

_RATIO = "observed_over_expected"
_NO_BASELINE = "a fit without some rows has too few events for a baseline hazard"
_REPEATS = "a patient has several rows, and so no single predicted risk"
_NEW_STRATA = "the model has no baseline hazard for some patients' strata. Leave those out with ⟦where⟧"
_FEW_EVENTS = "too few patients had the event"


class Calibrated(NamedTuple):
    """What is to be added to the report."""

    sections: list[CalibrationAtTimes]
    notes: list[Notice]


def calibrate_at_sites(requests: ScoreRequests, asked: Sequence[float]) -> Calibrated:
    """Judge the models' risks at the `asked` times, or without any at a round time."""
    sites = requests.sites
    horizon = _horizon_of(requests.predictors)
    if horizon is None:
        return _without_calibration(_NO_BASELINE)
    options = sites.schema.options
    feature = sites.design.feature(options.time or "")
    known = FollowUpTimes(feature.mean, 0.0 if feature.constant else feature.scale, horizon, options.entry is not None)
    times, notes = _within_reach(asked or [known.usual_time()], horizon)
    if not times:
        return Calibrated([], notes)

    bins = requests.total(CountRisks, ranking_time=known.usual_time(), edges=RISK_EDGES)
    if round(bins.sites_with_repeats.item()):
        return _without_calibration(_REPEATS)
    if round(bins.sites_with_new_strata.item()):
        return _without_calibration(_NEW_STRATA)
    n_events = round(bins.events.item())
    if not ROUNDED_RISKS.has_enough_events(n_events, requests.policy):
        return _without_calibration(_FEW_EVENTS)
    rounding_sites = round(bins.rounding_sites.item())
    policy = requests.policy
    if rounding_sites and not ROUNDED_RISKS.applies(policy):
        policy = Policy()  # The sites round by their own rules, whatever the grid, so the default will do for it.
    layout = layout_for(times, known, np.rint(bins.patients), n_events, rounding_sites, policy)

    counts, by_site = _count(requests, layout, times, policy)
    risks = ObservedRisks(counts, layout, known.has_entry, policy)
    _, part = requests.first_model
    is_pooled = part is None and len(sites.names) >= MIN_SITES
    results = []
    for index, time in enumerate(times):
        at_sites = [SiteRisk(site, own.rows or 0, own.risks[index]) for site, own in by_site.items() if own.risks]
        two_stage = _two_stage(at_sites, len(sites.names)) if is_pooled else None
        results.append(AtTime(time, risks.overall(time), risks.by_group(time), at_sites, two_stage))
    spacing = float(layout.points[1]) if ROUNDED_RISKS.applies(policy) else None
    section = CalibrationAtTimes(results, round(counts.patients[-1]), known.has_entry, bool(options.competing), spacing)
    return Calibrated([section], notes)


def _count(
    requests: ScoreRequests, layout: Layout, times: list[float], policy: Policy
) -> tuple[FollowUpCounts, Mapping[str, OwnRisks]]:
    """Return the rounded counts over all sites, and each site's own figures where those may be had."""
    sites = requests.sites
    fields = layout._asdict()

    def add_up(sites: Federation) -> tuple[FollowUpSums, dict[str, FollowUpSums]]:
        return requests.through(sites).total_and_replies(CountFollowUp, **fields)

    def ask_each(sites: Federation) -> dict[str, OwnRisks]:
        return requests.through(sites, ALL_SITES).ask(JudgeRisks, times=tuple(times), **fields)

    _, part = requests.first_model
    by_site = {}
    if requests.masked and part is None:
        (total, _), by_site = sites.together([(sites.schema, add_up), (sites.schema, ask_each)])
    else:
        total, replies = add_up(sites)
        if not requests.masked:
            has_entry = sites.schema.options.entry is not None
            for site, reply in replies.items():
                by_site[site] = _own_risks(ObservedRisks(_counts_in(reply), layout, has_entry, policy), reply, times)
    return _counts_in(total).rounded(requests.policy_for_the_total), by_site


def _own_risks(risks: ObservedRisks, reply: FollowUpSums, times: list[float]) -> OwnRisks:
    """Return a site's figures from the counts that it has sent in the clear. Zeros mean that it withheld them."""
    n_patients = round(reply.patients[-1])
    if not n_patients:
        return OwnRisks()
    return OwnRisks(risks=tuple(risks.overall(time) for time in times), rows=n_patients)


def _counts_in(sums: FollowUpSums) -> FollowUpCounts:
    return FollowUpCounts(*(getattr(sums, name) for name in FollowUpCounts._fields))


def _two_stage(at_sites: list[SiteRisk], n_sites: int) -> TwoStage:
    by_site = {site: Measured(rows=rows, figures={_RATIO: risk.ratio}) for site, rows, risk in at_sites}
    return summarise_measure(_RATIO, by_site, n_sites)


def calibrate_on_tables(model: Model, tables: Sequence[Table], asked: Sequence[float]) -> Calibrated:
    """Judge the model's risks on a test file. Its owner scores it, so nothing is rounded."""
    horizon = _horizon_of([model._predictor])
    if horizon is None:  # The fit has said why.
        return Calibrated([], [])
    times, notes = _within_reach(asked, horizon)
    if not times:
        return Calibrated([], notes)
    options = model._schema.options
    predicted = Predicted([(model._schema, table, model._predictor) for table in tables])
    exits = predicted.spells.exit
    known = FollowUpTimes(float(exits.mean()), float(exits.std()), horizon, options.entry is not None)
    if sum(table.patients(np.ones(table.n_rows, bool)) for table in tables) < len(exits):
        return _without_calibration(_REPEATS)
    if not predicted.have_risks(known.usual_time()):
        return _without_calibration(_NEW_STRATA)

    by_risk = predicted.by_risk(known.usual_time(), RISK_EDGES, UNRESTRICTED)
    layout = layout_for(times, known, by_risk, events=0, rounding_sites=0, policy=UNRESTRICTED)
    risks = ObservedRisks(predicted.count(layout, UNRESTRICTED), layout, known.has_entry, UNRESTRICTED)
    results = [AtTime(time, risks.overall(time), risks.by_group(time), [], None) for time in times]
    section = CalibrationAtTimes(results, len(exits), known.has_entry, bool(options.competing), is_of_test_file=True)
    return Calibrated([section], notes)


def _horizon_of(predictors: Iterable[Predictor]) -> float | None:
    """Return the last time at which all these models have a risk, or None if one has no baseline hazard."""
    horizons = []
    for predictor in predictors:
        hazard = hazard_in(predictor)
        if hazard is None:
            return None
        horizons.append(float(hazard.horizon))
    return min(horizons)


def _within_reach(asked: Sequence[float], horizon: float) -> tuple[list[float], list[Notice]]:
    """Return the times at which there are risks, in order, and a note on any others."""
    times = sorted(set(asked))
    too_late = [time_in_words(time) for time in times if time > horizon]
    notes = []
    if too_late:
        ending = f"the scored model's baseline hazard ends at {time_in_words(horizon)}"
        notes.append(Notice.general(f"There is no calibration at {joined(too_late)}: {ending}."))
    return [time for time in times if time <= horizon], notes


def _without_calibration(cause: str) -> Calibrated:
    return Calibrated([], [Notice.general(f"There is no calibration at a time: {cause}.")])
