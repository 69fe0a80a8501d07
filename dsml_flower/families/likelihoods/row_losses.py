"""One row's loss with four derivatives in its linear predictor, which a mixed model integrates over random effects.

The loss is half the deviance. The arguments broadcast against each other, and no weight is applied.
"""

from typing import Protocol

import numpy as np

_MAX_LOG_MEAN = 100.0  # Only a bad trial step gets here, and it must not overflow.


class RowLoss(Protocol):
    """Its third derivative is nowhere larger than its second, which the search for the effects' modes relies on."""

    def loss(self, y: np.ndarray, linear_predictor: np.ndarray) -> np.ndarray: ...

    def slope_and_curvature(self, y: np.ndarray, linear_predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...

    def third_and_fourth(self, linear_predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...


class LogisticLoss:
    """Everything is made from exp(-|log odds|), which cannot overflow and keeps a small probability's digits."""

    def loss(self, y: np.ndarray, linear_predictor: np.ndarray) -> np.ndarray:
        against_outcome = (1 - 2 * y) * linear_predictor
        return np.maximum(against_outcome, 0) + np.log1p(np.exp(-np.abs(against_outcome)))

    def slope_and_curvature(self, y: np.ndarray, linear_predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        odds = np.exp(-np.abs(linear_predictor))
        p_less_likely = odds / (1 + odds)
        is_likelier = linear_predictor > 0
        slope = (is_likelier - y) + np.where(is_likelier, -p_less_likely, p_less_likely)
        return slope, p_less_likely * (1 - p_less_likely)

    def third_and_fourth(self, linear_predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        odds = np.exp(-np.abs(linear_predictor))
        curvature = odds / np.square(1 + odds)
        return -curvature * np.tanh(linear_predictor / 2), curvature * (1 - 6 * curvature)


class PoissonLoss:
    """The linear predictor includes the log exposure."""

    def loss(self, y: np.ndarray, linear_predictor: np.ndarray) -> np.ndarray:
        return _mean(linear_predictor) - y * (linear_predictor + (1 - np.log(np.maximum(y, 1))))

    def slope_and_curvature(self, y: np.ndarray, linear_predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = _mean(linear_predictor)
        return mean - y, mean

    def third_and_fourth(self, linear_predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = _mean(linear_predictor)
        return mean, mean


def _mean(log_mean: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(log_mean, _MAX_LOG_MEAN))
