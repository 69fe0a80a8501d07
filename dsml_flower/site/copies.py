"""A readable copy of each reply that left, for a site that asks for one."""

import json
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.protocol.declarations import declarations
from dsml_flower.protocol.messages import Reply
from dsml_flower.protocol.study_messages import Introduction
from dsml_flower.support.files import write_atomically

_PLACEHOLDERS = "This reply holds names only: each column's `present`, `mean` and `squares` are placeholders."


class Sent(NamedTuple):
    """One reply, with the type of the request that it answers. `reply` is as it left, and `unmasked` as computed."""

    request: str
    fold: int | None
    reply: Reply
    unmasked: Reply


def keep(out: Path, run: int, digest: str, replies: list[Sent]) -> str:
    """Write the copy, and return its path from `out`. It holds the site's own sums, so only its account may read it."""
    path = Path("sent", str(run), f"{replies[-1].request}-{digest[:12]}.json")
    text = json.dumps([_readable(sent) for sent in replies], indent=1, default=_plain)
    write_atomically({out / path: text.encode() + b"\n"}, 0o600)
    return path.as_posix()


def _readable(sent: Sent) -> dict[str, Any]:
    """Return one reply's entry in the copy."""
    readable: dict[str, Any] = {"in_reply_to": sent.request, "fold": sent.fold}
    if type(sent.reply) is Introduction:
        readable["note"] = _PLACEHOLDERS
    readable["fields"] = {field.name: _readable_field(sent, field.name) for field in fields(sent.reply)}
    return readable


def _readable_field(sent: Sent, name: str) -> dict[str, Any]:
    """Return what the field declares and what left in it. A masked field also shows the value under its mask."""
    discloses = [f"{declared.kind}: {declared.what}" for declared in declarations(type(sent.reply))[name]]
    value = getattr(sent.reply, name)
    unmasked = getattr(sent.unmasked, name)
    if isinstance(value, np.ndarray) and value is not unmasked:
        return {"discloses": discloses, "under_the_mask": unmasked, "sent": value.tobytes().hex()}
    return {"discloses": discloses, "sent": value}


def _plain(value: Any) -> Any:
    """Convert a dataclass, an array or a NumPy number to what JSON can hold."""
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    return value.tolist() if hasattr(value, "tolist") else float(value)
