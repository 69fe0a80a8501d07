"""A site's half of a baseline hazard. No time leaves it, and no sum of a covariate over one step."""

from dataclasses import dataclass

import numpy as np

from dsml_flower.disclosure.event_steps import ENOUGH_EVENTS
from dsml_flower.disclosure.imputed_steps import ONE_SUM_FOR_EACH_STEP
from dsml_flower.families.likelihoods.base import Likelihood, Scores
from dsml_flower.families.likelihoods.matrix import RowTerms
from dsml_flower.methods.regression.concentration import concentration_of
from dsml_flower.methods.regression.hazards.clock import Flow
from dsml_flower.methods.regression.hazards.messages import (
    EVENTS,
    TRIAL_FACTORS,
    ExpectedSums,
    FlowSums,
    JudgeStratified,
    OnGrid,
    RiskSums,
    StratifiedObjections,
    SumExpected,
    SumFlow,
    SumResiduals,
    SumRisks,
    SumSurvivors,
    Survivors,
    TallyTimes,
    TimeTallies,
    UnderHazards,
    tallied_strata,
)
from dsml_flower.methods.regression.hazards.on_grid.site import (
    MAX_LOG_RISK,
    events_of_parts,
    log_hazard_ratios,
    rows_in_a_step,
    spells_on_grid,
    strata_on_grid,
    times_of,
    weights_of,
)
from dsml_flower.methods.regression.hazards.own_baselines.site import OwnBaselines
from dsml_flower.methods.regression.hazards.round_points import UNITS, Points
from dsml_flower.methods.regression.hazards.stratified.site import terms_of_few_within_site
from dsml_flower.methods.regression.hazards.tallies import (
    lie_on_units,
    within_own_rules,
)
from dsml_flower.methods.regression.messages import ScoreProducts
from dsml_flower.methods.regression.own_rows.site import score_products
from dsml_flower.site.answers.leverage import matrix_of
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.tables.formula.strata import count_strata

_FEWEST_FOR_A_BASELINE = 10  # Rows of one stratum at one site.


@handles(TallyTimes)
def tally_times(request: TallyTimes, rows: Rows) -> TimeTallies:
    """Count the events, the other exits and the entries in each stratum and bin."""
    points = Points.of(rows.schema, request.further_points)
    n_strata = tallied_strata(rows.schema)
    by_kind = times_of(rows)
    row_counts = np.array([times.by_bin(points, n_strata) for times in by_kind])
    patients = np.array([times.by_bin(points, n_strata, times.patient_shares) for times in by_kind])
    # A few events could be told from the units that they lie on, even in a total.
    judges_units = bool(ENOUGH_EVENTS.is_enough(patients[EVENTS].sum(), rows.site.policy.min_group_rows))
    objections = np.zeros(request.shapes(rows.schema)["objections"])
    has_own_rules = rows.min_cell > 1
    if has_own_rules:
        of_parts = [events.by_bin(points, n_strata, events.patient_shares) for events in events_of_parts(rows)]
        row_counts, patients, objections = within_own_rules(
            row_counts, patients, of_parts, points, rows.min_cell, rows_in_a_step(rows)
        )
    return TimeTallies(
        rows=len(rows.y),
        row_counts=row_counts,
        patients=patients,
        objections=objections,
        own_rules=np.array([float(has_own_rules)]),
        on_units=lie_on_units(by_kind[EVENTS].times).astype(float) if judges_units else np.zeros(len(UNITS)),
        judging_units=np.array([float(judges_units)]),
    )


@handles(JudgeStratified)
def judge_stratified(request: JudgeStratified, rows: Rows) -> StratifiedObjections:
    return StratifiedObjections(rows=len(rows.y), sites=np.array([float(bool(terms_of_few_within_site(rows)))]))


def _require_the_first_imputation(rows: Rows) -> None:
    imputation = rows.header.imputation
    ONE_SUM_FOR_EACH_STEP.require(imputation is not None and imputation.chain > 0, rows.site.policy)


