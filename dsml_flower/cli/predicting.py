"""`predict` and `export`."""

import csv
import io
import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dsml_flower.cli import flags
from dsml_flower.study.setting_list import names_in
from dsml_flower.study.settings import EVALUATE, Study
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import require_writable_file, write_atomically
from dsml_flower.support.setting_names import spelled
from dsml_flower.support.text import counted, listed, printable, quoted

if TYPE_CHECKING:
    from dsml_flower.models.applying import Prepared
    from dsml_flower.tables.schema import Schema

_Column = tuple[str, list[Any]]  # a heading and its cells
_SCORE_IN_WORDS = {"measurement": "the prediction", "count": "the log rate", "survival": "the log hazard ratio"}


@click.command(cls=flags.GroupedCommand)
@click.argument("model_file", metavar="MODEL", type=click.Path(path_type=Path))
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), metavar="FILE", help="Write here, not to standard output.")
@click.option("--keep", multiple=True, metavar="C,C", callback=flags.split_at_commas, help="Columns to copy through.")
@click.option("--site", metavar="NAME", help="The site of these rows, for its own baseline and recodes.")
@click.option("--scores", "scored", is_flag=True, help="Also write the scores, such as an SVM's margins.")
@click.option("--shares", "with_shares", is_flag=True, help="Also write each column's share of the score.")
@click.option(
    "--times", multiple=True, metavar="T,T", callback=flags.split_at_commas, help="Give risks at these times."
)
@flags.study_flags({*names_in("format"), "missing", "not_missing", "recode", "strict", "jobs", "device"})
def predict(
    model_file: Path,
    file: Path,
    out: Path | None,
    keep: tuple[str, ...],
    site: str | None,
    scored: bool,
    with_shares: bool,
    **given: Any,
) -> None:
    """Write a CSV with a prediction for each row of FILE, and p_<class> where the model has probabilities.

    A regression's prediction is a mean, an expected count, or a hazard ratio. With --times, a survival model also
    gives risk_T, the risk of the event by each time T. The default is the --times of the fit. With --shares, an
    additive or linear model gives a baseline and share_<column>, which add up to the score.

    \b
    dsml-flower predict results/model.npz new-patients.csv --keep id --out predictions.csv
    """
    from dsml_flower.models.applying import baselines_of, prepare
    from dsml_flower.models.risks import risks_at
    from dsml_flower.models.storage import model_path, read_model_file
    from dsml_flower.support import cores
    from dsml_flower.tables.typing.recodes import sites_in
    from dsml_flower.trainers.devices import require_device

    study = Study(strategy=EVALUATE, **flags.given(given))  # As there, the model brings its own columns.
    require_device(study.device)
    study.check_format_sites([file.stem])
    if sites_in(study.recode):
        raise InputError("predict reads one file, so its --recode takes COL:OLD=NEW, with no site.")
    model_file = model_path(model_file)
    schema, predictor = read_model_file(model_file)
    if out is not None:
        _require_usable(out, inputs=(file, model_file))
    notes = []
    differs_by_site = baselines_of(predictor) or sites_in(schema.options.recode)
    if site is not None and not differs_by_site:
        notes.append("--site had no effect: the model has one baseline.")

    try:
        form = study.file_format(file.stem)
        prepared = prepare(schema, predictor, file, form, site=site, keep=keep, own=study.column_options())
    except InputError as error:
        raise error.at(str(file)) from None
    risks = risks_at(schema, prepared, study.times)
    warnings = [*prepared.warnings, *risks.warnings]
    study.refuse_if_strict(warnings)

    escape = printable if _is_terminal(out) else str
    with cores.using(study.jobs or cores.available_cores(), study.device), cores.single_threaded_blas():
        has_one_score = schema.outcome.n_linear_predictors == 1
        columns = _predicted_columns(schema, prepared, scored or (with_shares and has_one_score), escape)
        columns += _numbers(risks.columns)
        if with_shares:
            columns += _share_columns(schema, prepared, escape)
    content = _as_csv(prepared.kept, columns, escape)
    if out is None:
        click.echo(content, nl=False)
    else:
        write_atomically({out: content})
        click.echo(printable(f"Wrote {counted(len(prepared.X), 'prediction')} to {out}"), err=True)
    predicted = schema.outcome.in_words(schema.options, predictor.plain.reference_patient)
    click.echo(printable(f"The model predicts {predicted}."), err=True)
    if risks.columns:
        click.echo(printable(_what_risks_are(schema)), err=True)
    if with_shares:
        click.echo(printable(_what_shares_are(schema, prepared)), err=True)
    _tell(warnings, [*notes, *prepared.notes, *risks.notes])


def _what_risks_are(schema: "Schema") -> str:
    options = schema.options
    risk = "cumulative incidence" if options.competing else "chance"
    sentence = f"Each column risk_T is the {risk} of the event by that time"
    if options.entry is None:
        return f"{sentence}."
    return f"{sentence}, for a patient who is followed from the origin, and not from the row's {quoted(options.entry)}."


def _what_shares_are(schema: "Schema", prepared: "Prepared") -> str:
    outcome = schema.outcome
    if outcome.n_linear_predictors > 1:
        total = "the log odds of the predicted class against the runner-up"
    elif outcome.kind != "classes":
        total = f"the score, which is {_SCORE_IN_WORDS[outcome.kind]}"
    else:
        scale = "log odds of" if prepared.predictor.plain.gives_probabilities else "margin for"
        total = f"the score, which is the {scale} {quoted(outcome.names[1])}"
    return f"The baseline and the columns share_<column> add up to {total}."


