"""What a study needs of an engine."""

from collections.abc import Collection
from typing import Protocol

from dsml_flower.protocol import wire
from dsml_flower.protocol.messages import Header, Request
from dsml_flower.protocol.opening_messages import Open, Opening
from dsml_flower.protocol.roster import Roster
from dsml_flower.protocol.shared_trips import Trip
from dsml_flower.protocol.study_messages import Describe, Introduction
from dsml_flower.report.participation import Traffic


class Link(Protocol):
    """A way to the sites, which counts what travels."""

    roster: Roster
    traffic: dict[int, Traffic]  # By node.
    names_seen: dict[int, str]  # By node, also of the sites that were lost.

    @property
    def all_trips(self) -> int:
        """The trips so far, with any that the engine made for itself."""
        ...

    def introduce(self, request: Describe, header: Header) -> dict[str, Introduction]:
        """Make the first trip, which also finds the sites and their names."""
        ...

    def open_privately(self, request: Open, header: Header) -> dict[str, Opening]:
        """Make the first trip of a private study."""
        ...

    def exchange(self, trip: Trip) -> dict[str, wire.Content]:
        """Make one trip, and return each site's reply. Raise SitesFailed if any site fails."""
        ...

    def notify(self, request: Request, header: Header, but_for: Collection[str]) -> None:
        """Send a last request to the sites that are still there, and pay no heed to what comes of it."""
        ...
