"""Merged cells. A workbook stores the value in the first of them, and shows it for all."""

import numpy as np

from dsml_flower.tables.read.layout import Layout, Row
from dsml_flower.tables.read.sheet_survey import Merge


def widen_header(layout: Layout, head: list[Row], merges: list[Merge]) -> Layout:
    """Extend the header over the rows that its merged cells span. Each column takes its lowest name."""
    header_index = layout.start - 1
    tall_merges = [
        merge for merge in merges if merge.top < merge.bottom and merge.top <= header_index <= merge.bottom < len(head)
    ]
    if layout.header is None or not tall_merges:
        return layout
    top = min(merge.top for merge in tall_merges)
    bottom = max(merge.bottom for merge in tall_merges)
    header_rows = head[top : bottom + 1]
    names = []
    for cells_from_below in zip(*(row.cells for row in reversed(header_rows)), strict=True):
        names.append(next((cell for cell in cells_from_below if cell), ""))
    return Layout(Row(layout.header.line, names), header_rows[-1].line)


def fill_merged_cells(cells: np.ndarray, row_indices: np.ndarray, names: list[str], merges: list[Merge]) -> None:
    """Copy each merged range's value into its empty cells, in place.

    `cells` holds only the sheet's rows that have a value of their own, at `row_indices`, so a tall row stays one row.
    """
    for top, left, bottom, right in merges:
        first, end = np.searchsorted(row_indices, [top, bottom + 1])
        if first == end or row_indices[first] != top or left >= len(names):
            continue
        value = cells[first, left]
        if right > left and sum(cell is not None for cell in cells[first]) == 1:
            continue  # This is a heading or a footnote across the table.
        for column in range(left, min(right + 1, len(names))):
            if column == left or names[column]:  # Otherwise the column is merely drawn wide.
                cells[first:end, column] = [value if cell is None else cell for cell in cells[first:end, column]]
