"""Whole weights are frequencies, and any fraction among them makes them sampling weights."""

import numpy as np

_ROUNDING = 1e-9  # What arithmetic may add to a whole weight.


def has_a_fraction(weights: np.ndarray) -> bool:
    """Return whether any weight is no whole number. A tiny weight is a fraction, and not a rounded 0."""
    distances = np.abs(weights - np.rint(weights))
    tolerances = _ROUNDING * np.minimum(weights, 1)
    return bool(np.any(distances > tolerances))
