"""The binary C-SVM dual, solved by SMO on working sets.

With beta_i = y_i alpha_i:  maximise y.beta - beta.K.beta / 2,  where sum(beta) = 0 and lower <= beta <= upper.
The gradient is the residual y - K beta. The gap is the largest residual of a variable that can rise, less the
smallest of one that can fall; as in LIBSVM the solution is reached when it is below `tol`.
"""

import warnings
from dataclasses import dataclass

import numpy as np

from dsml_flower.support.cores import checkpoint
from dsml_flower.trainers.kernel_rows import KernelRows
from dsml_flower.trainers.points import Points, aligned_zeros
from dsml_flower.trainers.smo_block import RESIDUAL, solve_block

_MAX_WHOLE_ROWS = 2048  # A problem up to this size is its own working set from the start.
_CACHE_BYTES = 128 << 20  # A larger one may become so, if its kernel values fit in this.
_WORKING_SET = 512
_MAX_SMALL_ROWS = 512  # A problem up to this size gets one round of SMO before anything else is tried.
_BLOCK_PROGRESS = 0.2  # A working set is left when its gap has shrunk by this factor: the other rows have moved too.
_FEWEST_STEPS_PER_ROUND = 2000
_MAX_STEPS_PER_ROUND = 50_000
_SHRINK_FROM = 128  # A problem up to this size is never shrunk.
_SHRINK_TO = 0.75  # Setting rows aside costs a copy and a later update, so wait until it leaves at most this share,
_SHRINK_CACHED_TO = 0.5  # or this one where the rest would also have to compute their kernel rows again.
_SHRINK_MARGIN = 0.1  # A variable stays active if it is within this share of the gap of being a violator.
_SHRUNK_PROGRESS = 0.03  # The rows set aside are looked at again when the gap has shrunk by this factor.
_MIN_STEPS = 10_000_000  # As in LIBSVM, give up after this many steps, or 100 for each row if that is more.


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
        """Return the mean residual of the free variables, or the middle of the gap if none is free."""
        free_residuals = self.residual[(self.beta > self.lower) & (self.beta < self.upper)]
        if len(free_residuals):
            return float(np.add.reduce(free_residuals)) / len(free_residuals)
        rising, falling = self.movable_residuals()
        return float(rising.max() + falling.min()) / 2


