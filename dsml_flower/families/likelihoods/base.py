"""The likelihood of one site's rows, in the form that one Newton loop needs of every family.

`coef` has a row for each linear function, and the intercept in its last column. `slopes` is `coef` without that column.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from dsml_flower.families.likelihoods.matrix import Derivatives, DesignMatrix, RowTerms
from dsml_flower.families.likelihoods.spells import Spells
from dsml_flower.support.cores import checkpoint

Scores = Callable[[np.ndarray], np.ndarray]  # From the indices of rows to the gradient of one copy of each.

ALL_ROWS = slice(None)
HALF_A_ROW = 0.5  # The usual correction for an empty cell.
NEVER = 750.0  # Minus this is a log odds or log rate whose exponential is 0 in floating point.
MAX_LINEAR_PREDICTOR = 10.0  # Where sums need a bound, since a separated row's linear predictor has none.
_VALUES_PER_BLOCK = 2_000_000
_CACHED_VALUES = 16_000  # A block of so many scores stays in the cache through all of NumPy's passes.


class AtScores(NamedTuple):
    """The loss at given scores. Each row's weighted derivatives in its own scores are shaped (functions, rows)."""

    loss: float
    slopes: np.ndarray
    curvatures: np.ndarray  # Only the diagonal.


@dataclass(frozen=True, kw_only=True)
class SiteRows:
    """What a family makes its likelihood from."""

    X: DesignMatrix
    y: np.ndarray  # Class indices, 1 for an event, or numbers; standardised for least squares.
    weights: np.ndarray
    has_sampling_weights: bool
    n_classes: int  # 0 for a number.
    outcome_mean: float  # Of a number, over all sites.
    outcome_sd: float
    column: Callable[[str], np.ndarray]  # The values of "time" or "exposure"; ones if the study has none.
    spells: Callable[[], Spells]  # Of a time to an event.
    remember: Callable[[str, Callable[[], Any]], Any]  # Computes a named value once for all trips.

    def log_exposure(self) -> np.ndarray:
        return np.log(self.column("exposure"))


