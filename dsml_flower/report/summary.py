"""What a study's summary holds, and in which order. The terminal and a notebook both show it.

The result comes first, then the rows behind it, then each warning, then one line on what left the sites.
"""

from collections.abc import Iterator, Sequence

from dsml_flower.report import comparison_words, headlines, prediction_words, two_stage_words, words
from dsml_flower.report.blocks import (
    SCREEN_HEIGHT,
    SCREEN_WIDTH,
    Sentences,
    Table,
    TextBlock,
    as_text_block,
    height,
    in_parts,
)
from dsml_flower.report.comparison import Comparison
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import Grid
from dsml_flower.support.setting_names import spelled

MAX_SITES = 12  # in a table with a line for each


def of_run(report: Report, verbose: bool = False) -> list[TextBlock]:
    """Return the summary of a study: its headlines, its sections, and then what every study says."""
    results = headlines.results(report)
    opening: list[TextBlock] = [Sentences(results, bold=True)] if results else []
    blocks = list(_after_the_sections(report, verbose))
    # The first section is usually the longest, so it is laid out last, in the room that the others leave.
    for section in reversed(report.sections):
        room = SCREEN_HEIGHT - height([*opening, *blocks]) - 1  # A command ends with a line on the files it saved.
        blocks[:0] = [as_text_block(block) for block in section.summary(report, verbose, room)]
    return opening + blocks


def _after_the_sections(report: Report, verbose: bool) -> Iterator[TextBlock]:
    """Yield the tables of scores, the account of the rows, the remarks, and what left the sites."""
    if verbose:
        yield from _all_scores(report)
        yield Table.of(words.traffic(report), "What left each site", "\n".join(words.learnt(report.learnt)))
    elif _shows_scores_by_site(report):
        yield _scores_by_site(report)
    yield Sentences(headlines.account(report))
    yield from words.remarks(report, verbose)
    yield Sentences([words.disclosure(report)])


def of_comparison(report: Comparison, verbose: bool = False) -> Iterator[TextBlock]:
    """Yield the summary of a comparison. Unless `verbose`, the table of one skew is cut to fit a screen."""
    yield Sentences(comparison_words.results(report), bold=True)
    if len(report.splits) > 1:
        yield from in_parts(comparison_words.by_skew(report))
    elif verbose:
        yield Table.of(comparison_words.table(report, report.splits[0]))
    else:
        shown = comparison_words.with_best_sites(report, report.splits[0])
        grid = _narrowed(comparison_words.table(report, shown), comparison_words.least_needed(report))
        is_cut = len(shown.results) < len(report.splits[0].results)
        yield Table.of(grid, footnote=spelled("⟦verbose=True⟧ shows every site's own models.") if is_cut else "")
    yield Sentences(comparison_words.account(report))
    yield from words.remarks(report, verbose)
    yield Sentences([words.NOT_ANONYMITY])


def _narrowed(grid: Grid, spare: Sequence[str]) -> Grid:
    """Return the table with only those of the `spare` columns that fit a screen. The last is the most wanted."""

    def without(names: set[str]) -> Grid:
        return grid.with_columns([column for column, name in enumerate(grid.header) if name not in names])

    left_out = set(spare)
    for name in reversed(spare):
        if without(left_out - {name}).width <= SCREEN_WIDTH:
            left_out.discard(name)
    return without(left_out)


def _shows_scores_by_site(report: Report) -> bool:
    """Return whether the sites' own scores are the result, or nothing else is. The page always has them."""
    if report.validation is None:
        return False
    if report.has_result_besides_scores and not prediction_words.scores_whole_sites(report):
        return False
    by_site = [site.scores for site in report.validation.sites if site.scores]
    n_sites = sum(any(scores.of(name) is not None for name in scores.figures) for scores in by_site)
    return 1 < n_sites <= MAX_SITES


def _scores_by_site(report: Report) -> Table:
    """Return the table of the leading measures at each site, with as many columns as fit a screen."""
    grid = prediction_words.leading_scores(report)
    footnotes = prediction_words.leading_footnotes(report)
    further_measures = grid.header[3:]  # These follow the site, its rows and the first measure.
    spare_columns = ["rows", *reversed(further_measures)]
    return Table.of(_narrowed(grid, spare_columns), footnote="\n".join(footnotes))


def _all_scores(report: Report) -> Iterator[TextBlock]:
    """Yield every table of tuning and scores, for a verbose summary."""
    if report.tuning:
        yield Table.of(prediction_words.tuning(report.tuning), "Tuning", prediction_words.TUNING_FOOTNOTE)
    summaries = report.validation.two_stage if report.validation else {}
    if summaries:
        yield Table.of(two_stage_words.table(summaries), two_stage_words.TITLE, two_stage_words.footnote(summaries))
    scores = prediction_words.scores(report)
    if scores.rows:
        yield from in_parts(scores, "Scores", prediction_words.scores_footnote(report))
    grids = prediction_words.clinical(report)
    if grids:
        if report.event:
            grids |= prediction_words.confusions(report)
        yield from (Table.of(grid, title) for title, grid in grids.items())
        footnote = prediction_words.clinical_footnote(report)
        if footnote:
            yield Sentences([footnote])
    validation = report.validation
    if validation and validation.verdict:
        title = f"Did joining help? {prediction_words.verdicts_title(validation)}"
        verdicts = prediction_words.verdicts(validation)
        column_of_words = len(verdicts.header) - 1
        yield Table.of(verdicts, title, text_columns=(column_of_words,))
