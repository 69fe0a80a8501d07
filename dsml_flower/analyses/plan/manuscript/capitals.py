"""The capitals of names: one is added where a name opens a row, and taken from an ordinary word inside a sentence.

Nothing in their spelling tells `Smoking status` from `Charlson index`. So a word loses its capital only if it is known
to be an ordinary one, and the notes to the authors list the names that kept theirs.
"""

import re

from dsml_flower.analyses.plan.manuscript.ordinary_words import is_ordinary

_WORD = r"[A-Z][a-z]+"
_WORDS_WITH_CAPITALS = re.compile(rf"(?<![^ (/-]){_WORD}(?:[ -]{_WORD})*(?![^ ,:/)-])")
_FIRST_WORD = re.compile(r"[a-z]{2,}(?![^ ,:/²³-])")


def opening(text: str) -> str:
    """Return the text with a capital, unless its first word is no plain word, as `eGFR` and `wt_loss` are not."""
    return text[0].upper() + text[1:] if _FIRST_WORD.match(text) else text


def in_lower_case(name: str) -> str:
    """Return a name as it reads inside a sentence. `New York Heart Association` is one name, and stays whole."""

    def lowered(match: re.Match[str]) -> str:
        words = re.split("[ -]", match[0].lower())
        return match[0].lower() if all(map(is_ordinary, words)) else match[0]

    return _WORDS_WITH_CAPITALS.sub(lowered, name)


def keeps_its_capital(name: str) -> bool:
    return _WORDS_WITH_CAPITALS.match(in_lower_case(name)) is not None
