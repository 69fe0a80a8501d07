"""key-columns.json: the columns by which a site knows its rows, and whether a new export still has its patients."""

import datetime
import json
import secrets
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from pandas.util import hash_array

from dsml_flower.support.errors import InputError
from dsml_flower.support.files import write_atomically
from dsml_flower.support.serialisation.json import from_json, to_json
from dsml_flower.tables.patients.cell_hashes import CellHashes
from dsml_flower.tables.patients.identities import choose_key_columns, identities_of, tell_rows_apart
from dsml_flower.tables.patients.settings import Identities, PatientSettings

FILE_NAME = "key-columns.json"
FORMAT_VERSION = 1
_SAMPLE_SIZE = 64
_DROPPED_BITS = np.uint64(32)  # of a digest, since the whole hash of a number could be turned back into it
_LEAST_MATCHED = 0.5
_DAYS_OF_WARNING = 30
_LOCK = threading.Lock()  # simulated sites share the file, and are read side by side


@dataclass(frozen=True, kw_only=True)
class _Known:
    columns: tuple[str, ...]
    sample: tuple[int, ...]  # salted digests of some of the last export's patients
    unmatched_on: datetime.date | None = None  # when an export last came without them


@dataclass(frozen=True, kw_only=True)
class _Stored:
    format_version: int = FORMAT_VERSION
    salt: int
    tables: dict[str, _Known] = field(default_factory=dict)


def recognise(
    cells: CellHashes, settings: PatientSettings, identifier: str | None, site_key: str | None
) -> tuple[Identities, datetime.date | None]:
    """The rows' identities, and the day on which an export failed to match the one before, if that was lately."""
    assert settings.memory is not None
    path, today = settings.memory / FILE_NAME, datetime.date.today()
    with _LOCK:
        stored = _read(path)
        before = stored.tables.get(settings.table)
        keys = _known_keys(cells, stored, before, site_key) or choose_key_columns(cells, identifier, site_key)
        identities = identities_of(cells, keys, identifier, site_key)
        digests = np.sort(hash_array(identities.patients ^ np.uint64(stored.salt)) >> _DROPPED_BITS)
        unmatched_on = None if before is None else before.unmatched_on
        if before is not None and _share_among(before.sample, digests) < _LEAST_MATCHED:
            unmatched_on = today
        known = _Known(columns=tuple(keys), sample=_sample_of(digests), unmatched_on=unmatched_on)
        if known != before and not settings.read_only:
            _write(path, replace(stored, tables=stored.tables | {settings.table: known}))
    is_recent = unmatched_on is not None and (today - unmatched_on).days <= _DAYS_OF_WARNING
    return identities, unmatched_on if is_recent else None


def _known_keys(cells: CellHashes, stored: _Stored, before: _Known | None, site_key: str | None) -> list[str]:
    """The table's own. Failing those, another table's, which may hold the same patients."""
    if before is not None and all(key in cells for key in before.columns):
        return list(before.columns)
    for other in stored.tables.values():
        if all(key in cells for key in other.columns) and tell_rows_apart(cells, other.columns, site_key):
            return list(other.columns)
    return []


def _sample_of(digests: np.ndarray) -> tuple[int, ...]:
    is_new = np.append(True, digests[1:] != digests[:-1])
    return tuple(digests[is_new][:_SAMPLE_SIZE].tolist())


def _share_among(sample: tuple[int, ...], digests: np.ndarray) -> float:
    """`digests` are sorted."""
    sought = np.array(sample, np.uint64)
    places = np.minimum(np.searchsorted(digests, sought), len(digests) - 1)
    return float(np.mean(digests[places] == sought))


def _read(path: Path) -> _Stored:
    try:
        text = path.read_bytes()
        if json.loads(text)["format_version"] != FORMAT_VERSION:
            raise ValueError("it is of a later release")
        return from_json(_Stored, text)
    except (FileNotFoundError, NotADirectoryError):
        return _Stored(salt=secrets.randbits(64))
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(
            f"its {FILE_NAME} cannot be read, or is of a later release. Its operator should restore it from a backup.",
            f"If you delete {path}, the patients of earlier studies may not be known again.",
        ) from None


def _write(path: Path, stored: _Stored) -> None:
    try:
        write_atomically({path: to_json(_Stored, stored).encode()}, 0o600)
    except InputError as error:
        raise InputError(
            f"it cannot store its {FILE_NAME}. Its operator should check the output folder.", str(error)
        ) from None
