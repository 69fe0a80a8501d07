"""Minimising a penalised loss on one site's own rows, where an evaluation costs no trip."""

from collections import deque
from collections.abc import Callable

import numpy as np

from dsml_flower.families.likelihoods.matrix import Derivatives
from dsml_flower.methods.regression.newton import Evaluate, Penalty

_MAX_LOCAL_NEWTON_STEPS = 100
_MAX_LBFGS_STEPS = 300
_LBFGS_MEMORY = 20
_SHORTEST_STEP = 1e-12
_NEGLIGIBLE_DECREMENT = 1e-6  # Such a step is taken without a look at the loss.


def _step_downhill(
    evaluate: Evaluate, penalty: Penalty, coef: np.ndarray, loss: float, step: np.ndarray
) -> tuple[np.ndarray, Derivatives]:
    """Halve the step until the loss does not rise. Return the new point and its derivatives."""
    while True:
        trial = penalty.applied(coef + step, evaluate(coef + step))
        if trial.loss <= loss or not np.abs(step).max() > _SHORTEST_STEP:
            return coef + step, trial
        step = step / 2


def minimise_alone(
    evaluate: Evaluate, coef: np.ndarray, penalty: Penalty, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum and the last Hessian at one site, where evaluating is cheap and a penalty bounds the fit.

    `tolerance` bounds Newton's decrement, which is twice the fall in the loss that a step promises.
    """
    current = penalty.applied(coef, evaluate(coef))
    for _ in range(_MAX_LOCAL_NEWTON_STEPS):
        step = -np.linalg.solve(current.hessian, current.gradient).reshape(coef.shape)
        decrement = -current.gradient @ step.ravel()
        if decrement < _NEGLIGIBLE_DECREMENT:
            return coef + step, current.hessian
        coef, current = _step_downhill(evaluate, penalty, coef, current.loss, step)
        if decrement < tolerance:
            break
    return coef, current.hessian


def descend_alone(
    evaluate: Evaluate,
    coef: np.ndarray,
    penalty: Penalty,
    precondition: Callable[[np.ndarray], np.ndarray],
    tolerance: float,
) -> np.ndarray:
    """Return the minimum at one site without Hessians, by L-BFGS. `precondition` applies a rough inverse Hessian."""
    current = penalty.applied(coef, evaluate(coef))
    history = deque[tuple[np.ndarray, np.ndarray]](maxlen=_LBFGS_MEMORY)
    for _ in range(_MAX_LBFGS_STEPS):
        step = _lbfgs_step(current.gradient, history, precondition)
        if -current.gradient @ step < tolerance:
            return coef + step.reshape(coef.shape)
        previous_coef = coef
        previous_gradient = current.gradient
        coef, current = _step_downhill(evaluate, penalty, coef, current.loss, step.reshape(coef.shape))
        s = (coef - previous_coef).ravel()
        y = current.gradient - previous_gradient
        if s @ y <= 0:
            break
        history.append((s, y))
    return coef


def _lbfgs_step(
    gradient: np.ndarray,
    history: deque[tuple[np.ndarray, np.ndarray]],
    precondition: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """The two-loop recursion. `history` holds each earlier step s, with the change y that it made in the gradient."""
    step = -gradient
    alphas = []
    for s, y in reversed(history):
        alpha = s @ step / (s @ y)
        alphas.append(alpha)
        step = step - alpha * y
    step = precondition(step)
    if history:
        s, y = history[-1]
        step = step * (s @ y / (y @ precondition(y)))
    for (s, y), alpha in zip(history, reversed(alphas), strict=True):
        beta = y @ step / (s @ y)
        step = step + (alpha - beta) * s
    return step
