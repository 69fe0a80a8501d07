"""Synthetic rows, scattered about the cluster means, on which the server finds the landmark SVM's start.

Means alone are a poor picture of the rows: in many columns, averaging removes most of the variance. The scatter is
inferred from what the server already has, so the sites send nothing for it.
"""

from typing import NamedTuple

import numpy as np

from dsml_flower.trainers.clusters import Clusters

_NEIGHBOURS = 8
_ALONG_NEIGHBOURS = 0.8  # of the scatter's size; the rest is independent in each column
_NEAR = 0.4  # how far from its mean a further basis point lies, relative to a row


class SyntheticRows(NamedTuple):
    basis: np.ndarray  # the means, and further points near them
    basis_labels: np.ndarray
    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray  # the real rows that each stands for

    def thinned(self, most: int) -> "SyntheticRows":
        """With at most so many basis points in a class, and twice as many rows."""
        basis, rows = _spaced(self.basis_labels, most), np.tile(_spaced(self.labels[: len(self.labels) // 2], most), 2)
        whole, labels = np.bincount(self.labels, self.weights), self.labels[rows]
        weights = self.weights[rows] * (whole[labels] / np.bincount(labels, self.weights[rows])[labels])
        return SyntheticRows(self.basis[basis], self.basis_labels[basis], self.rows[rows], labels, weights)


def _spaced(labels: np.ndarray, most: int) -> np.ndarray:
    """Evenly, since the means come site by site."""
    kept = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        own = np.flatnonzero(labels == label)
        kept[own[np.arange(most) * len(own) // most]] = True
    return kept


def synthetic_rows(
    clusters: Clusters,
    class_rows: np.ndarray,
    level_shares: np.ndarray,
    moments: tuple[np.ndarray, np.ndarray],
    size: int,
    seed: int,
) -> SyntheticRows:
    """A basis of about `size` points, and twice as many rows.

    class_rows: the rows of each class. Those that no mean covers may lie anywhere.
    level_shares: 1 / levels for a one-hot column, and 0 for a number.
    moments: the mean and the variance of each number.
    """
    random, (means, labels, counts) = np.random.default_rng(seed), clusters
    middle, variance = _moments(clusters, level_shares, *moments)
    uncovered = np.maximum(0, class_rows - np.bincount(labels, counts, len(class_rows)))
    total = counts.sum() + uncovered.sum()
    strays = np.repeat(np.arange(len(class_rows)), np.ceil(size * uncovered / total).astype(int))
    pairs = max(size - len(strays), len(means)) if len(means) else 0
    owners = np.resize(random.permutation(len(means)), pairs)

    def offsets(chosen: np.ndarray, reach: float) -> np.ndarray:
        anywhere = np.sqrt(variance) * random.normal(size=(len(strays), len(middle)))
        return np.vstack([reach * scatter.draw(chosen, random), anywhere])

    scatter = _Scatter(clusters, middle, variance)
    centres = np.vstack([means[owners], np.tile(middle, (len(strays), 1))])
    further = centres[len(means) :] + offsets(owners[len(means) :], _NEAR)
    shifts = offsets(owners, 1)
    weights = np.append(counts[owners] / np.bincount(owners)[owners], uncovered[strays] / np.bincount(strays)[strays])
    return SyntheticRows(
        basis=np.vstack([means, further]),
        basis_labels=np.concatenate([labels, labels[owners[len(means) :]], strays]),
        rows=np.vstack([centres + shifts, centres - shifts]),  # opposite pairs keep each cluster's mean
        labels=np.tile(np.append(labels[owners], strays), 2),
        weights=np.tile(weights / 2, 2),
    )


def _moments(
    clusters: Clusters, level_shares: np.ndarray, mean: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and variance over the rows."""
    means, _, counts = clusters
    middle = np.where(level_shares > 0, (counts @ means + level_shares) / (counts.sum() + 1), mean)
    return middle, np.where(level_shares > 0, middle * (1 - middle), variance)


class _Scatter:
    """A cluster spreads as its neighbours of the same class lie, by as much variance as the means leave over."""

    def __init__(self, clusters: Clusters, middle: np.ndarray, variance: np.ndarray) -> None:
        self._means, labels, counts = clusters
        self._neighbours = np.empty((len(labels), _NEIGHBOURS), int)
        for label in np.unique(labels):
            members = np.flatnonzero(labels == label)
            self._neighbours[members] = members[_nearest(self._means[members])]
        squares = sum(np.square(self._means[near] - self._means) for near in self._neighbours.T) / _NEIGHBOURS
        shares = counts / max(counts.sum(), 1)
        left_over = np.maximum(0, variance - shares @ np.square(self._means - middle))
        floor = 0.01 * left_over + 1e-30  # for a class with one mean, and a column where neighbours agree
        self._stretch = np.sqrt(left_over / (shares @ squares + floor))
        self._sizes = np.sqrt(squares + floor)

    def draw(self, owners: np.ndarray, random: np.random.Generator) -> np.ndarray:
        centres = self._means[owners]
        along = sum(
            random.normal(size=(len(owners), 1)) * (self._means[near] - centres) for near in self._neighbours[owners].T
        )
        across = self._sizes[owners] * random.normal(size=centres.shape)
        mixed = _ALONG_NEIGHBOURS / np.sqrt(_NEIGHBOURS) * along + np.sqrt(1 - _ALONG_NEIGHBOURS**2) * across
        return self._stretch * mixed


def _nearest(points: np.ndarray) -> np.ndarray:
    """Each point's nearest others, repeated if there are too few. A lone point is its own neighbour."""
    distances = np.square(points).sum(axis=1) - 2 * points @ points.T
    np.fill_diagonal(distances, np.inf)
    count = min(_NEIGHBOURS, max(1, len(points) - 1))
    nearest = np.sort(np.argpartition(distances, count - 1, axis=1)[:, :count], axis=1)
    return nearest[:, np.arange(_NEIGHBOURS) % count]
