"""The lines of a private Table 1. Each function takes a column's figures for all patients, and then for each group."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from dsml_flower.analyses.describe import differences
from dsml_flower.analyses.describe.private.categories import Category
from dsml_flower.analyses.describe.private.measurements import Measurement
from dsml_flower.analyses.describe.private.noisy import Estimate, Noisy
from dsml_flower.analyses.describe.report.contents import Statistic, StatisticName
from dsml_flower.tables.feature import Feature

MAX_NOISE_IN_AN_SMD = 0.05  # Noise only adds to a difference, and 0.1 is commonly read as an imbalance.
_PERCENT = 100


def lines_of_sizes(sizes: list[Noisy]) -> Iterator[Statistic]:
    yield _counts("", None, "patients", [float(size.values) for size in sizes])
    yield _line("", None, "noise_sd", [size.sd for size in sizes])


def lines_of_a_number(feature: Feature, groups: list[Measurement], compared: slice) -> Iterator[Statistic]:
    smd = _difference_of_means(groups[compared])
    yield _line(feature.name, None, "mean", [group.mean.value for group in groups], smd)
    yield from _interval(feature.name, None, [group.mean for group in groups], 1)
    for name in ("sd", "median", "q1", "q3"):
        yield _line(feature.name, None, name, [getattr(group, name) for group in groups])
    yield from _gaps_and_noise(feature.name, groups)


def lines_of_a_category(feature: Feature, groups: list[Category], compared: slice) -> Iterator[Statistic]:
    smd = _difference_of_shares(groups[compared], len(feature.levels or ()))
    for index, level in enumerate(feature.slots[: len(groups[0].counts)]):
        if index >= len(feature.levels or ()) and not groups[0].counts[index]:
            continue  # No other levels were seen.
        proportions = [group.proportions[index] for group in groups]
        yield _counts(feature.name, level, "count", [group.counts[index] for group in groups])._replace(smd=smd)
        yield _line(feature.name, level, "percent", [_PERCENT * estimate.value for estimate in proportions])
        yield from _interval(feature.name, level, proportions, _PERCENT)
        smd = None  # It stands on the first line only.
    yield from _gaps_and_noise(feature.name, groups)


def _interval(column: str, level: str | None, estimates: list[Estimate], scale: float) -> Iterator[Statistic]:
    yield _line(column, level, "ci_low", [scale * estimate.low for estimate in estimates])
    yield _line(column, level, "ci_high", [scale * estimate.high for estimate in estimates])


def _gaps_and_noise(column: str, groups: list[Category] | list[Measurement]) -> Iterator[Statistic]:
    yield _counts(column, None, "missing", [group.gaps for group in groups])
    yield _line(column, None, "noise_sd", [group.count_sd for group in groups])


def _difference_of_means(groups: list[Measurement]) -> float | None:
    """Return the standardised difference, unless the noise could pass for one."""
    if len(groups) < 2:
        return None
    noise_sd = math.sqrt(2 * np.mean([group.mean.noise_sd**2 for group in groups]))
    pooled_sd = math.sqrt(np.mean([group.sd**2 for group in groups]))
    if math.isnan(pooled_sd) or noise_sd > MAX_NOISE_IN_AN_SMD * pooled_sd:
        return None
    return differences.averaged(differences.of_numbers, [np.array([group.mean.value, group.sd]) for group in groups])


def _difference_of_shares(groups: list[Category], n_levels: int) -> float | None:
    """Return the standardised difference in the stated levels, unless the noise could pass for one."""
    if len(groups) < 2:
        return None
    shares = np.array([[estimate.value for estimate in group.proportions[:n_levels]] for group in groups])
    noise = np.array([[estimate.noise_sd for estimate in group.proportions[:n_levels]] for group in groups])
    with np.errstate(all="ignore"):
        shares /= shares.sum(axis=1, keepdims=True)
        # The squared difference is about the sum over the levels of (p - q)^2 / their mean.
        from_noise_alone = np.sqrt(np.sum(2 * np.mean(noise**2, axis=0) / shares.mean(axis=0)))
    if np.isnan(from_noise_alone) or from_noise_alone > MAX_NOISE_IN_AN_SMD:
        return None
    return differences.averaged(differences.of_shares, list(shares))


def _counts(column: str, level: str | None, name: StatisticName, counts: Iterable[float]) -> Statistic:
    values: list[int | float | None] = [max(round(float(count)), 0) for count in counts]
    return Statistic(column, level, name, values, [False] * len(values), None)


def _line(
    column: str, level: str | None, name: StatisticName, figures: Iterable[float], smd: float | None = None
) -> Statistic:
    values: list[int | float | None] = [None if math.isnan(figure) else float(figure) for figure in figures]
    return Statistic(column, level, name, values, [False] * len(values), smd)
