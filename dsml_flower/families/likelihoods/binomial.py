"""The logistic likelihood. With more than two classes it is multinomial, and the first class's function is 0."""

import numpy as np

from dsml_flower.families.likelihoods.base import (
    HALF_A_ROW,
    MAX_LINEAR_PREDICTOR,
    NEVER,
    AtScores,
    Likelihood,
)
from dsml_flower.families.likelihoods.matrix import RowTerms

_MAX_STEPS = 200


def log_probabilities(linear_predictor: np.ndarray) -> np.ndarray:
    """Return the log probabilities, shaped (classes, rows), from the functions of all classes but the first."""
    scores = np.vstack([np.zeros(linear_predictor.shape[1]), linear_predictor])
    scores -= scores.max(axis=0)
    return scores - np.log(np.exp(scores).sum(axis=0))


class BinomialLikelihood(Likelihood):
    def by_row(self, linear_predictor: np.ndarray, rows: slice, floor: float = 0.0) -> RowTerms:
        if self.n_functions == 1:
            return _terms_of_two_classes(linear_predictor[0], self.y[rows], self.weights[rows], floor)
        return _terms_of_many_classes(linear_predictor, self.y[rows], self.weights[rows], floor)

    def _block_at_scores(self, scores: np.ndarray, rows: slice) -> AtScores:
        if self.n_functions == 1:
            return super()._block_at_scores(scores, rows)
        weights = self.weights[rows]
        own_class = self.y[rows], np.arange(len(weights))
        below_largest = scores - scores.max(axis=0)
        odds = np.exp(below_largest)
        total_odds = odds.sum(axis=0)
        loss = weights @ (np.log(total_odds) - below_largest[own_class])
        probabilities = odds / total_odds
        expected = weights * probabilities
        slopes = expected.copy()
        slopes[own_class] -= weights
        return AtScores(loss, slopes, expected * (1 - probabilities))

    def intercepts(self, slopes: np.ndarray, guess: bool = False) -> np.ndarray:
        linear_predictor = self.X.times(slopes)
        if self.n_functions == 1 and not self.lacking().any():
            return np.array([_best_intercept(linear_predictor[0], self.y, self.weights)])
        return _best_intercepts(linear_predictor.T, self.y, self.weights, guess)[1:]

    def sums_for_intercepts(self, slopes: np.ndarray) -> np.ndarray:
        """Return two sums whose terms, in each row, have means in the ratio of the intercept's odds."""
        root_odds = np.exp(np.clip(self.X.times(slopes), -MAX_LINEAR_PREDICTOR, MAX_LINEAR_PREDICTOR) / 2)
        in_class = self.y == np.arange(1, self.n_functions + 1)[:, None]
        in_first_class = self.y == 0
        return np.array([in_class / root_odds @ self.weights, in_first_class * root_odds @ self.weights])

    def lacking(self) -> np.ndarray:
        return np.bincount(self.y, minlength=self.n_functions + 1) == 0

    def skews(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return what Firth's penalty needs, for two classes only."""
        q, p = np.exp(log_probabilities(self.X.times(coef)))
        return self.weights * p * q, q - p

    def conditional(self) -> Likelihood:
        from dsml_flower.families.likelihoods.conditional import ConditionalLikelihood  # It builds on this class.

        return ConditionalLikelihood(self.X, self.y, np.rint(self.weights), self.n_functions)


def _terms_of_two_classes(log_odds: np.ndarray, y: np.ndarray, weights: np.ndarray, floor: float) -> RowTerms:
    """Return the logistic loss and its derivatives from exp(-|margin|), which cannot overflow."""
    signs = 2.0 * y - 1
    margins = log_odds * signs
    odds_of_less_likely = np.exp(-np.abs(margins))
    p_likelier = 1 / (1 + odds_of_less_likely)
    p_wrong = p_likelier * np.where(margins < 0, 1, odds_of_less_likely)
    loss = weights @ (-np.log(p_likelier) - np.minimum(margins, 0))
    slopes = -weights * signs * p_wrong
    return loss, slopes[None], weights * (odds_of_less_likely * p_likelier**2 + floor)


def _terms_of_many_classes(linear_predictor: np.ndarray, y: np.ndarray, weights: np.ndarray, floor: float) -> RowTerms:
    log_p = log_probabilities(linear_predictor)
    p = np.exp(log_p)
    is_observed = y == np.arange(len(p))[:, None]
    p_others = (1 - np.eye(len(p))) @ p  # This is 1 - p, with its digits kept where p is nearly 1.
    loss = -weights @ log_p[y, np.arange(len(y))]
    slopes = weights * np.where(is_observed, -p_others, p)[1:]
    diagonal = weights * (p * p_others + floor)[1:]
    return loss, slopes, (diagonal, np.sqrt(weights) * p[1:])


def _best_intercept(log_odds: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    """Return the intercept of two classes that both have rows, several times faster than `_best_intercepts` would.

    It is Newton's method, with bisection wherever a step would leave the bracket around the root.
    """
    total = weights.sum()
    events = weights @ y
    overall_log_odds = np.log(events / (weights @ (1 - y)))
    low = overall_log_odds - log_odds.max()
    high = overall_log_odds - log_odds.min()
    intercept = overall_log_odds - weights @ log_odds / total
    for _ in range(_MAX_STEPS):
        centred_p = np.tanh((log_odds + intercept) / 2)  # This is 2p - 1.
        excess_events = (total + weights @ centred_p) / 2 - events
        curvature = weights @ (1 - centred_p**2) / 4
        if excess_events > 0:
            high = intercept
        else:
            low = intercept
        step = -excess_events / max(curvature, 1e-300)
        if abs(step) < 1e-7:  # Newton's method then leaves an error of its square.
            return float(intercept + step)
        intercept = intercept + step if low < intercept + step < high else (low + high) / 2
        if high - low < 1e-12:
            break
    return float(intercept)


def _best_intercepts(linear_predictor: np.ndarray, y: np.ndarray, weights: np.ndarray, guess: bool) -> np.ndarray:
    """Return an intercept for each class, the first included. `linear_predictor` is shaped (rows, functions).

    A class without rows is never predicted or, in a `guess`, is predicted for half a row.
    """
    scores = np.vstack([np.zeros(len(y)), linear_predictor.T]).T  # Stored by columns, where NumPy's sums are faster.
    counts = np.bincount(y, weights, scores.shape[1])
    is_present = counts > 0
    present_scores = scores[:, is_present]
    intercepts = np.empty(len(counts))
    intercepts[is_present] = _intercepts_of_present_classes(present_scores, counts[is_present], weights)
    log_shares = np.log(weights) - _log_sum_exp(present_scores + intercepts[is_present])
    for_one_row = -_log_sum_exp((scores[:, ~is_present] + log_shares[:, None]).T)
    intercepts[~is_present] = for_one_row + (np.log(HALF_A_ROW) if guess else -NEVER)
    return intercepts - intercepts[0]


def _intercepts_of_present_classes(scores: np.ndarray, counts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Newton's method with step halving."""

    def loss(intercepts: np.ndarray) -> float:
        return float(weights @ _log_sum_exp(scores + intercepts) - counts @ intercepts)

    intercepts = np.log(counts) - scores.mean(axis=0)
    for _ in range(_MAX_STEPS):
        p = np.exp(scores + intercepts - _log_sum_exp(scores + intercepts)[:, None])
        gradient = weights @ p - counts
        if np.abs(gradient).max() < 1e-13 * counts.sum():
            break
        # Adding one number to all intercepts changes nothing, so that direction is given a curvature of its own.
        hessian = np.diag(weights @ p + 1e-12) - p.T * weights @ p + 1
        step = -np.linalg.solve(hessian, gradient)
        loss_before = loss(intercepts)
        # Rounding hides the gain of a step shorter than this.
        while np.abs(step).max() > 1e-3 and loss(intercepts + step) > loss_before:
            step /= 2
        intercepts += step
        if np.abs(step).max() < 1e-9:
            break
    return intercepts


def _log_sum_exp(scores: np.ndarray) -> np.ndarray:
    largest = scores.max(axis=1, initial=-np.inf)
    return largest + np.log(np.exp(scores - largest[:, None]).sum(axis=1))
