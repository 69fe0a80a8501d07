"""What a private regression needs of a family. A row's score is its predictors times its residual, y - mean."""

from abc import ABC, abstractmethod

import numpy as np

from dsml_flower.families.base import Family
from dsml_flower.families.binomial import Binomial
from dsml_flower.families.gaussian import Gaussian
from dsml_flower.families.poisson import Poisson

_MAX_LINEAR_PREDICTOR = 50.0
_POISSON_SDS = 1.5


class Score(ABC):
    """A family with its canonical link, so that the variance is also the slope of the mean."""

    reach_is_certain = False  # No residual is larger than `reach`, so none need ever be clipped.
    is_curved = (
        True  # The variance changes with the mean, by up to a factor of e for each unit of the linear predictor.
    )

    @abstractmethod
    def mean(self, linear_predictor: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def variance(self, mean: np.ndarray) -> np.ndarray:
        """Return the outcome's variance, for a dispersion of 1."""

    @abstractmethod
    def reach(self, mean: np.ndarray) -> np.ndarray:
        """Return how large a residual is to be expected, for a dispersion of 1."""

    @abstractmethod
    def reach_at_variance(self, variance: float) -> float: ...

    def bend_at_variance(self, variance: float) -> float:
        """Return how fast the log variance changes with the linear predictor, among rows of about this variance."""
        return float(self.is_curved)

    @abstractmethod
    def start(self, mean: float, least_mean: float) -> float:
        """Return the linear predictor of a noisy mean, which is kept `least_mean` away from what it cannot be."""


class LogisticScore(Score):
    reach_is_certain = True

    def mean(self, linear_predictor: np.ndarray) -> np.ndarray:
        return (1 + np.tanh(linear_predictor / 2)) / 2

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def reach(self, mean: np.ndarray) -> np.ndarray:
        return np.maximum(mean, 1 - mean)

    def reach_at_variance(self, variance: float) -> float:
        return 0.5 + max(0.25 - variance, 0.0) ** 0.5

    def bend_at_variance(self, variance: float) -> float:
        """At one probability it is |1 - 2p|. Rows differ, so at p = 1/2 it is taken to be 1/2 and not 0."""
        return max(1 - 3 * variance, 0.25) ** 0.5

    def start(self, mean: float, least_mean: float) -> float:
        margin = min(least_mean, 0.5)
        probability = min(max(mean, margin), 1 - margin)
        return float(np.log(probability / (1 - probability)))


class GaussianScore(Score):
    is_curved = False

    def mean(self, linear_predictor: np.ndarray) -> np.ndarray:
        return linear_predictor

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return np.ones_like(mean)

    def reach(self, mean: np.ndarray) -> np.ndarray:
        return np.ones_like(mean)

    def reach_at_variance(self, variance: float) -> float:
        return 1.0

    def start(self, mean: float, least_mean: float) -> float:
        return mean


class PoissonScore(Score):
    def mean(self, linear_predictor: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(linear_predictor, _MAX_LINEAR_PREDICTOR))

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def reach(self, mean: np.ndarray) -> np.ndarray:
        """However small the mean, a count may be 1."""
        return np.sqrt(1 + _POISSON_SDS**2 * mean)

    def reach_at_variance(self, variance: float) -> float:
        return float(self.reach(np.array(variance)))

    def start(self, mean: float, least_mean: float) -> float:
        return float(np.log(max(mean, least_mean)))


_SCORES = {Binomial.name: LogisticScore(), Gaussian.name: GaussianScore(), Poisson.name: PoissonScore()}


def score_of(family: Family) -> Score:
    """Return the score of one of the three families that have a private regression."""
    return _SCORES[family.name]
