"""Telling a label that is plainly a measurement from one whose numbers stand for classes."""

import re
from collections.abc import Mapping

import numpy as np

from dsml_flower.tables import numbers
from dsml_flower.tables.limits import MAX_CLASSES
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.wording.errors import LabelIsMeasurement
from dsml_flower.wording.text import quoted

_FEWEST_VALUES = 10
_MANY_VALUES = 20  # above any usual scale of grades or stages
_MOST_CODES = 50  # a longer list of numbers is far more often a measurement
_USUAL_LAST_CLASS = 100
_FIRST_CLASS_NUMBERS = 10  # classes are numbered from 0 or 1, but a site may lack the first few
_NEARLY_ALL_DIFFERENT = 0.9
_LEAST_FRACTIONAL = 1 / 3  # of the values; a scale in halves has one in two
_LEAST_FILLED = 2 / 3  # of the steps between the smallest value and the largest
_LEAST_THINNING = 3.3  # standard errors, which unordered classes reach at about one site in a thousand
_NAME_OF_CODES = re.compile(r"(?i)(?:^|[\W_])(?:id|icd\d*|dx|diagnosis|class|category|zip|\w*code)(?:$|[\W_])")
_LEADING_ZERO = re.compile(r"0\d")


def refuse_measurement(column: str, rows_by_value: Mapping[str, int], options: ColumnOptions) -> None:
    """Unless the study, or the saved model that it scores, has said that the label holds classes."""
    if options.family or options.positive or options.columns or options.lists("categorical", column):
        return
    if is_measurement(column, rows_by_value):
        raise LabelIsMeasurement(
            f"column {quoted(column)} has {len(rows_by_value):,} different numbers in {sum(rows_by_value.values()):,} "
            "rows, so it is a measurement and not a class. Use ⟦family=gaussian⟧, or ⟦family=poisson⟧ for a count, "
            "with ⟦strategy=newton⟧. If they are classes, name it in ⟦categorical⟧."
        )


def is_measurement(column: str, rows_by_value: Mapping[str, int]) -> bool:
    """One site's word decides for the study, so what could be a skewed site's share of numbered classes is none."""
    if len(rows_by_value) < _FEWEST_VALUES or _NAME_OF_CODES.search(column):
        return False
    parsed = [None if _LEADING_ZERO.match(cell) else numbers.parse(cell, ".") for cell in rows_by_value]
    if None in parsed or not np.isfinite(cells := np.array(parsed, float)).all():
        return False
    values, places = np.unique(cells, return_inverse=True)
    counts = np.bincount(places, list(rows_by_value.values()))
    if len(values) < _FEWEST_VALUES:  # some were spellings of one number
        return False

    many = len(values) > _MANY_VALUES
    fractional = np.mean(values % 1 != 0) > _LEAST_FRACTIONAL
    if not fractional and _may_number_classes(values):
        return many and _thins_out(counts)
    if len(values) >= _NEARLY_ALL_DIFFERENT * counts.sum():
        return True
    if fractional:
        return many or _fills_its_scale(values)
    too_many_for_codes = len(values) > min(_MOST_CODES, float(counts.sum()) / 2)
    return many and (too_many_for_codes or _fills_its_scale(values) or _thins_out(counts))


def _may_number_classes(values: np.ndarray) -> bool:
    if not 0 <= values[0] < _FIRST_CLASS_NUMBERS or values[-1] > MAX_CLASSES:
        return False
    return bool(values[-1] <= _USUAL_LAST_CLASS or _fills_its_scale(values))


def _fills_its_scale(values: np.ndarray) -> bool:
    """Ages take nearly every step between their ends, where a list of codes leaves gaps."""
    steps = (values[-1] - values[0]) / np.diff(values).min()
    return bool(len(values) >= _LEAST_FILLED * (steps + 1))


def _thins_out(counts: np.ndarray) -> bool:
    """Whether values get rarer with their distance from the median, by Spearman's correlation."""
    if counts.min() == counts.max():
        return False
    median = np.searchsorted(np.cumsum(counts), counts.sum() / 2)
    distances = np.abs(np.arange(len(counts)) - median)
    correlation = np.corrcoef(_ranks(distances), _ranks(counts))[0, 1]
    return bool(-correlation * np.sqrt(len(counts) - 1) > _LEAST_THINNING)


def _ranks(values: np.ndarray) -> np.ndarray:
    """Ties share their mean rank. SciPy has this too, but takes longer to import than a site takes to answer."""
    _, places, ties = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(ties) - ties / 2)[places]
