"""The notes and warnings on a description's curves."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from dsml_flower.analyses.describe.curves.grids import Timing
from dsml_flower.analyses.describe.curves.kaplan_meier import CoarseGrid
from dsml_flower.analyses.describe.curves.rounding import MAX_ERROR_OF_INCIDENCE, MAX_SHIFT, Rounding
from dsml_flower.analyses.describe.report.contents import Survival
from dsml_flower.support.notices import ROUNDED_CURVES, Notice
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.options import ColumnOptions


@dataclass
class Remarks:
    """What befell the curves, gathered while they are drawn. The lists name groups."""

    options: ColumnOptions
    timing: Timing
    rounding: Rounding
    rows_are_dependent: bool
    too_rough: list[str] = field(default_factory=list)  # Their curves end early for it, or have no estimate at all.
    skip_times: list[str] = field(default_factory=list)
    not_followed: list[str] = field(default_factory=list)  # at some time that the user asked for
    begin_with_few: list[str] = field(default_factory=list)

    def notes(self, curves: list[Survival]) -> Iterator[Notice]:
        """Yield notes on what the policy and the rows have done to the curves."""
        if not curves:
            return
        if isinstance(self.timing.grid, CoarseGrid):
            yield self._note_on_the_grid()
        if any(curve.group in self.too_rough for curve in curves):
            what = "leaves out the times at which" if self.rounding.has_entry else "ends where"
            yield Notice.general(
                f"A curve {what} so few are at risk that this rounding could move it by over {_in_points(MAX_SHIFT)}."
            )
        if any(curve.incidence_margin for curve in curves):
            yield Notice.general(
                "The line 'rounding' says by how many percentage points this may have moved an incidence. Its interval "
                "is that much wider on each side."
            )
        if any(curve.group in self.skip_times for curve in curves):
            yield Notice.general(
                "A time is left out, and the nearest other is given, where this rounding may have moved the estimate "
                f"by over {self._tolerance(curves)}."
            )
        if self.not_followed:
            yield Notice.general(
                f"Some of ⟦times⟧ lie outside the follow-up that is known of {listed(self.not_followed)}, and have no "
                "estimate there."
            )
        if self.rows_are_dependent:
            yield Notice.general(
                "The curves count rows, and have no intervals: a patient's rows are not independent if they overlap in "
                "time, follow an event, or differ in weight."
            )

    def _tolerance(self, curves: list[Survival]) -> str:
        """Return the largest error of the curves that skip times, in words."""
        if not self.rounding.has_competing:
            return _in_points(MAX_SHIFT)
        limits = {
            "its 'rounding'" if curve.incidence_margin else _in_points(MAX_ERROR_OF_INCIDENCE)
            for curve in curves
            if curve.group in self.skip_times
        }
        return ", or ".join(sorted(limits))

    def _note_on_the_grid(self) -> Notice:
        """Return the note on how a policy coarsens the curves."""
        points = self.timing.grid.times
        note = f"Under the sites' policy, the curves are known only at multiples of {points[1]:,.10g}"
        if self.timing.moved_times:
            note += f" up to {points[-1]:,.10g}. Each of ⟦times⟧ was moved to the nearest, and the figures hold there"
        counted = "entries, events and censored times" if self.rounding.has_entry else "events and censored times"
        if self.rounding.sites_with_own_rules:
            rounding = f"Each site rounds its {counted} so far to whole steps of min-group-rows patients"
        else:
            rounding = f"The {counted} so far are rounded to steps of at least {self.rounding.step}"
        return Notice.general(
            f"{note}. {rounding}. The number at risk is that after a time's events.", code=ROUNDED_CURVES
        )

    def warnings(self, curves: list[Survival], groups: list[str]) -> Iterator[Notice]:
        """Yield warnings of `groups` without a curve, of curves without an event, and of unsteady beginnings."""
        drawn = [curve.group for curve in curves]
        lacking = [group for group in groups if group not in drawn]
        disclosive = [group for group in lacking if group not in self.too_rough]
        rough = [group for group in lacking if group in self.too_rough]
        kind = "incidence" if self.rounding.has_competing else "survival"
        or_weight = "" if self.options.weights is None else ", or one patient's weight,"
        if disclosive:
            yield Notice.general(
                f"There is no {kind} curve for {listed(disclosive)}: it could give a small count{or_weight} away."
            )
        if rough:
            yield Notice.general(
                f"There is no {kind} curve for {listed(rough)}: so few are at risk that the rounding of the "
                f"counts (min-group-rows) could move it by over {_in_points(MAX_SHIFT)}.{self._advice_on_entry()}"
            )
        if curves and not any(curve.events[-1] or curve.all_events for curve in curves):
            yield Notice.general(
                f"The curves show no event. Check ⟦positive⟧ against {quoted(self.options.label or '')}."
            )
        if self.begin_with_few:
            yield Notice.general(
                f"In {listed(self.begin_with_few)}, events came while few patients had entered, so the whole curve is "
                f"unsteady.{self._advice_on_entry()}"
            )

    def _advice_on_entry(self) -> str:
        if not self.rounding.has_entry:
            return ""
        time = quoted(self.options.time or "")
        return f" To begin when more have entered, keep the rows whose {time} is beyond that time (⟦where⟧)."


def _in_points(share: float) -> str:
    return f"{100 * share:g} percentage points"
