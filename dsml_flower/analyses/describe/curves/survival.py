"""The survival curves of a description, in one trip. Under `by` there is none of all rows.

A *group* is a value of the column `by`. Under a policy, the running counts of events, censored times and entries are
rounded to whole *steps* of min_cell patients, so that no move of a curve is one patient's. What is *stated* is what
Table 1 says of each group's rows and events, as ranges. A curve must not tell more than that.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.analyses.describe.counts import Counts
from dsml_flower.analyses.describe.curves.grids import choose_timing
from dsml_flower.analyses.describe.curves.kaplan_meier import Estimates
from dsml_flower.analyses.describe.curves.messages import CountTimes
from dsml_flower.analyses.describe.curves.notices import Remarks
from dsml_flower.analyses.describe.curves.rounding import Rounded, Rounding
from dsml_flower.analyses.describe.layout import OVERALL, states_follow_up_of_all
from dsml_flower.analyses.describe.measurements import Figures
from dsml_flower.analyses.describe.report.contents import Statistic, Survival
from dsml_flower.analyses.describe.table import statistic_line
from dsml_flower.analyses.describe.weighted.curves import GroupTimes, WeightedCurve, weighted_curves
from dsml_flower.analyses.describe.weighted.scale import Scale
from dsml_flower.disclosure.curve_steps import WHOLE_STEPS, Stated, Times
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.checks.survival_status import values_meaning
from dsml_flower.tables.outcome import EVENT

_FEW_EXPOSED = 10  # An event among fewer, before most have entered, moves the whole curve by over a tenth.


class Plan(NamedTuple):
    """What is settled before the times are counted."""

    groups: list[int]
    allowed: list[int]  # those of them that may have a curve
    stated: Stated
    step: int
    rows_are_dependent: bool
    scale: Scale | None  # of the weights, if there are any


class Curves:
    """The curve of each group that may have one, with the remarks and lines that go with them."""

    def __init__(self, sites: Federation, counts: Counts, plan: Plan, times: Sequence[float]) -> None:
        """Ask the sites for their counts by time, round the totals as the policy requires, and draw the curves."""
        self._counts = counts
        self._options = sites.schema.options
        self._groups, self._allowed, self._stated, self._step, self._rows_are_dependent, scale = plan
        is_rounded = plan.step > 1 or counts.sites_have_own_rules
        # The rules count patients, so frequency weights make copies of the rows only where no rule applies.
        self.counts_copies = scale is not None and scale.are_frequencies and not is_rounded
        self._timing = choose_timing(counts, plan.stated, times)
        self._grid = self._timing.grid
        self._times_were_asked = bool(times)
        self._rounding = Rounding(
            plan.step,
            counts.sites_with_own_rules,
            self._options.entry is not None,
            bool(self._options.competing),
            scale is not None,
        )
        self._joined = np.zeros(len(counts.rows))  # the rows that continue an earlier one, and are in no bin
        counted = self._count(sites)
        self._require_censored(counted)
        coarse = WHOLE_STEPS.coarsened(list(counted.values()), plan.stated.at(list(counted)), plan.step)
        shown = dict(zip(counted, coarse, strict=True))
        self._weighted: dict[int, WeightedCurve] = {}
        if scale is not None and not self.counts_copies:
            by_group = {group: self._group_times(group, counted[group], shown[group]) for group in counted}
            self._weighted = weighted_curves(sites, counts, scale, self._grid, by_group, plan.step)
            shown = {group: shown[group] for group in self._weighted}

        self.curves: list[Survival] = []
        self.drawn: list[Survival] = []  # The same at the usual times too, since a few would make a poor plot.
        self.remarks = Remarks(self._options, self._timing, self._rounding, plan.rows_are_dependent)
        self._followed = np.full(len(counts.rows), np.nan)
        self._events = np.full(len(counts.rows), np.nan)
        for group in shown:
            self._add_curve(group, shown[group], counted[group])

    def _group_times(self, group: int, counted: Times, shown: Times) -> GroupTimes:
        return GroupTimes(counted, shown, self._counts.rows[group] - counted.n_rows - self._joined[group])

    def _count(self, sites: Federation) -> dict[int, Times]:
        """Return the counts by time over all sites, for the groups that may have a curve."""
        if not self._allowed:
            return {}
        request = CountTimes(
            groups=tuple(self._allowed),
            event_edges=self._grid.event_edges,
            censored_edges=self._grid.censored_edges,
            entry_edges=self._grid.entry_edges,
            gaps_join=self._counts.gaps_join,
            as_copies=self.counts_copies,
        )
        total = sites.evidence(request)
        self._joined[self._allowed] = total.joined
        return {
            group: Times(total.events[index], total.censored[index], total.competing[index], total.entries[index])
            for index, group in enumerate(self._allowed)
            if not total.withheld[index]
        }

    def _require_censored(self, counted: dict[int, Times]) -> None:
        """Refuse a study in which the gaps seem to have taken away every censored row.

        Each site has looked at its own rows, but a small one cannot tell this from chance.
        """
        options = self._options
        if len(counted) < len(self._groups) or any(times.censored.any() for times in counted.values()):
            return
        if options.competing or options.entry is not None:  # A row can then lack the event for other reasons.
            return
        if options.negative != () or self._stated.events.hidden[self._groups].any():
            return
        followed = sum(times.n_rows for times in counted.values())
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
        if self._rounding.has_entry:
            estimates = estimates._replace(at_risk=WHOLE_STEPS.whole(estimates.at_risk, self._step))
        is_followed = (estimates.at_risk > 0) & self._has_its_events(group, estimates, shown, counted)
        rounded = self._rounding.judge(estimates, self._grid.estimates(counted), shown, is_followed)
        if group in self._weighted:
            rounded = self._rounding.weighted(rounded, *self._weighted[group], shown)

        name = self._counts.name(group)
        times = self._grid.times
        is_wanted = np.isin(times, self._timing.wanted)
        is_given = _with_stand_ins(rounded, is_wanted)
        lacks_times = np.any(is_wanted & is_followed & ~rounded.is_usable)
        has_only_a_start = lacks_times and not is_given[times > 0].any()
        if has_only_a_start or np.any(is_wanted & rounded.is_rough):
            self.remarks.too_rough.append(name)
        if has_only_a_start or not is_given.any():
            return
        if np.any(is_wanted & rounded.is_off):
            self.remarks.skip_times.append(name)
        if self._times_were_asked and np.any(is_wanted & ~is_followed & (times > 0)):
            self.remarks.not_followed.append(name)
        peak = estimates.at_risk.argmax()
        if self._rounding.has_entry and estimates.fewest_exposed[peak] < min(_FEW_EXPOSED, estimates.at_risk[peak] / 2):
            self.remarks.begin_with_few.append(name)

        self._record_exact_totals(group, shown, counted)
        is_drawn = is_given | _with_stand_ins(rounded, np.isin(times, self._timing.usual))
        self.curves.append(self._curve(group, rounded, shown, is_given))
        self.drawn.append(self._curve(group, rounded, shown, is_drawn))

    def _curve(self, group: int, rounded: Rounded, shown: Times, is_given: np.ndarray) -> Survival:
        """Return a group's curve at the chosen times of the grid."""

        def given(values: np.ndarray) -> list[float]:
            return np.round(values[is_given], 15).tolist()

        def limits(low: np.ndarray, high: np.ndarray) -> tuple[list[float], list[float]]:
            return ([], []) if self._rows_are_dependent else (given(low), given(high))

        estimates = rounded.estimates
        low, high = limits(*estimates.interval())
        curve = Survival(
            group=self._counts.name(group),
            times=self._grid.times[is_given].tolist(),
            survival=given(estimates.survival),
            low=low,
            high=high,
            at_risk=estimates.at_risk[is_given].astype(int).tolist(),
            events=estimates.events[is_given].astype(int).tolist(),
            rows=int(shown.n_rows if np.isnan(self._followed[group]) else self._followed[group]),
            all_events=None if np.isnan(self._events[group]) else int(self._events[group]),
        )
        if not self._rounding.has_competing:
            return curve
        low, high = limits(*rounded.incidence_interval())
        return curve._replace(
            incidence=given(estimates.incidence),
            incidence_low=low,
            incidence_high=high,
            incidence_margin=None if rounded.margin is None else given(rounded.margin),
        )

    def _has_its_events(self, group: int, estimates: Estimates, shown: Times, counted: Times) -> np.ndarray:
        """Flag the times before a curve runs out of events, where Table 1 states their number only roughly."""
        has_events = np.ones(len(estimates.events), bool)
        if not WHOLE_STEPS.applies(self._counts.policy):
            return has_events
        # A curve that lacks some of its events would be too flat after the last that it has. And where its true error
        # decides what is given, the last step would tell how far the stated number is from the true one.
        lacks_events = not WHOLE_STEPS.has_all_events(self._stated, self._step)[group]
        goes_by_error = self._rounding.has_entry or self._rounding.has_competing
        if lacks_events or (goes_by_error and not self._tells_all_events(group, shown, counted)):
            has_events = estimates.events < shown.events.sum()
        return has_events

    def _tells_all_events(self, group: int, shown: Times, counted: Times) -> bool:
        is_hidden = self._stated.rows.hidden[group] or self._stated.events.hidden[group]
        return not is_hidden and shown.events.sum() == counted.events.sum()

    def _record_exact_totals(self, group: int, shown: Times, counted: Times) -> None:
        """Record a group's rows and events, where the table does not hide them and rounding has not changed them."""
        stated = self._stated
        if stated.rows.hidden[group]:
            return
        n_rows = counted.n_rows + self._joined[group]
        is_unchanged = self._joined[group] > 0 or shown.n_rows == n_rows
        if is_unchanged and WHOLE_STEPS.may_tell_total(n_rows, stated.rows.low[group], self._step):
            self._followed[group] = n_rows
        if self._tells_all_events(group, shown, counted):
            self._events[group] = shown.events.sum()

    def statistics(self) -> Iterator[Statistic]:
        """Yield the table's lines of the rows and the events behind each curve, and behind all of them."""
        counts = self._counts
        followed = self._followed.copy()
        events = self._events.copy()
        followed[OVERALL] = followed[self._groups].sum()
        events[OVERALL] = events[self._groups].sum()
        is_stated = not self.counts_copies and states_follow_up_of_all(counts.schema, counts.sizes, counts.tables)
        if np.isnan(events[OVERALL]) and is_stated:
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


def _with_stand_ins(rounded: Rounded, is_wanted: np.ndarray) -> np.ndarray:
    """Flag the wanted times that may be given and, for each that is off, the nearest other that may."""
    is_given = is_wanted & rounded.is_usable
    stand_ins = 1 + np.flatnonzero(rounded.is_usable[1:])  # Time 0 stands in for none.
    if len(stand_ins):
        for index in np.flatnonzero(is_wanted & rounded.is_off):
            is_given[stand_ins[np.abs(stand_ins - index).argmin()]] = True
    return is_given
