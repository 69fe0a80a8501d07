"""`check`."""

import logging
from pathlib import Path
from typing import Any

import click

from dsml_flower.cli import flags
from dsml_flower.study.setting_list import names_in
from dsml_flower.support.errors import InputError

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
    from dsml_flower.study.study_file import read_study

    chosen = flags.given(given)
    describing = bool(chosen.keys() & names_in("description")) or bool(study_file and read_study(study_file).describing)
    study = flags.study_from(study_file, given, describing=describing)
    flags.require(study, "files")

    from dsml_flower.engines.local.check import inspect
    from dsml_flower.report.check_and_audit import findings_summary
    from dsml_flower.report.terminal import show
    from dsml_flower.site.approvals.plain_kinds import FOR_EVERY_FIGURE, in_plain_words
    from dsml_flower.support.log import flower_lines
    from dsml_flower.support.text import counted

    with flower_lines(logging.NOTSET):
        findings = inspect(study, with_study=study_file is not None or bool(chosen.keys() & _OF_A_STUDY))
    if "learnt" in findings and not verbose:
        findings["learnt"] = in_plain_words(findings["kinds"])
        findings["notes"].insert(0, FOR_EVERY_FIGURE)
    show(findings_summary(findings))
    if findings["problems"]:
        raise InputError(f"{counted(len(findings['problems']), 'problem')} must be settled before training.")
    warnings = f"{counted(len(findings['warnings']), 'warning')} about the data"
    if study.strict and findings["warnings"]:
        raise InputError(f"--strict stops at {warnings}.")
    if findings.get("answers_nothing"):
        click.echo("No study will be answered until it is known which column names the patient.")
    elif "verdict" in findings and findings["verdict"].answer == "depends":
        click.echo("Whether the rules allow this study depends on the other sites.")
    elif findings["warnings"]:
        click.echo(f"Training can go ahead, but read the {warnings} first.")
    else:
        click.echo("No problem found.")
