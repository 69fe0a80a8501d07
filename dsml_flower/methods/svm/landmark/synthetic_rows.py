"""Synthetic rows, scattered about the cluster means, on which the server finds the landmark SVM's start.

Means alone are a poor picture of the rows: in many columns, averaging removes most of the variance. The scatter is
inferred from what the server already has, so the sites send nothing for it.

A "stray" stands for real rows that are in no cluster, such as those of a class too small at its site to give a mean.
"""

from typing import NamedTuple

import numpy as np

from dsml_flower.trainers.clusters import Clusters

_NEIGHBOURS = 8
_ALONG_NEIGHBOURS = 0.8  # of the scatter's size; the rest is independent in each column
_NEAR = 0.4  # how far from its mean a further basis point lies, relative to a row
_MIN_SCATTER = 0.01  # of the variance within clusters


class SyntheticRows(NamedTuple):
    basis: np.ndarray  # the means, and further points near them
    basis_labels: np.ndarray
    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray  # the real rows that each stands for

    def thinned(self, max_per_class: int) -> "SyntheticRows":
        """Return at most so many basis points of each class, and twice as many rows, which keep its total weight."""
        in_basis = _evenly_spaced(self.basis_labels, max_per_class)
        # The second half of the rows mirrors the first, and a row is kept with its mirror image.
        first_half = self.labels[: len(self.labels) // 2]
        is_kept = np.tile(_evenly_spaced(first_half, max_per_class), 2)
        labels = self.labels[is_kept]
        class_weight = np.bincount(self.labels, self.weights)
        kept_weight = np.bincount(labels, self.weights[is_kept])
        weights = self.weights[is_kept] * (class_weight[labels] / kept_weight[labels])
        return SyntheticRows(self.basis[in_basis], self.basis_labels[in_basis], self.rows[is_kept], labels, weights)


def _evenly_spaced(labels: np.ndarray, max_per_class: int) -> np.ndarray:
    """Return a mask of at most so many points of each class. They are spaced out, since the means come site by site."""
    is_kept = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        is_kept[members[np.arange(max_per_class) * len(members) // max_per_class]] = True
    return is_kept


def synthetic_rows(
    clusters: Clusters,
    class_rows: np.ndarray,
    level_shares: np.ndarray,
    moments: tuple[np.ndarray, np.ndarray],
    size: int,
    seed: int,
) -> SyntheticRows:
    """Draw a basis of about `size` points, and twice as many rows.

    class_rows: the number of rows of each class. Those that no mean covers may lie anywhere, and are drawn as strays.
    level_shares: 1 / levels for a one-hot column, and 0 for a number.
    moments: the mean and the variance of each number.
    """
    random = np.random.default_rng(seed)
    means, labels, counts = clusters
    n_means = len(means)
    grand_mean, variance = _column_moments(clusters, level_shares, *moments)
    scatter = _Scatter(clusters, grand_mean, variance)

    # Each point is centred on a cluster's mean or, if it is a stray, on the grand mean.
    uncovered = np.maximum(0, class_rows - np.bincount(labels, counts, len(class_rows)))
    n_rows = counts.sum() + uncovered.sum()
    strays_by_class = np.ceil(size * uncovered / n_rows).astype(int)
    stray_labels = np.repeat(np.arange(len(class_rows)), strays_by_class)
    n_strays = len(stray_labels)
    n_clustered = max(size - n_strays, n_means) if n_means else 0
    cluster_indices = np.resize(random.permutation(n_means), n_clustered)
    centres = np.vstack([means[cluster_indices], np.tile(grand_mean, (n_strays, 1))])

    def draw_offsets(indices: np.ndarray, reach: float) -> np.ndarray:
        """Draw an offset for each of these clusters, and then for each stray."""
        stray_offsets = np.sqrt(variance) * random.normal(size=(n_strays, len(grand_mean)))
        return np.vstack([reach * scatter.draw(indices, random), stray_offsets])

    further_points = centres[n_means:] + draw_offsets(cluster_indices[n_means:], _NEAR)
    offsets = draw_offsets(cluster_indices, 1)
    cluster_weights = counts[cluster_indices] / np.bincount(cluster_indices)[cluster_indices]
    stray_weights = uncovered[stray_labels] / strays_by_class[stray_labels]
    weights = np.append(cluster_weights, stray_weights)
    return SyntheticRows(
        basis=np.vstack([means, further_points]),
        basis_labels=np.concatenate([labels, labels[cluster_indices[n_means:]], stray_labels]),
        rows=np.vstack([centres + offsets, centres - offsets]),  # Opposite pairs keep each cluster's mean.
        labels=np.tile(np.append(labels[cluster_indices], stray_labels), 2),
        weights=np.tile(weights / 2, 2),
    )


def _column_moments(
    clusters: Clusters, level_shares: np.ndarray, mean: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and variance. Those of a one-hot column are estimated from the clusters."""
    means, _, counts = clusters
    # One imaginary row, spread evenly over the levels, keeps each level's share above 0.
    grand_mean = np.where(level_shares > 0, (counts @ means + level_shares) / (counts.sum() + 1), mean)
    return grand_mean, np.where(level_shares > 0, grand_mean * (1 - grand_mean), variance)


class _Scatter:
    """A cluster spreads as its neighbours of the same class lie, by as much variance as the means leave over."""

    def __init__(self, clusters: Clusters, grand_mean: np.ndarray, variance: np.ndarray) -> None:
        self._means, labels, counts = clusters
        self._neighbours = np.empty((len(labels), _NEIGHBOURS), int)
        for label in np.unique(labels):
            members = np.flatnonzero(labels == label)
            self._neighbours[members] = members[_nearest(self._means[members])]
        # For each mean and column, this is the mean squared distance to the neighbours.
        squares = np.zeros(self._means.shape)
        for neighbour in self._neighbours.T:
            squares += np.square(self._means[neighbour] - self._means)
        squares /= _NEIGHBOURS

        shares = counts / max(counts.sum(), 1)
        within_variance = np.maximum(0, variance - shares @ np.square(self._means - grand_mean))
        # The floor gives some scatter to a class with one mean, and to a column where neighbours agree.
        floor = _MIN_SCATTER * within_variance + 1e-30
        # The stretch scales each column's offsets to the variance that lies within the clusters.
        self._stretch = np.sqrt(within_variance / (shares @ squares + floor))
        self._sizes = np.sqrt(squares + floor)

    def draw(self, cluster_indices: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Draw an offset from the mean of each of these clusters."""
        centres = self._means[cluster_indices]
        along = np.zeros(centres.shape)
        for neighbour in self._neighbours[cluster_indices].T:
            along += random.normal(size=(len(centres), 1)) * (self._means[neighbour] - centres)
        across = self._sizes[cluster_indices] * random.normal(size=centres.shape)
        mixed = _ALONG_NEIGHBOURS / np.sqrt(_NEIGHBOURS) * along + np.sqrt(1 - _ALONG_NEIGHBOURS**2) * across
        return self._stretch * mixed


def _nearest(points: np.ndarray) -> np.ndarray:
    """Return each point's nearest others, repeated if there are too few. A lone point is its own neighbour."""
    # A point's own squared length is left out of its distances, since it does not change their order.
    distances = np.square(points).sum(axis=1) - 2 * points @ points.T
    np.fill_diagonal(distances, np.inf)
    count = min(_NEIGHBOURS, max(1, len(points) - 1))
    nearest = np.sort(np.argpartition(distances, count - 1, axis=1)[:, :count], axis=1)
    return nearest[:, np.arange(_NEIGHBOURS) % count]
