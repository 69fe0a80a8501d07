"""Writes a finished plan's manuscript, its figures and its page."""

import hashlib
import re
import zipfile
from itertools import count
from pathlib import Path

from dsml_flower.analyses.plan.paper import Paper
from dsml_flower.support.files import write_atomically
from dsml_flower.support.log import log

MANUSCRIPT = "manuscript.docx"
_FIGURES = "figures"
_OUR_FIGURE = re.compile(r"figure-S?\d+\.png")


def write_paper(paper: Paper, folder: Path) -> list[str]:
    """Write manuscript.docx, report.html and the figures, and return their names, relative to the folder."""
    from dsml_flower.analyses.plan.manuscript.composing import compose
    from dsml_flower.analyses.plan.manuscript.content import Picture
    from dsml_flower.analyses.plan.manuscript.page import as_page
    from dsml_flower.analyses.plan.manuscript.word.document import as_word

    manuscript = compose(paper)
    files = {MANUSCRIPT: as_word(manuscript), "report.html": as_page(manuscript, paper).encode(errors="replace")}
    files |= {f"{_FIGURES}/{block.file_name}": block.png for block in manuscript.blocks if isinstance(block, Picture)}
    rescued = _edited_manuscript(folder)
    write_atomically({folder / name: content for name, content in (rescued | files).items()})
    for name in rescued:
        log.warning("%s had been edited, so it is kept as %s.", MANUSCRIPT, name)
    for path in (folder / _FIGURES).glob("*.png"):
        if _OUR_FIGURE.fullmatch(path.name) and f"{_FIGURES}/{path.name}" not in files:
            path.unlink()
    return list(files)


def _edited_manuscript(folder: Path) -> dict[str, bytes]:
    """Return the folder's manuscript under a name to keep it by, if somebody has written in it."""
    path = folder / MANUSCRIPT
    if not path.is_file() or _is_as_we_wrote_it(path):
        return {}
    names = ("manuscript.previous.docx" if number == 1 else f"manuscript.previous-{number}.docx" for number in count(1))
    return {next(name for name in names if not (folder / name).exists()): path.read_bytes()}


def _is_as_we_wrote_it(path: Path) -> bool:
    """Return whether the digest in its properties is still that of its text."""
    try:
        with zipfile.ZipFile(path) as package:
            digest = hashlib.sha256(package.read("word/document.xml")).hexdigest()
            return digest.encode() in package.read("docProps/core.xml")
    except (zipfile.BadZipFile, KeyError):
        return False
