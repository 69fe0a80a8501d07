"""Users' words inside our sentences."""

import difflib
import unicodedata
from collections.abc import Iterable

from dsml_flower.support.errors import InputError

_CONTROL_CATEGORIES = {"Cc", "Cf", "Cs"}  # control characters, format characters and surrogates


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot move a terminal's cursor or reverse a line."""
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) in _CONTROL_CATEGORIES else char for char in text)


def quoted(text: str, most: int = 60) -> str:
    """Return `text` in single quotes, printable, and cut to `most` characters."""
    ellipsis = "..." if len(text) > most else ""
    return f"'{printable(text[:most])}{ellipsis}'"


def quoted_phrase(text: str, most: int = 60) -> str:
    """Quote `text`, in double quotes if it has single ones of its own, as `A model of 'wage'` does."""
    usual = quoted(text, most)
    return f'"{usual[1:-1]}"' if "'" in text and '"' not in text else usual


def listed(names: Iterable[str], most: int = 8) -> str:
    """Return the first `most` names, quoted, and a count of the rest."""
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + more


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, as in "1 site" and "3 classes"."""
    if number == 1:
        return f"{number:,} {noun}"
    ending = "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{ending}"


def sites_named(names: Iterable[str]) -> str:
    names = list(names)
    noun = "sites" if len(names) > 1 else "site"
    return f"{noun} {listed(names)}"


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that offers the closest choice, or nothing."""
    close = difflib.get_close_matches(word, list(choices), n=1, cutoff=cutoff)
    return f" Did you mean {quoted(close[0])}?" if close else ""


def check_site_name(name: str) -> None:
    if not name.strip() or len(name) > 100:
        raise InputError(f"A site's name must have 1 to 100 characters, and {quoted(name)} does not. Rename it.")
