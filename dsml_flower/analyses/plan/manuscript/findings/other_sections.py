"""A section that the manuscript does not know, such as a plugin's, by way of its blocks."""

import re

from dsml_flower.analyses.plan.manuscript.capitals import opening
from dsml_flower.analyses.plan.manuscript.content import Figure, Row, Table
from dsml_flower.analyses.plan.manuscript.drawing.shapes import Panels
from dsml_flower.analyses.plan.manuscript.numbers import MINUS
from dsml_flower.analyses.plan.manuscript.subject import Subject
from dsml_flower.report import blocks
from dsml_flower.report.charts import Plot
from dsml_flower.report.section import Place, Section

_NEGATIVE = re.compile(r"(?<![^\s(])-(?=\d)")


def other_section(subject: Subject, section: Section) -> list[str]:
    """Add its tables and charts, and return its sentences. A fault in it must not cost the paper."""
    try:
        return _from_blocks(subject, section, list(section.blocks(subject.report)))
    except Exception as error:
        subject.remarks.append(f"The section {type(section).__name__} is missing from the paper, after {error!r}.")
        return []


def _from_blocks(subject: Subject, section: Section, its_blocks: list[blocks.Block]) -> list[str]:
    add = subject.exhibits.add if section.place is Place.RESULT else subject.exhibits.supplement
    heading = "Further results"
    sentences = []
    for block in its_blocks:
        match block:
            case blocks.Heading(text):
                heading = text
            case blocks.Paragraph(text):
                sentences.append(text)
            case blocks.Sentences(lines):
                sentences += lines
            case blocks.Remark(kind, text):
                subject.remarks.append(f"{kind}: {text}")
            case blocks.Table():
                title = block.title or heading
                sentences.append(f"{opening(title)}: see {add(_table(subject, block, title))}.")
            case _:
                plot = block if isinstance(block, Plot) else block.plot
                title = plot.title or heading
                sentences.append(f"{opening(title)}: see {add(Figure(subject.captioned(title), Panels([plot])))}.")
    return sentences


def _table(subject: Subject, table: blocks.Table, title: str) -> Table:
    grid = table.grid
    rows = []
    for name, *cells in grid.rows:
        printed = subject.names.term(name) if subject.names.knows(name) else name
        rows.append(Row([opening(printed), *(_NEGATIVE.sub(MINUS, cell) for cell in cells)][: len(grid.header)]))
    return Table(subject.captioned(title), list(map(opening, grid.header)), rows, table.footnote.splitlines())
