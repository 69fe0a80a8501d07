"""The parts of a summary, and the room that they take on a screen."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len, chop_cells

from dsml_flower.report.words import Grid, unbroken_parts
from dsml_flower.support.text import printable

SCREEN_WIDTH, SCREEN_HEIGHT = 80, 40
_NARROWEST_NAMES, _USUAL_NAMES = 20, 40  # of a first column that is wrapped
_TABLE_FRAME = 3  # lines: the header, its rule, and a blank one


class Sentences(NamedTuple):
    lines: Sequence[str]
    bold: bool = False


class Titled(NamedTuple):
    title: str
    grid: Grid
    footnote: str = ""
    left: tuple[int, ...] = ()  # the columns of text, besides the first


class Remark(NamedTuple):
    kind: str
    text: str


Block = Sentences | Titled | Remark


def height(blocks: Iterable[Block]) -> int:
    """In lines, where a sentence is one however long it is."""
    lines = 0
    for block in blocks:
        match block:
            case Sentences(sentences, bold):
                lines += len(sentences) + (1 if bold else 0)  # a blank line follows the result
            case Remark():
                lines += 1
            case Titled(title, grid, footnote, _):
                lines += len(with_wrapped_names(grid).rows) + _TABLE_FRAME
                lines += len(title.splitlines()) + len(footnote.splitlines())
    return lines


def with_wrapped_names(grid: Grid) -> Grid:
    """A name that would push its figures off the screen goes on over further lines."""
    figures = grid.with_columns(range(1, len(grid.header))).width + 2
    room = SCREEN_WIDTH - figures
    if room < _NARROWEST_NAMES:  # no wrapping would make it fit
        room = _USUAL_NAMES
    rows = []
    for name, *cells in grid.rows:
        first, *rest = _wrapped(printable(name), room)
        rows.append([first, *cells])
        rows += [[part, *[""] * len(cells)] for part in rest]
    return Grid(grid.header, rows)


def _wrapped(name: str, room: int) -> list[str]:
    if cell_len(name) <= room:
        return [name]
    indent, lines = "  ", [""]
    for word in unbroken_parts(name):
        for piece in chop_cells(word, room - len(indent)):
            if lines[-1].strip() and cell_len((lines[-1] + piece).rstrip()) > room:
                lines.append(indent)
            lines[-1] += piece
    return [one.rstrip() for one in lines if one.strip()]
