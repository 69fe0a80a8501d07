"""A site's penalised fit of its own rows, which gives the pooled fit its start, or is a model by itself."""

from functools import partial

import numpy as np

from dsml_flower.families.likelihoods.base import Likelihood
from dsml_flower.families.likelihoods.binomial import BinomialLikelihood
from dsml_flower.families.likelihoods.matrix import Derivatives, DesignMatrix
from dsml_flower.methods.regression.local_descent import descend_alone, minimise_alone
from dsml_flower.methods.regression.logistic import FLOOR
from dsml_flower.methods.regression.newton import Penalty, is_positive_definite

_MAX_FOR_HESSIANS = 300  # Beyond so many parameters, many gradients cost less than a few Hessians.
_MIN_SAMPLE = 4_000  # Rows.
_ROWS_FOR_A_PARAMETER = 30  # In a sample.
_FAR_FROM_COLLINEAR = 1e-4  # The least eigenvalue of the columns' correlations.
# How far one coefficient's Newton step may move a row's linear predictor. Far too high a log mean moves by 1.
_TRUSTED_MOVE = 0.7
_INTERCEPT_PENALTY = 0.01  # Without any, a site with one class would have no minimum.

# A fit stops when twice the fall in the loss that its next step promises is below its tolerance.
_MODEL_TOLERANCE = 1e-6
_START_TOLERANCE = 1e-2
_WIDE_TOLERANCE = 1e-3
_SAMPLE_TOLERANCE = 10.0


def fit_penalised(X: DesignMatrix, y: np.ndarray, classes: int, C: float, weights: np.ndarray) -> np.ndarray:
    """Return the coefficients of a logistic model of rows that are all at hand."""
    likelihood = BinomialLikelihood(X, y, weights, classes - 1)
    penalty = _penalty(likelihood, C)
    start = _rough_fit(likelihood, penalty)
    if start is None:
        start = likelihood.start()
    return minimise_alone(likelihood.derivatives, start, penalty, _MODEL_TOLERANCE)[0]


def fit_for_a_start(likelihood: Likelihood, C: float) -> tuple[np.ndarray, Derivatives]:
    """Return a rough, lightly penalised fit, and the derivatives of a quadratic model of the loss there.

    Many rows are first fitted roughly. If that fit cannot be trusted, Newton's method finishes it on all rows. `FLOOR`
    is the least curvature that a row is given in the quadratic model.
    """
    likelihood = likelihood.made_convex()  # The sites' Hessians must also show which columns are collinear.
    start = likelihood.start()
    if likelihood.is_quadratic:  # Any point then gives the same model of the loss.
        return start, likelihood.derivatives(start, FLOOR)
    penalty = _penalty(likelihood, C)
    rough = _rough_fit(likelihood, penalty)
    if rough is not None:
        derivatives = _quick_derivatives(likelihood, rough)
        if rough.size > _MAX_FOR_HESSIANS:
            return rough, derivatives
        is_sound = _sound_coefficients(likelihood, rough, derivatives, penalty)
        if is_sound.all():
            return rough, derivatives
        mended = np.where(is_sound, rough, start)
        if likelihood.derivatives(mended, curved=False).loss < likelihood.derivatives(start, curved=False).loss:
            start = mended
    coef = minimise_alone(likelihood.derivatives, start, penalty, _START_TOLERANCE)[0]
    return coef, likelihood.derivatives(coef, FLOOR)


def _penalty(likelihood: Likelihood, C: float) -> Penalty:
    strengths = np.full(likelihood.width + 1, _INTERCEPT_PENALTY)
    strengths[: likelihood.X.width] = 1 / C
    return Penalty(likelihood.n_functions + 1, strengths)


def _rough_fit(likelihood: Likelihood, penalty: Penalty) -> np.ndarray | None:
    """Fit many or wide rows without a Hessian of them all. Return None if they are few enough not to need that."""
    coef = likelihood.start()
    gradient_only = partial(likelihood.derivatives, curved=False)
    if coef.size > _MAX_FOR_HESSIANS:
        return descend_alone(gradient_only, coef, penalty, lambda vector: vector, _WIDE_TOLERANCE)
    stride = len(likelihood.y) // max(_MIN_SAMPLE, _ROWS_FOR_A_PARAMETER * coef.size)
    if stride <= 2:
        return None
    # A sample of one row in `stride` gives a start and its curvature. It bears the same share of the penalty.
    sample_penalty = penalty._replace(strengths=penalty.strengths / stride)
    coef, hessian = minimise_alone(likelihood.every(stride).derivatives, coef, sample_penalty, _SAMPLE_TOLERANCE)
    # The descent stops within the sampling error, or where a typical row's linear predictor moves by under a half.
    sampling_error = 5 * coef.size * float(likelihood.weights.mean())
    total_curvature = stride * hessian[-1, -1]  # The intercept's entry is the sum of the rows' curvatures.
    tolerance = max(sampling_error, total_curvature / 4)
    return descend_alone(gradient_only, coef, penalty, np.linalg.inv(stride * hessian).dot, tolerance)


def _quick_derivatives(likelihood: Likelihood, coef: np.ndarray) -> Derivatives:
    """Return the derivatives, with a quicker 32-bit Hessian if that shows the columns to be far from collinear."""
    X = likelihood.X
    has_only_numbers = not len(X.codes)  # No category is held as a column of codes.
    if likelihood.is_sum_over_rows and X.large and likelihood.n_functions == 1 and has_only_numbers:
        with np.errstate(over="ignore", invalid="ignore"):
            rough = X.derivatives(coef, partial(likelihood.by_row, floor=FLOOR), rough=True)
        margin = _FAR_FROM_COLLINEAR * np.diag(rough.hessian.diagonal())
        if np.isfinite(rough.hessian).all() and is_positive_definite(rough.hessian - margin):
            return rough
    return likelihood.derivatives(coef, FLOOR)


def _sound_coefficients(
    likelihood: Likelihood, coef: np.ndarray, derivatives: Derivatives, penalty: Penalty
) -> np.ndarray:
    """Return whether a Newton step would leave each coefficient nearly where it is.

    A sample can miss a rare level or a far value, and that coefficient may then be anywhere.
    """
    _, gradient, hessian = penalty.applied(coef, derivatives._replace(hessian=derivatives.hessian.copy()))
    # A column's reach is its largest absolute value, so this is the most that any row's linear predictor moves.
    reaches = np.insert(likelihood.X.reaches, likelihood.X.width, np.ones(likelihood.n_extra))
    moves = np.abs(np.linalg.solve(hessian, gradient)).reshape(coef.shape) * reaches
    return moves < _TRUSTED_MOVE
