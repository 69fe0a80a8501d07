"""A ClientApp's exception in one line, out of the layers that Flower and Ray wrap it in."""

import re

from dsml_flower.support.text import printable

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LEGACY = re.compile(r"Message contains an Error \(reason: (.*)\)\. It originated during client-side .*", re.S)
_TYPED = re.compile(r"<class '([^']+)'>:<'(.*)'>", re.S)
_CHAINED = re.compile(r"\n\n(?:The above exception was the direct cause|During handling of the above exception).*\n\n")
_FRAME = re.compile(r'^  File "(.+)", line (\d+), in (.+)\n(?: (?! File ").*\n)*', re.M)
_RAISED = re.compile(r"([\w.<>]+)(?::(.*))?", re.S)
_LIBRARY = re.compile(r"[\\/](?:site-packages|dist-packages|[Ll]ib[\\/]python[\d.]+)[\\/]|^<")
_MOST_CHARACTERS = 400


def in_one_line(reason: str) -> str:
    """The exception's type and text and, where a traceback came, the place in the user's own code."""
    reason = _COLOUR.sub("", reason).strip()
    if quoted := _LEGACY.fullmatch(reason):
        reason = quoted[1]
    kind, text = typed.groups() if (typed := _TYPED.fullmatch(reason)) else ("", reason)
    # Only Flower's simulation engine sends tracebacks. Its own exception ends the chain, and hides the type.
    chain = [part for part in _CHAINED.split(text) if _FRAME.search(part)]
    theirs = [part for part in chain if "ClientAppException: " not in part] or chain
    place = ""
    if theirs:
        frames = list(_FRAME.finditer(theirs[-1]))
        last_lines = theirs[-1][frames[-1].end() :].strip()
        kind, text = raised.groups("") if (raised := _RAISED.fullmatch(last_lines)) else ("", last_lines)
        file, line, function = ([frame for frame in frames if not _LIBRARY.search(frame[1])] or frames)[-1].groups()
        file = re.split(r"[\\/]", file)[-1]
        place = f" ({file}, line {line}, in {function})"
    whole = ": ".join(filter(None, (kind.rpartition(".")[2], " ".join(text.split()))))
    return printable(whole[:_MOST_CHARACTERS] + "..." * (len(whole) > _MOST_CHARACTERS) + place)
