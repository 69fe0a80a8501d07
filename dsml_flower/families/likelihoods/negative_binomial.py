"""The negative binomial likelihood, with a log link and a variance of mean + alpha * mean^2, where alpha is 1 / theta.

The one extra parameter is the overdispersion, log(1 + alpha * the study's mean count). It is 0 for Poisson's counts,
and the loss is nearly a parabola in it for counts of any size. Every formula here holds at alpha = 0 too.

A row's loss is half its deviance, less what the log-likelihood of a perfect fit gains over Poisson's. The Hessian is
that of MASS::glm.nb: the expected information of the coefficients, the observed one of theta, and none between them.
It gives the standard errors. Newton's steps take the `observed_hessian`, since with few rows they would not settle.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dsml_flower.families.likelihoods.base import Scores
from dsml_flower.families.likelihoods.extra_parameters import ExtraSums, LikelihoodWithExtra, best_intercept
from dsml_flower.families.likelihoods.matrix import Derivatives
from dsml_flower.families.likelihoods.poisson import PoissonLikelihood

_MAX_OVERDISPERSION = 30.0  # A variance of 1e13 times the mean.
_MIN_LOG_MEAN = -300.0
_MAX_SUM = 1e15  # A wild trial step must still give sums that can be masked.
_ABOVE_MINUS_ONE = -1 + 1e-15
_SERIES_BELOW = 0.01
_SERIES = np.polynomial.Polynomial([(-1) ** power / (power + 2) for power in range(9)])
_SUMMED_UP_TO = 256  # From this count on, Euler and Maclaurin's formula errs by under 1e-9.
_LONGEST_STEP = 1.5  # Of the overdispersion.
_LEAST_CURVATURE_OF_A_ROW = 0.02  # In a site's own fit. A row with a large count has about 0.5.
_LEAST_CURVATURE = 1e-3


def _log_remainder(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (z - log(1 + z)) / z^2 and its derivative, by their series where the difference would lose its digits."""
    is_small = np.abs(z) < _SERIES_BELOW
    large = np.where(is_small, 1.0, np.maximum(z, _ABOVE_MINUS_ONE))
    value = (large - np.log1p(large)) / large**2
    slope = (1 / (1 + large) - 2 * value) / large
    value[is_small] = _SERIES(z[is_small])
    slope[is_small] = _SERIES.deriv()(z[is_small])
    return value, slope


def _half_deviances(y: np.ndarray, mean: np.ndarray, alpha: float) -> np.ndarray:
    residuals = (y - mean) / (1 + alpha * mean)
    z = alpha * residuals
    log_ratio = np.log1p(np.maximum((y - mean) / (mean * (1 + alpha * y)), _ABOVE_MINUS_ONE))
    return y * log_ratio - residuals * (1 - z * _log_remainder(z)[0])


def _gains_of_a_perfect_fit(y: np.ndarray, alpha: float) -> np.ndarray:
    """Return what a perfect fit's log-likelihood gains over Poisson's, and two derivatives in alpha, as (3, rows).

    It is the sum of log(1 + alpha * j) over j below the count, less the integral of the same from 0 to the count.
    """
    j = np.arange(_SUMMED_UP_TO + 1.0)
    ratios = j / (1 + alpha * j)
    terms = np.array([np.log1p(alpha * j), ratios, -(ratios**2)])
    remainder, remainder_slope = _log_remainder(alpha * j)
    integrals = np.array([j * (terms[0] - alpha * j * remainder), j**2 * remainder, j**3 * remainder_slope])
    by_count = terms.cumsum(axis=1) - terms - integrals

    def end_terms(counts: np.ndarray) -> np.ndarray:
        """Return the terms of Euler and Maclaurin's formula at one end of a sum."""
        q = 1 / (1 + alpha * counts)
        value = alpha * q / 12 - np.log1p(alpha * counts) / 2
        return np.array([value, q**2 / 12 - counts * q / 2, (counts * q) ** 2 / 2 - counts * q**3 / 6])

    gains = by_count[:, np.rint(np.minimum(y, _SUMMED_UP_TO)).astype(int)]
    is_large = y > _SUMMED_UP_TO
    gains[:, is_large] += end_terms(y[is_large]) - end_terms(j[-1:])
    return gains


