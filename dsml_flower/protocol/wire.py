"""Messages to and from Flower's records, which are all that this package knows of Flower."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from enum import IntEnum
from functools import cache
from io import BytesIO
from typing import Any, NamedTuple, TypeVar, get_type_hints

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, MetricRecord, RecordDict

from dsml_flower.protocol.declarations import declarations
from dsml_flower.protocol.messages import Body, Header, Reply, Request, Sums
from dsml_flower.support.parsing import PARSER_LOCK
from dsml_flower.support.serialisation.arrays import Arrays, require_finite
from dsml_flower.support.serialisation.json import from_json, to_json

PROTOCOL_VERSION = 3
Content = RecordDict  # opaque to all but this module
Outgoing = RecordDict | Error
Decoded = TypeVar("Decoded", bound=Body)


class ErrorCode(IntEnum):
    """Our error codes, clear of Flower's."""

    BAD_INPUT = 90
    REFUSED = 91
    FAILED = 92
    NOT_NAMED = 93  # the site is not among those of the study
    MEASUREMENT = 94  # bad input of one kind: the label holds no classes
    NEAR = 95  # a refusal of one kind: the study comes near an earlier one, and needs an operator's yes


class Stamp(NamedTuple):
    """What a site says about each reply."""

    site: str
    rows_disclosed: int


def to_record(arrays: Arrays) -> ArrayRecord:
    """Return the arrays as a Flower record."""
    return ArrayRecord({name: _packed(np.asarray(array)) for name, array in arrays.items()})


def _packed(array: np.ndarray) -> Array:
    """Return what Flower's `Array(array)` would, without its several copies of the bytes."""
    if array.dtype.kind != "f" or not array.flags.c_contiguous:
        return Array(array)
    header = BytesIO()
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(array))
    return Array(str(array.dtype), array.shape, "numpy.ndarray", b"".join([header.getvalue(), array.data]))


def from_record(record: ArrayRecord) -> Arrays:
    """Undo `to_record`. Raise ValueError if an array is damaged."""
    try:
        with PARSER_LOCK:
            return {name: array.numpy() for name, array in record.items()}
    except (TypeError, ValueError, EOFError, MemoryError):
        raise ValueError("an array cannot be read") from None


def encode_requests(
    requests: Mapping[str, tuple[Request, Header]], config: Mapping[str, Any] | None = None
) -> dict[str, RecordDict]:
    """Return each site's message. `config` is Flower's own, where its wrappers pass settings to its mods."""
    contents = {}
    packed_by_id = {}
    for site, (request, header) in requests.items():
        arrays = _arrays_of(request)
        for array in arrays.values():
            if id(array) not in packed_by_id:  # one copy in memory, however many sites
                packed_by_id[id(array)] = _packed(np.asarray(array))
        record = ArrayRecord({name: packed_by_id[id(array)] for name, array in arrays.items()})
        settings = {**(config or {}), **_fields_of(request), "dsml-header": to_json(Header, header)}
        contents[site] = RecordDict({"arrays": record, "config": ConfigRecord(settings)})
    return contents


def digest_of_request(request: Request, header: Header) -> bytes:
    """Return a SHA-256 of all that a site is asked, but for the fingerprint of its own data."""
    arrays = sorted(_arrays_of(request).items())
    header_json = to_json(Header, replace(header, fingerprint=""))
    layouts = [(name, array.dtype.str, array.shape) for name, array in arrays]
    digest = hashlib.sha256(json.dumps([_fields_of(request), header_json, layouts]).encode())
    for _, array in arrays:
        digest.update(array.tobytes())
    return digest.digest()


def encode_reply(reply: Reply, stamp: Stamp) -> RecordDict:
    """Return a site's reply as Flower's records. A sum also has its rows, under Flower's usual name."""
    declarations(type(reply))  # which raises for an undeclared field
    config = ConfigRecord({**_fields_of(reply), "dsml-stamp": to_json(Stamp, stamp)})
    content = RecordDict({"arrays": to_record(_arrays_of(reply)), "config": config})
    if isinstance(reply, Sums):
        content["metrics"] = MetricRecord({"num-examples": reply.rows})
    return content


def type_of(content: RecordDict) -> str:
    return _text(content, "dsml-type")


def header_of(content: RecordDict) -> Header:
    return from_json(Header, _text(content, "dsml-header"))


def stamp_of(content: RecordDict) -> Stamp:
    return from_json(Stamp, _text(content, "dsml-stamp"))


