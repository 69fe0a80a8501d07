"""Reports in a terminal. Everything is printed as plain text, so no name can act as markup or move the cursor."""

import io
from collections.abc import Iterable, Iterator

from rich import box
from rich.cells import cell_len, chop_cells
from rich.console import Console, RenderableType
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from dsml_flower.report import summary
from dsml_flower.report.contents import Comparison, Report
from dsml_flower.report.words import Grid, unbroken_parts
from dsml_flower.wording.settings import spelled
from dsml_flower.wording.text import printable

_NARROWEST_NAMES, _USUAL_NAMES = 20, 40  # of a first column that is wrapped
_COLOURS = {"Warning": "yellow", "Absent": "yellow", "Failed": "red", "Problem": "red"}


def line(text: str, style: str = "") -> Text:
    return Text("\n".join(map(printable, text.split("\n"))), style=style)


def remark(kind: str, text: str) -> Text:
    return Text.assemble((f"{kind}: ", f"bold {_COLOURS.get(kind, '')}"), line(spelled(text)))


def table(grid: Grid, left: Iterable[int] = ()) -> Table:
    shown = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for at, name in enumerate(grid.header):
        shown.add_column(Text(printable(name)), justify="left" if at in (0, *left) else "right", overflow="fold")
    for row in grid.rows:
        shown.add_row(*(Text(printable(cell)) for cell in row))
    return shown


def show(parts: Iterable[RenderableType], console: Console | None = None) -> None:
    """Neither a sentence nor a table is broken in a file or a pipe, where there is no width to keep to."""
    console = console or Console(highlight=False)
    for part in parts:
        if isinstance(part, Table) and not console.is_terminal:
            console.width = Measurement.get(console, console.options.update_width(10_000), part).maximum
        console.print(part, soft_wrap=not console.is_terminal and not isinstance(part, Table))


def as_text(parts: Iterable[RenderableType]) -> str:
    buffer = io.StringIO()
    show(parts, Console(file=buffer, force_terminal=False, force_jupyter=False, color_system=None))
    return buffer.getvalue()


def run_summary(report: Report, verbose: bool = False) -> Iterator[RenderableType]:
    return _rendered(summary.of_run(report, verbose))


def comparison_summary(report: Comparison, verbose: bool = False) -> Iterator[RenderableType]:
    return _rendered(summary.of_comparison(report, verbose))


def _rendered(blocks: Iterable[summary.Block]) -> Iterator[RenderableType]:
    """A blank line sets off each table, and the result from what follows it."""
    previous: summary.Block | None = None
    for block in blocks:
        after_result = isinstance(previous, summary.Sentences) and previous.bold
        beside_table = isinstance(previous, summary.Titled) or isinstance(block, summary.Titled)
        if previous is not None and (after_result or beside_table):
            yield line("")
        previous = block
        match block:
            case summary.Sentences(lines, bold):
                yield from (line(sentence, "bold" if bold else "") for sentence in lines)
            case summary.Remark(kind, text):
                yield remark(kind, text)
            case summary.Titled(title, grid, footnote, left):
                if title:
                    yield line(title, "bold")
                yield table(_with_wrapped_names(grid), left)
                if footnote:
                    yield line(footnote)


def _with_wrapped_names(grid: Grid) -> Grid:
    """A name that would push its figures off the screen goes on over further lines."""
    figures = grid.with_columns(range(1, len(grid.header))).width + 2
    room = summary.SCREEN_WIDTH - figures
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
