"""The counts at which the ranked scores of one class may be cut.

Between any two steps lie enough patients. The steps depend on the scores alone, and not on a study's threshold, so
the counts at two thresholds are equal or differ by a whole step.
"""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

ROUNDING_NOISE = 1e-6  # of a count of patients, which is a sum of fractions where a patient's rows are in many bins


def steps_of(rows: np.ndarray, patients: np.ndarray, preferred: Iterable[int], min_patients: int) -> np.ndarray:
    """Return the number of rows below each step, from 0 to all.

    rows, patients: in each bin, by rising score.
    preferred: the bins at which a step should begin if it can, the most wanted first.
    """
    rows_below = np.rint(np.append(0, np.cumsum(rows))).astype(np.int64)
    patients_below = np.append(0, np.cumsum(patients))
    enough = min_patients - ROUNDING_NOISE
    cuts = [0, len(rows)]
    for cut in preferred:
        place = max(bisect_left(cuts, cut), 1)
        below = patients_below[cut] - patients_below[cuts[place - 1]]
        above = patients_below[cuts[place]] - patients_below[cut]
        if below >= enough and above >= enough:
            cuts.insert(place, cut)

    has_one_row_each = rows_below[-1] - patients_below[-1] < ROUNDING_NOISE
    steps = [np.zeros(1, np.int64)]
    for first, last in pairwise(cuts):
        if has_one_row_each:
            steps.append(rows_below[first] + even_steps(rows_below[last] - rows_below[first], min_patients))
        else:
            steps.append(rows_below[_cuts_between(patients_below, first, last, enough)])
    return np.unique(np.concatenate(steps))


def even_steps(total: int, size: int) -> np.ndarray:
    """Return steps of this size from 0 to `total`. The last step takes the remainder too."""
    return np.append(np.arange(0, max(total - size, 0) + 1, size), total)


def _cuts_between(patients_below: np.ndarray, first: int, last: int, enough: float) -> list[int]:
    """Return cuts with enough patients between each two. A bin may be one patient's visits, so none is divided."""
    cuts = [first]
    while True:
        cut = int(np.searchsorted(patients_below, patients_below[cuts[-1]] + enough))
        if cut >= last or patients_below[last] - patients_below[cut] < enough:
            return [*cuts, last]
        cuts.append(cut)


def nearest_step(count: int, steps: np.ndarray) -> int:
    """Return the step that is nearest to the count.

    A tie goes to the one nearer the middle, so that a cell that is shown as empty holds less than half a step.
    """
    distances = np.abs(steps - count)
    nearest = steps[distances == distances.min()]
    return int(nearest[np.abs(2 * nearest - steps[-1]).argmin()])
