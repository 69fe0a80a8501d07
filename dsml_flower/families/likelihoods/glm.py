"""The likelihood of any generalised linear model, from its family's `row_derivatives` and `variance`."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dsml_flower.families.base import Family
from dsml_flower.families.likelihoods.base import ALL_ROWS, HALF_A_ROW, NEVER, AtScores, Likelihood
from dsml_flower.families.likelihoods.matrix import Derivatives, RowTerms
from dsml_flower.families.links import LogLink

_MAX_STEPS = 200
_SETTLED = 1e-10  # The intercept's last step, relative to its size.
_MAX_LOG_LINEAR = 50.0  # A trial step far beyond this must still give finite sums, which masking needs.


@dataclass
class GlmLikelihood(Likelihood):
    family: Family
    offset: np.ndarray
    is_made_convex: bool = False

    def by_row(self, linear_predictor: np.ndarray, rows: slice, floor: float = 0.0) -> RowTerms:
        losses, slopes, curvatures = self.family.row_derivatives(
            self.y[rows], self._with_offset(linear_predictor, rows)
        )
        if self.is_made_convex:
            curvatures = np.abs(curvatures)
        weights = self.weights[rows]
        return weights @ losses, (weights * slopes)[None], weights * (curvatures + floor)

    def _block_at_scores(self, scores: np.ndarray, rows: slice) -> AtScores:
        loss, slopes, curvatures = self.made_convex().by_row(scores, rows)
        return AtScores(loss, slopes, curvatures[None])

    def made_convex(self) -> Self:
        return replace(self, is_made_convex=True)

    def _with_offset(self, linear_predictor: np.ndarray, rows: slice) -> np.ndarray:
        whole = linear_predictor[0] + self.offset[rows]
        if isinstance(self.family.link, LogLink):
            return whole.clip(-_MAX_LOG_LINEAR, _MAX_LOG_LINEAR)
        return whole

    def with_pearson(self, coef: np.ndarray) -> tuple[Derivatives, float]:
        means = self.family.link.inverse(self._with_offset(self.X.times(coef), ALL_ROWS))
        pearson = self.weights @ (np.square(self.y - means) / self.family.variance(means))
        return self.derivatives(coef), float(pearson)

    def intercepts(self, slopes: np.ndarray, guess: bool = False) -> np.ndarray:
        """Newton's method with step halving, from the intercept at which the predictions add up to the outcomes."""
        sums = self.sums_for_intercepts(slopes)
        if self.lacking().any():
            sums[0] = HALF_A_ROW
            half_an_event = self.family.link.intercept_from(sums)
            return half_an_event if guess else half_an_event - NEVER
        intercept = self.family.link.intercept_from(sums)[0]
        without_intercept = self.X.times(slopes)
        for _ in range(_MAX_STEPS):
            loss, row_slopes, curvatures = self.by_row(without_intercept + intercept, ALL_ROWS)
            # Where the rows' curvatures nearly cancel, Newton's own step would be far too long, or uphill.
            curvature = max(curvatures.sum(), np.abs(curvatures).sum() / 2)
            step = -row_slopes.sum() / curvature
            tolerance = _SETTLED * (1 + abs(intercept))
            loss_with_rounding = loss + _SETTLED * abs(loss)
            while self.by_row(without_intercept + intercept + step, ALL_ROWS)[0] > loss_with_rounding:
                step /= 2
                if abs(step) < tolerance:
                    break
            intercept += step
            if abs(step) < tolerance:
                break
        return np.array([intercept])

    def sums_for_intercepts(self, slopes: np.ndarray) -> np.ndarray:
        return self.family.link.intercept_sums(self.y, self.X.times(slopes) + self.offset, self.weights)

    def lacking(self) -> np.ndarray:
        has_no_event = self.family.outcome_kind == "count" and not self.y.any()
        return np.array([False, has_no_event])

    def saturated(self) -> float:
        return float(self.weights @ self.family.saturated(self.y))

    def start(self) -> np.ndarray:
        return self.with_intercepts(np.zeros((1, self.X.width)), guess=True)

    def every(self, step: int) -> Self:
        return replace(super().every(step), offset=self.offset[::step])
