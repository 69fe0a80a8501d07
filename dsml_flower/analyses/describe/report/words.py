"""Table 1 as a paper prints it."""

import math
import re
from collections.abc import Iterator
from itertools import groupby

from dsml_flower.analyses.describe.report.contents import Statistic, StatisticName
from dsml_flower.report.blocks import SCREEN_WIDTH
from dsml_flower.report.formats import Grid

WITHHELD = "withheld"
FOOTNOTE = (
    "A percentage is of the rows with a value. SMD is the standardised difference between the groups; with more than "
    "two, its mean over all pairs. Quartiles come from counts, and are within a hundredth of an SD unless a note says "
    "otherwise."
)
_MAX_LINES = 30  # of Table 1 in a summary
_QUARTILES: tuple[StatisticName, ...] = ("median", "q1", "q3")
_MEDIAN = "  median (quartiles)"
_SIZES = {"rows": "rows", "patients": "patients", "weight": "sum of weights", "effective": "effective number"}
_FEWEST_IN_TENTHS = 10  # Sums of weights that are all below this are given to three figures.
_GROUPED_FROM = 10_000  # Commas in smaller numbers would only be confused with those between the quartiles.
_OF_CURVES = ("followed", "events")  # These statistics are printed with the survival curves.
# A column whose spread is outside these limits is printed to four significant figures.
_MIN_SPREAD = 1e-6
_MAX_SPREAD = 1e12
_USUAL_SPREAD = 10  # It stands in for an unknown one, and gives one decimal.

ColumnLines = dict[tuple[str | None, StatisticName], Statistic]  # one column's, by level and statistic


def table(statistics: list[Statistic], groups: list[str]) -> Grid:
    """Return the whole table. With groups to compare, a column's first row has their standardised difference."""
    compares_groups = len(groups) > 2  # All rows, and two groups or more.
    header = ["", *groups]
    if compares_groups:
        header.append("SMD")
    rows = []
    characteristics = [line for line in statistics if line.statistic not in _OF_CURVES]
    for column, column_lines in groupby(characteristics, lambda line: line.column):
        lines = {(line.level, line.statistic): line for line in column_lines}
        smd = next((f"{line.smd:.3f}" for line in lines.values() if line.smd is not None), "")
        for position, row in enumerate(_rows_of_column(column, lines)):
            if compares_groups:
                row.append(smd if position == 0 else "")
            rows.append(row)
    return Grid(header, rows)


def narrowed(grid: Grid) -> Grid:
    """Give the quartiles, which make the widest cells, a line of their own in a table too wide for a screen."""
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
    """Return the first lines of a long Table 1, and a sentence that says where the others are."""
    if len(grid.rows) <= _MAX_LINES + 2:  # To cut off a line or two would save nothing.
        return grid, ""
    # The cut falls between two columns, unless that would leave little. A column's further lines are indented.
    last_start = max(index for index, row in enumerate(grid.rows[: _MAX_LINES + 1]) if not row[0].startswith(" "))
    end = last_start if last_start > _MAX_LINES // 2 else _MAX_LINES
    rest = f"The other {len(grid.rows) - end:,} lines are in table1.csv and on the page."
    return Grid(grid.header, grid.rows[:end]), rest


def _rows_of_column(column: str, lines: ColumnLines) -> Iterator[list[str]]:
    """Yield the printed rows of one column of the data: its mean and median, or its levels, and any gaps."""

    def cells(pattern: str, level: str | None, *names: StatisticName) -> list[str]:
        parts = [lines[level, name] for name in names]
        return [_cell(pattern, parts, group) for group in range(len(parts[0].values))]

    def interval(name: str, pattern: str, level: str | None) -> Iterator[list[str]]:
        if (level, "ci_low") in lines:  # Only a private table has them.
            yield [name, *cells(f"{pattern} to {pattern}", level, "ci_low", "ci_high")]

    if not column:  # These are the sizes of the groups, and of no column.
        yield from ([_SIZES[name], *cells(_pattern_of([line]), None, name)] for (_, name), line in lines.items())
        return
    missing = lines[None, "missing"]
    levels = [level for level, name in lines if name == "count"]
    count_and_percent = _pattern_of([lines[level, "count"] for level in levels]) + " ({:.1f}%)"
    if (None, "mean") in lines:
        mean, median = _number_patterns(lines)
        yield [f"{column}, mean (SD)", *_means(mean, lines)]
        yield from interval("  95% CI", mean, None)
        yield [_MEDIAN, *cells(f"{median} ({median}, {median})", None, *_QUARTILES)]
    elif len(levels) == 1:  # such as the ones of a column of 0 and 1
        yield [f"{column} = {levels[0]}, n (%)", *cells(count_and_percent, levels[0], "count", "percent")]
        yield from interval("  95% CI", "{:.1f}", levels[0])
    else:
        yield [f"{column}, n (%)", *[""] * len(missing.values)]
        for level in levels:
            yield [f"  {level}", *cells(count_and_percent, level, "count", "percent")]
            yield from interval("    95% CI", "{:.1f}", level)
    if any(missing.values) or missing.withheld[0]:
        yield ["  missing", *cells("{:,}", None, "missing")]


