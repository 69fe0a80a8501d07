"""Cluster means that stand in for a site's rows. Each is the mean of several distinct rows, and none is a row."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dsml_flower.support.cores import checkpoint
from dsml_flower.trainers.jit import compiled
from dsml_flower.trainers.row_keys import row_keys

MIN_CLUSTER_ROWS = 5
_POWER_ITERATIONS = 4
_LLOYD_ITERATIONS = 6


class Clusters(NamedTuple):
    means: np.ndarray
    labels: np.ndarray
    counts: np.ndarray  # of rows, duplicates included


def cluster_means(
    X: np.ndarray,
    y: np.ndarray,
    parts: np.ndarray,
    n_clusters: int,
    min_cell: int,
    patients: np.ndarray | None = None,
    blur: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> Clusters:
    """Return about `n_clusters` means of at least `min_cell` distinct rows each, by bisecting 2-means.

    A cluster stays within one class and one part of the rows. With `patients`, a number for each row, the points that
    are clustered are the patients' own means. `blur` gives what to add to a mean, from its points and their positions.
    """
    keys = row_keys(X)
    min_cell = max(min_cell, MIN_CLUSTER_ROWS)
    means = []
    noise = []
    labels = []
    counts = []
    private_keys = [keys]
    groups = y * (parts.max(initial=0) + 1) + parts
    for group in np.unique(groups):
        row_indices = np.flatnonzero(groups == group)
        if patients is None:
            # Duplicates count once in a mean: many copies of one row would pull the mean onto it.
            _, first, row_counts = np.unique(keys[row_indices], return_index=True, return_counts=True)
            distinct = np.ascontiguousarray(X[row_indices[first]])
        else:
            distinct, row_counts = _distinct_patients(X[row_indices], patients[row_indices])
            private_keys.append(row_keys(distinct))
        if len(distinct) < min_cell:
            continue
        group_clusters = max(1, round(n_clusters * len(row_indices) / len(X)))
        for members in _bisect(distinct, group_clusters, min_cell):
            means.append(distinct[members].mean(axis=0))
            noise.append(blur(distinct[members], members) if blur else np.zeros(X.shape[1]))
            labels.append(y[row_indices[0]])
            counts.append(row_counts[members].sum())
    all_means = np.array(means).reshape(-1, X.shape[1])
    # On a grid of values a mean can equal somebody's row, and must then be dropped.
    safe = ~np.isin(row_keys(all_means), np.concatenate(private_keys))
    all_means += np.reshape(noise, all_means.shape)
    return Clusters(all_means[safe], np.array(labels, np.int64)[safe], np.array(counts, np.int64)[safe])


def _distinct_patients(X: np.ndarray, patients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct means of patients' rows, and the number of rows behind each."""
    _, first_row, patient, visits = np.unique(patients, return_index=True, return_inverse=True, return_counts=True)
    # Measured from the first row, a value that never changes stays exact, so that equal patients are seen to be.
    changes = np.zeros((len(visits), X.shape[1]))
    np.add.at(changes, patient, X - X[first_row[patient]])
    means = X[first_row] + changes / visits[:, None]
    _, first, mean_of_patient = np.unique(row_keys(means), return_index=True, return_inverse=True)
    return np.ascontiguousarray(means[first]), np.bincount(mean_of_patient, visits).astype(np.int64)


def _bisect(X: np.ndarray, n_clusters: int, min_cell: int) -> list[np.ndarray]:
    """Return the row indices of each cluster.

    The cluster with the most scatter is split until there are enough, or none can give two of `min_cell` rows.
    """
    done: list[np.ndarray] = []
    waiting = [(0.0, 0, np.arange(len(X)))]
    while waiting and len(done) + len(waiting) < n_clusters:
        checkpoint()
        members = heapq.heappop(waiting)[2]
        if len(members) < 2 * min_cell:
            done.append(members)
            continue
        side = np.empty(len(members))
        _two_means(X, members, np.empty((3, X.shape[1])), side)
        cut = min(max(int(np.count_nonzero(side < 0)), min_cell), len(members) - min_cell)
        members = members[np.argsort(side, kind="stable")]
        for half in (members[:cut], members[cut:]):
            scatter, _ = _scatter(X, half, np.empty(X.shape[1]))
            heapq.heappush(waiting, (-scatter, int(half[0]), half))  # The first row breaks ties.
    return done + [members for _, _, members in waiting]


@compiled
def _scatter(X: np.ndarray, members: np.ndarray, mean: np.ndarray) -> tuple[float, int]:
    """Fill `mean`. Return the sum of squared distances from it, and the farthest row."""
    for column in range(X.shape[1]):
        mean[column] = 0.0
    for row in members:
        for column in range(X.shape[1]):
            mean[column] += X[row, column] / len(members)
    total = 0.0
    greatest = -1.0
    farthest = 0
    for row in members:
        distance = 0.0
        for column in range(X.shape[1]):
            distance += (X[row, column] - mean[column]) ** 2
        total += distance
        if distance > greatest:
            greatest = distance
            farthest = row
    return total, farthest


@compiled
def _two_means(X: np.ndarray, members: np.ndarray, work: np.ndarray, side: np.ndarray) -> None:  # noqa: C901
    """Fill `side` with each member's signed distance from the plane between two means."""
    mean = work[0]
    axis = work[1]
    next_axis = work[2]
    farthest = _scatter(X, members, mean)[1]
    for column in range(X.shape[1]):
        axis[column] = X[farthest, column] - mean[column]
    offset = 0.0
    for iteration in range(_POWER_ITERATIONS + _LLOYD_ITERATIONS):
        # Power iterations find the axis of most variance, which a lone outlier cannot capture. Lloyd's follow.
        is_power_iteration = iteration < _POWER_ITERATIONS
        n_above = 0
        for column in range(X.shape[1]):
            next_axis[column] = 0.0
        for position, row in enumerate(members):
            distance = -offset
            for column in range(X.shape[1]):
                distance += (X[row, column] - mean[column]) * axis[column]
            side[position] = distance
            n_above += distance >= 0
            # A power iteration multiplies the axis by the scatter matrix. Lloyd's sums the rows above the plane.
            weight = distance if is_power_iteration else 1.0 * (distance >= 0)
            for column in range(X.shape[1]):
                next_axis[column] += weight * (X[row, column] - mean[column])
        length = 0.0
        for column in range(X.shape[1]):
            length += next_axis[column] ** 2
        length = np.sqrt(length)
        if not length > 0 or n_above == 0 or n_above == len(members):
            return
        for column in range(X.shape[1]):
            axis[column] = next_axis[column] / length
        if not is_power_iteration:
            offset = length * (1 / n_above - 1 / (len(members) - n_above)) / 2
