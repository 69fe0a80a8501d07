"""Numbers as people write them: which mark is the decimal one, and which groups thousands."""

import re
from collections.abc import Collection, Iterable

_GROUPING = " '\u2019"  # what may group thousands, beside the mark that is not the decimal one
_TOO_LONG_FOR_A_NUMBER = 40  # characters


def _pattern(decimal: str) -> str:
    """Return the regular expression of a number with this decimal mark, and perhaps with grouped thousands."""
    mark = re.escape(decimal)
    other = "," if decimal == "." else r"\."
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{other}{_GROUPING}][0-9]{{3}})+)"
    return rf"[+\-\u2212]?(?:(?:{whole}(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][+-]?[0-9]+)?|(?i:inf|infinity))"


_NUMBER = {mark: re.compile(_pattern(mark)) for mark in ".,"}
_TO_PYTHON = {
    ".": str.maketrans("\u2212", "-", "," + _GROUPING),
    ",": str.maketrans("\u2212,", "-.", "." + _GROUPING),
}
_ANSWERS = re.compile(r"[1-9]?[0-9](?:,[1-9]?[0-9])*")
# Its three lines match a bound or a currency in front, the number, and a ratio or a unit behind.
_DECORATED = re.compile(
    r"[(+-]?(?:(?:[<>~\u2264\u2265$\u20ac\u00a3\u00a5]=?|[A-Z]{3} |ca\.) ?|['=])?"
    r'"?[+-]?[0-9]*[.,]?[0-9][0-9.,]*(?:[ \'\u2019][0-9]{3}[0-9.,]*)*'
    r'(?:[)*"-]| ?/ ?[0-9]+)?(?: ?(?:[%$(\u20ac\u00a3\u00b0]|[^\W\d])\S{0,12})?'
)


def parse(cell: str, decimal: str) -> float | None:
    """Return the number that a cell spells with this decimal mark, or None if it spells none."""
    return float(cell.translate(_TO_PYTHON[decimal])) if _NUMBER[decimal].fullmatch(cell) else None


def is_number(cell: str) -> bool:
    """Return whether a cell is a number with either decimal mark."""
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def is_decorated(cell: str) -> bool:
    """Return whether a cell is a number with a bound, a currency or a unit, such as `<5`, `12 kg` or `120/80`."""
    return len(cell) < _TOO_LONG_FOR_A_NUMBER and bool(_DECORATED.fullmatch(cell))


def are_lists(cells: Collection[str]) -> bool:
    """Return whether cells such as `1,2` are probably lists of ticked boxes, and not numbers with a decimal comma.

    They are if no answer comes twice in a cell, none after a comma is 0, and those after a comma (but perhaps for one)
    also come first in some cell.
    """
    if not all(map(_ANSWERS.fullmatch, cells)):
        return False
    answers = [cell.split(",") for cell in cells]
    leading = {ticked[0] for ticked in answers}
    later = {answer for ticked in answers for answer in ticked[1:]}
    plausible = all(len(set(ticked)) == len(ticked) for ticked in answers) and "0" not in later
    return plausible and len(later & leading) >= max(1, len(later) - 1)


def marks_shown(cells: Iterable[str]) -> set[str]:
    """Return the decimal marks that some cell proves: `1,5` and `1.234,5` prove the comma, and `1,234` nothing."""
    marked = [cell for cell in cells if ("," in cell or "." in cell) and not cell.endswith((".", ","))]
    point = _NUMBER["."].fullmatch
    comma = _NUMBER[","].fullmatch
    shown = set()
    if any(point(cell) and not comma(cell) for cell in marked):
        shown.add(".")
    if any(comma(cell) and not point(cell) for cell in marked):
        shown.add(",")
    return shown
