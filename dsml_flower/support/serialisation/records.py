"""Small typed files of JSON, each with a format version."""

import json
from pathlib import Path
from typing import Any, TypeVar

from dsml_flower.support.errors import InputError
from dsml_flower.support.serialisation.json import adapter_for, from_json

Record = TypeVar("Record")
FORMAT_VERSION = 1


def record_bytes(record: Any) -> bytes:
    """Return a record as the bytes of its file. A record of a later format has its own field `format_version`."""
    kind: type = type(record)
    plain = adapter_for(kind).dump_python(record, mode="json")
    return json.dumps({"format_version": FORMAT_VERSION, **plain}, indent=1).encode() + b"\n"


def read_record(kind: type[Record], path: Path, what: str, newest: int = FORMAT_VERSION) -> Record:
    """Read a record, which errors call `what`.

    A file that is not there raises FileNotFoundError, since what that means is the caller's to say.
    """
    try:
        text = path.read_text("utf-8-sig")
        version = json.loads(text)["format_version"]
        if version <= newest:
            return from_json(kind, text)
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{path} is not {what}, or it is damaged.") from None
    raise InputError(f"{path} has format version {version}. Upgrade dsml-flower to read it.")
