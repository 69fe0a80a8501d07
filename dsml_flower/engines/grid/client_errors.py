"""A ClientApp's exception in one line, out of the layers that Flower and Ray wrap it in."""

import re
from typing import NamedTuple

from dsml_flower.support.text import printable

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# The legacy API's proxy quotes the client's reason.
_LEGACY = re.compile(r"Message contains an Error \(reason: (.*)\)\. It originated during client-side .*", re.S)
# Flower writes an exception as <class 'KeyError'>:<'weights'>.
_TYPED = re.compile(r"<class '([^']+)'>:<'(.*)'>", re.S)
# Python's line between two tracebacks of a chain.
_CHAINED = re.compile(r"\n\n(?:The above exception was the direct cause|During handling of the above exception).*\n\n")
# A traceback's entry: its path, line and function, and the source that is quoted below them.
_FRAME = re.compile(r'^  File "(.+)", line (\d+), in (.+)\n(?: (?! File ").*\n)*', re.M)
# A traceback's end, such as KeyError: 'weights'.
_RAISED = re.compile(r"([\w.<>]+)(?::(.*))?", re.S)
# A path that is not the user's own code.
_LIBRARY = re.compile(r"[\\/](?:site-packages|dist-packages|[Ll]ib[\\/]python[\d.]+)[\\/]|^<")
_MAX_CHARACTERS = 400


class _Raised(NamedTuple):
    type_name: str  # with its module, or empty if it is unknown
    text: str
    place: str = ""


def in_one_line(reason: str) -> str:
    """Return the exception's type and text and, where a traceback came, the place in the user's own code."""
    raised = _unwrap(reason)
    raised = _from_traceback(raised.text) or raised
    short_type = raised.type_name.rpartition(".")[2]
    text = " ".join(raised.text.split())
    summary = ": ".join(part for part in (short_type, text) if part)
    if len(summary) > _MAX_CHARACTERS:
        summary = summary[:_MAX_CHARACTERS] + "..."
    return printable(summary + raised.place)


def _unwrap(reason: str) -> _Raised:
    """Strip the colours, and the words that Flower puts around an exception."""
    reason = _COLOUR.sub("", reason).strip()
    legacy = _LEGACY.fullmatch(reason)
    if legacy:
        reason = legacy[1]
    typed = _TYPED.fullmatch(reason)
    if typed:
        return _Raised(typed[1], typed[2])
    return _Raised("", reason)


def _from_traceback(text: str) -> _Raised | None:
    """Return the user's exception from a chain of tracebacks, or None if the text holds none.

    Only Flower's simulation engine sends tracebacks. Its own exception ends the chain, and hides the type.
    """
    tracebacks = [part for part in _CHAINED.split(text) if _FRAME.search(part)]
    if not tracebacks:
        return None
    user_tracebacks = [part for part in tracebacks if "ClientAppException: " not in part]
    traceback = (user_tracebacks or tracebacks)[-1]

    frames = list(_FRAME.finditer(traceback))
    user_frames = [frame for frame in frames if not _LIBRARY.search(frame[1])]
    path, line, function = (user_frames or frames)[-1].groups()
    file = re.split(r"[\\/]", path)[-1]
    place = f" ({file}, line {line}, in {function})"

    last_lines = traceback[frames[-1].end() :].strip()
    match = _RAISED.fullmatch(last_lines)
    if match:
        return _Raised(match[1], match[2] or "", place)
    return _Raised("", last_lines, place)
