"""A site's audit log: a JSON line for each message, written before it goes and chained to the line before.

No line holds a cell's value.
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
from typing import TYPE_CHECKING, Any, BinaryIO, Literal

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
_SEALED = re.compile(rb'(\{.*"previous": "([0-9a-f]{64})"), "seal": "([0-9a-f]{64})"\}\s*')


@dataclass(frozen=True, kw_only=True)
class Line:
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
    findings: tuple[str, ...] = ()  # of its audit of values, each as `column: kind`
    discloses: tuple[str, ...] = ()  # the kinds that the reply declares
    masked: tuple[str, ...] = ()  # those of them that were masked
    in_the_clear: tuple[str, ...] = ()  # and those that were not
    only_as_totals: tuple[str, ...] = ()  # what they are, where they were masked
    about_each_site: tuple[str, ...] = ()  # and where they were not
    masked_with: tuple[str, ...] = ()  # in a study's first masked reply, each fellow site as `name: fingerprint`
    shapes: dict[str, list[int]]
    bytes: int
    rows_disclosed: int
    digest: str
    study: str | None = None  # its purpose
    cohort: str | None = None  # the study's name at every site and for its analyst
    asked_by: str | None = None
    table: str | None = None
    approval: str | None = None
    yes_to_near: str | None = None  # who allowed the study although it comes near an earlier one, and when
    data_digest: str | None = None
    copy: str | None = None
    previous: str | None = None  # the seal of the line before, or a digest of all that came before the first seal
    seal: str | None = None  # a digest of the rest of this line


def proposed(header: "Header") -> dict[str, Any]:
    proposal = header.proposal
    told = {"study": proposal.purpose, "asked_by": proposal.asker, "table": proposal.table, "cohort": header.cohort_id}
    return {name: value for name, value in told.items() if value}


def sent(content: "Content", kinds: Sequence[str], rows_disclosed: int) -> dict[str, Any]:
    from dsml_flower.protocol.wire import shapes_of, size_of  # reading a log needs no Flower

    facts = {"shapes": shapes_of(content), "bytes": size_of(content), "rows_disclosed": rows_disclosed}
    return {"outcome": "sent", "discloses": kinds, **facts, "digest": content.object_id}


def described(summary: "Summary") -> dict[str, Any]:
    return {
        "columns": summary.origin.read or [*(one.name for one in summary.columns), summary.origin.label],
        "withheld": summary.withheld,
        "findings": [f"{one.column or '(rows)'}: {one.kind}" for one in summary.findings],
    }


def not_sent(error: Any, rule: str | None) -> dict[str, Any]:
    """Only the error's own sentence leaves."""
    from dsml_flower.protocol.wire import decode_error

    text, sentence = (error.reason or "").encode(), spelled((decode_error(error) or ("", ""))[1])
    facts = {"sentence": sentence, "shapes": {}, "bytes": len(text), "rows_disclosed": 0}
    digest = hashlib.sha256(text).hexdigest()
    return {"outcome": "failed" if rule is None else "refused", "rule": rule, **facts, "digest": digest}


