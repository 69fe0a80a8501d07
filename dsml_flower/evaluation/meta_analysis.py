"""A random-effects meta-analysis of the sites' own estimates, as metafor's `rma(test = "knha")` gives it.

Site i has the estimate y_i ~ N(mu, v_i + tau²), where v_i is its squared standard error. tau² is found by restricted
maximum likelihood (REML). The interval of mu is Hartung and Knapp's (2001), and I² is Higgins and Thompson's (2002).
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from dsml_flower.evaluation.clinical import Z
from dsml_flower.report.two_stage import MetaAnalysis

_GRID_POINTS = 200
_SMALLEST_SHARE = 1e-6  # of the least variance. The grid's first interval holds any smaller tau².
_BISECTIONS = 50


def meta_analyse(estimates: Sequence[float], standard_errors: Sequence[float]) -> MetaAnalysis:
    """Pool two or more estimates, whose standard errors are above 0."""
    y = np.array(estimates, float)
    variances = np.square(np.array(standard_errors, float))
    df = len(y) - 1
    tau_squared = _restricted_maximum(y, variances)
    weights = 1 / (variances + tau_squared)
    mean = float(np.average(y, weights=weights))

    # Hartung and Knapp scale the variance by the scatter that is seen, and take Student's t for the normal law.
    usual_error = math.sqrt(1 / weights.sum())
    std_error = usual_error * math.sqrt(weights @ np.square(y - mean) / df)
    t = float(special.stdtrit(df, 0.975))
    margin = t * std_error
    prediction_margin = t * math.sqrt(tau_squared + std_error**2)
    return MetaAnalysis(
        estimate=mean,
        std_error=std_error,
        interval=(mean - margin, mean + margin),
        prediction_interval=(mean - prediction_margin, mean + prediction_margin),
        p_value=2 * float(special.stdtr(df, -abs(mean) / std_error)) if std_error else None,
        tau_squared=tau_squared,
        i_squared=tau_squared / (tau_squared + _typical_variance(variances)),
        is_too_narrow=margin < Z * usual_error,
    )


def _typical_variance(variances: np.ndarray) -> float:
    """Return the variance within a site against which I² sets that between sites."""
    weights = 1 / variances
    return float((len(weights) - 1) / (weights.sum() - weights @ weights / weights.sum()))


def _restricted_maximum(y: np.ndarray, variances: np.ndarray) -> float:
    """Return the tau² of the highest restricted likelihood.

    The likelihood can have several peaks, and Fisher's scoring can circle round one for ever. So a grid finds each
    interval in which the score turns negative, bisection finds its peak, and the highest wins.
    """
    # Beyond both the largest variance and twice that of the estimates, the score is negative.
    beyond_every_peak = 2 * max(variances.max(), 2 * y.var(ddof=1))
    grid = np.append(0, np.geomspace(_SMALLEST_SHARE * variances.min(), beyond_every_peak, _GRID_POINTS))
    is_rising = _score(grid, y, variances) > 0
    before_a_peak = np.flatnonzero(is_rising[:-1] & ~is_rising[1:])
    low = grid[before_a_peak]
    high = grid[before_a_peak + 1]
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        is_rising = _score(middle, y, variances) > 0
        low = np.where(is_rising, middle, low)
        high = np.where(is_rising, high, middle)
    peaks = np.append(0, low)
    return float(peaks[_log_likelihood(peaks, y, variances).argmax()])


def _weights_and_residuals(tau_squared: np.ndarray, y: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the sites' weights, and their estimates less the weighted mean, with a line for each tau²."""
    weights = 1 / (variances + tau_squared[:, None])
    means = weights @ y / weights.sum(axis=1)
    return weights, y - means[:, None]


def _log_likelihood(tau_squared: np.ndarray, y: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return twice the restricted log-likelihood at each tau², without its constant."""
    weights, residuals = _weights_and_residuals(tau_squared, y, variances)
    return np.sum(np.log(weights) - weights * residuals**2, axis=1) - np.log(weights.sum(axis=1))


def _score(tau_squared: np.ndarray, y: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return the derivative of `_log_likelihood` at each tau²."""
    weights, residuals = _weights_and_residuals(tau_squared, y, variances)
    expected_scatter = weights.sum(axis=1) - np.square(weights).sum(axis=1) / weights.sum(axis=1)
    return np.square(weights * residuals).sum(axis=1) - expected_scatter
