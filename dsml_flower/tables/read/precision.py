"""The short decimals that 32-bit storage has blurred: a stored 6.1 is 6.0999999, which is below 6.1."""

import numpy as np

_SURE_DIGITS = 6  # every decimal of so many digits comes through 32 bits; most with one more do too
_LARGEST = 1e6  # beyond it, 32 bits hold hardly a fraction
_SMALLEST = 1e-12  # below it, the power of ten that would shift a value is not exact
_SAMPLE_ROWS = 128
_MOSTLY = 0.8


def as_decimals(values: np.ndarray) -> np.ndarray:
    """Each value that is a short decimal in 32 bits becomes that decimal. The others stay as they are."""
    places = _in_range(values)
    stored = values[places]
    narrow = _is_narrow(stored)
    result = values.copy()
    for digits in (_SURE_DIGITS + 1, _SURE_DIGITS):  # the shorter has the last word
        short = _rounded(stored, digits)
        fits = narrow & (short.astype(np.float32) == stored.astype(np.float32))
        result[places[fits]] = short[fits]
    return result


def are_blurred(values: np.ndarray) -> bool:
    """Whether the long values of a sample are mostly short decimals in 32 bits, as few true ones are."""
    sample = values[:: len(values) // _SAMPLE_ROWS + 1]
    sample = sample[_in_range(sample)]
    short = _rounded(sample, _SURE_DIGITS)
    long = short != sample
    blurred = long & (short.astype(np.float32) == sample.astype(np.float32))
    enough = _MOSTLY * np.count_nonzero(long)
    return bool(np.count_nonzero(blurred) > enough and np.count_nonzero(_is_narrow(sample[blurred])) > enough)


def _in_range(values: np.ndarray) -> np.ndarray:
    sizes = np.abs(values)
    return np.flatnonzero((sizes > _SMALLEST) & (sizes < _LARGEST))


def _is_narrow(values: np.ndarray) -> np.ndarray:
    """Whether each is a 32-bit number: in full, or as Stata and others print one, to eight or nine digits."""
    widened = values.astype(np.float32).astype(np.float64)
    in_full = np.abs(values - widened) <= 1e-14 * np.abs(values)
    return in_full | (values == _rounded(widened, 8)) | (values == _rounded(widened, 9))


def _rounded(values: np.ndarray, digits: int) -> np.ndarray:
    shift = 10.0 ** (digits - 1 - np.floor(np.log10(np.abs(values))))
    return np.rint(values * shift) / shift
