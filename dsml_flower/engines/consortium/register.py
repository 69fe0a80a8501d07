"""The coordinator's folder: who is invited, who has joined with which keys, and when each was last heard.

These files are all the lasting state, and each is read when it is needed, so a command takes effect at once.

For each site it has invited/NAME.json, then sites/NAME.json (its keys) and seen/NAME.json (its latest presence).
A *presence* is what a site says of itself every few seconds: its tables, its limits and its decisions.
"""

import os
import secrets
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from dsml_flower.engines.consortium import certificates, network, protocol
from dsml_flower.engines.consortium.protocol import Invitation, Joining, Presence, Refusal
from dsml_flower.protocol.masking import key_fingerprint
from dsml_flower.support import locks
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import why_unwritable, write_atomically
from dsml_flower.support.serialisation.records import read_record, record_bytes
from dsml_flower.support.text import nearest, quoted

SETTINGS = "consortium.json"
_WRITTEN = ("*/", "outbox/*/", "seen/*.json", "*.lock")  # what serving and studies write in the folder


@dataclass(frozen=True, kw_only=True)
class Settings:
    name: str
    address: str  # that the sites call
    listen: str


@dataclass(frozen=True, kw_only=True)
class Invited:
    token: str  # its digest
    expires: datetime


@dataclass(frozen=True, kw_only=True)
class Member:
    signing_key: str
    masking_key: str
    token: str  # the digest of the one that it joined with
    joined: datetime

    @property
    def fingerprint(self) -> str:
        return key_fingerprint(self.masking_key)


class Seen(NamedTuple):
    """A site's latest presence, and when it came."""

    presence: Presence
    time: float
    online: bool


def unusable_folder(cause: str) -> str:
    return (
        f"The coordinator cannot use its folder, so no site can be served. {cause}. "
        "Check its disk, and that this account owns all of it."
    )


