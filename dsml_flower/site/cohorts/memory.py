"""A site's lasting memory of the sets of rows that it has answered for: one SQLite file, for its own account alone.

It holds salted digests of rows and patients, a bit for each row of each set, the sets' overlaps, and checksums. It
holds no cell. One memory serves all the site's tables, since two of them may hold the same patients.

A *set* is a group of rows whose sums a study showed, and the *overlap* of two is the rows that they share. Each row
keeps one position among all that the site has seen, and the new rows of one study are a *batch*. A set's *members* are
its bits at those positions, and are stored under their digest.

Figures are kept twice: *at the site*, of its own rows, and *in total*, over all the sites of a masked study.
`hearing.py` says how they are judged, and what a standing and a reading are.
"""

import hashlib
import secrets
import sqlite3
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from dsml_flower.disclosure.checksums import RowSecrets
from dsml_flower.disclosure.cohorts import EarlierStudy
from dsml_flower.disclosure.differences import Standing
from dsml_flower.disclosure.one_apart import Checksums
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.readings import Reading
from dsml_flower.disclosure.stopped_studies import Coding, Progress
from dsml_flower.support import locks
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import write_atomically
from dsml_flower.support.serialisation.json import from_json, to_json
from dsml_flower.tables.patients.settings import Identities

FILE_NAME = "cohorts.sqlite"
FORMAT_VERSION = 1
_WAIT_SECONDS = 300  # for another process of the site
_LOCK_TRIES = 500
_RECORDS_IN_CACHE = 20_000  # every study reads them all
_TABLES = f"""
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE secret (key BLOB NOT NULL);
CREATE TABLE batches (number INTEGER PRIMARY KEY, row_digests BLOB NOT NULL, patient_digests BLOB NOT NULL);
CREATE TABLE members (digest TEXT PRIMARY KEY, bits BLOB NOT NULL);
CREATE TABLE studies (id TEXT PRIMARY KEY, record BLOB NOT NULL);
CREATE TABLE sets (number INTEGER PRIMARY KEY, record BLOB NOT NULL);
CREATE TABLE overlaps (number INTEGER PRIMARY KEY, at_site BLOB NOT NULL, in_total BLOB NOT NULL);
"""


class Groups(NamedTuple):
    """The groups of patients that have figures of their own in a result."""

    counted: tuple[Checksums, ...]  # all its rows, and the levels whose events it counts
    behind_hazards: tuple[Checksums, ...]  # a baseline hazard's strata, and its patients with an event


class Shown(NamedTuple):
    """What a study may show of its groups, and what it must withhold as one patient apart from earlier ones."""

    at_site: Groups
    in_total: Groups | None
    withheld_columns: tuple[str, ...]
    withholds_hazards: bool


@dataclass(frozen=True, kw_only=True)
class StudyRecord:
    """What a site remembers of one study."""

    study: EarlierStudy
    digest: str  # of its settings and data
    columns: tuple[str, ...]  # that it read
    cohort: str  # the digest of the set of all its rows
    total_cohort: tuple[int, ...] = ()  # that set's checksums over all sites, if it was judged on the total
    judged: tuple[str, ...] = ()  # the stages of it, as guard.py names them, that are judged and remembered
    members: dict[int, str]  # by place among its sets, the digests of those that another site may ask about
    readings_at_site: tuple[Reading, ...] = ()  # those that were new
    readings_in_total: tuple[Reading, ...] = ()
    shown: Shown | None = None  # once its groups are judged
    progress: Progress = "answered"  # how far the site has answered it
    # These matter only if it turns out to have been stopped.
    sent_products: bool = False  # of its columns, which hold sums over its levels
    sets_of_rows: int = 1  # so many of its first sets are all its rows and the held-back parts
    codings: dict[str, Coding] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class SetRecord:
    """A set that is no sum or difference of earlier ones. Its standing is None where no figure of it was given."""

    study: str  # its ID
    place: int  # among that study's sets
    members: str  # the digest of its bits
    standing_at_site: Standing | None
    standing_in_total: Standing | None
    checksums_at_site: tuple[int, ...]
    checksums_in_total: tuple[int, ...]

    @property
    def key(self) -> tuple[str, int]:
        return self.study, self.place

    @property
    def has_lapsed(self) -> bool:
        """Whether the set no longer counts, since its study was stopped before any sum over it was sent."""
        return self.standing_at_site is None and self.standing_in_total is None


