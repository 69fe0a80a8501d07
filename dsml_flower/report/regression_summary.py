"""A regression's tables in a summary: all of them, or those for which a screen has room."""

from collections.abc import Iterator, Sequence

from dsml_flower.report import coefficient_tables, ratios, regression_words
from dsml_flower.report.blocks import SCREEN_WIDTH, Block, Sentences, Titled, height
from dsml_flower.report.coefficient_tables import UNADJUSTED, Line
from dsml_flower.report.contents import Estimates, Report
from dsml_flower.report.words import Grid, joined
from dsml_flower.support.setting_names import spelled
from dsml_flower.support.text import counted

_FEWEST_TERMS = 15  # that are shown, however many warnings take the screen
_MOST_TERMS_IF_VERBOSE = 150
_TESTS = "Tests of whole terms"
_SPREAD = "Differences among the sites' own estimates, which are in report.html"


def in_full(report: Report, estimates: Estimates) -> Iterator[Block]:
    tables = _Tables(estimates)
    room, unshown = _MOST_TERMS_IF_VERBOSE, 0
    for title, terms in coefficient_tables.groups(estimates, report.label, report.follow_up).items():
        lines = coefficient_tables.lines_of(terms)
        shown = lines[:room]
        room -= len(shown)
        unshown += len(lines) - len(shown)
        if not shown:
            continue
        yield from tables.of(title, shown)
        intercepts = coefficient_tables.intercepts(terms, estimates.family)
        if intercepts.rows:
            yield Titled("", intercepts)
    if unshown:
        yield Sentences([f"coefficients.csv and report.html have {counted(unshown, 'more term')}."])
    footnote = regression_words.coefficients_footnote(estimates)
    yield Sentences([text for text in (footnote, regression_words.fit(estimates)) if text])
    tests, spread = regression_words.tests(estimates), regression_words.heterogeneity(report)
    if tests.rows:
        yield Titled(_TESTS, tests, left=(1,))
    if spread.rows:
        yield Titled(_SPREAD, spread)


def within(room: int, report: Report, estimates: Estimates) -> list[Block]:
    """The first table of estimates, the other tables that fit `room` lines, and a sentence that names the rest."""
    tests, spread = regression_words.tests(estimates, single_lines=False), regression_words.heterogeneity(report)
    # A test against another model was asked for, so its line stays even if the other tests must go.
    asked_for: list[Block] = []
    if estimates.likelihood_ratio:
        asked_for.append(Titled(_TESTS, Grid(tests.header, tests.rows[-1:]), left=(1,)))
    sentences = regression_words.heterogeneity_in_short(report)
    room -= len(sentences) + 2  # for the sentence on the rest, and a blank line

    blocks, left_out = _estimates_within(room - height(asked_for), report, estimates)
    if tests.rows:
        all_tests = Titled(_TESTS, tests, left=(1,))
        if height([*blocks, all_tests]) <= room or asked_for == [all_tests]:
            blocks.append(all_tests)
        else:
            blocks += asked_for
            left_out.append("the tests of whole terms")
    if spread.rows:
        if height([*blocks, Titled(_SPREAD, spread)]) <= room + len(sentences):
            blocks.append(Titled(_SPREAD, spread))
            sentences = []
        else:
            left_out.append("the differences among sites")
    if left_out:
        sentences.append(spelled(f"Left to report.html and ⟦verbose=True⟧: {joined(left_out)}."))
    if sentences:
        blocks.append(Sentences(sentences))
    return blocks


def _estimates_within(room: int, report: Report, estimates: Estimates) -> tuple[list[Block], list[str]]:
    """With the names of what was left out. The table of a further class is shown whole, or not at all."""
    tables, by_title = _Tables(estimates), {}
    for title, terms in coefficient_tables.groups(estimates, report.label, report.follow_up).items():
        lines = coefficient_tables.lines_of(terms)
        if lines:
            by_title[title] = coefficient_tables.effects_only(lines, estimates.family) or lines
    if not by_title:
        return [], []
    (title, lines), *others = by_title.items()

    shown = lines[: max(room, _FEWEST_TERMS)]
    while len(shown) > _FEWEST_TERMS and height(tables.of(title, shown)) > room:
        shown.pop()
    blocks: list[Block] = [*tables.of(title, shown)]
    left_out = []
    if len(shown) < len(lines):
        left_out.append(counted(len(lines) - len(shown), "more term"))
    while others and not left_out and height([*blocks, *tables.of(*others[0])]) <= room:
        blocks += tables.of(*others.pop(0))
    if others:
        left_out.append(f"the odds of {counted(len(others), 'more class')}")
    return blocks, left_out


class _Tables:
    """The tables of one model. Those of its classes have the same columns, and their ratios one format."""

    def __init__(self, estimates: Estimates) -> None:
        self.family = estimates.family
        self.show: ratios.Format = coefficient_tables.shared_format(estimates)
        fits = coefficient_tables.fits_shown(estimates)
        self.fits, self.has_third_fit = fits[:2], len(fits) > 2  # three are too wide side by side
        widths = [grid.width for grid in self._layouts(coefficient_tables.lines_of(estimates.coefficients))]
        self.layout = next((at for at, width in enumerate(widths) if width <= SCREEN_WIDTH), len(widths) - 1)

    def of(self, title: str, lines: Sequence[Line]) -> list[Titled]:
        tables = [Titled(title, self._layouts(lines)[self.layout])]
        if self.has_third_fit:
            crude = [line for line in coefficient_tables.effects_only(lines, self.family) if UNADJUSTED in line.fits]
            grid = coefficient_tables.table(crude, self.family, [UNADJUSTED], self.show, errors=False)
            tables.append(Titled("", grid))
        return tables

    def _layouts(self, lines: Sequence[Line]) -> list[Grid]:
        """From the fullest to the narrowest."""
        effects = coefficient_tables.effects_only(lines, self.family)
        lean = coefficient_tables.table(effects, self.family, self.fits, self.show, errors=False, all_p=False)
        return [
            coefficient_tables.table(lines, self.family, self.fits, self.show),
            coefficient_tables.table(effects, self.family, self.fits, self.show, errors=False),
            lean,
            _with_intervals_in_brackets(lean),
        ]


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
