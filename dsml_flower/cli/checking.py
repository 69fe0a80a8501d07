"""`check`."""

import logging
from collections.abc import Collection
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


@click.command(cls=flags.GroupedCommand)
@click.argument("files", nargs=-1, metavar="[NAME=]FILE... | SITE.toml...")
@flags.study_option
@flags.study_flags({*names_in("columns", "format", "validation"), *_OF_A_STUDY, *_OF_SITES})
@click.option("--verbose", is_flag=True, help="List every figure that the coordinator would learn.")
def check(study_file: Path | None, verbose: bool, **given: Any) -> None:
    """Show how each file is understood, and every disagreement between them. Nothing is written or sent.

    Given a site.toml or --policy, it also rehearses the study, and says whether the rules allow it.

    \b
    dsml-flower check leeds.csv bern.xlsx --label disease
    dsml-flower check site.toml --study study.toml
    dsml-flower check leeds.csv bern.csv oslo.csv --formula "disease ~ age + ward" --policy site.toml
    """
    names = flags.given(given).keys()
    study = flags.study_from(study_file, given, describing=_is_a_description(names, study_file))
    flags.require(study, "files")

    from dsml_flower.engines.local.check import check_files
    from dsml_flower.report.check_and_audit import findings_summary
    from dsml_flower.report.terminal import show
    from dsml_flower.site.approvals.plain_kinds import FOR_EVERY_FIGURE, in_plain_words
    from dsml_flower.support.log import flower_lines

    with flower_lines(logging.NOTSET):
        findings = check_files(study, with_study=study_file is not None or bool(names & _OF_A_STUDY))
    if findings.learnt is not None and not verbose:
        findings.learnt = in_plain_words(findings.kinds)
        findings.notes.insert(0, Notice.general(FOR_EVERY_FIGURE))
    show(findings_summary(findings.as_dict()))
    click.echo(_conclusion(findings, study.strict))


def _is_a_description(flag_names: Collection[str], study_file: Path | None) -> bool:
    from dsml_flower.study.study_file import read_study

    if "by" in flag_names or ("times" in flag_names and "family" not in flag_names):
        return True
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
