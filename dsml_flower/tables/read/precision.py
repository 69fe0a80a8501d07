"""The short decimals that 32-bit storage has blurred: a stored 6.1 is 6.0999999, which is below 6.1."""

import numpy as np

_SURE_DIGITS = 6  # every decimal of so many digits comes through 32 bits; most with one more do too
_LARGEST = 1e6  # beyond it, 32 bits hold hardly a fraction
_SMALLEST = 1e-12  # below it, the power of ten that would shift a value is not exact
_ROUNDING_ERROR = 1e-14  # Relative, in a 32-bit number that was printed in full.
_PRINTED_DIGITS = (8, 9)  # of a 32-bit number, as Stata and others print it
_SAMPLE_ROWS = 128
_MIN_BLURRED_SHARE = 0.8


def as_decimals(values: np.ndarray) -> np.ndarray:
    """Replace each value that is a short decimal in 32 bits by that decimal, and leave the others as they are."""
    indices = _indices_in_range(values)
    stored = values[indices]
    is_float32 = _is_float32(stored)
    result = values.copy()
    for digits in (_SURE_DIGITS + 1, _SURE_DIGITS):  # The shorter decimal wins where both fit.
        short = _rounded(stored, digits)
        fits = is_float32 & (short.astype(np.float32) == stored.astype(np.float32))
        result[indices[fits]] = short[fits]
    return result


def are_blurred(values: np.ndarray) -> bool:
    """Return whether a column seems to have been stored in 32 bits.

    It does if most of a sample's values with many digits, such as 6.0999999, are what 32 bits make of a short decimal.
    """
    sample = values[:: len(values) // _SAMPLE_ROWS + 1]
    sample = sample[_indices_in_range(sample)]
    short = _rounded(sample, _SURE_DIGITS)
    long = short != sample
    blurred = long & (short.astype(np.float32) == sample.astype(np.float32))
    threshold = _MIN_BLURRED_SHARE * np.count_nonzero(long)
    return bool(np.count_nonzero(blurred) > threshold and np.count_nonzero(_is_float32(sample[blurred])) > threshold)


def forms_in_32_bits(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the forms that these values take in files after 32-bit storage, each between its own two bounds.

    The arrays are the bounds below, the forms, and the bounds above. A form includes only its upper bound.
    """
    stored = values[_indices_in_range(values)].astype(np.float32).astype(np.float64)
    printed = np.concatenate([_rounded(stored, digits) for digits in _PRINTED_DIGITS])
    slack = _ROUNDING_ERROR * np.abs(stored)
    below = np.concatenate([stored - slack, np.nextafter(printed, -np.inf)])
    return below, np.concatenate([stored, printed]), np.concatenate([stored + slack, printed])


def _indices_in_range(values: np.ndarray) -> np.ndarray:
    magnitudes = np.abs(values)
    return np.flatnonzero((magnitudes > _SMALLEST) & (magnitudes < _LARGEST))


def _is_float32(values: np.ndarray) -> np.ndarray:
    """Flag the 32-bit numbers: given in full, or printed to fewer digits."""
    widened = values.astype(np.float32).astype(np.float64)
    in_full = np.abs(values - widened) <= _ROUNDING_ERROR * np.abs(values)
    printed = [values == _rounded(widened, digits) for digits in _PRINTED_DIGITS]
    return in_full | np.any(printed, axis=0)


def _rounded(values: np.ndarray, digits: int) -> np.ndarray:
    """Round each value to this many significant digits."""
    shift = 10.0 ** (digits - 1 - np.floor(np.log10(np.abs(values))))
    return np.rint(values * shift) / shift
