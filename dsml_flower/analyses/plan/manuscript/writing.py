"""Writes a finished plan's manuscript, its figures and its page."""

import re
from pathlib import Path

from dsml_flower.analyses.plan.paper import Paper
from dsml_flower.support.files import write_atomically

_FIGURES = "figures"
_OUR_FIGURE = re.compile(r"figure-S?\d+\.png")


def write_paper(paper: Paper, folder: Path) -> list[str]:
    """Write manuscript.docx, report.html and the figures, and return their names, relative to the folder."""
    from dsml_flower.analyses.plan.manuscript.composing import compose
    from dsml_flower.analyses.plan.manuscript.content import Picture
    from dsml_flower.analyses.plan.manuscript.page import as_page
    from dsml_flower.analyses.plan.manuscript.word.document import as_word

    manuscript = compose(paper)
    files = {"manuscript.docx": as_word(manuscript), "report.html": as_page(manuscript, paper).encode(errors="replace")}
    files |= {f"{_FIGURES}/{block.file_name}": block.png for block in manuscript.blocks if isinstance(block, Picture)}
    write_atomically({folder / name: content for name, content in files.items()})
    for path in (folder / _FIGURES).glob("*.png"):  # An earlier manuscript may have had more.
        if _OUR_FIGURE.fullmatch(path.name) and f"{_FIGURES}/{path.name}" not in files:
            path.unlink()
    return list(files)
