"""Telling a label that is a measurement from one whose numbers stand for classes.

A site finds what is plainly a measurement. What is plainly classes shows only in all sites' rows, so the coordinator
finds that, and stops at what is neither.

An amount is a measurement, a count or a score. A scale is a short run of grades, which may well be classes. Values
thin out if they get rarer with their distance from the median, as amounts do. The limits are empirical.
"""

import re
from collections.abc import Mapping

import numpy as np

from dsml_flower.support.errors import InputError, LabelIsMeasurement
from dsml_flower.support.text import printable, quoted
from dsml_flower.tables.checks.missing_codes import is_code
from dsml_flower.tables.limits import MAX_CLASSES
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.typing import numbers

_FEWEST_VALUES = 10
_MANY_VALUES = 20  # above any usual scale of grades or stages
_MAX_CODES = 50  # a longer list of numbers is far more often a measurement
_USUAL_LAST_CLASS = 100
_FIRST_CLASS_NUMBERS = 10  # classes are numbered from 0 or 1, but a site may lack the first few
_NEARLY_ALL_DIFFERENT = 0.9
_MIN_FRACTIONAL = 1 / 3  # of the values; a scale in halves has one in two
_MIN_FILLED = 2 / 3  # of the steps between the smallest value and the largest
_MIN_THINNING = 3.3  # standard errors, which unordered classes reach at about one site in a thousand
_NAME_OF_CODES = re.compile(r"(?i)(?:^|[\W_])(?:id|icd\d*|dx|diagnosis|class|category|zip|\w*code)(?:$|[\W_])")
_LEADING_ZERO = re.compile(r"0\d")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_KIND = re.compile(
    r"(?:id|icd|dx|diagnos[ie]s|class|category|zip|[a-z]*code|species|genus|taxon|breed|variety|cultivar|strain"
    r"|(?:sub|geno|sero|pheno|cell)?type|(?:sub)?group|cause|reason|cluster|kind|topic|letter|character|region)"
)
_NUMBERING = ("no", "nr", "num", "number")
_COUNTING = ("n", *_NUMBERING, "count", "total", "mean")
_LONGEST_SCALE = 11  # from 0 to 10
_LONGEST_SCALE_IN_A_FORMULA = 7  # whoever writes a formula seldom wants a table of estimates for each of more values
# The longest scales where a policy withholds rare values, which hides a count's tail.
_MAX_NAMED = 7
_MAX_NAMED_IN_A_FORMULA = 5
_MIN_NUMERIC = 0.8  # of the values; the rest may be such as `>20` or `unknown`
_FEWEST_ROWS_PER_CLASS = 5  # on average
# The coefficient of variation of the classes' sizes, beyond chance. That of a count or a score is near 1 or above.
_MAX_UNEVEN = 0.5
_MAX_UNEVEN_IN_A_FORMULA = 0.15


class LabelInDoubt(InputError):
    """The label's many numbers may be amounts or classes."""


def said_to_be_classes(column: str, options: ColumnOptions) -> bool:
    """Return whether the study, or the saved model that it scores, says how the label is to be read."""
    return bool(options.family or options.positive or options.applies_saved_model or options.is_categorical(column))


def refuse_doubtful_label(
    column: str, rows_by_value: Mapping[str, float], options: ColumnOptions, withheld: bool = False
) -> None:
    """Refuse a label that may be amounts, by its rows over all sites. Policies may have `withheld` more values."""
    if not options.has_classes or said_to_be_classes(column, options):
        return
    if is_in_doubt(column, rows_by_value, in_a_formula=options.formula is not None, withheld=withheld):
        raise LabelInDoubt(
            f"{quoted(column)} holds {len(rows_by_value):,} different values{' or more' if withheld else ''}, and "
            "they do not show whether its numbers are amounts or classes. Say which: ⟦family=gaussian⟧ for a "
            "measurement or a score, ⟦family=poisson⟧ for a count (both are fitted by newton), or "
            f"⟦categorical={printable(column)}⟧ for classes."
        )


def is_in_doubt(column: str, rows_by_value: Mapping[str, float], in_a_formula: bool, withheld: bool = False) -> bool:
    """Return whether there are more numbers than a usual scale has, and they are not plainly numbered classes."""
    if any(map(_LEADING_ZERO.match, rows_by_value)):
        return False
    parsed = ((numbers.parse(cell, "."), rows) for cell, rows in rows_by_value.items())
    numeric = sorted((value, rows) for value, rows in parsed if value is not None and np.isfinite(value))
    longest_scale = _LONGEST_SCALE_IN_A_FORMULA if in_a_formula else _LONGEST_SCALE
    if withheld:
        longest_scale = _MAX_NAMED_IN_A_FORMULA if in_a_formula else _MAX_NAMED
        if _are_far_apart([value for value, _ in numeric if not is_code(value)]):
            longest_scale = 1  # the named values may be the few common ones of a long scale
    if len(numeric) <= longest_scale or len(numeric) < _MIN_NUMERIC * len(rows_by_value):
        return False
    values, counts = np.array(numeric, float).T
    if counts.mean() < _FEWEST_ROWS_PER_CLASS:
        return True
    if _names_a_kind(column):
        return False
    numbered = values[0] in (0, 1) and np.all(np.diff(values) == 1)
    if not numbered or _thins_out(counts):
        return True
    # Chance alone gives the counts a variance equal to their mean, so that much is taken off.
    unevenness = np.sqrt(max(counts.var() - counts.mean(), 0)) / counts.mean()
    return bool(unevenness > (_MAX_UNEVEN_IN_A_FORMULA if in_a_formula else _MAX_UNEVEN))


