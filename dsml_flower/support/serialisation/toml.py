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
    try:
        # Strict, so that "false" is not taken for true; through JSON, so that a list may stand for a tuple.
        return adapter_for(kind).validate_json(
            json.dumps(_named(kind, settings, _homes(kind)), default=str), strict=True
        )
    except InputError as error:
        raise error.at(str(path)) from None
    except ValidationError as error:
        first = error.errors()[0]
        if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
            raise cause.at(str(path)) from None
        keys = [part.replace("_", "-") for part in first["loc"] if isinstance(part, str) and "[" not in part]
        problem = "is missing" if first["type"] == "missing" else f"is wrong. {printable(first['msg'])}"
        raise InputError(f"{path}: {quoted('.'.join(_known(kind, keys)))} {problem}.") from None


def _homes(kind: Any) -> dict[str, str]:
    """Where each key belongs. In TOML, a key lands in whichever table was opened last."""
    homes = {}
    for name, hint in get_type_hints(kind).items():
        homes[name] = "above the first [table]"
        if get_origin(hint) is not dict and (table := _table_in(hint)):
            homes |= {field.name: f"under the line [{name}]" for field in fields(table)}
    return homes


def _table_in(hint: Any) -> Any:
    """The dataclass of a [table], which may be optional or one of several under their names."""
    return next((one for one in (hint, *get_args(hint)) if is_dataclass(one)), None)


def _named(kind: Any, settings: dict[str, Any], homes: dict[str, str]) -> dict[str, Any]:
    hints = get_type_hints(kind)
    names = {field.name.replace("_", "-"): field.name for field in fields(kind)}
    values: dict[str, Any] = {}
    for key, value in settings.items():
        name = names.get(key.replace("_", "-"))
        if name is None:
            if home := homes.get(key.replace("-", "_")):
                raise InputError(f"{quoted(key)} is in the wrong place. Put it {home}.")
            choices = [*names, "format-version"]
            same = [choice for choice in choices if sorted(choice.lower()) == sorted(key.lower())]  # or swapped
            raise InputError(f"{quoted(key)} is not a setting.{nearest(same[0] if same else key, choices, 0)}")
        if name in values:
            raise InputError(f"{quoted(key)} is set twice.")
        hint = hints[name]
        if (table := _table_in(hint)) and isinstance(value, dict):
            if get_origin(hint) is not dict:
                value = _named(table, value, homes)
            elif all(isinstance(one, dict) for one in value.values()):
                value = {title: _named(table, one, homes) for title, one in value.items()}
            else:
                raise InputError(f"[{key}] needs a name, as in [{key}.NAME].")
        elif get_origin(hint) is tuple:  # one value may stand for a list, and a number for its text
            value = [_as_text(item) for item in (value if isinstance(value, list) else [value])]
        elif hint == str | None:
            value = _as_text(value)
        values[name] = value
    return values


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def _known(kind: Any, keys: list[str]) -> list[str]:
    """The path of a setting, without the names that pydantic adds for the members of a union."""
    if keys and get_origin(kind) is dict:
        return [keys[0], *_known(_table_in(kind), keys[1:])]
    if not keys or not (kind := _table_in(kind)):
        return []
    return [keys[0], *_known(get_type_hints(kind).get(keys[0].replace("-", "_")), keys[1:])]
