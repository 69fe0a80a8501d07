"""A survival model's predicted risks at some times against the observed ones, as a section of the report."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from dsml_flower.report import two_stage_words
from dsml_flower.report.blocks import Block, Table
from dsml_flower.report.charts import Plot
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import Grid, joined, percent, time_in_words
from dsml_flower.report.prediction_charts import Forest, calibration_plot, forest_of
from dsml_flower.report.prediction_words import with_interval
from dsml_flower.report.scores import RiskAtTime, RiskGroup
from dsml_flower.report.section import Place, Section
from dsml_flower.report.two_stage import TwoStage
from dsml_flower.support.text import counted

_RATIO = "observed_over_expected"
_FIGURES = ["observed risk", "expected", "observed / expected"]


class SiteRisk(NamedTuple):
    site: str
    rows: int
    risk: RiskAtTime


class AtTime(NamedTuple):
    """The calibration at one time."""

    time: float
    overall: RiskAtTime
    groups: list[RiskGroup]  # by rising predicted risk
    sites: list[SiteRisk]  # those that gave figures of their own
    two_stage: TwoStage | None  # of their observed over expected risks, where whole sites were scored

    @property
    def name(self) -> str:
        return f"time {time_in_words(self.time)}"

    def shared_with(self, site: str) -> "AtTime":
        own = [entry for entry in self.sites if entry.site == site]
        return self._replace(sites=own, two_stage=None if self.two_stage is None else self.two_stage.shared_with(site))

    def by_site(self) -> Grid:
        named = [*((entry.site, entry.risk) for entry in self.sites), ("all sites", self.overall)]
        return Grid(["scored on", *_FIGURES], [[name, *_cells(risk)] for name, risk in named])

    def by_group(self) -> Grid:
        rows = []
        for number, (predicted, observed, low, high, n_rows) in enumerate(self.groups, 1):
            rows.append([str(number), f"{n_rows:,}", _risk_in_words(observed, low, high), percent(predicted)])
        return Grid(["group", "patients", *_FIGURES[:2]], rows)

    def plot(self) -> Plot:
        title = f"Calibration at {self.name}, with 95% intervals"
        return calibration_plot(title, "predicted risk", "observed risk", {"": self.groups})

    def forest(self) -> Forest:
        named = [*((entry.site, entry.risk.ratio) for entry in self.sites), ("all sites", self.overall.ratio)]
        return forest_of(_RATIO, named, len(self.sites), 1.0, self.two_stage)


class CalibrationAtTimes(Section, name="calibration.AtTimes"):
    results: list[AtTime]
    rows: int
    has_entry: bool
    has_competing: bool
    spacing: float | None = None  # of the grid, if a policy rounded the counts
    is_of_test_file: bool = False

    place = Place.METHOD

    @property
    def title(self) -> str:
        return f"Calibration at a time, on {counted(self.rows, 'test row' if self.is_of_test_file else 'patient')}"

    @property
    def estimator(self) -> str:
        name = "Aalen-Johansen" if self.has_competing else "Kaplan-Meier"
        return f"the {name} estimate" + (", allowing for late entry" if self.has_entry else "")

    def headlines(self, report: Report) -> list[str]:
        """Return a sentence on the last time that has an estimate. The table has the others."""
        known = [result for result in self.results if result.overall.ratio.value is not None]
        if not known:
            return []
        result = known[-1]
        opening = f"{'Test calibration' if self.is_of_test_file else 'Calibration'} at {result.name}"
        summary = result.two_stage
        if summary is None or not summary.stands_for(self.rows):
            ratio = with_interval(_RATIO, result.overall.ratio, named=True)
            stacked = "" if summary is None else ", for these sites alone"
            return [f"{opening}: observed / expected risk {ratio}{stacked}."]
        sites = two_stage_words.sites_in_words(summary)
        mean = two_stage_words.mean_in_words(_RATIO, summary, named=True)
        sentence = f"{opening}, random-effects mean of {sites}: observed / expected risk {mean}"
        if two_stage_words.at_a_new_site(summary).value is not None:
            sentence += f", and {two_stage_words.prediction_in_words(_RATIO, summary)} at a new site"
        return [f"{sentence}."]

    def blocks(self, report: Report) -> Iterator[Block]:
        """Yield the table of all sites by time, and that of the two-stage summaries."""
        rows = [[time_in_words(result.time), *_cells(result.overall)] for result in self.results]
        yield Table(["time", *_FIGURES], rows, self.title, "\n".join(self._footnotes()))
        summaries = {result.name: result.two_stage for result in self.results if result.two_stage is not None}
        if not summaries:
            return
        rows = []
        for name, summary in summaries.items():
            mean = two_stage_words.mean_in_words(_RATIO, summary)
            prediction = two_stage_words.prediction_in_words(_RATIO, summary)
            counts = (summary.sites, summary.withheld, summary.without_estimate)
            rows.append([name.removeprefix("time "), mean, prediction, *map(str, counts)])
        header = ["time", "mean (95% CI)", "at a new site", "sites", "withheld", "no estimate"]
        title = "Random-effects mean of the sites' own observed / expected"
        yield Table(header, rows, title, "\n".join(two_stage_words.cautions(summaries)))

    def _in_one_table(self) -> Table | None:
        """Return the risks of all rows beside the sites' mean ratio, if that stands for them at every time."""
        rows = []
        summaries = {}
        for result in self.results:
            summary = result.two_stage
            if summary is None or not summary.stands_for(self.rows):
                return None
            observed, expected, _ = _cells(result.overall)
            mean = two_stage_words.mean_in_words(_RATIO, summary)
            prediction = two_stage_words.prediction_in_words(_RATIO, summary)
            rows.append([time_in_words(result.time), observed, expected, mean, prediction])
            summaries[result.name] = summary
        header = ["time", *_FIGURES[:2], "mean ratio of sites", "at a new site"]
        return Table(header, rows, self.title, "\n".join([*self._footnotes(), *two_stage_words.cautions(summaries)]))

    def _footnotes(self) -> Iterator[str]:
        intervals = "In brackets are 95% intervals."
        if any(result.two_stage for result in self.results):
            intervals = "The stacked rows' 95% intervals hold for these sites alone."
        yield f"The observed risk is {self.estimator}. {intervals}"
        if self.spacing is not None:
            yield (
                f"The policy rounded the counts, and gave them only at times {time_in_words(self.spacing)} apart. "
                "The intervals allow for the rounding."
            )
        if any(result.overall.observed.value is None for result in self.results):
            yield "At a dash, too few patients have had the event by then, or too few are followed so long."

    def summary(self, report: Report, verbose: bool, room: int) -> Iterator[Block]:
        if not verbose:
            table = self._in_one_table()
            yield from self.blocks(report) if table is None else [table]
            return
        yield from self.blocks(report)
        for result in self.results:
            if len(result.sites) > 1:
                yield Table.of(result.by_site(), f"At {result.name}, by site")
            if result.groups:
                yield Table.of(result.by_group(), f"At {result.name}, by predicted risk")

    def html(self, report: Report, place: Place) -> str:
        from dsml_flower.report.page import render, render_blocks

        if place is not self.place:
            return ""
        return render("calibration_at_times.html.jinja", section=self, tables=render_blocks(self.blocks(report)))

    def json(self) -> dict[str, Any]:
        stored = []
        for result in self.results:
            keys = {
                "time": result.time,
                "overall": {"rows": self.rows} | _stored(result.overall),
                "calibration_curve": result.groups,
                "sites": [{"name": site, "rows": rows} | _stored(risk) for site, rows, risk in result.sites],
            }
            if result.two_stage is not None:
                keys["two_stage"] = result.two_stage.as_stored()
            stored.append(keys)
        return {"test_calibration_at_times" if self.is_of_test_file else "calibration_at_times": stored}

    def shared_with(self, site: str) -> Section:
        return replace(self, results=[result.shared_with(site) for result in self.results])

    def methods_sentences(self, report: Report) -> list[str]:
        times = joined([time_in_words(result.time) for result in self.results])
        where = "In the test data" if self.is_of_test_file else "In validation"
        expected = "the risk predicted for those under observation" if self.has_entry else "the mean predicted risk"
        sentences = [
            f"{where}, we compared the observed risk at time {times} ({self.estimator}) with {expected}, "
            "overall and in groups of predicted risk."
        ]
        if any(result.two_stage and result.two_stage.pooled for result in self.results):
            sentences.append(f"Each site's ratio of the two was pooled on the log scale by {two_stage_words.METHOD}.")
        return sentences

    def approximations(self, report: Report) -> list[str]:
        return [] if self.spacing is None else ["the observed risks"]


def _risk_in_words(risk: float | None, low: float | None, high: float | None) -> str:
    return "-" if risk is None else f"{percent(risk)} ({percent(low)} to {percent(high)})"


def _cells(risk: RiskAtTime) -> list[str]:
    expected = "-" if risk.expected is None else percent(risk.expected)
    return [_risk_in_words(*risk.observed), expected, with_interval(_RATIO, risk.ratio)]


def _stored(risk: RiskAtTime) -> dict[str, float | None]:
    return risk.observed.as_stored("observed") | {"expected": risk.expected} | risk.ratio.as_stored(_RATIO)
