"""A site's half of a baseline hazard. No time leaves it, and no sum of a covariate over one step."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.event_steps import ENOUGH_EVENTS
from dsml_flower.families.likelihoods.base import Likelihood, Scores
from dsml_flower.families.likelihoods.matrix import RowTerms
from dsml_flower.families.likelihoods.spells import EVENT, Spells
from dsml_flower.methods.regression.concentration import concentration_of
from dsml_flower.methods.regression.hazards.clock import Clock
from dsml_flower.methods.regression.hazards.messages import (
    ENTRIES,
    EVENTS,
    OTHER_EXITS,
    ExpectedSums,
    OnGrid,
    RiskSums,
    SumExpected,
    SumResiduals,
    SumRisks,
    TallyTimes,
    TimeTallies,
    UnderHazards,
    tallied_strata,
)
from dsml_flower.methods.regression.hazards.round_points import UNITS, Points, first_points
from dsml_flower.methods.regression.hazards.shares import Shares, shares_of
from dsml_flower.methods.regression.hazards.tallies import (
    Times,
    hidden_in_groups,
    lie_on_units,
    times_by_kind,
    within_own_rules,
    without_the_longest,
)
from dsml_flower.methods.regression.messages import ScoreProducts
from dsml_flower.methods.regression.site import score_products
from dsml_flower.models.time_steps import TimeSteps, count_before
from dsml_flower.site.answers.leverage import matrix_of
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.support.errors import RunError
from dsml_flower.tables.formula.strata import count_strata
from dsml_flower.tables.spells import spells_in_agreed_strata
from dsml_flower.tables.table import Table

_MAX_LOG_RISK = 20.0  # A million such risks still fit in a masked sum.


class _Stratum(NamedTuple):
    number: int
    rows: np.ndarray
    place: slice  # Of its steps, among those of all strata.
    shares: Shares


def _spells(rows: Rows) -> Spells:
    if rows.outcome.kind != "survival":
        raise RunError("it was asked for a baseline hazard in a model that has no time to an event.")
    return rows.remember("spells on a grid", lambda: _spells_in(rows.training, rows))


def _spells_in(table: Table, rows: Rows) -> Spells:
    spells = spells_in_agreed_strata(table, rows.schema)
    if rows.min_cell == 1:
        return spells
    return without_the_longest(spells, table.patient_numbers, first_points(rows.schema), rows.min_cell)


def _times(rows: Rows) -> list[Times]:
    patients = rows.training.patient_numbers if rows.site.policy.min_group_rows > 1 else None  # Else any row is enough.
    keeps_competing_at_risk = rows.schema.family.keeps_competing_at_risk
    return rows.remember("times by kind", lambda: times_by_kind(_spells(rows), patients, keeps_competing_at_risk))


def _rows_in_a_step(rows: Rows) -> int:
    return ENOUGH_EVENTS.rows_in_a_step(rows.training.patient_numbers, rows.min_cell)


def _events_of_parts(rows: Rows) -> list[Times]:
    """Return the events of each set of rows whose sums follow from a fold's, by subtraction."""
    if not rows.parts_laid_bare:
        return []
    spells = _spells_in(rows.table, rows)
    events = times_by_kind(spells, rows.table.patient_numbers, keeps_competing_at_risk=False)[EVENTS]
    return [events._replace(patient_shares=events.patient_shares * part[events.rows]) for part in rows.parts_laid_bare]


