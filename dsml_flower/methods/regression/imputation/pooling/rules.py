"""Rubin's (1987) rules, and the tests that go with them, as R's mice and mitml compute them.

The variance *within* is the mean of the imputations' own variances, and that *between* is the variance of their
estimates. The *complete df* are those that one imputation's fit would have.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

_LEAST_MISSING_SHARE = 1e-4  # As in mice. It keeps the df finite where the imputations agree.
_FEWEST_DF_BETWEEN = 4  # With no more, an F statistic has no variance for its df to be matched to.


class PooledEstimate(NamedTuple):
    """One quantity over all imputations."""

    estimate: float
    within: float
    between: float
    n_imputations: int
    complete_df: float

    @property
    def std_error(self) -> float:
        return math.sqrt(self.within + _widened(self.between, self.n_imputations))

    @property
    def missing_share(self) -> float:
        """The share of the variance that is due to the missing values: Rubin's lambda."""
        return _widened(self.between, self.n_imputations) / self.std_error**2 if self.between else 0.0

    @property
    def df(self) -> float:
        """Barnard and Rubin's (1999) degrees of freedom."""
        share = max(self.missing_share, _LEAST_MISSING_SHARE)
        of_large_samples = (self.n_imputations - 1) / share**2
        if math.isinf(self.complete_df) or share >= 1:
            return of_large_samples
        of_observed_values = _adjusted(self.complete_df) * (1 - share)
        return 1 / (1 / of_large_samples + 1 / of_observed_values)

    @property
    def fmi(self) -> float:
        """The fraction of missing information."""
        return self.missing_share + (1 - self.missing_share) * 2 / (self.df + 3)

    @property
    def monte_carlo_error(self) -> float:
        """The SD by which the estimate would vary if the same rows were imputed afresh."""
        return math.sqrt(self.between / self.n_imputations)


def pool_estimates(estimates: Sequence[float], errors: Sequence[float], complete_df: float) -> PooledEstimate:
    """Pool one quantity, from each imputation's estimate and standard error."""
    within = float(np.mean(np.square(errors)))
    between = float(np.var(estimates, ddof=1))
    return PooledEstimate(float(np.mean(estimates)), within, between, len(estimates), complete_df)


class PooledVector(NamedTuple):
    """Several quantities over all imputations. A contrast is a row of their multiples."""

    mean: np.ndarray
    within: np.ndarray
    between: np.ndarray
    n_imputations: int
    complete_df_of: Callable[[np.ndarray], float]  # of one contrast or several

    @property
    def covariance(self) -> np.ndarray:
        return self.within + (1 + 1 / self.n_imputations) * self.between

    def of(self, contrast: np.ndarray) -> PooledEstimate:
        within = max(float(contrast @ self.within @ contrast), 0.0)
        between = max(float(contrast @ self.between @ contrast), 0.0)
        return PooledEstimate(
            float(contrast @ self.mean), within, between, self.n_imputations, self.complete_df_of(contrast)
        )

    def covariance_in_a_test(self, contrasts: np.ndarray) -> np.ndarray:
        """Return the covariance of the test D1 (Li, Raghunathan and Rubin, 1991).

        A few imputations cannot estimate a whole matrix, so it takes every contrast to lack the same share.
        """
        return (1 + self._mean_increase(contrasts)) * contrasts @ self.within @ contrasts.T

    def df_of(self, contrasts: np.ndarray) -> float:
        """Return the df of one contrast, or the denominator's df in the test of several."""
        contrasts = np.atleast_2d(contrasts)
        if len(contrasts) == 1:
            return self.of(contrasts[0]).df
        return _df_of_d1(
            len(contrasts), self.n_imputations, self._mean_increase(contrasts), self.complete_df_of(contrasts)
        )

    def _mean_increase(self, contrasts: np.ndarray) -> float:
        """Return by what share the missing values raise the contrasts' variances, on average."""
        errors = np.sqrt(np.einsum("ij,ij->i", contrasts @ self.within, contrasts))
        standardised = contrasts / np.where(errors > 0, errors, 1)[:, None]
        precision = np.linalg.pinv(standardised @ self.within @ standardised.T, hermitian=True)
        mean_ratio = float(np.trace(precision @ standardised @ self.between @ standardised.T)) / len(contrasts)
        return _widened(max(mean_ratio, 0.0), self.n_imputations)


