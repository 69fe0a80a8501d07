"""`predict` and `export`."""

import csv
import io
import math
import os
import sys
from pathlib import Path
from typing import Any

import click

from dsml_flower.cli import flags
from dsml_flower.study.settings import Study, names_in
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import require_writable_file, write_atomically
from dsml_flower.support.setting_names import spelled
from dsml_flower.support.text import counted, listed, printable


@click.command(cls=flags.GroupedCommand)
@click.argument("model_file", metavar="MODEL", type=click.Path(path_type=Path))
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), metavar="FILE", help="Write here, not to standard output.")
@click.option("--keep", multiple=True, metavar="C,C", callback=flags.split_at_commas, help="Columns to copy through.")
@click.option("--site", metavar="NAME", help="The site of these rows, for its own baseline and recodes.")
@click.option("--scores", "scored", is_flag=True, help="Also write the scores, such as an SVM's margins.")
@flags.study_flags({*names_in("format"), "missing", "not_missing", "recode", "strict", "jobs", "device"})
def predict(
    model_file: Path, file: Path, out: Path | None, keep: tuple[str, ...], site: str | None, scored: bool, **given: Any
) -> None:
    """Write a CSV with a prediction for each row of FILE, and p_<class> where the model has probabilities.

    A regression's prediction is a mean, an expected count, or a hazard ratio.

    \b
    dsml-flower predict results/model.npz new-patients.csv --keep id --out predictions.csv
    """
    from dsml_flower.models.applying import amounts, baselines_of, prepare
    from dsml_flower.models.storage import model_path, read_model_file
    from dsml_flower.report.spreadsheets import as_text
    from dsml_flower.support import cores
    from dsml_flower.tables.typing.recodes import sites_in
    from dsml_flower.trainers.devices import require_device

    study = Study(**flags.given(given))
    require_device(study.device)
    study.check_format_sites([file.stem])
    if sites_in(study.recode):
        raise InputError("predict reads one file, so its --recode takes COL:OLD=NEW, with no site.")
    schema, predictor = read_model_file(model_file := model_path(model_file))
    if out is not None:
        if out.exists() and any(path.exists() and out.samefile(path) for path in (file, model_file)):
            raise InputError(f"--out {out} would overwrite an input. Choose another file.")
        require_writable_file(out)
    own = baselines_of(predictor) or sites_in(schema.options.recode)
    idle = ["--site had no effect: the model has one baseline."] * (site is not None and not own)
    try:
        form = study.file_format(file.stem)
        rows = prepare(schema, predictor, file, form, site=site, keep=keep, own=study.column_options())
    except InputError as error:
        raise error.at(str(file)) from None
    predictor, X, kept, notes, warnings, _ = rows
    study.refuse_if_strict(warnings)
    show = printable if _is_terminal(out) else str
    columns: list[tuple[str, list[Any]]] = [
        (name, [as_text(show(cell)) for cell in cells]) for name, cells in kept.items()
    ]
    with cores.using(study.jobs or cores.available_cores(), study.device), cores.single_threaded_blas():
        if schema.outcome.kind == "classes":
            (scores, chosen), names = predictor.answers(X), [as_text(show(name)) for name in schema.outcome.names]
            columns.append(("prediction", [names[at] for at in chosen]))
        else:
            columns += [
                (name, ["" if math.isnan(one) else one for one in own.tolist()])
                for name, own in amounts(schema, rows).items()
            ]
        if predictor.gives_probabilities:
            columns += [(f"p_{name}", own) for name, own in zip(schema.outcome.names, scores.T.tolist(), strict=True)]
        if scored and (decisions := predictor.decision(X)).ndim == 1:
            columns.append(("score", decisions.tolist()))
        elif scored:
            columns += [
                (f"score_{name}", own) for name, own in zip(schema.outcome.names, decisions.T.tolist(), strict=True)
            ]
    made = {name for name, _ in columns[len(kept) :]}
    columns[: len(kept)] = [(f"{name} (kept)" if name in made else name, cells) for name, cells in columns[: len(kept)]]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(as_text(show(name)) for name, _ in columns)
    writer.writerows(zip(*(cells for _, cells in columns), strict=True))
    if out is None:
        click.echo(text.getvalue().encode(), nl=False)
    else:
        write_atomically({out: text.getvalue().encode()})
        click.echo(printable(f"Wrote {counted(len(X), 'prediction')} to {out}"), err=True)
    click.echo(printable(f"The model predicts {schema.outcome.in_words(schema.options)}."), err=True)
    _tell(warnings, [*idle, *notes])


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
    inputs, outputs = listed(exported.inputs, 30), listed(exported.outputs)
    click.echo(printable(f"Wrote {out}. It takes {inputs}, and gives {outputs}."))
    _tell(exported.warnings, exported.notes)


def _is_terminal(out: Path | None) -> bool:
    """`--out` can name one too, as /dev/stdout or /dev/tty."""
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
