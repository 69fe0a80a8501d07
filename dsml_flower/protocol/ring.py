"""Numbers as integers modulo a power of two, in which pads cancel exactly and a total is the same in any order.

An element is a row of 32-bit limbs, the lowest first. Rows are added as 64-bit integers, and `carried` at the end.
"""

from fractions import Fraction

import numpy as np

FLOAT_LIMBS = 4  # modulo 2^128, in units of 2^-52
EXACT_LIMBS = 136  # in units of 2^-2148: room for any float's square, times 2^64 rows
LARGEST = 2.0**53  # so that the total of a million sites cannot wrap around
_EXACT_UNIT = 2**2148


def limbs_of(values: np.ndarray) -> np.ndarray:
    """An array of objects holds exact `Fraction`s. A value that does not fit is a ValueError, and is never wrapped."""
    if values.dtype == object:
        scaled = [int(value * _EXACT_UNIT) for value in values.ravel()]
        if any(abs(one).bit_length() > 32 * EXACT_LIMBS - 24 for one in scaled):
            raise ValueError("a value is too large")
        packed = b"".join(one.to_bytes(4 * EXACT_LIMBS, "little", signed=True) for one in scaled)
        return np.frombuffer(packed, "<u4").reshape(-1, EXACT_LIMBS).astype(np.int64)
    values = values.astype(np.float64).ravel()
    if not np.abs(values).max(initial=0) < LARGEST:
        raise ValueError("a value is not finite, or is 2^53 or more")
    limbs, rest = np.empty((len(values), FLOAT_LIMBS), np.int64), np.rint(values * 2.0**52)
    for at in range(FLOAT_LIMBS):  # each step is exact, and each limb keeps the value's sign
        higher = np.trunc(rest * 2.0**-32)
        limbs[:, at], rest = rest - higher * 2.0**32, higher
    return limbs


def carried(limbs: np.ndarray) -> np.ndarray:
    """The same elements with each limb from 0 to 2^32 - 1. What would go past the last is dropped."""
    result, carry = np.empty(limbs.shape, "<u4"), np.zeros(len(limbs), np.int64)
    for at in range(limbs.shape[1]):
        carry += limbs[:, at]
        result[:, at] = carry  # its low 32 bits
        carry >>= 32
    return result


def values_of(limbs: np.ndarray) -> np.ndarray:
    elements = carried(limbs)
    if limbs.shape[1] == EXACT_LIMBS:
        whole = (int.from_bytes(one.tobytes(), "little", signed=True) for one in elements)
        return np.array([Fraction(one, _EXACT_UNIT) for one in whole], object)
    signs = np.where(elements[:, -1] >> 31, -1, 1)
    sizes = carried(limbs * signs[:, None])
    return signs * sum(sizes[:, at] * 2.0 ** (32 * at - 52) for at in range(FLOAT_LIMBS))
