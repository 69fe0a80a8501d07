"""The four routes that sites call, and the requests that wait for them.

A request stays until it is answered. So a site that was killed, or whose upload broke off, just gets it again.

The *hub* relays between the studies, which post requests, and the sites, which *pull* each and *push* their reply.
A *presence* is what a site says of itself every few seconds: its tables, its limits and its decisions.
The *register* is the coordinator's folder. A site's *outbox* in it holds proposals that outlast their study's process.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

from starlette.requests import ClientDisconnect, Request

from dsml_flower.engines.consortium import protocol
from dsml_flower.engines.consortium.open_requests import OpenRequests
from dsml_flower.engines.consortium.protocol import (
    JOIN,
    MESSAGE,
    PRESENCE,
    PULL,
    Joining,
    News,
    Presence,
    Refusal,
    Refused,
)
from dsml_flower.engines.consortium.register import Register, unusable_folder
from dsml_flower.engines.consortium.streaming import BrokenOff, Exchange
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import cause_in_words
from dsml_flower.support.log import log
from dsml_flower.support.serialisation.json import from_json, to_json
from dsml_flower.support.text import quoted

MAX_DELIVERIES = 5
MAX_FAILED_JOINS = 10  # from one address, in a minute
_REMINDER_SECONDS = 600  # between two lines about a folder that cannot be used
# The HTTP status of each refusal. Any other has 403.
_STATUS: dict[Refusal, int] = {
    "size": 413,
    "attempts": 429,
    "clock": 401,
    "malformed": 400,
    "unasked": 409,
    "twice": 409,
    "folder": 503,
}


class Progress(NamedTuple):
    """How many bytes have moved of a message that takes a while."""

    part: Literal["request", "reply"]
    done: int
    size: int


class _Answer(NamedTuple):
    body: bytes = b""
    status: int = 200
    headers: dict[str, str] = {}  # noqa: RUF012


@dataclass
class Waiting:
    """A study's request, kept until its site answers it."""

    run: int
    body: bytes
    answer: Callable[[bytes | str], None]  # with the reply, or with why there will be none
    tell_progress: Callable[[Progress], None]
    deliveries: int = 0


class _Refuse(Exception):
    """Ends a call with a refusal, which the site puts into words."""

    def __init__(self, why: Refusal) -> None:
        super().__init__(why)
        self.why = why


