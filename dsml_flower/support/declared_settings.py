"""Settings that are declared once, as fields of a dataclass.

A setting's flag, its key in study.toml, its keyword in Python and its help all come from that declaration.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

Value = TypeVar("Value")
_KEY = "setting"  # in a field's metadata


@dataclass(frozen=True, kw_only=True)
class Setting:
    """What is declared of one setting. `declared_settings` fills in the name, the type and the default."""

    name: str = ""
    type: Any = None
    default: Any = None
    group: str = ""  # Its heading in the help.
    value_name: str = "X"  # What the help calls its value.
    help: str = ""
    varies: bool = False
    tunable: bool = False
    commas: bool = False
    shared_by: str = ""  # What the help calls the methods that all have this declaration.
    entry_form: str = "KEY=VALUE"  # For a mapping: how a message describes one of its entries.

    @property
    def types(self) -> tuple[Any, ...]:
        """The types that its value may have, apart from None."""
        is_union = get_origin(self.type) in (Union, UnionType)
        members = get_args(self.type) if is_union else (self.type,)
        return tuple(member for member in members if member is not NoneType)

    @property
    def is_mapping(self) -> bool:
        return any(get_origin(member) in (Mapping, dict) for member in self.types)

    @property
    def is_list_of_texts(self) -> bool:
        return self.types == (tuple[str, ...],)


def setting(default: Value, value_name: str = "X", help: str = "", **options: Any) -> Value:
    """Declare a dataclass field as a setting.

    varies: it may change under one approval, since it chooses no rows. Otherwise another value is a new request.
    tunable: it also takes a list, from which a study chooses by held-back scores.
    commas: one flag can hold several values.
    """
    return field(default=default, metadata={_KEY: Setting(value_name=value_name, help=help, **options)})


@cache
def declared_settings(owner: Any) -> tuple[Setting, ...]:
    """Return the settings among a dataclass's fields, in their order."""
    declared = [member for member in fields(owner) if _KEY in member.metadata]
    if any(isinstance(member.type, str) for member in declared):  # Its module postpones annotations.
        types = get_type_hints(owner)
    else:
        types = {member.name: member.type for member in declared}
    return tuple(
        replace(member.metadata[_KEY], name=member.name, type=types[member.name], default=member.default)
        for member in declared
    )


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1


def values_of(value: Any) -> list[Any]:
    """Return the values of a setting that may be a list, with NumPy's numbers in the list as Python's."""
    if not is_list(value):
        return [value]
    return [item.item() if hasattr(item, "item") else item for item in value]
