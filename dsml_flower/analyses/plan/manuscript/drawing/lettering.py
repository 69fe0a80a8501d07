"""Users' text in a figure: the fonts that can draw it, and the room that it takes."""

import unicodedata
from functools import cache

import matplotlib
from matplotlib import font_manager
from rich.cells import cell_len, chop_cells

from dsml_flower.support.text import printable

FONT_SIZE = 8  # points
LINE_HEIGHT = 0.145  # inches
CHARACTER_WIDTH = 0.062  # inches, on average and with a little to spare

_PREFERRED_FONTS = ("Arial", "Liberation Sans", "Helvetica")
_BUNDLED_FONT = "DejaVu Sans"
_SHAPES_TEXT_FROM = (3, 11)  # Older releases set every script letter by letter, from left to right.


class Lettering:
    """The text of one figure. A label that cannot be drawn whole gets a number, which the figure's notes explain."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    @property
    def notes(self) -> list[str]:
        return [f"[{number}] {text}." for text, number in self._numbers.items()]

    def fit(self, text: str, inches: float, max_lines: int = 2) -> str:
        """Return the text in lines of this width."""
        text = printable(text)
        room = max(int(inches / CHARACTER_WIDTH), 8)
        if not all(map(_can_draw, text)):
            return self._number_of(text)
        lines = _wrapped(text, room)
        if len(lines) > max_lines:
            ending = f"… {self._number_of(text)}"
            lines[max_lines - 1 :] = [chop_cells(lines[max_lines - 1], room - len(ending))[0] + ending]
        return "\n".join(lines)

    def _number_of(self, text: str) -> str:
        return f"[{self._numbers.setdefault(text, len(self._numbers) + 1)}]"


def width_of(text: str) -> float:
    return CHARACTER_WIDTH * max(map(cell_len, text.split("\n")))


def n_lines(text: str) -> int:
    return text.count("\n") + 1


def fonts_for(text: str) -> list[str]:
    """Return the usual fonts, and after them any others that this text needs."""
    needed = [_font_with(character) for character in sorted(set(text)) if not character.isascii()]
    return list(dict.fromkeys([*_usual_fonts(), *filter(None, needed)]))


def _wrapped(text: str, room: int) -> list[str]:
    lines = [""]
    for word in text.split():
        for piece in chop_cells(word, room):
            if lines[-1] and cell_len(f"{lines[-1]} {piece}") > room:
                lines.append("")
            lines[-1] = f"{lines[-1]} {piece}".lstrip()
    return lines


def _can_draw(character: str) -> bool:
    if character.isascii():
        return True
    needs_shaping = unicodedata.bidirectional(character) in ("R", "AL") or unicodedata.category(character)[0] == "M"
    if needs_shaping and matplotlib.__version_info__[:2] < _SHAPES_TEXT_FROM:
        return False
    return _font_with(character) is not None


@cache
def _installed() -> dict[str, str]:
    """Return the file of each upright font by its family's name."""
    fonts = sorted(font_manager.fontManager.ttflist, key=lambda font: (font.name, font.fname))
    upright = [font for font in fonts if font.style == "normal" and font.weight in (400, "normal")]
    # matplotlib's last resort has a box for every character, and its fonts for mathematics put symbols in their places.
    return {font.name: font.fname for font in upright if not font.name.startswith(("Last Resort", "cm", "STIX"))}


def _usual_fonts() -> list[str]:
    return [*[name for name in _PREFERRED_FONTS if name in _installed()][:1], _BUNDLED_FONT]


@cache
def _font_with(character: str) -> str | None:
    for name in (*_usual_fonts(), *_installed()):
        try:
            if font_manager.get_font(_installed()[name]).get_char_index(ord(character)):
                return name
        except (OSError, RuntimeError):  # The font was removed, or has no outlines.
            continue
    return None
