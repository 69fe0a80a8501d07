"""The whole plan as one page, with no script and nothing to fetch."""

import base64
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

from dsml_flower.analyses.plan.manuscript.content import Block, Heading, Manuscript, Picture, Table
from dsml_flower.analyses.plan.manuscript.names import Names
from dsml_flower.analyses.plan.paper import Paper
from dsml_flower.report import words
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import Grid
from dsml_flower.report.page import render


class Entry(NamedTuple):
    """A line of the contents."""

    anchor: str
    text: str
    is_indented: bool


def as_page(manuscript: Manuscript, paper: Paper) -> str:
    blocks = [*manuscript.blocks, *manuscript.notes]
    names = Names(paper.names)
    remarks = {remark for part in paper.parts for remark in words.remarks(part.report)}
    return str(
        render(
            "paper.html.jinja",
            __package__,
            title=manuscript.title,
            blocks=[(f"part-{index}", type(block).__name__, block) for index, block in enumerate(blocks)],
            contents=_contents(blocks),
            notes_anchor=f"part-{len(manuscript.blocks)}",
            n_warnings=len(paper.warnings) + sum(kind != "Note" for kind, _ in remarks),
            analyses=[(part, f"./{quote(part.name, safe='')}/report.html") for part in paper.parts],
            traffic=lambda report: _traffic(report, names),
            encoded=lambda png: base64.b64encode(png).decode(),
        )
    )


def _contents(blocks: Sequence[Block]) -> list[Entry]:
    entries = []
    for index, block in enumerate(blocks):
        anchor = f"part-{index}"
        if isinstance(block, Heading) and block.level == 1:
            entries.append(Entry(anchor, block.text, is_indented=False))
        elif isinstance(block, Table | Picture):
            kind = "Table" if isinstance(block, Table) else "Figure"
            entries.append(Entry(anchor, f"{kind} {block.number}. {block.caption}", is_indented=True))
    return entries


def _traffic(report: Report, names: Names) -> Grid:
    grid = words.traffic(report)
    return Grid(grid.header, [[names.site(site), *cells] for site, *cells in grid.rows])
