"""A site's calls to its coordinator, and a sentence for each way in which they fail."""

import ssl
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import httpx
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from dsml_flower.engines.consortium import network, protocol
from dsml_flower.engines.consortium.protocol import JOIN, PULL, Joining, Refused
from dsml_flower.protocol.masking import SiteKey
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.files import write_atomically
from dsml_flower.support.serialisation.json import from_json, to_json
from dsml_flower.support.serialisation.records import read_record, record_bytes
from dsml_flower.support.text import printable

FILE_NAME = "membership.json"
_ASK = "Ask the coordinator for a new invitation."
_REFUSALS = {
    "key": f"The coordinator refuses this site's key: the site was removed, or has joined with another key. {_ASK}",
    "invitation": f"The coordinator does not know this invitation: it was withdrawn or replaced. {_ASK}",
    "expired": f"The invitation has expired. {_ASK}",
    "used": "The invitation has already been used, with another key. If that was not you, tell the coordinator.",
    "attempts": "The coordinator has had too many failed attempts to join from this address. Try again in a minute.",
    "size": "The message is larger than the coordinator takes.",
    "twice": "Another process is serving as this site, with a copy of its folder. Stop one of the two.",
    "folder": "The coordinator cannot read or write its own folder, which may be full. Nothing is wrong at this site: "
    "tell the coordinator.",
    "unasked": "The coordinator no longer waits for this reply.",
}
_CONNECT_SECONDS = 10
_MAX_SMALL_ANSWER_BYTES = 1 << 20  # for every answer but one that holds a request
# OpenSSL's codes for a certificate that is out of date.
_NOT_YET_VALID = 9
_HAS_EXPIRED = 10


@dataclass(frozen=True, kw_only=True)
class Membership:
    """A site's record of its consortium. It holds the secret with which the site signs its calls."""

    consortium: str
    site: str
    address: str
    authority: str
    signing_secret: protocol.Key
    token: str
    joined: bool = False

    @classmethod
    def read(cls, folder: Path) -> "Membership":
        try:
            return read_record(cls, folder / FILE_NAME, "a site's membership")
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(
                f"{folder} is no site's folder. Make one: dsml-flower site join INVITE DIR --data FILE"
            ) from None

    def write(self, folder: Path) -> None:
        write_atomically({folder / FILE_NAME: record_bytes(self)}, 0o600)


class NoContact(RunError):
    """A call that did not reach the coordinator, or that the coordinator refused."""

    def __init__(self, sentence: str, why: str = "") -> None:
        super().__init__(sentence)
        self.why = why  # the coordinator's refusal, if it gave one


