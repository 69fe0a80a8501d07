"""The binary C-SVM dual, solved by SMO on working sets.

With beta_i = y_i alpha_i:  maximise y.beta - beta.K.beta / 2,  where sum(beta) = 0 and lower <= beta <= upper.
The gradient is the residual y - K beta. The gap is the largest residual of a variable that can rise, less the
smallest of one that can fall; as in LIBSVM the solution is reached when it is below `tol`.
"""

import warnings
from dataclasses import dataclass

import numpy as np

from dsml_flower.support.cores import checkpoint

from .kernel_rows import KernelRows
from .points import Points, aligned_zeros
from .smo_block import RESIDUAL, solve_block

_WHOLE = 2048  # A problem up to this size is its own working set from the start.
_CACHE_BYTES = 128 << 20  # A larger one may become so, if its kernel values fit in this.
_WORKING_SET = _SMALL = 512
_BLOCK_PROGRESS = 0.2  # A working set is left when its gap has shrunk by this factor: the other rows have moved too.
_FEWEST_STEPS_PER_ROUND, _MOST_STEPS_PER_ROUND = 2000, 50_000
_SHRINK_FROM = 128
_SHRINK_TO = 0.75  # Setting rows aside costs a copy and a later update, so wait until it leaves at most this share,
_SHRINK_CACHED_TO = 0.5  # or this one where the rest would also have to compute their kernel rows again.
_SHRINK_MARGIN = 0.1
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
        if len(free := self.residual[(self.beta > self.lower) & (self.beta < self.upper)]):
            return float(np.add.reduce(free)) / len(free)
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
    settled = (
        len(rows) <= _SMALL and start is None and not solver.run_smo(variables, kernel, tol, _FEWEST_STEPS_PER_ROUND)
    )
    if not (settled or solver.improve(variables, kernel, tol)):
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

    def improve(self, variables: _Variables, kernel: KernelRows, tol: float) -> bool:
        """Bring the gap below `tol`, in place. Return False if the steps, or the digits, run out first."""
        count = len(variables.rows)
        whole, may_cache = count <= _WHOLE, count * count * self.points.values.itemsize <= _CACHE_BYTES
        # Shrinking computes kernel rows again, so a round lasts until its steps have cost about as much as that.
        steps = min(max(count * (1 + self.points.features // 20), _FEWEST_STEPS_PER_ROUND), _MOST_STEPS_PER_ROUND)
        recent, computed = np.empty(0, np.intp), 0
        while True:
            rising, falling = variables.movable_residuals()
            top, bottom = rising.max(), falling.min()
            gap = top - bottom
            if not gap >= tol or self.steps_left <= 0:
                return bool(gap < tol)
            # Shrinking: a variable at a bound whose residual presses it there is unlikely to move again.
            margin = _SHRINK_MARGIN * gap
            active = (rising > bottom - margin) | (falling < top + margin)
            few_enough = count * (_SHRINK_CACHED_TO if whole else _SHRINK_TO)
            if count > _SHRINK_FROM and np.count_nonzero(active) <= few_enough:
                chosen = np.flatnonzero(active)
                part = variables.take(chosen)
                self.improve(part, KernelRows(self.points, part.rows), max(tol, gap * _SHRUNK_PROGRESS))
            elif whole:
                if not self.run_smo(variables, kernel, tol, steps):
                    return True  # What is left of the gap is the rounding of the residuals.
                continue
            elif may_cache and computed > count / 2:
                # Working sets have cost half as much as all the kernel rows, and they return to the same ones.
                kernel.fill()
                whole = True
                continue
            else:
                chosen, recent = _working_set(rising, falling, recent)
                part = variables.take(chosen)
                block = KernelRows(self.points, part.rows)
                if self.points.dense:
                    block.fill()
                    computed += len(chosen) ** 2 // count
                self.run_smo(part, block, max(tol / 2, gap * _BLOCK_PROGRESS), 4 * _WORKING_SET)
            change = part.beta - variables.beta[chosen]
            if not change.any():
                return False
            variables.beta[chosen] = part.beta
            variables.residual -= kernel.combination(part.rows, change)
            computed += int(np.count_nonzero(change))

    def run_smo(self, variables: _Variables, kernel: KernelRows, tol: float, max_steps: int) -> bool:
        """Return whether it was stopped short of `tol`."""
        checkpoint()
        count, max_steps = len(variables.rows), min(max_steps, kernel.affordable_rows())
        state = aligned_zeros((4, kernel.length), kernel.panels.dtype)
        state[RESIDUAL, :count] = variables.residual
        box = variables.beta, variables.lower, variables.upper
        steps = solve_block(
            self.points, variables.rows, kernel.panels, *box, state, kernel.cache, kernel.slots, tol, max_steps
        )
        variables.residual = state[RESIDUAL, :count].astype(np.float64)
        self.steps_left -= max(steps, _WORKING_SET)  # A call that does little must also bring the end nearer.
        return steps == max_steps


def _working_set(rising: np.ndarray, falling: np.ndarray, recent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The worst violators on each side, joined by the last round's so that the rounds do not undo each other."""
    side = _WORKING_SET // 4
    worst = np.concatenate([np.argpartition(-rising, side)[:side], np.argpartition(falling, side)[:side]])
    chosen = np.zeros(len(rising), np.bool_)
    chosen[worst] = chosen[recent] = True
    return np.flatnonzero(chosen), worst
