"""Which of a method's fields are its settings. `--help` imports this, so it imports nothing heavy."""

from dataclasses import MISSING, Field, fields
from typing import Any

from dsml_flower.support.declared_settings import Setting, declared_settings

_SIMPLE_TYPES = {kind.__name__: kind for kind in (bool, int, float, str)}


def settings_of(method_class: Any) -> tuple[Setting, ...]:
    """Return a method's settings, in the order of its fields.

    They are the fields that `setting` declares. In a method from outside the package, any further field that
    holds one number, text or truth value is a setting too, and a number can be tuned.
    """
    declared = {setting.name: setting for setting in declared_settings(method_class)}
    of_the_package = _fields_of_the_package(method_class)
    settings = []
    for member in fields(method_class):
        if member.name in declared:
            settings.append(declared[member.name])
        elif member.name not in of_the_package and _simple_type(member) is not None:
            settings.append(_undeclared_setting(member))
    return tuple(settings)


def _fields_of_the_package(method_class: type) -> set[str]:
    classes = [kind for kind in method_class.__mro__ if kind.__module__.startswith("dsml_flower.")]
    return {name for kind in classes for name in getattr(kind, "__dataclass_fields__", ())}


def _simple_type(member: Field[Any]) -> type | None:
    """Return the field's type, if it is a simple one or that or None. An annotation may be postponed, as text."""
    name = member.type.__name__ if isinstance(member.type, type) else str(member.type)
    return _SIMPLE_TYPES.get(name.removesuffix(" | None"))


def _undeclared_setting(member: Field[Any]) -> Setting:
    kind = _simple_type(member)
    return Setting(
        name=member.name,
        type=kind,
        default=member.default,
        value_name="N" if kind is int else "X",
        help="it has no default" if member.default is MISSING else f"the default is {member.default}",
        tunable=kind in (int, float),
    )
