"""Rewriting a fitted SVM over cluster means, so that publishing it discloses no support vector."""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from dsml_flower.support.cores import parallel_map, single_threaded_blas
from dsml_flower.trainers.pairwise import PairwiseMachine
from dsml_flower.trainers.products import kernel_matrix

_MAX_ROWS = 20_000  # The decisions are matched at about this many rows, at most.
_RIDGE = 0.05  # The penalty's strength, relative to the mean of K(mean, mean).
_RELATIVE_JITTER = 1e-11  # This and the next keep a Gram matrix invertible.
_ABSOLUTE_JITTER = 1e-100


class _NormalEquations(NamedTuple):
    """One class's part of the least-squares problem of each pair that it is in."""

    gram: np.ndarray
    targets: np.ndarray  # One column for each pair.


@single_threaded_blas()
def refit_over_means(machine: PairwiseMachine, X: np.ndarray, y: np.ndarray, means: np.ndarray) -> PairwiseMachine:
    """Return an SVM over the means, whose decisions on each pair's rows are nearest to those of `machine`.

    It is a ridge regression of the decisions on the features [K(x, means), 1].
    """
    sample = _stratified_sample(y)
    # The ridge is the distance from the full function in the kernel's own norm. A small site has about as many means
    # as a pair has rows, and a fit to those rows alone would swing wildly between them.
    n_features = len(means) + 1
    ridge = np.zeros((n_features, n_features))
    ridge[:-1, :-1] = kernel_matrix(machine.kernel, means, means)
    ridge_targets = np.zeros((n_features, len(machine.intercept)))
    ridge_targets[:-1] = machine.decision(means) - machine.intercept
    strength = _RIDGE * np.abs(ridge.diagonal()).mean() / 2  # Each class of a pair brings half.

    def equations_of(label: int) -> _NormalEquations:
        class_X = X[sample[y[sample] == label]]
        features = np.column_stack([kernel_matrix(machine.kernel, class_X, means), np.ones(len(class_X))])
        gram = features.T @ features + strength * ridge
        np.fill_diagonal(gram, gram.diagonal() * (1 + _RELATIVE_JITTER) + _ABSOLUTE_JITTER)
        decisions = machine.decision(class_X) - machine.intercept
        return _NormalEquations(gram, features.T @ decisions + strength * ridge_targets)

    # A pair's equations are the sum of its two classes', so each class's are computed once.
    pairs = list(combinations(parallel_map(equations_of, machine.classes), 2))

    def solve_pair(pair: int) -> np.ndarray:
        first, second = pairs[pair]
        return _solve(first.gram + second.gram, first.targets[:, pair] + second.targets[:, pair])

    coef = np.array(parallel_map(solve_pair, range(len(pairs)))).T
    return PairwiseMachine.over(machine.kernel, machine.classes, means, coef[:-1], coef[-1] + machine.intercept)


def _stratified_sample(y: np.ndarray) -> np.ndarray:
    """Return the indices of about `_MAX_ROWS` rows at most, with some of every class."""
    if len(y) <= _MAX_ROWS:
        return np.arange(len(y))
    by_class = np.argsort(y, kind="stable")
    stride = math.ceil(len(y) / _MAX_ROWS)
    _, first_of_each_class = np.unique(y, return_index=True)
    return np.union1d(by_class[::stride], first_of_each_class)


def _solve(gram: np.ndarray, target: np.ndarray) -> np.ndarray:
    try:
        factor = cho_factor(gram.T, lower=True, check_finite=False)
        return cho_solve(factor, target, check_finite=False)
    except np.linalg.LinAlgError:  # The sigmoid kernel is not positive definite.
        return np.linalg.solve(gram, target)
