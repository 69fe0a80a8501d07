"""`compare`."""

import json
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dsml_flower.analyses.compare.settings import NOT_COMPARED, varied_settings
from dsml_flower.cli import flags
from dsml_flower.cli.training import FIT_FLAGS
from dsml_flower.support.declared_settings import values_of
from dsml_flower.support.files import require_writable, write_atomically
from dsml_flower.support.notices import for_owner
from dsml_flower.support.setting_names import flag_of
from dsml_flower.support.text import printable

if TYPE_CHECKING:
    from dsml_flower.report.comparison import Comparison


def _list_flag(name: str, metavar: str, help: str) -> Any:
    return click.option(flag_of(name), name, multiple=True, metavar=metavar, callback=flags.split_at_commas, help=help)


@click.command(cls=flags.GroupedCommand)
@click.argument("files", nargs=-1, metavar="[NAME=]FILE...")
@flags.study_option
@click.option("--seeds", type=int, default=1, metavar="N", help="Repeat with N seeds, and give the mean and spread.")
@_list_flag("strategy", "NAME,NAME", "The strategies to compare (default: all that suit the model, but auto).")
@_list_flag("skew", "ALPHA,ALPHA", "With --sites: Dirichlet skews, or 'even'.")
@flags.study_flags(FIT_FLAGS - {"strategy", "skew", "min_sites", "timeout", *NOT_COMPARED})
@flags.verbose_option
def compare(study_file: Path | None, seeds: int, verbose: bool, **given: Any) -> None:
    """Set the strategies against each site alone, Flower's FedAvg and pooled training, boosting included.

    Scores are on --test, or on held-back rows (by default a fifth of each site's). With --family, the outcome
    may be a measurement, a count or a time to an event.

    \b
    dsml-flower compare leeds.csv bern.csv oslo.csv --label disease --C 1,10 --metric auc --seeds 5 --out results
    dsml-flower compare all.csv --sites 4 --skew even,1,0.1 --label digit --out results
    """
    varied = _take_the_varied(given)
    study = flags.study_from(study_file, given, any_strategy=True).having(engine="embedded", rounds=None)
    study = replace(study, out=given["out"])  # The folder that a study.toml names holds its fit's report.
    flags.require(study, "files", "label")
    if study.out:
        require_writable(Path(study.out))

    from dsml_flower.api.comparison import FlowersFedAvg
    from dsml_flower.cli.progress import progress
    from dsml_flower.engines.local.comparison import compare_study
    from dsml_flower.engines.local.local_sites import named_sources
    from dsml_flower.report.terminal import comparison_summary, show

    with progress(verbose, warnings=False):
        report = compare_study(study, named_sources(list(study.files)), varied, seeds, FlowersFedAvg)
    show(comparison_summary(replace(report, warnings=for_owner(report.warnings)), verbose))
    if study.out:
        page_name = _save(report, Path(study.out))
        click.echo(printable(f"Saved comparison.csv, comparison.json and {page_name} in {study.out}"))


def _take_the_varied(given: dict[str, Any]) -> dict[str, list[Any]]:
    """Remove from `given` the flags that take lists, and return the values of each."""
    varied = {}
    for name in varied_settings():
        value = given.pop(name)
        if value is not None:
            varied[name] = values_of(value)
    varied["skew"] = [flags.number_or_word(text) for text in varied["skew"]]
    return varied


def _save(report: "Comparison", out: Path) -> str:
    """Write the comparison's three files, and return the name of its page, which never replaces a fit's."""
    from dsml_flower.report.json_view import as_json
    from dsml_flower.report.page import comparison_page, is_comparison
    from dsml_flower.report.spreadsheets import comparison_rows, csv_bytes

    holds_another_report = (out / "report.html").exists() and not is_comparison(out / "report.html")
    page_name = "comparison.html" if holds_another_report else "report.html"
    page = comparison_page(report, shlex.join(["dsml-flower", *sys.argv[1:]]))
    json_text = json.dumps(as_json(report), indent=1) + "\n"
    contents = {
        out / "comparison.json": json_text.encode(errors="replace"),
        out / page_name: page.encode(errors="replace"),
        out / "comparison.csv": csv_bytes(comparison_rows(report)),
    }
    write_atomically(contents)
    return page_name
