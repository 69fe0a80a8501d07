"""report.html: one file with no script and nothing to fetch."""

from collections.abc import Iterable, Sequence
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup

from dsml_flower.report import (
    audit_words,
    charts,
    comparison_words,
    formats,
    headlines,
    prediction_charts,
    prediction_words,
    summary,
    two_stage_words,
    validation_sentences,
    words,
)
from dsml_flower.report.blocks import Block, Chart
from dsml_flower.report.comparison import Comparison
from dsml_flower.report.contents import Report
from dsml_flower.report.framing import framing_of
from dsml_flower.report.section import Place
from dsml_flower.support.text import printable


def run_page(report: Report, settings: str) -> str:
    """Return a study's report.html. `settings` is the text of its study.toml."""
    parts = {place.name: [section.html(report, place) for section in report.sections] for place in Place}
    return str(render("run.html.jinja", report=report, framing=framing_of(report), sections=parts, settings=settings))


def failed_page(report: Report, error: Exception) -> str:
    """Return the page that stands in for report.html if drawing it raised this error."""
    return str(render("failed.html.jinja", report=report, cause=type(error).__name__))


def is_comparison(page: Path) -> bool:
    """Return whether this file is the page of a comparison, going by its title."""
    return page.is_file() and b"<title>Methods compared: " in page.read_bytes()


def comparison_page(report: Comparison, command: str) -> str:
    return str(render("comparison.html.jinja", report=report, command=command))


def audit_page(lines: Sequence[Any], approvals: Sequence[Any], faults: Sequence[str]) -> str:
    return str(render("audit.html.jinja", lines=lines, approvals=approvals, faults=faults, audit=audit_words))


def run_fragment(report: Report) -> str:
    """Return the summary for a notebook, which brings its own styles."""
    return str(render("notebook.html.jinja", blocks=summary.of_run(report)))


def render_blocks(blocks: Iterable[Block]) -> Markup:
    """Return a section's blocks as a part of the page."""
    drawn = [block.plot if isinstance(block, Chart) else block for block in blocks]
    return render("blocks.html.jinja", blocks=[(type(block).__name__, block) for block in drawn])


def render(template: str, package: str = "", **context: Any) -> Markup:
    """Fill a template from the folder `templates` of a package, or else of this one. Every value is escaped."""
    name = f"{package}:{template}" if package else template
    return Markup(_environment().get_template(name).render(context))


@cache
def _environment() -> Environment:
    """Return Jinja's environment, with the modules that every template may call."""
    environment = Environment(
        loader=FunctionLoader(_source_of),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    environment.globals |= {
        "version": version("dsml-flower"),
        "formats": formats,
        "words": words,
        "charts": charts,
        "headlines": headlines,
        "prediction": prediction_words,
        "two_stage": two_stage_words,
        "validation_sentences": validation_sentences,
        "curves": prediction_charts,
        "compared": comparison_words,
    }
    return environment


def _source_of(name: str) -> str:
    """Return the text of a template, whose name is `file` or `package:file`."""
    package, _, template = name.rpartition(":")
    return (files(package or "dsml_flower.report") / "templates" / template).read_text("utf-8")


def _visible(value: Any) -> Any:
    """Spell out the control characters in a text, which could otherwise hide or reorder what is around them."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return "\n".join(map(printable, value.split("\n")))
    return value
