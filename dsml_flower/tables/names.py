"""When two spellings mean the same column, category or class.

Each kind of name has a key, and two spellings mean the same if their keys are equal.
"""

import re
import struct
import unicodedata
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import TypeVar

Value = TypeVar("Value")
# A leading zero marks a code (007), and so does a bare exponent (1E5): neither is a number here.
_PLAIN_NUMBER = re.compile(r"[+-]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-][0-9]{1,3})?")
SAS_ZERO = 16.0**-65  # what pandas makes of a zero in a SAS transport file
_LONGEST_NUMBER = 100  # characters; a longer name is taken as text
# Noise is the false last digits of a number such as 0.30000000000000004.
_SHORTEST_NOISY_TEXT = 10  # characters, unless it has an exponent
_FEWEST_NOISY_DIGITS = 14  # counting a point among them
_SMALLEST_CLEANED = 1e-30
_LARGEST_CLEANED = 1e12
_ARITHMETIC_NOISE = 1e-15  # relative, in 64 bits
_PRINTING_NOISE = 1e-14  # relative, in a 32-bit number that was printed in full
_SAS_ZERO_TOLERANCE = 1e-3  # relative
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")


def tidy(text: str) -> str:
    """Return text in one Unicode form, with single spaces, and without the invisible marks of pasted text."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    return " ".join(text.split())


@lru_cache(maxsize=1 << 15)
def column_key(name: str) -> str:
    """Return a name's key, which ignores case, Unicode form, and spaces (R and SQL make underscores of them)."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return "_".join("".join(char for char in folded if unicodedata.category(char) != "Cf").split())


def level_key(name: str) -> str:
    """Return a level's key: `1`, `1.0` and `+1` share one, and so do `0.3` and `0.30000000000000004`."""
    if len(name) > _LONGEST_NUMBER or not _PLAIN_NUMBER.fullmatch(name):
        return name
    digits = format(Decimal(_without_noise(name)), "f")
    if "." in digits:
        digits = digits.rstrip("0").rstrip(".")
    return "0" if digits == "-0" else digits


def _without_noise(number: str) -> str:
    """Return the short number that a long one was, before arithmetic or 32-bit storage blurred its last digits."""
    if "." not in number or (len(number) < _SHORTEST_NOISY_TEXT and "e" not in number.lower()):
        return number
    value = float(number)
    if abs(value - SAS_ZERO) < _SAS_ZERO_TOLERANCE * SAS_ZERO:
        return "0"
    if len(number.strip("+-0.")) < _FEWEST_NOISY_DIGITS or not _SMALLEST_CLEANED < abs(value) < _LARGEST_CLEANED:
        return number
    ten_digits = f"{value:.10g}"
    if abs(float(ten_digits) - value) < _ARITHMETIC_NOISE * abs(value):
        return ten_digits
    six_digits = f"{value:.6g}"
    as_float32 = struct.unpack("f", struct.pack("f", float(six_digits)))[0]
    return six_digits if abs(as_float32 - value) < _PRINTING_NOISE * abs(value) else number


def without_leading_zeros(name: str) -> str:
    """Return the key of what a spreadsheet makes of a code, which is `38` for `038`."""
    return folded_key(re.sub(r"^0+(?=[0-9]+(?:\.[0-9]*)?$)", "", name))


def site_among(name: str, sites: Iterable[str]) -> str | None:
    """Return the site that a name means: the one spelled so, or else the only one that is spelled nearly so."""
    sites = list(sites)
    if name in sites:
        return name
    alike = [site for site in sites if folded_key(tidy(site)) == folded_key(tidy(name))]
    return alike[0] if len(alike) == 1 else None


def folded_key(name: str) -> str:
    """Return a key like `level_key`, which also ignores letter case, a letter's width and a trailing dot."""
    if not name.isascii():
        name = unicodedata.normalize("NFKC", name)
    return level_key((name.removesuffix(".") or name).casefold())


def shortest(spellings: Iterable[str]) -> str:
    return min(spellings, key=lambda name: (len(name), name))


def without_zero_fraction(name: str) -> str:
    """Return `1` for `1.0`, so that a model's names do not depend on the program that wrote the file."""
    noisy = len(name) <= _LONGEST_NUMBER and _PLAIN_NUMBER.fullmatch(name) and _without_noise(name) != name
    return level_key(name) if noisy or (name.endswith("0") and name.rstrip("0").endswith(".")) else name


def natural_order(name: str) -> tuple[object, ...]:
    """Sort numbers by value, and `x2` before `x10`."""
    if _PLAIN_NUMBER.fullmatch(name):
        return 0, float(name), name
    parts = re.split(r"([0-9]{1,18})", name.casefold())
    return 1, [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def in_natural_order(by_name: Mapping[str, Value]) -> dict[str, Value]:
    return {name: by_name[name] for name in sorted(by_name, key=natural_order)}


def plain_event(level: str) -> int | None:
    """Return 1 for a value such as `yes`, 0 for one such as `no`, and None for any other."""
    if folded_key(level) in ("1", "yes", "y", "true"):
        return 1
    return 0 if folded_key(level) in ("0", "no", "n", "false") else None
