"""Flower's messages as bytes, and a Grid over anything that can carry bytes to a site and back."""

import secrets
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from flwr.app import Message, RecordDict

from dsml_flower.engines.grid.first_trip import name_in
from dsml_flower.engines.grid.internals import message_from_bytes, message_to_bytes, set_message_id
from dsml_flower.engines.grid.trip_grid import TripGrid
from dsml_flower.protocol import wire
from dsml_flower.protocol.roster import unusable
from dsml_flower.support.text import quoted

_FIRST_NODE = 2  # Node 1 is the server.


class Parcel(NamedTuple):
    """A request as bytes, addressed to a site."""

    site: str
    id: str  # of the request, in its reply too
    body: bytes


Carrier = Callable[[list[Parcel], float | None], Mapping[str, bytes | str]]  # by id: the reply, or why there is none


class RelayGrid(TripGrid):
    """A Grid over a carrier, for use inside `task_identity()`. Sites have the names that the carrier knows them by."""

    def __init__(self, names: Iterable[str], run: int, carry: Carrier) -> None:
        super().__init__()
        self.names = dict(enumerate(names, _FIRST_NODE))
        self._carry = carry
        self.set_run(run)
        self.last_errors: set[int] = set()  # The error codes of the latest trip that had any.

    def get_node_ids(self) -> list[int]:
        return list(self.names)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        """Make one trip. A site that the carrier says nothing of has no reply in the list."""
        messages = list(messages)
        parcels = self.parcels_of(messages)
        return self.replies_to(messages, parcels, self._carry(parcels, timeout))

    def parcels_of(self, messages: list[Message]) -> list[Parcel]:
        return [_parcel(message, self.names[message.metadata.dst_node_id], self.run.run_id) for message in messages]

    def replies_to(
        self, messages: list[Message], parcels: list[Parcel], outcomes: Mapping[str, bytes | str]
    ) -> list[Message]:
        """Return the replies, given what a carrier made of the messages' parcels."""
        replies = []
        for message, parcel in zip(messages, parcels, strict=True):
            if parcel.id in outcomes:
                replies.append(Message(opened(parcel.site, outcomes[parcel.id]), reply_to=message))
        error_codes = {reply.error.code for reply in replies if reply.has_error()}
        if error_codes:
            self.last_errors = error_codes
        return replies


def parcel_of(content: wire.Content, message_type: str, site: str, run: int) -> Parcel:
    return _parcel(Message(content, _FIRST_NODE, message_type), site, run)


def _parcel(message: Message, site: str, run: int) -> Parcel:
    id = secrets.token_hex(16)
    set_message_id(message, id)
    return Parcel(site, id, message_to_bytes(message, run))


def opened(site: str, reply: bytes | str) -> wire.Outgoing:
    """Return the content or the error in a site's reply. Text in place of a reply is why there is none.

    Nothing else is taken from it. Whose reply it is, and to what, is known from how it came.
    """
    if isinstance(reply, str):
        return wire.encode_error(wire.ErrorCode.FAILED, site, reply)
    try:
        message = message_from_bytes(reply)
        claimed_name = name_in(message)
        if claimed_name is not None and claimed_name != site:
            raise ValueError(f"it answered as {quoted(claimed_name)}, which is not the name that it joined under")
        if not (message.has_error() or message.has_content()):
            raise ValueError("it is empty")
    except ValueError as error:
        return wire.encode_error(wire.ErrorCode.FAILED, site, unusable(error))
    return message.error if message.has_error() else message.content


def reply_to(request: bytes, answer: Callable[[wire.Content, str, int], wire.Outgoing]) -> bytes:
    """Return a site's encoded reply. `answer` gets the content, the action and the run, and nothing else is read."""
    message = message_from_bytes(request)
    content = message.content if message.has_content() else RecordDict()
    run = message.metadata.run_id
    outgoing = answer(content, message.metadata.message_type, run)
    return message_to_bytes(Message(outgoing, reply_to=message), run)
