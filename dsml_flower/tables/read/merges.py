"""Merged cells. A workbook stores the value in the first of them, and shows it for all."""

from typing import Any

import numpy as np

from dsml_flower.tables.read.layout import Layout, Row
from dsml_flower.tables.read.sheet_survey import Merge


def widen_header(layout: Layout, head: list[Row], merges: list[Merge]) -> Layout:
    """A header of several rows, in which each column has its lowest name."""
    at = layout.start - 1
    tall = [(top, bottom) for (top, _), (bottom, _) in merges if top <= at <= bottom < len(head) and top < bottom]
    if layout.header is None or not tall:
        return layout
    rows = head[min(tall)[0] : max(bottom for _, bottom in tall) + 1]
    names = [next(filter(None, cells), "") for cells in zip(*(row.cells for row in reversed(rows)), strict=True)]
    return Layout(Row(layout.header.line, names), rows[-1].line)


def fill(cells: np.ndarray, rows: np.ndarray, names: list[str], merges: list[Merge]) -> None:
    """`cells` holds the sheet's `rows` that have a value of their own, so a tall row is still one row."""
    for (top, left), (bottom, right) in merges:
        first, end = np.searchsorted(rows, [top, bottom + 1])
        if first == end or rows[first] != top or left >= len(names):
            continue
        value: Any = cells[first, left]
        if right > left and sum(cell is not None for cell in cells[first]) == 1:
            continue  # a heading or a footnote across the table
        for column in range(left, min(right + 1, len(names))):
            if column == left or names[column]:  # otherwise the column is merely drawn wide
                cells[first:end, column] = [value if cell is None else cell for cell in cells[first:end, column]]
