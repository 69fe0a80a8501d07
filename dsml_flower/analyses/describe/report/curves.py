"""The survival curves of a description: their plot, and the numbers under it."""

import math
from collections.abc import Sequence

from dsml_flower.analyses.describe.report.contents import Survival
from dsml_flower.report.blocks import SCREEN_WIDTH
from dsml_flower.report.charts import Plot, Series, axis, short_number, styled
from dsml_flower.report.formats import Grid
from dsml_flower.support.text import counted

# The number of times that the table under the plot has columns for.
_FEWEST_TIMES = 5
_MAX_TIMES = 8
_MAX_BANDS = 4  # More would hide one another.


def plot(curves: list[Survival], time_column: str) -> Plot:
    """Return the curves as steps and, if they are few, their confidence bands."""
    lines = []
    bands = []
    for index, curve in enumerate(curves):
        colour, dash = styled(index)
        lines.append(Series(curve.group, _steps(curve.times, curve.survival), colour, dash))
        if len(curves) <= _MAX_BANDS:
            outline = _steps(curve.times, curve.low) + _steps(curve.times, curve.high)[::-1]
            bands.append(Series("", outline, colour))
    time_axis = axis(time_column, [0, *(curve.times[-1] for curve in curves)], short_number)
    return Plot("Kaplan-Meier curves", time_axis, axis("survival", (0, 1)), lines, bands=bands)


def _steps(times: Sequence[float], heights: Sequence[float]) -> list[tuple[float, float]]:
    """Return the corners of a curve that starts at 1 and drops at each time."""
    corners = []
    for time, before, after in zip(times, [1.0, *heights], heights, strict=False):
        corners += [(time, before), (time, after)]
    return corners


def table(curves: list[Survival]) -> Grid:
    """Return the survival and the numbers at risk: at every time if they are few, or at as many as fit a screen."""
    times = _all_times(curves)
    step = math.ceil(len(times) / _MAX_TIMES)
    grid = _table_at(curves, times[::step])
    while len(times) > _MAX_TIMES and grid.width > SCREEN_WIDTH and len(times[:: step + 1]) >= _FEWEST_TIMES:
        step += 1
        grid = _table_at(curves, times[::step])
    return grid


def _all_times(curves: list[Survival]) -> list[float]:
    return sorted({time for curve in curves for time in curve.times})


def _table_at(curves: list[Survival], times: list[float]) -> Grid:
    """Return two rows for each curve, its survival and its number at risk, with a column for each time."""
    rows = []
    for curve in curves:
        at_risk = "  at risk" if curve.all_events is None else f"  at risk ({counted(curve.all_events, 'event')})"
        rows.append([f"{curve.group}, survival", *_cells(curve, curve.survival, "{:.1%}", times)])
        rows.append([at_risk, *_cells(curve, curve.at_risk, "{:,}", times)])
    return Grid(["time", *(f"{time:,.10g}" for time in times)], rows)


def _cells(curve: Survival, values: Sequence[float | None], pattern: str, times: list[float]) -> list[str]:
    """Return a curve's values at these times. A cell is empty once the curve has ended."""
    by_time = dict(zip(curve.times, values, strict=True))
    return [pattern.format(by_time[time]) if time in by_time else "" for time in times]


def footnote(curves: list[Survival]) -> str:
    """Return the sentence that says at which times the curves are known. Many even times are given as a range."""
    times = _all_times(curves)
    if len(times) > _FEWEST_TIMES and all(math.isclose(time, step * times[1]) for step, time in enumerate(times)):
        which = f"0 to {times[-1]:.10g}, in steps of {times[1]:.10g}"
    else:
        which = ", ".join(f"{time:.10g}" for time in times)
    intervals = ", with pointwise 95% intervals" if curves[0].low else ""
    return f"Kaplan-Meier estimates at the times {which}{intervals}."
