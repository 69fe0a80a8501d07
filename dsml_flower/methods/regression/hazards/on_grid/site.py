"""A site's rows on the grid, stratum by stratum, once its own rules have judged that grid."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.event_steps import ENOUGH_EVENTS
from dsml_flower.families.likelihoods.spells import Spells
from dsml_flower.methods.regression.hazards.clock import EvenClock, Flow, Others, RiskClock
from dsml_flower.methods.regression.hazards.messages import ENTRIES, EVENTS, OF_PREDICTOR, OTHER_EXITS, OnGrid
from dsml_flower.methods.regression.hazards.round_points import first_points
from dsml_flower.methods.regression.hazards.shares import Shares, shares_of
from dsml_flower.methods.regression.hazards.tallies import Times, hidden_in_groups, times_by_kind, without_the_longest
from dsml_flower.models.matrix import Matrix
from dsml_flower.models.predictors import predictor_from
from dsml_flower.models.time_steps import TimeSteps, count_before
from dsml_flower.site.answers.leverage import matrix_of
from dsml_flower.site.site import Rows
from dsml_flower.support.errors import RunError
from dsml_flower.support.serialisation.arrays import digest_of
from dsml_flower.tables.formula.strata import count_strata
from dsml_flower.tables.spells import spells_in_agreed_strata
from dsml_flower.tables.table import Table

MAX_LOG_RISK = 20.0  # A million such risks still fit in a masked sum.


class Stratum(NamedTuple):
    number: int
    rows: np.ndarray
    place: slice  # Of its steps, among those of all strata.
    shares: Shares


def spells_on_grid(rows: Rows) -> Spells:
    if rows.outcome.kind != "survival":
        raise RunError("it was asked for a baseline hazard in a model that has no time to an event.")
    return rows.remember("spells on a grid", lambda: _spells_in(rows.training, rows))


def _spells_in(table: Table, rows: Rows) -> Spells:
    spells = spells_in_agreed_strata(table, rows.schema)
    if rows.min_cell == 1:
        return spells
    return without_the_longest(spells, table.patient_numbers, first_points(rows.schema), rows.min_cell)


def times_of(rows: Rows) -> list[Times]:
    patients = rows.training.patient_numbers if rows.site.policy.min_group_rows > 1 else None  # Else any row is enough.
    keeps_competing = rows.schema.family.keeps_competing_at_risk
    return rows.remember("times by kind", lambda: times_by_kind(spells_on_grid(rows), patients, keeps_competing))


def rows_in_a_step(rows: Rows) -> int:
    return ENOUGH_EVENTS.rows_in_a_step(rows.training.patient_numbers, rows.min_cell)


def events_of_parts(rows: Rows) -> list[Times]:
    """Return the events of each set of rows whose sums follow from a fold's, by subtraction."""
    if not rows.parts_laid_bare:
        return []
    spells = _spells_in(rows.table, rows)
    events = times_by_kind(spells, rows.table.patient_numbers, keeps_competing_at_risk=False)[EVENTS]
    return [events._replace(patient_shares=events.patient_shares * part[events.rows]) for part in rows.parts_laid_bare]


def weights_of(request: OnGrid, rows: Rows) -> np.ndarray:
    return rows.weights / (request.weight_unit or 1)


def matrix_under(request: OnGrid, rows: Rows) -> Matrix:
    """Return the matrix that the request's coefficients multiply: the design's, or one column of a predictor's."""
    if not request.arrays:
        return matrix_of(rows)

    def of_predictor() -> Matrix:
        arrays = {name.removeprefix(OF_PREDICTOR): array for name, array in request.arrays.items()}
        predictor = predictor_from(arrays, rows.schema)
        return Matrix.of_array(predictor.decision(predictor.matrix_of(rows.design, rows.training))[:, None])

    return rows.remember(("log hazard ratios", digest_of(request.arrays)), of_predictor)


def log_hazard_ratios(request: OnGrid, rows: Rows) -> np.ndarray:
    return _log_hazard_ratios_at(request.coef, matrix_under(request, rows))


def _log_hazard_ratios_at(coef: np.ndarray, X: Matrix) -> np.ndarray:
    return np.minimum(X.times(coef)[0], MAX_LOG_RISK)


def strata_on_grid(request: OnGrid, rows: Rows) -> list[Stratum]:
    """Return the shares at risk in each stratum that has both steps and rows. They are kept for later trips."""
    by_step = np.array([request.strata, request.starts, request.ends, request.is_tied, request.is_blurred])
    arrays = (by_step, request.pilot_coef, request.pilot_totals)
    key = ("shares at risk", request.tick, request.weight_unit, *(array.tobytes() for array in arrays))
    return rows.remember(key, lambda: list(_find_strata(request, rows)))


def _find_strata(request: OnGrid, rows: Rows) -> Iterator[Stratum]:
    request.steps.require_ordered(count_strata(rows.schema))
    spells = spells_on_grid(rows)
    copies = rows.frequency_weights if request.weight_unit is None else np.ones(len(rows.y))
    keeps_competing_at_risk = rows.schema.family.keeps_competing_at_risk
    has_own_rules = rows.min_cell > 1
    by_kind = times_of(rows) if has_own_rules else []
    judged_events = [by_kind[EVENTS], *events_of_parts(rows)] if has_own_rules else []
    weights = weights_of(request, rows)
    pilot_risks = None
    if request.pilot_coef.size:
        pilot_risks = weights * np.exp(_log_hazard_ratios_at(request.pilot_coef, matrix_of(rows)))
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
            own = hidden_in_groups(own, steps, keeps_competing_at_risk, rows_in_a_step(rows))
        kept_at_risk = copies[members] if keeps_competing_at_risk else None
        shares = shares_of(own, EvenClock(steps), is_tied, is_blurred, kept_at_risk)
        if pilot_risks is not None:
            risks = pilot_risks[members]
            *totals, exit_rates = request.pilot_totals[:, place]
            others = Others.of(Flow(*totals), shares.flow(weights[members], risks), exit_rates)
            clock = RiskClock(steps, is_tied, own, weights[members], risks, shares.lingering(risks), others)
            shares = shares_of(own, clock, is_tied, is_blurred, kept_at_risk)
        yield Stratum(number, members, place, shares)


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
