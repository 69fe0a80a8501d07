"""Numbers as integers modulo a power of two, in which masks cancel exactly and a total is the same in any order.

An element is a row of 32-bit words, or *limbs*, the lowest first. Rows are added as 64-bit integers, and `carried` at
the end. A float is held in fixed point: 1.5 is the integer 1.5 * 2^52.
"""

from fractions import Fraction

import numpy as np

FLOAT_LIMBS = 4  # modulo 2^128, in units of 2^-52
EXACT_LIMBS = 136  # in units of 2^-2148: room for any float's square, times 2^64 rows
LARGEST = 2.0**53  # so that the total of a million sites cannot wrap around
LIMB_BYTES = 4
_LIMB_BITS = 32
_FRACTION_BITS = 52
_EXACT_UNIT = 2**2148
_EXACT_SPARE_BITS = 24  # for the sign, and for the total to grow into


def limbs_of(values: np.ndarray) -> np.ndarray:
    """Return a row of limbs for each value. A value that does not fit is a ValueError, and is never wrapped.

    An array of objects holds exact `Fraction`s. Any 64-bit integer fits, and is held exactly.
    """
    if values.dtype == object:
        return _limbs_of_fractions(values.ravel())
    if values.dtype == np.int64:
        return _limbs_of_integers(values.ravel())
    return _limbs_of_floats(values.astype(np.float64).ravel())


def _limbs_of_fractions(values: np.ndarray) -> np.ndarray:
    """Return each fraction as a whole number of the exact unit, in two's complement."""
    integers = [int(value * _EXACT_UNIT) for value in values]
    max_bits = _LIMB_BITS * EXACT_LIMBS - _EXACT_SPARE_BITS
    if any(abs(integer).bit_length() > max_bits for integer in integers):
        raise ValueError("a value is too large")
    packed = b"".join(integer.to_bytes(LIMB_BYTES * EXACT_LIMBS, "little", signed=True) for integer in integers)
    return np.frombuffer(packed, "<u4").reshape(-1, EXACT_LIMBS).astype(np.int64)


def _limbs_of_integers(values: np.ndarray) -> np.ndarray:
    """Return each integer as a whole number of 2^-52, without the rounding that a float would bring."""
    shift = _FRACTION_BITS - _LIMB_BITS  # The integer begins so many bits into the second limb.
    higher, lowest_bits = np.divmod(values, 2 ** (_LIMB_BITS - shift))
    fourth, third = np.divmod(higher, 2**_LIMB_BITS)
    return np.column_stack([np.zeros_like(values), lowest_bits << shift, third, fourth])


def _limbs_of_floats(values: np.ndarray) -> np.ndarray:
    """Return each float as a whole number of 2^-52. A negative one has negative limbs, until they are `carried`."""
    if not np.abs(values).max(initial=0) < LARGEST:
        raise ValueError("a value is not finite, or is 2^53 or more")
    limbs = np.empty((len(values), FLOAT_LIMBS), np.int64)
    rest = np.rint(values * 2.0**_FRACTION_BITS)
    for limb in range(FLOAT_LIMBS):  # Each step is exact, and each limb keeps the value's sign.
        higher = np.trunc(rest * 2.0**-_LIMB_BITS)
        limbs[:, limb] = rest - higher * 2.0**_LIMB_BITS
        rest = higher
    return limbs


def carried(limbs: np.ndarray) -> np.ndarray:
    """The same elements with each limb from 0 to 2^32 - 1. What would go past the last is dropped."""
    result = np.empty(limbs.shape, "<u4")
    carry = np.zeros(len(limbs), np.int64)
    for limb in range(limbs.shape[1]):
        carry += limbs[:, limb]
        result[:, limb] = carry  # its low 32 bits
        carry >>= _LIMB_BITS
    return result


def values_of(limbs: np.ndarray) -> np.ndarray:
    """Undo `limbs_of`. An element whose top bit is set is negative, as in two's complement."""
    elements = carried(limbs)
    if limbs.shape[1] == EXACT_LIMBS:
        integers = (int.from_bytes(element.tobytes(), "little", signed=True) for element in elements)
        return np.array([Fraction(integer, _EXACT_UNIT) for integer in integers], object)
    top_bits = elements[:, -1] >> (_LIMB_BITS - 1)
    signs = np.where(top_bits, -1, 1)
    magnitudes = carried(limbs * signs[:, None])
    terms = (magnitudes[:, limb] * 2.0 ** (_LIMB_BITS * limb - _FRACTION_BITS) for limb in range(FLOAT_LIMBS))
    return signs * sum(terms)