class Connection:
    """A site's HTTPS client. It trusts only the consortium's own authority, and follows no redirect."""

    def __init__(self, membership: Membership) -> None:
        self.membership = membership
        self._key = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(membership.signing_secret))
        self._last_piece = -float("inf")  # when a piece of a large message last moved
        tls = ssl.create_default_context(cadata=membership.authority)
        try:
            self._client = httpx.Client(
                verify=tls,
                proxy=network.proxy_for(membership.address),
                trust_env=False,
                timeout=httpx.Timeout(protocol.STALL_SECONDS, connect=_CONNECT_SECONDS),
                limits=httpx.Limits(keepalive_expiry=2 * protocol.PULL_SECONDS),
            )
        except (ValueError, ImportError, httpx.InvalidURL):  # its message could show the proxy's password
            raise InputError(
                "The proxy in HTTPS_PROXY or ALL_PROXY cannot be used. Write it as http://HOST:PORT."
            ) from None

    def join(self, masking: SiteKey) -> None:
        """Present the invitation's token, and register the site's two public keys."""
        public = self._key.public_key().public_bytes_raw().hex()
        joining = Joining(token=self.membership.token, signing_key=public, masking_key=masking.public)
        self.call(JOIN, to_json(Joining, joining).encode())
        self.membership = replace(self.membership, joined=True)

    def call(self, route: str, body: bytes = b"", message: str = "") -> tuple[bytes, str]:
        """Post a signed call. Return the answer's body, and the ID of the request that it holds, if any.

        `message` is the ID of the request to which `body` is the reply.
        """
        address = self.membership.address
        headers = protocol.signed(self._key, self.membership.site, route, message)
        max_bytes = protocol.MAX_BYTES[protocol.PUSH] if route == PULL else _MAX_SMALL_ANSWER_BYTES
        pieces = []
        n_bytes = 0
        try:
            with self._client.stream(
                "POST",
                f"https://{address}{route}",
                content=self._watched(protocol.pieces_of(body)),
                headers=headers | {"content-length": str(len(body))},
                extensions={"trace": self._adjust},
            ) as response:
                for piece in self._watched(response.iter_raw()):
                    pieces.append(piece)
                    n_bytes += len(piece)
                    if n_bytes > max_bytes:
                        raise NoContact(f"The coordinator at {address} sent more than a site takes.")
        except httpx.HTTPError as error:
            raise NoContact(_why_unreachable(error, address)) from None
        if not response.is_success:
            raise _refusal(b"".join(pieces), response.status_code, address)
        return b"".join(pieces), response.headers.get(protocol.MESSAGE, "")

    def is_transferring(self) -> bool:
        """Whether a large message is on its way. It may fill the line, and hold up other calls."""
        return time.monotonic() - self._last_piece < protocol.STALL_SECONDS

    def _watched(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Pass the pieces on, and note when a large body last moved, for `is_transferring`."""
        n_bytes = 0
        try:
            for piece in pieces:
                n_bytes += len(piece)
                if n_bytes > protocol.PIECE_BYTES:
                    self._last_piece = time.monotonic()
                yield piece
        finally:
            if n_bytes > protocol.PIECE_BYTES:
                self._last_piece = -float("inf")

    def _adjust(self, event: str, details: dict[str, Any]) -> None:
        """Mend a connection through a proxy, as httpcore's trace hook.

        httpcore passes no socket options to a proxy's connection, and gives a proxy IPv6 without its brackets.
        """
        if event == "connection.connect_tcp.complete":
            network.limit_unsent_bytes(details["return_value"].get_extra_info("socket"))
        elif event == "http11.send_request_headers.started" and details["request"].method == b"CONNECT":
            tunnel = details["request"]
            target = self.membership.address.encode()
            tunnel.url.target = target
            tunnel.headers = [(name, target if name.lower() == b"host" else value) for name, value in tunnel.headers]

    def close(self) -> None:
        self._client.close()


def _refusal(body: bytes, status: int, address: str) -> NoContact:
    """Return the error that explains an unsuccessful answer to the site's operator."""
    with suppress(ValueError):
        refused: Refused = from_json(Refused, body)
        if refused.why == "clock":
            ahead = time.time() - refused.time
            return NoContact(
                f"This machine's clock is {abs(ahead) / 60:.0f} minutes {'ahead of' if ahead > 0 else 'behind'} the "
                f"coordinator's, and may differ by {protocol.CLOCK_SECONDS // 60}. Set whichever is wrong.",
                refused.why,
            )
        if refused.why in _REFUSALS:
            return NoContact(_REFUSALS[refused.why], refused.why)
    if status >= 500:
        return NoContact(f"The coordinator at {address} has failed (status {status}). Tell it: its output says why.")
    return NoContact(
        f"The coordinator at {address} does not understand this site (status {status}). Install the same release of "
        f"dsml-flower at both; this is {protocol.release()}."
    )


def _certificate_error_behind(error: BaseException) -> ssl.SSLCertVerificationError | None:
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    return cause


def _why_unreachable(error: httpx.HTTPError, address: str) -> str:
    """Explain a call that got no answer, and say what to check."""
    cause = _certificate_error_behind(error)
    if cause is not None and cause.verify_code in (_NOT_YET_VALID, _HAS_EXPIRED):
        return (
            f"By this machine's clock ({time.strftime('%Y-%m-%d %H:%M')}), the coordinator's certificate "
            f"{'has expired' if cause.verify_code == _HAS_EXPIRED else 'is not valid yet'}. If the clock is right, the "
            "coordinator must run: dsml-flower consortium renew DIR"
        )
    if cause is not None:
        return (
            f"The certificate at {address} is not this consortium's, so nothing was sent. Either another service has "
            "that address, or a proxy opens TLS and must exempt it."
        )
    if isinstance(error, httpx.ProxyError):
        return f"The proxy in HTTPS_PROXY refuses to connect to {address}: {printable(str(error))[:200]}."
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        return (
            f"Cannot reach the coordinator at {address}: {printable(str(error))[:200] or 'no answer'}. It may not be "
            "serving, or a firewall may block that port. If this network needs a proxy, check HTTPS_PROXY."
        )
    return f"The connection to the coordinator at {address} broke off."
