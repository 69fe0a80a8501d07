"""`check`."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dsml_flower.cli import flags
from dsml_flower.study.setting_list import names_in
from dsml_flower.study.settings import DESCRIBE
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import counted

if TYPE_CHECKING:
    from dsml_flower.engines.local.check_findings import CheckFindings

_OF_A_STUDY = {"formula", "family", "policy", *names_in("method", "prediction", "description"), "cv", "holdout"}
_OF_SITES = {"site_column", "sites", "skew", "skew_by", "table", "audit"}
_MAX_ROWS = 10**9


@click.command(cls=flags.GroupedCommand)
@click.argument("files", nargs=-1, metavar="[NAME=]FILE... | SITE.toml...")
@flags.study_option
@flags.study_flags({*names_in("columns", "format", "validation"), *_OF_A_STUDY, *_OF_SITES})
@click.option(
    "--rows",
    type=click.IntRange(1, _MAX_ROWS),
    metavar="N",
    help="With --epsilon: forecast the intervals for N patients at all sites. No file is needed.",
)
@click.option("--verbose", is_flag=True, help="List every figure that the coordinator would learn.")
def check(study_file: Path | None, rows: int | None, verbose: bool, **given: Any) -> None:
    """Show how each file is understood, and every disagreement between them. Nothing is written or sent.

    Given a site.toml or --policy, it also rehearses the study, and says whether the rules allow it. With --epsilon,
    it says how wide the intervals are likely to be, and spends nothing.

    \b
    dsml-flower check leeds.csv bern.xlsx --label disease
    dsml-flower check site.toml --study study.toml
    dsml-flower check leeds.csv bern.csv oslo.csv --formula "disease ~ age + ward" --policy site.toml
    dsml-flower check --formula "died ~ age" --positive 1 --bounds age=18:100 --epsilon 1 --rows 5000
    """
    chosen = flags.given(given)
    names = chosen.keys()
    study = flags.study_from(study_file, given, describing=_is_a_description(chosen, study_file))
    if study.epsilon is None and rows is not None:
        raise InputError("--rows is for the forecast of a private study's intervals, so it needs --epsilon.")
    if study.epsilon is None or not (study.bounds or study.levels or study.formula):
        flags.require(study, "files")
    if study.epsilon is not None and study.analysis != DESCRIBE:
        flags.require(study, "label")

    from dsml_flower.engines.local.check import check_files
    from dsml_flower.report.check_and_audit import findings_summary
    from dsml_flower.report.terminal import show
    from dsml_flower.site.approvals.plain_kinds import FOR_EVERY_FIGURE, in_plain_words
    from dsml_flower.support.log import flower_lines

    with flower_lines(logging.NOTSET):
        findings = check_files(study, with_study=study_file is not None or bool(names & _OF_A_STUDY))
    if findings.learnt is not None and not verbose and study.epsilon is None:
        findings.learnt = in_plain_words(findings.kinds)
        findings.notes.insert(0, Notice.general(FOR_EVERY_FIGURE))
    show(findings_summary(findings.as_dict()))
    if findings.planned is not None:
        from dsml_flower.engines.local.forecast.words import forecast_summary

        show(forecast_summary(findings.planned, rows, study.sites))
    click.echo(_conclusion(findings, study.strict))


def _is_a_description(chosen: Mapping[str, Any], study_file: Path | None) -> bool:
    from dsml_flower.study.study_file import read_study

    if "by" in chosen or ("times" in chosen and "family" not in chosen):
        return True
    if "epsilon" in chosen and study_file is None:
        has_an_outcome = "label" in chosen or chosen.get("formula", "").partition("~")[0].strip()
        return not (has_an_outcome or "strategy" in chosen or "family" in chosen)
    return study_file is not None and read_study(study_file).analysis == DESCRIBE


def _conclusion(findings: "CheckFindings", strict: bool) -> str:
    """Return the last line of the output, or raise if training could not go ahead."""
    if findings.problems:
        raise InputError(f"{counted(len(findings.problems), 'problem')} must be settled before training.")
    warnings = f"{counted(len(findings.warnings), 'warning')} about the data"
    if strict and findings.warnings:
        raise InputError(f"--strict stops at {warnings}.")
    if findings.answers_nothing:
        return "No study will be answered until it is known which column names the patient."
    if findings.verdict is not None and findings.verdict.answer == "depends":
        return "Whether the rules allow this study depends on the other sites."
    if findings.warnings:
        return f"Training can go ahead, but read the {warnings} first."
    return "No problem found."
