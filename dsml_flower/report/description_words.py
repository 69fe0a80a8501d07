"""Table 1 as a paper prints it, and the numbers under its survival curves."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from dsml_flower.report.blocks import SCREEN_WIDTH
from dsml_flower.report.contents import Report, Statistic, StatisticName, Survival, TableOne
from dsml_flower.report.words import Grid
from dsml_flower.support.text import counted

WITHHELD = "withheld"
FOOTNOTE = (
    "A percentage is of the rows with a value. SMD is the standardised difference between the groups; with more than "
    "two, its mean over all pairs. Quartiles come from counts, and are within a hundredth of an SD unless a note says "
    "otherwise."
)
_FEWEST_TIMES, _MOST_TIMES = 5, 8
_MOST_LINES = 30  # of Table 1 in a summary
_QUARTILES: tuple[StatisticName, ...] = ("median", "q1", "q3")
_MEDIAN = "  median (quartiles)"
_GROUPED_FROM = 10_000  # commas in smaller numbers would only be confused with those between the quartiles
_OF_CURVES = ("followed", "events")


def headline(report: Report) -> list[str]:
    rows, sites = report.rows, counted(len(report.sites), "site")
    masked = ", with every sum masked" * report.masked
    return [f"Described {counted(rows, 'row')} at {sites}, in {counted(report.trips, 'trip')}{masked}."]


def table(found: TableOne) -> Grid:
    compares, rows = len(found.groups) > 2, []
    characteristics = (line for line in found.table1 if line.statistic not in _OF_CURVES)
    for column, lines in groupby(characteristics, lambda line: line.column):
        own = {(line.level, line.statistic): line for line in lines}
        smd = next((f"{line.smd:.3f}" for line in own.values() if line.smd is not None), "")
        for at, row in enumerate(_rows(column, own)):
            rows.append(row + ["" if at else smd] * compares)
    return Grid(["", *found.groups, *["SMD"] * compares], rows)


def narrowed(grid: Grid) -> Grid:
    """The quartiles make the widest cells. In a table that is too wide for a screen, they take a line of their own."""
    if grid.width <= SCREEN_WIDTH:
        return grid
    rows = []
    for name, *cells in grid.rows:
        if name != _MEDIAN:
            rows.append([name, *cells])
            continue
        parts = [cell.partition(" ") for cell in cells]
        rows.append(["  median", *(median for median, _, _ in parts)])
        rows.append(["  quartiles", *(quartiles.strip("()") for _, _, quartiles in parts)])
    return Grid(grid.header, rows)


def shortened(grid: Grid) -> tuple[Grid, str]:
    """The first lines of a long Table 1, and a sentence that says where the others are."""
    if len(grid.rows) <= _MOST_LINES + 2:
        return grid, ""
    column_starts = [at for at, row in enumerate(grid.rows[: _MOST_LINES + 1]) if not row[0].startswith(" ")]
    end = column_starts[-1] if column_starts[-1] > _MOST_LINES // 2 else _MOST_LINES
    rest = f"The other {len(grid.rows) - end:,} lines are in table1.csv and on the page."
    return Grid(grid.header, grid.rows[:end]), rest


def _rows(column: str, lines: dict[tuple[str | None, StatisticName], Statistic]) -> Iterator[list[str]]:
    def cells(pattern: str, level: str | None, *names: StatisticName) -> list[str]:
        parts = [lines[level, name] for name in names]
        return [_cell(pattern, parts, group) for group in range(len(parts[0].values))]

    if (None, "rows") in lines:
        yield from ([name, *cells("{:,}", None, name)] for _, name in lines)
        return
    if (None, "mean") in lines:
        mean, median = _number_patterns(lines)
        yield [f"{column}, mean (SD)", *_means(mean, lines)]
        yield [_MEDIAN, *cells(f"{median} ({median}, {median})", None, *_QUARTILES)]
    elif len(levels := [level for level, name in lines if name == "count"]) == 1:  # as the ones of a 0/1 column
        yield [f"{column} = {levels[0]}, n (%)", *cells("{:,} ({:.1f}%)", levels[0], "count", "percent")]
    else:
        yield [f"{column}, n (%)", *[""] * len(lines[None, "missing"].values)]
        for level in levels:
            yield [f"  {level}", *cells("{:,} ({:.1f}%)", level, "count", "percent")]
    if any(lines[None, "missing"].values) or lines[None, "missing"].withheld[0]:
        yield ["  missing", *cells("{:,}", None, "missing")]


def _means(pattern: str, lines: dict[tuple[str | None, StatisticName], Statistic]) -> Iterator[str]:
    """Where the number of missing values is withheld, the figures were rounded, and further zeros would not hold."""
    parts = [lines[None, "mean"], lines[None, "sd"]]
    for group, is_rounded in enumerate(lines[None, "missing"].withheld):
        figures = [part.values[group] or 0 for part in parts]
        fixed_point = re.fullmatch(r"(.*\.)(\d+)f}", pattern)
        shown = pattern
        if is_rounded and fixed_point:
            decimals = int(fixed_point[2])
            while decimals and all(round(figure, decimals - 1) == figure for figure in figures):
                decimals -= 1
            shown = f"{fixed_point[1]}{decimals}f}}"
        yield _cell(f"{shown} ({shown})", parts, group)


def _number_patterns(lines: dict[tuple[str | None, StatisticName], Statistic]) -> tuple[str, str]:
    """For the mean, to three figures of the SD, and for the quartiles, without the decimals that none of them needs."""
    between_quartiles = [
        q3 - q1
        for q1, q3 in zip(lines[None, "q1"].values, lines[None, "q3"].values, strict=True)
        if q1 is not None and q3 is not None
    ]
    spread = next(filter(None, [*lines[None, "sd"].values, *between_quartiles]), 10)
    if not 1e-6 < spread < 1e12:
        return "{:.4g}", "{:.4g}"
    decimals = max(0, 2 - math.floor(math.log10(spread)))
    quartiles = [value for name in _QUARTILES for value in lines[None, name].values if value is not None]
    needed = decimals
    while needed and all(round(value, needed - 1) == round(value, decimals) for value in quartiles):
        needed -= 1
    largest = max(abs(value or 0) for value in [spread, *quartiles, *lines[None, "mean"].values])
    comma = "," if largest >= _GROUPED_FROM else ""
    return f"{{:{comma}.{decimals}f}}", f"{{:{comma}.{needed}f}}"


def _cell(pattern: str, parts: list[Statistic], group: int) -> str:
    """The first of its parts stands alone if another is unknown."""
    first = parts[0]
    ends = first.ranges[group] if first.ranges else None
    if ends is not None:
        return f"{ends.low:,} to {ends.high:,}"
    if first.withheld[group]:
        return WITHHELD
    values = [part.values[group] for part in parts]
    if values[0] is None:
        return ""
    return pattern.partition(" ")[0].format(values[0]) if None in values else pattern.format(*values)


def survival(curves: list[Survival]) -> Grid:
    """At every time if they are few, and otherwise at as many evenly spaced ones as fit a screen."""
    times = sorted({time for curve in curves for time in curve.times})
    step = math.ceil(len(times) / _MOST_TIMES)
    grid = _survival_at(curves, times[::step])
    while len(times) > _MOST_TIMES and grid.width > SCREEN_WIDTH and len(times[:: step + 1]) >= _FEWEST_TIMES:
        step += 1
        grid = _survival_at(curves, times[::step])
    return grid


def _survival_at(curves: list[Survival], times: list[float]) -> Grid:
    rows = []
    for curve in curves:
        rows.append([f"{curve.group}, survival", *_at_times(curve, curve.survival, "{:.1%}", times)])
        rows.append([_at_risk_title(curve), *_at_times(curve, curve.at_risk, "{:,}", times)])
    return Grid(["time", *(f"{time:,.10g}" for time in times)], rows)


def _at_times(curve: Survival, values: Sequence[float | None], pattern: str, times: list[float]) -> Iterator[str]:
    """A cell is empty once the curve has ended."""
    by_time = dict(zip(curve.times, values, strict=True))
    for time in times:
        yield pattern.format(by_time[time]) if time in by_time else ""


def _at_risk_title(curve: Survival) -> str:
    return "  at risk" if curve.all_events is None else f"  at risk ({counted(curve.all_events, 'event')})"


def survival_footnote(curves: list[Survival]) -> str:
    times = sorted({time for curve in curves for time in curve.times})
    grid = ", ".join(f"{time:.10g}" for time in times)
    if len(times) > 5 and all(math.isclose(time, at * times[1]) for at, time in enumerate(times)):
        grid = f"0 to {times[-1]:.10g}, in steps of {times[1]:.10g}"
    intervals = ", with pointwise 95% intervals" if curves[0].low else ""
    return f"Kaplan-Meier estimates at the times {grid}{intervals}."
