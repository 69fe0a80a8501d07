"""Logistic fits of one score, from sums: Platt's sigmoids (Platt, 1999), and the calibration line (Cox, 1958).

A *line* is a slope and an intercept, which turn a score into log odds.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dsml_flower.models.probabilities import expit

_MAX_STEPS = 40
_MAX_SHIFTS = 60  # Bisection alone would by then have every digit.
_ROUNDING = 1e-10  # A relative difference below this is rounding error.
_SEPARATED_LOSS = 1e-6  # A smaller loss means that the scores separate the classes.
_MAX_LAST_STEP = 0.01  # A slope that still moves by this share of itself is growing without bound.
_SINGULAR = 1e-12  # An eigenvalue of a Hessian below this share of the largest counts as 0.
_BACKTRACKING = 3  # A step that raised the loss is divided by this.


class LineSums(NamedTuple):
    """The logistic loss, and its derivatives by the slope and the intercept. Several lines make a first axis."""

    loss: np.ndarray
    gradient: np.ndarray
    hessian: np.ndarray


def sigmoid_sums(scores: np.ndarray, targets: np.ndarray, line: np.ndarray, rows: np.ndarray | float = 1.0) -> LineSums:
    """Return the sums at `line`, a slope and an intercept. `rows` counts each score's rows."""
    log_odds = line[0] * scores + line[1]
    risks = expit(log_odds)
    residuals = rows * (risks - targets)
    curvatures = rows * risks * expit(-log_odds)
    loss = np.sum(rows * (np.logaddexp(0, log_odds) - targets * log_odds))
    gradient = np.array([residuals @ scores, residuals.sum()])
    by_slope, mixed, by_intercept = (curvatures @ scores**power for power in (2, 1, 0))
    return LineSums(np.asarray(loss), gradient, np.array([[by_slope, mixed], [mixed, by_intercept]]))


def fit_lines(
    sums_at: Callable[[np.ndarray], LineSums], start: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Fit several lines at once by Newton's method, to `tolerance` standard errors.

    Return the lines, and each slope's variance. The variance is infinite where there is no estimate, because the
    scores are all alike or separate the classes.
    """
    lines = start
    steps = np.zeros_like(start)
    # These are the sums at each line's best point so far.
    losses = np.full(len(start), np.inf)
    gradients = np.full((len(start), 2), np.inf)
    hessians = np.full((len(start), 2, 2), np.inf)
    for _ in range(_MAX_STEPS):
        sums = sums_at(lines + steps)
        improved = sums.loss <= losses + _ROUNDING * (1 + np.abs(losses))
        lines = np.where(improved[:, None], lines + steps, lines)
        losses = np.where(improved, sums.loss, losses)
        gradients = np.where(improved[:, None], sums.gradient, gradients)
        hessians = np.where(improved[:, None, None], sums.hessian, hessians)

        covariances = np.linalg.pinv(hessians, _SINGULAR, hermitian=True)
        newton_steps = -np.einsum("pij,pj->pi", covariances, gradients)
        # This is the squared Newton decrement: the step's squared length in standard errors.
        converged = -np.einsum("pi,pi->p", newton_steps, gradients) < tolerance**2
        if converged.all():
            break
        # A step that raised the loss is tried again, shorter.
        steps = np.where(improved[:, None], newton_steps, steps / _BACKTRACKING)

    has_full_rank = np.linalg.det(hessians) > _ROUNDING * hessians[:, 0, 0] * hessians[:, 1, 1]
    slope_is_steady = np.abs(newton_steps[:, 0]) < _MAX_LAST_STEP * (1 + np.abs(lines[:, 0]))
    classes_overlap = losses > _SEPARATED_LOSS
    has_estimate = converged & has_full_rank & slope_is_steady & classes_overlap
    return lines + newton_steps * converged[:, None], np.where(has_estimate, covariances[:, 0, 0], np.inf)


def shift_to(events: float, log_odds: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
    """Return the shift of the log odds at which so many `events` are expected, and the information about it.

    `rows` counts the rows at each value. The events must be more than none, and fewer than all.
    """
    overall_log_odds = float(np.log(events / (rows.sum() - events)))
    low = overall_log_odds - float(log_odds.max())
    high = overall_log_odds - float(log_odds.min())
    shift = min(max(0.0, low), high)
    for _ in range(_MAX_SHIFTS):
        risks = expit(log_odds + shift)
        excess = float(rows @ risks - events)
        information = max(float(rows @ (risks * (1 - risks))), _SINGULAR)
        if abs(excess) < _ROUNDING * information:
            break
        if excess > 0:
            high = shift
        else:
            low = shift
        shift -= excess / information
        if not low < shift < high:  # Newton's step has overshot.
            shift = (low + high) / 2
    return shift, information
