"""The binary C-SVM dual, solved by SMO on working sets.

With beta_i = y_i alpha_i:  maximise y.beta - beta.K.beta / 2,  where sum(beta) = 0 and lower <= beta <= upper.
The gradient is the residual y - K beta. The gap is the largest residual of a variable that can rise, less the
smallest of one that can fall; as in LIBSVM the solution is reached when it is below `tol`.
"""

import warnings
from dataclasses import dataclass

import numpy as np

from .cores import checkpoint
from .kernel_loops import add_combination
from .points import Points, aligned_empty, aligned_zeros, panel_count, to_panels
from .smo_block import RESIDUAL, solve_block
from .strips import WIDTH

_WHOLE = 1024  # A problem up to this size is its own working set.
_WORKING_SET = 512
_BLOCK_PROGRESS = 0.2  # A working set is left when its gap has shrunk by this factor: the other rows have moved too.
_STEPS_PER_CALL = 20_000
_SHRINK_TO = 0.5  # Setting rows aside costs a copy and a later update, so wait until it leaves at most this share.
_SHRINK_MARGIN = 0.2
_WORK_PER_CALL = 1_000_000_000


@dataclass
class _Variables:
    """Some of the dual's variables; the others are held fixed."""

    rows: np.ndarray
    beta: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    residual: np.ndarray

    def take(self, chosen: np.ndarray) -> "_Variables":
        return _Variables(
            self.rows[chosen], self.beta[chosen], self.lower[chosen], self.upper[chosen], self.residual[chosen]
        )

    def movable_residuals(self) -> tuple[np.ndarray, np.ndarray]:
        """The residuals of the variables that can rise, and of those that can fall; the rest are out of reach."""
        return (
            np.where(self.beta < self.upper, self.residual, -np.inf),
            np.where(self.beta > self.lower, self.residual, np.inf),
        )

    def intercept(self) -> float:
        free = (self.beta > self.lower) & (self.beta < self.upper)
        if free.any():
            return float(self.residual[free].mean())
        rising, falling = self.movable_residuals()
        return float(rising.max() + falling.min()) / 2


def solve_dual(
    points: Points, rows: np.ndarray, signs: np.ndarray, costs: np.ndarray, tol: float
) -> tuple[np.ndarray, float]:
    """Return beta and the intercept for these rows of `points`, with labels of +1 and -1, and each one's own C."""
    bounds = signs * costs
    variables = _Variables(rows, np.zeros(len(rows)), np.minimum(bounds, 0), np.maximum(bounds, 0), signs.copy())
    solver = _Solver(points, steps_left=max(10_000_000, 100 * len(rows)))  # LIBSVM's limit.
    if not solver.improve(variables, tol):
        warnings.warn(
            "The SVM solver stopped before it converged. Scale the columns, lower C or raise tol.",
            RuntimeWarning,
            stacklevel=2,
        )
    return variables.beta, variables.intercept()


class _Solver:
    def __init__(self, points: Points, steps_left: int) -> None:
        self.points = points
        self.steps_left = steps_left
        self.cache = aligned_empty((_WHOLE * _WHOLE,), points.values.dtype)

    def improve(self, variables: _Variables, tol: float) -> bool:
        """Bring the gap below `tol`, in place. Return False if the steps, or the digits, run out first."""
        panels = to_panels(self.points, variables.rows)
        if len(variables.rows) <= _WHOLE:
            return self._improve_whole(variables, panels, tol)
        recent = np.empty(0, np.intp)
        while True:
            rising, falling = variables.movable_residuals()
            top, bottom = rising.max(), falling.min()
            gap = top - bottom
            if not gap >= tol or self.steps_left <= 0:
                return bool(gap < tol)
            # Shrinking: a variable at a bound whose residual presses it there is unlikely to move again.
            margin = _SHRINK_MARGIN * gap
            active = (rising > bottom - margin) | (falling < top + margin)
            if np.count_nonzero(active) <= _SHRINK_TO * len(active):
                chosen = np.flatnonzero(active)
                part = variables.take(chosen)
                self.improve(part, max(tol, gap * 0.01))
            else:
                chosen, recent = _working_set(rising, falling, recent)
                part = variables.take(chosen)
                goal = max(tol / 2, gap * _BLOCK_PROGRESS)
                self._run_smo(part, to_panels(self.points, part.rows), goal, 4 * _WORKING_SET)
            change = part.beta - variables.beta[chosen]
            if not change.any():
                return False
            variables.beta[chosen] = part.beta
            variables.residual -= self._combination(part.rows, change, panels)[: len(active)]

    def _improve_whole(self, variables: _Variables, panels: np.ndarray, tol: float) -> bool:
        while self.steps_left > 0:
            start, residual = variables.beta.copy(), variables.residual
            steps = self._run_smo(variables, panels, tol, _STEPS_PER_CALL)
            if steps < _STEPS_PER_CALL:
                return True
            # Thousands of small updates have let the residuals drift.
            variables.residual = (
                residual - self._combination(variables.rows, variables.beta - start, panels)[: len(start)]
            )
        return False

    def _run_smo(self, variables: _Variables, panels: np.ndarray, tol: float, max_steps: int) -> int:
        checkpoint()
        count = len(variables.rows)
        state = aligned_zeros((4, panel_count(count) * WIDTH), panels.dtype)
        state[RESIDUAL, :count] = variables.residual
        box = variables.beta, variables.lower, variables.upper
        steps = solve_block(
            self.points, variables.rows, panels, *box, state, self.cache, np.full(count, -1), tol, max_steps
        )
        variables.residual = state[RESIDUAL, :count].astype(np.float64)
        self.steps_left -= max(steps, _WORKING_SET)  # A call that does little must also bring the end nearer.
        return steps

    def _combination(self, rows: np.ndarray, coef: np.ndarray, panels: np.ndarray) -> np.ndarray:
        """K(panels, rows) @ coef."""
        moved = np.flatnonzero(coef)
        rows, coef = rows[moved], coef[moved].astype(panels.dtype)
        out = np.zeros(len(panels) * WIDTH)
        chunk = min(_WORKING_SET, max(1, _WORK_PER_CALL // (len(out) * (self.points.features + 20))))
        for start in range(0, len(rows), chunk):
            checkpoint()
            add_combination(self.points, rows[start : start + chunk], coef[start : start + chunk], panels, out)
        return out


def _working_set(rising: np.ndarray, falling: np.ndarray, recent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The worst violators on each side, joined by the last round's so that the rounds do not undo each other."""
    side = _WORKING_SET // 4
    worst = np.concatenate([np.argpartition(-rising, side)[:side], np.argpartition(falling, side)[:side]])
    return np.union1d(worst, recent), worst
