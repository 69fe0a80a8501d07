"""Numbers that probably stand for a missing value, such as 999 among ages or 9 beside a yes or no.

A long code, such as 999 or 32767, is seldom a real value. A short one, such as -1, 9 or 88, often is, and so needs
more evidence. The limits are empirical, and docs/audit-of-values.md gives the measured rates of error.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dsml_flower.tables.checks.tails import ValueCounts, chance_of, reach_of

_LONG_CODE = re.compile(r"-?(?:99+[5-9]|888+|777+|6666+|9+\.9+|9999+[0-4]0*|3276[78]|65535|214748364[78]|4294967295)")
_SHORT_CODE = re.compile(r"-[1-9]|-?(?:[789]|66|77|88|9[6-9])")
_LARGEST_PLAIN_NUMBER = 1e16  # From here on, Python writes a float with an exponent.
FULL_PERCENTAGE = 100
FEWEST_ROWS = 8  # that a column, an answer or a heap needs to count as evidence

# Codes at an end of the column.
_MAX_CODES_AT_AN_END = 5
_NINETIES = 90  # The short codes above this, 96 to 99, are likelier to be codes than the others.
_NINE = 9  # A code of a smaller size, such as -2 or 7, is easily a real value.
# How unlikely the jump to a code must be. A column seldom ends at exactly 999 by chance, and often at 9.
_CHANCE_OF_NINES = 0.2
_CHANCE_OF_LONG = 0.02
_CHANCE_OF_SHORT = 3e-4
# How far out a code must lie. See `reach_of`.
_REACH_OF_LONG = 1.2
_REACH_OF_NINETY_NINE = 2.5
_REACH_OF_COMMON_SHORT = 1.1
_REACH_OF_RARE_SHORT = 1.8
_ROWS_OF_COMMON_SHORT = 5

# Negative codes beside a measurement.
_FEWEST_MEASURED_VALUES = 15
_FEWEST_MEASURED_ROWS = 25
_JUMP_FROM_WHOLE_NUMBERS = 4

# Codes beyond a scale of answers.
_LONGEST_SCALE = 7
_JUMP_FROM_A_SCALE = 3
_ROWS_TO_END_TWO_ANSWERS = 3
_ROWS_TO_END_A_SCALE = 8

# -1 beside a count.
_FEWEST_COUNT_VALUES = 6
_FEWEST_ZEROS = 12
_ZEROS_PER_NEXT_VALUE = 1.3

# Codes among the real values.
_HEAPED_CODES = (99.0, 999.0, 9999.0, 99999.0, -99.0, -999.0, -9999.0)
_NEIGHBOURS = 10  # the values on each side that a heap is compared with
_HEAP_HEIGHT = 4  # times the rows of the commonest neighbour

# A third value beside a yes or no.
_ROWS_FOR_FIRST_LOOK = 60
_VALUES_WITH_A_STRAY = 4  # no, yes, the stray and NaN
_RARE_ONE_IN = 5  # A value is rare if no more than one row in so many has it.
_FEWEST_HIGH_STRAYS = 3
_ROWS_TO_SEE_A_SIGNED_SCALE = 500
_COMMON_MINUS_ONE = 0.25  # as a share of the rows


def is_long_code(value: float) -> bool:
    """Return whether a value is a usual code for missing that is seldom real, such as 999 or 32767."""
    return bool(_LONG_CODE.fullmatch(written(value)))


def is_code(value: float) -> bool:
    """Return whether a value is any usual code for missing, including short ones such as -1 or 9."""
    return is_long_code(value) or bool(_SHORT_CODE.fullmatch(written(value)))


def _is_large_code(value: float) -> bool:
    """Return whether a value is a long code that cannot be a percentage, as 99.9 can."""
    return is_long_code(value) and abs(value) > FULL_PERCENTAGE


def written(value: float) -> str:
    """Return a number as --missing would take it."""
    return str(int(value)) if value % 1 == 0 and abs(value) < _LARGEST_PLAIN_NUMBER else repr(float(value))


def codes_in(column: ValueCounts) -> Iterator[float]:
    """Yield the values that look like codes for missing, and stand apart at either end or are heaped."""
    if len(column.values) <= 2:  # There is no tail to judge by, and any two values make a sound yes or no.
        yield from filter(_is_large_code, column.values.tolist())
        yield from (value for value in column.values.tolist() if is_code(value) and value <= -_NINE)
        return
    for sign, side in ((1, column), (-1, column.mirrored())):
        max_codes = min(_MAX_CODES_AT_AN_END, len(side.values) - 2)  # A tail needs two values.
        for n_codes in range(1, max_codes + 1):
            code = sign * float(side.values[-n_codes])
            is_positive_at_low_end = sign < 0 < code
            if not is_code(code) or is_positive_at_low_end:
                break
            if _stands_apart(_candidate(side, n_codes, code)):
                yield from (sign * side.values[-n_codes:]).tolist()
    yield from _minus_one_below_counts(column)
    yield from _heaps(column)


class _Candidate(NamedTuple):
    """One or more possible codes at an end of a column, and how the innermost lies to the other values."""

    code: float  # the innermost, with the sign that it has in the file
    n_rows: int  # of all these codes
    rest: ValueCounts  # the other values, which are mirrored if the codes are at the low end
    jump: float  # the distance from the rest
    reach: float
    chance: float


def _candidate(side: ValueCounts, n_codes: int, code: float) -> _Candidate:
    """Measure the top `n_codes` values of a column against the others."""
    rest = side.part(slice(-n_codes))
    innermost = float(side.values[-n_codes])
    n_rows = int(side.counts[-n_codes:].sum())
    jump = innermost - rest.values[-1]
    return _Candidate(code, n_rows, rest, jump, reach_of(rest, innermost), chance_of(rest, innermost, n_rows))


def _stands_apart(candidate: _Candidate) -> bool:
    """Return whether possible codes lie too far from the rest to be real. The first rule that applies decides."""
    if _is_impossibly_negative(candidate):
        return True
    if _lies_beyond_a_scale(candidate):
        return _scale_surely_ends(candidate)
    size = abs(candidate.code)
    is_all_nines = set(written(size)) <= set("9.")
    if _is_large_code(candidate.code):  # such as 999 or 888 among weights
        max_chance = _CHANCE_OF_NINES if is_all_nines else _CHANCE_OF_LONG
        return candidate.reach > _REACH_OF_LONG and candidate.chance < max_chance
    if is_all_nines and size > _NINETIES and candidate.reach > _REACH_OF_NINETY_NINE:  # 99 among years of schooling
        return candidate.chance < _CHANCE_OF_LONG
    min_reach = _REACH_OF_COMMON_SHORT if candidate.n_rows >= _ROWS_OF_COMMON_SHORT else _REACH_OF_RARE_SHORT
    return candidate.reach > min_reach and candidate.chance < _CHANCE_OF_SHORT


def _is_impossibly_negative(candidate: _Candidate) -> bool:
    """Return whether the codes are the only negative values of what cannot be negative, as is -1 among ages."""
    rest = candidate.rest
    are_only_negatives = candidate.code < 0 and rest.values[-1] <= 0  # The rest are mirrored, so truly 0 or more.
    if not are_only_negatives:
        return False
    if candidate.chance < _CHANCE_OF_LONG or candidate.code <= -_NINE:
        return True
    if len(rest.values) < _FEWEST_MEASURED_VALUES or rest.counts.sum() < _FEWEST_MEASURED_ROWS:
        return False
    is_mostly_fractional = np.mean(rest.values % 1 > 0) > 0.5
    return bool(candidate.jump >= _JUMP_FROM_WHOLE_NUMBERS or is_mostly_fractional)


def _lies_beyond_a_scale(candidate: _Candidate) -> bool:
    """Return whether the rest are a few consecutive numbers and the code is well clear, as is 9 beside 1 to 5."""
    answers = candidate.rest.values
    is_a_scale = len(answers) <= _LONGEST_SCALE and np.all(np.diff(answers) == 1)
    return bool(is_a_scale and candidate.jump >= _JUMP_FROM_A_SCALE and abs(candidate.code) >= _NINE)


def _scale_surely_ends(candidate: _Candidate) -> bool:
    """Return whether the code cannot continue the scale: its last answer is common, or the code is very far off."""
    rest = candidate.rest
    min_rows_at_end = _ROWS_TO_END_TWO_ANSWERS if len(rest.values) == 2 else _ROWS_TO_END_A_SCALE
    return bool(rest.counts[-1] >= min_rows_at_end or abs(candidate.code) > _NINETIES)


def _minus_one_below_counts(column: ValueCounts) -> Iterator[float]:
    """Yield -1 where it lies right beside a count, which starts abruptly at 0, or a score from 0 to 100."""
    values, counts = column
    if len(values) < _FEWEST_COUNT_VALUES or values[:2].tolist() != [-1, 0]:
        return
    n_zeros, n_of_next_value = counts[1:3]
    starts_abruptly = n_zeros >= max(_FEWEST_ZEROS, _ZEROS_PER_NEXT_VALUE * n_of_next_value)
    if starts_abruptly or values[-1] == FULL_PERCENTAGE:
        yield -1.0


def _heaps(column: ValueCounts) -> Iterator[float]:
    """Yield the codes that lie among the real values, and show by being far commoner than their neighbours."""
    for code in _HEAPED_CODES:
        index = int(np.searchsorted(column.values, code))
        if index == len(column.values) or column.values[index] != code:
            continue
        if code == 99 and column.values[-1] <= FULL_PERCENTAGE:  # A percentage may really heap just below its limit.
            continue
        below = column.counts[max(index - _NEIGHBOURS, 0) : index]
        above = column.counts[index + 1 : index + 1 + _NEIGHBOURS]
        neighbours = np.concatenate([below, above])
        if len(neighbours) >= _NEIGHBOURS and column.counts[index] >= max(FEWEST_ROWS, _HEAP_HEIGHT * neighbours.max()):
            yield code


def stray_code(values: np.ndarray) -> float | None:
    """Return a rare third value beside a yes or no (0/1 or 1/2), unless it is the next step of a scale."""
    if len(np.unique(values[:_ROWS_FOR_FIRST_LOOK])) > _VALUES_WITH_A_STRAY:  # This spares a measurement the sorting.
        return None
    codes, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(codes) != 3 or np.any(codes % 1):
        return None
    stray_index = 0 if codes[0] < 0 else 2  # It is the lowest if that is negative, and else the highest.
    code = float(codes[stray_index])
    no, yes = np.delete(codes, stray_index)
    if (no, yes) not in ((0, 1), (1, 2)) or code == yes + 1:
        return None

    n_stray = counts[stray_index]
    n_rarer_answer = np.delete(counts, stray_index).min()
    stray_is_common = _RARE_ONE_IN * n_stray > counts.sum()
    if n_rarer_answer < FEWEST_ROWS or stray_is_common:
        return None
    if code == -1 and no == 0:  # On a scale from -1 to 1, both ends are common.
        return code if n_stray < n_rarer_answer / 2 else None
    if code < 0:
        return code
    # A count's thin tail skips values, so one or two high ones prove nothing beside a rare answer.
    both_answers_are_common = _RARE_ONE_IN * n_rarer_answer > counts.sum()
    return code if n_stray >= _FEWEST_HIGH_STRAYS or both_answers_are_common else None


def is_signed_scale(values: np.ndarray) -> bool:
    """Return whether a column holds the answers -1, 0 and 1, of which -1 is common."""
    first = values[:_ROWS_TO_SEE_A_SIGNED_SCALE]
    first = first[~np.isnan(first)]
    return set(first.tolist()) == {-1, 0, 1} and bool(np.mean(first == -1) > _COMMON_MINUS_ONE)
