"""The lines of Table 1. Percentages and standardised differences are worked out from what is shown, and no more.

A *group* is a value of the column ⟦by⟧, and so a column of the printed table. A *gap* is a missing value. A column's
counts are `Ranges` of lines by groups, with a line for each level and a last one, `GAP`, for the gaps. The two ends of
a range are equal unless a rule hides the count.
"""

from collections.abc import Iterator

import numpy as np

from dsml_flower.analyses.describe import differences
from dsml_flower.analyses.describe.counts import Counts
from dsml_flower.analyses.describe.layout import GAP, LEVELS, is_indicator, is_printed, lines_of
from dsml_flower.analyses.describe.measurements import Figures, Numbers
from dsml_flower.analyses.describe.report.contents import CountRange, Statistic, StatisticName
from dsml_flower.disclosure.covering import Ranges
from dsml_flower.disclosure.table_cells import NO_SMALL_CELLS
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.names import column_key

_WHOLE_NUMBERS = ("rows", "patients", "count", "missing", "followed", "events")
_LOOSEST_SHARE = 0.1  # of a count; if its range is wider, the middle of it is no guide


def statistics(counts: Counts, numbers: Numbers) -> Iterator[Statistic]:
    """Yield the table's lines: the groups' sizes, and then each column's."""
    yield from lines_of_sizes(counts)
    for feature in columns_in_order(counts):
        if feature in numbers.figures:
            yield from lines_of_a_number(counts, feature, numbers.figures[feature])
        else:
            yield from _lines_of_a_category(counts, feature)
        yield count_line(counts, feature.name, None, "missing", counts.tables[feature].at(GAP))


def lines_of_sizes(counts: Counts) -> Iterator[Statistic]:
    """Yield the line of each group's rows and, if a patient can have several, that of its patients."""
    yield count_line(counts, "", None, "rows", counts.sizes)
    if counts.schema.options.group is not None or counts.has_repeats:
        yield statistic_line(counts, "", None, "patients", Figures(counts.patients, counts.patients_hidden))


def columns_in_order(counts: Counts) -> list[Feature]:
    """Return the described columns in the order in which the user named them, or else in that of the files."""
    schema = counts.schema
    names = [*schema.options.variables(), *schema.design.order, *(feature.name for feature in counts.tables)]
    keys = [column_key(name) for name in names]
    printed = [feature for feature in counts.tables if is_printed(feature, schema)]
    return sorted(printed, key=lambda feature: keys.index(column_key(feature.name)))


def lines_of_a_number(counts: Counts, feature: Feature, figures: dict[StatisticName, Figures]) -> Iterator[Statistic]:
    """Yield a line for the mean, the SD and each quartile. The mean's has the standardised difference."""
    means_and_sds = np.column_stack([visible_values(figures["mean"]), visible_values(figures["sd"])])
    smd = differences.averaged(differences.of_numbers, list(means_and_sds[counts.compared]))
    for name, values in figures.items():
        yield statistic_line(counts, feature.name, None, name, values, smd if name == "mean" else None)


def _lines_of_a_category(counts: Counts, feature: Feature) -> Iterator[Statistic]:
    """Yield a line of counts and a line of percentages for each level."""
    table = counts.tables[feature]
    # This differs from `table` only in hidden counts: a range that reaches down among the small ones begins at 0.
    shown = NO_SMALL_CELLS.printable(table, counts.policy)
    # So a few gaps are not taken off, or the percentage would tell how many they are.
    with_a_value = counts.sizes.low - shown.low[GAP]
    max_range_of_gaps = np.maximum(_LOOSEST_SHARE * with_a_value, counts.policy.min_group_rows)
    # A group has no percentages if their denominator is too uncertain.
    is_vague = counts.sizes.hidden | (table.high[GAP] - table.low[GAP] > max_range_of_gaps)
    with np.errstate(all="ignore"):
        percentages = 100 * shown.low[LEVELS] / with_a_value

    smd = _difference_of_shares(counts, shown.at(LEVELS))
    for index, level in enumerate(lines_of(feature, counts.schema)[LEVELS]):
        if not has_a_line(counts, feature, index, level):
            continue
        yield count_line(counts, feature.name, level, "count", table.at(index), smd)
        figures = Figures(percentages[index], table.hidden[index] | is_vague)
        yield statistic_line(counts, feature.name, level, "percent", figures)
        smd = None  # It stands on the first line only.


def has_a_line(counts: Counts, feature: Feature, index: int, level: str) -> bool:
    """Return whether a level is listed: an indicator's 1, and any other level that is declared or may have rows."""
    if is_indicator(feature, counts.schema):
        return level != "0"
    return bool(counts.tables[feature].high[index].any() or counts.schema.options.levels_of(feature.name))


def _difference_of_shares(counts: Counts, levels: Ranges) -> float | None:
    """Return a category's standardised difference. A count given as a narrow range is taken at its middle."""
    is_narrow = levels.high - levels.low <= _LOOSEST_SHARE * levels.low
    known = np.where(is_narrow, (levels.low + levels.high) / 2, np.nan)
    with np.errstate(all="ignore"):
        shares = known / known.sum(axis=0)
    return differences.averaged(differences.of_shares, list(shares.T[counts.compared]))


def visible_values(figures: Figures) -> np.ndarray:
    return np.where(figures.hidden, np.nan, figures.values)


def count_line(
    counts: Counts, column: str, level: str | None, name: StatisticName, ranges: Ranges, smd: float | None = None
) -> Statistic:
    """Return a line of counts, with the range of each hidden count that may have one."""
    statistic = statistic_line(counts, column, level, name, Figures(ranges.low, ranges.hidden), smd)
    shown = NO_SMALL_CELLS.printable(ranges, counts.policy).at(counts.shown)
    has_range = shown.hidden & (shown.low > 0) & (shown.low < shown.high)
    if not has_range.any():
        return statistic
    ends = zip(shown.low, shown.high, has_range, strict=True)
    return statistic._replace(ranges=[CountRange(int(low), int(high)) if given else None for low, high, given in ends])


def statistic_line(
    counts: Counts, column: str, level: str | None, name: StatisticName, figures: Figures, smd: float | None = None
) -> Statistic:
    """Return one line of the table, with a value for each group that is shown."""
    as_number = int if name in _WHOLE_NUMBERS else float
    values = [None if np.isnan(value) else as_number(value) for value in visible_values(figures)[counts.shown]]
    return Statistic(column, level, name, values, figures.hidden[counts.shown].tolist(), smd)
