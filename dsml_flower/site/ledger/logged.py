"""What a site's audit log says was spent. The ledger is held to it, so that one that is lost or put back is noticed."""

import json
from pathlib import Path
from typing import NamedTuple

from dsml_flower.site import audit
from dsml_flower.site.ledger.records import Entry
from dsml_flower.support.serialisation.json import from_json

_KEY = b'"budget": {'
_TAIL_BYTES = 80  # enough for a line's seal


class Bookmark(NamedTuple):
    """How far the ledger has been compared with the log. A ledger that is put back has an earlier one."""

    offset: int = 0
    tail: str = ""  # the bytes before it, in hex, by which another log is told from the same one


class Logged(NamedTuple):
    entries: dict[str, Entry]  # by study, each with the most replies that any line gives it
    bookmark: Bookmark


def logged_since(log: Path, bookmark: Bookmark) -> Logged:
    """Return the private studies that the log has after the bookmark, or all of them if it is not of this log."""
    tail = bytes.fromhex(bookmark.tail)
    start = bookmark.offset - len(tail)
    try:
        with log.open("rb") as file:
            file.seek(start)
            if file.read(len(tail)) != tail:
                start = 0
                tail = b""
                file.seek(0)
            text = file.read()
    except FileNotFoundError:
        return Logged({}, Bookmark())

    entries: dict[str, Entry] = {}
    for line in text.split(b"\n"):
        entry = _entry_in(line)
        if entry is None:
            continue
        known = entries.get(entry.charge.study)
        if known is None or known.charge.replies < entry.charge.replies:
            entries[entry.charge.study] = entry
    whole_lines = tail + text[: text.rfind(b"\n") + 1]  # Another process may be writing the last.
    return Logged(entries, Bookmark(start + len(whole_lines), whole_lines[-_TAIL_BYTES:].hex()))


def _entry_in(line: bytes) -> Entry | None:
    if _KEY not in line:
        return None
    try:
        fields = json.loads(line)
        charge = from_json(audit.Charge, json.dumps(fields["budget"]))
        return Entry(charge=charge, time=fields["time"], purpose=fields.get("study", ""), drawn=charge.rho)
    except (ValueError, LookupError, TypeError):  # A line that was cut short stands for no reply that left.
        return None
