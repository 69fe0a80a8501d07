"""Finding Flower's `LocalDpMod` on a stock client's `train` handler, where no reply shows it."""

from collections.abc import Iterable
from typing import Any

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from dsml_flower.engines.grid.internals import LOCAL_DP_REFUSAL, Failure
from dsml_flower.engines.grid.nodes import pair_up, registered_nodes
from dsml_flower.engines.grid.trip_grid import TripGrid, answered, repeated
from dsml_flower.support.errors import InputError

_COPY = "arrays-again"
REFUSAL = (
    "DSVM cannot run with LocalDpMod, on one handler or on the whole app. The sites' exact scores choose its model, "
    "and the mod's noise does not cover them, so that model would not be private. Use OneShotSGD, or remove the mod."
)


class NoiseRefusingGrid(TripGrid):
    """Sends the first `train` with its arrays under a second name too, which costs no traffic.

    The mod turns such a message down, under its own name and before any training. A handler reads "arrays" as ever.
    """

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self._grid = grid
        self._checked = False

    def get_node_ids(self) -> Iterable[int]:
        return self._grid.get_node_ids()

    def get_nodes(self) -> Iterable[Any]:
        return registered_nodes(self._grid)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        """Make one trip. On the first `train`, raise if any site has the mod."""
        messages = list(messages)
        if self._checked or not messages or messages[0].metadata.message_type != "train":
            return list(self._grid.send_and_receive(messages, timeout=timeout))
        self._checked = True
        sent = [_with_second_record(message) for message in messages]
        replies = []
        to_send_unchanged = []
        for message, reply in zip(messages, pair_up(sent, self._trip(sent, timeout)), strict=True):
            if reply is None:
                continue
            if reply.has_content():
                reply.content.pop(_COPY, None)  # a handler may answer with the content that it was sent
            elif LOCAL_DP_REFUSAL in (reply.error.reason or ""):
                raise InputError(REFUSAL)
            elif reply.error.code not in (Failure.NOT_DELIVERED, Failure.REPLY_LOST, Failure.OFFLINE, Failure.DIED):
                to_send_unchanged.append(message)  # another mod, or the handler itself, may insist on one record too
                continue
            replies.append(answered(message, reply))
        return replies + self._trip(to_send_unchanged, timeout)

    def _trip(self, messages: list[Message], timeout: float | None) -> list[Message]:
        return list(self._grid.send_and_receive(messages, timeout=timeout)) if messages else []


def _with_second_record(message: Message) -> Message:
    return repeated(message, RecordDict({**message.content, _COPY: message.content["arrays"]}))
