"""Which of a method's fields are its settings. `--help` imports this, so it imports nothing heavy."""

from collections.abc import Mapping
from dataclasses import MISSING, Field, fields, replace
from typing import Any

from dsml_flower.support.declared_settings import Setting, declared_settings
from dsml_flower.support.errors import InputError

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


def require_dataclass(method_class: type) -> None:
    """Refuse a class that declares a field but was not made a dataclass, in which the field would have no value."""
    for ancestor in method_class.__mro__:
        for name, value in vars(ancestor).items():
            if isinstance(value, Field):
                raise InputError(
                    f"{ancestor.__name__} declares the field {name}, so it needs @dataclass(kw_only=True) above it."
                )


def inner_of(method: Any) -> Any:
    """Return the method that a `Wrapper` is built around, and None for any other method."""
    return method.inner if method.wraps_a_method else None


def default_inner(method_class: Any) -> Any:
    """Return the default of a `Wrapper`'s inner method. It is None if there is none, or the class is no wrapper."""
    if not getattr(method_class, "wraps_a_method", False):
        return None
    member = method_class.__dataclass_fields__["inner"]
    if member.default_factory is not MISSING:
        return member.default_factory()
    return None if member.default is MISSING else member.default


def settings_with_values(method: Any) -> list[tuple[Setting, Any]]:
    """Return a method's settings with their values, and then those of any inner method that have other names."""
    pairs: dict[str, tuple[Setting, Any]] = {}
    while method is not None:
        for setting in settings_of(type(method)):
            pairs.setdefault(setting.name, (setting, getattr(method, setting.name)))
        method = inner_of(method)
    return list(pairs.values())


def make_method(method_class: Any, values: Mapping[str, Any], **keywords: Any) -> Any:
    """Return a method with these values of its settings. A wrapper hands the others to its default inner method."""
    return method_class(**_as_keywords(method_class, default_inner(method_class), values), **keywords)


def _as_keywords(method_class: Any, inner: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    names = {setting.name for setting in settings_of(method_class)}
    keywords = {name: value for name, value in values.items() if name in names}
    if inner is not None:
        for_inner = {name: value for name, value in values.items() if name not in names}
        keywords["inner"] = replace(inner, **_as_keywords(type(inner), inner_of(inner), for_inner))
    return keywords


def required_fields(method_class: Any) -> list[str]:
    """Return the names of the fields that have no default."""
    return [
        member.name
        for member in fields(method_class)
        if member.init and member.default is MISSING and member.default_factory is MISSING
    ]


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
