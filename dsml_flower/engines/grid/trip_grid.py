"""The parts of a Flower `Grid` that follow from `send_and_receive`."""

import secrets
from collections.abc import Iterable
from typing import Any

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from dsml_flower.engines.grid.internals import empty_run, set_message_id

IDLE = "dsml_idle"  # the action of an empty query; any answer, even an error, shows that the site is not at work


class TripGrid(Grid):
    """A Grid whose subclass supplies `get_node_ids` and `send_and_receive`. Pushing messages makes the whole trip."""

    def __init__(self) -> None:
        self._run = empty_run(secrets.randbits(63))
        self._replies: dict[str, Message] = {}

    def set_run(self, run: Any) -> None:
        self._run = empty_run(run) if isinstance(run, int) else run

    @property
    def run(self) -> Any:
        return self._run

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        messages = list(messages)
        self._replies |= {reply.metadata.reply_to_message_id: reply for reply in self.send_and_receive(messages)}
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(key) for key in message_ids if key in self._replies]


def with_ids(messages: Iterable[Message]) -> list[Message]:
    """Give each message a new random ID, in place, and return them."""
    messages = list(messages)
    for message in messages:
        set_message_id(message, secrets.token_hex(16))
    return messages


def repeated(message: Message, content: RecordDict | None = None) -> Message:
    """Return the same request, or one with other content, to be sent under a new ID."""
    metadata = message.metadata
    if content is None:
        content = message.content
    return Message(content, metadata.dst_node_id, metadata.message_type, ttl=metadata.ttl, group_id=metadata.group_id)


def answered(message: Message, reply: Message) -> Message:
    """Return the reply to a repeat of `message`, as a reply to `message` itself."""
    if reply.has_error():
        return Message(reply.error, reply_to=message)
    return Message(reply.content, reply_to=message)
