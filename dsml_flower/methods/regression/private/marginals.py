"""Where each column's values lie, from two noisy histograms. The second looks closely where the first found patients.

Stated bounds are often many times wider than the data. Scaled by them alone, a column would drown in the noise.
"""

import math
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.regression.private.messages import N_BINS, CountCells, counted_features, n_cells_of
from dsml_flower.protocol.private_sites import PrivateSites
from dsml_flower.tables.feature import Feature

_SHARE_OF_THE_COUNT = 0.004
_FIRST_SHARE = 0.025
_SECOND_SHARES = (0.02, 0.15)  # the least and the most
_SECOND_SHARE_BY_NOISE = 1.3  # times the first histogram's noise in a cell, as a share of the patients
_VISIBLE = 3.3  # standard deviations of the noise, which an empty cell passes once in 2,000 times
_VISIBLE_RUN = 3.9  # the same for the best of all runs of bins
_SPARSE = 0.75  # A number is sparse if this share of the patients are at one of its bounds.


class Marginal(NamedTuple):
    """A column's distribution: even within each cell. A category's cells are points, at its slots."""

    lows: np.ndarray
    highs: np.ndarray
    shares: np.ndarray
    seems_constant: bool = False  # All patients that can be seen are at one bound.

    @property
    def mean(self) -> float:
        return float(self.shares @ (self.lows + self.highs) / 2)

    @property
    def sd(self) -> float:
        between = ((self.lows + self.highs) / 2 - self.mean) ** 2
        within = (self.highs - self.lows) ** 2 / 12
        return math.sqrt(self.shares @ (between + within))

    def draw(self, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        """Return values in a random order, with each cell as often as its share says."""
        quantiles = (rng.permutation(n_rows) + 0.5) / n_rows
        cells = np.searchsorted(np.cumsum(self.shares), quantiles)
        return rng.uniform(self.lows[cells], self.highs[cells])


class Marginals(NamedTuple):
    noisy_patients: float
    n_patients: float  # the same, but no less than its noise, so that one can divide by it
    least_share: float  # of the patients, that a cell can show
    by_feature: dict[str, Marginal]  # of the predictors and any exposure
    outcome: Marginal


def find_marginals(sites: PrivateSites) -> Marginals:
    """Make two trips."""
    features = counted_features(sites.schema)
    has_counts = sites.schema.outcome.kind == "count"
    lows, highs = np.transpose([feature.bounds or (0.0, 1.0) for feature in features])
    edges = np.linspace(lows, highs, N_BINS + 1, axis=1)
    if has_counts:  # Most counts are small, and 0 needs a cell of its own. That is the one below the first edge.
        edges[-1] = np.geomspace(0.5, highs[-1] + 1, N_BINS + 1)
    first = _count(sites, 0, edges, _FIRST_SHARE)

    for position, feature in enumerate(features[:-1] if has_counts else features):
        if feature.bounds is not None:
            edges[position] = _closer_edges(first.cells[position], first.noise_sd, edges[position])
    count_sd = sites.noise_sd(_SHARE_OF_THE_COUNT)
    wanted_share = _SECOND_SHARE_BY_NOISE * first.noise_sd / max(first.patients, count_sd)
    second = _count(sites, 1, edges, float(np.clip(wanted_share, *_SECOND_SHARES)))

    noisy_patients = (first.patients + second.patients) / 2
    n_patients = max(noisy_patients, count_sd)
    weight_of_first = second.noise_sd**2 / (first.noise_sd**2 + second.noise_sd**2)
    pooled_sd = first.noise_sd * math.sqrt(weight_of_first)
    marginals = []
    for position, feature in enumerate(features):
        is_outcome = position == len(features) - 1
        cells = second.cells[position]
        pooled = weight_of_first * first.cells[position] + (1 - weight_of_first) * cells
        if feature.levels is not None:
            marginals.append(_of_a_category(pooled, pooled_sd))
        elif is_outcome and has_counts:
            marginals.append(_of_a_count(pooled, pooled_sd, edges[position], n_patients))
        else:
            marginals.append(_of_a_number(cells, second.noise_sd, edges[position], n_patients, feature))
    by_feature = {feature.name: marginal for feature, marginal in zip(features[:-1], marginals, strict=False)}
    return Marginals(noisy_patients, n_patients, pooled_sd / n_patients, by_feature, marginals[-1])


class _Counted(NamedTuple):
    patients: float
    cells: list[np.ndarray]  # by feature
    noise_sd: float  # of a cell


def _count(sites: PrivateSites, step: int, edges: np.ndarray, share: float) -> _Counted:
    features = counted_features(sites.schema)
    shares = {"patients": _SHARE_OF_THE_COUNT, "cells": share}
    total = sites.total(CountCells(shares=shares, step=step, edges=edges.copy()))
    scale = math.sqrt(len(features))
    ends = np.cumsum(list(map(n_cells_of, features)))
    return _Counted(float(total.patients[0]), np.split(scale * total.cells, ends[:-1]), scale * sites.noise_sd(share))


def _inner_bins(cells: np.ndarray) -> np.ndarray:
    """Return a number's bins. The values beyond the edges, among them the upper bound, join the outermost."""
    bins = cells[1:-1].copy()
    bins[0] += cells[0]
    bins[-1] += cells[-1]
    return bins


def _occupied(bins: np.ndarray, noise_sd: float, widening: float) -> tuple[float, float]:
    """Return the range, in bins, that holds most patients. Adjacent bins can show what none of them does alone.

    Of a bell, the run of bins that stands out most covers 1.4 SD on each side. It is widened by this factor.
    """
    sums = np.concatenate([[0], np.cumsum(bins)])
    starts, stops = np.triu_indices(len(sums), 1)
    evidence = (sums[stops] - sums[starts]) / np.sqrt(stops - starts)
    best = evidence.argmax()
    if evidence[best] < _VISIBLE_RUN * noise_sd:
        return 0, len(bins)
    margin = (widening - 1) * (stops[best] - starts[best]) / 2
    visible = np.flatnonzero(bins > _VISIBLE * noise_sd)
    low = min(starts[best] - margin, visible.min(initial=len(bins)))
    high = max(stops[best] + margin, visible.max(initial=0) + 1)
    return max(low, 0), min(high, len(bins))


def _closer_edges(cells: np.ndarray, noise_sd: float, edges: np.ndarray) -> np.ndarray:
    low, high = np.interp(_occupied(_inner_bins(cells), noise_sd, widening=2), np.arange(len(edges)), edges)
    return np.linspace(low, high, len(edges))


def _of_a_number(
    cells: np.ndarray, noise_sd: float, edges: np.ndarray, n_patients: float, feature: Feature
) -> Marginal:
    """Keep the bins that stand out from the noise, and spread the other patients over the occupied range."""
    low, high = feature.bounds or edges[[0, -1]]
    n_outside = cells[0] + (cells[-1] if edges[-1] < high else 0)
    if n_outside > n_patients / 3:  # The first histogram was misled by its noise.
        return Marginal(np.array([low]), np.array([high]), np.ones(1))
    bins = _inner_bins(cells)
    counts = np.where(bins > _VISIBLE * noise_sd, bins, 0)
    n_unseen = max(n_patients - counts.sum(), 0)
    n_at_a_bound = max(counts[0] if edges[0] == low else 0, counts[-1] if edges[-1] == high else 0)
    is_sparse = n_at_a_bound > _SPARSE * n_patients
    seems_constant = is_sparse and n_patients - n_at_a_bound < _VISIBLE * noise_sd
    if seems_constant:  # It is most likely rare, like a dose that few patients get.
        n_unseen = _VISIBLE * noise_sd
    elif is_sparse:
        low, high = edges[[0, -1]]
    else:
        # Spread evenly over 1.7 SD on each side, a whole bell keeps its SD. Its tails alone lie farther out.
        widening = 1.2 + min(counts.sum() / n_patients, 1)
        low, high = np.interp(_occupied(bins, noise_sd, widening), np.arange(len(edges)), edges)
    counts = np.append(counts, n_unseen)
    return Marginal(np.append(edges[:-1], low), np.append(edges[1:], high), counts / counts.sum(), bool(seems_constant))


def _of_a_category(cells: np.ndarray, noise_sd: float) -> Marginal:
    counts = np.maximum(cells, noise_sd / 2)
    slots = np.arange(len(cells), dtype=float)
    return Marginal(slots, slots, counts / counts.sum())


def _of_a_count(cells: np.ndarray, noise_sd: float, edges: np.ndarray, n_patients: float) -> Marginal:
    """Keep the cells that stand out from the noise. The other patients are put just above the highest of those."""
    lows = np.ceil(np.append(0, edges))
    highs = np.append(lows[1:] - 1, lows[-1])
    is_seen = cells > _VISIBLE * noise_sd
    start, stop = _occupied(cells, noise_sd, widening=1)
    if stop - start < len(cells):
        is_seen[int(start) : int(stop)] = True
    is_seen &= (cells > 0) & (lows <= highs)
    counts = np.append(cells[is_seen], max(n_patients - cells[is_seen].sum(), noise_sd))
    above = highs[is_seen].max(initial=0) + 1
    return Marginal(np.append(lows[is_seen], above), np.append(highs[is_seen], above), counts / counts.sum())
