"""A `train` trip under Flower's SecAgg+, which speaks only the legacy records and only plain `train`.

The server's half is a Grid that turns one trip into the workflow's four. The sites' half is in clients/masking.py.
"""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from dsml_flower.errors import RunError
from dsml_flower.plain import from_json, to_json
from dsml_flower.protocol import internals, wire
from dsml_flower.protocol.grid import TripGrid
from dsml_flower.protocol.roster import pair_up

RECORD = "dsml-masking"
Layout = list[tuple[str, list[int], str]]  # each array's name, shape and type


def layout_record(arrays: dict[str, np.ndarray]) -> ConfigRecord:
    layout = [(name, list(array.shape), array.dtype.str) for name, array in arrays.items()]
    return ConfigRecord({"layout": to_json(Layout, layout)})


class MaskedGrid(TripGrid):
    """Every site's reply to `train` holds the average of all. Other messages pass as they are."""

    def __init__(self, grid: Grid, workflow: Any, weighted: bool) -> None:
        super().__init__()
        self._grid, self._workflow, self._weighted = grid, workflow, weighted
        self.extra_trips = 0

    def get_node_ids(self) -> Iterable[int]:
        return self._grid.get_node_ids()

    def get_nodes(self) -> Iterable[Any]:
        return getattr(self._grid, "get_nodes", list)()

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        messages = list(messages)
        if not messages or not messages[0].metadata.message_type.startswith("train"):
            return list(self._grid.send_and_receive(messages, timeout=timeout))
        if len(messages) < 3:
            raise RunError("SecAgg+ needs three sites or more: with two, each could work out the other's model.")
        stages = _Stages(self._grid, messages, self._weighted, timeout)
        internals.run_secagg(self._workflow, stages, stages)
        self.extra_trips += 3
        return stages.replies()


class _Stages:
    """Stands for both the Grid and the legacy strategy of Flower's workflow."""

    def __init__(self, grid: Grid, messages: list[Message], weighted: bool, timeout: float | None) -> None:
        self._grid, self._weighted, self._timeout = grid, weighted, timeout
        self._asked = {message.metadata.dst_node_id: message for message in messages}
        self._answered: dict[int, RecordDict] = {}
        self._failed: dict[int, Any] = {}  # an Error, or None for silence
        self._average: list[np.ndarray] | None = None

    def configure_fit(self, *_: Any) -> list[tuple[Any, Any]]:
        from flwr.common import FitIns, Parameters

        return [(SimpleNamespace(node_id=node), FitIns(Parameters([], ""), {})) for node in self._asked]

    def aggregate_fit(self, _: int, results: list[tuple[Any, Any]], failures: Any) -> tuple[None, dict[str, Any]]:
        from flwr.common import parameters_to_ndarrays

        self._average = parameters_to_ndarrays(results[0][1].parameters)
        return None, {}

    def send_and_receive(self, messages: list[Message], *, timeout: float | None = None) -> list[Message]:
        sent = [self._dressed(message) for message in messages]
        replies = pair_up(sent, self._grid.send_and_receive(sent, timeout=timeout or self._timeout))
        usable = []
        for message, reply in zip(sent, replies, strict=True):
            node = message.metadata.dst_node_id
            if reply is None or reply.has_error():
                self._failed[node] = reply and reply.error
            elif internals.SECAGG_RECORD not in reply.content:
                self._fail(node, "it does not mask its replies. Add dsml_flower.clients.secure_average_mod to it.")
            elif RECORD in reply.content and not self._fits(reply.content):
                self._fail(node, "its arrays differ in name or shape from the others', so they cannot be averaged.")
            else:
                usable.append(reply)
                if RECORD in reply.content:
                    self._answered[node] = reply.content
        return usable

    def _dressed(self, message: Message) -> Message:
        """The stage's own record, under the original type; in the stage that trains, with the original content."""
        asked = self._asked[message.metadata.dst_node_id]
        content = RecordDict(dict(asked.content) if message.content.array_records else {})
        content[internals.SECAGG_RECORD] = message.content[internals.SECAGG_RECORD]
        content[RECORD] = ConfigRecord({"weighted": self._weighted})
        about = asked.metadata
        return Message(content, about.dst_node_id, about.message_type, group_id=about.group_id)

    def _fits(self, content: RecordDict) -> bool:
        return all(other[RECORD]["layout"] == content[RECORD]["layout"] for other in self._answered.values())

    def _fail(self, node: int, cause: str) -> None:
        self._failed[node] = wire.encode_error(wire.Trouble.FAILED, "", cause)

    def replies(self) -> list[Message]:
        errors = [Message(error, reply_to=self._asked[node]) for node, error in self._failed.items() if error]
        if self._average is None:
            halted = wire.encode_error(wire.Trouble.FAILED, "", "too few other sites remained to unmask the average.")
            return errors + [Message(halted, reply_to=self._asked[n]) for n in self._asked if n not in self._failed]
        return errors + [
            Message(self._with_average(content, self._average), reply_to=self._asked[node])
            for node, content in self._answered.items()
            if node not in self._failed
        ]

    def _with_average(self, content: RecordDict, average: list[np.ndarray]) -> RecordDict:
        layout: Layout = from_json(Layout, str(content.config_records[RECORD]["layout"]))
        arrays = {
            name: (values if np.dtype(dtype).kind == "f" else np.rint(values)).astype(dtype).reshape(shape)
            for (name, shape, dtype), values in zip(layout, average, strict=True)
        }
        ours = (RECORD, internals.SECAGG_RECORD)
        rest = {key: record for key, record in content.items() if key not in ours and not key.startswith("fitres.")}
        return RecordDict({**rest, "arrays": wire.to_record(arrays)})
