"""A model's equation, as a section of the page."""

from typing import Any

from dsml_flower.methods.regression.equation.linear_predictor import number, signed
from dsml_flower.report.contents import Report
from dsml_flower.report.section import Place, Section


class EquationSection(Section, name="regression.Equation"):
    linear_predictors: list[str]  # lines of text, with the constants that they name
    predictions: list[str]
    notes: list[str]

    def json(self) -> dict[str, Any]:
        return {}

    def shared_with(self, site: str) -> Section:
        """It holds nothing that the model does not, which every site is given."""
        return self

    def html(self, report: Report, place: Place) -> str:
        from dsml_flower.report.page import render

        if place is not self.place:
            return ""
        lines = [*self.linear_predictors, "", *self.predictions]
        notes = list(self.notes)
        if report.sigmoids is not None and len(report.classes) > 2:
            notes.append("predict then recalibrates each pair of classes by Platt's method, which is not shown.")
        elif report.sigmoids is not None:
            lines.append(_recalibrated(report, *report.sigmoids[0]))
            notes.append("predict gives the recalibrated probability.")
        return render("equation.html.jinja", __package__, lines=lines, notes=notes)


def _recalibrated(report: Report, slope: float, intercept: float) -> str:
    """Platt's sigmoid is that of the second class, and eta is of the first if the user has turned them round."""
    if report.reference_class == report.classes[1]:
        intercept = -intercept
    return f"recalibrated = 1 / (1 + exp(-({number(slope)} * eta {signed(intercept)})))"
