"""A category's counts and proportions in each group, from its noisy cells."""

import math
from typing import NamedTuple

import numpy as np

from dsml_flower.analyses.describe.private.noisy import Estimate, Noisy, fieller, has_enough_patients, stands_out
from dsml_flower.tables.feature import Feature


class Category(NamedTuple):
    counts: np.ndarray  # of each level
    proportions: list[Estimate]  # of the patients with a value
    gaps: float
    count_sd: float  # of the noise in a count


def size_from(cells: Noisy) -> Noisy:
    """Return what a category's cells, which are groups by slots, say of the groups' sizes."""
    return Noisy(cells.values.sum(axis=1), cells.values.shape[1] * cells.variance)


def category_by_group(feature: Feature, cells: list[Noisy], sizes: list[Noisy]) -> list[Category]:
    """Return a category's figures in each group, of which the first is all patients."""
    groups = [_unbiased(*group, feature.missing_level) for group in zip(cells, sizes, strict=True)]
    overall = groups[0]
    is_filled = np.array([stands_out(count, overall.count_sd) for count in [*overall.counts, overall.gaps]])
    is_filled[: len(feature.levels or ())] = True
    return [_adding_up(group, is_filled) for group in groups]


def _adding_up(group: Category, is_filled: np.ndarray) -> Category:
    """Return the nearest counts that a table could have, with no gaps or other levels unless those stood out.

    The intervals stay those of the unbiased counts, since a few such patients may yet be there.
    """
    cells = np.append(group.counts, group.gaps)
    counts = np.zeros(len(cells))
    counts[is_filled] = _nearest_counts(cells[is_filled], max(cells.sum(), 0))
    levels = counts[:-1]
    proportions = []
    for count, estimate in zip(levels, group.proportions, strict=True):
        if not math.isnan(estimate.value) and levels.any():
            value = float(count / levels.sum())
            estimate = estimate._replace(value=value, low=min(estimate.low, value), high=max(estimate.high, value))
        proportions.append(estimate)
    return group._replace(counts=levels, proportions=proportions, gaps=float(counts[-1]))


def _nearest_counts(counts: np.ndarray, total: float) -> np.ndarray:
    """Return the counts of 0 or more, with this total, that are nearest by least squares."""
    excess_each = (np.cumsum(np.sort(counts)[::-1]) - total) / np.arange(1, len(counts) + 1)
    return np.maximum(counts - excess_each.max(), 0)


def _unbiased(cells: Noisy, size: Noisy, has_gap_cell: bool) -> Category:
    """Make the cells add up to the group's size, by least squares, and find each level's proportion.

    The size is known better than their sum, of which the cells' differences are independent.
    """
    n_slots = len(cells.values)
    counts = cells.values + (size.values - cells.values.sum()) / n_slots
    shared = size.variance / n_slots**2 - cells.variance / n_slots  # the covariance of any two counts
    n_levels = n_slots - int(has_gap_cell)
    with_patients = cells.variance + n_levels * shared
    noise = np.array([[cells.variance + shared, with_patients], [with_patients, n_levels * with_patients]])
    patients = float(counts[:n_levels].sum())
    return Category(
        counts=counts[:n_levels],
        proportions=[proportion(float(count), patients, noise) for count in counts[:n_levels]],
        gaps=float(counts[n_levels:].sum()),
        count_sd=math.sqrt(noise[0, 0]),
    )


def proportion(count: float, patients: float, noise: np.ndarray) -> Estimate:
    """Return a proportion, with Wilson's interval widened by the noise, whose covariance is that of the two totals.

    A patient with several rows adds the mean of theirs, which varies no more than one row does.
    """
    if not has_enough_patients(patients, noise[1, 1]):
        return Estimate(math.nan, 0.0, 1.0)
    count = min(max(count, 0.0), patients)
    # This adds the sampling variance, patients * p * (1 - p), to that of count - p * patients.
    sampling = -patients * np.array([[0, 0.5], [0.5, 1]])
    low, high = fieller(count, patients, noise + sampling)
    value = count / patients
    contrast = np.array([1, -value])
    noise_sd = math.sqrt(max(contrast @ noise @ contrast, 0)) / patients
    return Estimate(value, min(max(low, 0.0), value), max(min(high, 1.0), value), noise_sd)
