"""Rewriting a fitted SVM over cluster means, so that publishing it discloses no support vector."""

from itertools import combinations

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from dsml_flower.support.cores import parallel_map, single_threaded_blas
from dsml_flower.trainers.pairwise import PairwiseMachine
from dsml_flower.trainers.products import kernel_matrix

_MOST_ROWS = 20_000  # at which the decisions are matched
_RIDGE = 0.05


@single_threaded_blas()
def refit_over_means(machine: PairwiseMachine, X: np.ndarray, y: np.ndarray, means: np.ndarray) -> PairwiseMachine:
    """For each pair, the function of the means that is nearest to its decisions on its two classes' rows."""
    chosen = np.arange(len(X))
    if len(X) > _MOST_ROWS:  # every class keeps some rows
        chosen = np.argsort(y, kind="stable")
        chosen = np.union1d(chosen[:: -(-len(X) // _MOST_ROWS)], np.unique(y, return_index=True)[1])
    # The ridge is the distance from the full function in the kernel's own norm. A small site has about as many means
    # as a pair has rows, and a fit to those rows alone would swing wildly between them.
    ridge, anchor = np.zeros((len(means) + 1, len(means) + 1)), np.zeros((len(means) + 1, len(machine.intercept)))
    ridge[:-1, :-1], anchor[:-1] = (
        kernel_matrix(machine.kernel, means, means),
        machine.decision(means) - machine.intercept,
    )
    weight = _RIDGE * np.abs(ridge.diagonal()).mean()

    def sums_of(label: int) -> tuple[np.ndarray, np.ndarray]:
        rows = X[chosen[y[chosen] == label]]
        features = np.column_stack([kernel_matrix(machine.kernel, rows, means), np.ones(len(rows))])
        gram = features.T @ features + weight / 2 * ridge
        np.fill_diagonal(gram, gram.diagonal() * (1 + 1e-11) + 1e-100)
        return gram, features.T @ (machine.decision(rows) - machine.intercept) + weight / 2 * anchor

    sums = parallel_map(sums_of, machine.classes)

    def solve(task: tuple[int, tuple[int, int]]) -> np.ndarray:
        pair, (first, second) = task
        gram, target = sums[first][0] + sums[second][0], sums[first][1][:, pair] + sums[second][1][:, pair]
        try:
            return cho_solve(cho_factor(gram.T, lower=True, check_finite=False), target, check_finite=False)
        except np.linalg.LinAlgError:  # the sigmoid kernel is not positive definite
            return np.linalg.solve(gram, target)

    fits = np.array(parallel_map(solve, enumerate(combinations(range(len(sums)), 2)))).T
    return PairwiseMachine.over(machine.kernel, machine.classes, means, fits[:-1], fits[-1] + machine.intercept)
