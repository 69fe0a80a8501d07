"""The variance of a site's own intercept, which only that site can work out."""

import numpy as np

from dsml_flower.methods.regression.messages import FitIntercept
from dsml_flower.methods.regression.profiling import Elimination

_MAX_VARIANCE = 1e7  # Beyond this, the site's rows are all but separated.
_MAX_UNBOUNDED_SHARE = 1e-4  # An estimable intercept depends no more than this on slopes that have no estimate.


def intercept_variances(
    request: FitIntercept, hessian: np.ndarray, score_products: np.ndarray | None, lacking: np.ndarray
) -> tuple[float | None, ...]:
    """Return the variance of each of the site's intercepts, or None where one is not estimable.

    A variance has a direct part, from the site's own rows at fixed slopes, and a part that comes through the slopes.
    With `score_products` it is a sandwich.

    `lacking` says which classes have no row at the site. `request.covariance` is the slopes' covariance by the model,
    and `request.clustered` is their sandwich.
    """
    eliminate = Elimination(hessian, request.coef.shape[1])

    def variance_of(contrast: np.ndarray) -> float | None:
        """Return the variance of one class's intercept against the reference class."""
        direct = np.zeros(len(hessian))
        direct[eliminate.is_intercept] = eliminate.inverse @ contrast
        direct_variance = contrast @ direct[eliminate.is_intercept]
        # This is how the table's intercept moves with the slopes, when the site's best intercept follows them.
        by_slopes = eliminate.left(np.kron(contrast, np.append(-request.centre, 1)))
        length = np.hypot(1, np.linalg.norm(by_slopes))
        is_unbounded = np.linalg.norm(by_slopes @ request.unbounded) > _MAX_UNBOUNDED_SHARE * length
        # The first class has no parameter. It enters a contrast whose other entries do not cancel.
        needs_a_lacking_class = np.append(contrast.sum(), contrast)[lacking].any()
        if is_unbounded or needs_a_lacking_class or not 0 < direct_variance < _MAX_VARIANCE:
            return None
        if score_products is None:
            return float(direct_variance + by_slopes @ request.covariance @ by_slopes)
        between_parts = by_slopes @ request.covariance @ eliminate.left(score_products @ direct)
        from_own_rows = request.correction * (2 * between_parts + direct @ score_products @ direct)
        return float(by_slopes @ request.clustered @ by_slopes + from_own_rows)

    return tuple(variance_of(contrast) for contrast in request.contrasts)