class Register:
    """The consortium's sites and invitations, as files in the coordinator's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self.settings = read_record(Settings, folder / SETTINGS, "a consortium's settings")
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(
                f"{folder} is no consortium's folder. Make one: dsml-flower consortium init DIR --address HOST:PORT"
            ) from None
        self.port_lock = folder / "port.lock"

    @classmethod
    def create(cls, folder: Path, address: str, name: str | None, listen: str | None) -> "Register":
        """Start a consortium in an empty folder, with its authority, certificate and settings."""
        host, _ = protocol.host_and_port(address)
        ip = protocol.ip_of(host)
        if ip and ip.is_unspecified:
            raise InputError(f"No site can call {host}. Give this machine's name or address, as the sites reach it.")
        listen = listen or network.usual_listen(address)
        protocol.host_and_port(listen)
        if folder.exists() and any(folder.iterdir()):
            problem = "holds a consortium already" if (folder / SETTINGS).exists() else "is not empty"
            raise InputError(f"{folder} {problem}. Choose another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
        certificates.make_authority(folder)
        certificates.issue(folder, host)
        settings = Settings(name=(name or folder.resolve().name)[:100], address=address, listen=listen)
        write_atomically({folder / SETTINGS: record_bytes(settings)})
        return cls(folder)

    def folder_fault(self) -> str | None:
        """Return why the folder cannot be written, or None if it can."""
        written = (path for pattern in _WRITTEN for path in self.folder.glob(pattern))
        cause = why_unwritable(self.folder, *written)
        return unusable_folder(cause) if cause else None

    def require_writable(self) -> None:
        fault = self.folder_fault()
        if fault:
            raise InputError(fault)

    def invite(self, names: list[str], out: Path, days: float) -> list[Path]:
        """Write an invitation for each site in `out`, and return their paths.

        A new invitation replaces an open one. For a site that has joined, using it replaces the key.
        """
        self._require_distinct(names)
        expires = (datetime.now(UTC) + timedelta(days)).replace(microsecond=0)
        files = {}
        for name in names:
            invitation = Invitation(
                consortium=self.settings.name,
                site=name,
                address=self.settings.address,
                authority=certificates.public_authority(self.folder),
                token=secrets.token_urlsafe(32),
                expires=expires,
            )
            files[out / f"{name}.invite"] = record_bytes(invitation)
            invited = Invited(token=protocol.digest_of_token(invitation.token), expires=expires)
            files[self._path("invited", name)] = record_bytes(invited)
        write_atomically(files, 0o600)
        return [out / f"{name}.invite" for name in names]

    def _require_distinct(self, names: list[str]) -> None:
        """Refuse a name that is given twice, or that differs from another site's only in case."""
        spellings = {name.casefold(): name for name in (*self.members(), *self.invited())}
        for name in names:
            protocol.require_name(name, "site")
            first_spelling = spellings.setdefault(name.casefold(), name)
            if first_spelling != name or names.count(name) > 1:
                raise InputError(f"{quoted(name)} is too like {quoted(first_spelling)}. Give each its own name.")

    def admit(self, name: str, joining: Joining) -> Refusal | None:
        """Make an invited site a member, or return why not.

        A repeat with the same keys succeeds, since the first answer may have been lost.
        """
        token = protocol.digest_of_token(joining.token)
        keys = (joining.signing_key, joining.masking_key)
        earlier = self.member(name)
        if earlier and secrets.compare_digest(earlier.token, token):
            return None if (earlier.signing_key, earlier.masking_key) == keys else "used"
        invited = self._read(Invited, "invited", name)
        if invited is None or not secrets.compare_digest(invited.token, token):
            return "invitation"
        if invited.expires < datetime.now(UTC):
            return "expired"
        member = Member(
            signing_key=joining.signing_key, masking_key=joining.masking_key, token=token, joined=datetime.now(UTC)
        )
        keys_in_use = set()
        for other in self.members().values():
            keys_in_use |= {other.signing_key, other.masking_key}
        if keys_in_use & set(keys) or member.fingerprint in self.withdrawn():
            return "key"
        self._withdraw(name)
        write_atomically({self._path("sites", name): record_bytes(member)})
        self._path("invited", name).unlink()
        return None

    def remove(self, name: str) -> None:
        known = [*self.members(), *self.invited()]
        if name not in known:
            raise InputError(f"The consortium has no site {quoted(name)}.{nearest(name, known)}")
        self._withdraw(name)
        self._path("invited", name).unlink(missing_ok=True)

    def _withdraw(self, name: str) -> None:
        """Record a site's key as withdrawn, and then forget the site."""
        member = self.member(name)
        if member:
            write_atomically({self.folder / "withdrawn" / member.fingerprint: f"{name}\n".encode()})
        for subfolder in ("sites", "seen"):
            self._path(subfolder, name).unlink(missing_ok=True)
        shutil.rmtree(self.outbox(name), ignore_errors=True)

    def withdrawn(self) -> list[str]:
        """Return the fingerprints of the keys that are no longer a site's."""
        return sorted(path.name for path in (self.folder / "withdrawn").glob("[0-9a-f]*"))

    def member(self, name: str) -> Member | None:
        return self._read(Member, "sites", name)

    def members(self) -> dict[str, Member]:
        return self._all(Member, "sites")

    def invited(self) -> dict[str, Invited]:
        return self._all(Invited, "invited")

    def outbox(self, name: str) -> Path:
        """Return the folder of proposals for a site, which it gets whenever it next connects."""
        return self.folder / "outbox" / name

    def hear(self, name: str, presence: Presence) -> None:
        """Store a site's presence. The file's time is when the site was last heard."""
        path = self._path("seen", name)
        contents = record_bytes(presence)
        if path.exists() and path.read_bytes() == contents:
            os.utime(path)
        else:
            write_atomically({path: contents})

    def hear_again(self, name: str) -> None:
        """Count a site as heard. One whose message is moving is there, even if that holds up its other calls."""
        with suppress(OSError):
            os.utime(self._path("seen", name))

    def seen(self, name: str) -> Seen | None:
        """Return the site's latest presence, or None if it has never called."""
        with suppress(FileNotFoundError):
            heard_at = self._path("seen", name).stat().st_mtime
            presence = self._read(Presence, "seen", name)
            if presence:
                is_recent = time.time() - heard_at < protocol.OFFLINE_SECONDS
                online = is_recent and not presence.leaving and locks.is_held(self.port_lock)
                return Seen(presence, heard_at, online)
        return None

    def seen_of(self, names: Iterable[str]) -> dict[str, Seen]:
        """Return the latest presence of each of these sites that has ever called."""
        seen_by_name = {name: self.seen(name) for name in names}
        return {name: seen for name, seen in seen_by_name.items() if seen is not None}

    def why_stopped(self, name: str) -> str | None:
        """Return the fault that the site named as it stopped, if any."""
        seen = self.seen(name)
        return None if seen is None else protocol.why_stopped(seen.presence)

    def is_online(self, name: str) -> bool:
        seen = self.seen(name)
        return seen is not None and seen.online

    def _path(self, subfolder: str, name: str) -> Path:
        return self.folder / subfolder / f"{name}.json"

    def _read(self, kind: type, subfolder: str, name: str) -> Any:
        """Return a site's record, or None if it has none. The name may be a stranger's, so it is checked first."""
        if not protocol.is_name(name):
            return None
        try:
            return read_record(kind, self._path(subfolder, name), "a site's record")
        except FileNotFoundError:
            return None

    def _all(self, kind: type, subfolder: str) -> dict[str, Any]:
        names = sorted(path.stem for path in (self.folder / subfolder).glob("*.json"))
        records = {name: self._read(kind, subfolder, name) for name in names}
        return {name: record for name, record in records.items() if record is not None}
