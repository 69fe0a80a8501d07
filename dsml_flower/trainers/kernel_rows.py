"""The kernel between the rows of one problem, for the solver.

A kernel row is the values of one point against all of the problem's. The points are held as "panels": transposed, WIDTH
at a time, so that vector instructions can work on them. `length` is the number of rows, rounded up to whole panels.
"""

import sys

import numpy as np

from dsml_flower.support.cores import checkpoint
from dsml_flower.support.lazy import cached_property
from dsml_flower.trainers.kernel_loops import KERNEL_WORK, RUN, add_combination, fill_kernel
from dsml_flower.trainers.points import LINEAR, Points, add_points, aligned_empty, to_panels
from dsml_flower.trainers.strips import WIDTH

_WORK_PER_CALL = 2_000_000_000  # Multiply-adds: a fraction of a second, so that Ctrl-C is heard.
_POINTS_PER_CALL = 512  # They stay in the second-level cache while the panels pass.


class KernelRows:
    """Row i of the kernel matrix starts at `cache[slots[i]]`, once it is computed; until then its slot is -1."""

    def __init__(self, points: Points, rows: np.ndarray) -> None:
        self.points = points
        self.rows = rows
        self.panels = to_panels(points, rows)
        self.length = len(self.panels) * WIDTH
        self.slots = np.full(len(rows), -1)
        self._rows_per_call = max(4, _WORK_PER_CALL // (self.length * (points.features + KERNEL_WORK)))

    @cached_property
    def cache(self) -> np.ndarray:
        """Room for every row. The solver asks for it only where that is small."""
        return aligned_empty((len(self.rows) * self.length,), self.panels.dtype)

    def fill(self) -> None:
        """Compute every row at once, which for dense points is several times cheaper than one at a time."""
        for start in range(0, len(self.rows), self._rows_per_call):
            checkpoint()
            rows = self.rows[start : start + self._rows_per_call]
            fill_kernel(self.points, rows, self.panels, self.cache[start * self.length :])
        self.slots = np.arange(len(self.rows)) * self.length

    def affordable_rows(self) -> int:
        """Return how many kernel rows one compiled call may compute, so that it ends soon enough to hear Ctrl-C."""
        all_affordable = (
            len(self.slots) <= self._rows_per_call or np.count_nonzero(self.slots < 0) <= self._rows_per_call
        )
        return sys.maxsize if all_affordable else self._rows_per_call

    def combination(self, others: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """K(rows, others) @ coef."""
        used = np.flatnonzero(coef)
        others = others[used]
        coef = coef[used]
        if self.points.kind == LINEAR:  # One weight vector stands for all the others.
            normal = np.zeros(self.points.features + 1)
            add_points(self.points, others, coef, normal)
            # The subscripts are panel, feature and lane. A lane is one point of a panel.
            by_panel = np.einsum("pfl,f->pl", self.panels, normal.astype(self.panels.dtype))
            return by_panel.ravel()[: len(self.rows)]
        coef = coef.astype(self.panels.dtype)
        values = aligned_empty((RUN * WIDTH,), self.panels.dtype)
        out = np.zeros(self.length)
        chunk = min(_POINTS_PER_CALL, self._rows_per_call)
        for start in range(0, len(others), chunk):
            checkpoint()
            part = slice(start, start + chunk)
            add_combination(self.points, others[part], coef[part], self.panels, values, out)
        return out[: len(self.rows)]
