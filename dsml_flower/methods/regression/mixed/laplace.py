"""The random effects' modes, and Laplace's approximation about them with its exact first and second derivatives.

The letters are those of `shrinkage`. The parameters are the fixed effects, and then the packed covariances.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.families.likelihoods.matrix import Derivatives
from dsml_flower.families.likelihoods.row_losses import RowLoss
from dsml_flower.methods.regression.mixed.levels import Covariance, GroupedRows
from dsml_flower.methods.regression.mixed.shrinkage import Shrinkage
from dsml_flower.support.cores import checkpoint

_MAX_STEPS = 300
_SETTLED = 1e-8  # The last move of any row's linear predictor. It leaves an error of its square.
_SAFE_MOVE = 1.0  # A Newton step that moves no row further is sure to lower the loss.


class NoMode(ArithmeticError):
    """The trial parameters are so far off that the effects' modes were not found."""


class Mode(NamedTuple):
    """The rows where the random effects are likeliest."""

    linear_predictor: np.ndarray
    random_part: np.ndarray  # of the linear predictor
    slopes: np.ndarray  # of each row's weighted loss
    curvatures: np.ndarray
    shrinkage: Shrinkage


def find_mode(rows: GroupedRows, law: RowLoss, point: np.ndarray, covariances: Sequence[Covariance]) -> Mode:
    """Take Newton's steps for all groups at once. They always start from 0, so that a request has one reply.

    A step that would move some row by t is cut to log(1 + t). The loss then falls, as its third derivative is no larger
    than its second, and so no line search is needed.
    """
    independent = rows.levels[0].groups
    fixed_part = point @ rows.X + rows.offset
    random_part = np.zeros(len(fixed_part))
    has_settled = False
    for _ in range(_MAX_STEPS):
        checkpoint()
        linear_predictor = fixed_part + random_part
        slopes, curvatures = rows.slopes_and_curvatures(law, linear_predictor)
        shrinkage = Shrinkage(rows.levels, covariances, curvatures)
        if has_settled:
            return Mode(linear_predictor, random_part, slopes, curvatures, shrinkage)
        step = shrinkage.smoothed(curvatures * random_part - slopes) - random_part
        moves = independent.largest(np.abs(step))
        if not np.isfinite(moves).all():
            break
        if moves.max() > _SAFE_MOVE:
            shares = np.where(moves > _SAFE_MOVE, np.log1p(moves) / np.maximum(moves, _SAFE_MOVE), 1)
            step *= independent.to_rows(shares)
        random_part += step
        has_settled = moves.max() < _SETTLED
    raise NoMode


def laplace(rows: GroupedRows, law: RowLoss, mode: Mode) -> Derivatives:
    """Return the penalised loss at the mode plus half of log det(I + VW), with its gradient and Hessian.

    The mode solves η = Xβ - Vg, where g holds the slopes. So an entry of the covariances acts as one more column of X,
    which is -V_k g, and R times a column is how η moves with that parameter.
    """
    shrinkage = mode.shrinkage
    variance_part = slice(len(rows.X), None)
    columns = np.vstack([rows.X, -shrinkage.times_derivatives(mode.slopes)])
    moves = shrinkage.residuals(columns)

    # The penalised loss. The mode minimises it, so the mode's movement adds nothing to its gradient.
    loss = rows.weights @ law.loss(rows.y, mode.linear_predictor) - mode.slopes @ mode.random_part / 2
    gradient = columns @ mode.slopes
    gradient[variance_part] /= 2
    hessian = (moves * mode.curvatures) @ columns.T

    # The determinant, as it changes with V.
    loss += shrinkage.log_determinant / 2
    gradient[variance_part] += shrinkage.traces() / 2
    hessian[variance_part, variance_part] -= shrinkage.traces_of_pairs() / 2

    # The determinant, as it changes with W. `pulls` is its gradient in η, and η's own second derivatives bring in K.
    thirds, fourths = rows.thirds_and_fourths(law, mode.linear_predictor)
    variances = shrinkage.variances()
    pulls = thirds * variances / 2
    smoothed_pulls = shrinkage.smoothed(pulls)
    gradient += moves @ pulls
    hessian += (moves * (fourths * variances / 2 - thirds * smoothed_pulls)) @ moves.T
    hessian -= shrinkage.with_squared_entries(moves * thirds) / 2

    # The determinant, as it changes with both.
    through_variances = shrinkage.derivatives_of_variances() * thirds / 2
    through_mode = shrinkage.times_derivatives(pulls - mode.curvatures * smoothed_pulls) * mode.curvatures
    mixed = (through_variances - through_mode) @ moves.T
    hessian[variance_part] += mixed
    hessian[:, variance_part] += mixed.T
    return Derivatives(float(loss), gradient, (hessian + hessian.T) / 2)
