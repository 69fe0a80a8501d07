"""The test of proportional hazards and the effects over time, as a section of the report."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from dsml_flower.methods.regression.imputation.pooling.section import POOLED_BY_D2
from dsml_flower.methods.regression.report.charts import ratio_axis
from dsml_flower.report.blocks import Block, Sentences, Table
from dsml_flower.report.charts import COLOURS, DASHES, PALE, Plot, Series, axis, short_number
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import Grid, p_value, significant
from dsml_flower.report.section import Place, Section
from dsml_flower.support.text import listed

ALL_TERMS = "global"
_MAX_PLOTS = 40
_LARGEST_LOG_RATIO = 20.0  # that is drawn
_WITHOUT_A_SANDWICH = (
    "The test has the model's variance, and not the robust one. It assumes independent rows and takes weights for "
    "counts, so with clusters or sampling weights its p-values may be too small."
)


class HazardsTest(NamedTuple):
    """The test that a term's hazard ratios do not change with time."""

    term: str
    statistic: float
    df: int
    p_value: float


class PeriodEffect(NamedTuple):
    """A log hazard ratio and its 95% interval, after `start` and up to `end`."""

    start: float
    end: float
    estimate: float
    low: float
    high: float


class EffectOverTime(NamedTuple):
    term: str  # a line of the table of coefficients
    reference: str | None
    estimate: float  # the model's, which is constant
    periods: list[PeriodEffect]


class ProportionalHazardsSection(Section, name="regression.ProportionalHazards"):
    """Every figure is over all sites, so every site may see it."""

    tests: list[HazardsTest]  # of each term, and then of all
    effects: list[EffectOverTime]
    withheld: list[str]  # the terms that a policy keeps out of the test
    time: str  # its column
    ratio_name: str
    errors_are_robust: bool
    has_clusters_or_weights: bool  # The test does not allow for them, as robust errors do.

    def json(self) -> dict[str, Any]:
        return {"proportional_hazards": self.tests, "effects_over_time": self.effects}

    def shared_with(self, site: str) -> Self:
        return self

    def summary(self, report: Report, verbose: bool, room: int) -> Iterator[Block]:
        if verbose:
            yield Table.of(self.grid(), "Test of proportional hazards", self.footnote())
            return
        overall = self.tests[-1]
        p = p_value(overall.p_value)
        p = p.replace("<", "< ") if p.startswith("<") else f"= {p}"
        assuming = " (it ignores clusters and sampling weights)" if self.has_clusters_or_weights else ""
        yield Sentences([f"Test of proportional hazards: p {p} over all terms{assuming}."])

    def html(self, report: Report, place: Place) -> str:
        from dsml_flower.report.page import render

        return render("hazards.html.jinja", __package__, section=self) if place is self.place else ""

    def grid(self) -> Grid:
        rows = [[test.term, significant(test.statistic), str(test.df), p_value(test.p_value)] for test in self.tests]
        return Grid(["term", "chi-squared", "df", "p"], rows)

    def footnote(self) -> str:
        sentences = [f"A small p says that a term's {self.ratio_name} changes with time."]
        if self.has_clusters_or_weights:
            sentences.append(_WITHOUT_A_SANDWICH)
        if self.withheld:
            sentences.append(f"It leaves out {listed(self.withheld)}, where a level has too few events.")
        return " ".join(sentences)

    def plots(self) -> list[Plot]:
        return [self._plot(effect) for effect in self.effects[:_MAX_PLOTS]]

    def caption(self) -> str:
        """Return the words under the plots."""
        if not self.effects:
            return "No effect is drawn over time: no term is known to have enough events in two periods."
        sentences = [
            "Each step is the mean of a period's scaled Schoenfeld residuals, with its 95% interval, for one unit of a "
            "number. A term has fewer periods, or no plot, if one of its levels has few events."
        ]
        if len(self.effects) > _MAX_PLOTS:
            sentences.append(f"The other {len(self.effects) - _MAX_PLOTS:,} lines are in report.json.")
        return " ".join(sentences)

    def _plot(self, effect: EffectOverTime) -> Plot:
        def steps(heights: list[float]) -> list[tuple[float, float]]:
            drawn = [max(-_LARGEST_LOG_RATIO, min(height, _LARGEST_LOG_RATIO)) for height in heights]
            pairs = zip(effect.periods, drawn, strict=True)
            return [(time, height) for period, height in pairs for time in (period.start, period.end)]

        n_periods = len(effect.periods)
        outline = steps([period.low for period in effect.periods])
        outline += reversed(steps([period.high for period in effect.periods]))
        lines = [
            Series("", steps([0.0] * n_periods), PALE, DASHES[2]),
            Series("by period", steps([period.estimate for period in effect.periods]), COLOURS[0]),
            Series("constant", steps([effect.estimate] * n_periods), COLOURS[1], DASHES[1]),
        ]
        title = effect.term if effect.reference is None else f"{effect.term} (vs {effect.reference})"
        time_axis = axis(self.time, [time for time, _ in outline], short_number)
        heights = ratio_axis(self.ratio_name, [0.0, *(height for _, height in outline)])
        return Plot(title, time_axis, heights, lines, bands=[Series("", outline, COLOURS[0])])

    def methods_sentences(self, report: Report) -> list[str]:
        assuming = ", with the model-based variance" if self.errors_are_robust else ""
        pooled = f", {POOLED_BY_D2}" if report.settings.get("impute") else ""
        return [
            "We checked proportional hazards by Grambsch and Therneau's score test against the Kaplan-Meier transform "
            f"of time, by term and overall{assuming}{pooled}."
        ]

    def approximations(self, report: Report) -> list[str]:
        return ["the test of proportional hazards"]
