"""What a study's summary holds, and in which order. The terminal and a notebook both show it.

The result comes first, then the rows behind it, then each warning, then one line on what left the sites.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from dsml_flower.report import (
    comparison_words,
    description_words,
    headlines,
    prediction_words,
    regression_summary,
    words,
)
from dsml_flower.report.blocks import SCREEN_HEIGHT, SCREEN_WIDTH, Block, Remark, Sentences, Titled, height
from dsml_flower.report.contents import Comparison, Report, TableOne, Vote
from dsml_flower.report.words import Grid
from dsml_flower.support.setting_names import spelled

_WIDEST_TABLE = 120  # a terminal can wrap the cells of such a table to its width; a wider one is cut into several
_MOST_SITES = 12  # in a table with a line for each


def of_run(report: Report, verbose: bool = False) -> Iterator[Block]:
    results = headlines.results(report)
    opening = [Sentences(results, bold=True)] if results else []
    closing = list(_after_estimates(report, verbose))
    room = SCREEN_HEIGHT - height([*opening, *closing]) - 1  # a command ends with a line on the files it saved
    yield from opening
    if report.estimates and verbose:
        yield from regression_summary.in_full(report, report.estimates)
    elif report.estimates:
        yield from regression_summary.within(room, report, report.estimates)
    if report.table1:
        yield from _description(report.table1, verbose)
    yield from closing


def _after_estimates(report: Report, verbose: bool) -> Iterator[Block]:
    if report.vote:
        yield from _vote(report, report.vote, verbose)
    yield from _all_scores(report) if verbose else _scores_by_site(report)
    if verbose:
        yield Titled("What left each site", words.traffic(report), "\n".join(words.learnt(report.learnt)))
    yield Sentences(headlines.account(report))
    yield from (Remark(*remark) for remark in words.remarks(report, verbose))
    yield Sentences([words.disclosure(report)])


def of_comparison(report: Comparison, verbose: bool = False) -> Iterator[Block]:
    yield Sentences(comparison_words.results(report), bold=True)
    if len(report.splits) > 1:
        yield from _in_parts("", comparison_words.by_skew(report))
    elif verbose:
        yield Titled("", comparison_words.table(report, report.splits[0]))
    else:
        shown = comparison_words.with_best_sites(report, report.splits[0])
        grid = _narrowed(comparison_words.table(report, shown), comparison_words.least_needed(report))
        is_cut = len(shown.results) < len(report.splits[0].results)
        yield Titled("", grid, spelled("⟦verbose=True⟧ shows every site's own models.") if is_cut else "")
    yield Sentences(comparison_words.account(report))
    yield from (Remark(*remark) for remark in words.remarks(report, verbose))
    yield Sentences([words.NOT_ANONYMITY])


def _narrowed(grid: Grid, spare: Sequence[str]) -> Grid:
    """With those of the `spare` columns that fit a screen. The last of them is the most wanted."""

    def without(names: set[str]) -> Grid:
        return grid.with_columns([at for at, name in enumerate(grid.header) if name not in names])

    left_out = set(spare)
    for name in reversed(spare):
        if without(left_out - {name}).width <= SCREEN_WIDTH:
            left_out.discard(name)
    return without(left_out)


def _in_parts(title: str, grid: Grid, footnote: str = "") -> Iterator[Titled]:
    """A table of many columns as several, each with the names of the rows."""
    parts = [[0]]
    for column in range(1, len(grid.header)):
        if len(parts[-1]) > 2 and grid.with_columns([*parts[-1], column]).width > _WIDEST_TABLE:
            parts.append([0])
        parts[-1].append(column)
    for part in parts:
        yield Titled(title if part is parts[0] else "", grid.with_columns(part), footnote if part is parts[-1] else "")


def _description(found: TableOne, verbose: bool) -> Iterator[Block]:
    grid = description_words.table(found)
    if verbose:
        footnote = description_words.FOOTNOTE
    else:
        grid, footnote = description_words.shortened(description_words.narrowed(grid))
    yield from _in_parts("", grid, footnote)
    if found.survival:
        yield from _in_parts("Survival", description_words.survival(found.survival))


def _vote(report: Report, vote: Vote, verbose: bool) -> Iterator[Block]:
    names = [site.name for site in report.sites]
    if len(names) <= _MOST_SITES:

        def shares(values: Iterable[float | None]) -> list[str]:
            return ["-" if value is None else words.percent(value, 2) for value in values]

        rows = [[name, *shares(row)] for name, row in zip(names, vote.accuracy_matrix, strict=True)]
        rows.append(["commonest class", *shares(words.vote_baselines(report))])
        rows.append(["votes for", *(name or "-" for name in vote.votes)])
        matrix = Grid(["model of", *names], rows)
        if verbose or matrix.width <= SCREEN_WIDTH:
            yield Titled("Accuracy of each site's model (row) at each other site (column)", matrix)
            return
    leaders = [[name, str(votes)] for name, votes in Counter(filter(None, vote.votes)).most_common(5)]
    yield Titled("Most votes (report.json has the accuracy matrix)", Grid(["model", "votes"], leaders))


def _scores_by_site(report: Report) -> Iterator[Block]:
    """Where the sites' own scores are the result, or nothing else is. The page always has them."""
    scored = [one.scores for one in report.validation.sites if one.scores] if report.validation else []
    sites = sum(any(one.of(name) is not None for name in one.figures) for one in scored)
    if not 1 < sites <= _MOST_SITES or (report.estimates and not prediction_words.scores_whole_sites(report)):
        return
    grid = prediction_words.leading_scores(report)
    cells = [cell for row in grid.rows for cell in row]
    footnotes = []
    if any(" to " in cell for cell in cells):
        footnotes.append("In brackets are 95% intervals.")
    if any(cell.endswith("*") for cell in cells):
        footnotes.append(prediction_words.WITHHELD_FOOTNOTE)
    yield Titled("", _narrowed(grid, ["rows", *reversed(grid.header[3:])]), "\n".join(footnotes))


def _all_scores(report: Report) -> Iterator[Block]:
    if report.tuning:
        yield Titled("Tuning", prediction_words.tuning(report.tuning), prediction_words.TUNING_FOOTNOTE)
    scores = prediction_words.scores(report)
    if scores.rows:
        yield from _in_parts("Scores", scores, prediction_words.scores_footnote(report))
    if grids := prediction_words.clinical(report):
        if report.event:
            grids |= prediction_words.confusions(report)
        yield from (Titled(title, grid) for title, grid in grids.items())
        if footnote := prediction_words.clinical_footnote(report):
            yield Sentences([footnote])
    validation = report.validation
    if validation and validation.verdict:
        title = f"Did joining help? {prediction_words.verdicts_title(validation)}"
        yield Titled(title, prediction_words.verdicts(validation), left=(4,))
