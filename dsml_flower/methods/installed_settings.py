"""What the settings of an installed method must be like, so that each can be a flag and a key of study.toml."""

from collections.abc import Collection, Mapping
from typing import Any

from dsml_flower.methods.entry import Entry
from dsml_flower.methods.settings import require_dataclass
from dsml_flower.support.declared_settings import Setting
from dsml_flower.support.errors import InputError

_SINGLE_VALUES: tuple[set[Any], ...] = ({bool}, {int}, {float}, {str}, {int, str}, {float, str})
_COLLECTIONS: tuple[set[Any], ...] = ({tuple[str, ...]}, {Mapping[str, str]}, {dict[str, str]})
_ALLOWED = "bool, int, float, str, int | str, float | str, tuple[str, ...] or dict[str, str], with or without None"


def require_usable(entry: Entry, reserved_names: Collection[str], earlier_entries: Collection[Entry]) -> None:
    """Refuse a method if some setting of it cannot have a flag beside those of the study and the earlier methods."""
    require_dataclass(entry.settings_class)
    for name, setting in entry.settings.items():
        if name in entry.method_class().held_for_the_study:
            continue
        if name in reserved_names:
            raise InputError(f"Its field {name} has the name of one of a study's own settings. Rename the field.")
        _require_allowed_type(setting)
        for earlier in earlier_entries:
            _require_same_type(setting, earlier)


def _require_allowed_type(setting: Setting) -> None:
    types = set(setting.types)
    if types not in (*_SINGLE_VALUES, *_COLLECTIONS):
        raise InputError(f"Its field {setting.name} has the type {_type_name(setting)}. Give it one of: {_ALLOWED}.")
    if setting.tunable and types in _COLLECTIONS:
        raise InputError(f"Its field {setting.name} holds several values, so it cannot be tuned. Remove tunable=True.")


def _require_same_type(setting: Setting, earlier: Entry) -> None:
    namesake = earlier.settings.get(setting.name)
    if namesake is None or (setting.is_mapping and namesake.is_mapping):
        return
    if set(namesake.types) != set(setting.types):
        raise InputError(
            f"Its field {setting.name} has the type {_type_name(setting)}, but in {earlier.name} that setting has the "
            f"type {_type_name(namesake)}. Rename the field, or give it that type."
        )


def _type_name(setting: Setting) -> str:
    return " | ".join(kind.__name__ if isinstance(kind, type) else str(kind) for kind in setting.types)
