"""Asking a deployed site again when Flower has lost its reply."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from typing import Any

from flwr.app import Error, Message, RecordDict
from flwr.serverapp import Grid

from dsml_flower.engines.grid.internals import Failure, pull_interval, upload_stalled
from dsml_flower.engines.grid.nodes import registered_nodes
from dsml_flower.engines.grid.trip_grid import IDLE, TripGrid, answered, repeated
from dsml_flower.support.log import log
from dsml_flower.support.text import quoted

_MAX_ASKS = 3


@dataclass
class _Pending:
    """One request, from its first sending to its outcome. Times are those of `time.monotonic`."""

    message: Message
    outcome: Message | None = None  # the reply, or else the latest failure
    n_asks: int = 0
    asked_id: str = ""  # the ID that a reply will name; empty while the site is offline
    deadline: float = inf
    nudge_id: str = ""  # the ID of the latest empty message
    nudge_at: float = inf

    @property
    def node(self) -> int:
        return self.message.metadata.dst_node_id


class PatientGrid(TripGrid):
    """Repeats a request whose reply will never come. Sites keep no state between trips, so the answer is the same.

    Flower fails a message as soon as its node signs off, even for a restart; the site has `wait` seconds to return.
    A SuperNode that meets a TLS error drops its reply, stays online and tells nobody. So a site that is silent for
    `quiet` seconds gets a *nudge*, an empty message. It takes one message at a time: a slow site answers the request
    first, and is never asked twice, while an answer to the nudge alone shows that the reply is lost.
    """

    def __init__(self, grid: Grid, wait: float, quiet: float = 60) -> None:
        super().__init__()
        self.grid = grid
        self.wait = wait
        self.quiet = quiet
        self.names: dict[int, str] = {}
        self.set_run(grid.run)

    def get_node_ids(self) -> list[int]:
        return list(self.grid.get_node_ids())

    def get_nodes(self) -> list[Any]:
        nodes = list(registered_nodes(self.grid))
        self.names |= {node.node_id: node.name for node in nodes}
        return nodes

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        """Make one trip, and return each request's reply or latest failure. A silent site has neither."""
        requests = [_Pending(message) for message in messages]
        seconds = inf if timeout is None else timeout
        self._ask(requests, seconds)
        pending = requests
        while pending:
            now = time.monotonic()  # before the pull, which one stalled upload holds up for minutes
            replies = self._pull(pending)
            pending = [request for request in pending if self._pursue(request, replies, now, seconds)]
            if pending:
                time.sleep(pull_interval(self.grid))
        return [request.outcome for request in requests if request.outcome is not None]

    def _pull(self, requests: list[_Pending]) -> dict[str, Message]:
        """Return the replies that have come to these requests and their nudges, by the ID that each answers."""
        ids = []
        for request in requests:
            ids += [id for id in (request.asked_id, request.nudge_id) if id]
        if not ids:
            return {}
        return {reply.metadata.reply_to_message_id: reply for reply in self.grid.pull_messages(ids)}

    def _pursue(self, request: _Pending, replies: dict[str, Message], now: float, seconds: float) -> bool:
        """Take the request's next step, and return whether it is still pending."""
        if not request.asked_id:  # The site went offline.
            if request.node in self.grid.get_node_ids():
                self._ask([request], seconds)
                return True
            return now < request.deadline
        reply = replies.get(request.asked_id)
        nudge_reply = replies.get(request.nudge_id)
        if nudge_reply is not None:
            request.nudge_id = ""
            is_from_site = nudge_reply.metadata.src_node_id == request.node  # The SuperLink's errors prove nothing.
            if reply is None and is_from_site:
                reply = Message(Error(Failure.REPLY_LOST, "dropped"), reply_to=request.message)
        if reply is None:
            if request.nudge_at <= now < request.deadline:
                self._nudge(request)
            return now < request.deadline
        request.outcome = answered(request.message, reply)
        if not reply.has_error() or request.n_asks == _MAX_ASKS:
            return False
        return self._recover(request, reply.error, now, seconds)

    def _recover(self, request: _Pending, error: Error, now: float, seconds: float) -> bool:
        """Wait for the site or ask it again, if that can mend the error. Return whether it can."""
        name = quoted(self.names.get(request.node) or f"node-{request.node}")
        if error.code == Failure.OFFLINE:
            log.warning("Site %s went offline. Waiting up to %g s for it to come back.", name, self.wait)
            request.asked_id = ""
            request.nudge_id = ""
            request.deadline = time.monotonic() + self.wait
            return True
        # Past the timeout, these two codes only say that the request has expired.
        is_lost = error.code in (Failure.NOT_DELIVERED, Failure.REPLY_LOST) and now < request.deadline
        if upload_stalled(error) or is_lost:
            log.warning("The reply of site %s was lost on its way. Asking again.", name)
            self._ask([request], seconds)
            return True
        return False

    def _ask(self, requests: list[_Pending], seconds: float) -> None:
        """Send the requests, a repeat under a new ID, and give each `seconds` from now."""
        sent = [repeated(request.message) if request.n_asks else request.message for request in requests]
        ids = self._push(sent)
        now = time.monotonic()
        for request, id in zip(requests, ids, strict=True):
            request.n_asks += 1
            request.asked_id = id
            request.deadline = now + seconds
            request.nudge_id = ""
            request.nudge_at = now + self.quiet

    def _nudge(self, request: _Pending) -> None:
        """Send the site an empty message. Each expires as the next is sent, so a slow site finds only one waiting."""
        (request.nudge_id,) = self._push([Message(RecordDict(), request.node, f"query.{IDLE}", ttl=self.quiet)])
        request.nudge_at = time.monotonic() + self.quiet

    def _push(self, messages: list[Message]) -> list[str]:
        """Push the messages, and return their IDs.

        Flower returns no ID for a message that it turns down. Pulling that message's own ID gives the error.
        """
        self.grid.push_messages(messages)
        return [message.metadata.message_id for message in messages]
