"""The variance of a site's own intercept, which only that site can work out."""

import numpy as np

from dsml_flower.methods.regression.messages import FitIntercept
from dsml_flower.methods.regression.profiling import Elimination

_MAX_VARIANCE = 1e7  # Beyond this, the site's rows are all but separated.


def intercept_variances(
    request: FitIntercept, hessian: np.ndarray, score_products: np.ndarray | None, lacking: np.ndarray
) -> tuple[float | None, ...]:
    """Return the variance of each of the site's intercepts, or None where one is not estimable.

    A variance has a direct part, from the site's own rows at fixed slopes, and a part that comes through the slopes.
    With `score_products` it is a sandwich.
    """
    eliminate = Elimination(hessian, request.coef.shape[1])

    def variance_of(contrast: np.ndarray) -> float | None:
        direct = np.zeros(len(hessian))
        direct[eliminate.is_intercept] = eliminate.inverse @ contrast
        direct_variance = contrast @ direct[eliminate.is_intercept]
        by_slopes = eliminate.left(np.kron(contrast, np.append(-request.centre, 1)))
        is_unbounded = np.linalg.norm(by_slopes @ request.unbounded) > 1e-4 * np.hypot(1, np.linalg.norm(by_slopes))
        needs_a_lacking_class = np.append(contrast.sum(), contrast)[lacking].any()
        if is_unbounded or needs_a_lacking_class or not 0 < direct_variance < _MAX_VARIANCE:
            return None
        if score_products is None:
            return float(direct_variance + by_slopes @ request.covariance @ by_slopes)
        between_parts = by_slopes @ request.covariance @ eliminate.left(score_products @ direct)
        from_own_rows = request.correction * (2 * between_parts + direct @ score_products @ direct)
        return float(by_slopes @ request.clustered @ by_slopes + from_own_rows)

    return tuple(variance_of(contrast) for contrast in request.contrasts)
