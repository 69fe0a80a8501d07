"""What a plan gives back."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsml_flower.analyses.plan.entries import Entry
from dsml_flower.methods.regression.report import coefficient_tables
from dsml_flower.methods.regression.report.coefficient_tables import POOLED
from dsml_flower.methods.regression.report.section import EstimatesSection
from dsml_flower.report import headlines
from dsml_flower.report.contents import Report
from dsml_flower.report.json_view import as_json
from dsml_flower.study.frames import by_analysis, coefficients_frame, validation_frame
from dsml_flower.support.text import counted, listed

if TYPE_CHECKING:
    import pandas as pd
    from rich.console import RenderableType


@dataclass(kw_only=True, repr=False)
class PlanResults:
    """`reports` has each analysis's report.json by its name, and `folder` all the files."""

    folder: Path
    trips: int = 0  # of this run, which the analyses shared
    kept: list[str] = field(default_factory=list)  # the analyses that an earlier run had finished
    files: list[str] = field(default_factory=list)  # of the plan as a whole, in `folder`
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # about the plan. Each analysis's are in its report
    _entries: tuple[Entry, ...]
    _reports: dict[str, Report] = field(default_factory=dict)
    _problems: list[str] = field(default_factory=list)  # why the manuscript could not be written

    @property
    def reports(self) -> dict[str, dict[str, Any]]:
        return {entry.name: as_json(report) for entry, report in self._finished()}

    @property
    def coefficients(self) -> "pd.DataFrame":
        """The estimates of all its regressions, by analysis and term."""
        frames = {name: coefficients_frame(report) for name, report in self.reports.items() if "coefficients" in report}
        return by_analysis(frames, "a table of coefficients")

    @property
    def validation(self) -> "pd.DataFrame":
        """The measures of all its validated models and its evaluations, by analysis and site."""
        frames = {entry.name: validation_frame(report) for entry, report in self._finished() if report.scored}
        return by_analysis(frames, "scores")

    def _finished(self) -> list[tuple[Entry, Report]]:
        return [(entry, self._reports[entry.name]) for entry in self._entries if entry.name in self._reports]

    def _summary(self) -> Iterator["RenderableType"]:
        """Yield a line for each analysis, and then the warnings, each once."""
        from dsml_flower.report.terminal import line, remark

        finished = self._finished()
        width = max((len(entry.name) for entry, _ in finished), default=0)
        for entry, report in finished:
            yield line(f"{entry.name:<{width}}  {_result(report)}")
        if finished:
            yield line("")
        by_warning: dict[str, list[str]] = {}
        for entry, report in finished:
            for warning in report.warnings:
                by_warning.setdefault(warning.for_owner().text, []).append(entry.name)
            for text in _absences(report):
                by_warning.setdefault(text, []).append(entry.name)
        for text, names in by_warning.items():
            yield remark("Warning", f"[{', '.join(dict.fromkeys(names))}] {text}")
        yield from (remark("Warning", warning) for warning in self.warnings)
        yield from (remark("Note", note) for note in self.notes)

    def __str__(self) -> str:
        from dsml_flower.report.terminal import as_text

        return as_text(self._summary())

    def __repr__(self) -> str:
        return f"<PlanResults: {', '.join(self._reports)} in {self.folder}>"


def _absences(report: Report) -> list[str]:
    """Return a sentence for each cause of a site's absence."""
    sites_by_cause: dict[str, list[str]] = {}
    for absentee in report.absent:
        sites_by_cause.setdefault(absentee.cause, []).append(absentee.name)
    sentences = []
    for cause, sites in sites_by_cause.items():
        who = "Site" if len(sites) == 1 else "Each of the sites"
        sentences.append(f"{who} {listed(sites)} took no part: {cause}")
    return sentences


def _result(report: Report) -> str:
    """Return an analysis's rows, and then its leading score or else its first term."""
    rows = counted(report.rows, "row")
    if report.follow_up is not None and report.follow_up.events is not None:
        rows += f", {counted(report.follow_up.events, 'event')}"
    findings = headlines.results(report) if report.scored else _first_term(report)
    return " ".join([f"{rows}.", *findings[:1]])


def _first_term(report: Report) -> list[str]:
    section = report.section(EstimatesSection)
    if section is None:
        return []
    family = section.estimates.family
    lines = [line for line in coefficient_tables.lines_of(section.estimates.coefficients) if not line.is_intercept]
    if not lines:
        return []
    first = lines[0]
    show = coefficient_tables.format_for([first], family, [POOLED])
    value, interval, *_ = coefficient_tables.effect(first.fits[POOLED], family, show)
    of_the_term = f"{first.name}: {coefficient_tables.measure(family)} {value}"
    return [f"{of_the_term} ({interval})." if interval else f"{of_the_term}."]
