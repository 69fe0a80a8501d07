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
_LEADING_ZEROS = re.compile(r"^0+(?=[0-9]+(?:\.[0-9]*)?$)")
_FULL_WIDTH_OFFSET = 0xFF01 - ord("!")  # From an ASCII character to its wide form.


def exactly(cell: str) -> str:
    """Return a pattern for this very text, with its accents composed or not."""
    forms = dict.fromkeys(unicodedata.normalize(form, cell) for form in ("NFC", "NFD"))
    alternatives = ["".join(map(_escaped, form)) for form in forms]
    return f"(?:{'|'.join(alternatives)})"


def by_value(cell: str) -> str:
    """Return a pattern for the cells that a recode or a code for missing finds: 1 is also 1.0, 1,0 and +1."""
    return _number(level_key(cell), decimal_marks=".,") or exactly(cell)


def as_level(level: str, ignore_leading_zeros: bool) -> str:
    """Return a pattern for the cells of a level. Neither letter case, nor a letter's width, nor a final dot counts."""
    key = folded_key(_LEADING_ZEROS.sub("", level) if ignore_leading_zeros else level)
    folded = _number(key, decimal_marks=".", leading_zeros=ignore_leading_zeros) or _in_either_width(key)
    final_dot = r"\." if key.endswith(".") else r"\.?"
    return f"(?i:{exactly(level)}|(?:{folded}|{exactly(key)}){final_dot})"


def _number(key: str, decimal_marks: str, leading_zeros: bool = False) -> str | None:
    """Return a pattern for the spellings of a plain decimal, or None if `key` is not one."""
    decimal = _DECIMAL.fullmatch(key)
    if decimal is None:
        return None
    sign, whole, fraction = decimal.groups()
    if key == "0":
        sign = "[+-]?"
    elif not sign:
        sign = r"\+?"
    if fraction and whole == "0":
        whole = "0?"
    zeros = "0*" if leading_zeros else ""
    if fraction:
        return f"{sign}{zeros}{whole}[{decimal_marks}]{fraction}0*"
    return f"{sign}{zeros}{whole}(?:[{decimal_marks}]0*)?"


def _in_either_width(text: str) -> str:
    """Return a pattern for the text, in which each ASCII character may also be in its wide form."""
    pattern = ""
    for character in text:
        if "!" <= character <= "~":
            wide = chr(ord(character) + _FULL_WIDTH_OFFSET)
            pattern += f"[{_escaped(character)}{_escaped(wide)}]"
        else:
            pattern += _escaped(character)
    return pattern


def _escaped(character: str) -> str:
    """Return a pattern for one character. A space stands for any run of white space."""
    if character == " ":
        return f"{SPACE}+"
    return character if character.isascii() and character.isalnum() else rf"\x{{{ord(character):x}}}"
