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

from dsml_flower.methods.regression.families import Binomial, Scores
from dsml_flower.methods.regression.logistic import log_probabilities
from dsml_flower.models.matrix import Derivatives

# S lies further from its mean than so many SDs and so many more events with a probability below 1e-16.
_SDS, _EVENTS = 9, 25


class _Given(NamedTuple):
    """The rows, given their number of events m."""

    loss: float
    risks: np.ndarray  # each row's probability of an event
    shares: np.ndarray  # (frequencies,): each one's part of P(S = m)
    tilted: np.ndarray  # (frequencies, rows): each row's probability of an event at that frequency


class Conditional(Binomial):
    """The `weights` are whole numbers of copies. The intercept in `coef` is ignored, and its line of every sum is 0."""

    def derivatives(self, coef: np.ndarray, floor: float = 0.0, curved: bool = True) -> Derivatives:
        given, X = self._given(coef), self._differences()
        gradient = (self.weights * (given.risks - self.y)) @ X
        if not curved:
            return Derivatives(given.loss, gradient, np.empty((0, 0)))
        # The covariance of X'y, as the mean over the frequencies of its variance and of its squared deviation.
        variances = self.weights * (given.shares @ (given.tilted * (1 - given.tilted))).real
        deviations = (given.tilted - given.risks) * self.weights @ X
        hessian = X.T * variances @ X + (deviations.T * given.shares @ deviations).real
        return Derivatives(given.loss, gradient, (hessian + hessian.T) / 2)

    def scores(self, coef: np.ndarray) -> Scores:
        """Conditioning takes one degree of freedom from the residuals, which the last factor gives back."""
        risks, X = self._given(coef).risks, self._differences()
        variances, copies = self.weights * risks * (1 - risks), self.weights.sum()
        if variances.sum() > 0:
            X = X - np.average(X, axis=0, weights=variances)
        scores = (risks - self.y)[:, None] * X * math.sqrt(copies / max(copies - 1, 1))
        return lambda rows: scores[rows]

    def row_products(self, coef: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return self.group_products(coef, sizes, np.arange(len(self.y)))

    def _differences(self) -> np.ndarray:
        """From the first row, so that a column which is the same in all rows is exactly 0."""
        X = self.X.dense()
        return X - X[0]

    def _given(self, coef: np.ndarray) -> _Given:
        if self.has_one_outcome():
            risks = self.y.astype(float)
            return _Given(0.0, risks, np.ones(1), risks[None])
        logs = log_probabilities(self.X.times(self.with_intercepts(coef[:, :-1])))
        q, p = np.exp(logs)
        reach = min(self.weights.sum(), _SDS * math.sqrt(self.weights @ (p * q)) + _EVENTS)
        # With an odd number of frequencies no factor is 0. Half of them are the others' conjugates.
        half = math.ceil(reach / 2)
        angles = 2 * np.pi * np.arange(half + 1) / (2 * half + 1)
        events = p * np.exp(1j * angles)[:, None]
        factors = q + events
        parts = np.exp(np.log(factors) @ self.weights - 1j * angles * (self.weights @ self.y))
        parts[1:] *= 2
        shares, tilted = parts / parts.real.sum(), events / factors
        log_probability_of_total = math.log(parts.real.sum() / (2 * half + 1))
        loss = log_probability_of_total - self.weights @ logs[self.y, np.arange(len(self.y))]
        return _Given(float(loss), (shares @ tilted).real, shares, tilted)
