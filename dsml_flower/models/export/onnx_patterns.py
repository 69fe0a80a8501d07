"""The spellings of a cell, as patterns in RE2's syntax. They follow `tables.names`, which ONNX cannot call."""

import re
import unicodedata

from dsml_flower.tables.names import folded_key, level_key

SPACE = r"[\s\pZ]"
# A runtime's own conversion stops at the first odd character, and would take `4,7` for 4 and `120/80` for 120.
PLAIN_NUMBER = r"\s*[+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})(?:[eE][+-]?[0-9]{1,2})?\s*"

# Of these cells alone, a pattern can tell for sure that they are none of the known levels.
PLAIN_TEXT = r"[\s!-~]*"
NUMBER_LIKE = r"[+-]?[.,]?[0-9][0-9.,]*(?:[eE][+-][0-9]+\.?)?"
SHORT_NUMBER = r"[0-9]+|-?(?:0|[1-9][0-9]{0,4})(?:\.[0-9]{0,8})?|[0-9]+(?:\.[0-9]+){2,}"

_DECIMAL = re.compile(r"(-?)(0|[1-9][0-9]*)(?:\.([0-9]+))?")
_FULL_WIDTH = 0xFF01 - ord("!")  # from an ASCII character to its wide form


def exactly(cell: str) -> str:
    forms = dict.fromkeys(unicodedata.normalize(form, cell) for form in ("NFC", "NFD"))
    return f"(?:{'|'.join(''.join(map(_escaped, form)) for form in forms)})"


def by_value(cell: str) -> str:
    """As a recode or a code for missing finds a cell: 1 is also 1.0, 1,0 and +1."""
    return _number(level_key(cell), marks=".,") or exactly(cell)


def as_level(level: str, ignore_leading_zeros: bool) -> str:
    """Neither letter case, nor a letter's width, nor a final dot counts."""
    key = folded_key(re.sub(r"^0+(?=[0-9]+(?:\.[0-9]*)?$)", "", level) if ignore_leading_zeros else level)
    folded = _number(key, marks=".", leading_zeros=ignore_leading_zeros) or _in_either_width(key)
    final_dot = r"\." if key.endswith(".") else r"\.?"
    return f"(?i:{exactly(level)}|(?:{folded}|{exactly(key)}){final_dot})"


def _number(key: str, marks: str, leading_zeros: bool = False) -> str | None:
    if not (number := _DECIMAL.fullmatch(key)):
        return None
    sign, whole, fraction = number.groups()
    if key == "0":
        sign = "[+-]?"
    if fraction and whole == "0":
        whole = "0?"
    start = (sign or r"\+?") + ("0*" if leading_zeros else "") + whole
    if fraction:
        return f"{start}[{marks}]{fraction}0*"
    return f"{start}(?:[{marks}]0*)?"


def _in_either_width(text: str) -> str:
    return "".join(
        f"[{_escaped(character)}{_escaped(chr(ord(character) + _FULL_WIDTH))}]"
        if "!" <= character <= "~"
        else _escaped(character)
        for character in text
    )


def _escaped(character: str) -> str:
    if character == " ":
        return f"{SPACE}+"
    return character if character.isascii() and character.isalnum() else rf"\x{{{ord(character):x}}}"
