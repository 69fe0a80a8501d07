"""The likelihood of a site's two classes given its number of events, which has no intercept.

An intercept for each of many small sites inflates a log odds ratio, by about one part in the rows of a site, and by a
factor of two in matched pairs. This likelihood has no such bias, and is a sum over the sites like any other.

Let the rows be independent with probabilities p, at any intercept, and S be their number of events. The conditional
likelihood is the usual one over P(S = m). That probability and its derivatives are sums over the characteristic
function of S. At the intercept for which m is the mean of S, no digit is lost in them.
"""

import math
from typing import NamedTuple

import numpy as np

from dsml_flower.families.likelihoods.base import Scores
from dsml_flower.families.likelihoods.binomial import BinomialLikelihood, log_probabilities
from dsml_flower.families.likelihoods.matrix import Derivatives

# S lies further from its mean than so many SDs and so many more events with a probability below 1e-16.
_REACH_IN_SDS = 9
_REACH_IN_EVENTS = 25


class _GivenEvents(NamedTuple):
    """The rows, given their number of events m."""

    loss: float
    risks: np.ndarray  # Each row's probability of an event.
    shares: np.ndarray  # (frequencies,): each frequency's part of P(S = m).
    tilted: np.ndarray  # (frequencies, rows): each row's probability of an event at that frequency.


class ConditionalLikelihood(BinomialLikelihood):
    """The `weights` are whole numbers of copies. The intercept in `coef` is ignored, and its line of every sum is 0."""

    is_sum_over_rows = False

    def derivatives(self, coef: np.ndarray, floor: float = 0.0, curved: bool = True) -> Derivatives:
        given = self._given_events(coef)
        X = self._differences()
        gradient = (self.weights * (given.risks - self.y)) @ X
        if not curved:
            return Derivatives(given.loss, gradient, np.empty((0, 0)))
        # The covariance of X'y is the mean over the frequencies of its variance and of its squared deviation.
        variances = self.weights * (given.shares @ (given.tilted * (1 - given.tilted))).real
        deviations = (given.tilted - given.risks) * self.weights @ X
        hessian = X.T * variances @ X + (deviations.T * given.shares @ deviations).real
        return Derivatives(given.loss, gradient, (hessian + hessian.T) / 2)

    def scores(self, coef: np.ndarray) -> Scores:
        risks = self._given_events(coef).risks
        X = self._differences()
        variances = self.weights * risks * (1 - risks)
        if variances.sum() > 0:
            X = X - np.average(X, axis=0, weights=variances)
        # Conditioning takes one degree of freedom from the residuals, which this factor gives back.
        n_rows = self.weights.sum()
        df_correction = math.sqrt(n_rows / max(n_rows - 1, 1))
        scores = (risks - self.y)[:, None] * X * df_correction
        return lambda row_indices: scores[row_indices]

    def _differences(self) -> np.ndarray:
        """Return each row less the first, so that a column which is the same in all rows is exactly 0."""
        X = self.X.dense()
        return X - X[0]

    def _given_events(self, coef: np.ndarray) -> _GivenEvents:
        """Condition the rows on their number of events, by a discrete Fourier sum."""
        if self.has_one_outcome():
            risks = self.y.astype(float)
            return _GivenEvents(0.0, risks, np.ones(1), risks[None])
        log_p = log_probabilities(self.X.times(self.with_intercepts(coef[:, :-1])))
        q, p = np.exp(log_p)
        sd_of_events = math.sqrt(self.weights @ (p * q))
        reach = min(self.weights.sum(), _REACH_IN_SDS * sd_of_events + _REACH_IN_EVENTS)
        # With an odd number of frequencies no factor is 0. Half of them are the others' conjugates.
        n_pairs = math.ceil(reach / 2)
        n_frequencies = 2 * n_pairs + 1
        angles = 2 * np.pi * np.arange(n_pairs + 1) / n_frequencies
        event_terms = p * np.exp(1j * angles)[:, None]
        factors = q + event_terms  # Each row's characteristic function.
        parts = np.exp(np.log(factors) @ self.weights - 1j * angles * (self.weights @ self.y))
        parts[1:] *= 2
        shares = parts / parts.real.sum()
        tilted = event_terms / factors
        log_probability_of_total = math.log(parts.real.sum() / n_frequencies)
        loss = log_probability_of_total - self.weights @ log_p[self.y, np.arange(len(self.y))]
        return _GivenEvents(float(loss), (shares @ tilted).real, shares, tilted)
