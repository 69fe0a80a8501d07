"""Making a study from settings by name: the keys of a study.toml, or keywords from Python."""

from collections.abc import Collection, Mapping
from dataclasses import field, make_dataclass
from functools import cache
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsml_flower.methods.catalogue import entry_named
from dsml_flower.methods.repeating import COMMON_FIELDS
from dsml_flower.study.setting_list import all_settings, names_in
from dsml_flower.study.settings import DESCRIBE, EVALUATE, Study
from dsml_flower.support.errors import InputError
from dsml_flower.support.serialisation.toml import settings_from
from dsml_flower.support.text import nearest, quoted
from dsml_flower.tables.class_weights import as_one_text
from dsml_flower.tables.private.settings import as_bounds_entries
from dsml_flower.tables.typing.declared_levels import as_entries

if TYPE_CHECKING:
    from dsml_flower.methods.base import Method


def study_from_settings(settings: Mapping[str, Any], place: Path | str) -> Study:
    """Check each key and the type of its value, and return the study. An error names the `place` of the settings."""
    settings = {key: _in_its_notation(key, value) for key, value in settings.items()}
    _require_method_of_unknown_keys(settings, place)
    checked = settings_from(_all_keys(), settings, place)
    try:
        return Study().having(**vars(checked))
    except InputError as error:
        raise error.at(str(place)) from None


def checked_value(key: str, value: Any, place: str) -> Any:
    """Check the type of one key's value, whatever other settings it may need. Return it as a study holds it."""
    checked = settings_from(_all_keys(), {key: _in_its_notation(key, value)}, place)
    return getattr(checked, key.replace("-", "_"))


def _in_its_notation(key: str, value: Any) -> Any:
    """Return a mapping of levels, bounds or class weights as its flag has it, and any other value as it is."""
    if not isinstance(value, Mapping):
        return value
    if key == "levels":
        return as_entries(value)
    if key == "bounds":
        return as_bounds_entries(value)
    if key.replace("-", "_") == "class_weight":
        return as_one_text(value)
    return value


def _require_method_of_unknown_keys(settings: Mapping[str, Any], place: Path | str) -> None:
    """If a key is unknown and so is the strategy, blame the strategy, whose setting that key probably is."""
    strategy = settings.get("strategy")
    if not isinstance(strategy, str) or strategy in (DESCRIBE, EVALUATE):
        return
    known_keys = {setting.name for setting in all_settings()}
    if all(key.replace("-", "_") in known_keys for key in settings):
        return
    try:
        entry_named(strategy)
    except InputError as error:
        raise error.at(str(place)) from None


@cache
def _all_keys() -> type:
    """Return a dataclass with a field for each key of study.toml, against which a file can be checked."""
    members = [(setting.name, setting.type, field(default=setting.default)) for setting in all_settings()]
    return make_dataclass("StudyFile", members, frozen=True, kw_only=True)


def study_with(keywords: Mapping[str, Any]) -> Study:
    """Return the study that these keywords describe. They are checked as a study.toml's keys are."""
    settings: dict[str, Any] = {}
    for name, value in keywords.items():
        if value is None:
            continue
        if name == "cohort":
            from dsml_flower.study.earlier_result import earlier_rows

            settings[name] = earlier_rows(value).to_settings()
        else:
            settings[name] = as_in_a_file(_in_its_notation(name, value))
    return study_from_settings(settings, "The settings")


def study_of(method: "Method", keywords: Mapping[str, Any], groups: Collection[str]) -> Study:
    """Return the study that a call from Python describes. Only the settings of these `groups` may be given."""
    require_among(keywords, groups)
    values = {name: getattr(method, name) for name in COMMON_FIELDS} | dict(keywords)
    for name, value in method.settings_for_the_study().items():
        if name in COMMON_FIELDS and name in keywords:
            continue
        if keywords.get(name) not in (None, value):
            raise InputError(f"The strategy has one {name}, and the study another. Give it once.")
        values[name] = value
    return study_with(values).resolved(method)


def require_among(keywords: Collection[str], groups: Collection[str]) -> None:
    allowed = names_in(*groups)
    for name in keywords:
        if name not in allowed:
            hint = " Give it to the strategy." if name in names_in("method") else nearest(name, allowed)
            raise InputError(f"{quoted(name)} is not a setting here.{hint}")


def as_in_a_file(value: Any) -> Any:
    """Return a value from Python in TOML's types."""
    if isinstance(value, Mapping):
        return [f"{key}={item}" for key, item in value.items()]
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Collection) and not isinstance(value, str):
        return [as_in_a_file(item) for item in value]
    if isinstance(value, PathLike):
        return fspath(value)
    return value
