"""The families that this process knows, by name."""

from collections.abc import Callable
from typing import TypeVar

from dsml_flower.families.base import Family
from dsml_flower.support.errors import InputError
from dsml_flower.support.installed import load_installed
from dsml_flower.support.text import quoted

FamilyClass = TypeVar("FamilyClass", bound=type[Family])

_FAMILIES: dict[str, Family] = {}


def register_family(family_class: FamilyClass) -> FamilyClass:
    """Make a family known by its name, in this process. It can be used as a class decorator."""
    family = family_class()
    family.require_complete()
    if family.name in _FAMILIES:
        raise ValueError(f"There is a family named {family.name!r} already.")
    _FAMILIES[family.name] = family
    return family_class


def unregister_family(name: str) -> None:
    del _FAMILIES[name]


def family_names() -> tuple[str, ...]:
    return tuple(_FAMILIES)


def registered_family(name: str) -> Family:
    if name not in _FAMILIES:
        load_installed()
    if name not in _FAMILIES:
        raise InputError(
            f"The family {quoted(str(name))} is not installed: install the package that provides it, or choose "
            f"another. ⟦family⟧ takes one of: {', '.join(_FAMILIES)}."
        )
    return _FAMILIES[name]


def settings_of_families(condition: Callable[[Family], bool]) -> list[str]:
    """Return ⟦family=NAME⟧ for each family that meets the condition, to be named in a message."""
    return [f"⟦family={name}⟧" for name, family in _FAMILIES.items() if condition(family)]