class Hub:
    """The ASGI app that the sites call. All of it runs in one event loop, so it needs no locks."""

    def __init__(self, register: Register) -> None:
        self.register = register
        self.release = protocol.release()
        self.waiting: dict[str, dict[str, Waiting]] = defaultdict(dict)  # by site and id
        self.running: set[int] = set()
        self.callers: dict[Any, str] = {}  # the site of each connection that has shown a signature
        self.hang_up: dict[Any, Callable[[], None]] = {}  # for each connection
        self.transferring: set[Any] = set()  # the connections on which a large message is moving
        self._wake: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._failed_joins: Counter[str] = Counter()  # by address, in the current minute
        self._minute = 0
        self._complained_at = -float("inf")

    def post(self, site: str, id: str, request: Waiting) -> None:
        """Queue a request for a site, and wake the site's held call."""
        self.running.add(request.run)
        self.waiting[site][id] = request
        self._wake[site].set()

    def withdraw(self, run: int) -> None:
        """Drop the requests of a run that has ended."""
        self.running.discard(run)
        for requests in self.waiting.values():
            for id, request in list(requests.items()):
                if request.run == run:
                    del requests[id]

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        exchange = Exchange(scope, receive, send)
        client = exchange.request.client
        with suppress(ClientDisconnect, asyncio.CancelledError):  # the second when the server stops
            try:
                await exchange.answer(*await self._answer_or_refuse(exchange))
            except BrokenOff:
                if client in self.hang_up:
                    self.hang_up[client]()
                while (await receive())["type"] != "http.disconnect":  # or uvicorn logs an unfinished answer
                    pass
            finally:
                self.transferring.discard(client)

    async def _answer_or_refuse(self, exchange: Exchange) -> _Answer:
        try:
            return await self._respond(exchange)
        except _Refuse as refusal:
            why: Refusal = refusal.why
        except (OSError, InputError) as error:
            why = "folder"
            if time.monotonic() - self._complained_at > _REMINDER_SECONDS:
                self._complained_at = time.monotonic()
                log.error("%s", unusable_folder(cause_in_words(error)))
        body = to_json(Refused, Refused(why, time.time())).encode()
        return _Answer(body, _STATUS.get(why, 403), {"connection": "close"})  # its body may be unread

    async def _respond(self, exchange: Exchange) -> _Answer:
        """Check a call and pass it to its route. Nothing large is read before the caller is known, and was asked."""
        request = exchange.request
        route = request.scope["raw_path"].decode("latin-1")
        headers = dict(request.headers)
        if request.method != "POST" or route not in protocol.MAX_BYTES or request.scope["query_string"]:
            raise _Refuse("route")
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > protocol.MAX_BYTES[route]:
            raise _Refuse("size")
        site = unquote(headers.get(protocol.SITE, ""))
        if route == JOIN:
            return await self._join(site, request, headers)
        member = self.register.member(site)
        _authenticate(member.signing_key if member else None, route, headers)
        self.callers[request.client] = site
        if route == PRESENCE:
            return self._presence(site, _parsed(Presence, await request.body()))
        if route == PULL:
            return await self._pull(site, exchange, lambda: self.register.member(site) == member)
        return await self._push(site, headers[MESSAGE], exchange)

    def _presence(self, site: str, presence: Presence) -> _Answer:
        """Record what a site says of itself, and answer with the runs and withdrawals that it must know of."""
        self.register.hear(site, presence)
        news = News(
            release=self.release,
            running=tuple(self.running),
            withdrawn=tuple(self.register.withdrawn()),
            withdrawn_requests=tuple(filter(OpenRequests(self.register).is_withdrawn, presence.live_requests())),
        )
        return _Answer(to_json(News, news).encode())

    async def _join(self, site: str, request: Request, headers: dict[str, str]) -> _Answer:
        """Admit an invited site. An address that fails too often is refused for the rest of the minute."""
        address = request.client.host if request.client else ""
        minute = int(time.monotonic() // 60)
        if minute != self._minute:
            self._failed_joins = Counter()
            self._minute = minute
        if self._failed_joins[address] >= MAX_FAILED_JOINS:
            raise _Refuse("attempts")
        try:
            joining = _parsed(Joining, await request.body())
            _authenticate(joining.signing_key, JOIN, headers)
            earlier = self.register.member(site)
            refusal = self.register.admit(site, joining)
            if refusal:
                raise _Refuse(refusal)
        except _Refuse:
            self._failed_joins[address] += 1
            raise
        member = self.register.member(site)
        if member and member != earlier:
            log.info("Site %s joined, with the fingerprint %s", quoted(site), member.fingerprint)
        return _Answer()

    async def _pull(self, site: str, exchange: Exchange, is_member: Callable[[], bool]) -> _Answer:
        """Hold the call open until there is a request for the site. A site's newer call ends its older one."""
        self._wake[site].set()  # The older call wakes, and finds below that its event has been replaced.
        wake = asyncio.Event()
        self._wake[site] = wake
        if not (self.waiting[site] or self._outbox_ids(site)):
            with suppress(TimeoutError):
                await asyncio.wait_for(wake.wait(), protocol.PULL_SECONDS)
        if not is_member() or await exchange.request.is_disconnected():
            return _Answer(status=204)
        if self._wake[site] is not wake:
            raise _Refuse("twice")
        return self._next_request(site, exchange)

    def _next_request(self, site: str, exchange: Exchange) -> _Answer:
        """Answer with the oldest request of a running study, or else with a proposal from the site's outbox."""
        for id, request in list(self.waiting[site].items()):
            request.deliveries += 1
            if request.deliveries <= MAX_DELIVERIES:
                exchange.on_progress = partial(self._note_progress, exchange, site, id, "request")
                return _Answer(request.body, headers={MESSAGE: id})
            del self.waiting[site][id]
            request.answer(
                f"it took the request {MAX_DELIVERIES} times and never answered. It may be running out of memory, or "
                "its uploads may be breaking off. See its log."
            )
        for id in self._outbox_ids(site):
            with suppress(FileNotFoundError):  # It was withdrawn just now.
                return _Answer((self.register.outbox(site) / id).read_bytes(), headers={MESSAGE: id})
        return _Answer(status=204)

    async def _push(self, site: str, id: str, exchange: Exchange) -> _Answer:
        """Take a site's reply to the request `id`, and hand it to the study that waits for it, if any."""
        in_outbox = id in self._outbox_ids(site)
        if not (in_outbox or id in self.waiting[site]):
            raise _Refuse("unasked")
        if not in_outbox:
            exchange.on_progress = partial(self._note_progress, exchange, site, id, "reply")
        body = await exchange.read()
        if in_outbox:
            (self.register.outbox(site) / id).unlink(missing_ok=True)
        request = self.waiting[site].pop(id, None)
        if request is not None:
            request.answer(body)
        return _Answer()

    def _note_progress(
        self, exchange: Exchange, site: str, id: str, part: Literal["request", "reply"], done: int, size: int
    ) -> None:
        if id not in self.waiting[site] or exchange.request.client not in self.hang_up:
            raise BrokenOff  # Its study has ended, or its site has hung up.
        self.transferring.add(exchange.request.client)
        self.register.hear_again(site)
        self.waiting[site][id].tell_progress(Progress(part, done, size))

    def _outbox_ids(self, site: str) -> list[str]:
        return [path.name for path in self.register.outbox(site).glob("[0-9a-f]*")]


def _authenticate(key: str | None, route: str, headers: dict[str, str]) -> None:
    """Refuse a call that `key` did not sign, or that was signed too far from the present."""
    if key is None or not protocol.is_signed(key, route, headers):
        raise _Refuse("key")
    signed_at = headers[protocol.TIME]
    if not signed_at.isdecimal() or abs(float(signed_at) - time.time()) > protocol.CLOCK_SECONDS:
        raise _Refuse("clock")


def _parsed(kind: type, body: bytes) -> Any:
    try:
        return from_json(kind, body)
    except ValueError:
        raise _Refuse("malformed") from None
