"""The survival curves of a description, in one trip. Under `by` there is none of all rows.

A *group* is a value of the column `by`. Under a policy, the running counts of events and of censored times are rounded
to whole *steps* of min_cell patients, so that no drop of a curve is one patient's. What is *stated* is what Table 1
says of each group's rows and events, as ranges. A curve must not tell more than that.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from dsml_flower.analyses.describe.counts import Counts
from dsml_flower.analyses.describe.kaplan_meier import USUAL_INTERVALS, CoarseGrid, Estimates, FineGrid, round_times
from dsml_flower.analyses.describe.layout import OVERALL, stated_follow_up, states_follow_up_of_all
from dsml_flower.analyses.describe.measurements import Figures
from dsml_flower.analyses.describe.messages import CountTimes
from dsml_flower.analyses.describe.report.contents import Statistic, Survival
from dsml_flower.analyses.describe.table import statistic_line
from dsml_flower.disclosure.curve_steps import WHOLE_STEPS, Stated, Times
from dsml_flower.disclosure.policy import Policy
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.checks.survival_status import values_meaning
from dsml_flower.tables.outcome import EVENT

# A study with events enough to fill it has a grid that is so many times finer and longer than the usual one.
_FINER = 10
_LONGER = 2
_REACH_IN_SDS = 3  # The usual grid ends so far above the mean time.
_MAX_SHIFT = 0.05  # An estimate of survival is not given if the rounding of its events could move it further.
_MAX_SHIFT_IN_WORDS = f"{100 * _MAX_SHIFT:g} percentage points"


class Curves:
    """The Kaplan-Meier curve of each group that may have one, with the notes and lines that go with them."""

    def __init__(self, sites: Federation, counts: Counts, times: Sequence[float]) -> None:
        """Ask the sites for their counts by time, round the totals as the policy requires, and draw the curves."""
        self.notes: list[Notice] = []
        self._counts = counts
        self._options = sites.schema.options
        self._groups = counts.compared if counts.groups else [counts.overall]
        self._stated = stated_follow_up(sites.schema, counts.sizes, counts.tables)
        self._step = WHOLE_STEPS.step(counts.rows_of_a_patient[self._groups], counts.policy)
        self._grid = self._choose_grid(times)

        counted = self._count(sites)
        self._require_censored(counted)
        groups = list(counted)
        stated = Stated(self._stated.rows.at(groups), self._stated.events.at(groups))
        coarse = WHOLE_STEPS.coarsened(list(counted.values()), stated, self._step)

        self.curves: list[Survival] = []
        self._too_rough: list[int] = []  # the groups whose curves end early for it, or have no estimate at all
        self._followed = np.full(len(counts.rows), np.nan)
        self._events = np.full(len(counts.rows), np.nan)
        for group, shown in zip(groups, coarse, strict=True):
            self._add_curve(group, shown, counted[group])
        if self._too_rough:
            self.notes.append(
                Notice.general(
                    "A curve ends where so few are at risk that this rounding could move it by over "
                    f"{_MAX_SHIFT_IN_WORDS}."
                )
            )
        if self.curves and counts.has_repeats:
            self.notes.append(
                Notice.general("The curves count rows, and have no intervals: a patient's rows are not independent.")
            )

    def _choose_grid(self, times: Sequence[float]) -> FineGrid | CoarseGrid:
        """Return the grid of times. The longest time is not known, so it reaches to where few can be left."""
        counts = self._counts
        time = counts.schema.design.feature(self._options.time or "")
        end = time.mean if time.constant else time.mean + _REACH_IN_SDS * time.scale
        usual = round_times(end)
        if not WHOLE_STEPS.applies(counts.policy) and not counts.sites_have_own_rules:
            return FineGrid(np.union1d(0.0, times) if times else usual, usual, time.mean)

        # Sites with rules of their own make their steps themselves, whatever the grid, so the default will do.
        policy = counts.policy if WHOLE_STEPS.applies(counts.policy) else Policy()
        intervals = WHOLE_STEPS.intervals(self._stated.events.low[OVERALL], policy)
        # The events are counted between the `points`, and the curve is given at those that are `shown`.
        shown = round_times(end, min(intervals, USUAL_INTERVALS))
        points = shown
        if intervals >= _FINER * _LONGER * len(usual):
            decimals = 1 - math.floor(math.log10(usual[1]))
            points = np.round(usual[1] / _FINER * np.arange(_FINER * _LONGER * len(usual)), decimals)
        if times:
            shown = _nearest_points(points, np.array(times))
        moved_times = bool(times) and not np.isin(times, shown).all()
        self.notes.append(self._note_on_the_grid(points, moved_times))
        return CoarseGrid(points, shown, time.mean)

    def _note_on_the_grid(self, points: np.ndarray, moved_times: bool) -> Notice:
        """Return the note on how a policy coarsens the curves. `moved_times` says that some of ⟦times⟧ were off it."""
        note = f"Under the sites' policy, the curves are known only at multiples of {points[1]:,.10g}"
        if moved_times:
            note += f" up to {points[-1]:,.10g}. Each of ⟦times⟧ was moved to the nearest, and the figures hold there"
        if self._counts.sites_have_own_rules:
            rounding = "Each site rounds its events and censored times so far to whole steps of min-group-rows patients"
        else:
            rounding = f"The events and censored times so far are rounded to steps of at least {self._step}"
        return Notice.general(f"{note}. {rounding}. The number at risk is that after a time's events.")

    def _count(self, sites: Federation) -> dict[int, Times]:
        """Return the events and censored times over all sites, for the groups that may have a curve."""
        groups = self._groups
        if WHOLE_STEPS.applies(self._counts.policy):
            allowed = WHOLE_STEPS.may_have_curves(self._stated, self._step)
            groups = [group for group in groups if allowed[group]]
        if not groups:
            return {}
        request = CountTimes(
            groups=tuple(groups),
            event_edges=self._grid.event_edges,
            censored_edges=self._grid.censored_edges,
            gaps_join=self._counts.gaps_join,
        )
        total = sites.evidence(request)
        return {
            group: Times(total.events[index], total.censored[index])
            for index, group in enumerate(groups)
            if not total.withheld[index]
        }

    def _require_censored(self, counted: dict[int, Times]) -> None:
        """Refuse a study in which the gaps seem to have taken away every censored row.

        Each site has looked at its own rows, but a small one cannot tell this from chance.
        """
        options = self._options
        if len(counted) < len(self._groups) or any(times.censored.any() for times in counted.values()):
            return
        if options.negative != () or self._stated.events.hidden[self._groups].any():
            return
        followed = sum(times.events.sum() for times in counted.values())
        if followed < self._counts.rows[self._groups].sum():
            raise InputError(
                f"No censored row is left once those without {quoted(options.time or '')} or "
                f"{quoted(options.label or '')} are left out. Give each patient without the event a status and the "
                "time of last contact. If every patient did have the event, say so by naming its value in ⟦positive⟧ "
                "and the censored value in ⟦negative⟧."
            )

    def _add_curve(self, group: int, shown: Times, counted: Times) -> None:
        """Add a group's curve, if any of it may be given. `shown` is `counted` after rounding."""
        estimates = self._grid.estimates(shown)
        is_followed = estimates.at_risk > 0
        if WHOLE_STEPS.applies(self._counts.policy) and not WHOLE_STEPS.has_all_events(self._stated, self._step)[group]:
            # The curve may lack some of the group's events, so it would be too flat after the last that it has.
            is_followed &= estimates.events < shown.events.sum()
        shifts_too_far = self._shift_by_rounding(estimates, shown) > _MAX_SHIFT
        is_rough = np.logical_or.accumulate(shifts_too_far) & is_followed
        time_indices = np.flatnonzero(is_followed & ~is_rough)
        if is_rough.any():
            self._too_rough.append(group)
        if len(time_indices) == 0 or (len(time_indices) == 1 and is_rough.any()):  # The start alone is no curve.
            return

        estimates = estimates.at(time_indices)
        if self._counts.has_repeats:
            low = high = np.empty(0)
        else:
            low, high = estimates.interval()
        self._record_exact_totals(group, shown, counted)
        curve = Survival(
            group=self._counts.name(group),
            times=self._grid.times[time_indices].tolist(),
            survival=np.round(estimates.survival, 15).tolist(),
            low=np.round(low, 15).tolist(),
            high=np.round(high, 15).tolist(),
            at_risk=estimates.at_risk.astype(int).tolist(),
            events=estimates.events.astype(int).tolist(),
            rows=int(_n_rows(shown)),
            all_events=None if np.isnan(self._events[group]) else int(self._events[group]),
        )
        self.curves.append(curve)

    def _record_exact_totals(self, group: int, shown: Times, counted: Times) -> None:
        """Record a group's rows and events, where the table does not hide them and rounding has not changed them."""
        if self._stated.rows.hidden[group]:
            return
        n_rows = int(_n_rows(shown))
        if n_rows == _n_rows(counted):
            self._followed[group] = n_rows
        n_events = int(shown.events.sum())
        if not self._stated.events.hidden[group] and n_events == counted.events.sum():
            self._events[group] = n_events

    def _shift_by_rounding(self, estimates: Estimates, shown: Times) -> np.ndarray:
        """Return how far the rounding of the counts could have moved the estimate at each time.

        It comes from the rounded counts alone, so that a curve's end tells nothing more. Sites with rules of their
        own round independently, so their errors add as squares.
        """
        miscount = WHOLE_STEPS.miscount(estimates.events, shown.events.sum(), self._step)
        at_each_site = Policy().min_group_rows - 1  # half of the longest step, as it may be any site's last
        miscount = np.hypot(miscount, at_each_site * math.sqrt(self._counts.sites_with_own_rules))
        drop_per_event = estimates.survival / np.maximum(estimates.at_risk, 1)
        return np.round(miscount * drop_per_event, 12)

    def warnings(self) -> Iterator[Notice]:
        """Yield warnings of groups without a curve, and of curves without an event."""
        drawn = [curve.group for curve in self.curves]
        lacking = [group for group in self._groups if self._counts.name(group) not in drawn]
        disclosive = [self._counts.name(group) for group in lacking if group not in self._too_rough]
        rough = [self._counts.name(group) for group in lacking if group in self._too_rough]
        if disclosive:
            yield Notice.general(
                f"There is no survival curve for {listed(disclosive)}: it could give a small count away."
            )
        if rough:
            yield Notice.general(
                f"There is no survival curve for {listed(rough)}: so few are at risk that the rounding of the "
                f"counts (min-group-rows) could move it by over {_MAX_SHIFT_IN_WORDS}."
            )
        if self.curves and not any(curve.events[-1] or curve.all_events for curve in self.curves):
            yield Notice.general(
                f"The curves show no event. Check ⟦positive⟧ against {quoted(self._options.label or '')}."
            )

    def statistics(self) -> Iterator[Statistic]:
        """Yield the table's lines of the rows and the events behind each curve, and behind all of them."""
        counts = self._counts
        followed = self._followed.copy()
        events = self._events.copy()
        followed[OVERALL] = followed[self._groups].sum()
        events[OVERALL] = events[self._groups].sum()
        if np.isnan(events[OVERALL]) and states_follow_up_of_all(counts.schema, counts.sizes, counts.tables):
            followed[OVERALL] = self._stated.rows.low[OVERALL]
            events[OVERALL] = self._stated.events.low[OVERALL]

        status = counts.schema.design.feature(self._options.label or "")
        event_values = self._options.positive or values_meaning(EVENT, status.levels or (), self._options) or ["1"]
        level = " or ".join(event_values)
        is_expected = np.isin(np.arange(len(counts.rows)), [*self._groups, counts.overall])
        followed_figures = Figures(followed, hidden=np.isnan(followed) & is_expected)
        event_figures = Figures(events, hidden=np.isnan(events) & is_expected)
        yield statistic_line(counts, status.name, level, "followed", followed_figures)
        yield statistic_line(counts, status.name, level, "events", event_figures)


def _n_rows(times: Times) -> float:
    return times.events.sum() + times.censored.sum()


def _nearest_points(points: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return 0 and the point of an even grid that is nearest to each time. No time above 0 is moved to 0."""
    indices = np.round(times / points[1]).astype(int)
    indices = np.where(times > 0, np.maximum(indices, 1), 0)
    return points[np.union1d(0, indices[indices < len(points)])]
