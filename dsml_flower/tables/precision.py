"""The short decimals that 32-bit storage has blurred: a stored 6.1 is 6.0999999, which is below 6.1."""

import numpy as np

_SURE_DIGITS = 6  # every decimal of so many digits comes through 32 bits; most with one more do too
_LARGEST = 1e6  # beyond it, 32 bits hold hardly a fraction
_SMALLEST = 1e-12  # below it, the power of ten that would shift a value is not exact
_SAMPLE_ROWS = 128
_MOSTLY = 0.8


def as_decimals(values: np.ndarray) -> np.ndarray:
    """Each value that is a short decimal in 32 bits becomes that decimal. The others stay as they are."""
    sizes = np.abs(values)
    places = np.flatnonzero((sizes > _SMALLEST) & (sizes < _LARGEST))
    exact = values[places]
    narrow = exact.astype(np.float32)
    short, longer = _rounded(exact, _SURE_DIGITS), _rounded(exact, _SURE_DIGITS + 1)
    # Only a value that has come straight from 32 bits can show that it had the further digit.
    best = np.where((longer.astype(np.float32) == narrow) & (narrow == exact), longer, exact)
    best = np.where(short.astype(np.float32) == narrow, short, best)
    result = values.copy()
    result[places] = best
    return result


def are_blurred(values: np.ndarray) -> bool:
    """Whether the long values of a sample are mostly short decimals in 32 bits, as few true ones are."""
    sample = values[:: len(values) // _SAMPLE_ROWS + 1]
    sizes = np.abs(sample)
    sample = sample[(sizes > _SMALLEST) & (sizes < _LARGEST)]
    short = _rounded(sample, _SURE_DIGITS)
    long = short != sample
    blurred = long & (short.astype(np.float32) == sample.astype(np.float32))
    return bool(np.count_nonzero(blurred) > _MOSTLY * np.count_nonzero(long))


def _rounded(values: np.ndarray, digits: int) -> np.ndarray:
    shift = 10.0 ** (digits - 1 - np.floor(np.log10(np.abs(values))))
    return np.rint(values * shift) / shift
