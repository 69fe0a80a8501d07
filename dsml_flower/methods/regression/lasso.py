"""The lasso (Tibshirani, 1996), by Newton's steps that each solve the lasso of the summed quadratic model.

As in glmnet (Friedman, Hastie and Tibshirani, 2010), it minimises loss / rows + l1 * sum(SD * |coefficient|), where the
loss is half the deviance, and SD is that of the coefficient's column over all rows. The sites send the same sums as for
any other fit, and know nothing of the penalty.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dsml_flower.families.likelihoods.matrix import Derivatives
from dsml_flower.methods.regression.messages import ColumnMoments
from dsml_flower.methods.regression.newton import Minimum, no_directions, unconverged, within_rounding_of
from dsml_flower.methods.regression.terms import outcome_scaling
from dsml_flower.tables.schema import Schema

_SETTLED = 1e-6  # The last step, in the standard errors of a fit without the penalty.
_NO_VARIANCE = 1e-12  # As a share of a column's mean square, it is rounding noise.
_NO_CURVATURE = 1e-13  # Relative to the largest.
_DUALITY_GAP = 1e-14  # At which coordinate descent ends, relative to what the columns could explain.
_MAX_SWEEPS = 20_000


class Strengths(NamedTuple):
    """The penalty on the size of each column's coefficient, in units of the loss."""

    by_column: np.ndarray
    is_constant: np.ndarray  # Such a column cannot be standardised, and is left out.


def strengths_of(moments: ColumnMoments, schema: Schema, l1: float) -> Strengths:
    total_weight = float(moments.weight[0])
    mean_squares = moments.squares / total_weight
    variances = mean_squares - np.square(moments.sums / total_weight)
    is_constant = variances <= _NO_VARIANCE * mean_squares
    if schema.options.scaling == "none":  # The penalty is then on the coefficients in the columns' own units.
        sizes = 1 / schema.design.scalings()[1]
    else:
        sizes = np.sqrt(np.maximum(variances, 0))
    # Least squares is fitted to a standardised outcome, which shrinks its loss by the square of that scale.
    return Strengths(total_weight * l1 * sizes / outcome_scaling(schema)[1], is_constant)


def minimise_lasso(
    evaluate: Callable[[np.ndarray], Derivatives],
    near_zero: Derivatives,
    strengths: np.ndarray,
    trips: int,
    tolerance: float = 0.0,
) -> Minimum:
    """Minimise the penalised loss. `near_zero` is a quadratic model of the loss about 0, which gives the start.

    `strengths` has an entry for each parameter, which is 0 for an intercept. `tolerance` is as in `minimise`.
    """
    point = np.zeros(len(strengths))
    step = _minimum_of_model(point, near_zero, strengths)
    best_loss = np.inf
    losses: list[float] = []
    for _ in range(trips):
        trial = evaluate(point + step)
        losses.append(trial.loss + float(strengths @ np.abs(point + step)))
        if not losses[-1] <= within_rounding_of(best_loss):
            step = step / 2
            continue
        point = point + step
        best_loss = losses[-1]
        minimum = _minimum_of_model(point, trial, strengths)
        step = minimum - point
        if step @ trial.hessian @ step < max(_SETTLED, tolerance) ** 2:
            # A coefficient that was chosen for its size has no standard error that a test could use.
            no_covariance = np.zeros(trial.hessian.shape)
            return Minimum(minimum, no_covariance, no_directions(point), losses, converged=True)
    return unconverged(point, losses)


def _minimum_of_model(point: np.ndarray, model: Derivatives, strengths: np.ndarray) -> np.ndarray:
    """Return the minimum of the penalty plus the loss's quadratic model about `point`."""
    hessian = model.hessian
    moment = hessian @ point - model.gradient
    penalised = np.flatnonzero(strengths > 0)
    free = np.flatnonzero(strengths == 0)

    # The intercepts follow the other coefficients, and so can be eliminated first.
    free_inverse = np.linalg.pinv(hessian[np.ix_(free, free)], hermitian=True)
    response = hessian[np.ix_(penalised, free)] @ free_inverse
    reduced_hessian = hessian[np.ix_(penalised, penalised)] - response @ hessian[np.ix_(free, penalised)]
    reduced_moment = moment[penalised] - response @ moment[free]

    # In these units, every coefficient has a penalty of 1.
    units = strengths[penalised]
    in_units = _unit_lasso(reduced_hessian / np.outer(units, units), reduced_moment / units, point[penalised] * units)
    minimum = np.zeros(len(point))
    minimum[penalised] = in_units / units
    minimum[free] = free_inverse @ moment[free] - response.T @ minimum[penalised]
    return minimum


def _unit_lasso(hessian: np.ndarray, moment: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Minimise t'Ht / 2 - moment't + sum(|t|), written as least squares for scikit-learn's coordinate descent."""
    from sklearn.exceptions import ConvergenceWarning  # scikit-learn is slow to import.
    from sklearn.linear_model import lasso_path

    if np.abs(moment).max(initial=0) <= 1:  # No coefficient gains more than it costs.
        return np.zeros(len(moment))
    curvatures, axes = np.linalg.eigh(hessian)
    is_curved = curvatures > _NO_CURVATURE * curvatures.max()
    roots = np.sqrt(curvatures[is_curved])
    X = roots[:, None] * axes[:, is_curved].T
    y = axes[:, is_curved].T @ moment / roots
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The next Newton step goes on from here.
        _, path, _ = lasso_path(X, y, alphas=[1 / len(y)], coef_init=start, tol=_DUALITY_GAP, max_iter=_MAX_SWEEPS)
    return path[:, 0]
