"""What the ledger holds of a study, and what the audit log says of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dsml_flower.site.audit import Charge
from dsml_flower.site.ledger.sources import Source, linked, marks_to_charge


@dataclass(frozen=True, kw_only=True)
class Kept:
    """What a site needs to go on with a study, or to repeat it."""

    settings: str  # these three are digests
    export: str
    roster: str
    nonce: str  # the site's own in that roster
    requests: tuple[str, ...] = ()  # the digests of those that it has answered
    size: int = 0  # of their replies, in bytes
    used: float = 0.0  # when the last was stored, by `time.time`


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One private study. It is never removed, and its rho is never lowered."""

    charge: Charge
    time: str
    purpose: str = ""
    drawn: float = 0.0  # the part of its rho that its replies have used
    kept: Kept | None = None  # None once its replies are dropped, after which it is given no more


def entries_of(source: Source, entries: Sequence[Entry]) -> list[Entry]:
    """Return the studies that count against a table. An entry without marks counts against them all."""
    groups = {frozenset(entry.charge.marks) for entry in entries}
    marks = linked(marks_to_charge(source, groups), groups)
    return [entry for entry in entries if marks.intersection(entry.charge.marks) or not entry.charge.marks]


def rho_of(entries: Sequence[Entry]) -> float:
    return math.fsum(entry.charge.rho for entry in entries)
