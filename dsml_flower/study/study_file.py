"""study.toml."""

import re
import zlib
from dataclasses import replace
from os.path import expanduser, isfile
from pathlib import Path
from typing import Any

import tomli_w

from dsml_flower.families import family_named
from dsml_flower.study.settings import Repeated, Saved, Study
from dsml_flower.support.serialisation.toml import read_settings, settings_from
from dsml_flower.tables.typing.declared_levels import as_entries

FORMAT_VERSION = 1
_SIGNATURE = re.compile(rb"# Written by a run \(([0-9a-f]{8})\)[^\n]*\n")
_OF_THE_LABELS_VALUES = {"files", "consortium", "table", "label", "formula", "where", "cohort", "recode"}


def read_study(path: Path) -> Study:
    """Relative paths in it start from its own folder."""
    settings = read_settings(path, FORMAT_VERSION)
    if isinstance(settings.get("levels"), dict):
        settings["levels"] = as_entries(settings["levels"])
    study = with_paths_from(settings_from(Study, settings, path), path.parent)
    text = path.read_bytes().replace(b"\r\n", b"\n")
    if signature := _SIGNATURE.search(text):
        unedited = int(signature[1], 16) == zlib.crc32(text[signature.end() :])
        return replace(study, strategy=Repeated(study.strategy) if unedited else Saved(study.strategy))
    return study


def overridden(study: Study, flags: dict[str, Any]) -> Study:
    """With these settings in the place of the file's."""
    changes = dict(flags)
    if family_named(study.family).outcome_is_number and study.names_its_label(flags.get("categorical", ())):
        changes = {"family": None} | changes  # a flag replaces the setting that it excludes
    if isinstance(study.strategy, Saved) and flags.get("strategy", study.strategy) == study.strategy:
        changes["strategy"] = Saved(study.strategy) if _OF_THE_LABELS_VALUES & set(flags) else study.strategy
    return replace(study, **changes)


def to_toml(settings: dict[str, Any]) -> str:
    return tomli_w.dumps({"format-version": FORMAT_VERSION, **settings})


def named_file(entry: str, folder: Path = Path()) -> tuple[str, Path]:
    """A site's name and file from `NAME=FILE` or `FILE`. A path may itself hold an equals sign."""
    name, equals, path = entry.partition("=")
    if equals and "/" not in name and not isfile(folder / entry):
        return name, folder / expanduser(path)
    return Path(Path(entry).name.removesuffix(".gz")).stem, folder / expanduser(entry)


def with_paths_from(study: Study, folder: Path) -> Study:
    """With every path absolute and every site named, so that the study means the same wherever it is saved."""
    named = [named_file(entry, folder) for entry in study.files]
    files = tuple(
        str(path.absolute()) if {"=", "/"} & set(name) else f"{name}={path.resolve()}" for name, path in named
    )
    paths: dict[str, Any] = {
        name: getattr(study, name) for name in ("out", "test", "policy", "audit", "consortium", "model")
    }
    absolute: dict[str, Any] = {
        name: str((folder / expanduser(path)).resolve()) for name, path in paths.items() if path
    }
    if isinstance(study.cohort, str):
        from dsml_flower.study.earlier_result import earlier_rows

        absolute["cohort"] = earlier_rows(study.cohort, folder)
    return replace(study, files=files, **absolute)
