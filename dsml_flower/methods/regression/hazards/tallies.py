"""A site's counts of times between round points, and what its own rules ask of a grid and of those times."""

from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.event_steps import ENOUGH_EVENTS
from dsml_flower.families.likelihoods.spells import COMPETING, EVENT, Spells
from dsml_flower.methods.regression.hazards.messages import EVENTS, OTHER_EXITS
from dsml_flower.methods.regression.hazards.round_points import UNITS, Points, is_on_multiples
from dsml_flower.models.time_steps import TimeSteps, count_before

_MIN_SHARE_ON_A_UNIT = 0.99
_SAMPLE_EVENTS = 2_000  # They tell as well as all whether events lie on a unit.


class Times(NamedTuple):
    """Some rows' times of one kind."""

    rows: np.ndarray
    times: np.ndarray
    strata: np.ndarray
    patient_shares: np.ndarray  # Each patient's add up to 1.

    def by_bin(self, points: Points, n_strata: int, amounts: np.ndarray | None = None) -> np.ndarray:
        """Return the rows in each stratum and bin, or the sum of their `amounts`."""
        n_bins = len(points.times)
        strata = self.strata if n_strata > 1 else 0
        cells = strata * n_bins + points.bins_of(self.times)
        return np.bincount(cells, amounts, n_strata * n_bins).reshape(n_strata, n_bins).astype(float)


def times_by_kind(spells: Spells, patients: np.ndarray | None, keeps_competing_at_risk: bool) -> list[Times]:
    """Return the events, the other exits and the entries. A row that stays at risk counts as no patient who leaves."""
    leaves = ~(keeps_competing_at_risk & (spells.status == COMPETING))

    def of(is_chosen: np.ndarray, times: np.ndarray, counts: np.ndarray | bool = True) -> Times:
        rows = np.flatnonzero(is_chosen)
        rows = rows[np.argsort(times[rows])]  # Their bins are then found several times as fast.
        shares = (is_chosen & counts)[rows].astype(float)
        if patients is not None:
            shares /= np.bincount(patients[rows])[patients[rows]]
        return Times(rows, times[rows], spells.stratum[rows], shares)

    is_event = spells.status == EVENT
    return [of(is_event, spells.exit), of(~is_event, spells.exit, leaves), of(np.isfinite(spells.entry), spells.entry)]


def lie_on_units(event_times: np.ndarray) -> np.ndarray:
    """Return whether nearly all of these events lie on multiples of each unit."""
    sample = event_times[:: len(event_times) // _SAMPLE_EVENTS + 1]
    return np.array([is_on_multiples(sample, unit).mean() >= _MIN_SHARE_ON_A_UNIT for unit in UNITS])


def within_own_rules(
    row_counts: np.ndarray,
    patients: np.ndarray,
    events_of_parts: list[np.ndarray],
    points: Points,
    min_cell: int,
    rows_in_a_step: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the counts of rows and of patients in whole steps, and the cuts to which the site objects.

    Its events are given exactly, but only at the cuts that it allows. `events_of_parts` has the patients of each part
    whose sums would follow by subtraction.
    """
    leaving = patients[EVENTS] + patients[OTHER_EXITS]
    last_bins = [ENOUGH_EVENTS.last_followed(of_stratum, min_cell) for of_stratum in leaving]
    shown_rows = ENOUGH_EVENTS.in_whole_steps(_leaving_by(last_bins, row_counts), rows_in_a_step)
    shown_patients = ENOUGH_EVENTS.in_whole_steps(_leaving_by(last_bins, patients), min_cell)
    shown_rows[EVENTS] = 0
    shown_patients[EVENTS] = 0
    objections = np.ones((row_counts.shape[1], len(points.times) + 1))
    for stratum, events in enumerate(np.stack([patients[EVENTS], *events_of_parts], axis=1)):
        if ENOUGH_EVENTS.is_few(events.sum(axis=1), min_cell).any():
            continue
        cuts = np.array(ENOUGH_EVENTS.cuts(events, points.preferred_cuts, points.is_first, min_cell))
        objections[stratum, cuts] = 0
        shown_rows[EVENTS, stratum, cuts[1:] - 1] = np.add.reduceat(row_counts[EVENTS, stratum], cuts[:-1])
        shown_patients[EVENTS, stratum, cuts[1:] - 1] = np.add.reduceat(events[0], cuts[:-1]).round()
    return shown_rows, shown_patients, objections


def _leaving_by(last_bins: list[int], counts: np.ndarray) -> np.ndarray:
    """Return the counts with the few who are censored after each stratum's last bin moved into it."""
    counts = counts.copy()
    for other_exits, last in zip(counts[OTHER_EXITS], np.maximum(last_bins, 0), strict=True):
        other_exits[last] = other_exits[last:].sum()
        other_exits[last + 1 :] = 0
    return counts


def without_the_longest(spells: Spells, patients: np.ndarray | None, points: np.ndarray, min_cell: int) -> Spells:
    """Return the spells as a site with rules of its own may count them: no event is after a round time.

    That is the end of the last bin that enough of a stratum's patients reach. The grid would else show the last event.
    """
    points = np.sort(points)
    exits = spells.exit.copy()
    for stratum in np.unique(spells.stratum):
        members = np.flatnonzero(spells.stratum == stratum)
        latest_first = members[np.argsort(-exits[members])]
        if patients is not None:  # Only each patient's last row counts.
            latest_first = latest_first[np.unique(patients[latest_first], return_index=True)[1]]
        bins = np.minimum(count_before(points, exits[latest_first]), len(points) - 1)
        last = ENOUGH_EVENTS.last_followed(np.bincount(bins), min_cell)
        if last >= 0:
            events = members[spells.status[members] == EVENT]
            exits[events] = np.minimum(exits[events], points[last])
    return spells._replace(entry=np.minimum(spells.entry, exits), exit=exits)


def hidden_in_groups(spells: Spells, steps: TimeSteps, keeps_competing_at_risk: bool, rows_in_a_step: int) -> Spells:
    """Return a stratum's spells as a site with rules of its own may sum them.

    In a step without events of its own, its sum changes only by those who are censored or enter, who may be few. If it
    has such a step, their times are moved into groups.
    """
    is_event = spells.status == EVENT
    event_times = spells.exit[is_event]
    if np.bincount(steps.locate(event_times).step, minlength=len(steps.ends)).all():
        return spells
    stays_at_risk = keeps_competing_at_risk & (spells.status == COMPETING)
    exits = spells.exit.copy()
    for is_of_a_kind in (stays_at_risk, ~is_event & ~stays_at_risk):
        exits[is_of_a_kind] = ENOUGH_EVENTS.in_groups(exits[is_of_a_kind], event_times, rows_in_a_step)
    entries = spells.entry.copy()
    is_late = entries > 0
    entries[is_late] = ENOUGH_EVENTS.in_groups(entries[is_late], event_times, rows_in_a_step)
    return spells._replace(entry=np.minimum(entries, exits), exit=exits)
