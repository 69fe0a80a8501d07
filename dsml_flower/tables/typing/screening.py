"""Deciding what a column is, and refusing the kinds that are no feature, before any of their values can be sent.

A column is unfit if it holds dates, identifiers or free text. `marks` are the file's decimal marks. The limits are
empirical, and a setting such as `numeric` or `categorical` overrules them.
"""

import re

import numpy as np

from dsml_flower.support.errors import InputError, LabelIsMeasurement
from dsml_flower.tables.formula.strata import advice_on_matched_sets
from dsml_flower.tables.limits import MAX_CLASSES, MAX_LEVELS
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.table import Column
from dsml_flower.tables.typing import numbers
from dsml_flower.tables.typing.columns import Cells, Marks
from dsml_flower.tables.typing.measurements import is_measurement, refuse_measurement, said_to_be_classes

_SAMPLE_ROWS = 1000  # that are looked at to tell an identifier or a date
_FEWEST_ROW_NUMBERS = 20
_MAX_USUAL_LEVELS = 50
_LONGEST_LEVEL = 200  # characters
_MAX_SPACES_IN_A_LEVEL = 4  # A cell with more is a sentence.
_MAX_FRACTIONAL_CLASSES = 20
_MAX_THIN_CLASSES = 30  # that a label may have with fewer than two rows each, on average
_MIN_STEPS_OF_ONE = 0.8  # as a share of the steps from row to row, in row numbers
_MIN_DECORATED = 0.9  # the share of cells that are numbers, plain or as in `<5` and `12 kg`, in a numeric column
_MAX_RANGES = 6  # So few values such as `<5`, with no plain number among them, are a category.

# A column's distinct values, as a share of its rows, beyond which it is no category.
_VARIED = 0.25  # if its name or its sentences speak against one too
_TOO_VARIED = 0.3  # if it also has more than _MAX_USUAL_LEVELS
_NEARLY_UNIQUE = 0.9  # if it has at least _FEWEST_UNIQUE
_FEWEST_UNIQUE = 8
# So few values are a category even under an identifier's name.
_FEW_CODES = 4
_FEW_TEXTS = 2

# Dates that are written as numbers.
_FEWEST_DATES = 5
_EARLIEST_DATE = 1900_00_00
_LATEST_DATE = 2100_00_00
_ABOVE_ANY_YEAR = 3000  # Under a date's name, larger numbers are days or seconds since an epoch.

_MONTH = r"(?:jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
_DAY = r"\d\d?(?:\.|st|nd|rd|th)?"
_DATE = re.compile(
    r"(?:[a-z]{3,9},? )?"
    r"(?:\d{4}([-/.]) ?\d\d?\1 ?\d\d?|\d\d?([-/.]) ?\d\d?\2 ?(?:\d\d|\d{4})"
    r"|(?:19|20)\d\d[-/][01]\d|[01]?\d/(?:19|20)\d\d"
    rf"|(?:{_DAY}[ /-]?)?{_MONTH}[ /-]?\d{{2,4}}|{_MONTH} {_DAY},? \d{{4}}|\d\d?-{_MONTH}|\d{{4}}年.{{2,8}})"
    r"(?:[T :,].{0,30})?|\d\d?:\d\d(?::[\d.]{2,9})?(?: ?[ap]m)?",
    re.IGNORECASE,
)
_DATE_NAME = re.compile(r"(?i:(?:^|[\W_])(?:date|dob|datetime|timestamp)(?:$|[\W_])|datum$|birthdate)|[a-z]Date$")
IDENTIFIER_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uid|uuid|mrn|ssn|identifier)(?:$|[\W_])|^(?:index|idx|row|no\.?|nr\.?|#|pid|seqn)$"
    r"|^(?:patient(?:en)?|participant|subject|record|case|sample|row|obj|specobj|user|nhs|study)$"
    r"|^(?:pat|patient(?:en)?|participant|u?subj|subject|record|case|fall|sample|row|obj|specobj|user|nhs|study"
    r"|hospital|encounter)[\W_]?(?:id|no|nr|nbr|num|number|nummer)\.?$)|[a-z]I[Dd]$"
)
# An ID of something that many patients share: an OMOP concept, a place or a class.
CODE_NAME = re.compile(
    r"(?:concept|site|cent(?:er|re)|type|race|gender|sex|ethnicity|arm|region|country)[\W_]?id$", re.IGNORECASE
)
_DROP = "Leave it out with ⟦drop⟧"
_OR_GROUP = " If it names patients who have several rows, use ⟦group⟧."
_AS_NUMBER = "or turn it into a number such as an age"


