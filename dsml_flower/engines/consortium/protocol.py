"""What a site and its coordinator say to each other. Each call is a POST over TLS, signed with the site's key."""

import hashlib
import ipaddress
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime
from importlib.metadata import version
from typing import Annotated, Literal, NamedTuple
from urllib.parse import quote

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import Field

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted

PROTOCOL = 2
FLOWER = "1.42"
JOIN, PRESENCE, PULL, PUSH = "/dsml/join", "/dsml/presence", "/dsml/pull", "/dsml/push"
MOST_BYTES = {JOIN: 4_096, PRESENCE: 262_144, PULL: 0, PUSH: 1 << 30}
SITE, TIME, SIGNATURE, MESSAGE = "dsml-site", "dsml-time", "dsml-signature", "dsml-message"
BEAT_SECONDS, OFFLINE_SECONDS, PULL_SECONDS, CLOCK_SECONDS = 5.0, 15.0, 20.0, 300
STALL_SECONDS = 30.0  # A site gives up a call in which nothing moves for so long. It must outlast a held pull.
PIECE_BYTES = 65_536

Refusal = Literal[
    "route",
    "size",
    "attempts",
    "clock",
    "key",
    "invitation",
    "expired",
    "used",
    "malformed",
    "unasked",
    "twice",
    "folder",
]
Key = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Short = Annotated[str, Field(max_length=500)]


@dataclass(frozen=True, kw_only=True)
class Invitation:
    """NAME.invite. It is a secret until it is used."""

    consortium: str
    site: str
    address: str
    authority: str  # the certificate that the coordinator's must be signed with
    token: str
    expires: datetime


@dataclass(frozen=True, kw_only=True)
class Joining:
    token: Short
    signing_key: Key
    masking_key: Key


class Decided(NamedTuple):
    id: Short
    purpose: Short
    state: Short
    last_day: date | None


@dataclass(frozen=True, kw_only=True)
class Presence:
    """All that a site says unasked. Nothing in it comes from a table."""

    release: Short
    tables: tuple[Short, ...] = ()
    min_sites_in_total: int = 1
    allow_rows: bool = False
    approvals: tuple[Decided, ...] = ()
    revision: Short = ""  # changes with site.toml and with the operator's decisions, so that a study asks again
    leaving: bool = False
    stopped_by: Literal["folder", "error"] | None = None  # with `leaving`, since its own output may be lost

    def live_requests(self) -> list[str]:
        """The IDs of those that a withdrawal would end."""
        return [request.id for request in self.approvals if request.state in ("pending", "approved", "used")]


@dataclass(frozen=True, kw_only=True)
class News:
    """The coordinator's answer to a presence."""

    release: Short
    running: tuple[int, ...]
    withdrawn: tuple[str, ...]  # the fingerprints of keys that are no longer a site's
    withdrawn_requests: tuple[Short, ...] = ()  # among those that the site has just named


@dataclass(frozen=True)
class Refused:
    why: Refusal
    time: float  # by the coordinator's clock


def why_stopped(presence: Presence) -> str | None:
    causes = {"folder": "its folder cannot be written", "error": "of an error, which its own output shows"}
    return presence.stopped_by and f"it stopped because {causes[presence.stopped_by]}"


def release() -> str:
    from dsml_flower.protocol.wire import PROTOCOL_VERSION

    return f"{version('dsml-flower')} (protocol {PROTOCOL}.{PROTOCOL_VERSION})"


def require_flower() -> None:
    if not (found := version("flwr")).startswith(f"{FLOWER}."):
        raise InputError(
            f"A consortium needs Flower {FLOWER}, and this is {found}. Install the 'consortium' extra: "
            "pip install 'dsml-flower[consortium]' (in a checkout: pip install '.[consortium]')"
        )


def signed(key: Ed25519PrivateKey, site: str, route: str, message: str = "") -> dict[str, str]:
    """The headers of a call. TLS protects its body."""
    headers = {SITE: quote(site), TIME: f"{time.time():.0f}", MESSAGE: message}
    return headers | {SIGNATURE: key.sign(_to_sign(route, headers)).hex()}


def is_signed(public: str, route: str, headers: dict[str, str]) -> bool:
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public))
        key.verify(bytes.fromhex(headers[SIGNATURE]), _to_sign(route, headers))
    except (InvalidSignature, KeyError, ValueError):
        return False
    return True


def _to_sign(route: str, headers: dict[str, str]) -> bytes:
    return "\n".join([route, headers[SITE], headers[TIME], headers[MESSAGE]]).encode()


def pieces_of(body: bytes) -> Iterator[bytes]:
    """A timeout covers a whole write, so a body that is written at once would have to travel within it."""
    for start in range(0, len(body), PIECE_BYTES):
        yield body[start : start + PIECE_BYTES]


def digest_of_token(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def is_name(name: str) -> bool:
    """Of a site or a table. It also names files, and a bare number would be taken for a count of sites."""
    return bool(re.fullmatch(r"[^\W_][\w.-]{0,49}", name)) and not name.isdecimal()


def require_name(name: str, of: str) -> None:
    if not is_name(name):
        raise InputError(
            f"{quoted(name)} cannot name a {of}. Use up to 50 letters, digits, dots, hyphens and underscores, starting "
            "with a letter."
        )


def host_and_port(address: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:([A-Za-z0-9][A-Za-z0-9.-]{0,252})|\[([0-9A-Fa-f:]+)\]):([0-9]{1,5})", address)
    if not found or not 0 < int(found[3]) < 65536 or (found[2] and not ip_of(found[2])):
        raise InputError(f"{quoted(address)} is no address. Write HOST:PORT, as in link.example.org:8443.")
    return found[1] or found[2], int(found[3])


def ip_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
