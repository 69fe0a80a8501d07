"""Reading study.toml and site.toml into their dataclasses. Keys have hyphens, as the flags do."""

import json
import tomllib
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import ValidationError

from dsml_flower.support.errors import InputError
from dsml_flower.support.serialisation.json import adapter_for
from dsml_flower.support.text import nearest, printable, quoted


def read_settings(path: Path, newest: int) -> dict[str, Any]:
    """Return a TOML file's keys and values, after checking that its format version is at most `newest`."""
    try:
        settings = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, as in key = 'text'."
        ) from None
    version = settings.pop("format-version", settings.pop("format_version", 1))
    if isinstance(version, bool) or not isinstance(version, int | float) or version < 1 or version % 1:
        raise InputError(
            f"{path}: 'format-version' takes a whole number from 1, without quotes. Write format-version = {newest}."
        )
    if version > newest:
        raise InputError(
            f"{path} has format version {quoted(str(version))}, and this release reads up to {newest}. "
            "Upgrade dsml-flower."
        )
    return settings


def settings_from(kind: Any, settings: dict[str, Any], path: Path | str) -> Any:
    """Build the dataclass `kind` from a file's settings. Errors open with `path`."""
    try:
        values = _field_values(kind, settings, _homes(kind))
        # Strict, so that "false" is not taken for true; through JSON, so that a list may stand for a tuple.
        return adapter_for(kind).validate_json(json.dumps(values, default=str), strict=True)
    except InputError as error:
        raise error.at(str(path)) from None
    except ValidationError as error:
        raise _first_problem(kind, error).at(str(path)) from None


def _first_problem(kind: Any, error: ValidationError) -> InputError:
    """Word pydantic's first complaint for the person who wrote the file."""
    first = error.errors()[0]
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        return cause
    keys = [part.replace("_", "-") for part in first["loc"] if isinstance(part, str) and "[" not in part]
    setting = quoted(".".join(_setting_path(kind, keys)))
    if first["type"] == "missing":
        return InputError(f"{setting} is missing.")
    return InputError(f"{setting} is wrong. {printable(first['msg'])}.")


def _homes(kind: Any) -> dict[str, str]:
    """Where each key belongs. In TOML, a key lands in whichever table was opened last."""
    homes = {}
    for name, hint in get_type_hints(kind).items():
        homes[name] = "above the first [table]"
        table = _table_in(hint)
        if table is not None and get_origin(hint) is not dict:
            homes |= {field.name: f"under the line [{name}]" for field in fields(table)}
    return homes


def _table_in(hint: Any) -> Any:
    """The dataclass of a [table], which may be optional or one of several under their names."""
    return next((candidate for candidate in (hint, *get_args(hint)) if is_dataclass(candidate)), None)


def _field_values(kind: Any, settings: dict[str, Any], homes: dict[str, str]) -> dict[str, Any]:
    """Return the settings under the names of the dataclass's fields. Refuse a key that is unknown or repeated."""
    hints = get_type_hints(kind)
    field_names = {field.name.replace("_", "-"): field.name for field in fields(kind)}
    values: dict[str, Any] = {}
    for key, value in settings.items():
        name = field_names.get(key.replace("_", "-"))
        if name is None:
            raise _unknown_key(key, list(field_names), homes)
        if name in values:
            raise InputError(f"{quoted(key)} is set twice.")
        values[name] = _field_value(key, value, hints[name], homes)
    return values


def _unknown_key(key: str, known_keys: list[str], homes: dict[str, str]) -> InputError:
    """Return an error that says where the key belongs, or else which key was probably meant."""
    home = homes.get(key.replace("-", "_"))
    if home:
        return InputError(f"{quoted(key)} is in the wrong place. Put it {home}.")
    choices = [*known_keys, "format-version"]
    # A key with the same letters, in another case or order, is the best guess.
    anagrams = [choice for choice in choices if sorted(choice.lower()) == sorted(key.lower())]
    guess = anagrams[0] if anagrams else key
    return InputError(f"{quoted(key)} is not a setting.{nearest(guess, choices, 0)}")


def _field_value(key: str, value: Any, hint: Any, homes: dict[str, str]) -> Any:
    """Bring a value into the form that its field's type `hint` expects."""
    table = _table_in(hint)
    if table is not None and isinstance(value, dict):
        if get_origin(hint) is not dict:
            return _field_values(table, value, homes)
        if not all(isinstance(entry, dict) for entry in value.values()):
            raise InputError(f"[{key}] needs a name, as in [{key}.NAME].")
        return {title: _field_values(table, entry, homes) for title, entry in value.items()}
    if get_origin(hint) is tuple:
        items = value if isinstance(value, list) else [value]  # One value may stand for a list.
        return [_as_text(item) for item in items]
    if hint == str | None:
        return _as_text(value)
    return value


def _as_text(value: Any) -> Any:
    """Let a number stand for its text."""
    return str(value) if isinstance(value, int | float) else value


def _setting_path(kind: Any, keys: list[str]) -> list[str]:
    """The path of a setting, without the names that pydantic adds for the members of a union."""
    if keys and get_origin(kind) is dict:
        return [keys[0], *_setting_path(_table_in(kind), keys[1:])]
    table = _table_in(kind)
    if not keys or table is None:
        return []
    hint = get_type_hints(table).get(keys[0].replace("-", "_"))
    return [keys[0], *_setting_path(hint, keys[1:])]