def _within_bound(overdispersion: float, slope: float, curvature: float, least_curvature: float) -> tuple[float, float]:
    """Return the slope and curvature from which Newton's step is downhill, short, and ends at 0 or above."""
    curvature = max(curvature, least_curvature, abs(slope) / _LONGEST_STEP)
    end_of_step = max(max(overdispersion, 0) - slope / curvature, 0)
    return curvature * (overdispersion - end_of_step), curvature


def steer(derivatives: Derivatives, place: int, overdispersion: float, least_curvature: float) -> None:
    """Leave the derivatives if Newton's step is sound. Otherwise the overdispersion takes a step of its own."""
    _, gradient, hessian = derivatives
    others = np.flatnonzero(np.arange(len(gradient)) != place)
    between = hessian[place, others]
    response = np.linalg.lstsq(hessian[np.ix_(others, others)], between, rcond=None)[0]
    profile_curvature = hessian[place, place] - response @ between
    if overdispersion >= 0 and profile_curvature > least_curvature:
        step = (response @ gradient[others] - gradient[place]) / profile_curvature
        if abs(step) < _LONGEST_STEP and overdispersion + step > 0:
            return
    hessian[place, others] = 0
    hessian[others, place] = 0
    slope, curvature = _within_bound(overdispersion, gradient[place], hessian[place, place], least_curvature)
    gradient[place] = slope
    hessian[place, place] = curvature


