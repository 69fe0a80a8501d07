"""Cluster means that stand in for a site's rows. Each is the mean of several distinct rows, and none is a row."""

import heapq
from typing import NamedTuple

import numpy as np

from dsml_flower.support.cores import checkpoint
from dsml_flower.trainers.jit import compiled
from dsml_flower.trainers.row_keys import row_keys

LEAST_ROWS = 5


class Clusters(NamedTuple):
    means: np.ndarray
    labels: np.ndarray
    counts: np.ndarray  # of rows, duplicates included


def cluster_means(
    X: np.ndarray, y: np.ndarray, parts: np.ndarray, wanted: int, least: int, patients: np.ndarray | None = None
) -> Clusters:
    """About `wanted` means by bisecting 2-means. A cluster stays within one class and one part of the rows.

    With `patients`, a number for each row, the points that are clustered are the patients' own means.
    """
    keys, least = row_keys(X), max(least, LEAST_ROWS)
    means, labels, counts, private_keys = [], [], [], [keys]
    groups = y * (parts.max(initial=0) + 1) + parts
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        if patients is None:
            # Duplicates count once in a mean: many copies of one row would pull the mean onto it.
            _, first, copies = np.unique(keys[rows], return_index=True, return_counts=True)
            distinct = np.ascontiguousarray(X[rows[first]])
        else:
            distinct, copies = _distinct_patients(X[rows], patients[rows])
            private_keys.append(row_keys(distinct))
        if len(distinct) < least:
            continue
        for members in _bisect(distinct, max(1, round(wanted * len(rows) / len(X))), least):
            means.append(distinct[members].mean(axis=0))
            labels.append(y[rows[0]])
            counts.append(copies[members].sum())
    found = np.array(means).reshape(-1, X.shape[1])
    safe = ~np.isin(row_keys(found), np.concatenate(private_keys))  # on a grid of values, a mean can be somebody's row
    return Clusters(found[safe], np.array(labels, np.int64)[safe], np.array(counts, np.int64)[safe])


def _distinct_patients(X: np.ndarray, patients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different means of a patient's rows, and the rows behind each."""
    _, first_row, patient, visits = np.unique(patients, return_index=True, return_inverse=True, return_counts=True)
    # Measured from the first row, a value that never changes stays exact, so that equal patients are seen to be.
    changes = np.zeros((len(visits), X.shape[1]))
    np.add.at(changes, patient, X - X[first_row[patient]])
    means = X[first_row] + changes / visits[:, None]
    _, first, kind = np.unique(row_keys(means), return_index=True, return_inverse=True)
    return np.ascontiguousarray(means[first]), np.bincount(kind, visits).astype(np.int64)


def _bisect(X: np.ndarray, wanted: int, least: int) -> list[np.ndarray]:
    """Split the cluster with the most scatter until there are enough, or none can give two of `least` rows."""
    done: list[np.ndarray] = []
    waiting = [(0.0, 0, np.arange(len(X)))]
    while waiting and len(done) + len(waiting) < wanted:
        checkpoint()
        members = heapq.heappop(waiting)[2]
        if len(members) < 2 * least:
            done.append(members)
            continue
        side = np.empty(len(members))
        _two_means(X, members, np.empty((3, X.shape[1])), side)
        cut = min(max(int(np.count_nonzero(side < 0)), least), len(members) - least)
        members = members[np.argsort(side, kind="stable")]
        for half in (members[:cut], members[cut:]):
            heapq.heappush(waiting, (-_scatter(X, half, np.empty(X.shape[1]))[0], int(half[0]), half))
    return done + [members for _, _, members in waiting]


@compiled
def _scatter(X: np.ndarray, members: np.ndarray, mean: np.ndarray) -> tuple[float, int]:
    """Fill `mean`. Return the sum of squared distances from it, and the farthest row."""
    for column in range(X.shape[1]):
        mean[column] = 0.0
    for row in members:
        for column in range(X.shape[1]):
            mean[column] += X[row, column] / len(members)
    total, greatest, farthest = 0.0, -1.0, 0
    for row in members:
        distance = 0.0
        for column in range(X.shape[1]):
            distance += (X[row, column] - mean[column]) ** 2
        total += distance
        if distance > greatest:
            greatest, farthest = distance, row
    return total, farthest


@compiled
def _two_means(X: np.ndarray, members: np.ndarray, work: np.ndarray, side: np.ndarray) -> None:
    """Fill `side` with each member's signed distance from the plane between two means."""
    mean, axis, pull = work[0], work[1], work[2]
    farthest = _scatter(X, members, mean)[1]
    for column in range(X.shape[1]):
        axis[column] = X[farthest, column] - mean[column]
    offset = 0.0
    for turn in range(10):
        # The first turns find the axis of most variance, which a lone outlier cannot capture. Lloyd's follow.
        seeking, above = turn < 4, 0
        for column in range(X.shape[1]):
            pull[column] = 0.0
        for at, row in enumerate(members):
            along = -offset
            for column in range(X.shape[1]):
                along += (X[row, column] - mean[column]) * axis[column]
            side[at] = along
            above += along >= 0
            weight = along if seeking else 1.0 * (along >= 0)
            for column in range(X.shape[1]):
                pull[column] += weight * (X[row, column] - mean[column])
        length = 0.0
        for column in range(X.shape[1]):
            length += pull[column] ** 2
        length = np.sqrt(length)
        if not length > 0 or above == 0 or above == len(members):
            return
        for column in range(X.shape[1]):
            axis[column] = pull[column] / length
        if not seeking:
            offset = length * (1 / above - 1 / (len(members) - above)) / 2
