"""Kaplan-Meier and Aalen-Johansen curves, with their table and the log-rank test."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dsml_flower.analyses.describe.report import curves as own_curves
from dsml_flower.analyses.describe.report.contents import Survival
from dsml_flower.analyses.describe.report.section import TableOne
from dsml_flower.analyses.plan.manuscript import numbers
from dsml_flower.analyses.plan.manuscript.capitals import opening
from dsml_flower.analyses.plan.manuscript.content import Figure, Note, Protection, Row, Table
from dsml_flower.analyses.plan.manuscript.drawing.shapes import AtRisk, Curves
from dsml_flower.analyses.plan.manuscript.findings.characteristics import group_name
from dsml_flower.analyses.plan.manuscript.subject import Subject
from dsml_flower.report.charts import Axis
from dsml_flower.report.formats import joined
from dsml_flower.support.notices import ROUNDED_CURVES
from dsml_flower.support.text import counted

_MIN_TICKS = 4
_MAX_TICKS = 9
_MONTHS = 12
_DEATH = re.compile(r"(death|died|dead|mortality)( from any cause)?$", re.IGNORECASE)
_MAX_IN_SENTENCE = 4  # groups
_SHARE_STILL_FOLLOWED = 0.25  # at the time that the text quotes, unless the plan names times


def survival(subject: Subject, section: TableOne) -> list[str]:
    """Add the figure and the table of its estimates, and return the sentences on them."""
    if not section.survival:
        return _log_rank(subject, section)
    tabulated = _of_groups(subject, section, section.survival)
    figure = subject.exhibits.add(_figure(subject, section))
    table = subject.exhibits.supplement(_table(subject, section, tabulated))
    sentences = list(_events(subject)) if section.weighting is None else []
    time = _quoted_time(subject, tabulated)
    if time is None or len(tabulated) > _MAX_IN_SENTENCE:
        sentences.append(f"{opening(figure)} and {table} show the {_quantity(subject, tabulated)}.")
    else:
        estimates = [numbers.in_sentence(_estimate(curve, curve.times.index(time))) for curve in tabulated]
        if len(tabulated) > 1:
            estimates = [f"{text} for {curve.group}" for text, curve in zip(estimates, tabulated, strict=True)]
        sentences.append(
            f"At {subject.at(time)}, the {_quantity(subject, tabulated)} was {joined(estimates)} ({figure}; {table})."
        )
    return sentences + _log_rank(subject, section)


def _of_groups(subject: Subject, section: TableOne, curves: Sequence[Survival]) -> list[Survival]:
    """Return the curves under their printed names. That of all patients gives way to the groups'."""
    of_groups = [curve for curve in curves if curve.group != section.groups[0]]
    shown = of_groups if len(of_groups) > 1 else curves
    return [curve._replace(group=group_name(subject, section, curve.group)) for curve in shown]


def _is_incidence(curves: Sequence[Survival]) -> bool:
    return curves[0].incidence is not None


def _quantity(subject: Subject, curves: Sequence[Survival]) -> str:
    weighted = "weighted " if subject.is_weighted_table else ""
    if _is_incidence(curves):
        return f"{weighted}cumulative incidence of {subject.outcome}"
    free_of = "" if _DEATH.match(subject.outcome) else f" free of {subject.outcome}"
    return f"{weighted or 'estimated '}survival{free_of}"


def _figure(subject: Subject, section: TableOne) -> Figure:
    curves = _of_groups(subject, section, section.drawn or section.survival)
    plot = own_curves.plot(curves, subject.names.column(subject.time_column))
    times = sorted({time for curve in curves for time in curve.times})
    ticks = _ticks(times)
    time_axis = Axis(plot.x.title, times[0], times[-1] or 1, [(time, numbers.plain(time)) for time in ticks])
    percentages = [(value, numbers.plain(round(100 * value, 6))) for value, _ in plot.y.ticks]
    plot = replace(plot, x=time_axis, y=replace(plot.y, title=f"{plot.y.title} (%)", ticks=percentages))
    at_risk = []
    for curve in curves:
        by_time = dict(zip(curve.times, map(_at_risk, curve.at_risk), strict=True))
        at_risk.append(AtRisk(curve.group, [by_time.get(time, "") for time in ticks]))

    if _is_incidence(curves):
        caption = _quantity(subject, curves)
        notes: list[Note] = ["Aalen-Johansen estimates, which allow for competing events."]
    else:
        caption = (
            f"{'weighted ' if subject.is_weighted_table else ''}Kaplan-Meier estimates of the time to {subject.outcome}"
        )
        notes = []
    if section.by is not None and len(curves) > 1:
        caption += f", by {subject.names.bare(section.by)}"
    if any(band.points for band in plot.bands):
        notes.append("Shaded bands are pointwise 95% confidence intervals.")
    notes.append("The curves are evaluated on a grid of times, so that no patient's own time is shown.")
    notes += _on_weights(section)
    notes += _on_rounding(subject)
    return Figure(subject.captioned(caption), Curves(plot, at_risk), [*notes, *_log_rank(subject, section)])


