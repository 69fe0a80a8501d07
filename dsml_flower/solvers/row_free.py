"""Rewriting a fitted SVM over cluster means, so that publishing it discloses no support vector."""

from itertools import combinations

import numpy as np

from dsml_flower.trainers.cores import parallel_map
from dsml_flower.trainers.pairwise import PairwiseMachine
from dsml_flower.trainers.products import kernel_matrix

_MOST_ROWS = 20_000  # at which the decisions are matched
_RIDGE = 1e-6


def refit_over_means(machine: PairwiseMachine, X: np.ndarray, y: np.ndarray, means: np.ndarray) -> PairwiseMachine:
    """For each pair, the function of the means that is nearest to its decisions on its two classes' rows."""
    chosen = np.arange(len(X))
    if len(X) > _MOST_ROWS:  # every class keeps some rows
        chosen = np.argsort(y, kind="stable")
        chosen = np.union1d(chosen[:: -(-len(X) // _MOST_ROWS)], np.unique(y, return_index=True)[1])
    ridge = np.zeros((len(means) + 1, len(means) + 1))
    ridge[:-1, :-1] = kernel_matrix(machine.kernel, means, means)

    def sums_of(label: int) -> tuple[np.ndarray, np.ndarray]:
        rows = X[chosen[y[chosen] == label]]
        features = np.column_stack([kernel_matrix(machine.kernel, rows, means), np.ones(len(rows))])
        return features.T @ features, features.T @ machine.decision(rows)

    sums = parallel_map(sums_of, machine.classes)

    def solve(task: tuple[int, tuple[int, int]]) -> np.ndarray:
        pair, (first, second) = task
        gram = sums[first][0] + sums[second][0]
        return np.linalg.solve(
            gram + _RIDGE * ridge + 1e-10 * np.eye(len(gram)), sums[first][1][:, pair] + sums[second][1][:, pair]
        )

    fits = np.array(parallel_map(solve, enumerate(combinations(range(len(sums)), 2)))).T
    return PairwiseMachine.over(machine.kernel, machine.classes, means, fits[:-1], fits[-1])
