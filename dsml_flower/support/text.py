"""Users' words inside our sentences."""

import difflib
import unicodedata
from collections.abc import Iterable

from dsml_flower.support.errors import InputError


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot move a terminal's cursor or reverse a line."""
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) in {"Cc", "Cf", "Cs"} else char for char in text)


def quoted(text: str, most: int = 60) -> str:
    return f"'{printable(text[:most])}{'...' if len(text) > most else ''}'"


def quoted_phrase(text: str, most: int = 60) -> str:
    """In double quotes if it has single ones of its own, as `A model of 'wage'` does."""
    usual = quoted(text, most)
    return f'"{usual[1:-1]}"' if "'" in text and '"' not in text else usual


def listed(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + more


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def sites_named(names: Iterable[str]) -> str:
    names = list(names)
    return f"site{'s' * (len(names) > 1)} {listed(names)}"


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that offers the closest choice, or nothing."""
    close = difflib.get_close_matches(word, list(choices), n=1, cutoff=cutoff)
    return f" Did you mean {quoted(close[0])}?" if close else ""


def check_site_name(name: str) -> None:
    if not name.strip() or len(name) > 100:
        raise InputError(f"A site's name must have 1 to 100 characters, and {quoted(name)} does not. Rename it.")
