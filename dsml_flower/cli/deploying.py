"""`new` and `run` for a coordinator, and `audit` for a site's operator."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dsml_flower.cli import flags
from dsml_flower.study.setting_list import names_in
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.text import printable

if TYPE_CHECKING:
    from dsml_flower.site.audit import Line

_MAX_FAULTS_SHOWN = 20


@click.command(cls=flags.GroupedCommand)
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@flags.study_option
@flags.study_flags({*names_in("columns", "method", "prediction", "validation", "sites"), "table", "purpose"})
def new(folder: Path, study_file: Path | None, **given: Any) -> None:
    """Write a Flower app for a study across institutions. It holds no data.

    \b
    dsml-flower new heart-study --label disease --strategy newton --expected-sites leeds,bern,oslo
    """
    from dsml_flower.analyses.catalogue import analysis_of
    from dsml_flower.engines.supernodes.scaffold import write_app

    study = flags.study_from(study_file, given).without("files", "out", "consortium", *names_in("format", "simulation"))
    if _sends_rows(study) and given["row_free"] is None:
        study = study.having(row_free=True)
    if study.epsilon is None:
        study = study.resolved(study.make_method())
    else:  # This also refuses, here and now, what has no private form.
        study = analysis_of(study).study
    write_app(folder, study)
    lines = [f"Wrote the study in {folder}. Check its study.toml, then: dsml-flower run {folder} CONNECTION"]
    if study.label is None:
        lines.append("Set label in study.toml to the column that holds the class.")
    if not study.expected_sites:
        lines.append("Set expected-sites in study.toml, or the study starts with whichever sites are connected.")
    if _sends_rows(study):
        lines.append("This study asks for training rows, which a site refuses unless its operator sets allow-rows.")
    click.echo("\n".join(map(printable, lines)))


def _sends_rows(study: Study) -> bool:
    return "rows" in study.make_method().needs().kinds


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("connection")
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="For the results (default: DIR/results).")
def run(folder: Path, connection: str, out: Path | None) -> None:
    """Run the study in DIR on a SuperLink, show its log, and fail if it failed, which `flwr run` does not.

    CONNECTION is a name in Flower's config.toml. Run this on the SuperLink's machine: the results are saved there.

    \b
    dsml-flower run heart-study consortium
    """
    from dsml_flower.engines.supernodes.submission import submit

    submit(folder, connection, out or folder / "results")


@click.command()
@click.argument("path", metavar="SITE.toml | FOLDER | FILE", type=click.Path(path_type=Path))
@click.option("--run", metavar="ID", help="Show each message of this run, or of the study with this cohort.")
@click.option("--json", "as_json", is_flag=True, help="Print the lines as one JSON list.")
@click.option("--out", type=click.Path(path_type=Path), metavar="FILE", help="Write a page for the run (or the last).")
@click.option("--verbose", is_flag=True, help="List every figure that the coordinator learnt.")
@click.option("--rebuild-ledger", is_flag=True, help="Replace a damaged or missing privacy ledger, from the log.")
def audit(path: Path, run: str | None, as_json: bool, out: Path | None, verbose: bool, rebuild_ledger: bool) -> None:
    """Summarise a site's audit log: what left, in which study, what was refused, and the privacy budget spent.

    Given a study's folder, it shows that study. It fails if a line of the log was changed or is missing, or if the
    privacy ledger shows less than the log.

    \b
    dsml-flower audit my-site
    dsml-flower audit my-site/studies/2027-03-01-risk-factors --out what-left.html
    """
    from dsml_flower.cli.ledger_view import show_ledger, statement_beside
    from dsml_flower.site import audit as log
    from dsml_flower.site.ledger.rebuilding import rebuild

    given = path
    path, run = _log_and_run(given, run)
    if rebuild_ledger:
        click.echo(printable(rebuild(path.parent)), err=as_json)
    entries = list(log.read(path))  # A line that is damaged is there as its number.
    all_lines = [entry for entry in entries if isinstance(entry, log.Line)]
    damaged = [entry for entry in entries if isinstance(entry, int)]
    lines = all_lines if run is None else _lines_of_run(all_lines, run)
    faults = log.faults_in(path)
    statement = statement_beside(path, given)

    if as_json and (lines or faults):
        click.echo(json.dumps([asdict(line) for line in lines], indent=1))
    elif lines:
        _show_summary(lines, run is not None, verbose)
        show_ledger(statement, all_lines, verbose)
    if out is not None and lines:
        _write_page(path, lines[-1].run, out)
    if damaged:
        click.echo(f"Warning: {log.about_damage(path, damaged, chain_is_whole=not faults)}", err=True)
    if faults:
        heading = f"The chain of lines in {path} is broken."
        raise RunError("\n".join([heading, *faults[:_MAX_FAULTS_SHOWN], log.remedy_for_faults(path)]))
    if statement.fault:
        raise RunError(statement.fault)
    if not lines:
        raise InputError(f"{path} holds no message{'' if run is None else ' of that run'}.")
    if not as_json and all_lines[-1].seal:
        click.echo(printable(f"{_words_on_a_whole_chain(path)} The last has the seal {all_lines[-1].seal}."))


def _lines_of_run(lines: list["Line"], run_or_cohort: str) -> list["Line"]:
    run = next((line.run for line in lines if line.cohort == run_or_cohort), run_or_cohort)
    return [line for line in lines if line.run == run]


def _show_summary(lines: list["Line"], shows_each_message: bool, verbose: bool) -> None:
    from dsml_flower.cli.audit_view import summary_of
    from dsml_flower.report.terminal import show

    show(summary_of(lines, each=shows_each_message, verbose=verbose))


def _write_page(log_path: Path, run: str, out: Path) -> None:
    from dsml_flower.site.audit_page import write_page

    if out.suffix != ".html":
        raise InputError("--out takes the name of a page, which ends in .html.")
    write_page(log_path, run, out)
    click.echo(printable(f"Wrote the page of run {run} to {out}"), err=True)


def _words_on_a_whole_chain(path: Path) -> str:
    from dsml_flower.site.audit import HEAD_NAME, has_head

    if has_head(path):
        return "No line is changed or missing."
    return f"No line is changed. Without {HEAD_NAME} beside it, lines missing at the end would not show."


def _log_and_run(path: Path, run: str | None) -> tuple[Path, str | None]:
    """Return the audit log that `path` stands for, and the run to show. A study's folder names its own run."""
    from dsml_flower.site.audit import FILE_NAME

    if (path / "run.json").is_file():
        from dsml_flower.site.approvals.study_folder import run_in

        return path.resolve().parents[1] / FILE_NAME, run or run_in(path)
    if not (path / FILE_NAME).exists() and (path / "site.toml").is_file():
        path /= "site.toml"
    if path.suffix == ".toml":
        from dsml_flower.site.site_file import read_site_file

        path = Path(read_site_file(path).out) / FILE_NAME
    if path.is_dir():
        logs_of_sites = sorted(path.glob(f"*/{FILE_NAME}"))  # as in the folder of a simulation's --audit
        if logs_of_sites and not (path / FILE_NAME).exists():
            raise InputError(f"{path} has a folder for each site. Give one, such as {logs_of_sites[0].parent}.")
        path /= FILE_NAME
    return path, run
