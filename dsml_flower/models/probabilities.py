"""Log odds and probabilities, in NumPy alone, since a deployed site pays for each import."""

import numpy as np

MIN_PAIR_PROBABILITY = 1e-7  # As in LIBSVM.
_MIN_RISK = 1e-15  # It keeps the log odds finite.


def expit(odds: np.ndarray) -> np.ndarray:
    """Return the probabilities that these log odds stand for."""
    return np.exp(-np.logaddexp(0, -odds))


def logit(risks: np.ndarray) -> np.ndarray:
    """Return the log odds of these probabilities."""
    risks = np.clip(risks, _MIN_RISK, 1 - _MIN_RISK)
    return np.log(risks) - np.log1p(-risks)


def class_probabilities(log_odds: np.ndarray) -> np.ndarray:
    """Return the softmax of a column for each class. One number a row is the log odds of the second of two classes."""
    if log_odds.ndim == 1:
        log_odds = np.column_stack([np.zeros(len(log_odds)), log_odds])
    odds = np.exp(log_odds - log_odds.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def second_less_first(n_classes: int) -> np.ndarray:
    """Return a (classes, pairs) matrix that has 1 for each pair's second class, and -1 for its first."""
    first, second = np.triu_indices(n_classes, 1)
    identity = np.eye(n_classes)
    return identity[:, second] - identity[:, first]


def coupled(log_odds: np.ndarray, n_classes: int) -> np.ndarray:
    """Return each class's probability, from the log odds of each pair's second class.

    It is LIBSVM's rule, the second method of Wu, Lin and Weng (2004), solved directly and not by iteration.
    With r[i, j] the probability that class i beats class j, it minimises p'Qp over the p that sum to 1, where
    Q[i, i] is the sum over j of r[j, i]^2, and Q[i, j] is -r[i, j] r[j, i]. That p is proportional to (Q + 1)^-1 1.
    """
    if n_classes == 2:
        return expit(np.hstack([-log_odds, log_odds]))
    n_rows = len(log_odds)
    first, second = np.triu_indices(n_classes, 1)
    second_wins = np.clip(expit(log_odds), MIN_PAIR_PROBABILITY, 1 - MIN_PAIR_PROBABILITY)
    r = np.zeros((n_rows, n_classes, n_classes))
    r[:, second, first] = second_wins
    r[:, first, second] = 1 - second_wins
    Q = np.eye(n_classes) * np.square(r).sum(axis=1)[:, None] - r * r.swapaxes(1, 2)
    solution = np.linalg.solve(Q + 1, np.ones((n_rows, n_classes, 1)))[..., 0]
    shares = np.maximum(solution, 0)
    return shares / shares.sum(axis=1, keepdims=True)
