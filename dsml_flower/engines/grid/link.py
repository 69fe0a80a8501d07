"""A study's trips over a real Grid, and the count of what travelled."""

from collections import defaultdict

import numpy as np
from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from dsml_flower.engines.grid.nodes import collect
from dsml_flower.protocol import wire
from dsml_flower.protocol.messages import QUERY
from dsml_flower.protocol.roster import Roster, SitesFailed
from dsml_flower.protocol.shared_trips import Trip
from dsml_flower.report.contents import Traffic
from dsml_flower.support.log import log


class Link:
    def __init__(self, grid: Grid, roster: Roster, timeout: float | None) -> None:
        self.grid, self.roster, self.timeout = grid, roster, timeout
        self.trips = 0
        self.traffic: dict[int, Traffic] = defaultdict(Traffic)  # by node, since names arrive in the first trip
        self.names_seen: dict[int, str] = {}  # lost sites too

    def send(self, trip: Trip) -> tuple[list[Message], list[Message]]:
        self.trips += 1
        log.info("Trip %d: %s", self.trips, trip.doing)
        nodes = self.roster.nodes
        sent = [
            Message(
                content, nodes[site], trip.message_type or QUERY, ttl=self._time_to_live(), group_id=str(self.trips)
            )
            for site, content in trip.contents.items()
        ]
        for message in sent:
            self.traffic[message.metadata.dst_node_id].bytes_received += wire.size_of(message.content)
        return sent, list(self.grid.send_and_receive(sent, timeout=self.timeout))

    def read(self, sent: list[Message], replies: list[Message]) -> tuple[dict[str, RecordDict], SitesFailed | None]:
        values, failure = collect(self.roster, sent, replies, _with_rows_disclosed)
        self.names_seen |= self.roster.names
        contents = {}
        for at, (content, disclosed) in values.items():
            node = sent[at].metadata.dst_node_id
            self.traffic[node].bytes_sent += wire.size_of(content)
            self.traffic[node].rows_disclosed += disclosed
            contents[self.roster.names[node]] = content
        return contents, failure

    def exchange(self, trip: Trip) -> dict[str, RecordDict]:
        contents, failure = self.read(*self.send(trip))
        if failure is not None:
            raise failure
        return contents

    def totals(self) -> np.ndarray:
        """The trips, the bytes that the sites sent, and the rows that they disclosed."""
        return np.array(
            [self.trips, *np.sum([[t.bytes_sent, t.rows_disclosed] for t in self.traffic.values()], axis=0)]
        )

    def _time_to_live(self) -> float | None:
        """A site must not answer a request long after the run has given up on it."""
        return None if self.timeout is None else self.timeout + 30


def _with_rows_disclosed(content: RecordDict) -> tuple[RecordDict, int]:
    return content, sum(wire.stamp_of(part).rows_disclosed for part in wire.unbundle(content))
