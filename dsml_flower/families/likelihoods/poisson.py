"""Poisson's likelihood, with a log link."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from dsml_flower.families.likelihoods.base import ALL_ROWS, HALF_A_ROW, MAX_LINEAR_PREDICTOR, NEVER, Likelihood
from dsml_flower.families.likelihoods.matrix import Derivatives, RowTerms

_LARGE_COUNT = 10


class _Means(NamedTuple):
    log_mean: np.ndarray
    curvature: np.ndarray  # The mean, up to the ceiling.
    excess: np.ndarray  # How far the log mean lies beyond the ceiling.


@dataclass
class PoissonLikelihood(Likelihood):
    offset: np.ndarray
    ceiling: float  # A log mean far above any count. The loss goes on from there as a parabola, and cannot overflow.

    def _means(self, linear_predictor: np.ndarray, rows: slice) -> _Means:
        log_mean = linear_predictor[0] + self.offset[rows]
        return _Means(log_mean, np.exp(np.minimum(log_mean, self.ceiling)), np.maximum(log_mean - self.ceiling, 0))

    def by_row(self, linear_predictor: np.ndarray, rows: slice, floor: float = 0.0) -> RowTerms:
        log_mean, curvature, excess = self._means(linear_predictor, rows)
        y = self.y[rows]
        weights = self.weights[rows]
        log_ratio = log_mean - np.log(np.maximum(y, 1))
        losses = curvature * (1 + excess + excess**2 / 2) - y * (1 + log_ratio)
        # Near a large count those two terms nearly cancel, which this form avoids.
        near = np.flatnonzero((y > _LARGE_COUNT) & (np.abs(log_ratio) < 1))
        losses[near] = y[near] * (np.expm1(log_ratio[near]) - log_ratio[near])
        slopes = weights * (curvature * (1 + excess) - y)
        return weights @ losses, slopes[None], weights * (curvature + floor)

    def with_pearson(self, coef: np.ndarray) -> tuple[Derivatives, float]:
        """Both come from one pass over the rows."""
        pearson_by_block = []

        def by_row(linear_predictor: np.ndarray, rows: slice) -> RowTerms:
            _, curvature, excess = self._means(linear_predictor, rows)
            y = self.y[rows]
            mean = curvature * (1 + excess)
            variance = np.maximum(mean, 1e-9 * y**2 + 1e-300)  # The floor keeps a row's term finite.
            pearson_by_block.append(self.weights[rows] @ (np.square(y - mean) / variance))
            return self.by_row(linear_predictor, rows)

        derivatives = self.X.derivatives(coef, by_row)
        return derivatives, float(sum(pearson_by_block))

    def intercepts(self, slopes: np.ndarray, guess: bool = False) -> np.ndarray:
        log_means = self.offset
        if slopes.any():
            log_means = log_means + self.X.times(slopes)[0]
        log_expected = log_means.max() + np.log(self.weights @ np.exp(log_means - log_means.max()))
        events = self.weights @ self.y
        intercept = np.log(events or HALF_A_ROW) - log_expected
        if not events and not guess:
            intercept -= NEVER
        return np.array([intercept])

    def sums_for_intercepts(self, slopes: np.ndarray) -> np.ndarray:
        means = np.exp(np.minimum(self.X.times(slopes), MAX_LINEAR_PREDICTOR) + self.offset)
        return np.array([[self.weights @ self.y], means @ self.weights])

    def lacking(self) -> np.ndarray:
        return np.array([False, not self.y.any()])

    def saturated(self) -> float:
        counts, positions = np.unique(self.y, return_inverse=True)
        by_count = np.array([y * math.log(y or 1) - y - math.lgamma(y + 1) for y in counts])
        return float(self.weights @ by_count[positions])

    def start(self) -> np.ndarray:
        return self.with_intercepts(np.zeros((1, self.X.width)), guess=True)

    def every(self, step: int) -> Self:
        return replace(super().every(step), offset=self.offset[::step])

    def skews(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means = self._means(self.X.times(coef), ALL_ROWS)
        return self.weights * means.curvature, np.ones(len(self.y))