@handles(SumFlow)
def sum_flow(request: SumFlow, rows: Rows) -> FlowSums:
    """Send what sets the sites' clocks. A tied step needs none, and its events' risks would undo its blurring."""
    _require_the_first_imputation(rows)
    weights = weights_of(request, rows)
    risks = weights * np.exp(log_hazard_ratios(request, rows))
    sums = np.zeros((len(Flow._fields), len(request.ends)))
    for _, members, place, shares in strata_on_grid(request, rows):
        sums[:, place] = shares.flow(weights[members], risks[members])
    flow = Flow(*sums)
    return FlowSums(
        rows=len(rows.y),
        events=flow.events,
        event_risks=flow.event_risks * (request.is_tied == 0),
        at_risk=flow.at_risk,
    )


@handles(SumRisks)
def sum_risks(request: SumRisks, rows: Rows) -> RiskSums:
    """Send each step's events, and its sums over those at risk."""
    _require_the_first_imputation(rows)
    weights = weights_of(request, rows)
    log_risks = log_hazard_ratios(request, rows)
    risks = weights * np.exp(log_risks)
    n_events, event_weights, squared_weights, opening, closing = np.zeros((5, len(request.ends)))
    for _, members, place, shares in strata_on_grid(request, rows):
        opening[place], closing[place] = shares.sums(risks[members])
        of_events = weights[members[shares.events]]
        n_steps = place.stop - place.start
        n_events[place] = np.bincount(shares.event_steps, minlength=n_steps)
        event_weights[place] = np.bincount(shares.event_steps, of_events, n_steps)
        if request.weight_unit is not None:
            squared_weights[place] = np.bincount(shares.event_steps, np.square(of_events), n_steps)
    return RiskSums(
        rows=len(rows.y),
        n_events=n_events,
        weights=event_weights,
        squared_weights=squared_weights,
        opening=opening,
        closing=closing,
        overflowing=np.array([float((log_risks >= MAX_LOG_RISK).any())]),
    )


@handles(SumSurvivors)
def sum_survivors(request: SumSurvivors, rows: Rows) -> Survivors:
    """Send the patients whom the model expects to be free of the event at each knot."""
    baselines = OwnBaselines(request, rows)
    weights = weights_of(request, rows)
    hazard_ratios = np.exp(log_hazard_ratios(request, rows))
    strata = spells_on_grid(rows).stratum
    n_strata = count_strata(rows.schema)
    has_own_baseline = np.bincount(strata)[strata] >= _FEWEST_FOR_A_BASELINE

    def survivors(hazards: np.ndarray) -> np.ndarray:
        return np.bincount(strata, weights * np.exp(-hazards), n_strata)

    own = []
    pooled = []
    for next_steps, of_all_sites in zip(request.knots, request.cumulative, strict=True):
        pooled_hazards = hazard_ratios * of_all_sites[strata]
        pooled.append([survivors(factor * pooled_hazards) for factor in TRIAL_FACTORS])
        cumulative = baselines.before(next_steps)
        hazards = hazard_ratios * (cumulative.own + cumulative.borrowed)[strata]
        # A noisy hazard overstates the survival, and over many small sites that would add up.
        hazards += np.square(hazard_ratios) * cumulative.variance[strata] / 2
        own.append(survivors(np.where(has_own_baseline, hazards, pooled_hazards)))
    return Survivors(
        rows=len(rows.y), weights=survivors(np.zeros(len(weights))), own=np.array(own), pooled=np.stack(pooled, axis=1)
    )


def _hazards(request: UnderHazards, rows: Rows, wave: int, emphasis: np.ndarray | float = 1.0) -> np.ndarray:
    """Return each row's cumulative baseline hazard under one wave."""
    opening = request.opening_hazards[wave] * emphasis
    closing = request.closing_hazards[wave] * emphasis
    hazards = np.zeros(len(rows.y))
    for _, members, place, shares in strata_on_grid(request, rows):
        hazards[members] = shares.hazards(opening[place], closing[place])
    return hazards


def _at_events(request: OnGrid, rows: Rows, by_step: np.ndarray) -> np.ndarray:
    """Return for each row the value of its event's step, or 0 if it has no event in a step."""
    values = np.zeros(len(rows.y))
    for _, members, place, shares in strata_on_grid(request, rows):
        values[members[shares.events]] = by_step[place][shares.event_steps]
    return values


