"""An additive model's terms, as a section of the report."""

from collections.abc import Iterator
from typing import Any

from dsml_flower.methods.additive.report import methods_paragraph, stored, words
from dsml_flower.methods.additive.report.contents import Explanation
from dsml_flower.report.blocks import Block, Heading, Paragraph, Table
from dsml_flower.report.contents import Report
from dsml_flower.report.framing import Framing
from dsml_flower.report.section import Place, Section
from dsml_flower.report.spreadsheets import csv_bytes

_MAX_IN_SUMMARY = 8
_MIN_IN_SUMMARY = 3
_LINES_AROUND_TABLE = 5


class CurvesSection(Section, name="additive.Curves"):
    """The terms by importance, each column's curve, each pair's map and a methods paragraph."""

    explanation: Explanation

    def json(self) -> dict[str, Any]:
        return stored.as_keys(self.explanation)

    def files(self, report: Report) -> dict[str, bytes]:
        return {"curves.csv": csv_bytes(stored.curve_rows(self.explanation))}

    def summary(self, report: Report, verbose: bool, room: int) -> Iterator[Block]:
        explanation = self.explanation
        terms = explanation.terms
        n_shown = len(terms) if verbose else min(max(room - _LINES_AROUND_TABLE, _MIN_IN_SUMMARY), _MAX_IN_SUMMARY)
        rows = []
        for term in terms[:n_shown]:
            span = " to ".join(words.span(explanation, term))
            rows.append([words.term_name(term), words.figure(term.importance), span])
        title = "The terms" if len(rows) == len(terms) else f"The leading {len(rows)} of {len(terms):,} terms"
        score = words.score_name(explanation, report.label)
        footnote = f"Importance is the mean size of a term's share of {score}. report.html has the curves."
        yield Table(["term", "importance", words.measure(explanation)], rows, title, footnote)

    def html(self, report: Report, place: Place) -> str:
        from dsml_flower.methods.additive.report import page
        from dsml_flower.report.page import render_blocks

        if place is Place.RESULT:
            return page.importance(report, self.explanation)
        if place is Place.DETAILS:
            return page.curves_and_maps(report, self.explanation)
        if place is Place.METHOD:
            return render_blocks([Heading("Methods"), Paragraph(methods_paragraph.methods(report, self.explanation))])
        return ""

    def notes_on_validation(self, report: Report) -> list[str]:
        if report.validation is None or report.validation.verdict is None:
            return []
        return ["Each site's own model is a logistic regression, so a gain on it may come from the curves alone."]

    def shared_with(self, site: str) -> Section:
        """It holds the model, which every site is given, and rounded counts over all sites."""
        return self

    def reframe(self, report: Report, framing: Framing) -> Framing:
        return framing._replace(title=f"An additive model of “{report.label}”")
