"""Each family's loss and derivatives over one site's rows. One Newton loop serves them all.

`coef` has a row for each linear function, and the intercept in its last column.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from dsml_flower.methods.regression.logistic import FLOOR, log_probabilities, score_products
from dsml_flower.methods.regression.newton import (
    Penalty,
    descend_alone,
    is_positive_definite,
    minimise_alone,
)
from dsml_flower.methods.regression.profiling import HALF_A_ROW, NEVER, best_intercept, best_intercepts
from dsml_flower.models.matrix import Derivatives, Matrix

Scores = Callable[[np.ndarray], np.ndarray]  # the gradient of one copy of each of some rows
_MOST_FOR_HESSIANS = 300  # parameters of a site's own fit; beyond that, many gradients cost less than a few Hessians
_LEAST_SAMPLE, _ROWS_FOR_A_PARAMETER = 4_000, 30
_FAR_FROM_COLLINEAR = 1e-4  # the least eigenvalue of the columns' correlations
_MOST_LINEAR = 10.0  # a separated row's function has no bound
_TRUSTED_MOVE = 0.7  # of a row's function, by one coefficient's Newton step. Far too high a log mean moves by 1


@dataclass
class Family(ABC):
    X: Matrix
    y: np.ndarray
    weights: np.ndarray  # the copies that each row stands for, or sampling weights whose mean is 1
    functions: int

    @abstractmethod
    def by_row(self, linear: np.ndarray, rows: slice, floor: float = 0.0) -> tuple[float, np.ndarray, Any]:
        """As `Matrix.derivatives` asks. The loss is half the deviance, and `floor` is added to each row's curvature."""

    def derivatives(self, coef: np.ndarray, floor: float = 0.0, curved: bool = True) -> Derivatives:
        return self.X.derivatives(coef, partial(self.by_row, floor=floor), curved)

    def scores(self, coef: np.ndarray) -> Scores:
        residuals = replace(self, weights=np.ones(len(self.y))).by_row(self.X.times(coef), slice(None))[1].T
        return lambda rows: (residuals[rows, :, None] * self.X.take(rows).dense()[:, None, :]).reshape(len(rows), -1)

    def curvatures(self, coef: np.ndarray) -> np.ndarray:
        """Each row's, in a model of one function."""
        return self.by_row(self.X.times(coef), slice(None))[2]

    def group_products(self, coef: np.ndarray, sizes: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """The middle of a sandwich. Each row's score is multiplied by its size, and a group's are added."""
        scores = self.scores(coef)
        return score_products(lambda rows: scores(rows) * sizes[rows, None], coef.size, groups)

    def row_products(self, coef: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The same where each row is a group. With one function, it is a Hessian of the squared slopes."""
        if self.functions > 1:
            return self.group_products(coef, sizes, np.arange(len(self.y)))
        sized = replace(self, weights=sizes)

        def by_row(linear: np.ndarray, rows: slice) -> tuple[float, np.ndarray, Any]:
            slopes = sized.by_row(linear, rows)[1]
            return 0.0, slopes, np.square(slopes[0])

        return self.X.derivatives(coef, by_row).hessian

    @abstractmethod
    def intercepts(self, slopes: np.ndarray, guess: bool = False) -> np.ndarray:
        """The best for these slopes. As a `guess`, an outcome that no row has counts as half a row."""

    def sums_for_intercepts(self, slopes: np.ndarray) -> np.ndarray:
        """(2, functions). Over all sites, their ratio, or else its log, is one intercept for these slopes."""
        raise NotImplementedError

    def lacking(self) -> np.ndarray:
        """Of the outcomes that the intercepts set against each other, those that no row has."""
        return np.zeros(self.functions + 1, bool)

    def has_one_outcome(self) -> bool:
        """Its own intercept then fits every row, and the rows say nothing of the slopes."""
        return bool(np.count_nonzero(~self.lacking()) < 2)

    def saturated(self) -> float:
        """The log-likelihood of a perfect fit."""
        return 0.0

    def with_pearson(self, coef: np.ndarray) -> tuple[Derivatives, float]:
        """Pearson's sum is given only where the loss does not tell the dispersion."""
        return self.derivatives(coef), 0.0

    def with_intercepts(self, slopes: np.ndarray, guess: bool = False) -> np.ndarray:
        return np.column_stack([slopes, self.intercepts(slopes, guess)])

    def start(self) -> np.ndarray:
        return np.zeros((self.functions, self.X.width + 1))

    def every(self, step: int) -> Self:
        return replace(self, X=self.X.take(slice(None, None, step)), y=self.y[::step], weights=self.weights[::step])

    def _penalty(self, C: float) -> Penalty:
        return Penalty(self.functions + 1, np.append(np.full(self.X.width, 1 / C), 0.01))  # one class has no minimum

    def _rough_fit(self, C: float) -> np.ndarray | None:
        """Without a Hessian of all rows, if those are many or wide. A sample gives a start and its curvature."""
        coef, flat, penalty = self.start(), partial(self.derivatives, curved=False), self._penalty(C)
        if coef.size > _MOST_FOR_HESSIANS:
            return descend_alone(flat, coef, penalty, lambda vector: vector, 1e-3)
        if (step := len(self.y) // max(_LEAST_SAMPLE, _ROWS_FOR_A_PARAMETER * coef.size)) <= 2:
            return None
        lighter = penalty._replace(strengths=penalty.strengths / step)
        coef, hessian = minimise_alone(self.every(step).derivatives, coef, lighter, 10.0)
        # It stops within the sampling error, or where a typical row's function moves by under a half.
        near = max(5 * coef.size * float(self.weights.mean()), step * hessian[-1, -1] / 4)
        return descend_alone(flat, coef, penalty, np.linalg.inv(step * hessian).dot, near)

    def exact_fit(self, C: float) -> np.ndarray:
        rough = self._rough_fit(C)
        return minimise_alone(self.derivatives, self.start() if rough is None else rough, self._penalty(C), 1e-6)[0]

    def _derivatives_for_a_start(self, coef: np.ndarray) -> Derivatives:
        """A 32-bit Hessian is quicker. It serves where it shows that the columns are far from collinear."""
        if self.X.large and self.functions == 1 and not len(self.X.codes):
            with np.errstate(over="ignore", invalid="ignore"):
                found = self.X.derivatives(coef, partial(self.by_row, floor=FLOOR), rough=True)
            margin = _FAR_FROM_COLLINEAR * np.diag(found.hessian.diagonal())
            if np.isfinite(found.hessian).all() and is_positive_definite(found.hessian - margin):
                return found
        return self.derivatives(coef, FLOOR)

    def own_fit(self, C: float) -> tuple[np.ndarray, Derivatives]:
        """Lightly penalised and rough, with the derivatives of a quadratic model there."""
        penalty, coef = self._penalty(C), self._rough_fit(C)
        if coef is not None:
            found = self._derivatives_for_a_start(coef)
            if coef.size > _MOST_FOR_HESSIANS:
                return coef, found
            # A sample can miss a rare level or a far value, and that coefficient may then be anywhere.
            _, gradient, hessian = penalty.applied(coef, found._replace(hessian=found.hessian.copy()))
            moves = np.abs(np.linalg.solve(hessian, gradient)).reshape(coef.shape) * self.X.reaches
            if (sound := moves < _TRUSTED_MOVE).all():
                return coef, found
            coef = np.where(sound, coef, self.start())
            if not self.derivatives(coef, curved=False).loss < self.derivatives(self.start(), curved=False).loss:
                coef = None
        coef = minimise_alone(self.derivatives, self.start() if coef is None else coef, penalty, 1e-2)[0]
        return coef, self.derivatives(coef, FLOOR)


class Binomial(Family):
    """With more than two classes it is multinomial, and the first class's function is 0."""

    def by_row(self, linear: np.ndarray, rows: slice, floor: float = 0.0) -> tuple[float, np.ndarray, Any]:
        y, weights = self.y[rows], self.weights[rows]
        if self.functions == 1:
            margins = linear[0] * (sides := 2.0 * y - 1)
            likelier = 1 / (1 + (odds := np.exp(-np.abs(margins))))
            loss, wrong = (
                weights @ (-np.log(likelier) - np.minimum(margins, 0)),
                likelier * np.where(margins < 0, 1, odds),
            )
            return loss, (-weights * sides * wrong)[None], weights * (odds * likelier**2 + floor)
        logs = log_probabilities(linear)
        p, held = np.exp(logs), y == np.arange(len(logs))[:, None]
        rest = (1 - np.eye(len(p))) @ p  # 1 - p, with its digits kept where p is nearly 1
        curvatures = weights * (p * rest + floor)[1:], np.sqrt(weights) * p[1:]
        return -weights @ logs[y, np.arange(len(y))], weights * np.where(held, -rest, p)[1:], curvatures

    def intercepts(self, slopes: np.ndarray, guess: bool = False) -> np.ndarray:
        linear = self.X.times(slopes)
        if self.functions == 1 and not self.lacking().any():
            return np.array([best_intercept(linear[0], self.y, self.weights)])
        return best_intercepts(linear.T, self.y, self.weights, guess)[1:]

    def sums_for_intercepts(self, slopes: np.ndarray) -> np.ndarray:
        """In each row, the two terms' means have the odds of the intercept as their ratio."""
        root_odds = np.exp(np.clip(self.X.times(slopes), -_MOST_LINEAR, _MOST_LINEAR) / 2)
        in_class = self.y == np.arange(1, self.functions + 1)[:, None]
        return np.array([in_class / root_odds @ self.weights, (self.y == 0) * root_odds @ self.weights])

    def lacking(self) -> np.ndarray:
        return np.bincount(self.y, minlength=self.functions + 1) == 0

    def skews(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's curvature, and the slope of its logarithm. For two classes."""
        q, p = np.exp(log_probabilities(self.X.times(coef)))
        return self.weights * p * q, q - p


class Gaussian(Family):
    """`y` is standardised, so that masked sums keep their digits in any unit."""

    def by_row(self, linear: np.ndarray, rows: slice, floor: float = 0.0) -> tuple[float, np.ndarray, Any]:
        errors, weights = linear - self.y[rows], self.weights[rows]
        return weights @ np.square(errors[0]) / 2, weights * errors, weights

    def intercepts(self, slopes: np.ndarray, guess: bool = False) -> np.ndarray:
        return np.array([np.average(self.y - self.X.times(slopes)[0], weights=self.weights)])

    def sums_for_intercepts(self, slopes: np.ndarray) -> np.ndarray:
        return np.array([(self.y - self.X.times(slopes)) @ self.weights, [self.weights.sum()]])

    def own_fit(self, C: float) -> tuple[np.ndarray, Derivatives]:
        """The loss is quadratic, so any point gives the same model of it."""
        return self.start(), self.derivatives(self.start(), FLOOR)


@dataclass
class Poisson(Family):
    offset: np.ndarray
    ceiling: float  # a log mean far above any count. The loss goes on from there as a parabola, and cannot overflow

    def _means(self, linear: np.ndarray, rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's log mean, its curvature, and how far it lies beyond the ceiling."""
        linear = linear[0] + self.offset[rows]
        return linear, np.exp(np.minimum(linear, self.ceiling)), np.maximum(linear - self.ceiling, 0)

    def by_row(self, linear: np.ndarray, rows: slice, floor: float = 0.0) -> tuple[float, np.ndarray, Any]:
        (linear, curvature, beyond), y, weights = self._means(linear, rows), self.y[rows], self.weights[rows]
        apart = linear - np.log(np.maximum(y, 1))
        losses = curvature * (1 + beyond + beyond**2 / 2) - y * (1 + apart)
        # Near a large count those two nearly cancel, which this form avoids.
        near = np.flatnonzero((y > 10) & (np.abs(apart) < 1))
        losses[near] = y[near] * (np.expm1(apart[near]) - apart[near])
        return weights @ losses, (weights * (curvature * (1 + beyond) - y))[None], weights * (curvature + floor)

    def with_pearson(self, coef: np.ndarray) -> tuple[Derivatives, float]:
        parts = []

        def by_row(linear: np.ndarray, rows: slice) -> tuple[float, np.ndarray, Any]:
            (_, curvature, beyond), y = self._means(linear, rows), self.y[rows]
            mean = curvature * (1 + beyond)
            parts.append(self.weights[rows] @ (np.square(y - mean) / np.maximum(mean, 1e-9 * y**2 + 1e-300)))
            return self.by_row(linear, rows)

        return self.X.derivatives(coef, by_row), float(sum(parts))

    def intercepts(self, slopes: np.ndarray, guess: bool = False) -> np.ndarray:
        linear, events = self.offset + (self.X.times(slopes)[0] if slopes.any() else 0), self.weights @ self.y
        expected = linear.max() + np.log(self.weights @ np.exp(linear - linear.max()))
        return np.array([np.log(events or HALF_A_ROW) - expected - NEVER * (not (events or guess))])

    def sums_for_intercepts(self, slopes: np.ndarray) -> np.ndarray:
        means = np.exp(np.minimum(self.X.times(slopes), _MOST_LINEAR) + self.offset)
        return np.array([[self.weights @ self.y], means @ self.weights])

    def lacking(self) -> np.ndarray:
        return np.array([False, not self.y.any()])

    def saturated(self) -> float:
        counts, at = np.unique(self.y, return_inverse=True)
        return float(self.weights @ np.array([y * math.log(y or 1) - y - math.lgamma(y + 1) for y in counts])[at])

    def start(self) -> np.ndarray:
        return self.with_intercepts(np.zeros((1, self.X.width)), guess=True)

    def every(self, step: int) -> Self:
        return replace(super().every(step), offset=self.offset[::step])

    def skews(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.weights * self._means(self.X.times(coef), slice(None))[1], np.ones(len(self.y))


def fit_penalised(X: Matrix, y: np.ndarray, classes: int, C: float, weights: np.ndarray) -> np.ndarray:
    """A logistic model of rows that are all at hand."""
    return Binomial(X, y, weights, classes - 1).exact_fit(C)
