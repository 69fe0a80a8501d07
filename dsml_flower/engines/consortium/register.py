"""The coordinator's folder: who is invited, who has joined with which keys, and when each was last heard.

These files are all the lasting state, and each is read when it is needed, so a command takes effect at once.
"""

import os
import secrets
import shutil
import time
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
    presence: Presence
    time: float
    online: bool


def unusable_folder(cause: str) -> str:
    return (
        f"The coordinator cannot use its folder, so no site can be served. {cause}. "
        "Check its disk, and that this account owns all of it."
    )


class Register:
    def __init__(self, folder: Path) -> None:
        try:
            self.folder, self.settings = folder, read_record(Settings, folder / SETTINGS, "a consortium's settings")
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(
                f"{folder} is no consortium's folder. Make one: dsml-flower consortium init DIR --address HOST:PORT"
            ) from None
        self.port_lock = folder / "port.lock"

    @classmethod
    def create(cls, folder: Path, address: str, name: str | None, listen: str | None) -> "Register":
        host, _ = protocol.host_and_port(address)
        ip = protocol.ip_of(host)
        if ip and ip.is_unspecified:
            raise InputError(f"No site can call {host}. Give this machine's name or address, as the sites reach it.")
        listen = listen or network.usual_listen(address)
        protocol.host_and_port(listen)
        if folder.exists() and any(folder.iterdir()):
            there = "holds a consortium already" if (folder / SETTINGS).exists() else "is not empty"
            raise InputError(f"{folder} {there}. Choose another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
        certificates.make_authority(folder)
        certificates.issue(folder, host)
        settings = Settings(name=(name or folder.resolve().name)[:100], address=address, listen=listen)
        write_atomically({folder / SETTINGS: record_bytes(settings)})
        return cls(folder)

    def folder_fault(self) -> str | None:
        written = (path for pattern in _WRITTEN for path in self.folder.glob(pattern))
        cause = why_unwritable(self.folder, *written)
        return cause and unusable_folder(cause)

    def require_writable(self) -> None:
        if fault := self.folder_fault():
            raise InputError(fault)

    def invite(self, names: list[str], out: Path, days: float) -> list[Path]:
        """A new invitation replaces an open one. For a site that has joined, using it replaces the key."""
        taken = {name.casefold(): name for name in (*self.members(), *self.invited())}
        for name in names:
            protocol.require_name(name, "site")
            if taken.setdefault(name.casefold(), name) != name or names.count(name) > 1:
                raise InputError(
                    f"{quoted(name)} is too like {quoted(taken[name.casefold()])}. Give each its own name."
                )
        files, expires = {}, (datetime.now(UTC) + timedelta(days)).replace(microsecond=0)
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

    def admit(self, name: str, joining: Joining) -> Refusal | None:
        """A repeat with the same keys succeeds, since the first answer may have been lost."""
        token, earlier = protocol.digest_of_token(joining.token), self.member(name)
        keys = (joining.signing_key, joining.masking_key)
        if earlier and secrets.compare_digest(earlier.token, token):
            return None if (earlier.signing_key, earlier.masking_key) == keys else "used"
        invited = self._read(Invited, "invited", name)
        if invited is None or not secrets.compare_digest(invited.token, token):
            return "invitation"
        if invited.expires < datetime.now(UTC):
            return "expired"
        member = Member(signing_key=keys[0], masking_key=keys[1], token=token, joined=datetime.now(UTC))
        known = {key for one in self.members().values() for key in (one.signing_key, one.masking_key)}
        if known & set(keys) or member.fingerprint in self.withdrawn():
            return "key"
        self._withdraw(name)
        write_atomically({self._path("sites", name): record_bytes(member)})
        self._path("invited", name).unlink()
        return None

    def remove(self, name: str) -> None:
        if name not in (known := [*self.members(), *self.invited()]):
            raise InputError(f"The consortium has no site {quoted(name)}.{nearest(name, known)}")
        self._withdraw(name)
        self._path("invited", name).unlink(missing_ok=True)

    def _withdraw(self, name: str) -> None:
        if member := self.member(name):
            write_atomically({self.folder / "withdrawn" / member.fingerprint: f"{name}\n".encode()})
        for part in ("sites", "seen"):
            self._path(part, name).unlink(missing_ok=True)
        shutil.rmtree(self.outbox(name), ignore_errors=True)

    def withdrawn(self) -> list[str]:
        return sorted(path.name for path in (self.folder / "withdrawn").glob("[0-9a-f]*"))

    def member(self, name: str) -> Member | None:
        return self._read(Member, "sites", name)

    def members(self) -> dict[str, Member]:
        return self._all(Member, "sites")

    def invited(self) -> dict[str, Invited]:
        return self._all(Invited, "invited")

    def outbox(self, name: str) -> Path:
        """Proposals for a site that was offline, which it gets whenever it next connects."""
        return self.folder / "outbox" / name

    def hear(self, name: str, presence: Presence) -> None:
        path, told = self._path("seen", name), record_bytes(presence)
        if path.exists() and path.read_bytes() == told:
            os.utime(path)
        else:
            write_atomically({path: told})

    def hear_again(self, name: str) -> None:
        """A site whose message is moving is there, even if that message holds up its other calls."""
        with suppress(OSError):
            os.utime(self._path("seen", name))

    def seen(self, name: str) -> Seen | None:
        with suppress(FileNotFoundError):
            when = self._path("seen", name).stat().st_mtime
            if presence := self._read(Presence, "seen", name):
                recent = time.time() - when < protocol.OFFLINE_SECONDS
                return Seen(presence, when, recent and not presence.leaving and locks.is_held(self.port_lock))
        return None

    def is_online(self, name: str) -> bool:
        return bool((seen := self.seen(name)) and seen.online)

    def _path(self, part: str, name: str) -> Path:
        return self.folder / part / f"{name}.json"

    def _read(self, kind: type, part: str, name: str) -> Any:
        with suppress(FileNotFoundError):
            return read_record(kind, self._path(part, name), "a site's record") if protocol.is_name(name) else None
        return None

    def _all(self, kind: type, part: str) -> dict[str, Any]:
        names = sorted(path.stem for path in (self.folder / part).glob("*.json"))
        return {name: record for name in names if (record := self._read(kind, part, name))}
