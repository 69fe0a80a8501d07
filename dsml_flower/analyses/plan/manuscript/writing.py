"""Writes a finished plan's manuscript and its page."""

import io
from pathlib import Path

from markupsafe import escape

from dsml_flower.analyses.plan.paper import Paper
from dsml_flower.support.files import write_atomically


def write_paper(paper: Paper, folder: Path) -> list[str]:
    """Write manuscript.docx and report.html, and return the names of the files written, relative to the folder."""
    import docx

    document = docx.Document()
    word = io.BytesIO()
    document.save(word)
    files = {"manuscript.docx": word.getvalue(), "report.html": f"<h1>{escape(paper.title or '')}</h1>".encode()}
    write_atomically({folder / name: content for name, content in files.items()})
    return list(files)
