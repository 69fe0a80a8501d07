"""Long figures, cut into several that each fit a page."""

from collections.abc import Sequence

from dsml_flower.analyses.plan.manuscript.content import Figure, Note
from dsml_flower.analyses.plan.manuscript.drawing.shapes import Balance, Drawing, Forest, Panels
from dsml_flower.report.charts import Plot

_MAX_PANELS = 6
_MAX_ROWS = 38
_LONG_NAME = 36  # characters. Such a row takes two lines.


def in_panels(caption: str, plots: Sequence[Plot], notes: Sequence[Note]) -> list[Figure]:
    starts = range(0, len(plots), _MAX_PANELS)
    return _figures(caption, [Panels(plots[start : start + _MAX_PANELS]) for start in starts], notes)


def in_forests(caption: str, forest: Forest, notes: Sequence[Note]) -> list[Figure]:
    pages = _pages([row.name for row in forest.rows], [row.is_indented for row in forest.rows])
    return _figures(caption, [forest._replace(rows=forest.rows[page]) for page in pages], notes)


def in_love_plots(caption: str, balance: Balance, notes: Sequence[Note]) -> list[Figure]:
    names, before, after, limit = balance
    pages = _pages(names, [False] * len(names))
    return _figures(caption, [Balance(names[page], before[page], after[page], limit) for page in pages], notes)


def _pages(names: Sequence[str], indents: Sequence[bool]) -> list[slice]:
    """Return the rows of each page. It ends before a heading, unless its rows are too many for that."""
    starts = [0]
    last_heading = 0
    for index, is_indented in enumerate(indents):
        if not is_indented:
            last_heading = index
        if (
            sum(1 + len(name) // _LONG_NAME for name in names[starts[-1] : index + 1]) > _MAX_ROWS
            and index > starts[-1]
        ):
            starts.append(last_heading if last_heading > starts[-1] else index)
    return [slice(start, end) for start, end in zip(starts, [*starts[1:], len(names)], strict=True)]


def _figures(caption: str, drawings: Sequence[Drawing], notes: Sequence[Note]) -> list[Figure]:
    if len(drawings) == 1:
        return [Figure(caption, drawings[0], notes)]
    return [
        Figure(f"{caption}, part {index} of {len(drawings)}", drawing, notes)
        for index, drawing in enumerate(drawings, start=1)
    ]
