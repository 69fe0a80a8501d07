"""The four routes that sites call, and the requests that wait for them.

A request stays until it is answered. So a site that was killed, or whose upload broke off, just gets it again.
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

MOST_DELIVERIES = 5
MOST_FAILED_JOINS = 10  # from one address, in a minute
_REMINDER_SECONDS = 600  # between two lines about a folder that cannot be used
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
    """Of a message that takes a while, in bytes."""

    part: Literal["request", "reply"]
    done: int
    size: int


class _Answer(NamedTuple):
    body: bytes = b""
    status: int = 200
    headers: dict[str, str] = {}  # noqa: RUF012


@dataclass
class Waiting:
    run: int
    body: bytes
    answer: Callable[[bytes | str], None]  # with the reply, or with why there will be none
    tell_progress: Callable[[Progress], None]
    deliveries: int = 0


class _Refuse(Exception):
    pass


class Hub:
    """An ASGI app. All of it runs in one event loop."""

    def __init__(self, register: Register) -> None:
        self.register, self.release = register, protocol.release()
        self.waiting: dict[str, dict[str, Waiting]] = defaultdict(dict)  # by site and id
        self.running: set[int] = set()
        self.callers: dict[Any, str] = {}  # the site of each connection that has shown a signature
        self.hang_up: dict[Any, Callable[[], None]] = {}  # for each connection
        self.transferring: set[Any] = set()  # the connections on which a large message is moving
        self._wake: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._failed_joins, self._minute = Counter[str](), 0
        self._complained_at = -float("inf")

    def post(self, site: str, id: str, request: Waiting) -> None:
        self.running.add(request.run)
        self.waiting[site][id] = request
        self._wake[site].set()

    def withdraw(self, run: int) -> None:
        self.running.discard(run)
        for requests in self.waiting.values():
            for id in [id for id, one in requests.items() if one.run == run]:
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
            why: Refusal = refusal.args[0]
        except (OSError, InputError) as error:
            why = "folder"
            if time.monotonic() - self._complained_at > _REMINDER_SECONDS:
                self._complained_at = time.monotonic()
                log.error("%s", unusable_folder(cause_in_words(error)))
        told = to_json(Refused, Refused(why, time.time())).encode()
        return _Answer(told, _STATUS.get(why, 403), {"connection": "close"})  # its body may be unread

    async def _respond(self, exchange: Exchange) -> _Answer:
        """Nothing large is read before the caller is known, and was asked for it."""
        request = exchange.request
        route, headers = request.scope["raw_path"].decode("latin-1"), dict(request.headers)
        if request.method != "POST" or route not in protocol.MOST_BYTES or request.scope["query_string"]:
            raise _Refuse("route")
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > protocol.MOST_BYTES[route]:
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
        self.register.hear(site, presence)
        news = News(
            release=self.release,
            running=tuple(self.running),
            withdrawn=tuple(self.register.withdrawn()),
            withdrawn_requests=tuple(filter(OpenRequests(self.register).is_withdrawn, presence.live_requests())),
        )
        return _Answer(to_json(News, news).encode())

    async def _join(self, site: str, request: Request, headers: dict[str, str]) -> _Answer:
        address = request.client.host if request.client else ""
        if (minute := int(time.monotonic() // 60)) != self._minute:
            self._failed_joins, self._minute = Counter(), minute
        if self._failed_joins[address] >= MOST_FAILED_JOINS:
            raise _Refuse("attempts")
        try:
            joining = _parsed(Joining, await request.body())
            _authenticate(joining.signing_key, JOIN, headers)
            earlier = self.register.member(site)
            if refusal := self.register.admit(site, joining):
                raise _Refuse(refusal)
        except _Refuse:
            self._failed_joins[address] += 1
            raise
        if (member := self.register.member(site)) and member != earlier:
            log.info("Site %s joined, with the fingerprint %s", quoted(site), member.fingerprint)
        return _Answer()

    async def _pull(self, site: str, exchange: Exchange, is_member: Callable[[], bool]) -> _Answer:
        """The call is held open until there is a request. A site's newer call ends its older one."""
        self._wake[site].set()
        self._wake[site] = wake = asyncio.Event()
        if not (self.waiting[site] or self._left_for(site)):
            with suppress(TimeoutError):
                await asyncio.wait_for(wake.wait(), protocol.PULL_SECONDS)
        if not is_member() or await exchange.request.is_disconnected():
            return _Answer(status=204)
        if self._wake[site] is not wake:
            raise _Refuse("twice")
        for id, one in list(self.waiting[site].items()):
            one.deliveries += 1
            if one.deliveries <= MOST_DELIVERIES:
                exchange.on_progress = partial(self._note_progress, exchange, site, id, "request")
                return _Answer(one.body, headers={MESSAGE: id})
            self.waiting[site].pop(id).answer(
                f"it took the request {MOST_DELIVERIES} times and never answered. It may be running out of memory, or "
                "its uploads may be breaking off. See its log."
            )
        for id in self._left_for(site):
            with suppress(FileNotFoundError):  # It was withdrawn just now.
                return _Answer((self.register.outbox(site) / id).read_bytes(), headers={MESSAGE: id})
        return _Answer(status=204)

    async def _push(self, site: str, id: str, exchange: Exchange) -> _Answer:
        left = id in self._left_for(site)
        if not (left or id in self.waiting[site]):
            raise _Refuse("unasked")
        if not left:
            exchange.on_progress = partial(self._note_progress, exchange, site, id, "reply")
        body = await exchange.read()
        if left:
            (self.register.outbox(site) / id).unlink(missing_ok=True)
        if one := self.waiting[site].pop(id, None):
            one.answer(body)
        return _Answer()

    def _note_progress(
        self, exchange: Exchange, site: str, id: str, part: Literal["request", "reply"], done: int, size: int
    ) -> None:
        if id not in self.waiting[site] or exchange.request.client not in self.hang_up:
            raise BrokenOff  # Its study has ended, or its site has hung up.
        self.transferring.add(exchange.request.client)
        self.register.hear_again(site)
        self.waiting[site][id].tell_progress(Progress(part, done, size))

    def _left_for(self, site: str) -> list[str]:
        return [path.name for path in self.register.outbox(site).glob("[0-9a-f]*")]


def _authenticate(key: str | None, route: str, headers: dict[str, str]) -> None:
    if key is None or not protocol.is_signed(key, route, headers):
        raise _Refuse("key")
    if not (told := headers[protocol.TIME]).isdecimal() or abs(float(told) - time.time()) > protocol.CLOCK_SECONDS:
        raise _Refuse("clock")


def _parsed(kind: type, body: bytes) -> Any:
    try:
        return from_json(kind, body)
    except ValueError:
        raise _Refuse("malformed") from None
