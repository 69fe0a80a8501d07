"""A regression's tables in a summary: all of them, or those for which a screen has room."""

from collections.abc import Iterator, Sequence

from dsml_flower.methods.regression.report import coefficient_tables, level_tables, ratios, site_estimates, words
from dsml_flower.methods.regression.report.coefficient_tables import UNADJUSTED, Line
from dsml_flower.methods.regression.report.contents import Estimates
from dsml_flower.report.blocks import SCREEN_WIDTH, Block, Sentences, Table, height
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import Grid, joined
from dsml_flower.support.setting_names import spelled
from dsml_flower.support.text import counted

_FEWEST_TERMS = 15  # that are shown, however many warnings take the screen
_FEWEST_TWO_STAGE_TERMS = 5  # ⟦by_site⟧ was asked for, so a table of no more terms stays too.
_MAX_TERMS_IF_VERBOSE = 150
_TESTS = "Tests of whole terms"
_HETEROGENEITY = "Random-effects mean of the sites' own estimates, which are in report.html"


def in_full(report: Report, estimates: Estimates) -> Iterator[Block]:
    """Yield every table, for a verbose summary."""
    tables = _Tables(estimates)
    room = _MAX_TERMS_IF_VERBOSE
    n_unshown = 0
    for title, terms in coefficient_tables.groups(estimates, report).items():
        lines = coefficient_tables.lines_of(terms)
        shown = lines[:room]
        room -= len(shown)
        n_unshown += len(lines) - len(shown)
        if not shown:
            continue
        yield from tables.of(title, shown)
        intercepts = coefficient_tables.intercepts(terms, estimates.family)
        if intercepts.rows:
            yield Table.of(intercepts)
    if n_unshown:
        yield Sentences([f"coefficients.csv and report.html have {counted(n_unshown, 'more term')}."])
    footnote = words.coefficients_footnote(estimates)
    yield Sentences([text for text in (footnote, words.fit(estimates)) if text])
    tests = Table.of(words.tests(estimates), _TESTS, text_columns=(1,))
    if tests.rows:
        yield tests
    heterogeneity = _heterogeneity(report, estimates, in_full=True)
    if heterogeneity.rows:
        yield heterogeneity
    counts = _counts(report, estimates)
    if counts.rows:
        yield counts


def _counts(report: Report, estimates: Estimates) -> Table:
    footnote = "\n".join(level_tables.footnote(report, estimates))
    return Table.of(level_tables.counts_table(estimates), footnote=footnote)


def _heterogeneity(report: Report, estimates: Estimates, in_full: bool) -> Table:
    footnote = "\n".join(site_estimates.footnotes(report, estimates))
    return Table.of(site_estimates.table(report, estimates, in_full), _HETEROGENEITY, footnote)


def within(room: int, report: Report, estimates: Estimates) -> list[Block]:
    """Return the first table of estimates, the others that fit `room` lines, and a sentence that names the rest."""
    tests = Table.of(words.tests(estimates, single_lines=False), _TESTS, text_columns=(1,))
    heterogeneity = _heterogeneity(report, estimates, in_full=False)
    # A test against another model was asked for, so its line stays even if the other tests must go.
    asked_for: list[Block] = []
    if estimates.likelihood_ratio:
        asked_for.append(tests._replace(rows=tests.rows[-1:]))
    sentences = site_estimates.in_short(report, estimates)
    room -= len(sentences) + 2  # for the sentence on the rest, and a blank line

    blocks, left_out = _estimates_within(room - height(asked_for), report, estimates)
    if tests.rows:
        if height([*blocks, tests]) <= room or asked_for == [tests]:
            blocks.append(tests)
        else:
            blocks += asked_for
            left_out.append("the tests of whole terms")
    if heterogeneity.rows:
        is_short = len(heterogeneity.rows) <= _FEWEST_TWO_STAGE_TERMS
        if is_short or height([*blocks, heterogeneity]) <= room + len(sentences):
            blocks.append(heterogeneity)
            sentences = []
        else:
            left_out.append("the random-effects mean of the sites' estimates")
    counts = _counts(report, estimates)
    if counts.rows and counts.grid.width <= SCREEN_WIDTH and height([*blocks, counts]) <= room and not left_out:
        blocks.append(counts)
    if left_out:
        sentences.append(spelled(f"Left to report.html and ⟦verbose=True⟧: {joined(left_out)}."))
    if sentences:
        blocks.append(Sentences(sentences))
    return blocks


def _estimates_within(room: int, report: Report, estimates: Estimates) -> tuple[list[Block], list[str]]:
    """Return the tables that fit, and the names of what does not. A further class is shown whole or not at all."""
    tables = _Tables(estimates)
    by_title = {}
    for title, terms in coefficient_tables.groups(estimates, report).items():
        lines = coefficient_tables.lines_of(terms)
        if len(estimates.coefficients) == 1 and lines and lines[0].is_intercept:  # A mixed model may have no other.
            return [Table.of(coefficient_tables.intercepts(terms, estimates.family), title)], []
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
        self.fits = fits[:2]  # Three are too wide side by side.
        self.has_third_fit = len(fits) > 2
        widths = [grid.width for grid in self._layouts(coefficient_tables.lines_of(estimates.coefficients))]
        fitting = [layout for layout, width in enumerate(widths) if width <= SCREEN_WIDTH]
        self.layout = fitting[0] if fitting else len(widths) - 1

    def of(self, title: str, lines: Sequence[Line]) -> list[Table]:
        """Return the table of these lines, and a second one if the unadjusted estimates do not fit beside them."""
        tables = [Table.of(self._layouts(lines)[self.layout], title)]
        if self.has_third_fit:
            crude = [line for line in coefficient_tables.effects_only(lines, self.family) if UNADJUSTED in line.fits]
            grid = coefficient_tables.table(crude, self.family, [UNADJUSTED], self.show, errors=False)
            tables.append(Table.of(grid))
        return tables

    def _layouts(self, lines: Sequence[Line]) -> list[Grid]:
        """Return the ways to lay out these lines, from the fullest to the narrowest."""
        effects = coefficient_tables.effects_only(lines, self.family)
        lean = coefficient_tables.table(effects, self.family, self.fits, self.show, errors=False, all_p=False)
        return [
            coefficient_tables.table(lines, self.family, self.fits, self.show),
            coefficient_tables.table(effects, self.family, self.fits, self.show, errors=False),
            lean,
            _with_intervals_in_brackets(lean),
        ]


def _with_intervals_in_brackets(grid: Grid) -> Grid:
    """Put each interval in the column of its figure, which is narrower than a column of its own."""
    header: list[str] = []
    columns: list[list[str]] = []
    for column, name in enumerate(grid.header):
        cells = [row[column] for row in grid.rows]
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
