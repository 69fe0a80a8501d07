"""The likelihood of one row's outcome, by which the chains weigh the values that a gap might have.

Arrays have a row for each linear function and a column for each row, and may have further axes in front.
"""

from typing import NamedTuple

import numpy as np

_MAX_LINEAR_PREDICTOR = 30.0


class Measurement(NamedTuple):
    sd: float

    def log_likelihood(self, y: np.ndarray, linear_predictor: np.ndarray) -> np.ndarray:
        return -0.5 * ((y - linear_predictor) / self.sd) ** 2

    def derivatives(self, y: np.ndarray, linear_predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's score and information, in its linear predictor."""
        return (y - linear_predictor) / self.sd**2, np.full(y.shape, self.sd**-2)

    def dispersion_terms(self, y: np.ndarray, linear_predictor: np.ndarray) -> np.ndarray:
        """Return two numbers for each row. The ratio of their totals estimates `sd` squared."""
        return np.vstack([(y - linear_predictor) ** 2, np.ones(y.shape)])


class Count(NamedTuple):
    """A negative binomial count. Poisson's likelihood would put any further variation down to the imputed column."""

    sd: float  # of a row's own rate, relative to its expected one

    def log_likelihood(self, y: np.ndarray, linear_predictor: np.ndarray) -> np.ndarray:
        log_mean = np.minimum(linear_predictor, _MAX_LINEAR_PREDICTOR)
        return y * log_mean - (y + self.sd**-2) * np.log1p(self.sd**2 * np.exp(log_mean))

    def derivatives(self, y: np.ndarray, linear_predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = _exp(linear_predictor)
        inflation = 1 + self.sd**2 * mean
        return (y - mean) / inflation, mean / inflation

    def dispersion_terms(self, y: np.ndarray, linear_predictor: np.ndarray) -> np.ndarray:
        scores, information = self.derivatives(y, linear_predictor)
        inflation = 1 + self.sd**2 * _exp(linear_predictor)
        return np.vstack([scores**2 - y / inflation**2, information**2])


class TwoClasses:
    def log_likelihood(self, y: np.ndarray, linear_predictor: np.ndarray) -> np.ndarray:
        log_odds = np.minimum(linear_predictor, _MAX_LINEAR_PREDICTOR)
        return y * log_odds - np.log1p(np.exp(log_odds))

    def derivatives(self, y: np.ndarray, linear_predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        odds = _exp(linear_predictor)
        probability = odds / (1 + odds)
        return y - probability, probability / (1 + odds)


class Events:
    """Cox's model, given its baseline hazard. The linear predictor is the logarithm of a row's cumulative hazard."""

    def log_likelihood(self, y: np.ndarray, linear_predictor: np.ndarray) -> np.ndarray:
        log_hazard = np.minimum(linear_predictor, _MAX_LINEAR_PREDICTOR)
        return y * log_hazard - np.exp(log_hazard)

    def derivatives(self, y: np.ndarray, linear_predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        expected = _exp(linear_predictor)
        return y - expected, expected


RowLikelihood = Measurement | Count | TwoClasses | Events


def _exp(linear_predictor: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(linear_predictor, _MAX_LINEAR_PREDICTOR))
