"""A `train` trip under Flower's SecAgg+, which speaks only the legacy records and only plain `train`.

The server's half is a Grid that turns one trip into the workflow's four *stages*: setup, share_keys,
collect_masked_vectors (in which the sites train) and unmask. The sites' half is in secagg_site.py.
"""

import copy
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Error, Message, RecordDict
from flwr.serverapp import Grid

from dsml_flower.engines.grid import internals
from dsml_flower.engines.grid.nodes import pair_up, registered_nodes
from dsml_flower.engines.grid.trip_grid import TripGrid, repeated
from dsml_flower.protocol import wire
from dsml_flower.support.errors import RunError
from dsml_flower.support.log import log
from dsml_flower.support.serialisation.json import from_json, to_json

RECORD = "dsml-masking"
Layout = list[tuple[str, list[int], str]]  # each array's name, shape and type
_MIN_SITES = 3  # Of two sites, each could work out the other's model from the average.
# The mod answers the first stage itself, so a handler's error there shows that the mod is missing.
_HANDLER_ERRORS = (internals.Failure.RAISED, *wire.ErrorCode)
_NO_MOD = "it did not take up SecAgg+. Give its ClientApp the mod dsml_flower.clients.secure_average_mod."


def layout_record(arrays: dict[str, np.ndarray]) -> ConfigRecord:
    """Return the arrays' names, shapes and types, from which the server rebuilds the flat average."""
    layout = [(name, list(array.shape), array.dtype.str) for name, array in arrays.items()]
    return ConfigRecord({"layout": to_json(Layout, layout)})


def make_shares_odd(workflow: Any, sites: int) -> None:
    """Raise the workflow's `num_shares` to an odd number, if it is even and fewer than the sites.

    Flower means to do this itself, but only after it has told the sites the even number, on which they all crash.
    """
    shares = getattr(workflow, "num_shares", None)
    if isinstance(shares, int) and shares % 2 == 0 and shares < sites:
        log.warning("With %d sites SecAgg+ needs an odd num_shares, so it uses %d, not %d.", sites, shares + 1, shares)
        workflow.num_shares = shares + 1


class MaskedGrid(TripGrid):
    """A Grid on which every site's reply to `train` holds the average of all. Other messages pass as they are."""

    def __init__(self, grid: Grid, workflow: Any, weighted: bool) -> None:
        super().__init__()
        self._grid = grid
        self._workflow = copy.copy(workflow)
        self._weighted = weighted
        self.extra_trips = 0

    def get_node_ids(self) -> Iterable[int]:
        return self._grid.get_node_ids()

    def get_nodes(self) -> Iterable[Any]:
        return registered_nodes(self._grid)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        """Make one trip. A `train` runs under SecAgg+, and starts again without any sites that fail too early."""
        messages = list(messages)
        if not messages or not messages[0].metadata.message_type.startswith("train"):
            return list(self._grid.send_and_receive(messages, timeout=timeout))
        if len(messages) < _MIN_SITES:
            raise RunError("SecAgg+ needs three sites or more: with two, each could work out the other's model.")
        make_shares_odd(self._workflow, len(messages))
        errors: list[Message] = []
        self.extra_trips -= 1  # the caller counts one
        while len(messages) >= _MIN_SITES:
            stages = _Stages(self._grid, messages, self._weighted, timeout)
            with suppress(_Abandoned):
                internals.run_secagg(self._workflow, stages, stages)
            self.extra_trips += stages.trips
            errors += stages.errors()
            if stages.average is not None:
                return errors + stages.replies(stages.average)
            if not stages.failed:
                raise RunError(f"SecAgg+ halted with {len(messages)} sites. Lower its reconstruction_threshold.")
            # Whether the run may go on without the failed sites is for the caller to say.
            messages = [message for message in messages if message.metadata.dst_node_id not in stages.failed]
        halted = _failure("fewer than three sites remained, so no average was unmasked.")
        return errors + [Message(halted, reply_to=message) for message in messages]


class _Abandoned(Exception):
    """Leaves Flower's workflow before it unmasks anything."""


