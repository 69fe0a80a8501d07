"""What a site and its coordinator say to each other. Each call is a POST over TLS, signed with the site's key.

Only the site ever calls, so it needs no open port. It joins once. It then sends its *presence* (what it says of itself)
at every *beat*, and gets *news* in return. Meanwhile it *pulls* each of a study's messages, and *pushes* its reply.
"""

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

PROTOCOL = 2  # The version of these calls.
FLOWER = "1.42"  # The release of Flower that a consortium needs.

# The routes, and the largest body that a call to each may have.
JOIN = "/dsml/join"
PRESENCE = "/dsml/presence"
PULL = "/dsml/pull"  # A site fetches a request.
PUSH = "/dsml/push"  # A site delivers its reply.
MAX_BYTES = {JOIN: 4_096, PRESENCE: 262_144, PULL: 0, PUSH: 1 << 30}

# The headers of a call.
SITE = "dsml-site"
TIME = "dsml-time"
SIGNATURE = "dsml-signature"
MESSAGE = "dsml-message"

BEAT_SECONDS = 5.0  # A site sends its presence this often.
OFFLINE_SECONDS = 15.0  # A site that is silent for so long is offline.
PULL_SECONDS = 20.0  # The coordinator holds a pull open for so long.
CLOCK_SECONDS = 300  # The two clocks may differ by so much.
STALL_SECONDS = 30.0  # A site gives up a call in which nothing moves for so long. It must outlast a held pull.
PIECE_BYTES = 65_536  # A body is written in pieces of this size.

# Why the coordinator refuses a call. connection.py has the sentences for the site's operator.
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
    """The contents of NAME.invite, which are a secret until they are used."""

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
    """How one request stands at a site."""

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
        """Return the IDs of the requests that a withdrawal would end."""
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
    """Return the fault that stopped a site, if its last presence names one."""
    if presence.stopped_by is None:
        return None
    causes = {"folder": "its folder cannot be written", "error": "of an error, which its own output shows"}
    return f"it stopped because {causes[presence.stopped_by]}"


def release() -> str:
    """Return the versions of the package and its protocols, which a site and its coordinator must share."""
    from dsml_flower.protocol.wire import PROTOCOL_VERSION

    return f"{version('dsml-flower')} (protocol {PROTOCOL}.{PROTOCOL_VERSION})"


def require_flower() -> None:
    installed = version("flwr")
    if not installed.startswith(f"{FLOWER}."):
        raise InputError(
            f"A consortium needs Flower {FLOWER}, and this is {installed}. Install the 'consortium' extra: "
            "pip install 'dsml-flower[consortium]' (in a checkout: pip install '.[consortium]')"
        )


def signed(key: Ed25519PrivateKey, site: str, route: str, message: str = "") -> dict[str, str]:
    """Return the signed headers of a call. TLS protects its body."""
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
    """Cut a body into pieces. A timeout covers a whole write, so a body in one piece would have to travel within it."""
    for start in range(0, len(body), PIECE_BYTES):
        yield body[start : start + PIECE_BYTES]


def digest_of_token(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def is_name(name: str) -> bool:
    """Return whether `name` can name a site or a table.

    It also names files, and a bare number would be taken for a count of sites.
    """
    return bool(re.fullmatch(r"[^\W_][\w.-]{0,49}", name)) and not name.isdecimal()


def require_name(name: str, of: str) -> None:
    if not is_name(name):
        raise InputError(
            f"{quoted(name)} cannot name a {of}. Use up to 50 letters, digits, dots, hyphens and underscores, starting "
            "with a letter."
        )


def host_and_port(address: str) -> tuple[str, int]:
    """Split HOST:PORT or [IPV6]:PORT. The host comes back without its brackets."""
    match = re.fullmatch(r"(?:([A-Za-z0-9][A-Za-z0-9.-]{0,252})|\[([0-9A-Fa-f:]+)\]):([0-9]{1,5})", address)
    if match:
        name, ipv6, port = match.groups()
        if 0 < int(port) < 65536 and (name or ip_of(ipv6)):
            return name or ipv6, int(port)
    raise InputError(f"{quoted(address)} is no address. Write HOST:PORT, as in link.example.org:8443.")


def ip_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