def _on_rounding(subject: Subject) -> list[Note]:
    if any(note.code == ROUNDED_CURVES for note in subject.report.notes):
        return [Protection("To protect patients, the numbers of events and at risk are rounded.")]
    return []


def _on_weights(section: TableOne) -> list[str]:
    counts_rows = section.weighting is not None and section.weighting.at_risk == "rows"
    return ["The numbers at risk are unweighted."] if counts_rows else []


def _ticks(times: Sequence[float]) -> list[float]:
    """Return evenly spaced times of the grid, at each of which the numbers at risk are known."""
    for step in sorted(times[1:], key=lambda step: (not _is_round(step, times[-1]), step)):
        multiples = [time for time in times if math.isclose(time / step, round(time / step))]
        if times[-1] / step < _MAX_TICKS and len(multiples) > 2:
            return multiples
    return list(times[:: math.ceil(len(times) / _MAX_TICKS)])


def _is_round(step: float, last_time: float) -> bool:
    """Return whether a step has one digit, or is whole years in months, and is short enough to be the first choice."""
    return (step == float(f"{step:.1g}") or step % _MONTHS == 0) and last_time / step >= _MIN_TICKS


def _at_risk(count: float | None) -> str:
    return numbers.DASH if count is None else numbers.fixed(count, 0)


def _estimate(curve: Survival, index: int) -> str:
    values, low, high = curve.survival, curve.low, curve.high
    if curve.incidence is not None:
        values, low, high = curve.incidence, curve.incidence_low or [], curve.incidence_high or []
    if not low:
        return numbers.risk(values[index])
    return numbers.risk(values[index], low[index], high[index])


def _table(subject: Subject, section: TableOne, curves: Sequence[Survival]) -> Table:
    times = sorted({time for curve in curves for time in curve.times})
    shown = times if "times" in subject.report.settings else _ticks(times)
    rows = []
    for curve in curves:
        rows.append(Row([opening(curve.group)], is_bold=True))
        for index, time in enumerate(curve.times):
            if time in shown and time > 0:
                margin = curve.incidence_margin[index] if curve.incidence_margin else 0
                rounding = f"±{numbers.fixed(100 * margin, 1)}" if margin else ""
                cells = [numbers.plain(time), _at_risk(curve.at_risk[index]), _estimate(curve, index), rounding]
                rows.append(Row(cells, is_indented=True))
    name = own_curves.title(list(curves))
    header = [opening(subject.names.column(subject.time_column)), "Number at risk", f"{name} (95% CI)", "Rounding"]
    notes = [*_on_weights(section), *_on_rounding(subject), "CI, confidence interval."]
    if any(curve.incidence_margin and any(curve.incidence_margin) for curve in curves):
        notes.append("Rounding is how far the protection of small counts may have moved an estimate, in points.")
    caption = subject.captioned(f"{_quantity(subject, curves)} over time")
    return Table(caption, header, rows, notes).without_empty_columns()


def _quoted_time(subject: Subject, curves: Sequence[Survival]) -> float | None:
    """Return the last time that the plan names, or else the last at which many of each group are still followed."""
    shared = sorted(set.intersection(*(set(curve.times) for curve in curves)))
    if "times" in subject.report.settings:
        return max((time for time in shared if time > 0), default=None)

    def is_followed(curve: Survival, time: float) -> bool:
        most = max(count or 0 for count in curve.at_risk)
        return (curve.at_risk[curve.times.index(time)] or 0) >= _SHARE_STILL_FOLLOWED * most

    times = [time for time in _ticks(shared) if time > 0] if shared else []
    return max((time for time in times if all(is_followed(curve, time) for curve in curves)), default=None)


def _events(subject: Subject) -> Iterator[str]:
    follow_up = subject.report.follow_up
    if follow_up is not None and follow_up.events is not None:
        yield f"During follow-up, {subject.outcome} occurred in {counted(follow_up.events, subject.unit)}."


def _log_rank(subject: Subject, section: TableOne) -> list[str]:
    comparison = section.comparison
    if comparison is None or comparison.test is None:
        return []
    name = "log-rank test of the cause-specific hazard" if comparison.is_cause_specific else "log-rank test"
    if comparison.groups:
        name += f" among {joined([group_name(subject, section, group) for group in comparison.groups])} only"
    kind = "weighted" if comparison.is_robust else "stratified"
    return [f"The {kind} {name} gave {numbers.p_equals(comparison.test.p_value)}."]
