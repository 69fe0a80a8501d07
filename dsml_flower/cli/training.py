"""`demo`, `fit`, `describe` and `evaluate`."""

import json
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from dsml_flower.cli import flags
from dsml_flower.cli.consortium import require_flower
from dsml_flower.methods.catalogue import STRATEGIES
from dsml_flower.study.settings import EVALUATE, EVALUATION_SETTINGS, Study, names_in
from dsml_flower.system.files import require_writable, write_atomically
from dsml_flower.wording.errors import InputError
from dsml_flower.wording.settings import flag_of
from dsml_flower.wording.text import printable

if TYPE_CHECKING:
    from dsml_flower.study.run import Results

_FIT_FLAGS = {
    "out",
    "min_sites",
    "timeout",
    *names_in("columns", "format", "method", "prediction", "validation", "simulation"),
}
_OF_MODELS = {
    *names_in("method", "prediction"),
    "family",
    "exposure",
    "weights",
    "against",
    "cv",
    "holdout",
    "test",
    "engine",
    "device",
}
_OF_TABLES = {"family", "exposure", "time", "weights", "against", "se", "unadjusted", "by_site", "firth"}
_VARIED = {"strategy", "C", "gamma", "skew"}


@click.command()
@flags.verbose_option
def demo(verbose: bool) -> None:
    """Run both published methods on the digits that scikit-learn ships."""
    from sklearn.datasets import load_digits

    from dsml_flower.cli.progress import progress
    from dsml_flower.report.terminal import line, run_summary, show
    from dsml_flower.simulation.simulate import simulate
    from dsml_flower.strategies import DSVM, OneShotSGD

    X, y = load_digits(return_X_y=True)
    training, test = (X[::2], y[::2]), (X[1::2], y[1::2])
    for title, strategy in (("DSVM", DSVM(C=10)), ("One-shot SGD", OneShotSGD())):
        with progress(verbose):
            run = simulate(strategy, training, label="digit", sites=3, test=test, verbose=True)
        show(
            [
                line(f"== {title}: handwritten digits, dealt out to 3 sites ==\n", "bold"),
                *run_summary(run._contents),
                line(""),
            ]
        )
    click.echo("Next, on your own files: dsml-flower fit leeds.csv bern.csv --label COLUMN --out results")


@click.command(cls=flags.GroupedCommand)
@click.argument("files", nargs=-1, metavar="[NAME=]FILE...")
@flags.study_option
@flags.study_flags({*_FIT_FLAGS, *names_in("consortium", "sites")})
@flags.verbose_option
def fit(study_file: Path | None, verbose: bool, **given: Any) -> None:
    """Train one model, over sites simulated on this machine or over a consortium's. One file is one site.

    \b
    dsml-flower fit leeds.csv bern=export.xlsx --label disease --strategy newton --cv 5 --out results
    dsml-flower fit all.csv --sites 4 --skew 0.1 --label digit --C 10 --test test.csv --out results
    dsml-flower fit leeds.csv bern.csv --formula "disease ~ ward + spline(age, 3)" --unadjusted --out results
    """
    study = flags.study_from(study_file, given)
    flags.require(study, *["files"] * (not study.consortium), "label", "out")
    require_writable(Path(study.out or ""), "model.npz", "report.json", "report.html", "study.toml", "coefficients.csv")
    _run_and_save(study, verbose)


@click.command(cls=flags.GroupedCommand)
@click.argument("files", nargs=-1, metavar="[NAME=]FILE...")
@flags.study_option
@flags.study_flags({*_FIT_FLAGS, *names_in("description", "consortium", "sites")} - _OF_MODELS)
@flags.verbose_option
def describe(study_file: Path | None, verbose: bool, **given: Any) -> None:
    """Make Table 1 of the sites' rows and, with --time and --label, Kaplan-Meier curves.

    It shows every column, or those of a --formula such as "~ age + C(stage)".

    \b
    dsml-flower describe leeds.csv bern.csv --by disease --out table
    """
    study = flags.study_from(study_file, given, describing=True)
    flags.require(study, *["files"] * (not study.consortium), "out")
    require_writable(Path(study.out or ""), "table1.csv", "report.json", "report.html")
    _run_and_save(study, verbose)


@click.command(cls=flags.GroupedCommand)
@click.argument("model")
@click.argument("files", nargs=-1, metavar="[NAME=]FILE...")
@flags.study_flags({"out", *EVALUATION_SETTINGS, *names_in("consortium")})
@flags.verbose_option
def evaluate(verbose: bool, **given: Any) -> None:
    """Score a saved model at each site and overall. The sites need never have seen it.

    Their files are read as the model's own were; a flag adds to that, or replaces it.

    \b
    dsml-flower evaluate results/model.npz leeds.csv bern.csv oslo.csv --out validation
    """
    from dsml_flower.study.evaluating import Evaluator, for_model

    study = Study(strategy=EVALUATE, **flags.given(given))
    flags.require(study, *["files"] * (not study.consortium), "out")
    require_writable(Path(study.out or ""), "validation.csv", "report.json", "report.html")
    _run_and_save(for_model(study, cast(Evaluator, study.make_strategy()).model), verbose)


