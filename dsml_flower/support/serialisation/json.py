"""Typed values to and from JSON."""

from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError


@cache
def adapter_for(kind: Any) -> TypeAdapter:
    return TypeAdapter(kind)


def to_json(kind: Any, value: Any) -> str:
    return adapter_for(kind).dump_json(value).decode()


def from_json(kind: Any, text: str | bytes) -> Any:
    """Parse `text` as a `kind`. Raise a ValueError that names the first field at fault."""
    try:
        return adapter_for(kind).validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        location = ".".join(map(str, first["loc"])) or "a field"
        cause = first["msg"].removeprefix("Value error, ")  # Pydantic puts that before a sentence of ours.
        raise ValueError(f"{location}: {cause}") from None
