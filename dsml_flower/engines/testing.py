"""Scoring a model on a table that took no part in its training."""

from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from dsml_flower.engines.local_sites import TEST, agreement_of
from dsml_flower.errors import InputError
from dsml_flower.models.model import Model
from dsml_flower.models.predictors import Predictor
from dsml_flower.models.scoring import score
from dsml_flower.models.tally import Tally, tally
from dsml_flower.study.measures import measures
from dsml_flower.study.settings import Study
from dsml_flower.tables.reading import read_like
from dsml_flower.tables.schema import Schema, unseen_lines
from dsml_flower.tables.table import Table
from dsml_flower.text import counted


def check_test_file(test: Any, tables: Mapping[str, Table], study: Study) -> None:
    """Find a fault in it before the training, not after."""
    schema = agreement_of(tables, study).schema
    if schema is not None:
        read_test_file(test, schema, study)


def is_a_site(test: Any, sources: Mapping[str, Any]) -> bool:
    paths = [Path(source) for source in sources.values() if isinstance(source, str | PathLike)]
    if isinstance(test, str | PathLike):
        return any(path.samefile(test) for path in paths)
    return any(test is source for source in sources.values())


def read_test_file(test: Any, schema: Schema, study: Study) -> Table:
    try:
        return read_like(test, schema, study.file_format(TEST), labelled=True)[0]
    except InputError as error:
        raise error.at("The test file" + (f" ({fspath(test)})" if isinstance(test, str | PathLike) else "")) from None


def score_test_file(test: Any, model: Model, study: Study, notes: list[str]) -> dict[str, Any]:
    schema = model._schema
    table = read_test_file(test, schema, study)
    unseen, y = schema.encode(table)[1], schema.encode_labels(table)
    notes += [f"The test file: {line}" for line in unseen_lines(unseen)]
    if strangers := int(np.sum(y < 0)):
        notes.append(f"The test file: {counted(strangers, 'row')} of a class that no site holds count as wrong.")
    if table.origin.unlabelled_rows:
        notes.append(f"The test file: left out {counted(table.origin.unlabelled_rows, 'row')} without a label.")
    return measures([tally_of(model._predictor, schema, table, schema.classes)])


def tally_of(predictor: Predictor, schema: Schema, table: Table, classes: tuple[str, ...]) -> Tally:
    return tally(*score(predictor, schema, table, classes), probabilities=predictor.gives_probabilities)
