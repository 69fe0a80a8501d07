"""The blocks that a summary or a section is made of, and the room that they take on a screen.

Their text is plain: every view escapes it.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

from rich.cells import cell_len, chop_cells

from dsml_flower.report.charts import Plot, Series, axis, short_number, styled
from dsml_flower.report.formats import COLUMN_GAP, Grid, significant, unbroken_parts
from dsml_flower.support.text import printable

SCREEN_WIDTH = 80
SCREEN_HEIGHT = 40
_WIDEST_TABLE = 120  # A terminal can wrap the cells of such a table to its width. A wider one is cut into several.
_NARROWEST_NAMES = 20  # of a first column that is wrapped
_USUAL_NAMES = 40  # its width in a table that cannot fit the screen anyway
_TABLE_FRAME = 3  # lines: the header, its rule, and a blank one
_INDENT = "  "


class Heading(NamedTuple):
    text: str


class Paragraph(NamedTuple):
    text: str


class Sentences(NamedTuple):
    """Sentences that each start a new line."""

    lines: Sequence[str]
    bold: bool = False


class Remark(NamedTuple):
    kind: str  # such as "Warning" or "Note"
    text: str


class Table(NamedTuple):
    """A table whose first column names the row. A cell is text, a number, or None for an empty one."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    title: str = ""
    footnote: str = ""
    text_columns: tuple[int, ...] = ()  # These are aligned left in a terminal, like the first.

    @classmethod
    def of(cls, grid: Grid, title: str = "", footnote: str = "", text_columns: tuple[int, ...] = ()) -> "Table":
        return cls(grid.header, grid.rows, title, footnote, text_columns)

    @property
    def grid(self) -> Grid:
        return Grid([str(name) for name in self.header], [[_as_text(cell) for cell in row] for row in self.rows])


class Chart(NamedTuple):
    """Lines through (x, y) points, by name. The page draws them, and a terminal gives their ranges."""

    title: str
    lines: Mapping[str, Sequence[Sequence[float]]]
    x: str = "x"  # the titles of the axes
    y: str = "y"

    @property
    def plot(self) -> Plot:
        series = []
        for index, (name, points) in enumerate(self.lines.items()):
            finite = [(float(x), float(y)) for x, y in points if math.isfinite(x) and math.isfinite(y)]
            series.append(Series(name, finite, *styled(index), marks=len(finite) == 1))
        all_points = [point for line in series for point in line.points] or [(0.0, 0.0)]
        x_axis = axis(self.x, [x for x, _ in all_points], short_number)
        y_axis = axis(self.y, [y for _, y in all_points], short_number)
        return Plot(self.title, x_axis, y_axis, series)


Block = Heading | Paragraph | Sentences | Remark | Table | Chart | Plot
TextBlock = Sentences | Remark | Table  # what a terminal can show


def _as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if cell is None:
        return ""
    if isinstance(cell, bool) or not isinstance(cell, Real):
        return str(cell)
    if isinstance(cell, Integral):
        return f"{cell:,}"
    return significant(float(cell))


def as_text_block(block: Block) -> TextBlock:
    """Return what stands for a block in a terminal."""
    match block:
        case Heading(text):
            return Sentences([text], bold=True)
        case Paragraph(text):
            return Sentences([text])
        case Chart():
            return _ranges_of(block.plot)
        case Plot():
            return _ranges_of(block)
    return block


def _ranges_of(plot: Plot) -> Table:
    """Return a table of the range of x and of y on each line of a plot."""
    rows = []
    for line in plot.series:
        if line.points:
            ranges = [f"{min(values):.4g} to {max(values):.4g}" for values in zip(*line.points, strict=True)]
            rows.append([line.name, *ranges])
    return Table(["line", plot.x.title, plot.y.title], rows, plot.title, "report.html has the chart.")


def height(blocks: Iterable[Block]) -> int:
    """Return the number of lines that the blocks take, where a sentence is one however long it is."""
    n_lines = 0
    for block in map(as_text_block, blocks):
        match block:
            case Sentences(sentences, bold):
                n_lines += len(sentences)
                if bold:
                    n_lines += 1  # A blank line follows.
            case Remark():
                n_lines += 1
            case Table():
                n_lines += len(with_wrapped_names(block.grid).rows) + _TABLE_FRAME
                n_lines += len(block.title.splitlines()) + len(block.footnote.splitlines())
    return n_lines


def in_parts(grid: Grid, title: str = "", footnote: str = "") -> Iterator[Table]:
    """Cut a table of many columns into several, each with the names of the rows."""
    parts = [[0]]
    for column in range(1, len(grid.header)):
        has_two_of_figures = len(parts[-1]) > 2  # Column 0, the names, starts every part.
        if has_two_of_figures and grid.with_columns([*parts[-1], column]).width > _WIDEST_TABLE:
            parts.append([0])
        parts[-1].append(column)
    for part in parts:
        part_title = title if part is parts[0] else ""
        part_footnote = footnote if part is parts[-1] else ""
        yield Table.of(grid.with_columns(part), part_title, part_footnote)


def with_wrapped_names(grid: Grid) -> Grid:
    """Return the table with each name that would push its figures off the screen continued on further lines."""
    width_of_figures = grid.with_columns(range(1, len(grid.header))).width + COLUMN_GAP
    room = SCREEN_WIDTH - width_of_figures
    if room < _NARROWEST_NAMES:  # No wrapping would make it fit.
        room = _USUAL_NAMES
    rows = []
    for name, *cells in grid.rows:
        first, *rest = _wrapped(printable(name), room)
        rows.append([first, *cells])
        rows += [[part, *[""] * len(cells)] for part in rest]
    return Grid(grid.header, rows)


def _wrapped(name: str, room: int) -> list[str]:
    """Break a name into lines of at most `room` cells, of which all but the first are indented."""
    if cell_len(name) <= room:
        return [name]
    lines = [""]
    for word in unbroken_parts(name):
        for piece in chop_cells(word, room - len(_INDENT)):
            if lines[-1].strip() and cell_len((lines[-1] + piece).rstrip()) > room:
                lines.append(_INDENT)
            lines[-1] += piece
    return [line.rstrip() for line in lines if line.strip()]
