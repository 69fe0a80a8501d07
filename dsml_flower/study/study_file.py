"""Reading and writing study.toml.

A run saves its settings under a checksum. From it a later run learns the study's `Provenance`: given by a person, saved
by a run and edited since, or repeated just as it was saved.
"""

import re
import zlib
from dataclasses import replace
from os.path import expanduser, isfile
from pathlib import Path
from typing import Any

import tomli_w

from dsml_flower.families import family_named
from dsml_flower.study.keywords import study_from_settings
from dsml_flower.study.settings import DESCRIBE, EVALUATE, FIT, Provenance, Study
from dsml_flower.support.errors import InputError
from dsml_flower.support.serialisation.toml import read_settings

FORMAT_VERSION = 1
_SIGNATURE = re.compile(rb"# Written by a run \(([0-9a-f]{8})\)[^\n]*\n")
# With one of these flags, the label may have other values than in the run that saved the study.
_CHANGE_THE_LABELS_VALUES = {"files", "consortium", "table", "label", "formula", "where", "cohort", "recode"}
_PATHS = ("out", "test", "policy", "audit", "consortium", "model")


def read_study(path: Path) -> Study:
    """Read a study.toml. Relative paths in it start from its own folder."""
    settings = read_settings(path, FORMAT_VERSION)
    if any(isinstance(settings.get(kind), dict) for kind in (DESCRIBE, FIT, EVALUATE)):
        raise InputError(f"{path} is a plan of several analyses. Run it with: dsml-flower plan {path}")
    study = study_from_settings(settings, path)
    return replace(with_paths_from(study, path.parent), provenance=_provenance_of(path.read_bytes()))


def to_toml(settings: dict[str, Any]) -> str:
    return tomli_w.dumps({"format-version": FORMAT_VERSION, **settings})


def signed(settings: bytes) -> bytes:
    """Put a checksum above the settings. It tells a later run that nobody's edits would be lost with this file."""
    signature = f"# Written by a run ({zlib.crc32(settings):08x}). Repeat it: dsml-flower fit --study FILE\n"
    return signature.encode() + settings


def _provenance_of(text: bytes) -> Provenance:
    """Return whether a run wrote this file and, if so, whether it has been edited since."""
    text = text.replace(b"\r\n", b"\n")
    signature = _SIGNATURE.search(text)
    if signature is None:
        return Provenance.GIVEN
    is_unedited = int(signature[1], 16) == zlib.crc32(text[signature.end() :])
    return Provenance.REPEATED if is_unedited else Provenance.SAVED


def overridden(study: Study, flags: dict[str, Any]) -> Study:
    """Return the study with these settings in the place of its file's."""
    changes = dict(flags)
    if family_named(study.family).outcome_is_number and study.names_its_label(flags.get("categorical", ())):
        changes.setdefault("family", None)  # A flag replaces the setting that it excludes.
    provenance = study.provenance
    if flags.get("strategy", study.strategy_name) != study.strategy_name:
        provenance = Provenance.GIVEN
    elif provenance is Provenance.REPEATED and _CHANGE_THE_LABELS_VALUES & set(flags):
        provenance = Provenance.SAVED
    return replace(study.having(**changes), provenance=provenance)


def named_file(entry: str, folder: Path = Path()) -> tuple[str, Path]:
    """Return a site's name and file from `NAME=FILE` or `FILE`. A path may itself hold an equals sign."""
    name, equals, path = entry.partition("=")
    if equals and "/" not in name and not isfile(folder / entry):
        return name, folder / expanduser(path)
    stem = Path(Path(entry).name.removesuffix(".gz")).stem
    return stem, folder / expanduser(entry)


def with_paths_from(study: Study, folder: Path) -> Study:
    """Make every path absolute and name every site, so that the study means the same wherever it is saved."""
    changes: dict[str, Any] = {"files": tuple(_absolute_entry(entry, folder) for entry in study.files)}
    for name in _PATHS:
        path = getattr(study, name)
        if path:
            changes[name] = str((folder / expanduser(path)).resolve())
    if isinstance(study.cohort, str):
        from dsml_flower.study.earlier_result import earlier_rows

        changes["cohort"] = earlier_rows(study.cohort, folder)
    return replace(study, **changes)


def _absolute_entry(entry: str, folder: Path) -> str:
    """Return an entry of `files` as `NAME=FILE`, with an absolute path."""
    name, path = named_file(entry, folder)
    if "=" in name or "/" in name:  # NAME=FILE could not be read back, and the file's stem gives that name again.
        return str(path.absolute())
    return f"{name}={path.resolve()}"