def decode(kind: type[Decoded], content: RecordDict) -> Decoded:
    """Return the request or reply of the type `kind` that `content` holds. Raise ValueError if it does not fit."""
    if type_of(content) != kind.wire_name:
        raise ValueError(f"it is not of the type {kind.wire_name}")
    arrays = from_record(content.array_records.get("arrays", ArrayRecord()))
    require_finite(arrays)
    values: dict[str, Any] = {}
    for name, hint in _hints(kind).items():
        if name == "arrays":  # A field of this name takes every array that no other field has.
            values[name] = arrays
        elif not _is_array(hint):
            values[name] = from_json(hint, _text(content, f"dsml.{name}"))
        elif name in arrays:
            values[name] = arrays.pop(name)
        else:
            raise ValueError(f"the array '{name}' is missing")
    if arrays and "arrays" not in values:
        raise ValueError("it holds arrays that were not asked for")
    return kind(**values)


def _is_array(hint: Any) -> bool:
    """Return whether a field's type is an array, with or without `Annotated` around it."""
    return getattr(hint, "__origin__", hint) is np.ndarray


def _read_hints(kind: Any) -> dict[str, Any]:
    """Return the type of each field of a message, with its annotations."""
    hints = get_type_hints(kind, include_extras=True)
    return {field.name: hints[field.name] for field in fields(kind)}


_hints: Callable[[type], dict[str, Any]] = cache(_read_hints)


def _arrays_of(body: Body) -> Arrays:
    """Return the fields that travel as arrays."""
    named = {name: getattr(body, name) for name, hint in _hints(type(body)).items() if _is_array(hint)}
    return named | getattr(body, "arrays", {})


def _fields_of(body: Body) -> dict[str, Any]:
    """Return the fields that travel as JSON, with the protocol's version and the message's type."""
    plain = {name: hint for name, hint in _hints(type(body)).items() if name != "arrays" and not _is_array(hint)}
    values = {f"dsml.{name}": to_json(hint, getattr(body, name)) for name, hint in plain.items()}
    return {"dsml-protocol": PROTOCOL_VERSION, "dsml-type": body.wire_name, **values}


class OtherProtocol(ValueError):
    """A message comes from a release with another version of the protocol."""

    def __init__(self, version: object) -> None:
        super().__init__(
            f"it has protocol version {version if isinstance(version, int) else 'unknown'}, where this side has "
            f"{PROTOCOL_VERSION}; install the same release of dsml-flower at the coordinator and every site"
        )


def _text(content: RecordDict, key: str) -> str:
    """Return a text field of a message, after checking the protocol's version."""
    config: Mapping[str, Any] = content.config_records.get("config", {})
    if "dsml-protocol" in config and config["dsml-protocol"] != PROTOCOL_VERSION:
        raise OtherProtocol(config["dsml-protocol"])
    if not isinstance(config.get(key), str):
        raise ValueError(f"the field '{key}' is missing")
    return config[key]


def bundle(parts: Sequence[RecordDict]) -> RecordDict:
    """Join several folds' messages into one. Each record's key is prefixed with its message's position."""
    if len(parts) == 1:
        return parts[0]
    records = {}
    for position, part in enumerate(parts):
        for key, record in part.items():
            records[f"{position}/{key}"] = record
    return RecordDict(records)


def unbundle(content: RecordDict) -> list[RecordDict]:
    """Undo `bundle`. A message that is not a bundle gives a list of one."""
    parts: dict[str, RecordDict] = {}
    for key, record in content.items():
        prefix, _, name = key.rpartition("/")
        parts.setdefault(prefix, RecordDict())[name] = record
    if not parts:
        return [content]
    # Flower does not keep the order of records. Sorting by length first puts "10" after "9".
    prefixes = sorted(parts, key=lambda prefix: (len(prefix), prefix))
    return [parts[prefix] for prefix in prefixes]


def size_of(content: RecordDict) -> int:
    """The bytes of arrays and fields. A site's audit log and the coordinator's report both count this way."""
    n_bytes = 0
    for arrays in content.array_records.values():
        n_bytes += sum(len(array.data) for array in arrays.values())
    for config in content.config_records.values():
        n_bytes += sum(len(str(value).encode()) for value in config.values())
    return n_bytes


def shapes_of(content: RecordDict) -> dict[str, list[int]]:
    """Return each array's shape by its name, which in a bundle is prefixed with its message's position."""
    shapes = {}
    for key, record in content.array_records.items():
        prefix = key.removesuffix("arrays")
        for name, array in record.items():
            shapes[prefix + name] = list(array.shape)
    return shapes


def encode_error(code: ErrorCode, site: str, cause: str) -> Error:
    """Return a site's error. Its form is the same in every protocol version, so that a mismatch can be reported."""
    return Error(int(code), json.dumps({"site": site, "cause": cause}))


def decode_error(error: Error) -> tuple[str, str] | None:
    """The site's name and the cause, if one of our handlers sent this error."""
    try:
        details = from_json(dict[str, str], error.reason or "")
        return (details["site"], details["cause"]) if error.code in list(ErrorCode) else None
    except (ValueError, KeyError):
        return None
