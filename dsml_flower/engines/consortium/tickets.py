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
    def __init__(self, folder: Path, ticket: Ticket) -> None:
        self.folder, self.ticket = folder, ticket

    def tell(self, doing: str, sites: Sequence[str], queued: float | None = None) -> None:
        if (ticket := replace(self.ticket, doing=doing, sites=tuple(sites), queued=queued)) != self.ticket:
            self.ticket = ticket
            write_atomically({self.folder / "queue" / f"{ticket.run}.json": record_bytes(ticket)})
            log.info("%s", doing)

    def wait_for_turn(self, sites: Sequence[str]) -> None:
        """Behind the earlier studies that share a site. One that still waits for approval holds nobody up."""
        self.tell("Running", sites, queued := time.time())
        while ahead := [
            one for one in tickets(self.folder) if (one.queued or queued) < queued and set(one.sites) & set(sites)
        ]:
            self.tell(
                f"Waiting for the study {quoted_phrase(ahead[0].purpose)} of {quoted(ahead[0].asker)} to end",
                sites,
                queued,
            )
            time.sleep(0.2)
        self.tell("Running", sites, queued)


@contextmanager
def place_in(folder: Path, ticket: Ticket) -> Iterator[Place]:
    path = folder / "queue" / f"{ticket.run}.json"
    lock = locks.take(path.with_suffix(".lock"))
    assert lock is not None
    with lock:
        try:
            yield Place(folder, ticket)
        finally:
            _discard(path)


def tickets(folder: Path) -> list[Ticket]:
    found = []
    for path in (folder / "queue").glob("*.json"):
        with suppress(FileNotFoundError):
            if locks.is_held(path.with_suffix(".lock")):
                found.append(read_record(Ticket, path, "a study's ticket"))
            else:
                _discard(path)
    return sorted(found, key=lambda one: one.queued or float("inf"))


def _discard(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(".lock").unlink(missing_ok=True)
