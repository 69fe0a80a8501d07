"""Finding a survival model's grid of times from totals, in up to three trips that need no coefficients.

The events are counted between round points, and bins with many events are divided and counted again. The grid is then
cut at the roundest points that leave enough events in every step. So it depends on the rows alone, and not on the model
or on ⟦times⟧: the same patients always have the same grid.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.disclosure.event_steps import ENOUGH_EVENTS
from dsml_flower.disclosure.policy import Policy
from dsml_flower.methods.regression.hazards.messages import (
    ENTRIES,
    EVENTS,
    MAX_STRATA,
    OTHER_EXITS,
    SumFlow,
    TallyTimes,
    TimeTallies,
)
from dsml_flower.methods.regression.hazards.round_points import UNITS, Points
from dsml_flower.methods.regression.hazards.survival_curve import SurvivalCurve
from dsml_flower.models.baseline_hazard import NO_HORIZON
from dsml_flower.models.time_steps import StratifiedSteps, TimeSteps, elapsed
from dsml_flower.protocol.sites import Federation
from dsml_flower.tables.formula.strata import count_strata
from dsml_flower.tables.schema import Schema

_MAX_DIVISIONS = 2
_BINS_WANTED = 400  # Finer steps would change no result.


class Timeline(NamedTuple):
    """A study's grid. messages.py says what a tied and a blurred step are."""

    steps: StratifiedSteps
    is_tied: np.ndarray
    is_blurred: np.ndarray
    n_events: np.ndarray
    exit_rates: np.ndarray  # The other exits less the entries in each step, over its mean number at risk.
    has_rows: np.ndarray  # For each stratum.
    horizons: np.ndarray  # For each stratum, as in `BaselineHazard`.
    with_few_events: list[int]  # The strata that have events, and too few for a step.
    curve: SurvivalCurve | None
    min_cell: int  # The fewest patients in a step.
    has_own_rules: bool  # Some site holds its own events in each step to its rules.
    pilot_coef: np.ndarray = np.empty(0)  # These two are as in `OnGrid`.
    pilot_totals: np.ndarray = np.empty(0)

    def request_fields(self) -> Mapping[str, Any]:
        """Return the fields by which a request names the grid."""
        flags = {"is_tied": self.is_tied.astype(int), "is_blurred": self.is_blurred.astype(int)}
        return self.steps._asdict() | flags | {"pilot_coef": self.pilot_coef, "pilot_totals": self.pilot_totals}

    def with_clocks(self, sites: Federation, coef: np.ndarray, weight_unit: float | None) -> "Timeline":
        """Return the grid with the sites' clocks set at these coefficients. It takes a trip, unless all is tied."""
        if self.is_tied.all():
            return self
        flow = sites.total(SumFlow(coef=coef, weight_unit=weight_unit, **self.request_fields()))
        if not np.all(flow.at_risk > 0):  # Some hazard ratios were too small to be summed.
            return self
        event_risks = ENOUGH_EVENTS.as_told_to_sites(flow.event_risks, self.min_cell)
        totals = np.array([flow.events, event_risks, flow.at_risk, self.exit_rates])
        return self._replace(pilot_coef=coef, pilot_totals=totals)

    def for_a_stored_hazard(self) -> "Timeline":
        """Return the grid on which a model's hazard is summed. The few events past its end count as at that end.

        The model spreads a step's hazard evenly over its time, so it is estimated so, and not by the sites' clocks.
        """
        steps = self.steps
        ends = ENOUGH_EVENTS.ends_in_reach(steps.starts, steps.ends, self.horizons[steps.strata], self.min_cell)
        return self._replace(steps=steps._replace(ends=ends))


def needs_timeline(schema: Schema, is_final_fit: bool) -> bool:
    """Return whether a fit has a grid. A fold's model needs a baseline only to be scored at a time."""
    return schema.family.has_baseline_hazard and (is_final_fit or bool(schema.options.times))


def find_timeline(sites: Federation) -> Timeline | None:
    """Return the grid, or None if the strata are too many to count times in each."""
    if count_strata(sites.schema) > MAX_STRATA:
        return None
    return _count(sites).timeline(sites.schema)


def find_curve(sites: Federation) -> SurvivalCurve | None:
    """Return the pooled curve of a study whose strata are too many for a grid."""
    return _count(sites).curve()