@click.command()
@click.argument("model_file", metavar="MODEL", type=click.Path(path_type=Path))
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="FILE", help="The ONNX file to write.")
@click.option("--site", metavar="NAME", help="Build in this site's own baseline and recodes.")
def export(model_file: Path, out: Path, site: str | None) -> None:
    """Write the model as ONNX, from raw columns to predictions, so that it runs without this package.

    \b
    dsml-flower export results/model.npz --out model.onnx
    """
    from dsml_flower.models.export.onnx_file import write_onnx
    from dsml_flower.models.storage import model_path, read_model_file

    schema, predictor = read_model_file(model_path(model_file))
    exported = write_onnx(schema, predictor, out, site)
    inputs = listed(exported.inputs, 30)
    outputs = listed(exported.outputs)
    click.echo(printable(f"Wrote {out}. It takes {inputs}, and gives {outputs}."))
    _tell(exported.warnings, exported.notes)


def _require_usable(out: Path, inputs: Sequence[Path]) -> None:
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"--out {out} would overwrite an input. Choose another file.")
    require_writable_file(out)


def _predicted_columns(
    schema: "Schema", prepared: "Prepared", with_scores: bool, escape: Callable[[str], str]
) -> list[_Column]:
    """Return the predictions, then any probabilities, and then the scores if they are wanted."""
    from dsml_flower.models.applying import amounts
    from dsml_flower.report.spreadsheets import as_text

    predictor = prepared.predictor
    columns: list[_Column] = []
    if schema.outcome.kind == "classes":
        probabilities, classes = predictor.answers(prepared.X)
        names = [as_text(escape(name)) for name in schema.outcome.names]
        columns.append(("prediction", [names[index] for index in classes]))
        if predictor.gives_probabilities:
            columns += _by_class("p", schema.outcome.names, probabilities.T.tolist())
    else:
        columns += _numbers(amounts(schema, prepared))
    if with_scores:
        scores = predictor.decision(prepared.X)
        if scores.ndim == 1:
            columns.append(("score", scores.tolist()))
        else:
            columns += _by_class("score", schema.outcome.names, scores.T.tolist())
    return columns


def _share_columns(schema: "Schema", prepared: "Prepared", escape: Callable[[str], str]) -> list[_Column]:
    """Return the baseline and each column's share.

    With more than two classes only the differences between their scores mean anything. The shares are then those of
    the predicted class's lead over the runner-up.
    """
    import numpy as np

    from dsml_flower.models.applying import shares_of
    from dsml_flower.report.spreadsheets import as_text

    shares = shares_of(schema, prepared)
    columns: list[_Column] = []
    if len(shares.baseline) == 1:
        baselines = np.repeat(shares.baseline, len(prepared.X))
        by_column = shares.by_column[:, :, 0]
    else:
        predicted = prepared.predictor.predict(prepared.X)
        scores = prepared.predictor.decision(prepared.X)
        scores[np.arange(len(scores)), predicted] = -np.inf
        runners_up = scores.argmax(axis=1)
        baselines, by_column = shares.contrast(predicted, runners_up)
        names = [as_text(escape(name)) for name in schema.outcome.names]
        columns.append(("runner_up", [names[index] for index in runners_up]))
    by_heading = {f"share_{name}": cells for name, cells in zip(shares.names, by_column, strict=True)}
    return columns + _numbers({"baseline": baselines, **by_heading})


def _numbers(by_name: Mapping[str, Any]) -> list[_Column]:
    """Return columns of numbers, in which an unknown one is an empty cell."""
    return [(name, ["" if math.isnan(cell) else cell for cell in cells.tolist()]) for name, cells in by_name.items()]


def _by_class(prefix: str, classes: Sequence[str], columns: list[list[float]]) -> list[_Column]:
    return [(f"{prefix}_{name}", cells) for name, cells in zip(classes, columns, strict=True)]


def _as_csv(kept: Mapping[str, Sequence[str]], predicted: list[_Column], escape: Callable[[str], str]) -> bytes:
    """Return the kept columns and then the predicted ones. A kept column whose name is taken is marked."""
    from dsml_flower.report.spreadsheets import as_text

    taken = {name for name, _ in predicted}
    columns: list[_Column] = []
    for name, cells in kept.items():
        heading = f"{name} (kept)" if name in taken else name
        columns.append((heading, [as_text(escape(cell)) for cell in cells]))
    columns += predicted

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(as_text(escape(name)) for name, _ in columns)
    writer.writerows(zip(*(cells for _, cells in columns), strict=True))
    return text.getvalue().encode()


def _is_terminal(out: Path | None) -> bool:
    """Return whether the output goes to a terminal. `--out` can name one too, as /dev/stdout or /dev/tty."""
    if out is None:
        return sys.stdout.isatty()
    if not out.is_char_device():
        return False
    descriptor = os.open(out, os.O_WRONLY | getattr(os, "O_NOCTTY", 0))
    try:
        return os.isatty(descriptor)
    finally:
        os.close(descriptor)


def _tell(warnings: list[str], notes: list[str]) -> None:
    for kind, sentences in (("Warning", warnings), ("Note", notes)):
        for sentence in sentences:
            click.echo(f"{kind}: {printable(spelled(sentence))}", err=True)
