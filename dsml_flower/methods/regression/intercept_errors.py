"""The variance of a site's own intercept, which only that site can work out."""

import numpy as np

from dsml_flower.methods.regression.messages import FitIntercept
from dsml_flower.methods.regression.profiling import Elimination


def intercept_variances(
    request: FitIntercept, hessian: np.ndarray, products: np.ndarray | None, lacking: np.ndarray
) -> tuple[float | None, ...]:
    """From the site's own Hessian, and its score `products` for a sandwich. None is not estimable."""
    eliminate = Elimination(hessian, request.coef.shape[1])

    def variance(contrast: np.ndarray) -> float | None:
        """It has a part from the site's own rows at fixed slopes, and one from the slopes."""
        direct = np.zeros(len(hessian))
        direct[eliminate.is_intercept] = eliminate.inverse @ contrast
        through = eliminate.left(np.kron(contrast, np.append(-request.centre, 1)))
        own = contrast @ direct[eliminate.is_intercept]
        drifts = np.linalg.norm(through @ request.unbounded) > 1e-4 * np.hypot(1, np.linalg.norm(through))
        if drifts or np.append(contrast.sum(), contrast)[lacking].any() or not 0 < own < 1e7:
            return None
        if products is None:
            return float(own + through @ request.covariance @ through)
        crossed = through @ request.covariance @ eliminate.left(products @ direct)
        return float(
            through @ request.clustered @ through + request.correction * (2 * crossed + direct @ products @ direct)
        )

    return tuple(map(variance, request.contrasts))