class Placement(NamedTuple):
    """Where a table's rows are among all that the site has seen."""

    positions: np.ndarray
    secrets: RowSecrets  # of all those rows
    known_rows: int  # the others are new to it


class Held(NamedTuple):
    """The rows of an earlier study, as far as a table still holds them."""

    rows: np.ndarray  # for each, whether the study had it
    size: int  # the rows that the study had, some of which may be gone


@dataclass(frozen=True)
class Memory:
    """Where a site's memory is. It is read and written through `opened`."""

    folder: Path
    read_only: bool = False

    @property
    def path(self) -> Path:
        return self.folder / FILE_NAME

    @contextmanager
    def opened(self, writing: bool = False) -> Iterator["Ledger"]:
        """Open one transaction. A writer has the memory to itself, and its work is kept whole or not at all."""
        writing = writing and not self.read_only
        try:
            with closing(self._connect()) as database, database:
                database.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                if database.execute("PRAGMA user_version").fetchone()[0] != FORMAT_VERSION:
                    raise _Damaged("it is of no format that this release knows")
                yield Ledger(database, writing)
        except (sqlite3.Error, zlib.error, OSError, _Damaged) as error:
            raise InputError(
                f"its memory of earlier studies ({FILE_NAME}) cannot be used, so it answers nothing. Its operator "
                "should check the output folder, and restore that file if it is damaged. Without the file, the site "
                "would forget those studies.",
                f"{self.path}: {error}.",
            ) from None

    def holds(self, cohort_id: str, identities: Identities) -> Held | None:
        """Return which of these rows a study had, or None if the site took no part in such a study."""
        if not self.path.exists():
            return None
        with self.opened() as ledger:
            record = ledger.study(cohort_id)
            if record is None:
                return None
            placement = ledger.place(identities)
            bits = ledger.members(record.cohort)
        members = np.zeros(len(placement.secrets.rows), bool)
        members[np.flatnonzero(np.unpackbits(bits.view(np.uint8)))] = True
        return Held(members[placement.positions], int(members.sum()))

    def _connect(self) -> sqlite3.Connection:
        """Connect to the file, creating it if need be. A read-only memory that has no file is an empty one."""
        if not self.path.exists():
            if self.read_only:
                return _blank()
            self._create()
        address = f"{self.path.absolute().as_uri()}?mode={'ro' if self.read_only else 'rw'}"
        return sqlite3.connect(address, _WAIT_SECONDS, isolation_level=None, uri=True)

    def _create(self) -> None:
        """Create the file whole or not at all, so that an empty file is known to be a damaged one."""
        lock = locks.take(self.path.with_suffix(".lock"), _LOCK_TRIES)
        if lock is None:
            raise _Damaged("another process is still making it")
        with lock, closing(_blank()) as database:
            if not self.path.exists():
                write_atomically({self.path: database.serialize()}, 0o600)


def memory_in(folder: Path | None, policy: Policy) -> Memory | None:
    """Return a site's memory. It needs none if its policy lets a figure stand for one patient."""
    return Memory(folder) if folder is not None and policy.min_group_rows > 1 else None


def _blank() -> sqlite3.Connection:
    """Return an empty memory with a new secret key, held in RAM."""
    database = sqlite3.connect(":memory:", isolation_level=None)
    database.executescript(_TABLES)
    database.execute("INSERT INTO secret VALUES (?)", [_sealed(secrets.token_bytes(32))])
    return database


class _Damaged(Exception):
    """The file is not as this release would have written it. `Memory.opened` tells the operator."""


