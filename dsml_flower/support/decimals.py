"""Numbers with few decimal digits."""

import numpy as np

_EXACT_POWERS = 22  # of ten, in a float


def decimals(digits: np.ndarray, exponents: np.ndarray | int) -> np.ndarray:
    """Return whole `digits` times ten to the `exponents`, as the very floats that a file's text would give."""
    digits, exponents = np.broadcast_arrays(digits, exponents)
    powers = 10.0 ** np.minimum(np.abs(exponents), _EXACT_POWERS)
    numbers = np.where(exponents < 0, digits / powers, digits * powers)
    for index in np.flatnonzero(np.abs(exponents) > _EXACT_POWERS):
        numbers[index] = float(f"{int(digits[index])}e{int(exponents[index])}")
    return numbers + 0.0  # This turns -0.0 into 0.0.
