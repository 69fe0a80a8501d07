"""From a finished plan to its manuscript, in the order in which a journal wants it."""

from collections.abc import Iterator, Sequence

from dsml_flower.analyses.plan.manuscript.content import Block, Exhibits, Figure, Heading, Listing, Manuscript, Picture
from dsml_flower.analyses.plan.manuscript.findings.text import results
from dsml_flower.analyses.plan.manuscript.flow_bounds import with_like_bounds
from dsml_flower.analyses.plan.manuscript.methods.references import Citations
from dsml_flower.analyses.plan.manuscript.methods.text import methods
from dsml_flower.analyses.plan.manuscript.notes import notes_to_authors
from dsml_flower.analyses.plan.manuscript.subject import subjects_of
from dsml_flower.analyses.plan.paper import Paper

_UNTITLED = "Methods and results of a federated analysis"


def compose(paper: Paper) -> Manuscript:
    exhibits = Exhibits()
    citations = Citations()
    subjects = subjects_of(with_like_bounds(paper), exhibits)
    findings = list(results(subjects, exhibits))  # The Methods say what befell their tables and figures.
    blocks = [*methods(subjects, citations), *findings]
    blocks += [Heading("References"), Listing(citations.entries, is_numbered=True)]
    blocks += _on_new_page("Tables", exhibits.tables)
    blocks += _on_new_page("Figures", _drawn(exhibits.figures))
    supplement = [*exhibits.supplementary_tables, *_drawn(exhibits.supplementary_figures), *exhibits.equations]
    blocks += _on_new_page("Supplementary material", supplement)
    return Manuscript(paper.title or _UNTITLED, blocks, list(notes_to_authors(subjects, paper)))


def _on_new_page(heading: str, blocks: Sequence[Block]) -> Iterator[Block]:
    if blocks:
        yield Heading(heading, starts_page=True)
        yield from blocks


def _drawn(figures: Sequence[Figure]) -> list[Picture]:
    from dsml_flower.analyses.plan.manuscript.drawing.pictures import picture_of

    return list(map(picture_of, figures))