def pool_vectors(
    estimates: Sequence[np.ndarray], covariances: Sequence[np.ndarray], complete_df_of: Callable[[np.ndarray], float]
) -> PooledVector:
    """Pool several quantities, from each imputation's estimates and their covariance."""
    count = len(estimates)
    mean = np.mean(estimates, axis=0)
    deviations = np.array(estimates) - mean
    within = np.sum(covariances, axis=0) / count
    return PooledVector(mean, within, deviations.T @ deviations / (count - 1), count, complete_df_of)


class PooledTest(NamedTuple):
    statistic: float  # on the scale of a chi-squared: F times its numerator's df
    df: int
    p_value: float


def pool_tests(statistics: Sequence[float], df: int) -> PooledTest:
    """Pool each imputation's chi-squared by the rule D2 (Li, Meng, Raghunathan and Rubin, 1991)."""
    from scipy import special  # SciPy is slow to import.

    count = len(statistics)
    increase = _widened(float(np.var(np.sqrt(statistics), ddof=1)), count)
    ratio = (float(np.mean(statistics)) / df - increase * (count + 1) / (count - 1)) / (1 + increase)
    ratio = max(ratio, 0.0)
    share = max(increase / (1 + increase), _LEAST_MISSING_SHARE)
    denominator_df = df ** (-3 / count) * (count - 1) / share**2
    return PooledTest(ratio * df, df, float(special.fdtrc(df, denominator_df, ratio)))


def _widened(between: float, count: int) -> float:
    """Allow for the mean's being of only so many imputations."""
    return (1 + 1 / count) * between


def _adjusted(complete_df: float) -> float:
    """Return the df that are left if nothing is missing."""
    return complete_df * (complete_df + 1) / (complete_df + 3)


def _df_of_d1(n_contrasts: int, count: int, increase: float, complete_df: float) -> float:
    """Return Reiter's (2007) df. Too few imputations or rows leave them undefined, and a cautious bound then serves."""
    df_between = n_contrasts * (count - 1)
    if math.isinf(complete_df):
        return _large_sample_df_of_d1(n_contrasts, df_between, increase)
    adjusted_df = _adjusted(complete_df)
    if df_between > _FEWEST_DF_BETWEEN:
        excess = increase * df_between / (df_between - 2)
        if adjusted_df > 4 * (1 + excess):
            return _reiters_df(df_between, excess, adjusted_df)
    return min(_large_sample_df_of_d1(n_contrasts, df_between, increase), adjusted_df / (1 + increase))


def _large_sample_df_of_d1(n_contrasts: int, df_between: int, increase: float) -> float:
    increase = max(increase, _LEAST_MISSING_SHARE)
    if df_between > _FEWEST_DF_BETWEEN:
        return 4 + (df_between - 4) * (1 + (1 - 2 / df_between) / increase) ** 2
    return df_between * (1 + 1 / n_contrasts) * (1 + 1 / increase) ** 2 / 2


def _reiters_df(df_between: int, excess: float, adjusted_df: float) -> float:
    """The `excess` is the mean increase, raised to its expectation given the df between the imputations."""
    growth = 1 + excess
    less_two = adjusted_df - 2 * growth
    less_four = adjusted_df - 4 * growth
    ratio = less_two / less_four
    first_order = ratio / growth**2
    higher_orders = (8 * ratio + 4) / growth + 4 / less_two + (16 * ratio + 8) / less_four
    of_imputations = excess**2 * (first_order + higher_orders / less_four) / (df_between - 4)
    return 4 + 1 / (1 / less_four + of_imputations)
