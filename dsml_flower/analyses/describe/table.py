"""The lines of Table 1. Percentages and standardised differences are worked out from what is shown, and no more."""

from collections.abc import Iterator

import numpy as np

from dsml_flower.analyses.describe import differences
from dsml_flower.analyses.describe.counts import Counts
from dsml_flower.analyses.describe.layout import is_indicator, lines_of
from dsml_flower.analyses.describe.measurements import Figures, Numbers
from dsml_flower.disclosure.covering import Ranges
from dsml_flower.disclosure.table_cells import NO_SMALL_CELLS
from dsml_flower.report.contents import CountRange, Statistic, StatisticName
from dsml_flower.tables.design import Feature
from dsml_flower.tables.names import column_key

_WHOLE = ("rows", "patients", "count", "missing", "followed", "events")
_LOOSEST_SHARE = 0.1  # of a count; if its range is wider, the middle of it is no guide


def statistics(counts: Counts, numbers: Numbers) -> Iterator[Statistic]:
    schema = counts.schema
    yield _count_line(counts, "", None, "rows", counts.sizes)
    if schema.options.group is not None or counts.has_repeats:
        yield line(counts, "", None, "patients", Figures(counts.patients, counts.patients_hidden))

    order = [column_key(name) for name in (*schema.options.variables(), *schema.design.order, *_names(counts))]
    for feature in sorted(counts.tables, key=lambda feature: order.index(column_key(feature.name))):
        if feature in numbers.figures:
            yield from _of_a_number(counts, feature, numbers.figures[feature])
        else:
            yield from _of_a_category(counts, feature)
        yield _count_line(counts, feature.name, None, "missing", counts.tables[feature].at(-1))


def _names(counts: Counts) -> list[str]:
    return [feature.name for feature in counts.tables]


def _of_a_number(counts: Counts, feature: Feature, figures: dict[StatisticName, Figures]) -> Iterator[Statistic]:
    means_and_sds = np.column_stack([_shown(figures["mean"]), _shown(figures["sd"])])
    smd = differences.averaged(differences.of_numbers, list(means_and_sds[counts.compared]))
    for name, values in figures.items():
        yield line(counts, feature.name, None, name, values, smd if name == "mean" else None)


def _of_a_category(counts: Counts, feature: Feature) -> Iterator[Statistic]:
    table = counts.tables[feature]
    shown = NO_SMALL_CELLS.printable(table, counts.policy)
    # A few gaps are not taken off, or the percentage would tell how many they are.
    with_a_value = counts.sizes.low - shown.low[-1]
    is_vague = counts.sizes.hidden | (table.high[-1] - table.low[-1] > _widest(with_a_value, counts))
    with np.errstate(all="ignore"):
        percentages = 100 * table.low[:-1] / with_a_value

    smd = _difference_of_shares(counts, shown.at(np.s_[:-1]))
    for at, level in enumerate(lines_of(feature, counts.schema)[:-1]):
        if is_indicator(feature, counts.schema):
            if level == "0":
                continue
        elif not table.high[at].any() and not counts.schema.options.levels_of(feature.name):
            continue
        yield _count_line(counts, feature.name, level, "count", table.at(at), smd)
        yield line(counts, feature.name, level, "percent", Figures(percentages[at], table.hidden[at] | is_vague))
        smd = None  # it stands on the first line


def _widest(rows: np.ndarray, counts: Counts) -> np.ndarray:
    return np.maximum(_LOOSEST_SHARE * rows, counts.policy.min_group_rows)


def _difference_of_shares(counts: Counts, levels: Ranges) -> float | None:
    """A count that is given as a narrow range is taken at its middle."""
    known = np.where(levels.high - levels.low <= _LOOSEST_SHARE * levels.low, (levels.low + levels.high) / 2, np.nan)
    with np.errstate(all="ignore"):
        shares = known / known.sum(axis=0)
    return differences.averaged(differences.of_shares, list(shares.T[counts.compared]))


def _shown(figures: Figures) -> np.ndarray:
    return np.where(figures.hidden, np.nan, figures.values)


def _count_line(
    counts: Counts, column: str, level: str | None, name: StatisticName, ranges: Ranges, smd: float | None = None
) -> Statistic:
    statistic = line(counts, column, level, name, Figures(ranges.low, ranges.hidden), smd)
    shown = NO_SMALL_CELLS.printable(ranges, counts.policy).at(counts.shown)
    has_range = shown.hidden & (shown.low > 0) & (shown.low < shown.high)
    if not has_range.any():
        return statistic
    ends = zip(shown.low, shown.high, has_range, strict=True)
    return statistic._replace(ranges=[CountRange(int(low), int(high)) if given else None for low, high, given in ends])


def line(
    counts: Counts, column: str, level: str | None, name: StatisticName, figures: Figures, smd: float | None = None
) -> Statistic:
    as_number = int if name in _WHOLE else float
    values = [None if np.isnan(value) else as_number(value) for value in _shown(figures)[counts.shown]]
    return Statistic(column, level, name, values, figures.hidden[counts.shown].tolist(), smd)
