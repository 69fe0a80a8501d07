"""What the authors must read and the journal need not: the analyses' warnings and notes."""

from collections.abc import Iterator, Mapping, Sequence

from dsml_flower.analyses.describe.report.section import TableOne
from dsml_flower.analyses.plan.manuscript.capitals import keeps_its_capital
from dsml_flower.analyses.plan.manuscript.content import Block, Heading, Listing, Paragraph
from dsml_flower.analyses.plan.manuscript.names import SITE
from dsml_flower.analyses.plan.manuscript.subject import Subject, levels_in, source_columns
from dsml_flower.analyses.plan.paper import Paper
from dsml_flower.report import words
from dsml_flower.support.setting_names import settings_as, spelled
from dsml_flower.support.text import listed

_MAX_NAMED = 20


def notes_to_authors(subjects: Sequence[Subject], paper: Paper) -> Iterator[Block]:
    yield Heading("Notes to the authors", starts_page=True)
    yield Paragraph.of("These notes are no part of the paper.", "Read them, and remove them before you submit it.")
    with settings_as("toml"):
        remarks = {subject: _remarks(subject) for subject in subjects}
        of_all = [f"Warning: {spelled(text)}" for text in paper.warnings]
    if len(subjects) > 1:
        of_all += [text for text in remarks[subjects[0]] if all(text in others for others in remarks.values())]
    of_all += _on_uncounted_gaps(subjects)
    if of_all:
        yield from (Heading("All analyses", level=2), Listing(of_all))
    for subject in subjects:
        own = [text for text in remarks[subject] if text not in of_all]
        if own:
            yield from (Heading(f"{subject.heading} [{subject.part.name}]", level=2), Listing(own))
    if not of_all and not any(remarks.values()):
        yield Paragraph.of("The analyses gave no warnings.")
    unnamed = [*_unnamed(subjects), *_with_capitals(paper.names)]
    if unnamed:
        yield from (Heading("Printed names", level=2), Listing(unnamed))


def _remarks(subject: Subject) -> list[str]:
    remarks = [f"{kind}: {text}" for kind, text in words.remarks(subject.report)]
    table = subject.report.section(TableOne)
    if table is not None and table.comparison is not None and table.comparison.test is None:
        remarks.append(spelled(f"Note: There is no log-rank test: {table.comparison.obstacle}"))
    return [*remarks, *map(spelled, subject.remarks)]


def _on_uncounted_gaps(subjects: Sequence[Subject]) -> Iterator[str]:
    """Yield the note, if rows were left out for gaps that no analysis counts by variable."""
    for subject in subjects:
        shows_gaps = subject.part.kind == "describe" and subject.report.settings.get("complete-cases") is False
        if shows_gaps or subject.report.settings.get("impute"):
            return
    if any(subject.report.rows_flow and subject.report.rows_flow.incomplete for subject in subjects):
        yield (
            "Note: The paper does not count each variable's missing values, as STROBE asks (item 14b). To get them, "
            "add a description of the models' columns with complete-cases = false."
        )


def _unnamed(subjects: Sequence[Subject]) -> Iterator[str]:
    """Yield the columns, and the levels that are only codes, to which the plan gives no name."""
    columns: dict[str, None] = {}
    codes: dict[str, None] = {}
    answers: dict[str, None] = {}
    for subject in subjects:
        names = subject.names
        used = [*source_columns(subject.report), subject.report.label, subject.time_column]
        columns |= {column: None for column in used if column and not names.has_column(column)}
        for column, level in levels_in(subject.report):
            is_of_one_event = column == subject.report.label and not subject.report.settings.get("competing")
            if not level.isdigit() or is_of_one_event or names.has_level(column, level):
                continue
            if names.reads_as_no_and_yes(column):
                answers[column] = None
            else:
                codes[f"{column}={level}"] = None
    if columns:
        yield f"These columns are printed as the files spell them: {listed(columns, _MAX_NAMED)}."
    if codes:
        yield f"These levels are printed as their codes: {listed(codes, _MAX_NAMED)}."
    if answers:
        yield f"In these columns, 0 is printed as no and 1 as yes: {listed(answers, _MAX_NAMED)}."
    if columns or codes or answers:
        yield "To change that, give their names under [names] in the plan, and run it again."


def _with_capitals(given: Mapping[str, str]) -> Iterator[str]:
    names = [name for key, name in given.items() if not key.startswith(f"{SITE}=") and keeps_its_capital(name)]
    if names:
        yield (
            f"These names keep their capital inside a sentence: {listed(dict.fromkeys(names), _MAX_NAMED)}. "
            "Write any that should not in lower case."
        )