@dataclass
class Likelihood(ABC):
    """The loss is half the deviance."""

    X: DesignMatrix
    y: np.ndarray
    weights: np.ndarray  # The copies that each row stands for, or sampling weights whose mean is 1.
    n_functions: int

    is_quadratic: ClassVar[bool] = False
    is_sum_over_rows: ClassVar[bool] = True  # Otherwise it has no `by_row`, and overrides what would call that.

    @property
    def n_extra(self) -> int:
        """The parameters between the slopes and the intercept, as `LikelihoodWithExtra` has them."""
        return 0

    @property
    def width(self) -> int:
        """The parameters of one function before its intercept."""
        return self.X.width + self.n_extra

    def idle_parameters(self) -> np.ndarray:
        """Return the positions of the extra parameters that these rows cannot estimate."""
        return np.empty(0, int)

    @abstractmethod
    def by_row(self, linear_predictor: np.ndarray, rows: slice, floor: float = 0.0) -> RowTerms:
        """Return the weighted loss, slopes and curvatures of some rows. `floor` is added to each row's curvature."""

    @abstractmethod
    def intercepts(self, slopes: np.ndarray, guess: bool = False) -> np.ndarray:
        """Return the best intercepts for these slopes. In a `guess`, an outcome with no row counts as half a row."""

    def derivatives(self, coef: np.ndarray, floor: float = 0.0, curved: bool = True) -> Derivatives:
        """Return the loss, its gradient and, if `curved`, its Hessian."""
        return self.X.derivatives(coef, partial(self.by_row, floor=floor), curved)

    def at_scores(self, scores: np.ndarray) -> AtScores:
        """Return the loss and its derivatives in a model that is not linear, and so does not use `X`.

        `scores` stand for the linear predictors. With more than two classes, each class has a line of them.
        """
        slopes = np.empty_like(scores)
        curvatures = np.empty_like(scores)
        loss = 0.0
        block_rows = _CACHED_VALUES // len(scores)
        for start in range(0, scores.shape[1], block_rows):
            rows = slice(start, start + block_rows)
            block = self._block_at_scores(scores[:, rows], rows)
            slopes[:, rows] = block.slopes
            curvatures[:, rows] = block.curvatures
            loss += block.loss
        return AtScores(float(loss), slopes, curvatures)

    def _block_at_scores(self, scores: np.ndarray, rows: slice) -> AtScores:
        loss, slopes, curvatures = self.by_row(scores, rows)
        return AtScores(loss, slopes, curvatures[None])

    def made_convex(self) -> Self:
        """Return the same loss and gradient, with no negative curvature. Far from the minimum, Newton needs that."""
        return self

    def with_pearson(self, coef: np.ndarray) -> tuple[Derivatives, float]:
        """Return the derivatives and Pearson's chi-squared, which is 0 where the dispersion does not need it."""
        return self.derivatives(coef), 0.0

    def scores(self, coef: np.ndarray) -> Scores:
        """Return a function that gives each row's own gradient, without its weight."""
        unweighted = replace(self, weights=np.ones(len(self.y)))
        residuals = unweighted.by_row(self.X.times(coef), ALL_ROWS)[1].T

        def scores_of(row_indices: np.ndarray) -> np.ndarray:
            by_function = residuals[row_indices, :, None] * self.X.take(row_indices).dense()[:, None, :]
            return by_function.reshape(len(row_indices), -1)

        return scores_of

    def curvatures(self, coef: np.ndarray) -> np.ndarray:
        """Return each row's weighted curvature, in a model of one function."""
        return self.by_row(self.X.times(coef), ALL_ROWS)[2]

    def group_products(self, coef: np.ndarray, multipliers: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Return the middle of a sandwich. Each row's score is multiplied, and then a group's scores are added."""
        scores = self.scores(coef)
        return _sum_outer_products(lambda rows: scores(rows) * multipliers[rows, None], coef.size, groups)

    def row_products(self, coef: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        """Return `group_products` where each row is a group."""
        if self.n_functions > 1 or not self.is_sum_over_rows:
            return self.group_products(coef, multipliers, np.arange(len(self.y)))
        multiplied = replace(self, weights=multipliers)

        def with_squared_slopes(linear_predictor: np.ndarray, rows: slice) -> RowTerms:
            slopes = multiplied.by_row(linear_predictor, rows)[1]
            return 0.0, slopes, np.square(slopes[0])

        # With one function, the products are the Hessian that has the squared slopes for curvatures.
        return self.X.derivatives(coef, with_squared_slopes).hessian

    def sums_for_intercepts(self, slopes: np.ndarray) -> np.ndarray:
        """Return sums shaped (2, functions), from whose totals `Link.intercept_from` finds all sites' intercept."""
        raise NotImplementedError

    def skews(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's curvature, and the slope of its logarithm, for Firth's penalty."""
        raise NotImplementedError

    def conditional(self) -> "Likelihood":
        """Return the likelihood given the site's total outcome, which has no intercept."""
        raise NotImplementedError

    def lacking(self) -> np.ndarray:
        """Return, for each outcome that the intercepts set against another, whether no row has it."""
        return np.zeros(self.n_functions + 1, bool)

    def has_one_outcome(self) -> bool:
        """Return whether the site's own intercept fits every row, so that the rows say nothing of the slopes."""
        return bool(np.count_nonzero(~self.lacking()) < 2)

    def saturated(self) -> float:
        """Return the log-likelihood of a perfect fit."""
        return 0.0

    def with_intercepts(self, slopes: np.ndarray, guess: bool = False) -> np.ndarray:
        return np.column_stack([slopes, self.intercepts(slopes, guess)])

    def start(self) -> np.ndarray:
        """Return the coefficients from which the site's own fit starts."""
        return np.zeros((self.n_functions, self.X.width + 1))

    def every(self, step: int) -> Self:
        """Return the likelihood of every `step`-th row."""
        sample = slice(None, None, step)
        return replace(self, X=self.X.take(sample), y=self.y[sample], weights=self.weights[sample])


def _sum_outer_products(scores: Scores, n_parameters: int, groups: np.ndarray) -> np.ndarray:
    """Return the sum over groups of the outer product of each group's summed scores, a block of groups at a time."""
    by_group = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[by_group], prepend=-1))
    groups_per_block = max(1, _VALUES_PER_BLOCK // n_parameters * len(starts) // len(by_group))
    products = np.zeros((n_parameters, n_parameters))
    for first in range(0, len(starts), groups_per_block):
        checkpoint()
        following = first + groups_per_block
        block_starts = starts[first:following]
        end = starts[following] if following < len(starts) else None
        row_indices = by_group[block_starts[0] : end]
        group_scores = np.add.reduceat(scores(row_indices), block_starts - block_starts[0])
        products += group_scores.T @ group_scores
    return products
