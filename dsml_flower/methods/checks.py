"""Checks of a method's settings. Where a setting may be a list, they check each of its values."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from dsml_flower.methods.settings import settings_of
from dsml_flower.support.declared_settings import values_of
from dsml_flower.support.errors import InputError

_MAX_COUNT = 2**31 - 1


def require_number(method: object, name: str, *, may_be_zero: bool = False, words: Sequence[str] = ()) -> None:
    """Require a finite number above 0, or one of the `words`."""
    for value in _values(method, name):
        if isinstance(value, str) and value in words:
            continue
        if isinstance(value, Real) and 0 <= float(value) < math.inf and (may_be_zero or value != 0):
            continue
        wanted = "a finite number of 0 or more" if may_be_zero else "a finite number above 0"
        if words:
            wanted = f"{', '.join(map(repr, words))} or {wanted}"
        raise InputError(f"{name} must be {wanted}, not {value!r}.")


def require_count(method: object, name: str, minimum: int = 1, maximum: int = _MAX_COUNT) -> None:
    for value in _values(method, name):
        if not (isinstance(value, Integral) and minimum <= int(value) <= maximum):
            raise InputError(f"{name} must be a whole number from {minimum} to {maximum:,}, not {value!r}.")


def require_choice(method: object, name: str, choices: Sequence[str]) -> None:
    value = getattr(method, name)
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def _values(method: object, name: str) -> list[Any]:
    """Return the values to check. An empty list is itself the value, so that it is refused."""
    value = getattr(method, name)
    is_tunable = any(setting.name == name and setting.tunable for setting in settings_of(type(method)))
    if is_tunable and values_of(value):
        return values_of(value)
    return [value]
