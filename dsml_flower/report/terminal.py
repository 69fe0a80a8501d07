"""Reports in a terminal. Everything is printed as plain text, so no name can act as markup or move the cursor."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator

from rich import box
from rich.console import Console, RenderableType
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from dsml_flower.report import comparison_words, description_words, prediction_words, regression_words, words
from dsml_flower.report.contents import Comparison, Estimates, Report, Vote
from dsml_flower.report.words import Grid
from dsml_flower.wording.settings import spelled
from dsml_flower.wording.text import listed, printable

_MOST_MATRIX_SITES = 12
_MOST_TERMS = 150
_COLOURS = {"Warning": "yellow", "Absent": "yellow", "Failed": "red", "Problem": "red"}


def line(text: str, style: str = "") -> Text:
    return Text("\n".join(map(printable, text.split("\n"))), style=style)


def remark(kind: str, text: str) -> Text:
    return Text.assemble((f"{kind}: ", f"bold {_COLOURS.get(kind, '')}"), line(spelled(text)))


def table(grid: Grid, left: Iterable[int] = ()) -> Table:
    shown = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for at, name in enumerate(grid.header):
        shown.add_column(Text(printable(name)), justify="left" if at in (0, *left) else "right", overflow="fold")
    for row in grid.rows:
        shown.add_row(*(Text(printable(cell)) for cell in row))
    return shown


def show(parts: Iterable[RenderableType], console: Console | None = None) -> None:
    """Neither a sentence nor a table is broken in a file or a pipe, where there is no width to keep to."""
    console = console or Console(highlight=False)
    for part in parts:
        if isinstance(part, Table) and not console.is_terminal:
            console.width = Measurement.get(console, console.options.update_width(10_000), part).maximum
        console.print(part, soft_wrap=not console.is_terminal and not isinstance(part, Table))


def as_text(parts: Iterable[RenderableType]) -> str:
    buffer = io.StringIO()
    show(parts, Console(file=buffer, force_terminal=False, force_jupyter=False, color_system=None))
    return buffer.getvalue()


def run_summary(report: Report, verbose: bool = False) -> Iterator[RenderableType]:
    yield from (line(f"{sentence}\n", "bold") for sentence in words.flow(report))
    if report.vote:
        yield from _vote(report, report.vote)
    if report.estimates:
        yield from _regression(report, report.estimates)
    if found := report.table1:
        yield from (table(description_words.table(found)), line(description_words.FOOTNOTE + "\n"))
        if found.survival:
            yield from _titled("Survival", table(description_words.survival(found.survival)))
    yield from _predictions(report)
    if verbose:
        yield from (line("What left each site", "bold"), table(words.traffic(report)))
        yield line("\n".join([*words.learnt(report.learnt), ""]))
    headline = (description_words if report.table1 else prediction_words).headline(report)
    yield from (line(sentence, "bold") for sentence in headline)
    yield line(words.disclosure(report))
    yield from (remark(*one) for one in words.remarks(report))


def comparison_summary(report: Comparison) -> Iterator[RenderableType]:
    splits = report.splits
    yield table(comparison_words.table(report, splits[0]) if len(splits) == 1 else comparison_words.by_skew(report))
    yield line("")
    yield from (line(sentence, "bold") for sentence in comparison_words.headline(report))
    yield line(words.NOT_ANONYMITY)
    yield from (remark(*one) for one in words.remarks(report))


def _titled(title: str, shown: RenderableType) -> Iterator[RenderableType]:
    yield from (line(title, "bold"), shown, line(""))


def _predictions(report: Report) -> Iterator[RenderableType]:
    if report.tuning:
        yield from (line("Tuning", "bold"), table(prediction_words.tuning(report.tuning)))
        yield line(prediction_words.TUNING_FOOTNOTE + "\n")
    if (scores := prediction_words.scores(report)).rows:
        yield from (line("Scores", "bold"), table(scores), line(prediction_words.scores_footnote(report) + "\n"))
    if grids := prediction_words.clinical(report):
        for title, grid in (grids | (prediction_words.confusions(report) if report.event else {})).items():
            yield from _titled(title, table(grid))
        if footnote := prediction_words.clinical_footnote(report):
            yield line(footnote + "\n")
    if (validation := report.validation) and validation.verdict:
        title = f"Did joining help? {prediction_words.verdicts_title(validation)}"
        yield from _titled(title, table(prediction_words.verdicts(validation), [4]))


def _vote(report: Report, vote: Vote) -> Iterator[RenderableType]:
    names = [site.name for site in report.sites]
    if len(names) > _MOST_MATRIX_SITES:
        leaders = [[name, str(votes)] for name, votes in Counter(filter(None, vote.votes)).most_common(5)]
        yield from _titled("Most votes (report.json has the accuracy matrix)", table(Grid(["model", "votes"], leaders)))
        return
    rows = [
        [name, *("-" if value is None else words.percent(value, 2) for value in row)]
        for name, row in zip(names, vote.accuracy_matrix, strict=True)
    ]
    rows.append(
        ["commonest class", *("-" if one is None else words.percent(one, 2) for one in words.vote_baselines(report))]
    )
    grid = Grid(["model of", *names], [*rows, ["votes for", *(one or "-" for one in vote.votes)]])
    yield from _titled("Accuracy of each site's model (row) at each other site (column)", table(grid))


def _regression(report: Report, estimates: Estimates) -> Iterator[RenderableType]:
    yield from _coefficients(estimates, report.label)
    yield line(
        "\n".join(filter(None, [regression_words.coefficients_footnote(estimates), regression_words.fit(estimates)]))
        + "\n"
    )
    if (tests := regression_words.tests(estimates)).rows:
        yield from _titled("Tests of whole terms", table(tests, [1]))
    if (spread := regression_words.heterogeneity(report)).rows:
        yield from _titled("Differences among the sites' own estimates, which are in report.html", table(spread))


def _coefficients(estimates: Estimates, label: str) -> Iterator[RenderableType]:
    groups, printed = regression_words.coefficient_groups(estimates, label), 0
    for title, terms in groups.items():
        if printed and printed + len(terms) > _MOST_TERMS:
            rest = dict.fromkeys(term.outcome or "" for term in estimates.coefficients[printed:])
            yield line(f"The terms of the classes {listed(rest)} are in report.json and report.html.\n")
            return
        yield from _titled(title, table(regression_words.coefficients(terms, estimates.family)))
        printed += len(terms)
