"""A risk score written out, so that a reader can compute it."""

import json
import re
from collections.abc import Iterator

from dsml_flower.analyses.plan.manuscript.content import Equation, Heading, Paragraph
from dsml_flower.analyses.plan.manuscript.names import Names
from dsml_flower.analyses.plan.manuscript.numbers import MINUS, TIMES, plain
from dsml_flower.analyses.plan.manuscript.subject import Subject
from dsml_flower.methods.regression.equation.section import EquationSection
from dsml_flower.methods.regression.random_effects.section import RandomEffectsSection
from dsml_flower.report.formats import joined
from dsml_flower.tables.formula.tokens import NAME

_TEXT = r'"(?:[^"\\]|\\.)*"'
_LEVEL_OR_SITE = re.compile(rf"(?P<column>`[^`]+`|{NAME}) = (?P<level>{_TEXT})|at site (?P<site>{_TEXT})")
_SMALL_NUMBER = re.compile(r"\b(\d(?:\.\d+)?)e-(\d+)\b")


def equation(subject: Subject, section: EquationSection) -> list[str]:
    """Put the equation in the supplement, and return the sentence that points to it."""
    lines = [_line(subject.names, line) for line in (*section.linear_predictors, *section.predictions)]
    subject.exhibits.equations += [
        Heading(subject.captioned(f"Equation of the model of {subject.outcome}"), level=2),
        Equation(lines),
        Paragraph.of(*_notes(subject, section)),
    ]
    return ["The supplement gives the model's equation."]


def _line(names: Names, line: str) -> str:
    """Return a line with printed names. Only a summand, which is indented, or a mean names a column on its own."""
    names_columns = line.startswith((" ", "mean of "))

    def arithmetic(text: str) -> str:
        text = _SMALL_NUMBER.sub(lambda match: f"0.{'0' * (int(match[2]) - 1)}{match[1].replace('.', '')}", text)
        if names_columns:
            return names.arithmetic(text)
        return re.sub(r"\beta(?=\d*\b)", "LP", text).replace("-", MINUS).replace("*", TIMES)

    pieces = []
    end = 0
    for match in _LEVEL_OR_SITE.finditer(line):
        pieces.append(arithmetic(line[end : match.start()]))
        if match["site"]:
            pieces.append(f"at site {names.site(json.loads(match['site']))}")
        else:
            column = match["column"].strip("`")
            pieces.append(f"{names.bare(column)} = {names.level(column, json.loads(match['level']))}")
        end = match.end()
    text = "".join([*pieces, arithmetic(line[end:])])
    return re.sub(r"(?<=[ (])eta(?=\)*$)", "LP", text) if line.startswith("mean of ") else text


def _notes(subject: Subject, section: EquationSection) -> Iterator[str]:
    report = subject.report
    names = subject.names
    yield "LP is the linear predictor."
    if any("[" in line for line in section.linear_predictors):
        yield "A condition in square brackets is 1 if it holds, and otherwise 0."
    units = [f"{names.bare(column)} in {names.unit(column)}" for column in report.columns if names.unit(column)]
    if units:
        yield f"Enter {joined(units)}."
    if report.follow_up is not None and report.settings.get("times"):
        yield "S0(t) is the probability that a patient whose LP is 0 has not had the event by time t."
    if report.section(RandomEffectsSection) is not None:
        yield "Each u is a random effect, and is 0 for a typical group."
    if report.sigmoids is not None and len(report.classes) == 2:
        slope, intercept = report.sigmoids[0]
        if report.reference_class == report.classes[1]:
            intercept = -intercept
        yield f"For the recalibrated probability, multiply LP by {plain(slope)} and add {plain(intercept)}."
    elif report.sigmoids is not None:
        yield "These probabilities are before recalibration."
