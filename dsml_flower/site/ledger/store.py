"""The ledger's file: SQLite, for the site's own account alone, and on the disk before a transaction ends.

It has an entry for each private study, and the noisy replies of the latest ones as they were before masking. It
holds no exact figure. SQLite has no checksums, so each record is compressed for the sake of zlib's.
"""

import io
import sqlite3
import threading
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dsml_flower.site import audit
from dsml_flower.site.ledger.logged import Bookmark, logged_since
from dsml_flower.site.ledger.records import Entry
from dsml_flower.support import locks
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import cause_in_words, write_atomically
from dsml_flower.support.serialisation.arrays import Arrays
from dsml_flower.support.serialisation.json import from_json, to_json

FILE_NAME = "budget.sqlite"
FORMAT_VERSION = 1
_WAIT_SECONDS = 300  # for another process of the site
_LOCK_TRIES = 500
_TABLES = f"""
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE head (record BLOB NOT NULL);
CREATE TABLE studies (id TEXT PRIMARY KEY, record BLOB NOT NULL);
CREATE TABLE replies (study TEXT NOT NULL, request TEXT NOT NULL, arrays BLOB NOT NULL, PRIMARY KEY (study, request));
"""
# EXTRA is FULL with a sync of the folder. Without that, a power cut could bring back a journal and undo a charge.
_SETTINGS = "PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;"
_PRIMARY_CODE = 0xFF  # of an extended error code
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class Damaged(Exception):
    """The ledger may show less than was spent. Its text completes "The ledger ..."."""


class Unusable(Exception):
    """The ledger cannot be read or written just now, as on a full disk. Its text completes "The ledger ..."."""


@dataclass(frozen=True)
class _Head:
    n_studies: int  # so that a lost entry is noticed
    bookmark: Bookmark


class Ledger:
    """The ledger, within one transaction."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        version = database.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT_VERSION:
            raise Unusable(f"has format version {version}. Upgrade dsml-flower to read it")
        heads = database.execute("SELECT record FROM head").fetchall()
        stored = database.execute("SELECT record FROM studies ORDER BY rowid").fetchall()
        entries = [_unpacked(Entry, record) for (record,) in stored]
        self.entries: dict[str, Entry] = {entry.charge.study: entry for entry in entries}  # the oldest first
        if len(heads) != 1:
            raise Damaged("is damaged")
        head: _Head = _unpacked(_Head, heads[0][0])
        if head.n_studies != len(self.entries):
            raise Damaged("has lost an entry")
        self._bookmark = head.bookmark

    def hold_to(self, log: Path) -> None:
        """Raise if the audit log has a study or a reply that the ledger lacks."""
        logged = logged_since(log, self._bookmark)
        for study, entry in logged.entries.items():
            if study not in self.entries or self.entries[study].charge.replies < entry.charge.replies:
                raise Damaged("shows less than the audit log, as an earlier copy would")
        self._bookmark = logged.bookmark

    def put(self, entry: Entry) -> None:
        """Add a study's entry, or replace it."""
        study = entry.charge.study
        self.entries[study] = entry
        self._database.execute(
            "INSERT INTO studies VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET record = excluded.record",
            [study, _packed(Entry, entry)],
        )
        self._database.execute("UPDATE head SET record = ?", [_packed(_Head, _Head(len(self.entries), self._bookmark))])
        if entry.kept is None:
            self._database.execute("DELETE FROM replies WHERE study = ?", [study])

    def check_replies(self) -> None:
        """Raise unless every stored reply can be read."""
        for study, entry in self.entries.items():
            for request in entry.kept.requests if entry.kept else ():
                self.reply(study, request)

    def put_reply(self, study: str, request: str, archive: bytes) -> None:
        self._database.execute("INSERT INTO replies VALUES (?, ?, ?)", [study, request, archive])

    def reply(self, study: str, request: str) -> Arrays:
        """Return a reply that the study's entry says is stored."""
        query = "SELECT arrays FROM replies WHERE study = ? AND request = ?"
        stored = self._database.execute(query, [study, request]).fetchone()
        if stored is None:
            raise Damaged("has lost a reply")
        try:
            with np.load(io.BytesIO(stored[0])) as archive:
                return dict(archive)
        except (OSError, ValueError, TypeError, EOFError, NotImplementedError, zipfile.BadZipFile):
            raise Damaged("is damaged") from None


