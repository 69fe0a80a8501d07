"""A site that judges its own rows first moves each column's values into *lumps* of enough patients.

The lumps depend on no request. Whatever cells are then asked for, and in whichever study of these rows, each is a union
of lumps.
"""

from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.model_cells import ENOUGH_IN_CELLS, middle_of
from dsml_flower.disclosure.rule import Rule
from dsml_flower.support.decimals import decimals

_SMALLEST_STEP = 1e-300


class NumberLumps(NamedTuple):
    """The lumps of a number, in order. There are none if too few patients have a value, and all then count as gaps."""

    tops: np.ndarray  # The highest value of each. They never leave the site.
    values: np.ndarray  # What each one's rows count as.
    patients: np.ndarray
    gaps: float  # The patients without a value, if they are enough.
    gap_lump: int | None  # Otherwise they are counted in this lump.


class LumpedValues(Rule):
    setting = "min-group-rows"
    promise = "Under its own rules, a site adds this many patients or none to each cell of an additive model."

    def of_a_number(self, distinct: np.ndarray, patients: np.ndarray, gaps: float, min_cell: int) -> NumberLumps:
        """Return the lumps of ascending `distinct` values, which have so many patients each."""
        if patients.sum() < min_cell:
            everyone = gaps + patients.sum()
            return NumberLumps(np.empty(0), np.empty(0), np.empty(0), everyone if everyone >= min_cell else 0.0, None)
        groups = ENOUGH_IN_CELLS.in_order(patients[:, None], min_cell)
        firsts = np.flatnonzero(np.diff(groups, prepend=-1))
        lasts = np.append(firsts[1:], len(groups)) - 1
        sizes = np.add.reduceat(patients, firsts)
        medians = np.searchsorted(np.cumsum(patients), np.cumsum(sizes) - sizes / 2)
        values = distinct[medians]
        is_rare = patients[medians] < min_cell
        values[is_rare] = _rounded(values[is_rare], distinct[firsts[is_rare]], distinct[lasts[is_rare]])
        if gaps >= min_cell:
            return NumberLumps(distinct[lasts], values, sizes, gaps, None)
        middle = middle_of(sizes)
        sizes[middle] += gaps
        return NumberLumps(distinct[lasts], values, sizes, 0.0, middle)

    def of_a_category(self, patients: np.ndarray, min_cell: int) -> np.ndarray:
        """Return the slot that each slot counts as: itself, or else the site's commonest, or else the first."""
        is_common = patients >= min_cell
        commonest = int(patients.argmax()) if is_common.any() else 0
        return np.where(is_common, np.arange(len(patients)), commonest)


def _rounded(medians: np.ndarray, lowest: np.ndarray, highest: np.ndarray) -> np.ndarray:
    """Round each lump's median as coarsely as the lump is wide, but to at least one digit, and within the lump."""
    widths = highest - lowest
    steps = np.minimum(widths, np.where(medians == 0, widths, np.abs(medians)))
    exponents = np.floor(np.log10(np.maximum(steps, _SMALLEST_STEP))).astype(int)
    digits = np.rint(medians / 10.0**exponents)
    nearest = decimals(digits, exponents)
    digits[nearest < lowest] += 1
    digits[nearest > highest] -= 1
    return np.clip(decimals(digits, exponents), lowest, highest)


LUMPED_VALUES = LumpedValues()
