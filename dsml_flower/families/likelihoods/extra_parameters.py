"""A likelihood of one linear function and of further parameters, such as thresholds or an overdispersion.

These extra parameters stand in `coef` between the slopes and the intercept. All sites share them as they do the slopes,
so the rest of a regression can take them for slopes that have no column.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from dsml_flower.families.likelihoods.base import Likelihood, Scores
from dsml_flower.families.likelihoods.matrix import Derivatives, RowTerms

_MAX_STEPS = 200
_SETTLED = 1e-8  # The intercept's last step. Newton's method then leaves an error of its square.
_LONGEST_STEP = 4.0


class ExtraSums(NamedTuple):
    """The derivatives of the loss in the extra parameters."""

    gradient: np.ndarray
    hessian: np.ndarray
    with_linear: np.ndarray  # The mixed second derivatives, shaped (extra parameters, slopes and then the intercept).


@dataclass
class LikelihoodWithExtra(Likelihood):
    """A subclass works on the rows' linear predictors, shaped (rows,), and on the extra parameters."""

    is_for_a_start: bool = field(default=False, kw_only=True)  # The site's own fit must then have a minimum.

    is_sum_over_rows = False  # A row's loss takes more than its linear predictor.

    @abstractmethod
    def row_terms(self, linear_predictor: np.ndarray, extra: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the weighted loss, and each row's unweighted slope and curvature in its linear predictor."""

    @abstractmethod
    def extra_sums(self, linear_predictor: np.ndarray, extra: np.ndarray, curved: bool) -> ExtraSums:
        """Return the derivatives in the extra parameters. Unless `curved`, only the gradient is used."""

    @abstractmethod
    def extra_scores(self, linear_predictor: np.ndarray, extra: np.ndarray) -> Scores:
        """Return a function that gives each row's unweighted gradient in the extra parameters."""

    def split(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the slopes with any intercept, and the extra parameters."""
        extra_columns = np.arange(self.X.width, self.width)
        return np.delete(coef, extra_columns, axis=1), coef[0, extra_columns]

    def predictors_at(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' linear predictors, and the extra parameters."""
        linear_coef, extra = self.split(coef)
        return self.X.times(linear_coef)[0], extra

    def by_row(self, linear_predictor: np.ndarray, rows: slice, floor: float = 0.0) -> RowTerms:
        raise NotImplementedError

    def derivatives(self, coef: np.ndarray, floor: float = 0.0, curved: bool = True) -> Derivatives:
        linear_predictor, extra = self.predictors_at(coef)
        loss, slopes, curvatures = self.row_terms(linear_predictor, extra)

        def by_row(_: np.ndarray, rows: slice) -> RowTerms:
            weights = self.weights[rows]
            return 0.0, (weights * slopes[rows])[None], weights * (curvatures[rows] + floor)

        of_linear = self.X.derivatives(self.split(coef)[0], by_row, curved)
        of_extra = self.extra_sums(linear_predictor, extra, curved)
        gradient = np.insert(of_linear.gradient, self.X.width, of_extra.gradient)
        if not curved:
            return Derivatives(loss, gradient, of_linear.hessian)
        extra_places = np.arange(self.X.width, self.width)
        linear_places = np.append(np.arange(self.X.width), self.width)
        hessian = np.empty((coef.size, coef.size))
        hessian[np.ix_(linear_places, linear_places)] = of_linear.hessian
        hessian[np.ix_(extra_places, extra_places)] = of_extra.hessian
        hessian[np.ix_(extra_places, linear_places)] = of_extra.with_linear
        hessian[np.ix_(linear_places, extra_places)] = of_extra.with_linear.T
        return Derivatives(loss, gradient, hessian)

    def scores(self, coef: np.ndarray) -> Scores:
        linear_predictor, extra = self.predictors_at(coef)
        slopes = self.row_terms(linear_predictor, extra)[1]
        extra_scores = self.extra_scores(linear_predictor, extra)

        def scores_of(row_indices: np.ndarray) -> np.ndarray:
            of_linear = slopes[row_indices, None] * self.X.take(row_indices).dense()
            return np.hstack([of_linear[:, :-1], extra_scores(row_indices), of_linear[:, -1:]])

        return scores_of

    def curvatures(self, coef: np.ndarray) -> np.ndarray:
        return self.weights * self.row_terms(*self.predictors_at(coef))[2]

    def made_convex(self) -> Self:
        return replace(self, is_for_a_start=True)


def best_intercept(derivatives_at: Callable[[float], tuple[float, float]], start: float) -> float:
    """Return the minimum of a convex loss by Newton's method, with bisection where a step would leave the bracket."""
    intercept = start
    low = -np.inf
    high = np.inf
    for _ in range(_MAX_STEPS):
        slope, curvature = derivatives_at(intercept)
        if slope > 0:
            high = intercept
        else:
            low = intercept
        step = -slope / max(curvature, abs(slope) / _LONGEST_STEP, 1e-300)
        if abs(step) < _SETTLED:
            return intercept + step
        intercept = intercept + step if low < intercept + step < high else (low + high) / 2
    return intercept
