"""Round edges within a number's bounds. They come from the bounds and from noisy counts, and never from a value."""

import math

import numpy as np

_FIRST_STEPS = 32  # at most, between the bounds
_DECADES_BELOW_A_STEP = 3
_ROUND_DIGITS = (1, 2, 5)
_HAIR = 1e-3  # of a step: the width of a cell that is meant for one value
_FINEST_STEP = 1e-10  # of a value's size. A finer one would be lost in rounding.


def first_edges(low: float, high: float) -> np.ndarray:
    """Return even steps, and ever finer ones towards 0 or the lower bound, since a skewed column crowds there.

    Each bound gets a cell of its own, and so does 0.
    """
    step = _round_step((high - low) / _FIRST_STEPS)
    origin = 0.0 if low < 0 <= high else low
    top = math.floor(math.log10(step))
    powers = range(top - _DECADES_BELOW_A_STEP + 1, top + 1)
    offsets = np.array([digit * 10.0**power for power in powers for digit in _ROUND_DIGITS])
    offsets = offsets[offsets < 2 * step]
    singles = [origin, origin - _HAIR * step, high - _HAIR * step]
    edges = _tidied(np.concatenate([_multiples(step, low, high), origin + offsets, origin - offsets, singles]))
    return np.append(low, edges[(edges > low) & (edges < high)])


def edges_between(low: float, high: float, n_parts: int) -> np.ndarray:
    """Return round values that cut the range into at most about so many parts."""
    step = _round_step((high - low) / n_parts)
    if step < _FINEST_STEP * max(abs(low), abs(high)):
        return np.empty(0)
    edges = _tidied(_multiples(step, low, high))
    return edges[(edges > low) & (edges < high)]


def _round_step(at_least: float) -> float:
    power = 10.0 ** math.floor(math.log10(at_least))
    return next(digit * power for digit in (*_ROUND_DIGITS, 10) if digit * power >= at_least * (1 - _FINEST_STEP))


def _multiples(step: float, low: float, high: float) -> np.ndarray:
    return step * np.arange(math.floor(low / step), math.ceil(high / step) + 1, dtype=float)


def _tidied(edges: np.ndarray) -> np.ndarray:
    """Return the edges in order, each as it would be read from a file: 0.3, and not 3 times 0.1."""
    return np.unique([float(f"{edge:.13g}") + 0.0 for edge in edges])