@dataclass
class NegativeBinomialLikelihood(LikelihoodWithExtra):
    poisson: PoissonLikelihood  # Of the same rows. It has their offset, and the ceiling on a log mean.
    mean_count: float  # Over all sites.

    @property
    def n_extra(self) -> int:
        return 1

    def _alpha(self, extra: np.ndarray) -> float:
        return math.expm1(min(max(extra[0], 0), _MAX_OVERDISPERSION)) / self.mean_count

    def _means(self, linear_predictor: np.ndarray) -> np.ndarray:
        return np.exp(np.clip(linear_predictor + self.poisson.offset, _MIN_LOG_MEAN, self.poisson.ceiling))

    def row_terms(self, linear_predictor: np.ndarray, extra: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        alpha = self._alpha(extra)
        mean = self._means(linear_predictor)
        losses = _half_deviances(self.y, mean, alpha) - _gains_of_a_perfect_fit(self.y, alpha)[0]
        inflation = 1 + alpha * mean
        return float(self.weights @ losses), (mean - self.y) / inflation, mean / inflation

    def _by_overdispersion(self, linear_predictor: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and second derivatives of each row's loss in the overdispersion."""
        alpha = self._alpha(extra)
        mean = self._means(linear_predictor)
        inflation = 1 + alpha * mean
        residuals = (self.y - mean) / inflation
        remainder, remainder_slope = _log_remainder(alpha * residuals)
        gains = _gains_of_a_perfect_fit(self.y, alpha)
        first = -(residuals**2) * remainder - gains[1]
        second = residuals**2 * (2 * mean * remainder - residuals * remainder_slope) / inflation - gains[2]
        growth = alpha + 1 / self.mean_count  # Both derivatives of alpha in the overdispersion.
        return growth * first, growth**2 * second + growth * first

    def extra_sums(self, linear_predictor: np.ndarray, extra: np.ndarray, curved: bool) -> ExtraSums:
        by_row = np.array(self._by_overdispersion(linear_predictor, extra))
        slope, curvature = np.clip(by_row @ self.weights, -_MAX_SUM, _MAX_SUM)
        if self.is_for_a_start:
            least_curvature = _LEAST_CURVATURE + _LEAST_CURVATURE_OF_A_ROW * self.weights @ (self.y > 0)
            slope, curvature = _within_bound(extra[0], slope, curvature, least_curvature)
        return ExtraSums(np.array([slope]), np.array([[curvature]]), np.zeros((1, self.X.width + 1)))

    def extra_scores(self, linear_predictor: np.ndarray, extra: np.ndarray) -> Scores:
        slopes = self._by_overdispersion(linear_predictor, extra)[0]
        return lambda row_indices: slopes[row_indices, None]

    def with_pearson(self, coef: np.ndarray) -> tuple[Derivatives, float]:
        linear_predictor, extra = self.predictors_at(coef)
        mean = self._means(linear_predictor)
        variance = np.maximum(mean * (1 + self._alpha(extra) * mean), 1e-9 * self.y**2)  # The floor keeps it finite.
        return self.derivatives(coef), float(self.weights @ (np.square(self.y - mean) / variance))

    def observed_hessian(self, coef: np.ndarray, information: np.ndarray) -> np.ndarray:
        """Return the loss's second derivatives. `information` is the Hessian that `derivatives` gave at `coef`."""
        linear_predictor, extra = self.predictors_at(coef)
        alpha = self._alpha(extra)
        mean = self._means(linear_predictor)
        shares = self.weights * mean / np.square(1 + alpha * mean)
        curvatures = shares * (1 + alpha * self.y)
        mixed = shares * (self.y - mean) * (alpha + 1 / self.mean_count)
        # With the mixed derivatives in the place of the rows' slopes, one pass sums both.
        sums = self.X.derivatives(self.split(coef)[0], lambda _, rows: (0.0, mixed[None, rows], curvatures[rows]))
        place = self.X.width
        between = np.clip(sums.gradient, -_MAX_SUM, _MAX_SUM)
        without_its_row = np.insert(sums.hessian, place, between, axis=1)
        return np.insert(without_its_row, place, np.insert(between, place, information[place, place]), axis=0)

    def deviance(self, coef: np.ndarray) -> float:
        linear_predictor, extra = self.predictors_at(coef)
        return 2 * float(self.weights @ _half_deviances(self.y, self._means(linear_predictor), self._alpha(extra)))

    def intercepts(self, slopes: np.ndarray, guess: bool = False) -> np.ndarray:
        of_poisson = self.poisson.intercepts(self.split(slopes)[0], guess)
        if self.lacking().any():
            return of_poisson
        linear_predictor, extra = self.predictors_at(slopes)
        alpha = self._alpha(extra)

        def derivatives_at(intercept: float) -> tuple[float, float]:
            mean = self._means(linear_predictor + intercept)
            inflation = 1 + alpha * mean
            curvatures = mean * (1 + alpha * self.y) / inflation**2
            return self.weights @ ((mean - self.y) / inflation), self.weights @ curvatures

        return np.array([best_intercept(derivatives_at, of_poisson[0])])

    def sums_for_intercepts(self, slopes: np.ndarray) -> np.ndarray:
        return self.poisson.sums_for_intercepts(self.split(slopes)[0])

    def lacking(self) -> np.ndarray:
        return self.poisson.lacking()

    def saturated(self) -> float:
        return self.poisson.saturated()

    def start(self) -> np.ndarray:
        """Start from Poisson's intercept, and from the overdispersion that the moments about it give."""
        coef = self.poisson.start()
        mean = self._means(np.full(len(self.y), coef[0, -1]))
        alpha = self.weights @ (np.square(self.y - mean) - self.y) / (self.weights @ mean**2)
        overdispersion = math.log1p(max(alpha, 0) * self.mean_count) if self.y.any() else 0.0
        return np.insert(coef, self.X.width, overdispersion, axis=1)

    def every(self, step: int) -> Self:
        poisson = self.poisson.every(step)
        return replace(self, X=poisson.X, y=poisson.y, weights=poisson.weights, poisson=poisson)
