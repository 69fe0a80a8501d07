"""Whether the settings that a study.toml records would make the same method again."""

from collections.abc import Sized
from dataclasses import fields
from typing import Any

from dsml_flower.methods.settings import inner_of, make_method, settings_with_values

COMMON_FIELDS = ("seed", "expected_sites", "min_sites", "wait")  # Every method has these, and its study records them.


def follows_from_its_settings(method: Any) -> bool:
    """Make a method of the same class from the recorded settings alone, and return whether it is the same."""
    recorded = {setting.name: value for setting, value in settings_with_values(method) if not _is_unset(value)}
    try:
        rebuilt = make_method(type(method), recorded)
    except Exception:  # The class is a user's, and may fail in any way without its other arguments.
        return False
    return _is_same_method(method, rebuilt)


def _is_unset(value: Any) -> bool:
    """Return whether a study.toml leaves this value out, so that the default would take its place."""
    if isinstance(value, str) or getattr(value, "ndim", None) == 0:
        return False
    return value is None or (isinstance(value, Sized) and len(value) == 0)


def _is_same_method(method: Any, rebuilt: Any) -> bool:
    if type(method) is not type(rebuilt):
        return False
    not_compared = {*COMMON_FIELDS, *method.held_for_the_study}
    if method.wraps_a_method:
        if not _is_same_method(inner_of(method), inner_of(rebuilt)):
            return False
        not_compared.add("inner")
    names = [member.name for member in fields(method) if member.init and member.name not in not_compared]
    return all(_is_same_value(getattr(method, name), getattr(rebuilt, name)) for name in names)


def _is_same_value(value: Any, other: Any) -> bool:
    if value is other or (_is_unset(value) and _is_unset(other)):
        return True
    try:
        return bool(_as_plain(value) == _as_plain(other))
    except (ValueError, TypeError):  # Values that cannot be compared are not known to be the same.
        return False


def _as_plain(value: Any) -> Any:
    """Return an array as a list, since comparing arrays gives no single truth value."""
    return value.tolist() if hasattr(value, "tolist") else value