class _Stages:
    """Stands for both the Grid and the legacy strategy of Flower's workflow."""

    def __init__(self, grid: Grid, messages: list[Message], weighted: bool, timeout: float | None) -> None:
        self._grid = grid
        self._weighted = weighted
        self._timeout = timeout
        self._asked = {message.metadata.dst_node_id: message for message in messages}
        self._masked: dict[int, RecordDict] = {}  # the replies that are in the sum
        self.failed: dict[int, Error | None] = {}  # None is silence
        self.average: list[np.ndarray] | None = None
        self.trips = 0

    def configure_fit(self, *_: Any, **__: Any) -> list[tuple[Any, Any]]:
        """Name the nodes for the workflow. The instruction is empty, since `_stage_message` puts the real one in."""
        from flwr.common import FitIns, Parameters

        return [(SimpleNamespace(node_id=node), FitIns(Parameters([], ""), {})) for node in self._asked]

    def aggregate_fit(self, _: int, results: list[tuple[Any, Any]], failures: Any) -> tuple[None, dict[str, Any]]:
        """Keep the average that the workflow has unmasked."""
        from flwr.common import parameters_to_ndarrays

        _, result = results[0]  # Flower puts the same average in every result.
        self.average = parameters_to_ndarrays(result.parameters)
        # A site that was lost while unmasking is in the average all the same. Another average without it would
        # give its model away.
        self.failed = {node: error for node, error in self.failed.items() if node not in self._masked}
        return None, {}

    def send_and_receive(self, messages: list[Message], *, timeout: float | None = None) -> list[Message]:
        """Make the trip of one stage, note the sites that fail, and return the others' replies to the workflow."""
        stage = internals.secagg_stage(messages[0].content)
        is_training = stage == "collect_masked_vectors"
        sent = [self._stage_message(message, is_training) for message in messages]
        replies = pair_up(sent, self._grid.send_and_receive(sent, timeout=timeout or self._timeout))
        self.trips += 1
        usable = {}
        for message, reply in zip(sent, replies, strict=True):
            node = message.metadata.dst_node_id
            if reply is None:
                self.failed[node] = None
            elif reply.has_error() and not (stage == "setup" and reply.error.code in _HANDLER_ERRORS):
                self.failed[node] = reply.error
            elif reply.has_error() or internals.SECAGG_RECORD not in reply.content:
                self.failed[node] = _failure(_NO_MOD)
            else:
                usable[node] = reply
        if is_training:
            self._admit_commonest_layout({node: reply.content for node, reply in usable.items()})
            if len(self._masked) < _MIN_SITES:
                raise _Abandoned
        elif self.failed and stage != "unmask":
            raise _Abandoned  # Flower can do without a site only once that site has shared its keys
        return [reply for node, reply in usable.items() if node not in self.failed]

    def _stage_message(self, message: Message, is_training: bool) -> Message:
        """Return the stage's record under the original message's type, with the original content if it trains."""
        asked = self._asked[message.metadata.dst_node_id]
        content = RecordDict(dict(asked.content) if is_training else {})
        content[internals.SECAGG_RECORD] = message.content[internals.SECAGG_RECORD]
        content[RECORD] = ConfigRecord({"weighted": self._weighted})
        return repeated(asked, content)

    def _admit_commonest_layout(self, contents: dict[int, RecordDict]) -> None:
        """Admit to the sum the replies that have the commonest layout, and count the others as failed."""
        records = {node: content.config_records.get(RECORD, ConfigRecord()) for node, content in contents.items()}
        layouts = {node: str(record.get("layout", "")) for node, record in records.items()}
        counts = Counter(layouts.values())
        usual = max(sorted(counts), key=counts.__getitem__, default="")
        for node, layout in layouts.items():
            if not layout:
                self.failed[node] = _failure(_NO_MOD)
            elif layout != usual:
                self.failed[node] = _failure("its arrays differ from most in name, order, shape or type.")
            else:
                self._masked[node] = contents[node]

    def errors(self) -> list[Message]:
        return [Message(error, reply_to=self._asked[node]) for node, error in self.failed.items() if error is not None]

    def replies(self, average: list[np.ndarray]) -> list[Message]:
        return [
            Message(self._with_average(content, average), reply_to=self._asked[node])
            for node, content in self._masked.items()
        ]

    def _with_average(self, content: RecordDict, average: list[np.ndarray]) -> RecordDict:
        """Return a site's reply with the average in place of its masked model, in that model's shapes and types."""
        layout: Layout = from_json(Layout, str(content.config_records[RECORD]["layout"]))
        arrays = {}
        for (name, shape, dtype), values in zip(layout, average, strict=True):
            if np.dtype(dtype).kind != "f":
                values = np.rint(values)
            arrays[name] = values.astype(dtype).reshape(shape)
        other_records = {
            key: record
            for key, record in content.items()
            if key not in (RECORD, internals.SECAGG_RECORD) and not key.startswith("fitres.")
        }
        return RecordDict({**other_records, "arrays": wire.to_record(arrays)})


def _failure(cause: str) -> Error:
    return wire.encode_error(wire.ErrorCode.FAILED, "", cause)