def _are_far_apart(values: list[float]) -> bool:
    """Return whether the values span more than the longest usual scale."""
    return bool(values) and max(values) - min(values) > _LONGEST_SCALE


def _names_a_kind(column: str) -> bool:
    """Return whether a name is like `species`, `cause_of_death` or `cluster_no`, and unlike `n_species`."""
    words = [word.lower() for word in _WORD.findall(column)]
    if not words or words[0] in _COUNTING:
        return False
    if "of" in words[1:]:
        words = words[: words.index("of", 1)]
    if words[-1] in _NUMBERING:
        words.pop()
    return bool(_KIND.fullmatch(words[-1]))


def refuse_measurement(column: str, rows_by_value: Mapping[str, int], options: ColumnOptions) -> None:
    """Refuse a label that is a measurement. Its figures stay with the owner, as no policy has seen them yet."""
    if said_to_be_classes(column, options):
        return
    if is_measurement(column, rows_by_value):
        raise LabelIsMeasurement(
            f"column {quoted(column)} looks like a measurement and not a class. Use ⟦family=gaussian⟧, or "
            "⟦family=poisson⟧ for a count, with ⟦strategy=auto⟧ or ⟦strategy=newton⟧. If its values are classes, name "
            "it in ⟦categorical⟧.",
            f"It has {len(rows_by_value):,} different numbers in {sum(rows_by_value.values()):,} rows.",
        )


def is_measurement(column: str, rows_by_value: Mapping[str, int]) -> bool:
    """Return whether a label is plainly a measurement.

    One site's word decides for the study, so what could be a skewed site's share of numbered classes is none."""
    if len(rows_by_value) < _FEWEST_VALUES or _NAME_OF_CODES.search(column) or _names_a_kind(column):
        return False
    parsed = [None if _LEADING_ZERO.match(cell) else numbers.parse(cell, ".") for cell in rows_by_value]
    cells = np.array(parsed, float)  # What is no number becomes NaN.
    if not np.isfinite(cells).all():
        return False
    values, places = np.unique(cells, return_inverse=True)
    counts = np.bincount(places, list(rows_by_value.values()))
    if len(values) < _FEWEST_VALUES:  # some were spellings of one number
        return False

    many = len(values) > _MANY_VALUES
    fractional = np.mean(values % 1 != 0) > _MIN_FRACTIONAL
    if not fractional and _may_number_classes(values):
        return many and _thins_out(counts)
    if len(values) >= _NEARLY_ALL_DIFFERENT * counts.sum():
        return True
    if fractional:
        return many or _fills_its_scale(values)
    too_many_for_codes = len(values) > min(_MAX_CODES, float(counts.sum()) / 2)
    return many and (too_many_for_codes or _fills_its_scale(values) or _thins_out(counts))


def _may_number_classes(values: np.ndarray) -> bool:
    """Return whether these sorted whole numbers could be the numbers of classes."""
    if not 0 <= values[0] < _FIRST_CLASS_NUMBERS or values[-1] > MAX_CLASSES:
        return False
    return bool(values[-1] <= _USUAL_LAST_CLASS or _fills_its_scale(values))


def _fills_its_scale(values: np.ndarray) -> bool:
    """Return whether the values take most steps between their ends, as ages do and a list of codes does not."""
    steps = (values[-1] - values[0]) / np.diff(values).min()
    return bool(len(values) >= _MIN_FILLED * (steps + 1))


def _thins_out(counts: np.ndarray) -> bool:
    """Return whether values get rarer with their distance from the median, by Spearman's correlation."""
    if counts.min() == counts.max():
        return False
    median = np.searchsorted(np.cumsum(counts), counts.sum() / 2)
    distances = np.abs(np.arange(len(counts)) - median)
    correlation = np.corrcoef(_ranks(distances), _ranks(counts))[0, 1]
    # Without any trend, the standard error of the correlation is 1 / sqrt(n - 1).
    return bool(-correlation * np.sqrt(len(counts) - 1) > _MIN_THINNING)


def _ranks(values: np.ndarray) -> np.ndarray:
    """Return ranks, with the mean one for ties. SciPy's takes longer to import than a site takes to answer."""
    _, places, ties = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(ties) - ties / 2)[places]