def _pattern_of(counts: list[Statistic]) -> str:
    """Return the format of some counts, which may be sums of weights."""
    values = [value for line in counts for value in line.values if value is not None]
    if all(isinstance(value, int) for value in values):
        return "{:,}"
    return "{:,.1f}" if max(values) >= _FEWEST_IN_TENTHS else "{:.3g}"


def _means(pattern: str, lines: ColumnLines) -> Iterator[str]:
    """Yield each group's mean and SD.

    Where the number of missing values is withheld, the figures were rounded, and further zeros would not hold.
    """
    parts = [lines[None, "mean"], lines[None, "sd"]]
    for group, is_rounded in enumerate(lines[None, "missing"].withheld):
        shown = pattern
        if is_rounded:
            shown = _without_idle_decimals(pattern, [part.values[group] or 0 for part in parts])
        yield _cell(f"{shown} ({shown})", parts, group)


def _without_idle_decimals(pattern: str, figures: list[float]) -> str:
    """Return a pattern such as `{:.2f}` without the decimals that are 0 in all these figures."""
    fixed_point = re.fullmatch(r"(.*\.)(\d+)f}", pattern)
    if fixed_point is None:
        return pattern
    decimals = int(fixed_point[2])
    while decimals and all(round(figure, decimals - 1) == figure for figure in figures):
        decimals -= 1
    return f"{fixed_point[1]}{decimals}f}}"


def _number_patterns(lines: ColumnLines) -> tuple[str, str]:
    """Return the formats of the mean, to three figures of the SD, and of the quartiles, without needless decimals.

    An SD of 12.34 with quartiles of 40, 52 and 61 gives `{:.1f}` and `{:.0f}`.
    """
    interquartile_ranges = [
        q3 - q1
        for q1, q3 in zip(lines[None, "q1"].values, lines[None, "q3"].values, strict=True)
        if q1 is not None and q3 is not None
    ]
    spread = next(filter(None, [*lines[None, "sd"].values, *interquartile_ranges]), _USUAL_SPREAD)
    if not _MIN_SPREAD < spread < _MAX_SPREAD:
        return "{:.4g}", "{:.4g}"
    decimals = max(0, 2 - math.floor(math.log10(spread)))
    quartiles = [value for name in _QUARTILES for value in lines[None, name].values if value is not None]
    quartile_decimals = _decimals_needed(quartiles, decimals)
    largest = max(abs(value or 0) for value in [spread, *quartiles, *lines[None, "mean"].values])
    comma = "," if largest >= _GROUPED_FROM else ""
    return f"{{:{comma}.{decimals}f}}", f"{{:{comma}.{quartile_decimals}f}}"


def _decimals_needed(values: list[float], decimals: int) -> int:
    """Return the fewest decimals that show all these values as so many `decimals` would."""
    needed = decimals
    while needed and all(round(value, needed - 1) == round(value, decimals) for value in values):
        needed -= 1
    return needed


def _cell(pattern: str, parts: list[Statistic], group: int) -> str:
    """Return one group's values of these statistics in the pattern. The first stands alone if another is unknown."""
    first = parts[0]
    ends = first.ranges[group] if first.ranges else None
    if ends is not None:
        return f"{ends.low:,} to {ends.high:,}"
    if first.withheld[group]:
        return WITHHELD
    values = [part.values[group] for part in parts]
    if values[0] is None:
        return ""
    if None in values:
        return pattern.partition(" ")[0].format(values[0])
    return pattern.format(*values)
