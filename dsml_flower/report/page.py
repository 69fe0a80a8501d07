"""report.html: one file with no script and nothing to fetch."""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from dsml_flower.report import (
    audit_words,
    charts,
    coefficient_tables,
    comparison_words,
    description_words,
    headlines,
    prediction_charts,
    prediction_words,
    regression_words,
    summary,
    words,
)
from dsml_flower.report.contents import Comparison, Report
from dsml_flower.support.text import printable


def run_page(report: Report, settings: str) -> str:
    return _templates().get_template("run.html.jinja").render(report=report, settings=settings)


def failed_page(report: Report, error: Exception) -> str:
    return _templates().get_template("failed.html.jinja").render(report=report, cause=type(error).__name__)


def is_comparison(page: Path) -> bool:
    return page.is_file() and b"<title>Methods compared: " in page.read_bytes()


def comparison_page(report: Comparison, command: str) -> str:
    return _templates().get_template("comparison.html.jinja").render(report=report, command=command)


def audit_page(lines: Sequence[Any], approvals: Sequence[Any], faults: Sequence[str]) -> str:
    facts = {"lines": lines, "approvals": approvals, "faults": faults, "audit": audit_words}
    return _templates().get_template("audit.html.jinja").render(facts)


def run_fragment(report: Report) -> str:
    """For a notebook, which brings its own styles."""
    return _templates().get_template("notebook.html.jinja").render(blocks=summary.of_run(report))


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("dsml_flower.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    templates.globals |= {"words": words, "charts": charts, "version": version("dsml-flower")}
    templates.globals |= {"regression": regression_words, "description": description_words, "enumerate": enumerate}
    templates.globals |= {"prediction": prediction_words, "curves": prediction_charts, "compared": comparison_words}
    templates.globals |= {"coefficients": coefficient_tables, "headlines": headlines}
    return templates


def _visible(value: Any) -> Any:
    if isinstance(value, str) and not isinstance(value, Markup):
        return "\n".join(map(printable, value.split("\n")))
    return value