def _count(sites: Federation) -> "_Counted":
    further_points = np.empty(0)
    counted = _Counted.ask(sites, further_points)
    for division in range(_MAX_DIVISIONS):
        dividing = counted.points.dividing(counted.pieces(is_first_division=division == 0))
        if not len(dividing):
            break
        further_points = np.append(further_points, dividing)
        counted = _Counted.ask(sites, further_points)
    return counted


class _Counted(NamedTuple):
    """The totals between some points."""

    points: Points
    tallies: TimeTallies
    min_cell_of_total: int

    @classmethod
    def ask(cls, sites: Federation, further_points: np.ndarray) -> "_Counted":
        tallies = sites.evidence(TallyTimes(further_points=further_points))
        return cls(Points.of(sites.schema, further_points), tallies, sites.totals.min_cell if sites.totals else 1)

    @property
    def has_own_rules(self) -> bool:
        return bool(self.tallies.own_rules[0])

    @property
    def min_cell(self) -> int:
        """Sites with rules of their own enforce their limits themselves, so for them the default will do here."""
        return max(self.min_cell_of_total, Policy().min_group_rows if self.has_own_rules else 1)

    @property
    def tick(self) -> float:
        """The largest unit on which the events lie, at every site that has enough to tell; or 0."""
        n_sites = self.tallies.judging_units[0]
        return float(UNITS[self.tallies.on_units == n_sites].max(initial=0)) if n_sites else 0.0

    def pieces(self, is_first_division: bool) -> np.ndarray:
        """Return into how many pieces each bin is to be divided. No piece need be shorter than a tick."""
        events = self.tallies.patients[EVENTS]
        pieces = ENOUGH_EVENTS.pieces(events.max(axis=0), events.sum() / _BINS_WANTED, self.min_cell, is_first_division)
        if not self.tick:
            return pieces
        return np.minimum(pieces, elapsed(self.points.times, self.tick) - elapsed(self.points.starts, self.tick))

    def timeline(self, schema: Schema) -> Timeline:
        patients = self.tallies.patients
        n_strata = patients.shape[1]
        objections = self.tallies.objections
        bins = [self._bins_of_steps(patients[EVENTS, stratum], objections[stratum]) for stratum in range(n_strata)]
        is_tied = [self._is_tied(patients[EVENTS, stratum], bins[stratum]) for stratum in range(n_strata)]
        is_blurred = [self._is_blurred(stratum, bins[stratum], is_tied[stratum]) for stratum in range(n_strata)]
        has_steps = np.array([len(of_stratum) > 0 for of_stratum in bins])
        has_events = patients[EVENTS].any(axis=1) | (objections[:, 0] > 0)
        strata = np.repeat(np.arange(n_strata), [len(of_stratum) for of_stratum in bins])
        n_events, exit_rates = np.hstack(
            [self._events_and_exit_rates(stratum, bins[stratum]) for stratum in range(n_strata)]
        )
        if schema.family.keeps_competing_at_risk:  # The counts then overstate how fast the risk sets shrink.
            exit_rates = np.zeros(len(strata))
        return Timeline(
            steps=StratifiedSteps(strata, *self._steps(np.concatenate(bins))),
            is_tied=np.concatenate(is_tied),
            is_blurred=np.concatenate(is_blurred),
            n_events=n_events,
            exit_rates=exit_rates,
            has_rows=has_events | self.tallies.row_counts[OTHER_EXITS].any(axis=1),
            horizons=np.where(has_steps, [self._horizon([stratum]) for stratum in range(n_strata)], NO_HORIZON),
            with_few_events=np.flatnonzero(has_events & ~has_steps).tolist(),
            curve=self.curve(),
            min_cell=self.min_cell,
            has_own_rules=self.has_own_rules,
        )

    def _bins_of_steps(self, events: np.ndarray, objections: np.ndarray) -> np.ndarray:
        """Return the first and the last bin of each step that holds events, shaped (steps, 2)."""
        min_cell = self.min_cell_of_total
        if objections[0] or ENOUGH_EVENTS.is_few(events.sum(), min_cell):
            return np.empty((0, 2), int)
        is_full = ENOUGH_EVENTS.is_enough(events, min_cell)  # The edge of such a bin tells no one patient's time.
        may_bound_a_gap = self.points.is_first | np.append(is_full, False) | np.append(False, is_full)
        allowed = self.points.preferred_cuts[objections[self.points.preferred_cuts] == 0]
        cuts = np.array(ENOUGH_EVENTS.cuts(events[None], allowed, may_bound_a_gap, min_cell))
        has_events = np.add.reduceat(events, cuts[:-1]) > 0
        return np.column_stack([cuts[:-1], cuts[1:] - 1])[has_events]

    def _steps(self, bins: np.ndarray) -> TimeSteps:
        return TimeSteps(self.points.starts[bins[:, 0]], self.points.times[bins[:, 1]], self.tick)

    def _is_tied(self, events: np.ndarray, bins: np.ndarray) -> np.ndarray:
        """Flag the steps of a single tick, and those of a bin that is as narrow as any need be."""
        longest_moment = 1 if self.tick else 0
        is_one_bin = bins[:, 0] == bins[:, 1]
        is_narrow = is_one_bin & ENOUGH_EVENTS.is_crowded(events[bins[:, 0]], self.min_cell)
        return is_narrow | (self._steps(bins).lengths <= longest_moment)

    def _is_blurred(self, stratum: int, bins: np.ndarray, is_tied: np.ndarray) -> np.ndarray:
        if self.has_own_rules and self.min_cell_of_total == 1:  # Each site then blurs what it must.
            return np.zeros(len(bins), bool)
        patients = self.tallies.patients[[OTHER_EXITS, ENTRIES], stratum]
        others = np.add.reduceat(patients, bins[:, 0], axis=1).max(axis=0)
        return ENOUGH_EVENTS.steps_to_blur(is_tied, others, self.min_cell_of_total)

    def _events_and_exit_rates(self, stratum: int, bins: np.ndarray) -> np.ndarray:
        events, other_exits, entries = self.tallies.row_counts[:, stratum]
        edges = [bins[:, 0], bins[:, 1] + 1]

        def from_edges_on(by_bin: np.ndarray) -> np.ndarray:
            return np.append(np.cumsum(by_bin[::-1])[::-1], 0)[edges]

        at_risk = np.maximum(from_edges_on(events + other_exits - entries).mean(axis=0), 1)
        exit_rates = np.subtract(*from_edges_on(other_exits - entries)) / at_risk
        if self.tick:  # Those who are censored at the last tick were at risk for all the events.
            exit_rates *= 1 - 1 / np.maximum(self._steps(bins).lengths, 1)
        return np.array([np.subtract(*from_edges_on(events)), exit_rates])

    def _horizon(self, strata: list[int] | slice) -> float:
        """Return the end of the last bin that enough patients of these strata were followed into."""
        leaving = self.tallies.patients[[EVENTS, OTHER_EXITS]][:, strata].sum(axis=(0, 1))
        end = self.points.times[ENOUGH_EVENTS.last_followed(leaving, self.min_cell_of_total)]
        return float(np.round(elapsed(end, self.tick) * self.tick, 10) if self.tick else end)

    def curve(self) -> SurvivalCurve | None:
        """Return the curve of all strata together. Within a bin, others leave and enter halfway, or at its one tick."""
        bins = self._bins_of_steps(self.tallies.patients[EVENTS].sum(axis=0), self.tallies.objections.sum(axis=0))
        if not len(bins):
            return None
        events, other_exits, entries = self.tallies.row_counts.sum(axis=1)
        at_start = np.cumsum((events + other_exits - entries)[::-1])[::-1]
        lengths = TimeSteps(self.points.starts, self.points.times, self.tick).lengths
        share_after = (1 - 1 / np.maximum(lengths, 1)) / 2 if self.tick else 0.5
        at_risk = at_start + share_after * (entries - other_exits)
        survival = np.cumprod(1 - events / np.maximum(at_risk, np.maximum(events, 1)))
        falls = -np.diff(survival[bins[:, 1]], prepend=1)
        steps = self._steps(bins)
        if self.min_cell > 1:  # The plots end with the last step, which would else tell when the last event was.
            steps = steps._replace(ends=np.clip(self._horizon(slice(None)), steps.starts, steps.ends))
        return SurvivalCurve(steps, falls, np.add.reduceat(events, bins[:, 0]))
