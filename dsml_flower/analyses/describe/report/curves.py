"""The survival curves of a description: their plot, the numbers under it, and the log-rank test."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from dsml_flower.analyses.describe.report.contents import Comparison, Survival
from dsml_flower.report.blocks import SCREEN_WIDTH
from dsml_flower.report.charts import Plot, Series, axis, short_number, styled
from dsml_flower.report.formats import Grid, joined, p_value
from dsml_flower.support.setting_names import spelled
from dsml_flower.support.text import counted, listed, quoted

# The number of times that the table under the plot has columns for.
_FEWEST_TIMES = 5
_MAX_TIMES = 8
_MAX_BANDS = 4  # More would hide one another.
_LEAST_TOP = 0.01  # of the axis of an incidence


class _Shown(NamedTuple):
    """What is drawn and tabulated of a curve: the cumulative incidence if it has one, and otherwise the survival."""

    name: str
    estimates: list[float]
    low: list[float]
    high: list[float]


def _shown(curve: Survival) -> _Shown:
    if curve.incidence is None:
        return _Shown("survival", curve.survival, curve.low, curve.high)
    return _Shown("incidence", curve.incidence, curve.incidence_low or [], curve.incidence_high or [])


def _are_of_incidence(curves: list[Survival]) -> bool:
    return any(curve.incidence is not None for curve in curves)


def title(curves: list[Survival]) -> str:
    return "Cumulative incidence" if _are_of_incidence(curves) else "Survival"


def as_keys(curve: Survival) -> dict[str, Any]:
    """Return a curve as report.json has it. Only under competing events does it have an incidence."""
    return {
        name: value for name, value in curve._asdict().items() if value is not None or not name.startswith("incidence")
    }


def plot(curves: list[Survival], time_column: str) -> Plot:
    """Return the curves and, if they are few, their confidence bands."""
    # A policy can leave long stretches of an incidence out, over which a step would seem to say that it stays level.
    drawn = _points if _are_of_incidence(curves) else _steps
    lines = []
    bands = []
    for index, curve in enumerate(curves):
        colour, dash = styled(index)
        shown = _shown(curve)
        lines.append(Series(curve.group, drawn(curve.times, shown.estimates), colour, dash))
        if len(curves) <= _MAX_BANDS:
            outline = drawn(curve.times, shown.low) + drawn(curve.times, shown.high)[::-1]
            bands.append(Series("", outline, colour))
    time_axis = axis(time_column, _all_times(curves), short_number)
    if not _are_of_incidence(curves):
        return Plot("Kaplan-Meier curves", time_axis, axis("survival", (0, 1)), lines, bands=bands)
    heights = [height for series in (*lines, *bands) for _, height in series.points]
    risk_axis = axis("cumulative incidence", [0, _LEAST_TOP, *heights])
    return Plot("Aalen-Johansen curves", time_axis, risk_axis, lines, bands=bands)


def _points(times: Sequence[float], heights: Sequence[float]) -> list[tuple[float, float]]:
    return list(zip(times, heights, strict=False))


def _steps(times: Sequence[float], heights: Sequence[float]) -> list[tuple[float, float]]:
    """Return the corners of a curve that starts at 1 and drops at each time."""
    corners = []
    for time, before, after in zip(times, [1.0, *heights], heights, strict=False):
        corners += [(time, before), (time, after)]
    return corners


def table(curves: list[Survival]) -> Grid:
    """Return the estimates, their intervals and the numbers at risk."""
    return _table_at(curves, _tabulated_times(curves), with_intervals=True)


def table_for_screen(curves: list[Survival]) -> Grid:
    """Return that table, without the intervals if they would make it too wide."""
    grid = table(curves)
    return grid if grid.width <= SCREEN_WIDTH else _table_at(curves, _tabulated_times(curves))


def _tabulated_times(curves: list[Survival]) -> list[float]:
    """Return every time if they are few, or as many as fit a screen."""
    times = _all_times(curves)
    if len(times) <= _MAX_TIMES:
        return times
    step = math.ceil(len(times) / _MAX_TIMES)
    while _table_at(curves, times[::step]).width > SCREEN_WIDTH and len(times[:: step + 1]) >= _FEWEST_TIMES:
        step += 1
    return times[::step]


def _all_times(curves: list[Survival]) -> list[float]:
    return sorted({time for curve in curves for time in curve.times})


def _table_at(curves: list[Survival], times: list[float], with_intervals: bool = False) -> Grid:
    """Return each curve's estimates and its numbers at risk, with a column for each time."""
    rows = []
    for curve in curves:
        shown = _shown(curve)
        lines = {f"{curve.group}, {shown.name}": [f"{estimate:.1%}" for estimate in shown.estimates]}
        if with_intervals and shown.low:
            lines["  95% CI"] = list(map(_interval, shown.low, shown.high))
        if curve.incidence_margin:
            lines["  rounding"] = [f"±{100 * margin:.1f}" if margin else "" for margin in curve.incidence_margin]
        at_risk = "  at risk" if curve.all_events is None else f"  at risk ({counted(curve.all_events, 'event')})"
        lines[at_risk] = [f"{number:,}" for number in curve.at_risk]
        for name, cells in lines.items():
            by_time = dict(zip(curve.times, cells, strict=True))
            rows.append([name, *(by_time.get(time, "") for time in times)])
    return Grid(["time", *(f"{time:,.10g}" for time in times)], rows)


def _interval(low: float, high: float) -> str:
    """Return the limits in percentage points. Before any event there are none."""
    return f"{100 * low:.1f} to {100 * high:.1f}" if low < high else ""


def footnote(curves: list[Survival]) -> str:
    """Return the sentence that says at which times the curves are drawn. Many even times are given as a range."""
    times = _all_times(curves)
    if len(times) > _FEWEST_TIMES and all(math.isclose(time, step * times[1]) for step, time in enumerate(times)):
        which = f"the times 0 to {times[-1]:.10g}, in steps of {times[1]:.10g}"
    elif len(times) > 2 * _MAX_TIMES:
        which = f"{len(times):,} times from {times[0]:.10g} to {times[-1]:.10g}"
    else:
        which = "the times " + ", ".join(f"{time:.10g}" for time in times)
    intervals = ", with pointwise 95% intervals" if curves[0].low else ""
    if _are_of_incidence(curves):
        return f"The plot has Aalen-Johansen estimates at {which}{intervals}. They allow for competing events."
    return f"The plot has Kaplan-Meier estimates at {which}{intervals}."


def log_rank(comparison: Comparison) -> str:
    """Return the sentence that gives the test, or says why there is none."""
    test = comparison.test
    if test is None:
        return spelled(f"There is no log-rank test: {comparison.obstacle}")
    name = "Weighted log-rank test (robust variance)" if comparison.is_robust else "Log-rank test"
    if comparison.is_cause_specific:
        name += " of the cause-specific hazard"
    if comparison.groups:
        name += f", among {listed(comparison.groups, len(comparison.groups))} only"
    strata = joined(["site", *map(quoted, comparison.strata)])
    p = p_value(test.p_value)
    p = p.replace("<", "< ") if p.startswith("<") else f"= {p}"
    return f"{name}, stratified by {strata}: chi-squared {test.statistic:,.2f} on {test.df} df, p {p}."