@handles(SumExpected)
def sum_expected(request: SumExpected, rows: Rows) -> ExpectedSums:
    """Send the columns' sums over the events and over the expected events, and their products over the latter."""
    n_waves = len(request.opening_hazards)
    ENOUGH_EVENTS.require_smooth(n_waves, rows.site.policy)
    X = matrix_of(rows)
    weights = weights_of(request, rows)
    log_risks = log_hazard_ratios(request, rows)
    risks = weights * np.exp(log_risks)
    strata = spells_on_grid(rows).stratum
    n_strata = count_strata(rows.schema)
    expected = [X.by_group(strata, risks * _hazards(request, rows, wave), n_strata) for wave in range(n_waves)]
    observed = weights * _at_events(request, rows, request.emphasis)
    products = X.products(risks * _hazards(request, rows, 0, request.emphasis))
    return ExpectedSums(
        rows=len(rows.y),
        log_risks=np.array([observed @ log_risks]),
        score=X.by_group(np.zeros(len(rows.y), int), observed, 1)[0] - products[-1, :-1],
        expected=np.stack(expected, axis=1),
        emphasised=products[-1, :-1],
        products=products[:-1, :-1],
    )


@dataclass
class Residuals(Likelihood):
    """Lin and Wei's (1989) score residuals, about a mean row at risk that is known for all sites together."""

    strata: np.ndarray
    by_wave: np.ndarray  # (waves, rows): the expected less the observed events, each weighted by the wave at its time.
    means: np.ndarray

    is_sum_over_rows = False

    def by_row(self, linear_predictor: np.ndarray, rows: slice, floor: float = 0.0) -> RowTerms:
        raise TypeError("a row's part of a partial likelihood depends on the other rows")

    def intercepts(self, slopes: np.ndarray, guess: bool = False) -> np.ndarray:
        return np.zeros(1)

    def scores(self, coef: np.ndarray) -> Scores:
        def scores_of(row_indices: np.ndarray) -> np.ndarray:
            by_wave = self.by_wave[:, row_indices].T
            scores = self.X.take(row_indices).dense()[:, :-1] * by_wave[:, :1]  # The first wave is 1 throughout.
            for stratum in np.unique(self.strata[row_indices]):
                is_member = self.strata[row_indices] == stratum
                scores[is_member] -= by_wave[is_member] @ self.means[stratum]
            return scores

        return scores_of


def residuals_by_wave(request: UnderHazards, waves_at_events: np.ndarray, rows: Rows) -> np.ndarray:
    """Return each row's expected less its observed events, each weighted by a wave at its time."""
    hazard_ratios = np.exp(log_hazard_ratios(request, rows))
    by_wave = [
        hazard_ratios * _hazards(request, rows, wave) - _at_events(request, rows, at_events)
        for wave, at_events in enumerate(waves_at_events)
    ]
    return np.array(by_wave)


def residuals_of(request: UnderHazards, waves_at_events: np.ndarray, means: np.ndarray, rows: Rows) -> Residuals:
    by_wave = residuals_by_wave(request, waves_at_events, rows)
    strata = spells_on_grid(rows).stratum
    return Residuals(matrix_of(rows), rows.y, weights_of(request, rows), 1, strata, by_wave, means)


@handles(SumResiduals)
def sum_residuals(request: SumResiduals, rows: Rows) -> ScoreProducts:
    """Send the middle of a sandwich, and how many patients each line rests on."""
    X = matrix_of(rows)
    weights = weights_of(request, rows)
    hazard_ratios = np.exp(log_hazard_ratios(request, rows))
    residuals = residuals_of(request, request.waves_at_events, request.means, rows)
    concentration = np.zeros((2, len(request.directions)))
    if request.directions.size:
        copies = rows.frequency_weights if request.weight_unit is None else np.ones(len(rows.y))
        expected = weights * hazard_ratios * _hazards(request, rows, 0)
        concentration = concentration_of(X, expected, request.directions, weights, copies, rows.training.groups)
    products = score_products(rows, residuals, request.coef[:, :-1], request.weight_unit)
    return ScoreProducts(rows=len(rows.y), score_products=products, concentration=concentration)
