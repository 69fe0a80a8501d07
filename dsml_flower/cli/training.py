"""`demo`, `fit`, `describe` and `evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dsml_flower.analyses.validate.settings import evaluation_settings
from dsml_flower.cli import flags, out_folder
from dsml_flower.cli.consortium import require_flower
from dsml_flower.study.setting_list import names_in
from dsml_flower.study.settings import EVALUATE, Study, settings_of_models
from dsml_flower.support.text import printable

if TYPE_CHECKING:
    from dsml_flower.study.results import Results

FIT_FLAGS = {
    "out",
    "min_sites",
    "timeout",
    *names_in("columns", "format", "method", "prediction", "validation", "simulation"),
}
_OF_MODELS = {*names_in("method"), *settings_of_models(), "device"}


def digits() -> tuple[Any, Any]:
    """Return the digits as `(X, y)`. They come from scikit-learn's file, since importing it outlasts the demo."""
    from importlib.metadata import distribution

    import numpy as np

    path = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    table = np.loadtxt(str(path), delimiter=",")
    return table[:, :-1], table[:, -1].astype(int)


@click.command()
@flags.verbose_option
def demo(verbose: bool) -> None:
    """Run both published methods on the digits that scikit-learn ships."""
    from dsml_flower.api.studies import simulate
    from dsml_flower.cli.progress import progress
    from dsml_flower.report.terminal import line, run_summary, show
    from dsml_flower.strategies import DSVM, OneShotSGD

    X, y = digits()
    training = (X[::2], y[::2])
    test = (X[1::2], y[1::2])
    for title, strategy in (("DSVM", DSVM(C=10)), ("One-shot SGD", OneShotSGD())):
        with progress(verbose):
            run = simulate(strategy, training, label="digit", sites=3, test=test, verbose=True)
        show(
            [
                line(f"== {title}: handwritten digits, dealt out to 3 sites ==\n", "bold"),
                *run_summary(run._contents, verbose=verbose),
                line(""),
            ]
        )
    click.echo("Next, on your own files: dsml-flower fit leeds.csv bern.csv --label COLUMN")


@click.command(cls=flags.GroupedCommand)
@click.argument("files", nargs=-1, metavar="[NAME=]FILE...")
@flags.study_option
@flags.study_flags({*FIT_FLAGS, *names_in("consortium", "sites")})
@flags.verbose_option
def fit(study_file: Path | None, verbose: bool, **given: Any) -> None:
    """Train one model, over sites simulated on this machine or over a consortium's. One file is one site.

    \b
    dsml-flower fit leeds.csv bern=export.xlsx --label disease --strategy newton --cv 5 --out results
    dsml-flower fit all.csv --sites 4 --skew 0.1 --label digit --C 10 --test test.csv --out results
    dsml-flower fit leeds.csv bern.csv --formula "disease ~ ward + spline(age, 3)" --unadjusted --out results
    """
    study = flags.study_from(study_file, given)
    flags.require(study, *_sources_needed(study), "label")
    out_folder.require_usable(study.out, "model.npz", "report.json", "report.html", "study.toml", "coefficients.csv")
    _run_and_save(study, verbose)


@click.command(cls=flags.GroupedCommand)
@click.argument("files", nargs=-1, metavar="[NAME=]FILE...")
@flags.study_option
@flags.study_flags({*FIT_FLAGS, *names_in("description", "consortium", "sites")} - _OF_MODELS)
@flags.verbose_option
def describe(study_file: Path | None, verbose: bool, **given: Any) -> None:
    """Make Table 1 of the sites' rows and, with --time and --label, Kaplan-Meier curves.

    It shows every column, or those of a --formula such as "~ age + C(stage)". With a fit's study.toml, it
    takes that fit's rows, unweighted unless --weights or --propensity is given.

    \b
    dsml-flower describe leeds.csv bern.csv --by disease --out table
    """
    study = flags.study_from(study_file, given, describing=True)
    flags.require(study, *_sources_needed(study))
    out_folder.require_usable(study.out, "table1.csv", "report.json", "report.html")
    _run_and_save(study, verbose)


@click.command(cls=flags.GroupedCommand)
@click.argument("model")
@click.argument("files", nargs=-1, metavar="[NAME=]FILE...")
@flags.study_flags({"out", *evaluation_settings(), *names_in("consortium")})
@flags.verbose_option
def evaluate(verbose: bool, **given: Any) -> None:
    """Score a saved model at each site and overall. The sites need never have seen it.

    Their files are read as the model's own were; a flag adds to that, or replaces it.

    \b
    dsml-flower evaluate results/model.npz leeds.csv bern.csv oslo.csv --out validation
    """
    study = Study(strategy=EVALUATE, **flags.given(given))
    flags.require(study, *_sources_needed(study))
    out_folder.require_usable(study.out, "validation.csv", "report.json", "report.html")
    _run_and_save(study, verbose)


def _sources_needed(study: Study) -> list[str]:
    """Return the settings that must name the sites' data. A consortium's sites have their own files."""
    return [] if study.consortium else ["files"]


def _run_and_save(study: Study, verbose: bool) -> None:
    """Run the study, save its results, and show their summary."""
    from dsml_flower.analyses.fit.defaults import run_as_the_label_suits
    from dsml_flower.cli.progress import progress
    from dsml_flower.report.terminal import remark, run_summary, show

    with progress(verbose):
        results = run_as_the_label_suits(study, _run)
        with out_folder.folder_for(study.out) as out:
            *names, last = results._save(out)
    show(run_summary(results._for_owner(), verbose=verbose))
    for name, why in study.ignored_by(results._contents.strategy).items():
        show([remark("Note", f"⟦{name}⟧ had no effect: {why}")])
    click.echo(printable(f"Saved {', '.join(names)} and {last} in {out}"))


def _run(study: Study) -> "Results":
    """Run the study in its consortium, or else on this machine."""
    from dsml_flower.analyses.catalogue import analysis_of
    from dsml_flower.study.study_file import with_paths_from

    analysis = analysis_of(study)
    analysis = analysis.with_study(with_paths_from(analysis.study, Path()))
    if study.consortium:
        require_flower()
        from dsml_flower.engines.consortium.study import run_in_consortium

        return run_in_consortium(analysis)
    from dsml_flower.engines.local.local_sites import named_sources
    from dsml_flower.engines.local.simulate import simulate_analysis

    return simulate_analysis(analysis, named_sources(list(study.files)))
