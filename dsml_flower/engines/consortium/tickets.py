"""The studies that are waiting or running. Each holds a lock on its ticket, so one that was killed leaves the queue."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dsml_flower.support import locks
from dsml_flower.support.files import write_atomically
from dsml_flower.support.log import log
from dsml_flower.support.serialisation.records import read_record, record_bytes
from dsml_flower.support.text import quoted, quoted_phrase


@dataclass(frozen=True, kw_only=True)
class Ticket:
    run: str
    purpose: str
    asker: str
    sites: tuple[str, ...] = ()
    doing: str = "Starting"
    queued: float | None = None  # when it had all its approvals


class Place:
    """A study's place in the queue."""

    def __init__(self, folder: Path, ticket: Ticket) -> None:
        self.folder = folder
        self.ticket = ticket

    def tell(self, doing: str, sites: Sequence[str], queued: float | None = None) -> None:
        """Write on the ticket what the study is doing, and log it, if that has changed."""
        ticket = replace(self.ticket, doing=doing, sites=tuple(sites), queued=queued)
        if ticket != self.ticket:
            self.ticket = ticket
            write_atomically({self.folder / "queue" / f"{ticket.run}.json": record_bytes(ticket)})
            log.info("%s", doing)

    def wait_for_turn(self, sites: Sequence[str]) -> None:
        """Wait for the earlier studies that share a site. One that still waits for approval holds nobody up."""
        queued = time.time()
        self.tell("Running", sites, queued)
        while ahead := self._first_ahead(sites, queued):
            doing = f"Waiting for the study {quoted_phrase(ahead.purpose)} of {quoted(ahead.asker)} to end"
            self.tell(doing, sites, queued)
            time.sleep(0.2)
        self.tell("Running", sites, queued)

    def _first_ahead(self, sites: Sequence[str], queued: float) -> Ticket | None:
        for ticket in tickets(self.folder):
            if ticket.queued and ticket.queued < queued and set(ticket.sites) & set(sites):
                return ticket
        return None


@contextmanager
def place_in(folder: Path, ticket: Ticket) -> Iterator[Place]:
    """Hold a place in the queue for as long as the block runs."""
    path = folder / "queue" / f"{ticket.run}.json"
    lock = locks.take(path.with_suffix(".lock"))
    assert lock is not None
    with lock:
        try:
            yield Place(folder, ticket)
        finally:
            _discard(path)


def tickets(folder: Path) -> list[Ticket]:
    """Return the tickets of the living studies in the order of the queue, and discard those of dead ones."""
    living = []
    for path in (folder / "queue").glob("*.json"):
        with suppress(FileNotFoundError):
            if locks.is_held(path.with_suffix(".lock")):
                living.append(read_record(Ticket, path, "a study's ticket"))
            else:
                _discard(path)
    return sorted(living, key=lambda ticket: ticket.queued or float("inf"))


def _discard(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(".lock").unlink(missing_ok=True)
