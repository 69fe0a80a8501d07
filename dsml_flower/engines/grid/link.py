"""A study's trips over a real Grid, and the count of what travelled.

The *roster* lists the nodes that are still in the study, with their sites' names.
"""

from collections import defaultdict

import numpy as np
from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from dsml_flower.engines.grid.nodes import collect
from dsml_flower.protocol import wire
from dsml_flower.protocol.messages import QUERY
from dsml_flower.protocol.roster import Roster, SitesFailed
from dsml_flower.protocol.shared_trips import Trip
from dsml_flower.report.participation import Traffic
from dsml_flower.support.log import log

_GRACE_SECONDS = 30  # A request outlives the timeout by so much.


class Link:
    """Sends a study's trips to the roster's nodes, and counts the trips, the bytes and the disclosed rows."""

    def __init__(self, grid: Grid, roster: Roster, timeout: float | None) -> None:
        self.grid = grid
        self.roster = roster
        self.timeout = timeout
        self.trips = 0
        self.traffic: dict[int, Traffic] = defaultdict(Traffic)  # by node, since names arrive in the first trip
        self.names_seen: dict[int, str] = {}  # lost sites too

    def send(self, trip: Trip) -> tuple[list[Message], list[Message]]:
        """Make one trip. Return the messages that were sent, and the replies that came, in any order."""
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
        """Return the content of each usable reply by site, and the failure of the other sites, if any."""
        values, failure = collect(self.roster, sent, replies, _with_rows_disclosed)
        self.names_seen |= self.roster.names
        contents = {}
        for position, (content, n_rows_disclosed) in values.items():
            node = sent[position].metadata.dst_node_id
            self.traffic[node].bytes_sent += wire.size_of(content)
            self.traffic[node].rows_disclosed += n_rows_disclosed
            contents[self.roster.names[node]] = content
        return contents, failure

    def exchange(self, trip: Trip) -> dict[str, RecordDict]:
        """Make one trip, and return each site's reply. Raise if any site fails."""
        contents, failure = self.read(*self.send(trip))
        if failure is not None:
            raise failure
        return contents

    def totals(self) -> np.ndarray:
        """Return the number of trips, of bytes that the sites sent, and of rows that they disclosed."""
        by_site = [[traffic.bytes_sent, traffic.rows_disclosed] for traffic in self.traffic.values()]
        return np.array([self.trips, *np.sum(by_site, axis=0)])

    def _time_to_live(self) -> float | None:
        """Return a request's life in seconds. A site must not answer long after the run has given up on it."""
        return None if self.timeout is None else self.timeout + _GRACE_SECONDS


def _with_rows_disclosed(content: RecordDict) -> tuple[RecordDict, int]:
    return content, sum(wire.stamp_of(part).rows_disclosed for part in wire.unbundle(content))
