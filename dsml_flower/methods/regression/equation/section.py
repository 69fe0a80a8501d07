"""A model's equation, as a section of the page."""

import json
from collections.abc import Iterator
from itertools import combinations
from typing import Any

from dsml_flower.methods.regression.equation.linear_predictor import number, signed
from dsml_flower.report.contents import Report
from dsml_flower.report.section import Place, Section

_COUPLING = (
    "r(b, a) is the recalibrated chance of class b, given that it is b or a. In place of P, predict gives the "
    "probabilities p that add up to 1 and minimise the sum over these pairs of "
    "(r(b, a) * p(a) - (1 - r(b, a)) * p(b))^2."
)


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
            lines += _recalibrated_pairs(report, report.sigmoids)
            notes.append(_COUPLING)
        elif report.sigmoids is not None:
            lines.append(_recalibrated(report, *report.sigmoids[0]))
            notes.append("predict gives the recalibrated probability.")
        return render("equation.html.jinja", __package__, lines=lines, notes=notes)


def _recalibrated_pairs(report: Report, sigmoids: list[list[float]]) -> Iterator[str]:
    """Yield Platt's sigmoid for each pair of classes. Its margin is the difference of their linear predictors."""
    others = [name for name in report.classes if name != report.reference_class]
    etas = {name: f"eta{position}" for position, name in enumerate(others, start=1)}
    for (first, second), (slope, intercept) in zip(combinations(report.classes, 2), sigmoids, strict=True):
        pair = ", ".join(json.dumps(name, ensure_ascii=False) for name in (second, first))
        margin = f"({etas.get(second, 0)} - {etas.get(first, 0)})"
        yield f"r({pair}) = 1 / (1 + exp(-({number(slope)} * {margin} {signed(intercept)})))"


def _recalibrated(report: Report, slope: float, intercept: float) -> str:
    """Platt's sigmoid is that of the second class, and eta is of the first if the user has turned them round."""
    if report.reference_class == report.classes[1]:
        intercept = -intercept
    return f"recalibrated = 1 / (1 + exp(-({number(slope)} * eta {signed(intercept)})))"
