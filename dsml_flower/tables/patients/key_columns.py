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
_DROPPED_BITS = np.uint64(32)  # A digest is cut short, since the whole hash of a number could be turned back into it.
_MIN_MATCHED_SHARE = 0.5
_DAYS_OF_WARNING = 30
_LOCK = threading.Lock()  # simulated sites share the file, and are read side by side


@dataclass(frozen=True, kw_only=True)
class _Known:
    """What the site remembers of one table."""

    columns: tuple[str, ...]
    sample: tuple[int, ...]  # salted digests of some of the last export's patients
    unmatched_on: datetime.date | None = None  # when an export last came without them


@dataclass(frozen=True, kw_only=True)
class _Stored:
    """The contents of the file."""

    format_version: int = FORMAT_VERSION
    salt: int
    tables: dict[str, _Known] = field(default_factory=dict)


def recognise(
    cells: CellHashes, settings: PatientSettings, identifier: str | None, site_key: str | None
) -> tuple[Identities, datetime.date | None]:
    """Identify the rows by the remembered key columns, and bring that memory up to date.

    Return the identities, and the day on which an export failed to match the one before, if that was lately.
    """
    assert settings.memory is not None
    path = settings.memory / FILE_NAME
    today = datetime.date.today()
    with _LOCK:
        stored = _read(path)
        previous = stored.tables.get(settings.table)
        keys = _known_keys(cells, stored, previous, site_key) or choose_key_columns(cells, identifier, site_key)
        identities = identities_of(cells, keys, identifier, site_key)
        digests = _sorted_digests(identities.patients, stored.salt)
        unmatched_on = None
        if previous is not None:
            has_other_patients = _share_among(previous.sample, digests) < _MIN_MATCHED_SHARE
            unmatched_on = today if has_other_patients else previous.unmatched_on
        current = _Known(columns=tuple(keys), sample=_sample_of(digests), unmatched_on=unmatched_on)
        if current != previous and not settings.read_only:
            _write(path, replace(stored, tables=stored.tables | {settings.table: current}))
    if unmatched_on is not None and (today - unmatched_on).days <= _DAYS_OF_WARNING:
        return identities, unmatched_on
    return identities, None


def _known_keys(cells: CellHashes, stored: _Stored, previous: _Known | None, site_key: str | None) -> list[str]:
    """Return the table's remembered key columns, or else those of another table, which may have the same patients."""
    if previous is not None and all(key in cells for key in previous.columns):
        return list(previous.columns)
    for other in stored.tables.values():
        if all(key in cells for key in other.columns) and tell_rows_apart(cells, other.columns, site_key):
            return list(other.columns)
    return []


def _sorted_digests(patients: np.ndarray, salt: int) -> np.ndarray:
    """Return a short salted hash of each row's patient, in rising order."""
    return np.sort(hash_array(patients ^ np.uint64(salt)) >> _DROPPED_BITS)


def _sample_of(sorted_digests: np.ndarray) -> tuple[int, ...]:
    """Return the smallest distinct digests, which are a random sample of the patients."""
    is_new = np.append(True, sorted_digests[1:] != sorted_digests[:-1])
    return tuple(sorted_digests[is_new][:_SAMPLE_SIZE].tolist())


def _share_among(sample: tuple[int, ...], sorted_digests: np.ndarray) -> float:
    """Return the share of the sample that is among the digests."""
    sought = np.array(sample, np.uint64)
    indices = np.minimum(np.searchsorted(sorted_digests, sought), len(sorted_digests) - 1)
    return float(np.mean(sorted_digests[indices] == sought))


def _read(path: Path) -> _Stored:
    """Return the stored memory, or an empty one with a fresh salt if there is no file yet."""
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
