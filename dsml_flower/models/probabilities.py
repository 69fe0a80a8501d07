"""Log odds and probabilities, in NumPy alone, since a deployed site pays for each import."""

import numpy as np

LEAST_IN_PAIR = 1e-7  # as in LIBSVM


def expit(odds: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -odds))


def logit(risks: np.ndarray) -> np.ndarray:
    risks = np.clip(risks, 1e-15, 1 - 1e-15)
    return np.log(risks) - np.log1p(-risks)


def second_less_first(classes: int) -> np.ndarray:
    """(classes, pairs): 1 for a pair's second class, and -1 for its first."""
    first, second = np.triu_indices(classes, 1)
    return np.eye(classes)[:, second] - np.eye(classes)[:, first]


def coupled(odds: np.ndarray, classes: int) -> np.ndarray:
    """Each class's probability, from the log odds of each pair's second class.

    It is LIBSVM's rule, the second method of Wu, Lin and Weng (2004), solved directly and not by iteration.
    """
    if classes == 2:
        return expit(np.hstack([-odds, odds]))
    (first, second), wins = np.triu_indices(classes, 1), np.clip(expit(odds), LEAST_IN_PAIR, 1 - LEAST_IN_PAIR)
    beats = np.zeros((len(odds), classes, classes))
    beats[:, second, first], beats[:, first, second] = wins, 1 - wins
    system = np.eye(classes) * np.square(beats).sum(axis=1)[:, None] - beats * beats.swapaxes(1, 2) + 1
    shares = np.maximum(np.linalg.solve(system, np.ones((len(odds), classes, 1)))[..., 0], 0)
    return shares / shares.sum(axis=1, keepdims=True)
