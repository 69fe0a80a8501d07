"""A site's audit log: a JSON line for each message, written before it goes and chained to the line before.

Each line ends in its *seal*, a SHA-256 of the rest of it, which includes the seal of the line before. So a line that is
changed or removed breaks the chain. The *head* is a second file with the last seal. No line holds a cell's value.
"""

import codecs
import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, NamedTuple

from dsml_flower.support.errors import InputError
from dsml_flower.support.serialisation.json import from_json
from dsml_flower.support.setting_names import spelled

if TYPE_CHECKING:
    from dsml_flower.protocol.messages import Header
    from dsml_flower.protocol.wire import Content
    from dsml_flower.tables.agreement.summary import Summary

FORMAT_VERSION = 1
FILE_NAME = "audit.jsonl"
HEAD_NAME = "audit.head"  # the last line's seal, without which a log that was cut short would look whole
_SEALED = re.compile(rb'(?P<body>\{.*"previous": "(?P<previous>[0-9a-f]{64})"), "seal": "(?P<seal>[0-9a-f]{64})"\}\s*')
_MAX_LINES_LISTED = 20


@dataclass(frozen=True, kw_only=True)
class Charge:
    """What a private study has cost. The lines of its noisy replies have enough to rebuild the ledger from."""

    study: str  # its ID in the ledger
    table: str
    marks: tuple[str, ...]  # by which the ledger knows that table
    rho: float
    epsilon: float
    delta: float
    replies: int  # so far
    ledger_rho: float  # of all the site's studies up to this one, some of which may be in an earlier log
    approval: str = ""  # in a consortium, the request whose yes paid for it
    yes: str = ""  # when that yes was given, unless it was automatic


@dataclass(frozen=True, kw_only=True)
class Line:
    """One line of the log: a message that the site sent, or refused or failed to send."""

    format_version: int
    time: str
    site: str
    run: str
    type: str  # of the request
    outcome: Literal["sent", "refused", "failed"]
    rule: str | None = None
    sentence: str | None = None  # what went in place of a reply
    columns: tuple[str, ...] = ()  # that a study's first reply describes, with the label last
    withheld: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()  # of the checks on its values, each as `column: kind`
    discloses: tuple[str, ...] = ()  # the kinds that the reply declares
    masked: tuple[str, ...] = ()  # those of them that were masked
    in_the_clear: tuple[str, ...] = ()  # and those that were not
    only_as_totals: tuple[str, ...] = ()  # in words, what the masked fields hold
    about_each_site: tuple[str, ...] = ()  # and what the others hold
    masked_with: tuple[str, ...] = ()  # in a study's first masked reply, each of its sites as `name: fingerprint`
    shapes: dict[str, list[int]]
    bytes: int
    rows_disclosed: int
    digest: str
    study: str | None = None  # its purpose
    analysis: str | None = None  # its name in a plan
    cohort: str | None = None  # the study's name at every site and for its analyst
    asked_by: str | None = None
    table: str | None = None
    approval: str | None = None
    yes_to_near: str | None = None  # who allowed the study though it is a few patients from another, and when
    budget: Charge | None = None
    noise_rho: float | None = None  # the part of that study's rho that this message's noisy totals cost
    data_digest: str | None = None
    copy: str | None = None  # the path of the site's readable copy of the reply
    previous: str | None = None  # the seal of the line before, or a digest of all that came before the first seal
    seal: str | None = None  # a digest of the rest of this line


class _Head(NamedTuple):
    seal: str  # of the log's last line
    offset: int  # where that line ends, in bytes


def proposed(header: "Header") -> dict[str, Any]:
    """Return the fields of a line that say which study it belongs to."""
    proposal = header.proposal
    facts = {"study": proposal.purpose, "asked_by": proposal.asker, "table": proposal.table, "cohort": header.cohort_id}
    return {name: value for name, value in facts.items() if value}


def sent(content: "Content", kinds: Sequence[str], rows_disclosed: int) -> dict[str, Any]:
    """Return the fields of a line for a reply that is sent."""
    from dsml_flower.protocol.wire import shapes_of, size_of  # Reading a log needs no Flower.

    return {
        "outcome": "sent",
        "discloses": kinds,
        "shapes": shapes_of(content),
        "bytes": size_of(content),
        "rows_disclosed": rows_disclosed,
        "digest": content.object_id,
    }


def described(summary: "Summary") -> dict[str, Any]:
    """Return the fields of a line that say what a study's first reply tells of the columns."""
    return {
        "columns": summary.origin.read or [*(column.name for column in summary.columns), summary.origin.label],
        "withheld": summary.withheld,
        "findings": [f"{finding.column or '(rows)'}: {finding.kind}" for finding in summary.findings],
    }


def not_sent(error: Any, rule: str | None) -> dict[str, Any]:
    """Return the fields of a line for an error that goes in place of a reply. Only its own sentence leaves."""
    from dsml_flower.protocol.wire import decode_error

    encoded = (error.reason or "").encode()
    decoded = decode_error(error)
    return {
        "outcome": "failed" if rule is None else "refused",
        "rule": rule,
        "sentence": spelled(decoded[1] if decoded else ""),
        "shapes": {},
        "bytes": len(encoded),
        "rows_disclosed": 0,
        "digest": hashlib.sha256(encoded).hexdigest(),
    }