def append(folder: Path, site: str, run: int, types: list[str], facts: dict[str, Any]) -> None:
    time = datetime.now(UTC).isoformat(timespec="seconds")
    kind = "+".join(dict.fromkeys(types)) or "unknown"
    line = {"format_version": FORMAT_VERSION, "time": time, "site": site, "run": str(run), "type": kind, **facts}
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / FILE_NAME, "a+b") as file:
        previous = _last_seal(folder, file)
        file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
        torn = file.read() not in (b"", b"\n")  # a full disk cut the last line short; that message never went
        body = json.dumps(line | {"previous": previous}).encode().removesuffix(b"}")
        seal = hashlib.sha256(body).hexdigest()
        file.write(b"\n" * torn + body + f', "seal": "{seal}"}}\n'.encode())
        file.flush()
        os.fsync(file.fileno())
        size = file.tell()
    # In place and at one length, since a new file for each message would double the time of a trip.
    with open(os.open(folder / HEAD_NAME, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as head:
        head.write(f"{seal} {size:020}\n".encode())


def _head(folder: Path) -> tuple[str, int] | None:
    """The last seal, and where its line ends."""
    with suppress(OSError, ValueError):
        seal, size = (folder / HEAD_NAME).read_text().split()
        return seal, int(size)
    return None


def _last_seal(folder: Path, file: BinaryIO) -> str:
    """The head's, so that a cut stays visible. A process that was killed may have left the head some lines behind."""
    seal, size = _head(folder) or (None, 0)
    file.seek(size)
    for text in (rest := file.read()).split(b"\n"):
        if (found := _SEALED.fullmatch(text)) and seal in (None, found[2].decode()):
            seal = found[3].decode()
    return seal or _digest_of_unsealed(rest.split(b"\n"))


def _digest_of_unsealed(lines: Sequence[bytes]) -> str:
    return hashlib.sha256(b"\n".join(filter(None, map(bytes.strip, lines)))).hexdigest()


def faults_in(path: Path) -> list[str]:
    """Where the chain of lines is broken."""
    head = _head(path.parent)  # first, since a site that is serving writes it last
    lines, faults, seals = path.read_bytes().removeprefix(codecs.BOM_UTF8).split(b"\n"), [], list[str]()
    for number, text in enumerate(lines, 1):
        if found := _SEALED.fullmatch(text):
            if hashlib.sha256(found[1]).hexdigest() != found[3].decode():
                faults.append(f"Line {number} was changed after it was written.")
            elif found[2].decode() != (seals[-1] if seals else _digest_of_unsealed(lines[: number - 1])):
                faults.append(f"Before line {number}, lines are missing or were changed.")
            seals.append(found[3].decode())
        elif seals and text.rstrip().endswith(b"}") and _is_json(text):
            faults.append(f"Line {number} has no seal: it was added or changed, or an older release wrote it.")
    if path.name == FILE_NAME and head and head[0] not in seals:
        faults.append("Lines are missing at the end.")
    return faults


def about_damage(path: Path, numbers: Sequence[int], chain_is_whole: bool) -> str:
    """What lines that cannot be read mean, and what to do about them."""
    told = f"these lines are damaged, and are not counted: {', '.join(map(str, numbers[:20]))}."
    if not chain_is_whole:
        return told
    if has_head(path):
        return (
            f"{told} The chain is whole without them, so a full disk or a crash cut them short, and their messages "
            "were never sent. See that the disk has room. The log needs no repair, and the site goes on using it."
        )
    return (
        f"{told} A full disk or a crash does that, before the message is sent. To be sure, check the log in the "
        f"site's own folder, beside {HEAD_NAME}, or compare it with a backup."
    )


def remedy_for_faults(path: Path) -> str:
    return (
        f"Do not edit the log. Stop the site, and restore the lines from a backup. Without one, move {path.name} and "
        f"{HEAD_NAME} to another folder and keep them as evidence: the site then starts a new log."
    )


def has_head(path: Path) -> bool:
    return path.name == FILE_NAME and _head(path.parent) is not None


def _is_json(text: bytes) -> bool:
    with suppress(ValueError):
        return bool(json.loads(text))
    return False


def read(path: Path, run: str | None = None) -> Iterator[Line | int]:
    """Each line, or its number if it is damaged. With `run`, only that run's."""
    try:
        texts = path.read_text("utf-8-sig", errors="replace").split("\n")
    except OSError as error:
        raise InputError(f"Cannot read the audit log {path}: {error.strerror}.") from None
    for number, text in enumerate(texts, 1):
        if run is not None and f'"run": "{run}"' not in text:
            continue
        try:
            if text.strip() and (version := json.loads(text)["format_version"]) <= FORMAT_VERSION:
                yield from_json(Line, text)
                continue
        except (ValueError, LookupError, TypeError):
            yield number
            continue
        if text.strip():
            raise InputError(f"Line {number} of {path} has format version {version}. Upgrade dsml-flower to read it.")
