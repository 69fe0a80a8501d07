"""Asking a deployed site again when Flower has lost its reply."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from typing import Any

from flwr.app import Error, Message, RecordDict
from flwr.serverapp import Grid

from dsml_flower.engines.grid.internals import Failure, pull_interval, upload_stalled
from dsml_flower.engines.grid.trip_grid import IDLE, TripGrid, answered, repeated
from dsml_flower.support.log import log
from dsml_flower.support.text import quoted

_MOST_ASKS = 3


@dataclass
class _Pending:
    """One request, from its first sending to its outcome. Times are those of `time.monotonic`."""

    message: Message
    outcome: Message | None = None  # the reply, or else the latest failure
    asks: int = 0
    asked: str = ""  # the id that a reply will name; empty while the site is offline
    until: float = inf
    nudge: str = ""  # the id of the latest empty message
    nudge_at: float = inf

    @property
    def node(self) -> int:
        return self.message.metadata.dst_node_id


class PatientGrid(TripGrid):
    """Repeats a request whose reply will never come. Sites keep no state between trips, so the answer is the same.

    Flower fails a message as soon as its node signs off, even for a restart; the site has `wait` seconds to return.
    A SuperNode that meets a TLS error drops its reply, stays online and tells nobody. So a site that is silent for
    `quiet` seconds gets an empty message. It takes one message at a time: a slow site answers the request first, and
    is never asked twice, while an answer to the empty one alone shows that the reply is lost.
    """

    def __init__(self, grid: Grid, wait: float, quiet: float = 60) -> None:
        super().__init__()
        self.grid, self.wait, self.quiet, self.names = grid, wait, quiet, dict[int, str]()
        self.set_run(grid.run)

    def get_node_ids(self) -> list[int]:
        return list(self.grid.get_node_ids())

    def get_nodes(self) -> list[Any]:
        nodes = list(getattr(self.grid, "get_nodes", list)())
        self.names |= {node.node_id: node.name for node in nodes}
        return nodes

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        requests = pending = [_Pending(message) for message in messages]
        seconds = inf if timeout is None else timeout
        self._ask(requests, seconds)
        while pending:
            now = time.monotonic()  # before the pull, which one stalled upload holds up for minutes
            ids = [key for request in pending for key in (request.asked, request.nudge) if key]
            replies = {one.metadata.reply_to_message_id: one for one in (self.grid.pull_messages(ids) if ids else ())}
            if pending := [request for request in pending if self._pursue(request, replies, now, seconds)]:
                time.sleep(pull_interval(self.grid))
        return [request.outcome for request in requests if request.outcome is not None]

    def _pursue(self, request: _Pending, replies: dict[str, Message], now: float, seconds: float) -> bool:
        """Take the request's next step. False once it is over."""
        if not request.asked:
            if request.node in self.grid.get_node_ids():
                self._ask([request], seconds)
                return True
            return now < request.until
        reply = replies.get(request.asked)
        if (nudged := replies.get(request.nudge)) is not None:
            request.nudge = ""
            if reply is None and nudged.metadata.src_node_id == request.node:  # the SuperLink's errors prove nothing
                reply = Message(Error(Failure.REPLY_LOST, "dropped"), reply_to=request.message)
        if reply is None:
            if request.nudge_at <= now < request.until:
                self._nudge(request)
            return now < request.until
        request.outcome = answered(request.message, reply)
        if not reply.has_error() or request.asks == _MOST_ASKS:
            return False
        name, code = quoted(self.names.get(request.node) or f"node-{request.node}"), reply.error.code
        if code == Failure.OFFLINE:
            log.warning("Site %s went offline. Waiting up to %g s for it to come back.", name, self.wait)
            request.asked, request.nudge, request.until = "", "", time.monotonic() + self.wait
            return True
        # Past the timeout, these two codes only say that the request has expired.
        if upload_stalled(reply.error) or (code in (Failure.NOT_DELIVERED, Failure.REPLY_LOST) and now < request.until):
            log.warning("The reply of site %s was lost on its way. Asking again.", name)
            self._ask([request], seconds)
            return True
        return False

    def _ask(self, requests: list[_Pending], seconds: float) -> None:
        sent = [repeated(request.message) if request.asks else request.message for request in requests]
        ids, now = self._push(sent), time.monotonic()
        for request, key in zip(requests, ids, strict=True):
            request.asks += 1
            request.asked, request.until = key, now + seconds
            request.nudge, request.nudge_at = "", now + self.quiet

    def _nudge(self, request: _Pending) -> None:
        """Each expires as the next is sent, so a slow site finds only one waiting."""
        (request.nudge,) = self._push([Message(RecordDict(), request.node, f"query.{IDLE}", ttl=self.quiet)])
        request.nudge_at = time.monotonic() + self.quiet

    def _push(self, messages: list[Message]) -> list[str]:
        """Flower returns no id for a message that it turns down. Pulling that message's own id gives the error."""
        self.grid.push_messages(messages)
        return [message.metadata.message_id for message in messages]