def type_feature(cells: Cells, options: ColumnOptions, marks: Marks, named: bool) -> Column:
    """Return the cells as numbers or as a category.

    Numbers are checked for being dates or identifiers only if the table's columns are `named`, unlike an array's.
    """
    if options.lists("categorical", cells.name):
        return _within_limit(cells, cells.as_levels(marks), advice_on_matched_sets(cells.name, options))
    if options.lists("numeric", cells.name):
        return cells.as_numbers(marks)
    if cells.series.dtype.kind in "mM":
        raise cells.refusal(f"holds dates or times, {_onwards(cells)}. {_DROP}, {_AS_NUMBER}.")
    if cells.series.dtype.kind == "c":
        raise cells.refusal(f"holds complex numbers. {_DROP}, or split it in two.")
    if cells.stored_as_numbers or (not cells.declared and _holds_numbers(cells)):
        _refuse_lists(cells, marks)
        column = cells.as_numbers(marks)
        if named:
            _refuse_unfit_numbers(cells, column.values)
        return column
    _refuse_unfit_text(cells)
    return _within_limit(cells, cells.as_levels(marks))


def type_label(cells: Cells, options: ColumnOptions, marks: Marks) -> Column:
    """Return the cells as classes, or refuse a label that is a measurement or has too many values."""
    labels = cells.as_levels(marks)
    try:
        refuse_measurement(cells.name, labels.counts(), options)
    except LabelIsMeasurement:
        _refuse_unfit_label(cells, marks)
        raise
    n_values = len(labels.levels or ())
    n_rows = int(np.sum(labels.values >= 0))
    is_fractional = (
        n_values > _MAX_FRACTIONAL_CLASSES and cells.share(lambda cell: (numbers.parse(cell, ".") or 0) % 1) > 0.5
    )
    has_thin_classes = n_values > max(_MAX_THIN_CLASSES, n_rows / 2)
    is_sparse = (is_fractional or has_thin_classes) and not options.lists("categorical", cells.name)
    too_many = n_values > MAX_CLASSES or is_sparse
    if not said_to_be_classes(cells.name, options):
        _refuse_text_among_amounts(cells, labels, marks, too_many)
    if too_many:
        amounts = "For a measurement use ⟦family=gaussian⟧, and for a count ⟦family=poisson⟧; or group its values."
        if n_values > MAX_CLASSES:
            cause = f"has too many different values, so it is not a class (the limit is {MAX_CLASSES} classes)."
        else:
            cause = "has so many different values that it is not a class, unless you name it in ⟦categorical⟧."
        raise cells.refusal(f"{cause} {amounts}", f"It has {n_values:,} different values in {n_rows:,} rows.")
    return labels


def _refuse_text_among_amounts(cells: Cells, labels: Column, marks: Marks, too_many: bool) -> None:
    """Refuse a few cells such as `<0.5` among amounts: they are the fault, and not the number of values."""
    counts = labels.counts()
    amounts = {cell.replace(",", "."): rows for cell, rows in counts.items() if numbers.is_number(cell)}
    if not len(counts) / 2 < len(amounts) < len(counts):
        return
    if not (too_many or is_measurement(cells.name, amounts)):
        return
    for cell in cells.spellings:
        advice = cells.advice_on_bound(cell)
        if advice:  # To call it missing would leave out just the extreme outcomes.
            raise cells.refusal_of(
                cell,
                "holds numbers, but the cell on {place} is a bound, such as a limit of detection, and not a plain "
                "number. Give such cells a value with ⟦recode⟧.",
                advice,
            )
    cells.as_numbers(marks)  # which refuses the first other text


def _refuse_unfit_label(cells: Cells, marks: Marks) -> None:
    """Refuse an identifier or a date, which has many values too and must not get a linear regression unasked."""
    try:
        _refuse_unfit_numbers(cells, cells.as_numbers(marks).values)
    except InputError:
        raise cells.refusal(
            "looks like an identifier or a date, so it is no outcome. Correct ⟦label⟧, or use ⟦family=gaussian⟧ if it "
            "is a measurement."
        ) from None


def looks_unfit(cells: Cells) -> bool:
    """Return whether a column of numbers holds dates or identifiers, or cannot be read."""
    try:
        _refuse_unfit_numbers(cells, cells.as_numbers(Marks()).values)
    except InputError:
        return True
    return False


def identifies(cells: Cells) -> bool:
    """Return whether a value may be one patient's number or name."""
    n_values = len(cells.spellings)
    n_rows = len(cells.series)
    if IDENTIFIER_NAME.search(cells.name):
        return _too_many_for_codes(n_values, n_rows)
    if cells.stored_as_numbers:
        return n_values == n_rows >= _FEWEST_ROW_NUMBERS and counts_up(cells.as_numbers(Marks()).values)
    return _too_many_for_levels(n_values, n_rows) and cells.share(numbers.is_number) < 0.5


def _too_many_for_codes(n_values: int, n_rows: int) -> bool:
    """Return whether a column that is named as an identifier has enough values to be one."""
    return n_values > min(_MAX_USUAL_LEVELS, max(_FEW_CODES, _VARIED * n_rows))


def _too_many_for_levels(n_values: int, n_rows: int) -> bool:
    """Return whether text has too many values to be a category, whatever its name."""
    return n_values > max(_MAX_USUAL_LEVELS, _TOO_VARIED * n_rows)


