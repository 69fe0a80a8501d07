"""When two spellings mean the same column, category or class."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

# A leading zero marks a code (007), and so does a bare exponent (1E5): neither is a number here.
_PLAIN_NUMBER = re.compile(r"[+-]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-][0-9]{1,3})?")
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")


def tidy(text: str) -> str:
    """One Unicode form, single spaces, and none of the invisible marks that come with pasted text."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    return " ".join(text.split())


def column_key(name: str) -> str:
    """Letter case, Unicode form, and spaces (which R and SQL exports turn into underscores) do not count."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return "_".join("".join(char for char in folded if unicodedata.category(char) != "Cf").split())


def level_key(name: str) -> str:
    """`1`, `1.0` and `+1` are one level."""
    if len(name) > 100 or not _PLAIN_NUMBER.fullmatch(name):
        return name
    digits = format(Decimal(name), "f")
    digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
    return "0" if digits == "-0" else digits


def folded_key(name: str) -> str:
    """As `level_key`, and neither letter case nor a trailing dot counts."""
    return level_key((name.removesuffix(".") or name).casefold())


def shortest(spellings: Iterable[str]) -> str:
    return min(spellings, key=lambda name: (len(name), name))


def without_zero_fraction(name: str) -> str:
    """`1.0` is called `1`, so that the names in a model do not depend on the program that wrote the file."""
    return level_key(name) if name.endswith("0") and name.rstrip("0").endswith(".") else name


def natural_order(name: str) -> tuple[object, ...]:
    """Sort numbers by value, and `x2` before `x10`."""
    if _PLAIN_NUMBER.fullmatch(name):
        return 0, float(name), name
    parts = re.split(r"([0-9]{1,18})", name.casefold())
    return 1, [int(part) if index % 2 else part for index, part in enumerate(parts)], name