def solve_dual(
    points: Points, rows: np.ndarray, signs: np.ndarray, costs: np.ndarray, tol: float, start: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """Return beta and the intercept for these rows of `points`, with labels of +1 and -1, and each one's own C.

    `start` is a beta that meets the constraints.
    """
    bounds = signs * costs
    variables = _Variables(rows, np.zeros(len(rows)), np.minimum(bounds, 0), np.maximum(bounds, 0), signs.copy())
    kernel = KernelRows(points, rows)
    if start is not None:
        variables.beta += start
        variables.residual -= kernel.combination(rows, start)
    solver = _Solver(points, max(_MIN_STEPS, 100 * len(rows)))
    # Many classes make many small problems, and one round settles most, with no call for a look at the gap.
    converged = False
    if len(rows) <= _MAX_SMALL_ROWS and start is None:
        ran_out_of_steps = solver.run_smo(variables, kernel, tol, _FEWEST_STEPS_PER_ROUND)
        converged = not ran_out_of_steps
    if not converged:
        converged = solver.improve(variables, kernel, tol)
    if not converged:
        warnings.warn(
            "The SVM solver stopped before it converged. Scale the columns, lower C or raise tol.",
            RuntimeWarning,
            stacklevel=2,
        )
    return variables.beta, variables.intercept()


class _Solver:
    """The outer loop, which chooses the variables that SMO works on, within one budget of steps."""

    def __init__(self, points: Points, steps_left: int) -> None:
        self.points = points
        self.steps_left = steps_left

    def improve(self, variables: _Variables, kernel: KernelRows, tol: float) -> bool:
        """Bring the gap below `tol`, in place. Return False if the steps, or the digits, run out first.

        Each turn does one of four things. It sets aside the variables that are stuck at a bound, and solves the rest.
        Or it runs SMO on all, if their kernel rows may be cached. Or it fills that cache, once working sets have proved
        as costly. Or it solves a working set of the worst violators. After a subproblem, all residuals are brought up
        to date.
        """
        n_rows = len(variables.rows)
        solves_whole = n_rows <= _MAX_WHOLE_ROWS
        may_cache = n_rows * n_rows * self.points.values.itemsize <= _CACHE_BYTES
        # Shrinking computes kernel rows again, so a round lasts until its steps have cost about as much as that.
        steps = min(max(n_rows * (1 + self.points.features // 20), _FEWEST_STEPS_PER_ROUND), _MAX_STEPS_PER_ROUND)
        recent = np.empty(0, np.intp)
        n_computed_rows = 0
        while True:
            rising, falling = variables.movable_residuals()
            top = rising.max()
            bottom = falling.min()
            gap = top - bottom
            if not gap >= tol or self.steps_left <= 0:
                return bool(gap < tol)
            # Shrinking: a variable at a bound whose residual presses it there is unlikely to move again.
            margin = _SHRINK_MARGIN * gap
            active = (rising > bottom - margin) | (falling < top + margin)
            max_active = n_rows * (_SHRINK_CACHED_TO if solves_whole else _SHRINK_TO)
            if n_rows > _SHRINK_FROM and np.count_nonzero(active) <= max_active:
                chosen = np.flatnonzero(active)
                subproblem = variables.take(chosen)
                self.improve(subproblem, KernelRows(self.points, subproblem.rows), max(tol, gap * _SHRUNK_PROGRESS))
            elif solves_whole:
                if not self.run_smo(variables, kernel, tol, steps):
                    return True  # What is left of the gap is the rounding of the residuals.
                continue
            elif may_cache and n_computed_rows > n_rows / 2:
                # Working sets have cost half as much as all the kernel rows, and they return to the same ones.
                kernel.fill()
                solves_whole = True
                continue
            else:
                chosen, recent = _working_set(rising, falling, recent)
                subproblem = variables.take(chosen)
                n_computed_values = self._solve_working_set(subproblem, max(tol / 2, gap * _BLOCK_PROGRESS))
                n_computed_rows += n_computed_values // n_rows
            change = subproblem.beta - variables.beta[chosen]
            if not change.any():
                return False
            variables.beta[chosen] = subproblem.beta
            variables.residual -= kernel.combination(subproblem.rows, change)
            n_computed_rows += int(np.count_nonzero(change))

    def _solve_working_set(self, variables: _Variables, tol: float) -> int:
        """Run SMO on a working set, in place. Return how many kernel values were computed in advance."""
        kernel = KernelRows(self.points, variables.rows)
        n_computed_values = 0
        if self.points.dense:
            kernel.fill()
            n_computed_values = len(variables.rows) ** 2
        self.run_smo(variables, kernel, tol, 4 * _WORKING_SET)
        return n_computed_values

    def run_smo(self, variables: _Variables, kernel: KernelRows, tol: float, max_steps: int) -> bool:
        """Run compiled SMO on all these variables, in place. Return whether the steps ran out short of `tol`."""
        checkpoint()
        n_rows = len(variables.rows)
        max_steps = min(max_steps, kernel.affordable_rows())
        state = aligned_zeros((4, kernel.length), kernel.panels.dtype)
        state[RESIDUAL, :n_rows] = variables.residual
        box = variables.beta, variables.lower, variables.upper
        steps = solve_block(
            self.points, variables.rows, kernel.panels, *box, state, kernel.cache, kernel.slots, tol, max_steps
        )
        variables.residual = state[RESIDUAL, :n_rows].astype(np.float64)
        self.steps_left -= max(steps, _WORKING_SET)  # A call that does little must also bring the end nearer.
        return steps == max_steps


def _working_set(rising: np.ndarray, falling: np.ndarray, recent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the next working set, and the worst violators on each side, which are the next call's `recent`.

    The set is those violators and the last round's, so that the rounds do not undo each other.
    """
    per_side = _WORKING_SET // 4
    worst = np.concatenate(
        [np.argpartition(-rising, per_side)[:per_side], np.argpartition(falling, per_side)[:per_side]]
    )
    chosen = np.zeros(len(rising), np.bool_)
    chosen[worst] = chosen[recent] = True
    return np.flatnonzero(chosen), worst
