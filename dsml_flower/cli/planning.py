"""`plan`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dsml_flower.analyses.plan.settings import names_of_the_place
from dsml_flower.cli import flags
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.setting_names import flag_of, settings_as, spelled
from dsml_flower.support.text import counted, printable

if TYPE_CHECKING:
    from dsml_flower.analyses.plan.results import PlanResults


@click.command(cls=flags.GroupedCommand)
@click.argument("plan_file", metavar="PLAN", type=click.Path(path_type=Path))
@click.argument("files", nargs=-1, metavar="[[NAME=]FILE]...")
@click.option("--check", "only_checks", is_flag=True, help="Check the plan, and stop before any site is asked.")
@click.option("--afresh", is_flag=True, help="Run every analysis again, and keep no earlier result.")
@click.option("--out", metavar="DIR", help="The folder for the results and the manuscript.")
@flags.study_flags(set(names_of_the_place()) - {"files", "out"})
@flags.verbose_option
def plan(plan_file: Path, only_checks: bool, afresh: bool, verbose: bool, **given: Any) -> None:
    """Run a paper's analyses on one cohort, and write its manuscript.

    PLAN is a study.toml with a table [describe.NAME], [fit.NAME] or [evaluate.NAME] for each analysis. The same
    command goes on from where it stopped, and runs again only what was edited.

    \b
    dsml-flower plan paper.toml leeds.csv bern.csv oslo.csv --policy site.toml --out rehearsal
    dsml-flower plan paper.toml --consortium our-group --out paper
    """
    from dsml_flower.api.plans import checked, require_finished
    from dsml_flower.cli.progress import progress

    with _errors_in_the_plans_words():
        if only_checks:
            _check(plan_file, flags.given(given), afresh, verbose)
            return
        try:
            with progress(verbose):
                results = checked(plan_file, flags.given(given), afresh=afresh)[0].run()
        except KeyboardInterrupt:
            click.echo("Interrupted. The same command goes on from where this one stopped.", err=True)
            raise
        _show(results)
        require_finished(results)


def _check(plan_file: Path, given: dict[str, Any], afresh: bool, verbose: bool) -> None:
    from dsml_flower.api.plans import checked
    from dsml_flower.cli.progress import progress
    from dsml_flower.engines.local.plan_engine import LocalEngine
    from dsml_flower.report.terminal import line, remark, show

    with progress(verbose):
        run, whole, engine = checked(plan_file, given, afresh=afresh, needs_a_folder=False)
    pending = [entry.name for entry in run.pending]
    lines = [
        line(f"{entry.heading} {'can run' if entry.name in pending else 'is finished'}.") for entry in whole.entries
    ]
    with settings_as("toml"):
        if isinstance(engine, LocalEngine):
            lines += [remark("Warning", warning) for warning in run.warnings_on_names(engine.levels, engine.sites)]
        lines += [remark("Note", note) for note in (*engine.what_is_unchecked(run.pending), *run.notes())]
    show([*lines, line("No site was asked, and nothing was written.")])


def _show(results: "PlanResults") -> None:
    from dsml_flower.report.terminal import show

    with settings_as("toml"):
        show(list(results._summary()))
    ran = [entry.name for entry, _ in results._finished() if entry.name not in results.kept]
    sentences = []
    if ran:
        sentences.append(f"Ran {', '.join(ran)} in {counted(results.trips, 'trip')}.")
    if results.kept:
        sentences.append(f"Kept {', '.join(results.kept)} from before.")
    if results.files:
        whole = " and ".join(name for name in results.files if "/" not in name)
        sentences.append(f"Saved {whole} in {results.folder}, with a folder for each analysis.")
    for sentence in sentences:
        click.echo(printable(sentence))


@contextmanager
def _errors_in_the_plans_words() -> Iterator[None]:
    """Name each setting of an error as a key of the plan, unless it says where the plan runs."""
    try:
        yield
    except (InputError, RunError) as error:
        text = error.text
        for name in names_of_the_place():
            text = text.replace(f"⟦{name}⟧", flag_of(name))
        text = text.replace("⟦verbose=True⟧", flag_of("verbose"))
        with settings_as("toml"):
            kind = InputError if isinstance(error, InputError) else RunError
            raise kind(spelled(text)) from None
