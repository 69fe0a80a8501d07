"""Reports in a terminal. Everything is printed as plain text, so no name can act as markup or move the cursor."""

import io
from collections.abc import Iterable, Iterator

from rich import box
from rich.console import Console, RenderableType
from rich.measure import Measurement
from rich.table import Table as RichTable
from rich.text import Text

from dsml_flower.report import summary
from dsml_flower.report.blocks import Remark, Sentences, Table, TextBlock, with_wrapped_names
from dsml_flower.report.comparison import Comparison
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import Grid
from dsml_flower.support.setting_names import spelled
from dsml_flower.support.text import printable

_UNLIMITED_WIDTH = 10_000
_COLOURS = {"Warning": "yellow", "Absent": "yellow", "Failed": "red", "Problem": "red"}


def line(text: str, style: str = "") -> Text:
    """Return the text with its control characters spelled out, but for its line breaks."""
    return Text("\n".join(map(printable, text.split("\n"))), style=style)


def remark(kind: str, text: str) -> Text:
    """Return a line such as `Warning: ...`, with its settings spelled for this reader."""
    return Text.assemble((f"{kind}: ", f"bold {_COLOURS.get(kind, '')}"), line(spelled(text)))


def table(grid: Grid, left: Iterable[int] = ()) -> RichTable:
    """Return a table whose first column, and those in `left`, are aligned left."""
    shown = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    left_columns = {0, *left}
    for column, name in enumerate(grid.header):
        shown.add_column(Text(printable(name)), justify="left" if column in left_columns else "right", overflow="fold")
    for row in grid.rows:
        shown.add_row(*(Text(printable(cell)) for cell in row))
    return shown


def show(parts: Iterable[RenderableType], console: Console | None = None) -> None:
    """Print the parts. No sentence or table is broken in a file or a pipe, where there is no width to keep to."""
    console = console or Console(highlight=False)
    for part in parts:
        if isinstance(part, RichTable) and not console.is_terminal:
            console.width = Measurement.get(console, console.options.update_width(_UNLIMITED_WIDTH), part).maximum
        console.print(part, soft_wrap=not console.is_terminal and not isinstance(part, RichTable))


def as_text(parts: Iterable[RenderableType]) -> str:
    buffer = io.StringIO()
    show(parts, Console(file=buffer, force_terminal=False, force_jupyter=False, color_system=None))
    return buffer.getvalue()


def run_summary(report: Report, verbose: bool = False) -> Iterator[RenderableType]:
    return _rendered(summary.of_run(report, verbose))


def comparison_summary(report: Comparison, verbose: bool = False) -> Iterator[RenderableType]:
    return _rendered(summary.of_comparison(report, verbose))


def _rendered(blocks: Iterable[TextBlock]) -> Iterator[RenderableType]:
    """Yield what to print. A blank line sets off each table, and the result from what follows it."""
    previous: TextBlock | None = None
    for block in blocks:
        after_result = isinstance(previous, Sentences) and previous.bold
        beside_table = isinstance(previous, Table) or isinstance(block, Table)
        if previous is not None and (after_result or beside_table):
            yield line("")
        previous = block
        match block:
            case Sentences(lines, bold):
                yield from (line(sentence, "bold" if bold else "") for sentence in lines)
            case Remark(kind, text):
                yield remark(kind, text)
            case Table(title=title, footnote=footnote):
                if title:
                    yield line(title, "bold")
                yield table(with_wrapped_names(block.grid), block.text_columns)
                if footnote:
                    yield line(footnote)
