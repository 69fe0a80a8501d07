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


class Parcel(NamedTuple):
    site: str
    id: str  # of the request, in its reply too
    body: bytes


Carrier = Callable[[list[Parcel], float | None], Mapping[str, bytes | str]]  # by id: the reply, or why there is none


class RelayGrid(TripGrid):
    """Use it inside `task_identity()`. A site's name is the one that the carrier knows it by."""

    def __init__(self, names: Iterable[str], run: int, carry: Carrier) -> None:
        super().__init__()
        self.names, self._carry = dict(enumerate(names, 2)), carry  # 1 is the server
        self.set_run(run)
        self.last_errors: set[int] = set()  # their codes, in the last trip that had any

    def get_node_ids(self) -> list[int]:
        return list(self.names)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        sent = [(one, _parcel(one, self.names[one.metadata.dst_node_id], self.run.run_id)) for one in messages]
        back = self._carry([parcel for _, parcel in sent], timeout)
        replies = [
            Message(opened(parcel.site, back[parcel.id]), reply_to=one) for one, parcel in sent if parcel.id in back
        ]
        self.last_errors = {reply.error.code for reply in replies if reply.has_error()} or self.last_errors
        return replies


def parcel_of(content: wire.Content, message_type: str, site: str, run: int) -> Parcel:
    return _parcel(Message(content, 2, message_type), site, run)


def _parcel(message: Message, site: str, run: int) -> Parcel:
    set_message_id(message, id := secrets.token_hex(16))
    return Parcel(site, id, message_to_bytes(message, run))


def opened(site: str, reply: bytes | str) -> wire.Outgoing:
    """Only the content is taken. Whose reply it is, and to what, is known from how it came."""
    if isinstance(reply, str):
        return wire.encode_error(wire.ErrorCode.FAILED, site, reply)
    try:
        message = message_from_bytes(reply)
        if (told := name_in(message)) not in (None, site):
            raise ValueError(f"it answered as {quoted(told or '')}, which is not the name that it joined under")
        if not (message.has_error() or message.has_content()):
            raise ValueError("it is empty")
    except ValueError as error:
        return wire.encode_error(wire.ErrorCode.FAILED, site, unusable(error))
    return message.error if message.has_error() else message.content


def reply_to(request: bytes, answer: Callable[[wire.Content, str, int], wire.Outgoing]) -> bytes:
    """At a site. `answer` gets the content, the action and the run, and nothing else of the message is looked at."""
    message = message_from_bytes(request)
    content, about = message.content if message.has_content() else RecordDict(), message.metadata
    return message_to_bytes(Message(answer(content, about.message_type, about.run_id), reply_to=message), about.run_id)
