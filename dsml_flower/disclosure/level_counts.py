"""The patients and events at each level of a regression's categories, and the standardised risks of those levels.

An adjusted model may run although one of its levels is an earlier study's but for one patient. Exact counts of events
would then give that patient's outcome. So under a policy they are always rounded, and withheld if the sites find such a
level (`one_apart.py`).
"""

import numpy as np

from dsml_flower.disclosure.rule import Rule


class RoundedLevels(Rule):
    setting = "min-group-rows"
    promise = (
        "A regression's counts by level are rounded to multiples of this, and a level in which fewer patients have "
        "some outcome shows neither its events nor its standardised risk."
    )

    def applies(self, min_cell: int) -> bool:
        return min_cell > 1

    def withheld(self, patients: np.ndarray, min_cell: int, is_unknown: np.ndarray | None = None) -> np.ndarray:
        """Flag the levels of one column whose outcomes are not to be told.

        patients: shaped (levels, kinds). The first kind is all patients, and each other is those with one outcome.
        is_unknown: the levels that are withheld whatever their counts.

        The report's totals less the other levels give the sum of the withheld ones. So the smallest level that has
        enough of every outcome covers for them. A count of 0 is withheld too: if it could be ruled out, a sum just
        above the least that a cover has would pin a count of 1.
        """
        has_patients = patients[:, 0] > 0
        is_small = has_patients & (patients < min_cell).any(axis=1) & self.applies(min_cell)
        is_withheld = is_small if is_unknown is None else is_small | is_unknown
        covers = np.flatnonzero(has_patients & ~is_withheld)
        if len(covers) and (is_small.any() or np.count_nonzero(is_withheld) == 1):
            is_withheld[covers[patients[covers, 0].argmin()]] = True
        return is_withheld

    def rounded(self, counts: np.ndarray, min_cell: int) -> np.ndarray:
        """Return the counts at the nearest multiple of `min_cell`. Only a count of 0 becomes 0."""
        multiples = np.maximum(np.floor(counts / min_cell + 0.5), counts > 0)
        return min_cell * multiples


ROUNDED_LEVELS = RoundedLevels()