def append(folder: Path, site: str, run: int, types: list[str], facts: dict[str, Any]) -> None:
    """Write a sealed line for a message with requests of these types, and wait until it is on the disk."""
    line = {
        "format_version": FORMAT_VERSION,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "site": site,
        "run": str(run),
        "type": "+".join(dict.fromkeys(types)) or "unknown",
        **facts,
    }
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / FILE_NAME, "a+b") as file:
        line["previous"] = _last_seal(folder, file)
        body = json.dumps(line).encode().removesuffix(b"}")
        seal = hashlib.sha256(body).hexdigest()
        text = body + f', "seal": "{seal}"}}\n'.encode()
        if _ends_within_a_line(file):  # A full disk cut the last line short, and that message never went.
            text = b"\n" + text
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
        head = _Head(seal, file.tell())
    _write_head(folder, head)


def _ends_within_a_line(file: BinaryIO) -> bool:
    """Whether the file has text after its last newline."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - 1, 0))
    return file.read() not in (b"", b"\n")


def _write_head(folder: Path, head: _Head) -> None:
    """Overwrite the head in place and at one length, since a new file for each message would double a trip's time."""
    descriptor = os.open(folder / HEAD_NAME, os.O_WRONLY | os.O_CREAT, 0o666)
    with open(descriptor, "wb") as file:
        file.write(f"{head.seal} {head.offset:020}\n".encode())


def _read_head(folder: Path) -> _Head | None:
    """Return the head, or None if its file is missing or damaged."""
    with suppress(OSError, ValueError):
        seal, offset = (folder / HEAD_NAME).read_text().split()
        return _Head(seal, int(offset))
    return None


def _last_seal(folder: Path, file: BinaryIO) -> str:
    """Return the seal to which the next line is chained.

    It comes from the head, so that a log that was cut short stays visibly so. A process that was killed may have left
    the head some lines behind, so the chain is followed on from there.
    """
    head = _read_head(folder)
    seal = None
    file.seek(0)
    if head is not None:
        seal = head.seal
        file.seek(head.offset)
    later_lines = file.read().split(b"\n")
    for text in later_lines:
        sealed = _SEALED.fullmatch(text)
        if sealed and (seal is None or seal == sealed["previous"].decode()):
            seal = sealed["seal"].decode()
    return seal or _digest_of_unsealed(later_lines)


def _digest_of_unsealed(lines: Sequence[bytes]) -> str:
    """Return what the first sealed line is chained to: a digest of the lines before it, without blank ones."""
    texts = [line.strip() for line in lines if line.strip()]
    return hashlib.sha256(b"\n".join(texts)).hexdigest()


def faults_in(path: Path) -> list[str]:
    """Return a sentence for each place where the chain of lines is broken."""
    head = _read_head(path.parent)  # It is read first, since a site that is serving writes it last.
    lines = path.read_bytes().removeprefix(codecs.BOM_UTF8).split(b"\n")
    faults = []
    seals: list[str] = []
    for number, text in enumerate(lines, 1):
        sealed = _SEALED.fullmatch(text)
        if sealed is None:
            if seals and text.rstrip().endswith(b"}") and _is_json(text):
                faults.append(f"Line {number} has no seal: it was added or changed, or an older release wrote it.")
            continue
        seal = sealed["seal"].decode()
        expected_previous = seals[-1] if seals else _digest_of_unsealed(lines[: number - 1])
        if hashlib.sha256(sealed["body"]).hexdigest() != seal:
            faults.append(f"Line {number} was changed after it was written.")
        elif sealed["previous"].decode() != expected_previous:
            faults.append(f"Before line {number}, lines are missing or were changed.")
        seals.append(seal)
    if path.name == FILE_NAME and head is not None and head.seal not in seals:
        faults.append("Lines are missing at the end.")
    return faults


def about_damage(path: Path, numbers: Sequence[int], chain_is_whole: bool) -> str:
    """Return words on what the unreadable lines with these numbers mean, and what to do about them."""
    listed = ", ".join(map(str, numbers[:_MAX_LINES_LISTED]))
    damage = f"these lines are damaged, and are not counted: {listed}."
    if not chain_is_whole:
        return damage
    if has_head(path):
        return (
            f"{damage} The chain is whole without them, so a full disk or a crash cut them short, and their messages "
            "were never sent. See that the disk has room. The log needs no repair, and the site goes on using it."
        )
    return (
        f"{damage} A full disk or a crash does that, before the message is sent. To be sure, check the log in the "
        f"site's own folder, beside {HEAD_NAME}, or compare it with a backup."
    )


def remedy_for_faults(path: Path) -> str:
    return (
        f"Do not edit the log. Stop the site, and restore the lines from a backup. Without one, move {path.name} and "
        f"{HEAD_NAME} to another folder and keep them as evidence: the site then starts a new log."
    )


def has_head(path: Path) -> bool:
    """Whether the file is a site's own log with its head beside it, so that a cut at its end would show."""
    return path.name == FILE_NAME and _read_head(path.parent) is not None


def _is_json(text: bytes) -> bool:
    with suppress(ValueError):
        return bool(json.loads(text))
    return False


def read(path: Path, run: str | None = None) -> Iterator[Line | int]:
    """Yield each line of the log, or its number if it is damaged. With `run`, yield only that run's."""
    try:
        texts = path.read_text("utf-8-sig", errors="replace").split("\n")
    except OSError as error:
        raise InputError(f"Cannot read the audit log {path}: {error.strerror}.") from None
    for number, text in enumerate(texts, 1):
        if not text.strip():
            continue
        if run is None or f'"run": "{run}"' in text:
            yield _parse(text, number, path)


def _parse(text: str, number: int, path: Path) -> Line | int:
    """Return the line, or its number if it is damaged. Raise if a later release wrote it."""
    try:
        version = json.loads(text)["format_version"]
        if version <= FORMAT_VERSION:
            return from_json(Line, text)
    except (ValueError, LookupError, TypeError):
        return number
    raise InputError(f"Line {number} of {path} has format version {version}. Upgrade dsml-flower to read it.")
