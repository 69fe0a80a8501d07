"""Users' text, made fit for XML."""

from dsml_flower.support.text import printable

_NO_CHARACTERS = str.maketrans({"\ufffe": r"\ufffe", "\uffff": r"\uffff", "\n": " "})


def legible(text: str) -> str:
    """Return the text on one line, with whatever XML forbids or a reader could not see spelled out."""
    return printable(text.translate(_NO_CHARACTERS))