def _run_and_save(study: Study, verbose: bool) -> None:
    from dsml_flower.cli.progress import progress
    from dsml_flower.report.terminal import remark, run_summary, show
    from dsml_flower.study.study_file import with_paths_from

    strategy, out = study.make_strategy(), Path(study.out or "")
    used = with_paths_from(study.resolved(strategy), Path())
    with progress(verbose):
        results = _run(used, strategy, study.files)
        *names, last = results._save(out)
    show(run_summary(results._for_owner()))
    if idle := list(map(flag_of, study.ignored_by(used))):
        show([remark("Note", f"{', '.join(idle)} had no effect: {study.strategy} has no such setting.")])
    click.echo(printable(f"Saved {', '.join(names)} and {last} in {out}"))


def _run(study: Study, strategy: Any, files: tuple[str, ...]) -> "Results":
    if study.consortium:
        require_flower()
        from dsml_flower.consortium.study import run_in_consortium

        return run_in_consortium(study, strategy)
    from dsml_flower.simulation.local_sites import named_sources
    from dsml_flower.simulation.simulate import simulate_study

    return simulate_study(study, strategy, named_sources(list(files)))


def _list_flag(name: str, value: str, help: str) -> Any:
    return click.option(flag_of(name), name, multiple=True, metavar=value, callback=flags.split_at_commas, help=help)


@click.command(cls=flags.GroupedCommand)
@click.argument("files", nargs=-1, metavar="[NAME=]FILE...")
@flags.study_option
@_list_flag("strategy", "NAME,NAME", "The strategies to compare (default: all).")
@_list_flag("C", "X,X", "Values of C to search (default: 1).")
@_list_flag("gamma", "X,X", "Values of gamma to search (default: scale).")
@_list_flag("skew", "ALPHA,ALPHA", "With --sites: Dirichlet label skews, or 'even'.")
@flags.study_flags(_FIT_FLAGS - _VARIED - _OF_TABLES - {"audit", "engine", "min_sites", "rounds", "timeout"})
@flags.verbose_option
def compare(study_file: Path | None, verbose: bool, **given: Any) -> None:
    """Set the strategies against each site alone, Flower's FedAvg and pooled training.

    Scores are on --test, or on held-back rows (by default a fifth of each site's).

    \b
    dsml-flower compare leeds.csv bern.csv oslo.csv --label disease --C 1,10 --out results
    dsml-flower compare all.csv --sites 4 --skew even,1,0.1 --label digit --out results
    """
    varied = {name: given.pop(name) for name in _VARIED}
    study = flags.study_from(study_file, given, any_strategy=True).having(engine="embedded", rounds=None)
    study = replace(study, out=given["out"])  # a study's own folder holds its fit's report
    flags.require(study, "files", "label")
    if study.out:
        require_writable(Path(study.out))

    from dsml_flower.cli.progress import progress
    from dsml_flower.report.json_view import as_json
    from dsml_flower.report.page import comparison_page, is_comparison
    from dsml_flower.report.terminal import comparison_summary, show
    from dsml_flower.simulation import comparison
    from dsml_flower.simulation.local_sites import named_sources

    choices = comparison.Choices(
        strategies=[
            replace(study, strategy=name).make_strategy()._name
            for name in dict.fromkeys(varied["strategy"] or STRATEGIES)
        ],
        **{name: _values(study, name, varied[name]) for name in ("C", "gamma", "skew")},
    )
    with progress(verbose, warnings=False):
        report, in_full = comparison.compare(study, named_sources(list(study.files)), choices)
    show(comparison_summary(replace(report, warnings=in_full)))
    if study.out:
        page = comparison_page(report, shlex.join(["dsml-flower", *sys.argv[1:]]))
        out = Path(study.out)
        taken = (out / "report.html").exists() and not is_comparison(out / "report.html")  # by a fit
        page_name = "comparison.html" if taken else "report.html"
        contents = {"comparison.json": json.dumps(as_json(report), indent=1) + "\n", page_name: page}
        write_atomically({out / name: text.encode(errors="replace") for name, text in contents.items()})
        click.echo(printable(f"Saved comparison.json and {page_name} in {study.out}"))


def _values(study: Study, name: str, texts: tuple[str, ...]) -> list[Any]:
    values: list[Any] = [None if (name, text) == ("skew", "even") else flags.number_or_word(text) for text in texts]
    for value in values:
        if name != "gamma" and isinstance(value, str):
            raise InputError(f"{flag_of(name)} takes numbers with commas between them, not {value!r}.")
        replace(study, strategy="ensemble-svm", **{name: value}).make_strategy()  # refuses a bad value before any work
    return list(dict.fromkeys(values)) or [getattr(study, name)]
