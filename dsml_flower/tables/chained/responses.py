"""The two kinds of equation: a normal one for a measurement, and a multinomial logit for two classes or more.

Arrays have a row for each line of the column, and a column for each unit.
"""

from typing import NamedTuple

import numpy as np

from dsml_flower.tables.chained.plan import Source, indicators

_MAX_LOG_ODDS = 30.0


class Normal(NamedTuple):
    sd: float

    def mean(self, linear_predictor: np.ndarray) -> np.ndarray:
        return linear_predictor

    def variance(self, mean: np.ndarray) -> np.ndarray:
        """Return each unit's variance, as a share of `sd` squared."""
        return np.ones((1, *mean.shape))

    def noise(self, mean: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return normal noise that varies as each unit's residual does."""
        return self.sd * random.standard_normal(mean.shape)

    def draw(self, mean: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return mean + self.noise(mean, random)


class Multinomial(NamedTuple):
    sd: float = 1.0

    def mean(self, linear_predictor: np.ndarray) -> np.ndarray:
        """Return the probability of each class but the first."""
        odds = np.exp(np.clip(linear_predictor, -_MAX_LOG_ODDS, _MAX_LOG_ODDS))
        return odds / (1 + odds.sum(axis=0))

    def variance(self, mean: np.ndarray) -> np.ndarray:
        """Return the covariance of each pair of indicators, in each unit."""
        return mean[:, None] * (np.eye(len(mean))[:, :, None] - mean[None])

    def noise(self, mean: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return normal noise that varies as each unit's residuals do."""
        independent = np.sqrt(mean) * random.standard_normal(mean.shape)
        # Taking this much of their sum from each gives the covariance diag(p) - pp'.
        first_class = np.maximum(1 - mean.sum(axis=0), 0)
        return independent - mean * independent.sum(axis=0) / (1 + np.sqrt(first_class))

    def draw(self, mean: np.ndarray, random: np.random.Generator) -> np.ndarray:
        # A uniform number that is beyond all the probabilities wraps round to the first class.
        n_classes = len(mean) + 1
        n_passed = np.count_nonzero(np.cumsum(mean, axis=0) <= random.random(mean.shape[1]), axis=0)
        return indicators((n_passed + 1) % n_classes, n_classes)


Response = Normal | Multinomial


def response_of(source: Source, residual_sd: float) -> Response:
    return Multinomial() if source.n_classes else Normal(residual_sd)


def correlation_of_effects(n_lines: int) -> np.ndarray:
    """Return that of a site's or a cluster's effects on the log odds, if no class is special but as the reference."""
    return (np.eye(n_lines) + 1) / 2
