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
    request: str
    fold: int | None
    reply: Reply
    unmasked: Reply


def keep(out: Path, run: int, digest: str, replies: list[Sent]) -> str:
    """Return its path from `out`. It holds the site's own sums, so only the site's account may read it."""
    path = Path("sent", str(run), f"{replies[-1].request}-{digest[:12]}.json")
    text = json.dumps([_readable(one) for one in replies], indent=1, default=_plain)
    write_atomically({out / path: text.encode() + b"\n"}, 0o600)
    return path.as_posix()


def _readable(one: Sent) -> dict[str, Any]:
    told = {}
    for field in fields(one.reply):
        value, own = getattr(one.reply, field.name), getattr(one.unmasked, field.name)
        masked = isinstance(value, np.ndarray) and value is not own
        told[field.name] = {
            "discloses": [
                f"{declared.kind}: {declared.what}" for declared in declarations(type(one.reply))[field.name]
            ],
            **({"under_the_mask": own, "sent": value.tobytes().hex()} if masked else {"sent": value}),
        }
    note = {"note": _PLACEHOLDERS} if type(one.reply) is Introduction else {}
    return {"in_reply_to": one.request, "fold": one.fold, **note, "fields": told}


def _plain(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    return value.tolist() if hasattr(value, "tolist") else float(value)