class Ledger:
    """The memory, while it is open. Unless it is `writing`, what is added to it is let go."""

    def __init__(self, database: sqlite3.Connection, writing: bool) -> None:
        self._database = database
        self.writing = writing
        self._studies: dict[str, StudyRecord] | None = None  # as last read
        self._sets: list[SetRecord] | None = None
        self._key = zlib.decompress(self._select_blob("SELECT key FROM secret"))

    def salted(self, hashes: np.ndarray) -> np.ndarray:
        """Return a keyed digest of each hash, by AES under the memory's key."""
        blocks = np.zeros((len(hashes), 2), "<u8")
        blocks[:, 0] = hashes
        encrypted = Cipher(algorithms.AES(self._key), modes.ECB()).encryptor().update(blocks.tobytes())
        return np.frombuffer(encrypted, "<u8")[::2].copy()

    def salt(self, purpose: str) -> int:
        """Return a secret number that is fixed for this memory and purpose."""
        digest = hashlib.sha256(purpose.encode()).digest()
        return int(self.salted(np.frombuffer(digest[:8], "<u8"))[0])

    def place(self, identities: Identities) -> Placement:
        """Return where these rows are among all that the site has seen.

        Rows that are new to it follow the others, as a batch in the order of their digests.
        """
        digests = self.salted(identities.rows)
        order = np.argsort(digests)
        digests = digests[order]
        sorted_positions = np.full(len(digests), -1)  # in the order of the digests; -1 until the row is found
        known_rows = [np.empty(0, "<u8")]
        known_patients = [np.empty(0, "<u8")]
        n_known = 0
        for rows, patients in self._database.execute(
            "SELECT row_digests, patient_digests FROM batches ORDER BY number"
        ):
            batch = _array(rows, "<u8")
            if np.array_equal(batch, digests):  # The same rows again need no search.
                sorted_positions = n_known + np.arange(len(batch))
            elif len(digests):
                places = np.searchsorted(digests, batch).clip(max=len(digests) - 1)
                matches = np.flatnonzero(digests[places] == batch)
                sorted_positions[places[matches]] = n_known + matches
            known_rows.append(batch)
            known_patients.append(_array(patients, "<u8"))
            n_known += len(batch)
        new = np.flatnonzero(sorted_positions < 0)
        if len(new):
            sorted_positions[new] = n_known + np.arange(len(new))
            known_rows.append(digests[new])
            # The bits are inverted so that a patient's digest differs from that of their only row.
            known_patients.append(self.salted(~identities.patients[order[new]]))
        positions = np.empty(len(digests), np.int64)
        positions[order] = sorted_positions
        return Placement(positions, RowSecrets(np.concatenate(known_rows), np.concatenate(known_patients)), n_known)

    def add_rows(self, batch: RowSecrets) -> None:
        """Store the digests of rows that are new to the site, as one batch."""
        if len(batch.rows):
            self._write("INSERT INTO batches VALUES (NULL, ?, ?)", *(_sealed(digests.tobytes()) for digests in batch))

    def batches(self) -> int:
        """Return the number of batches."""
        return self._database.execute("SELECT count(*) FROM batches").fetchone()[0]

    def members(self, digest: str) -> np.ndarray:
        """Return a set as a bit for each row, in words of 64, up to the last row that it has."""
        return _array(self._select_blob("SELECT bits FROM members WHERE digest = ?", digest), "<u8")

    def add_members(self, bits: np.ndarray) -> str:
        """Store a set's bits, and return the digest by which they are found."""
        digest = digest_of_members(bits)
        self._write("INSERT OR IGNORE INTO members VALUES (?, ?)", digest, _sealed(_trimmed(bits)))
        return digest

    def study(self, id: str) -> StudyRecord | None:
        line = self._database.execute("SELECT record FROM studies WHERE id = ?", [id]).fetchone()
        return None if line is None else _record(StudyRecord, line[0])

    def studies(self) -> dict[str, StudyRecord]:
        """Return every study's record by its ID, in a dict that the caller may change."""
        if self._studies is None:
            records = (_record(StudyRecord, line[0]) for line in self._database.execute("SELECT record FROM studies"))
            self._studies = {record.study.id: record for record in records}
        return dict(self._studies)

    def keep_study(self, record: StudyRecord) -> None:
        text = _sealed(to_json(StudyRecord, record).encode())
        self._write("INSERT OR REPLACE INTO studies VALUES (?, ?)", record.study.id, text)

    def sets(self) -> list[SetRecord]:
        """Return every set. A set's number is its place in this list."""
        if self._sets is None:
            lines = self._database.execute("SELECT number, record FROM sets ORDER BY number").fetchall()
            if lines and lines[-1][0] != len(lines) - 1:
                raise _Damaged("some of its sets are missing")
            self._sets = [_record(SetRecord, record) for _, record in lines]
        return list(self._sets)

    def keep_set(self, number: int, record: SetRecord) -> None:
        """Store a set's record, in place of any that has this number."""
        self._write("INSERT OR REPLACE INTO sets VALUES (?, ?)", number, _sealed(to_json(SetRecord, record).encode()))

    def add_set(self, number: int, record: SetRecord, at_site: np.ndarray, in_total: np.ndarray) -> None:
        """Store a new set, with its overlaps with each set up to itself."""
        self.keep_set(number, record)
        overlaps = (_sealed(line.astype("<u4").tobytes()) for line in (at_site, in_total))
        self._write("INSERT INTO overlaps VALUES (?, ?, ?)", number, *overlaps)

    def overlaps(self, numbers: Sequence[int], in_total: bool, room: int) -> np.ndarray:
        """Return the overlaps among these sets, whose numbers rise, in a matrix with `room` for more."""
        query = f"SELECT {'in_total' if in_total else 'at_site'} FROM overlaps WHERE number = ?"
        size = len(numbers) + room
        lower = np.zeros((size, size), np.uint32)
        wanted = np.array(numbers, np.int64)
        for place, number in enumerate(numbers):
            lower[place, : place + 1] = _array(self._select_blob(query, number), "<u4").take(wanted[: place + 1])
        return np.maximum(lower, lower.T).astype(float)

    def overlaps_with_all(self, numbers: Sequence[int]) -> np.ndarray:
        """Return the site's own overlaps: a line for each of these sets, whose numbers rise, by every set."""
        query = "SELECT number, at_site FROM overlaps WHERE number >= ? ORDER BY number"
        wanted = np.array(numbers, np.int64)
        matrix = np.zeros((len(numbers), len(self.sets())), np.int64)
        lines_read = 0
        for number, sealed in self._database.execute(query, [numbers[0]]):
            line = _array(sealed, "<u4")  # this set's overlaps with each set up to itself
            n_wanted_so_far = bisect_right(numbers, number)
            matrix[:n_wanted_so_far, number] = line[wanted[:n_wanted_so_far]]
            if numbers[n_wanted_so_far - 1] == number:
                matrix[n_wanted_so_far - 1, : number + 1] = line
            lines_read += 1
        if numbers[0] + lines_read != matrix.shape[1]:
            raise _Damaged("some of its overlaps are missing")
        return matrix

    def _select_blob(self, query: str, *values: Any) -> bytes:
        """Return the one value that the query finds, which must be there."""
        line = self._database.execute(query, values).fetchone()
        if line is None or not isinstance(line[0], bytes):
            raise _Damaged("a part of it is missing")
        return line[0]

    def _write(self, statement: str, *values: Any) -> None:
        if self.writing:
            self._database.execute(statement, values)
            self._studies = None
            self._sets = None


def digest_of_members(bits: np.ndarray) -> str:
    """Return a digest of a set's bits, which stays the same as the site sees more rows."""
    return hashlib.sha256(_trimmed(bits)).hexdigest()[:32]


def _trimmed(bits: np.ndarray) -> bytes:
    """Return the bits without the words of zeros at their end."""
    used = np.flatnonzero(bits)
    return bits[: used[-1] + 1].tobytes() if len(used) else b""


def _sealed(data: bytes) -> bytes:
    """Wrap the data in zlib's check against damage, which SQLite lacks. Digests and bits would not compress."""
    return zlib.compress(data, level=0)


@lru_cache(maxsize=_RECORDS_IN_CACHE)
def _record(kind: type, sealed: bytes) -> Any:
    """Return the `StudyRecord` or `SetRecord` that these stored bytes hold."""
    try:
        return from_json(kind, zlib.decompress(sealed))
    except (TypeError, ValueError):
        raise _Damaged("a record cannot be read") from None


def _array(sealed: bytes, dtype: str) -> np.ndarray:
    """Return the array that these stored bytes hold."""
    return np.frombuffer(zlib.decompress(sealed), dtype)
