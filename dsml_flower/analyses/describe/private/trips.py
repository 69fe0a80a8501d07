"""The three trips of a private description, and how they share its budget. Without numbers there is only the first."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.analyses.describe.private import windows
from dsml_flower.analyses.describe.private.categories import size_from
from dsml_flower.analyses.describe.private.measurements import Totals
from dsml_flower.analyses.describe.private.messages import (
    CountBins,
    CountLevels,
    SumMoments,
    categories_of,
    column_weight,
    measurements_of,
    n_cells,
    n_groups,
)
from dsml_flower.analyses.describe.private.noisy import Noisy, combined
from dsml_flower.analyses.describe.private.windows import Bulk
from dsml_flower.protocol.private_sites import PrivateSites
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.private.settings import Bounds

# Parts of the budget. The sizes enter every mean, so they get a part for each number too.
_FOR_THE_SIZES = 0.3
_FOR_A_CATEGORY = 1.0
_FOR_A_NUMBER = {"sizes": 0.15, "survey": 0.35, "bins": 0.65, "moments": 1.25}
_SHARE_OF_THE_TAILS = 0.12  # of the whole, however many numbers there are

_FEWEST_BINS = 6
_MOST_BINS = 200


class Collected(NamedTuple):
    """The noisy totals, each with the groups on its first axis."""

    sizes: Noisy
    categories: dict[Feature, Noisy]
    numbers: dict[Feature, Totals]


def collect(sites: PrivateSites) -> Collected:
    categories = categories_of(sites.schema)
    numbers = measurements_of(sites.schema)
    bounds = [Bounds(*sites.bounds[feature.name]) for feature in numbers]
    shares = _shares(len(categories), len(numbers))

    edges = list(map(windows.survey_edges, bounds))
    cuts = [column[1:-1].tolist() for column in edges]
    first_shares = {name: shares[name] for name in ("sizes", "levels", "survey") if shares[name]}
    counts = sites.total(CountLevels(shares=first_shares, cuts=cuts))
    widths = [feature.width for feature in categories]
    levels = _by_column(sites, counts.levels, shares["levels"], widths, n_groups(sites.schema))
    sizes = combined([Noisy(counts.sizes, sites.noise_sd(shares["sizes"]) ** 2), *map(size_from, levels)])
    by_category = dict(zip(categories, levels, strict=True))
    if not numbers:
        return Collected(sizes, by_category, {})

    bulks = []
    surveys = _by_column(sites, counts.survey, shares["survey"], list(map(n_cells, cuts)), 1)
    for column_edges, survey in zip(edges, surveys, strict=True):
        cells = survey.of_groups([0])
        with_a_value = sizes.values.sum() - cells.values[-1]
        bulks.append(windows.bulk_of(column_edges, cells.at(slice(None, -1)), with_a_value))
    totals = _totals_of_numbers(sites, shares["bins"], bounds, bulks, sizes)
    return Collected(sizes, by_category, dict(zip(numbers, totals, strict=True)))


def _shares(n_categories: int, n_numbers: int) -> dict[str, float]:
    """Return each field's share of the budget, but for that of the tails."""
    parts = {name: n_numbers * part for name, part in _FOR_A_NUMBER.items()}
    parts["sizes"] += _FOR_THE_SIZES
    parts["levels"] = n_categories * _FOR_A_CATEGORY
    available = 1 - _SHARE_OF_THE_TAILS if n_numbers else 1.0
    return {name: available * part / sum(parts.values()) for name, part in parts.items()}


def _totals_of_numbers(
    sites: PrivateSites, share_of_bins: float, bounds: list[Bounds], bulks: list[Bulk], sizes: Noisy
) -> list[Totals]:
    """Count each number's bins and tails, and then sum it in its window with all the budget that is left."""
    weight = column_weight(len(bounds))
    n_bins = _n_bins(sizes, sites.noise_sd(share_of_bins) / weight)
    cuts = [bulk.cuts(n_bins) for bulk in bulks]
    shares = {"bins": share_of_bins}
    if any(map(Bulk.may_narrow, bulks, bounds)):
        shares["tails"] = _SHARE_OF_THE_TAILS
    sent_cuts = list(map(_closed_at_the_bound, cuts, bounds))
    tail_cuts = [_closed_at_the_bound(bulk.tail_cuts(), stated) for bulk, stated in zip(bulks, bounds, strict=True)]
    counts = sites.total(CountBins(shares=shares, cuts=sent_cuts, tail_cuts=tail_cuts))
    bins = _by_column(sites, counts.bins, share_of_bins, list(map(n_cells, sent_cuts)), n_groups(sites.schema))

    chosen = list(bounds)
    if "tails" in shares:
        for index, tail_counts in enumerate(counts.tails.reshape(len(bounds), -1)):
            tails = Noisy(tail_counts, sites.noise_sd(shares["tails"]) ** 2)
            of_all_groups = bins[index].values.sum(axis=0)[:-1]
            chosen[index] = windows.window_of(bounds[index], bulks[index], cuts[index], of_all_groups, tails)

    share = 1 - sites.share_spent
    request = SumMoments(shares={"moments": share}, windows=[(low, high) for low, high in chosen])
    sums = sites.total(request).moments / weight
    moments = [Noisy(column, (sites.noise_sd(share) / weight) ** 2) for column in sums.swapaxes(0, 1)]
    return list(map(Totals, bounds, chosen, cuts, bins, moments))


def _n_bins(sizes: Noisy, noise_sd: float) -> int:
    """More bins follow the distribution more closely, and add more noise to each rank."""
    largest_group = max(float(sizes.values.max()), 0)
    return min(max(round(math.sqrt(largest_group / noise_sd)), _FEWEST_BINS), _MOST_BINS)


def _closed_at_the_bound(cuts: np.ndarray, bounds: Bounds) -> list[float]:
    """Return the cuts as they are sent. A value on a cut counts above it, and none is above the upper bound."""
    return np.where(cuts >= bounds.high, np.nextafter(bounds.high, math.inf), cuts).tolist()


def _by_column(
    sites: PrivateSites, total: np.ndarray, share: float, widths: Sequence[int], n_parts: int
) -> list[Noisy]:
    """Cut a field into each column's counts, which are groups by cells, and take the columns' weight off."""
    if not widths:
        return []
    weight = column_weight(len(widths))
    columns = np.split(total / weight, n_parts * np.cumsum(widths)[:-1])
    return [Noisy(column.reshape(n_parts, -1), (sites.noise_sd(share) / weight) ** 2) for column in columns]
