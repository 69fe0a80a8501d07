"""The radius at which scores are clipped, from a noisy histogram of their norms.

Clipping a residual biases the estimates if the errors are skewed, so only a handful of patients may be clipped. No
histogram can show so few. Its tail is therefore extended by the laws that fit it: Student's t of any scale and weight
of tail, with or without a few patients far out. Each law needs a radius, and one is taken that serves most of them.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

from dsml_flower.methods.regression.private.messages import SIZE_EDGES

_SCALES = 2.0 ** np.arange(-7, 5, 0.125)
_DEGREES_OF_FREEDOM = (2.0, 2.5, 3.2, 4.0, 5.5, 8.0, 14.0, 50.0)
# The share of the patients who are far out, how many times farther, and how likely that is taken to be.
_OUTLIERS = ((0.0, 1.0, 0.92), (0.01, 6.0, 0.02), (0.01, 24.0, 0.02), (0.04, 6.0, 0.02), (0.04, 24.0, 0.02))
# Without evidence, the radius is to stay about as it is.
_USUAL_SCALE = 0.3
_RELUCTANCE = 1.5  # in log odds, against each doubling or halving of the scale
_RADII = 2.0 ** np.arange(-6, 6.1, 0.125)
_MIDDLES = np.append(SIZE_EDGES, SIZE_EDGES[-1] * 2**0.5) / 2**0.25
_MISFIT = 0.15  # No law is expected to come nearer than this to a bin's count.
_CLEAR = 5.0  # standard deviations of the noise. The fit starts a little below the last bin that has so many patients,
_BINS_BELOW = 3  # since it is the tail that matters.
_CONFIDENCE = 0.7
# All that is clipped off, in SDs of the gradient's noise. It points in many directions, so the bias is far smaller.
_ALLOWED_EXCESS = 0.8


class _Laws(NamedTuple):
    bin_shares: np.ndarray  # (laws, bins)
    log_priors: np.ndarray


@cache
def _laws() -> _Laws:
    bin_shares = []
    log_priors = []
    for df, (share, factor, prior) in product(_DEGREES_OF_FREEDOM, _OUTLIERS):
        edges = SIZE_EDGES / _SCALES[:, None]
        above = 2 * ((1 - share) * special.stdtr(df, -edges) + share * special.stdtr(df, -edges / factor))
        bin_shares.append(-np.diff(above, prepend=1, append=0))
        log_priors.append(np.log(prior) - _RELUCTANCE * np.abs(np.log2(_SCALES / _USUAL_SCALE)))
    return _Laws(np.vstack(bin_shares), np.concatenate(log_priors))


def next_radius(sizes: np.ndarray, sizes_sd: float, n_patients: float, gradient_sd: float, longest: float) -> float:
    """Return the radius, in units of the one that the `sizes` were counted in. No score is above `longest`.

    `gradient_sd` is the noise of the total that the radius is for, in units of its radius.
    """
    laws = _laws()
    expected = n_patients * laws.bin_shares
    last_clear = np.flatnonzero(sizes > _CLEAR * sizes_sd).max(initial=0)
    fitted = slice(max(last_clear - _BINS_BELOW, 0), None)
    variances = sizes_sd**2 + (_MISFIT * sizes[fitted]) ** 2
    log_posteriors = laws.log_priors - ((expected[:, fitted] - sizes[fitted]) ** 2 / variances).sum(axis=1) / 2
    posteriors = np.exp(log_posteriors - log_posteriors.max())

    excess_by_radius = np.maximum(np.minimum(_MIDDLES, longest)[:, None] / _RADII - 1, 0)
    is_enough = expected @ excess_by_radius <= _ALLOWED_EXCESS * gradient_sd
    is_too_small = posteriors @ is_enough < _CONFIDENCE * posteriors.sum()
    return float(_RADII[min(is_too_small.sum(), len(_RADII) - 1)])
