"""What a study's summary holds, and in which order. The terminal and a notebook both show it.

The result comes first, then the rows behind it, then each warning, then one line on what left the sites.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dsml_flower.report import (
    coefficient_tables,
    comparison_words,
    description_words,
    headlines,
    prediction_words,
    regression_words,
    words,
)
from dsml_flower.report.coefficient_tables import UNADJUSTED, Line
from dsml_flower.report.contents import Comparison, Estimates, Report, TableOne, Vote
from dsml_flower.report.words import Grid
from dsml_flower.wording.settings import spelled
from dsml_flower.wording.text import counted

SCREEN_WIDTH = 80
_WIDEST_TABLE = 120  # a terminal can wrap the cells of such a table to its width; a wider one is cut into several
_MOST_SITES = 12  # in a table with a line for each
_MOST_TERMS, _MOST_TERMS_IF_VERBOSE = 60, 150


class Sentences(NamedTuple):
    lines: Sequence[str]
    bold: bool = False


class Titled(NamedTuple):
    title: str
    grid: Grid
    footnote: str = ""
    left: tuple[int, ...] = ()  # the columns of text, besides the first


class Remark(NamedTuple):
    kind: str
    text: str


Block = Sentences | Titled | Remark


def of_run(report: Report, verbose: bool = False) -> Iterator[Block]:
    if results := headlines.results(report):
        yield Sentences(results, bold=True)
    if report.estimates:
        yield from _regression(report, report.estimates, verbose)
    if report.table1:
        yield from _description(report.table1, verbose)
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


def _regression(report: Report, estimates: Estimates, verbose: bool) -> Iterator[Block]:
    family, fits = estimates.family, coefficient_tables.fits_shown(estimates)
    room = _MOST_TERMS_IF_VERBOSE if verbose else _MOST_TERMS
    unshown = 0
    for title, terms in coefficient_tables.groups(estimates, report.label, report.follow_up).items():
        lines = coefficient_tables.lines_of(terms)
        shown = lines[:room]
        room -= len(shown)
        unshown += len(lines) - len(shown)
        if not shown:
            continue
        yield from _coefficients(title, shown, family, fits)
        intercepts = coefficient_tables.intercepts(terms, family)
        if verbose and intercepts.rows:
            yield Titled("", intercepts)
    if unshown:
        yield Sentences([f"The other {counted(unshown, 'term')} are in coefficients.csv and report.html."])
    if verbose:
        footnote = regression_words.coefficients_footnote(estimates)
        yield Sentences([text for text in (footnote, regression_words.fit(estimates)) if text])
    tests = regression_words.tests(estimates, single_lines=verbose)
    if tests.rows:
        yield Titled("Tests of whole terms", tests, left=(1,))
    spread = regression_words.heterogeneity(report)
    if spread.rows:
        yield Titled("Differences among the sites' own estimates, which are in report.html", spread)


def _coefficients(title: str, lines: Sequence[Line], family: str, fits: Sequence[str]) -> Iterator[Titled]:
    """The fullest table that fits a screen."""
    effects = coefficient_tables.effects_only(lines, family)
    if len(fits) > 2:  # three fits are too wide side by side
        yield from _coefficients(title, lines, family, fits[:2])
        crude = [line for line in effects if UNADJUSTED in line.fits]
        yield Titled("", coefficient_tables.table(crude, family, [UNADJUSTED], errors=False))
        return
    lean = coefficient_tables.table(effects, family, fits, errors=False, all_p=False)
    grids = (
        coefficient_tables.table(lines, family, fits),
        coefficient_tables.table(effects, family, fits, errors=False),
        lean,
        _with_intervals_in_brackets(lean),
    )
    yield Titled(title, next((grid for grid in grids if grid.width <= SCREEN_WIDTH), grids[-1]))


def _with_intervals_in_brackets(grid: Grid) -> Grid:
    """Each interval shares a column with its figure, which is narrower than a column of its own."""
    header: list[str] = []
    columns: list[list[str]] = []
    for at, name in enumerate(grid.header):
        cells = [row[at] for row in grid.rows]
        if name != "95% CI":
            header.append(name)
            columns.append(cells)
            continue
        intervals = [f" ({cell})" if cell else "" for cell in cells]
        width = max(map(len, intervals), default=0)
        header[-1] += " (95% CI)"
        columns[-1] = [
            figure + interval.rjust(width) if interval else figure
            for figure, interval in zip(columns[-1], intervals, strict=True)
        ]
    return Grid(header, [list(row) for row in zip(*columns, strict=True)])


def _description(found: TableOne, verbose: bool) -> Iterator[Block]:
    grid = description_words.table(found)
    grid, footnote = (grid, description_words.FOOTNOTE) if verbose else description_words.shortened(grid)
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