@dataclass(frozen=True)
class LedgerFile:
    """The ledger in a site's folder."""

    folder: Path

    @property
    def path(self) -> Path:
        return self.folder / FILE_NAME

    @property
    def log(self) -> Path:
        return self.folder / audit.FILE_NAME

    @contextmanager
    def opened(self, writing: bool = False) -> Iterator[Ledger]:
        """Open one transaction. A writer has the ledger to itself, and its work is kept whole or not at all."""
        with _explained(), closing(self._connect(writing)) as database, _transaction(database, writing) as ledger:
            ledger.hold_to(self.log)  # No other process can store a reply meanwhile, and so none can log a new one.
            yield ledger

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep any other process from making or replacing the file."""
        lock = locks.take(self.path.with_suffix(".lock"), _LOCK_TRIES)
        if lock is None:
            raise Unusable("is being made by another process")
        with lock:
            yield

    def _connect(self, writing: bool) -> sqlite3.Connection:
        """Connect to the file. A site that has spent nothing has none until it first writes."""
        if not self.path.exists():
            has_spent = bool(logged_since(self.log, Bookmark()).entries)
            if has_spent and not self.path.exists():  # Another process may have made it since.
                raise Damaged("is missing, though the audit log has private studies")
            if not (writing or has_spent):
                return blank()
            with self.locked(), closing(blank()) as empty:
                if not self.path.exists():  # It is made whole or not at all, so an empty file is a damaged one.
                    write_atomically({self.path: empty.serialize()}, 0o600)
        return connect(self.path)


class LedgerInMemory:
    """The ledger of a simulated site that has no folder."""

    def __init__(self) -> None:
        self._database = blank()
        self._lock = threading.Lock()
        weakref.finalize(self, self._database.close)

    @contextmanager
    def opened(self, writing: bool = False) -> Iterator[Ledger]:
        with self._lock, _transaction(self._database, writing) as ledger:
            yield ledger


def connect(path: Path) -> sqlite3.Connection:
    """Connect to a file that exists. Even a reader may have to undo the transaction of a process that was killed."""
    database = sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", _WAIT_SECONDS, isolation_level=None, uri=True)
    try:
        database.executescript(_SETTINGS)
    except sqlite3.Error:
        database.close()
        raise
    return database


def blank() -> sqlite3.Connection:
    """Return an empty ledger, held in RAM."""
    database = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    database.executescript(_TABLES)
    database.execute("INSERT INTO head VALUES (?)", [_packed(_Head, _Head(0, Bookmark()))])
    return database


def readable_entries(path: Path) -> list[Entry]:
    """Return whatever entries can still be read in a ledger that may be damaged."""
    entries = []
    try:
        with closing(connect(path)) as database:
            for (record,) in database.execute("SELECT record FROM studies ORDER BY rowid"):
                try:
                    entries.append(_unpacked(Entry, record))
                except Damaged:
                    continue
    except sqlite3.Error:
        pass
    return entries


@contextmanager
def _transaction(database: sqlite3.Connection, writing: bool) -> Iterator[Ledger]:
    with database:
        database.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
        yield Ledger(database)


@contextmanager
def _explained() -> Iterator[None]:
    """Tell damage, which needs a repair, from a fault of the disk, which leaves the ledger as it was."""
    try:
        yield
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & _PRIMARY_CODE in _DAMAGE:
            raise Damaged("is damaged") from error
        raise Unusable(f"cannot be used ({error})") from error
    except (OSError, InputError) as error:
        raise Unusable(f"cannot be used ({cause_in_words(error)})") from error


def _packed(kind: type, record: Any) -> bytes:
    return zlib.compress(to_json(kind, record).encode())


def _unpacked(kind: type, record: bytes) -> Any:
    try:
        return from_json(kind, zlib.decompress(record))
    except (zlib.error, ValueError, TypeError):
        raise Damaged("is damaged") from None
