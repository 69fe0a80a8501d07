"""Writing a paper from results, and reading its Word file back."""

from types import SimpleNamespace

import docx
from docx.table import Table

from dsml_flower.analyses.plan.manuscript.content import Exhibits, Paragraph
from dsml_flower.analyses.plan.manuscript.findings.text import results as write_results
from dsml_flower.analyses.plan.manuscript.methods.references import Citations
from dsml_flower.analyses.plan.manuscript.methods.text import methods
from dsml_flower.analyses.plan.manuscript.subject import subjects_of
from dsml_flower.analyses.plan.manuscript.writing import write_paper
from dsml_flower.analyses.plan.paper import Paper, Part


def paper_of(results, names=None, title=None, **fields):
    """`results` has what `describe`, `simulate` or `evaluate` returned, or its `Report`, by the analysis's name."""
    parts = []
    for name, result in results.items():
        report = getattr(result, "_contents", result)
        kind = report.strategy if report.strategy in ("describe", "evaluate") else "fit"
        parts.append(Part(name=name, kind=kind, title=None, report=report))
    return Paper(title=title, parts=tuple(parts), names=names or {}, **fields)


def text_of(results, names=None):
    """Return the Methods' and the Results' sentences as one text, the references and the exhibits. Nothing is drawn."""
    exhibits = Exhibits()
    citations = Citations()
    subjects = subjects_of(paper_of(results, names), exhibits)
    findings = list(write_results(subjects, exhibits))
    sentences = []
    for block in (*methods(subjects, citations), *findings):
        sentences += block.sentences if isinstance(block, Paragraph) else [block]
    text = " ".join(sentence.text for sentence in sentences)
    return SimpleNamespace(text=text, references=citations.entries, exhibits=exhibits)


def written(folder, results, names=None, title=None, **fields):
    write_paper(paper_of(results, names, title, **fields), folder)
    return read_back(folder)


def read_back(folder):
    """Return the `document`, its `tables` of text by caption, the `paper`'s text, the `notes` and the `page`."""
    document = docx.Document(folder / "manuscript.docx")
    tables = {}
    lines = []
    for block in document.iter_inner_content():
        if isinstance(block, Table):
            tables[lines[-1]] = [[cell.text for cell in row.cells] for row in block.rows]
            lines += [" | ".join(row) for row in tables[lines[-1]]]
        else:
            lines.append(block.text)
    paper, _, notes = "\n".join(lines).partition("Notes to the authors")
    page = (folder / "report.html").read_text("utf-8")
    return SimpleNamespace(document=document, tables=tables, paper=paper, notes=notes, page=page, folder=folder)


def table_with(manuscript, words):
    """Return the rows of the first table with these words in its caption, each by its first cell and by heading."""
    header, *rows = next(rows for caption, rows in manuscript.tables.items() if words in caption)
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}
