"""The widths of a table's columns, in points, such that no figure is broken over two lines."""

from collections.abc import Iterator
from dataclasses import replace

from rich.cells import cell_len

from dsml_flower.analyses.plan.manuscript.content import Table
from dsml_flower.analyses.plan.manuscript.word.styles import CELL_MARGIN, LEVEL_INDENT, TABLE_POINTS

_NARROW = " .,:;()/ijltfr"  # In Times, these are a third of an em or less, and digits are half of one.
_WIDE = "%mwMW"
_SHORT_HEADING = 8  # characters, which stay on one line
_MIN_NAMES = 105
_MAX_NAMES = 230
_MAX_FIGURES = 130  # A longer cell is text, and may wrap.
_MAX_SPARE = 30  # that a column of figures is given beyond its need


def width_of(text: str) -> float:
    ems = 0.0
    for character in text:
        if character in _NARROW:
            ems += 0.31
        elif character in _WIDE or character.isupper():
            ems += 0.8
        else:
            ems += 0.54 * cell_len(character)
    return ems * TABLE_POINTS + 2 * CELL_MARGIN + 2


def _needs(table: Table) -> list[float]:
    """Return the width that each column would like. A header may wrap between its words."""
    rows = [table.cells_of(row) for row in table.rows]
    needs = []
    for column, heading in enumerate(table.header):
        words = heading.split() if len(heading) > _SHORT_HEADING else [heading]
        texts = [*words, *(cells[column] for cells in rows)]
        needs.append(max(map(width_of, texts), default=0))
    return [min(needs[0] + LEVEL_INDENT, _MAX_NAMES), *(min(need, _MAX_FIGURES) for need in needs[1:])]


def fits(table: Table, room: float) -> bool:
    names, *figures = _needs(table)
    return min(names, _MIN_NAMES) + sum(figures) <= room


def column_widths(table: Table, room: float) -> list[float]:
    names, *figures = _needs(table)
    spare = max(room - names - sum(figures), 0)
    # The names take what is left, so that few columns do not lie a page apart from them.
    share = min(spare / len(table.header), _MAX_SPARE) if len(figures) > 2 else spare / len(table.header)
    widths = [need + share for need in figures]
    return [room - sum(widths), *widths]


def in_parts(table: Table, room: float) -> Iterator[Table]:
    """Cut a table that is too wide into several, each with the names of the rows. The last has the notes."""
    parts = [[0]]
    for column in range(1, len(table.header)):
        if len(parts[-1]) > 1 and not fits(table.with_columns([*parts[-1], column]), room):
            parts.append([0])
        parts[-1].append(column)
    for part in parts:
        yield replace(table.with_columns(part), notes=table.notes if part is parts[-1] else ())
