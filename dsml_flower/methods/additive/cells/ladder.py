"""The round numbers at which a column may be cut. They follow from its mean and scale, and then from counts alone."""

import math
from typing import NamedTuple

import numpy as np

from dsml_flower.support.decimals import decimals
from dsml_flower.tables.feature import Feature

# A mean or a scale differs in its last digits with the order of the sums. These two are irrational, so that no round
# mean or scale lies just where the ladder changes.
_MIN_STEPS_IN_A_SCALE = 10 * math.pi
_OFF_ROUND = 1 / math.pi
_SCALES_IN_EVEN_STEPS = 4  # on each side of the mean
_STEPS_IN_A_STRIDE = 100  # The even steps begin and end at whole strides.
_DECADES_OF_STRIDES = 5  # No value is further from the mean than the scale times the root of the rows.
_MAX_DIGITS = 14  # of an edge, so that it is a whole number of steps in a float
_DECADES_BY_DIGIT = 20  # towards zero. Further down, only the powers of ten are edges.
_LOWEST_EXPONENT = -12  # to which those reach at least
_MAX_EXPONENT = 300
_ONE_DIGIT = np.arange(1, 10)


class Ladder(NamedTuple):
    """Ascending edges. The *roundness* of each is the exponent of its last digit, and a half more if that is a 5."""

    edges: np.ndarray
    roundness: np.ndarray

    @classmethod
    def of(cls, digits: np.ndarray, exponents: np.ndarray | int) -> "Ladder":
        """Return the ladder of whole `digits` times ten to the `exponents`."""
        edges = decimals(digits, exponents)
        rest = np.abs(digits).astype(np.int64)
        roundness = np.where(rest == 0, np.inf, exponents)
        ending_in_zero = np.flatnonzero((rest % 10 == 0) & (rest > 0))
        while len(ending_in_zero):
            rest[ending_in_zero] //= 10
            roundness[ending_in_zero] += 1
            ending_in_zero = ending_in_zero[rest[ending_in_zero] % 10 == 0]
        return joined(cls(edges, np.where(rest % 10 == 5, roundness + 0.5, roundness)))


NO_LADDER = Ladder(np.empty(0), np.empty(0))


def joined(*ladders: Ladder) -> Ladder:
    edges, first_places = np.unique(np.concatenate([ladder.edges for ladder in ladders]), return_index=True)
    return Ladder(edges, np.concatenate([ladder.roundness for ladder in ladders])[first_places])


def first_ladder(feature: Feature) -> Ladder:
    """Return even steps about the mean, growing ones as far as a value can lie, and shrinking ones towards zero.

    The last are for a long tail or an outlier, which leaves most values within one step of zero.
    """
    if feature.levels is not None or feature.constant:
        return NO_LADDER
    wanted_step = max(feature.scale / _MIN_STEPS_IN_A_SCALE, abs(feature.mean) * _OFF_ROUND / 10 ** (_MAX_DIGITS - 1))
    exponent = max(math.floor(math.log10(wanted_step)), -_MAX_EXPONENT)
    stride = _STEPS_IN_A_STRIDE * 10.0**exponent
    centre = math.floor(feature.mean / stride + _OFF_ROUND)
    half_width = math.ceil(_SCALES_IN_EVEN_STEPS * feature.scale / stride + 1 + _OFF_ROUND)
    even = np.arange(-half_width * _STEPS_IN_A_STRIDE, half_width * _STEPS_IN_A_STRIDE + 1)
    growing = _STEPS_IN_A_STRIDE * np.outer(10 ** np.arange(_DECADES_OF_STRIDES), _ONE_DIGIT).ravel()
    ladder = Ladder.of(centre * _STEPS_IN_A_STRIDE + np.concatenate([even, growing, -growing]), exponent)
    if not ladder.edges[0] < 0 < ladder.edges[-1]:
        return ladder
    return joined(ladder, _about_zero(exponent + 1 + _DECADES_OF_STRIDES))


def _about_zero(top_exponent: int) -> Ladder:
    """Return zero, and the numbers of one digit on each side of it."""
    by_digit = np.arange(top_exponent - _DECADES_BY_DIGIT, top_exponent + 1)
    by_decade = np.arange(_LOWEST_EXPONENT, by_digit[0])
    digits = np.concatenate([np.tile(_ONE_DIGIT, len(by_digit)), np.ones(len(by_decade), int)])
    exponents = np.concatenate([np.repeat(by_digit, len(_ONE_DIGIT)), by_decade])
    return Ladder.of(np.concatenate([digits, -digits, [0]]), np.concatenate([exponents, exponents, [0]]))


def steps_within(lows: np.ndarray, highs: np.ndarray, most_steps: np.ndarray) -> Ladder:
    """Return, within each range, the multiples of the finest power of ten that cuts it into at most so many steps."""
    finest = np.maximum(np.abs(lows), np.abs(highs)) / 10**_MAX_DIGITS
    wanted = np.maximum((highs - lows) / most_steps, finest)
    exponents = np.ceil(np.log10(wanted) - 1e-6).astype(int)  # A width that is a power of ten is not quite one.
    exponents = np.maximum(exponents, -_MAX_EXPONENT)
    firsts = np.ceil(lows / 10.0**exponents).astype(np.int64)
    n_steps = np.floor(highs / 10.0**exponents).astype(np.int64) - firsts + 1
    offsets = np.arange(n_steps.sum()) - np.repeat(np.cumsum(n_steps) - n_steps, n_steps)
    return Ladder.of(np.repeat(firsts, n_steps) + offsets, np.repeat(exponents, n_steps))