@handles(TallyTimes)
def tally_times(request: TallyTimes, rows: Rows) -> TimeTallies:
    """Count the events, the other exits and the entries in each stratum and bin."""
    points = Points.of(rows.schema, request.further_points)
    n_strata = tallied_strata(rows.schema)
    by_kind = _times(rows)
    row_counts = np.array([times.by_bin(points, n_strata) for times in by_kind])
    patients = np.array([times.by_bin(points, n_strata, times.patient_shares) for times in by_kind])
    # A few events could be told from the units that they lie on, even in a total.
    judges_units = bool(ENOUGH_EVENTS.is_enough(patients[EVENTS].sum(), rows.site.policy.min_group_rows))
    objections = np.zeros(request.shapes(rows.schema)["objections"])
    has_own_rules = rows.min_cell > 1
    if has_own_rules:
        of_parts = [events.by_bin(points, n_strata, events.patient_shares) for events in _events_of_parts(rows)]
        row_counts, patients, objections = within_own_rules(
            row_counts, patients, of_parts, points, rows.min_cell, _rows_in_a_step(rows)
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


def _strata(request: OnGrid, rows: Rows) -> list[_Stratum]:
    """Return the shares at risk in each stratum that has both steps and rows. They are kept for later trips."""
    places = [request.strata, request.starts, request.ends]
    by_step = np.array([*places, request.is_tied, request.is_blurred, request.n_events, request.shares_left])
    key = ("shares at risk", request.tick, request.weight_unit, by_step.tobytes())
    return rows.remember(key, lambda: list(_find_strata(request, rows)))


def _find_strata(request: OnGrid, rows: Rows) -> Iterator[_Stratum]:
    request.steps.require_ordered(count_strata(rows.schema))
    spells = _spells(rows)
    copies = rows.frequency_weights if request.weight_unit is None else np.ones(len(rows.y))
    keeps_competing_at_risk = rows.schema.family.keeps_competing_at_risk
    has_own_rules = rows.min_cell > 1
    by_kind = _times(rows) if has_own_rules else []
    judged_events = [by_kind[EVENTS], *_events_of_parts(rows)] if has_own_rules else []
    for number, place, steps in request.steps.by_stratum():
        members = np.flatnonzero(spells.stratum == number)
        if not len(members):
            continue
        is_tied = request.is_tied[place].astype(bool)
        is_blurred = request.is_blurred[place].astype(bool)
        for events in judged_events:  # Those past the last end count in the last step.
            ENOUGH_EVENTS.require(_patients_up_to(steps.ends[:-1], events, number), rows.site.policy)
        own = spells.take(members)
        if has_own_rules:
            is_blurred = is_blurred | _would_show_a_few(steps, is_tied, by_kind, number, rows.min_cell)
            own = hidden_in_groups(own, steps, keeps_competing_at_risk, _rows_in_a_step(rows))
        kept_at_risk = copies[members] if keeps_competing_at_risk else None
        clock = Clock(
            steps, np.sort(own.exit[own.status == EVENT]), request.n_events[place], request.shares_left[place]
        )
        yield _Stratum(number, members, place, shares_of(own, clock, is_tied, is_blurred, kept_at_risk))


def _patients_up_to(edges: np.ndarray, times: Times, stratum: int) -> np.ndarray:
    """Count a stratum's patients up to the first edge, from each to the next, and after the last."""
    is_member = times.strata == stratum
    return np.bincount(count_before(edges, times.times[is_member]), times.patient_shares[is_member], len(edges) + 1)


def _would_show_a_few(
    steps: TimeSteps, is_tied: np.ndarray, by_kind: list[Times], stratum: int, min_cell: int
) -> np.ndarray:
    """Flag the steps whose closing sum, less the next step's opening one, could be that of a few of its patients."""
    others = np.maximum(*(_patients_up_to(steps.starts, by_kind[kind], stratum)[1:] for kind in (OTHER_EXITS, ENTRIES)))
    return ENOUGH_EVENTS.steps_to_blur(is_tied, others, min_cell)


def _weights(request: OnGrid, rows: Rows) -> np.ndarray:
    return rows.weights / (request.weight_unit or 1)


def _log_risks(request: OnGrid, rows: Rows) -> np.ndarray:
    return np.minimum(matrix_of(rows).times(request.coef)[0], _MAX_LOG_RISK)


@handles(SumRisks)
def sum_risks(request: SumRisks, rows: Rows) -> RiskSums:
    """Send each step's events, and its sums over those at risk."""
    weights = _weights(request, rows)
    log_risks = _log_risks(request, rows)
    risks = weights * np.exp(log_risks)
    n_events, event_weights, squared_weights, opening, closing = np.zeros((5, len(request.ends)))
    for _, members, place, shares in _strata(request, rows):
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
        overflowing=np.array([float((log_risks >= _MAX_LOG_RISK).any())]),
    )


def _hazards(request: UnderHazards, rows: Rows, wave: int, emphasis: np.ndarray | float = 1.0) -> np.ndarray:
    """Return each row's cumulative baseline hazard under one wave."""
    opening = request.opening_hazards[wave] * emphasis
    closing = request.closing_hazards[wave] * emphasis
    hazards = np.zeros(len(rows.y))
    for _, members, place, shares in _strata(request, rows):
        hazards[members] = shares.hazards(opening[place], closing[place])
    return hazards


def _at_events(request: OnGrid, rows: Rows, by_step: np.ndarray) -> np.ndarray:
    """Return for each row the value of its event's step, or 0 if it has no event in a step."""
    values = np.zeros(len(rows.y))
    for _, members, place, shares in _strata(request, rows):
        values[members[shares.events]] = by_step[place][shares.event_steps]
    return values


@handles(SumExpected)
def sum_expected(request: SumExpected, rows: Rows) -> ExpectedSums:
    """Send the columns' sums over the events and over the expected events, and their products over the latter."""
    n_waves = len(request.opening_hazards)
    ENOUGH_EVENTS.require_smooth(n_waves, rows.site.policy)
    X = matrix_of(rows)
    weights = _weights(request, rows)
    log_risks = _log_risks(request, rows)
    risks = weights * np.exp(log_risks)
    strata = _spells(rows).stratum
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
    hazard_ratios = np.exp(_log_risks(request, rows))
    by_wave = [
        hazard_ratios * _hazards(request, rows, wave) - _at_events(request, rows, at_events)
        for wave, at_events in enumerate(waves_at_events)
    ]
    return np.array(by_wave)


@handles(SumResiduals)
def sum_residuals(request: SumResiduals, rows: Rows) -> ScoreProducts:
    """Send the middle of a sandwich, and how many patients each line rests on."""
    X = matrix_of(rows)
    weights = _weights(request, rows)
    hazard_ratios = np.exp(_log_risks(request, rows))
    by_wave = residuals_by_wave(request, request.waves_at_events, rows)
    residuals = Residuals(X, rows.y, weights, 1, _spells(rows).stratum, by_wave, request.means)
    concentration = np.zeros((2, len(request.directions)))
    if request.directions.size:
        copies = rows.frequency_weights if request.weight_unit is None else np.ones(len(rows.y))
        expected = weights * hazard_ratios * _hazards(request, rows, 0)
        concentration = concentration_of(X, expected, request.directions, weights, copies, rows.training.groups)
    products = score_products(rows, residuals, request.coef[:, :-1], request.weight_unit)
    return ScoreProducts(rows=len(rows.y), score_products=products, concentration=concentration)
