"""Link functions, which take an outcome's mean to the linear predictor."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

_MAX_LOG_MEAN = 2 * math.log(1e30)  # Beyond any real mean, and its square is still a float.
_MIN_SUM = 1e-12


class Link:
    keeps_unit = False  # Whether the linear predictor is in the outcome's own unit.
    onnx_inverse: tuple[str, ...] | None = None  # The ONNX operators that make the inverse, in order, if any do.

    def inverse(self, linear_predictor: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def finite_inverse(self, linear_predictor: np.ndarray) -> np.ndarray:
        """Return the inverse, capped so that sums of errors do not overflow."""
        return self.inverse(linear_predictor)

    def intercept_sums(self, y: np.ndarray, linear_predictor: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return two sums, shaped (2, 1), from whose totals `intercept_from` finds an intercept for all sites.

        `linear_predictor` has no intercept, and is shaped (1, rows).
        """
        raise NotImplementedError

    def intercept_from(self, totals: np.ndarray) -> np.ndarray:
        """Return the intercept at which the predictions add up to the outcomes."""
        raise NotImplementedError


class IdentityLink(Link):
    keeps_unit = True
    onnx_inverse = ()

    def inverse(self, linear_predictor: np.ndarray) -> np.ndarray:
        return linear_predictor

    def intercept_sums(self, y: np.ndarray, linear_predictor: np.ndarray, weights: np.ndarray) -> np.ndarray:
        import numpy as np

        return np.array([(y - linear_predictor) @ weights, [weights.sum()]])

    def intercept_from(self, totals: np.ndarray) -> np.ndarray:
        residuals, weights = totals
        return residuals / weights


class LogLink(Link):
    onnx_inverse = ("Exp",)

    def inverse(self, linear_predictor: np.ndarray) -> np.ndarray:
        import numpy as np

        with np.errstate(over="ignore"):
            return np.exp(linear_predictor)

    def finite_inverse(self, linear_predictor: np.ndarray) -> np.ndarray:
        return self.inverse(linear_predictor.clip(max=_MAX_LOG_MEAN))

    def intercept_sums(self, y: np.ndarray, linear_predictor: np.ndarray, weights: np.ndarray) -> np.ndarray:
        import numpy as np

        return np.array([[weights @ y], self.finite_inverse(linear_predictor) @ weights])

    def intercept_from(self, totals: np.ndarray) -> np.ndarray:
        return _log_ratio(totals)


class LogitLink(Link):
    """The log odds of each class against the first. The predictor of classes computes and exports the inverse."""

    def intercept_from(self, totals: np.ndarray) -> np.ndarray:
        return _log_ratio(totals)


def _log_ratio(totals: np.ndarray) -> np.ndarray:
    import numpy as np

    observed, expected = np.log(np.maximum(totals, _MIN_SUM))
    return observed - expected