def counts_up(values: np.ndarray) -> bool:
    """Return whether these are row numbers, of which a few may have been taken out."""
    return bool(np.mean(np.diff(values[:_SAMPLE_ROWS]) == 1) >= _MIN_STEPS_OF_ONE) if len(values) > 1 else True


def _onwards(cells: Cells) -> str:
    """Return words such as `from line 2 on`, which point to the column's first value."""
    return f"from {cells.where(cells.series.notna().to_numpy())} on"


def _holds_numbers(cells: Cells) -> bool:
    """Return whether the column is meant to be numeric, even if some cells are not numbers."""
    plain_share = cells.share(numbers.is_number)
    n_values = len(cells.spellings)
    if not n_values or plain_share >= 0.5 or cells.share_of_spellings(numbers.is_number) >= 0.5:
        return True
    decorated_share = cells.share(lambda cell: numbers.is_number(cell) or numbers.is_decorated(cell))
    may_be_ranges = plain_share == 0 and n_values <= _MAX_RANGES
    return decorated_share >= _MIN_DECORATED and not may_be_ranges and cells.share(_DATE.fullmatch) <= 0.5


def _refuse_lists(cells: Cells, marks: Marks) -> None:
    """Refuse cells such as `1,2` where nothing else in the file speaks for a decimal comma, and something against."""
    if cells.holds_lists and marks.shown != {","} and (marks.shown or marks.commas_separate):
        raise cells.refusal_of(
            next(cell for cell in cells.spellings if "," in cell),
            "seems to hold lists of answers, as on {place}. Use ⟦categorical⟧ or ⟦drop⟧; or ⟦decimal=comma⟧, if the "
            "comma is a decimal mark.",
        )


def _refuse_unfit_numbers(cells: Cells, values: np.ndarray) -> None:
    """Refuse numbers that are dates or identifiers."""
    sample = values[:_SAMPLE_ROWS][~np.isnan(values[:_SAMPLE_ROWS])]
    if not len(sample):
        return
    override = f"{_DROP}, or keep it with ⟦numeric⟧ if it is a measurement."
    if _are_dates(sample) or (_DATE_NAME.search(cells.name) and sample.min() > _ABOVE_ANY_YEAR):
        raise cells.refusal(f"holds dates written as numbers, {_onwards(cells)}. {override}")
    if np.any(sample % 1):
        return
    n_values = len(np.unique(sample))
    by_name = IDENTIFIER_NAME.search(cells.name) and _too_many_for_codes(n_values, len(sample))
    if by_name or (n_values == len(sample) >= _FEWEST_ROW_NUMBERS and counts_up(sample)):
        if n_values < len(sample):
            override += _OR_GROUP
        raise cells.refusal(f"looks like an identifier, {_onwards(cells)}. {override}")


def _are_dates(values: np.ndarray) -> bool:
    """Return whether all the values are dates such as 20240131."""
    if len(values) < _FEWEST_DATES or values.min() < _EARLIEST_DATE or values.max() > _LATEST_DATE:
        return False
    month = values // 100 % 100
    day = values % 100
    return bool(np.all((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)))


def _refuse_unfit_text(cells: Cells) -> None:
    """Refuse text that is dates, free text or identifiers."""
    n_values = len(cells.spellings)
    n_rows = int(np.sum(cells.text.values >= 0))
    if not n_values:
        return
    if cells.share(_DATE.fullmatch) > 0.5:
        date = next(filter(_DATE.fullmatch, cells.spellings))
        raise cells.refusal_of(date, f"holds dates or times, as on {{place}}. {_DROP}, {_AS_NUMBER}.")
    override = f"{_DROP}, or keep it with ⟦categorical⟧ if these are categories."
    longest = max(cells.spellings, key=len)
    if not cells.declared:
        are_sentences = n_values > _VARIED * n_rows and cells.share(_is_sentence) > 0.5
        if len(longest) > _LONGEST_LEVEL or are_sentences:
            raise cells.refusal_of(longest, f"holds free text, as on {{place}}. {override}")
    nearly_unique = n_values >= max(_FEWEST_UNIQUE, _NEARLY_UNIQUE * n_rows) or _too_many_for_levels(n_values, n_rows)
    if nearly_unique or (IDENTIFIER_NAME.search(cells.name) and n_values > max(_FEW_TEXTS, _VARIED * n_rows)):
        if n_values < n_rows:
            override += _OR_GROUP
        raise cells.refusal_of(
            cells.spellings[0],
            "looks like an identifier or free text, from {place} on. " + override,
            f"It has {n_values:,} different values in {n_rows:,} rows.",
        )


def _is_sentence(cell: str) -> bool:
    return cell.count(" ") > _MAX_SPACES_IN_A_LEVEL


def _within_limit(cells: Cells, column: Column, advice: str = "") -> Column:
    """Return a category as it is, or refuse it if it has too many levels."""
    if len(column.levels or ()) > MAX_LEVELS:
        raise cells.refusal(
            f"has {len(column.levels or ()):,} categories, and the limit is {MAX_LEVELS:,}. {_DROP}, or group them."
            + advice
        )
    return column
